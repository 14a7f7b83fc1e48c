"""What an operator declares about its own kinds, checked: one `Definition` for each class, and CRDs given as dicts."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any

from tidewheel.objects.codec import Json, plain_copy
from tidewheel.objects.resources import CRDS, ApiResource
from tidewheel.registry import Registry, current_registry
from tidewheel.typed.analysis import shape_of
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.markers import STANDARD_STATUS_KEYS, Column, Rule, Scale
from tidewheel.typed.shapes import Map, Model, Shape, models_in

LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
"""What Kubernetes allows as a version, a plural, or a kind in lower case."""
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Definition:
    """One version of one kind, as its class declared it. Making one checks all that needs no other version."""

    cls: type[Any]
    group: str
    version: str
    kind: str
    plural: str
    singular: str
    namespaced: bool
    short_names: tuple[str, ...]
    categories: tuple[str, ...]
    columns: tuple[Column, ...]
    rules: tuple[Rule, ...]
    scale: Scale | None
    storage: bool
    served: bool
    deprecated: bool | str
    external: bool
    """Whether the CRD is someone else's."""
    generated: bool = False
    """Whether the class is a `GeneratedResource`, which has no shapes."""
    spec: Shape | None
    status: Model | None

    def __post_init__(self) -> None:
        name = self.cls.__name__
        if not self.external and not re.fullmatch(_DOMAIN, self.group):
            raise DefinitionError(f"The group of {name} must be a domain such as example.com, not {self.group!r}.")
        labels = [("version", self.version), ("kind", self.kind.lower()), ("plural", self.plural)]
        labels += [("singular", self.singular), *(("short name", each) for each in self.short_names)]
        for what, label in labels + [("category", each) for each in self.categories]:
            if not re.fullmatch(LABEL, label):
                raise DefinitionError(
                    f"The {what} of {name} cannot be {label!r}. "
                    "Use up to 63 lower-case letters, digits and hyphens, starting with a letter."
                )

    def __repr__(self) -> str:
        return f"<Definition of {self.kind} in {self.api_version}>"

    @cached_property
    def api_version(self) -> str:
        """The group and version, as in `apiVersion`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def kind_name(self) -> str:
        """The kind as a string such as `apps/v1/Deployment`."""
        return f"{self.api_version}/{self.kind}"

    @property
    def crd_name(self) -> str:
        """The name of the CRD: `<plural>.<group>`."""
        return f"{self.plural}.{self.group}"

    @cached_property
    def resource(self) -> ApiResource:
        """The API resource of this version."""
        return ApiResource(self.group, self.version, self.plural, self.kind, namespaced=self.namespaced)


def plural_of(singular: str) -> str:
    """Return the English plural of a kind's name."""
    if re.search(r"(s|x|z|ch|sh)$", singular):
        return f"{singular}es"
    return f"{singular[:-1]}ies" if re.search(r"[^aeiou]y$", singular) else f"{singular}s"


def spec_shape(owner: str, kind: Any, names: Mapping[str, Any]) -> Shape | None:
    """Return the shape of the spec type of the class `owner`. Raises `DefinitionError` if it cannot be one."""
    if kind is NoneType:
        return None
    shape = shape_of(kind, f"{owner}.spec", names)
    if not isinstance(shape, Model | Map) or shape.nullable:
        raise DefinitionError(f"{owner}.spec must be a dataclass, a Struct, a Pydantic model, a dict or None.")
    return shape


def status_shape(owner: str, kind: Any, names: Mapping[str, Any]) -> Model | None:
    """Return the shape of the status type of the class `owner`. Raises `DefinitionError` if it cannot be one."""
    if kind is NoneType:
        return None
    shape = shape_of(kind, f"{owner}.status", names)
    if not isinstance(shape, Model) or shape.nullable:
        raise DefinitionError(f"{owner}.status must be a dataclass, a Struct, a Pydantic model or None.")
    for member in shape.fields:
        if member.key in STANDARD_STATUS_KEYS:
            raise DefinitionError(
                f"{owner}.status.{member.key} belongs to Tidewheel, which keeps it up to date in every resource. "
                f"Remove or rename {shape.cls.__name__}.{member.name}."
            )
    for model in models_in(shape):
        for member in model.fields:
            if member.keeps_null and member.factory is None:
                raise DefinitionError(
                    f"{model.cls.__name__}.{member.name} is in the status of {owner}, where None is stored by leaving "
                    "the key out, so None would read back as its default. Make the default None, or drop `| None`."
                )
    return shape


@dataclass(frozen=True, eq=False)
class DeclaredCrd:
    """A CRD that was given to `declare_crd`."""

    name: str
    body: Json
    module: str
    """The name of the module that declared it."""


def declare_crd(body: Mapping[str, Any]) -> None:
    """Make a CRD that is written out as a dict part of this operator, as a `Resource` class does with its own.

    `apiVersion`, `kind` and `metadata.name` may be left out. Raises `TidewheelError` if they are wrong, or if
    `spec.group` or `spec.names.plural` is missing.
    """
    crd = {"apiVersion": CRDS.api_version, "kind": CRDS.kind} | plain_copy(body)
    try:
        name = f"{crd['spec']['names']['plural']}.{crd['spec']['group']}"
    except (KeyError, TypeError):
        raise DefinitionError("A CRD needs spec.group and spec.names.plural.") from None
    crd["metadata"] = {"name": name} | (crd.get("metadata") or {})
    if (crd["apiVersion"], crd["kind"], crd["metadata"]["name"]) != (CRDS.api_version, CRDS.kind, name):
        raise DefinitionError(f"The CRD of {name} must be a {CRDS.kind} of {CRDS.api_version} with that name.")
    current_registry().declarations.append(DeclaredCrd(name, crd, sys._getframe(1).f_globals.get("__name__", "")))


def versions_by_crd(registry: Registry) -> dict[str, list[Definition]]:
    """Return the versions of each kind whose CRD is generated. Raises `DefinitionError` if they disagree."""
    kinds: dict[str, list[Definition]] = {}
    own = [each for each in registry.all(Definition) if not each.external]
    for number, each in enumerate(own):
        for other in own[:number]:
            if other.group == each.group and (other.kind == each.kind or other.plural == each.plural):
                _check_versions_agree(other, each)
        kinds.setdefault(each.crd_name, []).append(each)
    for name, versions in kinds.items():
        if len(versions) > 1 and sum(each.storage for each in versions) != 1:
            raise DefinitionError(f"{name} has several versions, so exactly one of its classes needs storage=True.")
    return kinds


def _check_versions_agree(one: Definition, other: Definition) -> None:
    both = f"{one.cls.__name__} and {other.cls.__name__}"
    if one.version == other.version:
        raise DefinitionError(f"{both} both declare version {one.version} of {one.crd_name}.")
    for name, label in (("kind", "kind"), ("plural", "plural"), ("singular", "singular"), ("namespaced", "scope")):
        if getattr(one, name) != getattr(other, name):
            raise DefinitionError(f"{both} are versions of one kind, so they need the same {label}.")
