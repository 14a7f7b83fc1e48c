"""What surrounds an installation: the namespace with its limits, and the accounts of installer and claimant. No I/O."""

from collections.abc import Sequence

from tidewheel.environments.kinds import CLASS_LABEL, ClassSpec, Environment, InstalledObject
from tidewheel.environments.source.rendering import with_namespace
from tidewheel.helpers import Json

RBAC = "rbac.authorization.k8s.io"
NAMESPACE, SECRET, SERVICE_ACCOUNT = "v1/Namespace", "v1/Secret", "v1/ServiceAccount"
ROLE_BINDING, CLUSTER_ROLE, CLUSTER_ROLE_BINDING = (
    f"{RBAC}/v1/{each}" for each in ("RoleBinding", "ClusterRole", "ClusterRoleBinding")
)
QUOTA, NETWORK_POLICY = "v1/ResourceQuota", "networking.k8s.io/v1/NetworkPolicy"
CLAIMANT, INSTALLER = "tidewheel-claimant", "tidewheel-installer"


def manifest(kind: str, name: str, namespace: str | None = None, /, **fields: object) -> Json:
    """An object of a kind such as `v1/Secret`."""
    api_version, _, kind = kind.rpartition("/")
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def namespace_of(environment: Environment, spec: ClassSpec) -> Json:
    """The namespace. With no Pod Security level, whoever may create a pod there could take over its node."""
    body = manifest(NAMESPACE, environment.metadata.name)
    labels = {CLASS_LABEL: environment.spec.class_name, "pod-security.kubernetes.io/enforce": spec.pod_security}
    return {**body, "metadata": {**body["metadata"], "labels": labels}}


def restrictions_of(environment: Environment, spec: ClassSpec) -> list[Json]:
    """The quota and the network policies that the class asks for."""
    name, found = environment.metadata.name, []
    if spec.quota:
        found.append(manifest(QUOTA, "tidewheel", name, spec={"hard": {k: str(v) for k, v in spec.quota.items()}}))
    if spec.network_policy is not None:
        found.append(manifest(NETWORK_POLICY, "tidewheel", name, spec=with_namespace(spec.network_policy, name)))
    if spec.isolated:
        allowed = filter(None, (name, environment.spec.claim_namespace))
        peers = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": each}}} for each in allowed]
        policy = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [{"from": peers}]}
        found.append(manifest(NETWORK_POLICY, "tidewheel-isolation", name, spec=policy))
    return found


def installer_account(name: str, home: str) -> Json:
    """The installer's account. It is outside the copy's namespace, where a claimant could use its token."""
    return manifest(SERVICE_ACCOUNT, f"{name}-installer", home, automountServiceAccountToken=False)


def claimant_account(name: str) -> Json:
    """The account whose token a claimant is given."""
    return manifest(SERVICE_ACCOUNT, CLAIMANT, name, automountServiceAccountToken=False)


def role_binding(name: str, namespace: str | None, role: str, account: Json) -> Json:
    """Give an account a ClusterRole in one namespace, or with None in the whole cluster."""
    subject = {"kind": "ServiceAccount", **{key: account["metadata"][key] for key in ("name", "namespace")}}
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    kind = ROLE_BINDING if namespace else CLUSTER_ROLE_BINDING
    return manifest(kind, name, namespace, roleRef=reference, subjects=[subject])


def installer_permissions(name: str, home: str, cluster_objects: Sequence[InstalledObject]) -> list[Json]:
    """All permissions in the copy's namespace, and outside it those for the cluster-scoped objects that are allowed."""
    account = installer_account(name, home)
    found = [role_binding(INSTALLER, name, "cluster-admin", account)]
    names: dict[tuple[str, str | None], list[str]] = {}
    for each in cluster_objects:
        names.setdefault((each.group, each.plural), []).append(each.name)
    rules: list[Json] = []
    for (group, plural), listed in names.items():
        # RBAC cannot limit a create by name. A role can be made or bound only by who holds it, or has these verbs.
        where = {"apiGroups": [group], "resources": [plural]}
        rules.append({**where, "verbs": ["get", "list", "watch", "create", *["escalate"] * (plural == "clusterroles")]})
        if plural != "customresourcedefinitions":
            rules.append({**where, "resourceNames": listed, "verbs": ["update", "patch", "delete"]})
    if any(group == RBAC for group, _ in names):
        rules.append({"apiGroups": [RBAC], "resources": ["clusterroles"], "verbs": ["bind"]})
    if rules:
        role = f"{INSTALLER}-{name}"
        found += [manifest(CLUSTER_ROLE, role, rules=rules), role_binding(role, None, role, account)]
    return found
