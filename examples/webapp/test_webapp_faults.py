import pytest
import webapp
from webapp import WebApp, WebAppSpec

from tidewheel.testing import Client, Replay


def life_of_an_app(client: Client) -> None:
    client.create(WebApp("shop", WebAppSpec(image="example.com/shop:1", secret_name="keys")))
    client.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"KEY": "first"}})
    client.wait_ready(WebApp, "shop")
    client.patch(WebApp, "shop", {"spec": {"settings": {"CURRENCY": "CHF"}}})
    client.wait_ready(WebApp, "shop")
    client.delete("v1/Service", "shop")
    client.delete(WebApp, "shop")


@pytest.mark.usefixtures("tw_nodes")
@pytest.mark.timeout(3600)
def test_an_app_survives_faults(tw_replay: Replay) -> None:
    tw_replay(life_of_an_app, webapp, sample=6)
