"""An identity that is shown a wait for approval as working."""

from support import REFUND, REFUNDED, until_waiting


def test_a_wait_is_told_by_its_reason(start_gate):
    gate = start_gate(assistant='waiting_state = "working"')
    client = gate.client()
    handle = client.submit("refund", REFUND)
    assert until_waiting(client, handle) == client.status(handle)
    assert client.wait(handle, on_wait=gate.deciding()) == REFUNDED
