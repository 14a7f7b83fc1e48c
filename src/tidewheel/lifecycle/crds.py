"""The CRDs. They accept whatever Anarchy's accept, so that installing them over Anarchy's loses no field."""

from tidewheel.helpers import Json
from tidewheel.lifecycle.settings import Settings

_DURATION = "^[0-9]+[smh]$"
_INTERVAL = "^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s?)?$"
_QUANTITY = r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$"
_READY_REASON = '.status.conditions[?(@.type=="Ready")].reason'


def crds(settings: Settings) -> list[Json]:
    """The five CRDs of an installation, in the API group of these settings."""
    subject_columns = {
        "Governor": ".spec.governor",
        "Current State": ".spec.vars.current_state",
        "Desired State": ".spec.vars.desired_state",
        "Delete": ".metadata.deletionTimestamp",
        "Status": _READY_REASON,
    }
    action_columns = {
        "Governor": ".spec.governorRef.name",
        "Subject": ".spec.subjectRef.name",
        "Action": ".spec.action",
        "After": ".spec.after",
        "Run": ".status.runRef.name",
        "State": ".status.state",
        "Finished": ".status.finishedTimestamp",
    }
    run_columns = {
        "Governor": ".spec.governor.name",
        "Subject": ".spec.subject.name",
        "Action": ".spec.action.name",
        "Event": ".spec.handler.name",
        "Runner": ".metadata.labels." + settings.runner_label.replace(".", "\\."),
    }
    return [
        _crd(settings, "AnarchyGovernor", _governor(), {"Status": _READY_REASON}),
        _crd(settings, "AnarchySubject", _subject(), subject_columns),
        _crd(settings, "AnarchyAction", _action(), action_columns),
        _crd(settings, "AnarchyRun", _run(), run_columns),
        _crd(settings, "AnarchyRunner", _runner(), {"Min": ".spec.minReplicas", "Max": ".spec.maxReplicas"}),
    ]


def commune_crd(settings: Settings) -> Json:
    """The CRD of AnarchyCommune, which only the commune operator serves."""
    quantity = {"x-kubernetes-int-or-string": True, "pattern": _QUANTITY, "minimum": 0}
    amounts = _object({"cpu": quantity, "memory": quantity})
    runner = _runner()
    del runner["properties"]["podTemplate"]
    runner["properties"]["resources"] = _object({"limits": amounts, "requests": amounts})
    runners = _map(runner) | {"maxProperties": 100, "description": "By name. Default one, named default."}
    spec = _object({"runners": runners, "envVars": _free() | {"description": "Ignored."}})
    crd = _crd(settings, "AnarchyCommune", spec, {"Status": _READY_REASON})
    # Manifests for Anarchy may have it beside the spec.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["envVars"] = spec["properties"]["envVars"]
    return crd


def _crd(settings: Settings, kind: str, spec: Json, columns: dict[str, str]) -> Json:
    fields = {
        "apiVersion": _text(),
        "kind": _text(),
        "metadata": _object({"name": {"type": "string", "maxLength": 63}}),
        "spec": spec,
        "status": _free(),
    }
    column_type = "integer" if kind == "AnarchyRunner" else "string"
    version = {
        "name": settings.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": _object(fields, "spec")},
        "additionalPrinterColumns": [
            *({"name": name, "type": column_type, "jsonPath": path} for name, path in columns.items()),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        ],
        "subresources": {"status": {}},
    }
    names = {"kind": kind, "listKind": f"{kind}List", "singular": kind.lower(), "plural": f"{kind.lower()}s"}
    return {"spec": {"group": settings.domain, "scope": "Namespaced", "names": names, "versions": [version]}}


def _governor() -> Json:
    action = _handler(
        description=_text("For display."),
        timeEstimate=_text("For display.", pattern="^[0-9]+[hms]$"),
        finishOnSuccessfulRun={"type": "boolean", "description": "If false, a callback finishes it. Default true."},
        callbackHandlers=_map(_handler()),
        callbackNameParameter=_text("The key of a callback's body that names its handler. Default event."),
        maxAttempts=_max_attempts(),
        callbackTimeout=_interval("How long it waits for a callback: seconds, or such as 1h30m. Default no limit."),
    )
    retention = _object({"after": _text("Such as 3h, 1h30m or 2 days. Default 1d.")})
    return _object(
        {
            "subjectEventHandlers": _map(_handler()),
            "actions": _map(action),
            **_variables(),
            "ansibleGalaxyRequirements": _object({"roles": _list(_free()), "collections": _list(_free())}),
            "pythonRequirements": _text("The text of a pip requirements file."),
            "removeFinishedActions": retention,
            "removeSuccessfulRuns": retention,
            "runner": _text("Ignored: any runner takes any run."),
            "timeLimit": _time_limit(),
        }
    )


def _handler(**more: Json) -> Json:
    return _object(
        {
            **{key: _list(_free()) for key in ("preTasks", "roles", "tasks", "postTasks")},
            "function": _text("A Python handler that the runner has registered, in place of tasks."),
            "timeLimit": _time_limit(),
            **_variables(),
            **more,
        }
    )


def _time_limit() -> Json:
    return _interval(
        "How long one attempt of a run may take: seconds, or such as 1h30m. Default 1d, and 0 is no limit."
    )


def _max_attempts() -> Json:
    description = "The action fails when one of its runs has failed so often. 0 is no limit."
    return {"type": "integer", "minimum": 0, "description": description}


def _interval(description: str) -> Json:
    return {"x-kubernetes-int-or-string": True, "pattern": _INTERVAL, "minimum": 0, "description": description}


def _subject() -> Json:
    return _object({"governor": _text("The name of its AnarchyGovernor."), **_variables()}, "governor")


def _action() -> Json:
    fields = {
        "action": _text("A key of the governor's actions."),
        "subjectRef": _ref("name"),
        "governorRef": _ref(),
        "after": _text("The earliest start, as YYYY-MM-DDTHH:MM:SSZ. Default now."),
        "callbackToken": _text("The bearer token of its callbacks. Default random."),
        "maxAttempts": _max_attempts(),
        "schedule": _text("A cron expression, at whose times a copy of this action is run.") | {"minLength": 1},
        "timeZone": _text("That of the schedule, such as Europe/Berlin. Default UTC."),
        **_variables(),
    }
    # An action that is in its subject's lists would otherwise stay there without ever running.
    fixed = {
        "rule": "has(self.schedule) == has(oldSelf.schedule)",
        "message": "schedule cannot be added to an action or removed from one. Create another action.",
    }
    return _object(fields, "action", "subjectRef") | {"x-kubernetes-validations": [fixed]}


def _run() -> Json:
    subject = _ref()
    subject["properties"]["vars"] = _free()
    handler = _object({"type": _text("subjectEvent, action or actionCallback."), "name": _text(), "vars": _free()})
    fields = {"governor": _ref(), "action": _ref(), "subject": subject, "handler": handler, "vars": _free()}
    return _object(fields, "subject")


def _runner() -> Json:
    def count(description: str, least: int = 0) -> Json:
        return {"type": "integer", "minimum": least, "description": description}

    return _object(
        {
            "minReplicas": count("Default 1."),
            "maxReplicas": count("0 or absent is no limit."),
            "runLimit": count("A pod retires after more runs than this. 0 or absent is no limit."),
            "consecutiveFailureLimit": count("A pod retires after so many failures in a row. 0 or absent is no limit."),
            "scaleUpThreshold": count("Pods are added when pending runs, less idle pods, exceed this.", 3),
            "scaleUpDelay": _text("The least time between additions.", pattern=_DURATION),
            "scaleDownDelay": _text("How long a pod above the minimum may be idle.", pattern=_DURATION),
            "scalingCheckInterval": _text(pattern=_DURATION),
            "podTemplate": _free(),
        }
    )


def _variables() -> Json:
    secret = _object({"name": _text(), "namespace": _text(), "var": _text("The variable to put its keys in.")}, "name")
    return {"vars": _free(), "varSecrets": _list(secret)}


def _ref(*required: str) -> Json:
    return _object({key: _text() for key in ("apiVersion", "kind", "name", "namespace", "uid")}, *required)


def _object(properties: Json, *required: str) -> Json:
    return {"type": "object", "properties": properties, **({"required": list(required)} if required else {})}


def _map(values: Json) -> Json:
    return {"type": "object", "additionalProperties": values}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _free() -> Json:
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def _text(description: str | None = None, **facets: str) -> Json:
    return {"type": "string", **facets, **({"description": description} if description else {})}
