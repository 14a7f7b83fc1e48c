"""The loggers that handlers are given, how logs are shown, and the Kubernetes Events that handlers post."""

import enum
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeAlias

from tidewheel.kopf._api.children import reference_of
from tidewheel.kopf._api.types import Logger
from tidewheel.kopf._settings import OperatorSettings, as_delays
from tidewheel.objects.records import Record
from tidewheel.objects.resources import ApiResource
from tidewheel.runtime.engine import Engine
from tidewheel.runtime.observability import logs

objects_logger = logging.getLogger("kopf.objects")

Objects: TypeAlias = Mapping[str, Any] | Iterable[Any]
Backoffs: TypeAlias = float | Iterable[float] | None

event_poster: ContextVar["EventPoster"] = ContextVar("event_poster")


class LogFormat(enum.Enum):
    """The formats that `configure` knows."""

    PLAIN = "%(message)s"
    FULL = logs.FULL
    JSON = "-json-"


class ObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """Logs about one object. With `settings.posting.loggers`, its messages also become the object's Events."""

    _local = False
    logger = objects_logger
    extra: dict[str, Any]

    def __init__(self, *, body: Mapping[str, Any], settings: OperatorSettings) -> None:
        self.extra = {"settings": settings, "k8s_skip": self._local, "k8s_ref": reference_of(body)}

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        """Add the object's reference to a message's `extra`."""
        kwargs["extra"] = {**self.extra, **(kwargs.get("extra") or {})}
        return msg, kwargs


class LocalObjectLogger(ObjectLogger):
    """An `ObjectLogger` whose messages never become Events."""

    _local = True


def object_logger(resource: ApiResource, record: Record, settings: OperatorSettings, local: bool = False) -> Logger:
    """Make an `ObjectLogger`, or a `LocalObjectLogger`, without decoding the object."""
    logger = object.__new__(LocalObjectLogger if local else ObjectLogger)
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    reference = kind | {"name": record.name, "uid": record.uid, "namespace": record.namespace}
    logger.extra = {"settings": settings, "k8s_skip": local, "k8s_ref": reference}
    return logger


def configure(
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: LogFormat | str = LogFormat.FULL,
    log_prefix: bool | None = False,
    log_refkey: str | None = None,
) -> None:
    """Send logs to standard error, as `run` does. A `log_prefix` of None means the object's name in all but JSON."""
    layout = log_format.name.lower() if isinstance(log_format, LogFormat) else log_format
    if not isinstance(layout, str):
        raise ValueError(f"A log format is a LogFormat or a format string, not {log_format!r}.")
    logs.configure_logging(
        debug=debug,
        verbose=verbose,
        quiet=quiet,
        log_format=layout,
        log_prefix=log_prefix,
        log_refkey=log_refkey,
        names=False,
    )


def log_routine(logger: Logger, level: int, subject: str, predicate: str, batched: bool = False) -> None:
    """Log a message that every call of a handler causes, more cheaply than `logger.log` would."""
    if not isinstance(logger, ObjectLogger):
        logger.log(level, subject + predicate)
    elif objects_logger.isEnabledFor(level):
        if logs.write_directly(objects_logger, level, logger.extra["k8s_ref"], subject + predicate, batched):
            return
        # Finding the caller costs as much as the rest, and would only ever find our own code.
        record = objects_logger.makeRecord("kopf.objects", level, __file__, 0, subject + predicate, (), None)
        vars(record).update(logger.extra)
        objects_logger.handle(record)


class EventPoster(logging.Handler):
    """Queues Events from any thread. As a logging handler, it makes Events of what handlers log."""

    def __init__(self, engine: Engine, settings: OperatorSettings) -> None:
        super().__init__()
        self.settings = settings
        self._engine = engine

    def post(self, reference: Mapping[str, Any], type: str, reason: str, message: str, backoffs: Backoffs) -> None:
        involved = {key: value for key, value in reference.items() if value}
        arguments = (involved, str(type), str(reason), str(message), as_delays(backoffs))
        with suppress(RuntimeError):  # A daemon's thread can outlive the loop.
            self._engine.loop.call_soon_threadsafe(self._queue, *arguments)

    def _queue(self, *arguments: Any) -> None:
        posting, reporter = self.settings.posting, self._engine.events.reporter
        reporter.component, reporter.instance = posting.reporting_component, posting.reporting_instance
        reporter.name_prefix, reporter.action = posting.event_name_prefix, "Action?"
        self._engine.events.post(*arguments)

    def start_posting_logs(self) -> None:
        """Begin to make Events of log messages, if the settings ask for that."""
        if self.settings.posting.loggers:
            objects_logger.addHandler(self)

    def stop_posting_logs(self) -> None:
        objects_logger.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        posting, fields = self.settings.posting, vars(record)
        if fields.get("settings") is not self.settings or fields.get("k8s_skip"):
            return
        if posting.enabled and posting.loggers and record.levelno >= posting.level:
            try:
                message = self.format(record)
                self.post(fields["k8s_ref"], _type_of(record.levelno), "Logging", message, posting.logging_backoffs)
            except Exception:
                self.handleError(record)


def _type_of(level: int) -> str:
    types = ((logging.DEBUG, "Debug"), (logging.INFO, "Normal"), (logging.WARNING, "Warning"), (logging.ERROR, "Error"))
    return next((name for top, name in types if level <= top), "Fatal")


def event(objs: Objects, *, type: str, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    """Queue an Event about each object. It never blocks, and an Event that cannot be stored is dropped."""
    _post(objs, sys.maxsize, type, reason, message, backoffs)


def info(objs: Objects, *, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    """Queue an Event of type Normal about each object."""
    _post(objs, logging.INFO, "Normal", reason, message, backoffs)


def warn(objs: Objects, *, reason: str, message: str = "", backoffs: Backoffs = None) -> None:
    """Queue an Event of type Warning about each object."""
    _post(objs, logging.WARNING, "Warning", reason, message, backoffs)


def exception(
    objs: Objects, *, reason: str = "", message: str = "", exc: BaseException | None = None, backoffs: Backoffs = None
) -> None:
    """Queue an Event of type Error about each object, for `exc` or else for the exception being handled."""
    exc = exc if exc is not None else sys.exc_info()[1]
    text = " ".join(str(part) for part in (message, exc) if part)
    _post(objs, logging.ERROR, "Error", reason or type(exc).__name__, text, backoffs)


def _post(objs: Objects, level: int, type: str, reason: str, message: str, backoffs: Backoffs) -> None:
    if (current := event_poster.get(None)) is None:
        raise LookupError("Events can be posted only from a running operator's handlers.")
    posting = current.settings.posting
    if posting.enabled and level >= posting.level:
        delays = posting.default_backoffs if backoffs is None else backoffs
        for body in _bodies(objs):
            current.post(reference_of(body), type, reason, message, delays)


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
