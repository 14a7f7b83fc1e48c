import enum
import time
import uuid
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest

import tidewheel as tw
from tests.support import ApiError
from tidewheel.manifests.crds import crds_of
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.resource import definition_of

ZONES = ["a", "b"]


class Tier(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


@dataclass
class Port:
    name: Annotated[str, tw.Field(max_length=15)]
    protocol: Literal["TCP", "UDP"] = "TCP"


class Probe(pydantic.BaseModel):
    """How health is checked."""

    period_seconds: int = pydantic.Field(10, gt=0, description="Between checks.")
    path: pydantic.constr(pattern="^/") | None = None


@dataclass
class Spec:
    image: Annotated[str, tw.Field(pattern="^[a-z]+$", rules=[tw.Rule("self == oldSelf", "is immutable")])]
    """What to run."""
    replicas: Annotated[int, msgspec.Meta(ge=0, le=9)] = 1
    tier: Tier = Tier.FREE
    probe: Probe = field(default_factory=Probe)
    ports: Annotated[list[Port], tw.Field(keys=["name", "protocol"], max_length=2)] = field(default_factory=list)
    zones: set[str] = field(default_factory=set)
    timeout: Annotated[timedelta, tw.Rule("self < duration('1h')", "is too long")] | None = timedelta(seconds=90)


@dataclass
class Status:
    replicas: int
    selector: str = ""
    ports: Annotated[list[Port], tw.Field(keys=["name", "protocol"])] = field(default_factory=list)


@dataclass
class Node:
    children: list["Node"]


@dataclass
class Stamped:
    at: float = field(default_factory=time.time)


def model(kind, *default, name="my_field"):
    return make_dataclass("Holder", [(name, kind, *default)])


def schema(registry):
    return crds_of(registry)[-1]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def test_the_server_defaults_checks_and_scales_as_declared(declare, install, api):
    rule = tw.Rule("self.spec.tier == 'paid' || self.spec.replicas < 5", "needs the paid tier")
    declare(Spec, Status, scale=tw.Scale(selector=".status.selector"), rules=[rule], short_names=["th"])
    things = install()
    assert things.create("a", {"image": "x"})["spec"] == {
        "image": "x",
        "replicas": 1,
        "tier": "free",
        "probe": {"periodSeconds": 10},
        "ports": [],
        "zones": [],
        "timeout": "1m30s",
    }
    for change, complaint in [
        ({"image": None}, "spec.image: Required"),
        ({"image": "X"}, "should match"),
        ({"image": "y"}, "is immutable"),
        ({"replicas": 10}, "less than or equal to 9"),
        ({"replicas": 5}, "needs the paid tier"),
        ({"tier": "gold"}, "Unsupported value"),
        ({"probe": {"periodSeconds": 0}}, "greater than 0"),
        ({"probe": {"path": "x"}}, "should match"),
        ({"ports": [{"name": "a"}, {"name": "a"}]}, "Duplicate"),
        ({"ports": [{"name": name} for name in "abc"]}, "at most 2"),
        ({"zones": ["a", "a"]}, "Duplicate"),
        ({"timeout": "2h"}, "is too long"),
        ({"timeout": "1 min"}, "should match"),
    ]:
        with pytest.raises(ApiError, match=complaint):
            things.patch("a", {"spec": change})
    conditions = {"conditions": [{"type": "Ready", "status": "False"}], "observedGeneration": 1}
    assert things.patch("a", {"status": conditions}, "status")["status"] == conditions
    things.patch("a", {"status": {"replicas": 1, "selector": "a=b"}}, "status")
    assert things.patch("a", {"spec": {"replicas": 3}}, "scale")["status"] == {"replicas": 1, "selector": "a=b"}
    assert things.get("a")["spec"]["replicas"] == 3
    assert api.get(f"/apis/{things.api_version}")["resources"][0]["shortNames"] == ["th"]


def test_a_cluster_scoped_kind_with_only_defaults_needs_no_spec(declare, install):
    declare(Probe, name="Policy", scope="Cluster")
    policies = install()
    assert (policies.plural, policies.namespace) == ("policies", None)
    assert policies.create("a")["spec"] == {"periodSeconds": 10}


def test_descriptions_come_from_docstrings_and_annotations(declare, registry):
    declare(Spec)
    spec = schema(registry)["properties"]["spec"]
    fields = spec["properties"]
    assert "description" not in spec
    assert fields["image"]["description"] == "What to run."
    assert fields["probe"]["description"] == "How health is checked."
    assert fields["probe"]["properties"]["periodSeconds"]["description"] == "Between checks."


def test_columns_take_their_types_from_the_schema_and_end_with_ready_and_age(declare, registry):
    declare(Spec, columns=[tw.Column("Want", ".spec.replicas", wide=True), tw.Column("First", ".spec.ports[0].name")])
    columns = crds_of(registry)[0]["spec"]["versions"][0]["additionalPrinterColumns"]
    assert [(each["name"], each["type"], each.get("priority")) for each in columns] == [
        ("Want", "integer", 1),
        ("First", "string", None),
        ("Ready", "string", None),
        ("Age", "date", None),
    ]


@pytest.mark.parametrize(
    ("kind", "factory", "default"),
    [
        (list[str], lambda: ["a"], ["a"]),
        (list[str], lambda: list(ZONES), ["a", "b"]),
        (set[Tier], lambda: {Tier.PAID, Tier.FREE}, ["free", "paid"]),
        (Port, lambda: Port("web"), {"name": "web", "protocol": "TCP"}),
        (Stamped, Stamped, {}),
        (Stamped, lambda: Stamped(), None),
        (uuid.UUID, uuid.uuid4, None),
        (int, lambda: datetime.now(UTC).year, None),
        (int, lambda: int(time.time()), None),
        (list[int], lambda: [int(time.time()) for _ in "a"], None),
    ],
)
def test_only_a_constant_factory_gives_the_crd_a_default(declare, registry, kind, factory, default):
    cls = declare(model(kind, field(default_factory=factory)))
    spec = schema(registry)["properties"]["spec"]
    assert spec["properties"]["myField"].get("default") == default
    assert "required" not in spec
    assert type(cls.from_body({}).spec.my_field) is type(factory())


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (Node, r"myField\.children\[\*\] \(Node\.children\) contains Node within itself"),
        (Port | Probe, r"myField \(Holder\.my_field\) has the type .*one optional field for each"),
        (list[str | bool], r"myField\[\*\] .* has the type str \| bool"),
        (Literal["a", 1], "myField .*Literals of one type"),
        (tuple[int, str], "myField .*fixed length"),
        (dict[int, str], "myField .*keys of type int"),
        (set[tuple[int, ...]], "myField .*set of something other than scalars"),
        (complex, "myField .*has the type complex"),
        (Annotated[str, tw.Field(ge=1)], "myField .*only a number"),
        (Annotated[list[Port], tw.Field(keys=["port"])], "myField .*has the key 'port'"),
        (pydantic.create_model("Login", word=(pydantic.SecretStr, ...)), r"myField\.word .*SecretStr"),
    ],
)
def test_a_type_that_cannot_be_expressed_names_its_field(declare, kind, complaint):
    with pytest.raises(DefinitionError, match=rf"^Thing\.spec\.{complaint}"):
        declare(model(kind))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"status": model(list[str], name="conditions")}, "status.conditions belongs to Tidewheel"),
        ({"status": model(int, name="observed_generation")}, "status.observedGeneration belongs to Tidewheel"),
        ({"status": model(int | None, 5)}, "Holder.my_field .* None would read back as its default"),
        ({"status": dict[str, Any]}, "status must be a dataclass"),
        ({"spec": model("Missing")}, "Holder.my_field cannot be resolved"),
        ({"spec": model(int, None)}, "defaults to None"),
        ({"spec": model(Tier, "gold")}, "default of Holder.my_field does not fit"),
        ({"spec": make_dataclass("Two", [("a_b", int), ("aB", int)])}, "same name on the wire as a_b"),
        ({"group": "example"}, "must be a domain"),
        ({"plural": "Things"}, "plural of Thing cannot be"),
        ({"scope": "cluster"}, "scope of Thing"),
        ({"columns": [tw.Column("P", ".spec.probe.period_seconds")]}, "no 'period_seconds' among periodSeconds"),
        ({"scale": tw.Scale()}, "scale of Thing names .status.replicas"),
        ({"scale": tw.Scale(spec=".spec.image")}, "must be of type integer"),
    ],
)
def test_a_mistaken_declaration_says_what_is_wrong(declare, registry, options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        declare(**{"spec": Spec} | options) and crds_of(registry)


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ({"version": "v1"}, "both declare version v1"),
        ({"version": "v2"}, "exactly one of its classes needs storage=True"),
        ({"version": "v2", "scope": "Cluster"}, "same scope"),
        ({"version": "v2", "plural": "stuff"}, "same plural"),
    ],
)
def test_versions_must_agree(declare, registry, second, complaint):
    declare(Spec, group="example.com")
    declare(Spec, group="example.com", **second)
    with pytest.raises(DefinitionError, match=complaint):
        crds_of(registry)


def test_a_ready_made_crd_is_listed_and_an_external_class_is_not(declare, registry):
    spec = {"group": "example.com", "names": {"plural": "things"}}
    tw.declare_crd({"spec": spec})
    cls = declare(Spec, group="example.com", external=True)
    assert [(each["metadata"]["name"], each["spec"]) for each in crds_of(registry)] == [("things.example.com", spec)]
    assert definition_of(cls) in registry.declarations
    declare(Spec, group="example.com")
    with pytest.raises(DefinitionError, match="declared twice"):
        crds_of(registry)
    with pytest.raises(DefinitionError, match=r"needs spec\.group"):
        tw.declare_crd({})
