"""Whether two states are the same up to a renaming, and if not, how they differ. No I/O.

They are the same if they match with every generated name and UID blanked, and if those also link the objects in the
same way: a claim that names the wrong one of two handles is a difference, and so are two copies of a password that
no longer match.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tidewheel.testing._replay.states import Fields, State
from tidewheel.testing._replay.words import Vocabulary

_MARKED = re.compile("\ue000([-A-Za-z0-9]+)\ue001")
_ROUNDS = 4
_ABSENT = "(absent)"


@dataclass(frozen=True, slots=True)
class Portrait:
    """A state with nothing left in it that is peculiar to its run."""

    objects: Sequence[Fields]
    links: Counter[tuple[str, int]]
    """Each object's title, and a digest of its place among the others."""


def portrait(state: State, vocabulary: Vocabulary) -> Portrait:
    generated = [word for name in state.names for word in vocabulary.generated_in(name)]
    marks = {word: f"\ue000{word}\ue001" for word in (*generated, *state.uids)}
    objects: list[Fields] = []
    mentions: list[list[tuple[str, str]]] = []
    for fields in state.objects:
        # Keys that differ only in a generated name must not overwrite each other.
        values: dict[str, list[str]] = defaultdict(list)
        mentions.append([])
        for key, value in fields.items():
            path, text = vocabulary.plain(key, (), marks), _text(key, value, state, vocabulary, marks)
            values[blank := _blanked(path)].append(_blanked(text))
            mentions[-1] += [(f"{blank} {at}", word) for at, word in enumerate(_MARKED.findall(path + text))]
        objects.append({path: ", ".join(sorted(texts)) for path, texts in values.items()})
    return Portrait(objects, Counter(zip(map(_title, objects), _refined(objects, mentions), strict=True)))


def differences(clean: Portrait, other: Portrait) -> list[str]:
    """Empty if they are the same. No line shows a Secret's data."""
    if lines := list(_described(_without(clean.objects, other.objects), _without(other.objects, clean.objects))):
        return lines
    titles = ", ".join(sorted({title for title, _ in other.links - clean.links}))
    return [f"These refer to each other, or to objects that are gone, in another way: {titles}"] if titles else []


def _text(path: str, value: Any, state: State, vocabulary: Vocabulary, marks: Mapping[str, str]) -> str:
    if path.startswith("Secret.data.") and value and value not in vocabulary.meant:
        value = f"\ue000{hashlib.sha256(value.encode()).hexdigest()}\ue001"
    elif isinstance(value, str):
        value = vocabulary.plain(value, state.versions, marks)
    elif isinstance(value, int | float) and vocabulary.plain(str(value), (), {}) == "<time>":
        value = "<time>"
    return json.dumps(value, ensure_ascii=False)


def _blanked(text: str) -> str:
    return _MARKED.sub(lambda word: "<uid>" if "-" in word[1] else "~", text)


def _refined(objects: Sequence[Fields], mentions: Sequence[Sequence[tuple[str, str]]]) -> list[int]:
    """Colour refinement: a word is known by the objects that mention it, and an object by the words it mentions."""
    colours = [hash(frozenset(each.items())) for each in objects]
    for _ in range(_ROUNDS):
        places: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for colour, mentioned in zip(colours, mentions, strict=True):
            for place, word in mentioned:
                places[word].append((colour, place))
        words = {word: hash(tuple(sorted(found))) for word, found in places.items()}
        colours = [
            hash((colour, *sorted((place, words[word]) for place, word in mentioned)))
            for colour, mentioned in zip(colours, mentions, strict=True)
        ]
    return colours


def _without(objects: Sequence[Fields], others: Sequence[Fields]) -> list[Fields]:
    left = list(objects)
    for each in others:
        if each in left:
            left.remove(each)
    return left


def _title(fields: Fields) -> str:
    kind = next(iter(fields)).partition(".")[0]
    return f"{kind} {fields.get(f'{kind}.metadata.name', '')}".replace('"', "")


def _described(missing: list[Fields], extra: list[Fields]) -> Iterator[str]:
    for expected in missing:
        namesakes = [
            (list(_changes(expected, each)), at) for at, each in enumerate(extra) if _title(each) == _title(expected)
        ]
        if not namesakes:
            yield f"{_title(expected)} is missing"
            continue
        changes, at = min(namesakes, key=lambda pair: len(pair[0]))
        del extra[at]
        yield f"{_title(expected)} differs"
        yield from changes
    yield from (f"{_title(each)} is extra" for each in extra)


def _changes(expected: Fields, found: Fields) -> Iterator[str]:
    for path in sorted(expected.keys() | found.keys()):
        before, after = expected.get(path, _ABSENT), found.get(path, _ABSENT)
        if before != after:
            is_secret = path.startswith("Secret.data.")
            yield f"  {path}: " + ("differs (hidden)" if is_secret else f"{after}, and in the clean run {before}")
