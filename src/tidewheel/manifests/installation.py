"""Generates the objects that install an operator: CRDs, a ServiceAccount, roles, Services and a Deployment."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tidewheel.manifests.crds import crds_of
from tidewheel.manifests.kinds import known_kinds
from tidewheel.manifests.permissions import Permissions, RoleNamespace
from tidewheel.manifests.webhooks import service_manifests, webhook_permissions
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.specs import ServiceSpec
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.reconcilers.webhooks.configurations import crd_conversions, exemption_notes, webhook_routes
from tidewheel.registry import Registry

_RBAC = "rbac.authorization.k8s.io"
_METRICS_PORT = 8080
_USER = 65532


@dataclass(frozen=True, kw_only=True)
class Installation:
    """The choices that `tidewheel manifests` takes as flags."""

    name: str
    namespace: str
    image: str
    code: Sequence[str]
    """The arguments of `tidewheel run` that name the operator's files and modules."""
    served: Sequence[str]
    kinds: Sequence[ApiResource]
    """Descriptions of kinds that are neither built in nor declared."""
    env: Mapping[str, str]
    replicas: int | None
    """By default 1, or 2 for an operator with webhooks."""
    shards: int

    @property
    def labels(self) -> dict[str, str]:
        """The labels of every generated object, which also select the operator's pods."""
        return {"app.kubernetes.io/name": self.name, "app.kubernetes.io/component": "operator"}

    @property
    def webhooks(self) -> str:
        """The value of `--webhooks` for the operator."""
        return f"service:{self.namespace}/{self.name}"

    def metadata(self, namespace: RoleNamespace, name: str | None = None) -> Json:
        """The metadata of a generated object, which is by default named after the operator."""
        return {"name": name or self.name, **({"namespace": namespace} if namespace else {}), "labels": self.labels}


def generate_manifests(
    installation: Installation, registry: Registry, *, with_kopf: bool = True
) -> tuple[list[Json], list[str]]:
    """Return the objects that install a loaded operator, in an order in which they apply, and notes for the user.

    Kopf's handlers belong to the process and not to the registry, so `with_kopf` says whether they are this operator's.
    """
    permissions = Permissions(known_kinds(registry, installation.kinds), installation.served, installation.namespace)
    permissions.add_reconcilers(registry)
    has_kopf_handlers = False
    if with_kopf and sys.modules.get("tidewheel.kopf"):
        from tidewheel.manifests.kopf_permissions import add_kopf_handlers

        has_kopf_handlers = add_kopf_handlers(permissions)
    if not registry.declarations and not has_kopf_handlers:
        raise TidewheelError("This code declares no resource, reconciler, hook or handler.")
    exemptions = exemption_notes(registry, ServiceReference(installation.namespace, installation.name))
    return _objects(installation, registry, permissions.rules()), [*permissions.notes, *exemptions]


def _objects(installation: Installation, registry: Registry, rules: dict[RoleNamespace, list[Json]]) -> list[Json]:
    crds = crds_of(registry)
    address = WebhookAddress.parse(installation.webhooks) if webhook_routes(registry) else None
    webhook_objects: list[Json] = []
    if address is not None and address.target is not None:
        conversions = crd_conversions(registry, address.target)
        for crd in crds:
            if conversion := conversions.get(crd["metadata"]["name"]):
                crd["spec"]["conversion"] = conversion
        access = webhook_permissions(registry, address)
        for where, more in ((None, access.cluster), (installation.namespace, access.namespace)):
            rules[where] = [*rules.get(where, ()), *more]
        webhook_objects = service_manifests(registry, address, installation.labels)
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": installation.metadata(installation.namespace)}
    ports = {"metrics": _METRICS_PORT, **({"webhooks": address.port} if address else {})}
    services, taken = [], {installation.name} if address else set()
    for service in registry.all(ServiceSpec):
        for name, exposed in service.exposes.items():
            if name in taken:
                raise TidewheelError(f"The service {service.name!r} exposes {name!r}, which is another Service's name.")
            taken.add(name)
            _add_ports(ports, exposed, service.name)
            services.append(_service(installation, name, exposed))
    # Writes fail while no replica serves the webhooks, so one must be left when another's node is drained.
    replicas = installation.replicas or (2 if address else 1)
    budgets = [_disruption_budget(installation)] if replicas > 1 else []
    deployment = _deployment(installation, address, ports, replicas)
    return [*crds, account, *_roles(installation, rules), *webhook_objects, *services, *budgets, deployment]


def _add_ports(ports: dict[str, int], exposed: Mapping[str, int], declarer: str) -> None:
    for name, number in exposed.items():
        for other, its_number in ports.items():
            if (name == other) != (number == its_number):
                raise TidewheelError(
                    f"The service {declarer!r} exposes {name!r} on {number}, and the pod has {other!r} on {its_number}."
                )
        ports[name] = number


def _service(installation: Installation, name: str, exposed: Mapping[str, int]) -> Json:
    ports = [{"name": port, "port": number, "targetPort": port} for port, number in exposed.items()]
    metadata = installation.metadata(installation.namespace, name)
    spec = {"selector": installation.labels, "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _roles(installation: Installation, rules: Mapping[RoleNamespace, list[Json]]) -> Iterator[Json]:
    # With the namespace in the name, two installations of one operator keep their own.
    name = f"{installation.name}.{installation.namespace}"
    for where in sorted((where for where in rules if rules[where]), key=lambda where: where or ""):
        kind = "Role" if where else "ClusterRole"
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": installation.metadata(where, name)}
        yield head | {"rules": rules[where]}
        yield head | {
            "kind": f"{kind}Binding",
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": installation.name, "namespace": installation.namespace}],
        }


def _disruption_budget(installation: Installation) -> Json:
    selector = {"matchLabels": installation.labels}
    spec = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": selector}
    metadata = installation.metadata(installation.namespace)
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def _deployment(
    installation: Installation, address: WebhookAddress | None, ports: Mapping[str, int], replicas: int
) -> Json:
    pod: Json = {
        "serviceAccountName": installation.name,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(installation, address, ports)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    if replicas > 1:
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
        pod["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": installation.labels}}]
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": installation.labels},
        "template": {"metadata": {"labels": installation.labels}, "spec": pod},
    }
    metadata = installation.metadata(installation.namespace)
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def _container(installation: Installation, address: WebhookAddress | None, ports: Mapping[str, int]) -> Json:
    scope = [f"--namespace={each}" for each in installation.served] or ["--all-namespaces"]
    election = [f"--leader-elect={installation.namespace}/{installation.name}"]
    election += [f"--shards={installation.shards}"] * (installation.shards > 1)
    arguments = [*installation.code, *scope, *election, f"--metrics=:{_METRICS_PORT}"]
    if address is not None:
        arguments.append(f"--webhooks={installation.webhooks}")
    env = [{"name": name, "value": value} for name, value in installation.env.items()]
    alive = {"httpGet": {"path": "/healthz", "port": "metrics"}, "timeoutSeconds": 5}
    return {
        "name": "operator",
        "image": installation.image,
        "command": ["tidewheel", "run"],
        "args": arguments,
        **({"env": env} if env else {}),
        "ports": [{"name": name, "containerPort": number} for name, number in ports.items()],
        "startupProbe": alive | {"periodSeconds": 2, "failureThreshold": 150},
        "livenessProbe": alive | {"periodSeconds": 20},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "metrics"}, "timeoutSeconds": 5, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
