"""The commune operator, and the operator that it installs, each with only the permissions that it was given."""

from tests.support import Kind, eventually
from tests.support.charts import CHART, RBAC
from tests.support.kinds import served_kind
from tests.support.lifecycle import condition, name_of

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def test_a_commune_gets_an_installation_which_lasts_as_long_as_its_subjects(release, api, make_namespace):
    off = {"enabled": False}
    release.apply("install", CHART, pools=off, lifecycle=off, communes={"enabled": True, "replicas": 1})
    operator, team = release.run_operator("communes"), make_namespace(labels=RESTRICTED)
    communes, runners, governors, subjects = (
        release.kind(f"Anarchy{kind}").within(team) for kind in ("Commune", "Runner", "Governor", "Subject")
    )
    deployments, pods = release.deployments.within(team), release.pods.within(team)

    def until_reason(name, reason):
        return eventually(lambda: condition(communes.get(name), "Ready")["reason"] == reason and communes.get(name), 60)

    # It begins as Anarchy would have left it, and with a fault, so that the operator leaves that as it is.
    commune = communes.create("labs", {"runners": {"Not/One": {}}, "envVars": {"A": "b"}}, envVars={"A": "b"})
    until_reason("labs", "InvalidSpec")
    owner = {key: commune[key] for key in ("apiVersion", "kind")} | {"name": "labs", "uid": commune["metadata"]["uid"]}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "anarchy"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    owned, services = {"ownerReferences": [owner | {"controller": True}]}, served_kind(api, "v1", "services", team)
    deployments.create("anarchy", spec, metadata=owned)
    services.create("anarchy", {"selector": {"a": "b"}, "ports": [{"name": "api", "port": 5000}]}, metadata=owned)
    runners.create("big", {"podTemplate": template}, finalizers=[release.lifecycle], metadata=owned)
    deployments.create("unrelated", spec)
    inherited = [{"kind": "Deployment", "name": name} for name in ("anarchy", "unrelated")]
    communes.patch("labs", {"status": {"resources": inherited}}, "status")
    communes.patch("labs", {"spec": {"runners": None}})

    listed = until_reason("labs", "ChildNotReady")["status"]["resources"]
    assert [f"{each['kind']} {each['name']}" for each in listed] == [
        "ServiceAccount tidewheel-lifecycle",
        *(f"{kind} tidewheel-lifecycle.{team}" for kind in ("Role", "RoleBinding")),
        "Service anarchy",
        "ServiceAccount anarchy-runner-default",
        "Deployment tidewheel-lifecycle",
        "AnarchyRunner default",
    ]
    for each in listed:
        child = served_kind(api, each["apiVersion"], f"{each['kind'].lower()}s", team).get(each["name"])["metadata"]
        assert (child["uid"], child["ownerReferences"][0]["uid"]) == (each["uid"], owner["uid"])
    assert [name_of(each) for each in deployments.list()] == ["tidewheel-lifecycle", "unrelated"]
    selected = deployments.get("tidewheel-lifecycle")["spec"]["selector"]["matchLabels"]
    assert services.get("anarchy")["spec"]["selector"] == selected
    assert team not in str(Kind(api, RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding", None).list())
    default = {"minReplicas": 1, "maxReplicas": 10, "runLimit": 100, "consecutiveFailureLimit": 10}
    assert runners.get("default")["spec"].items() >= (default | {"scaleUpThreshold": 20}).items()

    communes.create("second", {})
    until_reason("second", "NotOwned")
    communes.delete("second")
    eventually(lambda: communes.get("second") is None)

    limits = {"limits": {"cpu": 1, "memory": "1Gi"}}
    communes.patch("labs", {"spec": {"runners": {"big": {"resources": limits, "podTemplate": template}}}})
    eventually(lambda: [name_of(each) for each in runners.list()] == ["big"])
    installed = release.run_operator("lifecycle", team)
    (pod,) = eventually(lambda: pods.list(labelSelector=f"{release.lifecycle}/runner=big"), 60)
    (container,) = pod["spec"]["containers"]
    assert container["image"].startswith("registry.example.com/tidewheel:")
    assert (container["resources"]["limits"]["memory"], pod["spec"]["serviceAccountName"]) == (
        "1Gi",
        "anarchy-runner-big",
    )

    governors.create("plain", {})
    subjects.create("db", {"governor": "plain"})
    eventually(lambda: condition(subjects.get("db"), "Ready")["status"] == "True")
    communes.delete("labs")
    assert "AnarchySubject db" in condition(until_reason("labs", "SubjectsRemain"), "Ready")["message"]
    assert not runners.get("big")["metadata"].get("finalizers")
    subjects.delete("db")
    eventually(lambda: communes.get("labs") is None)
    assert "Traceback" not in operator.log() + installed.log()
