"""A body with or without one finalizer. The body itself is left as it is."""

from tidewheel.objects.codec import Json


def with_finalizer(body: Json, name: str) -> Json:
    held = body["metadata"].get("finalizers") or []
    # The server refuses a new finalizer once deletion has begun.
    if name in held or body["metadata"].get("deletionTimestamp"):
        return body
    return {**body, "metadata": {**body["metadata"], "finalizers": [*held, name]}}


def without_finalizer(body: Json, name: str) -> Json:
    held = body["metadata"].get("finalizers") or []
    if name not in held:
        return body
    return {**body, "metadata": {**body["metadata"], "finalizers": [each for each in held if each != name]}}
