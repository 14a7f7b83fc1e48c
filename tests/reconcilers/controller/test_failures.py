"""What a parent says when a policy or a quota refuses its child, and what it never says."""

import base64
import json

import pytest

from tests.reconcilers.operators import child, conditions, listing, message, ready, set_children, source, writes
from tests.support import ApiError, eventually

ADMISSION = "admissionregistration.k8s.io/v1"


@pytest.fixture
def policy(builtin, namespace, admission_policies):
    """Denies the Secrets and ConfigMaps of the namespace that have a key named `denied`."""
    policies, bindings = (builtin(f"validatingadmissionpolic{end}", ADMISSION) for end in ("ies", "ybindings"))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets", "configmaps"]}
    check = {
        "expression": "object == null || !has(object.data) || !('denied' in object.data)",
        "messageExpression": "'Ask the platform team about ' + object.data.denied",
    }
    policies.create(namespace, {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})
    within = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    bindings.create(namespace, {"policyName": namespace, "validationActions": ["Deny"], "matchResources": within})

    def is_denying():
        maps = builtin("configmaps")
        try:
            maps.api.create(maps.path(), child("v1/ConfigMap", data={"denied": ""}), dryRun="All")
        except ApiError:
            return True

    eventually(is_denying)
    yield
    bindings.delete(namespace)
    policies.delete(namespace)


def test_a_policys_own_message_is_shown(widgets, run_operator, policy):
    run_operator(listing("v1/Secret", "v1/ConfigMap"))
    for name, refused, quoted in [
        ("map", child("v1/ConfigMap", data={"denied": "this"}), "this"),
        ("secret", child("v1/Secret", stringData={"denied": "hunter2-hunter2"}), "[redacted]"),
    ]:
        found = set_children(widgets, refused, name=name)
        assert found == {"Ready": ("False", "Denied"), "Reconciling": ("True", "Denied")}
        assert message(widgets, name).endswith(f"denied request: Ask the platform team about {quoted}")


def test_a_freed_quota_wakes_the_object(widgets, builtin, run_operator, proxy):
    quotas = builtin("resourcequotas")
    builtin("secrets").create("first")
    quotas.create("small", {"hard": {"secrets": "1"}})
    eventually(lambda: quotas.get("small")["status"].get("used") == {"secrets": "1"})
    # The back-off is made so long that only a change of the quota can bring the next reconcile.
    slow = "from tidewheel.reconcilers.controller import failures\n"
    slow += "failures._FIRST_RETRY = failures._RETRY_OF_DENIAL = 3600\n"
    run_operator(listing("v1/Secret") + "\n" + slow, kubeconfig=proxy.kubeconfig)
    set_children(widgets, child("v1/Secret"))
    assert "exceeded quota: small" in message(widgets)
    eventually(lambda: [each.status for each in writes(proxy)].count(403) >= 2)
    builtin("secrets").delete("first")
    eventually(lambda: ready(widgets))


def test_a_secrets_value_in_an_exception_reaches_no_status_or_log(widgets, builtin, run_operator):
    reconciler = """
    import base64

    @tw.reconciler(Widget, watches=["v1/Secret"])
    async def connect(widget, ctx):
        if secret := ctx.get("v1/Secret", "database"):
            password = base64.b64decode(secret["data"]["password"]).decode()
            raise ConnectionError(f"postgres://shop:{password}@db") from ValueError(secret["data"])
    """
    builtin("secrets").create("database", stringData={"password": "correct-horse"})
    operator = run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: conditions(widgets.get("w")))
    assert message(widgets) == "postgres://shop:[redacted]@db"
    shown = json.dumps(widgets.get("w")) + operator.log()
    assert "Traceback" in shown
    assert "correct-horse" not in shown
    assert base64.b64encode(b"correct-horse").decode() not in shown


def test_a_refusal_in_a_task_group_is_shown_without_the_secret_that_it_quotes(widgets, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=["v1/Secret"])
    async def together(widget, ctx):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.apply(secret | {"data": {"login": {"password": "correct-horse"}}}))
    """
    operator = run_operator(source(reconciler))
    widgets.create("w", {})
    eventually(lambda: conditions(widgets.get("w")).get("Stalled") == ("True", "InvalidChild"))
    assert message(widgets).startswith("data.login: expected string")
    assert "correct-horse" not in message(widgets) + operator.log()
