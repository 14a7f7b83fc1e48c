"""Users' annotations are evaluated only where a schema needs them, however their Python stores them."""

import sys

import pytest
import yaml

from tests.support.processes import Process

DEFERRED = pytest.mark.skipif(sys.version_info < (3, 14), reason="Python defers annotations from 3.14.")

OPERATOR = """
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, ClassVar

import kopf, msgspec, tidewheel as tw
from tidewheel.lifecycle.runner import handler

if TYPE_CHECKING:
    from elsewhere import Absent

class Port(msgspec.Struct):
    helper: ClassVar[Absent]
    number: Annotated[Number, tw.Field(ge=1)]

@dataclass
class Spec:
    helper: ClassVar[Absent]
    ports: list[Port]
    size: Number | None = None
    cache: Absent | None = field(default=None, init=False)

Number = int

class Site(tw.Resource[Spec, None], group="example.com", version="v1"):
    helper: ClassVar[Absent]

@tw.reconciler(Site)
def site(obj: Absent, ctx: Absent.Context) -> Absent: ...

@tw.validator(Site)
def check(obj: Absent, admission: Absent) -> None: ...

@kopf.on.event("pods")
def pod(patch: Absent, **_: Absent) -> None: ...

@handler
def provision(run: Absent) -> None: ...
"""


def manifests(folder, source):
    (folder / "sites.py").write_text(source)
    command = [sys.executable, "-m", "tidewheel", "manifests", "sites.py"]
    with Process(command, folder / "log", {"ANARCHY_COMPONENT": "runner"}) as process:
        return process.wait(), process.log()


def spec_of(printed):
    (crd,) = (each for each in yaml.safe_load_all(printed) if each.get("kind") == "CustomResourceDefinition")
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


@pytest.mark.parametrize(
    "head", ["from __future__ import annotations", pytest.param("", marks=DEFERRED)], ids=["text", "deferred"]
)
def test_names_may_be_defined_later_or_only_for_the_type_checker(tmp_path, head):
    code, printed = manifests(tmp_path, head + OPERATOR)
    assert code == 0, printed
    spec = spec_of(printed)
    assert {name: each["type"] for name, each in spec.items()} == {"ports": "array", "size": "integer"}
    assert spec["ports"]["items"]["properties"]["number"]["minimum"] == 1


@DEFERRED
def test_a_stored_field_of_an_undefined_type_is_named(tmp_path):
    code, printed = manifests(tmp_path, OPERATOR.replace("size: Number", "size: Absent"))
    assert (code, "The type of Spec.size cannot be resolved: name 'Absent' is not defined" in printed) == (1, True)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python has type parameters from 3.12.")
def test_an_annotation_in_quotes_may_name_a_type_parameter(tmp_path):
    source = """
import dataclasses, tidewheel as tw

@dataclasses.dataclass
class Box[T]:
    item: "T"

class Site(tw.Resource[Box[int], None], group="example.com", version="v1"): ...

@tw.reconciler(Site)
def site(obj, ctx): ...
"""
    code, printed = manifests(tmp_path, source)
    assert code == 0, printed
    assert spec_of(printed)["item"]["type"] == "integer"
