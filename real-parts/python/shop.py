"""A FastAPI app that honours Idempotency-Key as the IETF's draft describes it.

A repeated key gets the first answer, or 409 while the first request is still under way. The app
keeps its files in its working folder: it waits at a step while `hold` names it, and says so in
`at`; it adds an order to `ledger` for each effect, and to `conflicts` for each 409.
"""

import socket
import threading
import time
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI, Header, HTTPException
from fastapi.responses import RedirectResponse

app = FastAPI()
answers = {}
lock = threading.Lock()


def held_at():
    try:
        return Path("hold").read_text()
    except FileNotFoundError:
        return None


def pause(step):
    while held_at() == step:
        Path("at").write_text(step)
        time.sleep(0.02)


def note(file, order):
    with open(file, "a") as lines:
        print(order, file=lines)


@app.get("/stock")
def stock():
    pause("read")
    return 7


@app.post("/orders/{order}/shipments", status_code=201)
def ship(order: str, idempotency_key: Annotated[str, Header()]):
    with lock:
        is_new = idempotency_key not in answers
        answer = answers.setdefault(idempotency_key, None)
    if is_new:
        pause("before")
        note("ledger", order)
        pause("after")
        answer = answers[idempotency_key] = {"shipped": order}
    elif answer is None:
        note("conflicts", order)
        raise HTTPException(409, "A request is outstanding for this Idempotency-Key")
    return answer


@app.post("/echo/{step}/end")
def echo(step: str, query: str, text: Annotated[str, Body(embed=True)]):
    return [step, query, text]


@app.post("/forms/{order}")
def form(order: str):
    note("ledger", order)
    return RedirectResponse("/stock")


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
