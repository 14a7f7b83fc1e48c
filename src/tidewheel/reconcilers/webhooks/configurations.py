"""The paths on which a registry's hooks are served, and the configurations that point the API server at them."""

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tidewheel.client.auth.in_cluster import home_namespaces
from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.resources import MUTATING, VALIDATING
from tidewheel.reconcilers.webhooks.address import ServiceReference
from tidewheel.reconcilers.webhooks.admission import admit, guard, guard_condition, guard_path
from tidewheel.reconcilers.webhooks.conversion_review import Converter
from tidewheel.reconcilers.webhooks.declarations import AdmissionHook, hooks_by_path
from tidewheel.reconcilers.webhooks.kept_fields import KEPT_ANNOTATIONS
from tidewheel.reconcilers.webhooks.subresources import reviewed_subresources, subresource_path
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.exemptions import describe_exemption, exempt_namespaces, leaving_out
from tidewheel.typed.definition import Definition

if TYPE_CHECKING:
    from tidewheel.runtime.webhook.server import Call, Route

_CONVERT_PATH = "/convert"
CONFIGURATION_RESOURCES = {str(each.kind): each for each in (MUTATING, VALIDATING)}


def webhook_routes(registry: Registry) -> "Mapping[str, Route]":
    """Return the handler of each path. Raises `DefinitionError` if some version cannot be converted to another."""
    routes: dict[str, Route] = {path: partial(admit, hooks) for path, hooks in hooks_by_path(registry).items()}
    if (converter := Converter(registry)).crds:
        routes[_CONVERT_PATH] = partial(_answer, converter.answer)
        routes |= {guard_path(part): partial(_answer, partial(guard, converter, part)) for part in KEPT_ANNOTATIONS}
    return routes


async def _answer(handler: Callable[[Json], Json], call: "Call") -> Json:
    return handler(call.payload)


def webhook_configurations(
    registry: Registry, target: ServiceReference | str, bundle: bytes | None = None
) -> list[Json]:
    """Return the mutating and the validating configuration, each if it would have a webhook. `bundle` is in PEM."""
    grouped, converted = hooks_by_path(registry), Converter(registry).crds
    config, bodies = partial(_client_config, target, bundle=bundle), []
    for phase, resource in zip(("default", "validate"), CONFIGURATION_RESOURCES.values(), strict=True):
        of_phase = {path: hooks for path, hooks in grouped.items() if hooks[0].phase == phase}
        webhooks = []
        for path, hooks in of_phase.items():
            webhooks.append(webhook := _admission_webhook(hooks, target, config(path)))
            if rules := _subresource_rules(registry, hooks):
                # Under a name of its own, so that an operator whose configuration lacks it says so.
                name = f"subresources.{webhook['name']}"
                webhooks.append(
                    webhook | {"name": name, "clientConfig": config(subresource_path(path)), "rules": rules}
                )
        if phase == "default":
            # Defaulters must see the whole spec. The conversions for them work from the sent status, not the stored.
            before = [_guard_webhook(each, "spec", config(guard_path("spec"))) for each in converted.values()]
            after = [_guard_webhook(each, "status", config(guard_path("status"))) for each in converted.values()]
            webhooks = [*before, *webhooks, *after]
        if webhooks:
            first = min([hooks[0].definition.crd_name.rstrip(".") for hooks in grouped.values()] or converted)
            name = f"{target.name}.{target.namespace}" if isinstance(target, ServiceReference) else f"tidewheel.{first}"
            head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}
            bodies.append(head | {"webhooks": webhooks})
    return bodies


def exemption_notes(registry: Registry, target: ServiceReference | str) -> list[str]:
    """Say, for each kind that has hooks, in which namespaces they are not called, if in any."""
    exempt = {hook.definition.kind: _exempt(hook.definition, target) for hook in registry.all(AdmissionHook)}
    return [describe_exemption([kind], namespaces) for kind, namespaces in exempt.items() if namespaces]


def _exempt(definition: Definition, target: ServiceReference | str) -> tuple[str, ...]:
    own = [target.namespace] if isinstance(target, ServiceReference) else home_namespaces()
    return exempt_namespaces(definition.resource, own)


def crd_conversions(registry: Registry, target: ServiceReference | str, bundle: bytes | None = None) -> dict[str, Json]:
    """Return the `spec.conversion` of each CRD that needs one, by the CRD's name."""
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": _client_config(target, _CONVERT_PATH, bundle)}
    return {name: {"strategy": "Webhook", "webhook": plain_copy(webhook)} for name in Converter(registry).crds}


def _client_config(target: ServiceReference | str, path: str, bundle: bytes | None) -> Json:
    config: Json
    if isinstance(target, ServiceReference):
        config = {"service": {"namespace": target.namespace, "name": target.name, "port": target.port, "path": path}}
    else:
        config = {"url": target.rstrip("/") + path}
    return config | ({"caBundle": base64.b64encode(bundle).decode()} if bundle else {})


def _admission_webhook(hooks: Sequence[AdmissionHook], target: ServiceReference | str, client_config: Json) -> Json:
    definition = hooks[0].definition
    operations = sorted({operation for hook in hooks for operation in hook.operations})
    name = f"{definition.plural}.{definition.version}.{definition.group or 'core'}"
    webhook = _webhook(name, [definition], [definition.plural], operations, client_config)
    if exempt := _exempt(definition, target):
        webhook["namespaceSelector"] = {"matchExpressions": [leaving_out(exempt)]}
    # A write in another version is converted for the hook, so it is no way round.
    return webhook | {"matchPolicy": "Equivalent"}


def _subresource_rules(registry: Registry, hooks: Sequence[AdmissionHook]) -> list[Json]:
    definition = hooks[0].definition
    # Every version, since one that has a subresource is not equivalent to one that lacks it.
    return [
        _rule(definition.group, ["*"], [f"{definition.plural}/{subresource}"], [operation])
        for subresource, operation in reviewed_subresources(registry, hooks)
    ]


def _guard_webhook(versions: Sequence[Definition], part: str, client_config: Json) -> Json:
    plural, name = versions[0].plural, f"kept-{part}.{versions[0].crd_name}"
    operations = ["CREATE", "UPDATE"] if part == "spec" else ["UPDATE"]
    return _webhook(name, versions, [plural, f"{plural}/status"], operations, client_config) | {
        "matchPolicy": "Exact",
        "matchConditions": [{"name": "concerns-kept-fields", "expression": guard_condition(part)}],
        # A later webhook of someone else's may have the object converted too.
        "reinvocationPolicy": "IfNeeded" if part == "status" else "Never",
    }


def _webhook(
    name: str, versions: Sequence[Definition], resources: list[str], operations: Sequence[str], client_config: Json
) -> Json:
    return {
        "name": name,
        "clientConfig": client_config,
        "rules": [_rule(versions[0].group, [each.version for each in versions], resources, operations)],
        "failurePolicy": "Fail",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 10,
    }


def _rule(group: str, versions: list[str], resources: list[str], operations: Sequence[str]) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": versions,
        "resources": resources,
        "operations": operations,
        "scope": "*",
    }
