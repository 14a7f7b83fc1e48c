"""Pods whose status says less than the wait must know, with no server and no real time. The wait's 0 is the epoch."""

from datetime import UTC, datetime

import pytest

from tests.readiness.helpers import READY, UNREADY, OfflineWait, body, conditions, pod, waiting_for
from tidewheel.objects.times import format_timestamp
from tidewheel.readiness import Rules, Target, Verdict
from tidewheel.readiness.verdicts.uptime import UptimeRule
from tidewheel.readiness.verdicts.view import ObjectView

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


def on_a_slow_clock():
    """A pod that started 2 s ago, on a node whose clock is a minute behind."""
    subject = running(-62)
    subject["metadata"]["creationTimestamp"], subject["status"]["startTime"] = stamp(-5), stamp(-65)
    return subject


def written_at(seconds, subject):
    subject["metadata"]["managedFields"] = [{"subresource": "status", "time": stamp(seconds)}, {"time": stamp(0)}]
    return subject


def deployment(available_since, rolled_out, most_unavailable="25%", **spec):
    found = [
        {"type": "Available", "status": "True", "lastTransitionTime": stamp(available_since)},
        {"type": "Progressing", "status": "True", "lastUpdateTime": stamp(rolled_out)},
    ]
    spec |= {"template": {"spec": BARE}, "strategy": {"rollingUpdate": {"maxUnavailable": most_unavailable}}}
    return body("Deployment", "web", {"replicas": 1, "conditions": found}, spec)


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
        (on_a_slow_clock(), {}, 8),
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


@pytest.mark.parametrize(
    ("subject", "left"),
    [
        (written_at(-3, stateful_set()), 7),
        (written_at(-10, stateful_set()), None),
        (written_at(-3, stateful_set(PROBED)), None),
        (written_at(3600, stateful_set()), 10),  # Our clock is behind.
        (written_at(-3, deployment(-3, -60)), 7),  # It has crashed and started again.
        (written_at(-3, deployment(-60, -3)), 7),  # It has been rolled out.
        (written_at(-3, deployment(-60, -60)), None),  # Only an annotation has changed.
        (written_at(-3, deployment(-60, -60, most_unavailable=1)), 7),
        (written_at(-3, deployment(3600, 3600)), 7),  # The controller's clock is ahead.
        (written_at(-3, deployment(-3, -3, minReadySeconds=4)), 3),
        (written_at(-3, deployment(-3, -3, minReadySeconds=10)), None),
        (written_at(-3, running(-3)), 7),
        (written_at(-3, pod("a", {"phase": "Succeeded"}, spec=BARE)), None),
    ],
)
def test_without_its_pods_an_object_is_judged_by_its_own_times(subject, left):
    rule = UptimeRule(10)
    young = rule.check_alone(ObjectView(subject))
    assert (young and (young[0].reason, young[1])) == (left and ("JustStarted", left))
    rule.now = left or 0
    assert rule.check_alone(ObjectView(subject)) is None


def test_a_time_in_the_future_shortens_the_wait_of_no_other_object():
    rule = UptimeRule(10)
    subjects = written_at(3600, stateful_set()), written_at(-3, deployment(-3, -3))
    assert [rule.check_alone(ObjectView(each))[1] for each in subjects] == [10, 7]


def test_a_workload_whose_pods_may_not_be_listed_must_have_been_available_for_a_while():
    wait = OfflineWait(Target("statefulset", "db"))
    assert (wait.list(written_at(-3, stateful_set())), wait.fail_lookup("Pod", lasting=True)) == (None, None)
    assert (wait.at(6.5), wait.at(7)) == (None, "ready")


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
