"""Writing a request as an A2A message."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import hashlib
import json
import re
import uuid
from collections.abc import Mapping
from typing import Any

from ._wire import Json

# The gate's limits on an id.
MAX_ID_BYTES = 256
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def message(
    skill: str, input: Mapping[str, Any], key: str, reason: str | None, evidence: object
) -> Json:
    """The same arguments always give the same message, which is how the gate knows a repeat."""
    request = {"skill": skill, "input": input, "reason": reason, "evidence": evidence}
    request = {name: value for name, value in request.items() if value is not None}
    data = json.loads(json.dumps(request, default=_as_json, allow_nan=False))
    return {"messageId": _message_id(key), "role": "ROLE_USER", "parts": [{"data": data}]}


def _message_id(key: str) -> str:
    if not isinstance(key, str) or not key:
        raise ValueError("an idempotency key must be a string that is not empty")
    if len(key.encode()) > MAX_ID_BYTES or CONTROL.search(key):
        return "sha256:" + hashlib.sha256(key.encode()).hexdigest()
    return key


def _as_json(value: object) -> object:
    """Undoes what frameworks make of a model's JSON when they call a typed function."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, uuid.UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} cannot be sent to the gate as JSON")
