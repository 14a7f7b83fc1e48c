from datetime import UTC, datetime, timedelta

import pytest

from tidewheel.local._nodes.annotation import ANNOTATION, read_simulation
from tidewheel.local._nodes.kubelet import state_of, status_for
from tidewheel.local._nodes.references import Missing, find_missing
from tidewheel.local._nodes.scheduler import needs_scheduling, select_node

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


def pod(simulate="", **spec):
    metadata = {
        "name": "a",
        "namespace": "n",
        "uid": "u",
        "resourceVersion": "7",
        "annotations": {ANNOTATION: simulate},
    }
    defaults = {"schedulerName": "default-scheduler", "restartPolicy": "Always"}
    spec = {**defaults, "containers": [{"name": "app", "image": "i"}], **spec}
    return {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}


def requiring(operator, *values, key="rack"):
    terms = [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return pod(affinity={"nodeAffinity": required})


@pytest.mark.parametrize(
    ("subject", "node_spec", "fits"),
    [
        (pod(), {"unschedulable": True}, False),
        (pod(), {"taints": [TAINT]}, False),
        (pod(), {"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, True),
        (pod(tolerations=[{"operator": "Exists"}]), {"taints": [TAINT], "unschedulable": True}, True),
        (pod(tolerations=[{"key": "gpu", "value": "yes"}]), {"taints": [TAINT]}, True),
        (pod(tolerations=[{"key": "gpu", "value": "no"}]), {"taints": [TAINT]}, False),
        (requiring("In", "5"), {}, True),
        (requiring("NotIn", "5"), {}, False),
        (requiring("DoesNotExist", key="zone"), {}, True),
        (requiring("Gt", "4"), {}, True),
        (requiring("Lt", "9", key="zone"), {}, False),
    ],
)
def test_placement(subject, node_spec, fits):
    node = {"metadata": {"name": "n", "labels": {"rack": "5"}}, "spec": node_spec}
    assert select_node(subject, [node])[0] == ("n" if fits else None)


def test_gated_pods_and_those_of_another_scheduler_are_left_alone():
    pods = pod(), pod(schedulerName="mine"), pod(schedulingGates=[{"name": "g"}])
    assert list(map(needs_scheduling, pods)) == [True, False, False]


def test_a_slow_pod_is_ready_once_its_time_is_up():
    stages = [state_of(pod("slow=1.5m"), age, Missing()).containers["app"] for age in (0, 89, 90)]
    assert [(state.ready, state.changes_in) for state in stages] == [(False, 90), (False, 1), (True, None)]


def test_restarts_slow_down_to_one_in_five_minutes():
    stages = [state_of(pod("crash"), age, Missing()).containers["app"] for age in (0, 10, 29, 30, 310, 610)]
    assert [state.restarts for state in stages] == [1, 2, 2, 3, 6, 7]


@pytest.mark.parametrize("simulate", ["slow=soon", "crash,fail", "Crash", "init,crash"])
def test_an_annotation_that_cannot_be_followed_says_what_can(simulate):
    assert "slow=30s" in read_simulation(pod(simulate)).error


@pytest.mark.parametrize("simulate", ["", "slow", "crash", "fail", "unpullable", "init,crash", "init,fail"])
def test_a_pod_in_its_due_state_needs_no_write(simulate):
    subject = pod(simulate, initContainers=[{"name": "init", "image": "i"}])
    subject["status"] = status_for(subject, state_of(subject, 0, Missing()), NOON)
    later = state_of(subject, 5, Missing())
    assert status_for(subject, later, NOON + timedelta(seconds=5)) == subject["status"]


@pytest.mark.parametrize(
    ("simulate", "policy", "phase", "init"),
    [
        ("init,crash", "Always", "Pending", "CrashLoopBackOff"),
        ("init,unpullable", "Always", "Pending", "ImagePullBackOff"),
        ("init,fail", "Never", "Failed", "Error"),
        ("init,slow", "Always", "Pending", None),
    ],
)
def test_an_init_container_holds_up_the_others(simulate, policy, phase, init):
    subject = pod(simulate, restartPolicy=policy, initContainers=[{"name": "init", "image": "i"}])
    status = status_for(subject, state_of(subject, 0, Missing()), NOON)
    states = [status[key][0]["state"].popitem()[1] for key in ("initContainerStatuses", "containerStatuses")]
    assert (status["phase"], *(each.get("reason") for each in states)) == (phase, init, "PodInitializing")
    assert {each["type"]: each["status"] for each in status["conditions"]}["Initialized"] == "False"


def using(volume=None, mounted=True, **fields):
    mounts = [{"name": "v"}] if volume and mounted else []
    container = {"name": "app", "image": "i", "volumeMounts": mounts, **fields}
    return pod(containers=[container], volumes=[{"name": "v", **volume}] if volume else [])


def variable(**source):
    return using(env=[{"name": "A", "valueFrom": source}])


@pytest.mark.parametrize(
    ("subject", "missing"),
    [
        (variable(secretKeyRef={"name": "s", "key": "k"}), Missing()),
        (variable(secretKeyRef={"name": "x", "key": "k", "optional": True}), Missing()),
        (variable(secretKeyRef={"name": "s", "key": "x"}), Missing({}, {"app": "couldn't find key x in Secret n/s"})),
        (using(envFrom=[{"configMapRef": {"name": "s"}}]), Missing({}, {"app": 'configmap "s" not found'})),
        (using({"secret": {"secretName": "x"}}), Missing({"v": 'secret "x" not found'})),
        (using({"secret": {"secretName": "x"}}, mounted=False), Missing()),
        (using({"projected": {"sources": [{"secret": {"name": "x"}}]}}), Missing({"v": 'secret "x" not found'})),
    ],
)
def test_what_a_pod_lacks(subject, missing):
    assert find_missing(subject, {("Secret", "s"): {"data": {"k": ""}}}) == missing
