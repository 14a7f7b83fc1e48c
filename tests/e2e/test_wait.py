"""`tidewheel wait` on what a real kubelet reports."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.workloads import ABSENT_IMAGE, MOUNT, as_list, container, pod, probe, secret_variable, volume, workload
from tests.support import eventually
from tidewheel.readiness import assess
from tidewheel.readiness.verdicts.uptime import UptimeRule
from tidewheel.readiness.verdicts.view import ObjectView


@pytest.fixture
def apply(kubectl, namespace):
    def apply(*bodies):
        kubectl("apply", "-n", namespace, "-f", "-", input=(text := json.dumps(as_list(*bodies))))
        return text

    return apply


@pytest.fixture
def wait(tidewheel, namespace):
    return lambda *arguments, **options: tidewheel("wait", "-n", namespace, *arguments, check=False, **options)


def assert_ends(result, code, *parts):
    assert (result.returncode, [each for each in parts if each not in result.stderr]) == (code, []), result.stderr


def test_each_kind_of_workload_becomes_ready(apply, wait, images, builtin):
    text = apply(
        workload("Deployment", pod("web", container(images.base)), replicas=2),
        workload("StatefulSet", pod("db", container(images.base, **probe("true"))), replicas=2),
        workload("DaemonSet", pod("agent", container(images.base))),
        workload("Job", pod("migrate", container(images.base, "true"))),
    )
    result = wait("-f", "-", "--grace", "1m", input=text)
    names = ["deployment.apps/web", "statefulset.apps/db", "daemonset.apps/agent", "job.batch/migrate"]
    assert (result.returncode, result.stdout.splitlines()) == (0, [f"{each} condition met" for each in names]), result
    for each in builtin("pods").list():
        assert each["status"]["phase"] == "Succeeded" or each["status"]["containerStatuses"][0]["ready"]


def test_each_failure_ends_the_wait_and_is_explained(apply, wait, images):
    image = images.base
    secret = volume(secret={"secretName": "absent"})
    failures = [
        (pod("image", container(ABSENT_IMAGE)), [f'pull image "{ABSENT_IMAGE}"', "Warning Failed"]),
        (pod("never", container(ABSENT_IMAGE, imagePullPolicy="Never")), [": ErrImageNeverPull: "]),
        (pod("crash", container(image, "exit 7")), [": CrashLoopBackOff: ", "container main exited with code 7"]),
        (pod("ends", container(image, "true")), [": CrashLoopBackOff: ", "container main exited with code 0"]),
        (pod("command", container(image, command=["/absent"])), ["StartError", "/absent"]),
        (
            pod("init", container(image), initContainers=[container(image, "exit 3", "setup")]),
            [": CrashLoopBackOff: ", "container setup exited with code 3", "init container setup: "],
        ),
        (
            pod("variable", container(image, **secret_variable("absent"))),
            [": CreateContainerConfigError: ", 'secret "absent" not found'],
        ),
        (pod("volume", container(image, **MOUNT), **secret), [": FailedMount: ", 'secret "absent" not found']),
    ]
    apply(
        *(workload("Deployment", each) for each, _ in failures),
        workload("Job", pod("job", container(image, "exit 5")), backoffLimit=0),
    )
    expected = {f"deployment/{each['metadata']['name']}": [*parts, "not healed within 5s"] for each, parts in failures}
    expected["job/job"] = [": JobFailed: ", "BackoffLimitExceeded", "container main: exited with code 5"]
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda target: wait(target, "--quiet", "--grace", "5s"), expected)
        for result, parts in zip(results, expected.values(), strict=True):
            assert_ends(result, 1, "Failed: 1 of 1.", *parts)
            assert result.stdout == ""
    # Each of these may heal, so by default only the timeout ends the wait.
    assert_ends(wait("deployments", "--all", "--timeout", "3s"), 3, f"{len(failures)} of {len(failures)} not ready")


def test_a_failing_probe_times_out_and_a_late_secret_is_awaited(apply, wait, images, builtin):
    apply(
        workload("Deployment", pod("probe", container(images.base, **probe("false")))),
        workload("Deployment", pod("late", container(images.base, **probe("true"), **secret_variable("late")))),
    )
    eventually(lambda: {"Unhealthy", "Failed"} <= {each["reason"] for each in builtin("events").list()}, 180)
    builtin("secrets").create("late", stringData={"key": "swordfish"})
    result = wait("deployment/probe", "--timeout", "3s", "--grace", "0s")
    assert_ends(result, 3, "0 of 1 pods are available", "running, but not ready", "Readiness probe failed")
    assert_ends(wait("deployment/late"), 0)


def test_a_container_that_crashes_soon_after_its_start_is_never_ready(apply, wait, images):
    def brief(name):
        return pod(name, container(images.base, "sleep 3; exit 1"))

    kinds = ("Deployment", "StatefulSet", "DaemonSet")
    bodies = [brief("pod"), *(workload(kind, brief(kind.lower())) for kind in kinds)]
    targets = [f"{each['kind']}/{each['metadata']['name']}" for each in bodies]
    with ThreadPoolExecutor(len(targets) + 1) as pool:
        results = pool.map(lambda target: wait(target, "--grace", "15s"), targets)
        trusting = pool.submit(wait, "deployment/deployment", "--min-uptime", "0s")
        apply(*bodies)
        for result in results:
            assert_ends(result, 1, "CrashLoopBackOff", "exited with code 1")
        # Kubernetes itself does call it available, for as long as it runs.
        assert_ends(trusting.result(), 0)


def test_an_operator_takes_no_turn_of_a_crash_loop_for_ready(apply, images, builtin):
    """Reconcilers and pools see the workload and not its pods, so they depend on the times that Kubernetes writes."""
    kinds = {"Deployment": builtin("deployments", "apps/v1"), "StatefulSet": builtin("statefulsets", "apps/v1")}
    kinds |= {"DaemonSet": builtin("daemonsets", "apps/v1"), "Pod": builtin("pods")}
    brief = {kind: pod(kind.lower(), container(images.base, "sleep 5; exit 1")) for kind in kinds}
    apply(brief.pop("Pod"), *(workload(kind, each) for kind, each in brief.items()))
    rule, turns = UptimeRule(10), {kind: set() for kind in kinds}

    def each_has_had_two_turns():
        for kind, objects in kinds.items():
            if assess(body := objects.get(kind.lower())).state == "ready":
                rule.now = time.time()
                if rule.check_alone(ObjectView(body)) is None:
                    pytest.fail(f"It passes as ready: {body}")
                turns[kind].add(body["metadata"]["resourceVersion"])
        return all(len(each) >= 2 for each in turns.values())

    eventually(each_has_had_two_turns, 180)


def test_a_broken_rollout_fails_and_its_rollback_succeeds(apply, wait, kubectl, images, builtin, namespace):
    def web(image, **spec):
        return workload("Deployment", pod("web", container(image, **probe("true"))), **spec)

    apply(web(images.base))
    assert_ends(wait("deployment/web"), 0)
    apply(web(ABSENT_IMAGE, progressDeadlineSeconds=10))
    assert_ends(wait("deployment/web", "--quiet"), 1, ": ProgressDeadlineExceeded: ", ABSENT_IMAGE)
    kubectl("rollout", "undo", "-n", namespace, "deployment/web")
    assert_ends(wait("deployment/web", "--grace", "0s"), 0)
    staying = [each for each in builtin("pods").list() if "deletionTimestamp" not in each["metadata"]]
    assert [each["spec"]["containers"][0]["image"] for each in staying] == [images.base]
