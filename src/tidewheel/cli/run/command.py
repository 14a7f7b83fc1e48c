"""`tidewheel run`: runs an operator's files and modules under a manager. It takes all the flags of `kopf run`."""

import asyncio
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from tidewheel.cli.flags import parsed_by
from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.manager import WEBHOOK_TARGETS, add_declarations, has_kopf_handlers, parse_address
from tidewheel.objects.errors import TidewheelError, needs_posix
from tidewheel.registry import current_registry
from tidewheel.runtime import flags
from tidewheel.runtime.election.config import MOST_SHARDS, ElectionConfig
from tidewheel.runtime.event_loop import tune_garbage_collector
from tidewheel.runtime.loader import alias_kopf, load
from tidewheel.runtime.manager import ControllerManager, warn_of_no_scope

_EXAMPLES = """\b
Examples:
  tidewheel run -A handlers.py
  tidewheel run --local --reload handlers.py
  tidewheel run -A -m tidewheel.pools --leader-elect pools --metrics :8080

Without --local, it uses the pod's service account, or else the current context of KUBECONFIG or ~/.kube/config.
"""

# An option that no KOPF_RUN_* variable can set.
_own_option = partial(click.option, allow_from_autoenv=False)


@click.command(epilog=_EXAMPLES, context_settings={"auto_envvar_prefix": "KOPF_RUN"})
@flags.run_options
@_own_option("--local", is_flag=True, help="Run against a throwaway cluster on this machine.")
@_own_option("--reload", is_flag=True, help="Restart when a source file is saved.")
@_own_option(
    "--metrics",
    metavar="HOST:PORT",
    callback=parsed_by(parse_address),
    help="Serve /metrics, /healthz and /readyz here.",
)
@click.option(
    "--leader-elect",
    metavar="[NAMESPACE/]NAME",
    help="Share the work with other replicas, through the Leases of this name.",
)
@click.option(
    "--shards",
    type=click.IntRange(1, MOST_SHARDS),
    metavar="N",
    help="Divide the objects into so many shards, and spread those over the replicas. Default: 1.",
)
@click.option(
    "--lease-duration",
    type=click.IntRange(2, 3600),
    metavar="SECONDS",
    help=f"How long a dead replica's work waits. Default: {ElectionConfig.duration}.",
)
@_own_option(
    "--webhooks", metavar="ADDRESS", help=f"How the API server reaches typed hooks and conversions: {WEBHOOK_TARGETS}."
)
@_own_option(
    "--webhooks-listen", metavar="[HOST]:PORT", help="Where typed hooks listen, if not where --webhooks implies."
)
@_own_option(
    "--webhooks-certificates",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Serve this folder's tls.crt and tls.key, trusted by ca.crt.",
)
@click.pass_context
def run(ctx: click.Context, /, local: bool, reload: bool, metrics: tuple[str, int] | None, **options: Any) -> None:
    """Run the operator that these files and modules declare."""
    tune_garbage_collector()
    flags.normalize(options)
    webhooks = options["webhooks"] or ("local" if local else None)
    if webhooks is None and (options["webhooks_listen"] or options["webhooks_certificates"]):
        raise click.UsageError("--webhooks-listen and --webhooks-certificates need --webhooks.")
    manager = ControllerManager(
        namespaces=options["namespaces"], election=_election(options), liveness=options["liveness_endpoint"]
    )
    is_child = False
    if reload:
        needs_posix("--reload")
        from tidewheel.cli.run import reloading

        is_child = reloading.join_parent()
    is_parent = reload and not is_child
    with ExitStack() as stack:
        if metrics is not None and not is_parent:
            # Before the operator is imported, so that a slow import does not fail the kubelet's probe.
            manager.serve_metrics(*metrics)
        if local and not is_child:
            _start_local_cluster(stack)
        if is_parent:
            ctx.exit(reloading.supervise(options["paths"]))
        # The path is read now, since the operator's code may change the variable.
        kubeconfig = os.environ["KUBECONFIG"] if local else None
        flags.apply_logging(options)
        alias_kopf()
        load(options["paths"], options["modules"])
        if kubeconfig is not None and current_registry().declarations:
            _install_crds(kubeconfig)
        if not (local or options["clusterwide"] or options["namespaces"]) and _needs_scope():
            warn_of_no_scope()
        passed_on = ("webhooks_listen", "webhooks_certificates", "standalone", "peering_name", "priority")
        add_declarations(manager, current_registry(), webhooks=webhooks, **{name: options[name] for name in passed_on})
        tune_garbage_collector()  # Again, for all that has just been imported.
        manager.run_blocking(options["loop"])


def _election(options: dict[str, Any]) -> ElectionConfig | None:
    name, shards, duration = options["leader_elect"], options["shards"], options["lease_duration"]
    if name is None:
        if shards or duration:
            raise click.UsageError(f"{'--shards' if shards else '--lease-duration'} needs --leader-elect NAME.")
        return None
    if options["peering_name"] or options["priority"] is not None:
        raise click.UsageError("--leader-elect takes the place of peering. Leave out --peering, --priority and --dev.")
    try:
        return ElectionConfig.parse(name, shards or 1, duration or ElectionConfig.duration)
    except TidewheelError as error:
        raise click.BadParameter(str(error), param_hint="--leader-elect") from None


def _needs_scope() -> bool:
    """False if the code names a namespace for all that it watches, so that -n and -A would change nothing."""
    if has_kopf_handlers() or not current_registry().declarations:
        return True
    from tidewheel.reconcilers.runnables import needs_scope

    return needs_scope(current_registry())


def _start_local_cluster(stack: ExitStack) -> None:
    from tidewheel.local import Cluster, isolate

    cluster = stack.enter_context(Cluster())
    # Before the operator is imported, since some clients read their configuration then.
    isolate(cluster)
    click.echo(f"A throwaway cluster is ready. To reach it: export KUBECONFIG={cluster.kubeconfig}", err=True)


def _install_crds(kubeconfig: str) -> None:
    from tidewheel.local import install_crds
    from tidewheel.manifests.crds import crds_of

    async def install() -> None:
        async with RestClient(load_credentials(kubeconfig)) as client:
            await install_crds(client, crds)

    if crds := crds_of(current_registry()):
        asyncio.run(install())
        click.echo(f"Installed the CRDs {', '.join(crd['metadata']['name'] for crd in crds)}.", err=True)
