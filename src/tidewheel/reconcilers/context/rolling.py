"""`roll=True`: an annotation of the pod template that changes with the ConfigMaps and Secrets that the pods use.

If a Secret is among them, the digest has a key that is itself kept in a Secret. Whoever can see only the workload
therefore cannot test guesses of a password against it.
"""

import hashlib
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from tidewheel.objects.codec import Json, canonical_json, copy_without_nulls
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.paths import dig
from tidewheel.objects.pod_references import Reference, references_of
from tidewheel.objects.records import Key, Record
from tidewheel.reconcilers.context.parent_secret import ParentSecret
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.errors import Pending
from tidewheel.reconcilers.options import DOMAIN

CONFIGURATION = f"{DOMAIN}/configuration"

Follow: TypeAlias = Callable[[str, str, str | None], Awaitable[Record | None]]
"""Given a kind, a name and a namespace, reads an object and has its changes wake the parent."""

_NEVER_ROLL = ("Job", "ReplicaSet", "ReplicationController")


def can_roll(body: Json) -> bool:
    """Return whether the object is a workload that replaces its pods when its template changes."""
    return body["kind"] not in _NEVER_ROLL and isinstance(dig(body, "spec", "template", "spec", "containers"), list)


def used_content(reference: Reference, found: Json | None) -> Json:
    """Return the values that a pod gets through the reference. Raises `Pending` if it could not start."""
    values = {**found.get("data", {}), **(found.get("binaryData", {}) if reference.volume else {})} if found else {}
    if not reference.is_optional:
        # To apply the workload now would replace pods that run by pods that cannot.
        what = f"The {reference.kind} {reference.name}"
        if found is None:
            raise Pending(f"{what} does not exist.", reason="ConfigurationMissing")
        for key in (key for key in reference.keys if key not in values):
            raise Pending(f"{what} has no key {key}.", reason="ConfigurationMissing")
    return {key: values[key] for key in reference.keys if key in values} if reference.keys else values


async def with_configuration_digest(current: Reconcile, body: Json, namespace: str | None, follow: Follow) -> Json:
    """Return the workload with the annotation, and have what it uses wake the parent."""
    references = list(references_of(copy_without_nulls(body["spec"]["template"])))
    if not references:
        return body
    uses_secrets = any(each.kind == "Secret" for each in references)
    secret = ParentSecret(current, "roll=True") if uses_secrets else None
    records: dict[tuple[str, str], Record | None] = {}
    contents: list[object] = []
    for each in references:
        if (identity := (each.kind, each.name)) not in records:
            records[identity] = await _read(current, f"v1/{each.kind}", (namespace, each.name), follow)
        record = records[identity]
        contents.append(used_content(each, record.body() if record else None))
        if secret is not None and secret.namespace != namespace and each.kind == "Secret" and record is not None:
            # Those who can read the key may have no right to the Secrets of another namespace.
            contents.append(record.uid)
    key = (await secret.load()).salt.encode()[:64] if secret else b""
    digest = hashlib.blake2b(canonical_json(contents), key=key, digest_size=16).hexdigest()
    template = {"metadata": {"annotations": {CONFIGURATION: digest}}}
    rolled: Json = apply_merge_patch(body, {"spec": {"template": template}})
    return rolled


async def _read(current: Reconcile, kind: str, key: Key, follow: Follow) -> Record | None:
    watches = current.watches
    if not any(source.name == kind for source in watches.sources):
        raise TypeError(f"roll=True reads what the pods use, so the reconciler needs {kind!r} in owns= or watches=.")
    source, record = watches.owned_by_name.get(kind) or watches.readable(kind), None
    wakes = kind in watches.owned_by_name or kind in watches.wakes_readers
    current.depend(kind, *key)
    if wakes and source.shard_key is not None and source.peek(key) is None:
        source.cache_all_shards("a workload uses one that may be another parent's")
        await source.until_listed(key[0])
    # Absence from a cache that has selectors, or that does not cover the namespace, proves nothing.
    if not wakes or ((record := source.peek(key)) is None and (any(source.selection) or not source.is_ready(key[0]))):
        record = await follow(kind, key[1], key[0])
    elif record is not None:
        record = await source.fetch_if_partial(record)
    current.rolled_on[kind, key] = record.version if record else None
    return record
