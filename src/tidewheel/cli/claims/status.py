"""`tidewheel status`: pools, claims and subjects at a glance."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from tidewheel.claims.options import ClaimLocation
from tidewheel.cli.claims.options import exit_codes, location_of, location_options
from tidewheel.cli.flags import KubectlCommand

if TYPE_CHECKING:
    from tidewheel.cli.claims.tables import Section

# Times count down, and things become overdue, without any event. A redraw makes no request.
_TICK, _REST = 1.0, 0.1


@click.command(cls=KubectlCommand, epilog="Exit codes: 0 shown, even if something is stuck; 2 usage or access.")
@click.option("-A", "--all-namespaces/--no-all-namespaces", help="Show the claims of every namespace.")
@click.option("-w", "--watch", is_flag=True, help="Keep it current: redraw a terminal, or else print each change.")
@location_options
def status(all_namespaces: bool, watch: bool, **flags: Any) -> None:
    """Show pools, claims, subjects, and what is stuck.

    It shows the claims of one namespace, and the pools and subjects of all, as far as you may list them.
    """
    import asyncio

    with exit_codes():
        asyncio.run(_status(location_of(flags), all_namespaces, watch))


async def _status(location: ClaimLocation, all_namespaces: bool, watch: bool) -> None:
    import asyncio

    from tidewheel.claims.connection import connect
    from tidewheel.claims.overview import keep_current, list_overview
    from tidewheel.cli.claims.report import report
    from tidewheel.cli.claims.tables import as_lines
    from tidewheel.client.clock import Clock, wait_for_event

    async with connect(location) as cluster:
        listings = await list_overview(cluster, all_namespaces=all_namespaces)
        if not watch:
            _print(as_lines(report(listings, cluster.now())))
            return
        changed = asyncio.Event()
        watches = asyncio.gather(*(keep_current(cluster, listing, changed.set) for listing in listings))
        try:
            with _screen() as show:
                while not watches.done():
                    show(report(listings, cluster.now()))
                    await asyncio.sleep(_REST)
                    await wait_for_event(changed, Clock(), _TICK - _REST)
            watches.result()
        finally:
            watches.cancel()
            await asyncio.gather(watches, return_exceptions=True)


def _print(lines: Iterable[str]) -> None:
    """Print in UTF-8, as kubectl does. On Windows, a pipe's own encoding lacks most characters."""
    click.echo("".join(f"{line}\n" for line in lines).encode(), nl=False)


@contextmanager
def _screen() -> Iterator[Callable[[list["Section"]], None]]:
    """A function that shows a report: by redrawing a terminal, or else as tables and then a line for each change."""
    from tidewheel.cli.claims.tables import as_lines, changes, fit_to_screen

    last: list[Section] | None = None

    def append(sections: list["Section"]) -> None:
        nonlocal last
        _print(as_lines(sections) if last is None else changes(last, sections))
        last = sections

    def redraw(sections: list["Section"]) -> None:
        lines = fit_to_screen(sections, live.console.width, live.console.height - 1)
        live.update(Text("\n".join(lines)), refresh=True)

    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb" or os.environ.get("CI"):
        yield append
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        yield redraw
