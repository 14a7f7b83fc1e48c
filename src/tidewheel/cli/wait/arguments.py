"""Turns the arguments of `tidewheel wait` into targets, reading them as kubectl does.

The flags themselves are declared in `command.py`, and a new one goes there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import click

from tidewheel.objects.errors import TidewheelError
from tidewheel.readiness.targets.charts import chart_wait
from tidewheel.readiness.targets.manifests import kustomize, manifest_targets, read_documents
from tidewheel.readiness.targets.target import MIN_READY_KINDS, Target, check_namespace
from tidewheel.readiness.waiter.options import DEFAULT_TIMEOUT, Until

_MIN_READY_KINDS = tuple(f"apps/v1/{kind}" for kind in MIN_READY_KINDS)


@dataclass(frozen=True, slots=True)
class TargetArguments:
    """The arguments and flags that say what to wait for."""

    resources: tuple[str, ...]
    files: tuple[str, ...]
    kustomizations: tuple[str, ...]
    recursive: bool
    charts: tuple[str, ...]
    labels: str | None
    fields: str | None
    everything: bool
    namespace: str | None
    all_namespaces: bool
    min_ready: int | str | None
    min_count: int | None
    optional: bool


def select_targets(arguments: TargetArguments, until: Until) -> tuple[list[Target], float]:
    """Return the targets, and the timeout that applies unless `--timeout` is given."""
    if sum(map(bool, (arguments.resources, arguments.files, arguments.kustomizations, arguments.charts))) != 1:
        raise click.UsageError("Say what to wait for in one way: TYPE/NAME, TYPE with a selector, -f, -k or --chart.")
    if arguments.min_ready is not None and not until.ready:
        raise click.UsageError("--min-ready changes what is ready, so with --for it needs --for=ready as well.")
    if arguments.min_count and until.delete:
        raise click.UsageError("--min-count cannot be used with --for=delete.")
    arguments = replace(arguments, namespace=arguments.namespace or None)
    if arguments.namespace:
        check_namespace(arguments.namespace)
    if arguments.charts:
        return _from_charts(arguments)
    return _from_resources(arguments) if arguments.resources else _from_manifests(arguments), DEFAULT_TIMEOUT


def _from_charts(arguments: TargetArguments) -> tuple[list[Target], float]:
    given = {
        "--selector": arguments.labels,
        "--field-selector": arguments.fields,
        "--all-namespaces": arguments.all_namespaces,
        "--min-ready": arguments.min_ready is not None,
        "--min-count": arguments.min_count,
        "--optional": arguments.optional,
    }
    _reject_flags(given, "--chart, whose document says what to wait for")
    documents = read_documents(arguments.charts, recursive=arguments.recursive)
    chart = chart_wait(documents, namespace=arguments.namespace, everything=arguments.everything)
    return list(chart.targets), chart.timeout


def _from_manifests(arguments: TargetArguments) -> list[Target]:
    given = {"--field-selector": arguments.fields, "--min-count": arguments.min_count}
    _reject_flags(given, f"{'-k' if arguments.kustomizations else '-f'}, which names its objects")
    if paths := list(arguments.kustomizations):
        documents = kustomize(paths)
    else:
        paths = [path for value in arguments.files for path in _split_paths(value)]
        documents = read_documents(paths, recursive=arguments.recursive)
    targets = manifest_targets(documents, namespace=arguments.namespace, labels=arguments.labels)
    if not targets and not arguments.optional:
        sources = ", ".join("standard input" if path == "-" else path for path in paths)
        raise TidewheelError(f"There are no objects{' with those labels' if arguments.labels else ''} in {sources}.")
    if arguments.min_ready is not None and not any(target.kind in _MIN_READY_KINDS for target in targets):
        raise TidewheelError(f"--min-ready applies only to {', '.join(MIN_READY_KINDS)}, and the manifests hold none.")
    min_ready = dict.fromkeys(_MIN_READY_KINDS, arguments.min_ready)
    return [replace(each, required=not arguments.optional, min_ready=min_ready.get(each.kind)) for each in targets]


def _split_paths(value: str) -> list[str]:
    """Split `-f a.yaml,b.yaml` as kubectl does, unless a file has that name."""
    parts = [value] if "," not in value or Path(value).exists() else value.split(",")
    if not all(parts):
        raise click.BadParameter("a path is empty.", param_hint="-f")
    return parts


def _from_resources(arguments: TargetArguments) -> list[Target]:
    first, *rest = arguments.resources
    pairs: list[tuple[str, str | None]]
    if any("/" in each for each in arguments.resources):
        for each in arguments.resources:
            if each.count("/") != 1 or "," in each.partition("/")[0]:
                raise click.UsageError(f"{each!r} is not TYPE/NAME. Give TYPE/NAME for every object, or TYPE NAME...")
        pairs = [(each.partition("/")[0], each.partition("/")[2]) for each in arguments.resources]
    else:
        pairs = [(kind, name) for kind in first.split(",") for name in rest] or [(first, None)]
    if pairs[0][1] is None and not (arguments.labels or arguments.fields or arguments.everything):
        raise click.UsageError(f"Say which {first} to wait for: give names, -l, --field-selector or --all.")
    return [
        Target(
            kind,
            name,
            namespace=None if arguments.all_namespaces else arguments.namespace,
            all_namespaces=arguments.all_namespaces,
            labels=arguments.labels,
            fields=arguments.fields,
            all=arguments.everything and name is None,
            required=not arguments.optional,
            min_count=arguments.min_count or 1,
            min_ready=arguments.min_ready,
        )
        for kind, name in pairs
    ]


def _reject_flags(given: Mapping[str, object], other: str) -> None:
    for flag, value in given.items():
        if value:
            raise click.UsageError(f"{flag} cannot be used with {other}.")
