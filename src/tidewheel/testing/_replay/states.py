"""The state of a run, and whether two states are the same up to a renaming. No I/O.

They are the same if they match with every generated name and UID blanked, and if those also link the objects in the
same way: a claim that names the wrong one of two handles is a difference.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tidewheel.objects.codec import Json
from tidewheel.testing._replay.words import Vocabulary, words_in

Fields: TypeAlias = Mapping[str, Any]
"""An object's values by path, such as `ConfigMap.data.text`."""

_ASSIGNED = (
    "*.metadata.resourceVersion",
    "*.metadata.generation",
    "*.metadata.managedFields",
    "Deployment.metadata.annotations.deployment.kubernetes.io/revision",
    "Service.spec.clusterIP",
    "Service.spec.clusterIPs",
    "Service.spec.healthCheckNodePort",
    "Service.spec.ports.*.nodePort",
    "Pod.spec.nodeName",
    "Pod.spec.volumes.*.name",
    "Pod.spec.*ontainers.*.volumeMounts.*.name",
    "Secret.metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
)
_UNORDERED = {"conditions": "type", "ownerReferences": "name", "finalizers": None}
_ROUNDS = 4
_ABSENT = "(absent)"


class Ignored:
    def __init__(self, patterns: Iterable[str]) -> None:
        globs = (".*".join(map(re.escape, pattern.split("*"))) for pattern in (*_ASSIGNED, *patterns))
        self._pattern = re.compile("|".join(globs))

    def __contains__(self, path: str) -> bool:
        return self._pattern.fullmatch(path) is not None


@dataclass(frozen=True, slots=True)
class State:
    objects: Sequence[Fields]
    names: frozenset[str]
    """Of every object that the run has had, gone or not."""
    uids: frozenset[str]
    versions: frozenset[str]

    def words(self) -> set[str]:
        texts = (text for fields in self.objects for pair in fields.items() for text in pair if isinstance(text, str))
        return words_in([*texts, *self.names])


def fields_of(body: Json, namespace: str, ignored: Ignored) -> Fields:
    generation = body["metadata"].get("generation")

    def walk(path: str, key: str, value: Any) -> Iterator[tuple[str, Any]]:
        if path in ignored:
            return
        if isinstance(value, dict) and (value or path.count(".") <= 1):
            for name, inner in value.items():
                yield from walk(f"{path}.{name.replace(namespace, 'NAMESPACE')}", name, inner)
        elif isinstance(value, list) and value:
            for index, inner in enumerate(_in_order(key, value)):
                yield from walk(f"{path}.{index}", "", inner)
        elif key == "observedGeneration":
            yield path, "<current>" if value == generation else "<earlier>"
        else:
            yield path, value.replace(namespace, "NAMESPACE") if isinstance(value, str) else value

    return dict(walk(body["kind"], "", body))


def differences(clean: State, other: State, vocabulary: Vocabulary) -> list[str]:
    """Empty if the states are the same. No line shows a Secret's data."""
    expected, found = (_plain(each, vocabulary, _blanks(each, vocabulary)) for each in (clean, other))
    missing, extra = _without(expected, found), _without(found, expected)
    if missing or extra:
        return list(_described(missing, extra))
    links = [Counter(_linked(each, vocabulary)) for each in (clean, other)]
    titles = sorted({title for title, _ in links[1] - links[0]})
    return [f"These refer to each other, or to objects that are gone, in another way: {', '.join(titles)}"] * bool(
        titles
    )


def _in_order(key: str, items: list[Any]) -> list[Any]:
    if key not in _UNORDERED:
        return items
    by = _UNORDERED[key]
    return sorted(items, key=lambda item: str(item.get(by) if isinstance(item, dict) else item))


def _blanks(state: State, vocabulary: Vocabulary) -> dict[str, str]:
    generated = (word for name in state.names for word in vocabulary.generated_in(name))
    return dict.fromkeys(generated, "~") | dict.fromkeys(state.uids, "<uid>")


def _plain(state: State, vocabulary: Vocabulary, stand_ins: Mapping[str, str]) -> list[Fields]:
    return [_plain_object(fields, state, vocabulary, stand_ins.get) for fields in state.objects]


def _plain_object(
    fields: Fields, state: State, vocabulary: Vocabulary, stand_in: Callable[[str], str | None]
) -> Fields:
    plain: dict[str, Any] = {}
    for path, value in fields.items():
        if path.startswith("Secret.data.") and value not in vocabulary.meant:
            value = "<token>"
        elif isinstance(value, str):
            value = vocabulary.plain(value, state.versions, stand_in)
        elif isinstance(value, int | float) and vocabulary.plain(str(value), (), stand_in) == "<time>":
            value = "<time>"
        # Keys that differ only in a generated name must not overwrite each other.
        plain.setdefault(vocabulary.plain(path, (), stand_in), []).append(json.dumps(value))
    return {path: ", ".join(sorted(values)) for path, values in plain.items()}


def _linked(state: State, vocabulary: Vocabulary) -> list[tuple[str, str]]:
    """Each object's title and a digest, in which a generated word stands for all the places where it occurs."""
    blanks = _blanks(state, vocabulary)
    places = _places(state, blanks)
    titles = [_title(each) for each in _plain(state, vocabulary, blanks)]
    digests = [_digest(sorted(each.items())) for each in _plain(state, vocabulary, blanks)]
    for _ in range(_ROUNDS):
        paths = {
            word: [(digests[at], vocabulary.plain(path, (), blanks.get)) for at, path in places[word]]
            for word in places
        }
        colours = blanks | {word: f"<{_digest(sorted(found))}>" for word, found in paths.items()}
        digests = [_digest(sorted(each.items())) for each in _plain(state, vocabulary, colours)]
    return list(zip(titles, digests, strict=True))


def _places(state: State, words: Iterable[str]) -> dict[str, list[tuple[int, str]]]:
    texts = [(at, path, f"{path} {value}") for at, each in enumerate(state.objects) for path, value in each.items()]
    places = {}
    for word in words:
        whole = re.compile(rf"(?<![A-Za-z0-9]){word}(?![A-Za-z0-9])")
        places[word] = [(at, path) for at, path, text in texts if word in text and whole.search(text)]
    return places


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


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
