"""Turns a claim's summary into the means to use its environment: variables, and a kubeconfig that goes with it."""

import asyncio
import os
from contextlib import suppress
from dataclasses import replace

from tidewheel.claims import kubeconfigs
from tidewheel.claims.connection import ClaimClient
from tidewheel.claims.options import CLAIM_VARIABLE, ClaimLocation
from tidewheel.claims.summary import credentials_of, has_credentials, variables_of
from tidewheel.claims.types import Environment
from tidewheel.claims.watch import ClaimWatch
from tidewheel.client.auth.proxies import shareable_proxy
from tidewheel.client.auth.token_kubeconfig import token_kubeconfig
from tidewheel.client.errors import RequestError
from tidewheel.client.watch import list_objects
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.resources import Scope
from tidewheel.readiness.verdicts.verdict import one_line

_PRUNE_TIMEOUT = 2.0
_NO_PROXY_LOGIN = (
    "The environment's kubeconfig lacks the user and password of your proxy. "
    "To pass them on, put the proxy's URL in HTTPS_PROXY."
)


async def open_environment(watch: ClaimWatch, summary: Json) -> Environment:
    """Return the environment of a resolved summary, and write its kubeconfig if it has credentials."""
    client, path = watch.client, None
    variables, warnings = variables_of(summary)
    for warning in warnings:
        watch.listener.renamed(one_line(warning))
    variables[CLAIM_VARIABLE] = f"{client.namespace}/{client.name}"
    if has_credentials(summary):
        endpoint = (await client.cluster.client.source.get()).endpoint
        if endpoint.proxy and (proxy := shareable_proxy(endpoint.proxy, os.environ)) != endpoint.proxy:
            endpoint = replace(endpoint, proxy=proxy)
            watch.listener.warn(_NO_PROXY_LOGIN)
        installation = kubeconfigs.installation_digest(endpoint.server, client.claims.group)
        key = kubeconfigs.ClaimKey(installation, client.namespace, watch.claim["metadata"]["uid"])
        path = kubeconfigs.write_kubeconfig(key, token_kubeconfig(endpoint, *credentials_of(summary)))
        variables["KUBECONFIG"] = str(path)
    if kubeconfigs.OWN_KUBECONFIG in os.environ:
        # An earlier `tidewheel env` exported it for the shell, and a command must not inherit it.
        variables[kubeconfigs.OWN_KUBECONFIG] = ""
    return Environment(client.name, client.namespace, summary, variables, path, lambda: watch.lost)


async def prune_kubeconfigs(client: ClaimClient) -> None:
    """Remove the files of claims that have gone. This makes a request only if other claims than this one have files."""
    # The files are found first, so each one's claim is older than the list that is to show it.
    files = {path: key for path, key in kubeconfigs.stored_kubeconfigs().items() if key.uid != client.uid}
    if not files:
        return
    rest, live = client.cluster.client, dict[tuple[str, str], set[str]]()

    async def list_uids(installation: str, namespace: str) -> None:
        with suppress(RequestError):
            listed = await list_objects(rest, client.claims, Scope(namespace, metadata_only=True))
            live[installation, namespace] = {each.uid for each in listed.records if not each.deleting}

    with suppress(TidewheelError, TimeoutError):
        async with asyncio.timeout(_PRUNE_TIMEOUT):
            ours = kubeconfigs.installation_digest((await rest.source.get()).endpoint.server, client.claims.group)
            namespaces = {key.namespace for key in files.values() if key.installation == ours}
            await asyncio.gather(*(list_uids(ours, namespace) for namespace in namespaces))
    for path, key in files.items():
        uids = live.get((key.installation, key.namespace))
        kubeconfigs.prune_kubeconfig(path, is_needed=None if uids is None else key.uid in uids)


def how_to_get_in(claim: str, location: ClaimLocation) -> str:
    """The line that tells a user how to use a claim from a shell."""
    return f'To get in: eval "$({location.command("env", claim)})"'
