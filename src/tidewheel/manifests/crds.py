"""Generates the CustomResourceDefinitions of an operator's typed resources."""

import re
from collections.abc import Sequence

from tidewheel.manifests.schemas import root_schema
from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.resources import CRDS
from tidewheel.registry import Registry
from tidewheel.typed.definition import DeclaredCrd, Definition, versions_by_crd
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.markers import Column

_READY = Column("Ready", '.status.conditions[?(@.type=="Ready")].status', type="string")
_AGE = Column("Age", ".metadata.creationTimestamp", type="date")
_METADATA_TYPES = {".metadata.creationTimestamp": "date", ".metadata.generation": "integer"}


def crds_of(registry: Registry) -> list[Json]:
    """Return the CRDs in order of declaration.

    They have no `conversion`, which depends on where the operator listens.
    """
    kinds = versions_by_crd(registry)
    crds: dict[str, Json] = {}
    for each in registry.declarations:
        if isinstance(each, DeclaredCrd):
            if each.name in kinds or crds.get(each.name, each.body) != each.body:
                raise DefinitionError(
                    f"The CRD {each.name} is declared twice. A class for a ready-made CRD needs external=True."
                )
            crds[each.name] = plain_copy(each.body)
        elif isinstance(each, Definition) and not each.external and each.crd_name not in crds:
            crds[each.crd_name] = _crd(kinds[each.crd_name])
    return list(crds.values())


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
    """Return the schema at the path. It is empty if the path is not a plain one, or leads where there is none."""
    if not path.startswith("."):
        raise DefinitionError(f"{subject} needs a path that starts with a dot, not {path!r}.")
    for step in path[1:].split("."):
        if not re.fullmatch(r"[\w-]+", step) or "properties" not in schema:
            return {}
        if step not in (known := schema["properties"]):
            raise DefinitionError(f"{subject} names {path}, but there is no {step!r} among {', '.join(known)}.")
        schema = known[step]
    return schema
