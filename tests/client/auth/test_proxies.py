"""Choosing a proxy, and reaching the API server through one."""

import traceback
from urllib.parse import quote

import pytest
import uvloop

from tests.client.auth.fixtures import b64, config, entry, whoami, write
from tests.client.auth.tunnels import Tunnel
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.auth.proxies import choose_proxy, shareable_proxy
from tidewheel.client.errors import Unreachable

SCHEMES = ["http", "https", "socks5"]
PROXY = "http://proxy.invalid:3128"
PASSWORD = "hunter2@/:"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.corp.invalid", "", False),
        ("api.corp.invalid", "*", True),
        ("api.corp.invalid", "other, CORP.invalid", True),
        ("api.corp.invalid", ".corp.invalid", True),
        ("api.corp.invalid", "*.corp.invalid", True),
        ("corp.invalid", ".corp.invalid", False),
        ("api.corp.invalid", "orp.invalid", False),
        ("api.corp.invalid:6443", "corp.invalid:6443", True),
        ("api.corp.invalid", "corp.invalid:6443", False),
        ("192.0.2.1", "192.0.2.0/24", True),
        ("192.0.2.1", "198.51.100.0/24,bad/mask,2001:db8::/32", False),
        ("192.0.2.1:6443", "192.0.2.1", True),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("[2001:db8::1]", "[2001:db8::1]:443", True),
        ("localhost:6443", "", True),
        ("127.0.0.1", "", True),
    ],
)
def test_no_proxy_means_what_it_means_to_kubectl(server, no_proxy, direct):
    environ = {"HTTPS_PROXY": PROXY, "no_proxy": no_proxy}
    assert choose_proxy(f"https://{server}", None, environ, "here") == (None if direct else PROXY)


def test_the_kubeconfig_beats_the_variables_which_go_by_scheme():
    assert choose_proxy("https://a.invalid", PROXY, {"HTTPS_PROXY": "other", "NO_PROXY": "*"}, "here") == PROXY
    assert choose_proxy("https://a.invalid", None, {"https_proxy": "proxy.invalid:3128"}, "here") == PROXY
    assert choose_proxy("https://a.invalid", None, {"HTTP_PROXY": PROXY}, "here") is None


@pytest.mark.parametrize(
    ("login", "environ", "is_kept"),
    [
        ("ann:pw@", {}, False),
        ("token@", {"HTTPS_PROXY": PROXY}, False),
        (":pw@", {"HTTPS_PROXY": "ftp://["}, False),
        ("ann:pw@", {"https_proxy": "ann:pw@proxy.invalid:3128/"}, True),
        ("", {}, True),
    ],
)
def test_a_login_is_shared_only_with_a_program_that_has_it(login, environ, is_kept):
    proxy = PROXY.replace("//", f"//{login}")
    assert shareable_proxy(proxy, environ) == (proxy if is_kept else PROXY)


def source(cluster, tmp_path, proxy, *, variable=False, server_name="localhost"):
    """The server's name means something only to the proxy."""
    pair = cluster.authority.issue_client("me")
    user = {"client-certificate-data": b64(pair.certificate), "client-key-data": b64(pair.key)}
    far = {"server": "https://far.invalid:6443", "tls-server-name": server_name, "proxy-url": "" if variable else proxy}
    path = write(tmp_path / "config", config(entry(cluster) | far, user))
    return load_credentials(path, environ={"HTTPS_PROXY": proxy} if variable else {})


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_variable_leads_through_a_proxy(cluster, tmp_path, scheme):
    async with Tunnel(scheme, cluster) as tunnel:
        assert await whoami(source(cluster, tmp_path, f"{scheme}://{tunnel.address}", variable=True)) == "me"
        assert tunnel.targets == ["far.invalid:6443"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_proxy_with_a_password_works_on_uvloop(cluster, tmp_path, scheme):
    async def ask():
        async with Tunnel(scheme, cluster, f"ann:{PASSWORD}") as tunnel:
            return await whoami(source(cluster, tmp_path, f"{scheme}://ann:{quote(PASSWORD, '')}@{tunnel.address}"))

    assert uvloop.run(ask()) == "me"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_server_is_verified_through_a_proxy(cluster, tmp_path, scheme):
    async def ask():
        async with Tunnel(scheme, cluster) as tunnel:
            await whoami(source(cluster, tmp_path, f"{scheme}://{tunnel.address}", server_name=None))

    # The standard loop of Python 3.11 refuses too, but loses the reason when TLS is inside TLS.
    with pytest.raises(Unreachable, match=r"Cannot trust .* not valid for 'far\.invalid'"):
        uvloop.run(ask())


async def test_an_https_proxy_is_verified_too(cluster, tmp_path):
    async with Tunnel("https", cluster) as tunnel:
        address = tunnel.address.replace("127.0.0.1", "localhost")
        with pytest.raises(Unreachable, match=f"proxy at {address} failed: .* not valid for 'localhost'"):
            await whoami(source(cluster, tmp_path, f"https://{address}"))


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("fault", ["wrong password", "hang up", "babble", "no route", "down"])
async def test_a_failing_proxy_is_named_and_its_password_is_not(cluster, tmp_path, scheme, fault):
    async with Tunnel(scheme, cluster, "ann:other" if fault == "wrong password" else "ann:hunter2") as tunnel:
        tunnel.fault = fault
        if fault == "down":
            await tunnel.__aexit__()
        credentials = source(cluster, tmp_path, f"{scheme}://ann:hunter2@{tunnel.address}")
        with pytest.raises(Unreachable, match=f"proxy at {tunnel.address}") as caught:
            await whoami(credentials)
    shown = "".join(traceback.format_exception(caught.value, limit=0)) + repr(await credentials.get())
    assert "hunter2" not in shown
    assert b64(b"ann:hunter2") not in shown
