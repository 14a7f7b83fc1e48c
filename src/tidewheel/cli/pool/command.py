"""The flags of `tidewheel pool`. The environments operator's code is imported only when a subcommand runs."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

import click

from tidewheel.cli.claims.options import exit_codes
from tidewheel.cli.flags import KubectlCommand, cluster_options, parsed_by
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.times import parse_interval

_FILE = click.Path(readable=False, allow_dash=True)
_EXAMPLES = """\b
Examples:
  tidewheel pool create shop --helm ./chart --values ci.yaml --size 3
  tidewheel pool create shop --helm ./chart --parameter tag=image.tag \\
      --export PGHOST=service/shop-db --export PGPASSWORD=secret/shop-db:password
  tidewheel pool create shop -k overlays/ci --dry-run -o yaml

\b
Exit codes: 0 the pool is full, 1 a copy failed, 2 bad input or no access,
3 the operator did not answer or finish in time.
"""


def _pairs(texts: Iterable[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not name or not value:
            raise TidewheelError(f"{text!r} needs a name, '=' and a value.")
        if pairs.setdefault(name, value) != value:
            raise TidewheelError(f"{name} is given twice.")
    return pairs


def _pair_option(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, name, multiple=True, metavar=metavar, callback=parsed_by(_pairs), help=text)


def _span_option(flag: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, metavar="DURATION", callback=parsed_by(parse_interval), help=text)


@click.group()
def pool() -> None:
    """Keep ready copies of a chart or of manifests, for `tidewheel claim`."""


@pool.command(cls=KubectlCommand, epilog=_EXAMPLES)
@click.argument("name")
@click.option("-f", "--filename", "files", multiple=True, type=_FILE, help="A manifest, a folder of them, or -.")
@click.option("-k", "--kustomize", type=_FILE, help="A folder for kubectl kustomize.")
@click.option("--helm", "chart", type=_FILE, metavar="CHART", help="A chart's folder, archive, URL or REPOSITORY/NAME.")
@click.option("--version", metavar="VERSION", help="Of a chart that is fetched. By default, the latest.")
@click.option("--values", multiple=True, type=_FILE, help="A values file for the chart.")
@click.option("--size", type=click.IntRange(0), default=1, metavar="N", help="How many spares to keep ready (1).")
@_pair_option(
    "--parameter",
    "parameters",
    "NAME[:TYPE]=TARGET",
    "Let claims set a chart's value, such as tag=image.tag; or in manifests KIND/NAME:PATH or image:REPOSITORY.",
)
@_pair_option("--export", "outputs", "NAME=SOURCE", "Give claims a variable: secret/NAME:KEY or service/NAME[:PORT].")
@click.option("--max-per-namespace", type=click.IntRange(1), metavar="N", help="How many copies a namespace may hold.")
@click.option("--max-total", type=click.IntRange(1), metavar="N", help="How many copies may be claimed at once.")
@_span_option("--lifespan", "How long a claim lasts if it asks for no end.")
@_span_option("--max-lifespan", "How long a claim may last.")
@_span_option("--sleep-after", "Scale a claimed copy to zero this long after it was claimed or woken.")
@click.option("--sleep-at", metavar="CRON", help="When claimed copies go to sleep, such as '0 19 * * *'.")
@click.option("--wake-at", metavar="CRON", help="When they wake.")
@click.option("--time-zone", metavar="ZONE", help="Of those schedules (UTC).")
@_pair_option("--quota", "quota", "RESOURCE=AMOUNT", "A hard limit for each copy, such as pods=20.")
@click.option("--isolate", is_flag=True, help="Let only a copy's own pods, and its claim's namespace, reach it.")
@click.option("--network-policy", type=_FILE, help="A NetworkPolicy for each copy.")
@click.option("--allow-cluster-scoped", multiple=True, metavar="KIND", help="A cluster-scoped kind that it may have.")
@click.option("--pod-security", type=click.Choice(["privileged", "baseline", "restricted"]), default="baseline")
@click.option("--claimant-role", default="edit", metavar="NAME", help="A claimant's ClusterRole in the copy (edit).")
@_span_option("--timeout", "How long each hook may run, and a copy may then take to become ready (5m).")
@click.option("--wait/--no-wait", default=True, help="Wait until the spares are ready (the default).")
@click.option("--dry-run", is_flag=True, help="Check the class without a cluster, and make nothing.")
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), help="Print the class.")
@cluster_options
def create(name: str, **flags: Any) -> None:
    """Make or update a pool of a chart, a kustomization or manifests.

    Each copy is installed in a namespace of its own. The flags describe the whole pool, so one that a later call leaves
    out goes back to its default. Spares are then replaced one by one, and claimed copies stay as they are.
    """
    if sum(map(bool, (flags["files"], flags["kustomize"], flags["chart"]))) != 1:
        raise click.UsageError("Give exactly one of -f, -k and --helm.")
    if not flags["chart"] and (flags["values"] or flags["version"]):
        raise click.UsageError("--values and --version need --helm.")
    from tidewheel.cli.pool.requests import create_pool

    with exit_codes():
        asyncio.run(create_pool(name, flags))


@pool.command("list", cls=KubectlCommand)
@cluster_options
def list_(**flags: Any) -> None:
    """Show each pool's spare and claimed copies, and what is wrong with it."""
    from tidewheel.cli.pool.requests import list_pools

    with exit_codes():
        asyncio.run(list_pools(flags))


@pool.command(cls=KubectlCommand)
@click.argument("name")
@cluster_options
def delete(name: str, **flags: Any) -> None:
    """Delete a pool and its spares. Claimed copies stay until they are released."""
    from tidewheel.cli.pool.requests import delete_pool

    with exit_codes():
        asyncio.run(delete_pool(name, flags))
