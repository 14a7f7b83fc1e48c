"""An object that is read and written again keeps the fields that its class does not declare."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated

import pytest

import tidewheel as tw
from tidewheel.objects.errors import TidewheelError


@dataclass
class Container:
    name: str
    image: str


@dataclass
class Part:
    plain: list[Container] = field(default_factory=list)
    keyed: Annotated[list[Container], tw.Field(keys=["name"])] = field(default_factory=list)
    note: str | None = None


A, B = ({"name": name, "image": "old", "env": [name]} for name in "ab")
PART = {"plain": [A, B], "keyed": [A, B], "note": "n", "other": {"a": 1}}
STATUS = PART | {"observedGeneration": 1}


@pytest.fixture
def read(declare):
    return declare(Part, Part).from_body(
        {"metadata": {"name": "a"}, "spec": PART, "status": STATUS, "data": {"k": "v"}}
    )


@pytest.mark.parametrize("part", ["spec", "status"])
@pytest.mark.parametrize("copy", [lambda each: each, deepcopy], ids=["itself", "deep copy"])
def test_they_stay_with_their_objects(read, part, copy):
    getattr(read, part)
    read = copy(read)
    value = getattr(read, part)
    value.plain.reverse()
    value.plain[0].image = "new"
    setattr(read, part, replace(value, keyed=[replace(value.keyed[1], image="new")], note=None))
    changed = {"plain": [B | {"image": "new"}, A], "keyed": [B | {"image": "new"}], "note": None}
    wanted = {"spec": PART, "status": STATUS, "data": {"k": "v"}}
    wanted[part] = {key: each for key, each in (wanted[part] | changed).items() if each is not None}
    assert {key: read.to_body()[key] for key in wanted} == wanted


def test_items_that_cannot_be_told_apart_are_refused(read):
    read.spec.plain = [replace(each, image="new") for each in read.spec.plain]
    with pytest.raises(TidewheelError, match=r"replaced items of spec\.plain.*fields env"):
        read.to_body()


def test_a_body_shares_nothing_with_its_object(read):
    read.to_body()["spec"]["other"]["a"] = 2
    assert read.to_body()["spec"] == PART


def test_a_class_with_no_spec_or_status_keeps_both(declare):
    read = declare(None).from_body({"spec": PART, "status": STATUS})
    assert (read.status, read.to_body()["spec"], read.to_body()["status"]) == (None, PART, STATUS)
