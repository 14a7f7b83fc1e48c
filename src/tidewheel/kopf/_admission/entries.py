"""The entries of a managed webhook configuration that Kopf handlers call for, and their merge with stored ones. No I/O.

Whatever Kopf would write and the API server would accept is written the same, but for the namespaces that
an entry leaves out so that it cannot lock the cluster.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote

from tidewheel.client.auth.in_cluster import home_namespaces
from tidewheel.client.pem import merge_bundles
from tidewheel.kopf._api.types import WebhookClientConfig
from tidewheel.kopf._registry.filters import ABSENT, PRESENT
from tidewheel.kopf._registry.handlers import WebhookHandler
from tidewheel.objects.codec import Json, omit_none
from tidewheel.objects.resources import ApiResource
from tidewheel.objects.selectors import parse_labels
from tidewheel.runtime.webhook.exemptions import exempt_namespaces, leaving_out
from tidewheel.runtime.webhook.reviews import same_target

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SERVICE_PATH = re.compile(rf"{_LABEL}([./]{_LABEL})*")
_MAX_NAME = 253
_OPERATORS = {"in": "In", "notin": "NotIn", "exists": "Exists", "absent": "DoesNotExist"}
_CONNECTIONS = ("attach", "exec", "portforward", "proxy")
_UNMANAGED_FIELDS = ("namespaceSelector", "matchConditions", "reinvocationPolicy")
# No namespace can have this name. It tells our expression in a namespaceSelector from those that others have added.
_OWN_EXPRESSION = "tidewheel.dev"


class WebhookEntry(NamedTuple):
    """An item of a configuration's `webhooks`. A persistent one stays when the operator exits."""

    content: Json
    persistent: bool


def build_entries(
    handlers: Iterable[WebhookHandler], resources: Sequence[ApiResource], client: WebhookClientConfig, suffix: str
) -> list[WebhookEntry]:
    """Return the entries. Handlers that share an id share one if they can, since each entry costs a call."""
    unnamed: list[tuple[str, WebhookEntry]] = []
    rules: list[list[Json]] = []
    for handler in handlers:
        for exempt, selected in group_by_exemption(handler, resources, client).items():
            key = (handler.id, WebhookEntry(_content(handler, client, exempt), bool(handler.persistent)))
            if key not in unnamed:
                unnamed.append(key)
                rules.append([])
            known = rules[unnamed.index(key)]
            known.extend(rule for rule in _rules(handler, selected) if rule not in known)
    named: dict[str, WebhookEntry] = {}
    for (handler_id, entry), own in zip(unnamed, rules, strict=True):
        stem = _slug(handler_id, _MAX_NAME - len(suffix) - 5)
        name, count = f"{stem}.{suffix}", 1
        while name in named:
            count += 1
            name = f"{stem}-{count}.{suffix}"
        named[name] = WebhookEntry({"name": name, **entry.content, **({"rules": own} if own else {})}, entry.persistent)
    return list(named.values())


def group_by_exemption(
    handler: WebhookHandler, resources: Sequence[ApiResource], client: WebhookClientConfig
) -> dict[tuple[str, ...], list[ApiResource]]:
    """Group the resources that a handler selects by the namespaces that its entry for them must leave out."""
    own = home_namespaces()
    if (service := client.get("service")) and (namespace := service.get("namespace")):
        own.add(namespace)
    groups: dict[tuple[str, ...], list[ApiResource]] = {}
    for resource in handler.selector.select(resources) if handler.selector else ():
        groups.setdefault(exempt_namespaces(resource, own) if _can_lock(handler) else (), []).append(resource)
    return dict(sorted(groups.items())) or {(): []}


def _can_lock(handler: WebhookHandler) -> bool:
    """Whether writes fail while the handler is down. Nothing needs a connection, as `kubectl exec` makes, to start."""
    only_connects = set(handler.operations or ()) == {"CONNECT"} or handler.subresource in _CONNECTIONS
    return not (handler.ignore_failures or only_connects)


def merge_entries(desired: Iterable[WebhookEntry], stored: Sequence[Json]) -> list[Json]:
    """The list to store. It equals `stored` if nothing needs writing.

    What handlers cannot say is kept as it is found, since cloud providers and CA injectors would put it back. A new
    entry takes it from another of the same handler, or the API server might not trust the certificate there.
    """
    by_name = {each["name"]: each for each in stored}
    result = []
    for content, _ in desired:
        siblings = (each for each in stored if same_target(each["clientConfig"], content["clientConfig"]))
        found = by_name.get(content["name"]) or next(siblings, {})
        client = _with_bundle(content["clientConfig"], found.get("clientConfig", {}))
        unmanaged = {key: found[key] for key in _UNMANAGED_FIELDS if key in found}
        entry = {**unmanaged, **content, "clientConfig": client}
        if "namespaceSelector" in found:
            entry["namespaceSelector"] = _merge_selectors(
                content.get("namespaceSelector", {}), found["namespaceSelector"]
            )
        result.append(entry)
    return result


def _merge_selectors(own: Json, found: Json) -> Json:
    """Return the selector that was found, with our expression in place of any that we wrote earlier."""
    wanted = own.get("matchExpressions", [])
    kept = [each for each in found.get("matchExpressions", ()) if each in wanted or not _is_own(each)]
    expressions = kept + [each for each in wanted if each not in kept]
    return omit_none({**found, "matchExpressions": expressions or None})


def _is_own(expression: Json) -> bool:
    return _OWN_EXPRESSION in expression.get("values", ())


def _with_bundle(own: Json, found: Json) -> Json:
    """Replicas at one address do not all change their certificate at once, so the one before stays trusted there."""
    bundle, stored = own.get("caBundle"), found.get("caBundle")
    if bundle and stored and same_target(own, found):
        with suppress(ValueError):  # The API server will say that it is not base64.
            bundle = base64.b64encode(merge_bundles(base64.b64decode(stored), base64.b64decode(bundle))).decode()
    return {**own, "caBundle": bundle or stored} if bundle or stored else own


@cache
def service_path(handler_id: str) -> str:
    """Return the id, or a substitute if the API server would refuse it in a Service's path, as for an underscore."""
    if _SERVICE_PATH.fullmatch(handler_id):
        return handler_id
    return f"{_slug(handler_id, 200)}-{hashlib.sha256(handler_id.encode()).hexdigest()[:8]}"


def _slug(handler_id: str, longest: int) -> str:
    text = handler_id.replace("_", "-").replace("/", ".")
    text = re.sub(r"[^A-Za-z0-9.-]", lambda found: found[0].encode().hex(), text).lower()[:longest]
    return ".".join(filter(None, (label.strip("-") for label in text.split(".")))) or "webhook"


def _content(handler: WebhookHandler, client: WebhookClientConfig, exempt: Sequence[str]) -> Json:
    """Defaults are spelled out, so that the entry compares equal to what the server stores."""
    expressions = list(_expressions(handler))
    return {
        "clientConfig": _client_config(client, handler.id),
        "failurePolicy": "Ignore" if handler.ignore_failures else "Fail",
        "matchPolicy": "Equivalent",
        **({"namespaceSelector": {"matchExpressions": [leaving_out([*exempt, _OWN_EXPRESSION])]}} if exempt else {}),
        "objectSelector": {"matchExpressions": expressions} if expressions else {},
        "sideEffects": "NoneOnDryRun" if handler.side_effects else "None",
        "timeoutSeconds": 30,
        # Behind a Service, a Kopf replica could write the very same entries, and its arrival would go unnoticed.
        # Kopf also lists v1beta1, which an API server that knows v1 never chooses.
        "admissionReviewVersions": ["v1"] if client.get("service") else ["v1", "v1beta1"],
    }


def _client_config(client: WebhookClientConfig, handler_id: str) -> Json:
    config: Json = {key: value for key, value in client.items() if value}
    if "url" in config:
        config["url"] = f"{config['url'].rstrip('/')}/{quote(handler_id)}"
    if "service" in config:
        service: dict[str, Any] = {key: value for key, value in config["service"].items() if value}
        path = f"{service.get('path', '').rstrip('/')}/{service_path(handler_id)}"
        config["service"] = {"port": 443, **service, "path": path}
    return config


def _expressions(handler: WebhookHandler) -> Iterable[Json]:
    for key, value in (handler.filters.labels or {}).items():
        if value is PRESENT or value is ABSENT:
            yield {"key": key, "operator": "Exists" if value is PRESENT else "DoesNotExist"}
        elif not callable(value):
            yield {"key": key, "operator": "In", "values": [str(value)]}
    # A selector that is stored has no < or >. Those are checked when the review arrives.
    for each in parse_labels(handler.filters.label_selector or ""):
        if operator := _OPERATORS.get(each.operator):
            yield {"key": each.key, "operator": operator, **({"values": list(each.values)} if each.values else {})}


def _rules(handler: WebhookHandler, resources: Sequence[ApiResource]) -> Iterable[Json]:
    operations = handler.operations or ["*"]
    for resource in resources:
        yield {
            # A set's order differs from one replica to the next.
            "operations": sorted(operations) if isinstance(operations, Set) else list(dict.fromkeys(operations)),
            "apiGroups": [resource.group],
            "apiVersions": [resource.version],
            "resources": [f"{resource.plural}/{handler.subresource}" if handler.subresource else resource.plural],
            "scope": "*",
        }
