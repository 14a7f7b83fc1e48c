"""Draws the README's chart: `python -m benchmarks.harness.chart RESULTS.json... > docs/figures.svg`.

The files are those that `--json` writes. Each pair of bars is from one run, and is scaled to its longer bar.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.report import rounded


class Pair(NamedTuple):
    title: str
    unit: str
    benchmark: str
    key: str
    peer: str
    peer_key: str | None = None
    """The peer's figure, if Tidewheel's own run measures it."""


PAIRS = (
    Pair("Backlog of 5,000 objects, CPU", "s", "runtime", "backlog_cpu_seconds", "Kopf"),
    Pair("Backlog of 5,000 objects, memory", "MB", "runtime", "backlog_peak_mb", "Kopf"),
    Pair("Restart on 5,000 objects, CPU", "s", "runtime", "restart_cpu_seconds", "Kopf"),
    Pair("A timer's tick, CPU", "µs", "timers", "cpu_us_per_tick", "Kopf"),
    Pair("Wait for 200 ready pods", "s", "wait", "seconds", "kubectl"),
    Pair("A one-task Ansible run", "s", "lifecycle", "ansible_seconds", "ansible-playbook", "bare_seconds"),
)
_WIDTH, _LEFT, _LONGEST, _ROW = 760, 250, 330, 46
_OURS, _THEIRS = "#0b7285", "#adb5bd"


def values(pair, benchmarks):
    """Tidewheel's figure and its peer's."""
    rows = {row["key"]: row["values"] for row in benchmarks.get(pair.benchmark, {}).get("figures", ())}
    ours = rows.get(pair.key, {}).get("Tidewheel")
    theirs = rows.get(pair.peer_key or pair.key, {}).get("Tidewheel" if pair.peer_key else pair.peer)
    if not (ours and theirs):
        raise SystemExit(f"The results lack {pair.key}. Run the benchmark {pair.benchmark}.")
    return ours, theirs


def draw(benchmarks, pairs=PAIRS):
    height = _ROW * len(pairs) + 44
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="13" fill="#212529">',
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="{_LEFT}" y="22" fill="#6c757d">Shorter is better</text>',
    ]
    for number, pair in enumerate(pairs):
        top, both = 34 + number * _ROW, values(pair, benchmarks)
        parts.append(f'<text x="{_LEFT - 12}" y="{top + 22}" text-anchor="end">{pair.title}</text>')
        for y, name, value, colour in (
            (top, "Tidewheel", both[0], _OURS),
            (top + 18, pair.peer, both[1], _THEIRS),
        ):
            length = round(_LONGEST * value / max(both))
            parts.append(f'<rect x="{_LEFT}" y="{y}" width="{length}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + length + 6}" y="{y + 13}">{name} {rounded(value)} {pair.unit}</text>')
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    results = [json.loads(Path(name).read_text())["benchmarks"] for name in sys.argv[1:]]
    print(draw({name: figures for each in results for name, figures in each.items()}))
