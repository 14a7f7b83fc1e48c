"""`configure` and the object loggers."""

import json
import logging
import re

import pytest

from tests.kopf.differential.in_process import same

BODY = {"apiVersion": "v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "ns", "uid": "u"}}
LEVELS = [{}, {"verbose": True}, {"debug": True}, {"quiet": True}, {"quiet": True, "verbose": True}]


@pytest.fixture
def logged(capsys):
    """Configure a library's logging, log a sample, and return the lines. The process's logging is then put back."""
    root, loop = logging.getLogger(), logging.getLogger("asyncio")

    def log(kopf, options):
        saved = [(each, each.level, each.handlers[:], each.propagate) for each in (root, loop)]
        try:
            loop.setLevel(logging.NOTSET)  # An earlier test may have configured logging.
            if (name := options.get("log_format")) in ("PLAIN", "FULL", "JSON"):
                options["log_format"] = kopf.LogFormat[name]
            for _ in range(2):
                kopf.configure(**options)
            settings = kopf.OperatorSettings()
            logger = kopf.ObjectLogger(body=kopf.Body(BODY), settings=settings)
            for level in (5, logging.DEBUG, logging.INFO, 25, logging.WARNING, logging.ERROR, logging.CRITICAL):
                logger.log(level, "é at %s%%", level)
            logger.error("extra", extra={"mine": {"a": [1]}, "odd": {1}, "severity": "own"})
            logger.error("failed", exc_info=ValueError("boom"))
            kopf.LocalObjectLogger(body=kopf.Body({"metadata": {"name": "node"}}), settings=settings).error("100%")
            logging.getLogger("a.logger.with.a.rather.long.name").warning("no object")
            loop.debug("the loop")
        finally:
            for each, level, handlers, propagate in saved:
                each.setLevel(level)
                each.handlers, each.propagate = handlers, propagate
        text = re.sub(r"\d{4}-[\d-]+[T ][\d:.,]+", "<time>", capsys.readouterr().err)
        return [json.loads(line) if line.startswith("{") else line for line in text.splitlines()]

    return log


@pytest.mark.parametrize("log_format", ["PLAIN", "FULL", "JSON", "%(levelname)s %(name)s: %(message)s"])
@pytest.mark.parametrize("options", [{}, {"log_prefix": None}, {"log_prefix": True, "log_refkey": "ref"}])
def test_formats(logged, log_format, options):
    assert "é at 20%" in str(same(logged, {"log_format": log_format, **options})[0])


@pytest.mark.parametrize("options", LEVELS)
def test_levels(logged, options):
    assert "[<time>] kopf.objects         [ERROR   ] é at 40%" in same(logged, options)


def test_an_unknown_format_is_refused(logged):
    assert same(logged, {"log_format": 1}) == "ValueError"
