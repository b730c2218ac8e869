"""Uses the installed package against the binary that came with it. `.ci/wheel` runs this."""

import asyncio
import os
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

import countersign
from support import REFUND, REFUNDED, TOKEN, Gate

assert Path(countersign.__file__).is_relative_to(sys.prefix), countersign.__file__
installed = {str(path) for path in files("countersign")}
assert "countersign/py.typed" in installed
assert not [path for path in installed if "test" in path], installed

os.environ["COUNTERSIGN"] = str(Path(sys.prefix, "bin/countersign"))
with tempfile.TemporaryDirectory() as folder:
    gate = Gate(Path(folder))
    try:
        assert gate.client().call("refund", REFUND, timeout=60, on_wait=gate.deciding()) == REFUNDED
        client = countersign.AsyncClient(gate.url, token=TOKEN)

        @client.skill("refund", timeout=60, on_wait=gate.deciding("deny"))
        async def refund(order: str, amount: float) -> dict: ...

        assert asyncio.run(refund("B2", 1))["reason"] == "APPROVAL_DENIED"
        assert gate.ledger() == ["A1 12.5"]
    finally:
        gate.kill()
print("The wheel's client got a result and a denial from the wheel's gate.")
