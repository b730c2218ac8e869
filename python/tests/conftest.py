import os
import signal

import pytest

from support import Gate, Relay

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
    NO_PROXY="127.0.0.1",
    no_proxy="127.0.0.1",
)


@pytest.fixture(autouse=True)
def fail_instead_of_hanging():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(120)
    yield
    signal.alarm(0)


@pytest.fixture
def start_gate(tmp_path):
    started = []

    def start(**settings):
        started.append(Gate(tmp_path, **settings))
        return started[-1]

    yield start
    for gate in started:
        gate.kill()


@pytest.fixture
def gate(start_gate):
    return start_gate()


@pytest.fixture
def client(gate):
    with gate.client() as client:
        yield client


@pytest.fixture
def relay(start_gate):
    with Relay() as relay:
        relay.gate = start_gate(agent=f'public_url = "{relay.url}"')
        yield relay
        relay.shutdown()
