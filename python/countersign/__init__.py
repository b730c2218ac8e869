"""A client for a Countersign gate: ask for an action, wait for its approval, get its result."""

from ._client import AsyncClient, Client
from ._errors import GateConnectionError, GateError, Ran
from ._task import Handle, Status

__all__ = ["AsyncClient", "Client", "GateConnectionError", "GateError", "Handle", "Ran", "Status"]

# A pickle names its class's module, and must outlive the private ones.
for _public in (GateConnectionError, GateError, Handle, Status):
    _public.__module__ = __name__
