"""What is kept of a handler's output, and how it is shown. No cluster is needed."""

from datetime import UTC, datetime

from tidewheel.cli.lifecycle.logs import Transcript
from tidewheel.helpers import Redactor, encode_json
from tidewheel.lifecycle.protocol import Output
from tidewheel.lifecycle.resources import AnarchyRun
from tidewheel.lifecycle.runner._output import MaskedLines, task_lines
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.state import history

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def run_with(**status):
    status["tidewheel"] = {"holder": "pod"}
    labels = {Settings().runner_label: "pod"}
    metadata = {"name": "r", "uid": "1", "resourceVersion": "1", "labels": labels}
    return AnarchyRun(Settings(), {"metadata": metadata, "status": status})


def test_secrets_are_masked_wherever_the_chunks_end():
    secrets = ["pässword-1", "ab\n\ncd\nef\n"]
    data = "a pässword-1 b\r\n\nkey: ab\n\ncd\nef!\nnot ab\npässword-1".encode()
    for size in range(1, len(data) + 1):
        masked = MaskedLines(Redactor(secrets), secrets)
        lines = [line for start in range(0, len(data), size) for line in masked.feed(data[start : start + size])]
        lines += masked.feed(b"", last=True)
        assert lines == ["a [redacted] b", "", "key: [redacted]!", "not ab", "[redacted]"]


def test_a_task_shows_what_it_said():
    def lines(action, **host):
        return list(task_lines({"action": action, "hosts": {"localhost": host}}))

    assert lines("shell", ok=True, result={"stdout": "a\nb", "changed": True, "msg": ""}) == ["  a", "  b", "  changed"]
    assert lines("debug", ok=True, args={"var": "x"}, result={"x": [1]}) == ["  [1]", "  ok"]
    assert lines("fail", failed=True, items=[{"result": {"msg": "No."}}], result={}) == ["  No.", "  failed"]
    assert lines("shell", ok=True, result={"censored": "hidden"}) == ["  ok"]


def test_the_history_is_bounded_however_much_is_printed_and_however_often():
    run, flood = run_with(), Output(["\x00" * 9000, *["é" * 100] * 2000, "last"])
    for failures in range(1, 30):
        run = run_with(attempts=history.with_start(run, "pod", NOW))
        result = {"status": "failed", "statusMessage": "x" * 16_000}
        run = run_with(attempts=history.with_end(run, result, flood, NOW), failures=failures)
    assert [entry["number"] for entry in run.history] == list(range(20, 30))
    assert {(history.output_of(entry).total, entry["output"][-1]) for entry in run.history} == {(2002, "last")}
    assert len(encode_json(run.history)) < 150 * 1024


def test_each_line_is_shown_once_and_gaps_are_named():
    transcript, run = Transcript(), run_with(attempts=history.with_start(run_with(), "pod", NOW))
    first = run_with(attempts=history.with_output(run, Output(["a", "b"]), NOW))
    later = run_with(attempts=history.with_output(first, Output(["e"], 4), NOW))
    assert history.with_output(later, Output(["a", "b", "c"]), NOW) == later.history
    again = run_with(attempts=history.with_start(later, "other", NOW))
    assert [line for each in (run, first, later, first, again, later) for line in transcript.news([each])] == [
        "--- r, attempt 1 on pod at 2030-01-01T00:00:00Z",
        *("a", "b", "--- Lines that are not kept: 2", "e"),
        "--- Attempt 1: stopped",
        "--- r, attempt 2 on other at 2030-01-01T00:00:00Z",
    ]


def test_a_run_of_an_earlier_release_shows_its_last_result():
    run = run_with(failures=1, result={"status": "failed", "statusMessage": "No."})
    assert list(Transcript().news([run])) == ["--- r, attempt 1", "--- Attempt 1: failed. No."]
