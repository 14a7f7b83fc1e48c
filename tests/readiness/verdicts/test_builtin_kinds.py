import pytest

from tests.readiness.verdicts.bodies import body, outcome
from tidewheel.objects.codec import encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.records import parse_record
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness.verdicts import assess, parse_min_ready
from tidewheel.readiness.verdicts.builtin_kinds import EXISTS, is_ready_by_existing

CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
ADDRESS = {"ingress": [{"hostname": "example.com"}]}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITION = {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}
ENDED = [{"restartCount": 2, "state": {"terminated": {"exitCode": 0}}}]
EXCEEDED = "Progressing=False:ProgressDeadlineExceeded"


def pod(phase, *conditions, **fields):
    return body("v1", "Pod", *conditions, phase=phase, **fields)


def waiting(reason):
    return [{"name": "app", "state": {"waiting": {"reason": reason}}}]


def job(*conditions, **fields):
    return body("batch/v1", "Job", *conditions, **fields)


def apps(kind, wanted, total, updated, available, *conditions, spec=None, generation=1, **status):
    counts = {"replicas": total, "updatedReplicas": updated, "availableReplicas": available}
    status = {"observedGeneration": generation, **counts, **status}
    spec = {"replicas": wanted, **(spec or {})}
    return body("apps/v1", kind, *conditions, spec=spec, meta={"generation": generation}, **status)


def daemons(wanted, updated, available, spec=None, generation=1):
    counts = {"desiredNumberScheduled": wanted, "updatedNumberScheduled": updated, "numberAvailable": available}
    return apps("DaemonSet", None, None, None, None, spec=spec, generation=generation, **counts)


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (pod("Succeeded", "Ready=False"), "ready Succeeded"),
        (pod("Running", "Ready=True"), "ready Ready"),
        (pod("Running", "Ready=False"), "progressing NotReady"),
        (pod("Pending", "Ready=True"), "progressing Pending"),
        (pod("Pending", "PodScheduled=False:Unschedulable"), "progressing Unschedulable!"),
        (pod("Pending", "PodScheduled=False:SchedulingGated"), "progressing Pending"),
        (pod("Pending", containerStatuses=waiting("ContainerCreating")), "progressing Pending"),
        (pod("Pending", containerStatuses=waiting("InvalidImageName")), "progressing InvalidImageName!"),
        (pod("Pending", initContainerStatuses=waiting("ErrImagePull")), "progressing ErrImagePull!"),
        (
            pod("Running", containerStatuses=[{"restartCount": 2, "state": {"terminated": {"exitCode": 1}}}]),
            "progressing CrashLoopBackOff!",
        ),
        (pod("Pending", containerStatuses=waiting("ErrImageNeverPull")), "progressing ErrImageNeverPull!"),
        (pod("Running", containerStatuses=waiting("RunContainerError")), "progressing RunContainerError!"),
        (pod("Running", containerStatuses=ENDED, spec={"restartPolicy": "Always"}), "progressing CrashLoopBackOff!"),
        (pod("Running", containerStatuses=ENDED, spec={"restartPolicy": "OnFailure"}), "progressing NotReady"),
        (pod("Pending", initContainerStatuses=ENDED, spec={"restartPolicy": "Always"}), "progressing Pending"),
        (job("FailureTarget=True"), "failed JobFailed"),
        (job("SuccessCriteriaMet=True"), "progressing NotComplete"),
        (job(spec={"suspend": True}), "progressing Suspended"),
        (apps("Deployment", None, 1, 1, 1, "Available=True"), "ready Available"),
        (apps("Deployment", 0, None, None, None, "Available=True"), "ready Available"),
        (apps("Deployment", 2, 2, 2, 2), "progressing Unavailable"),
        (apps("Deployment", 2, 2, 2, 1, "Available=True"), "progressing Unavailable"),
        (apps("Deployment", 2, 2, 2, 2, "Available=True", "Progressing=False"), "progressing NotProgressing"),
        (apps("Deployment", 2, 0, 0, 0, "ReplicaFailure=True"), "progressing ReplicaFailure!"),
        (apps("Deployment", 2, 2, 0, 2, spec={"paused": True}), "progressing Paused"),
        (apps("Deployment", 2, 2, 2, 1, spec={"paused": True}), "progressing Unavailable"),
        (apps("Deployment", 2, 2, 2, 1, EXCEEDED, observedGeneration=0), "progressing NotObserved"),
        (apps("Deployment", 0, 0, 0, 0, "Available=True", observedGeneration=None), "progressing NotObserved"),
        (apps("StatefulSet", 2, 3, 3, 3), "progressing SurplusPods"),
        (apps("StatefulSet", 2, 2, 1, 2), "progressing Updating"),
        (apps("StatefulSet", 2, 2, 2, None, readyReplicas=2), "ready Available"),
        (apps("StatefulSet", 1, 1, 1, None, readyReplicas=1, spec={"minReadySeconds": 5}), "progressing Unavailable"),
        (apps("StatefulSet", 1, 0, 0, 0, spec=ON_DELETE), "progressing Unavailable"),
        (apps("StatefulSet", 1, 1, 1, 1, currentRevision="a", updateRevision="b"), "ready Available"),
        (daemons(0, None, None), "ready Available"),
        (daemons(3, 2, 3), "progressing Updating"),
        (daemons(3, 3, 2), "progressing Unavailable"),
        (apps("ReplicaSet", 2, 2, None, 2), "ready Available"),
        (apps("ReplicaSet", 2, 3, None, 2), "progressing SurplusPods"),
        (apps("ReplicaSet", 2, 2, None, 2, "ReplicaFailure=True"), "progressing ReplicaFailure!"),
        (body("v1", "PersistentVolumeClaim", phase="Bound"), "ready Bound"),
        (body("v1", "PersistentVolumeClaim", phase="Pending"), "progressing NotBound"),
        (body("v1", "PersistentVolumeClaim", phase="Lost"), "failed Lost"),
        (body("v1", "PersistentVolume", phase="Available"), "ready Available"),
        (body("v1", "PersistentVolume", phase="Released"), "progressing NotAvailable"),
        (body("v1", "PersistentVolume", phase="Failed"), "failed Failed"),
        (body("v1", "Namespace", phase="Active"), "ready Active"),
        (body("v1", "Namespace"), "progressing NotActive"),
        (body("v1", "Service"), "ready Exists"),
        (body("v1", "Service", spec={"type": "LoadBalancer", "clusterIP": "10.0.0.1"}), "progressing NoAddress"),
        (body("v1", "Service", spec={"type": "LoadBalancer"}, loadBalancer=ADDRESS), "ready HasAddress"),
        (body("networking.k8s.io/v1", "Ingress", loadBalancer={}), "progressing NoAddress"),
        (body("networking.k8s.io/v1", "Ingress", loadBalancer=ADDRESS), "ready HasAddress"),
        (body(*CRD, "Established=True"), "ready Established"),
        (body(*CRD, "Established=False:Installing"), "progressing NotEstablished"),
        (body(*CRD, "Established=False:NotAccepted"), "failed NotEstablished"),
        (body(*CRD, "Established=True", "NamesAccepted=False"), "failed NamesNotAccepted"),
        (body("apiregistration.k8s.io/v1", "APIService", "Available=False"), "progressing NotAvailable"),
        (body("apiregistration.k8s.io/v1", "APIService", "Available=True"), "ready Available"),
        (body("v1", "Node", "Ready=Unknown"), "progressing NotReady"),
        (body("policy/v1", "PodDisruptionBudget", "DisruptionAllowed=False"), "ready Exists"),
        (body("rbac.authorization.k8s.io/v1", "Role"), "ready Exists"),
        (body("serving.knative.dev/v1", "Service"), "progressing NoStatus"),
        (body("gateway.networking.k8s.io/v1", "Gateway"), "progressing NoStatus"),
        ({"status": apps("Deployment", 2, 3, 1, 2, "Available=True")["status"]}, "progressing UnknownKind"),
    ],
)
def test_the_table(subject, expected):
    assert outcome(subject) == expected


@pytest.mark.parametrize(
    ("subject", "outside_charts", "allowed", "not_allowed"),
    [
        (apps("StatefulSet", 3, 3, 1, 3, spec=PARTITION, generation=2), "ready", "progressing", "failed"),
        (apps("StatefulSet", 3, 3, 0, 3, spec=PARTITION, generation=2), "progressing", "progressing", "failed"),
        (apps("StatefulSet", 3, 3, 3, 3, spec=ON_DELETE), "ready", "ready", "ready"),
        (apps("StatefulSet", 3, 3, 3, 3, generation=2), "ready", "ready", "ready"),
        (daemons(3, 0, 3, ON_DELETE, generation=2), "ready", "progressing", "failed"),
    ],
)
def test_updates_that_do_not_reach_every_pod(subject, outside_charts, allowed, not_allowed):
    states = [assess(subject, async_updates=choice).state for choice in (None, True, False)]
    assert states == [outside_charts, allowed, not_allowed]


def test_min_ready_lowers_only_the_available_count():
    assert outcome(apps("Deployment", 4, 4, 4, 2, "Available=False", EXCEEDED), min_ready=2) == "ready Available"
    assert outcome(apps("Deployment", 4, 4, 3, 4), min_ready=2) == "progressing Updating"
    assert outcome(apps("StatefulSet", 2, 2, 2, 2), min_ready=5) == "ready Available"
    assert outcome(daemons(3, 3, 1), min_ready="34%") == "progressing Unavailable"
    assert outcome(apps("ReplicaSet", 2, 2, None, 1), min_ready=1) == "progressing Unavailable"


def test_min_ready_is_parsed():
    assert [parse_min_ready(value) for value in (0, "3", " 050% ", "100%")] == [0, 3, "50%", "100%"]


@pytest.mark.parametrize("value", [-1, "-1", "101%", "1.5%", 0.5, True, "", "%", None, "9" * 5000])
def test_a_bad_min_ready_is_refused(value):
    with pytest.raises(TidewheelError, match="minimum of ready pods"):
        parse_min_ready(value)


class TestFaultsOfOtherWaiters:
    def test_a_job_is_judged_by_its_conditions_not_its_counts(self):
        assert outcome(job()) == "progressing NotComplete"
        assert outcome(job("Complete=True", succeeded=2)) == "ready Complete"
        assert outcome(job("Complete=True", spec={"completions": 0})) == "ready Complete"

    def test_failures_are_final_at_once(self):
        assert outcome(job("Failed=True:BackoffLimitExceeded")) == "failed JobFailed"
        assert outcome(pod("Failed")) == "failed PodFailed"
        assert outcome(apps("Deployment", 1, 1, 1, 0, EXCEEDED)) == "failed ProgressDeadlineExceeded"

    @pytest.mark.parametrize("status", [{}, {"conditions": None}])
    def test_a_pod_may_have_no_conditions(self, status):
        assert outcome(pod("Running", **status)) == "progressing NotReady"

    def test_a_terminating_pod_is_not_ready(self):
        leaving = pod("Running", "Ready=True", meta={"deletionTimestamp": "2026-01-01T00:00:00Z"})
        assert outcome(leaving) == "progressing Terminating"

    @pytest.mark.parametrize("min_ready", [None, 1, "0%"])
    def test_an_old_pod_does_not_pass_a_broken_rollout(self, min_ready):
        counts = ("Deployment", 1, 2, 1, 1, "Available=True")
        assert outcome(apps(*counts), min_ready=min_ready) == "progressing SurplusPods"
        assert outcome(apps(*counts, EXCEEDED), min_ready=min_ready) == "failed ProgressDeadlineExceeded"

    def test_eviction_is_a_reason_not_a_phase(self):
        assert outcome(pod("Failed", reason="Evicted")) == "failed Evicted"

    def test_28_percent_of_25_is_7(self):
        states = [assess(apps("Deployment", 25, 25, 25, count), min_ready="28%").state for count in (6, 7)]
        assert states == ["progressing", "ready"]


@pytest.mark.parametrize(
    ("group", "kind", "fields", "expected"),
    [
        ("", "ConfigMap", {}, True),
        ("rbac.authorization.k8s.io", "Role", {}, True),
        ("", "ConfigMap", {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, False),
        ("", "Node", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, False),
        ("apps", "Deployment", {}, False),
        ("example.com", "ConfigMap", {}, False),
    ],
)
def test_the_quick_test_for_kinds_with_no_status_agrees_with_the_verdict(group, kind, fields, expected):
    subject = {"apiVersion": f"{group}/v1".lstrip("/"), "kind": kind, "metadata": {"name": "it"}, **fields}
    record = parse_record(encode_json(subject), ApiResource(group, "v1", "things", kind))
    assert is_ready_by_existing(group, kind, record) is (assess(subject) == EXISTS) is expected
