"""The webhooks' address, and the permissions that it takes."""

import pytest

import tidewheel as tw
from tidewheel.manifests.webhooks import webhook_permissions
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.registry import Registry


def test_behind_a_service_every_permission_is_limited_by_name(site):
    address = WebhookAddress.parse("service:system/operator")
    access = webhook_permissions(site.registry, address)
    assert [rule["resourceNames"] for rule in access.cluster + access.namespace] == [
        ["operator.system"],
        ["operator.system"],
        [f"sites.{site.group}"],
        ["operator-webhook-tls"],
    ]
    assert webhook_permissions(Registry(), address) == ([], [])


@pytest.mark.parametrize(
    ("given", "address"),
    [
        (["local"], WebhookAddress()),
        (["local", "9443"], WebhookAddress(port=9443)),
        (["https://localhost:8", "9"], WebhookAddress(target="https://localhost:8", host="localhost", port=9)),
        (["service:a/b", "9"], WebhookAddress(target=ServiceReference("a", "b"), host=None, port=9)),
        (["service:a/b"], WebhookAddress(target=ServiceReference("a", "b"), host=None, port=9443)),
        (["service:a/b:8", "[::1]:9"], WebhookAddress(target=ServiceReference("a", "b", 8), host="::1", port=9)),
        (["https://127.0.0.1:8/"], WebhookAddress(target="https://127.0.0.1:8", port=8)),
        (["https://example.com", ":9"], WebhookAddress(target="https://example.com", host=None, port=9)),
    ],
)
def test_addresses(given, address):
    assert WebhookAddress.parse(*given) == address


@pytest.mark.parametrize(
    "given", [["http://a"], ["service:a"], ["https://a/path"], ["local", "a"], ["https://a:99999"]]
)
def test_bad_addresses(given):
    with pytest.raises(tw.TidewheelError, match="cannot be"):
        WebhookAddress.parse(*given)
