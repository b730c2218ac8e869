"""Holds the public names and signatures against `surface/python.txt`.

With UPDATE_SURFACE=1 it adds what is new to that snapshot. It never drops a promise.
"""

import dataclasses
import inspect
import os

import countersign
from support import ROOT

SNAPSHOT = ROOT / "surface/python.txt"
PROTOCOLS = ("__init__", "__enter__", "__exit__", "__aenter__", "__aexit__")


def function_lines(name, function):
    """A line for each parameter, so that a new optional one only adds a line."""
    signature = inspect.signature(function)
    kind = "async def" if inspect.iscoroutinefunction(function) else "def"
    yield f"{name}: {kind} -> {signature.return_annotation}"
    for position, parameter in enumerate(list(signature.parameters.values())[1:], 1):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name}: {place} {parameter.name}: {parameter.annotation}{default}"


def surface():
    for name in (name for name in vars(countersign) if not name.startswith("_")):
        public = getattr(countersign, name)
        if not inspect.isclass(public):
            yield f"{name}: {public}"
            continue
        bases = [base.__name__ for base in public.__bases__ if not base.__name__.startswith("_")]
        yield f"{name}: class({', '.join(bases or ['object'])})"
        if dataclasses.is_dataclass(public):
            for position, field in enumerate(dataclasses.fields(public), 1):
                default = "" if field.default is dataclasses.MISSING else f" = {field.default!r}"
                yield f"{name}: field {position} {field.name}: {field.type}{default}"
            continue
        for member, function in inspect.getmembers(public, inspect.isfunction):
            if member in PROTOCOLS or not member.startswith("_"):
                yield from function_lines(f"{name}.{member}", function)
    for attribute in vars(countersign.GateError("", reason="", ran="no")):
        yield f"GateError: attribute {attribute}"


def test_the_public_surface_is_the_snapshot():
    found, promised = set(surface()), set(SNAPSHOT.read_text().splitlines())
    if os.environ.get("UPDATE_SURFACE") == "1":
        promised |= found
        SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised)))
    assert not promised - found, "these were promised, and are gone"
    assert not found - promised, "these are new; promise them with UPDATE_SURFACE=1"
    assert {line.split(":")[0].split(".")[0] for line in found} == set(countersign.__all__)
