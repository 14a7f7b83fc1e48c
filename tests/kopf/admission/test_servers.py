"""The ready-made servers, without an operator."""

import asyncio
import base64
import ssl
import sys
from contextlib import aclosing
from unittest import mock

import aiohttp
import pytest

from tests.support import eventually_async
from tidewheel import kopf
from tidewheel.client.certificates import Authority
from tidewheel.kopf._admission.servers import host_for, served_cluster
from tidewheel.objects.errors import TidewheelError
from tidewheel.runtime.webhook.tls import ServerTls


async def echo(request, *, webhook, headers, sslpeer):
    return {"webhook": webhook, "subject": sslpeer.get("subject")}


def trusting(config):
    return ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())


async def post(url, tls, **options):
    async with aiohttp.ClientSession() as session, session.post(url, json={}, ssl=tls, **options) as response:
        return await response.json()


@pytest.mark.parametrize(
    ("kind", "host"),
    [
        (kopf.WebhookServer, "127.0.0.1"),
        (kopf.WebhookAutoServer, "127.0.0.1"),
        (kopf.WebhookK3dServer, "host.k3d.internal"),
        (kopf.WebhookMinikubeServer, "host.minikube.internal"),
        (kopf.WebhookDockerDesktopServer, "host.docker.internal"),
    ],
)
async def test_each_server_announces_its_host_and_has_a_certificate_for_it(kind, host, tmp_path):
    async with kind(addr="127.0.0.1", path="/p/", extra_sans=["operator.svc"], cadump=tmp_path / "ca") as server:
        configs = server(echo)
        config = await anext(configs)
        assert config["url"].startswith(f"https://{host}:")
        url = config["url"].replace(host, "127.0.0.1") + "a%20b/c"
        for name in (host, "operator.svc"):
            assert (await post(url, trusting(config), server_hostname=name))["webhook"] == "a b/c"
        assert (tmp_path / "ca").read_bytes() == base64.b64decode(config["caBundle"])
    with pytest.raises(aiohttp.ClientConnectorError):
        await post(url, trusting(config))
    await configs.aclose()


@pytest.mark.parametrize("own_context", [False, True])
async def test_changed_files_are_served_and_broken_ones_are_not(tmp_path, caplog, monkeypatch, own_context):
    monkeypatch.setattr(ServerTls, "propagation_seconds", 0)
    first, second = Authority("first"), Authority("second")
    certfile, pkeyfile = first.issue_server(["127.0.0.1"]).write(tmp_path, "server")
    cafile, _ = first.pair.write(tmp_path, "ca")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if own_context else None
    files = {"certfile": certfile, "pkeyfile": pkeyfile, "cafile": cafile}
    server = kopf.WebhookServer(addr="127.0.0.1", context=context, file_check_interval=0, **files)
    async with aclosing(server(echo)) as configs:
        old = await anext(configs)
        waiting = asyncio.ensure_future(anext(configs))
        renewed = second.issue_server(["127.0.0.1"])
        certfile.write_bytes(renewed.certificate)
        await eventually_async(lambda: "stays in use" in caplog.text)
        assert await post(old["url"], trusting(old))
        pkeyfile.write_bytes(renewed.key)
        cafile.write_bytes(second.certificate)
        both = await waiting
        assert base64.b64decode(both["caBundle"]) == second.certificate + first.certificate
        assert await post(old["url"], trusting(old))
        new = await anext(configs)
        assert new == {"url": old["url"], "caBundle": base64.b64encode(second.certificate).decode()}
        assert await post(new["url"], trusting(new))


async def test_a_key_in_the_certificate_file_is_used_but_not_announced(tmp_path):
    certificate, key = kopf.WebhookServer.build_certificate(["127.0.0.1"], "hush")
    (both := tmp_path / "both.pem").write_bytes(certificate + key)
    with pytest.raises(TidewheelError, match="password"):
        await anext(kopf.WebhookServer(addr="127.0.0.1", certfile=both)(echo))
    async with aclosing(kopf.WebhookServer(addr="127.0.0.1", certfile=both, password="hush")(echo)) as configs:
        config = await anext(configs)
        assert base64.b64decode(config["caBundle"]) == certificate
        assert await post(config["url"], trusting(config))


@pytest.mark.parametrize("mode", [None, ssl.CERT_REQUIRED])
async def test_clients_are_verified(tmp_path, mode):
    clients = Authority("clients")
    server = kopf.WebhookServer(addr="127.0.0.1", verify_cadata=clients.certificate, verify_mode=mode)
    async with aclosing(server(echo)) as configs:
        config = await anext(configs)

        async def subject(authority):
            tls = trusting(config)
            if authority is not None:
                tls.load_cert_chain(*authority.issue_client("api-server").write(tmp_path, "client"))
            try:
                return (await post(config["url"], tls))["subject"]
            except aiohttp.ClientError:
                return "refused"

        assert await subject(clients) == [[["commonName", "api-server"]]]
        assert await subject(Authority("strangers")) == "refused"
        assert await subject(None) == ("refused" if mode else None)


@pytest.mark.parametrize(
    ("issuer", "name", "host"),
    [
        ("k3s-server-ca@1700000000", "kubernetes", "host.k3d.internal"),
        ("minikubeCA", "kubernetes", "host.minikube.internal"),
        ("kubernetes", "docker-for-desktop", "host.docker.internal"),
        ("kubernetes", "kubernetes", None),
    ],
)
def test_a_cluster_is_known_by_its_certificate(issuer, name, host):
    certificate = Authority(issuer).issue_server(["kube-apiserver", name]).certificate
    assert host_for(ssl.PEM_cert_to_DER_cert(certificate.decode())) == host


async def test_no_host_is_guessed_for_a_cluster_of_another_make(client, proxy):
    served_cluster.set(client)
    assert await kopf.WebhookAutoServer.guess_host() is None
    assert proxy.requests(path="/version")


@pytest.mark.parametrize("host", [None, "127.0.0.1"])
async def test_a_tunnel_is_opened_unless_the_cluster_is_on_this_machine(monkeypatch, host):
    ngrok = mock.Mock(**{"connect.return_value.public_url": "https://tunnel.example.com"})
    monkeypatch.setitem(sys.modules, "pyngrok.conf", mock.Mock())
    monkeypatch.setitem(sys.modules, "pyngrok.ngrok", ngrok)
    monkeypatch.setattr(kopf.WebhookAutoTunnel, "guess_host", mock.AsyncMock(return_value=host))
    async with kopf.WebhookAutoTunnel(addr="127.0.0.1", path="/hooks") as server:
        configs = server(mock.AsyncMock(return_value={"answered": True}))
        url = (await anext(configs))["url"]
        if host is None:
            assert url == "https://tunnel.example.com/hooks"
            local = f"http://{ngrok.connect.call_args.args[0]}/hooks/check"
            async with aiohttp.ClientSession() as session, session.post(local, json={}) as reply:
                assert await reply.json() == {"answered": True}
        else:
            assert url.startswith("https://127.0.0.1:")
    await configs.aclose()
    assert ngrok.connect.call_count == ngrok.disconnect.call_count == (host is None)
