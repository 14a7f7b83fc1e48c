"""Finds, updates and deletes the object of one entry. An object that is not the handle's is never touched."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import tidewheel as tw
from tidewheel.helpers import Json, format_timestamp
from tidewheel.pools.api.annotations import annotation
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.finalizers import is_deleting
from tidewheel.pools.api.references import check_reference, kind_of
from tidewheel.pools.api.settings import HANDLE
from tidewheel.pools.guards.adoption import is_annotated_for, may_adopt, owning_handle
from tidewheel.pools.state.store import Store

_CRD = "apiextensions.k8s.io/v1/CustomResourceDefinition"
# An API server that is starting lists only some of its kinds.
_DISCOVERY_GRACE = 5.0
_CRD_LIST_INTERVAL = 60.0
_PRUNE_RETRY = 5.0


async def find_owned(store: Store, handle: Json, index: int, reference: Json, *, fresh: bool = False) -> Json | None:
    """The entry's object, if it exists. Raises `NotReady` if it is another's and cannot be adopted."""
    return await _require_owned(store, handle, index, await store.resource(reference, fresh=fresh))


async def _require_owned(store: Store, handle: Json, index: int | None, live: Json | None) -> Json | None:
    """Return the object if it is the handle's or may be adopted. One that has lost its entry is never adopted."""
    if live is None or is_annotated_for(live, handle, store.settings):
        return live
    what = f"{live['kind']} {live['metadata']['name']} exists"
    if index is None or not may_adopt(handle, index):
        why = "an object that a claim names is never adopted. Choose another name."
    elif (owner := owning_handle(live, store.settings)) is not None and await _handle_exists(store, *owner):
        why = f"belongs to ResourceHandle {owner[0]}/{owner[1]}."
    else:
        return live
    if _is_terminating(store, live):
        raise NotReady("NotAdopted", f"{what}, and must finish being deleted first.", stalled=False)
    raise NotReady("NotAdopted", f"{what}, and {why}")


async def delete_resource(store: Store, live: Json) -> None:
    """Annotate the object as deleted with its handle, and delete it."""
    key = store.settings.key("resource-handle-deleted")
    if not is_deleting(live) and annotation(live, key) is None:
        # The annotation is optional, and a role or a webhook that refuses it must not keep the object alive.
        with suppress(tw.ApiError):
            changes = {"metadata": {"annotations": {key: format_timestamp(store.now)}}}
            live = await store.ctx.patch(live, changes, if_unchanged=False)
    await store.ctx.delete(live)


async def _delete_owned(store: Store, handle: Json, index: int | None, reference: Json) -> bool:
    """Delete the handle's object, and return whether there was one. Raises `NotFound` if no version is served."""
    try:
        live = await _require_owned(store, handle, index, await _read_in_any_version(store, reference))
    except NotReady:
        return False
    except tw.ApiError as error:
        # Permissions that were granted in one namespace go with it, as the resource does.
        namespace = reference.get("namespace")
        if error.code == 403 and namespace and await store.ctx.read("v1/Namespace", namespace) is None:
            return False
        raise
    if live is not None:
        await delete_resource(store, live)
    return live is not None


async def _read_in_any_version(store: Store, reference: Json) -> Json | None:
    """Read the object. Discovery lags, and a read in a version that has just been retired looks like an absence."""
    check_reference(reference)
    served = store.ctx.served_versions(kind_of(reference))
    failure = tw.NotFound(f"The cluster does not serve {kind_of(reference)}.", 404, {})
    for version in sorted(served, key=lambda each: each != reference["apiVersion"]):
        ref = {**reference, "apiVersion": version}
        try:
            if (live := await store.resource(ref, fresh=True)) is None and "." in version:
                # A list raises `NotFound` only if the version is not served. This one selects nothing.
                with _unless_forbidden():
                    namespace = ref.get("namespace") or "*"
                    await store.ctx.read_all(kind_of(ref), namespace=namespace, labels="tidewheel.dev/none")
            return live
        except tw.NotFound as error:
            failure = error
    raise failure


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    """Suppress a 403, for a read that a role need not allow."""
    try:
        yield
    except tw.ApiError as error:
        if error.code != 403:
            raise


def _is_terminating(store: Store, live: Json) -> bool:
    """Whether the object or its handle is being deleted. A claim goes first, so its successor often finds them."""
    owner = owning_handle(live, store.settings)
    handle = store.handle(owner[1]) if owner and owner[0] == store.settings.namespace else None
    return is_deleting(live) or (handle is not None and is_deleting(handle))


async def _handle_exists(store: Store, namespace: str, name: str) -> bool:
    if namespace == store.settings.namespace and store.handle(name) is not None:
        return True
    with _unless_forbidden():
        return await store.read(HANDLE, name, namespace) is not None
    return True  # It is another installation's, for all that we can tell.


class _UnservedKinds(dict[tuple[str, str], tuple[float, bool]]):
    """For each kind that is not served: when next to ask whether a CRD defines it, and whether one did."""


async def finalize_resource(store: Store, handle: Json, index: int | None, reference: Json) -> bool:
    """Delete one resource, and return whether that is done. Raises `RequestError` if it may exist and must stay."""
    try:
        was_there = await _delete_owned(store, handle, index, reference)
    except tw.NotFound:
        kinds, now = store.ctx.memo(_UnservedKinds), store.ctx.monotonic()
        kind = (reference["apiVersion"].rpartition("/")[0], reference["kind"])
        due, is_defined = kinds.setdefault(kind, (now + _DISCOVERY_GRACE, False))
        if now >= due:
            if not (is_defined := await _is_defined(store, *kind)):
                return True
            kinds[kind] = (now + _CRD_LIST_INTERVAL, True)
        if is_defined:
            raise
        store.ctx.requeue_after(1)
        return False
    if was_there and index is None:
        store.ctx.event("ResourceDeleted", f"{reference['kind']} {reference['name']} was deleted, since its entry was.")
    return True


async def prune_resources(store: Store, handle: Json, references: Sequence[Json]) -> tuple[list[Json], str]:
    """Delete resources that have lost their entries. Return the references that are left, and why."""
    left, why = [], ""
    for reference in reversed(references):
        try:
            if await finalize_resource(store, handle, None, reference):
                continue
        except tw.RequestError as error:
            why = f"{reference['kind']} {reference['name']} has lost its entry, and cannot be deleted yet: {error}"
            store.ctx.requeue_after(_PRUNE_RETRY)
        left.append(reference)
    return left[::-1], why


async def _is_defined(store: Store, group: str, kind: str) -> bool:
    """Whether a CRD defines the kind. One that serves no version still stores its objects, and may serve them again."""
    with _unless_forbidden():
        definitions = await store.ctx.read_all(_CRD, namespace="*")
        return any((each["spec"]["group"], each["spec"]["names"]["kind"]) == (group, kind) for each in definitions)
    return False
