"""A LangGraph agent whose refunds go through a gate, and happen once even if it is killed.

Needs `countersign`, `langchain`, `langgraph-checkpoint-sqlite` and your model's package.
Usage: ASSISTANT_TOKEN=... python langgraph_refund.py GATE_URL PROVIDER:MODEL THREAD PROMPT
After a crash, run the same command again. The gate needs a skill `refund` with this tool's input.
"""

import os
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt

from countersign import Client, GateError, Handle, Status


def tool_call_key(runtime: ToolRuntime) -> str:
    """The tool call's id, with the thread's: some models number their calls from 0 in each."""
    return f"{runtime.config['configurable']['thread_id']}/{runtime.tool_call_id}"


def park(status: Status) -> None:
    """Stops the graph. `interrupt` returns once for each earlier resume, so the loop parks a graph
    again if it was resumed too early. No resume can approve anything: only the gate does."""
    while True:
        interrupt(asdict(status))


def refund_tool(gate: Client) -> BaseTool:
    # A resume runs the tool again from the top. Its key then leads to the task that it has already.
    @tool
    @gate.skill("refund", key=tool_call_key, omit=["runtime"], on_wait=park)
    def refund(order: str, amount: float, runtime: ToolRuntime) -> dict[str, Any]:
        """Refund an amount of an order to the customer. A person must approve it."""
        raise NotImplementedError

    return refund


def run(gate: Client, model: BaseChatModel | str, thread: str, prompt: str) -> str:
    """Starts the thread, or takes it up where it stopped, and returns the model's last words."""
    with SqliteSaver.from_conn_string("checkpoints.db") as checkpoints:
        agent = create_agent(model, [refund_tool(gate)], checkpointer=checkpoints)
        config: RunnableConfig = {"configurable": {"thread_id": thread}}
        step: Any = None if agent.get_state(config).values else {"messages": [("user", prompt)]}
        while True:
            # "sync" stores the tool call before it runs. If a crash lost it, the model would be
            # asked again, and its new call would have a new key.
            state = agent.invoke(step, config, durability="sync")
            parked = state.get("__interrupt__")
            if not parked:
                return str(state["messages"][-1].text)
            # The process could exit here. The thread is on disk, and the request is at the gate.
            for pause in parked:
                print("Waiting for approval:", pause.value["task_id"], flush=True)
            for pause in parked:
                with suppress(GateError):  # The tool gets the same ending, and tells the model.
                    gate.wait(Handle(pause.value["task_id"]))
            step = Command(resume={pause.id: "decided" for pause in parked})


if __name__ == "__main__":
    url, model, thread, prompt = sys.argv[1:]
    with Client(url, token=os.environ["ASSISTANT_TOKEN"]) as gate:
        print(run(gate, model, thread, prompt))
