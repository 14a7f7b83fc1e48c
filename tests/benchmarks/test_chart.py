from xml.etree import ElementTree

import pytest

from benchmarks.__main__ import available
from benchmarks.harness.chart import PAIRS, Pair, draw


def results(**figures):
    return {"b": {"figures": [{"key": key, "values": values} for key, values in figures.items()]}}


@pytest.mark.parametrize(
    ("pair", "measured"),
    [
        (Pair("CPU", "s", "b", "cpu", "Kopf"), results(cpu={"Tidewheel": 2.0, "Kopf": 6.0})),
        (Pair("CPU", "s", "b", "cpu", "Kopf", "bare"), results(cpu={"Tidewheel": 2.0}, bare={"Tidewheel": 6.0})),
    ],
)
def test_bars_are_in_proportion_and_carry_their_figures(pair, measured):
    *_, ours, our_label, theirs, their_label = ElementTree.fromstring(draw(measured, [pair]))
    assert int(ours.get("width")) * 3 == int(theirs.get("width"))
    assert (our_label.text, their_label.text) == ("Tidewheel 2.00 s", "Kopf 6.00 s")


def test_a_missing_figure_names_the_benchmark_to_run():
    with pytest.raises(SystemExit, match="Run the benchmark b"):
        draw(results(cpu={"Tidewheel": 2.0}), [Pair("CPU", "s", "b", "cpu", "Kopf")])


def test_every_figure_drawn_is_one_that_a_benchmark_measures():
    benchmarks = available()
    for pair in PAIRS:
        assert {pair.key, pair.peer_key or pair.key} <= {figure.key for figure in benchmarks[pair.benchmark].FIGURES}
