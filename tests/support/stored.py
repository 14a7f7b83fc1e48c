"""Reading what a Kopf operator has stored on an object."""

import json

PREFIX = "kopf.zalando.org"
ESSENCE = f"{PREFIX}/last-handled-configuration"
FINALIZER = f"{PREFIX}/KopfFinalizerMarker"


def annotations(body):
    return (body or {}).get("metadata", {}).get("annotations", {})


def essence(body):
    """The essence last handled, or None."""
    return json.loads(annotations(body).get(ESSENCE, "null"))


def progress(body):
    """The progress records, by their annotations' names without the prefix."""
    return {
        name.removeprefix(f"{PREFIX}/"): json.loads(value)
        for name, value in annotations(body).items()
        if name.startswith(f"{PREFIX}/") and value.startswith('{"started"')
    }


def settled(kind, name):
    """The object, if its current spec has been handled and no cycle is under way."""
    body = kind.get(name)
    stored = essence(body)
    return body if stored is not None and stored.get("spec") == body.get("spec") and not progress(body) else None


def status(kind, name):
    return (kind.get(name) or {}).get("status", {})
