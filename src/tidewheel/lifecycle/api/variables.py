"""What a runner is given: a run's objects with their Secrets merged in. No Secret is ever stored or cached here."""

import asyncio
import base64
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from tidewheel.lifecycle import fleet
from tidewheel.lifecycle._settings import Settings
from tidewheel.lifecycle._store import Store
from tidewheel.lifecycle.machine.members import Action, Governor, Member, Run, Subject, mapping, mappings, text
from tidewheel.lifecycle.machine.naming import can_be_name
from tidewheel.objects.codec import Json, decode
from tidewheel.objects.overlays import overlaid

_UNTRUSTED = ("subject", "action")


@dataclass(frozen=True, slots=True)
class Job:
    run: Run
    subject: Subject
    governor: Governor
    action: Action | None
    handler: Json

    def sources(self) -> dict[str, list[Json]]:
        """The `varSecrets` of each layer."""
        specs = {"governor": self.governor.spec, "handler": self.handler, "subject": self.subject.spec}
        specs["action"] = self.action.spec if self.action else {}
        return {layer: mappings(spec.get("varSecrets")) for layer, spec in specs.items()}


@dataclass(frozen=True, slots=True)
class Secrets:
    overlays: dict[str, list[Json]]
    """For each layer, what is to be merged over its variables."""
    paths: dict[str, list[list[str | int]]]
    """For each layer, where each text of its overlays is. A variable that is merged beside one is not the Secret's."""
    values: list[str]
    skipped: list[tuple[str, str]]
    """The reason and message for each Secret that was left out."""

    def over(self, layer: str, variables: Any) -> Json:
        result = mapping(variables)
        for overlay in self.overlays[layer]:
            result = overlaid(result, overlay)
        return result


async def read_secrets(store: Store, job: Job) -> Secrets:
    """A Secret that is missing or not allowed is left out. Raises if the cluster does not say which it is."""
    settings, sources = store.settings, job.sources()
    found = Secrets({layer: [] for layer in sources}, {layer: [] for layer in sources}, [], [])
    wanted = []
    for layer, entries in sources.items():
        for entry in entries:
            key = text(entry.get("namespace")) or settings.namespace, text(entry.get("name"))
            if layer in _UNTRUSTED and not _is_open(settings, key[0]):
                message = f"The {layer} may not read the Secret {'/'.join(key)}. See TIDEWHEEL_SECRET_NAMESPACES."
                found.skipped.append(("SecretRefused", message))
            else:
                wanted.append((layer, text(entry.get("var")), key))
    keys = list({key for _, _, key in wanted})
    bodies = dict(zip(keys, await asyncio.gather(*(_read(store, *key) for key in keys)), strict=True))
    for layer, variable, key in wanted:
        if (secret := bodies[key]) is None:
            found.skipped.append(("SecretMissing", f"The Secret {'/'.join(key)} of the {layer} does not exist."))
        elif layer in _UNTRUSTED and _is_credential(settings, secret):
            found.skipped.append(("SecretRefused", f"The {layer} may not read {'/'.join(key)}, which is a credential."))
        else:
            _add(found, layer, variable, secret)
    if job.action is not None and job.action.token:
        found.values.append(job.action.token)
    return found


def handout(job: Job, secrets: Secrets, callback_base: str) -> Json:
    subject = _whole(job.subject, secrets.over("subject", job.subject.vars))
    subject["vars"] = secrets.over("subject", job.run.subject_ref.get("vars"))
    answer = {
        "handler": {**job.handler, "vars": secrets.over("handler", job.handler.get("vars"))},
        "governor": _whole(job.governor, secrets.over("governor", job.governor.vars)),
        "subject": subject,
        "run": _whole(job.run, None),
    }
    if job.action is not None:
        answer["action"] = _whole(job.action, secrets.over("action", job.action.vars))
        answer["action"]["spec"]["callbackUrl"] = f"{callback_base}/action/{job.action.name}"
    return answer


def as_shown(member: Member) -> Json:
    return {**member.body, "metadata": {key: value for key, value in member.metadata.items() if key != "managedFields"}}


def _whole(member: Member, variables: Json | None) -> Json:
    spec = member.spec if variables is None else {**member.spec, "vars": variables}
    identity = {"name": member.name, "namespace": member.metadata["namespace"], "uid": member.uid}
    return {**as_shown(member), **identity, "spec": spec, "vars": mapping(spec.get("vars"))}


def _is_open(settings: Settings, namespace: str) -> bool:
    return any(fnmatchcase(namespace, glob) for glob in settings.secret_namespaces or (settings.namespace,))


def _is_credential(settings: Settings, secret: Json) -> bool:
    """A runner's token would let its reader take any run, and a service account's would let it be the operator."""
    is_runners = fleet.token_label(settings) in mapping(secret["metadata"].get("labels"))
    return is_runners or secret.get("type") == "kubernetes.io/service-account-token"


async def _read(store: Store, namespace: str, name: str) -> Json | None:
    if not (can_be_name(namespace) and can_be_name(name)):
        return None
    return await store.ctx.read("v1/Secret", name, namespace=namespace)


def _add(found: Secrets, layer: str, variable: str, secret: Json) -> None:
    values = {}
    for key, encoded in mapping(secret.get("data")).items():
        content = base64.b64decode(encoded or "").decode(errors="replace")
        try:
            values[key] = decode(content)
        except (ValueError, RecursionError):
            values[key] = content
        if _is_telling(values[key]):
            found.values.append(content)
    overlay = {variable: values} if variable else values
    found.overlays[layer].append(overlay)
    for path, leaf in _leaves(overlay):
        if _is_telling(leaf):
            found.values.append(str(leaf))
        if isinstance(leaf, str):
            found.paths[layer].append(path)


def _is_telling(value: Any) -> bool:
    """Masking the word "true" or "null" wherever it stands would hide nothing."""
    return value is not None and not isinstance(value, bool)


def _leaves(value: Any) -> Iterator[tuple[list[str | int], Any]]:
    left: list[tuple[list[str | int], Any]] = [([], value)]
    for path, each in left:
        if isinstance(each, dict):
            left += (([*path, key], item) for key, item in each.items())
        elif isinstance(each, list):
            left += (([*path, index], item) for index, item in enumerate(each))
        else:
            yield path, each
