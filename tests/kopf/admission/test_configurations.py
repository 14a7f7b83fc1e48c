"""Managed configurations, as kinds, other writers and other replicas come and go."""

import os
from base64 import b64encode

import pytest

from tests.support import eventually
from tests.support.admission import refusal
from tidewheel import kopf
from tidewheel.client.certificates import Authority
from tidewheel.kopf._admission.entries import build_entries, merge_entries, service_path
from tidewheel.kopf._registry.handlers import WebhookHandler, registered
from tidewheel.objects.resources import ApiResource

DENY = """
    import os

    @kopf.on.validate(GROUP, "widgets")
    def deny(**_):
        raise kopf.AdmissionError(f"denied by {os.getpid()}")
"""
WRITES = {"method": ["POST", "PATCH", "PUT"], "where": lambda request: "webhookconfigurations" in request.path}


def denier(widgets):
    return (refusal(widgets) or "").rpartition("denied by ")[2]


def holder(webhooks, kind="validating"):
    return webhooks.stored(kind)["metadata"].get("annotations", {}).get("tidewheel.dev/holder")


def test_entries_follow_kinds_and_are_repaired_with_no_needless_write(run_operator, webhooks, make_kind, api, proxy):
    operator = run_operator(webhooks.source(DENY), kubeconfig=proxy.kubeconfig, group=webhooks.name)
    assert "rules" not in eventually(webhooks.entries)["deny"]
    assert f"does not serve 'widgets.{webhooks.name}'" in operator.log()
    widgets = make_kind(group=webhooks.name)
    eventually(lambda: denier(widgets) == str(operator.pid))
    wanted = webhooks.entries()

    api.delete(webhooks.path())
    eventually(lambda: webhooks.entries() == wanted)
    selector = {"matchLabels": {"added": "by-the-provider"}}
    api.patch(webhooks.path(), [{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": selector}])
    api.patch(webhooks.path(), [{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}])
    eventually(lambda: webhooks.entries() == {"deny": wanted["deny"] | {"namespaceSelector": selector}})

    api.delete(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{widgets.group}")
    eventually(lambda: "rules" not in webhooks.entries()["deny"])
    # Two creations, the kind's coming and going, and two repairs.
    writes = [each for each in proxy.requests(**WRITES) if each.status != 409]
    assert len(writes) == 6
    assert all(each.body["metadata"]["resourceVersion"] for each in writes if each.method == "PATCH")


def test_replicas_hand_over_without_a_gap_or_a_fight(run_operator, webhooks, widgets, api):
    def start():
        operator = run_operator(webhooks.source(DENY))
        eventually(lambda: denier(widgets) == str(operator.pid))
        return operator

    old = start()
    version = webhooks.stored()["metadata"]["resourceVersion"]
    query = {"resourceVersion": version, "fieldSelector": f"metadata.name={webhooks.name}"}
    new = start()
    assert old.stop() == 0
    assert denier(widgets) == str(new.pid)
    aborted = start()
    assert aborted.stop() == 0
    eventually(lambda: denier(widgets) == str(new.pid))
    assert new.stop() == 0

    states = []
    with api.watch(webhooks.path().rpartition("/")[0], timeoutSeconds=10, **query) as events:
        for event in events:
            states.append(bool(event["object"]["metadata"].get("annotations")))
            if not event["object"].get("webhooks"):
                break
    # Taken by the new and the aborted, given up and taken back, given up, and only then emptied.
    assert states == [True, True, False, True, False, False]


def test_an_old_replica_leaves_the_same_entries_of_a_new_one_alone(run_operator, webhooks, widgets):
    handlers = """
        import asyncio

        @kopf.on.validate(GROUP, "widgets", ignore_failures=True)
        def check_size(**_):
            pass

        async def behind_a_service(fn):
            yield {"url": None, "service": {"namespace": NAMESPACE, "name": "operator"}}
            await asyncio.Event().wait()
    """
    old = run_operator(webhooks.source(handlers, "behind_a_service"))
    first = eventually(lambda: holder(webhooks))
    new = run_operator(webhooks.source(handlers, "behind_a_service"))
    eventually(lambda: holder(webhooks) != first)
    before = webhooks.stored()
    assert old.stop() == 0
    assert webhooks.stored() == before
    assert before["metadata"]["generation"] == 1
    assert before["webhooks"][0]["clientConfig"]["service"]["path"] == f"/{service_path('check_size')}"
    assert new.running


@pytest.mark.parametrize("server", [None, "behind_a_service"])
def test_a_kopf_replica_is_left_its_entries_until_it_exits(run_operator, webhooks, widgets, server):
    handlers = """
        import asyncio

        @kopf.on.validate(GROUP, "widgets")
        def check(**_):
            pass

        async def behind_a_service(fn):
            yield {"service": {"namespace": NAMESPACE, "name": "operator"}}
            await asyncio.Event().wait()
    """

    def start(runtime):
        before = webhooks.entries()
        operator = run_operator(webhooks.source(handlers, server), runtime=runtime)
        eventually(lambda: (now := webhooks.entries()) != before and now.get("check", {}).get("rules"))
        return operator

    old = start("kopf")
    ours = start("tidewheel")
    own = webhooks.entries()
    assert old.stop() == 0
    eventually(lambda: webhooks.entries() == own)
    start("kopf")
    theirs = webhooks.entries()
    assert ours.stop() == 0
    assert webhooks.entries() == theirs


def test_the_permissions_that_kopf_needs_are_enough(run_operator, webhooks, widgets, api, namespace, proxy):
    rbac, name = "/apis/rbac.authorization.k8s.io/v1", webhooks.name
    resources = ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"]
    rule = {"apiGroups": ["admissionregistration.k8s.io"], "resources": resources, "verbs": ["create", "patch"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    subject = {"kind": "ServiceAccount", "name": "operator", "namespace": namespace}
    api.create(f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": [rule]})
    api.create(f"{rbac}/clusterrolebindings", {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]})
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.create(accounts, {"metadata": {"name": "operator"}})
    token = api.create(f"{accounts}/operator/token", {"spec": {}})["status"]["token"]

    operator = run_operator(webhooks.source(DENY), kubeconfig=proxy.kubeconfig_for({"token": token}))
    eventually(lambda: denier(widgets) == str(operator.pid))
    # This is what an old Kopf replica does when it exits.
    api.patch(webhooks.path(), {"webhooks": []})
    eventually(webhooks.entries)
    assert operator.stop() == 0
    assert webhooks.entries() == {}


KINDS = [
    ApiResource(group, "v1", f"{kind.lower()}s", kind, namespaced=kind != "Node", verbs=frozenset(["list", "watch"]))
    for group, kind in [
        ("", "Pod"),
        ("apps", "Deployment"),
        ("coordination.k8s.io", "Lease"),
        ("", "Node"),
        ("example.com", "Widget"),
    ]
]


def entries(*declarations, client=None):
    registry = kopf.OperatorRegistry()
    for resource, options in declarations:
        kopf.on.validate(resource, registry=registry, **options)(print)
    client = client or {"url": "https://operator"}
    return build_entries(registered(registry, WebhookHandler), KINDS, client, "op.example.com")


def left_out(entry):
    expressions = entry.get("namespaceSelector", {}).get("matchExpressions", ())
    return [value for each in expressions for value in each["values"] if value != "tidewheel.dev"]


@pytest.mark.parametrize(
    ("client", "environment", "own"),
    [
        (None, {}, []),
        (None, {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "POD_NAMESPACE": "ops"}, ["ops"]),
        ({"service": {"namespace": "ops", "name": "operator"}}, {}, ["ops"]),
    ],
)
def test_a_wildcard_leaves_out_namespaces_only_for_the_kinds_that_could_lock_the_cluster(client, environment, own):
    os.environ.update(environment)
    found = [each.content for each in entries((kopf.EVERYTHING, {"id": "a"}), client=client)]
    assert [([rule["resources"][0] for rule in each["rules"]], left_out(each)) for each in found] == [
        (["nodes", "widgets"], []),
        (["leases"], ["kube-node-lease", "kube-system", *own]),
        (["pods", "deployments"], ["kube-system", *own]),
    ]
    [lenient] = entries((kopf.EVERYTHING, {"id": "a", "ignore_failures": True}), client=client)
    assert left_out(lenient.content) == []


@pytest.mark.parametrize(
    ("options", "namespaces"),
    [
        ({"subresource": "exec"}, []),
        ({"subresource": "*", "operations": ["CONNECT"]}, []),
        ({"subresource": "*", "operations": ["CONNECT", "CREATE"]}, ["kube-system"]),
        ({"subresource": "*"}, ["kube-system"]),
        ({"subresource": "binding"}, ["kube-system"]),
    ],
)
def test_a_handler_that_reviews_only_connections_leaves_out_no_namespace(options, namespaces):
    [entry] = entries(("pods", {"id": "a", **options}))
    assert left_out(entry.content) == namespaces


def test_only_our_own_expression_of_a_namespace_selector_is_changed():
    pods, widgets = (entries((each, {"id": "a"})) for each in ("pods", "widgets"))
    added = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "legacy"]}
    stored = [widgets[0].content | {"namespaceSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [added]}}]
    merged = merge_entries(pods, stored)
    assert left_out(merged[0]) == ["kube-system", "legacy", "kube-system"]
    assert merge_entries(pods, merged) == merged
    assert merge_entries(widgets, merged) == stored


@pytest.mark.parametrize(
    ("handler_id", "name"),
    [("Checks._size_", "checks.size"), ("f.<locals>.g", "f.3clocals3e.g"), ("_", "webhook"), ("x" * 300, "x" * 234)],
)
def test_any_id_makes_a_valid_name(handler_id, name):
    assert entries(("pods", {"id": handler_id}))[0].content["name"] == f"{name}.op.example.com"


def test_one_id_shares_an_entry_unless_its_options_differ():
    found = entries(("pods", {"id": "a"}), ("deployments", {"id": "a"}), ("pods", {"id": "a", "labels": {"x": "y"}}))
    assert {entry.content["name"]: [rule["resources"] for rule in entry.content["rules"]] for entry in found} == {
        "a.op.example.com": [["pods"], ["deployments"]],
        "a-2.op.example.com": [["pods"]],
    }


def test_a_label_selector_narrows_the_entry():
    [entry] = entries(("pods", {"id": "a", "label_selector": "app in (a,b),!skip"}))
    assert entry.content["objectSelector"]["matchExpressions"] == [
        {"key": "app", "operator": "In", "values": ["a", "b"]},
        {"key": "skip", "operator": "DoesNotExist"},
    ]


def test_an_injected_bundle_is_kept():
    wanted = entries(("pods", {"id": "a"}))
    stored = [wanted[0].content | {"clientConfig": {"url": "https://operator/a", "caBundle": "aW5qZWN0ZWQ="}}]
    assert merge_entries(wanted, stored) == stored


def test_a_further_entry_of_a_handler_starts_with_what_was_added_to_its_first():
    [first] = entries(("widgets", {"id": "a"}))
    client = {"url": "https://operator/a", "caBundle": "aW5qZWN0ZWQ="}
    conditions = [{"name": "people", "expression": "!request.userInfo.username.startsWith('system:')"}]
    added = {"clientConfig": client, "matchConditions": conditions, "namespaceSelector": {"matchLabels": {"a": "b"}}}
    wanted = entries((kopf.EVERYTHING, {"id": "a"}), ("widgets", {"id": "other"}))
    *same, other = merged = merge_entries(wanted, [first.content | added])
    assert [(each["clientConfig"], each.get("matchConditions")) for each in same] == [(client, conditions)] * 3
    assert [each["namespaceSelector"]["matchLabels"] for each in same] == [{"a": "b"}] * 3
    assert [left_out(each) for each in same] == [[], ["kube-node-lease", "kube-system"], ["kube-system"]]
    assert other == wanted[-1].content
    assert merge_entries(wanted, merged) == merged


@pytest.mark.parametrize(("url", "is_kept"), [("https://operator/a", True), ("https://other/a", False)])
def test_the_certificate_of_the_replica_before_stays_trusted_at_the_same_address(url, is_kept):
    old, new = (Authority("test").certificate for _ in range(2))
    [entry] = entries(("pods", {"id": "a"}))
    stored = [entry.content | {"clientConfig": {"url": url, "caBundle": b64encode(old).decode()}}]
    entry.content["clientConfig"]["caBundle"] = b64encode(new).decode()
    merged = merge_entries([entry], stored)
    assert merged[0]["clientConfig"]["caBundle"] == b64encode(new + old * is_kept).decode()
    assert merge_entries([entry], merged) == merged
