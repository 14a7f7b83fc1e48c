"""Checks a class before any copy is made. `tidewheel pool create` and the operator run the same checks.

They refuse what would reach out of a copy's namespace, and what two copies cannot both have.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from tidewheel.environments.kinds import CLASS_NAME, CLASS_NAME_RULE, SLEEP_PARAMETER, ClassSpec, EnvironmentClass
from tidewheel.environments.source.errors import SourceError
from tidewheel.environments.source.outputs import check_outputs
from tidewheel.environments.source.parameters import as_chart_values, value_in_manifests
from tidewheel.environments.source.rendering import NAMESPACE_PLACEHOLDER, Source, describe, written_namespace
from tidewheel.environments.source.served import CRD, ServedKinds, group_and_kind
from tidewheel.helpers import Json, dig, encode_json
from tidewheel.objects.redaction import secret_values
from tidewheel.objects.schedules import Schedule

MAX_BYTES = 1_000_000
"""Each copy keeps its class in a Secret, which holds 1 MiB."""
_MAX_OBJECTS = 1000
_MOST_NAMED = 10
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")


async def check_class(environment_class: EnvironmentClass, served: ServedKinds) -> None:
    """Raise a `TidewheelError` that names all that is wrong with the class at the first stage that fails."""
    name, spec = environment_class.metadata.name, environment_class.spec
    if (size := len(encode_json(EnvironmentClass(name, spec).to_body()))) > MAX_BYTES:
        text = f"The class has {size:,} bytes, and the limit is {MAX_BYTES:,}, which holds a packed chart of 700 kB."
        raise SourceError(f"{text} Leave out files that an installation does not need, as with .helmignore.")
    _refuse(list(_faults_of_fields(name, spec)))
    for expression in filter(None, (spec.sleep.schedule, spec.sleep.wake_schedule)):
        Schedule(expression, spec.sleep.time_zone)
    first, second = (Source(name, spec, f"{name}-{each}") for each in ("bbbbb", "ccccc"))
    objects = await first.render(served)
    if spec.chart is None:
        for key, parameter in spec.parameters.items():
            value_in_manifests(objects, key, parameter.target)
    else:
        as_chart_values(spec.parameters, dict.fromkeys(spec.parameters, ""))
    served = served.with_definitions(objects)
    _refuse(list(_faults_of_objects(spec, objects, first.namespace, served)))
    if spec.chart is not None and any(each["kind"] == CRD for each in objects):
        templated = await first.helm().template(served, with_crds_folder=False)
        text = "is a template, which only one release can own. Turn it off in the values, or move it to crds/."
        _refuse([f"{describe(each)} {text}" for each in templated if each["kind"] == CRD])
    if any(served.is_cluster_scoped(each) or list(_addresses(each)) for each in objects):
        _refuse(list(_conflicts(spec, objects, await second.render(served), served)))
    check_outputs(spec.outputs, objects)


def _refuse(faults: list[str]) -> None:
    if faults:
        more = [f"There are {len(faults) - _MOST_NAMED} more."] * (len(faults) > _MOST_NAMED)
        raise SourceError("\n".join([*faults[:_MOST_NAMED], *more]))


def _faults_of_fields(name: str, spec: ClassSpec) -> Iterator[str]:
    if not re.fullmatch(CLASS_NAME, name) or name.startswith("kube"):
        yield f"{name!r} cannot name a class. {CLASS_NAME_RULE}"
    if (spec.chart is None) == (not spec.manifests):
        yield "A class needs either a chart or at least one manifest, and not both."
    for what, names in (("a parameter", spec.parameters), ("an output", spec.outputs)):
        for each in (each for each in names if not _NAME.fullmatch(each)):
            yield f"{each!r} cannot name {what}. Use a letter, and then at most 62 letters, digits, '_' and '-'."
    if SLEEP_PARAMETER in spec.parameters:
        yield f"The parameter name {SLEEP_PARAMETER} is kept for `tidewheel sleep`. Choose another."
    lifespans = {f"lifespan.{key}": span for key, span in vars(spec.lifespan).items()}
    for field, span in {"timeout": spec.timeout, "sleep.after": spec.sleep.after, **lifespans}.items():
        if span is not None and not timedelta(seconds=1) <= span <= timedelta(days=36500):
            yield f"{field} must be at least 1s, and at most 100 years."
    if spec.sleep.time_zone and not (spec.sleep.schedule or spec.sleep.wake_schedule):
        yield "sleep.timeZone needs a schedule."
    if spec.network_policy is not None and "podSelector" not in spec.network_policy:
        yield "The network policy has no podSelector. Give the spec of a NetworkPolicy."


def _faults_of_objects(spec: ClassSpec, objects: Sequence[Json], namespace: str, served: ServedKinds) -> Iterator[str]:
    if not 0 < len(objects) <= _MAX_OBJECTS:
        yield f"The source has {len(objects):,} objects. It needs at least one, and may have {_MAX_OBJECTS:,}."
    allowed = {each.lower() for each in spec.cluster_scoped}
    written = written_namespace(spec.manifests)
    for body in (each for each in spec.manifests if each.get("kind") == "Namespace" and "namespace" not in allowed):
        if dig(body, "metadata", "name") == written:
            yield (
                f"{describe(body)} is cluster-scoped, and each copy gets a namespace of its own. "
                "Leave it out, or have the copy's take its place with --allow-cluster-scoped Namespace."
            )
    for body in objects:
        what = describe(body)
        if served.of(body) is None and served.api_versions is not None:
            yield f"{what} is of a kind that the cluster does not serve: {body['apiVersion']}/{body['kind']}."
        elif served.is_cluster_scoped(body):
            if body["kind"] == "Namespace":
                yield f"{what} is cluster-scoped, and a copy has only the one namespace that is made for it."
            elif body["kind"].lower() not in allowed:
                yield f"{what} is cluster-scoped. Leave it out, or pass --allow-cluster-scoped {body['kind']}."
        elif (other := body["metadata"].get("namespace") or namespace) != namespace:
            yield f"{what} is in the namespace {other}, and a copy may use only its own, which is .Release.Namespace."
        # Such a name would lead each copy to the original, which may be in production.
        if spec.chart is None and _names_original(body, written, objects):
            yield (
                f"{what} names a Service in the namespace {written or 'default'}. Use the Service's name alone, or "
                f"outside base64 write {NAMESPACE_PLACEHOLDER} for the namespace."
            )
    counts = Counter((*group_and_kind(each), each["metadata"]["name"]) for each in objects)
    for (_, kind, name), count in counts.items() if spec.chart is None else ():
        if count > 1:
            yield f"{kind} {name} is in the manifests {count} times."


def _names_original(body: Json, written: str | None, objects: Sequence[Json]) -> bool:
    """Whether it has the host of one of the manifests' own Services, or of any in a namespace that they name."""
    text = " ".join([encode_json(body).decode(), *secret_values([body] if body["kind"] == "Secret" else [])])
    # Without `.svc`, only a Service's name tells a host from any other text with a dot.
    hosts = re.findall(rf"(?<![\w-])([\w-]*)\.{re.escape(written or 'default')}(?:(\.svc)\b|(?![\w.-]))", text)
    own = {each["metadata"]["name"] for each in objects if each["kind"] == "Service"}
    return any(name in own or (written and suffix and name != "kubernetes") for name, suffix in hosts)


def _conflicts(spec: ClassSpec, ours: Sequence[Json], theirs: Sequence[Json], served: ServedKinds) -> Iterator[str]:
    """What two copies would both claim."""
    others = {(*group_and_kind(each), each["metadata"]["name"]): each for each in theirs}
    taken = {address for each in theirs for address in _addresses(each)}
    own = f".Release.Namespace, or in values {NAMESPACE_PLACEHOLDER}," if spec.chart else NAMESPACE_PLACEHOLDER
    for body in ours:
        for address in sorted(taken.intersection(_addresses(body))):
            advice = "Leave it for Kubernetes to choose." if body["kind"] == "Service" else f"Put {own} in the host."
            yield f"{describe(body)} has the same {address} in every copy. {advice}"
        other = others.get((*group_and_kind(body), body["metadata"]["name"]))
        # Copies of manifests share an object that is the same for all. Helm refuses to share any but a CRD.
        is_shared = body["kind"] == CRD or (spec.chart is None and other == body)
        if served.is_cluster_scoped(body) and other is not None and not is_shared:
            yield f"Each copy needs its own {describe(body)}, but all have that name. Put {own} in the name."


def _addresses(body: Json) -> Iterator[str]:
    """The addresses that the object takes for the whole cluster."""
    spec, kind = body.get("spec"), group_and_kind(body)
    if kind == ("", "Service"):
        yield from (f"nodePort {port}" for each in _listed(spec, "ports") if (port := dig(each, "nodePort")))
        if (address := dig(spec, "clusterIP")) not in (None, "", "None"):
            yield f"clusterIP {address}"
    elif kind == ("networking.k8s.io", "Ingress"):
        for rule in _listed(spec, "rules"):
            paths = (dig(each, "path") or "/" for each in _listed(dig(rule, "http"), "paths"))
            yield from (f"address {dig(rule, 'host') or '*'}{path}" for path in paths)
    elif kind[0] == "gateway.networking.k8s.io":
        yield from (f"host {each}" for each in _listed(spec, "hostnames"))
    elif kind == ("route.openshift.io", "Route") and dig(spec, "host"):
        yield f"address {dig(spec, 'host')}{dig(spec, 'path') or '/'}"


def _listed(holder: Any, key: str) -> list[Any]:
    return items if isinstance(items := dig(holder, key), list) else []
