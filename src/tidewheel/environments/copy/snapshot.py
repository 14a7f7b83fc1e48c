"""Each copy's own record of its class, so that a later change of the class leaves a claimed copy as it is."""

import base64
from typing import NamedTuple

import tidewheel as tw
from tidewheel.environments.copy.children import SECRET, manifest
from tidewheel.environments.kinds import (
    INVALID_CLASS,
    SLEEP_PARAMETER,
    ClassSpec,
    Environment,
    EnvironmentClass,
    condition_of,
    revision_of,
)
from tidewheel.helpers import Json, decode_json, encode_json


class Snapshot(NamedTuple):
    """The class as it was when the copy was made."""

    spec: ClassSpec
    revision: str
    salt: str
    """A random text that no claimant can read."""


def values_of(environment: Environment) -> Json:
    """The values that the claim has given the class's own parameters."""
    return {name: value for name, value in environment.spec.parameters.items() if name != SLEEP_PARAMETER}


async def snapshot_of(environment: Environment, ctx: tw.Context, home: str) -> Snapshot:
    """Return the stored snapshot. Take one if there is none, or if the claim sets a parameter that it lacks."""
    wanted, stored = values_of(environment).keys(), stored_snapshot(environment, ctx, home)
    if stored is not None and wanted <= stored.spec.parameters.keys():
        await ctx.ensure(manifest(SECRET, _secret_name(environment), home))
        return stored
    # The cache may be behind the class that the pool was last refreshed for.
    class_name = environment.spec.class_name
    if (found := await ctx.read(EnvironmentClass, class_name)) is None:
        raise tw.TerminalError(f"The EnvironmentClass {class_name} does not exist.", reason="ClassNotFound")
    if (revision := revision_of(found)) != found.status.revision:
        ready = condition_of(found, "Ready")
        if ready and (ready.reason, ready.observed_generation) == (INVALID_CLASS, found.metadata.generation):
            raise tw.TerminalError(f"The class {class_name} is not valid. {ready.message}", reason=INVALID_CLASS)
        raise tw.Pending(f"The class {class_name} has changed, and is being checked.", retry_after=1)
    if unknown := sorted(wanted - found.spec.parameters.keys()):
        raise tw.TerminalError(f"The class {class_name} has no parameter {unknown[0]}.", reason="UnknownParameter")
    content = {"class": encode_json(EnvironmentClass(class_name, found.spec).to_body()), "revision": revision.encode()}
    data = {key: base64.b64encode(value).decode() for key, value in content.items()}
    return _decode(await ctx.apply(manifest(SECRET, _secret_name(environment), home, data=data)))


def stored_snapshot(environment: Environment, ctx: tw.Context, home: str) -> Snapshot | None:
    """Return the snapshot, if one has been taken."""
    secret = ctx.get(SECRET, _secret_name(environment), namespace=home)
    return None if secret is None else _decode(secret)


def _secret_name(environment: Environment) -> str:
    return f"{environment.metadata.name}-class"


def _decode(secret: Json) -> Snapshot:
    content = {key: base64.b64decode(value) for key, value in secret["data"].items()}
    spec = EnvironmentClass.from_body(decode_json(content["class"])).spec
    return Snapshot(spec, content["revision"].decode(), secret["metadata"]["uid"])
