import base64

import pytest
import webapp
from webapp import WebApp, WebAppSpec

import tidewheel as tw
from tidewheel.testing import Client, StartOperator, eventually

pytestmark = pytest.mark.usefixtures("tw_nodes")

SHOP = WebApp("shop", WebAppSpec(image="example.com/shop:1", secret_name="keys", settings={"CURRENCY": "EUR"}))


@pytest.fixture(autouse=True)
def operator(tw_operator: StartOperator) -> None:
    tw_operator(webapp)


def set_password(client: Client, password: str) -> None:
    client.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"KEY": password}})


def pods(client: Client) -> set[str]:
    return {pod["metadata"]["name"] for pod in client.list("v1/Pod")}


def test_an_app_waits_for_its_secret_and_is_then_served(tw_client: Client) -> None:
    tw_client.create(SHOP)
    eventually(lambda: "Secret keys does not exist" in tw_client.get(WebApp, "shop").conditions[0].message)
    assert not tw_client.exists("apps/v1/Deployment", "shop")

    set_password(tw_client, "first")
    assert tw_client.wait_ready(WebApp, "shop").status.url == f"http://shop.{tw_client.namespace}.svc"
    assert tw_client.get("v1/ConfigMap", "shop")["data"] == {"CURRENCY": "EUR"}
    assert tw_client.get("apps/v1/Deployment", "shop")["status"]["readyReplicas"] == 1


def test_a_new_password_or_setting_replaces_the_pods(tw_client: Client) -> None:
    set_password(tw_client, "first")
    tw_client.create(SHOP)
    tw_client.wait_ready(WebApp, "shop")

    before = pods(tw_client)
    set_password(tw_client, "swordfish")
    between = eventually(lambda: now if (now := pods(tw_client)).isdisjoint(before) else None)
    written = repr([tw_client.list(kind) for kind in ("apps/v1/Deployment", "v1/Pod", "v1/Event")])
    assert "swordfish" not in written
    assert base64.b64encode(b"swordfish").decode() not in written

    tw_client.patch(WebApp, "shop", {"spec": {"settings": {"CURRENCY": "CHF"}}})
    eventually(lambda: pods(tw_client) and pods(tw_client).isdisjoint(between))


def test_a_deleted_service_comes_back(tw_client: Client) -> None:
    set_password(tw_client, "first")
    tw_client.create(SHOP)
    uid = eventually(lambda: tw_client.get("v1/Service", "shop"))["metadata"]["uid"]
    tw_client.delete("v1/Service", "shop")
    eventually(lambda: tw_client.get("v1/Service", "shop")["metadata"]["uid"] != uid)


def test_the_server_refuses_an_impossible_port(tw_client: Client) -> None:
    with pytest.raises(tw.ApiError, match=r"spec\.port"):
        tw_client.create(WebApp("shop", WebAppSpec(image="example.com/shop:1", secret_name="keys", port=0)))
