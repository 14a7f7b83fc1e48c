"""Wrong on purpose: it adds up what it is told, and an event that it misses is never told again."""

import kopf


@kopf.on.event("replay.example.com", "v1", "gadgets")
def remember(spec, status, patch, **_):
    if spec["size"] not in (sizes := status.get("sizes", [])):
        patch.status["sizes"] = [*sizes, spec["size"]]
