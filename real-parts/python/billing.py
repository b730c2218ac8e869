"""What the billing agents share, whatever they are built on. ../README.md lists their commands."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn

FAILURE = "inner-exception"


async def refund(order: str) -> str:
    """Refunds an order."""
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{order}\n")
    while order.startswith("slow") and not Path(f"release-{order}").exists():
        await asyncio.sleep(0.02)
    if order == "broken":
        raise RuntimeError(FAILURE)
    return "inner-result"


def words(order):
    return ["Refunded ", "order ", order]


def recalled(said):
    return "You said: " + "; ".join(said)


def serve(make_app):
    """Serves on the port in the last argument, and prints the URL. The card names another port."""
    listener = socket.create_server(("127.0.0.1", int(sys.argv[-1])))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = make_app("http://localhost:1/")
    asyncio.run(uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([listener]))
