"""`ConnectionInfo` and the ready-made logins, compared with Kopf's."""

import dataclasses
import inspect
import logging
import sys

import aiohttp
import kopf
import kubernetes
import kubernetes_asyncio
import pytest

from tests.client.auth.fixtures import account_token, b64, config, entry, mount_service_account, whoami, write
from tidewheel import kopf as ours
from tidewheel.kopf._login import credential_source

LIBRARY_LOGINS = ["login_via_client", "login_via_async_client", "login_via_pykube"]
USERS = {
    "token": {"token": "secret"},
    "password": {"username": "me", "password": "secret"},
    "certificate": {"client-certificate-data": b64(b"certificate"), "client-key-data": b64(b"key")},
    "nobody": {},
}


@pytest.fixture(autouse=True)
def _own_client_configuration(monkeypatch):
    for library in (kubernetes, kubernetes_asyncio):
        monkeypatch.setattr(library.client.Configuration, "_default", None)


@pytest.fixture
def use(tmp_path, monkeypatch):
    def use(document):
        path = write(tmp_path / "config", document)
        monkeypatch.setenv("KUBECONFIG", path)
        for library in (kubernetes, kubernetes_asyncio):
            monkeypatch.setattr(library.config.kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", path)

    return use


async def call(module, name):
    result = getattr(module, name)(logger=logging.getLogger(), settings=kopf.OperatorSettings(), retry=0)
    return await result if inspect.isawaitable(result) else result


async def user_of(info):
    return await whoami(credential_source(None, vault=info))


@pytest.mark.parametrize("name", ["ConnectionInfo", "AiohttpSession"])
def test_the_fields_are_kopfs(name):
    def fields(module):
        return [(field.name, field.default, field.kw_only) for field in dataclasses.fields(getattr(module, name))]

    assert fields(ours) == fields(kopf)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"token": "t"},
        {"scheme": "S"},
        {"scheme": "S", "token": "t"},
        {"username": "u"},
        {"username": "u", "password": "p"},
    ],
)
def test_the_headers_are_kopfs(fields):
    if "password" in fields and not hasattr(aiohttp, "encode_basic_auth"):
        pytest.skip("Kopf itself needs aiohttp 3.14 for this.")
    mine, theirs = (module.ConnectionInfo(server="x", **fields) for module in (ours, kopf))
    assert mine.as_http_headers() == theirs.as_http_headers()
    with pytest.deprecated_call():
        assert mine.as_aiohttp_basic_auth() is None


@pytest.mark.parametrize("name", ["ca", "certificate", "private_key"])
def test_a_path_and_data_exclude_each_other(name):
    with pytest.raises(ValueError, match="Need only one"):
        ours.ConnectionInfo(server="x", **{f"{name}_path": "a", f"{name}_data": "b"})


def test_secrets_are_not_shown():
    fields = dict.fromkeys(("token", "password", "private_key_data", "proxy_url"), "secret")
    assert "secret" not in repr(ours.ConnectionInfo(server="x", **fields))


@pytest.mark.parametrize("name", [*LIBRARY_LOGINS, "login_with_kubeconfig"])
@pytest.mark.parametrize("user", USERS)
async def test_a_kubeconfig_gives_what_it_gives_kopf(use, name, user):
    trust = {"insecure-skip-tls-verify": True} if user == "password" else {"certificate-authority-data": b64(b"ca")}
    use(config({"server": "https://127.0.0.1:1", **trust}, USERS[user], namespace="home"))
    assert vars(await call(ours, name)) == vars(await call(kopf, name))


@pytest.mark.parametrize("name", [*LIBRARY_LOGINS, "login_with_kubeconfig"])
async def test_the_server_accepts_the_result(cluster, api, namespace, use, name):
    use(config(entry(cluster), {"token": account_token(api, namespace, "me")}))
    assert await user_of(await call(ours, name)) == "me"


@pytest.mark.parametrize(
    ("name", "library"), [("login_via_client", kubernetes), ("login_via_async_client", kubernetes_asyncio)]
)
async def test_the_library_is_left_configured(use, name, library):
    use(config({"server": "https://127.0.0.1:1"}, USERS["token"]))
    await call(ours, name)
    assert library.client.Configuration.get_default_copy().host == "https://127.0.0.1:1"


@pytest.mark.parametrize("name", [*LIBRARY_LOGINS, "login_with_kubeconfig"])
async def test_no_configuration_is_a_login_error(use, name):
    use({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []})
    with pytest.raises(ours.LoginError):
        await call(ours, name)


@pytest.mark.parametrize("name", [*LIBRARY_LOGINS, "login_with_kubeconfig", "login_with_service_account"])
async def test_nothing_to_log_in_with_gives_none(monkeypatch, tmp_path, name):
    for library in ("kubernetes", "kubernetes_asyncio", "pykube"):
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await call(ours, name) is None


@pytest.mark.parametrize("name", ["login_with_service_account", "login_via_pykube"])
async def test_a_pod_logs_in_with_its_account(cluster, api, namespace, monkeypatch, tmp_path, name):
    mount_service_account(monkeypatch, tmp_path / "pod", cluster, account_token(api, namespace, "pod"))
    info = await call(ours, name)
    assert (info.priority, info.default_namespace.strip(), await user_of(info)) == (20, "home", "pod")


async def test_a_mounted_token_is_not_used_once_the_variables_are_cleared(cluster, monkeypatch, tmp_path):
    mount_service_account(monkeypatch, tmp_path / "pod", cluster, "token")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert await call(ours, "login_with_service_account") is None
