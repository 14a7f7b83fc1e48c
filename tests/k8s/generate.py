"""Writes the modules of `tidewheel.k8s` from a local cluster's OpenAPI documents. `make k8s` runs this file."""

import asyncio
from pathlib import Path

import tidewheel.k8s
from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.generator.catalog import Catalog
from tidewheel.generator.cluster import add_from_cluster
from tidewheel.generator.modules import builtin_files
from tidewheel.local import Cluster
from tidewheel.objects.codec import decode_json

PACKAGE = Path(tidewheel.k8s.__file__).parent


async def wanted_files(kubeconfig, groups=None):
    """Return the package's files as the cluster describes the groups. A cluster with no CRDs needs none named."""
    catalog = Catalog()
    async with RestClient(load_credentials(str(kubeconfig))) as client:
        await add_from_cluster(catalog, client, groups)
        version = decode_json(await client.request("GET", "/version"))
    return builtin_files(catalog, f"{version['major']}.{version['minor']}")


if __name__ == "__main__":
    with Cluster() as cluster:
        files = asyncio.run(wanted_files(cluster.kubeconfig))
    for old in PACKAGE.glob("*/*.py"):
        old.unlink()
    for name, source in files.items():
        (PACKAGE / name).parent.mkdir(exist_ok=True)
        (PACKAGE / name).write_text(source, encoding="utf-8")
