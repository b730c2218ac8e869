"""The example on real LangGraph, in a process of its own, with a scripted model."""

import json

import pytest

from support import REFUNDED, ROOT, python

# One turn to ask, and one to read the answer.
TWO_TURNS = ["human", "tool"]


def agent(gate, *orders):
    return python(str(ROOT / "python/tests/scripted_agent.py"), gate.url, *orders, cwd=gate.folder)


def parked_task(process):
    line = process.stdout.readline()
    assert line.startswith("Waiting for approval: ")
    return line.split()[-1]


def read_by_model(process):
    said = process.stdout.read()
    assert process.wait() == 0
    return json.loads(said)


def turns(gate):
    return (gate.folder / "turns").read_text().split()


def test_the_model_gets_a_gated_result_in_two_turns(gate):
    with agent(gate, "A1") as process:
        task_id = parked_task(process)
        assert (gate.ledger(), turns(gate)) == ([], ["human"])
        gate.decide(task_id)
        assert read_by_model(process) == [REFUNDED]
    assert (gate.ledger(), turns(gate)) == (["A1 12.5"], TWO_TURNS)


@pytest.mark.parametrize(
    ("decision", "reason"), [("deny", "APPROVAL_DENIED"), ("return", "RETURNED")]
)
def test_the_model_reads_a_refusal(gate, decision, reason):
    with agent(gate, "A1") as process:
        gate.decide(parked_task(process), decision, "Ask for a photo first")
        [told] = read_by_model(process)
    assert (told["reason"], told["ran"]) == (reason, "no")
    assert "Ask for a photo first" in told["error"]
    assert (gate.ledger(), turns(gate)) == ([], TWO_TURNS)


def test_an_agent_killed_while_parked_and_again_in_the_refund_refunds_once(gate):
    with agent(gate, "slow") as process:
        task_id = parked_task(process)
    with agent(gate, "slow") as process:
        assert parked_task(process) == task_id
        gate.decide(task_id)
        with gate.in_the_middle_of_a_refund():
            process.kill()
            assert (process.wait(), gate.ledger()) == (-9, ["slow 12.5"])
    with agent(gate, "slow") as process:
        assert read_by_model(process) == [REFUNDED]
    assert (gate.ledger(), turns(gate)) == (["slow 12.5"], TWO_TURNS)


def test_an_agent_killed_inside_its_tool_refunds_once(gate):
    (gate.folder / "policy.cedar").write_text("permit (principal, action, resource);")
    gate.kill()
    gate.start()
    with agent(gate, "slow") as process, gate.in_the_middle_of_a_refund():
        process.kill()
        assert process.wait() == -9
    with agent(gate, "slow") as process:
        assert read_by_model(process) == [REFUNDED]
    assert (gate.ledger(), turns(gate)) == (["slow 12.5"], TWO_TURNS)


def test_parallel_tool_calls_are_decided_apart(gate):
    with agent(gate, "A1", "B2") as process:
        for task_id in [parked_task(process), parked_task(process)]:
            is_first = gate.get(f"/api/approvals/{task_id}")["target"] == "A1"
            gate.decide(task_id, "approve" if is_first else "deny")
        first, second = read_by_model(process)
    assert (first, second["reason"]) == (REFUNDED, "APPROVAL_DENIED")
    assert (gate.ledger(), turns(gate)) == (["A1 12.5"], TWO_TURNS)
