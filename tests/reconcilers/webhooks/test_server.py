"""The real API server calls the hooks."""

import base64
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from tests.reconcilers.webhooks.serving import account_with, serving
from tests.support import ApiError, eventually
from tests.support.kinds import CRDS
from tests.support.typed import install_crd
from tidewheel.client.certificates import Authority
from tidewheel.manifests.crds import crds_of
from tidewheel.manifests.webhooks import service_manifests, webhook_permissions
from tidewheel.reconcilers.webhooks import certificates as certificates_module
from tidewheel.reconcilers.webhooks import server as server_module
from tidewheel.reconcilers.webhooks.address import ServiceReference, WebhookAddress
from tidewheel.reconcilers.webhooks.configurations import webhook_configurations
from tidewheel.runtime.webhook.server import _Connection
from tidewheel.runtime.webhook.tls import ServerTls

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture
def sites(site, api, namespace, made_kinds):
    kinds = install_crd(api, crds_of(site.registry)[0], namespace, made_kinds)
    yield kinds
    for path, body in configurations(api, site):
        api.delete(f"{path}/{body['metadata']['name']}")
    api.patch(f"{CRDS}/sites.{site.group}", {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


@pytest.fixture
def serve(site, sites, cluster, monkeypatch):
    monkeypatch.setattr(ServerTls, "propagation_seconds", 0.05)
    monkeypatch.setattr(certificates_module, "_SETTLE_SECONDS", 0.3)
    with serving(site.registry, cluster.kubeconfig) as serve:
        yield serve


def configurations(api, site):
    paths = [f"{ADMISSION}/{phase}webhookconfigurations" for phase in ("mutating", "validating")]
    # A Kopf operator of an earlier test empties its configuration as it exits, and leaves it on the cluster.
    filled = [(path, each) for path in paths for each in api.list(path) if each.get("webhooks")]
    return [(path, each) for path, each in filled if site.group in each["webhooks"][0]["name"]]


def bundles(api, site):
    webhooks = [body["webhooks"][0] for _, body in configurations(api, site)]
    webhooks.append(api.get(f"{CRDS}/sites.{site.group}")["spec"]["conversion"].get("webhook", {"clientConfig": {}}))
    return {base64.b64decode(each["clientConfig"].get("caBundle", "")) for each in webhooks}


def await_hooks(sites):
    """The API server takes up a configuration a moment after storing it. This write needs all three webhooks."""

    def attempt(address):
        body = {"apiVersion": sites["v1"].api_version, "kind": "Site", "metadata": {"generateName": "x"}}
        try:
            return str(sites["v1"].api.create(sites["v1"].path(), body | {"spec": {"address": address}}, dryRun="All"))
        except ApiError as error:
            return str(error)

    eventually(lambda: "Telnet" in attempt("a:23") and "example.com/host" in attempt("a:80"))


def served_certificate(server):
    return ssl.get_server_certificate(("127.0.0.1", server.port)).encode()


def test_hooks_default_and_refuse_writes_in_every_version(serve, sites, api, site):
    server = serve()
    await_hooks(sites)
    old, new = sites["v1"], sites["v2"]
    made = new.create("a", {"host": "h", "port": 80}, labels={"keep": "yes"})
    assert made["metadata"]["labels"] == {"keep": "yes", "example.com/host": "h"}
    assert made["spec"].keys() == {"host", "port", "owner", "token"}
    for write, complaint in [
        (lambda: new.create("b", {"host": "h", "port": 23}), "403 .*Telnet is not allowed"),
        (lambda: old.create("b", {"address": "h:23"}), "403 .*Telnet is not allowed"),
        (lambda: new.create("b", {"host": "h"}), r"422 .*spec\.port: Required"),
        (lambda: new.patch("a", {"spec": {"host": "other"}}), "The host cannot change"),
        (lambda: new.delete("a"), "It is to be kept"),
        (lambda: new.create("b", {"host": "h", "port": 500}), "500 .*failed calling webhook"),
    ]:
        with pytest.raises(ApiError, match=complaint) as caught:
            write()
        assert "private" not in str(caught.value)
    assert [each["metadata"]["name"] for each in new.list()] == ["a"]
    serve.stop(server)
    assert configurations(api, site) == []


def test_versions_convert_both_ways_and_lose_nothing(serve, sites, api):
    serve()
    await_hooks(sites)
    old, new = sites["v1"], sites["v2"]
    new.create("a", {"host": "h", "port": 80, "owner": "ann"}, labels={"a": "b"})
    assert "status" not in old.get("a")
    engine = {"conditions": [{"type": "Ready", "status": "True"}], "observedGeneration": 1}
    new.patch("a", {"status": {"requests": 3} | engine}, "status")
    [seen] = old.list()
    assert (seen["spec"], seen["status"]) == ({"address": "h:80"}, {"hits": 3} | engine)
    old.patch("a", {"spec": {"address": "h:81"}})
    stored = new.get("a")
    assert (stored["spec"]["port"], stored["spec"]["owner"], stored["status"]) == (81, "ann", {"requests": 3} | engine)
    assert (stored["metadata"]["labels"]["a"], stored["metadata"].get("annotations")) == ("b", None)
    with pytest.raises(ApiError, match=r"conversion \S+up failed on Site \S+/b with ValueError"):
        old.create("b", {"address": "no port"})


def test_an_applier_can_move_between_versions(serve, sites, api):
    serve()
    await_hooks(sites)
    for version, spec in [("v1", {"address": "h:1"}), ("v2", {"host": "h", "port": 2}), ("v1", {"address": "h:3"})] * 2:
        kind = sites[version]
        body = {"apiVersion": kind.api_version, "kind": "Site", "metadata": {"name": "a"}, "spec": spec}
        applied = api.request(
            "PATCH", kind.path("a"), body, content_type="application/apply-patch+yaml", fieldManager="git", force="true"
        )
        assert applied["spec"].items() >= spec.items()
        sites["v2"].patch("a", {"status": {"requests": 1}}, "status")


def test_the_api_server_repeats_a_call_that_crosses_the_closing_of_its_connection(serve, sites, monkeypatch):
    serve()
    await_hooks(sites)
    receive, crossed = _Connection.data_received, []

    def cross_once(connection, data):
        if not crossed:
            crossed.append(connection.send_away())
        receive(connection, data)

    monkeypatch.setattr(_Connection, "data_received", cross_once)
    for number in range(3):
        assert sites["v2"].create(f"a{number}", {"host": "h", "port": 80})["spec"]["owner"]
    assert crossed


def test_a_deleted_configuration_returns_and_a_later_process_takes_over(serve, sites, api, site):
    first = serve()
    path, body = configurations(api, site)[0]
    api.delete(f"{path}/{body['metadata']['name']}")
    eventually(lambda: len(configurations(api, site)) == 2)
    second = serve()
    await_hooks(sites)
    serve.stop(first)
    urls = [body["webhooks"][0]["clientConfig"]["url"] for _, body in configurations(api, site)]
    assert [f":{second.port}/" in url for url in urls] == [True, True]


def test_given_files_are_reloaded_and_their_new_authority_is_trusted(serve, sites, api, site, tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "_FILES_INTERVAL", 0.05)

    def issue():
        authority = Authority("test")
        pair = authority.issue_server(["127.0.0.1"])
        pair.write(tmp_path, "tls")
        authority.pair.write(tmp_path, "ca")
        return authority.certificate, pair.certificate

    first, _ = issue()
    server = serve(WebhookAddress(certificates=tmp_path))
    eventually(lambda: bundles(api, site) == {first})
    second, certificate = issue()
    eventually(lambda: bundles(api, site) == {second + first} and served_certificate(server) == certificate)
    await_hooks(sites)


def test_the_permissions_listed_for_a_url_are_enough(serve, sites, api, site, namespace, cluster, tmp_path):
    server = serve(
        None, account_with(api, webhook_permissions(site.registry, WebhookAddress()), namespace, cluster, tmp_path)
    )
    await_hooks(sites)
    serve.stop(server)
    assert configurations(api, site) == []


def test_webhooks_that_older_manifests_lack_are_named(serve, sites, api, site, namespace, builtin, caplog):
    address = WebhookAddress(target=ServiceReference(namespace, "operator", 443))
    builtin("secrets").create(address.target.secret_name)
    for body in webhook_configurations(site.registry, address.target):
        body["webhooks"] = [each for each in body["webhooks"] if not each["name"].startswith("kept-")]
        api.create(f"{ADMISSION}/{body['kind'].lower()}s", body)
    serve(address)
    eventually(lambda: f"lacks kept-spec.sites.{site.group}, kept-status.sites.{site.group}. Generate" in caplog.text)


def test_replicas_behind_a_service_share_and_renew_one_certificate(serve, sites, api, site, cluster, builtin, tmp_path):
    secrets, services = builtin("secrets"), builtin("services")
    with socket.create_server(("127.0.0.1", 0)) as free:
        service = ServiceReference(secrets.namespace, "operator", free.getsockname()[1])
    address = WebhookAddress(target=service, port=service.port)
    for body in service_manifests(site.registry, address, {"app": "operator"}):
        root = f"/api/v1/namespaces/{service.namespace}" if body["apiVersion"] == "v1" else ADMISSION
        api.create(f"{root}/{body['kind'].lower()}s", body, fieldValidation="Strict")
    # There is no pod network here, so the Service is made a name for loopback.
    services.delete("operator")
    services.create("operator", {"type": "ExternalName", "externalName": "localhost"})
    kubeconfig = account_with(api, webhook_permissions(site.registry, address), service.namespace, cluster, tmp_path)
    replicas = [serve(address, kubeconfig), serve(WebhookAddress(target=service), kubeconfig)]

    def stored():
        data = secrets.get(service.secret_name).get("data", {})
        return {key: base64.b64decode(value) for key, value in data.items()}

    def store(data):
        secrets.patch(service.secret_name, {"data": {k: base64.b64encode(v).decode() for k, v in data.items()}})

    def agreed():
        data = stored()
        assert {served_certificate(each) for each in replicas} == {data.get("tls.crt")}
        assert bundles(api, site) == {data["ca.crt"]}
        return data

    eventually(agreed)
    eventually(lambda: all(each.ready for each in replicas))
    await_hooks(sites)

    authority = Authority("ageing")
    ageing = authority.issue_server([service.host], lifetime=timedelta(days=30))
    store({"ca.crt": authority.certificate, "tls.crt": ageing.certificate, "tls.key": ageing.key})
    eventually(lambda: "next.crt" in stored())
    staged = eventually(agreed)
    assert staged["tls.crt"] == ageing.certificate
    await_hooks(sites)

    store({"next.at": datetime.now(UTC).isoformat().encode()})
    eventually(lambda: agreed()["tls.crt"] == staged["next.crt"])
    assert stored()["ca.crt"] == staged["ca.crt"]
    await_hooks(sites)

    path, body = configurations(api, site)[0]
    api.patch(f"{path}/{body['metadata']['name']}", [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])
    eventually(agreed)
    serve.stop(replicas.pop())
    assert len(configurations(api, site)) == 2


def test_a_missing_secret_is_reported_and_the_server_listens_all_the_same(serve, namespace, caplog):
    server = serve(WebhookAddress(target=ServiceReference(namespace, "operator")))
    eventually(lambda: f"Secret {namespace}/operator-webhook-tls does not exist" in caplog.text)
    assert b"BEGIN CERTIFICATE" in served_certificate(server)
    assert not server.ready
