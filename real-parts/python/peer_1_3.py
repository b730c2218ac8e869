"""A peer on the official Python SDK 1.3, as ../README.md describes."""

import asyncio
import base64
import json
import socket
import sys

import grpc
import httpx
import uvicorn
from a2a import helpers, types
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.server import routes, tasks
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.types import TaskState, a2a_pb2_grpc
from a2a.utils import signing
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import PyJWKSet
from jwt.algorithms import ECAlgorithm
from starlette.applications import Starlette


class Peer(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = tasks.TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        text = context.get_user_input()
        if text == "hang":
            await asyncio.Event().wait()
        elif text == "ask":
            await task.requires_input()
        else:
            await task.add_artifact([types.Part(text=text)])
            await task.complete()

    async def cancel(self, context, event_queue):
        await tasks.TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def agent():
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    rpc = grpc.aio.server()
    interfaces = {
        "JSONRPC": f"{url}/rpc",
        "HTTP+JSON": url,
        "GRPC": f"127.0.0.1:{rpc.add_insecure_port('127.0.0.1:0')}",
    }
    card = types.AgentCard(
        name="peer",
        description="A peer",
        version="1",
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        supported_interfaces=[
            types.AgentInterface(url=at, protocol_binding=binding, protocol_version="1.0")
            for binding, at in interfaces.items()
        ],
    )
    configs = tasks.InMemoryPushNotificationConfigStore()
    sender = tasks.BasePushNotificationSender(httpx.AsyncClient(), configs)
    handler = DefaultRequestHandler(
        Peer(), tasks.InMemoryTaskStore(), card, push_config_store=configs, push_sender=sender
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), rpc)
    await rpc.start()
    served = (
        routes.create_agent_card_routes(card)
        + routes.create_jsonrpc_routes(handler, "/rpc")
        + routes.create_rest_routes(handler)
    )
    print(url, flush=True)
    await uvicorn.Server(uvicorn.Config(Starlette(routes=served), log_level="error")).serve(
        [listener]
    )


def verifier(jwks):
    keys = PyJWKSet.from_dict(jwks)
    return signing.create_signature_verifier(lambda kid, _jku: keys[kid], ["ES256"])


def texts(artifacts):
    return [part.text for artifact in artifacts for part in artifact.parts if part.text]


async def client(url, binding, webhook):
    check = verifier(httpx.get(f"{url}/.well-known/jwks.json").json())
    call = ClientCallContext(service_parameters={"Authorization": "Bearer secret"})

    async def connect(**options):
        config = ClientConfig(
            supported_protocol_bindings=[binding],
            grpc_channel_factory=grpc.aio.insecure_channel,
            **options,
        )
        return await create_client(url, config, signature_verifier=check)

    async def send(agent, text, task_id=None):
        message = helpers.new_text_message(text, role=types.Role.ROLE_USER, task_id=task_id)
        return [
            it
            async for it in agent.send_message(
                types.SendMessageRequest(message=message), context=call
            )
        ]

    blocking, streaming = await connect(streaming=False), await connect()
    [done] = await send(blocking, "hello")
    assert done.task.status.state == TaskState.TASK_STATE_COMPLETED
    assert texts(done.task.artifacts) == ["hello"]

    first, *between, last = await send(streaming, "a\u0085b\u2028c")
    assert first.HasField("task")
    assert texts(it.artifact_update.artifact for it in between) == ["a\u0085b\u2028c"]
    assert last.status_update.status.state == TaskState.TASK_STATE_COMPLETED

    asked = (await send(streaming, "ask"))[-1].status_update
    assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    config = types.TaskPushNotificationConfig(task_id=asked.task_id, url=webhook, token="t")
    await blocking.create_task_push_notification_config(config, context=call)
    [answered] = await send(blocking, "this", asked.task_id)
    assert answered.task.status.state == TaskState.TASK_STATE_COMPLETED

    [hanging] = await send(await connect(streaming=False, polling=True), "hang")
    canceled = await blocking.cancel_task(types.CancelTaskRequest(id=hanging.task.id), context=call)
    assert canceled.status.state == TaskState.TASK_STATE_CANCELED


async def sign():
    key = ec.generate_private_key(ec.SECP256R1())
    signer = signing.create_agent_card_signer(key, {"alg": "ES256", "kid": "k", "typ": "JOSE"})
    card = signer(ParseDict(json.load(sys.stdin), types.AgentCard()))
    jwk = ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k"}
    print(json.dumps({"card": MessageToDict(card), "keys": {"keys": [jwk]}}))


async def verify():
    given = json.load(sys.stdin)
    verifier(given["keys"])(ParseDict(given["card"], types.AgentCard(), ignore_unknown_fields=True))


async def webhook():
    """Checks a delivery as the Standard Webhooks specification says, with none of our code."""
    given = json.load(sys.stdin)
    [key] = [it.key for it in PyJWKSet.from_dict(given["keys"]).keys if it.key_type == "OKP"]
    scheme, signature = given["signature"].split(",")
    assert scheme == "v1a"
    content = f"{given['id']}.{given['timestamp']}.{given['body']}"
    key.verify(base64.b64decode(signature, validate=True), content.encode())


roles = {role.__name__: role for role in (agent, client, sign, verify, webhook)}
asyncio.run(roles[sys.argv[1]](*sys.argv[2:]))
