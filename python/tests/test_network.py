"""Lost answers and odd ones. A stand-in relay makes them, in front of a real gate."""

import base64
import json
import logging
import time
import traceback

import pytest

from countersign import Client, GateConnectionError, GateError, Handle
from support import LOSE_THE_ANSWER, REFUND, REFUNDED, TOKEN, until_waiting


def test_a_lost_answer_is_asked_for_again_under_the_same_key(relay):
    relay.answer("SendMessage", LOSE_THE_ANSWER, (502, "Bad gateway"), LOSE_THE_ANSWER)
    assert relay.client().call("quick", REFUND) == REFUNDED
    ids = [sent.body["params"]["message"]["messageId"] for sent in relay.requests("SendMessage")]
    assert (len(ids), len(set(ids)), relay.gate.ledger()) == (4, 1, ["A1 12.5"])


def test_a_refusal_after_a_lost_answer_is_unknown_and_its_key_finds_the_task(relay):
    relay.answer("SendMessage", LOSE_THE_ANSWER, (401, None))
    with pytest.raises(GateConnectionError) as caught:
        relay.client().call("quick", REFUND)
    assert (caught.value.reason, caught.value.ran) == ("UNAUTHENTICATED", "unknown")
    assert relay.client().call("quick", REFUND, key=caught.value.key) == REFUNDED
    assert relay.gate.ledger() == ["A1 12.5"]


def test_a_rate_limit_is_waited_out(relay):
    relay.answer("SendMessage", (429, None, {"Retry-After": "1"}))
    began = time.monotonic()
    assert relay.client().call("quick", REFUND) == REFUNDED
    assert time.monotonic() - began >= 1


def test_a_rate_limit_that_outlasts_the_timeout_ran_nothing(relay):
    relay.answer("SendMessage", *[(429, None, {"Retry-After": "3600"})] * 2)
    with pytest.raises(GateConnectionError) as caught:
        relay.client().call("quick", REFUND, timeout=0.2)
    assert (caught.value.reason, caught.value.ran) == ("RATE_LIMITED", "no")


def test_a_redirect_is_not_followed(relay):
    relay.answer("SendMessage", (307, None, {"Location": f"{relay.url}/elsewhere"}))
    with pytest.raises(GateConnectionError, match="redirect"):
        relay.client().call("quick", REFUND)
    assert "/elsewhere" not in [request.path for request in relay.seen]


def test_a_proxy_in_the_environment_gets_no_plain_http(relay, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", relay.url)
    assert relay.client().call("quick", REFUND) == REFUNDED
    assert all(request.path.startswith("/") for request in relay.seen)


@pytest.mark.parametrize(("streams", "most"), [(True, 4), (False, 14)])
def test_waiting_makes_few_requests_even_with_no_streams(relay, streams, most):
    client = relay.client()
    handle = client.submit("refund", REFUND)
    until_waiting(client, handle)
    if not streams:
        relay.answer("SubscribeToTask", *[(503, None)] * 1000)
    relay.seen.clear()
    with pytest.raises(GateError, match="still open"):
        client.wait(handle, timeout=1)
    assert len(relay.seen) <= most
    assert client.wait(handle, on_wait=relay.gate.deciding()) == REFUNDED


def test_the_token_is_asked_for_each_time_and_never_shown(relay, caplog):
    caplog.set_level(logging.DEBUG)
    tokens = iter([TOKEN, f" {TOKEN}-expired\n", f"{TOKEN}\nsecond line"])
    client = relay.client(token=lambda: next(tokens))
    handle = client.submit("quick", REFUND)
    shown = [repr(client), repr(handle), repr(vars(relay.client()))]
    for kind in (GateConnectionError, ValueError):
        with pytest.raises(kind) as caught:
            client.status(handle)
        shown += traceback.format_exception(kind, caught.value, caught.tb)
    assert relay.seen[-1].token == f"Bearer {TOKEN}-expired"
    assert caplog.text and TOKEN not in "".join([*shown, caplog.text])


@pytest.mark.parametrize(
    "url",
    [
        "http://gate.example",
        "http://localhost.example",
        "http://127.0.0.1.example",
        "https://user:hunter2@gate.example",
        "127.0.0.1:8440",
    ],
)
def test_an_unsafe_url_is_refused_before_any_request(url):
    with pytest.raises(ValueError) as caught:
        Client(url, token=TOKEN)
    assert "hunter2" not in str(caught.value)


def task(state, metadata, **artifacts):
    """A made-up answer to GetTask, for what a real gate cannot be brought to say on demand."""
    message = {"parts": [{"text": "Words"}], "metadata": metadata}
    status = {"state": f"TASK_STATE_{state}", "message": message}
    listed = [{"artifactId": name, "parts": parts} for name, parts in artifacts.items()]
    return 200, {"result": {"id": "t", "status": status, "artifacts": listed}}


def receipt(ran):
    claims = base64.urlsafe_b64encode(json.dumps({"ran": ran}).encode()).decode().rstrip("=")
    return [{"data": {"jws": f"header.{claims}.signature"}}]


def test_an_ending_with_no_ran_takes_it_from_the_receipt(relay):
    for answer, ran in [
        (task("FAILED", {"reason": "CRASH_LOOP"}, receipt=receipt("no")), "no"),
        (task("FAILED", {"reason": "AGENT_ERROR"}, receipt=receipt("unknown")), "unknown"),
        (task("FAILED", {"reason": "AGENT_ERROR"}), "unknown"),
        (task("FAILED", {"reason": "DEADLINE_EXCEEDED"}), "no"),
        ((200, {"result": {"id": "t", "status": []}}), "unknown"),
    ]:
        relay.answer("GetTask", answer)
        with pytest.raises(GateError) as caught:
            relay.client().wait(Handle("t"))
        assert caught.value.ran == ran, answer


def test_the_result_is_the_first_part_of_its_artifact(relay):
    parts = [{"data": REFUNDED}, {"text": "Refunded"}]
    relay.answer("GetTask", task("COMPLETED", {}, log=[{"data": 1}], result=parts))
    assert relay.client().wait(Handle("t")) == REFUNDED
