"""`tidewheel tokens`, for runners on other machines, and `tidewheel governors`, for after the operator has gone."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

import tidewheel as tw
from tidewheel.lifecycle.controllers.usage import Usage
from tidewheel.lifecycle.resources import annotations_of
from tidewheel.lifecycle.secret_access import unprotect_patch
from tidewheel.lifecycle.settings import Settings
from tidewheel.lifecycle.tokens import new_token, remote_runner_of, remote_secret, remote_secret_name
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import without_finalizer

_SECRET = "v1/Secret"


def _connect(namespace: str | None, kubeconfig: str | None, context: str | None) -> tuple[Settings, tw.SyncClient]:
    """The operator's settings, and a client for its namespace."""
    settings = Settings.from_env(os.environ)
    settings = replace(settings, namespace=namespace or settings.namespace)
    return settings, tw.SyncClient(kubeconfig=kubeconfig, context=context, namespace=settings.namespace)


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
    (settings, client), token = _connect(**options), new_token(40)
    try:
        client.create(remote_secret(settings, name, token))
    except tw.Conflict as error:
        raise TidewheelError(
            f"The runner {name} has a token in the namespace {settings.namespace}. Revoke it, or use another name."
        ) from error
    click.echo(f"ANARCHY_DOMAIN={settings.domain}\nANARCHY_NAMESPACE={settings.namespace}")
    click.echo(f"RUNNER_NAME={name}\nRUNNER_TOKEN={token}")


@tokens.command("list")
@_cluster_options
def list_(**options: Any) -> None:
    """Show the runners that have a token, and their machines."""
    (settings, client), rows = _connect(**options), [("NAME", "MACHINE", "ISSUED")]
    for secret in client.list(_SECRET, labels={settings.token_label: "remote"}):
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
    (settings, client), secret_name = _connect(**options), remote_secret_name(name)
    missing = TidewheelError(f"No runner named {name} has a token in the namespace {settings.namespace}.")
    try:
        secret = client.get(_SECRET, secret_name)
        if remote_runner_of(settings, secret) is None:
            raise missing
        client.delete(_SECRET, secret_name, uid=secret["metadata"]["uid"])
    except tw.NotFound:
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
    settings, client = _connect(**options)
    found = client.list(settings.governor_kind)
    usage = Usage.of(settings, client.list(settings.subject_kind), found)

    def is_needed(kind: str, body: Json) -> bool:
        name = body["metadata"]["name"]
        users = usage.users_of(name) if kind == _SECRET else usage.subjects.by_governor.get(name, ())
        return "deletionTimestamp" in body["metadata"] and usage.is_any_deleting(users)

    changes = [
        (settings.governor_kind, body, {"finalizers": left["metadata"]["finalizers"]})
        for body in found
        if (left := without_finalizer(body, settings.finalizer)) is not body
    ]
    for body in client.list(_SECRET, labels=settings.in_use):
        changes.append((_SECRET, body, unprotect_patch(settings, body)["metadata"]))
    # Without its finalizer it would go at once, and its subjects would never be destroyed.
    if waiting := [f"{body['kind']} {body['metadata']['name']}" for kind, body, _ in changes if is_needed(kind, body)]:
        raise TidewheelError(
            f"Nothing is released, because a deletion waits for subjects: {', '.join(waiting)}. "
            "Delete those subjects, and let an operator destroy them first."
        )
    for kind, body, metadata in changes:
        name, version = body["metadata"]["name"], body["metadata"]["resourceVersion"]
        client.patch(kind, name, {"metadata": {**metadata, "resourceVersion": version}})
        click.echo(f"The {body['kind']} {name} is released.")
