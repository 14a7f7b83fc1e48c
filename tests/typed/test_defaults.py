"""A default that varies is stored, so that every reconcile sees the same value."""

import itertools
import os
import uuid
from dataclasses import dataclass, field, make_dataclass
from datetime import date

import pydantic
import pytest

import tidewheel as tw
from tests.reconcilers.operators import ready
from tests.support import eventually
from tests.support.sources import operator_source
from tests.support.values import record
from tidewheel.objects.codec import encode_json
from tidewheel.registry import Registry
from tidewheel.typed.resource import from_record, unstored_defaults

OPERATOR = """
import uuid
from dataclasses import dataclass, field
import tidewheel as tw

@dataclass
class Spec:
    text: str = ""
    token: uuid.UUID = field(default_factory=uuid.uuid4)

class Widget(tw.Resource[Spec, None], group=GROUP, version="v1"):
    pass

@tw.reconciler(Widget)
async def notes(widget, ctx):
    record(widget.metadata.name, token=str(widget.spec.token))
"""


@dataclass
class Item:
    name: str = "unnamed"
    id: uuid.UUID = field(default_factory=uuid.uuid4)


class Derived(pydantic.BaseModel):
    name: str
    title: str = pydantic.Field(default_factory=lambda fields: fields["name"])


def read(kind, factory, spec, **options):
    model = make_dataclass("Spec", [("it", kind, field(default_factory=factory))])
    with Registry().collecting():

        class Thing(tw.Resource[model, None], group="example.com", version="v1", **options):
            pass

    return from_record(Thing, record(raw=encode_json({"metadata": {"name": "a"}, "spec": spec})))


@pytest.mark.parametrize(
    ("kind", "factory", "is_stored"),
    [
        (uuid.UUID, uuid.uuid4, True),
        (int, itertools.count().__next__, True),
        (date, date.today, True),
        (Item, lambda: Item(), True),
        (str, lambda: os.environ.get("IMAGE", "app:1"), False),
        (list[str], list, False),
    ],
)
def test_only_a_default_that_varies_is_stored(kind, factory, is_stored):
    thing = read(kind, factory, {})
    spec = thing.to_body()["spec"]
    assert unstored_defaults(thing) == ({"spec": spec} if is_stored else {})
    assert unstored_defaults(read(kind, factory, spec)) == {}
    assert unstored_defaults(read(kind, factory, {}, external=True)) == {}


def test_an_item_gets_its_default_and_nothing_else():
    given = {"id": str(uuid.UUID(int=1))}
    thing = read(dict[str, list[Item]], dict, {"it": {"a": [given, {"undeclared": 1}], "b": [given]}})
    made = {"undeclared": 1, "id": str(thing.spec.it["a"][1].id)}
    assert unstored_defaults(thing) == {"spec": {"it": {"a": [given, made]}}}
    assert unstored_defaults(read(list[Derived], list, {"it": [{"name": "a"}]})) == {}


def test_every_reconcile_sees_one_value_and_a_crd_that_drops_it_holds_up_no_reconcile(widgets, make_kind, run_operator):
    spec = {"type": "object", "properties": {"text": {"type": "string"}}}
    status = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    outdated = make_kind(schema={"type": "object", "properties": {"spec": spec, "status": status}})
    operator = run_operator(operator_source(OPERATOR))
    run_operator(operator_source(OPERATOR), group=outdated.group)
    for kind in (widgets, outdated):
        kind.create("w", {"text": "a"})
    token = eventually(lambda: ready(widgets))["spec"]["token"]
    widgets.patch("w", {"spec": {"text": "b"}})
    eventually(lambda: ready(widgets) and ready(outdated))
    assert operator.calls("w") == [{"token": token}] * 2
