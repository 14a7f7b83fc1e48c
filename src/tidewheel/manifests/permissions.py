"""Works out the RBAC rules that an operator's declarations need. There is no I/O here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tidewheel.manifests.kinds import OPENSHIFT_KINDS, guess_kind
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.namespaces import is_plain
from tidewheel.objects.resources import (
    API_SERVICES,
    CRDS,
    EVENTS,
    LEASES,
    NAMESPACES,
    RESOURCE_QUOTAS,
    STORAGE_CLASSES,
    ApiResource,
)
from tidewheel.reconcilers.declarations import Reconciler, spec_of
from tidewheel.reconcilers.specs import ServiceSpec, Watch
from tidewheel.registry import Registry
from tidewheel.typed.kinds import KindRef, kind_name, parse_kind
from tidewheel.typed.resource import definition_of

RoleNamespace: TypeAlias = str | None
"""The namespace of a Role, or None for the ClusterRole."""

_READ = ("get", "list", "watch")
_STREAMS, _CONNECT = ("exec", "attach", "portforward"), ("get", "create")
_VERB_ORDER = (*_READ, "create", "update", "patch", "delete", "deletecollection")


class Permissions:
    """Collects an operator's verbs by namespace and resource, with `notes` for the user on what had to be guessed.

    `served` holds names and patterns of namespaces. With none, the whole cluster is served. `own_namespace` is where
    the operator runs. The constructor grants what every operator needs.
    """

    def __init__(self, kinds: Sequence[ApiResource], served: Sequence[str], own_namespace: str) -> None:
        self.notes: list[str] = []
        self.kinds, self._own_namespace = kinds, own_namespace
        self._verbs: dict[RoleNamespace, dict[tuple[str, str], set[str]]] = defaultdict(lambda: defaultdict(set))
        has_patterns = not all(map(is_plain, served))
        self._served: Sequence[RoleNamespace] = [None] if has_patterns or not served else served
        for resource in (CRDS, API_SERVICES, *([NAMESPACES] if has_patterns else [])):
            self.grant(resource, ("list", "watch"))
        self.grant(LEASES, (*_READ, "create", "update", "delete"), namespace=own_namespace)
        if has_patterns:
            self.note("RBAC has no patterns, so the permissions are granted in every namespace.")

    def add_reconcilers(self, registry: Registry) -> None:
        """Grant what the reconcilers and services of a registry need."""
        for reconciler in registry.all(Reconciler):
            spec = spec_of(reconciler)
            primary, own_namespace = self._find(spec.primary.kind), spec.primary.namespace
            self.grant_events(primary, own_namespace)
            has_status = "status" in primary.subresources
            if has_status:
                self.grant(primary, ["patch"], "status", own_namespace)
            owned = [self._find(watch.kind) for watch in spec.owns]
            # The operator's own kind may still have the finalizer of a clean-up function that was removed.
            typed = parse_kind(spec.primary.kind).typed
            is_own = typed is not None and not definition_of(typed).external
            has_finalizer = spec.cleanup is not None or spec.while_deleting or is_own
            if has_remote := spec.has_remote_children and primary.namespaced:
                # A parent's Lease shows whether its deletion orphans its children.
                self.grant(LEASES, ("get", "create"), namespace=own_namespace)
            # Finished Jobs are recorded in an annotation, and some custom kinds have their status in the object itself.
            has_jobs = any(each.qualified_name == "jobs.batch" for each in owned)
            if has_finalizer or has_jobs or has_remote or (not has_status and _is_custom(primary)):
                self.grant(primary, ["patch"], namespace=own_namespace)
            if spec.owns:
                # Some clusters ask this of whoever sets blockOwnerDeletion.
                self.grant(primary, ["update"], "finalizers", own_namespace)
            for watch, child in zip(spec.owns, owned, strict=True):
                self.grant(child, (*_READ, "create", "patch", "delete"), namespace=watch.namespace)
                if child.namespaced:
                    # A child that a quota refuses is tried again when the quota changes.
                    self.grant(RESOURCE_QUOTAS, ("list", "watch"), namespace=watch.namespace)
                is_granted = primary.namespaced or watch.namespace or None in self._served
                if child.qualified_name == "secrets" and not is_granted:
                    # A cluster-scoped parent keeps the Secret of `ctx.once` and `roll=True` where the operator runs.
                    self.grant(child, ("get", "create", "patch", "delete"), namespace=self._own_namespace)
                if child.qualified_name == "persistentvolumeclaims":
                    self.grant(STORAGE_CLASSES, ["list"])
            self._add_declared(f"The reconciler {spec.name!r}", [spec.primary, *spec.owns, *spec.watches], spec.uses)
        for service in registry.all(ServiceSpec):
            self._add_declared(f"The service {service.name!r}", service.watches, service.uses, service.namespace)
            for watch in service.watches:
                self.grant_events(self._find(watch.kind), watch.namespace)

    def _add_declared(
        self,
        declarer: str,
        watches: Sequence[Watch],
        uses: Mapping[KindRef, Collection[str]],
        own_namespace: RoleNamespace = None,
    ) -> None:
        for watch in watches:
            self.grant(self._find(watch.kind), _READ, namespace=watch.namespace)
        # A kind that is watched in one namespace is used there.
        watched_in = {kind_name(watch.kind): watch.namespace for watch in watches}
        for kind, verbs in uses.items():
            for given in [verbs] if isinstance(verbs, str) else verbs:
                subresource, _, verb = given.rpartition(":")
                if not (verb.isalpha() or verb == "*") or verb != verb.lower():
                    raise TidewheelError(f"{declarer} has {given!r} in uses=, which is no verb.")
                # A WebSocket is opened with `get`. kubectl's older protocol, and newer servers, ask for `create`.
                needed = _CONNECT if subresource in _STREAMS and verb in _CONNECT else [verb]
                self.grant(self._find(kind), needed, subresource, watched_in.get(kind_name(kind), own_namespace))

    def rules(self) -> dict[RoleNamespace, list[Json]]:
        """Return the rules of each role. Resources of one group that need the same verbs share a rule."""
        result: dict[RoleNamespace, list[Json]] = {}
        for where, granted in self._verbs.items():
            grouped: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
            for (group, resource), verbs in sorted(granted.items()):
                ordered = (*(verb for verb in _VERB_ORDER if verb in verbs), *sorted(verbs.difference(_VERB_ORDER)))
                grouped[group, ordered].append(resource)
            result[where] = [
                {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}
                for (group, verbs), resources in grouped.items()
            ]
        return result

    def grant_events(self, about: ApiResource, namespace: RoleNamespace = None) -> None:
        """Grant writing Events about objects of this resource."""
        # The Events of a cluster-scoped object are kept in the namespace "default".
        namespaces = self._served if about.namespaced or None in self._served else ["default"]
        for where in [namespace] if namespace and about.namespaced else namespaces:
            self._verbs[where][EVENTS.group, EVENTS.plural].update(("create", "patch"))

    def grant(
        self, resource: ApiResource, verbs: Iterable[str], subresource: str = "", namespace: RoleNamespace = None
    ) -> None:
        """Grant verbs on a resource: in the given namespace, or else wherever the operator serves it."""
        name = f"{resource.plural}/{subresource}" if subresource else resource.plural
        for where in ([namespace] if namespace else self._served) if resource.namespaced else [None]:
            self._verbs[where][resource.group, name].update(verbs)

    def _find(self, ref: KindRef) -> ApiResource:
        kind = parse_kind(ref)
        known = (*self.kinds, *OPENSHIFT_KINDS)
        found = next((each for each in known if (each.group, each.kind) == (kind.group, kind.kind)), None)
        if found is None and kind.typed is not None:
            definition = definition_of(kind.typed)
            return replace(guess_kind(kind.group, kind.kind, definition.plural), namespaced=definition.namespaced)
        return found or self.assume(kind.group, kind.kind)

    def assume(self, group: str, kind: str) -> ApiResource:
        """Guess the resource of an unknown kind, and note the guess."""
        resource = guess_kind(group, kind)
        self.note(
            f"{kind}.{group} is taken to be namespaced, with the plural {resource.plural}. "
            f"If it is not, say so: --kind {kind}.{group}=PLURAL[:Cluster]"
        )
        return resource

    def note(self, text: str) -> None:
        """Add a note for the user, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)


def _is_custom(resource: ApiResource) -> bool:
    return "." in resource.group and not resource.group.endswith(".k8s.io")
