"""What a request to the API server is about."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_PATH = re.compile(
    r"(?P<root>/(?:api|apis/(?P<group>[^/]+))/[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>[^/]+))?"
)
# Events are best effort, and a Lease says only who was running.
_INCIDENTAL = {("", "events"), ("events.k8s.io", "events"), ("coordination.k8s.io", "leases")}


class Family(NamedTuple):
    """A kind, in any version."""

    group: str
    plural: str


@dataclass(frozen=True, slots=True)
class Target:
    family: Family
    namespace: str | None
    collection: str
    """The path at which the object is listed."""
    name: str | None
    subresource: str | None


def target_of(path: str) -> Target | None:
    """None for discovery, and for the kinds that a replay leaves out."""
    if (found := _PATH.fullmatch(path)) is None:
        return None
    if (family := Family(found["group"] or "", found["plural"])) in _INCIDENTAL:
        return None
    return Target(family, found["namespace"], path[: found.end("plural")], found["name"], found["subresource"])
