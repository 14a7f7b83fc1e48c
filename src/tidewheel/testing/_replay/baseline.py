"""What two clean runs have in common: the faults to try, and what each replay must come to. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tidewheel.testing._replay.comparison import differences, portrait
from tidewheel.testing._replay.faults import Fault, Happening, Role, Site, Sites, faults_at
from tidewheel.testing._replay.ledger import Entry, Written
from tidewheel.testing._replay.states import Ignored, State
from tidewheel.testing._replay.targets import Family
from tidewheel.testing._replay.words import Vocabulary, words_in

_NAMESPACES = Family("", "namespaces")


@dataclass(frozen=True, slots=True)
class Recording:
    namespace: str
    states: Sequence[State | None]
    """Before each write of the scenario, and at its end. None where events were being held back."""
    trail: Sequence[Happening]
    written: Written
    counts: Counter[tuple[str, str]]

    @property
    def is_private(self) -> bool:
        """Whether it wrote nothing that another run, at the same time, would see or want."""

        def namespace_of(entry: Entry) -> str:
            return entry.name if entry.family == _NAMESPACES else entry.namespace or ""

        return all(self.namespace in namespace_of(entry) for entry in self.written.objects.values())

    def words(self) -> set[str]:
        asked = (each.name for each in self.trail if each.name is not None and each.role == "read")
        words = words_in(name.replace(self.namespace, "NAMESPACE") for name in asked)
        return words.union(*(state.words() for state in self.states if state is not None))


class Baseline:
    def __init__(self, first: Recording, second: Recording, ignored: Ignored) -> None:
        self._first, self._second, self._ignored = first, second, ignored
        self.vocabulary = Vocabulary(first.words() & second.words())
        self._portraits = [portrait(state, self.vocabulary) for state in first.states if state is not None]

    def disagreements(self) -> list[str]:
        """How the second clean run differs from the first."""
        last = len(self._second.states) - 1
        for step, state in enumerate(self._second.states):
            if state is not None and (lines := self.differences(step, state, step == last)):
                return [f"{'At the end' if step == last else f'Before write {step + 1} of the scenario'}:", *lines]
        counts = self._second.counts
        return self._miscounted(counts, (counts - self._first.counts) + (self._first.counts - counts))

    def differences(self, step: int, state: State, is_last: bool) -> list[str]:
        steps = len(self._first.states) - 1
        if is_last != (step == steps) or step > steps:
            return [f"The scenario made {'only ' * is_last}{step + (not is_last)} writes, and in the clean run {steps}"]
        return differences(self._portraits[step], portrait(state, self.vocabulary))

    def surplus(self, counts: Counter[tuple[str, str]]) -> list[str]:
        return self._miscounted(counts, counts - self._first.counts)

    def faults(self) -> list[Fault]:
        first, second = list(self._sites(self._first)), list(self._sites(self._second))
        # A read that only one run made followed a chance conflict.
        return faults_at(each for each in (*first, *second) if each[0] != "read" or (each in first and each in second))

    def _miscounted(self, counts: Counter[tuple[str, str]], wrong: Counter[tuple[str, str]]) -> list[str]:
        clean = self._first.counts
        return [
            f"The operator {verb} {counts[verb, kind]} of kind {kind}, and in the clean run {clean[verb, kind]}"
            for verb, kind in sorted(wrong)
            if kind not in self._ignored
        ]

    def _sites(self, recording: Recording) -> Iterator[tuple[Role, Site]]:
        sites, objects = Sites(self.vocabulary, recording.namespace), recording.written.objects
        plurals = {entry.family.plural for entry in objects.values()}
        for happening in recording.trail:
            site = sites.count(happening)
            # A watch is renewed by the clock, so only the first is sure to be there next time.
            is_renewal = site.verb == "watch" and site.number > 1
            is_read = happening.role == "read" and happening.plural in plurals and not is_renewal
            if is_read or happening.role == "step" or happening.uid in objects:
                yield happening.role, site
