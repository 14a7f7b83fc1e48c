"""`tidewheel run`: Kopf's `run`, and a throwaway cluster to run against."""

import gc
from contextlib import ExitStack
from typing import Any

import click

from tidewheel.cli.webhooks import take_webhook_options, webhook_options
from tidewheel.kopf import cli as kopf_cli
from tidewheel.reconcilers._registry import current_registry
from tidewheel.runtime.engine import Companion, Engine


@click.command(
    params=list(kopf_cli.run.params), help=kopf_cli.run.help, context_settings={"auto_envvar_prefix": "KOPF_RUN"}
)
@click.option(
    "--local", is_flag=True, allow_from_autoenv=False, help="Run against a throwaway cluster on this machine."
)
@webhook_options
@click.pass_context
def run(ctx: click.Context, /, local: bool, **options: Any) -> None:
    # Each event decodes into hundreds of short-lived containers. At the default of 700 the collector would run for
    # every few objects, and now and then walk all that has been imported.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)
    hooks = take_webhook_options(options, local)
    with ExitStack() as stack:
        if local:
            from tidewheel.local import Cluster, isolate

            cluster = stack.enter_context(Cluster())
            # Before the operator is imported, since some clients read their configuration then.
            isolate(cluster)
            click.echo(f"A throwaway cluster is ready. To reach it: export KUBECONFIG={cluster.kubeconfig}", err=True)
            options["clusterwide"] = options["clusterwide"] or not options["namespaces"]
        ctx.obj = kopf_cli.CLIControls(_companions=[hooks, _reconcilers])
        ctx.invoke(kopf_cli.run, **options)


def _reconcilers(engine: Engine) -> Companion | None:
    """An operator that declares nothing typed does not pay for importing any of it."""
    if not current_registry().declarations:
        return None
    from tidewheel.reconcilers._serving import Reconcilers

    return Reconcilers(engine, current_registry())
