"""Applying beside other managers, and beside the server's own defaults and refusals."""

import secrets as random

from tests.reconcilers.operators import (
    child,
    condition_message,
    conditions,
    edit,
    events,
    listing,
    message,
    pod_template,
    ready,
    set_children,
    workload,
    writes,
)
from tests.support import eventually
from tidewheel.objects.managed_fields import contains
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import Record
from tidewheel.reconcilers.children.metadata import RECONCILER, Parent
from tidewheel.typed.kinds import Kind

ROLE = "rbac.authorization.k8s.io/v1/ClusterRole"
WORKLOADS = ("apps/v1/Deployment", "apps/v1/StatefulSet", "apps/v1/DaemonSet")


def writes_to(proxy, plural):
    return [each for each in writes(proxy) if f"/{plural}/" in each.path]


def reconcile_again(widgets, name="w"):
    widgets.patch(name, {"spec": {"unused": random.token_hex(4)}})
    return eventually(lambda: conditions(widgets.get(name)))


def test_aggregated_rules_are_left_to_their_controller(make_kind, builtin, run_operator, proxy, namespace):
    widgets, roles = make_kind(namespaced=False), builtin("clusterroles", "rbac.authorization.k8s.io/v1")
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    roles.create(f"{namespace}-part", labels={namespace: "yes"}, rules=rules)
    selectors = {"clusterRoleSelectors": [{"matchLabels": {namespace: "yes"}}]}
    role = child(ROLE, namespace, aggregationRule=selectors, rules=[])
    operator_source = listing(ROLE).replace('version="v1"', 'version="v1", scope="Cluster"')
    first = run_operator(operator_source, kubeconfig=proxy.kubeconfig)
    set_children(widgets, role)
    eventually(lambda: "rules is left to clusterrole-aggregation" in condition_message(widgets, "FieldsYielded"))
    assert ready(widgets)
    assert first.stop() == 0
    before = len(writes_to(proxy, "clusterroles"))

    run_operator(operator_source, kubeconfig=proxy.kubeconfig)
    reconcile_again(widgets)
    assert len(writes_to(proxy, "clusterroles")) == before <= 3
    set_children(widgets, role | {"metadata": {"name": namespace, "labels": {"new": "label"}}})
    assert "rules" not in writes_to(proxy, "clusterroles")[-1].body
    assert roles.get(namespace)["rules"] == rules


def test_a_controller_that_insists_keeps_its_field_and_a_person_does_not(widgets, builtin, run_operator):
    maps = builtin("configmaps")
    run_operator(listing("v1/ConfigMap"))
    set_children(widgets, child("v1/ConfigMap", data={"a": "ours", "b": "ours"}))
    for manager, times in (("kubectl-edit", 4), ("rival", 3)):
        key = "a" if manager == "rival" else "b"
        for _ in range(times):
            edit(maps, "it", {"data": {key: "theirs"}}, manager)
            eventually(lambda: maps.get("it")["data"] == {"a": "ours", "b": "ours"})
    edit(maps, "it", {"data": {"a": "theirs"}}, "rival")
    eventually(lambda: "data.a is left to rival" in message(widgets))
    assert conditions(widgets.get("w"))["Ready"] == ("False", "ChildNotReady")

    set_children(widgets, child("v1/ConfigMap", data={"a": "ours", "b": "changed"}))
    assert maps.get("it")["data"] == {"a": "theirs", "b": "changed"}
    assert list(set_children(widgets, child("v1/ConfigMap", data={"a": "new", "b": "changed"}))) == ["Ready"]
    assert maps.get("it")["data"] == {"a": "new", "b": "changed"}


def test_edits_that_leave_every_other_value_as_it_was_are_undone(widgets, builtin, run_operator):
    accounts, services = builtin("serviceaccounts"), builtin("services")
    run_operator(listing("v1/ServiceAccount", "v1/Service"))
    account = child("v1/ServiceAccount", automountServiceAccountToken=False)
    set_children(widgets, account, child("v1/Service", spec={"selector": {"app": "it"}, "ports": [{"port": 80}]}))

    # Whoever only removes a field gets no entry in managedFields.
    edit(accounts, "it", {"automountServiceAccountToken": None}, "kubectl-edit")
    eventually(lambda: accounts.get("it").get("automountServiceAccountToken") is False)
    edit(services, "it", {"spec": {"selector": {"added": "yes"}}}, "kubectl-edit")
    eventually(lambda: services.get("it")["spec"]["selector"] == {"app": "it"})


def test_an_edit_that_clears_the_managed_fields_is_undone(widgets, builtin, run_operator):
    maps = builtin("configmaps")
    run_operator(listing("v1/ConfigMap"))
    set_children(widgets, child("v1/ConfigMap", data={"a": "ours"}))
    for value in ("once", "twice"):
        edit(maps, "it", {"metadata": {"managedFields": [{}]}, "data": {"a": value}}, "kubectl-edit")
        eventually(lambda: maps.get("it")["data"] == {"a": "ours"})


def test_a_job_whose_labels_are_all_null_gets_those_of_its_template():
    parent = Parent("it", Kind("example.com/v1", "Widget"), Record("default", "w", "uid", "1", False, b"{}"))
    job = child("batch/v1/Job", spec={"template": {"metadata": {"labels": {"app": "it"}}}})
    job["metadata"]["labels"] = {"team": None}
    assert parent.as_child(job, "default")["metadata"]["labels"] == {"app": "it", RECONCILER: "it"}


def test_replicas_are_never_reset_under_an_autoscaler(widgets, builtin, run_operator):
    deployments = builtin("deployments", "apps/v1")

    def replicas(*children):
        set_children(widgets, *children)
        return deployments.get("it")["spec"]["replicas"]

    run_operator(listing("apps/v1/Deployment"))
    assert replicas(workload(replicas=0, paused=True)) == 0
    assert replicas(workload(paused=True)) == 1
    assert replicas(workload(replicas=3, paused=True)) == 3
    assert replicas(workload(paused=True)) == 3
    assert replicas(workload(replicas=2, paused=True)) == 2

    edit(deployments, "it", {"spec": {"replicas": 7}}, "kube-controller-manager", "scale")
    eventually(lambda: "spec.replicas is left to" in condition_message(widgets, "FieldsYielded"))
    assert replicas(workload(replicas=2, paused=True, minReadySeconds=1)) == 7
    assert replicas(workload(paused=True)) == 7
    assert "FieldsYielded" not in conditions(widgets.get("w"))


def test_what_others_added_stays_when_its_surroundings_are_given_up(widgets, make_kind, builtin, run_operator):
    gadget, gadgets = f"{widgets.group}/v1/Gadget", make_kind(kind="Gadget", group=widgets.group)
    maps = builtin("configmaps")
    run_operator(listing("v1/ConfigMap", gadget))
    set_children(widgets, child("v1/ConfigMap", data={}), child(gadget, spec={"tuning": {"ours": 1}, "gone": 1}))
    edit(maps, "it", {"data": {"theirs": "1"}}, "other")
    edit(gadgets, "it", {"spec": {"tuning": {"theirs": 1}}}, "other")
    set_children(widgets, child("v1/ConfigMap"), child(gadget, spec={"new": 1}))
    assert maps.get("it")["data"] == {"theirs": "1"}
    assert gadgets.get("it")["spec"] == {"tuning": {"theirs": 1}, "new": 1}


def test_normalised_values_are_not_written_again(widgets, builtin, run_operator, proxy):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    divided = {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1024Ki"}}
    ports = [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]
    template = pod_template({"env": [{"name": "MEMORY", "valueFrom": divided}], "ports": ports})
    templates = [{"metadata": {"name": "data"}, "spec": claim}]
    operator_source = listing("apps/v1/StatefulSet")
    first = run_operator(operator_source, kubeconfig=proxy.kubeconfig)
    set_children(widgets, workload("StatefulSet", template=template, replicas=0, volumeClaimTemplates=templates))
    edit(builtin("statefulsets", "apps/v1"), "it", {"metadata": {"labels": {"theirs": "1"}}})
    reconcile_again(widgets)
    assert first.stop() == 0
    run_operator(operator_source, kubeconfig=proxy.kubeconfig)
    reconcile_again(widgets)
    assert len(writes_to(proxy, "statefulsets")) == 1


def test_a_default_that_stands_in_the_way_is_removed(widgets, builtin, run_operator):
    run_operator(listing(*WORKLOADS))
    deployments, sets = builtin("deployments", "apps/v1"), builtin("statefulsets", "apps/v1")
    set_children(widgets, workload(replicas=0), workload("StatefulSet", replicas=0))
    uid = deployments.get("it")["metadata"]["uid"]
    edit(deployments, "it", {"spec": {"revisionHistoryLimit": 3}})

    on_delete = workload("StatefulSet", replicas=0, updateStrategy={"type": "OnDelete"})
    set_children(widgets, workload(replicas=0, strategy={"type": "Recreate"}), on_delete)
    healed = deployments.get("it")
    assert (healed["metadata"]["uid"], healed["spec"]["strategy"]) == (uid, {"type": "Recreate"})
    assert (healed["spec"]["revisionHistoryLimit"], sets.get("it")["spec"]["updateStrategy"]) == (
        3,
        {"type": "OnDelete"},
    )
    eventually(lambda: any("spec.strategy.rollingUpdate" in text for text in events(builtin, "FieldsRemoved")))

    set_children(widgets, workload(replicas=0), on_delete)
    assert deployments.get("it")["spec"]["strategy"]["type"] == "RollingUpdate"


def test_a_hand_edit_that_cannot_stand_beside_what_is_applied_is_undone(widgets, builtin, run_operator):
    services, maps, deployments = builtin("services"), builtin("configmaps"), builtin("deployments", "apps/v1")
    container = {
        "env": [{"name": "MODE", "value": "a"}],
        "ports": [{"name": "http", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
    }
    template = pod_template(container, volumes=[{"name": "v", "emptyDir": {}}])
    run_operator(listing("v1/Service", "v1/ConfigMap", "apps/v1/Deployment"))
    set_children(
        widgets,
        child("v1/Service", "named", spec={"ports": [{"name": "http", "port": 80}]}),
        child("v1/Service", "nameless", spec={"ports": [{"port": 80}]}),
        child("v1/ConfigMap", data={"a": "1"}),
        workload(template=template, replicas=0),
    )
    edit(services, "named", {"spec": {"ports": [{"name": "http", "port": 81}, {"name": "added", "port": 90}]}})
    edit(services, "nameless", {"spec": {"ports": [{"port": 81}]}})
    edit(maps, "it", {"data": None, "binaryData": {"a": "AA==", "added": "AA=="}})
    by_hand = {
        "env": [{"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "ADDED"}],
        "ports": [{"name": "http", "containerPort": 81}],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 7},
    }
    edit(deployments, "it", {"spec": {"template": pod_template(by_hand, volumes=[{"name": "v", "downwardAPI": {}}])}})

    def ports(name):
        return sorted(each["port"] for each in services.get(name)["spec"]["ports"])

    eventually(lambda: (ports("named"), ports("nameless")) == ([80, 90], [80]))
    eventually(lambda: (maps.get("it").get("data"), maps.get("it")["binaryData"]) == ({"a": "1"}, {"added": "AA=="}))
    container["env"].append({"name": "ADDED"})
    container["readinessProbe"]["periodSeconds"] = 7
    eventually(lambda: contains(deployments.get("it")["spec"]["template"], template))
    eventually(lambda: ready(widgets))


def test_a_guard_that_someone_set_on_a_custom_child_is_never_removed(widgets, make_kind, run_operator):
    properties = {"size": {"type": "integer"}, "protected": {"type": "boolean"}, "auto": {"type": "boolean"}}
    rules = [
        {"rule": "!has(self.protected) || self.size >= oldSelf.size", "message": "a protected disk cannot shrink"},
        {"rule": "!(has(self.auto) && has(self.size))", "message": "give one of auto and size"},
    ]
    spec = {"type": "object", "properties": properties, "x-kubernetes-validations": rules}
    disks = make_kind(
        kind="Disk", group=widgets.group, status=False, schema={"type": "object", "properties": {"spec": spec}}
    )
    run_operator(listing(disk := f"{widgets.group}/v1/Disk"))
    set_children(widgets, child(disk, spec={"size": 10}))
    edit(disks, "it", {"spec": {"auto": True, "size": None}})
    eventually(lambda: disks.get("it")["spec"] == {"size": 10})

    edit(disks, "it", {"spec": {"protected": True}})
    assert set_children(widgets, child(disk, spec={"size": 1}))["Stalled"] == ("True", "InvalidChild")
    assert ("cannot shrink" in message(widgets), disks.get("it")["spec"]) == (True, {"size": 10, "protected": True})
    edit(disks, "it", {"spec": {"protected": None}})
    eventually(lambda: disks.get("it")["spec"] == {"size": 1})


def test_a_change_that_can_never_succeed_is_named_and_not_sent_again(widgets, builtin, run_operator, proxy):
    def job(image):
        return child("batch/v1/Job", spec={"suspend": True, "template": pod_template(image, restartPolicy="Never")})

    jobs = builtin("jobs", "batch/v1")
    run_operator(listing("batch/v1/Job", "v1/Secret", "v1/ConfigMap", *WORKLOADS), kubeconfig=proxy.kubeconfig)
    set_children(widgets, job({}))
    found = set_children(widgets, job({"image": "example.com/app:2"}))
    assert found == {"Ready": ("False", "InvalidChild"), "Stalled": ("True", "InvalidChild")}
    assert message(widgets) == "spec.template: field is immutable. The API server refuses Job it."
    reconcile_again(widgets)
    assert [each.status for each in writes_to(proxy, "jobs")].count(422) == 1
    jobs.delete("it", propagationPolicy="Background")
    eventually(lambda: jobs.get("it") and "Stalled" not in conditions(widgets.get("w")))

    frozen = child("v1/Secret", immutable=True, stringData={"key": "first-password"})
    for name, before, after, beginning in [
        ("set", workload("StatefulSet", replicas=0), {"spec": {"serviceName": "new"}}, "spec.serviceName: Forbidden"),
        ("secret", frozen, {"stringData": {"key": "second-password"}}, "data: Forbidden: field is immutable"),
        ("misspelt", None, workload(replica=1), "spec.replica: field not declared in schema"),
        ("negative", None, workload(replicas=-1), "spec.replicas: Invalid value: -1"),
        ("number", None, child("v1/ConfigMap", data={"port": 80}), "data.port: expected string"),
    ]:
        if before is not None:
            set_children(widgets, before, name=name)
        found = set_children(widgets, apply_merge_patch(before, after), name=name)
        assert (found["Stalled"], message(widgets, name)[: len(beginning)]) == (("True", "InvalidChild"), beginning)
