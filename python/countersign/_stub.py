"""Turning a typed stub into a call of a skill."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from ._core import Gate, OnWait, Operation
from ._drivers import Driver
from ._errors import GateConnectionError, GateError
from ._steps import Steps

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")

R = TypeVar("R")
Stub = TypeVar("Stub", bound=Callable[..., Any])


class RaisingDecorator(Protocol):
    def __call__(self, stub: Stub, /) -> Stub: ...


class ReturningDecorator(Protocol):
    """Keeps the stub's parameters, and adds an error's dict to what it may return."""

    @overload
    def __call__(
        self, stub: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R | dict[str, Any]]]: ...

    @overload
    def __call__(self, stub: Callable[P, R], /) -> Callable[P, R | dict[str, Any]]: ...


@dataclass
class SkillDecorator:
    gate: Gate
    driver: Driver
    skill: str
    key: Callable[..., str] | None
    reason: Callable[..., str | None] | None
    omit: Collection[str]
    timeout: float | None
    on_wait: OnWait | None
    raises: bool

    def __call__(self, stub: Callable[..., Any], /) -> Callable[..., Any]:
        signature = inspect.signature(stub)
        self._check(signature)

        @functools.wraps(stub)
        def call(*args: object, **kwargs: object) -> object:
            return self.driver.run(self._call(signature.bind(*args, **kwargs)))

        @functools.wraps(stub)
        async def call_async(*args: object, **kwargs: object) -> object:
            return await self.driver.run_async(self._call(signature.bind(*args, **kwargs)))

        return call_async if inspect.iscoroutinefunction(stub) else call

    def _check(self, signature: inspect.Signature) -> None:
        """Fails at import time, which is better than in the middle of an agent's run."""
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise TypeError(f"a skill's arguments have names, which *{parameter.name} lacks")
        for name in (*self.omit, *_parameters(self.key), *_parameters(self.reason)):
            if name not in signature.parameters:
                raise TypeError(f"the stub of {self.skill!r} has no parameter {name!r}")

    def _call(self, bound: inspect.BoundArguments) -> Steps[object]:
        bound.apply_defaults()
        key, reason = (_apply(function, bound.arguments) for function in (self.key, self.reason))
        if self.key and key is None:
            raise ValueError(f"the key function of {self.skill!r} gave None")
        operation = Operation(self.gate, self.timeout)
        steps = operation.call(self.skill, self._input(bound), key, reason, None, self.on_wait)
        try:
            return (yield from steps)
        except GateError as error:
            # A model can only ask again under a new key, and that could make the call twice.
            if self.raises or isinstance(error, GateConnectionError):
                raise
            return error.to_dict()

    def _input(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        input: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = bound.signature.parameters[name]
            if name in self.omit or (value is None and parameter.default is None):
                continue
            input.update(value if parameter.kind is parameter.VAR_KEYWORD else {name: value})
        return input


def _parameters(function: Callable[..., object] | None) -> list[str]:
    return list(inspect.signature(function).parameters) if function else []


def _apply(function: Callable[..., str | None] | None, arguments: Mapping[str, Any]) -> str | None:
    """Calls a function with those of the stub's arguments that its own parameters name."""
    if function is None:
        return None
    return function(**{name: arguments[name] for name in _parameters(function)})
