"""Replicas in processes of their own, on the real API server."""

import gc
import os
import re
import signal
from collections import Counter
from unittest import mock

import pytest
import urllib3
from click.testing import CliRunner

from tests.runtime.election.replicas import identity, leading, names_in, objects, shares
from tests.support import eventually
from tests.support.sources import operator_source
from tests.support.stored import status
from tidewheel.cli.run.command import run

HANDLERS = """
import tidewheel as tw

@kopf.index(*W)
def everything(name, **_):
    return {name: True}

@kopf.on.create(*W)
async def created(name, spec, everything, **_):
    record("began", object=name, indexed=len(everything))
    while spec.get("blocks") and not is_open():
        time.sleep(0.02)
    if spec.get("waits"):
        await until_open()
    record("created", object=name)
    return os.getpid()

@kopf.on.event(*W)
async def heard(name, type, **_):
    if type in ("DELETED", None):
        record("gone" if type else "listed", object=name)

@kopf.daemon(*W, labels={"daemon": "yes"})
async def stays(name, stopped, **_):
    record("started", object=name, at=time.monotonic())
    await stopped.wait()
    record("stopped", object=name, at=time.monotonic())

@tw.reconciler(GROUP + "/v1/Widget", labels="daemon=yes")
async def reconciles(widget, ctx):
    return {"reconciler": os.getpid()}

@reconciles.cleanup
async def cleans(widget, ctx):
    record("cleaned")

@kopf.on.create(*W, labels={"thread": "yes"})
def lingers(**_):
    record("lingers")
    while not is_open():
        time.sleep(0.02)
"""


@pytest.fixture
def replica(run_operator, namespace, widgets, gate):
    def start(*arguments, **options):
        return run_operator(operator_source(HANDLERS), f"--leader-elect={namespace}/e", *arguments, **options)

    return start


def holder(leases, name="e"):
    return (leases.get(name) or {}).get("spec", {}).get("holderIdentity")


def page(operator, path):
    port = eventually(lambda: re.search(r"on port (\d+)", operator.log()))[1]
    return urllib3.request("GET", f"http://127.0.0.1:{port}/{path}", retries=False)


def standing_by(operator):
    eventually(lambda: page(operator, "readyz").status == 200)
    return operator


def await_renewals(leases, count):
    seen = set()
    eventually(lambda: seen.add(leases.get("e")["spec"]["renewTime"]) or len(seen) > count)


METRICS = "--metrics=127.0.0.1:0"


def test_a_standby_is_warm_and_takes_over_all_that_a_slow_exit_leaves(replica, widgets, leases, proxy, gate):
    leader = leading(replica("--lease-duration=5"))
    for name in ("heard", "unheard"):
        widgets.create(name, {})
    for name in ("a", "stray"):
        widgets.create(name, {}, labels={"daemon": "yes"})
    refusal = proxy.answer(403, path="/leases")
    standby = replica(METRICS, "--lease-duration=5", kubeconfig=proxy.kubeconfig)
    eventually(lambda: b"waiting for the list of Leases." in page(standby, "readyz").data)
    refusal.lift()
    standing_by(standby)
    for name in ("a", "stray"):
        eventually(lambda name=name: status(widgets, name) == {"created": leader.pid, "reconciler": leader.pid})
    assert 'leader_election_master_status{name="e"} 0.0' in page(standby, "metrics").data.decode()
    assert standby.calls() == proxy.requests(method=["POST", "PUT", "PATCH", "DELETE"]) == []
    widgets.delete("heard")
    widgets.create("slow", {}, labels={"thread": "yes"})
    eventually(lambda: leader.calls("gone") and leader.calls("lingers"))
    await_renewals(leases, 2)

    # The thread keeps the Lease with the leader for long after that has stopped listening.
    os.kill(leader.pid, signal.SIGTERM)
    eventually(lambda: leader.calls("stopped"))
    widgets.delete("unheard")
    widgets.patch("stray", {"metadata": {"labels": None}})
    await_renewals(leases, 2)
    assert holder(leases) == identity(leader)
    gate.open()
    assert leader.wait() == 0
    assert holder(leases) in ("", identity(standby))
    widgets.create("b", {})
    eventually(lambda: status(widgets, "b").get("created") == status(widgets, "a")["reconciler"] == standby.pid)
    assert standby.calls("began") == [{"object": "b", "indexed": 4}]
    assert (objects(leader, "gone"), objects(standby, "gone")) == (["heard"], ["unheard"])
    assert leader.calls("stopped")[-1]["at"] < eventually(lambda: standby.calls("started"))[0]["at"]
    assert [each["metadata"]["name"] for each in leases.list()] == ["e"]
    eventually(lambda: "tidewheel.dev/unattended" not in leases.get("e")["metadata"]["annotations"])
    widgets.delete("stray")
    eventually(lambda: widgets.get("stray") is None)
    assert len(standby.calls("cleaned")) == 1


def test_a_successor_waits_for_its_cache_and_hears_of_deletions_in_the_gap(replica, widgets, proxy):
    for name in ("doomed", "marker"):
        widgets.create(name, {})
    leader = leading(replica("--lease-duration=3"))
    eventually(lambda: status(widgets, "marker").get("created"))
    standby = standing_by(replica(METRICS, "--lease-duration=3", kubeconfig=proxy.kubeconfig))
    # The standby sees the new object, and never that it has been handled.
    proxy.hold_events(lambda event: event["object"]["metadata"]["name"] == "a" and event["type"] == "MODIFIED")
    widgets.create("a", {})
    eventually(lambda: "kopf.zalando.org/last-handled-configuration" in widgets.get("a")["metadata"]["annotations"])
    leader.kill()
    widgets.delete("doomed")
    leading(standby)
    widgets.create("b", {})
    eventually(lambda: status(widgets, "b").get("created") == standby.pid)
    assert (objects(standby, "began"), objects(standby, "gone")) == (["b"], ["doomed"])
    eventually(lambda: len(objects(standby, "listed")) >= 2)
    assert sorted(objects(standby, "listed")) == ["a", "marker"]


def test_a_blocked_loop_still_renews_and_a_replica_that_wakes_from_a_pause_writes_nothing(
    replica, widgets, leases, proxy, gate
):
    sleeper = leading(replica("--lease-duration=3", kubeconfig=proxy.kubeconfig))
    other = replica()
    widgets.create("a", {"blocks": True})
    eventually(lambda: sleeper.calls("began"))
    await_renewals(leases, 3)
    assert holder(leases) == identity(sleeper)
    os.kill(sleeper.pid, signal.SIGSTOP)
    gate.open()
    eventually(lambda: status(widgets, "a").get("created") == other.pid)
    os.kill(sleeper.pid, signal.SIGCONT)
    eventually(lambda: "Lost the work" in sleeper.log())
    assert objects(sleeper, "created") == ["a"]
    assert proxy.requests(method="PATCH", path="/widgets/") == []
    assert other.stop() == 0
    widgets.create("b", {})
    eventually(lambda: status(widgets, "b").get("created") == sleeper.pid)
    assert status(widgets, "a")["created"] == other.pid


def test_a_replica_that_cannot_renew_stops_before_another_starts(replica, widgets, proxy):
    widgets.create("a", {}, labels={"daemon": "yes"})
    cut_off = replica("--lease-duration=4", kubeconfig=proxy.kubeconfig)
    eventually(lambda: cut_off.calls("started"))
    other = replica()
    proxy.hold_request(path="/leases", times=None)
    started = eventually(lambda: other.calls("started"))
    assert cut_off.calls("stopped")[0]["at"] < started[0]["at"]


def test_shards_are_spread_and_a_handover_drains(replica, namespace, widgets, leases, gate):
    names = [name for shard in range(6) for name in names_in(namespace, shard, 6, 4)]
    first = leading(replica("--shards=6"))
    for name in names:
        widgets.create(name, {"waits": True}, labels={"daemon": "yes"})
    eventually(lambda: len(first.calls("began")) == len(names))
    replicas, stranger = [first, replica("--shards=6"), replica("--shards=6")], replica("--shards=4")

    eventually(lambda: first.log().count("Handing over") >= 4)
    assert shares(leases) == {identity(first): 6}
    gate.open()
    eventually(lambda: shares(leases) == {identity(each): 2 for each in replicas})

    def daemons():
        running = [Counter(objects(each, "started")) - Counter(objects(each, "stopped")) for each in replicas]
        return sorted((name, each.pid) for each, own in zip(replicas, running, strict=True) for name in own)

    def reconciled():
        return sorted((each["metadata"]["name"], each.get("status", {}).get("reconciler")) for each in widgets.list())

    eventually(lambda: daemons() == reconciled())
    assert sorted(name for each in replicas for name in objects(each, "began")) == sorted(names)

    assert stranger.wait() == 1
    assert re.search(r"This replica has --shards 4, but \S+ holds the Lease \S+ with --shards 6", stranger.log())
    assert stranger.calls() == []
    assert replicas[1].stop() == 0
    eventually(lambda: shares(leases) == {identity(first): 3, identity(replicas[2]): 3})
    eventually(lambda: [name for name, _ in daemons()] == sorted(names))
    for name in names:
        changes = sorted(
            (call["at"], call.name)
            for each in replicas
            for call in each.calls()
            if call["object"] == name and "at" in call
        )
        assert [what for _, what in changes] == ["started", "stopped"] * (len(changes) // 2) + ["started"]
    assert len(leases.list()) == 6 + 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--shards=2"], "--shards needs --leader-elect"),
        (["--leader-elect=Bad_Name"], "will not do"),
        (["--leader-elect=a..b"], "will not do"),
        (["--leader-elect=e", "--priority=1"], "takes the place of peering"),
    ],
)
def test_flags_that_do_not_go_together(arguments, complaint):
    with mock.patch.multiple(gc, freeze=mock.DEFAULT, set_threshold=mock.DEFAULT):
        result = CliRunner().invoke(run, arguments)
    assert result.exit_code == 2
    assert complaint in result.output
