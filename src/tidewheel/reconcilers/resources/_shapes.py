"""A Python type, reduced to what the wire needs. Schemas, decoders and encoders are all made from this one reading."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

import msgspec

from tidewheel.objects.codec import Json

ABSENT: Final[Any] = msgspec.UNSET
"""Survives copying and pickling, as a plain object would not."""


@dataclass(eq=False, kw_only=True)
class Shape:
    facets: Json = field(default_factory=dict)
    """Schema keywords that the structure does not give: a leaf's type, bounds, rules, a description."""
    nullable: bool = False


@dataclass(eq=False)
class Leaf(Shape):
    wire: Any
    """The type that msgspec decodes."""
    load: Callable[[Any], Any] | None = None
    dump: Callable[[Any], Any] | None = None


@dataclass(eq=False)
class FreeForm(Shape):
    """Any JSON."""


@dataclass(eq=False)
class Array(Shape):
    item: Shape
    container: type


@dataclass(eq=False)
class Map(Shape):
    value: Shape


@dataclass(eq=False)
class Member:
    name: str
    key: str
    """The name on the wire."""
    shape: Shape
    default: Any = ABSENT
    factory: Callable[..., Any] | None = None

    @property
    def has_default(self) -> bool:
        return self.default is not ABSENT or self.factory is not None

    @property
    def required(self) -> bool:
        return not (self.has_default or self.shape.nullable)

    @property
    def keeps_null(self) -> bool:
        """Whether None has to be written out, because an absent key would read as something else."""
        return self.shape.nullable and self.has_default and self.default is not None


@dataclass(eq=False)
class Model(Shape):
    cls: type
    members: list[Member]
    validate: Callable[[Json], Any] | None = None
    """Makes an instance from the attributes that are present. None if the class is simply called."""
    identity: tuple[str, ...] = ()
    """The keys by which it is told from the other items of its list."""


def models_in(shape: Shape) -> Iterator[Model]:
    if isinstance(shape, Model):
        yield shape
        for member in shape.members:
            yield from models_in(member.shape)
    elif isinstance(shape, Array):
        yield from models_in(shape.item)
    elif isinstance(shape, Map):
        yield from models_in(shape.value)
