"""A class's parameters: what each may be, and where its value goes. No I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tidewheel.environments.kinds import Parameter
from tidewheel.environments.source.errors import SourceError
from tidewheel.helpers import Json, deep_merge, omit_none

# A chart pastes a value into YAML, and may render it as a template. None of these characters can end a scalar there.
PLAIN_TEXT = r"^[A-Za-z0-9_]([A-Za-z0-9_./@+=:-]{0,253}[A-Za-z0-9_./@+=-])?$"
_TAG = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}(@sha256:[a-f0-9]{64})?$"
_IMAGE = "image:"
_FIELD = re.compile(r"([A-Za-z0-9]+)/([^:]+):(.+)")
_STEP = re.compile(r"\[(\d{1,9})\]|\.?((?:[^.\[\\]|\\.)+)")
_ABSENT: Any = object()


def schema_of(parameter: Parameter) -> Json:
    """The schema that a claim's value must fit."""
    schema = {"type": parameter.type, "minimum": parameter.minimum, "maximum": parameter.maximum}
    if parameter.type != "string":
        return omit_none(schema)
    if parameter.enum or parameter.pattern:
        return omit_none({**schema, "enum": parameter.enum, "pattern": parameter.pattern})
    return {"type": "string", "pattern": _TAG if parameter.target.startswith(_IMAGE) else PLAIN_TEXT}


def as_chart_values(parameters: Mapping[str, Parameter], values: Mapping[str, Any]) -> Json:
    """The values that a claim has set, in the form of a values file."""
    result: Json = {}
    for name, value in values.items():
        for step in reversed(steps := split_path(parameters[name].target)):
            if isinstance(step, int) or ":" in str(steps[0]):
                text = f"The parameter {name} sets {parameters[name].target}, but a chart's takes a value"
                raise SourceError(f"{text} that is not in a list, such as image.tag.")
            value = {step: value}
        result = deep_merge(result, value)
    return result


def set_in_manifests(objects: Sequence[Json], name: str, parameter: Parameter, value: Any) -> None:
    """Write a parameter's value into the objects. Raises `SourceError` if they lack its target."""
    for holder, key in _places(objects, name, parameter.target):
        is_image = parameter.target.startswith(_IMAGE)
        holder[key] = f"{parameter.target.removeprefix(_IMAGE)}:{value}" if is_image else value


def value_in_manifests(objects: Sequence[Json], name: str, target: str) -> Any:
    """What the objects have at a parameter's target, or None. Raises `SourceError` if it cannot be set."""
    holder, key = _places(objects, name, target)[0]
    return None if (value := _step_into(holder, key)) is _ABSENT else value


def _places(objects: Sequence[Json], name: str, target: str) -> list[tuple[Any, str | int]]:
    """Each map or list that the target is in, with its key there."""
    cannot = f"The parameter {name} cannot set {target}"
    if target.startswith(_IMAGE):
        repository = target.removeprefix(_IMAGE)
        containers = [each for each in _containers(list(objects)) if _repository(each["image"]) == repository]
        if not containers:
            known = ", ".join(sorted({_repository(each["image"]) for each in _containers(list(objects))})) or "none"
            raise SourceError(f"{cannot}: no container has that image. The images are: {known}.")
        return [(each, "image") for each in containers]
    if not (parts := _FIELD.fullmatch(target)):
        raise SourceError(f"{cannot}: in manifests, a target is KIND/NAME:PATH or image:REPOSITORY.")
    named = (
        each for each in objects if (each["kind"].lower(), each["metadata"]["name"]) == (parts[1].lower(), parts[2])
    )
    if (holder := next(named, None)) is None:
        raise SourceError(f"{cannot}: there is no {parts[1]} {parts[2]}.")
    *parents, last = steps = split_path(parts[3])
    if steps[0] in ("apiVersion", "kind") or steps[:2] in (["metadata", "name"], ["metadata", "namespace"]):
        raise SourceError(f"{cannot}: a claim may not choose which object is made.")
    for step in parents:
        holder = _step_into(holder, step)
    # A count of replicas is often left to its default. Any other field that is absent is most likely misspelt.
    if _step_into(holder, last) is _ABSENT and not (steps == ["spec", "replicas"] and isinstance(holder, dict)):
        raise SourceError(f"{cannot}: the {parts[1]} has no such field. Check it, or give it a value in the manifest.")
    return [(holder, last)]


def split_path(path: str) -> list[str | int]:
    r"""The steps of a path such as `spec.containers[0].image`. `\.` is a dot within a key."""
    found = list(_STEP.finditer(path))
    if not found or "".join(each[0] for each in found) != path:
        raise SourceError(f"{path!r} is not a path such as image.tag or spec.containers[0].image.")
    return [re.sub(r"\\(.)", r"\1", each[2]) if each[2] else int(each[1]) for each in found]


def _step_into(holder: Any, step: str | int) -> Any:
    if isinstance(step, int):
        return holder[step] if isinstance(holder, list) and step < len(holder) else _ABSENT
    return holder.get(step, _ABSENT) if isinstance(holder, dict) else _ABSENT


def _containers(value: Any) -> Iterator[Json]:
    """The containers at any depth, since each kind of workload keeps them in another place."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key in ("containers", "initContainers") and isinstance(item, list):
            yield from (each for each in item if isinstance(each, dict) and isinstance(each.get("image"), str))
        else:
            yield from _containers(item)


def _repository(image: str) -> str:
    """The image without its tag or digest. A registry's port also follows a colon."""
    return re.sub(r"(:[^:/@]*)?(@.*)?$", "", image, count=1)
