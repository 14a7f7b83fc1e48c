"""The order in which several children are applied, so that each finds what it needs."""

from tidewheel.objects.resources import BUILTIN_GROUPS
from tidewheel.typed.kinds import Kind

_WORKLOADS, _CUSTOM = "other built-in kinds", "custom kinds"
_ORDER = (
    ["Namespace"],
    ["CustomResourceDefinition"],
    # These affect only the pods and claims that come after them.
    ["ResourceQuota", "LimitRange", "NetworkPolicy", "PriorityClass", "RuntimeClass", "StorageClass", "IngressClass"],
    ["ServiceAccount", "ClusterRole", "Role"],
    ["ClusterRoleBinding", "RoleBinding"],
    ["Secret", "ConfigMap", "PersistentVolume"],
    ["PersistentVolumeClaim", "Service"],
    [_WORKLOADS],
    [_CUSTOM],
    # Until their pods run, these make the server refuse other objects.
    ["APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"],
)
_RANKS = {name: rank for rank, names in enumerate(_ORDER) for name in names}

CRD_RANK = _RANKS["CustomResourceDefinition"]


def rank_of(kind: Kind) -> int:
    """Return the kind's place in the order. A lower one is applied first."""
    return _RANKS.get(kind.kind, _RANKS[_WORKLOADS]) if kind.group in BUILTIN_GROUPS else _RANKS[_CUSTOM]
