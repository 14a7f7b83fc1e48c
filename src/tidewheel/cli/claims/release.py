"""`tidewheel release`: deletes claims, and waits until the operator has let go of them."""

from typing import TYPE_CHECKING, Any

import click

from tidewheel.claims.options import ClaimLocation, to_seconds
from tidewheel.claims.types import ClaimTimeout
from tidewheel.cli.claims.options import exit_codes, location_of, location_options, parse_claim
from tidewheel.cli.flags import KubectlCommand, parsed_by
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.times import format_duration

if TYPE_CHECKING:
    from tidewheel.claims.connection import ClaimClient

_RETRY_SECONDS = 15.0

_EXAMPLES = """\b
Examples:
  tidewheel release postgres-x7k2m9qd
  tidewheel release team-a/postgres-x7k2m9qd --timeout 0

Exit codes: 0 released or gone already, 2 usage or access, 3 timeout.
"""


def _timeout(text: str) -> float:
    if (seconds := 0.0 if text == "0" else to_seconds(text)) < 0:
        raise TidewheelError("it cannot be negative.")
    return seconds


@click.command(cls=KubectlCommand, epilog=_EXAMPLES)
@click.argument("names", nargs=-1, metavar="[[NAMESPACE/]NAME]...")
@click.option(
    "--timeout",
    default="30s",
    metavar="DURATION",
    callback=parsed_by(_timeout),
    help="How long to wait for the claims to go (30s). 0 does not wait.",
)
@location_options
def release(names: tuple[str, ...], timeout: float, **flags: Any) -> None:
    """Release claims, so that their environments are deleted.

    With no name, it releases the claim in TIDEWHEEL_CLAIM, which `tidewheel claim -o env` and `tidewheel env` set.
    """
    with exit_codes():
        location = location_of(flags)
        claims = [parse_claim(name, location) for name in dict.fromkeys(names) or [None]]
        import asyncio

        asyncio.run(_release(location, claims, timeout))


async def _release(location: ClaimLocation, names: list[tuple[str, str | None]], timeout: float) -> None:
    import asyncio

    from tidewheel.claims.access import prune_kubeconfigs
    from tidewheel.claims.connection import ClaimClient, connect

    async with connect(location) as cluster:
        claims = await cluster.claims()
        clients = [ClaimClient(cluster, claims, name, namespace or cluster.namespace) for name, namespace in names]
        pending = [client for client in clients if await _delete(client) and timeout]
        await prune_kubeconfigs(clients[0])
        gone = await asyncio.gather(*(client.is_gone_within(timeout) for client in pending))
    if left := [client.name for client, is_gone in zip(pending, gone, strict=True) if not is_gone]:
        text = f"Deleted, but still there after {format_duration(timeout)}: {', '.join(left)}."
        raise ClaimTimeout(f"{text} The environment goes once the pools operator has seen that. Is it running?")


async def _delete(client: "ClaimClient") -> bool:
    """Delete one claim and its kubeconfig, and return whether finalizers are keeping the claim."""
    from tidewheel.claims.kubeconfigs import remove_kubeconfig

    if await client.find(_RETRY_SECONDS) is None:
        click.echo(f"There is no claim {client.name} in the namespace {client.namespace}.", err=True)
        return False
    has_finalizers = await client.delete(_RETRY_SECONDS)
    remove_kubeconfig(client.uid)
    click.echo(f"{client.name} released")
    return has_finalizers
