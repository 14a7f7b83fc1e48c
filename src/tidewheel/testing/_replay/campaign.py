"""A whole replay: two clean runs, the chosen faults, and the verdict.

A fault is blamed only if it struck, and if a clean run that follows the failure still comes out as the first did.
"""

import inspect
import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from types import ModuleType
from typing import Protocol, TypeAlias

from tidewheel.local import Cluster
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._client import Client
from tidewheel.testing._operator import CrdSource, read_crds
from tidewheel.testing._replay.baseline import Baseline
from tidewheel.testing._replay.faults import Fault, check_patterns, matching, named, sampled
from tidewheel.testing._replay.processes import Nursery, Program
from tidewheel.testing._replay.reports import NotRepeatable, ReplayFailed, ReplayReport
from tidewheel.testing._replay.runs import Result, Stage, perform
from tidewheel.testing._replay.states import Ignored

Source: TypeAlias = ModuleType | str | os.PathLike[str]

SWITCH = "TIDEWHEEL_FAULTS"
_ATTEMPTS = 2
_MOST_FAILURES = 20
_ADVICE = "Have the scenario wait for what is still under way, or name the fields in ignore=."


class Replay(Protocol):
    """The type of the fixture `tw_replay`."""

    def __call__(
        self,
        scenario: Callable[[Client], object],
        *operator: Source,
        crds: Iterable[CrdSource] = (),
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        faults: Sequence[str] = (),
        sample: int | None = None,
        seed: int = 0,
        parallel: int = 4,
        timeout: float = 30,
    ) -> ReplayReport:
        """Run the scenario cleanly, and then once for each fault. Raises `ReplayFailed` or `NotRepeatable`.

        `operator` is modules, their names, or files. In `args` and `env`, "{namespace}" stands for each run's own.
        `ignore` names fields that may differ, as in "Widget.status.attempts". `faults` chooses by kind, id or glob,
        and `sample` takes so many of those. TIDEWHEEL_FAULTS overrides both, or as "all" only the sample.
        """


def replayer(cluster: Cluster, test: str, publish: Callable[[ReplayReport], None]) -> Replay:
    def replay(
        scenario: Callable[[Client], object],
        *operator: Source,
        crds: Iterable[CrdSource] = (),
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        faults: Sequence[str] = (),
        sample: int | None = None,
        seed: int = 0,
        parallel: int = 4,
        timeout: float = 30,
    ) -> ReplayReport:
        __tracebackhide__ = True
        _check(scenario, operator, sample, parallel)
        patterns, sample = _switched(_listed(faults), sample)
        program, more_crds = _program(operator, _listed(args), env or {}), read_crds(crds)
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidewheel-replay-")))
            nursery = stack.enter_context(closing(Nursery()))
            stage = Stage(cluster, nursery, program, scenario, Ignored(_listed(ignore)), timeout, folder)
            pool = ThreadPoolExecutor(parallel, "tidewheel-replay")
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(stage.abandoned.set)
            return _Campaign(stage, pool, test, publish).conduct(more_crds, patterns, sample, seed)

    return replay


class _Campaign:
    def __init__(self, stage: Stage, pool: Executor, test: str, publish: Callable[[ReplayReport], None]) -> None:
        self._stage, self._pool, self._test, self._publish = stage, pool, test, publish
        self._results: dict[Fault, Result] = {}

    def conduct(self, crds: list[Json], patterns: list[str], sample: int | None, seed: int) -> ReplayReport:
        __tracebackhide__ = True
        began, stage = time.monotonic(), self._stage
        declared = stage.nursery.inspect(stage.program, stage.cluster.kubeconfig, stage.folder / "import.log")
        self._pool.submit(stage.cluster.install_crds, [*crds, *declared]).result()
        first, second = self._clean_run().recording, self._clean_run().recording
        baseline = Baseline(first, second, stage.ignored)
        if lines := baseline.disagreements():
            raise NotRepeatable("\n  ".join(["Two runs without a fault differ.", *lines]) + f"\n{_ADVICE}")
        possible = baseline.faults()
        chosen = matching(possible, patterns)
        chosen = chosen if sample is None else sampled(chosen, sample, seed)
        self._try_all(baseline, chosen, together=first.is_private and not stage.program.is_clusterwide)
        report = self._report(possible, chosen, time.monotonic() - began)
        self._publish(report)
        self._judge(baseline, report, patterns)
        return report

    def _clean_run(self, baseline: Baseline | None = None) -> Result:
        __tracebackhide__ = True
        result = self._pool.submit(perform, self._stage, baseline).result()
        if result.problem is not None:
            raise NotRepeatable(f"A run without a fault failed. {_account(result)}")
        return result

    def _try_all(self, baseline: Baseline, faults: Sequence[Fault], together: bool) -> None:
        for batch in [faults] if together else [[fault] for fault in faults]:
            for future in [self._pool.submit(self._try, baseline, fault) for fault in batch]:
                future.result()

    def _try(self, baseline: Baseline, fault: Fault) -> None:
        if sum(each.problem is not None for each in list(self._results.values())) >= _MOST_FAILURES:
            return
        for _ in range(_ATTEMPTS):
            result = self._results[fault] = perform(self._stage, baseline, fault)
            if result.struck or result.problem is not None:
                return

    def _report(self, possible: Sequence[Fault], chosen: Sequence[Fault], seconds: float) -> ReplayReport:
        results = [(fault.id, self._results[fault]) for fault in chosen if fault in self._results]
        return ReplayReport(
            possible=tuple(fault.id for fault in possible),
            passed=tuple(id for id, result in results if result.struck and result.problem is None),
            failed=tuple(id for id, result in results if result.struck and result.problem is not None),
            not_struck=tuple(id for id, result in results if not result.struck),
            seconds=seconds,
        )

    def _judge(self, baseline: Baseline, report: ReplayReport, patterns: list[str]) -> None:
        __tracebackhide__ = True
        for result in self._results.values():
            if result.problem is not None and not result.struck:
                raise NotRepeatable(f"A run failed before its fault had struck. {_account(result)}\n\n{_ADVICE}")
        if report.failed:
            self._clean_run(baseline)
            raise ReplayFailed(self._accusation(report), report)
        if unstruck := [fault.id for fault in named(patterns) if fault.id in report.not_struck]:
            raise TidewheelError(f"The fault {unstruck[0]} never struck. Is it one of this scenario's?")
        if not report.passed:
            raise TidewheelError(f"No fault was tried, of the {len(report.possible)} that the clean run gives rise to.")

    def _accusation(self, report: ReplayReport) -> str:
        by_id = {fault.id: (fault, result) for fault, result in self._results.items()}
        fault, result = by_id[report.failed[0]]
        command = f"{SWITCH}={shlex.quote(fault.id)} pytest {shlex.quote(self._test)}"
        parts = [f"The fault {fault.id} broke the scenario. {fault.story}", _account(result)]
        parts.append(f"To replay this one fault:\n  {command}")
        if others := report.failed[1:]:
            gists = (" ".join(line.strip() for line in str(by_id[id][1].problem).splitlines()[:3]) for id in others)
            lines = (f"{id}  {gist[:300]}" for id, gist in zip(others, gists, strict=True))
            parts.append("\n  ".join(["These broke it too:", *lines]))
        return "\n\n".join(parts)


def _account(result: Result) -> str:
    return f"{result.problem}\n\nThe operator's log ends:\n{result.log}"


def _check(scenario: object, operator: Sequence[Source], sample: int | None, parallel: int) -> None:
    if not callable(scenario) or inspect.iscoroutinefunction(scenario):
        raise TypeError("The first argument is the scenario: a plain function, not async, that takes a client.")
    if not operator:
        raise TidewheelError("Name the operator's modules or files, after the scenario.")
    if parallel < 1 or (sample is not None and sample < 1):
        raise TidewheelError("sample= and parallel= must be 1 or more.")


def _switched(patterns: list[str], sample: int | None) -> tuple[list[str], int | None]:
    switch = [each.strip() for each in os.environ.get(SWITCH, "").split(",") if each.strip()]
    patterns = patterns if switch in ([], ["all"]) else switch
    check_patterns(patterns)
    return patterns, None if switch else sample


def _listed(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _program(operator: Sequence[Source], args: Sequence[str], env: Mapping[str, str]) -> Program:
    files, modules = [], []
    for source in operator:
        if isinstance(source, ModuleType):
            modules.append(source.__name__)
        elif isinstance(source, str) and not source.endswith(".py"):
            modules.append(source)
        else:
            files.append(str(Path(source).absolute()))
    return Program(files, modules, args, env)
