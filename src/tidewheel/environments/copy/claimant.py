"""What a claimant is given: a token for the copy's namespace, and the class's outputs."""

import asyncio
import base64
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

import tidewheel as tw
from tidewheel.environments.copy.children import CLAIMANT, SECRET, manifest
from tidewheel.environments.kinds import ClaimantSecret, ClassSpec, Environment, EnvironmentStatus, digest
from tidewheel.environments.source.outputs import parse_output
from tidewheel.helpers import Json

SERVICE = "v1/Service"
# No output can have this name, since a name begins with a letter.
_TOKEN = "_token"
# The token ends with its account. This only has to outlast a claim, and a server may grant less.
_TOKEN_LIFETIME = timedelta(days=365)


class Outputs(NamedTuple):
    """The values of a class's outputs in one copy."""

    addresses: dict[str, str]
    secret_data: dict[str, str]
    """In base64."""
    missing: list[str]
    """A sentence for each output that the copy lacks."""


async def read_outputs(ctx: tw.Context, outputs: Mapping[str, str], namespace: str) -> Outputs:
    """Read the outputs from the API server."""
    parsed = {name: parse_output(name, text) for name, text in outputs.items()}
    sources = list({(each.kind, each.name) for each in parsed.values()})
    reads = (ctx.read(f"v1/{kind}", name, namespace=namespace) for kind, name in sources)
    bodies, found = dict(zip(sources, await asyncio.gather(*reads), strict=True)), Outputs({}, {}, [])
    for name, output in parsed.items():
        if (body := bodies[output.kind, output.name]) is None or not output.is_in(body):
            found.missing.append(f"The output {name} is {output}, which does not exist.")
        elif output.kind == "Secret":
            found.secret_data[name] = body["data"][output.part]
        else:
            found.addresses[name] = _host(output.name, namespace) + (f":{output.port_of(body)}" if output.part else "")
    return found


async def give_access(
    ctx: tw.Context, environment: Environment, spec: ClassSpec, account: Json, status: EnvironmentStatus
) -> None:
    """Keep a Secret with the token and the outputs in the claim's namespace, and set the status's summary.

    A Secret with new values has a new name, so that pools, which copy it for some claimants, see the change.
    """
    name, namespace, stored = environment.metadata.name, environment.spec.claim_namespace, status.claimant_secret
    inputs = digest([namespace, account["metadata"]["uid"], status.started_parameters])
    is_current = stored is not None and stored.inputs == inputs and ctx.now() < stored.renew_at
    if stored is None or not is_current or ctx.get(SECRET, stored.name, namespace=namespace) is None:
        token, outputs = await asyncio.gather(
            ctx.client.create_token(CLAIMANT, namespace=name, expires_in=_TOKEN_LIFETIME),
            read_outputs(ctx, spec.outputs, name),
        )
        data = {**outputs.secret_data, _TOKEN: base64.b64encode(token.value.encode()).decode()}
        renew_at = (ctx.now() + (token.expires - ctx.now()) / 2).replace(microsecond=0)
        stored = ClaimantSecret(f"{name}-{digest(data)[:8]}", inputs, renew_at)
        await ctx.ensure(manifest(SECRET, stored.name, namespace, data=data, immutable=True), prune=True)
        references = {key: {"secretKeyRef": {"name": stored.name, "key": key}} for key in data}
        services = {each.name: _host(each.name, name) for each in status.objects if each.full_kind == SERVICE}
        kubeconfig = {"namespace": name, "token": references.pop(_TOKEN)}
        built_in = {"namespace": name, "services": services, "kubeconfig": kubeconfig}
        status.claimant_secret, status.summary = stored, {**outputs.addresses, **references, **built_in}
    else:
        await ctx.ensure(manifest(SECRET, stored.name, namespace), prune=True)
    ctx.requeue_at(stored.renew_at)


def _host(service: str, namespace: str) -> str:
    return f"{service}.{namespace}.svc"
