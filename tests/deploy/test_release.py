"""The chart under real Helm, and the operators under the chart's permissions."""

import re
import shutil
from contextlib import contextmanager
from dataclasses import replace

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support import Api, ApiError, eventually
from tests.support.charts import CHART, IMAGE, RBAC, ROOT, queries

HANDLERS = str(ROOT / "examples/lifecycle/handlers.py")
CONFIG_MAPS = {"apiGroups": [""], "resources": ["configmaps"]}
OUTPUTS = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "create", "patch", "delete"]}
FROM_PROMETHEUS = {"namespace", "job", "pod"}


def test_a_release_from_its_install_to_its_uninstall(release, cluster, api, proxy, namespace, builtin, tmp_path):
    """One test, since every step needs those before it and an install takes seconds."""
    values = {
        "pools": {"rights": [each | {"namespaces": [namespace]} for each in (CONFIG_MAPS, OUTPUTS)]},
        "runners": {"default": {"args": [HANDLERS], "maxReplicas": 2}},
    }
    first = {**values, "runners": {**values["runners"], "dropped": {"minReplicas": 0}}}
    assert f"--clusterrole={release.name}-claimant" in release.apply("install", older_chart(tmp_path), **first)
    pools, lifecycle = release.run_operator("pools"), release.run_operator("lifecycle")
    url = lifecycle.said(r"API listens on .*?(http\S+:\d+)\s")
    runners, schema = release.kind("AnarchyRunner"), f"anarchyrunners.{release.lifecycle}"
    eventually(lambda: release.runner_pods() and runners.get("dropped"))
    uid = runners.get("default")["metadata"]["uid"]
    assert "scaleDownDelay" not in str(release.crds()[schema]["spec"])

    release.apply("upgrade", CHART, image=IMAGE | {"tag": "next"}, **values)
    assert "scaleDownDelay" in str(release.crds()[schema]["spec"])
    eventually(lambda: [each["metadata"]["uid"] for each in runners.list()] == [uid])
    pod = eventually(lambda: next(filter(is_of_the_next_image, release.runner_pods()), None))
    check_is_confined(pod)
    release.run(pod, ANARCHY_URL=url, RUNNER_DIR=str(tmp_path / "runner"), HOME=str(tmp_path))

    builtin("serviceaccounts").create("claimant")
    bind(api, namespace, "claimant", f"{release.name}-claimant")
    with Api(cluster.kubeconfig, token=release.token("claimant", namespace)) as claimant:
        take_a_claim_through_its_life(release, claimant, builtin("configmaps"))
    assert urllib3.request("POST", f"{url}/action/none", json={}).status == 404
    check_permissions(release, api, namespace)
    with a_claim_waiting(release):
        eventually(
            lambda: {"provider": "limited", "claim_namespace": release.home} in scrape(pools)["tidewheel_claims_bound"]
        )
        eventually(lambda: scrape(pools)["tidewheel_claims_waiting"])
        check_metrics({"tidewheel-pools": scrape(pools), "tidewheel-lifecycle": scrape(lifecycle)})
    assert proxy.requests(watch=True)
    assert [(each.method, each.path) for each in proxy.requests() if each.status in (401, 403)] == []
    assert re.findall(r".*(?:Traceback|No namespace was given).*", pools.log() + lifecycle.log()) == []

    # The worst case: the operators are gone before they can see any deletion.
    release.stop()
    crds = release.crds().keys()
    release.helm("uninstall", release.name)
    # The garbage collector looks for new kinds when it starts, and then only twice a minute.
    cluster.controller_manager.restart()
    eventually(lambda: not (runners.list() or release.runner_pods() or release.deployments.list()), 90)
    assert release.crds().keys() == crds
    release.apply("install", CHART, **values)
    assert release.kind("ResourceProvider").get("sandbox")


def older_chart(folder):
    chart = shutil.copytree(CHART, folder / "chart")
    file = chart / "generated/lifecycle.yaml"
    file.write_text(file.read_text().replace("scaleDownDelay", "formerField"))
    return chart


def is_of_the_next_image(pod):
    return pod["spec"]["containers"][0]["image"].endswith(":next")


def check_is_confined(pod):
    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert {each["mountPath"] for each in container["volumeMounts"]} == {env["RUNNER_DIR"], env["HOME"]}
    assert all("emptyDir" in each for each in pod["spec"]["volumes"])


def bind(api, namespace, account, role):
    binding = {
        "metadata": {"name": account},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    api.create(f"/apis/{RBAC}/v1/namespaces/{namespace}/rolebindings", binding)


def take_a_claim_through_its_life(release, claimant, maps):
    """The claim is for a subject in the operators' namespace, and a ConfigMap in its own."""
    release.secrets.create("settings", stringData={"domain": "example.com"})
    governor = {
        "varSecrets": [{"name": "settings"}],
        "subjectEventHandlers": {"create": {"function": "on_create"}, "delete": {"function": "destroy"}},
        "actions": {"provision": {"function": "provision"}, "stop": {"function": "stop"}},
    }
    release.kind("AnarchyGovernor").create("sandbox", governor)
    subjects, providers, pools = map(release.kind, ("AnarchySubject", "ResourceProvider", "ResourcePool"))
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note", "namespace": maps.namespace}}
    providers.create("note", {"override": note, "resourceRequiresClaim": True, "readinessCheck": "true"})
    subject = {"apiVersion": subjects.api_version, "kind": subjects.kind, "metadata": {"namespace": release.home}}
    provider = {
        "override": subject | {"spec": {"governor": "sandbox"}},
        "readinessCheck": "status is defined and status.address is defined",
        "linkedResourceProviders": [{"name": "note"}],
        "statusSummaryTemplate": {"KEY": {"secretKeyRef": {"name": "shared", "key": "key"}}},
    }
    providers.create("sandbox", provider)
    pools.create("warm", {"minAvailable": 0, "provider": {"name": "sandbox"}})
    release.kind("ResourcePoolScaling").create("once", {"count": 1, "resourcePool": {"name": "warm"}})
    eventually(lambda: subjects.list()[0]["status"]["address"].endswith(".example.com"))
    if maps.api.version() >= (1, 30):  # The first with admission policies.
        # The API server looks for the kind that a policy names only twice a minute.
        eventually(lambda: "Delete them first" in refusal_to_delete_home(release), 60)

    claims = replace(release.kind("ResourceClaim"), api=claimant, namespace=maps.namespace)
    secrets = release.secrets.within(maps.namespace)
    secrets.create("shared", stringData={"key": "value"})
    claims.create("mine", {"provider": {"name": "sandbox"}, "copyOutputs": True})
    outputs = eventually(lambda: "key" in (shown := claims.get("mine")["status"]["outputs"]) and shown)
    assert outputs["key"] in replace(secrets, api=claimant).get(outputs["secretName"])["data"]
    eventually(lambda: maps.get("note") and claims.get("mine")["status"]["ready"])
    claims.delete("mine")
    eventually(lambda: not (claims.list() or maps.get("note") or subjects.list() or secrets.get(outputs["secretName"])))
    eventually(lambda: not refusal_to_delete_home(release))


@contextmanager
def a_claim_waiting(release):
    claims = release.kind("ResourceClaim")
    release.kind("ResourceProvider").create("limited", {"limits": {"total": 1}})
    for name in ("first", "second"):
        claims.create(name, {"provider": {"name": "limited"}})
    yield
    for name in ("second", "first"):
        claims.delete(name)
    eventually(lambda: not (claims.list() or release.kind("ResourceHandle").list()))


def refusal_to_delete_home(release):
    try:
        release.pods.api.delete(f"/api/v1/namespaces/{release.home}", {"dryRun": ["All"]})
    except ApiError as error:
        return str(error)
    return ""


def check_permissions(release, api, team):
    home, name = release.home, release.name
    for role in ("admin", "edit"):
        bind(api, team, role, role)
    pools, lifecycle, runner = (f"{home}:{name}-{each}" for each in ("pools", "lifecycle", "runner-default"))
    claimant, admin, editor = (f"{team}:{each}" for each in ("claimant", "admin", "edit"))
    claims, subjects = f"resourceclaims.{release.pools}", f"anarchysubjects.{release.lifecycle}"

    def may(account, verb, what, namespace):
        what, _, subresource = what.partition("/")
        resource, _, group = what.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace}
        spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": asked}
        return api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"]["allowed"]

    allowed = [
        (admin, "create", claims, team),
        (editor, "list", claims, team),
        (lifecycle, "create", "routes.route.openshift.io", home),
    ]
    eventually(lambda: all(may(*each) for each in allowed))
    forbidden = [
        (pools, "get", "secrets", home),
        (pools, "create", "pods", home),
        (pools, "create", "configmaps", "default"),
        (pools, "create", subjects, team),
        (pools, "create", f"resourceproviders.{release.pools}", home),
        (lifecycle, "get", "secrets", team),
        (lifecycle, "create", "pods", team),
        (lifecycle, "create", "routes.route.openshift.io", team),
        (lifecycle, "create", f"anarchygovernors.{release.lifecycle}", home),
        (runner, "get", "secrets", home),
        (runner, "get", subjects, home),
        (claimant, "get", "secrets", team),
        (claimant, "list", "secrets", team),
        (claimant, "get", "secrets", home),
        (claimant, "create", claims, "default"),
        (claimant, "patch", f"{claims}/status", team),
        (admin, "patch", f"{claims}/status", team),
        (editor, "create", claims, team),
    ]
    assert [each for each in forbidden if may(*each)] == []


def scrape(operator):
    """The labels of each metric's series, after a look at the probes."""
    base = "http://127.0.0.1:" + operator.said(r"/readyz on port (\d+)")
    assert [urllib3.request("GET", f"{base}/{path}").status for path in ("healthz", "readyz")] == [200, 200]
    series = {}
    for family in text_string_to_metric_families(urllib3.request("GET", f"{base}/metrics").data.decode()):
        for sample in family.samples:
            series.setdefault(sample.name, []).append(sample.labels)
    return series


def check_metrics(served):
    """Every metric of the alerts and the dashboard is served by each job that is asked for it, with those labels."""
    for query in queries():
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        assert selectors, query
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", query))))
        for metric, text in selectors:
            matchers = dict(re.findall(r'(\w+)=~?"(.*?)"', text))
            if matchers["job"] == "tidewheel-environments":
                # That operator does not run here, so it may be asked only for what every operator serves.
                matchers["job"] = ".+"
            jobs = [job for job in served if re.fullmatch(matchers["job"], job)]
            assert jobs, query
            for job in jobs:
                assert metric in served[job], f"{job} does not serve {metric}."
                assert (grouped | matchers.keys()) - FROM_PROMETHEUS <= served[job][metric][0].keys(), query
                for label in matchers.keys() & {"state", "stage"}:
                    assert set(matchers[label].split("|")) <= {each[label] for each in served[job][metric]}, query
