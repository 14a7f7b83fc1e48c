"""Declaring hooks, and their answers to reviews, with no cluster."""

import base64
import json
from dataclasses import dataclass

import pytest

import tidewheel as tw
from tidewheel.k8s.apps.v1 import Deployment
from tidewheel.reconcilers.webhooks.configurations import crd_conversions, webhook_routes
from tidewheel.registry import Registry
from tidewheel.runtime.webhook.reviews import WebhookHttpError
from tidewheel.runtime.webhook.server import Call
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.undeclared import overlay


@dataclass
class Size:
    size: int


@dataclass
class Length:
    length: int


def version(spec, name):
    class Box(tw.Resource[spec, Size], group="example.com", version=name, storage=name == "v1"):
        pass

    return Box


async def review(site, operation, new, old=None):
    resource = {"group": site.group, "version": "v2", "resource": "sites"}
    request = {"resource": resource, "userInfo": {}, "operation": operation, "object": new, "oldObject": old}
    route = webhook_routes(site.registry)[f"/validate/{site.group}/v2/sites"]
    return (await route(Call("", {"request": request}, {}, {})))["response"]


@pytest.mark.parametrize("spec", [{"host": "h", "port": 23}, {"host": 1}])
async def test_an_object_that_would_now_be_refused_can_still_lose_its_finalizer_or_be_mended(site, spec):
    stored = {"metadata": {"name": "a", "finalizers": ["a/b"]}, "spec": spec}
    assert (await review(site, "UPDATE", stored | {"metadata": {"name": "a"}}, stored))["allowed"]
    assert (await review(site, "UPDATE", stored | {"spec": {"host": "h", "port": 80}}, stored))["allowed"]
    assert not (await review(site, "UPDATE", stored | {"metadata": {"labels": {"a": "b"}}}, stored))["allowed"]


async def test_warnings_reach_the_sender_and_returning_false_does_not_allow(site):
    body = {"spec": {"host": "h", "port": 80}}
    with site.registry.collecting():
        tw.validator(site.new)(lambda _, admission: admission.warnings.append("Prefer 443."))
        assert (await review(site, "CREATE", body))["warnings"] == ["Prefer 443."]
        tw.validator(site.new)(lambda *_: False)
    with pytest.raises(TypeError, match="raise Denied"):
        await review(site, "CREATE", body)


async def test_each_hook_is_given_its_own_class_of_a_kind_and_the_changes_of_those_before_it():
    with Registry().collecting() as registry:

        class Plain(tw.Resource[dict[str, int], None], group="apps", version="v1", kind="Deployment", external=True):
            pass

        @tw.defaulter(Plain)
        def double(plain, admission):
            plain.spec["replicas"] *= 2
            admission.warnings.append("Doubled.")

        @tw.defaulter(Deployment)
        def add(deployment, admission):
            deployment.spec.replicas += admission.old.spec.replicas

    resource = {"group": "apps", "version": "v1", "resource": "deployments"}
    new, old = ({"spec": {"replicas": count, "newer": 1}} for count in (3, 1))
    request = {"resource": resource, "userInfo": {}, "operation": "UPDATE", "object": new, "oldObject": old}
    [route] = webhook_routes(registry).values()
    response = (await route(Call("", {"request": request}, {}, {})))["response"]
    [change] = json.loads(base64.b64decode(response["patch"]))
    assert (change["path"], change["value"], response["warnings"]) == ("/spec/replicas", 7, ["Doubled."])


async def test_a_failing_hook_logs_no_value_of_its_secret(caplog):
    with Registry().collecting() as registry:

        class Secret(tw.Resource[None, None], group="", version="v1", external=True):
            pass

        tw.validator(Secret)(lambda secret, _: int(secret.to_body()["data"]["key"]))
    resource, body = {"version": "v1", "resource": "secrets"}, {"data": {"key": "aHVudGVyMg=="}}
    request = {"resource": resource, "userInfo": {}, "operation": "CREATE", "object": body}
    with pytest.raises(WebhookHttpError, match="log says why"):
        await webhook_routes(registry)["/validate/v1/secrets"](Call("", {"request": request}, {}, {}))
    assert ("aHVudGVyMg" in caplog.text, "base 10: '[redacted]'" in caplog.text) == (False, True)


@pytest.mark.parametrize(
    ("sent", "before", "after", "wanted"),
    [
        ({"a": 1, "new": 2}, {"a": 1}, {"a": 3}, {"a": 3, "new": 2}),
        ({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"b": 2}, {"b": 2}),
        ({"t": "90s"}, {"t": "1m30s", "d": 0}, {"t": "1m30s", "d": 0}, {"t": "90s"}),
        (["b", "a"], ["a", "b"], ["a", "b"], ["b", "a"]),
    ],
)
def test_a_defaulter_changes_only_what_it_touched(sent, before, after, wanted):
    assert overlay(sent, before, after, fill=False) == wanted


async def test_conversions_are_chained_and_must_reach_every_version():
    with Registry().collecting() as registry:
        one, two = version(Size, "v1"), version(Size, "v2")
        assert crd_conversions(registry, "https://localhost") == {}
        three = version(Length, "v3")
        tw.conversion(one, two)(lambda box: two("renamed", box.spec))
        tw.conversion(two, three)(lambda box: three("renamed", Length(box.spec.size)))
        with pytest.raises(DefinitionError, match="Nothing converts Box from v2 to v1"):
            webhook_routes(registry)
        tw.conversion(three, one)(lambda box: one("renamed", Size(box.spec.length)))
    route = webhook_routes(registry)["/convert"]

    async def convert(body):
        request = {"uid": "1", "desiredAPIVersion": "example.com/v3", "objects": [body]}
        return (await route(Call("", {"request": request}, {}, {})))["response"]

    kept = {"kind": "Box", "metadata": {"name": "a", "uid": "u", "managedFields": []}, "status": {"size": 1}}
    assert (await convert(kept | {"apiVersion": "example.com/v1", "spec": {"size": 2}}))["convertedObjects"] == [
        kept | {"apiVersion": "example.com/v3", "spec": {"length": 2}}
    ]
    assert "spec.size: Required" in (await convert(kept | {"apiVersion": "example.com/v1"}))["result"]["message"]
    for applied_in, owned, outcome in [
        ("v1", "size", "Success"),
        ("v3", "length", "Success"),
        ("v1", "note", "Failure"),
    ]:
        entry = {
            "operation": "Apply",
            "apiVersion": f"example.com/{applied_in}",
            "fieldsV1": {"f:spec": {f"f:{owned}": {}}},
        }
        metadata = {"managedFields": [entry], "resourceVersion": "1"}
        lacking = {"apiVersion": "example.com/v1", "metadata": metadata, "spec": {"note": ""}}
        assert (await convert(kept | lacking))["result"]["status"] == outcome
    assert "no conversion" in (await convert(kept | {"apiVersion": "example.com/v9"}))["result"]["message"]
    with pytest.raises(WebhookHttpError):
        await route(Call("", {}, {}, {}))


def test_mistaken_hooks_are_refused_where_they_are_declared(site):
    async def slow(old):
        return old

    for declare, complaint in [
        (lambda: tw.validator(site.new)(lambda site: None), "must take the object and the Admission"),
        (lambda: tw.defaulter(site.new, operations=["DELETE"]), "among CREATE, UPDATE"),
        (lambda: tw.conversion(site.new, site.new), "two versions of one kind"),
        (lambda: tw.conversion(site.old, site.new)(slow), "cannot be async"),
    ]:
        with pytest.raises(DefinitionError, match=complaint):
            declare()
