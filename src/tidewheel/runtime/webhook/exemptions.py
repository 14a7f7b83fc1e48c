"""The namespaces that a webhook leaves out, so that it cannot keep its own operator or the cluster from starting.

While no replica is up, a webhook that fails closed refuses every write that it matches. If the operator's pod, or
anything that the pod needs, is among those writes, no replica ever comes up. Only the kinds of which installations are
made are exempt. Any other kind, such as the operator's own, is reviewed in every namespace.
"""

from collections.abc import Iterable

from tidewheel.objects.codec import Json
from tidewheel.objects.resources import LEASES, ApiResource

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"

_GROUPS = {"", "apps", LEASES.group, "discovery.k8s.io", "events.k8s.io", "policy", "rbac.authorization.k8s.io"}
_KINDS = {("apps.openshift.io", "deploymentconfigs"), ("kopf.dev", "kopfpeerings"), ("zalando.org", "kopfpeerings")}


def exempt_namespaces(resource: ApiResource, own: Iterable[str]) -> tuple[str, ...]:
    """Return the namespaces in which writes of this kind are not reviewed. `own` are those where the operator runs."""
    if not (resource.namespaced and (resource.group in _GROUPS or (resource.group, resource.plural) in _KINDS)):
        return ()
    # Nodes that cannot renew their Leases are taken for lost.
    nodes = ["kube-node-lease"] if resource.group == LEASES.group else []
    return tuple(sorted({"kube-system", *nodes, *own}))


def leaving_out(namespaces: Iterable[str]) -> Json:
    """Return the expression of a `namespaceSelector` that leaves these namespaces out."""
    return {"key": NAMESPACE_NAME_LABEL, "operator": "NotIn", "values": list(namespaces)}


def describe_exemption(kinds: Iterable[str], namespaces: Iterable[str]) -> str:
    """Tell the user which writes are not reviewed, and why."""
    return (
        f"Writes of {', '.join(sorted(set(kinds)))} are not reviewed in the namespaces {', '.join(namespaces)}, "
        "so that the operator and the cluster can start while the webhooks are down."
    )
