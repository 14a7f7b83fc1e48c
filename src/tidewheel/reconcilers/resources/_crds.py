"""The CustomResourceDefinitions of a registry."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.resources import CRDS
from tidewheel.reconcilers._registry import Registry, current_registry
from tidewheel.reconcilers.resources._definition import Definition
from tidewheel.reconcilers.resources._errors import DefinitionError
from tidewheel.reconcilers.resources._markers import Column
from tidewheel.reconcilers.resources._schemas import root_schema

_READY = Column("Ready", '.status.conditions[?(@.type=="Ready")].status', type="string")
_AGE = Column("Age", ".metadata.creationTimestamp", type="date")
_METADATA_TYPES = {".metadata.creationTimestamp": "date", ".metadata.generation": "integer"}


@dataclass(frozen=True, eq=False)
class ReadyMadeCrd:
    name: str
    body: Json
    module: str
    """The name of the module that declared it."""


def declare_crd(body: Mapping[str, Any]) -> None:
    """Make a CRD that is written out as a dict part of this operator, as a `Resource` class does with its own."""
    crd = {"apiVersion": CRDS.api_version, "kind": CRDS.kind} | plain_copy(body)
    try:
        name = f"{crd['spec']['names']['plural']}.{crd['spec']['group']}"
    except (KeyError, TypeError):
        raise DefinitionError("A CRD needs spec.group and spec.names.plural.") from None
    crd["metadata"] = {"name": name} | (crd.get("metadata") or {})
    if (crd["apiVersion"], crd["kind"], crd["metadata"]["name"]) != (CRDS.api_version, CRDS.kind, name):
        raise DefinitionError(f"The CRD of {name} must be a {CRDS.kind} of {CRDS.api_version} with that name.")
    current_registry().declarations.append(ReadyMadeCrd(name, crd, sys._getframe(1).f_globals.get("__name__", "")))


def crds_of(registry: Registry) -> list[Json]:
    """In the order of declaration, and with no `conversion`, which depends on where the operator listens."""
    kinds = versions_by_crd(registry)
    crds: dict[str, Json] = {}
    for each in registry.declarations:
        if isinstance(each, ReadyMadeCrd):
            if each.name in kinds or crds.get(each.name, each.body) != each.body:
                raise DefinitionError(
                    f"The CRD {each.name} is declared twice. A class for a ready-made CRD needs external=True."
                )
            crds[each.name] = plain_copy(each.body)
        elif isinstance(each, Definition) and not each.external and each.crd_name not in crds:
            crds[each.crd_name] = _crd(kinds[each.crd_name])
    return list(crds.values())


def versions_by_crd(registry: Registry) -> dict[str, list[Definition]]:
    """The versions of each kind whose CRD is generated, checked against each other."""
    kinds: dict[str, list[Definition]] = {}
    own = [each for each in registry.all(Definition) if not each.external]
    for number, each in enumerate(own):
        for other in own[:number]:
            if other.group == each.group and (other.kind == each.kind or other.plural == each.plural):
                _check_siblings(other, each)
        kinds.setdefault(each.crd_name, []).append(each)
    for name, versions in kinds.items():
        if len(versions) > 1 and sum(each.storage for each in versions) != 1:
            raise DefinitionError(f"{name} has several versions, so exactly one of its classes needs storage=True.")
    return kinds


def _check_siblings(one: Definition, other: Definition) -> None:
    both = f"{one.cls.__name__} and {other.cls.__name__}"
    if one.version == other.version:
        raise DefinitionError(f"{both} both declare version {one.version} of {one.crd_name}.")
    for name, label in (("kind", "kind"), ("plural", "plural"), ("singular", "singular"), ("namespaced", "scope")):
        if getattr(one, name) != getattr(other, name):
            raise DefinitionError(f"{both} are versions of one kind, so they need the same {label}.")


def _crd(versions: Sequence[Definition]) -> Json:
    first = versions[0]
    names: Json = {"kind": first.kind, "plural": first.plural, "singular": first.singular}
    if short_names := [name for each in versions for name in each.short_names]:
        names["shortNames"] = list(dict.fromkeys(short_names))
    if categories := [name for each in versions for name in each.categories]:
        names["categories"] = list(dict.fromkeys(categories))
    spec = {
        "group": first.group,
        "names": names,
        "scope": "Namespaced" if first.namespaced else "Cluster",
        "versions": [_version(each, each.storage or len(versions) == 1) for each in versions],
    }
    return {"apiVersion": CRDS.api_version, "kind": CRDS.kind, "metadata": {"name": first.crd_name}, "spec": spec}


def _version(definition: Definition, storage: bool) -> Json:
    schema = root_schema(definition)
    version: Json = {"name": definition.version, "served": definition.served, "storage": storage}
    if definition.deprecated:
        version["deprecated"] = True
        if isinstance(definition.deprecated, str):
            version["deprecationWarning"] = definition.deprecated
    taken = {column.name.lower() for column in definition.columns}
    columns = [*definition.columns, *(each for each in (_READY, _AGE) if each.name.lower() not in taken)]
    version["additionalPrinterColumns"] = [_column(each, schema, definition) for each in columns]
    version["subresources"] = {"status": {}} | _scale(definition, schema)
    return version | {"schema": {"openAPIV3Schema": schema}}


def _column(column: Column, schema: Json, definition: Definition) -> Json:
    found = _schema_at(schema, column.path, f"The column {column.name!r} of {definition.cls.__name__}")
    kind = "date" if found.get("format") == "date-time" else found.get("type")
    if kind not in ("integer", "number", "boolean", "date"):
        kind = _METADATA_TYPES.get(column.path, "string")
    body: Json = {"name": column.name, "type": column.type or kind, "jsonPath": column.path}
    if column.description:
        body["description"] = column.description
    return body | ({"priority": 1} if column.wide else {})


def _scale(definition: Definition, schema: Json) -> Json:
    if (scale := definition.scale) is None:
        return {}
    subject, body = f"The scale of {definition.cls.__name__}", {}
    for key, path, kind, roots in (
        ("specReplicasPath", scale.spec, "integer", (".spec.",)),
        ("statusReplicasPath", scale.status, "integer", (".status.",)),
        ("labelSelectorPath", scale.selector, "string", (".spec.", ".status.")),
    ):
        if path is None:
            continue
        if not path.startswith(roots) or _schema_at(schema, path, subject).get("type", kind) != kind:
            raise DefinitionError(f"{subject} names {path}, which must be of type {kind}, under {' or '.join(roots)}")
        body[key] = path
    return {"scale": body}


def _schema_at(schema: Json, path: str, subject: str) -> Json:
    """Empty if the path is not a plain one, or leads where the schema says nothing."""
    if not path.startswith("."):
        raise DefinitionError(f"{subject} needs a path that starts with a dot, not {path!r}.")
    for step in path[1:].split("."):
        if not re.fullmatch(r"[\w-]+", step) or "properties" not in schema:
            return {}
        if step not in (known := schema["properties"]):
            raise DefinitionError(f"{subject} names {path}, but there is no {step!r} among {', '.join(known)}.")
        schema = known[step]
    return schema
