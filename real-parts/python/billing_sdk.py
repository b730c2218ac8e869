"""The billing agent on the plain official SDK, 1.x or 0.3, whichever is installed.

With `polled` it does not stream. With `database`, on 0.3, it keeps its tasks in SQLite.
"""

import sys
from collections import defaultdict
from importlib.metadata import version

import billing
from a2a import types
from a2a.server import tasks
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler

IS_LEGACY = version("a2a-sdk").startswith("0.")
if IS_LEGACY:
    from a2a.server.apps import A2AStarletteApplication
    from a2a.utils import new_task
else:
    from a2a.helpers import new_task_from_user_message as new_task
    from a2a.server import routes
    from starlette.applications import Starlette


def text(words):
    return [types.Part(types.TextPart(text=words)) if IS_LEGACY else types.Part(text=words)]


class Billing(AgentExecutor):
    def __init__(self):
        self.said = defaultdict(list)

    async def execute(self, context, event_queue):
        said = self.said[context.context_id]
        said.append(context.get_user_input())
        is_answer = context.current_task is not None
        verb, _, order = said[-2 if is_answer else -1].partition(" ")
        task = tasks.TaskUpdater(event_queue, context.task_id, context.context_id)
        if not is_answer:
            await event_queue.enqueue_event(new_task(context.message))
        if verb == "ask" and not is_answer:
            return await task.requires_input(task.new_agent_message(text(f"Refund {order}?")))
        await task.start_work(task.new_agent_message(text("Looking it up")))
        if verb in ("refund", "ask"):
            first, *rest = billing.words(order)
            await task.add_artifact(text(first), artifact_id="answer")
            await billing.refund(order)
            for word in rest:
                await task.add_artifact(text(word), artifact_id="answer", append=True)
        else:
            await task.add_artifact(text(billing.recalled(said)))
        await task.complete()

    async def cancel(self, context, event_queue):
        await tasks.TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def store():
    if "database" not in sys.argv:
        return tasks.InMemoryTaskStore()
    from sqlalchemy.ext.asyncio import create_async_engine

    return tasks.DatabaseTaskStore(create_async_engine("sqlite+aiosqlite:///tasks.db"))


def app(url):
    about = {
        "name": "billing",
        "description": "Refunds",
        "version": "1",
        "capabilities": types.AgentCapabilities(streaming="polled" not in sys.argv),
        "default_input_modes": ["text/plain"],
        "default_output_modes": ["text/plain"],
        "skills": [],
    }
    if IS_LEGACY:
        handler = DefaultRequestHandler(Billing(), store())
        return A2AStarletteApplication(types.AgentCard(url=url, **about), handler).build()
    interface = types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(supported_interfaces=[interface], **about)
    handler = DefaultRequestHandler(Billing(), store(), card)
    served = routes.create_agent_card_routes(card) + routes.create_jsonrpc_routes(handler, "/")
    return Starlette(routes=served)


billing.serve(app)
