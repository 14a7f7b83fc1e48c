"""Makes Python names of the names in a schema, which may be any text."""

import itertools
import keyword
import re
from collections.abc import Iterable, Iterator, Sequence

from tidewheel.typed.analysis import camel_case

# An acronym may have a plural s, as in podIPs, or a version, as in IPv6. Digits end the word before them.
_WORD = re.compile(r"(?:[A-Z]{2,}(?:s|v[0-9]+)(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+)[0-9]*|[0-9]+[a-z]*")
_LONGEST = 100

MODULE_NAMES = frozenset(["Annotated", "Any", "Literal", "Mapping", "Sequence", "TYPE_CHECKING", *keyword.kwlist])
"""What a class must not be called."""
MODEL_NAMES = frozenset(
    ["bool", "bytes", "datetime", "dict", "float", "from_body", "int", "list", "self", "str", "to_body", "tw"]
) | frozenset(keyword.kwlist)
"""What a field must not be called. A type's name would hide that type from the annotations after it."""
KIND_NAMES = MODEL_NAMES | {"annotations", "conditions", "labels", "metadata", "name", "namespace", "spec", "status"}
"""What a field at the top of a kind must not be called."""


def capitalized(text: str) -> str:
    """Return the letters and digits of the text, with a capital at the start and after each gap."""
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))[:_LONGEST]


def singular(name: str) -> str:
    """Return what one item of a list with this name is called."""
    for ending, replacement in (
        ("ies", "y"),
        ("(?<=ss|us|as|ch)es", ""),
        ("(?<=x)es", ""),
        ("(?<=[^siuA-Z])(?<![Tt]l|[Dd]n|[Aa]w)s", ""),
    ):
        if (shorter := re.sub(f"(?<=..){ending}$", replacement, name)) != name:
            return shorter
    return name


def class_name(candidates: Iterable[str], taken: set[str]) -> str:
    """Take and return the first name that is free, or else the last one with a number."""
    names = [each if each[:1].isalpha() else f"Model{each}" for each in candidates]
    names = [f"{each}_" if each in MODULE_NAMES else each for each in names]
    return _take(itertools.chain(names, (f"{names[-1]}{n}" for n in itertools.count(2))), taken)


def path_names(path: Sequence[str]) -> Iterator[str]:
    """Yield names for the object at a path: its first word with its last, and then with more and more of the rest."""
    return (path[0] + "".join(path[start:]) for start in range(len(path) - 1, 0, -1))


def field_names(keys: Iterable[str], reserved: frozenset[str]) -> dict[str, str]:
    """Return an attribute's name for each key. Of keys that would share one, that in plain camelCase has it."""
    wanted = {key: "_".join(_WORD.findall(key)).lower()[:_LONGEST] for key in keys}
    taken: set[str] = set()
    names = {}
    for key in sorted(wanted, key=lambda key: (camel_case(wanted[key]) != key, key)):
        name = wanted[key] if wanted[key][:1].isalpha() else f"field_{wanted[key]}".rstrip("_")
        # The modules of built-in kinds are imported under names such as core_v1.
        first = f"{name}_" if name in reserved or re.fullmatch(r"[a-z]+_v[12]", name) else name
        names[key] = _take(itertools.chain([first], map(f"{name}_{{}}".format, itertools.count(2))), taken)
    return names


def _take(names: Iterable[str], taken: set[str]) -> str:
    name = next(each for each in names if each not in taken)
    taken.add(name)
    return name
