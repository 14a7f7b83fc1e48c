"""`tidewheel manifests` and `tidewheel crds`: import an operator, and print what installs it as YAML."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from tidewheel.cli.flags import parsed_by
from tidewheel.cli.yaml_output import as_yaml
from tidewheel.manifests.crds import crds_of
from tidewheel.manifests.installation import Installation, generate_manifests
from tidewheel.manifests.kinds import parse_kind_flag
from tidewheel.manifests.webhooks import conversion_policies
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.metadata import DNS_LABEL
from tidewheel.objects.namespaces import is_plain
from tidewheel.registry import Registry
from tidewheel.runtime.election.config import MOST_SHARDS
from tidewheel.runtime.loader import alias_kopf, load

# The name is also that of a Service, which must begin with a letter.
_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("-m", "--module", "modules", multiple=True, metavar="MODULE", help="A module to import.")
@click.option("--image", help="It must have `tidewheel` on PATH, and the code as named here. Default: NAME:latest.")
@click.option("--name", help="Of the Deployment and the ServiceAccount. Default: that of the first file or module.")
@click.option("--namespace", default="default", show_default=True, help="Where the operator runs. It must exist.")
@click.option(
    "--serve", "served", multiple=True, metavar="NAMESPACE", help="A namespace or pattern to serve. Default: all."
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND.GROUP=PLURAL[:Cluster]",
    callback=parsed_by(lambda texts: [parse_kind_flag(text) for text in texts]),
    help="Describe a kind that is neither built in nor declared, such as Mouse.example.com=mice.",
)
@click.option(
    "--env", "variables", multiple=True, metavar="NAME=VALUE", help="Set in the pod, and while the code is imported."
)
@click.option(
    "--replicas", type=click.IntRange(1), metavar="N", help="They elect a leader. Default: 1, or 2 with webhooks."
)
@click.option(
    "--shards", type=click.IntRange(1, MOST_SHARDS), default=1, metavar="N", help="Above 1, all replicas work."
)
def manifests(paths: Sequence[str], modules: Sequence[str], variables: Sequence[str], **flags: Any) -> None:
    """Print an operator's CRDs, RBAC and Deployment as YAML. No cluster is needed."""
    if not paths and not modules:
        raise click.UsageError("Name the operator's files, or its modules with -m.")
    if flags["name"] is None:
        flags["name"] = re.sub(r"[^a-z0-9]+", "-", (Path(paths[0]).stem if paths else modules[0]).lower()).strip("-")
    flags["image"] = flags["image"] or f"{flags['name']}:latest"
    _check_name("--name", flags["name"], _NAME)
    _check_name("--namespace", flags["namespace"], DNS_LABEL)
    for each in filter(is_plain, flags["served"]):
        _check_name("--serve", each, DNS_LABEL)
    if malformed := [each for each in variables if each.find("=") < 1]:
        raise click.BadParameter(f"{malformed[0]!r} is not NAME=VALUE.", param_hint="--env")
    env = dict(each.split("=", 1) for each in variables)
    # The code must declare here what it will declare in the pod.
    os.environ.update({"OPERATOR_NAMESPACE": flags["namespace"], **env})
    installation = Installation(code=[*paths, *(f"--module={each}" for each in modules)], env=env, **flags)
    with _loaded(paths, modules) as registry:
        bodies, notes = generate_manifests(installation, registry)
    for note in notes:
        click.echo(f"Note: {note}", err=True)
    click.echo(as_yaml(bodies), nl=False)


def _check_name(flag: str, value: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(value):
        first = "a letter" if pattern is _NAME else "a letter or digit"
        text = f"{value!r} will not do. Give up to 63 small letters, digits and hyphens, beginning with {first}."
        raise click.BadParameter(text, param_hint=flag)


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option(
    "-m", "--module", "modules", multiple=True, metavar="MODULE", help="A module to import. Repeat it for more."
)
def crds(paths: Sequence[str], modules: Sequence[str]) -> None:
    """Print the CRDs of an operator's resources as YAML. No cluster is needed."""
    if not paths and not modules:
        raise click.UsageError("Name the operator's files, or its modules with -m.")
    with _loaded(paths, modules) as registry:
        bodies = crds_of(registry)
    # This raises for versions that differ and cannot be converted, which would lose data once installed.
    bodies += conversion_policies(registry)
    if not bodies:
        raise TidewheelError("This operator declares no CRD. Subclass tidewheel.Resource, or call declare_crd.")
    click.echo(as_yaml(bodies), nl=False)


@contextmanager
def _loaded(paths: Sequence[str], modules: Sequence[str]) -> Iterator[Registry]:
    """Import the operator. Whatever its code prints in the block goes to standard error, even from a child process."""
    sys.stdout.flush()
    original, kept = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), Registry().collecting() as registry:
            alias_kopf()
            load(paths, modules)
            yield registry
    finally:
        original.flush()
        os.dup2(kept, 1)
        os.close(kept)
