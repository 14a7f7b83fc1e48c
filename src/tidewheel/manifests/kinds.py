"""What RBAC must know of a kind, found with no cluster: its plural, its scope, and whether it has a status."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tidewheel.manifests.crds import crds_of
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import ApiResource
from tidewheel.registry import Registry
from tidewheel.typed.definition import Definition, plural_of

_STATUS = frozenset(["status"])

# Each is Kind[,short name...]. A leading ^ means cluster-scoped, and a leading + that it has a status subresource.
_BUILT_IN = {
    "": "Binding ^ComponentStatus,cs ConfigMap,cm Endpoints,ep Event,ev LimitRange,limits ^+Namespace,ns ^+Node,no "
    "^+PersistentVolume,pv +PersistentVolumeClaim,pvc +Pod,po PodTemplate +ReplicationController,rc "
    "+ResourceQuota,quota Secret +Service,svc ServiceAccount,sa",
    "admissionregistration.k8s.io": "^MutatingWebhookConfiguration ^+ValidatingAdmissionPolicy "
    "^ValidatingAdmissionPolicyBinding ^ValidatingWebhookConfiguration",
    "apiextensions.k8s.io": "^+CustomResourceDefinition,crd,crds",
    "apiregistration.k8s.io": "^+APIService",
    "apps": "ControllerRevision +DaemonSet,ds +Deployment,deploy +ReplicaSet,rs +StatefulSet,sts",
    "authentication.k8s.io": "^SelfSubjectReview ^TokenReview",
    "authorization.k8s.io": "LocalSubjectAccessReview ^SelfSubjectAccessReview ^SelfSubjectRulesReview "
    "^SubjectAccessReview",
    "autoscaling": "+HorizontalPodAutoscaler,hpa",
    "batch": "+CronJob,cj +Job",
    "certificates.k8s.io": "^+CertificateSigningRequest,csr",
    "coordination.k8s.io": "Lease",
    "discovery.k8s.io": "EndpointSlice",
    "events.k8s.io": "Event,ev",
    "flowcontrol.apiserver.k8s.io": "^+FlowSchema ^+PriorityLevelConfiguration",
    "networking.k8s.io": "^IPAddress,ip +Ingress,ing ^IngressClass NetworkPolicy,netpol ^+ServiceCIDR",
    "node.k8s.io": "^RuntimeClass",
    "policy": "+PodDisruptionBudget,pdb",
    "rbac.authorization.k8s.io": "^ClusterRole ^ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io": "^DeviceClass +ResourceClaim ResourceClaimTemplate ^ResourceSlice",
    "scheduling.k8s.io": "^PriorityClass,pc",
    "storage.k8s.io": "^CSIDriver ^CSINode CSIStorageCapacity ^StorageClass,sc ^+VolumeAttachment "
    "^VolumeAttributesClass,vac",
}
_KIND_FLAG = re.compile(r"([A-Z][A-Za-z0-9]*)\.([a-z0-9.-]+)=([a-z][-a-z0-9]*)(?::(Cluster|Namespaced))?")


def _parse_table(table: Mapping[str, str]) -> Iterator[ApiResource]:
    for group, entries in table.items():
        for entry in entries.split():
            kind, *shortcuts = entry.lstrip("^+").split(",")
            yield replace(
                guess_kind(group, kind, "endpoints" if kind == "Endpoints" else None),
                shortcuts=frozenset(shortcuts),
                subresources=_STATUS if "+" in entry else frozenset(),
                namespaced="^" not in entry,
            )


def guess_kind(group: str, kind: str, plural: str | None = None) -> ApiResource:
    """Describe a kind as most are: namespaced, with a status, and with an English plural. RBAC has no versions."""
    singular = kind.lower()
    return ApiResource(group, "", plural or plural_of(singular), kind, singular, subresources=_STATUS, namespaced=True)


BUILTIN_KINDS = tuple(_parse_table(_BUILT_IN))
OPENSHIFT_KINDS = tuple(_parse_table({"route.openshift.io": "+Route", "user.openshift.io": "^Identity ^User"}))
"""Most clusters lack these, so they are no match for a name without a group."""


def parse_kind_flag(text: str) -> ApiResource:
    """Read a value of `--kind`."""
    if not (found := _KIND_FLAG.fullmatch(text)):
        raise TidewheelError(f"{text!r} is not Kind.group=plural[:Cluster], as in Mouse.example.com=mice.")
    return replace(guess_kind(found[2], found[1], found[3]), namespaced=found[4] != "Cluster")


def known_kinds(registry: Registry, given: Iterable[ApiResource]) -> list[ApiResource]:
    """The built-in, declared and `given` kinds. Of two descriptions of one kind, the more reliable is kept."""
    external = [
        replace(guess_kind(each.group, each.kind, each.plural), namespaced=each.namespaced)
        for each in registry.all(Definition)
        if each.external
    ]
    kinds = (*external, *BUILTIN_KINDS, *given, *_declared_kinds(registry))
    return list({(each.group, each.kind): each for each in kinds}.values())


def _declared_kinds(registry: Registry) -> Iterator[ApiResource]:
    for spec in (crd["spec"] for crd in crds_of(registry)):
        names = spec["names"]
        has_status = any("status" in (each.get("subresources") or ()) for each in spec.get("versions", ()))
        yield replace(
            guess_kind(spec["group"], names.get("kind", ""), names["plural"]),
            singular=names.get("singular") or names.get("kind", "").lower(),
            shortcuts=frozenset(names.get("shortNames", ())),
            subresources=_STATUS if has_status else frozenset(),
            namespaced=spec.get("scope") != "Cluster",
        )
