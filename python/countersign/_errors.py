"""The errors that the client raises."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

Ran = Literal["no", "yes", "unknown"]

# The last sentence of an error whose text does not say this already.
WHETHER_IT_RAN: dict[Ran, str] = {
    "no": "Nothing ran.",
    "yes": "The call was made.",
    "unknown": "The call may have run, or may yet run. Find out before you make a new request.",
}


class GateError(Exception):
    """A request that gave no result. `str(error)` says why, in words that a model can act on.

    Attributes:
        reason: A stable code, such as `APPROVAL_DENIED`.
        ran: Whether the call reached its tool. `"no"` also means that it never will.
        task_id: The gate's task, if the client has learned of one.
        key: The request's idempotency key, if the error came from `call` or `submit`.
        duplicate_of: With `DUPLICATE_REQUEST`, the caller's own task that has the same change.
    """

    def __init__(
        self,
        text: str,
        *,
        reason: str,
        ran: Ran,
        task_id: str | None = None,
        key: str | None = None,
        duplicate_of: str | None = None,
    ) -> None:
        super().__init__(text)
        self.reason = reason
        self.ran = ran
        self.task_id = task_id
        self.key = key
        self.duplicate_of = duplicate_of

    def to_dict(self) -> dict[str, Any]:
        """The error as JSON, for a tool to return to its model."""
        told = {"error": str(self), "reason": self.reason, "ran": self.ran}
        ids = {"task_id": self.task_id, "duplicate_of": self.duplicate_of}
        return {**told, **{name: value for name, value in ids.items() if value}}

    def __reduce__(self) -> tuple[Any, ...]:
        # Exception's own would call __init__ without the keywords that it needs.
        return partial(type(self), reason=self.reason, ran=self.ran), self.args, self.__dict__


class GateConnectionError(GateError):
    """The gate could not be reached, trusted or signed in to, so it gave no verdict.

    No change to the request would help. Send it again later with the same key.
    """
