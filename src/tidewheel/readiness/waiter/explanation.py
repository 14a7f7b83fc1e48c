"""Explains why a wait did not succeed: each unready object, and for a few their pods, containers and Warning events.

Fetching those details is bounded in time and in requests, and no failure of it changes the outcome.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tidewheel.client.api import RestClient
from tidewheel.client.clock import Clock, wait_for_event
from tidewheel.client.errors import ApiError, RequestError
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.paths import get_path
from tidewheel.objects.resources import EVENTS, PODS, ApiResource
from tidewheel.objects.selectors import format_label_selector
from tidewheel.objects.times import format_duration
from tidewheel.readiness.targets.transient import event_time
from tidewheel.readiness.verdicts import Verdict, assess
from tidewheel.readiness.verdicts.pods import stopped_sidecars
from tidewheel.readiness.verdicts.verdict import one_line, severity
from tidewheel.readiness.verdicts.view import ObjectView
from tidewheel.readiness.waiter.lookups import index_keys, owner_key
from tidewheel.readiness.waiter.options import WaitOptions
from tidewheel.readiness.waiter.results import Finding, Outcome, describe_object, describe_verdict, has_object

TIME_LIMIT = 3.0
"""The seconds that the details may take even if the wait has no time left."""
_LONGEST_TIME = 30.0
DETAILED_OBJECTS = 5
"""How many objects are looked into. Each costs a list of pods, and a list of events for itself and each pod shown."""
_PODS_SHOWN = 2
_EVENTS_SHOWN = 3
_PAGE = "200"

_HAVE_PODS = {"deployment.apps", "statefulset.apps", "daemonset.apps", "replicaset.apps", "job.batch"}


async def explain(
    client: RestClient,
    clock: Clock,
    options: WaitOptions,
    outcome: Outcome,
    findings: Sequence[Finding],
    trouble: str | None,
    seconds_left: float = 0.0,
) -> str:
    """Return the text of `WaitResult.explanation`. A slow server may use what is left of the wait's timeout."""
    # Two targets may select the same object.
    unready = {describe_object(each): each for each in findings if each.verdict.state != "ready"}
    ordered = sorted(unready.values(), key=lambda finding: severity(finding.verdict))
    details = {finding: _Details(client, finding) for finding in ([] if trouble else _representatives(ordered))}
    if details:
        await _fetch_all(clock, details.values(), min(max(seconds_left, TIME_LIMIT), _LONGEST_TIME))
    lines = [_headline(options, outcome, ordered, len({describe_object(finding) for finding in findings}), trouble)]
    for finding in ordered:
        lines.append(f"{describe_object(finding)}: {describe_verdict(finding.verdict)}")
        if finding in details:
            lines += details[finding].lines()
    if trouble:
        lines.append(f"This may be out of date. The last request failed: {one_line(trouble)}")
    return "\n".join(lines + sorted({note for each in details.values() for note in each.omissions}))


def _headline(options: WaitOptions, outcome: Outcome, unready: list[Finding], total: int, trouble: str | None) -> str:
    if outcome == "failed":
        return f"Failed: {sum(finding.verdict.state == 'failed' for finding in unready)} of {total}."
    opening = f"Timed out after {format_duration(options.timeout)}" if options.timeout else "Checked once"
    if unready:
        return f"{opening}: {len(unready)} of {total} not {'deleted' if options.until.delete else 'ready'}."
    if options.settle and not trouble:
        settle = format_duration(options.settle)
        return f"{opening}: all are ready, but have not stayed ready and unchanged for {settle}."
    return f"{opening}: all were ready when last seen, but the server has not confirmed that."


def _representatives(ordered: list[Finding]) -> list[Finding]:
    """Choose the objects to show in detail: one for each kind and reason before a second of any."""
    repeats: Counter[tuple[str, str]] = Counter()
    ranked = []
    for finding in ordered:
        if has_object(finding):
            repeats[finding.kind, finding.verdict.reason] += 1
            ranked.append((repeats[finding.kind, finding.verdict.reason], finding))
    return [finding for _, finding in sorted(ranked, key=lambda pair: pair[0])[:DETAILED_OBJECTS]]


async def _fetch_all(clock: Clock, details: Iterable["_Details"], seconds: float) -> None:
    over = asyncio.Event()
    tasks = {asyncio.create_task(each.fetch()): each for each in details}
    everything = asyncio.gather(*tasks, return_exceptions=True)
    everything.add_done_callback(lambda _: over.set())
    try:
        await wait_for_event(over, clock, seconds)
    finally:
        for task, each in tasks.items():
            if task.cancel():
                each.omissions.add("Some pods or events are not shown: the server did not answer in time.")
        await everything
    for task in tasks:
        if not task.cancelled():
            task.result()


class _Details:
    """The pods and events of one object. Whatever has been fetched can be shown, even if the rest never comes."""

    def __init__(self, client: RestClient, finding: Finding) -> None:
        self.omissions: set[str] = set()
        self._client, self._kind, self._body = client, finding.kind, finding.body or {}
        self._pods: list[tuple[Json, Verdict, int]] = []
        self._events: dict[str, list[str]] = {}

    async def fetch(self) -> None:
        """List the pods and events."""
        await asyncio.gather(self._find_events(self._body), self._find_pods())

    def lines(self) -> Iterator[str]:
        """Describe what has been fetched."""
        yield from self._own_lines(self._body, "  ")
        for pod, verdict, others in self._pods:
            more = f" (and {others} more)" if others else ""
            yield f"  pod/{pod['metadata']['name']}{more}: {describe_verdict(verdict)}"
            yield from self._own_lines(pod, "    ")

    def _own_lines(self, body: Json, indent: str) -> Iterator[str]:
        containers = _containers(body) if (body["apiVersion"], body["kind"]) == ("v1", "Pod") else ()
        for line in (*containers, *self._events.get(body["metadata"].get("uid", ""), ())):
            yield indent + one_line(line)

    async def _find_pods(self) -> None:
        if self._kind not in _HAVE_PODS or not (selector := get_path(self._body, ("spec", "selector"))):
            return
        groups: dict[str, list[tuple[Json, Verdict]]] = {}
        namespace = self._body["metadata"]["namespace"]
        for item in await self._list(PODS, namespace, {"labelSelector": format_label_selector(selector)}):
            pod = {**item, "apiVersion": "v1", "kind": "Pod"}
            # Selectors may overlap.
            if owner_key(ObjectView(self._body)) in index_keys(pod) and (verdict := assess(pod)).state != "ready":
                groups.setdefault(verdict.reason, []).append((pod, verdict))
        for group in sorted(groups.values(), key=lambda group: severity(group[0][1]))[:_PODS_SHOWN]:
            newest = max(group, key=lambda pair: str(pair[0]["metadata"].get("creationTimestamp")))
            self._pods.append((*newest, len(group) - 1))
        await asyncio.gather(*(self._find_events(pod) for pod, _, _ in self._pods))

    async def _find_events(self, body: Json) -> None:
        metadata = body["metadata"]
        uid = metadata.get("uid", "")
        # The kubelet gives a Node's name in place of its UID.
        involved = f"involvedObject.uid={metadata['name'] if self._kind == 'node' else uid}"
        namespace = metadata.get("namespace") or "default"
        events = await self._list(EVENTS, namespace, {"fieldSelector": f"type=Warning,{involved}"})
        self._events[uid] = [_event(event) for event in sorted(events, key=event_time)[-_EVENTS_SHOWN:]]

    async def _list(self, resource: ApiResource, namespace: str, params: dict[str, str]) -> list[Json]:
        path = resource.path(namespace)
        try:
            page = decode_json(await self._client.request("GET", path, params={**params, "limit": _PAGE}))
        except (RequestError, ValueError) as error:
            cause = f"was refused with {error.code}" if isinstance(error, ApiError) else "failed"
            self.omissions.add(f"{resource.plural.capitalize()} are not shown: listing them in {namespace} {cause}.")
            return []
        return list(page.get("items") or ())


def _containers(pod: Json) -> Iterator[str]:
    """Describe a pod's unready containers, without their termination messages, which may hold a log's secrets."""
    status, stopped = pod.get("status") or {}, stopped_sidecars(ObjectView(pod))
    for title, key in (("init container", "initContainerStatuses"), ("container", "containerStatuses")):
        for container in status.get(key) or ():
            waiting, ended = get_path(container, ("state", "waiting")), get_path(container, ("state", "terminated"))
            if container.get("ready") or (ended and not ended.get("exitCode")) or container["name"] in stopped:
                continue
            if waiting:
                facts = [": ".join(filter(None, (waiting.get("reason") or "waiting", waiting.get("message"))))]
            else:
                facts = [f"exited with {_exit(ended)}" if ended else "running, but not ready"]
            if not ended and (last := get_path(container, ("lastState", "terminated"))):
                facts.append(f"last exited with {_exit(last)}")
            if container.get("restartCount"):
                facts.append(f"restarts: {container['restartCount']}")
            yield f"{title} {container['name']}: {'; '.join(facts)}"


def _exit(ended: Json) -> str:
    return f"code {ended.get('exitCode', 0)}" + (f" ({ended['reason']})" if ended.get("reason") else "")


def _event(event: Json) -> str:
    count = get_path(event, ("series", "count")) or event.get("count") or 1
    return f"Warning {event.get('reason', '')}{f' (x{count})' if count > 1 else ''}: {event.get('message', '')}"
