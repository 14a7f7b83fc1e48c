"""The faults that a clean run gives rise to, their ids, and which of them are tried.

An id holds nothing that differs between runs, so it names the same fault tomorrow and on another machine.
"""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, TypeAlias

from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._replay.words import Vocabulary

Role: TypeAlias = Literal["write", "read", "event", "step"]

KINDS: dict[str, tuple[tuple[Role, ...], str]] = {
    "crash": (("write",), "The operator was killed once {site} had landed, and started again."),
    "lost-reply": (("write",), "The connection broke once {site} had landed, so its reply was lost."),
    "429": (("write", "read"), "The server refused {site} with 429 and a Retry-After of 1 s."),
    "500": (("write", "read"), "The server refused {site} with 500."),
    "504": (("write",), "The server answered 504 to {site}, which had landed all the same."),
    "silent": (("write",), "Every open connection went silent once {site} had landed."),
    "410": (("write",), "Every watch ended with 410 once {site} had landed."),
    "delayed": (("event",), "The kind's watch stalled at {site}, until the operator had nothing else to do."),
    "stale": (("event",), "The kind's watch stalled at {site}, for as long as the scenario could go on."),
    "missed": (("event",), "The kind's events were lost from {site} on, until the scenario had to wait. Then 410."),
    "rewind": (("step",), "After {site}, the operator restarted onto the view from when that step began."),
}
_ID = re.compile(r"(?P<kind>[^:*]+):(?P<verb>[^:*]+):(?P<subject>[^*]+):(?P<number>[1-9][0-9]*)")
_EVENTS = ("added", "modified", "deleted")


class Site(NamedTuple):
    """A point of a run: the second update of some object, say."""

    verb: str
    subject: str
    number: int

    def __str__(self) -> str:
        if self.verb == "after":
            return f"the scenario's write {self.number}"
        verb = f"{self.verb.upper()} event" if self.verb in _EVENTS else self.verb
        return f"{'status write' if verb == 'status' else verb} {self.number} of {self.subject}"


class Happening(NamedTuple):
    role: Role
    verb: str
    plural: str
    name: str | None = None
    uid: str | None = None


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    site: Site

    @property
    def id(self) -> str:
        return ":".join(map(str, (self.kind, *self.site)))

    @property
    def story(self) -> str:
        return KINDS[self.kind][1].format(site=self.site)


class Sites:
    """Numbers what happens in one run.

    Writes and events are counted for each object, so it does not matter how those of different objects interleave.
    A generated name is known by its fixed parts, and by how many of that shape came before it.
    """

    def __init__(self, vocabulary: Vocabulary, namespace: str) -> None:
        self._vocabulary, self._namespace = vocabulary, namespace
        self._shapes: dict[tuple[str, str], list[str]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def peek(self, happening: Happening) -> Site:
        """The site that this would be, if it happened now."""
        return self._site(happening, happens=False)

    def count(self, happening: Happening) -> Site:
        site = self._site(happening, happens=True)
        self._counts[site.verb, site.subject] += 1
        return site

    def _site(self, happening: Happening, happens: bool) -> Site:
        subject = happening.plural
        if happening.name is not None:
            shape = self._vocabulary.shape_of(happening.name.replace(self._namespace, "NAMESPACE"))
            subject += f"/{shape}"
            if "~" in shape:
                names = self._shapes.setdefault((happening.plural, shape), [])
                subject += str(names.index(happening.name) + 1 if happening.name in names else len(names) + 1)
                if happens and happening.name not in names:
                    names.append(happening.name)
        return Site(happening.verb, subject, self._counts[happening.verb, subject] + 1)


def faults_at(sites: Iterable[tuple[Role, Site]]) -> list[Fault]:
    listed = list(dict.fromkeys(sites))
    return [Fault(kind, site) for kind, (roles, _) in KINDS.items() for role, site in listed if role in roles]


def check_patterns(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        kind = pattern.removeprefix("!").partition(":")[0]
        if not any(fnmatchcase(each, kind) for each in KINDS):
            raise TidewheelError(f"{pattern!r} names no kind of fault. The kinds are {', '.join(KINDS)}.")


def named(patterns: Sequence[str]) -> list[Fault]:
    """The faults that are given by their whole id. One may be at a site that this time's clean runs did not have."""
    found = (_ID.fullmatch(pattern) for pattern in patterns if not pattern.startswith("!"))
    return [Fault(each["kind"], Site(each["verb"], each["subject"], int(each["number"]))) for each in found if each]


def matching(faults: Sequence[Fault], patterns: Sequence[str]) -> list[Fault]:
    def matches(fault: Fault, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(fault.id, each) or fnmatchcase(fault.id, f"{each}:*") for each in patterns)

    wanted = [each for each in patterns if not each.startswith("!")] or ["*"]
    unwanted = [each[1:] for each in patterns if each.startswith("!")]
    candidates = dict.fromkeys([*faults, *named(patterns)])
    # A slip in one of several patterns would leave its faults untried, and the test green.
    for pattern in wanted if faults else ():
        if ":" in pattern and not any(matches(fault, [pattern]) for fault in candidates):
            alike = [fault.id for fault in faults if matches(fault, [pattern.partition(":")[0]])]
            raise TidewheelError("\n  ".join([f"{pattern!r} matches none of this scenario's faults:", *alike]))
    return [fault for fault in candidates if matches(fault, wanted) and not matches(fault, unwanted)]


def sampled(faults: Sequence[Fault], size: int, seed: int) -> list[Fault]:
    """The kinds take turns. Ids are ranked by a hash, so one fault more or less does not reshuffle the others."""

    def rank(text: str) -> bytes:
        return hashlib.sha256(f"{seed} {text}".encode()).digest()

    kinds = sorted({fault.kind for fault in faults}, key=rank)
    lanes = [sorted((each for each in faults if each.kind == kind), key=lambda each: rank(each.id)) for kind in kinds]
    return [fault for turn in itertools.zip_longest(*lanes) for fault in turn if fault is not None][:size]
