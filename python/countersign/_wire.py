"""A2A 1.0 on JSON-RPC and on HTTP+JSON: writing requests, and reading answers and errors."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol
from urllib.parse import quote, urlencode

from ._steps import Exchange

Json = dict[str, Any]
Method = Literal["SendMessage", "GetTask", "CancelTask", "SubscribeToTask"]

# What reading JSON of the wrong shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

# For an answer that names no reason, as a proxy's does not.
REASON_OF_STATUS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    413: "TOO_LARGE",
    429: "RATE_LIMITED",
}


class Interface(Protocol):
    def request(self, method: Method, params: Json) -> Exchange: ...

    def result(self, answer: Json) -> Json: ...


@dataclass
class JsonRpc:
    url: str

    def request(self, method: Method, params: Json) -> Exchange:
        return _post(self.url, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def result(self, answer: Json) -> Json:
        return dict(answer["result"])


@dataclass
class Rest:
    url: str

    def request(self, method: Method, params: Json) -> Exchange:
        base = self.url.rstrip("/")
        if method == "SendMessage":
            return _post(f"{base}/message:send", params)
        task = f"{base}/tasks/{quote(params['id'], safe='').replace('.', '%2E')}"
        if method == "GetTask":
            query = {name: value for name, value in params.items() if name != "id"}
            return Exchange("GET", f"{task}?{urlencode(query)}")
        return _post(task + (":cancel" if method == "CancelTask" else ":subscribe"), {})

    def result(self, answer: Json) -> Json:
        return answer


BINDINGS: dict[str, Callable[[str], Interface]] = {"JSONRPC": JsonRpc, "HTTP+JSON": Rest}


class Failure(Exception):
    """An exchange that gave no result."""

    def __init__(
        self, reason: str, text: str, *, refused: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(text)
        self.reason = reason
        # Whether the request is known to have had no effect.
        self.refused = refused
        self.retry_after = retry_after


def read(exchange: Exchange) -> Json:
    """The JSON object that answered an exchange. Raises `Failure` if there is none."""
    if exchange.failure == "certificate":
        raise Failure("UNTRUSTED", f"Its certificate is refused: {exchange.cause}", refused=True)
    if exchange.failure:
        is_unsent = exchange.failure == "unsent"
        raise Failure("UNREACHABLE", f"It did not answer: {exchange.cause}", refused=is_unsent)
    try:
        answer = json.loads(exchange.body)
    except MALFORMED:
        answer = None
    if exchange.status == 200 and isinstance(answer, dict) and not answer.get("error"):
        return answer
    reason, text = _stated_error(answer) or _error_of_status(exchange.status)
    is_fault = reason in ("INTERNAL", "UNAVAILABLE", "INVALID_AGENT_RESPONSE")
    is_unread = reason == "BAD_RESPONSE" and exchange.status not in (404, 405)
    retry_after = float(exchange.retry_after) if exchange.retry_after.isdecimal() else 0
    raise Failure(reason, text, refused=not (is_fault or is_unread), retry_after=retry_after)


def status_in_event(interface: Interface, line: bytes) -> Json | None:
    """The task's status, if this line of an event stream carries one."""
    if not line.startswith(b"data:"):
        return None
    try:
        event = interface.result(json.loads(line.removeprefix(b"data:")))
        return dict((event.get("task") or event["statusUpdate"])["status"])
    except MALFORMED:
        return None


def _post(url: str, body: Json) -> Exchange:
    return Exchange("POST", url, json.dumps(body).encode(), {"Content-Type": "application/json"})


def _stated_error(answer: Any) -> tuple[str, str] | None:
    try:
        error = answer["error"]
        details = error.get("data") or error["details"]
        violations = [found for detail in details for found in detail.get("fieldViolations", [])]
        # Only well-formed ids are sent, so this is the one thing that can be wrong with one.
        if any(violation["field"] == "message.messageId" for violation in violations):
            return "KEY_REUSED", "An earlier request with other content has this idempotency key"
        reasons = [detail["reason"] for detail in details if "reason" in detail]
        return str(reasons[0]), f"It answered: {error['message']}"
    except MALFORMED:
        return None


def _error_of_status(status: int) -> tuple[str, str]:
    if status in REASON_OF_STATUS or status >= 500:
        return REASON_OF_STATUS.get(status, "UNAVAILABLE"), f"It answered HTTP {status}"
    if 300 <= status < 400:
        return "BAD_RESPONSE", "It answered with a redirect, which is not followed"
    return "BAD_RESPONSE", f"Its answer, HTTP {status}, is not one of A2A"
