"""Makes an EnvironmentClass from the flags of `tidewheel pool create`, and from the files that they name."""

import io
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, Literal, get_args

import tidewheel as tw
from tidewheel.environments.kinds import Chart, ClassSpec, EnvironmentClass, Lifespan, Limits, Parameter, Sleep
from tidewheel.environments.source.helm import pack
from tidewheel.environments.source.parameters import as_chart_values, split_path, value_in_manifests
from tidewheel.helpers import Json, deep_merge, dig
from tidewheel.objects.documents import parse_documents
from tidewheel.readiness.targets.manifests import checked_objects, kustomize, read_documents

_Type = Literal["string", "integer", "number", "boolean"]
_TYPES: dict[type, _Type] = {bool: "boolean", int: "integer", float: "number"}


async def class_from(name: str, flags: Mapping[str, Any]) -> EnvironmentClass:
    """Return the class. Raises `TidewheelError` for a file or a flag that cannot be used."""
    spec = ClassSpec(
        outputs=flags["outputs"],
        size=flags["size"],
        limits=Limits(flags["max_per_namespace"], flags["max_total"]),
        lifespan=Lifespan(flags["lifespan"], flags["max_lifespan"]),
        sleep=Sleep(flags["sleep_after"], flags["sleep_at"], flags["wake_at"], flags["time_zone"]),
        timeout=ClassSpec.timeout if flags["timeout"] is None else flags["timeout"],
        cluster_scoped=list(flags["allow_cluster_scoped"]),
        claimant_role=flags["claimant_role"],
        pod_security=flags["pod_security"],
        quota={key: _quantity(key, text) for key, text in flags["quota"].items()},
        isolated=flags["isolate"],
        network_policy=flags["network_policy"] and _network_policy(flags["network_policy"]),
    )
    if flags["chart"]:
        values = [each for path in flags["values"] for each in _mappings([path])]
        spec.chart = Chart(await pack(flags["chart"], flags["version"]), values)
    else:
        spec.manifests = _manifests(flags["files"], flags["kustomize"])
    for written, target in flags["parameters"].items():
        key, _, given_type = written.partition(":")
        if given_type and given_type not in get_args(_Type):
            raise tw.TidewheelError(f"The parameter {key} cannot be {given_type!r}. Use {', '.join(get_args(_Type))}.")
        found = _chart_value(spec.chart, key, target) if spec.chart else value_in_manifests(spec.manifests, key, target)
        spec.parameters[key] = Parameter(target, given_type or _type_for(key, target, found))
    return EnvironmentClass(name, spec)


def _manifests(files: Sequence[str], kustomization: str | None) -> list[Json]:
    for folder in (each for each in files if Path(each, "Chart.yaml").is_file()):
        raise tw.TidewheelError(f"{folder} is a Helm chart. Give it to --helm.")
    if not (objects := checked_objects(kustomize([kustomization]) if kustomization else read_documents(files))):
        raise tw.TidewheelError(f"{kustomization or ', '.join(files)} has no objects.")
    return objects


def _type_for(name: str, target: str, value: Any) -> _Type:
    """The type of the value that the source has."""
    if isinstance(value, dict | list):
        raise tw.TidewheelError(f"The parameter {name} cannot set {target}, which is not a single value.")
    # A version such as 16 is text, whatever YAML has made of it. A count of replicas is often left out.
    if target.lower().endswith(("tag", "version")):
        return "string"
    return "integer" if value is None and target.endswith(".replicas") else _TYPES.get(type(value), "string")


def _chart_value(chart: Chart, name: str, target: str) -> Any:
    """The value that the chart and the values files give. One that they lack is most likely misspelt."""
    as_chart_values({name: Parameter(target)}, {name: None})
    *parents, last = steps = list(map(str, split_path(target)))
    defaults = [{steps[0]: each} for each in _default_values(chart, f"charts/{steps[0]}/values.yaml")]
    values: Json = reduce(deep_merge, [*defaults, *_default_values(chart, "values.yaml"), *chart.values], {})
    if not isinstance(holder := dig(values, *parents), dict) or last not in holder:
        raise tw.TidewheelError(
            f"The parameter {name} cannot set {target}, since the chart has no such value. "
            "If the chart does read it, give it a default in a --values file."
        )
    return holder[last]


def _default_values(chart: Chart, path: str) -> list[Json]:
    with tarfile.open(fileobj=io.BytesIO(chart.archive)) as archive:
        files = (archive.extractfile(each) for each in archive if each.name.partition("/")[2] == path)
        documents = [each for file in files if file for each in parse_documents(file.read(), f"the chart's {path}")]
    return [each for each in documents if isinstance(each, dict)]


def _mappings(paths: Sequence[str]) -> Iterable[Json]:
    for location, document in read_documents(paths, refuse_kustomizations=False):
        if not isinstance(document, dict):
            raise tw.TidewheelError(f"Cannot use {location}. It must be a mapping of names to values.")
        yield document


def _network_policy(path: str) -> Json:
    match list(_mappings([path])):
        case [{"kind": "NetworkPolicy", "spec": dict(spec)}]:
            return {"podSelector": {}, **spec}
    raise tw.TidewheelError(f"{path} must hold one NetworkPolicy. Put further ones among the manifests.")


def _quantity(resource: str, text: str) -> tw.Quantity:
    try:
        return tw.Quantity(text)
    except ValueError as error:
        raise tw.TidewheelError(f"The quota of {resource} is not valid. {error}") from None
