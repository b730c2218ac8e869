"""An agent on Strands that asks another, as ../README.md describes. Its model is scripted."""

import os
import sys

import httpx
from a2a.client import ClientConfig
from strands import Agent, ToolContext, tool
from strands.agent.a2a_agent import A2AAgent
from strands_model import Scripted

from countersign import Client

mode, url, request = sys.argv[1:]
client = Client(url, token=os.environ["TOKEN"])


@tool(context=True)
@client.skill(
    "tools.set", key=lambda tool_context: tool_context.tool_use["toolUseId"], omit=["tool_context"]
)
def set_key(key: str, value: int, tool_context: ToolContext) -> dict:
    """Sets a key."""


@tool
async def gate(request: str) -> str:
    """Makes changes."""
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}, timeout=90)
    config = ClientConfig(httpx_client=http)
    if mode == "rest":
        config.supported_transports = ["HTTP+JSON"]
    return str(await A2AAgent(url, client_config=config).invoke_async(request))


def script(messages):
    """Asks once, and then says what it was told."""
    told = messages[-1]["content"][0].get("toolResult")
    if told:
        return [str(*told["content"][0].values())]
    return (
        ("set_key", {"key": request, "value": 1})
        if mode == "stub"
        else ("gate", {"request": request})
    )


print(Agent(model=Scripted(script), tools=[gate, set_key], callback_handler=None)(request))
