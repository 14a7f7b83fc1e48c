"""The ResourceProvider and the ResourcePool through which pools serve a class. No I/O."""

import math
from datetime import timedelta

from tidewheel.environments.kinds import CLASS_LABEL, GROUP, SLEEP_PARAMETER, ClassSpec
from tidewheel.environments.settings import Settings
from tidewheel.environments.source.outputs import BUILT_IN_OUTPUTS
from tidewheel.environments.source.parameters import schema_of
from tidewheel.helpers import Json, omit_none

CLOSED = {"byName": False, "listed": False}
"""The `claims` of a provider that takes no new ones."""

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SLEEP_SCHEMA = {
    "type": "object",
    "required": ["asleep"],
    "additionalProperties": False,
    "properties": {"asleep": {"type": "boolean"}, "requestedAt": {"type": "string", "maxLength": 200}},
}


def provider_of(name: str, spec: ClassSpec, settings: Settings) -> Json:
    """A provider whose one resource is an Environment.

    Its template is the same for every claim, so any warm copy matches. No parameter has a default, or a new one would
    reach the claims that are bound and have their copies upgraded.
    """
    schemas = {key: schema_of(each) for key, each in spec.parameters.items()} | {SLEEP_PARAMETER: _SLEEP_SCHEMA}
    limits = omit_none({"perNamespace": spec.limits.per_namespace, "total": spec.limits.total})
    fields = {
        "parameters": [
            {"name": key, "allowUpdate": True, "validation": {"openAPIV3Schema": schema}}
            for key, schema in schemas.items()
        ],
        "template": {"enable": True, "definition": {"spec": {"className": name}}},
        "override": {
            "apiVersion": f"{GROUP}/v1",
            "kind": "Environment",
            "metadata": {"name": name + "-{{ guid }}", "labels": {CLASS_LABEL: name}},
            "spec": {
                "claimName": "{{ resource_claim.name | default(omit) }}",
                "claimNamespace": "{{ resource_claim.namespace | default(omit) }}",
                "parameters": "{{ resource_handle.parameter_values | object }}",
            },
        },
        "updateFilters": [{"pathMatch": "/spec/(claimName|claimNamespace|parameters(/.*)?)"}],
        "readinessCheck": _holds("Ready"),
        "healthCheck": f"not ({_holds('Stalled')})",
        "statusSummaryTemplate": {
            key: "{{ resources[0].state.status.summary['" + key + "'] | default(omit) | object }}"
            for key in (*spec.outputs, *BUILT_IN_OUTPUTS)
        },
        "copyOutputs": True,
        "claims": {"byName": True, "listed": False},
        "limits": limits or None,
        "lifespan": _lifespan(spec),
    }
    return _body(settings.provider_kind, name, settings, fields)


def pool_of(name: str, spec: ClassSpec, revision: str, settings: Settings) -> Json:
    """A pool that replaces its spares when the revision changes, and those that fail with a back-off."""
    fields = {
        "provider": {"name": name},
        "minAvailable": spec.size,
        "vars": {"revision": revision},
        "lifespan": _lifespan(spec),
        "deleteUnhealthyResourceHandles": True,
        "rollingRefresh": {"maxSurge": max(1, math.ceil(spec.size / 2)), "timeout": _duration(6 * spec.timeout)},
        "scaleDownDelay": "1s",
    }
    return _body(settings.pool_kind, name, settings, fields)


def _holds(condition: str) -> str:
    """An expression that is true if the condition is, for the Environment's present generation."""
    tests = ("'type', 'eq', '" + condition + "'", "'status', 'eq', 'True'")
    selected = " | ".join(f"selectattr({each})" for each in (*tests, "'observedGeneration', 'eq', metadata.generation"))
    return f"status.conditions | default([]) | {selected} | list | length > 0"


def _lifespan(spec: ClassSpec) -> Json | None:
    return {key: _duration(span) for key, span in vars(spec.lifespan).items() if span} or None


def _duration(span: timedelta) -> str:
    """The span in the largest unit that fits it, since some of the pools' fields take only one."""
    seconds = math.ceil(span.total_seconds())
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)


def _body(kind: str, name: str, settings: Settings, fields: Json) -> Json:
    api_version, _, kind = kind.rpartition("/")
    metadata = {"name": name, "namespace": settings.namespace, "labels": {CLASS_LABEL: name}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": omit_none(fields)}
