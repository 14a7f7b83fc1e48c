"""Text and JSON logs. A record about an object carries the object's reference as its attribute `k8s_ref`."""

import asyncio
import inspect
import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, TextIO

from tidewheel.client.clock import Clock

FULL = "[%(asctime)s] %(name)-20.20s [%(levelname)-8.8s] %(message)s"
FORMATS = {"plain": "%(message)s", "full": FULL, "json": ""}

SCRIPT_PREFIX = "__kopf_script_"
"""How the name of a module begins that was loaded from a file. A number, two underscores and the path follow."""

_SEVERITIES = ((logging.DEBUG, "debug"), (logging.INFO, "info"), (logging.WARNING, "warn"), (logging.ERROR, "error"))
_CALLERS = ("tidewheel.kopf._", "tidewheel.reconcilers.", "tidewheel.runtime.", "concurrent.futures.")
_FULL_UNCUT = FULL.replace("(name)-20.20s", "(name)-20s")
_CALL_HANDLERS = logging.Logger.callHandlers
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime", "k8s_ref", "k8s_skip", "settings"}


def logger_of(function: Callable[..., Any], name: str) -> logging.Logger:
    """Return the logger for a user's reconciler, service or hook, which is a child of its module's logger.

    A script counts as the module that importing it would give, so the name does not depend on how it is started.
    """
    module = module_of(function)
    if module.startswith("tidewheel."):
        module = ".".join(module.split(".")[:2])  # The inner modules of pools and lifecycle are private.
    elif module == "__main__":
        main = sys.modules[module]
        module = getattr(main.__spec__, "name", None) or PurePath(getattr(main, "__file__", module)).stem
    return logging.getLogger(f"{_without_script_prefix(module)}.{name}".lstrip("."))


def module_of(function: Callable[..., Any]) -> str:
    """Return the name of the module that defines a function, looking through decorators and partials."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return getattr(function, "__module__", None) or ""


def _without_script_prefix(name: str) -> str:
    if not name.startswith(SCRIPT_PREFIX):
        return name
    return PurePath(name.removeprefix(SCRIPT_PREFIX).partition("__")[2]).name.replace(".py", "", 1)


def _whole_name(name: str) -> str | None:
    """Return the name to show for a logger, or None if it is one of Kopf's, whose lines are as in Kopf."""
    return None if name.startswith("kopf.") else _without_script_prefix(name)


def _message(record: logging.LogRecord, prefix: bool) -> str:
    reference = getattr(record, "k8s_ref", None)
    return _prefixed(reference, record.getMessage()) if prefix and reference else record.getMessage()


def _prefixed(reference: Mapping[str, Any], text: str) -> str:
    namespace, name = reference.get("namespace"), reference.get("name") or ""
    return f"[{namespace}/{name}] {text}" if namespace else f"[{name}] {text}"


class TextFormatter(logging.Formatter):
    """Formats records as text. With `prefix`, a message about an object begins with `[namespace/name]`.

    Kopf's full format cuts a logger's name to 20 characters. With `names`, it does that only to Kopf's own loggers.
    """

    def __init__(self, layout: str = FULL, prefix: bool = True, names: bool = True) -> None:
        super().__init__(layout)
        self._prefix = prefix
        self._names = names

    def shown_name(self, name: str) -> str:
        """Return a logger's name as the full format shows it."""
        return (self._names and _whole_name(name)) or name[:20]

    def formatMessage(self, record: logging.LogRecord) -> str:
        plain, record.message = record.message, _message(record, self._prefix)
        try:
            if self._fmt == FULL:
                return _FULL_UNCUT % {**vars(record), "name": self.shown_name(record.name or "")}
            return super().formatMessage(record)
        finally:
            record.message = plain


class JsonFormatter(logging.Formatter):
    """Formats each record as one line of JSON, with the object's reference and the caller's extras.

    With `names`, the key `logger` names any logger but Kopf's own.
    """

    def __init__(self, reference_key: str = "object", prefix: bool = False, names: bool = True) -> None:
        super().__init__()
        self._names = names
        self._reference_key = reference_key
        self._prefix = prefix

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {"message": _message(record, self._prefix)}
        if self._names and (name := _whole_name(record.name or "")):
            entry["logger"] = name
        if record.exc_info:
            entry["exc_info"] = self.formatException(record.exc_info)
        if record.stack_info:
            entry["stack_info"] = record.stack_info
        entry.update((key, value) for key, value in vars(record).items() if key not in _NOT_EXTRA)
        entry["timestamp"] = datetime.fromtimestamp(record.created, UTC).isoformat()
        if reference := getattr(record, "k8s_ref", None):
            entry[self._reference_key] = reference
        entry.setdefault("severity", next((name for top, name in _SEVERITIES if record.levelno <= top), "fatal"))
        return json.dumps(entry, default=str, skipkeys=True)


class _StandardError(logging.StreamHandler[TextIO]):
    """The handler that `configure_logging` adds. It has a class of its own, so that it can be found again."""

    def emit(self, record: logging.LogRecord) -> None:
        _batch.write()
        super().emit(record)


class _Batch(threading.local):
    """Lines with one heading that wait for the end of the loop's iteration, or for any other line from this thread."""

    def __init__(self) -> None:
        self.source: tuple[logging.Logger, int] | None = None
        self.heading = ""
        self.lines: list[str] = []

    def write(self) -> None:
        if self.lines:
            lines, self.lines, self.source = self.lines, [], None
            _write("".join(f"{self.heading}{line}\n" for line in lines))


def _write(text: str) -> None:
    for handler in logging.root.handlers:
        if type(handler) is _StandardError and handler.lock is not None:
            try:
                with handler.lock:
                    handler.stream.write(text)
                    handler.stream.flush()
            except (OSError, ValueError):  # The stream has been closed.
                return


_batch = _Batch()


def configure_logging(
    *,
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: str = "full",
    log_prefix: bool | None = None,
    log_refkey: str | None = None,
    names: bool = True,
) -> None:
    """Send logs to standard error, as the flags of the same names ask. Other handlers are left in place.

    `log_format` is a name in `FORMATS` or a format string. A `log_prefix` of None means a prefix in all but JSON.
    Without `names`, the names of loggers are cut or left out as in Kopf.
    """
    handler = _StandardError(sys.stderr)
    if log_format == "json":
        handler.setFormatter(JsonFormatter(log_refkey or "object", bool(log_prefix), names))
    else:
        handler.setFormatter(TextFormatter(FORMATS.get(log_format, log_format), log_prefix is not False, names))
    unconfigure_logging()
    logging.root.addHandler(handler)
    logging.root.setLevel(logging.DEBUG if debug or verbose else logging.WARNING if quiet else logging.INFO)
    logging.getLogger("asyncio").setLevel(logging.NOTSET if debug else logging.WARNING)


def unconfigure_logging() -> None:
    """Remove the handler that `configure_logging` added."""
    logging.root.handlers = [other for other in logging.root.handlers if not isinstance(other, _StandardError)]


def write_directly(
    logger: logging.Logger, level: int, reference: Mapping[str, Any], text: str, batched: bool = False
) -> bool:
    """Write the line that a record would become. Lines that are `batched` make one write for each loop iteration.

    A record would add about a third to the cost of a timer's tick, and a twentieth to that of an admission review.
    This does nothing and returns False unless logging is as `configure_logging` left it, in the full format.
    """
    if batched and _batch.source == (logger, level):
        _batch.lines.append(_prefixed(reference, text))
        return True
    if (formatter := _default_formatter(logger)) is None:
        return False
    _batch.write()
    now = time.time()
    heading = _heading(formatter.shown_name(logger.name), level, int(now)) % (now % 1 * 1000)
    if batched:
        _batch.source, _batch.heading, _batch.lines = (logger, level), heading, [_prefixed(reference, text)]
        asyncio.get_running_loop().call_soon(_batch.write)
    else:
        _write(f"{heading}{_prefixed(reference, text)}\n")
    return True


@lru_cache(4)
def _heading(name: str, level: int, second: float) -> str:
    """Return the start of a line in the full format, with a placeholder for the milliseconds."""
    stamp = time.strftime(logging.Formatter.default_time_format, logging.Formatter.converter(second))
    return _FULL_UNCUT % {
        "asctime": f"{stamp},%03d",
        "name": name,
        "levelname": logging.getLevelName(level),
        "message": "",
    }


def _default_formatter(logger: logging.Logger) -> TextFormatter | None:
    """Return our formatter of the full format, if it is certain that nothing else would see this logger's records."""
    current: logging.Logger | None = logger
    while current is not None and current is not logging.root:
        if current.handlers or current.filters or not current.propagate:
            return None
        current = current.parent
    # Error trackers and tracing libraries hook in at these two places.
    if logging.getLogRecordFactory() is not logging.LogRecord or type(logger).callHandlers is not _CALL_HANDLERS:
        return None
    handler = logging.root.handlers[0] if len(logging.root.handlers) == 1 else None
    if type(handler) is not _StandardError or handler.filters or handler.level:
        return None
    formatter = handler.formatter
    return formatter if type(formatter) is TextFormatter and formatter._fmt == FULL and formatter._prefix else None


def users_traceback(error: BaseException) -> BaseException:
    """Return the error with a traceback that begins in the user's code, if it ever gets there."""
    traceback = error.__traceback__
    while traceback is not None:
        if not traceback.tb_frame.f_globals.get("__name__", "").startswith(_CALLERS):
            return error.with_traceback(traceback)
        traceback = traceback.tb_next
    return error


class LogOnce:
    """Logs each message once, however often it recurs, and again every ten minutes while it does."""

    _INTERVAL = 600.0

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._logged_at: dict[str, float] = {}

    def __call__(self, logger: logging.Logger, level: int, text: str, topic: str | None = None) -> None:
        """Log the text unless it was logged lately. Texts with one `topic` count as the same."""
        now, topic = self._clock.monotonic(), topic or text
        if topic not in self._logged_at or now - self._logged_at[topic] >= self._INTERVAL:
            self._logged_at = {other: when for other, when in self._logged_at.items() if now - when < self._INTERVAL}
            self._logged_at[topic] = now
            logger.log(level, "%s", text)

    def reset(self, text: str) -> bool:
        """Forget a text, so that it is logged if it recurs. Say whether it had been logged."""
        return self._logged_at.pop(text, None) is not None
