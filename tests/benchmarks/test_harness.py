import asyncio
import os
import sys

import pytest

from benchmarks.harness import BenchmarkError, Figure, at_most, grows_at_most, less, more
from benchmarks.harness.process import running
from benchmarks.harness.report import compare, table

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def python(source, folder):
    return running([sys.executable, "-uc", source], dict(os.environ), folder)


@pytest.mark.parametrize(
    ("target", "ours", "theirs", "ratio", "met"),
    [
        (less(4), 2, 8, 4, True),
        (less(4), 8, 2, 0.25, False),
        (more(3), 9, 3, 3, True),
        (more(3), 3, 6, 0.5, False),
        (grows_at_most(10), 10, 1, 10, True),
        (grows_at_most(10), 11, 1, 11, False),
        (at_most(11), 11, 99, None, True),
        (at_most(11), 12, 1, None, False),
        (less(4), 0, 8, None, None),
        (less(4), 2, None, None, None),
        (None, 2, 8, None, None),
    ],
)
def test_the_first_run_is_judged_against_the_second(target, ours, theirs, ratio, met):
    measured = {"tuned": {"cpu": 1000}, "theirs": {"cpu": theirs}, "ours": {"cpu": ours}}
    (row,) = compare([Figure("cpu", "CPU", target)], ["ours", "theirs", "tuned"], measured)
    assert (row["ratio"], row["met"]) == (ratio, met)


def test_the_table_shows_a_missed_target_and_a_missing_run():
    rows = compare([Figure("cpu", "CPU", less(5))], ["A", "B", "C"], {"A": {"cpu": 0.51234}, "B": {"cpu": 2}})
    assert table(rows).splitlines() == [
        "|     | A     | B | C | Ratio | Target  | Met |",
        "| --- | ----- | - | - | ----- | ------- | --- |",
        "| CPU | 0.512 | 2 | - | 3.90x | 5x less | NO  |",
    ]


@linux_only
async def test_cpu_and_memory_that_was_given_back_are_measured(tmp_path):
    source = "import time\nb'x' * 2**27\nwhile time.process_time() < 0.3: pass\nprint('DONE [1]')\ntime.sleep(600)"
    async with python(source, tmp_path) as operator:
        assert await operator.says("DONE") == [1]
        assert operator.cpu() >= 0.25
        assert operator.resident_mb() < 128 <= operator.peak_mb()
    assert operator.process.returncode == -9


async def test_an_operator_that_ends_early_fails_the_run_and_shows_its_log(tmp_path, capsys):
    with pytest.raises(BenchmarkError, match="ended early, with status 1"):
        async with python("raise SystemExit('no such kind')", tmp_path):
            await asyncio.Event().wait()
    assert "no such kind" in capsys.readouterr().err
