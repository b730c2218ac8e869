"""The I/O that the core asks for. It yields these steps, and a driver performs them."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Literal, TypeVar, Union

# Several times the largest task that a gate keeps.
MAX_BODY_BYTES = 64 << 20


@dataclass
class Sleep:
    seconds: float


@dataclass(repr=False)  # The headers hold the token.
class Exchange:
    """One HTTP request. The driver fills in what came of it."""

    method: str
    url: str
    content: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # How long the peer may be silent.
    timeout: float = 0
    # For a stream: is given each line, and says whether to hang up.
    until: Callable[[bytes], bool] | None = None

    status: int = 0
    retry_after: str = ""
    body: bytearray = field(default_factory=bytearray)
    # "unsent" and "certificate" mean that no byte of the request left this machine.
    failure: Literal["unsent", "certificate", "lost"] | None = None
    cause: str = ""

    def receive(self, chunk: bytes) -> bool:
        """Takes a piece of the answer, and says whether to hang up."""
        self.body += chunk
        if self.until and b"\n" in chunk:
            *lines, self.body = self.body.split(b"\n")
            if any(self.until(bytes(line)) for line in lines):
                return True
        return len(self.body) > MAX_BODY_BYTES


T = TypeVar("T")
Steps = Generator[Union[Exchange, Sleep], None, T]
