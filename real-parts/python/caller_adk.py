"""An agent on Google's ADK that asks another, as ../README.md describes. Its model is scripted."""

import asyncio
import json
import os
import sys

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

from countersign import AsyncClient

mode, url, request = sys.argv[1:]
client = AsyncClient(url, token=os.environ["TOKEN"])


@client.skill(
    "tools.set", key=lambda tool_context: tool_context.function_call_id, omit=["tool_context"]
)
async def set_key(key: str, value: int, tool_context: ToolContext) -> dict:
    """Sets a key."""


class Scripted(BaseLlm):
    """Asks once, and then says what it was told."""

    async def generate_content_async(self, llm_request, stream=False):
        told = llm_request.contents[-1].parts[0].function_response
        name, arguments = {
            "sub-agent": ("transfer_to_agent", {"agent_name": "gate"}),
            "stub": ("set_key", {"key": request, "value": 1}),
        }.get(mode, ("gate", {"request": request}))
        part = types.Part(function_call=types.FunctionCall(name=name, args=arguments))
        if told:
            part = types.Part(text=json.dumps(told.response))
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


async def main():
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {os.environ['TOKEN']}"}, timeout=90)
    options = {"httpx_client": http}
    if mode == "blocking-tool":
        options = {"a2a_client_factory": ClientFactory(ClientConfig(False, httpx_client=http))}
    card = f"{url}/.well-known/agent-card.json"
    agent = RemoteA2aAgent("gate", card, description="Makes changes", **options)
    if mode == "sub-agent":
        agent = LlmAgent(name="root", model=Scripted(model="m"), sub_agents=[agent])
    elif mode != "remote":
        tool = set_key if mode == "stub" else AgentTool(agent)
        agent = LlmAgent(name="root", model=Scripted(model="m"), tools=[tool])
    runner = InMemoryRunner(agent)
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="u")
    message = types.Content(role="user", parts=[types.Part(text=request)])
    run = runner.run_async(user_id="u", session_id=session.id, new_message=message)
    last = [event async for event in run][-1]
    parts = last.content.parts if last.content else []
    print("".join(part.text or "" for part in parts) or last.error_message)


asyncio.run(main())
