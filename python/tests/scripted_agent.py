"""Runs the LangGraph example with a scripted model. Usage: scripted_agent.py GATE_URL ORDER...

The model asks to refund each order, and then repeats what its tools told it. It logs each turn.
"""

import json
import os
import sys
import uuid

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph_refund import run

from countersign import Client

url, *orders = sys.argv[1:]


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        assert [list(tool.args) for tool in tools] == [["order", "amount"]]
        return self

    def _generate(self, messages, *arguments, **options):
        with open("turns", "a") as turns:
            print(messages[-1].type, file=turns)
        read = [json.loads(message.text) for message in messages if message.type == "tool"]
        # As with a real model, asking twice would give two ids.
        calls = [
            {"id": str(uuid.uuid4()), "name": "refund", "args": {"order": order, "amount": 12.5}}
            for order in orders
        ]
        message = AIMessage(json.dumps(read)) if read else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


print(run(Client(url, token=os.environ["ASSISTANT_TOKEN"]), ScriptedModel(), "one", "Refund me"))
