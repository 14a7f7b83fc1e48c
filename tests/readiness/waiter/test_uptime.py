"""Pods whose status says less than the wait must know, with no server and no real time. The wait's 0 is the epoch."""

from datetime import UTC, datetime

import pytest

from tests.readiness.helpers import READY, UNREADY, OfflineWait, body, conditions, pod, waiting_for
from tidewheel.objects.times import format_timestamp
from tidewheel.readiness import Rules, Target, Verdict

BARE = {"containers": [{"name": "main"}]}
PROBED = {"containers": [{"name": "main", "readinessProbe": {"tcpSocket": {"port": 80}}}]}
OWNED = {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "uid": "uid-db", "controller": True}]}


def stamp(seconds):
    return format_timestamp(datetime.fromtimestamp(seconds, UTC))


def running(since, last_run=None, name="a", spec=BARE):
    container = {"name": "main", "state": {"running": {"startedAt": stamp(since)}}}
    if last_run is not None:
        container["lastState"] = {"terminated": {"startedAt": stamp(-1000), "finishedAt": stamp(last_run - 1000)}}
    return pod(name, READY | {"containerStatuses": [container]}, spec=spec, **OWNED)


def stateful_set(spec=BARE, available=2):
    status = {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "availableReplicas": available}
    return body("StatefulSet", "db", status, {"replicas": 2, "template": {"spec": spec}})


@pytest.mark.parametrize(
    ("subject", "options", "ready_at"),
    [
        (running(-3), {}, 7),
        (running(-10), {}, 0),
        (running(0, last_run=25), {}, 35),
        (running(0, last_run=900), {}, 10),
        (running(3600), {}, 10),  # The node's clock is ahead.
        (running(0), {"min_uptime": 2}, 2),
        (running(0, last_run=25), {"min_uptime": 0}, 0),
        (running(0, spec=PROBED), {}, 0),
        (running(0), {"until": ["condition=Ready"]}, 0),
        (running(0), {"rules": Rules({"Pod": lambda _: Verdict("ready", "Ready")})}, 0),
    ],
)
def test_a_container_with_no_probe_must_have_run_for_a_while(subject, options, ready_at):
    wait = OfflineWait(Target("pod", "a"), **options)
    assert wait.list(subject) == (None if ready_at else "ready")
    if ready_at:
        assert (wait.reasons(), wait.state.next_deadline()) == ({"a": "JustStarted"}, ready_at)
        assert (wait.at(ready_at - 0.5), wait.at(ready_at)) == (None, "ready")


@pytest.mark.parametrize(("min_ready", "ready_at"), [(None, 10), (1, 4)])
def test_a_workload_waits_for_the_pods_that_it_needs(min_ready, ready_at):
    wait = OfflineWait(Target("statefulset", "db", min_ready=min_ready))
    assert (wait.list(stateful_set()), wait.list_related("Pod", running(-6), running(0, name="b"))) == (None, None)
    assert (wait.at(ready_at - 0.5), wait.at(ready_at)) == (None, "ready")


def test_a_crash_counts_before_the_workload_shows_it():
    wait = OfflineWait(Target("statefulset", "db"))
    wait.list(stateful_set()), wait.list_related("Pod", running(0), running(-60, name="b"))
    assert (wait.put_related(pod("a", UNREADY, **OWNED)), wait.at(60)) == (None, None)


@pytest.mark.parametrize(
    ("unready_since", "others", "ready_at"),
    [(-3600, [-60, -60], 0), (-3600, [-60, -4], 6), (-3, [-60, -60], 7), (-3600, [-60], None)],
)
def test_a_pod_that_a_daemon_set_does_not_count_is_not_awaited(unready_since, others, ready_at):
    """The pod of a lost node stays, and is unready, while the DaemonSet no longer wants one there."""
    status = {"observedGeneration": 1, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": stamp(unready_since)}
    lost = pod("lost", {"phase": "Running", "conditions": [condition]}, **OWNED)
    wait = OfflineWait(Target("daemonset", "db"))
    wait.list(body("DaemonSet", "db", status, {"template": {"spec": BARE}}))
    outcome = wait.list_related("Pod", lost, *(running(each, name=str(index)) for index, each in enumerate(others)))
    assert outcome == ("ready" if ready_at == 0 else None)
    if ready_at != 0:
        assert (wait.at((ready_at or 60) - 0.5), wait.at(ready_at or 60)) == (None, ready_at and "ready")


def test_a_turn_of_a_crash_loop_does_not_restart_the_grace_period():
    wait, crashing = (
        OfflineWait(Target("statefulset", "db"), grace=20),
        pod("a", waiting_for("CrashLoopBackOff"), **OWNED),
    )
    wait.list(stateful_set(available=1)), wait.list_related("Pod", crashing), wait.at(15)
    assert (wait.put_related(running(15, last_run=3)), wait.put(stateful_set()), wait.at(21)) == (None, None, None)
    assert wait.put_related(crashing) == "failed"


def test_a_workload_with_probes_costs_no_list_of_pods():
    wait = OfflineWait(Target("statefulset", "db"))
    assert (wait.list(stateful_set(PROBED)), wait.lookups) == ("ready", {})


@pytest.mark.parametrize(("strict", "outcome"), [(False, "ready"), (True, None)])
def test_pods_that_may_not_be_listed_are_only_assumed_to_stay_up(strict, outcome):
    wait = OfflineWait(Target("statefulset", "db"), strict=strict)
    assert (wait.list(stateful_set()), wait.fail_lookup("Pod", lasting=True)) == (None, outcome)
    verdict = wait.state.findings()[0].verdict
    assert (verdict.assumed, "cannot tell whether its pods stay up" in verdict.message) == (not strict, True)


@pytest.mark.parametrize(
    ("reasons", "uid", "outcome"),
    [(["FailedMount"], "uid-a", "failed"), (["FailedMount", "Pulling"], "uid-a", None), (["FailedMount"], "old", None)],
)
def test_a_volume_that_cannot_be_mounted_is_under_the_grace_period(reasons, uid, outcome):
    wait = OfflineWait(Target("pod", "a"), grace=5)
    wait.list(pod("a", {"phase": "Pending", **conditions(PodReadyToStartContainers=False)}))
    about = {"involvedObject": {"name": "a", "uid": uid}}
    wait.list_related("Event", *({"metadata": {"name": each}, "reason": each, **about} for each in reasons))
    assert wait.at(5) == outcome
