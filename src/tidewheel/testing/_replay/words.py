"""Tells what is generated in a name or a value from what is meant.

Whatever both clean runs contain is meant, and is compared as it stands. So a digest of fixed settings still counts,
while one that is salted with a UID does not.
"""

import re
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

_WORD = re.compile(r"[A-Za-z0-9]+")
_DIGIT = re.compile(r"[0-9]")
_UID = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_EPOCH = re.compile(r"(?<![\w.])(\d{10})(?:\d{3}|\.\d+)?(?!\w)")
_PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+|(?<=localhost:)\d+")
_NO_CAMEL_CASE = r"(?![a-z]*(?:[A-Z][a-z]{2,})+$)"
_OPAQUE = re.compile(rf"[0-9a-f]{{8,}}|{_NO_CAMEL_CASE}[A-Za-z0-9]{{16,}}")
_BASE64 = re.compile(rf"{_NO_CAMEL_CASE}(?=.*[A-Z])[-\w+/]{{20,}}={{0,2}}")
_SHORTEST_GENERATED = 3
_DAY = 86400

GENERATED = "0generated0"
"""Stands for the ending that the server will give to a `generateName`."""


def words_in(texts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for text in texts:
        found.add(text)
        # Or the year would be a word, and one version in thousands would pass for it.
        found.update(_WORD.findall(_TIME.sub(" ", _UID.sub(" ", text))))
    return found


@dataclass(frozen=True, slots=True)
class Vocabulary:
    meant: Collection[str]

    def generated_in(self, name: str) -> list[str]:
        return [word for word in _WORD.findall(_UID.sub(" ", name)) if self._is_generated(word)]

    def shape_of(self, name: str) -> str:
        """The name with a tilde for each generated part."""
        return _WORD.sub(lambda word: "~" if self._is_generated(word[0]) else word[0], _UID.sub("~", name))

    def plain(self, text: str, versions: Collection[str], stand_ins: Mapping[str, str]) -> str:
        """The text without what differs from run to run. `stand_ins` are for its UIDs and generated words."""
        if text in self.meant and not _DIGIT.search(text):
            return text

        def word(found: re.Match[str]) -> str:
            if found[0] in self.meant:
                return found[0]
            if found[0] in versions:
                return "<version>"
            return stand_ins.get(found[0]) or ("<token>" if _OPAQUE.fullmatch(found[0]) else found[0])

        def uid(found: re.Match[str]) -> str:
            return stand_ins.get(found[0]) or (found[0] if found[0] in self.meant else "<uid>")

        if text not in self.meant and _BASE64.fullmatch(text) and not _has_name(text, stand_ins):
            return "<token>"
        parts = _UID.split(_PORT.sub("<port>", _EPOCH.sub(_epoch, _TIME.sub("<time>", text))))
        return "".join(_UID.sub(uid, part) if at % 2 else _WORD.sub(word, part) for at, part in enumerate(parts))

    def _is_generated(self, word: str) -> bool:
        return len(word) >= _SHORTEST_GENERATED and word not in self.meant and word != "NAMESPACE"


def _epoch(found: re.Match[str]) -> str:
    return "<time>" if abs(int(found[1]) - time.time()) < 30 * _DAY else found[0]


def _has_name(text: str, stand_ins: Mapping[str, str]) -> bool:
    return bool(_UID.search(text)) or any(word == "NAMESPACE" or word in stand_ins for word in _WORD.findall(text))
