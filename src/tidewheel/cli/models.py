"""`tidewheel models`: prints typed classes for the kinds in CRDs, in OpenAPI documents or in a cluster."""

import asyncio
from collections.abc import Sequence

import click

from tidewheel.generator.catalog import Catalog
from tidewheel.generator.modules import user_module
from tidewheel.readiness.targets.manifests import objects_in, read_documents

_FILE = click.Path(readable=False, allow_dash=True)
_EXAMPLES = """\b
Examples:
  tidewheel models cert-manager.crds.yaml > cert_manager.py
  tidewheel models --from-cluster gateway.networking.k8s.io/v1 > gateway.py
"""


@click.command(epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, type=_FILE, metavar="[FILE]...")
@click.option(
    "--from-cluster", "groups", multiple=True, metavar="GROUP[/VERSION]", help="Read this API group from the cluster."
)
@click.option("--kubeconfig", type=_FILE, help="By default, the files in KUBECONFIG, or ~/.kube/config.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
def models(paths: Sequence[str], groups: Sequence[str], kubeconfig: str | None, context: str | None) -> None:
    """Print typed classes for the kinds in CRDs or OpenAPI documents.

    FILE is YAML or JSON, a folder of them, or - for standard input. Objects of other kinds are passed over.
    """
    if not paths and not groups:
        raise click.UsageError("Name the files that have the CRDs, or an API group with --from-cluster.")
    catalog = Catalog()
    for found in read_documents(paths, refuse_kustomizations=False):
        for location, document in objects_in(*found):
            catalog.add(location, document)
    if groups:
        asyncio.run(_read_cluster(catalog, groups, kubeconfig, context))
    source = user_module(catalog)
    for note in catalog.notes:
        click.echo(f"Note: {note}", err=True)
    # Python reads source as UTF-8, whatever the terminal's encoding is.
    click.echo(source.encode(), nl=False)


async def _read_cluster(catalog: Catalog, groups: Sequence[str], kubeconfig: str | None, context: str | None) -> None:
    from tidewheel.client.api import RestClient
    from tidewheel.client.auth.loading import load_credentials
    from tidewheel.generator.cluster import add_from_cluster

    async with RestClient(load_credentials(kubeconfig, context)) as client:
        await add_from_cluster(catalog, client, groups)
