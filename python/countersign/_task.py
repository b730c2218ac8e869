"""Reading a gate's task: where it stands, and its result or why it has none."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal, get_args

from ._card import decode
from ._errors import WHETHER_IT_RAN, GateError, Ran
from ._wire import MALFORMED, Json

ENDED = ("COMPLETED", "FAILED", "REJECTED", "CANCELED")
# The gate asks for a corrected request with these.
CORRECTIONS = ("INVALID_INPUT", "RETURNED")
NO_RESULT_TYPE = "application/vnd.countersign.no-result.v1+json"


@dataclass(frozen=True)
class Handle:
    """Names a request that the gate has stored. Any client with the same identity can use it."""

    task_id: str


@dataclass(frozen=True)
class Status:
    """Where a request stands.

    Attributes:
        state: `"waiting"` for approval, `"working"`, or `"done"`, when `wait` no longer blocks.
        reason: The gate's code, such as `APPROVAL_REQUIRED` or `APPROVAL_DENIED`, if it gave one.
        text: The gate's own words, which may be empty.
        waiting_for: While it waits, whose approval is missing.
        expires_at: While it waits, the RFC 3339 time at which the plan expires.
    """

    task_id: str
    state: Literal["waiting", "working", "done"]
    reason: str | None = None
    text: str = ""
    waiting_for: str | None = None
    expires_at: str | None = None


class Task:
    """A task as the gate sent it. Making one raises one of `MALFORMED` if it is not a task."""

    def __init__(self, task: Json) -> None:
        self.id: str = task["id"]
        self.wire_status: Json = task["status"]
        self.state: str = self.wire_status["state"].removeprefix("TASK_STATE_")
        self._text, self._metadata = _read_message(self.wire_status.get("message") or {})
        self._history = [_read_message(message) for message in task.get("history", [])]
        self._first_parts: dict[str, Json] = {
            artifact["artifactId"]: dict(artifact["parts"][0])
            for artifact in task.get("artifacts", [])
            if artifact.get("parts")
        }

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def needs_correction(self) -> bool:
        return self.state == "INPUT_REQUIRED"

    @property
    def status(self) -> Status:
        reason = self._metadata.get("reason")
        if self.has_ended or self.needs_correction:
            return Status(self.id, "done", reason, self._text)
        # The state does not tell: some callers are shown this wait as working.
        if reason == "APPROVAL_REQUIRED":
            waiting_for, expires_at = map(self._metadata.get, ("waitingFor", "expiresAt"))
            return Status(self.id, "waiting", reason, self._text, waiting_for, expires_at)
        return Status(self.id, "working", reason, self._text)

    def outcome(self, key: str | None) -> Any:
        """The result of a task that is done. Raises `GateError` if it has none."""
        text, metadata = self._ending()
        reason, ran = metadata.get("reason") or self.state, self._ran()
        if self.state == "COMPLETED":
            part = self._first_parts.get("result", {})
            if part.get("mediaType") != NO_RESULT_TYPE:
                if "data" in part:
                    return part["data"]
                # What an erasure leaves has no media type, unlike a tool's own text.
                if "text" in part and part != {"text": "[erased]"}:
                    return part["text"]
                if reason not in ("SHADOW", "RESULT_WITHHELD"):
                    reason, text = "RESULT_ERASED", "The gate no longer has the result"
                    metadata = {}
        if "ran" not in metadata:
            text = f"{text.rstrip('.') or f'The task ended as {reason}'}. {WHETHER_IT_RAN[ran]}"
        if reason in CORRECTIONS:
            text += " Send the correction as a new request, not to this task."
        duplicate_of = metadata.get("duplicateOf")
        raise GateError(
            text, reason=reason, ran=ran, task_id=self.id, key=key, duplicate_of=duplicate_of
        )

    def _ending(self) -> tuple[str, Json]:
        """Why it ended. For a task that was withdrawn when the gate asked for a correction, that
        is the gate's question, so that every later look gives the same error as the first."""
        if self.state == "CANCELED":
            earlier = [told for told in self._history if told[1].get("reason") != "CANCELED"]
            if earlier and earlier[-1][1].get("reason") in CORRECTIONS:
                return earlier[-1]
        return self._text, self._metadata

    def _ran(self) -> Ran:
        stated: Ran | None = self._metadata.get("ran") or self._ran_in_receipt()
        if stated is not None:
            return stated if stated in get_args(Ran) else "unknown"
        if self.state == "COMPLETED":
            return "yes"
        is_late = self._metadata.get("reason") == "DEADLINE_EXCEEDED"
        return "no" if is_late or self.needs_correction or self.state == "CANCELED" else "unknown"

    def _ran_in_receipt(self) -> Any:
        """The receipt came over the same connection as the status, so it is trusted as much."""
        try:
            claims = self._first_parts["receipt"]["data"]["jws"].split(".")[1]
            return json.loads(decode(claims))["ran"]
        except MALFORMED:
            return None


def _read_message(message: Json) -> tuple[str, Json]:
    texts = [part["text"] for part in message.get("parts", []) if "text" in part]
    return " ".join(texts), dict(message.get("metadata") or {})
