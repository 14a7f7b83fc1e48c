"""Installing CRDs."""

import secrets

import pytest

from tests.support import Kind
from tidewheel.local import ClusterError, install_crds


@pytest.fixture
def things(api, namespace, made_kinds):
    made_kinds.append(Kind(api, f"g{secrets.token_hex(4)}.example.com", "v1", "things", "Thing", namespace))
    return made_kinds[-1]


def crd(kind, *fields, plural="things", scope="Namespaced"):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in fields}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind.kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{kind.group}"},
        "spec": {"group": kind.group, "scope": scope, "names": names, "versions": [version]},
    }


async def test_a_kind_is_usable_at_once_and_keeps_its_objects_when_changed(client, api, things):
    await install_crds(client, [crd(things, "a", "b")])
    things.create("one", a="kept")
    await install_crds(client, [crd(things, "a", "c")])
    stored = api.get(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/things.{things.group}")
    assert set(stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]) == {"a", "c"}
    assert things.get("one")["a"] == "kept"


async def test_a_refusal_names_the_crd_and_the_reason(client, things, made_kinds):
    await install_crds(client, [crd(things)])
    with pytest.raises(ClusterError, match=rf"things.{things.group} cannot be installed.*immutable"):
        await install_crds(client, [crd(things, scope="Cluster")])
    made_kinds.append(Kind(things.api, things.group, "v1", "others", "Thing", None))
    with pytest.raises(ClusterError, match=rf"others.{things.group} cannot be installed.*already in use"):
        await install_crds(client, [crd(things, plural="others")])
