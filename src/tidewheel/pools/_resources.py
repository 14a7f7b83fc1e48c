"""Finding, making and changing the object of one entry. An object that is not the handle's is never touched."""

from contextlib import suppress

import tidewheel as tw
from tidewheel.objects.codec import Json
from tidewheel.objects.patches import json_patch
from tidewheel.objects.timestamps import format_timestamp
from tidewheel.pools._adoption import annotated_handle, is_annotated_for, may_adopt
from tidewheel.pools._desk import Desk
from tidewheel.pools._marks import annotation, is_deleting
from tidewheel.pools._obstacles import Obstacle
from tidewheel.pools._places import check_place, kind_of
from tidewheel.pools._settings import HANDLE


async def find(desk: Desk, handle: Json, index: int, reference: Json, *, fresh: bool = False) -> Json | None:
    """Raises an `Obstacle` if the object exists and is another's."""
    check_place(reference)
    kind, namespace = kind_of(reference), reference.get("namespace")
    if desk.ctx.is_namespaced(kind) and not namespace:
        raise Obstacle("Invalid", f"A {reference['kind']} is namespaced, and it has no metadata.namespace.")
    live = await (desk.ctx.read if fresh else desk.ctx.follow)(kind, reference["name"], namespace=namespace)
    if live is None or is_annotated_for(live, handle, desk.settings):
        return live
    what = f"{reference['kind']} {reference['name']} exists"
    if not may_adopt(handle, index):
        why = "an object that a claim names is never adopted. Choose another name."
    elif (rival := annotated_handle(live, desk.settings)) is not None and await _exists(desk, *rival):
        why = f"belongs to ResourceHandle {rival[0]}/{rival[1]}."
    else:
        return live
    if _is_leaving(desk, live):
        raise Obstacle("NotAdopted", f"{what}, and must finish being deleted first.", stalled=False)
    raise Obstacle("NotAdopted", f"{what}, and {why}")


async def update(desk: Desk, live: Json, wanted: Json) -> Json:
    if live is wanted or is_deleting(live) or not (operations := list(json_patch(live, wanted))):
        return live
    return await desk.ctx.patch(live, operations)


async def remove(desk: Desk, live: Json) -> None:
    key = desk.settings.key("resource-handle-deleted")
    if not is_deleting(live) and annotation(live, key) is None:
        # The mark is a courtesy, and a role or a webhook that refuses it must not keep the object alive.
        with suppress(tw.ApiError):
            changes = {"metadata": {"annotations": {key: format_timestamp(desk.now)}}}
            live = await desk.ctx.patch(live, changes, if_unchanged=False)
    await desk.ctx.delete(live)


def _is_leaving(desk: Desk, live: Json) -> bool:
    """A claim goes before its resources do, so its successor often finds them."""
    rival = annotated_handle(live, desk.settings)
    handle = desk.handle(rival[1]) if rival and rival[0] == desk.settings.namespace else None
    return is_deleting(live) or (handle is not None and is_deleting(handle))


async def _exists(desk: Desk, namespace: str, name: str) -> bool:
    if namespace == desk.settings.namespace and desk.handle(name) is not None:
        return True
    try:
        return await desk.read(HANDLE, name, namespace) is not None
    except tw.ApiError as error:
        if error.code != 403:
            raise
        return True  # It is another installation's, for all that we can tell.
