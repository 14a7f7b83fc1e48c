"""One version of one kind, as its class declared it. Making one checks all that can be checked without the others."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any

from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.resources._analysis import shape_of
from tidewheel.reconcilers.resources._errors import DefinitionError
from tidewheel.reconcilers.resources._markers import Column, Rule, Scale
from tidewheel.reconcilers.resources._metadata import ENGINE_KEYS
from tidewheel.reconcilers.resources._shapes import Map, Model, Shape, models_in

_LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Definition:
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
    spec: Shape | None
    status: Model | None

    def __post_init__(self) -> None:
        name = self.cls.__name__
        if not self.external and not re.fullmatch(_DOMAIN, self.group):
            raise DefinitionError(f"The group of {name} must be a domain such as example.com, not {self.group!r}.")
        labels = [("version", self.version), ("kind", self.kind.lower()), ("plural", self.plural)]
        labels += [("singular", self.singular), *(("short name", each) for each in self.short_names)]
        for what, label in labels + [("category", each) for each in self.categories]:
            if not re.fullmatch(_LABEL, label):
                raise DefinitionError(
                    f"The {what} of {name} cannot be {label!r}. "
                    "Use up to 63 lower-case letters, digits and hyphens, starting with a letter."
                )

    def __repr__(self) -> str:
        return f"<Definition of {self.kind} in {self.api_version}>"

    @cached_property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.group}"

    @cached_property
    def resource(self) -> ApiResource:
        return ApiResource(self.group, self.version, self.plural, self.kind, namespaced=self.namespaced)


def plural_of(singular: str) -> str:
    if re.search(r"(s|x|z|ch|sh)$", singular):
        return f"{singular}es"
    return f"{singular[:-1]}ies" if re.search(r"[^aeiou]y$", singular) else f"{singular}s"


def spec_shape(owner: str, kind: Any, names: Mapping[str, Any]) -> Shape | None:
    if kind is NoneType:
        return None
    shape = shape_of(kind, f"{owner}.spec", names)
    if not isinstance(shape, Model | Map) or shape.nullable:
        raise DefinitionError(f"{owner}.spec must be a dataclass, a Struct, a Pydantic model, a dict or None.")
    return shape


def status_shape(owner: str, kind: Any, names: Mapping[str, Any]) -> Model | None:
    if kind is NoneType:
        return None
    shape = shape_of(kind, f"{owner}.status", names)
    if not isinstance(shape, Model) or shape.nullable:
        raise DefinitionError(f"{owner}.status must be a dataclass, a Struct, a Pydantic model or None.")
    for member in shape.members:
        if member.key in ENGINE_KEYS:
            raise DefinitionError(
                f"{owner}.status.{member.key} belongs to Tidewheel, which keeps it up to date in every resource. "
                f"Remove or rename {shape.cls.__name__}.{member.name}."
            )
    for model in models_in(shape):
        for member in model.members:
            if member.keeps_null and member.factory is None:
                raise DefinitionError(
                    f"{model.cls.__name__}.{member.name} is in the status of {owner}, where None is stored by leaving "
                    "the key out, so None would read back as its default. Make the default None, or drop `| None`."
                )
    return shape
