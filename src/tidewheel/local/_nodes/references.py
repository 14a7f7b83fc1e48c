"""The Secrets and ConfigMaps that a pod needs in order to start, and a kubelet's words for one that is missing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tidewheel.objects.codec import Json
from tidewheel.objects.pod_references import Reference, references_of


@dataclass(frozen=True, slots=True)
class Missing:
    """Why a pod cannot start. It is false if nothing is missing."""

    volumes: dict[str, str] = field(default_factory=dict)
    containers: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.volumes or self.containers)


def required_by(pod: Json) -> list[Reference]:
    """Return the references without which the pod does not start."""
    return [each for each in references_of(pod) if not each.is_optional]


def find_missing(pod: Json, stored: Mapping[tuple[str, str], Json]) -> Missing:
    """Check the pod's references against the objects that exist, which are given by their kind and name."""
    missing = Missing()
    for kind, name, keys, _, volume, container in required_by(pod):
        body = stored.get((kind, name))
        present = {**body.get("data", {}), **(body.get("binaryData", {}) if volume else {})} if body else {}
        if body is None:
            message = f'{kind.lower()} "{name}" not found'
        elif not (absent := [key for key in keys if key not in present]):
            continue
        elif volume:
            what = "references non-existent secret" if kind == "Secret" else "configmap references non-existent config"
            message = f"{what} key: {absent[0]}"
        else:
            message = f"couldn't find key {absent[0]} in {kind} {pod['metadata']['namespace']}/{name}"
        (missing.volumes if volume else missing.containers).setdefault(volume or container or "", message)
    return missing
