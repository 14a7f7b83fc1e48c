"""Logs, exec, port-forward and eviction on a real kubelet."""

import hashlib
import io
import random
import re
import socket

import pytest

import tidewheel as tw
from tests.e2e.workloads import STAY, container, pod, probe
from tests.support import eventually

# It answers each line with its digest, and closes at an empty one.
SERVER = """
import hashlib, socketserver

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        while line := self.rfile.readline().strip():
            self.wfile.write(hashlib.sha256(line).hexdigest().encode())
        self.wfile.write(b"bye" * 1_000_000)

socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""
CONNECT = "import socket; socket.create_connection(('127.0.0.1', 8000)).close()"


@pytest.fixture
def client(cluster, namespace):
    with tw.SyncClient(kubeconfig=cluster.kubeconfig, namespace=namespace) as client:
        yield client


@pytest.fixture
def start(client):
    """Create a pod, and wait until it is ready."""

    def start(body):
        name = client.create(body)["metadata"]["name"]
        for change in client.watch("v1/Pod", fields={"metadata.name": name}, timeout=180):
            conditions = change.object["status"].get("conditions", ())
            if any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
                return

    return start


def test_commands(client, start, images, api):
    start(pod("it", container(images.base), container(images.base, name="other", env=[{"name": "A", "value": "b"}])))

    def run(*command, **options):
        return client.exec("it", command, **{"container": "main", "timeout": 120, **options})

    assert run("printf", "%s|", "a b", "", "&x=ä+%41").stdout == "a b||&x=ä+%41|".encode()
    assert run("printenv", "A", container="other").stdout == b"b\n"
    with pytest.raises(tw.CommandFailed) as failed:
        run("sh", "-c", "echo out; echo err >&2; exit 3")
    assert failed.value.result == tw.CommandResult(3, b"out\n", b"err\n")
    # Container runtimes report this in either way.
    with pytest.raises((tw.ApiError, tw.CommandFailed)):
        run("absent-program")
    with pytest.raises(TimeoutError):
        run("sleep", "60", timeout=1)

    data, output = random.Random(1).randbytes(20_000_000), io.BytesIO()
    program = f"import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes({len(data)}))"
    run("python", "-c", program, stdout=output)
    digest = hashlib.sha256(data).hexdigest().encode()
    assert hashlib.sha256(output.getvalue()).hexdigest().encode() == digest
    assert run("sh", "-c", f"head -c {len(data)} | sha256sum", stdin=data).stdout.split()[0] == digest
    if api.version() >= (1, 30):
        # The input stays unread for longer than an ordinary request's data may.
        assert run("sh", "-c", "sleep 30; sha256sum", stdin=io.BytesIO(data)).stdout.split()[0] == digest
        assert run("sh", "-c", "cat; exit 4", stdin="ä", check=False) == tw.CommandResult(4, "ä".encode(), b"")
    # This is silent for long enough to be sent a ping.
    assert run("sh", "-c", "sleep 22; echo done").stdout == b"done\n"


def test_a_command_whose_pod_is_killed_is_no_success(client, start, images):
    start(pod("it", container(images.base), terminationGracePeriodSeconds=1))

    class DeleteOnOutput:
        def write(self, data):
            client.delete("v1/Pod", "it")

    with pytest.raises((tw.CommandFailed, tw.RequestError)):
        client.exec("it", ["sh", "-c", "echo begun; sleep 600"], stdout=DeleteOnOutput(), timeout=120)


def test_logs(client, start, images):
    # The pause lets the command that wakes the container end before the container does.
    script = "echo one; echo two; until [ -e /dev/shm/go ]; do sleep 0.2; done; sleep 2; seq 20000; printf last"
    start(pod("job", container(images.base, script), restartPolicy="Never"))
    eventually(lambda: client.logs("job") == "one\ntwo\n")
    assert client.logs("job", tail=1) == "two\n"
    assert re.fullmatch(r"\d{4}-\S+ two\n", client.logs("job", tail=1, timestamps=True))
    lines = client.follow_logs("job", timeout=120)
    assert [next(lines), next(lines)] == ["one", "two"]
    client.exec("job", ["touch", "/dev/shm/go"], timeout=60)
    rest = list(lines)
    # containerd can lose what a container writes just before it exits, so the stored log is the one to match.
    assert ["one", "two", *rest] == client.logs("job").splitlines()
    assert rest[:100] == [*map(str, range(1, 101))]
    assert list(client.follow_logs("job", timeout=120)) == ["one", "two", *rest]


def test_a_followed_log_ends_when_its_pod_is_evicted(client, start, images):
    body = pod("it", container(images.base, f"echo up; {STAY}", **probe("true")))
    start(body | {"metadata": {"name": "it", "labels": {"app": "it"}}})
    budget, spec = "policy/v1/PodDisruptionBudget", {"minAvailable": 1, "selector": {"matchLabels": {"app": "it"}}}
    client.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "it"}, "spec": spec})
    eventually(lambda: client.get(budget, "it")["status"].get("currentHealthy"), 60)
    lines = client.follow_logs("it", timeout=120)
    assert next(lines) == "up"
    with pytest.raises(tw.EvictionBlocked):
        client.evict("it")
    client.delete(budget, "it")
    client.evict("it")
    # The kubelet may add a line of its own about the container that has gone.
    assert "up" not in list(lines)
    eventually(lambda: not client.exists("v1/Pod", "it"), 120)


def test_port_forward(client, start, images):
    listens = {"exec": {"command": ["python", "-c", CONNECT]}, "periodSeconds": 2, "timeoutSeconds": 10}
    server = container(images.base, command=["python", "-c", SERVER], readinessProbe=listens)
    start(pod("it", server, terminationGracePeriodSeconds=1))
    with client.port_forward("it", 8000) as port:
        connections = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(2)]
        for connection, line in zip(reversed(connections), (b"short", b"long" * 2_000_000), strict=True):
            with connection, connection.makefile("rb") as reply:
                connection.sendall(line + b"\n")
                assert reply.read(64) == hashlib.sha256(line).hexdigest().encode()
                connection.sendall(b"\n")
                assert len(reply.read()) == 3_000_000
    with (
        client.port_forward("it", 8001) as port,
        socket.create_connection(("127.0.0.1", port), 60) as connection,
        pytest.raises(ConnectionResetError),
    ):
        connection.recv(1)
