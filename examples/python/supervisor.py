"""A supervising agent on the official A2A SDK. It approves a rollback on strong evidence.

Needs `a2a-sdk[signing,http-server]` and `uvicorn`. Usage: python supervisor.py PORT
It takes requests from anyone on this machine: its answers count only when the gate itself asks.
"""

import socket
import sys
from typing import Any

import uvicorn
from a2a import helpers, types
from a2a.server import routes, tasks
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from jwt import PyJWK
from jwt.algorithms import ECAlgorithm
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

REVIEW = "application/vnd.countersign.review.v1+json"


def decide(plan: dict[str, Any], claims: dict[str, Any]) -> tuple[str, str]:
    """The gate read the plan. The claims are the requester's word: check them if you can."""
    evidence = claims.get("evidence")
    rate = evidence.get("errorRate") if isinstance(evidence, dict) else None
    if plan["skill"] != "deploy.rollback" or not isinstance(rate, int | float):
        return "escalate", "I judge only rollbacks that come with an error rate"
    if rate < 0.05:
        return "deny", f"An error rate of {rate:.1%} is no outage"
    return "approve", f"{rate:.0%} of requests fail"


class Supervisor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = helpers.new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        [asked] = helpers.get_data_parts(context.message.parts)
        decision, reason = decide(asked["plan"], asked["claims"])
        part = helpers.new_data_part(
            {"decision": decision, "digest": asked["digest"], "reason": reason}, media_type=REVIEW
        )
        updater = tasks.TaskUpdater(event_queue, task.id, task.context_id)
        await updater.add_artifact([part], name="review")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """A review ends at once, so there is nothing to stop."""


def application(url: str) -> Starlette:
    """The agent, its signed card, and the public key that checks the card."""
    card = types.AgentCard(
        name="supervisor",
        description="Reviews rollback plans",
        version="1",
        capabilities=types.AgentCapabilities(streaming=True),
        default_input_modes=["application/json"],
        default_output_modes=[REVIEW],
        skills=[types.AgentSkill(id="review", name="Review", description="A plan", tags=["gate"])],
        supported_interfaces=[
            types.AgentInterface(url=f"{url}/", protocol_binding="JSONRPC", protocol_version="1.0")
        ],
    )
    # Keep the key in a file instead, if the gate is to pin it.
    key = ec.generate_private_key(ec.SECP256R1())
    public = {**ECAlgorithm.to_jwk(key.public_key(), as_dict=True), "kid": "1"}
    jwks = "/.well-known/jwks.json"
    sign = create_agent_card_signer(
        PyJWK(ECAlgorithm.to_jwk(key, as_dict=True)),
        {"alg": "ES256", "kid": "1", "typ": "JOSE", "jku": url + jwks},
    )
    handler = DefaultRequestHandler(Supervisor(), tasks.InMemoryTaskStore(), card)
    return Starlette(
        routes=[
            Route(jwks, lambda _: JSONResponse({"keys": [public]})),
            *routes.create_agent_card_routes(sign(card)),
            *routes.create_jsonrpc_routes(handler, "/"),
        ]
    )


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(address, flush=True)
    uvicorn.Server(uvicorn.Config(application(address), log_level="error")).run([listener])
