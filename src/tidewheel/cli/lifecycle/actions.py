"""The reads and writes of `tidewheel action`. They use only the fields and labels that anyone may set."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import click

import tidewheel as tw
from tidewheel.helpers import Json, omit_none
from tidewheel.lifecycle import names
from tidewheel.lifecycle.resources import Action, AnarchyObject, AnarchyRun, Governor, Subject, mapping, text
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.store import M

Work: TypeAlias = Action | AnarchyRun
"""What can be retried and has logs."""

_RETRY_OF = "tidewheel.dev/retry-of"
_TRIES = 10


@asynccontextmanager
async def connect(
    namespace: str | None, domain: str | None, kubeconfig: str | None, context: str | None
) -> AsyncIterator["Actions"]:
    """The actions of one namespace. The operator's variables stand in for the flags that are not given."""
    given = omit_none({"OPERATOR_NAMESPACE": namespace, "ANARCHY_DOMAIN": domain})
    settings = Settings.from_env(environ := {**os.environ, **given})
    chosen = settings.namespace if environ.get("OPERATOR_NAMESPACE", "").strip() else None
    async with tw.Client(kubeconfig=kubeconfig, context=context, namespace=chosen) as client:
        yield Actions(client, settings)


class Actions:
    """The actions of one namespace, with their subjects and runs. A request that is refused has changed nothing."""

    def __init__(self, client: tw.Client, settings: Settings) -> None:
        self.client, self.settings = client, settings

    async def get(self, kind: type[M], name: str) -> M | None:
        """The object of this name, if there is one. Raises if the cluster does not serve the kind."""
        if not names.can_be_name(name):
            return None
        found = await self.client.list(kind.kind(self.settings), fields={"metadata.name": name})
        return kind(self.settings, found[0]) if found else None

    async def list_of(self, kind: type[M], labels: dict[str, str] | None = None) -> list[M]:
        return [kind(self.settings, body) for body in await self.client.list(kind.kind(self.settings), labels=labels)]

    async def runs_of(self, work: Work) -> list[AnarchyRun]:
        if isinstance(work, AnarchyRun):
            return [work]
        runs = await self.list_of(AnarchyRun, {self.settings.action_label: work.name})
        return [run for run in runs if work.matches(run.action_ref)]

    async def find(self, name: str) -> Work:
        """The action or else the run of this name. A recurring action gives its last occurrence."""
        if (action := await self.get(Action, name)) is None:
            return await self.get(AnarchyRun, name) or await self._action(name)
        if not action.schedule:
            return action
        if (last := await self.get(Action, text(action.last_occurrence.get("name")))) is None:
            raise tw.TidewheelError(f"The recurring action {name} has no occurrence to show. {action.ready[1]}".strip())
        return last

    async def run(self, subject_name: str, spec: Json, name: str | None) -> Action:
        """Create an action, if the subject can take it."""
        subject = await self._subject_for(subject_name, spec["action"])
        metadata = {"name": name} if name else {"generateName": names.name_prefix(subject.name, spec["action"])[:58]}
        return await self._create(subject, metadata, spec)

    async def retry(self, name: str) -> Work:
        """Have an action or a run tried again, and return the one that will be."""
        work = await self.find(name)
        if isinstance(work, Action) and work.finished:
            return await self._copy(work)
        runs = [run for run in await self.runs_of(work) if run.state in (names.FAILED, names.LOST) and not run.canceled]
        if not runs or work.canceled or work.deleting:
            raise tw.TidewheelError(f"The {work} has no attempt to wait for. {describe(work)}")
        for run in runs:
            if run.internal.get("overran"):
                raise tw.TidewheelError(
                    f"The handler of the {run} has overrun its time limit, and may still be running. "
                    f"It is tried again at {run.status.get('retryAfter')}."
                )
            # If it has changed, its wait has ended by itself.
            with suppress(tw.Conflict):
                await self._label(run, {self.settings.runner_label: names.PENDING})
        return work

    async def cancel(self, name: str, *, stop: bool, force: bool) -> Action:
        """Cancel an action and its runs. With `stop`, that includes a run whose handler is running."""
        for _ in range(_TRIES):
            with suppress(tw.Conflict):
                await self._mark_canceled(action := await self._action(name), force)
                break
        else:
            raise tw.TidewheelError(f"The action {name} changes too often to be canceled. Try again.")
        for _ in range(_TRIES):
            with suppress(tw.Conflict, tw.NotFound):
                for run in await self.runs_of(action):
                    await self._cancel_run(run, stop)
                click.echo(f"The action {name} is {'canceled' if action.finished else 'being canceled'}.", err=True)
                return action
        raise tw.TidewheelError(f"The action {name} is canceled, but its handler could not be stopped. Try again.")

    async def _mark_canceled(self, action: Action, force: bool) -> None:
        if action.finished and action.state != names.CANCELED:
            raise tw.TidewheelError(f"The action {action.name} has already finished as {action.state}.")
        if action.finished or action.canceled:
            return
        subject = await self.get(Subject, action.subject_name)
        # The operator may not yet have labelled one that was made during the deletion.
        if subject and subject.deleting and (action.for_deletion or not action.initialised) and not force:
            raise tw.TidewheelError(
                f"The action {action.name} is part of the deletion of {subject.name}, which would go without it, "
                "perhaps with its resources not destroyed. If that is what you want, add --force."
            )
        await self._label(action, {self.settings.canceled_label: ""})

    async def _cancel_run(self, run: AnarchyRun, stop: bool) -> None:
        """Take a run back to the queue, where the operator cancels it. That stops its handler, and keeps its output."""
        if run.is_over or run.stopping or run.attempt.get("outcome"):
            return
        if run.state == names.PENDING or (stop and run.attempt.get("heartbeats")):
            await self._label(run, {self.settings.runner_label: names.QUEUED, self.settings.canceled_label: ""})
        elif stop and run.assigned:
            click.echo(f"The runner {run.state} cannot be told to stop, so its attempt goes on to its end.", err=True)

    async def _copy(self, action: Action) -> Action:
        if action.state == names.SUCCESSFUL:
            again = f"tidewheel action run {action.subject_name} {action.action}"
            raise tw.TidewheelError(f"The action {action.name} was successful. To run it again, use `{again}`.")
        subject = await self._subject_for(action.subject_name, action.action)
        if not subject.is_subject_of(action):
            raise tw.TidewheelError(f"The action {action.name} was for an earlier subject named {subject.name}.")
        # The name follows from the action, so two people who retry it at once do not have it run twice.
        for suffix in names.derived_suffixes(action.uid, "retry"):
            name = names.name_prefix(subject.name, action.action)[:58] + suffix
            with suppress(tw.Conflict):
                return await self._create(
                    subject, {"name": name, "annotations": {_RETRY_OF: action.name}}, action.request
                )
            if (taken := await self.get(Action, name)) is not None and taken.annotations.get(_RETRY_OF) == action.name:
                raise tw.TidewheelError(f"The action {action.name} has been retried as {name}. {describe(taken)}")
        raise tw.TidewheelError(f"Every name for a copy of the action {action.name} is taken.")

    async def _create(self, subject: Subject, metadata: Json, spec: Json) -> Action:
        body = {"apiVersion": self.settings.api_version, "kind": Action.KIND, "metadata": metadata}
        body["spec"] = {**spec, "subjectRef": {"name": subject.name}}
        return Action(self.settings, await self.client.create(body))

    async def _label(self, obj: AnarchyObject, labels: dict[str, str]) -> None:
        changes = {"metadata": {"labels": labels, "resourceVersion": obj.version}}
        await self.client.patch(obj.kind(self.settings), obj.name, changes)

    async def _subject_for(self, name: str, action: str) -> Subject:
        """The named subject, if it can take this action."""
        if (subject := await self.get(Subject, name)) is None:
            raise self._missing("subject", name)
        if subject.deleting:
            raise tw.TidewheelError(f"The subject {name} is being deleted. Its delete handler runs until it succeeds.")
        try:
            governor = await self.get(Governor, subject.governor_name)
        except tw.Forbidden:
            # Governors are for administrators, and a subject's status lists its actions too.
            if "supportedActions" not in subject.status:
                raise
            known = mapping(subject.status["supportedActions"])
        else:
            if governor is None:
                raise tw.TidewheelError(f"The governor {subject.governor_name} of the subject {name} does not exist.")
            known = governor.supported_actions
        if action not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise tw.TidewheelError(
                f"The governor {subject.governor_name} has no action {action!r:.80}. It has {listed}."
            )
        return subject

    async def _action(self, name: str) -> Action:
        if (action := await self.get(Action, name)) is not None:
            return action
        if await self.get(Subject, name) is None:
            raise self._missing("action", name)
        actions = sorted(await self.list_of(Action, {self.settings.subject_label: name}), key=lambda each: each.created)
        listed = ", ".join(f"{each.name} ({each.state or 'waiting'})" for each in actions[-10:]) or "none"
        raise tw.TidewheelError(f"{name} is a subject. Name one of its actions, of which the latest are: {listed}.")

    def _missing(self, noun: str, name: str) -> tw.TidewheelError:
        where = f"in the namespace {self.client.namespace}"
        return tw.TidewheelError(f"There is no {noun} {name!r:.80} {where}. Name the operator's namespace with -n.")


def describe(work: Work) -> str:
    """A sentence or two on how far an action or a run is."""
    if isinstance(work, AnarchyRun):
        return f"It is {f'running on {work.state}' if work.assigned else work.state}."
    reason, message = work.ready
    return f"{reason}: {message}" if reason else "The operator has not seen it yet."
