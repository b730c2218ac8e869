"""Performs the core's steps with httpx, blocking or on asyncio. All of the I/O is here.

Each operation has connections of its own. So a client that was made at import time works in any
thread, event loop or forked process, and no number of waits can exhaust a pool.
"""

from __future__ import annotations

import asyncio
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar, cast

import httpx

from ._card import is_loopback
from ._steps import Exchange, Sleep, Steps

T = TypeVar("T")


class Driver:
    def __init__(self, url: httpx.URL) -> None:
        self._url = url

    def run(self, steps: Steps[T]) -> T:
        with httpx.Client(**self._options) as http:
            while True:
                try:
                    step = next(steps)
                except StopIteration as end:
                    return cast(T, end.value)
                if isinstance(step, Sleep):
                    time.sleep(step.seconds)
                    continue
                with _noting_failure(step), http.stream(**_request(step)) as response:
                    _note_head(step, response)
                    for chunk in response.iter_bytes():
                        if step.receive(chunk):
                            break

    async def run_async(self, steps: Steps[T]) -> T:
        async with httpx.AsyncClient(**self._options) as http:
            while True:
                try:
                    step = next(steps)
                except StopIteration as end:
                    return cast(T, end.value)
                if isinstance(step, Sleep):
                    await asyncio.sleep(step.seconds)
                    continue
                with _noting_failure(step):
                    async with http.stream(**_request(step)) as response:
                        _note_head(step, response)
                        async for chunk in response.aiter_bytes():
                            if step.receive(chunk):
                                break

    @cached_property
    def _options(self) -> dict[str, Any]:
        return {
            # Loading the authorities is the slow part of making a client, so it is done once.
            "verify": httpx.create_ssl_context(),
            "follow_redirects": False,
            # A proxy from the environment would take a plain HTTP token off this machine.
            "trust_env": not is_loopback(self._url),
        }


def _request(step: Exchange) -> dict[str, Any]:
    return {
        name: getattr(step, name) for name in ("method", "url", "content", "headers", "timeout")
    }


def _note_head(step: Exchange, response: httpx.Response) -> None:
    step.status = response.status_code
    step.retry_after = response.headers.get("retry-after", "")


@contextmanager
def _noting_failure(step: Exchange) -> Iterator[None]:
    """Keeps only an error's words, since the error itself holds the request and so the token."""
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        step.cause = str(error) or type(error).__name__
        step.failure = "certificate" if "CERTIFICATE_VERIFY_FAILED" in step.cause else "unsent"
    except (httpx.RequestError, ssl.SSLError) as error:
        step.failure, step.cause = "lost", type(error).__name__
