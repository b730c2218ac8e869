"""Which cards are trusted. A stand-in relay serves edited copies of a real gate's card."""

import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256

from countersign import GateConnectionError, GateError
from countersign._canonical import canonical
from support import REFUND, REFUNDED

CARD, KEYS = "/.well-known/agent-card.json", "/.well-known/jwks.json"


def encode(*numbers, text=""):
    raw = b"".join(number.to_bytes(32, "big") for number in numbers) + text.encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def serve_signed(relay, kid="test", **changes):
    """Has the relay serve the card with these changes, signed with a new key that it publishes."""
    card = {**relay.gate.get(CARD), **changes}
    del card["signatures"]
    key = ec.generate_private_key(ec.SECP256R1())
    header = encode(text=json.dumps({"alg": "ES256", "kid": kid}))
    signed = key.sign(f"{header}.{encode(text=canonical(card))}".encode(), ec.ECDSA(SHA256()))
    signature = {"protected": header, "signature": encode(*utils.decode_dss_signature(signed))}
    point = key.public_key().public_numbers()
    public = {"kty": "EC", "crv": "P-256", "kid": kid, "x": encode(point.x), "y": encode(point.y)}
    relay.documents = {CARD: {**card, "signatures": [signature]}, KEYS: {"keys": [public]}}


def interface(binding, url, version="1.0"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


def assert_refused(relay, why, **options):
    with pytest.raises(GateConnectionError, match=why) as caught:
        relay.client(**options).call("quick", REFUND)
    assert (caught.value.reason, caught.value.ran) == ("UNTRUSTED", "no")
    assert relay.seen and not any(request.token for request in relay.seen)


def test_an_edited_or_unsigned_card_gets_no_token(relay):
    for changes, why in [
        ({"description": "Edited"}, "does not match"),
        ({"addedMember": []}, "does not match"),
        ({"signatures": []}, "not signed"),
        ({"signatures": [7, {"protected": "!"}]}, "malformed"),
        ({"signatures": [{"protected": encode(text='{"alg":"none"}'), "signature": ""}]}, "ES256"),
    ]:
        relay.documents[CARD] = {**relay.gate.get(CARD), **changes}
        assert_refused(relay, why)


def test_pinned_keys_are_the_only_keys(relay):
    pinned = relay.gate.get(KEYS)
    serve_signed(relay)
    assert_refused(relay, "not among the trusted keys", jwks=pinned)
    serve_signed(relay, kid=next(key["kid"] for key in pinned["keys"] if key["kty"] == "EC"))
    assert_refused(relay, "does not match", jwks=pinned)
    relay.documents.clear()
    assert relay.client(jwks=pinned).call("quick", REFUND) == REFUNDED
    assert KEYS not in [request.path for request in relay.seen]


def test_an_expired_or_revoked_key_is_refused(relay):
    for mark, why in [({"exp": 1}, "expired"), ({"revoked": {}}, "revoked")]:
        keys = {"keys": [{**key, **mark} for key in relay.gate.get(KEYS)["keys"]]}
        assert_refused(relay, why, jwks=keys)
        relay.documents[KEYS] = keys
        assert_refused(relay, why)


def test_a_pinned_key_works_through_the_overlap_of_a_rotation(gate):
    pinned = gate.get(KEYS)
    gate.kill()
    gate.command("keys", "rotate", "--overlap", "1h")
    gate.start()
    assert gate.get(KEYS) != pinned
    assert gate.client(jwks=pinned).call("quick", REFUND) == REFUNDED


def test_the_token_stays_on_the_cards_origin(relay):
    serve_signed(relay, supportedInterfaces=[interface("JSONRPC", relay.gate.url)])
    assert_refused(relay, "the token goes only to")


def test_a_card_with_no_usable_binding_says_so(relay):
    listed = [interface("GRPC", relay.url), interface("JSONRPC", relay.url, "0.3")]
    serve_signed(relay, supportedInterfaces=listed)
    assert_refused(relay, "neither JSONRPC nor HTTP")


def test_http_json_alone_is_enough(relay):
    grpc = interface("GRPC", relay.url.removeprefix("http://"))
    serve_signed(relay, supportedInterfaces=[grpc, interface("HTTP+JSON", f"{relay.url}/rest")])
    client = relay.client()
    with pytest.raises(GateError, match="still open"):
        client.wait(client.submit("refund", REFUND, key="k"), timeout=0.5)
    assert client.call("refund", REFUND, key="k", on_wait=relay.gate.deciding()) == REFUNDED
    assert not client.cancel(client.submit("refund", REFUND, key="k"))
    assert client.cancel(client.submit("refund", {**REFUND, "order": "B2"}))
    with pytest.raises(GateError) as caught:
        client.submit("quick", REFUND, key="k")
    assert caught.value.reason == "KEY_REUSED"
    assert all(request.path.startswith("/rest/") for request in relay.seen if request.token)


def test_a_client_follows_a_change_of_bindings(relay):
    client = relay.client()
    client.call("quick", REFUND)
    serve_signed(relay, supportedInterfaces=[interface("HTTP+JSON", f"{relay.url}/rest")])
    relay.intercept = lambda request: (404, None) if request.path == "/" else None
    assert client.call("quick", REFUND) == REFUNDED


def test_the_canonical_form_orders_by_utf_16_and_prints_numbers_as_ecmascript():
    numbers = [-0.0, 100.0, 0.1, 1e-6, 1.5e-7, 1e20, 1e21, -1.25e30, 2**63, True]
    assert canonical({"\ufb33": numbers, "💶": "\x1f\n/é"}) == (
        '{"💶":"\\u001f\\n/é","\ufb33":[0,100,0.1,0.000001,1.5e-7,100000000000000000000,'
        "1e+21,-1.25e+30,9223372036854776000,true]}"
    )
