"""What the client trusts: the gate's address, its card's signature, and its interface."""

from __future__ import annotations

import base64
import ipaddress
import json
from collections.abc import Mapping
from typing import Any

import httpx
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256

from ._canonical import canonical
from ._wire import BINDINGS, MALFORMED, Interface

# Bounds the work that one card can cause.
MAX_SIGNATURES = 32


class Untrusted(Exception):
    """Why a card is refused."""


def gate_url(text: str) -> httpx.URL:
    """Parses the gate's address, which must be safe to send a token to."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise ValueError("the gate's address is not a URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the gate's URL must start with https://, or http:// on this machine")
    if url.userinfo or url.query or url.fragment:
        raise ValueError("the gate's URL cannot have a user, a password, a query or a fragment")
    if url.scheme == "http" and not is_loopback(url):
        raise ValueError(f"plain HTTP is allowed only on this machine; use https://{url.host}")
    return url


def is_loopback(url: httpx.URL) -> bool:
    try:
        return ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return url.host == "localhost"


def verify(card: Mapping[str, Any], keys: Mapping[str, Any], now: float) -> None:
    """Raises `Untrusted` unless a key of the set signed the card exactly as it was served.

    The gate signs other forms too. They leave members uncovered, so they are not accepted.
    """
    signatures = card.get("signatures")
    if not signatures or not isinstance(signatures, list):
        raise Untrusted("it is not signed")
    try:
        signed = canonical({name: value for name, value in card.items() if name != "signatures"})
        payload = base64.urlsafe_b64encode(signed.encode()).rstrip(b"=")
    except MALFORMED:
        raise Untrusted("it has no canonical form") from None
    mismatch, problem = None, "its signature or key is malformed"
    for signature in signatures[:MAX_SIGNATURES]:
        try:
            key = _key_for(json.loads(decode(signature["protected"])), keys, now)
            message = signature["protected"].encode() + b"." + payload
            key.verify(_der(decode(signature["signature"])), message, ec.ECDSA(SHA256()))
        except InvalidSignature:
            mismatch = "its signature does not match: it was edited, or signed by another key"
        except Untrusted as why:
            problem = str(why)
        except MALFORMED:
            continue
        else:
            return
    raise Untrusted(mismatch or problem)


def choose_interface(card: Mapping[str, Any], gate: httpx.URL) -> Interface:
    """The first interface of a verified card that the client speaks and may send its token to."""
    problem = "it lists neither JSONRPC nor HTTP+JSON for A2A 1.0; have the operator serve one"
    for listed in card.get("supportedInterfaces") or []:
        try:
            binding = BINDINGS[listed["protocolBinding"]]
            if listed["protocolVersion"].split(".")[0] != "1":
                continue
            url = httpx.URL(listed["url"])
        except (*MALFORMED, httpx.InvalidURL):
            continue
        if _origin(url) == _origin(gate) and not url.userinfo:
            return binding(str(url))
        problem = (
            f"its interface is at {_origin(url)}, and the token goes only to {_origin(gate)}; "
            "use the address that the card names, or correct the gate's public_url"
        )
    raise Untrusted(problem)


def decode(base64url: str) -> bytes:
    return base64.urlsafe_b64decode(base64url + "==")


def _origin(url: httpx.URL) -> str:
    host = f"[{url.host}]" if ":" in url.host else url.host
    return f"{url.scheme}://{host}:{url.port or (443 if url.scheme == 'https' else 80)}"


def _key_for(
    header: Mapping[str, Any], keys: Mapping[str, Any], now: float
) -> ec.EllipticCurvePublicKey:
    # RFC 7515 forbids accepting critical members that are not understood.
    if header["alg"] != "ES256" or "crit" in header:
        raise Untrusted("its signature is not plain ES256")
    key = next((key for key in keys["keys"] if key.get("kid") == header["kid"]), None)
    if key is None:
        raise Untrusted("its signing key is not among the trusted keys")
    if key.get("revoked") is not None and key["revoked"] is not False:
        raise Untrusted("its signing key has been revoked")
    if key.get("exp") is not None and not now < key["exp"]:
        raise Untrusted("its signing key has expired")
    if (key["kty"], key.get("crv"), key.get("use", "sig")) != ("EC", "P-256", "sig"):
        raise Untrusted("its signing key is not for ES256 signatures")
    point = b"\x04" + decode(key["x"]) + decode(key["y"])
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)


def _der(signature: bytes) -> bytes:
    if len(signature) != 64:
        raise InvalidSignature
    r, s = (int.from_bytes(half, "big") for half in (signature[:32], signature[32:]))
    return utils.encode_dss_signature(r, s)
