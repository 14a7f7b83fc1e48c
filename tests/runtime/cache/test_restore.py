"""An operator and a wait carry on through a real restore of etcd from a snapshot."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.reconcilers.operators import MAPS, PROMPT_RETRIES, source
from tests.support import eventually
from tests.support.stored import status
from tidewheel.local._programs import ETCD_SOCKET, find_programs

HANDLERS = """
@kopf.on.create(*W)
@kopf.on.update(*W)
def handled(spec, **_):
    return spec["text"]
"""


@pytest.fixture
def backup(cluster, api, tmp_path):
    """Takes a snapshot, and returns the function that restores it."""
    program, file, peers = find_programs() / "etcdctl", tmp_path / "snapshot", "unix://etcd-peers:0"
    if not program.exists():
        pytest.skip("There is no etcdctl beside etcd.")

    # From etcd 3.6, only etcdutl restores.
    restorer = utility if (utility := program.with_name("etcdutl")).exists() else program

    def run(*command):
        subprocess.run(command, cwd=cluster.folder, check=True, capture_output=True)

    def restore():
        cluster.api_server.stop()
        cluster.etcd.stop()
        shutil.rmtree(cluster.folder / "etcd")
        members = f"--initial-cluster=default={peers}", f"--initial-advertise-peer-urls={peers}"
        run(restorer, "snapshot", "restore", file, "--data-dir=etcd", *members)
        cluster.etcd.start()
        cluster.api_server.start()

    def backup():
        run(program, f"--endpoints=unix://{ETCD_SOCKET}", "snapshot", "save", file)
        return restore

    # It would not notice the restore.
    cluster.controller_manager.stop()
    yield backup
    cluster.controller_manager.start()


def version(body):
    return int(body["metadata"]["resourceVersion"])


class Served:
    """A namespace with an operator of its own."""

    def __init__(self, widgets, maps, namespace, run_operator):
        self.widgets, self.maps = widgets.within(namespace), maps.within(namespace)
        election = f"--leader-elect={namespace}/e", "--lease-duration=6"
        self.operator = run_operator(source(PROMPT_RETRIES, MAPS, HANDLERS), "-n", namespace, *election)
        for name in ("edited", "revived", "reused"):
            self.create(name)

    def create(self, name):
        self.widgets.create(name, {"text": "a", "maps": [name]})

    def has_handled(self, **texts):
        for name, text in texts.items():
            found = status(self.widgets, name)
            assert (self.maps.get(name) or {}).get("data") == {"text": text}
            assert (found.get("handled"), found.get("textLength")) == (text, len(text))
        return True

    def change_after_the_snapshot(self):
        self.widgets.patch("edited", {"spec": {"text": "bb"}})
        self.widgets.delete("revived")
        self.maps.delete("revived")
        self.create("lost")
        eventually(lambda: self.has_handled(edited="bb", lost="a"))
        self.widgets.patch("reused", {"spec": {"text": "bb"}})
        eventually(lambda: self.has_handled(reused="bb"))

    def change_after_the_restore(self):
        self.create("new")
        self.widgets.patch("edited", {"spec": {"text": "ccc"}})
        self.maps.delete("revived")

    def check_recovery(self, reused):
        eventually(lambda: self.has_handled(new="a", edited="ccc", revived="a", reused=reused), timeout=90)
        assert (self.widgets.get("lost"), self.maps.get("lost")) == (None, None)
        log, widgets = self.operator.log(), self.widgets
        assert f"widgets.v1.{widgets.group} in the namespace {widgets.namespace!r} went backwards" in log
        assert "Traceback" not in log


def test_work_goes_on_from_what_was_restored(backup, widgets, builtin, make_namespace, run_operator, proxy, request):
    """One operator finds the versions behind its own. The other is stopped until they have caught up."""
    maps = builtin("configmaps")

    def advance_to(wanted):
        while version(maps.patch("filler", {"data": {"text": os.urandom(8).hex()}})) < wanted:
            pass

    def start_wait(served):
        arguments = f"--kubeconfig={proxy.kubeconfig}", "-n", served.maps.namespace, "--timeout=150s", "configmap/new"
        waiting = subprocess.Popen([sys.executable, "-m", "tidewheel", "wait", *arguments])
        request.addfinalizer(lambda: (waiting.kill(), waiting.wait()))
        return waiting

    def has_wait_reached(served, wanted):
        watches = proxy.requests(watch=True, path=served.maps.path())
        return watches and int(watches[-1].query["resourceVersion"]) >= wanted

    both = running, stopped = [Served(widgets, maps, make_namespace(), run_operator) for _ in range(2)]
    waits = list(map(start_wait, both))
    for each in both:
        eventually(partial(each.has_handled, edited="a", revived="a", reused="a"))
        eventually(partial(has_wait_reached, each, 0))
    maps.create("filler")
    restore = backup()

    advance_to(version(maps.get("filler")) + 150)
    for each in both:
        each.change_after_the_snapshot()
    proxy.cut()
    for each in both:
        eventually(partial(has_wait_reached, each, version(each.maps.get("reused"))))
    reused = version(stopped.maps.get("reused"))

    for process in (stopped.operator, waits[1]):
        os.kill(process.pid, signal.SIGSTOP)
    restore()
    eventually(lambda: running.widgets.get("edited"))
    for each in both:
        each.change_after_the_restore()
    running.check_recovery(reused="a")
    assert waits[0].wait(90) == 0
    running.operator.kill()

    # A child that gets the same version again with other content must not pass for the one that was applied.
    stopped.widgets.patch("reused", {"spec": {"text": "bb"}})
    advance_to(reused - 1)
    stopped.maps.patch("reused", {"data": {"text": "tampered"}})
    advance_to(reused + 100)
    for process in (stopped.operator, waits[1]):
        os.kill(process.pid, signal.SIGCONT)
    stopped.check_recovery(reused="bb")
    assert waits[1].wait(90) == 0
