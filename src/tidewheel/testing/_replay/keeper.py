"""Keeps one run's operator going: restarts it after the fault has killed it, and says when it has nothing to do."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tidewheel.objects.codec import Json
from tidewheel.testing._client import Client
from tidewheel.testing._replay.ledger import Ledger
from tidewheel.testing._replay.processes import Nursery, Program
from tidewheel.testing._replay.survey import Survey
from tidewheel.testing._replay.tap import Saboteur
from tidewheel.testing._replay.targets import target_of


class Broken(Exception):
    """The run has gone wrong. It is no AssertionError, which a scenario's wait would take for "not yet"."""


@dataclass(frozen=True, slots=True)
class Rest:
    """The operator has seen all but what the fault holds back, and is done with it."""

    survey: Survey
    due: float
    """Seconds until it will try something again, or a timer fires."""


class Keeper:
    def __init__(
        self, nursery: Nursery, program: Program, client: Client, kubeconfig: Path, log: Path, expects_silence: bool
    ) -> None:
        self._nursery, self._client, self._log = nursery, client, log
        self._start = partial(nursery.start, program, client.namespace, kubeconfig, log, expects_silence)
        self._process = self._start()

    def kill(self) -> None:
        self._process.kill()

    def end(self) -> None:
        self._process.end()

    def revive(self) -> None:
        if self._process.killed:
            self._process.end()
            with self._log.open("a") as log:
                log.write("--- Killed by the replay, and started again. ---\n")
            self._process = self._start()

    def teach_nursery(self) -> None:
        """Have what this operator has imported ready for the next."""
        self._nursery.preload(self._process.ask("modules") or ())

    def check(self) -> None:
        """Raise if the operator has ended by itself."""
        self._ask([])

    def look(self, ledger: Ledger, saboteur: Saboteur, horizon: float = 0) -> Rest | str:
        """Its rest, or why it is not at rest. It is not, while it has something due within `horizon` seconds.

        It is asked after the server, and no write may come between, so nothing can be on its way unseen.
        """
        # Asking first as well only spares the server.
        if reason := _unrest(self._ask([]), horizon):
            return reason
        writes, hold, survey = ledger.writes, saboteur.hold, Survey(self._client, ledger)
        if survey.collect_garbage():
            return "garbage is being collected"
        answer = self._ask(survey.plurals)
        if reason := _unrest(answer, horizon):
            return reason
        for path, params, view in answer["views"]:
            target = target_of(path)
            if target and not (hold and hold.covers(target.family)) and not survey.is_seen_by(path, params, view):
                return f"it has yet to see the latest {target.family.plural}"
        if saboteur.writing or ledger.writes != writes or saboteur.hold is not hold or self._process.killed:
            return "it keeps writing"
        return Rest(survey, answer["due"])

    def _ask(self, plurals: list[str]) -> Json:
        self.revive()
        answer: Json | None = self._process.ask(plurals)
        if answer is None and not self._process.killed:
            raise Broken(f"The operator has ended, with code {self._process.end()}.")
        return answer or {"busy": "it is being restarted"}


def _unrest(answer: Json, horizon: float) -> str | None:
    reason: str | None = answer["busy"]
    return reason or ("it is about to try again" if answer["due"] < horizon else None)
