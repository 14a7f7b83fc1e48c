"""Prints the attempts of an action's runs, and follows an action to its end by watching it.

Output goes to standard output, and the action's progress to standard error.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import click

import tidewheel as tw
from tidewheel.cli.lifecycle.actions import Actions, Work, describe
from tidewheel.helpers import Json, format_timestamp, timestamp_or_none
from tidewheel.lifecycle.names import CANCELED, SUCCESSFUL
from tidewheel.lifecycle.resources import Action, AnarchyRun, count, text
from tidewheel.lifecycle.state.history import output_of

# What a handler prints may come from a callback's sender, and must not control the terminal.
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DELETED = "deleted"
_FIRST_EVENT_SECONDS = 5


@dataclass
class _Position:
    """How much of a run has been printed."""

    attempt: int = 0
    lines: int = 0
    has_ended: bool = True


class Transcript:
    """Gives each line of some runs once, from any number of copies of them, even if an older copy comes late."""

    def __init__(self) -> None:
        self._positions: dict[str, _Position] = {}

    def news(self, runs: Iterable[AnarchyRun]) -> Iterator[str]:
        """The lines that have not been given yet."""
        for run in sorted(runs, key=lambda run: text(next(iter(_entries(run)), {}).get("started"))):
            position = self._positions.setdefault(run.uid, _Position())
            entries = _entries(run)
            for entry in entries:
                yield from _news(run, entry, position, is_over=run.is_over or entry is not entries[-1])


def _entries(run: AnarchyRun) -> list[Json]:
    if run.history or not run.result:
        return run.history
    # Anarchy and earlier releases kept only the last result.
    number = count(run.status.get("failures")) + (run.result.get("status") == SUCCESSFUL)
    return [{"number": max(number, 1), "status": run.result.get("status"), "message": run.result.get("statusMessage")}]


def _news(run: AnarchyRun, entry: Json, position: _Position, is_over: bool) -> Iterator[str]:
    if (number := count(entry.get("number"))) > position.attempt:
        if number > position.attempt + 1:
            yield f"--- Earlier attempts of {run.name} are not kept."
        position.attempt, position.lines, position.has_ended = number, 0, False
        handler = f" ({run.handler_name})" if run.handler_name else ""
        where = f" on {runner}" if (runner := text(entry.get("runner"))) else ""
        when = f" at {format_timestamp(started)}" if (started := timestamp_or_none(entry.get("started"))) else ""
        yield f"--- {run.name}{handler}, attempt {number}{where}{when}"
    if number < position.attempt or position.has_ended:
        return
    output = output_of(entry)
    if (missed := output.omitted - position.lines) > 0:
        yield f"--- Lines that are not kept: {missed}"
    yield from output.lines[max(0, -missed) :]
    position.lines = max(position.lines, output.total)
    if (status := text(entry.get("status"))) or is_over:
        position.has_ended, message = True, text(entry.get("message"))
        yield f"--- Attempt {number}: {status or 'stopped'}{'. ' + message if message else ''}"


def _echo(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(_CONTROLS.sub(lambda found: "" if len(found[0]) > 1 else " ", line), err=err)


async def show(actions: Actions, work: Work) -> None:
    """Print what is stored now."""
    _echo(Transcript().news(await actions.runs_of(work)))
    _echo([describe(work)], err=True)


async def follow(actions: Actions, work: Work, *, with_output: bool) -> str:
    """Wait until an action or a run has ended, and return its state. Any that counts as success is `successful`."""
    follower = _Follower(actions, work, with_output)
    follower.see_runs(await actions.runs_of(work))
    if (state := follower.see(work)) is None:
        watches = [follower.watch_work(), follower.confirm_existence()]
        tasks = [*map(asyncio.create_task, [*watches, *([follower.watch_runs()] if isinstance(work, Action) else [])])]
        try:
            state = await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if isinstance(work, Action):
            # The two watches have no common order, so that of the runs may be behind.
            follower.see_runs(await actions.runs_of(work))
    if follower.has_removed_subject:
        _echo(["Its handler has succeeded, and has removed the subject."], err=True)
        return SUCCESSFUL
    _echo([f"The {work} was deleted." if state == _DELETED else describe(follower.work)], err=True)
    return state


class _Follower:
    """The watches of one action and its runs, or of one run. Each returns the final state, if it learns of it."""

    def __init__(self, actions: Actions, work: Work, with_output: bool) -> None:
        self.work = work
        self.has_removed_subject = False
        """Whether a run has had its subject removed at once, which takes the action with it before it can finish."""
        self._actions, self._settings = actions, actions.settings
        self._transcript = Transcript() if with_output else None
        self._progress, self._is_watched = "", False

    def see_runs(self, runs: list[AnarchyRun]) -> None:
        self.has_removed_subject |= any((run.directive("deleteSubject") or {}).get("removeFinalizers") for run in runs)
        if self._transcript is not None:
            _echo(self._transcript.news(runs))

    def see(self, work: Work) -> str | None:
        """Take in a new copy of the action or the run, and return its final state if it has one."""
        self.work = work
        if isinstance(work, AnarchyRun):
            self.see_runs([work])
            return work.state if work.final else None
        if work.status.get("finishedTimestamp"):
            return SUCCESSFUL if work.ready[0] == "Finished" else work.state or CANCELED
        # The output shows all that there is to say about a run.
        is_shown = self._transcript is not None and work.ready[0] in ("Running", "RunFailed", "RunLost")
        if work.ready[0] and not is_shown and describe(work) != self._progress:
            self._progress = describe(work)
            _echo([self._progress], err=True)
        return None

    async def watch_work(self) -> str:
        kind, uid = type(self.work), self.work.uid
        async for change in self._actions.client.watch(
            kind.kind(self._settings), fields={"metadata.name": self.work.name}
        ):
            work, self._is_watched = kind(self._settings, change.object), True
            if work.uid == uid and (state := self.see(work)) is not None:
                return state
            if work.uid != uid or change.type == "DELETED":
                break
        return _DELETED

    async def watch_runs(self) -> str:
        labels = {self._settings.action_label: self.work.name}
        async for change in self._actions.client.watch(self._settings.run_kind, labels=labels):
            if self.work.matches((run := AnarchyRun(self._settings, change.object)).action_ref):
                self.see_runs([run])
                if self.has_removed_subject:
                    return SUCCESSFUL
        raise tw.TidewheelError("The watch of the runs has ended.")

    async def confirm_existence(self) -> str:
        """A watch says nothing of an object that was deleted just before it began."""
        await asyncio.sleep(_FIRST_EVENT_SECONDS)
        if self._is_watched or await self._actions.get(type(self.work), self.work.name) is not None:
            await asyncio.Event().wait()
        return _DELETED
