"""Results, endings and handles, against a real gate."""

import asyncio
import dataclasses
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from countersign import AsyncClient, GateConnectionError, GateError, Handle
from support import REFUND, REFUNDED, TOKEN, park, python, until_waiting


def failure(function, *arguments, **options):
    with pytest.raises(GateError) as caught:
        function(*arguments, **options)
    return caught.value


def test_a_call_waits_for_approval_and_returns_the_result(gate, client):
    seen = []

    def approve(status):
        seen.append((status, gate.ledger(), gate.get(f"/api/approvals/{status.task_id}")))
        gate.decide(status.task_id)

    result = client.call("refund", REFUND, reason="Broken", evidence={"photos": 2}, on_wait=approve)
    assert (result, gate.ledger()) == (REFUNDED, ["A1 12.5"])
    [(status, ledger, shown)] = seen
    assert (status.state, status.reason, ledger) == ("waiting", "APPROVAL_REQUIRED", [])
    assert (status.waiting_for, status.expires_at) == (shown["waitingFor"], shown["expiresAt"])
    assert shown["claims"] == {"reason": "Broken", "evidence": {"photos": 2}}


def test_the_async_client_does_the_same_and_outlives_an_event_loop(gate):
    client = AsyncClient(gate.url, token=lambda: TOKEN + "\n")
    assert asyncio.run(client.call("refund", REFUND, on_wait=gate.deciding())) == REFUNDED

    async def withdraw():
        async with client:
            handle = await client.submit("refund", {**REFUND, "order": "B2"})
            assert await client.cancel(handle)
            assert (await client.status(handle)).state == "done"
            await client.wait(handle)

    error = failure(asyncio.run, withdraw())
    assert (error.reason, error.ran, gate.ledger()) == ("CANCELED", "no", ["A1 12.5"])
    with pytest.raises(RuntimeError, match="closed"):
        asyncio.run(client.call("quick", REFUND))


def test_async_waits_do_not_block_each_other(gate):
    async def main():
        client, waiting = AsyncClient(gate.url, token=TOKEN), []

        def approve_all_once_all_wait(status):
            waiting.append(status.task_id)
            for task_id in waiting if len(waiting) == 10 else []:
                gate.decide(task_id)

        inputs = [{"order": f"o{n}", "amount": n} for n in range(1, 11)]
        calls = [client.call("refund", one, on_wait=approve_all_once_all_wait) for one in inputs]
        return await asyncio.gather(*calls)

    assert asyncio.run(main()) == [{"refunded": n} for n in range(1, 11)]


def test_plain_output_is_a_string(client):
    assert client.call("quick", {**REFUND, "order": "plain"}) == "done\n"


def test_a_denial_carries_the_approvers_note_and_survives_pickling(gate, client):
    deny = gate.deciding("deny", "Refunded last week")
    error = failure(client.call, "refund", REFUND, key="k", on_wait=deny)
    assert (error.reason, error.ran, error.key, gate.ledger()) == ("APPROVAL_DENIED", "no", "k", [])
    assert "Refunded last week" in str(error)
    assert client.status(Handle(error.task_id)).reason == "APPROVAL_DENIED"
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (GateError, str(error), vars(error))


@pytest.mark.parametrize(
    ("skill", "order", "reason", "ran", "effects"),
    [
        ("refund", "forbidden", "POLICY_DENIED", "no", 0),
        ("unscoped", "A1", "PERMISSION_DENIED", "no", 0),
        ("missing", "A1", "INVALID_INPUT", "no", 0),
        ("rehearse", "A1", "SHADOW", "no", 0),
        ("quick", "broken", "TOOL_ERROR", "yes", 1),
        ("quick", "huge", "RESULT_WITHHELD", "yes", 1),
    ],
)
def test_ran_agrees_with_the_ledger(gate, client, skill, order, reason, ran, effects):
    error = failure(client.call, skill, {**REFUND, "order": order})
    assert (type(error), error.reason, error.ran) == (GateError, reason, ran)
    assert len(gate.ledger()) == effects


def test_bad_input_is_withdrawn_and_gives_the_same_error_again(client):
    first, again = (failure(client.call, "refund", {"order": "A1"}, key="k") for _ in range(2))
    assert (first.reason, first.ran) == ("INVALID_INPUT", "no")
    assert '"amount" is a required property' in str(first)
    assert again.to_dict() == first.to_dict()
    assert client.status(Handle(first.task_id)).reason == "CANCELED"


def test_status_tells_of_bad_input(client):
    handle = client.submit("refund", {})
    while (status := client.status(handle)).state == "working":
        pass
    assert (status.state, status.reason) == ("done", "INVALID_INPUT")


def test_a_returned_plan_gives_its_note_every_time(gate, client):
    first = failure(client.call, "refund", REFUND, on_wait=gate.deciding("return", "Only half"))
    assert (first.reason, first.ran) == ("RETURNED", "no")
    assert "Only half" in str(first)
    assert failure(client.wait, Handle(first.task_id)).to_dict() == first.to_dict()


def test_a_duplicate_names_the_task_to_wait_for(gate, client):
    handle = client.submit("refund", REFUND)
    until_waiting(client, handle)
    error = failure(client.call, "refund", REFUND)
    assert (error.reason, error.ran) == ("DUPLICATE_REQUEST", "no")
    assert Handle(error.duplicate_of) == handle


@pytest.mark.parametrize("key", ["order-A1", "é" * 200, "two\nlines"], ids=["short", "long", "odd"])
def test_a_key_makes_one_call_and_takes_no_other_content(gate, client, key):
    assert client.call("quick", REFUND, key=key) == REFUNDED
    assert client.call("quick", dict(reversed(REFUND.items())), key=key) == REFUNDED
    error = failure(client.call, "quick", {**REFUND, "amount": 1}, key=key)
    assert (error.reason, error.ran, gate.ledger()) == ("KEY_REUSED", "unknown", ["A1 12.5"])
    client.call("quick", REFUND, key=key + "2")
    assert len(gate.ledger()) == 2


def test_an_erased_result_is_not_taken_for_a_result(gate, client):
    client.call("quick", REFUND, key="k")
    handle = client.submit("quick", REFUND, key="k")
    gate.command("erase", "assistant", "--yes")
    error = failure(client.wait, handle)
    assert (error.reason, error.ran) == ("RESULT_ERASED", "yes")


def test_a_call_that_times_out_is_withdrawn(gate, client):
    error = failure(client.call, "refund", REFUND, timeout=0.2)
    assert (error.reason, error.ran) == ("TIMEOUT", "no")
    assert gate.get("/api/approvals")["approvals"] == []


def test_a_wait_that_times_out_leaves_the_request_open(gate, client):
    handle = client.submit("refund", REFUND)
    until_waiting(client, handle)
    error = failure(client.wait, handle, timeout=0.2)
    assert (error.reason, error.ran, error.task_id) == ("TIMEOUT", "unknown", handle.task_id)
    gate.decide(handle.task_id)
    assert client.wait(handle) == REFUNDED


def test_a_call_that_has_begun_is_not_withdrawn(gate, client):
    slow = {**REFUND, "order": "slow"}
    handle = client.submit("quick", slow, key="k")
    with gate.in_the_middle_of_a_refund():
        assert not client.cancel(handle)
        assert client.status(handle).state == "working"
        error = failure(client.call, "quick", slow, key="k", timeout=0.2)
    assert (error.reason, error.ran) == ("TIMEOUT", "unknown")
    assert client.wait(handle, on_wait=park) == REFUNDED


def test_a_task_that_the_gate_does_not_know_may_have_run(client):
    error = failure(client.wait, Handle("removed-long-ago"))
    assert (error.reason, error.ran) == ("TASK_NOT_FOUND", "unknown")


def test_without_the_gate_only_a_fresh_key_is_known_not_to_have_run(gate, client):
    stranger = gate.client(token="wrong")
    errors = [failure(stranger.call, "quick", REFUND, key=key) for key in (None, "k")]
    gate.kill()
    errors += [failure(client.call, "quick", REFUND, key=key, timeout=0.2) for key in (None, "k")]
    assert {type(error) for error in errors} == {GateConnectionError}
    assert [(error.reason, error.ran) for error in errors] == [
        ("UNAUTHENTICATED", "no"),
        ("UNAUTHENTICATED", "unknown"),
        ("UNREACHABLE", "no"),
        ("UNREACHABLE", "unknown"),
    ]


WAIT = """
import json, os, sys
from countersign import Client, Handle

gate = Client(sys.argv[1], token=os.environ["ASSISTANT_TOKEN"])
handle = Handle(**json.loads(sys.argv[2]))
print(json.dumps(gate.wait(handle, on_wait=lambda status: print(status.state, flush=True))))
"""


def test_a_handle_works_in_another_process_through_a_kill_of_the_gate(gate, client):
    handle = client.submit("refund", REFUND)
    with python("-c", WAIT, gate.url, json.dumps(dataclasses.asdict(handle))) as waiter:
        assert waiter.stdout.readline() == "waiting\n"
        gate.kill()
        gate.start()
        gate.decide(handle.task_id)
        assert json.loads(waiter.stdout.read()) == REFUNDED
    assert gate.ledger() == ["A1 12.5"]


def test_a_kill_of_the_gate_during_the_call_is_unknown_and_not_repeated(gate, client):
    with ThreadPoolExecutor() as threads:
        call = threads.submit(client.call, "quick", {**REFUND, "order": "slow"}, timeout=60)
        with gate.in_the_middle_of_a_refund():
            gate.kill()
        gate.start()
        error = failure(call.result)
    assert (error.reason, error.ran, gate.ledger()) == ("OUTCOME_UNKNOWN", "unknown", ["slow 12.5"])
