"""Decides which classes a catalog's schemas become, with their names and the types of their fields."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import msgspec

from tidewheel.generator.catalog import Catalog, KindSchema, Schema, SchemaError
from tidewheel.generator.names import (
    KIND_NAMES,
    MODEL_NAMES,
    capitalized,
    class_name,
    field_names,
    path_names,
    singular,
)

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_FORMATS = {"byte": "bytes", "date-time": "datetime"}
_ENVELOPE = {"apiVersion": Schema(type="string"), "kind": Schema(type="string"), "metadata": Schema(type="object")}
# Lists and maps inside one another, of which Python's parser takes only so many.
_DEEPEST = 12


class Text(NamedTuple):
    """A string from a schema, which has to be quoted in source."""

    value: str


Type: TypeAlias = "tuple[str | Text | Class, ...]"
"""An annotation, as pieces to be joined. Plain strings are the generator's own."""

ANY: Type = ("Any",)
QUANTITY = "tw.Quantity"
MICRO_TIME = "micro-time"
"""The piece that stands for a `datetime` with microseconds."""
_OBJECT: Type = ("dict[str, ", "Any", "]")


class Attribute(NamedTuple):
    """A field of a class."""

    name: str
    key: str
    type: Type
    is_required: bool
    description: str


@dataclass(eq=False)
class Class:
    """A class to be written, or one of `tidewheel.k8s` to be imported."""

    module: str
    """A built-in module such as `core.v1`, or empty for the output of `tidewheel models`."""
    path: tuple[str, ...]
    """The class that it was first found in, if any, and the fields that lead from there. Its name is made of these."""
    name: str = ""
    description: str = ""
    fields: list[Attribute] = field(default_factory=list)
    kind: KindSchema | None = None
    spec: Attribute | None = None
    status: Attribute | None = None


def builtin_module(ref: str) -> str:
    """Return the module, such as `core.v1`, for the schema of one of Kubernetes' own types, or an empty string."""
    found = re.fullmatch(r"io\.k8s\.(?:api|[-\w]+\.pkg\.apis)\.([a-z]+\.v[a-z0-9]+)\.[A-Z]\w*", ref, re.ASCII)
    return found[1] if found else ""


class ClassBuilder:
    """Makes the classes of a catalog. `module_of` gives the module that a named schema's class belongs in."""

    def __init__(self, catalog: Catalog, module_of: Callable[[str], str]) -> None:
        self._catalog, self._module_of = catalog, module_of
        self._taken: dict[str, set[str]] = defaultdict(set)
        self._named: dict[str, Class] = {}
        self._inline: dict[Any, Class] = {}
        # Both are by the id of a schema, and hold it so that the id stays its own.
        self._types: dict[int, tuple[Schema, Type]] = {}
        self._merges: dict[int, tuple[Schema, Schema]] = {}
        self._unfilled: deque[tuple[Class, Schema]] = deque()

    def build(self) -> list[Class]:
        """Return all of the classes."""
        kinds = [self._kind(each) for each in self._catalog.kinds]
        for ref in sorted(self._catalog.models):
            self._reference(ref, ("",), "", 0)
        while self._unfilled:
            made, schema = self._unfilled.popleft()
            (self._fill_kind if made.kind else self._fill)(made, schema)
        for made in sorted(self._inline.values(), key=lambda each: _brevity(each.path)):
            made.name = class_name(path_names(made.path), self._taken[made.module])
        return list(dict.fromkeys([*self._named.values(), *self._inline.values(), *kinds]))

    def _kind(self, kind: KindSchema) -> Class:
        module, name = self._module_of(kind.ref), capitalized(kind.kind)
        others = [each for each in self._catalog.kinds if each.kind == kind.kind and each.order < kind.order]
        group = capitalized(kind.group.partition(".")[0]) if others and others[0].group != kind.group else ""
        name = class_name(
            [name, group + name, group + name + kind.version.title().replace("-", "")], self._taken[module]
        )
        made = Class(module, (name,), name, kind=kind)
        if kind.ref:
            self._named.setdefault(kind.ref, made)
        self._unfilled.append((made, kind.schema))
        return made

    def _fill_kind(self, made: Class, schema: Schema) -> None:
        schema = self._merged(schema)
        properties = {key: each for key, each in (schema.properties or {}).items() if key not in _ENVELOPE}
        # A kind with no schema for its content may hold anything.
        properties = properties or dict.fromkeys(("spec", "status"), Schema(type="object"))
        self._fill(made, msgspec.structs.replace(schema, properties=properties, is_embedded=None), KIND_NAMES)
        parts = {
            each.key: each._replace(name=each.key, type=_OBJECT if each.type == ANY else each.type)
            for each in made.fields
        }
        made.spec, made.status = parts.get("spec"), parts.get("status")
        made.fields = [each for each in made.fields if each.key not in ("spec", "status")]

    def _fill(self, made: Class, schema: Schema, reserved: frozenset[str] = MODEL_NAMES) -> None:
        properties = {**(_ENVELOPE if schema.is_embedded else {}), **(schema.properties or {})}
        names, required = field_names(properties, reserved), set(schema.required or ())
        made.description = schema.description or ""
        for key in sorted(properties):
            inner = properties[key] or Schema()
            # The server fills in a default. Built-in schemas give Go's zero values as defaults, which it does not.
            is_required = key in required and not inner.default and not inner.nullable
            kind = self._type(inner, (*made.path, capitalized(key) or "Field"), made.module, 0)
            made.fields.append(Attribute(names[key], key, kind, is_required, inner.description or ""))
        made.fields.sort(key=lambda each: not each.is_required)

    def _type(self, schema: Schema, path: tuple[str, ...], module: str, depth: int) -> Type:
        if depth > _DEEPEST:
            return ANY
        if id(schema) not in self._types:
            # References can lead back here with no class on the way.
            self._types[id(schema)] = schema, ANY
            self._types[id(schema)] = schema, self._new_type(schema, path, module, depth)
        return self._types[id(schema)][1]

    def _new_type(self, schema: Schema, path: tuple[str, ...], module: str, depth: int) -> Type:
        refs = [each.ref for each in (schema, *(schema.all_of or ())) if each.ref]
        if len(refs) == 1 and not any(each.properties for each in (schema, *(schema.all_of or ()))):
            return self._reference(refs[0].rpartition("/")[2], path, module, depth)
        if schema.is_int_or_string or schema.format == "int-or-string":
            # Go's tools mark a quantity by nothing but its pattern.
            return (QUANTITY,) if "[KMGTPE]i" in (schema.pattern or "") else ("int | str",)
        schema = self._merged(schema)
        kinds = _types(schema) or ({"object"} if schema.properties else _alternatives(schema))
        if kinds == {"object"} and schema.properties:
            return (self._inline_class(schema, path, module),)
        if kinds in ({"object"}, {"array"}):
            inner = schema.items if kinds == {"array"} else schema.additional_properties
            item = ANY
            if isinstance(inner, Schema):
                item = self._type(inner, (*path[:-1], singular(path[-1])), module, depth + 1)
                item = (*item, " | None") if inner.nullable and item != ANY else item
            return ("list[" if kinds == {"array"} else "dict[str, ", *item, "]")
        return tuple(_scalar(schema, kinds))

    def _reference(self, ref: str, path: tuple[str, ...], module: str, depth: int) -> Type:
        if ref.endswith(".api.resource.Quantity"):
            return (QUANTITY,)
        if ref.endswith(".meta.v1.MicroTime"):
            return (MICRO_TIME,)
        if ref not in self._named:
            schema, last = self._merged(self._lookup(ref)), ref.split(".")
            if not schema.properties:
                return self._type(self._lookup(ref), (path[0], capitalized(last[-1])), module, depth)
            module, name = self._module_of(ref), capitalized(last[-1])
            name = class_name([name, name + capitalized("".join(last[-2:-1]))], self._taken[module])
            self._named[ref] = Class(module, (name,), name)
            self._unfilled.append((self._named[ref], schema))
        return (self._named[ref],)

    def _inline_class(self, schema: Schema, path: tuple[str, ...], module: str) -> Class:
        """Return the class of an object that has no name. A CRD spells one type out wherever it is used."""
        made = Class(module, path)
        self._fill(made, schema)
        # Equal descriptions show that two objects are of one type, and not only alike. Without any, equal names do.
        name = "" if any(each.description for each in made.fields) else path[-1]
        # Kinds share none, or adding one kind to the input could rename the classes of another.
        first = self._inline.setdefault((module, path[0], name, *made.fields), made)
        if _brevity(path) < _brevity(first.path):
            first.path, first.description = path, made.description
        return first

    def _merged(self, schema: Schema) -> Schema:
        """Return the schema with the type and the properties of all that it refers to or is combined with."""
        if not (schema.ref or schema.all_of):
            return schema
        if id(schema) not in self._merges:
            self._merges[id(schema)] = schema, (merged := msgspec.structs.replace(schema, ref=None, all_of=None))
            target = [self._lookup(schema.ref.rpartition("/")[2])] if schema.ref else []
            for part in map(self._merged, [*target, *(schema.all_of or ())]):
                merged.type = merged.type or part.type
                merged.properties = {**(part.properties or {}), **(merged.properties or {})}
                merged.required = sorted({*(part.required or ()), *(merged.required or ())})
        return self._merges[id(schema)][1]

    def _lookup(self, ref: str) -> Schema:
        if ref not in self._catalog.named:
            raise SchemaError(f"A schema refers to {ref[:200]!r}, which none of the documents defines.")
        return self._catalog.named[ref]


def _brevity(path: tuple[str, ...]) -> tuple[Any, ...]:
    return len(path), len("".join(path)), path


def _types(schema: Schema) -> set[str]:
    return set([schema.type] if isinstance(schema.type, str) else schema.type or ()) - {"null"}


def _alternatives(schema: Schema) -> set[str]:
    """Return the types under `oneOf` and `anyOf`, or none if one alternative does not give its own."""
    options = [*(schema.one_of or ()), *(schema.any_of or ())]
    return {name for each in options for name in _types(each)} if all(each.type for each in options) else set()


def _scalar(schema: Schema, kinds: set[str]) -> Iterator[str | Text]:
    values = list({repr(each): each for each in schema.enum or () if each is not None}.values())
    if not kinds or not kinds <= _SCALARS.keys():
        yield "Any"
    elif kinds == {"string"} and schema.format in _FORMATS:
        yield _FORMATS[schema.format]
    elif (kinds, {type(each) for each in values}) in (({"string"}, {str}), ({"integer"}, {int})):
        for number, value in enumerate(values):
            yield ", " if number else "Literal["
            yield Text(value) if isinstance(value, str) else str(value)
        yield "]"
    else:
        yield " | ".join(sorted(_SCALARS[each] for each in kinds))
