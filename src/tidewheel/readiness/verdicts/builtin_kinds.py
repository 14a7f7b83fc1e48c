"""The readiness rules for the kinds that Kubernetes itself serves. `RULES` lists them all, and a new one goes there.

Before it calls a rule, `assess` has dealt with deletion, with a stale `observedGeneration`, and with users' own rules.
"""

from collections.abc import Callable

from tidewheel.objects.records import Record
from tidewheel.objects.resources import BUILTIN_GROUPS
from tidewheel.readiness.verdicts.pods import assess_pod
from tidewheel.readiness.verdicts.verdict import Verdict, failed, progressing, ready
from tidewheel.readiness.verdicts.view import ObjectView, RuleInputs, mapping, mappings, text
from tidewheel.readiness.verdicts.volume_claims import assess_unconsumed_claim
from tidewheel.readiness.verdicts.workloads import (
    assess_daemon_set,
    assess_deployment,
    assess_replica_set,
    assess_stateful_set,
)


def _by_condition(view: ObjectView, name: str) -> Verdict:
    if view.condition(name, "True"):
        return ready(name, view.describe(name))
    return progressing(f"Not{name}", view.describe(name))


def _by_phase(view: ObjectView, good: tuple[str, ...], bad: str | None = None) -> Verdict:
    detail = text(view.status.get("message"))
    message = f"its phase is {view.phase or 'not set yet'}" + (f": {detail}" if detail else "")
    if view.phase in good:
        return ready(view.phase, message)
    return failed(view.phase, message) if view.phase == bad else progressing(f"Not{good[0]}", message)


def _job(view: ObjectView, _: RuleInputs) -> Verdict:
    if ended := view.condition("Failed", "True") or view.condition("FailureTarget", "True"):
        return failed("JobFailed", str(ended))
    if view.condition("Complete", "True"):
        return ready("Complete", "it has completed")
    if view.spec.get("suspend") is True or view.condition("Suspended", "True"):
        return progressing("Suspended", "it is suspended, and will not run until it is resumed")
    counts = ", ".join(f"{view.count(name)} {name}" for name in ("active", "succeeded", "failed"))
    return progressing("NotComplete", f"pods: {counts}")


def _service(view: ObjectView, _: RuleInputs) -> Verdict:
    return _by_address(view) if view.spec.get("type") == "LoadBalancer" else EXISTS


def _by_address(view: ObjectView) -> Verdict:
    if entries := mappings(mapping(view.status.get("loadBalancer")).get("ingress")):
        address = text(entries[0].get("ip")) or text(entries[0].get("hostname"))
        return ready("HasAddress", f"its address is {address}" if address else "it has a load balancer")
    return progressing("NoAddress", "no load balancer has given it an address yet")


def _crd(view: ObjectView, _: RuleInputs) -> Verdict:
    if refused := view.condition("NamesAccepted", "False"):
        return failed("NamesNotAccepted", str(refused))
    if (refused := view.condition("Established", "False")) and refused.reason != "Installing":
        return failed("NotEstablished", str(refused))
    return _by_condition(view, "Established")


RULES: dict[tuple[str | None, str], Callable[[ObjectView, RuleInputs], Verdict]] = {
    ("", "Namespace"): lambda view, _: _by_phase(view, ("Active",)),
    ("", "PersistentVolume"): lambda view, _: _by_phase(view, ("Available", "Bound"), "Failed"),
    ("", "PersistentVolumeClaim"): lambda view, inputs: (
        assess_unconsumed_claim(view, inputs) or _by_phase(view, ("Bound",), "Lost")
    ),
    ("", "Pod"): assess_pod,
    ("", "Service"): _service,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): _crd,
    ("apiregistration.k8s.io", "APIService"): lambda view, _: _by_condition(view, "Available"),
    ("apps", "DaemonSet"): assess_daemon_set,
    ("apps", "Deployment"): assess_deployment,
    ("apps", "ReplicaSet"): assess_replica_set,
    ("apps", "StatefulSet"): assess_stateful_set,
    ("batch", "Job"): _job,
    ("networking.k8s.io", "Ingress"): lambda view, _: _by_address(view),
}
"""The rule for each API group and kind. The group must be one of `BUILTIN_GROUPS`."""

EXISTS = ready("Exists", "it exists")


def assess_builtin(view: ObjectView, inputs: RuleInputs) -> Verdict:
    """Apply the kind's rule. A kind with none is judged by its Ready condition, or is ready once it exists."""
    if rule := RULES.get((view.group, view.kind)):
        return rule(view, inputs)
    return _by_condition(view, "Ready") if "Ready" in view.conditions else EXISTS


def is_ready_by_existing(group: str, kind: str, record: Record) -> bool:
    """Return whether the verdict is surely `EXISTS`. It is a quick test for ConfigMaps, Secrets and the like."""
    has_no_rule = group in BUILTIN_GROUPS and (group, kind) not in RULES
    return has_no_rule and not record.deleting and b'"status"' not in record.raw
