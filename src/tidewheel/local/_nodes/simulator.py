"""The node simulator's program: watches pods and nodes, and writes what the scheduler and the kubelet decide.

The cluster runs it with a kubeconfig, and the name of a file to create once it serves. A pod that does not change costs
no request. The Node objects have no address, so the API server never tries to reach a kubelet.
"""

import asyncio
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.errors import Conflict, NotFound, RequestError
from tidewheel.client.limiter import BACKLOG, NORMAL
from tidewheel.client.watch import WatchEvent
from tidewheel.local._nodes import kubelet, scheduler
from tidewheel.local._nodes.references import Missing, find_missing, required_by
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.records import Key, Record, parse_record
from tidewheel.objects.resources import PODS, SECRETS, ApiResource, Scope
from tidewheel.objects.times import format_timestamp
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.queue import WorkQueue

_NODES = ApiResource("", "v1", "nodes", "Node", namespaced=False)
_REFERENCED = {"Secret": SECRETS, "ConfigMap": ApiResource("", "v1", "configmaps", "ConfigMap", namespaced=True)}
_NODE_NAMES = ("simulated-1", "simulated-2", "simulated-3")

_NOT_READY = "node.kubernetes.io/not-ready"


async def _register(engine: Engine, name: str) -> None:
    with suppress(Conflict):
        await engine.client.request("POST", _NODES.path(), body=_node(name, engine.clock.now()))
    record = parse_record(await engine.client.request("GET", _NODES.path(name=name)), _NODES)
    await engine.writer.edit(_NODES, record, _untainted)


def _node(name: str, now: datetime) -> Json:
    capacity = {"cpu": "1000", "memory": "1000Gi", "pods": "100000"}
    ready = {
        "type": "Ready",
        "status": "True",
        "reason": "Simulated",
        "message": "This node is simulated. No container runs on it.",
        "lastTransitionTime": format_timestamp(now),
    }
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
    }


def _untainted(node: Json) -> Json:
    """The server taints every new node, and the controller that would lift the taint is turned off."""
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] != _NOT_READY]
    return {**node, "spec": {**node["spec"], "taints": taints or None}}


class _EventHandler:
    """Passes an informer's objects to a callback, with whether each is gone and its priority."""

    def __init__(self, callback: Callable[[Record, bool, int], None]) -> None:
        self.has_synced = asyncio.Event()
        self._callback = callback

    def listed(self, record: Record, changed: bool) -> None:
        self._callback(record, False, NORMAL if changed else BACKLOG)

    def observed(self, change: WatchEvent) -> None:
        self._callback(change.record, change.type == "DELETED", NORMAL)

    def synced(self) -> None:
        self.has_synced.set()

    def failed(self, error: RequestError) -> bool:
        return False


class _Simulator:
    """A controller that binds pods to nodes and writes their status."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._queue: WorkQueue[Key] = WorkQueue(self._reconcile, engine.timers)
        self._nodes: dict[str, Json] = {}
        self._unscheduled: set[Key] = set()
        self._blocked: dict[Key, set[Key]] = {}
        """The pods that have yet to start, with the Secrets and ConfigMaps that they need."""
        self._watches_references = False
        # By UID. A pod's own startTime is in whole seconds, which would cut a short delay to nothing.
        self._started: dict[str, datetime] = {}

    async def start(self, on_ready: Callable[[], None]) -> None:
        engine = self._engine
        await asyncio.gather(*(_register(engine, name) for name in _NODE_NAMES))
        engine.events.reporter.component = "simulated-nodes"
        engine.events.start()
        nodes, pods = _EventHandler(self._node_changed), _EventHandler(self._pod_changed)
        engine.informers.subscribe(_NODES, Scope(), nodes)
        await nodes.has_synced.wait()
        self._pods = engine.informers.subscribe(PODS, Scope(), pods).cache
        await pods.has_synced.wait()
        on_ready()

    def _node_changed(self, record: Record, gone: bool, priority: int) -> None:
        if gone:
            self._nodes.pop(record.name, None)
        elif record.name in _NODE_NAMES:
            self._nodes[record.name] = record.body()
        for key in self._unscheduled:
            self._queue.add(key, priority)

    def _pod_changed(self, record: Record, gone: bool, priority: int) -> None:
        if gone:
            self._queue.forget(record.key)
            self._unscheduled.discard(record.key)
            self._blocked.pop(record.key, None)
            self._started.pop(record.uid, None)
        else:
            self._queue.add(record.key, priority)

    def _reference_changed(self, record: Record, gone: bool, priority: int) -> None:
        for key, needed in self._blocked.items():
            if record.key in needed:
                self._queue.add(key, priority)

    async def _reconcile(self, key: Key) -> None:
        self._unscheduled.discard(key)
        if (record := self._pods.get(key)) is None:
            return
        pod = record.body()
        # Either means that the pod has changed since, and the watch is about to say how.
        with suppress(Conflict, NotFound):
            if pod["spec"].get("nodeName") in _NODE_NAMES:
                await self._run(record, pod)
            elif scheduler.needs_scheduling(pod) and not record.deleting and not kubelet.has_ended(pod):
                await self._schedule(record, pod)

    async def _schedule(self, record: Record, pod: Json) -> None:
        node, message = scheduler.select_node(pod, list(self._nodes.values()))
        if node is not None:
            metadata = {"name": record.name, "uid": record.uid, "resourceVersion": record.version}
            binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
            await self._engine.client.request("POST", PODS.path(*record.key, "binding"), body=binding)
            self._post(pod, [kubelet.Event("Normal", "Scheduled", f"Successfully assigned {record} to {node}")])
            return
        self._unscheduled.add(record.key)
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        status = kubelet.with_conditions(pod, pod["status"], [condition], self._engine.clock.now())
        await self._write_status(record, pod, status, [kubelet.Event("Warning", "FailedScheduling", message)])

    async def _run(self, record: Record, pod: Json) -> None:
        if not kubelet.has_ended(pod):
            was_blocked = record.key in self._blocked
            missing, now = await self._find_missing(record, pod), self._engine.clock.now()
            if was_blocked:
                self._started[record.uid] = now
            elif record.uid not in self._started:
                stored = pod["status"].get("startTime")
                self._started[record.uid] = datetime.fromisoformat(stored) if stored else now
            state = kubelet.state_of(pod, max((now - self._started[record.uid]).total_seconds(), 0), missing)
            if state.changes_in is not None:
                self._queue.add_after(record.key, state.changes_in)
            status = kubelet.status_for(pod, state, now)
            await self._write_status(record, pod, status, kubelet.events_for(pod, state, status))
        if record.deleting and pod["metadata"].get("deletionGracePeriodSeconds"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": record.uid}}
            await self._engine.client.request("DELETE", PODS.path(*record.key), body=options)

    async def _find_missing(self, record: Record, pod: Json) -> Missing:
        """Read what a pod needs to start. A cache could lack a Secret that was made just before the pod."""
        is_starting = pod["status"].get("phase", "Pending") == "Pending" and not record.deleting
        needed = {(each.kind, each.name) for each in required_by(pod)} if is_starting else set()
        # Before the reads, so that an object which is created during them wakes the pod.
        self._blocked[record.key] = {(record.namespace, name) for _, name in needed}
        stored = {}
        for kind, name in needed:
            with suppress(NotFound):
                path = _REFERENCED[kind].path(record.namespace, name)
                stored[kind, name] = decode_json(await self._engine.client.request("GET", path))
        if not (missing := find_missing(pod, stored) if needed else Missing()):
            self._blocked.pop(record.key, None)
        elif not self._watches_references:
            self._watches_references = True
            for resource in _REFERENCED.values():
                handler = _EventHandler(self._reference_changed)
                self._engine.informers.subscribe(resource, Scope(metadata_only=True), handler)
        return missing

    async def _write_status(self, record: Record, pod: Json, status: Json, events: Iterable[kubelet.Event]) -> None:
        if status == pod["status"]:
            return
        # The body carries the version that the status was worked out from.
        reply = await self._engine.client.request(
            "PUT", PODS.path(*record.key, "status"), body=pod | {"status": status}
        )
        self._engine.informers.learn(PODS, parse_record(reply, PODS))
        self._post(pod, events)

    def _post(self, pod: Json, events: Iterable[kubelet.Event]) -> None:
        involved = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        for event in events:
            self._engine.events.post({"apiVersion": "v1", "kind": "Pod", **involved}, *event)


async def _main(kubeconfig: str, ready: Path) -> None:
    engine = Engine(RestClient(load_credentials(kubeconfig), user_agent="tidewheel-nodes"), "simulated-nodes")
    engine.spawn(_Simulator(engine).start(on_ready=ready.touch), "start")
    await engine.stopping.wait()
    await engine.close()
    if engine.failure is not None:
        raise engine.failure


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1], Path(sys.argv[2])))
