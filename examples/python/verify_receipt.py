"""Check the signature of a task's receipt with PyJWT, and print what it says.

Needs `PyJWT[crypto]`. Usage: python verify_receipt.py TASK_FILE JWKS_FILE
"""

import json
import sys
from pathlib import Path
from typing import Any

import jwt


def verify(task: dict[str, Any], keys: jwt.PyJWKSet) -> dict[str, Any]:
    """The receipt's claims. This raises an error unless the gate signed them for this task."""
    [receipt] = [it for it in task["artifacts"] if it["artifactId"] == "receipt"]
    jws = receipt["parts"][0]["data"]["jws"]
    header = jwt.get_unverified_header(jws)
    claims = jwt.decode(jws, keys[header["kid"]], algorithms=["ES256"], leeway=60)
    if header["typ"] != "countersign-receipt+jwt" or claims["taskId"] != task["id"]:
        raise ValueError("this is not the task's receipt")
    return claims


if __name__ == "__main__":
    saved, published = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
    print(json.dumps(verify(saved, jwt.PyJWKSet.from_dict(published)), indent=2))
