"""What the client does, written once for both drivers. It yields its I/O as steps."""

from __future__ import annotations

import copy
import math
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _card, _wire
from ._errors import WHETHER_IT_RAN, GateConnectionError, GateError, Ran
from ._message import message
from ._steps import Exchange, Sleep, Steps
from ._task import Handle, Status, Task
from ._wire import Failure, Interface, Json, Method

OnWait = Callable[[Status], None]

# All in seconds.
# With no timeout, how long a gate has to answer for the first time. A wrong URL must not hang.
FIRST_ANSWER = 30.0
# How long a connection may be silent. The gate's streams have a keep-alive every three seconds.
MAX_SILENCE = 15.0
# What a request is given even when the time is up, so that `timeout=0` looks once.
MIN_SILENCE = 5.0
WITHDRAWAL = 5.0
CARD_LIFE = 300.0
MAX_PAUSE = 5.0

TRANSIENT = ("UNREACHABLE", "UNAVAILABLE", "RATE_LIMITED")
# The refusals that are about the request. Any other is about the way to the gate.
VERDICTS = (
    "PERMISSION_DENIED",
    "KEY_REUSED",
    "TOO_LARGE",
    "INVALID_PARAMS",
    "JSON_PARSE",
    "TASK_NOT_FOUND",
    "TASK_NOT_CANCELABLE",
)


class Gate:
    """What a client's operations share: the address, the token, and the verified interface."""

    def __init__(
        self, url: str, token: str | Callable[[], str], jwks: Mapping[str, Any] | None
    ) -> None:
        self.url = _card.gate_url(url)
        self.is_closed = False
        if jwks is not None and not (isinstance(jwks, Mapping) and jwks.get("keys")):
            raise ValueError('jwks must be a parsed JWKS with at least one key: {"keys": [...]}')
        self._keys = None if jwks is None else copy.deepcopy(dict(jwks))
        self._token = token if callable(token) else lambda: token
        if not callable(token):
            self.token()
        self._verified: tuple[Interface, float] | None = None

    def token(self) -> str:
        token = self._token()
        # httpx would quote a header that it cannot send.
        if not isinstance(token, str) or not re.fullmatch("[ -~]+", token.strip()):
            raise ValueError("the token must be one line of ASCII that is not empty")
        return token.strip()

    def known_interface(self) -> Interface | None:
        verified = self._verified
        return verified[0] if verified and time.monotonic() < verified[1] else None

    def forget_interface(self) -> None:
        self._verified = None

    def discover(self, timeout: float) -> Steps[Interface]:
        """Fetches and checks the card. No token is sent."""
        card = yield from self._well_known("agent-card.json", timeout)
        keys = self._keys or (yield from self._well_known("jwks.json", timeout))
        try:
            _card.verify(card, keys, time.time())
            interface = _card.choose_interface(card, self.url)
        except _card.Untrusted as why:
            raise Failure("UNTRUSTED", f"Its card is refused, because {why}") from None
        self._verified = interface, time.monotonic() + CARD_LIFE
        return interface

    def _well_known(self, name: str, timeout: float) -> Steps[Json]:
        url = f"{str(self.url).rstrip('/')}/.well-known/{name}"
        exchange = Exchange("GET", url, headers={"A2A-Version": "1.0"}, timeout=timeout)
        yield exchange
        try:
            return _wire.read(exchange)
        except Failure as failure:
            if failure.reason in (*TRANSIENT, "UNTRUSTED"):
                raise
            raise Failure("BAD_RESPONSE", f"Its {name} cannot be read. {failure}") from None


class Operation:
    """One use of a client's method, with its deadline and what it knows of its task."""

    def __init__(self, gate: Gate, timeout: float | None) -> None:
        if gate.is_closed:
            raise RuntimeError("the client is closed")
        self._gate = gate
        self._has_timeout = timeout is not None
        self._deadline = time.monotonic() + (FIRST_ANSWER if timeout is None else timeout)
        self._key: str | None = None
        self._task_id: str | None = None
        # False only while no task can exist, which alone lets a failure say that nothing ran.
        self._may_exist = True

    def submit(
        self,
        skill: str,
        input: Mapping[str, Any],
        key: str | None,
        reason: str | None,
        evidence: object,
    ) -> Steps[Handle]:
        task = yield from self._send(skill, input, key, reason, evidence)
        return Handle(task.id)

    def call(
        self,
        skill: str,
        input: Mapping[str, Any],
        key: str | None,
        reason: str | None,
        evidence: object,
        on_wait: OnWait | None,
    ) -> Steps[Any]:
        task = yield from self._send(skill, input, key, reason, evidence)
        task = yield from self._follow(task, on_wait)
        if task.status.state != "done":
            task = yield from self._try_to_withdraw(task)
            if task.state == "CANCELED":
                raise self._error("TIMEOUT", "The time ran out, so the request was withdrawn", "no")
            if task.status.state != "done":
                raise self._error("TIMEOUT", "The time ran out, and withdrawing the request failed")
        return (yield from self._finish(task))

    def wait(self, handle: Handle, on_wait: OnWait | None) -> Steps[Any]:
        self._task_id = handle.task_id
        task = yield from self._follow((yield from self._get()), on_wait)
        if task.status.state != "done":
            raise self._error("TIMEOUT", "The time ran out, and the request is still open")
        return (yield from self._finish(task))

    def status(self, handle: Handle) -> Steps[Status]:
        self._task_id = handle.task_id
        return (yield from self._get()).status

    def cancel(self, handle: Handle) -> Steps[bool]:
        self._task_id = handle.task_id
        return (yield from self._cancel()).state == "CANCELED"

    def _send(
        self,
        skill: str,
        input: Mapping[str, Any],
        key: str | None,
        reason: str | None,
        evidence: object,
    ) -> Steps[Task]:
        # A caller's own key may have been sent before, by a process that has since died.
        self._may_exist = key is not None
        self._key = str(uuid.uuid4()) if key is None else key
        params = {
            "message": message(skill, input, self._key, reason, evidence),
            "configuration": {"returnImmediately": True, "historyLength": 2},
        }
        task = yield from self._request("SendMessage", params)
        self._task_id, self._may_exist = task.id, True
        return task

    def _get(self) -> Steps[Task]:
        return self._request("GetTask", {"id": self._task_id, "historyLength": 2})

    def _cancel(self) -> Steps[Task]:
        """The task after an attempt to cancel it, which may have come too late."""
        try:
            return (yield from self._request("CancelTask", {"id": self._task_id}))
        except GateError as error:
            if error.reason != "TASK_NOT_CANCELABLE":
                raise
        return (yield from self._get())

    def _try_to_withdraw(self, task: Task) -> Steps[Task]:
        self._deadline = time.monotonic() + WITHDRAWAL
        try:
            return (yield from self._cancel())
        except GateError:
            return task

    def _finish(self, task: Task) -> Steps[Any]:
        # Left alone, it would count against the caller's open tasks until it expired.
        if task.needs_correction:
            yield from self._try_to_withdraw(task)
        return task.outcome(self._key)

    def _follow(self, task: Task, on_wait: OnWait | None) -> Steps[Task]:
        """The task once it is done, or as it was last seen when the time ran out."""
        if not self._has_timeout:
            self._deadline = math.inf
        announced, pauses = None, _pauses()
        while (status := task.status).state != "done":
            if on_wait and status.state == "waiting" and status != announced:
                announced = status
                on_wait(status)
            if self._time_left() <= 0:
                break
            began, before = time.monotonic(), task.wire_status
            yield from self._watch(before)
            try:
                task = yield from self._get()
            except GateError as error:
                if error.reason not in TRANSIENT:
                    raise
                break
            if task.wire_status != before:
                pauses = _pauses()
            else:
                # The stream ended with no news. Where streams never work, this polls slowly.
                yield self._sleep(next(pauses) - (time.monotonic() - began))
        return task

    def _watch(self, known: Json) -> Steps[None]:
        """Holds a stream open until the status is no longer `known`, or the stream ends.

        The stream only says when to read the task again, so how it ends does not matter.
        """
        interface = self._gate.known_interface()
        if interface is None:
            return
        exchange = self._exchange(interface, "SubscribeToTask", {"id": self._task_id})
        exchange.timeout = min(MAX_SILENCE, max(self._time_left(), 0.01))

        def until(line: bytes) -> bool:
            # A keep-alive restarts the read's timeout, which could then outlast the deadline.
            if line.startswith(b":"):
                return self._time_left() < exchange.timeout
            status = _wire.status_in_event(interface, line)
            return self._time_left() <= 0 or status not in (None, known)

        exchange.until = until
        yield exchange

    def _request(self, method: Method, params: Json) -> Steps[Task]:
        """Makes a request, and repeats it while that may help. Each is safe to repeat."""
        pauses = _pauses()
        while True:
            known = self._gate.known_interface()
            try:
                interface = known or (yield from self._gate.discover(self._silence()))
                return (yield from self._attempt(interface, method, params))
            except Failure as caught:
                failure = caught
            if failure.reason in ("UNREACHABLE", "BAD_RESPONSE", "METHOD_NOT_FOUND"):
                # The gate may have been restarted with other bindings or keys.
                self._gate.forget_interface()
                if known and failure.reason != "UNREACHABLE":
                    continue
            if failure.reason not in TRANSIENT or self._time_left() <= 0:
                raise self._error(failure.reason, f"Asking {self._gate.url} failed. {failure}")
            yield self._sleep(max(next(pauses), failure.retry_after))

    def _attempt(self, interface: Interface, method: Method, params: Json) -> Steps[Task]:
        exchange = self._exchange(interface, method, params)
        yield exchange
        try:
            result = interface.result(_wire.read(exchange))
            return Task(result["task"] if method == "SendMessage" else result)
        except Failure as failure:
            self._may_exist |= not failure.refused
            raise
        except _wire.MALFORMED:
            self._may_exist = True
            raise Failure("BAD_RESPONSE", "Its answer is not a task") from None

    def _exchange(self, interface: Interface, method: Method, params: Json) -> Exchange:
        exchange = interface.request(method, params)
        exchange.headers["A2A-Version"] = "1.0"
        exchange.headers["Authorization"] = f"Bearer {self._gate.token()}"
        exchange.timeout = self._silence()
        return exchange

    def _error(self, reason: str, text: str, ran: Ran | None = None) -> GateError:
        ran = ran or ("unknown" if self._may_exist else "no")
        kind = GateError if reason in (*VERDICTS, "TIMEOUT") else GateConnectionError
        text = f"{text.rstrip('.')}. {WHETHER_IT_RAN[ran]}"
        return kind(text, reason=reason, ran=ran, task_id=self._task_id, key=self._key)

    def _time_left(self) -> float:
        return self._deadline - time.monotonic()

    def _silence(self) -> float:
        return min(MAX_SILENCE, max(self._time_left(), MIN_SILENCE))

    def _sleep(self, seconds: float) -> Sleep:
        return Sleep(max(0, min(seconds, self._time_left())))


def _pauses() -> Iterator[float]:
    """Exponential backoff, with jitter so that a restarted gate does not get everyone at once."""
    pause = 0.1
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, MAX_PAUSE)
