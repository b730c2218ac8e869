"""A real gate with a ledger of its effects, and a stand-in for the network in front of one."""

import http.client
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from countersign import Client

ROOT = Path(__file__).parents[2]
TOKEN = "assistant-0123456789abcdef0123456789"
APPROVER = "oncall-0123456789abcdef0123456789ab"
REFUND = {"order": "A1", "amount": 12.5}
REFUNDED = {"refunded": 12.5}

SCRIPT = """\
echo "$1 $2" >> ledger
case $1 in
    slow) cat hold ;;
    broken) echo "the bank said no" >&2; exit 1 ;;
    plain) echo done; exit ;;
    huge) head -c 200000 /dev/zero | tr '\\0' x; exit ;;
esac
echo "{\\"refunded\\": $2}"
"""

POLICY = """\
@approval("sre") permit (principal, action == Action::"refund", resource);
permit (principal, action in [Action::"quick", Action::"rehearse", Action::"echo"], resource);
forbid (principal, action, resource == Target::"forbidden");
"""

CONFIG = """\
[agent]
name = "shop"
description = "Refunds – in € or 💶"
listen = "{listen}"
{agent}

[identities.assistant]
token = {{ env = "ASSISTANT_TOKEN" }}
scopes = ["skill:refund", "skill:quick", "skill:rehearse", "skill:echo"]
{assistant}

[identities.oncall]
token = {{ env = "ONCALL_TOKEN" }}
scopes = ["approve"]
groups = ["sre"]

[policy]
file = "policy.cedar"

[artifacts]
max_bytes = 100000

[programs.shop.tools.refund]
description = "Refunds an order"
command = ["sh", "refund.sh", {{ argument = "order" }}, {{ argument = "amount" }}]
input.order = {{ type = "string" }}
input.amount = {{ type = "number", minimum = 1e-7, maximum = 1e15, multipleOf = 0.25 }}

[programs.shop.tools.echo]
description = "Returns its input"
command = ["cat"]
input.value = {{}}
input.note = {{ type = "string", default = "none" }}

[skills]
refund = {{ backend = "shop", tool = "refund", target = "order" }}
quick = {{ backend = "shop", tool = "refund" }}
rehearse = {{ backend = "shop", tool = "refund", shadow = true }}
unscoped = {{ backend = "shop", tool = "refund" }}
echo = {{ backend = "shop", tool = "echo" }}
"""


class Gate:
    """The real binary. `refund` needs an approval, and `quick` is the same with none."""

    def __init__(self, folder, agent="", assistant=""):
        self.binary = shutil.which(os.environ.get("COUNTERSIGN", "countersign"))
        assert self.binary, "put countersign on PATH, or name it in COUNTERSIGN"
        self.binary = os.path.abspath(self.binary)
        self.folder = folder
        self.settings = {"listen": "127.0.0.1:0", "agent": agent, "assistant": assistant}
        self.env = {**os.environ, "ASSISTANT_TOKEN": TOKEN, "ONCALL_TOKEN": APPROVER}
        (folder / "refund.sh").write_text(SCRIPT)
        (folder / "policy.cedar").write_text(POLICY)
        (folder / "ledger").touch()
        os.mkfifo(folder / "hold")
        self.start()

    def start(self):
        (self.folder / "countersign.toml").write_text(CONFIG.format(**self.settings), "utf-8")
        self.process = subprocess.Popen(
            [self.binary, "serve"],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        said = []
        for line in self.process.stdout:
            if line.startswith("Listening on "):
                break
            said.append(line)
        else:
            self.process.communicate()
            raise AssertionError("the gate did not start:\n" + "".join(said))
        self.settings["listen"] = line.split()[2].rstrip(",")
        self.url = "http://" + self.settings["listen"]
        self.drain = threading.Thread(target=self.process.stdout.read)
        self.drain.start()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.drain.join()
        self.process.stdout.close()

    def command(self, *words):
        command = [self.binary, *words]
        subprocess.run(command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, check=True)

    def client(self, **options):
        return Client(self.url, **{"token": TOKEN, **options})

    def ledger(self):
        return (self.folder / "ledger").read_text().splitlines()

    def get(self, path):
        headers = {"Authorization": f"Bearer {APPROVER}", "A2A-Version": "1.0"}
        response = httpx.get(self.url + path, headers=headers)
        response.raise_for_status()
        return response.json()

    def decide(self, task_id, decision="approve", note=None):
        path = f"/api/approvals/{task_id}"
        body = {"decision": decision, "digest": self.get(path)["digest"], "note": note}
        headers = {"Authorization": f"Bearer {APPROVER}"}
        httpx.post(f"{self.url}{path}/decision", json=body, headers=headers).raise_for_status()

    def deciding(self, decision="approve", note=None):
        """An `on_wait` that has the approver decide."""
        return lambda status: self.decide(status.task_id, decision, note)

    @contextmanager
    def in_the_middle_of_a_refund(self):
        """Enters once the order `slow` is in the ledger. Its script goes on after the block."""
        with open(self.folder / "hold", "w"):
            yield


class Parked(Exception):
    pass


def park(status):
    raise Parked(status)


def until_waiting(client, handle):
    """The status of a request, once it waits for approval."""
    try:
        client.wait(handle, on_wait=park)
    except Parked as parked:
        return parked.args[0]
    raise AssertionError("the request never waited")


@contextmanager
def python(*arguments, cwd=None):
    """Another Python process, which finds the package and the examples."""
    path = os.pathsep.join(str(ROOT / folder) for folder in ("python", "examples/python"))
    env = {**os.environ, "PYTHONPATH": path, "ASSISTANT_TOKEN": TOKEN}
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=cwd, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


Seen = namedtuple("Seen", "path method token body")
# The gate gets the request and answers it, and the client's connection is then closed unanswered.
LOSE_THE_ANSWER = object()


class Relay(ThreadingHTTPServer):
    """A stand-in for a proxy or a faulty network, on loopback, with a real gate behind it.

    `intercept` is given each request, and returns None to pass it on, `LOSE_THE_ANSWER`, or an
    answer of its own as `(status, JSON)` or `(status, JSON, headers)`.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.gate = None
        self.seen = []
        self.documents = {}
        self.intercept = lambda request: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def client(self, **options):
        return Client(self.url, **{"token": TOKEN, **options})

    def answer(self, method, *answers):
        """Gives these answers to the next requests of one JSON-RPC method."""
        left = list(answers)
        self.intercept = lambda request: left.pop(0) if left and request.method == method else None

    def requests(self, method):
        return [request for request in self.seen if request.method == method]


class RelayHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(content or "{}")
        request = Seen(self.path, body.get("method"), self.headers.get("Authorization"), body)
        self.server.seen.append(request)
        document = self.server.documents.get(self.path)
        answer = (200, document) if document else self.server.intercept(request)
        with suppress(OSError, http.client.HTTPException):  # Either side may hang up.
            if isinstance(answer, tuple):
                self.reply(*answer)
            else:
                self.forward(content, is_lost=answer is LOSE_THE_ANSWER)

    do_POST = do_GET

    def reply(self, status, document, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def forward(self, content, is_lost):
        with closing(http.client.HTTPConnection(self.server.gate.settings["listen"])) as gate:
            gate.request(self.command, self.path, content, dict(self.headers))
            response = gate.getresponse()
            if is_lost:
                return
            self.send_response(response.status)
            self.end_headers()
            while chunk := response.read1():
                self.wfile.write(chunk)

    def log_message(self, *arguments):
        pass
