"""Seeded types, and seeded values of them, by way of the real API server."""

import dataclasses
import enum
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest

from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import parse_record
from tidewheel.typed.resource import from_record, status_fields


class Colour(enum.Enum):
    RED = "red"
    DARK_BLUE = "dark-blue"


def text(rng):
    return rng.choice(["", "snake_case", "a/b~c", 'é\n"☃"', "<&>", "7"])


LEAVES = [
    (str, text),
    (int, lambda rng: rng.choice([0, -1, 2**63 - 1, rng.randrange(1000)])),
    (float, lambda rng: rng.choice([0.0, 2.0, -1e-9, 1e300, rng.random()])),
    (bool, lambda rng: rng.random() < 0.5),
    (bytes, lambda rng: rng.randbytes(rng.randrange(5))),
    (int | str, lambda rng: rng.choice([80, "80", "25%"])),
    (Colour, lambda rng: rng.choice(list(Colour))),
    (Literal["a", "b_c"], lambda rng: rng.choice(["a", "b_c"])),
    (Literal[1, 2], lambda rng: rng.choice([1, 2])),
    (date, lambda rng: date(2030, 1, rng.randint(1, 31))),
    (
        datetime,
        lambda rng: datetime(
            2030, 1, 2, 3, 4, 5, rng.choice([0, 123]), rng.choice([UTC, timezone(timedelta(hours=2))])
        ),
    ),
    (timedelta, lambda rng: timedelta(seconds=rng.choice([0, -90, 0.000001, 1.5, 200_000]))),
    (UUID, lambda rng: UUID(int=rng.getrandbits(128))),
    (Decimal, lambda rng: rng.choice([Decimal("1.10"), Decimal("-1E+3"), Decimal(0)])),
]
FREE = [
    (Any, lambda rng: rng.choice([1, "x", [1, {"a_b": 2}], {"under_score": {"deep_er": True}}])),
    (dict[str, Any], lambda rng: rng.choice([{}, {"under_score": [1.5, None], "x": {}}])),
]


def any_type(rng, depth, status):
    """A type, and a function that draws its values."""
    form = rng.choice(["leaf", "leaf", "set", "free", *(["list", "tuple", "map", "model", "model"] if depth else [])])
    if form == "model":
        return any_model(rng, depth - 1, status)
    if form in ("leaf", "free"):
        return rng.choice(LEAVES if form == "leaf" else FREE)
    kind, draw = rng.choice(LEAVES) if form == "set" else any_type(rng, depth - 1, status)
    if form == "map":
        return dict[str, kind], lambda rng: {text(rng): draw(rng) for _ in range(rng.randrange(3))}
    if form == "list" and rng.random() < 0.3:
        kind, draw = optional(kind, draw)
    container = {"list": list, "tuple": tuple, "set": rng.choice([set, frozenset])}[form]
    hint = tuple[kind, ...] if form == "tuple" else container[kind]
    return hint, lambda rng: container(draw(rng) for _ in range(rng.randrange(3)))


def optional(kind, draw):
    return kind | None, lambda rng: None if rng.random() < 0.4 else draw(rng)


def any_model(rng, depth, status, size=3):
    fields, draws = [], {}
    for number in range(size):
        kind, draw = any_type(rng, depth, status)
        default = []
        if (kind, draw) in LEAVES and rng.random() < 0.4:
            default = [draw(rng)]
        if rng.random() < 0.3 and not (status and default):
            kind, draw = optional(kind, draw)
            default = default or rng.choice([[], [None]])
        fields.append((f"my_field_{number}", kind, *default))
        draws[f"my_field_{number}"] = draw
    name, library = f"Model{rng.getrandbits(32)}", rng.choice(["dataclass", "msgspec", "pydantic"])
    if library == "dataclass":
        cls = dataclasses.make_dataclass(name, fields, kw_only=True)
    elif library == "msgspec":
        cls = msgspec.defstruct(name, fields, kw_only=True)
    else:
        definitions = {each[0]: (*each[1:], ...)[:2] for each in fields}
        cls = pydantic.create_model(name, __config__={"arbitrary_types_allowed": True}, **definitions)
    return cls, lambda rng: cls(**{key: draw(rng) for key, draw in draws.items()})


@pytest.mark.parametrize("seed", range(6))
def test_any_value_of_any_type_comes_back_from_the_server_as_it_was(seed, declare, install, api):
    rng = random.Random(seed)
    (spec_type, draw_spec), (status_type, draw_status) = any_model(rng, 3, False, 25), any_model(rng, 3, True, 15)
    cls = declare(spec_type, status_type)
    things = install()
    for number in range(8):
        spec, status = draw_spec(rng), draw_status(rng)
        sent = cls(f"t{number}", spec).to_body()
        api.create(things.path(), sent, fieldValidation="Strict")
        fields = status_fields(cls, status)
        stored = api.patch(things.path(f"t{number}", "status"), {"status": fields}, fieldValidation="Strict")
        read = from_record(cls, parse_record(encode_json(stored), things.resource))
        assert (read.spec, read.status) == (spec, status)
        assert stored["spec"] == sent["spec"]
        assert stored["status"] == {key: value for key, value in fields.items() if value is not None}
