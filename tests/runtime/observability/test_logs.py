import asyncio
import json
import logging
import re
import sys
from functools import partial

import pytest

from tidewheel.runtime.event_loop import report_loop_error
from tidewheel.runtime.observability.logs import (
    JsonFormatter,
    LogOnce,
    TextFormatter,
    configure_logging,
    logger_of,
    write_directly,
)

REFERENCE = {"kind": "Widget", "namespace": "ns", "name": "a"}
logger = logging.getLogger("tests.log_once")


def entry(level=logging.INFO, **attributes):
    basics = {"msg": "%d%% done", "args": (5,), "levelno": level, "created": 86_400.25, "msecs": 250.0}
    return logging.makeLogRecord(basics | attributes)


def failure():
    try:
        raise ValueError("no")
    except ValueError:
        return sys.exc_info()


@pytest.mark.parametrize(
    ("reference", "prefix", "text"),
    [
        (REFERENCE, True, "[ns/a] 5% done"),
        ({"name": "a"}, True, "[a] 5% done"),
        (REFERENCE, False, "5% done"),
        (None, True, "5% done"),
    ],
)
def test_text_names_the_object_and_leaves_the_record_for_other_handlers(reference, prefix, text):
    record = entry(k8s_ref=reference)
    assert TextFormatter("%(message)s", prefix).format(record) == text
    assert record.message == "5% done"


def test_text_has_the_standard_time_and_traceback():
    ours, standard = TextFormatter("%(asctime)s %(message)s"), logging.Formatter("%(asctime)s %(message)s")
    for attributes in ({}, {"msecs": 7.0}, {"created": 86_401.25}, {"exc_info": failure()}):
        assert ours.format(entry(**attributes)) == standard.format(entry(**attributes))


def test_json_has_the_object_and_the_callers_extras():
    record = entry(k8s_ref=REFERENCE, k8s_skip=True, attempt=2, odd=1j)
    assert json.loads(JsonFormatter("about").format(record)) == {
        "message": "5% done",
        "timestamp": "1970-01-02T00:00:00.250000+00:00",
        "severity": "info",
        "about": REFERENCE,
        "attempt": 2,
        "odd": "1j",
    }


@pytest.mark.parametrize(
    ("name", "in_text", "in_json"),
    [
        ("shop.backups", "shop.backups        ", "shop.backups"),
        ("my_operator.databases.backups", "my_operator.databases.backups", "my_operator.databases.backups"),
        ("__kopf_script_0__/app/handlers.py", "handlers            ", "handlers"),
        ("kopf.activities.authentication", "kopf.activities.auth", None),
    ],
)
def test_only_kopfs_own_loggers_lose_their_names(name, in_text, in_json):
    record = entry(name=name, levelname="INFO")
    assert TextFormatter().format(record).endswith(f"] {in_text} [INFO    ] 5% done")
    assert json.loads(JsonFormatter().format(record)).get("logger") == in_json


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("shop.main", "shop.main.stock"),
        ("__kopf_script_12__../my__app/shop.py", "shop.stock"),
        ("__main__", "shop.stock"),
        ("tidewheel.pools.claim.controller", "tidewheel.pools.stock"),
    ],
)
def test_a_users_function_has_a_logger_below_its_modules(module, name, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "/app/shop.py", raising=False)

    def function():
        pass

    function.__module__ = module
    assert logger_of(partial(function), "stock").name == name


def test_a_traceback_stays_on_one_line_of_json():
    (line,) = JsonFormatter().format(entry(exc_info=failure())).splitlines()
    assert json.loads(line)["exc_info"].endswith("ValueError: no")


@pytest.mark.parametrize(("level", "name"), [(5, "debug"), (20, "info"), (25, "warn"), (40, "error"), (50, "fatal")])
def test_severities(level, name):
    assert json.loads(JsonFormatter().format(entry(level)))["severity"] == name


def test_configuring_again_replaces_our_handler_and_keeps_others(monkeypatch, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    configure_logging(verbose=True, log_format="json")
    configure_logging(log_format="plain")
    logger.debug("hidden")
    logger.info("shown")
    assert (capsys.readouterr().err, caplog.messages) == ("shown\n", ["shown"])


def test_a_message_is_repeated_only_every_ten_minutes(clock, caplog):
    log_once = LogOnce(clock)
    for _ in range(11):
        log_once(logger, logging.ERROR, "100% down")
        clock.tick(60)
    log_once(logger, logging.ERROR, "other")
    assert caplog.messages == ["100% down", "100% down", "other"]


def test_a_message_that_was_reset_is_logged_again(clock, caplog):
    log_once = LogOnce(clock)
    log_once(logger, logging.ERROR, "down")
    assert [log_once.reset("down"), log_once.reset("down")] == [True, False]
    log_once(logger, logging.ERROR, "down")
    assert caplog.messages == ["down", "down"]


@pytest.mark.parametrize("change", [None, "filter", "handler", "factory", "format"])
def test_a_line_is_written_directly_only_if_nobody_could_tell(capsys, monkeypatch, change):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    configure_logging(log_format="json" if change == "format" else "full")
    own = logging.getLogger("tests.a-name-of-over-20-characters")
    monkeypatch.setattr(own, "filters", [bool] if change == "filter" else [])
    monkeypatch.setattr(own, "handlers", [logging.NullHandler()] if change == "handler" else [])
    if change == "factory":
        monkeypatch.setattr(logging, "_logRecordFactory", lambda *args, **kwargs: logging.LogRecord(*args, **kwargs))
    assert write_directly(own, logging.INFO, REFERENCE, "100% done.") == (change is None)
    own.info("100% done.", extra={"k8s_ref": REFERENCE})
    lines = [re.sub(r"\d", "0", line) for line in capsys.readouterr().err.splitlines()]
    assert lines == lines[-1:] * (2 if change is None else 1)


async def test_batched_lines_keep_their_order_and_are_out_after_one_turn(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    configure_logging()
    for text in "abcdef":
        if text == "c":
            logger.info(text)
        else:
            assert write_directly(logger, logging.INFO, REFERENCE, text, batched=text != "e")
    await asyncio.sleep(0)
    assert [line[-1] for line in capsys.readouterr().err.splitlines()] == list("abcdef")


@pytest.mark.parametrize(
    ("message", "error", "is_logged"),
    [
        ("Fatal error on SSL protocol", "unable to perform operation on <TCPTransport>; the handler is closed", False),
        ("Fatal error on SSL protocol", "bad record mac", True),
        ("Exception in callback", "the handler is closed", True),
    ],
)
async def test_only_uvloops_error_with_a_closed_connection_is_kept_out_of_the_log(caplog, message, error, is_logged):
    report_loop_error(asyncio.get_running_loop(), {"message": message, "exception": RuntimeError(error)})
    assert (message in caplog.text) == is_logged
