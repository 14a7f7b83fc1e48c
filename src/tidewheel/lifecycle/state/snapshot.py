"""The input of the state machine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from tidewheel.helpers import Json
from tidewheel.lifecycle.names import SUCCESSFUL
from tidewheel.lifecycle.resources import Action, AnarchyObject, AnarchyRun, Governor, Subject, text
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.state.steps import Read, Wait


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One subject with its governor, its actions and its runs, and all else that a decision may depend on."""

    subject: Subject
    governor: Governor | None
    actions: Mapping[str, Action]
    """The subject's actions by name, as are its runs."""
    runs: Mapping[str, AnarchyRun]
    now: datetime
    read: Read = Read.CACHE
    written: frozenset[str] = frozenset()
    """The UIDs of objects that we have written since the subject was read. The cache is not behind on those."""
    silence: Mapping[str, float] = field(default_factory=dict)
    """For each assigned run's UID, the seconds for which we have seen no sign of life."""
    pod_gone: frozenset[str] = frozenset()
    """The UIDs of assigned runs whose pod is known to be gone."""
    refused: frozenset[str] = frozenset()
    """The UIDs of objects that the API server will not let us write, and that must not hold up the rest."""
    run_refusal: str | None = None
    """Why the API server will not make a run. If that is a quota, only the rest of the work can free it."""

    @property
    def settings(self) -> Settings:
        return self.subject.settings

    def action(self, ref: Json) -> Action | None:
        found = self.actions.get(text(ref.get("name")))
        return found if found is not None and found.matches(ref) else None

    def run(self, ref: Json) -> AnarchyRun | None:
        found = self.runs.get(text(ref.get("name")))
        return found if found is not None and found.matches(ref) else None

    def is_managed(self, obj: Action | AnarchyRun) -> bool:
        """Whether the operator may write this action or run. The runs of an ignored action are ignored too."""
        action = self.action(obj.action_ref) if isinstance(obj, AnarchyRun) else None
        return not (obj.ignored or obj.uid in self.refused or (action is not None and action.ignored))

    @cached_property
    def own_actions(self) -> list[Action]:
        return sorted(filter(self.is_managed, self.actions.values()), key=lambda each: each.creation_order)

    @cached_property
    def own_runs(self) -> list[AnarchyRun]:
        return sorted(filter(self.is_managed, self.runs.values()), key=lambda each: each.creation_order)

    @cached_property
    def open_actions(self) -> list[Action]:
        """The unfinished actions that take their turn to run, which recurring ones do not."""
        return [each for each in self.own_actions if each.initialised and not (each.is_over or each.schedule)]

    @cached_property
    def open_runs(self) -> list[AnarchyRun]:
        return [run for run in self.own_runs if not run.is_over]

    @cached_property
    def queue(self) -> list[AnarchyRun]:
        """Those runs of the stored queue that are known, finished ones included."""
        return [run for ref in self.subject.queue if (run := self.run(ref)) is not None]

    @property
    def head(self) -> AnarchyRun | None:
        return self.run(self.subject.queue[0]) if self.subject.queue else None

    def unfinished_runs(self, action: Action) -> list[AnarchyRun]:
        """The action's unfinished runs, in the order in which they will execute."""
        return [run for run in self._unfinished if action.matches(run.action_ref)]

    @cached_property
    def _unfinished(self) -> list[AnarchyRun]:
        return [run for run in dict.fromkeys([*self.queue, *self.runs.values()]) if not run.is_over]

    def awaits_governor(self, run: AnarchyRun) -> bool:
        """Whether a successful run stays queued, since only its missing governor can say if the action is finished."""
        return self.governor is None and run.state == SUCCESSFUL and bool(run.action_ref) and not run.deleting

    @property
    def is_rejected(self) -> bool:
        """Whether the subject is new and its governor is being deleted, and so might not be there to destroy it."""
        subject = self.subject
        return self.governor is not None and self.governor.deleting and not (subject.create_handled or subject.deleting)

    def is_unrecorded(self, action: Action) -> bool:
        """Whether it is an occurrence that may not begin, since its recurring action does not name it."""
        if action.initialised or not action.occurrence_of:
            return False
        recurring = self.actions.get(action.occurrence_of)
        return recurring is None or not action.matches(recurring.last_occurrence)

    def is_due(self, action: Action) -> bool:
        return action.after is None or action.after <= self.now

    def until(self, deadline: datetime) -> Wait:
        return Wait((deadline - self.now).total_seconds())

    def read_for(self, obj: AnarchyObject) -> Read:
        """What must be read to be sure that our copy of this object is not older than that of the subject."""
        return Read.CACHE if obj.uid in self.written else Read.ALL

    def including(self, obj: AnarchyObject) -> Self:
        """A copy with an object as our own write has left it."""
        written = self.written | {obj.uid}
        if isinstance(obj, Action):
            return replace(self, actions={**self.actions, obj.name: obj}, written=written)
        if isinstance(obj, AnarchyRun):
            return replace(self, runs={**self.runs, obj.name: obj}, written=written)
        if isinstance(obj, Governor):
            return replace(self, governor=obj)
        assert isinstance(obj, Subject)
        return replace(self, subject=obj)

    def without(self, obj: AnarchyObject) -> Self:
        return replace(
            self,
            actions={name: each for name, each in self.actions.items() if each.uid != obj.uid},
            runs={name: each for name, each in self.runs.items() if each.uid != obj.uid},
        )
