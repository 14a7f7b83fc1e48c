"""Writes classes as the source of a module.

A schema may come from anybody. Its text reaches the source only through `_escaped`, inside a string, or as a name of
ASCII letters and digits.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tidewheel.generator.classes import ANY, MICRO_TIME, QUANTITY, Attribute, Class, Text, Type
from tidewheel.typed import converters
from tidewheel.typed.analysis import camel_case
from tidewheel.typed.definition import plural_of

_WIDTH = 120
_IMPORTS = {
    "collections.abc": ("Mapping", "Sequence"),
    "datetime": ("datetime",),
    "typing": ("TYPE_CHECKING", "Annotated", "Any", "Literal"),
}
# A constructor takes what can be made a quantity, while the attribute always is one.
_WIDER = {QUANTITY: f"{QUANTITY} | str | int", "list[": "Sequence[", "dict[str, ": "Mapping[str, "}
_METADATA = [
    "namespace: str | None = None",
    "labels: Mapping[str, str] | None = None",
    "annotations: Mapping[str, str] | None = None",
]


def module_source(head: str, module: str, classes: Sequence[Class]) -> str:
    """Return the source of the classes that belong in the module. `head` is its first comment and docstring."""
    writer, own = _Writer(module), [each for each in classes if each.module == module]
    # A kind's base class names its spec, so kinds come last.
    own.sort(key=lambda each: (each.kind is not None, each.name))
    blocks = ["\n".join(writer.kind(each) if each.kind else writer.model(each)) for each in own]
    standard = [
        f"from {source} import {', '.join(used)}\n"
        for source, names in _IMPORTS.items()
        if (used := [name for name in names if name in writer.words])
    ]
    pairs = (each.split(".") for each in sorted(writer.modules))
    ours = ["import tidewheel as tw", *(f"from tidewheel.k8s.{a} import {b} as {a}_{b}" for a, b in pairs)]
    imports = "\n".join(filter(None, ["from __future__ import annotations\n", "".join(standard), *ours]))
    return "\n\n\n".join([f"{head}\n\n{imports}", *blocks]) + "\n"


class _Writer:
    """Yields the lines of classes, and notes what they need imported."""

    def __init__(self, module: str) -> None:
        self._module = module
        self.words: set[str] = set()
        self.modules: set[str] = set()

    def model(self, made: Class) -> Iterator[str]:
        yield f"class {made.name}(tw.GeneratedModel):"
        parameters = ["*", *map(self._parameter, made.fields)]
        yield from self._body(made, parameters if any(QUANTITY in each.type for each in made.fields) else [])

    def kind(self, made: Class) -> Iterator[str]:
        assert made.kind is not None
        kind, spec = made.kind, made.spec
        spec_type, status_type = (self._type(each.type) if each else "None" for each in (spec, made.status))
        options = {
            "group": kind.group,
            "version": kind.version,
            "kind": None if kind.kind == made.name else kind.kind,
            "plural": None if kind.plural == plural_of(kind.kind.lower()) else kind.plural,
            "scope": None if kind.namespaced else "Cluster",
        }
        keywords = [f"{name}={_quoted(value)}" for name, value in options.items() if value is not None]
        yield from _call(f"class {made.name}(", [f"tw.GeneratedResource[{spec_type}, {status_type}]", *keywords], "):")
        needs_spec = spec is not None and (spec.is_required or _has_required_fields(spec.type))
        parameters = []
        if made.fields or not needs_spec:
            self.words.add("Mapping")
            parameters = [
                "name: str",
                *([self._parameter(spec._replace(is_required=needs_spec))] if spec else []),
                "*",
                *map(self._parameter, made.fields),
                *_METADATA,
                *([f"status: {status_type} | None = None"] if made.status else []),
            ]
        yield from self._body(made, parameters)

    def _body(self, made: Class, parameters: list[str]) -> Iterator[str]:
        fields = [line for each in made.fields for line in (self._field(each), *_docstring(each.description))]
        constructor = []
        if parameters:
            self.words.add("TYPE_CHECKING")
            signature = _call("        def __init__(", ["self", *parameters], ") -> None: ...")
            constructor = ["    if TYPE_CHECKING:", "", *signature]
        parts = ["\n".join(lines) for lines in (_docstring(made.description), fields, constructor) if lines]
        yield "\n\n".join(parts) or "    pass"

    def _field(self, each: Attribute) -> str:
        options = [] if camel_case(each.name) == each.key else [f"name={_quoted(each.key)}"]
        options += [f"format={_quoted(converters.MICRO_TIME)}"] * (MICRO_TIME in each.type)
        text = self._type(_optional(each))
        if options:
            self.words.add("Annotated")
            text = f"Annotated[{text}, tw.Field({', '.join(options)})]"
        return f"    {each.name}: {text}{'' if each.is_required else ' = None'}"

    def _parameter(self, each: Attribute) -> str:
        pieces = _optional(each)
        if QUANTITY in pieces:
            pieces = tuple(_WIDER.get(piece, piece) if isinstance(piece, str) else piece for piece in pieces)
        return f"{each.name}: {self._type(pieces)}{'' if each.is_required else ' = None'}"

    def _type(self, pieces: Type) -> str:
        return "".join(map(self._piece, pieces))

    def _piece(self, piece: str | Text | Class) -> str:
        if isinstance(piece, Text):
            return _quoted(piece.value)
        if isinstance(piece, str):
            text = "datetime" if piece == MICRO_TIME else piece
            self.words.update(re.findall(r"\w+", text))
            return text
        if piece.module == self._module:
            return piece.name
        self.modules.add(piece.module)
        return f"{piece.module.replace('.', '_')}.{piece.name}"


def _optional(each: Attribute) -> Type:
    return each.type if each.is_required or each.type == ANY else (*each.type, " | None")


def _has_required_fields(pieces: Type) -> bool:
    return isinstance(made := pieces[0], Class) and any(each.is_required for each in made.fields)


def _call(start: str, arguments: Iterable[str], end: str) -> list[str]:
    """Return the lines of a call or a signature: one if it fits, and otherwise one for each argument."""
    arguments, indent = list(arguments), " " * (len(start) - len(start.lstrip()))
    if len(line := f"{start}{', '.join(arguments)}{end}") <= _WIDTH:
        return [line]
    return [start, *(f"{indent}    {each}," for each in arguments), indent + end]


def _escaped(text: str) -> str:
    """Return text that means itself inside a string, but for quotes. What could hide or end a line is spelled out."""
    text = text.replace("\\", "\\\\")
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _quoted(text: str) -> str:
    return '"' + _escaped(text).replace('"', '\\"') + '"'


def _docstring(text: str) -> list[str]:
    """Return the lines of a docstring inside a class, or none for no text."""
    lines = [
        _escaped(line)
        for given in text.strip().splitlines()
        for line in textwrap.wrap(given, _WIDTH - 10, break_long_words=False, break_on_hyphens=False) or [""]
    ]
    if not lines:
        return []
    # No quote may be followed by another, or come last, where it would join those that close the string.
    first, *rest = re.sub(r'"(?="|\Z)', r'\\"', "\n".join(lines)).split("\n")
    if not rest:
        return [f'    """{first}"""']
    return [f'    """{first}', *(f"    {line}".rstrip() for line in rest), '    """']
