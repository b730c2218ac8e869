"""Stubs that become calls of a skill."""

import asyncio
import dataclasses
import datetime
import enum
import inspect
import typing

import pytest

from countersign import AsyncClient, Client, GateConnectionError, GateError
from support import REFUNDED, TOKEN


def refund(order: str, amount: float = 12.5) -> dict:
    """Refund an order."""
    raise NotImplementedError


async def refund_async(order: str, amount: float = 12.5) -> dict:
    """Refund an order."""
    raise NotImplementedError


@pytest.mark.parametrize("stub", [refund, refund_async])
def test_a_stub_keeps_its_looks_and_decorating_needs_no_gate(relay, stub):
    tool = relay.client().skill("refund")(stub)
    for look in (inspect.signature, inspect.getdoc, inspect.iscoroutinefunction):
        assert look(tool) == look(stub)
    assert typing.get_type_hints(tool) == typing.get_type_hints(stub)
    assert (tool.__name__, relay.seen) == (stub.__name__, [])


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_either_client_takes_either_kind_of_stub(gate, kind):
    decorate = kind(gate.url, token=TOKEN).skill("refund", on_wait=gate.deciding())
    assert decorate(refund)("A1") == REFUNDED
    assert asyncio.run(decorate(refund_async)(order="B2", amount=3)) == {"refunded": 3}
    assert gate.ledger() == ["A1 12.5", "B2 3"]


def test_the_key_and_the_reason_come_from_arguments_that_are_not_sent(relay):
    @relay.client().skill(
        "quick", key=lambda context: context.id, reason=lambda why: why, omit=["context", "why"]
    )
    def refund(order: str, amount: float, why: str, context: object) -> dict: ...

    class Context:
        id = "call-7"

    assert [refund("A1", 12.5, "Broken", Context()) for _ in range(2)] == [REFUNDED] * 2
    assert relay.gate.ledger() == ["A1 12.5"]
    message = relay.requests("SendMessage")[0].body["params"]["message"]
    assert (message["messageId"], message["parts"][0]["data"]["reason"]) == ("call-7", "Broken")
    Context.id = None
    with pytest.raises(ValueError, match="gave None"):
        refund("A1", 12.5, "Broken", Context())


def test_a_denial_is_returned_unless_it_is_to_be_raised(gate, client):
    deny = gate.deciding("deny", "Too much")
    told = client.skill("refund", on_wait=deny)(refund)("A1")
    assert (told["reason"], told["ran"]) == ("APPROVAL_DENIED", "no")
    assert "Too much" in told["error"]
    with pytest.raises(GateError, match="Too much"):
        client.skill("refund", on_wait=deny, raises=True)(refund)("A1")


def test_having_no_verdict_is_always_raised(gate):
    with pytest.raises(GateConnectionError):
        gate.client(token="wrong").skill("quick")(refund)("A1")


def test_typed_arguments_are_sent_as_json_and_an_unset_one_is_left_out(client):
    class Size(enum.Enum):
        LARGE = "L"

    @dataclasses.dataclass
    class Item:
        size: Size
        bought: datetime.date

    @client.skill("echo")
    def echo(note: typing.Optional[str] = None, **rest: Item) -> dict: ...

    echoed = echo(value=Item(Size.LARGE, datetime.date(2026, 1, 2)))
    assert echoed == {"value": {"size": "L", "bought": "2026-01-02"}, "note": "none"}


def test_a_mistake_shows_when_decorating():
    client = Client("http://127.0.0.1", token=TOKEN)
    for options in ({"omit": ["context"]}, {"key": lambda context: context}):
        with pytest.raises(TypeError, match="no parameter 'context'"):
            client.skill("refund", **options)(refund)
    with pytest.raises(TypeError, match="names"):
        client.skill("refund")(lambda *orders: None)
    with pytest.raises(TypeError, match="name the skill"):
        client.skill(refund)
