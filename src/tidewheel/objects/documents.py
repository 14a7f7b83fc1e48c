"""The one reader of the YAML and JSON that users bring: kubeconfigs, manifests, charts.

What comes out is what JSON can hold, with no part shared between two places. Unquoted values get the types that kubectl
gives them. Time and memory are bounded whatever goes in. No error quotes the text, which may hold a secret.
"""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from tidewheel.objects.errors import TidewheelError

MAX_BYTES = 32 * 2**20
"""The size of the input, and separately the text that its aliases may repeat."""
MAX_DEPTH = 200
"""Mappings and lists inside one another, with aliases expanded."""
MAX_ALIASED_VALUES = 500_000
"""The values that aliases may add to one input."""

# Only the parser's events are used. libyaml's own tree builder recurses in C, and deep nesting crashes the process.
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep"
_BAD_ESCAPE = "an escape (\\u...) does not stand for a whole character"
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
}
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_JSON_GAP = re.compile(r"[ \t\r\n]*")
_SURROGATE_ESCAPE = re.compile(r"\\(u|U0000)[dD][89a-fA-F]")
_MERGE = object()
# What text that was pasted or edited by hand tends to have on the line of a syntax error, or just before it.
_HINTS = (
    (re.compile("\xa0"), "replace the no-break spaces with ordinary ones"),
    (re.compile(r"^\s*```", re.MULTILINE), "remove the Markdown fence (```)"),
    (re.compile(r"^\s*(//|/\*)", re.MULTILINE), "remove the comment (// or /*)"),
    (re.compile(r"^ *\t", re.MULTILINE), "indent with spaces, not tabs"),
)


class DocumentError(TidewheelError):
    """A file is not usable YAML or JSON."""


class _Fault(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        self.cause = cause
        self.line = line


def parse_documents(data: bytes, source: str) -> list[Any]:
    """Return the value of each document that is not empty. `source` names the input in errors."""
    try:
        if len(data) > MAX_BYTES:
            raise _Fault(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        text = _decode(data)
        documents = [document for document in _parse(text) if document is not None]
        if _SURROGATE_ESCAPE.search(text):
            _check_encodable(documents)
        return documents
    except _Fault as fault:
        place = source if fault.line is None else f"{source}, line {fault.line}"
        message = f"Cannot read {place}: {fault.cause}."
    # Raised out here so that it has no context: the parsers' own errors carry the text.
    raise DocumentError(message)


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise _Fault(f"the text is not valid {error.encoding.upper()}; save the file as UTF-8", line) from None
    # Joining files that each start with a byte order mark leaves marks at the start of lines.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _check_encodable(documents: list[Any]) -> None:
    try:
        json.dumps(documents, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise _Fault(_BAD_ESCAPE) from None


def _parse(text: str) -> list[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return _parse_yaml(text)
    try:
        return _parse_json(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        # JSON may be indented with tabs.
        hint = _hint(text.replace("\t", " "), error.lineno)
        as_json = _Fault(f"invalid JSON ({cause}){hint}", error.lineno)
    try:
        return _parse_yaml(text)
    except _Fault as as_yaml:
        # The reading that got further is the one that the author meant.
        meant_json = re.match(r'[\s\[]*\{\s*"', text) and (as_json.line or 0) >= (as_yaml.line or 0)
        raise (as_json if meant_json else as_yaml) from None


def _parse_json(text: str) -> list[Any]:
    """Read one JSON value, or several in a row as `jq` prints them."""
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, parse_int=_integer)
    documents = []
    position = 0
    while (position := _JSON_GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, end = decoder.raw_decode(text, position)
            _check_depth(document)
        except (RecursionError, _Fault) as error:
            cause = error.cause if isinstance(error, _Fault) else _TOO_DEEP
            raise _Fault(f"in the document that starts here, {cause}", text.count("\n", 0, position) + 1) from None
        documents.append(document)
        position = end
    return documents


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    raise _Fault(_TOO_DEEP)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _Fault("a number is infinite or undefined, which JSON cannot hold")
    return number


def _integer(text: str) -> int:
    if len(text) > 300:
        raise _Fault("a number has more than 300 digits")
    return int(text)


def _parse_yaml(text: str) -> list[Any]:
    if found := _UNPRINTABLE.search(text):
        raise _Fault("there is a control character, which YAML forbids", text.count("\n", 0, found.start()) + 1)
    builder = _Builder()
    try:
        for event in yaml.parse(text, _Parser):
            try:
                builder.take(event)
            except _Fault as fault:
                raise _Fault(fault.cause, event.start_mark.line + 1 if event.start_mark else None) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except (ValueError, OverflowError):  # Only without libyaml.
        raise _Fault(_BAD_ESCAPE) from None
    return builder.documents


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> _Fault:
    # Without libyaml, the parser names the characters that it found.
    cause = re.sub(r""",? but (found|got) .*|(?<=character )['"].*['"] ?|(?<=handle) '.*""", "", error.problem or "")
    cause = f"invalid YAML ({cause.strip()}"
    line = error.problem_mark.line + 1 if error.problem_mark else None
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
    return _Fault(f"{cause}){_hint(text, line or 1)}", line)


def _hint(text: str, line: int) -> str:
    lines = text.split("\n", line)
    nearby = "\n".join(lines[max(line - 3, 0) : line])
    return next((f"; {hint}" for pattern, hint in _HINTS if pattern.search(nearby)), "")


@dataclass(slots=True)
class _Node:
    """A value, and what a copy of it would cost."""

    value: Any
    anchor: str | None = None
    text: str | None = None
    """A scalar as it was written, which is what it means as a key."""
    depth: int = 0
    values: int = 1
    characters: int = 0
    key: object = None
    """In an open mapping, the key that waits for its value."""
    merged: list[dict[str, Any]] = field(default_factory=list)


class _Builder:
    """Turns parser events into values, without recursion."""

    def __init__(self) -> None:
        self.documents: list[Any] = []
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}
        self._aliased_values = 0
        self._aliased_characters = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            merges = event.value == "<<" and event.implicit[0] and self._wants_key()
            value = _MERGE if merges else _scalar(event)
            self._add(_Node(value, event.anchor, event.value, characters=len(event.value)))
        elif isinstance(event, yaml.CollectionStartEvent):
            if event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
                raise _Fault("a mapping or list has a tag (!...) that JSON cannot hold")
            if len(self._open) >= MAX_DEPTH:
                raise _Fault(_TOO_DEEP)
            self._open.append(_Node({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor, depth=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            for mapping in node.merged:
                for key, value in mapping.items():
                    node.value.setdefault(key, value)
            self._add(node)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._expand(event.anchor or ""))
        elif isinstance(event, yaml.DocumentEndEvent):
            self._anchors.clear()

    def _wants_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].value, dict) and self._open[-1].key is None

    def _expand(self, anchor: str) -> _Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise _Fault("an alias (*...) names no anchor that ends before it; if it is text, put it in quotes")
        self._aliased_values += node.values
        self._aliased_characters += node.characters
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_characters > MAX_BYTES:
            raise _Fault(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values or {MAX_BYTES // 2**20} MiB")
        if len(self._open) + node.depth > MAX_DEPTH:
            raise _Fault(_TOO_DEEP)
        value = node.text if node.value is _MERGE else _copy(node.value)
        return _Node(value, None, node.text, node.depth, node.values, node.characters)

    def _add(self, node: _Node) -> None:
        if node.anchor:
            self._anchors[node.anchor] = node
        if not self._open:
            self.documents.append(node.value)
            return
        parent = self._open[-1]
        parent.depth = max(parent.depth, node.depth + 1)
        parent.values += node.values
        parent.characters += node.characters
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is None:
            if node.text is None:
                raise _Fault("a key is a mapping or a list, as in a template ({{ ... }}) that was not rendered")
            parent.key = _MERGE if node.value is _MERGE else node.text
        elif parent.key is _MERGE:
            mappings = node.value if isinstance(node.value, list) else [node.value]
            if not all(isinstance(mapping, dict) for mapping in mappings):
                raise _Fault("a merge key (<<) needs a mapping or a list of mappings")
            parent.merged += mappings
            parent.key = None
        else:
            parent.value[parent.key] = node.value
            parent.key = None


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _scalar(event: yaml.ScalarEvent) -> Any:
    if event.tag is None:
        return _unquoted(event.value) if event.implicit[0] else event.value
    kind = event.tag.removeprefix(_TAG)
    if kind in ("!", "str", "timestamp"):
        return event.value
    value = _unquoted(event.value)
    if kind == "float" and type(value) is int:
        return float(value)
    if type(value) is not {"null": type(None), "bool": bool, "int": int, "float": float}.get(kind):
        raise _Fault("a value has a tag (!...) that does not fit it or that JSON cannot hold; put text in quotes")
    return value


def _unquoted(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 200:
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    # A hash such as 12e45678 overflows, and so stays text.
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    if _NOT_FINITE.fullmatch(text):
        raise _Fault("a number is infinite or undefined, which JSON cannot hold")
    return text
