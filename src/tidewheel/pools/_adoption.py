"""Whose an existing object is, and whether a claim's author had a say in which object an entry means. No I/O."""

from collections.abc import Collection
from dataclasses import replace

from tidewheel.objects.codec import Json
from tidewheel.objects.overlays import overlaid
from tidewheel.pools._desired import desired_object
from tidewheel.pools._expansion import expand, identity
from tidewheel.pools._listed import with_defaults
from tidewheel.pools._marks import UNADOPTABLE, annotated, annotation
from tidewheel.pools._obstacles import Obstacle
from tidewheel.pools._places import place_of
from tidewheel.pools._scenes import Scene
from tidewheel.pools._settings import CLAIM, HANDLE, POOL, PROVIDER, SCALING, Settings

_KIND = ("apiVersion", "kind")
_OWN_KINDS = (PROVIDER, CLAIM, HANDLE, POOL, SCALING)
_NAMING = ("name", "generateName", "namespace")


def annotated_handle(live: Json, settings: Settings) -> tuple[str, str] | None:
    """The namespace and name of the handle that the object says it belongs to."""
    name = annotation(live, settings.key("resource-handle-name"))
    return (annotation(live, settings.key("resource-handle-namespace")) or settings.namespace, name) if name else None


def is_annotated_for(live: Json, handle: Json, settings: Settings) -> bool:
    return annotated_handle(live, settings) == (handle["metadata"]["namespace"], handle["metadata"]["name"])


def may_adopt(handle: Json, index: int) -> bool:
    return str(index) not in (annotation(handle, UNADOPTABLE) or "").split(",")


def never_adopting(handle: Json, index: int) -> Json:
    indexes = {*(annotation(handle, UNADOPTABLE) or "").split(","), str(index)} - {""}
    return annotated(handle, {UNADOPTABLE: ",".join(sorted(indexes))})


def is_named_by_claim(scene: Scene, provider: Json, index: int, place: Json) -> bool:
    """Whether the entry would mean another object without the claim. Raises an `Obstacle` if it may not mean this."""
    assert scene.handle is not None
    if "resourceClaim" not in scene.handle["spec"]:
        return False
    is_ours = place["apiVersion"].partition("/")[0] == scene.settings.domain and place["kind"] in _OWN_KINDS
    # With a handle of their own making, an author could have any object mirrored.
    if is_ours and _without_claim(scene, provider, index, ()).get("kind") != place["kind"]:
        raise Obstacle("Forbidden", f"A claim cannot choose the kind {place['kind']}. Its provider must set that.")
    plain = _without_claim(scene, provider, index, _NAMING)
    return any(plain.get(field) != value for field, value in place.items())


def _without_claim(scene: Scene, provider: Json, index: int, naming: Collection[str]) -> Json:
    def part(body: Json) -> Json:
        result = {field: body[field] for field in _KIND if field in body}
        if naming and "metadata" in body:
            meta = body["metadata"]
            result["metadata"] = (
                {name: meta[name] for name in naming if name in meta} if isinstance(meta, dict) else meta
            )
        return result

    handle = scene.handle
    assert handle is not None
    meta = {name: value for name, value in handle["metadata"].items() if name not in ("labels", "annotations")}
    bare = {"metadata": meta, "spec": {"vars": handle["spec"].get("vars")}}
    scene, entry = replace(scene, claim=None, handle=bare), handle["spec"]["resources"][index]
    narrowed = {name: part(provider["spec"].get(name) or {}) for name in ("default", "override", "match")}
    provider = {**provider, "spec": {**provider["spec"], **narrowed}}
    template: Json
    try:
        if "provider" in handle["spec"]:
            entries = expand(scene, scene.provider(handle["spec"]["provider"]["name"]), {}, part)
            template = next((each["template"] for each in entries if identity(each) == identity(entry)), {})
        else:
            template = overlaid(with_defaults(scene, provider, index, {"name": entry.get("name")}), narrowed["match"])
    except Obstacle:
        template = {}
    try:
        values = {"resource_index": index, "resource_name": entry.get("name"), "resource_reference": {}}
        return place_of(desired_object(scene, provider, index, template, {**values, "resource_template": template}))
    except Obstacle:
        return {}
