"""Short ways to write objects and the verdicts expected of them."""

from tidewheel.readiness.verdicts import assess


def body(api_version, kind, /, *conditions, spec=None, meta=None, **status):
    """A condition is a mapping, or "Type=Status" with an optional ":Reason"."""
    if conditions:
        status["conditions"] = [_condition(each) if isinstance(each, str) else each for each in conditions]
    metadata = {"name": "a", "generation": 1, **(meta or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec or {}, "status": status}


def widget(*conditions, **fields):
    return body("example.com/v1", "Widget", *conditions, **fields)


def outcome(subject, **options):
    """The state and reason, then "?" if it is assumed or "!" if it may heal."""
    verdict = assess(subject, **options)
    return f"{verdict.state} {verdict.reason}{'?' * verdict.assumed}{'!' * verdict.may_heal}"


def _condition(text):
    name, _, rest = text.partition("=")
    status, _, reason = rest.partition(":")
    return {"type": name, "status": status, "reason": reason}
