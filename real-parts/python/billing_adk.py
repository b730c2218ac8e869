"""The billing agent on Google's ADK, with a scripted model."""

import billing
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool
from google.genai import types


async def confirmed_refund(order: str) -> str:
    """Refunds an order, once the caller agrees."""
    return await billing.refund(order)


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        users = [it for it in llm_request.contents if it.role == "user"]
        said = [part.text for it in users for part in it.parts if part.text]
        verb, _, order = said[-1].partition(" ")
        tool = {"refund": "refund", "ask": "confirmed_refund"}.get(verb)
        if llm_request.contents[-1].parts[0].function_response:
            part = types.Part(text="".join(billing.words(order)))
        elif tool:
            part = types.Part(function_call=types.FunctionCall(name=tool, args={"order": order}))
        else:
            part = types.Part(text=billing.recalled(said))
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


tools = [billing.refund, FunctionTool(confirmed_refund, require_confirmation=True)]
agent = LlmAgent(name="billing", description="Refunds", model=Scripted(model="m"), tools=tools)
billing.serve(lambda _: to_a2a(agent, host="localhost", port=1))
