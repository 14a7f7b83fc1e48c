"""Probes and the liveness URL."""

import socket
from types import SimpleNamespace

import pytest
import urllib3

from tests.support import eventually
from tests.support.peers import entry, put, tuned
from tests.support.sources import operator_source
from tests.support.stored import settled
from tidewheel.kopf._operator import Operator
from tidewheel.kopf._registry.handlers import OperatorRegistry
from tidewheel.kopf._run.activities import ActivityError, Probes
from tidewheel.kopf._settings import OperatorSettings
from tidewheel.kopf.on import probe
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.observability.health import parse_liveness_url
from tidewheel.runtime.observability.logs import LogOnce
from tidewheel.runtime.timers import Timers

IMPATIENT = "process.stuck_timeout = 0.5"
HANGS = """
@kopf.on.probe()
def alive(**_):
    return True

@kopf.on.create(*W)
def hang(**_):
    record("begun")
    while not is_open():
        time.sleep(0.02)
"""


class Url(str):
    def ask(self):
        """The status and the body, or None while nothing listens."""
        try:
            reply = urllib3.request("GET", self, retries=False, timeout=30)
        except urllib3.exceptions.NewConnectionError:
            return None
        return reply.status, reply.json()

    def status(self):
        return (self.ask() or [None])[0]


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return Url(f"http://127.0.0.1:{free.getsockname()[1]}/healthz")


@pytest.mark.parametrize("runtime", ["tidewheel", "kopf"])
def test_the_results_of_probes_are_served_and_cached(run_operator, url, runtime):
    source = """
    @kopf.on.startup()
    def prepare(memo, **_):
        memo.count = 0

    @kopf.on.probe(id="calls")
    def count(memo, **others):
        record("probe", names=sorted(others))
        memo.count += 1
        return {"count": memo.count}

    @kopf.on.probe()
    async def silent(**_):
        return None

    @kopf.on.probe()
    async def shaky(retry, **_):
        if not retry:
            raise kopf.TemporaryError("Once more.", delay=0)
        return 0
    """
    operator = run_operator(source, "--liveness", url, runtime=runtime)
    assert eventually(url.ask) == url.ask() == (200, {"calls": {"count": 1}, "shaky": 0})
    names = ["activity", "logger", "param", "retry", "runtime", "settings", "started"]
    assert operator.calls() == [{"names": names}]
    others = [("HEAD", url), ("GET", url + "?a=1"), ("POST", url), ("GET", url + "/more")]
    assert [urllib3.request(*each).status for each in others] == [200, 200, 405, 404]


async def test_results_are_cached_for_ten_seconds_and_failures_are_not(clock):
    registry, answers = OperatorRegistry(), [1, ValueError("a secret"), object(), 2]

    @probe(registry=registry)
    async def next_answer(**_):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    unused = {"metrics": None, "tracer": None, "callers": {}}
    engine = SimpleNamespace(clock=clock, timers=Timers(clock), log_once=LogOnce(clock), **unused)
    probes = Probes(Operator(engine, OperatorSettings(), registry, {}, None))
    first = await probes.results()
    await clock.advance(9.9)
    assert await probes.results() == first
    await clock.advance(0.2)
    with pytest.raises(ActivityError, match=r"next_answer' failed with ValueError\. See the log\.$"):
        await probes.results()
    with pytest.raises(ActivityError, match="is not JSON"):
        await probes.results()
    assert await probes.results() == first.replace(b":1}", b":2}") != first


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        ([HANGS, tuned(IMPATIENT, "execution.max_workers = 1")], "waiting for a free thread"),
        ([HANGS, tuned(IMPATIENT, "queueing.worker_limit = 1")], "waiting for running handlers to end"),
        ([HANGS.replace("def hang", "async def hang"), tuned(IMPATIENT)], "event loop has been blocked"),
        ([HANGS.replace("on.create", "index"), tuned(IMPATIENT)], "waiting for an indexing function"),
    ],
    ids=["threads", "workers", "loop", "index"],
)
def test_it_fails_for_as_long_as_the_operator_is_stuck(widgets, run_operator, url, gate, parts, complaint):
    widgets.create("a", {})
    widgets.create("b", {})
    operator = run_operator(operator_source(*parts), "-L", url)
    eventually(lambda: complaint in str(url.ask()))
    assert url.status() == 503
    eventually(lambda: "The operator is stuck" in operator.log())
    gate.open()
    eventually(lambda: url.ask() == (200, {"alive": True}))


def test_it_holds_while_the_api_server_fails_or_hangs_and_while_paused(
    widgets, make_kind, run_operator, proxy, url, gate
):
    peerings = make_kind(kind="KopfPeering", group="kopf.dev", status=False)
    peerings.create("default")
    widgets.create("a", {})
    widgets.create("b", {})
    source = operator_source(HANGS, tuned(IMPATIENT, "execution.max_workers = 1"))
    with proxy.answer(503, path="^/readyz") as unready:
        with proxy.hold_request(times=None, path="^/api") as first_contact:
            operator = run_operator(source, "-L", url, "-P", "default", kubeconfig=proxy.kubeconfig)
            first_contact.wait()
            assert url.status() == 200
        for asked in range(1, 5):
            unready.wait(asked)
            assert url.status() == 200
        hanging = proxy.hold_request(times=None, path="^/readyz")
    with hanging:
        hanging.wait(2)
        assert url.status() == 200
    eventually(lambda: url.status() == 503)
    put(peerings, boss=entry(1))
    eventually(lambda: "Pausing" in operator.log())
    assert url.status() == 200


def test_it_answers_while_the_login_is_retried(run_operator, url):
    source = """
    @kopf.on.login()
    def login(**_):
        record("login")
        raise kopf.TemporaryError("Not yet.", delay=60)
    """
    operator = run_operator(source, "-L", url)
    eventually(operator.calls)
    assert url.ask() == (200, {})

    second = run_operator("", "-L", url)
    assert second.wait() == 1
    [message] = second.log().splitlines()
    assert "The liveness URL cannot be served" in message
    assert "Address already in use" in message
    assert operator.stop() == 0


def test_no_web_server_is_imported_without_the_option(widgets, run_operator):
    source = """
    @kopf.on.create(*W)
    def look(**_):
        import sys
        record("look", found=sorted({"aiohttp.web", "http.server"} & sys.modules.keys()))
    """
    operator = run_operator(operator_source(source))
    widgets.create("w", {})
    eventually(lambda: settled(widgets, "w"))
    assert operator.calls() == [{"found": []}]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("http://0.0.0.0:8080/healthz", ("0.0.0.0", 8080, "/healthz")),
        ("http://[::1]:81", ("::1", 81, "/")),
        ("http://:8080/a/b", ("localhost", 8080, "/a/b")),
        ("http://localhost/", ("localhost", 80, "/")),
    ],
)
def test_reading_a_url(text, address):
    assert parse_liveness_url(text) == address


@pytest.mark.parametrize("text", ["junk", "0.0.0.0:80", "https://a:1/", "http://a:port/", "http://a:70000", "http://["])
def test_a_bad_url_is_named(text):
    with pytest.raises(TidewheelError, match=r"The liveness URL .* Give one such as http://"):
        parse_liveness_url(text)
