from __future__ import annotations

import copy
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from ipaddress import IPv4Address
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import pydantic
import pytest

import tidewheel as tw
from tidewheel.k8s.meta.v1 import LabelSelector
from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import parse_record
from tidewheel.typed.resource import definition_of, from_record, record_of, status_fields

T = TypeVar("T")


class Port(msgspec.Struct):
    port_number: int
    url: str = msgspec.field(default="", name="URL")
    tags: list[str] = msgspec.field(default_factory=lambda: ["web"])

    def __post_init__(self):
        if self.port_number == 13:
            raise ValueError("Unlucky")


class Limits(pydantic.BaseModel):
    max_cpu: int = pydantic.Field(1, ge=1, alias="maxCPU")
    host_address: IPv4Address | None = None


@dataclass
class Spec:
    display_name: str
    ports: dict[str, list[Port]] = field(default_factory=dict)
    limits: Limits | None = None
    from_: str | None = None
    pod_ip: Annotated[str, tw.Field(name="podIP")] | None = None


@dataclass
class Detail:
    seen_at: datetime | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class Status:
    ready_count: int = 0
    detail: Detail | None = None


@dataclass
class Strict:
    phase: str
    count: int


@dataclass
class Box(Generic[T]):
    content: T


@pytest.fixture
def thing(declare):
    return declare(Spec, Status, group="example.com")


def body(spec=None, **more):
    return {"metadata": {"name": "a", "namespace": "n"}, "spec": {"displayName": "x"} | (spec or {})} | more


def test_names_are_camel_case_unless_given_and_map_keys_are_left_alone(thing):
    limits = Limits(maxCPU=2, host_address="192.0.2.1")
    made = thing("a", Spec("x", {"my_key": [Port(80, "u")]}, limits, "f", "ip"), namespace="n", labels={"a_b": "c"})
    assert made.to_body() == {
        "apiVersion": "example.com/v1",
        "kind": "Thing",
        "metadata": {"name": "a", "namespace": "n", "labels": {"a_b": "c"}},
        "spec": {
            "displayName": "x",
            "ports": {"my_key": [{"portNumber": 80, "URL": "u", "tags": ["web"]}]},
            "limits": {"maxCPU": 2, "hostAddress": "192.0.2.1"},
            "from": "f",
            "podIP": "ip",
        },
    }
    assert thing.from_body(made.to_body()).spec == made.spec


@pytest.mark.parametrize(
    ("given", "path", "cause"),
    [
        (body({"displayName": 1}), "spec.displayName", "Expected `str`, got `int`"),
        ({"metadata": {"name": "a", "namespace": "n"}}, "spec.displayName", "Required"),
        (body() | {"spec": []}, "spec", "Expected `object"),
        (body({"ports": {"k": [{"portNumber": 1}, {}]}}), "spec.ports[k][1].portNumber", "Required"),
        (body({"ports": {"k": [{"portNumber": 13}]}}), "spec.ports[k][0]", "Unlucky"),
        (body({"limits": {"maxCPU": 0}}), "spec.limits.maxCPU", "greater than or equal to 1"),
        (body({"limits": {"hostAddress": "x"}}), "spec.limits.hostAddress", "IPv4"),
        (body(metadata={"name": "a", "namespace": "n", "generation": "x"}), "metadata.generation", "Expected `int`"),
        (body(apiVersion="example.com/v2"), "apiVersion", "Expected example.com/v1"),
    ],
)
def test_an_object_that_does_not_fit_names_itself_the_field_and_the_cause(thing, given, path, cause):
    with pytest.raises(tw.InvalidObject, match=r"^Thing n/a is invalid: ") as caught:
        thing.from_body(given)
    assert caught.value.path == path
    assert cause in caught.value.cause


def test_a_record_gives_typed_metadata_and_conditions_and_ignores_unknown_keys(thing):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": True}
    metadata = {"name": "a", "creationTimestamp": "2030-01-01T00:00:00Z", "ownerReferences": [owner]}
    status = {"readyCount": 2, "observedGeneration": 3, "conditions": [{"type": "Ready", "status": "True"}]}
    given = body({"new": 1}, metadata=metadata | {"managedFields": [{}]}, status=status)
    record = parse_record(encode_json(given), definition_of(thing).resource)
    read = from_record(thing, record)
    assert read.metadata.creation_timestamp == datetime(2030, 1, 1, tzinfo=UTC)
    assert read.metadata.owner_references[0].controller
    assert (read.status, read.conditions) == (Status(2), (tw.Condition(type="Ready", status="True"),))
    assert (read.to_body()["metadata"], read.to_body()["status"]) == (metadata, status)
    assert (record_of(read), record_of(thing.from_body(given))) == (record, None)


def test_an_absent_status_reads_as_the_defaults_and_stays_absent(thing):
    read = copy.deepcopy(thing.from_body(body()))
    assert (read.status, read.conditions) == (Status(), ())
    assert "status" not in read.to_body()
    assert thing("a", Spec("x"), status=Status()).to_body()["status"] == {"readyCount": 0}


def test_a_status_with_required_fields_is_missing_or_invalid(declare):
    cls = declare(Spec, Strict)
    with pytest.raises(LookupError, match="Thing n/a has no status yet, and Strict requires phase, count"):
        _ = cls.from_body(body(status={"conditions": []})).status
    half = cls.from_body(body(status={"phase": "x"}))
    with pytest.raises(tw.InvalidObject, match=r"status\.count: Required"):
        _ = half.status


def test_status_fields_has_every_top_level_key_and_no_nested_none(thing, declare):
    assert status_fields(thing, Status()) == {"readyCount": 0, "detail": None}
    nested = Status(1, Detail(extra={"a": None, "b": {"c": None}}))
    assert status_fields(thing, nested) == {"readyCount": 1, "detail": {"extra": {"b": {}}}}
    assert status_fields(declare(Spec), None) == {}
    with pytest.raises(TypeError, match="must be Status, not dict"):
        status_fields(thing, {})
    with pytest.raises(ValueError, match="no time zone"):
        status_fields(thing, Status(1, Detail(datetime.fromisoformat("2030-01-01"))))


def test_objects_share_nothing(thing):
    one, other = thing.from_body(body()), thing.from_body(body())
    one.metadata.labels["a"] = "b"
    one.spec.ports["k"] = []
    one.to_body()["spec"]["ports"]["k"].append(1)
    assert (other.metadata.labels, other.spec.ports, one.spec.ports) == ({}, {}, {"k": []})
    assert one != other == thing.from_body(body())


def test_local_and_generic_types_resolve():
    @dataclass
    class Inner:
        some_value: int

    @dataclass
    class Outer:
        box: Box[list[Inner]]

    class Local(tw.Resource[Outer, None], group="example.com", version="v1"):
        pass

    assert Local.from_body({"spec": {"box": {"content": [{"someValue": 1}]}}}).spec == Outer(Box([Inner(1)]))


def test_a_spec_may_be_free_form_or_absent(declare):
    assert declare(dict[str, Any]).from_body({"spec": {"a_b": 1}}).spec == {"a_b": 1}
    assert "spec" not in declare(None)("a", None).to_body()


def test_declaring_imports_nothing_heavy():
    code = "import sys, tidewheel as tw; tw.Resource, tw.validator; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "msgspec" in modules
    assert not {"httptools", "pydantic", "cryptography", "yaml"} & set(modules)


@dataclass
class Disk:
    size: tw.Quantity


@dataclass
class Disks:
    disks: list[Disk] | None = None


def test_a_value_of_the_wrong_type_is_named(declare):
    thing = declare(Disks, Disks)
    with pytest.raises(TypeError, match=r"^Thing\.status\.disks\[0\] must be Disk, not dict\.$"):
        status_fields(thing, Disks([{"size": "1Gi"}]))
    with pytest.raises(TypeError, match=r"^Thing\.spec must be Disks, not dict\.$"):
        thing("a", {}).to_body()
    with pytest.raises(tw.InvalidObject, match=r"spec\.disks\[0\]\.size: '1GB' is not a quantity"):
        thing.from_body({"spec": {"disks": [{"size": "1GB"}]}})


def test_a_pydantic_model_may_have_a_quantity_and_a_generated_part(declare):
    class Spec(pydantic.BaseModel):
        size: tw.Quantity
        selector: LabelSelector

    stored = {"size": "1Gi", "selector": {"matchLabels": {"a": "b"}}}
    thing = declare(Spec).from_body({"spec": stored})
    assert thing.spec == Spec(size="1024Mi", selector=LabelSelector(match_labels={"a": "b"}))
    assert thing.to_body()["spec"] == stored
    with pytest.raises(tw.TidewheelError, match="would not apply to a quantity"):
        declare(dict[str, Annotated[tw.Quantity, tw.Field(le=1)]])
