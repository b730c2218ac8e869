"""Ask a gate for a rollback with the official A2A SDK, and wait through the approval.

Needs `a2a-sdk[signing]`. Usage: MONITOR_TOKEN=... python request_rollback.py GATE_URL SERVICE
"""

import asyncio
import json
import os
import sys

import httpx
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_data_parts, new_data_message
from a2a.types import Role, SendMessageRequest, TaskState
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet


async def request_rollback(gate: str, service: str) -> bool:
    """Print each state and the result, and say whether the rollback completed."""
    async with httpx.AsyncClient() as http:
        # Keys come from the gate's own origin, never from a URL that the card suggests.
        keys = PyJWKSet.from_json((await http.get(f"{gate}/.well-known/jwks.json")).text)
        verify = create_signature_verifier(lambda kid, _jku: keys[kid or ""], ["ES256"])
        client = await create_client(
            gate, ClientConfig(httpx_client=http), signature_verifier=verify
        )
        http.headers["Authorization"] = f"Bearer {os.environ['MONITOR_TOKEN']}"

        request = {"skill": "deploy.rollback", "input": {"service": service}, "reason": "5xx"}
        message = new_data_message(request, role=Role.ROLE_USER)
        state = TaskState.TASK_STATE_UNSPECIFIED
        async for event in client.send_message(SendMessageRequest(message=message)):
            if event.HasField("status_update"):
                state = event.status_update.status.state
                print(event.status_update.task_id, TaskState.Name(state), flush=True)
            elif event.artifact_update.artifact.name == "result":
                [result] = get_data_parts(event.artifact_update.artifact.parts)
                print(json.dumps(result, sort_keys=True), flush=True)
        return state == TaskState.TASK_STATE_COMPLETED


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(request_rollback(*sys.argv[1:])) else 1)
