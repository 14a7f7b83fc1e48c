"""The simulated nodes against a real kubelet. Given the same manifests, they must come to report the same."""

import pytest

from tests.e2e.workloads import ABSENT_IMAGE, MOUNT, container, pod, probe, secret_variable, volume, workload
from tests.support import Api, eventually
from tests.support.kinds import served_kind
from tidewheel.local import Cluster
from tidewheel.readiness import assess

HOLD = "example.com/hold"
DELETED = ("ready", "sidecar", "image", "volume")
# These come and go with the load on a real node, and with the order in which it learns of things.
PASSING_EVENTS = ("failed to sync", "FailedCreatePodSandBox", "SandboxChanged", "FailedScheduling", "FailedToRetrieve")


def manifests(image):
    """The annotation tells a simulated node what the script or the image does on a real one."""

    def acting(simulate, body):
        body["metadata"]["annotations"] = {"tidewheel.dev/simulate": simulate}
        return body

    def setup(script, **fields):
        return {"initContainers": [container(image, script, "setup", **fields)]}

    main, mounting, never = container(image), container(image, **MOUNT), {"restartPolicy": "Never"}
    sidecar = {"initContainers": [container(image, name="sidecar", restartPolicy="Always")]}
    lacking_key = {"name": "present", "items": [{"key": "absent", "path": "file"}]}
    return [
        pod("ready", main, **setup("true")),
        pod("sidecar", main, **sidecar),
        pod("optional", container(image, **secret_variable("absent", optional=True))),
        pod("variable", main, container(image, name="other", **secret_variable("absent"))),
        pod("key", container(image, **secret_variable("present", "absent"))),
        pod("all-variables", container(image, envFrom=[{"configMapRef": {"name": "absent"}}])),
        pod("init-variable", main, **setup("true", **secret_variable("absent"))),
        pod("volume", mounting, **volume(secret={"secretName": "absent"})),
        pod("volume-key", mounting, **setup("true"), **volume(configMap=lacking_key)),
        acting("slow=1h", pod("probe", container(image, **probe("false")))),
        acting("unpullable", pod("image", container(ABSENT_IMAGE))),
        acting("crash", pod("crash", container(image, "exit 1"))),
        acting("fail", pod("fail", container(image, "exit 1"), **never)),
        acting("init,crash", pod("init-crash", main, **setup("exit 1"))),
        acting("init,fail", pod("init-fail", main, **setup("exit 1"), **never)),
        workload("Job", pod("job", container(image, "true"), **sidecar)),
    ]


class Side:
    """One namespace of one of the two clusters."""

    def __init__(self, api, namespace):
        self.kind = lambda plural, api_version="v1": served_kind(api, api_version, plural, namespace)
        self.pods, self.events = self.kind("pods"), self.kind("events")

    def create(self, bodies):
        self.kind("secrets").create("present", stringData={"key": "value"})
        self.kind("configmaps").create("present", data={"key": "value"})
        for body in bodies:
            kind = self.kind(f"{body['kind'].lower()}s", body["apiVersion"])
            held = [HOLD] if body["metadata"]["name"] in DELETED else None
            kind.create(body["metadata"]["name"], body["spec"], metadata=body["metadata"], finalizers=held)

    def reports(self):
        """What has been written about each pod, by the name in its manifest."""
        events = [each for each in self.events.list() if not is_incidental(each)]
        return {
            each["metadata"].get("labels", {}).get("app", each["metadata"]["name"]): report(each, events)
            for each in self.pods.list()
        }

    def release(self):
        for name in DELETED:
            if self.pods.get(name):
                self.pods.patch(name, {"metadata": {"finalizers": None}})


def is_incidental(event):
    """Whether the Event depends on the state of a real node, which pulls an image only if it lacks it."""
    is_first_pull = event["reason"] == "Pulling" and ABSENT_IMAGE not in event["message"]
    return is_first_pull or any(text in str(event) for text in PASSING_EVENTS)


def report(body, events):
    status, uid = body["status"], body["metadata"]["uid"]
    own = [each for each in events if each["involvedObject"].get("uid") == uid]
    verdict = assess({"apiVersion": "v1", "kind": "Pod", **body})
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    namespace = body["metadata"]["namespace"]
    return {
        "verdict": (verdict.state, verdict.reason),
        "phase": status["phase"],
        # A kubelet may or may not take the address of a deleted pod away.
        "has an address": "podIP" in status and "deletionTimestamp" not in body["metadata"],
        "conditions": {
            each["type"]: (each["status"], each.get("reason"), each.get("message"))
            for each in status.get("conditions", ())
        },
        "containers": {each["name"]: container_report(each, namespace) for each in containers},
        "events": sorted({(each["type"], each["reason"]) for each in own}),
        "mounts": sorted({each["message"] for each in own if each["reason"] == "FailedMount"}),
    }


def container_report(status, namespace):
    def brief(state):
        return {name: (each.get("reason"), each.get("exitCode")) for name, each in state.items()}

    waiting = status["state"].get("waiting", {})
    is_config_error = waiting.get("reason") == "CreateContainerConfigError"
    return {
        "state": brief(status["state"]),
        "last state": brief(status.get("lastState", {})),
        "message": waiting["message"].replace(namespace, "NAMESPACE") if is_config_error else None,
        "ready": status["ready"],
        "started": status.get("started"),
        "has restarted": status["restartCount"] > 0,
        "has an ID": "containerID" in status,
    }


def assert_they_agree(real, simulated, names):
    """Wait until each real pod has looked like its simulated twin. A real crash loop passes through other states."""
    differing = dict.fromkeys(names)

    def agree():
        theirs, ours = real.reports(), simulated.reports()
        for name in list(differing):
            one, other = theirs[name], ours[name]
            differing[name] = {
                key: {"real": one[key], "simulated": other[key]} for key in one if one[key] != other[key]
            }
            # Two pods that no node has reported on yet are alike too.
            if not differing[name] and other["containers"] and other["events"]:
                del differing[name]
        assert not differing, "\n".join(f"{name}: {each}" for name, each in differing.items())
        return True

    eventually(agree, 150)


@pytest.fixture
def simulated():
    with Cluster(simulate_nodes=True) as cluster, Api(cluster.kubeconfig) as api:
        yield Side(api, "default")


def test_the_simulation_reports_what_a_kubelet_does(request, api, namespace, images, simulated):
    real, bodies = Side(api, namespace), manifests(images.base)
    request.addfinalizer(real.release)
    for side in (simulated, real):
        side.create(bodies)
    assert_they_agree(real, simulated, [each["metadata"]["name"] for each in bodies])

    for side in (simulated, real):
        for name in DELETED:
            side.pods.delete(name)
    eventually(lambda: all(simulated.reports()[name]["phase"] in ("Succeeded", "Failed") for name in DELETED))
    assert_they_agree(real, simulated, DELETED)

    # What was missing arrives.
    for side in (simulated, real):
        side.kind("secrets").create("absent", stringData={"key": "value"})
    eventually(lambda: simulated.reports()["variable"]["verdict"] == ("ready", "Ready"))
    assert_they_agree(real, simulated, ["variable", "init-variable"])
