"""Generates what is installed beside an operator that serves typed hooks or conversions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidewheel.manifests.kinds import BUILTIN_KINDS
from tidewheel.objects.codec import Json
from tidewheel.objects.resources import CRDS, SECRETS, VALIDATING, ApiResource
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.reconcilers.webhooks.configurations import CONFIGURATION_RESOURCES, webhook_configurations
from tidewheel.reconcilers.webhooks.conversion_review import Converter
from tidewheel.reconcilers.webhooks.declarations import has_hooks, hooks_by_path
from tidewheel.reconcilers.webhooks.subresources import NEED_THE_OBJECT, reviewed_subresources
from tidewheel.registry import Registry


class WebhookPermissions(NamedTuple):
    """The RBAC rules that an operator needs to keep its webhooks configured."""

    cluster: list[Json]
    namespace: list[Json]
    """For a Role in the Service's namespace."""


def conversion_policies(registry: Registry) -> list[Json]:
    """Return an admission policy and its binding for each CRD that is installed without its `spec.conversion`.

    Until the operator has set that, the API server converts by dropping fields, and the policy refuses the writes that
    it would convert. A placeholder in the CRD would conflict with the operator's value whenever it is applied again.
    """
    bodies: list[Json] = []
    is_safe = [
        "params.spec.conversion.strategy == 'Webhook'",
        "params.status.storedVersions == [request.requestResource.version]",
        # Nothing may keep a deleted object's finalizers on.
        "has(object.metadata.deletionTimestamp)",
    ]
    for name, versions in Converter(registry).crds.items():
        plural = versions[0].plural
        rule = {
            "apiGroups": [versions[0].group],
            "apiVersions": ["*"],
            "resources": [plural, f"{plural}/status"],
            "operations": ["CREATE", "UPDATE"],
        }
        message = (
            f"The versions of {name} cannot be converted until its operator has started, and this write could lose "
            "fields. Start the operator."
        )
        policy = {
            "paramKind": {"apiVersion": CRDS.api_version, "kind": CRDS.kind},
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": " || ".join(is_safe), "message": message}],
        }
        metadata = {"name": f"tidewheel.conversion.{name}"}
        binding = {
            "policyName": metadata["name"],
            "paramRef": {"name": name, "parameterNotFoundAction": "Allow"},
            "validationActions": ["Deny"],
        }
        for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
            bodies.append({"apiVersion": VALIDATING.api_version, "kind": kind, "metadata": metadata, "spec": spec})
    return bodies


def service_manifests(registry: Registry, address: WebhookAddress, pod_labels: Mapping[str, str]) -> list[Json]:
    """Return the Service, an empty Secret, and the configurations with no `caBundle`.

    The operator fills in the last two, so it needs no permission to create, and applying these again undoes nothing.
    """
    service = address.target
    if not (isinstance(service, ServiceReference) and has_hooks(registry)):
        return []
    port = {"name": "webhooks", "port": service.port, "targetPort": address.port}
    metadata = {"name": service.name, "namespace": service.namespace}
    # With publishNotReadyAddresses, calls would go to pods that do not listen yet, and to pods that are stopping.
    spec = {"selector": dict(pod_labels), "ports": [port]}
    bodies: list[Json] = [{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}]
    if address.certificates is None:
        bodies.append({"apiVersion": "v1", "kind": "Secret", "metadata": metadata | {"name": service.secret_name}})
    return bodies + webhook_configurations(registry, service)


def webhook_permissions(registry: Registry, address: WebhookAddress) -> WebhookPermissions:
    """Return the rules. Behind a Service, each that allows a write is limited to objects that it names."""
    permissions, target = WebhookPermissions([], []), address.target or ""
    for body in webhook_configurations(registry, target):
        resource, names = CONFIGURATION_RESOURCES[body["kind"]], [body["metadata"]["name"]]
        if isinstance(target, ServiceReference):
            permissions.cluster.append(_rule(resource, names))
        else:
            # RBAC cannot limit a create by name.
            create = {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": ["create"]}
            permissions.cluster.extend([_rule(resource, names, "delete"), create])
    if crds := list(Converter(registry).crds):
        permissions.cluster.append(_rule(CRDS, crds))
    permissions.cluster.extend(
        {"apiGroups": [group], "resources": [plural], "verbs": ["get"]} for group, plural in _read_by_hooks(registry)
    )
    if isinstance(target, ServiceReference) and address.certificates is None and has_hooks(registry):
        permissions.namespace.append(_rule(SECRETS, [target.secret_name]))
    return permissions


def _read_by_hooks(registry: Registry) -> list[tuple[str, str]]:
    """Return the group and plural of each kind that is read to review a subresource, which may be in any namespace."""
    # No built-in kind of a group such as these has a subresource that is reviewed.
    lacking = {(each.group, each.plural) for each in BUILTIN_KINDS if "." in each.group}
    read = {
        (hooks[0].definition.group, hooks[0].definition.plural)
        for hooks in hooks_by_path(registry).values()
        if not NEED_THE_OBJECT.isdisjoint(dict(reviewed_subresources(registry, hooks)))
    }
    return sorted(read - lacking)


def _rule(resource: ApiResource, names: Sequence[str], *more: str) -> Json:
    verbs = ["list", "watch", "patch", *more]
    return {"apiGroups": [resource.group], "resources": [resource.plural], "resourceNames": [*names], "verbs": verbs}
