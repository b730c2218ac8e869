"""The public clients. Each method hands one operation of the core to a driver."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, overload

from ._core import Gate, Operation
from ._drivers import Driver
from ._stub import RaisingDecorator, ReturningDecorator, SkillDecorator
from ._task import Handle, Status


class _BaseClient:
    def __init__(
        self, url: str, *, token: str | Callable[[], str], jwks: Mapping[str, Any] | None = None
    ) -> None:
        """Makes no request: the gate's card is fetched and checked when it is first needed.

        Args:
            url: The gate's address as its card names it: HTTPS, or HTTP on this machine.
            token: The bearer token, or a function that is asked for it before each request.
            jwks: A JWKS, one of whose keys must have signed the card. By default, the gate's own.
        """
        self._gate = Gate(url, token, jwks)
        self._driver = Driver(self._gate.url)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self._gate.url)!r})"

    @overload
    def skill(
        self,
        skill: str,
        *,
        key: Callable[..., str] | None = None,
        reason: Callable[..., str | None] | None = None,
        omit: Collection[str] = (),
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
        raises: Literal[True],
    ) -> RaisingDecorator: ...

    @overload
    def skill(
        self,
        skill: str,
        *,
        key: Callable[..., str] | None = None,
        reason: Callable[..., str | None] | None = None,
        omit: Collection[str] = (),
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
        raises: bool = False,
    ) -> ReturningDecorator: ...

    def skill(
        self,
        skill: str,
        *,
        key: Callable[..., str] | None = None,
        reason: Callable[..., str | None] | None = None,
        omit: Collection[str] = (),
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
        raises: bool = False,
    ) -> Callable[..., Any]:
        """A decorator that makes a stub, `def` or `async def`, `call` this skill.

        The stub's arguments are the input, and its body never runs. Its name, signature and
        docstring are kept, so an agent framework takes it as a tool.

        Args:
            key: Gives the idempotency key, from those arguments that its own parameters name.
            reason: Gives the reason that approvers read, in the same way.
            omit: The parameters that are not input, such as a framework's injected context.
            timeout: As for `call`.
            on_wait: As for `call`.
            raises: Raise every `GateError`. By default the function returns `error.to_dict()`
                for its model to read, and raises only a `GateConnectionError`.
        """
        if not isinstance(skill, str):
            raise TypeError('name the skill, as in @gate.skill("refund")')
        omit = (omit,) if isinstance(omit, str) else tuple(omit)
        return SkillDecorator(
            self._gate, self._driver, skill, key, reason, omit, timeout, on_wait, raises
        )


class Client(_BaseClient):
    """A blocking client for one gate and one identity. Threads may share it."""

    def call(
        self,
        skill: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        reason: str | None = None,
        evidence: object = None,
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
    ) -> Any:
        """Asks for a skill, waits through its approval, and returns its result.

        Args:
            key: The idempotency key. The same key and request always lead to the same task.
            reason: Why it is needed, for the approvers.
            evidence: Any JSON that supports the reason.
            timeout: The seconds after which the request is withdrawn, if its call has not begun.
            on_wait: Is called when the request waits for approval. If it raises, so does this
                method, and the request stays open.

        Raises:
            GateError: There is no result. Its `ran` says whether the call was made.
        """
        steps = Operation(self._gate, timeout).call(skill, input, key, reason, evidence, on_wait)
        return self._driver.run(steps)

    def submit(
        self,
        skill: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        reason: str | None = None,
        evidence: object = None,
        timeout: float | None = None,
    ) -> Handle:
        """Asks for a skill as `call` does, but returns as soon as the gate has stored the request.

        Nothing has judged it by then: `status` and `wait` tell of bad input or a denial.
        """
        steps = Operation(self._gate, timeout).submit(skill, input, key, reason, evidence)
        return self._driver.run(steps)

    def wait(
        self,
        handle: Handle,
        *,
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
    ) -> Any:
        """Waits as `call` does, except that a timeout leaves the request open."""
        return self._driver.run(Operation(self._gate, timeout).wait(handle, on_wait))

    def status(self, handle: Handle, *, timeout: float | None = None) -> Status:
        """Where a request stands now. It changes nothing, and does not wait for the task."""
        return self._driver.run(Operation(self._gate, timeout).status(handle))

    def cancel(self, handle: Handle, *, timeout: float | None = None) -> bool:
        """Withdraws a request. False if its call has begun, or it has ended in another way."""
        return self._driver.run(Operation(self._gate, timeout).cancel(handle))

    def close(self) -> None:
        """Refuses further use. Requests that are open at the gate stay open."""
        self._gate.is_closed = True

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for asyncio. Tasks and event loops may share it."""

    async def call(
        self,
        skill: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        reason: str | None = None,
        evidence: object = None,
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
    ) -> Any:
        """See `Client.call`."""
        steps = Operation(self._gate, timeout).call(skill, input, key, reason, evidence, on_wait)
        return await self._driver.run_async(steps)

    async def submit(
        self,
        skill: str,
        input: Mapping[str, Any],
        *,
        key: str | None = None,
        reason: str | None = None,
        evidence: object = None,
        timeout: float | None = None,
    ) -> Handle:
        """See `Client.submit`."""
        steps = Operation(self._gate, timeout).submit(skill, input, key, reason, evidence)
        return await self._driver.run_async(steps)

    async def wait(
        self,
        handle: Handle,
        *,
        timeout: float | None = None,
        on_wait: Callable[[Status], None] | None = None,
    ) -> Any:
        """See `Client.wait`."""
        return await self._driver.run_async(Operation(self._gate, timeout).wait(handle, on_wait))

    async def status(self, handle: Handle, *, timeout: float | None = None) -> Status:
        """See `Client.status`."""
        return await self._driver.run_async(Operation(self._gate, timeout).status(handle))

    async def cancel(self, handle: Handle, *, timeout: float | None = None) -> bool:
        """See `Client.cancel`."""
        return await self._driver.run_async(Operation(self._gate, timeout).cancel(handle))

    async def aclose(self) -> None:
        """Refuses further use. Requests that are open at the gate stay open."""
        self._gate.is_closed = True

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
