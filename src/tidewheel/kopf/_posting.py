"""Kubernetes Events from handlers, in any thread, and from their logs."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from tidewheel.kopf._context import poster
from tidewheel.kopf._logs import objects_logger, reference_of
from tidewheel.kopf._settings import OperatorSettings, as_delays
from tidewheel.runtime.engine import Engine

Objects: TypeAlias = Mapping[str, Any] | Iterable[Any]
Backoffs: TypeAlias = float | Iterable[float] | None


class Poster(logging.Handler):
    def __init__(self, engine: Engine, settings: OperatorSettings) -> None:
        super().__init__()
        self.settings = settings
        self._engine = engine

    def post(self, reference: Mapping[str, Any], type: str, reason: str, message: str, backoffs: Backoffs) -> None:
        involved = {key: value for key, value in reference.items() if value}
        arguments = (involved, str(type), str(reason), str(message), as_delays(backoffs))
        # A daemon's thread can outlive the loop.
        with suppress(RuntimeError):
            self._engine.loop.call_soon_threadsafe(self._queue, arguments)

    def _queue(self, arguments: tuple[dict[str, str], str, str, str, Iterable[float]]) -> None:
        posting, reporter = self.settings.posting, self._engine.events.reporter
        reporter.component, reporter.instance = posting.reporting_component, posting.reporting_instance
        reporter.name_prefix, reporter.action = posting.event_name_prefix, "Action?"
        self._engine.events.post(*arguments)

    def start_posting_logs(self) -> None:
        if self.settings.posting.loggers:
            objects_logger.addHandler(self)

    def stop_posting_logs(self) -> None:
        objects_logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        posting, facts = self.settings.posting, vars(record)
        if facts.get("settings") is not self.settings or facts.get("k8s_skip"):
            return
        if posting.enabled and posting.loggers and record.levelno >= posting.level:
            try:
                message = self.format(record)
                self.post(facts["k8s_ref"], _type_of(record.levelno), "Logging", message, posting.logging_backoffs)
            except Exception:
                self.handleError(record)


def _type_of(level: int) -> str:
    types = ((logging.DEBUG, "Debug"), (logging.INFO, "Normal"), (logging.WARNING, "Warning"), (logging.ERROR, "Error"))
    return next((name for top, name in types if level <= top), "Fatal")


def event(objs: Objects, *, type: str, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    """Queue an Event about each object. It never blocks, and an Event that cannot be stored is dropped."""
    _post(objs, sys.maxsize, type, reason, message, backoffs)


def info(objs: Objects, *, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    _post(objs, logging.INFO, "Normal", reason, message, backoffs)


def warn(objs: Objects, *, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    _post(objs, logging.WARNING, "Warning", reason, message, backoffs)


def exception(
    objs: Objects, *, reason: str = "", message: str = "", exc: BaseException | None = None, backoffs: Backoffs = None
) -> None:
    """Report `exc`, or else the exception being handled."""
    exc = exc if exc is not None else sys.exc_info()[1]
    text = " ".join(str(part) for part in (message, exc) if part)
    _post(objs, logging.ERROR, "Error", reason or type(exc).__name__, text, backoffs)


def _post(objs: Objects, level: int, type: str, reason: str, message: str, backoffs: Backoffs) -> None:
    if (current := poster.get(None)) is None:
        raise LookupError("Events can be posted only from a running operator's handlers.")
    posting = current.settings.posting
    if posting.enabled and level >= posting.level:
        for body in _bodies(objs):
            reference = reference_of(body)
            current.post(reference, type, reason, message, posting.default_backoffs if backoffs is None else backoffs)


def _bodies(objs: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(objs, Mapping):
        yield objs
    elif isinstance(getattr(objs, "obj", None), Mapping):
        yield objs.obj  # An object of pykube.
    elif isinstance(objs, Iterable) and not isinstance(objs, str | bytes):
        for each in objs:
            yield from _bodies(each)
    elif objs is not None:
        raise TypeError(f"An Event is about an object's body, not about a {type(objs).__name__}.")
