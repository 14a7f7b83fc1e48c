"""The five CustomResourceDefinitions. They have no defaults, since clients compare what is stored exactly."""

from tidewheel.helpers import Json
from tidewheel.pools.api.references import REMOVED_RESOURCES
from tidewheel.pools.api.settings import CLAIM, HANDLE, POOL, PROVIDER, SCALING, Settings

_PRESERVE_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_STRING: Json = {"type": "string"}
_BOOLEAN: Json = {"type": "boolean"}
_COUNT: Json = {"type": "integer", "minimum": 0}
_TIME: Json = {"type": "string", "format": "date-time"}
_ANY_OBJECT: Json = {"type": "object", **_PRESERVE_UNKNOWN}
_STRING_MAP: Json = {"type": "object", "additionalProperties": _STRING}
_SINGLE_UNIT: Json = {"type": "string", "pattern": "^[0-9]+[smhd]$"}
_INTERVAL: Json = {"type": "string", "pattern": "^([0-9]{1,5}[smhd]){1,4}$"}
_NAME = r"^[a-z0-9A-Z]([a-z0-9A-Z\-._]*[a-z0-9A-Z])?$"
_HANDLE_NAME = r"^guid-[a-z0-9\-]*[a-z0-9]$"
_HEALTH = {"healthy": _BOOLEAN, "ready": _BOOLEAN, "summary": _ANY_OBJECT}
_HEALTH_COLUMNS = {"Healthy:boolean": ".status.healthy", "Ready:boolean": ".status.ready"}
# An autoscaler refuses a target that has no selector.
_POOL_SCALE = {
    "specReplicasPath": ".spec.minAvailable",
    "statusReplicasPath": ".status.resourceHandleCount.available",
    "labelSelectorPath": ".status.selector",
}


def _object(*required: str, **fields: Json) -> Json:
    return {"type": "object", "properties": fields, **({"required": list(required)} if required else {})}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


def _one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


def _described(text: str, schema: Json) -> Json:
    return {"description": text, **schema}


def _ref(*required: str, **more: Json) -> Json:
    return _object(*required, apiVersion=_STRING, kind=_STRING, name=_STRING, namespace=_STRING, **more)


_NAMESPACED_REF = _ref("apiVersion", "kind", "name", "namespace")
_REFERENCE = _ref("apiVersion", "kind", "name")
_PROVIDER_AND_PARAMETERS = _described(
    "A provider, with values for its parameters.", _object("name", name=_STRING, parameterValues=_ANY_OBJECT)
)
_VALIDATION = _object(openAPIV3Schema=_ANY_OBJECT, checks=_list(_object("name", "check", name=_STRING, check=_STRING)))
_LIMITS = {
    "default": _described("How long a claim lasts if it names no end.", _STRING),
    "maximum": _described("The longest that a claim lasts in all.", _STRING),
    "relativeMaximum": _described("How far from now an end may be.", _STRING),
}
_LIFESPAN = _object(**_LIMITS, unclaimed=_described("How long a handle lasts in its pool.", _SINGLE_UNIT))
_VARS = _described("Variables for templates.", _ANY_OBJECT)
_HANDLE_OPTIONS = {
    "preferenceScore": _described("Of two handles that suit a claim, the higher wins.", {"type": "number"}),
    "resourceAnnotations": _described("Set on the resources.", _STRING_MAP),
    "resourceLabels": _described("Set on the resources.", _STRING_MAP),
    "vars": _VARS,
}
_RESOURCE_STATUS = {
    "name": _STRING,
    "reference": _REFERENCE,
    "healthy": _BOOLEAN,
    "ready": _BOOLEAN,
    "waitingFor": _one_of("ResourceClaim", "Linked ResourceProvider", "Resource Definition"),
}

_PARAMETER = _object(
    name=_STRING,
    required=_BOOLEAN,
    allowUpdate=_BOOLEAN,
    default=_object(template=_STRING, value=_PRESERVE_UNKNOWN),
    validation=_VALIDATION,
)
_LINK = _object(
    "name",
    name=_STRING,
    resourceName=_STRING,
    parameterValues=_ANY_OBJECT,
    when=_STRING,
    waitFor=_STRING,
    templateVars=_list(_object("name", "from", **{"name": _STRING, "from": _STRING})),
)
_PROVIDER_SPEC = _object(
    approval=_described("Hold claims until they are approved.", _object(required=_BOOLEAN, pendingMessage=_STRING)),
    claims=_described(
        "Which claims it takes, and what they may set.",
        _object(
            byName=_described("Whether a claim may name it. By default, unless it exists only to be linked.", _BOOLEAN),
            listed=_described("Whether a claim may list it. By default, unless it exists only to be linked.", _BOOLEAN),
            maySet=_described(
                "Fields of the resource that a claim may set, though they reach beyond it.",
                _list(_one_of("varSecrets", "finalizers", "ownerReferences")),
            ),
        ),
    ),
    default=_described("Fills the gaps in a listed claim's template, once.", _ANY_OBJECT),
    disableCreation=_described("Claims wait for a warm handle.", _BOOLEAN),
    healthCheck=_described("An expression over the resource.", _STRING),
    lifespan=_LIFESPAN,
    limits=_described(
        "How many claims may be bound at once. Further claims wait.",
        _object(
            perNamespace=_described("The most bound claims in one namespace.", _COUNT),
            total=_described("The most bound claims in all namespaces.", _COUNT),
        ),
    ),
    linkedResourceProviders=_described("Providers whose resources come before this one's.", _list(_LINK)),
    match=_described("Chooses this provider for a listed template that has these values.", _ANY_OBJECT),
    matchIgnore=_described("Paths in which a warm handle's template may differ from a claim's.", _list(_STRING)),
    override=_described("Merged over the template. A claim cannot change what it sets.", _ANY_OBJECT),
    parameters=_list(_PARAMETER),
    copyOutputs=_described("Treat each claim of this provider as if it had copyOutputs.", _BOOLEAN),
    readinessCheck=_described("An expression over the resource.", _STRING),
    resourceClaimAnnotations=_STRING_MAP,
    resourceClaimLabels=_STRING_MAP,
    resourceName=_described("The name of its own entry.", _STRING),
    resourceRequiresClaim=_described("The resource is made only once its handle is bound.", _BOOLEAN),
    statusSummaryTemplate=_described("Rendered into the summary of handles and claims.", _ANY_OBJECT),
    template=_object(
        definition=_described("The resource, rendered with the parameters.", _ANY_OBJECT),
        enable=_described("Render default and override too.", _BOOLEAN),
        style=_one_of("jinja2"),
    ),
    updateFilters=_described(
        "The paths of an existing resource that may be changed.",
        _list(_object("pathMatch", pathMatch=_STRING, allowedOps=_list(_STRING))),
    ),
    validation=_described("Rules for a listed claim's template.", _VALIDATION),
    vars=_VARS,
)
_CLAIM_SPEC = _object(
    provider=_PROVIDER_AND_PARAMETERS,
    resources=_described(
        "Templates, in place of a provider.", _list(_object(name=_STRING, provider=_ref("name"), template=_ANY_OBJECT))
    ),
    autoDelete=_described("Delete the claim when the expression holds.", _object(when=_STRING)),
    autoDetach=_described("Delete the resources and keep the claim when the expression holds.", _object(when=_STRING)),
    copyOutputs=_described("Copy the Secret values of the summary to the Secret that claimants may read.", _BOOLEAN),
    disableCreation=_described("Wait for a warm handle.", _BOOLEAN),
    lifespan=_object(start=_TIME, end=_TIME),
)
_CLAIM_STATUS = {
    "approval": _object("state", state=_one_of("approved", "pending", "rejected"), message=_STRING),
    "provider": _object("name", name=_STRING, parameterValues=_ANY_OBJECT, validationErrors=_list(_STRING)),
    "outputs": _object(secretName=_STRING, key=_STRING, reason=_STRING, message=_STRING, observedInputs=_STRING),
    "resourceHandle": _ref(detached=_BOOLEAN),
    "lifespan": _object(start=_TIME, end=_TIME, firstReady=_TIME, maximum=_SINGLE_UNIT, relativeMaximum=_SINGLE_UNIT),
    "resources": _list(_object(**_RESOURCE_STATUS, provider=_ref(), state=_ANY_OBJECT, validationError=_STRING)),
    **_HEALTH,
}
_HANDLE_SPEC = _object(
    provider=_PROVIDER_AND_PARAMETERS,
    resources=_list(
        _object("provider", name=_STRING, provider=_NAMESPACED_REF, template=_ANY_OBJECT, reference=_REFERENCE)
    ),
    resourceClaim=_described("The claim that it is bound to.", _NAMESPACED_REF),
    resourcePool=_described("The pool that made it.", _NAMESPACED_REF),
    lifespan=_object(**_LIMITS, end=_described("When it is deleted.", _TIME)),
    **_HANDLE_OPTIONS,
)
_POOL_SPEC = _object(
    provider=_PROVIDER_AND_PARAMETERS,
    resources=_list(_object("provider", name=_STRING, provider=_NAMESPACED_REF, template=_ANY_OBJECT)),
    minAvailable=_described("How many unbound handles to keep.", _COUNT),
    maxUnready=_described("The most unbound handles that may be unready at once.", _COUNT),
    deleteUnhealthyResourceHandles=_described("Replace unbound handles that are unhealthy.", _BOOLEAN),
    lifespan=_LIFESPAN,
    autoscaling=_described(
        "Size the pool by demand, from minAvailable up.",
        _object(
            "maxAvailable",
            maxAvailable=_described("The most unbound handles that demand can call for.", _COUNT),
            window=_described("How long a claim counts as demand. By default 30m.", _INTERVAL),
        ),
    ),
    scaleDownDelay=_described("Delete handles that have been surplus for this long. With autoscaling, 5m.", _INTERVAL),
    rollingRefresh=_described(
        "Replace unbound handles when the pool or its providers change.",
        _object(
            maxSurge=_described("How many to replace at once. By default 1.", {"type": "integer", "minimum": 1}),
            timeout=_described("How long a replacement may take to be ready. By default 30m.", _INTERVAL),
        ),
    ),
    backOff=_described(
        "Wait before replacing handles that keep failing.",
        _object(
            initial=_described("The first wait, which doubles. By default 5s.", _INTERVAL),
            maximum=_described("The longest wait. By default 10m.", _INTERVAL),
        ),
    ),
    **_HANDLE_OPTIONS,
)
_POOL_STATUS = {
    "desiredAvailable": {"type": "integer"},
    "provisioningSeconds": {"type": "integer"},
    "selector": _STRING,
    "claims": _described(
        "Totals of the claims that took one of its handles, or had one made from its providers.",
        _object(
            since=_TIME,
            **dict.fromkeys(("hits", "misses", "waitSeconds", "longestWaitSeconds", "countedUntil"), _COUNT),
            countedSince={"type": "object", "additionalProperties": _COUNT},
        ),
    ),
    "resourceHandleCount": _object(available={"type": "integer"}, ready={"type": "integer"}),
    "resourceHandles": _list(_object(name=_STRING, healthy=_BOOLEAN, ready=_BOOLEAN)),
}
_SCALING_SPEC = _object(
    "resourcePool",
    "count",
    resourcePool=_object("name", name=_STRING),
    count=_described("How many more handles to make.", _COUNT),
    at=_described("When to begin. By default, now.", _TIME),
)


def crds(settings: Settings) -> list[Json]:
    """The CRDs, in the installation's API group and version."""
    provider_columns = {"Api Version": ".spec.override.apiVersion", "Kind": ".spec.override.kind"}
    claim_columns = {"Handle": ".status.resourceHandle.name", "Provider": ".spec.provider.name", **_HEALTH_COLUMNS}
    handle_columns = {
        "Provider": ".spec.provider.name",
        "Pool": ".spec.resourcePool.name",
        **_HEALTH_COLUMNS,
        "Claim Namespace": ".spec.resourceClaim.namespace",
        "Claim Name": ".spec.resourceClaim.name",
    }
    pool_columns = {
        "ResourceProvider": ".spec.provider.name",
        "Min:integer": ".spec.minAvailable",
        "Available:integer": ".status.resourceHandleCount.available",
        "Ready:integer": ".status.resourceHandleCount.ready",
    }
    scaling_columns = {
        "Pool": ".spec.resourcePool.name",
        "Count:integer": ".spec.count",
        "At": ".spec.at",
        "State": ".status.state",
    }
    handle_status = {"resources": _list(_object(**_RESOURCE_STATUS)), REMOVED_RESOURCES: _list(_REFERENCE), **_HEALTH}
    scaling_status = {"count": {"type": "integer"}, "state": _one_of("waiting", "scaling", "done")}
    return [
        _crd(settings, PROVIDER, "Says how to make one Kubernetes object.", _PROVIDER_SPEC, None, provider_columns),
        _crd(settings, CLAIM, "Takes a warm handle, or has one made.", _CLAIM_SPEC, _CLAIM_STATUS, claim_columns),
        _crd(settings, HANDLE, "Owns an ordered list of resources.", _HANDLE_SPEC, handle_status, handle_columns),
        _crd(settings, POOL, "Keeps unbound handles warm.", _POOL_SPEC, _POOL_STATUS, pool_columns),
        _crd(
            settings, SCALING, "Adds handles to a pool at a given time.", _SCALING_SPEC, scaling_status, scaling_columns
        ),
    ]


def _crd(settings: Settings, kind: str, text: str, spec: Json, status: Json | None, columns: dict[str, str]) -> Json:
    name = {"type": "string", "maxLength": 63, "pattern": _HANDLE_NAME if kind == HANDLE else _NAME}
    schema = _object(
        "spec",
        apiVersion=_STRING,
        kind=_STRING,
        metadata=_object(name=name),
        spec=spec,
        status={**_object(**(status or {}), diffBase=_STRING, kopf=_ANY_OBJECT), **_PRESERVE_UNKNOWN},
    )
    printed = [
        {"name": title.partition(":")[0], "type": title.partition(":")[2] or "string", "jsonPath": path}
        for title, path in {**columns, "Age:date": ".metadata.creationTimestamp"}.items()
    ]
    version = {
        "name": settings.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": _described(text, schema)},
        "additionalPrinterColumns": printed,
        **({} if status is None else {"subresources": {"status": {}}}),
    }
    if kind == POOL:
        version["subresources"] = {"status": {}, "scale": _POOL_SCALE}
    names = {"kind": kind, "plural": f"{kind.lower()}s", "singular": kind.lower()}
    return {"spec": {"group": settings.domain, "scope": "Namespaced", "names": names, "versions": [version]}}
