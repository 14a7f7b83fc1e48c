"""The verdict on one object under the options of a wait, with whatever related objects that verdict depends on.

While a lookup of related objects has not answered, the object neither passes nor fails. If it never will, as when the
list is forbidden, the object is judged by its own body, and the verdict says what could not be checked.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from tidewheel.objects.codec import Json
from tidewheel.objects.resources import CRDS, EVENTS, NAMESPACES, PODS, STORAGE_CLASSES, ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.readiness.targets.target import ChartTarget, Target, TransientTarget
from tidewheel.readiness.targets.transient import is_expiring_job, verdict_from_events
from tidewheel.readiness.verdicts import assess, revisions
from tidewheel.readiness.verdicts.pods import assess_mounts, awaits_sandbox
from tidewheel.readiness.verdicts.uptime import UptimeRule, unprobed_containers
from tidewheel.readiness.verdicts.user_rules import apply_rule
from tidewheel.readiness.verdicts.verdict import Verdict, failed, one_line, progressing, ready
from tidewheel.readiness.verdicts.view import ObjectView, mapping
from tidewheel.readiness.verdicts.volume_claims import pending_class_name, waits_for_consumer
from tidewheel.readiness.verdicts.workloads import parse_min_ready, required_pods
from tidewheel.readiness.waiter.lookups import Lookups, claim_key, claim_template_key, name_key, owner_key
from tidewheel.readiness.waiter.options import WaitOptions

_WORKLOADS = {
    kind: ApiResource("batch" if kind == "Job" else "apps", "v1", f"{kind.lower()}s", kind, namespaced=True)
    for kind in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")
}
_DEPENDS_ON_CRD = ("NoStatus", "Assumed", "Exists")
"""The reasons of a custom resource's verdict that its CRD may change."""


class Evaluation:
    """Makes one verdict for one target. `reader` is marked as outdated when a related object that it read changes."""

    def __init__(
        self, target: Target, options: WaitOptions, lookups: Lookups, uptime: UptimeRule, reader: Hashable
    ) -> None:
        self.provisional = False
        """Whether a lookup has yet to answer."""
        self.pods: dict[str, Verdict] = {}
        """The unready pods of a workload, by UID, for a grace period to apply to."""
        self.changes_at: float | None = None
        """The server's time at which the verdict may change by itself, as when a container has run for long enough."""
        self._target, self._options, self._lookups, self._reader = target, options, lookups, reader
        self._uptime = uptime
        self._unchecked = ""

    def existing(self, resource: ApiResource, body: Json) -> Verdict:
        """Judge an object that exists."""
        return self._with_unchecked(self._judge(resource, body))

    def absent(self, namespace: str | None) -> Verdict | None:
        """Judge a named object that does not exist. None means that it is simply awaited."""
        target, until = self._target, self._options.until
        if not isinstance(target, TransientTarget) or self._options.strict or not until.completion_only:
            return None
        job = target.name if target.kind == "batch/v1/Job" else None
        if job is None and until.predicates:
            return None
        if namespace is not None:
            if self._find_by_name(NAMESPACES, namespace, "whether its namespace exists") == []:
                return progressing("NotFound", "its namespace does not exist yet")
            if not self.provisional:
                self._unchecked = ""  # A user who may not list namespaces nearly always has a role in this one.
        events = self._find_events("Job", namespace, job, "whether it failed") if job else ()
        return self._with_unchecked(verdict_from_events(events) or target.if_absent)

    def deleted(self, resource: ApiResource, last: Json) -> Verdict | None:
        """Judge a deleted object by its last state. None means that it no longer counts, or is awaited anew."""
        is_job = (resource.group, resource.kind) == ("batch", "Job")
        if self._options.until.existence_only or not (is_job or isinstance(self._target, TransientTarget)):
            return None
        last["metadata"].pop("deletionTimestamp", None)
        verdict, view = self._judge(resource, last), ObjectView(last)
        if not is_job:
            return verdict if verdict.state != "progressing" else None
        finished = view.condition("Complete", "True") or view.condition("Failed", "True")
        if self._target.name is None:
            # A selector's Job may finish and expire between two decisions, or before the other Jobs have finished.
            counts = verdict.state == "ready" or (verdict.state == "failed" and self._options.fail_fast)
            return verdict if finished and counts and is_expiring_job(view) else None
        if verdict.state == "failed" or (finished and verdict.state == "ready"):
            return verdict
        return failed("Deleted", f"it was deleted before it {'met the condition' if finished else 'finished'}")

    def _judge(self, resource: ApiResource, body: Json) -> Verdict:
        until = self._options.until
        if until.delete:
            return _not_deleted(body["metadata"])
        if until.existence_only:
            return ready("Exists", "it exists")
        checked = [predicate.check(body) for predicate in until.predicates]
        unmet = next((verdict for verdict in checked if verdict.state != "ready"), None)
        if unmet is None and not until.ready:
            return checked[0]
        verdict = self._assess(resource, body)
        if unmet is None or verdict.may_heal:
            return verdict
        # On its way to the failure that was asked for, a Job is already failing.
        is_unwanted = verdict.state == "failed" and not any(each.asks_for_failure for each in until.predicates)
        return verdict if is_unwanted else unmet

    def _assess(self, resource: ApiResource, body: Json) -> Verdict:
        """Assess the body alone, and again with related objects if those could change the verdict."""
        target, options = self._target, self._options
        assess_with = partial(
            assess,
            body,
            rules=options.rules,
            has_status="status" in resource.subresources,
            min_ready=target.min_ready,
            strict=options.strict,
            async_updates=target.async_updates if isinstance(target, ChartTarget) else None,
        )
        verdict = assess_with()
        if verdict.reason in _DEPENDS_ON_CRD and not ObjectView(body).is_builtin:
            if crds := self._find_by_name(CRDS, resource.qualified_name, "whether its kind gets a status"):
                verdict = assess_with(crd=crds[0])
        elif resource.kind == "PersistentVolumeClaim" and verdict.reason == "NotBound":
            verdict = self._assess_claim(ObjectView(body), assess_with) or verdict
        elif resource == _WORKLOADS["Deployment"] and verdict.state != "ready":
            view, question = ObjectView(body), "which revision missed the deadline"
            if revisions.timed_out_revision(view):
                replica_sets = self._find(view, _WORKLOADS["ReplicaSet"], owner_key(view), question)
                verdict = assess_with(replica_sets=replica_sets)
        if resource == PODS and not self._has_own_rule(body):
            verdict = self._refine_pod(ObjectView(body), verdict)
        elif resource in _WORKLOADS.values() and verdict.reason == "Available" and not self._has_own_rule(body):
            verdict = self._with_uptime(ObjectView(body), verdict)
        if options.grace is not None:
            verdict = self._with_pods(resource, ObjectView(body), verdict)
        # A rule's message may quote what it read.
        return replace(verdict, message="") if options.rules is not None and resource.kind == "Secret" else verdict

    def _has_own_rule(self, body: Json) -> bool:
        rules = self._options.rules
        return rules is not None and apply_rule(rules, ObjectView(body), body) is not None

    def _refine_pod(self, pod: ObjectView, verdict: Verdict) -> Verdict:
        """Add what a pod's own status does not show: that it may be about to crash, or cannot mount a volume."""
        if verdict.state == "ready" and self._options.until.ready and (young := self._uptime.check(pod)):
            self._recheck_in(young[1])
            return young[0]
        if self._options.grace is not None and verdict.reason == "Pending" and awaits_sandbox(pod):
            name, namespace = pod.metadata["name"], pod.metadata["namespace"]
            return assess_mounts(pod, self._find_events("Pod", namespace, name, "whether its volumes mount")) or verdict
        return verdict

    def _with_uptime(self, workload: ObjectView, verdict: Verdict) -> Verdict:
        """Hold back an available workload while too many of its pods are ready only because they have no probe."""
        template = mapping(mapping(workload.spec.get("template")).get("spec"))
        if not (self._options.until.ready and self._uptime.minimum and unprobed_containers(template)):
            return verdict
        if not (workload.count("replicas") or workload.count("desiredNumberScheduled")):
            return verdict
        bodies = self._find(workload, PODS, owner_key(workload), "whether its pods stay up")
        if bodies is None and self._options.strict:
            return progressing("Checking", verdict.message)
        if bodies is None and (young := self._uptime.check_alone(workload)):
            self._recheck_in(young[1])
            return young[0]
        # A pod that has just crashed counts too, since the workload's status is a step behind.
        unproven, proven, reported = [], 0, 0
        for body in bodies or ():
            own = self._refine_pod(pod := ObjectView(body), assess(body))
            if own.state == "ready":
                proven += pod.phase == "Running"
            elif own.reason == "JustStarted":
                unproven.append(progressing(own.reason, _about(pod, own)))
            elif own.state == "progressing" and own.reason != "Terminating":
                unproven.append(progressing("Unavailable", _about(pod, own)))
                if (left := self._uptime.until_reported(pod)) > 0:
                    self._recheck_in(left)
                else:
                    reported += 1
        # A DaemonSet keeps the unready pod of a lost node, although it no longer wants one there.
        unwanted = min(reported, max(proven + len(unproven) - _wanted_pods(workload), 0))
        if len(unproven) - unwanted <= _dispensable_pods(workload, self._target):
            return verdict
        return min(unproven, key=lambda each: (each.reason != "JustStarted", each.message))

    def _recheck_in(self, seconds: float) -> None:
        self.changes_at = min(self.changes_at or math.inf, self._uptime.now + seconds)

    def _with_unchecked(self, verdict: Verdict) -> Verdict:
        """Add to the verdict what could not be looked up, and withhold it while the answer may still come."""
        if not self._unchecked:
            return verdict
        message = f"{verdict.message}; {self._unchecked}".removeprefix("; ")
        if not self.provisional:
            return replace(verdict, message=one_line(message), assumed=verdict.state == "ready")
        self.pods.clear()
        return progressing(verdict.reason if verdict.state == "progressing" else "Checking", message)

    def _assess_claim(self, claim: ObjectView, assess_with: Callable[..., Verdict]) -> Verdict | None:
        if (storage_class := self._storage_class(claim)) is None or not waits_for_consumer(storage_class):
            return None
        name = claim.metadata["name"]
        pods = self._find(claim, PODS, claim_key(name), "whether a pod needs it")
        if (verdict := assess_with(storage_class=storage_class, consumers=pods)).state != "ready":
            return verdict
        # Straight after an apply, a workload's pods have yet to be made.
        searches = [(each, claim_key(name)) for each in _WORKLOADS.values()]
        searches.append((_WORKLOADS["StatefulSet"], claim_template_key(name.rpartition("-")[0])))
        found = [self._find(claim, resource, key, "whether a workload needs it") for resource, key in searches]
        workloads = None if None in found else [each for bodies in found for each in bodies or ()]
        return assess_with(storage_class=storage_class, consumers=workloads)

    def _storage_class(self, claim: ObjectView) -> Json | None:
        """The StorageClass that may be why a claim is pending."""
        if not (name := pending_class_name(claim)):
            return None
        question = "whether it binds only for a pod"
        if (classes := self._find_by_name(STORAGE_CLASSES, name, question)) is not None or self.provisional:
            return classes[0] if classes else None
        # A namespace's roles cannot read classes, but the volume controller says the same in an Event.
        refusal, metadata = self._unchecked, claim.metadata
        for event in self._find_events(claim.kind, metadata["namespace"], metadata["name"], question):
            if (event.get("reason"), event["involvedObject"].get("uid")) == ("WaitForFirstConsumer", metadata["uid"]):
                self._unchecked = ""
                return {"metadata": {"name": name}, "volumeBindingMode": "WaitForFirstConsumer"}
        self._unchecked = refusal
        return None

    def _with_pods(self, resource: ApiResource, view: ObjectView, verdict: Verdict) -> Verdict:
        """Prepare for the grace period: collect a workload's unready pods, except those that are being replaced."""
        if resource == PODS and verdict.may_heal and self._target.name is None and self._is_being_replaced(view):
            return progressing(verdict.reason, f"{verdict.message}; it is being replaced")
        if resource not in _WORKLOADS.values() or verdict.state != "progressing" or verdict.reason == "Terminating":
            return verdict
        for body in self._find(view, PODS, owner_key(view), "whether its pods are in trouble") or ():
            own = self._refine_pod(pod := ObjectView(body), assess(body))
            if own.state == "progressing" and not (own.may_heal and self._is_being_replaced(pod, view)):
                self.pods[pod.metadata["uid"]] = replace(own, message=_about(pod, own))
        troubled = [each for each in self.pods.values() if each.may_heal]
        if len(troubled) <= _dispensable_pods(view, self._target):
            self.pods = {uid: replace(each, may_heal=False) for uid, each in self.pods.items()}
            return verdict
        return replace(verdict, message=one_line(f"{verdict.message}; {min(each.message for each in troubled)}"))

    def _is_being_replaced(self, pod: ObjectView, workload: ObjectView | None = None) -> bool:
        """Whether a rollout is going to replace the pod. `workload` is its owner, if that is at hand."""

        def find(kind: str, name: str) -> ObjectView | None:
            if workload is not None and workload.kind == kind:
                return workload
            found = self._find(pod, _WORKLOADS[kind], name_key(name), "whether a rollout is replacing the pod")
            return ObjectView(found[0]) if found else None

        owner = pod.controller
        if name := revisions.deployment_name(pod):
            deployment, replica_set = find("Deployment", name), find("ReplicaSet", owner["name"])
            if deployment is None or replica_set is None or deployment.spec.get("paused"):
                return False
            return not revisions.has_same_template(deployment, replica_set)
        if owner.get("apiVersion") == "apps/v1" and owner["kind"] in ("StatefulSet", "DaemonSet"):
            controller = find(owner["kind"], owner["name"])
            return controller is not None and revisions.will_replace(controller, pod)
        return False

    def _find(self, beside: ObjectView, resource: ApiResource, key: str, question: str) -> list[Json] | None:
        return self._look_up(resource, Scope(beside.metadata["namespace"]), key, question)

    def _find_by_name(self, resource: ApiResource, name: str, question: str) -> list[Json] | None:
        return self._look_up(resource, Scope(fields=name_selector(name)), name_key(name), question)

    def _find_events(self, kind: str, namespace: str | None, name: str, question: str) -> list[Json]:
        scope = Scope(namespace, fields=f"involvedObject.kind={kind}")
        return self._look_up(EVENTS, scope, name_key(name), question) or []

    def _look_up(self, resource: ApiResource, scope: Scope, key: str, question: str) -> list[Json] | None:
        """Return the related objects. If they are not known, note that `question` is unanswered and return None."""
        lookup = self._lookups.get(resource, scope)
        if (found := lookup.read(key, self._reader)) is None:
            self.provisional |= not lookup.abandoned
            cause = lookup.error or f"{resource.qualified_name} are not listed yet"
            self._unchecked = f"cannot tell {question}: {cause}"
        return found


def _about(pod: ObjectView, verdict: Verdict) -> str:
    return f"pod/{pod.metadata['name']}: {verdict.message}"


def _not_deleted(metadata: Json) -> Verdict:
    if not metadata.get("deletionTimestamp"):
        return Verdict("progressing", "Exists", "its deletion has not been asked for")
    held = f"it is held by {', '.join(metadata['finalizers'])}" if metadata.get("finalizers") else "it is being deleted"
    return Verdict("progressing", "Terminating", held)


def _dispensable_pods(workload: ObjectView, target: Target) -> int:
    """How many pods a workload can do without, under the target's `min_ready`."""
    if target.min_ready is None or workload.kind in ("ReplicaSet", "Job"):
        return 0
    wanted = _wanted_pods(workload)
    return wanted - required_pods(parse_min_ready(target.min_ready), wanted)


def _wanted_pods(workload: ObjectView) -> int:
    return workload.count("desiredNumberScheduled") if workload.kind == "DaemonSet" else workload.replicas
