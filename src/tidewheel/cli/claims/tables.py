"""The tables of `tidewheel status`, and their text. No I/O."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from tidewheel.helpers import format_interval
from tidewheel.readiness.verdicts.verdict import one_line

NONE = "-"
"""A cell that has no value."""


class Problem(NamedTuple):
    """Why an object needs someone's attention."""

    reason: str
    message: str

    def __str__(self) -> str:
        return one_line(f"{self.reason}: {self.message}")


class Row(NamedTuple):
    """One object in a table."""

    name: str
    cells: tuple[str, ...]
    countdown: str | None = None
    """The last column, whose changes are not logged."""
    stuck: Problem | None = None
    waiting: str | None = None
    """Why it has not been ready for a while, though nothing is known to be wrong."""


class Section(NamedTuple):
    """One table."""

    title: str
    noun: str
    columns: tuple[str, ...]
    rows: list[Row]
    hidden: str | None
    """What the user may not list: all of them, or those in other namespaces."""
    last_error: str | None
    is_optional: bool = False
    """Whether it is left out while it has no rows. With no `columns`, it only adds to what is stuck."""


def short_span(span: timedelta) -> str:
    """The span in its two largest units."""
    unit = timedelta(seconds=3600 if span.days else 60 if span >= timedelta(hours=1) else 1)
    return format_interval(span // unit * unit)


def as_lines(sections: Sequence[Section], max_rows: int | None = None) -> list[str]:
    """The tables as text, followed by what is waiting or stuck."""
    lines: list[str] = []
    for section in sections:
        if not section.columns or (section.is_optional and not section.rows):
            continue
        note = f" You may not list {section.hidden}." if section.hidden else ""
        if not section.rows:
            lines += [f"{section.title}:{'' if section.hidden == 'them' else ' none.'}{note}", ""]
            continue
        cells = [(row.name, *row.cells, *filter(None, [row.countdown])) for row in section.rows]
        table = [section.columns, *cells[:max_rows]]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines.append(f"{section.title}:{note}")
        lines += ["  " + "  ".join(map(str.ljust, each, widths)).rstrip() for each in table]
        lines += [*_more(len(cells), max_rows), ""]
    rows = [(f"{each.noun} {row.name}", row) for each in sections for row in each.rows]
    waiting = [f"  {name}: {row.waiting}" for name, row in rows if row.waiting]
    stuck = [f"  {name}: {row.stuck}" for name, row in rows if row.stuck]
    for title, notes in (("Waiting:", waiting), ("Stuck:", stuck)):
        if notes:
            lines += [title, *notes[:max_rows], *_more(len(notes), max_rows), ""]
    lines += [line for last_error in _errors(sections) for line in (f"Out of date: {last_error}", "")]
    return lines[:-1]


def fit_to_screen(sections: Sequence[Section], width: int, height: int) -> list[str]:
    """The lines for a terminal. Tables are cut short, so that the last lines, which say what is stuck, stay."""
    for most in range(max(height, 1), 0, -1):
        if len(lines := as_lines(sections, most)) <= height or most == 1:
            lines = [part for line in lines for part in textwrap.wrap(line, width, subsequent_indent="    ") or [""]]
            if len(lines) <= height:
                break
    return lines


def _more(count: int, most: int | None) -> list[str]:
    return [f"  ... and {count - most} more"] if most is not None and count > most else []


def _errors(sections: Sequence[Section]) -> list[str]:
    return [one_line(each.last_error) for each in sections if each.last_error][:1]


def changes(before: Sequence[Section], after: Sequence[Section]) -> Iterator[str]:
    """A line for each difference between two reports."""
    for old, new in zip(before, after, strict=True):
        known = {row.name: row for row in old.rows}
        for row in new.rows:
            was = known.pop(row.name, None)
            if new.columns and (was is None or was.cells != row.cells):
                fields = zip(new.columns[1:], (*row.cells, row.countdown or NONE), strict=False)
                yield f"{new.noun} {row.name}: {', '.join(f'{name.lower()} {x}' for name, x in fields if x != NONE)}"
            if row.stuck and (was is None or was.stuck is None or was.stuck.reason != row.stuck.reason):
                yield f"{new.noun} {row.name} is stuck: {row.stuck}"
        if not new.is_optional:
            yield from (f"{new.noun} {name} is {'gone' if new.columns else 'no longer stuck'}" for name in known)
    if bool(errors := _errors(after)) != bool(_errors(before)):
        yield f"Out of date: {errors[0]}" if errors else "Up to date again."
