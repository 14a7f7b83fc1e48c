"""Pools of charts and manifests on the real API server, with real Helm and simulated nodes.

A copy takes seconds to make and to remove, so each test follows a few copies through many steps.
"""

import base64
import json
import subprocess
import sys

import pytest

import tidewheel as tw
from tests.environments.sources import SHOP, body, chart, crd, job, workload, write
from tests.support import ApiError, eventually
from tests.support.charts import RBAC
from tidewheel.environments.source.served import CRD
from tidewheel.helpers import dig, find_condition

GENERATED = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 20 }}}\n"


def summary_of(tidewheel, site, name, *flags, code=0):
    """Claim a copy that stays, as a claimant, and return its summary with the secret values."""
    printed = tidewheel(
        "claim", name, *site.as_claimant, "--timeout=2m", "-o", "json", *flags, code=code, stream="stdout"
    )
    return json.loads(printed)


def client_of(site, summary, folder):
    text = tw.SyncClient(kubeconfig=site.cluster.kubeconfig).kubeconfig(**summary["kubeconfig"])
    (path := folder / summary["namespace"]).write_text(text)
    return tw.SyncClient(kubeconfig=path)


def is_refused(request):
    try:
        request()
    except (tw.Forbidden, tw.Unauthorized):
        return True
    return False


def test_a_chart_from_its_pool_s_creation_to_its_deletion(site, name, namespace, tidewheel, tmp_path):
    create = ["pool", "create", name, "--helm", SHOP / "chart", "--values", SHOP / "ci.yaml", "--isolate"]
    create += ["--parameter=greeting=greeting", "--quota=pods=9", f"--export=WEB=service/{name}-web:http"]
    create += [f"--export=PGPASSWORD=secret/{name}-db:password", "--pod-security=restricted"]
    assert "It is ready" in tidewheel(*create)
    (warm,) = site.copies(name)
    assert site.kind("jobs", warm, "batch/v1").get(f"{name}-schema")["status"]["succeeded"] == 1
    assert "is unchanged" in tidewheel(*create)

    # A claim with a parameter takes the warm copy, which is upgraded and keeps its password.
    password = base64.b64decode(site.kind("secrets", warm).get(f"{name}-db")["data"]["password"]).decode()
    pods = site.kind("pods", warm)
    (old_pod,) = pods.list(labelSelector=f"app={name}-web")
    first = summary_of(tidewheel, site, name, "--name=first", "-p", "greeting=Hi")
    assert (first["namespace"], first["PGPASSWORD"], first["WEB"]) == (warm, password, f"{name}-web.{warm}.svc:8000")
    assert first["services"] == {f"{name}-{each}": f"{name}-{each}.{warm}.svc" for each in ("db", "web")}
    copy = client_of(site, first, tmp_path)
    assert copy.get("v1/ConfigMap", f"{name}-web")["data"] == {"index.html": f"Hi from {warm}"}
    running = [each["metadata"] for each in pods.list(labelSelector=f"app={name}-web")]
    assert [each["uid"] == old_pod["metadata"]["uid"] for each in running if "deletionTimestamp" not in each] == [False]
    assert copy.get("v1/ResourceQuota", "tidewheel")["spec"]["hard"] == {"pods": "9"}
    (rule,) = copy.get("networking.k8s.io/v1/NetworkPolicy", "tidewheel-isolation")["spec"]["ingress"]
    assert [next(iter(each["namespaceSelector"]["matchLabels"].values())) for each in rule["from"]] == [warm, namespace]

    # Its credentials reach nothing else, and cannot lift its restrictions.
    assert is_refused(lambda: copy.list("v1/Secret", namespace=namespace))
    assert is_refused(lambda: copy.patch("v1/Namespace", warm, {"metadata": {"labels": None}}))
    assert is_refused(lambda: copy.delete("v1/ResourceQuota", "tidewheel"))
    assert is_refused(lambda: copy.create_token(f"{warm}-installer", namespace=site.home))
    on_host = body("Pod", "root", spec={"hostPID": True, "containers": [{"name": "main", "image": "any"}]})
    assert is_refused(lambda: copy.create(on_host))
    shown = [site.claims(namespace).get("first"), site.environments.list(), site.kind("events").list(), site.log()]
    assert [each for each in (password, first["kubeconfig"]["token"]) if each in str(shown)] == []

    for parameter, words in (("colour=red", "No such parameter colour"), ('greeting=a"\nb: {{ c }}', "schema valid")):
        assert words in tidewheel("claim", name, *site.as_claimant, "-p", parameter, code=1)

    # An update replaces the spare without a gap, and leaves the claimed copy as it is.
    spares = lambda: [key for key, each in site.copies(name).items() if "claimName" not in each["spec"]]  # noqa: E731
    (outdated,) = eventually(lambda: site.copies(name)[spares()[0]]["status"]["phase"] == "Running" and spares(), 90)
    newer = write(tmp_path / "newer.yaml", {"greeting": "Welcome"})
    assert "is updated" in tidewheel(*create, "--values", newer)
    (fresh,) = eventually(lambda: outdated not in spares() and spares())
    assert site.kind("configmaps", fresh).get(f"{name}-web")["data"] == {"index.html": f"Welcome from {fresh}"}
    assert copy.get("v1/ConfigMap", f"{name}-web")["data"] == {"index.html": f"Hi from {warm}"}
    assert base64.b64encode(password.encode()).decode() not in str(site.kind("secrets", fresh).get(f"{name}-db"))
    assert tidewheel("pool", "list").split(name)[1].split()[:4] == ["chart", "1/1", "1", "Ready"]

    # Deleting the pool, even in the foreground, leaves the claimed copy, whose claim can still be renewed.
    site.api.delete(site.classes.path(name), {"propagationPolicy": "Foreground"})
    assert f"{namespace}/first" in tidewheel("pool", "delete", name)
    eventually(lambda: list(site.copies(name)) == [warm])
    assert "is being deleted" in tidewheel(*create, code=2)
    site.claims(namespace).patch("first", {"spec": {"lifespan": {"end": (end := "2099-01-01T00:00:00Z")}}})
    eventually(lambda: site.claims(namespace).get("first")["status"]["lifespan"]["end"] == end)
    assert "takes no new claims" in tidewheel("claim", name, *site.as_claimant, code=1)

    # A namespace that sticks is reported with what holds it, and the credentials end before it does.
    held = site.kind("configmaps", warm)
    held.patch(f"{name}-web", {"metadata": {"finalizers": ["example.com/held"]}})
    tidewheel("release", "first", *site.as_claimant)
    eventually(lambda: is_refused(lambda: copy.list("v1/ConfigMap")))
    eventually(lambda: "example.com/held" in find_condition(site.environments.get(warm), "Ready")["message"], 60)
    assert f"The namespace {warm} has been Terminating" in tidewheel("pool", "list")
    held.patch(f"{name}-web", {"metadata": {"finalizers": None}})
    eventually(lambda: name not in str([site.environments.list(), site.classes.list()]), 90)
    eventually(lambda: name not in str([site.kind(each).list() for each in ("namespaces", "serviceaccounts")]))
    eventually(lambda: [each for each in site.kind("secrets").list() if name in each["metadata"]["name"]] == [])
    assert site.kind("resourceproviders", site.home, f"{site.domain}/v1").get(name) is None


def test_manifests_are_moved_to_the_copy_and_sleep_and_are_reused(site, name, namespace, tidewheel, tmp_path):
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": "prod"}]
    write(
        tmp_path / "app/all.yaml",
        workload(namespace="prod", replicas=2),
        workload("db", "StatefulSet", **policy),
        job("migrate"),
        body("ClusterRole", name, f"{RBAC}/v1", rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]),
        body("ClusterRoleBinding", "of-$(TIDEWHEEL_NAMESPACE)", f"{RBAC}/v1", roleRef=role, subjects=subjects),
    )
    write(tmp_path / "app/kustomization.yaml", {"resources": ["all.yaml"]})
    create = ["pool", "create", name, "-k", tmp_path / "app", "--size=0", "--parameter=tag=image:example.com:5000/web"]
    assert f"ClusterRole {name} is cluster-scoped" in tidewheel(*create, code=2)
    assert site.classes.get(name) is None
    tidewheel(*create, "--allow-cluster-scoped=ClusterRole", "--allow-cluster-scoped=ClusterRoleBinding")

    reuse, printing = (
        ("--name=pr-1", "--reuse"),
        ("kubectl", "get", "deployment/web", "-o=jsonpath={.metadata.namespace}"),
    )
    command = [sys.executable, "-m", "tidewheel", "claim", name, *site.as_claimant, *reuse, "--", *printing]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    (copy,) = site.copies(name)
    assert printed == copy
    deployments, sets = (site.kind(each, copy, "apps/v1") for each in ("deployments", "statefulsets"))
    jobs, bindings = site.kind("jobs", copy, "batch/v1"), site.kind("clusterrolebindings", None, f"{RBAC}/v1")
    assert deployments.get("web")["status"]["availableReplicas"] == 2
    assert [each["namespace"] for each in bindings.get(f"of-{copy}")["subjects"]] == [copy]

    tidewheel("sleep", "pr-1", *site.as_claimant)
    assert (deployments.get("web")["spec"]["replicas"], sets.get("db")["spec"]["replicas"]) == (0, 0)
    assert sets.get("db")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Retain"
    assert find_condition(site.claims(namespace).get("pr-1"), "Ready")["status"] == "False"

    # The next push wakes it and changes its tag. A Job cannot be changed, so it runs again.
    assert summary_of(tidewheel, site, name, *reuse, "-p", "tag=2")["namespace"] == copy
    for found in (deployments.get("web"), jobs.get("migrate")):
        assert found["spec"]["template"]["spec"]["containers"][0]["image"] == "example.com:5000/web:2"
    assert (deployments.get("web")["status"]["updatedReplicas"], jobs.get("migrate")["status"]["succeeded"]) == (2, 1)
    assert sets.get("db")["status"]["readyReplicas"] == 1
    assert sets.get("db")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"

    # Ready lasts only as long as its workloads do.
    sets.delete("db")
    eventually(lambda: "db has been deleted" in find_condition(site.claims(namespace).get("pr-1"), "Ready")["message"])

    site.claims(namespace).patch("pr-1", {"spec": {"lifespan": {"end": "2000-01-01T00:00:00Z"}}})
    eventually(lambda: site.kind("namespaces").get(copy) is None, 90)
    eventually(lambda: not bindings.get(f"of-{copy}") and not site.kind("clusterroles", None, f"{RBAC}/v1").get(name))


def test_a_copy_that_fails_says_why_and_is_retried_with_a_back_off(site, name, tidewheel, tmp_path):
    secret = body("Secret", "db", stringData={"password": "the-password"})
    source = write(tmp_path / "app.yaml", secret, job("the-password-job", "fail"))
    printed = tidewheel("pool", "create", name, "-f", source, code=1)
    assert "job.batch/[redacted]-job" in printed
    assert "the-password" not in printed
    pools = site.kind("resourcepools", site.home, f"{site.domain}/v1")
    eventually(lambda: find_condition(pools.get(name), "BackingOff")["status"] == "True", 60)
    assert len(site.copies(name)) <= 1
    assert find_condition(site.classes.get(name), "Stalled")["reason"] == "CopyFailed"

    # A class that did not come through `pool create` gets the same checks, and the pool stays as it was.
    site.classes.patch(name, {"spec": {"manifests": [body("PriorityClass", name, "scheduling.k8s.io/v1", value=1)]}})
    eventually(lambda: find_condition(site.classes.get(name), "Stalled")["reason"] == "InvalidClass")
    assert f"PriorityClass {name} is cluster-scoped" in tidewheel("pool", "list")
    with pytest.raises(ApiError, match="does not begin with 'kube'"):
        site.classes.create("kube-system", {"manifests": [secret]})

    site.classes.patch(name, {"spec": {"manifests": [secret], "sleep": {"after": "1s"}}})
    eventually(lambda: find_condition(site.classes.get(name), "Ready")["status"] == "True", 60)
    claims = site.claims(site.home)
    claims.create(name, {"provider": {"name": name}})
    eventually(lambda: "It is asleep" in find_condition(claims.get(name), "Ready")["message"], 60)
    claims.delete(name)


def test_no_upgrade_or_crash_gives_a_copy_a_password_that_its_data_lacks(site, name, namespace, tidewheel, tmp_path):
    """The chart generates its password without `lookup`, and its hook waits until the test lets it run."""
    hook = job("hook")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "post-install"}
    hook["spec"]["suspend"] = True
    settings = body("ConfigMap", "settings", data={"tag": "{{ .Values.tag }}"})
    role = body("ClusterRole", "of-{{ .Release.Namespace }}", f"{RBAC}/v1")
    farewell = body("ConfigMap", "farewell")
    farewell["metadata"] |= {"annotations": {"helm.sh/hook": "pre-delete"}, "finalizers": ["example.com/seen"]}
    note = body("Note", "first", f"new.{name}.example.com/v1")
    source = chart(tmp_path / "chart", GENERATED, hook, settings, role, farewell, note, tag="1")
    definitions = site.kind("customresourcedefinitions", None, "apiextensions.k8s.io/v1")
    theirs = site.api.create(definitions.path(), crd(f"old.{name}.example.com", description="The cluster's own."))
    write(source / "crds/all.yaml", crd(f"old.{name}.example.com"), crd(f"new.{name}.example.com"))
    flags = ["--parameter=tag=tag", "--export=PASSWORD=secret/db:password", "--allow-cluster-scoped=ClusterRole"]
    tidewheel("pool", "create", name, "--helm", source, *flags, f"--allow-cluster-scoped={CRD}", "--no-wait")
    (copy,) = eventually(lambda: site.copies(name))
    jobs, seen = site.kind("jobs", copy, "batch/v1"), []

    def next_hook():
        seen.append(eventually(lambda: (uid := dig(jobs.get("hook"), "metadata", "uid")) not in seen and uid, 90))

    next_hook()
    with site.killed("environments"):
        assert site.environments.get(copy)["status"]["phase"] == "Installing"
    next_hook()
    jobs.patch("hook", {"spec": {"suspend": False}})
    eventually(lambda: site.environments.get(copy)["status"]["phase"] == "Running", 60)

    # Nobody has had this copy yet, so it is installed anew with the claim's value.
    claims = site.claims(namespace)
    claims.create("mine", {"provider": {"name": name, "parameterValues": {"tag": "2"}}})
    next_hook()
    site.classes.patch(name, {"spec": {"size": 0}})
    jobs.patch("hook", {"spec": {"suspend": False}})
    eventually(lambda: find_condition(claims.get("mine"), "Ready")["status"] == "True", 60)
    maps, secrets = site.kind("configmaps", copy), site.kind("secrets", copy)
    password = secrets.get("db")["data"]["password"]
    reference = claims.get("mine")["status"]["summary"]["PASSWORD"]["secretKeyRef"]
    assert site.kind("secrets", namespace).get(reference["name"])["data"]["PASSWORD"] == password
    assert maps.get("settings")["data"] == {"tag": "2"}

    # Now it may hold data, so the upgrade is refused, and nothing changes.
    claims.patch("mine", {"spec": {"provider": {"parameterValues": {"tag": "3"}}}})
    eventually(lambda: "generated values in the Secret db" in find_condition(claims.get("mine"), "Stalled")["message"])
    assert (maps.get("settings")["data"], secrets.get("db")["data"]["password"]) == ({"tag": "2"}, password)
    claims.patch("mine", {"spec": {"provider": {"parameterValues": {"tag": "2"}}}})
    eventually(lambda: find_condition(claims.get("mine"), "Ready")["status"] == "True")

    claims.delete("mine")
    eventually(lambda: dig(maps.get("farewell"), "metadata", "deletionTimestamp"), 60)
    maps.patch("farewell", {"metadata": {"finalizers": None}})
    roles = site.kind("clusterroles", None, f"{RBAC}/v1")
    eventually(lambda: not site.environments.get(copy) and copy not in str(roles.list()), 90)

    # A chart's CRD is created if it is absent, and is never changed or deleted.
    assert definitions.get(theirs["metadata"]["name"])["spec"] == theirs["spec"]
    for each in ("old", "new"):
        assert definitions.get(f"notes.{each}.{name}.example.com")
        definitions.delete(f"notes.{each}.{name}.example.com")
