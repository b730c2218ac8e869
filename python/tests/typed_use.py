"""What mypy must infer of decorated stubs. It is checked, not run.

Under `--strict`, an ignore that is not needed is an error, so each one asserts a refusal.
"""

from typing import Any, Union

from typing_extensions import assert_type

from countersign import Client


def refund(order: str, amount: float) -> int:
    raise NotImplementedError


async def refund_async(order: str, amount: float) -> int:
    raise NotImplementedError


async def use(gate: Client) -> None:
    returning, raising = gate.skill("refund"), gate.skill("refund", raises=True)
    assert_type(returning(refund)("A1", amount=1), Union[int, dict[str, Any]])
    assert_type(await returning(refund_async)("A1", 1), Union[int, dict[str, Any]])
    assert_type(raising(refund)("A1", 1), int)
    assert_type(await raising(refund_async)("A1", 1), int)
    returning(refund)("A1", "one")  # type: ignore[arg-type]
    await returning(refund_async)(order="A1")  # type: ignore[call-arg]
