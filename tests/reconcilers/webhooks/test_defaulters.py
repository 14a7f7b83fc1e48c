"""A defaulter on a class that declares only some fields leaves the others with their objects."""

import base64
import json
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated

import pytest

import tidewheel as tw
from tidewheel.reconcilers.webhooks.configurations import webhook_routes
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.server import Call


@dataclass
class Container:
    name: str
    image: str


@dataclass
class Spec:
    plain: list[Container] = field(default_factory=list)
    keyed: Annotated[list[Container], tw.Field(keys=["name"])] = field(default_factory=list)
    named: dict[str, Container] = field(default_factory=dict)
    ordered: list[Container] = field(default_factory=list)

    def __post_init__(self):
        self.ordered.sort(key=lambda each: each.name)


def item(name, image="old"):
    return {"name": name, "image": image, "env": [name]}


A, B, SIDE = item("a"), item("b"), {"name": "side", "image": "s"}


async def default(spec, change):
    """The spec as patched, or the refusal."""
    with Registry().collecting() as registry:

        class Pod(tw.Resource[Spec, None], group="example.com", version="v1", external=True):
            pass

        @tw.defaulter(Pod)
        def hook(pod, _):
            change(pod.spec)

    body = {"apiVersion": "example.com/v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": deepcopy(spec)}
    resource = {"group": "example.com", "version": "v1", "resource": "pods"}
    request = {"resource": resource, "userInfo": {}, "operation": "CREATE", "object": body}
    [route] = webhook_routes(registry).values()
    response = (await route(Call("", {"request": request}, {}, {})))["response"]
    if not response["allowed"]:
        return response["status"]["message"]
    for operation in json.loads(base64.b64decode(response.get("patch", "")) or "[]"):
        *steps, last = operation["path"].split("/")[1:]
        parent = body
        for step in steps:
            parent = parent[step]
        parent[last] = operation["value"]
    return body["spec"]


def edit(items):
    for each in items:
        each.image = "new"
    return items


def rebuild(items):
    items[:] = [replace(each, image="new") for each in reversed(items)]


def move(spec):
    spec.keyed.append(edit(spec.plain).pop(0))


def swap(spec):
    spec.named = {"x": spec.named["y"], "y": spec.named["x"]}


def copy(spec):
    spec.plain = [*deepcopy(spec.plain)[::-1], Container("side", "s")]


NEW_A, NEW_B = item("a", "new"), item("b", "new")


@pytest.mark.parametrize(
    ("sent", "change", "wanted"),
    [
        ({"plain": [A, B]}, lambda s: edit(s.plain).append(Container("side", "s")), {"plain": [NEW_A, NEW_B, SIDE]}),
        ({"plain": [A, B]}, lambda s: edit(s.plain).reverse(), {"plain": [NEW_B, NEW_A]}),
        ({"plain": [A, B]}, lambda s: edit(s.plain).pop(0), {"plain": [NEW_B]}),
        ({"plain": [A, B]}, move, {"plain": [NEW_B], "keyed": [NEW_A]}),
        ({"plain": [A, B]}, copy, {"plain": [B, A, SIDE]}),
        ({"keyed": [A, B]}, lambda s: rebuild(s.keyed), {"keyed": [NEW_B, NEW_A]}),
        ({"named": {"x": A, "y": B}}, swap, {"named": {"x": B, "y": A}}),
        ({"ordered": [B, A]}, lambda s: edit(s.ordered), {"ordered": [NEW_A, NEW_B]}),
        ({"plain": [SIDE]}, lambda s: rebuild(s.plain), {"plain": [SIDE | {"image": "new"}]}),
    ],
)
async def test_undeclared_fields_stay_with_their_item(sent, change, wanted):
    assert await default(sent, change) == wanted


@pytest.mark.parametrize(
    ("items", "change"), [([A, B], lambda s: rebuild(s.plain)), ([A, A | {"env": ["other"]}], copy)]
)
async def test_a_write_is_refused_if_undeclared_fields_have_no_sure_place(items, change):
    assert "items of spec.plain, and Pod does not declare their fields env" in await default({"plain": items}, change)
