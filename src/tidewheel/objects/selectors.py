"""Label and field selectors, in the API server's syntax, so that a broken one is found before it is sent."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import DNS_NAME

Labels: TypeAlias = str | Mapping[str, str] | None
"""A label selector, as text or as the labels that an object must have."""
Fields: TypeAlias = str | Mapping[str, str] | None
"""A field selector, as text or as the values that an object's fields must have."""

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD = r"[^ \t\r\n=!(),<>]"
_REQUIREMENT = re.compile(
    rf"""\s*+(?: !\s*+(?P<absent>{_WORD}++)
              | (?P<key>{_WORD}++)\s*+(?: (?P<sign>==|!=|=|<|>)\s*+(?P<value>{_WORD}*+)
                                        | (?P<word>in|notin)\s*+\((?P<values>[^()]*+)\) )? )\s*+""",
    re.VERBOSE | re.ASCII,
)
_FIELD_TERM = re.compile(r"[^=,]+?(?:!=|==|=)(?:[^\\,=]|\\[\\,=])*+")
_OPERATORS = {"=": "in", "==": "in", "!=": "notin"}
_NAME_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


class SelectorError(TidewheelError):
    """A selector, or a label in one, is not valid."""


@dataclass(frozen=True, slots=True)
class Requirement:
    """One term of a label selector, such as `app=web` or `!canary`."""

    key: str
    operator: str
    """`in`, `notin`, `exists`, `absent`, `<` or `>`."""
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, Any]) -> bool:
        """Whether an object with these labels meets the requirement."""
        value = labels.get(self.key)
        if self.operator in ("in", "notin"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (self.key in labels) == (self.operator == "exists")
        if not isinstance(value, str) or not re.fullmatch(r"[0-9]{1,18}", value):
            return False
        return int(value) < int(self.values[0]) if self.operator == "<" else int(value) > int(self.values[0])


@lru_cache(maxsize=256)
def parse_labels(text: str) -> tuple[Requirement, ...]:
    """Read a label selector. All of its requirements must hold, so one with none selects everything."""
    return tuple(_requirements(text)) if text.strip() else ()


def all_hold(requirements: Iterable[Requirement], labels: Mapping[str, Any]) -> bool:
    """Whether an object with these labels matches a parsed selector."""
    return all(requirement.holds(labels) for requirement in requirements)


def _requirements(text: str) -> Iterator[Requirement]:
    position = 0
    while True:
        found = _REQUIREMENT.match(text, position)
        if found is None or text[found.end() : found.end() + 1] not in ("", ","):
            cause = "expected KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY or !KEY, joined by commas"
            raise _syntax_error("label", text, found.end() if found else position, cause)
        requirement = _requirement(found)
        if problem := _validate(requirement):
            raise _syntax_error("label", text, position, problem)
        yield requirement
        if found.end() == len(text):
            return
        position = found.end() + 1


def _requirement(found: re.Match[str]) -> Requirement:
    if found["absent"]:
        return Requirement(found["absent"], "absent")
    if found["sign"]:
        return Requirement(found["key"], _OPERATORS.get(found["sign"], found["sign"]), (found["value"],))
    if found["word"]:
        return Requirement(found["key"], found["word"], tuple(value.strip() for value in found["values"].split(",")))
    return Requirement(found["key"], "exists")


def _validate(requirement: Requirement) -> str | None:
    """Say what is wrong with a requirement's key or values, or return None."""
    prefix, slash, name = requirement.key.rpartition("/")
    if not _NAME.fullmatch(name) or (slash and not (len(prefix) <= 253 and DNS_NAME.fullmatch(prefix))):
        return f"the key {requirement.key!r} must be {_NAME_RULE}, after an optional prefix such as example.com/"
    for value in requirement.values:
        if requirement.operator in ("<", ">") and not re.fullmatch(r"[0-9]{1,18}", value):
            return f"{requirement.operator} needs a whole number"
        if value and not _NAME.fullmatch(value):
            return f"the value {value!r} must be {_NAME_RULE}"
    return None


def format_labels(labels: Mapping[str, str]) -> str:
    """The selector that asks for each of these labels."""
    for key, value in labels.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise SelectorError(f"The label {key!r} must have text as its value. Put the value in quotes.")
        if problem := _validate(Requirement(key, "in", (value,))):
            raise SelectorError(f"A label is not valid: {problem}.")
    return ",".join(f"{key}={value}" for key, value in labels.items())


def label_selector(labels: Labels) -> str | None:
    """Return the selector as text, or None if it selects everything."""
    return (labels if labels is None or isinstance(labels, str) else format_labels(labels)) or None


def format_label_selector(selector: Mapping[str, Any]) -> str:
    """The text form of a workload's `spec.selector`."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        terms.append(forms[term["operator"]].format(term["key"], ",".join(term.get("values") or ())))
    return ",".join(terms)


def check_fields(text: str) -> None:
    """Check a field selector's syntax. Only the server knows which fields a kind can be selected by."""
    position = 0
    while position < len(text):
        found = _FIELD_TERM.match(text, position)
        end = found.end() if found else position
        if text[end : end + 1] not in ("", ",") or not text.isprintable():
            raise _syntax_error("field", text, end, "expected FIELD=VALUE or FIELD!=VALUE, joined by commas")
        position = end + 1


def name_selector(name: str) -> str:
    """The field selector for one name. It is the only one that RBAC's `resourceNames` lets through."""
    return f"metadata.name={_escaped(name)}"


def field_selector(fields: Fields) -> str | None:
    """Return the selector as text, or None if it selects everything."""
    if fields is None or isinstance(fields, str):
        return fields or None
    return ",".join(f"{_escaped(key)}={_escaped(value)}" for key, value in fields.items()) or None


def _escaped(text: str) -> str:
    return re.sub(r"[\\,=]", r"\\\g<0>", text)


def _syntax_error(kind: str, text: str, position: int, cause: str) -> SelectorError:
    return SelectorError(f"The {kind} selector {text!r} is not valid at character {position + 1}: {cause}.")
