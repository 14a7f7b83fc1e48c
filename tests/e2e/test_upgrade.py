"""From the last release's chart and image to today's, with claims bound and a playbook in flight."""

import pytest

from tests.e2e.sandboxes import Sandboxes, runner_rights, until
from tests.support.kinds import CRDS, served_kind
from tests.support.lifecycle import condition, name_of


def test_an_upgrade_loses_and_repeats_nothing(install_chart, released_chart, images, api, namespace, kubectl, helm):
    if ":" in api.get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]:
        pytest.skip("The last release does not work where IPv6 is the first family.")
    secrets = served_kind(api, "v1", "secrets", namespace)
    values = {
        "pools": {"rights": [{"apiGroups": [""], "resources": ["secrets"], "namespaces": [namespace]}]},
        "runners": {"default": {"maxReplicas": 2, "rights": runner_rights(namespace)}},
    }
    image = images.full  # It is built now, and not while a playbook waits.
    release = install_chart(values, images.release, released_chart)
    sandboxes, claims = Sandboxes(api, release, namespace), release.kind("ResourceClaim").within(namespace)
    handles, pools = release.kind("ResourceHandle"), release.kind("ResourcePool")
    sandboxes.pool(1)
    pool_logins(release, namespace)

    def until_warm():
        """Wait until each pool has one free handle, which is ready."""

        def is_warm():
            free = [each for each in handles.list() if "resourceClaim" not in each["spec"]]
            return [each["status"]["ready"] for each in free] == [True, True]

        until(is_warm)

    def claim(name, provider, **parameters):
        """Create a claim, and return the name of its resource."""
        claims.create(name, {"provider": {"name": provider, "parameterValues": parameters}})
        return until(lambda: name_of(claims.get(name)["status"]["resources"][0]["state"]))

    def until_ready(*names):
        until(lambda: all(is_ready(claims.get(name)) for name in names))

    def stored():
        """What must stay as it is, by kind and name."""
        facts = {
            claims: lambda it: it["status"]["resourceHandle"],
            handles: lambda it: (it["spec"].get("resourceClaim"), it["spec"]["resources"]),
            sandboxes.subjects: lambda it: (it["spec"], it["metadata"]["generation"]),
            release.kind("AnarchyAction"): lambda it: it["spec"],
            sandboxes.runs: lambda it: it["spec"],
            secrets: lambda it: it["data"],
        }
        return {
            (kind.kind, name_of(each)): (each["metadata"]["uid"], fact(each))
            for kind, fact in facts.items()
            for each in kind.list()
        }

    until_warm()
    claim("login", "login"), claim("sandbox", "sandbox")
    until_ready("login", "sandbox")
    busy = claim("busy", "sandbox", gated=True)
    old_pod = sandboxes.until_at_gate(busy)
    assert old_pod["spec"]["containers"][0]["image"] == images.release
    until_warm()
    subjects = [name_of(each) for each in sandboxes.subjects.list()]
    for subject in set(subjects) - {busy}:
        sandboxes.until_provisioned(subject)
    before, summaries = stored(), [claims.get(name)["status"]["summary"] for name in ("login", "sandbox")]
    assert (len(subjects), len({each["data"]["password"] for each in secrets.list()})) == (3, 2)

    release.upgrade(values, image)
    until(lambda: only_the_busy_pod_is_old(sandboxes.pods.list(), old_pod, image))
    until_leading(api, release, sandboxes.pods)
    until_ready("login", "sandbox")
    assert not is_ready(claims.get("busy"))
    assert stored() == before

    # The last release's runner reports to today's operator, and is then retired.
    sandboxes.open_gate(busy)
    status = sandboxes.until_provisioned(busy)
    assert (status["runnerPod"]["name"], status.get("failures")) == (name_of(old_pod), None)
    until_ready("busy")
    sandboxes.until_gone(old_pod)

    # Today's operator hands out what the last release warmed, and today's runners refill the pool.
    assert ("Secret", claim("later-login", "login")) in before
    assert claim("later-sandbox", "sandbox") in subjects
    until_ready("later-login", "later-sandbox")
    until_warm()
    after = stored()
    changed = {kind for kind, name in before if after[kind, name] != before[kind, name] and name != busy}
    assert changed == {"ResourceHandle"}
    assert [claims.get(name)["status"]["summary"] for name in ("login", "sandbox")] == summaries
    subjects = [name_of(each) for each in sandboxes.subjects.list()]
    assert sandboxes.effects() == {(subject, "provision"): 1 for subject in subjects}

    # These are the manual's steps. Each waits for its objects to go, so a stuck finalizer fails it.
    def delete_all(kind):
        kubectl("delete", f"{kind.plural}.{kind.group}", "--all", "--namespace", kind.namespace, "--timeout=4m")

    delete_all(pools)
    delete_all(claims)
    until(lambda: not (handles.list() or sandboxes.subjects.list() or secrets.list()))
    assert sandboxes.effects() == {(subject, step): 1 for subject in subjects for step in ("provision", "destroy")}
    for kind in ("AnarchyAction", "AnarchyRun", "AnarchyGovernor", "AnarchyRunner"):
        delete_all(release.kind(kind))
    helm("uninstall", release.name, "--namespace", release.namespace)
    own = f"app.kubernetes.io/part-of=tidewheel,app.kubernetes.io/instance={release.name}"
    kubectl("delete", "crds", "--selector", own, "--timeout=4m")
    assert [name for name in map(name_of, api.list(CRDS)) if release.namespace in name] == []
    kubectl("delete", "namespace", release.namespace, "--timeout=4m")


def pool_logins(release, namespace):
    """Create a pool of Secrets, each with a random password."""
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login-{{ guid }}", "namespace": namespace}}
    provider = {
        "template": {"enable": True},
        "override": secret | {"data": {"password": "{{ '[a-z]{24}' | strgen }}"}},
        "readinessCheck": "true",
        "statusSummaryTemplate": {"login": "{{ resources[0].state.metadata.name }}"},
    }
    release.kind("ResourceProvider").create("login", provider)
    release.kind("ResourcePool").create("login", {"minAvailable": 1, "provider": {"name": "login"}})


def is_ready(claim):
    return condition(claim, "Ready")["status"] == "True"


def only_the_busy_pod_is_old(pods, busy, image):
    return [name_of(pod) for pod in pods if pod["spec"]["containers"][0]["image"] != image] == [name_of(busy)]


def until_leading(api, release, pods):
    """Wait until one of the present pods holds each Lease."""
    leases = served_kind(api, "coordination.k8s.io/v1", "leases", release.namespace)

    def is_led():
        names = tuple(map(name_of, pods.list()))
        held = (leases.get(f"{release.name}-{part}")["spec"] for part in ("pools", "lifecycle"))
        return all(each["holderIdentity"].startswith(names) for each in held)

    until(is_led)
