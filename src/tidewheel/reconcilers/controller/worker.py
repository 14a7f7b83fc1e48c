"""The steps of one reconcile, in order: the finalizer, the user's function, the children, and the status."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tidewheel.client.errors import RequestError
from tidewheel.client.limiter import at_priority
from tidewheel.objects.codec import plain_copy
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.reconcilers.children.metadata import decode_for_user
from tidewheel.reconcilers.context.children import Children
from tidewheel.reconcilers.context.context import Context
from tidewheel.reconcilers.context.reconcile import Reconcile
from tidewheel.reconcilers.context.remote import is_due
from tidewheel.reconcilers.context.sync import SyncContext
from tidewheel.reconcilers.controller.failures import TimedOut, Undecodable, handle_error
from tidewheel.reconcilers.controller.finalizers import Finalizer
from tidewheel.reconcilers.controller.status import (
    is_status_current,
    reason_from_children,
    set_warning_condition,
    write_status,
)
from tidewheel.reconcilers.errors import Paused, kind_not_served
from tidewheel.reconcilers.options import is_async
from tidewheel.reconcilers.sources.misses import CacheMiss, CacheMisses
from tidewheel.reconcilers.specs import ReconcilerSpec
from tidewheel.runtime.tasks import Threads, cancels_this_task
from tidewheel.typed.errors import InvalidObject
from tidewheel.typed.kinds import KindRef
from tidewheel.typed.resource import Resource, definition_of, status_fields, unstored_defaults

if TYPE_CHECKING:
    from tidewheel.runtime.observability.metrics import Result


class Worker:
    """Carries out the reconciles of one reconciler. It keeps nothing about any object."""

    def __init__(self, spec: ReconcilerSpec, finalizer: Finalizer, threads: Threads) -> None:
        self.spec, self._finalizer, self._threads = spec, finalizer, threads
        self._is_async = {id(each): is_async(each) for each in (spec.function, spec.cleanup) if each is not None}

    async def reconcile(self, current: Reconcile, children: Children) -> "Result":
        """Run the steps, and store their outcome in the status. Return the result that the metrics count."""
        state = current.state
        result: Result = "success"
        try:
            if (fields := await self._run_or_fill_cache(current, children)) is None:
                state.failures = 0
                return "requeue" if current.miss else result
            not_ready = reason_from_children(children.unready)
            current.watches.dependencies.set(current.record.key, current.dependencies)
        except (Exception, asyncio.CancelledError) as error:
            if cancels_this_task(error):
                raise
            result, not_ready = await handle_error(current, error)
            if not_ready is None:
                return result
            fields = {}
        try:
            if not_ready is not None or not is_status_current(current, fields):
                await write_status(current, fields, not_ready)
        except RequestError as error:
            state.stalled_at = None
            if result in ("error", "timeout"):
                return result
            result, not_ready = await handle_error(current, error)
            if not_ready is not None and not error.transient:
                # The conditions may still get through, and must not go on saying that all is well.
                current.conditions.clear()
                with suppress(RequestError):
                    await write_status(current, {}, not_ready)
            return result
        if result in ("success", "requeue_after"):
            state.failures = 0
        return "requeue_after" if result == "success" and current.delay is not None else result

    async def _run_or_fill_cache(self, current: Reconcile, children: Children) -> Mapping[str, Any] | None:
        """Run the steps. If the cache lacks what the function reads, fetch that and ask for another reconcile."""
        misses = None
        try:
            return await self._run(current, children)
        except CacheMiss as miss:
            extras = current.state.ensure_extras()
            misses = extras.misses or CacheMisses()
            await misses.fill(miss)
            extras.resting_until = 0.0
            current.requeue_after(0)
            return None
        finally:
            if current.state.extras is not None:
                current.state.extras.misses = misses

    async def _run(self, current: Reconcile, children: Children) -> Mapping[str, Any] | None:
        """Return the fields of the status, or None if it is to be left alone."""
        spec, state, finalizer = self.spec, current.state, self._finalizer
        if current.is_unselected and not await finalizer.load_unselected(current):
            return None
        if current.record.deleting and finalizer.for_children in current.finalizers and is_due(current.finalizers):
            await children.ownership.remote.finalize()
            return None
        if (current.record.deleting or current.is_unselected) and not spec.while_deleting:
            if finalizer.is_held(current):
                if spec.cleanup is not None:
                    await self.call(spec.cleanup, _decode(current), current, children)
                    if spec.has_remote_children:
                        await children.ownership.remote.after_cleanup()
                await finalizer.remove(current)
            finalizer.report_unknown(current)
            return None
        if state.stalled_at is not None and state.stalled_at == current.revision:
            await children.record_jobs(is_complete=False)
            return None
        # An uninstall may take another kind away first, and that must not hold up a deletion.
        for source in () if current.record.deleting else current.watches.unserved:
            current.depend(source.name, None, None)
            raise kind_not_served(source.name)
        obj, state.stalled_at = _decode(current), None
        if isinstance(obj, Resource) and (patch := unstored_defaults(obj)) and not current.record.deleting:
            # Or each reconcile would see other values. The write makes a new generation, which wakes the object.
            written = await current.writer.swap(current.resource, current.record, patch)
            if written.version != current.record.version:
                return None
        if finalizer.is_outdated(current) and await finalizer.update(current):
            obj = _decode(current)
        state.from_first_list = False
        if not spec.owns:
            return _status_fields(spec.primary.kind, await self.call(spec.function, obj, current, children))
        return await self._run_with_children(obj, current, children)

    async def _run_with_children(self, obj: object, current: Reconcile, children: Children) -> Mapping[str, Any]:
        if (events := current.state.child_events) > 0:
            await children.prepare()
            current.state.child_events -= events
        try:
            returned = await self.call(self.spec.function, obj, current, children)
        except Paused:
            raise
        except Exception:
            with suppress(RequestError):
                await children.record_jobs(is_complete=False)
            raise
        if children.unfinished_applies:
            raise TypeError("A call of ctx.apply, ctx.require or ctx.ensure was not awaited, so nothing is pruned.")
        fields = _status_fields(kind := self.spec.primary.kind, returned)
        # Where there is a status to return, None is an early return, which says nothing about the children.
        is_complete = returned is not None or isinstance(kind, str) or definition_of(kind).status is None
        is_complete &= not children.is_waiting
        with at_priority(current.priority):
            if is_complete:
                set_warning_condition(current, "ChildrenKept", await children.prune())
                set_warning_condition(current, "FieldsYielded", children.yielded)
            elif not children.is_waiting:
                await children.assess_unapplied()
            if children.unbound_claims:
                await children.assess_claims()
            if current.watches.jobs is not None:
                await children.record_jobs(is_complete)
        return fields

    async def call(self, function: Callable[..., Any], obj: object, current: Reconcile, children: Children) -> Any:
        """Call the user's reconcile or clean-up function with a new context."""
        context = Context(current, children)
        if not self._is_async[id(function)]:
            return await self._threads.run(partial(function, obj, SyncContext(context)))
        try:
            call = function(obj, context)
            returned = await (call if self.spec.timeout is None else _with_timeout(self.spec.timeout, call))
            if children.unfinished_effects:
                raise TypeError("A call of ctx.once was not awaited, so its effect may not have run.")
        except BaseException as error:
            if not cancels_this_task(error):
                current.raise_miss()  # A task group wraps a miss, and a bare `except` may have raised something else.
            raise
        current.raise_miss()
        return returned


def _decode(current: Reconcile) -> Any:
    try:
        return decode_for_user(current.spec.primary.kind, current.record)
    except InvalidObject as error:
        raise Undecodable(str(error)) from error


async def _with_timeout(seconds: float, call: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await call
    except TimeoutError:
        if limit.expired():
            raise TimedOut(f"The reconcile took longer than {seconds} s.") from None
        raise


def _status_fields(kind: KindRef, returned: object) -> Mapping[str, Any]:
    if returned is None:
        return {}
    if not isinstance(kind, str):
        return status_fields(kind, returned)
    if not isinstance(returned, Mapping):
        got = type(returned).__name__
        raise TypeError(f"A reconciler of {kind} returns a dict of status fields or None, not {got}.")
    return {name: apply_merge_patch(None, value) for name, value in plain_copy(returned).items()}
