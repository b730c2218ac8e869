"""A peer on the official Python SDK 0.3, as ../README.md describes."""

import asyncio
import socket
import sys

import httpx
import uvicorn
from a2a import types
from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.server import tasks
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.types import TaskState
from a2a.utils import new_task


class Peer(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        task = tasks.TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        text = context.get_user_input()
        if text == "hang":
            await asyncio.Event().wait()
        elif text == "ask":
            await task.requires_input(final=True)
        else:
            await task.add_artifact([types.Part(types.TextPart(text=text))])
            await task.complete()

    async def cancel(self, context, event_queue):
        await tasks.TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def agent():
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    card = types.AgentCard(
        name="peer",
        description="A peer",
        version="1",
        url=url,
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    configs = tasks.InMemoryPushNotificationConfigStore()
    sender = tasks.BasePushNotificationSender(httpx.AsyncClient(), configs)
    handler = DefaultRequestHandler(
        Peer(), tasks.InMemoryTaskStore(), push_config_store=configs, push_sender=sender
    )
    app = A2AStarletteApplication(card, handler).build()
    print(url, flush=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([listener])


async def client(url, binding, webhook):
    http = httpx.AsyncClient(headers={"Authorization": "Bearer secret"})

    async def connect(**options):
        config = ClientConfig(httpx_client=http, supported_transports=[binding], **options)
        return await ClientFactory.connect(url, config)

    async def send(agent, text, task_id=None):
        message = create_text_message_object(content=text)
        message.task_id = task_id
        return [it async for it in agent.send_message(message)][-1]

    blocking, streaming = await connect(streaming=False), await connect()
    assert (await blocking.get_card()).security_schemes["bearer"].root.type == "http"
    for agent in (blocking, streaming):
        done, last = await send(agent, "a\u0085b\u2028c")
        assert done.status.state == TaskState.completed
        parts = [part.root for artifact in done.artifacts for part in artifact.parts]
        assert [part.text for part in parts if part.kind == "text"] == ["a\u0085b\u2028c"]
    assert last.final

    asked, _ = await send(streaming, "ask")
    assert asked.status.state == TaskState.input_required
    config = types.PushNotificationConfig(url=webhook, token="t")
    await blocking.set_task_callback(
        types.TaskPushNotificationConfig(task_id=asked.id, push_notification_config=config)
    )
    stored = await blocking.get_task_callback(
        types.GetTaskPushNotificationConfigParams(id=asked.id, push_notification_config_id=asked.id)
    )
    assert stored.push_notification_config.url == webhook
    answered, _ = await send(blocking, "this", asked.id)
    assert answered.status.state == TaskState.completed

    hanging, _ = await send(await connect(streaming=False, polling=True), "hang")
    canceled = await blocking.cancel_task(types.TaskIdParams(id=hanging.id))
    assert canceled.status.state == TaskState.canceled


asyncio.run({"agent": agent, "client": client}[sys.argv[1]](*sys.argv[2:]))
