"""`tidewheel tokens`, for runners on other machines, and `tidewheel governors`, for after the operator has gone."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from tidewheel.client.api import MERGE_PATCH, RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.errors import Conflict, NotFound
from tidewheel.lifecycle.controllers.usage import Usage
from tidewheel.lifecycle.resources import annotations_of
from tidewheel.lifecycle.secret_access import unprotect_patch
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import new_token, remote_runner_of, remote_secret, remote_secret_name
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import without_finalizer
from tidewheel.objects.resources import SECRETS, ApiResource


class _Installation:
    """The operator's settings, and the cluster that it runs in."""

    def __init__(self, namespace: str | None, kubeconfig: str | None, context: str | None) -> None:
        settings = Settings.from_env(os.environ)
        self.settings = replace(settings, namespace=namespace or settings.namespace)
        self._kubeconfig, self._context = kubeconfig, context

    def request(self, method: str, kind: ApiResource, name: str | None = None, **options: Any) -> Any:
        """Send one request about objects in the operator's namespace."""

        async def send() -> bytes:
            async with RestClient(load_credentials(self._kubeconfig, self._context)) as client:
                return await client.request(method, kind.path(self.settings.namespace, name), **options)

        return decode_json(asyncio.run(send()))

    def list_objects(self, kind: ApiResource, **params: str) -> list[Json]:
        return list(self.request("GET", kind, params=params)["items"])


def _cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--context", metavar="NAME", help="The kubeconfig's context to use."),
        click.option("--kubeconfig", metavar="FILE", help="By default, the files in KUBECONFIG, or ~/.kube/config."),
        click.option("-n", "--namespace", metavar="NAME", help="The operator's. By default OPERATOR_NAMESPACE."),
    ):
        command = option(command)
    return command


@click.group()
def tokens() -> None:
    """Let lifecycle runners on other machines take work."""


@tokens.command()
@click.argument("name")
@_cluster_options
def issue(name: str, **options: Any) -> None:
    """Make a token for one runner process, and print its variables."""
    installation, token = _Installation(**options), new_token(40)
    settings = installation.settings
    try:
        installation.request("POST", SECRETS, body=remote_secret(settings, name, token))
    except Conflict as error:
        raise TidewheelError(
            f"The runner {name} has a token in the namespace {settings.namespace}. Revoke it, or use another name."
        ) from error
    click.echo(f"ANARCHY_DOMAIN={settings.domain}\nANARCHY_NAMESPACE={settings.namespace}")
    click.echo(f"RUNNER_NAME={name}\nRUNNER_TOKEN={token}")


@tokens.command("list")
@_cluster_options
def list_(**options: Any) -> None:
    """Show the runners that have a token, and their machines."""
    installation = _Installation(**options)
    settings, rows = installation.settings, [("NAME", "MACHINE", "ISSUED")]
    for secret in installation.list_objects(SECRETS, labelSelector=f"{settings.token_label}=remote"):
        if (runner := remote_runner_of(settings, secret)) is not None:
            host = annotations_of(secret).get(settings.host_annotation, "(unused)")
            rows.append((runner, host, secret["metadata"]["creationTimestamp"]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("   ".join(map(str.ljust, row, widths)).rstrip())


@tokens.command()
@click.argument("name")
@_cluster_options
def revoke(name: str, **options: Any) -> None:
    """Delete a runner's token. It is refused at once, and a run that it holds is tried again elsewhere."""
    installation, secret_name = _Installation(**options), remote_secret_name(name)
    missing = TidewheelError(f"No runner named {name} has a token in the namespace {installation.settings.namespace}.")
    try:
        secret = installation.request("GET", SECRETS, secret_name)
        if remote_runner_of(installation.settings, secret) is None:
            raise missing
        installation.request("DELETE", SECRETS, secret_name, body={"preconditions": {"uid": secret["metadata"]["uid"]}})
    except NotFound:
        raise missing from None
    click.echo(f"The token of the runner {name} is revoked.")


@click.group()
def governors() -> None:
    """Hand lifecycle's governors over to another operator."""


@governors.command()
@_cluster_options
def release(**options: Any) -> None:
    """Take the lifecycle operator's finalizers off governors and their Secrets.

    Use it after stopping the operator, to go back to Anarchy or to an earlier version. It starts no deletion.
    """
    installation = _Installation(**options)
    settings = installation.settings
    governor_kind = ApiResource(settings.domain, settings.version, "anarchygovernors", "AnarchyGovernor")
    subject_kind = ApiResource(settings.domain, settings.version, "anarchysubjects", "AnarchySubject")
    found = installation.list_objects(governor_kind)
    usage = Usage.of(settings, installation.list_objects(subject_kind), found)

    def is_needed(kind: ApiResource, body: Json) -> bool:
        name = body["metadata"]["name"]
        users = usage.users_of(name) if kind is SECRETS else usage.subjects.by_governor.get(name, ())
        return "deletionTimestamp" in body["metadata"] and usage.is_any_deleting(users)

    changes = [
        (governor_kind, body, {"finalizers": left["metadata"]["finalizers"]})
        for body in found
        if (left := without_finalizer(body, settings.finalizer)) is not body
    ]
    for body in installation.list_objects(SECRETS, labelSelector=settings.in_use):
        changes.append((SECRETS, body, unprotect_patch(settings, body)["metadata"]))
    # Without its finalizer it would go at once, and its subjects would never be destroyed.
    if waiting := [f"{kind.kind} {body['metadata']['name']}" for kind, body, _ in changes if is_needed(kind, body)]:
        raise TidewheelError(
            f"Nothing is released, because a deletion waits for subjects: {', '.join(waiting)}. "
            "Delete those subjects, and let an operator destroy them first."
        )
    for kind, body, metadata in changes:
        name, version = body["metadata"]["name"], body["metadata"]["resourceVersion"]
        patch = {"metadata": {**metadata, "resourceVersion": version}}
        installation.request("PATCH", kind, name, body=patch, content_type=MERGE_PATCH)
        click.echo(f"The {kind.kind} {name} is released.")
