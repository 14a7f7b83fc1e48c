"""One run of a scenario, in a namespace and behind a proxy of its own, with at most one fault.

Before each write of the scenario, and at its end, the run waits until the operator has settled, and takes the state.
That is what makes a run repeatable, and it shows a difference that a later deletion would have hidden.
"""

import asyncio
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tidewheel.client.api import Reply, RestClient
from tidewheel.client.auth.credentials import CredentialSource
from tidewheel.local import Cluster
from tidewheel.objects.codec import Json, decode_json
from tidewheel.runtime.tasks import in_own_thread
from tidewheel.testing._client import Client
from tidewheel.testing._replay.baseline import Baseline, Recording
from tidewheel.testing._replay.comparison import IgnoredFields, StableWords, State
from tidewheel.testing._replay.faults import Fault, Operation, PointCounter
from tidewheel.testing._replay.injector import FaultInjector
from tidewheel.testing._replay.objects import LiveObjects, WriteLog, compared_resource
from tidewheel.testing._replay.processes import ForkServer, OperatorCommand, OperatorIdle, OperatorMonitor, RunFailed
from tidewheel.testing.proxy import Proxy

_PREFIX = "replay-"
_INTERVAL = 0.02
# A deadline that is nearer than this is a retry, and is waited for. A later one is the operator's own plan.
_HORIZON = 1.0
# Work that the engine cannot see, as in a daemon, has this long to mend a difference.
_GRACE = 2.0
# A scenario that has not written for this long is taken to be waiting. A wrong guess only ends a hold early.
_STALL = 0.2
# An operator that a hold keeps busy would never be idle, which is what ends it.
_LONGEST_HOLD = 3.0
_LOG_LINES = 30
_LONGEST_POLL_INTERVAL = 0.3


@dataclass(frozen=True, slots=True)
class RunConfig:
    """What all the runs of one scenario share."""

    cluster: Cluster
    fork_server: ForkServer
    command: OperatorCommand
    scenario: Callable[[Client], object]
    ignored: IgnoredFields
    timeout: float
    folder: Path
    cancelled: threading.Event = field(default_factory=threading.Event)


def run_scenario(config: RunConfig, baseline: Baseline | None = None, fault: Fault | None = None) -> Recording:
    """Run the scenario once. With a baseline, the run fails if its states differ from that."""
    with ExitStack() as stack:
        return _Run(config, baseline, fault, stack).run()


class _Run:
    """One run of a fault replay's scenario, with its own namespace, proxy and operator, which `stack` removes."""

    def __init__(self, config: RunConfig, baseline: Baseline | None, fault: Fault | None, stack: ExitStack) -> None:
        self._config, self._baseline, self._fault = config, baseline, fault
        self._kind = fault.kind if fault else None
        self._namespace = namespace = f"{_PREFIX}{os.urandom(5).hex()}"
        self._log = config.folder / f"{namespace}.log"
        self._log.touch()
        self._write_log = WriteLog()
        self._states: list[State | None] = []
        self._step_version = ""
        self._stepped = time.monotonic()
        self._problem: str | None = None
        self._lock = threading.Lock()
        self._client = stack.enter_context(Client(config.cluster, namespace))
        self._client.request("POST", "/api/v1/namespaces", body={"metadata": {"name": namespace}})
        stack.callback(lambda: LiveObjects(self._client, self._write_log).clear())
        self._proxy = proxy = stack.enter_context(Proxy(config.cluster))
        points = PointCounter(baseline.stable if baseline else StableWords(()), namespace)
        self._injector = FaultInjector(
            proxy, self._write_log, points, fault, lambda: self._monitor.process.kill(), self._is_foreign
        )
        is_silent = self._kind == "silent"
        start = partial(config.fork_server.start, config.command, namespace, proxy.kubeconfig, self._log, is_silent)
        self._monitor: OperatorMonitor = OperatorMonitor(start, self._client, self._log)
        stack.callback(lambda: self._monitor.process.end())

    def run(self) -> Recording:
        client = Client(self._config.cluster, self._namespace)
        client._backend.connect = partial(_ScenarioConnections, self._write_log, self)
        try:
            with self._monitored(), client:
                self._config.scenario(client)
                self.checkpoint(is_last=True)
            if self._baseline is None:
                self._config.fork_server.preload(self._monitor.process.ask("modules") or ())
        except BaseException as error:
            # `pytest.fail` raises no Exception. An interrupt reaches only the main thread, which has no run.
            self._problem = self._problem or _describe_failure(error)
        injector, written, counts = self._injector, self._write_log.objects(), self._write_log.counts()
        operations = injector.operations + [Operation("step", "after", "step")] * (len(self._states) - 1)
        log = "\n".join(self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
        return Recording(
            self._namespace, self._states, operations, written, counts, injector.struck, self._problem, log
        )

    def check(self) -> None:
        """Raise `RunFailed` if the run cannot go on."""
        if self._problem is not None or self._config.cancelled.is_set():
            raise RunFailed(self._problem or "The replay was interrupted.")

    def after_step(self, collection: str, reply: Json) -> None:
        self._stepped = time.monotonic()
        if self._kind == "rewind":
            # The reply to a deletion may have no version, or that from before it.
            if "resourceVersion" not in reply["metadata"]:
                reply = decode_json(self._client.request("GET", collection, params={"limit": "1"}))
            self._step_version = reply["metadata"]["resourceVersion"]

    def _is_foreign(self, namespace: str) -> bool:
        return namespace.startswith(_PREFIX) and self._namespace not in namespace

    def checkpoint(self, is_last: bool) -> None:
        """Wait until the operator has settled, and record the state."""
        with self._lock:
            try:
                state = self._wait_until_settled(is_last)
                if self._kind == "rewind" and self._fault and self._fault.point.number == len(self._states):
                    self._monitor.process.kill()
                    self._proxy.on_loop(self._injector.rewind(self._step_version))
                    state = self._wait_until_settled(is_last)
            except RunFailed as error:
                self._problem = self._problem or str(error)
                raise
            self._states.append(state)
            self._stepped = time.monotonic()

    def _wait_until_settled(self, is_last: bool) -> State | None:
        """Return the settled state, or None if the scenario may go on while the fault still holds events back."""
        began, reason = time.monotonic(), "the state is still changing"
        where = "at the end" if is_last else f"before the scenario's write {len(self._states) + 1}"
        while (left := began + self._config.timeout - time.monotonic()) > 0:
            self.check()
            quiet, hold = time.monotonic() - max(began, self._write_log.last_write), self._injector.hold
            # A timer that fires all the time and writes nothing must not keep the run from settling.
            idle = self._monitor.poll(self._write_log, self._injector, _HORIZON if quiet < _HORIZON and not hold else 0)
            if self._injector.hold is not None:
                if isinstance(idle, OperatorIdle) and self._kind in ("stale", "missed") and not is_last:
                    return None
                self._end_hold(idle)
            elif isinstance(idle, str):
                reason = idle
            elif (state := self._checked_state(idle, began, left, is_last, where)) is not None:
                return state
            # Polling an idle operator costs a list of each kind.
            time.sleep(min(_INTERVAL + (quiet / 4 if isinstance(idle, str) else quiet), _STALL))
        raise RunFailed(f"The operator did not settle {where} within {self._config.timeout:g} s: {reason}.")

    def _checked_state(self, idle: OperatorIdle, began: float, left: float, is_last: bool, where: str) -> State | None:
        """Return the state if it is right, and None if it may yet become so. Otherwise raise `RunFailed`."""
        state = idle.live.state(self._config.ignored)
        if self._baseline is None:
            return state
        extra_writes = self._baseline.extra_writes(self._write_log.counts())
        lines = [*extra_writes, *self._baseline.differences(len(self._states), state, is_last)]
        if not lines:
            return state
        quiet = time.monotonic() - max(began, self._write_log.last_write)
        if extra_writes or left < _GRACE or (quiet >= _GRACE and idle.due > left):
            raise RunFailed("\n  ".join([f"The cluster settled in another state {where}:", *lines]))
        return None

    def _end_hold(self, idle: OperatorIdle | str) -> None:
        hold = self._injector.hold
        if hold and (isinstance(idle, OperatorIdle) or time.monotonic() - hold.since > _LONGEST_HOLD):
            self._proxy.on_loop(self._injector.release())

    @contextmanager
    def _monitored(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._monitor_loop, args=[done], name=self._namespace, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _monitor_loop(self, done: threading.Event) -> None:
        """While the scenario waits, restart the operator, end a hold and collect garbage, as a checkpoint does."""
        polled = 0.0
        while not done.wait(_INTERVAL) and self._problem is None:
            with self._lock:
                try:
                    self._monitor.restart_if_killed()
                    if time.monotonic() - max(self._stepped, polled) < _STALL:
                        continue
                    if self._injector.hold is not None or self._write_log.may_have_garbage:
                        self._end_hold(self._monitor.poll(self._write_log, self._injector))
                    else:
                        self._monitor.ask([])
                    polled = time.monotonic()
                except Exception as error:
                    self._problem = _describe_failure(error)


def _describe_failure(error: BaseException) -> str:
    if isinstance(error, RunFailed):
        return str(error)
    ours = str(Path(__file__).parents[1])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    text = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
    return f"The scenario failed:\n{text.rstrip()}"


class _ScenarioConnections(RestClient):
    """The connections of a scenario's client. Each write first waits for the operator to settle."""

    def __init__(self, write_log: WriteLog, run: _Run, source: CredentialSource) -> None:
        super().__init__(source)
        self._write_log, self._run = write_log, run
        self._read_times: dict[str, tuple[float, float]] = {}

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        *,
        once: bool = False,
    ) -> Reply:
        self._run.check()
        if method == "GET":
            await self._pace(path)
        if method == "GET" or (params or {}).get("dryRun") or (target := compared_resource(path)) is None:
            return await super().send(method, path, params, headers, data, once=once)
        self._read_times.clear()
        # The run's own client blocks, and is answered by this event loop.
        await in_own_thread(partial(self._run.checkpoint, is_last=False), "replay-checkpoint")
        reply = await super().send(method, path, params, headers, data, once=once)
        body = decode_json(reply.content)
        self._write_log.note_write(method, target, body, created=reply.code == 201, by_operator=False)
        await in_own_thread(partial(self._run.after_step, target.collection, body), "replay-step")
        return reply

    async def _pace(self, path: str) -> None:
        """Poll less often as a wait lasts, or several waits would starve the operators that they wait for."""
        now = time.monotonic()
        first, last = self._read_times.get(path, (now, now))
        await asyncio.sleep(last + min((now - first) / 2, _LONGEST_POLL_INTERVAL) - now)
        self._read_times[path] = first, time.monotonic()
