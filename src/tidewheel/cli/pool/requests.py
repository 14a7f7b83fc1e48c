"""What the subcommands of `tidewheel pool` ask of the cluster, and what they print."""

import asyncio
import json
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import click

import tidewheel as tw
from tidewheel.claims.kubeconfigs import claimant_credentials
from tidewheel.cli.claims.options import FAILED, TIMED_OUT, location_of
from tidewheel.cli.pool.classes import class_from
from tidewheel.cli.yaml_output import as_yaml
from tidewheel.client.public.backend import StandaloneBackend
from tidewheel.client.public.client import client_for
from tidewheel.environments.copies import CopySummary
from tidewheel.environments.kinds import CLASS_LABEL, GROUP, Environment, EnvironmentClass, condition_of
from tidewheel.environments.source.checks import check_class
from tidewheel.environments.source.served import ServedKinds
from tidewheel.helpers import Json

# An operator that has not answered in this time is most likely not running.
_FIRST_ANSWER = 60.0
_HINT_AFTER = 10.0
_START_OPERATOR = "tidewheel run -A -m tidewheel.pools -m tidewheel.environments"
_NOT_INSTALLED = f"""Environments are not installed in this cluster. Install Tidewheel's chart, or to try them, run:
  tidewheel crds -m tidewheel.pools -m tidewheel.environments | kubectl apply --server-side -f -
  {_START_OPERATOR}"""


async def create_pool(name: str, flags: Mapping[str, Any]) -> None:
    """Check the class, apply it, and wait until its spares are ready."""
    wanted = await class_from(name, flags)
    body = wanted.to_body()
    body["spec"] = {key: value for key, value in body["spec"].items() if value not in ({}, [], None)}
    if flags["dry_run"]:
        await check_class(wanted, ServedKinds())
        _print(body, flags["output"])
        return _say(f"The pool {name} is valid, as far as can be told without a cluster. Nothing was made.")
    async with _connect(flags) as client:
        await check_class(wanted, await ServedKinds.read(client))
        before = await _find(client, name)
        if before is not None and before.metadata.deletion_timestamp:
            raise tw.TidewheelError(f"The pool {name} is being deleted. {_message_of(before)} Or choose another name.")
        generation = (await client.apply(body))["metadata"]["generation"]
        _print(body, flags["output"])
        change = "made" if before is None else "unchanged" if before.metadata.generation == generation else "updated"
        _say(f"The pool {name} is {change}.")
        if flags["wait"]:
            await _until_full(client, name, generation, 6 * wanted.spec.timeout.total_seconds())
            if wanted.spec.parameters:
                await _warn_of_regeneration(client, name)
            where = (word for key in ("kubeconfig", "context") if flags[key] for word in (f"--{key}", flags[key]))
            _say(f"It is ready. To use a copy: {shlex.join(['tidewheel', 'claim', name, *where])} -- COMMAND")
    return None


async def list_pools(flags: Mapping[str, Any]) -> None:
    """Print a row for each class, and then what is wrong."""
    async with _connect(flags) as client:
        classes, environments = await asyncio.gather(client.list(EnvironmentClass), client.list(Environment))
    rows, notes = [("NAME", "SOURCE", "SPARES", "CLAIMED", "STATE")], []
    copies: dict[str, list[CopySummary]] = {}
    for each in environments:
        copies.setdefault(each.spec.class_name, []).append(CopySummary.of(each))
    for found in classes:
        name, ready = found.metadata.name, condition_of(found, "Ready")
        present = [each for each in copies.get(name, ()) if not each.is_deleting]
        spares, claimed = (
            sum(each.is_ready and not each.is_claimed for each in present),
            sum(each.is_claimed for each in present),
        )
        is_current = ready is not None and ready.observed_generation == found.metadata.generation
        state = "Unanswered" if ready is None or not is_current else "Ready" if ready.status == "True" else ready.reason
        source = "chart" if found.spec.chart else "manifests"
        rows.append((name, source, f"{spares}/{found.spec.size}", str(claimed), state))
        notes += [f"{name}: {_message_of(found)}"] if state != "Ready" else []
    notes += [each.message for listed in copies.values() for each in listed if each.is_stuck]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if classes else ["There are no pools."]
    click.echo("\n".join([*lines, *[""] * bool(notes), *notes]))


async def delete_pool(name: str, flags: Mapping[str, Any]) -> None:
    """Delete the class, and wait until it has gone or waits only for claimed copies."""
    async with _connect(flags) as client:
        if (found := await _find(client, name)) is None:
            raise tw.TidewheelError(f"There is no pool {name}. `tidewheel pool list` shows those that there are.")
        try:
            # The watch begins first, since one that began after the class had gone would yield nothing.
            async for change in client.watch(EnvironmentClass, fields={"metadata.name": name}, timeout=_FIRST_ANSWER):
                ready = condition_of(change.object, "Ready")
                if not change.object.metadata.deletion_timestamp and change.type != "DELETED":
                    await client.delete(EnvironmentClass, name, uid=found.metadata.uid)
                elif change.type == "DELETED" or (ready is not None and ready.reason == "CopiesClaimed"):
                    break
        except TimeoutError:
            _fail(f"The pool {name} is marked for deletion, but the operator has not deleted it yet.", TIMED_OUT)
        held = (each.spec for each in await _copies(client, name) if each.spec.claim_name)
        if claims := ", ".join(sorted(f"{each.claim_namespace}/{each.claim_name}" for each in held)):
            _say(f"The pool {name} takes no new claims. It goes when these are released: {claims}")
        else:
            _say(f"The pool {name} is deleted.")


@asynccontextmanager
async def _connect(flags: Mapping[str, Any]) -> AsyncIterator[tw.Client]:
    # A shell may have the KUBECONFIG of a claimed copy, which reaches no class.
    login = partial(claimant_credentials, location_of(flags))
    async with client_for(StandaloneBackend(login, None, "tidewheel-pool")) as client:
        try:
            await client.request("GET", f"/apis/{GROUP}/v1")
        except tw.NotFound:
            raise tw.TidewheelError(_NOT_INSTALLED) from None
        yield client


async def _find(client: tw.Client, name: str) -> EnvironmentClass | None:
    found = await client.list(EnvironmentClass, fields={"metadata.name": name})
    return found[0] if found else None


async def _copies(client: tw.Client, name: str) -> list[Environment]:
    found = await client.list(Environment, labels={CLASS_LABEL: name})
    return [each for each in found if not each.metadata.deletion_timestamp]


async def _warn_of_regeneration(client: tw.Client, name: str) -> None:
    spares = (each for each in await _copies(client, name) if not each.spec.claim_name)
    if names := ", ".join(sorted({secret for each in spares for secret in each.status.regenerated_secrets})):
        _say(
            f"An upgrade of the chart would generate new values for the Secret {names}. So a claim that sets a "
            "parameter waits for a new installation, and cannot change it later. A chart avoids that with `lookup`."
        )


async def _until_full(client: tw.Client, name: str, generation: int, seconds: float) -> None:
    loop, said = asyncio.get_running_loop(), None
    hint = loop.call_later(_HINT_AFTER, _say, f"The operator has not answered yet. Is it running? {_START_OPERATOR}")
    try:
        async with asyncio.timeout(_FIRST_ANSWER) as limit:
            async for change in client.watch(EnvironmentClass, fields={"metadata.name": name}):
                ready, stalled = (condition_of(change.object, each) for each in ("Ready", "Stalled"))
                if change.type == "DELETED" or change.object.metadata.deletion_timestamp:
                    _fail(f"The pool {name} has been deleted.", FAILED)
                if ready is None or (ready.observed_generation or 0) < generation:
                    continue
                if ready.status == "True":
                    return
                if stalled is not None:
                    _fail(f"{ready.message}\nThe pool keeps trying. `tidewheel pool delete {name}` stops that.", FAILED)
                if ready.reason != "ChildNotReady" and ready.message != said:
                    hint.cancel()
                    limit.reschedule(loop.time() + seconds)
                    _say(said := ready.message)
    except TimeoutError:
        _fail(f"The pool {name} is not ready yet. {said or 'The operator has not answered.'}", TIMED_OUT)
    finally:
        hint.cancel()


def _message_of(found: EnvironmentClass) -> str:
    return ready.message if (ready := condition_of(found, "Ready")) else "The operator has not answered."


def _print(body: Json, form: str | None) -> None:
    if form is not None:
        click.echo(as_yaml([body]) if form == "yaml" else json.dumps(body, indent=2) + "\n", nl=False)


def _say(text: str) -> None:
    click.echo(text, err=True)


def _fail(text: str, code: int) -> None:
    _say(f"Error: {text}")
    raise click.exceptions.Exit(code)
