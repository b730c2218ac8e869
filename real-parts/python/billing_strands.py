"""The billing agent on Strands, with a scripted model. With `chunks`, it streams an artifact."""

import sys

import billing
from strands import Agent, ToolContext, tool
from strands.multiagent.a2a import A2AServer
from strands_model import Scripted


@tool(context=True)
async def confirmed_refund(order: str, tool_context: ToolContext) -> str:
    """Refunds an order, once the caller agrees."""
    tool_context.interrupt("confirm", reason=f"Refund {order}?")
    return await billing.refund(order)


def script(messages):
    users = [block for it in messages if it["role"] == "user" for block in it["content"]]
    said = [block["text"] for block in users if "text" in block]
    verb, _, order = said[-1].partition(" ")
    if "toolResult" in users[-1]:
        if users[-1]["toolResult"]["status"] == "error":
            raise RuntimeError(billing.FAILURE)
        return billing.words(order)
    name = {"refund": "refund", "ask": "confirmed_refund"}.get(verb)
    return (name, {"order": order}) if name else [billing.recalled(said)]


def agent(_context_id):
    return Agent(
        name="billing",
        description="Refunds",
        model=Scripted(script),
        tools=[tool(billing.refund), confirmed_refund],
        callback_handler=None,
    )


billing.serve(
    lambda url: A2AServer(
        agent_factory=agent, http_url=url, enable_a2a_compliant_streaming="chunks" in sys.argv
    ).to_starlette_app()
)
