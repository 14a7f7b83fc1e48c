"""What an installation's objects show about upgrading it: which values would be lost, and which pods must restart."""

from collections.abc import Iterator, Sequence

from tidewheel.environments.kinds import InstalledObject, digest
from tidewheel.environments.source.helm import Release
from tidewheel.helpers import Json, dig
from tidewheel.objects.pod_references import references_of

RESTARTABLE = ("Deployment", "StatefulSet", "DaemonSet")
_DATA = ("data", "stringData", "binaryData")
# No database keeps a copy of a certificate, as it does of a password, so a new one does no harm.
_CERTIFICATE = (".crt", ".key", ".pem")


def record_of(body: Json, salt: str) -> InstalledObject:
    """What an Environment's status keeps of an object."""
    expires = body["kind"] == "Job" and dig(body, "spec", "ttlSecondsAfterFinished") is not None
    record = InstalledObject(body["apiVersion"], body["kind"], body["metadata"]["name"], expires=expires or None)
    if record.full_kind in ("v1/ConfigMap", "v1/Secret"):
        record.digest = digest([salt, *map(body.get, _DATA)])
    return record


def changed_configuration(before: Sequence[InstalledObject], after: Sequence[InstalledObject]) -> set[tuple[str, str]]:
    """The kind and name of each ConfigMap and Secret whose data an upgrade has changed."""
    digests = {(each.kind, each.name): each.digest for each in before if each.digest}
    return {
        key for each in after if each.digest and digests.get(key := (each.kind, each.name), each.digest) != each.digest
    }


def uses_any(workload: Json, changed: set[tuple[str, str]]) -> bool:
    """Whether the pods of a workload, as the server stores it, get values from one of these."""
    return any((each.kind, each.name) in changed for each in references_of(workload["spec"]["template"]))


def regenerated_secrets(installed: Release, upgraded: Release) -> list[str]:
    """The Secrets that an upgrade with the same values would change, as the chart makes them without `lookup`."""
    rerun = (each for each in upgraded.hooks if any("upgrade" in name for name in _hook_events(each)))
    before = dict(_secret_values([*installed.objects, *installed.hooks]))
    return sorted(
        {key[0] for key, value in _secret_values([*upgraded.objects, *rerun]) if before.get(key, value) != value}
    )


def delete_hook_in(hook: Json) -> bool:
    """Whether the hook runs when its release is uninstalled."""
    return any(each.endswith("-delete") for each in _hook_events(hook))


def _hook_events(hook: Json) -> list[str]:
    return [each.strip() for each in str(dig(hook, "metadata", "annotations", "helm.sh/hook")).split(",")]


def _secret_values(objects: Sequence[Json]) -> Iterator[tuple[tuple[str, str, str], object]]:
    for body in (each for each in objects if each["kind"] == "Secret"):
        for section in _DATA:
            values = (body.get(section) or {}).items()
            name = dig(body, "metadata", "name")
            yield from (((name, section, key), value) for key, value in values if not key.endswith(_CERTIFICATE))
