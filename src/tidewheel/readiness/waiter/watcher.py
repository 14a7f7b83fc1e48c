"""Keeps a wait's state current from the API server: discovery, then lists and watches.

An error that may pass is retried, and holds back success meanwhile. One that will not pass is raised.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from tidewheel.client.api import RestClient
from tidewheel.client.clock import Clock, wait_for_event
from tidewheel.client.discovery import Discovery, nearest_name
from tidewheel.client.errors import ApiError, Forbidden, NotFound, RequestError, Unauthorized, Unreachable
from tidewheel.client.watch import ListStarted, Snapshot, WatchEvent, WatchStarted, list_and_watch
from tidewheel.objects.backoff import backoff, jittered
from tidewheel.objects.codec import decode_json, encode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.paths import get_path
from tidewheel.objects.records import Record, parse_record
from tidewheel.objects.resources import API_SERVICES, CRDS, ApiResource, Scope
from tidewheel.objects.selectors import name_selector
from tidewheel.readiness.targets.kinds import is_exact_custom_kind, resolve_kind, unserved_name
from tidewheel.readiness.targets.target import check_resources
from tidewheel.readiness.verdicts.verdict import Verdict, progressing
from tidewheel.readiness.verdicts.view import mapping, mappings
from tidewheel.readiness.waiter.lookups import Lookup
from tidewheel.readiness.waiter.state import WaitState
from tidewheel.readiness.waiter.tracker import TargetTracker
from tidewheel.readiness.waiter.watch_plan import TargetWatch, namespace_of, plan_watches, split_watch

_FIRST_CONTACT_ATTEMPTS = 5
_UNAUTHORIZED_ATTEMPTS = 4
_SCHEMA_ATTEMPTS = 5
_DEFINITIONS = (CRDS, API_SERVICES)
# A kind that was applied just before the wait is served within these, and then needs no list of every CRD.
_MISSES_BEFORE_WATCHING = 5


class TargetWatcher:
    """Runs the lists and watches of one wait, and calls `wake` whenever it changes the state."""

    def __init__(self, client: RestClient, state: WaitState, clock: Clock, wake: Callable[[], None]) -> None:
        self.never_reached: Unreachable | None = None
        """The last failure to reach the server, for as long as it has never answered."""
        self.stopping = False
        """Set this before cancelling `run`, since a cancellation takes some turns of the loop to reach each watch."""
        self._client, self._state, self._clock, self._wake = client, state, clock, wake
        self._discovery = Discovery(client)
        self._discovery_lock = asyncio.Lock()
        self._discovery_count = 0
        self._has_answered = False
        self._needs_definitions = asyncio.Event()
        self._watched_definitions: set[ApiResource] = set()
        self._definition_changes = 0
        self._sleepers: set[asyncio.Event] = set()

    async def run(self) -> None:
        """Watch every target, and each lookup that a verdict asks for, until cancelled."""
        namespace = (await self._client.source.get()).namespace or "default"
        by_kind: dict[str, list[TargetTracker]] = defaultdict(list)
        for tracker in self._state.trackers:
            by_kind[tracker.target.kind].append(tracker)
        await self._discover(self._discovery_count)
        self._state.server_epoch = time.time() + self._discovery.clock_skew.total_seconds() - self._clock.monotonic()
        # A verdict may ask for a lookup while a watch's error is ending the group, which then takes no new task.
        lookups = asyncio.Queue[Lookup]()
        self._state.lookups.on_new = lookups.put_nowait
        async with _task_group() as group:
            for resource in _DEFINITIONS:
                group.create_task(self._watch_definitions(resource))
            for kind, trackers in by_kind.items():
                group.create_task(self._run_kind(kind, trackers, namespace))
            while True:
                lookup = await lookups.get()
                group.create_task(self._run_lookup(lookup))

    async def _run_kind(self, kind: str, trackers: list[TargetTracker], default_namespace: str) -> None:
        """Watch a kind while it is served, and look for it in discovery while it is not."""
        # A custom kind read from a manifest, or one that was served a moment ago, is no typing slip.
        is_real_kind, misses = is_exact_custom_kind(kind), 0
        changes = self._definition_changes
        api_versions = {kind.rpartition("/")[0]} if is_real_kind else set()
        while True:
            seen, outage = self._discovery_count, None
            if resources := resolve_kind(kind, self._discovery.resources):
                is_real_kind, api_versions = True, {each.api_version for each in resources}
                await self._watch_kind(kind, resources, trackers, default_namespace)
            elif outage := await self._find_outage(kind, api_versions, trackers):
                if self._state.options.timeout == 0:
                    raise TidewheelError(f"Cannot tell whether any {kind} exists: {outage}")
                self._state.mark_stale(kind, outage)
                for tracker in trackers:
                    tracker.set_unknown(progressing("ApiUnavailable", f"cannot tell whether it exists: {outage}"))
            else:
                verdict = _not_served(kind, self._discovery.resources)
                for tracker in trackers:
                    tracker.kind_not_served(verdict, is_real_kind=is_real_kind)
                self._state.clear_stale(kind)
            self._wake()
            misses = misses + 1 if changes == self._definition_changes else 1
            changes = self._definition_changes
            await self._await_new_kinds(misses, is_announced=not (resources or outage))
            await self._discover(seen)

    async def _await_new_kinds(self, misses: int, *, is_announced: bool) -> None:
        """Wait until discovery is worth repeating. `is_announced` if only a change of a definition can bring the kind.

        Discovery cannot be watched, and trails such a change by an unknown time, so the pauses keep doubling after one.
        They stay short if definitions may not be watched, which takes a cluster-wide permission.
        """
        if misses >= _MISSES_BEFORE_WATCHING:
            self._needs_definitions.set()
        longest = math.inf if is_announced and self._watched_definitions.issuperset(_DEFINITIONS) else 2.0
        self._sleepers.add(changed := asyncio.Event())
        try:
            await wait_for_event(changed, self._clock, backoff(misses, 0.1, longest))
        finally:
            self._sleepers.discard(changed)

    async def _watch_definitions(self, resource: ApiResource) -> None:
        """Once a kind is slow to appear, wake those who look for one whenever a CRD or an APIService changes."""
        await self._needs_definitions.wait()
        async with aclosing(list_and_watch(self._client, resource, Scope(metadata_only=True))) as items:
            async for item in items:
                if isinstance(item, WatchStarted):
                    self._watched_definitions.add(resource)
                elif not isinstance(item, ListStarted):
                    self._definition_changes += 1
                    for sleeper in self._sleepers:
                        sleeper.set()
                if isinstance(item, RequestError):
                    self._watched_definitions.discard(resource)
                    if isinstance(item, Forbidden) or not item.transient:
                        return

    async def _find_outage(self, kind: str, api_versions: set[str], trackers: list[TargetTracker]) -> str | None:
        """Say why a kind that discovery lacks may have objects all the same, or return None."""
        written_group = unserved_name(kind, self._discovery.resources).partition(".")[2]
        groups = {written_group, *(each.rpartition("/")[0] for each in api_versions)}
        for group, version in sorted(self._discovery.unavailable):
            if group in groups:
                return f"the API {group}/{version} is unavailable."
        if not self._state.options.until.delete and all(tracker.target.required for tracker in trackers):
            return None
        # The wait may pass on this absence, and discovery lags behind a new API and while a server starts.
        for api_version in sorted(api_versions):
            root = "/apis" if "/" in api_version else "/api"
            try:
                listed = decode_json(await self._client.request("GET", f"{root}/{api_version}"))
            except NotFound:
                continue
            except (RequestError, ValueError) as error:
                return str(error)
            if any(kind.endswith(f"/{each.get('kind')}") for each in mappings(mapping(listed).get("resources"))):
                return f"the API {api_version} has only just begun to serve it."
        return None

    async def _watch_kind(
        self, kind: str, resources: list[ApiResource], trackers: list[TargetTracker], default_namespace: str
    ) -> None:
        """Run the watches of a kind until the server stops serving one of its resources."""
        state = self._state
        started: list[TargetWatch] = []

        async def run_all(watches: list[TargetWatch], replaced: object) -> None:
            started.extend(watches)
            # In this order, there is no moment at which nothing is stale and the wait could pass.
            for watch in watches:
                state.mark_stale(watch)
            state.clear_stale(replaced)
            async with _task_group() as group:
                for watch in watches:
                    group.create_task(run_or_split(watch))

        async def run_or_split(watch: TargetWatch) -> None:
            try:
                await self._run_watch(watch)
            except Forbidden:
                if not (parts := split_watch(watch)):
                    raise
                await run_all(parts, watch)

        for tracker in trackers:
            check_resources(tracker.target, resources)
            tracker.kind_resolved(resources, namespace_of(tracker.target, default_namespace))
        try:
            await run_all(plan_watches(resources, trackers, default_namespace, state.options), kind)
        except NotFound as error:
            state.mark_stale(kind, str(error))
            for watch in started:
                state.clear_stale(watch)

    async def _run_watch(self, watch: TargetWatch) -> None:
        state, unauthorized = self._state, 0
        async with aclosing(list_and_watch(self._client, watch.resource, watch.scope)) as items:
            async for item in items:
                now = self._clock.monotonic()
                self._wake()
                if isinstance(item, WatchEvent):
                    state.on_event(watch, item.record, now, deleted=item.type == "DELETED")
                elif isinstance(item, Snapshot):
                    state.on_list(watch, item.records, now)
                    if await self._is_decided():
                        return
                elif isinstance(item, ListStarted):
                    state.mark_stale(watch)
                elif isinstance(item, WatchStarted):
                    unauthorized = 0
                    state.on_resume(watch, now)
                else:
                    unauthorized += isinstance(item, Unauthorized)
                    state.mark_stale(watch)
                    self._raise_unless_retryable(item, unauthorized)
                    state.mark_stale(watch, str(item))

    async def _run_lookup(self, lookup: Lookup) -> None:
        """Keep a lookup current. A refusal does not end the wait, which may succeed without the answer."""
        async with aclosing(list_and_watch(self._client, lookup.resource, lookup.scope)) as items:
            async for item in items:
                self._wake()
                if isinstance(item, WatchEvent):
                    lookup.on_event(item.record, deleted=item.type == "DELETED")
                elif isinstance(item, Snapshot):
                    lookup.on_list(item.records)
                    if await self._is_decided():
                        return
                elif isinstance(item, ListStarted):
                    lookup.set_state(current=False, error=lookup.error)
                elif isinstance(item, WatchStarted):
                    self._state.on_resume(lookup, self._clock.monotonic())
                else:
                    refused = isinstance(item, Forbidden)
                    if refused and lookup.resource == CRDS and await self._answer_from_openapi(lookup):
                        return
                    lasting = refused or not item.transient
                    if not lasting and self._state.options.timeout == 0:
                        raise item
                    cause = f"was refused with {item.code}" if isinstance(item, ApiError) else "failed"
                    error = f"listing and watching {lookup.resource.qualified_name} {cause}"
                    lookup.set_state(current=False, error=error, abandoned=lasting)
                    self._wake()
                    if lasting:
                        return

    async def _is_decided(self) -> bool:
        """Let the wait look at a list. If that decides it, it needs neither a watch nor the permission for one."""
        await asyncio.sleep(0)
        return self.stopping

    async def _answer_from_openapi(self, lookup: Lookup) -> bool:
        """Answer the lookup of a CRD from the OpenAPI documents, which every user may read. Say whether that worked."""
        served = self._discovery.resources
        versions = [each for each in served if name_selector(each.qualified_name) == lookup.scope.fields]
        # A new kind's schema is published a moment after the kind is served.
        for attempt in range(1, _SCHEMA_ATTEMPTS + 1):
            try:
                if crd := await _crd_from_openapi(self._client, versions):
                    lookup.on_list([crd])
                    self._wake()
                    return True
            except (RequestError, ValueError) as error:
                if isinstance(error, Forbidden):
                    break
            await self._sleep(backoff(attempt, 0.05, 1.0))
        return False

    async def _discover(self, seen: int) -> None:
        """Refresh discovery, unless another kind has done so since `_discovery_count` was `seen`."""
        async with self._discovery_lock:
            failures = unauthorized = 0
            while self._discovery_count == seen:
                try:
                    await self._discovery.refresh()
                except RequestError as error:
                    failures, unauthorized = failures + 1, unauthorized + isinstance(error, Unauthorized)
                    self._has_answered |= not isinstance(error, Unreachable)
                    self.never_reached = error if isinstance(error, Unreachable) and not self._has_answered else None
                    if self.never_reached and failures >= _FIRST_CONTACT_ATTEMPTS:
                        raise
                    self._raise_unless_retryable(error, unauthorized)
                    self._state.mark_stale(self._discovery, str(error))
                    self._wake()
                    await self._sleep(max(error.retry_after, jittered(backoff(failures, 0.25, 10.0))))
                else:
                    self._discovery_count += 1
                    self._has_answered, self.never_reached = True, None
                    self._state.clear_stale(self._discovery)

    def _raise_unless_retryable(self, error: RequestError, unauthorized: int) -> None:
        lasting = isinstance(error, Forbidden) or not error.transient or unauthorized >= _UNAUTHORIZED_ATTEMPTS
        if lasting or self._state.options.timeout == 0:
            raise error

    async def _sleep(self, seconds: float) -> None:
        await wait_for_event(asyncio.Event(), self._clock, seconds)


@asynccontextmanager
async def _task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A TaskGroup that raises its first error as it is, not in an ExceptionGroup."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return
    raise first


def _not_served(kind: str, served: Sequence[ApiResource]) -> Verdict:
    name = unserved_name(kind, served)
    nearest = nearest_name(name, served)
    hint = f"; did you mean {nearest}?" if nearest else " yet"
    return Verdict("progressing", "KindNotServed", f"the server has no kind {name}{hint}")


async def _crd_from_openapi(client: RestClient, versions: Sequence[ApiResource]) -> Record | None:
    """As much of a kind's CRD as a verdict reads, or None if one of its versions has no schema yet."""
    found = []
    for resource in versions:
        document = decode_json(await client.request("GET", f"/openapi/v3/apis/{resource.api_version}"))
        wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
        for schema in mapping(get_path(document, ("components", "schemas"))).values():
            if wanted in mappings(mapping(schema).get("x-kubernetes-group-version-kind")):
                found.append({"name": resource.version, "schema": {"openAPIV3Schema": schema}})
                break
        else:
            return None
    if not found:
        return None
    crd = {"metadata": {"name": versions[0].qualified_name}, "spec": {"group": versions[0].group, "versions": found}}
    return parse_record(encode_json(crd), CRDS)
