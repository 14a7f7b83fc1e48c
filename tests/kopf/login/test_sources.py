"""Where an operator's credentials come from, with login handlers and without."""

import asyncio
import base64
import json
import logging
from datetime import UTC, datetime

import aiohttp
import kubernetes
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import tidewheel as tw
from tests.client.auth.fixtures import Clock, account_token, b64, config, entry, mount_service_account, whoami, write
from tests.support import eventually_async
from tidewheel.client.api import RestClient
from tidewheel.client.errors import Unauthorized, Unreachable
from tidewheel.kopf import AiohttpSession, ConnectionInfo, LoginError
from tidewheel.kopf._login import credential_source
from tidewheel.kopf._login.handlers import HandlerLogin
from tidewheel.objects.errors import TidewheelError
from tidewheel.registry import Registry


class Handlers:
    def __init__(self, **results):
        self.results = results
        self.runs = 0

    async def __call__(self):
        self.runs += 1
        await asyncio.sleep(0)
        if isinstance(self.results, Exception):
            raise self.results
        return self.results


@pytest.fixture
def info(cluster):
    """Credentials for a user of this name, or with a token that the server does not know."""

    def make(user=None, **fields):
        if user is None:
            fields.setdefault("token", "unknown")
        else:
            pair = cluster.authority.issue_client(user)
            fields = {"certificate_data": pair.certificate, "private_key_data": b64(pair.key), **fields}
        return ConnectionInfo(server=cluster.server, **{"ca_path": cluster.ca_file, **fields})

    return make


@pytest.fixture
async def make_source():
    sources = []

    def make(*args, **options):
        sources.append(credential_source(*args, **options))
        return sources[-1]

    yield make
    for source in sources:
        await source.close()


async def test_the_highest_priority_wins(info, caplog, make_source):
    caplog.set_level(logging.INFO)
    handlers = Handlers(low=info("low"), nothing=None, high=info("high", priority=5, default_namespace="home"))
    source = make_source(handlers)
    assert await asyncio.gather(*(whoami(source) for _ in range(5))) == ["high"] * 5
    assert (await source.get()).namespace == "home"
    assert handlers.runs == 1
    assert [(record.name, record.message) for record in caplog.records] == [
        ("kopf._core.engines.activities", "Initial authentication has been initiated."),
        ("kopf._core.engines.activities", "Initial authentication has finished."),
    ]


async def test_refused_or_unusable_credentials_give_way_to_the_next(info, tmp_path, make_source):
    unusable = info("unusable", priority=9, ca_path=tmp_path / "absent")
    handlers = Handlers(unusable=unusable, refused=info(priority=5), good=info("good"))
    assert await whoami(make_source(handlers)) == "good"
    assert handlers.runs == 1


async def test_many_refused_requests_cause_one_login(info, make_source):
    handlers = Handlers(login=info())
    source = make_source(handlers)
    await source.get()
    handlers.results = {"login": info("renewed")}
    async with RestClient(source) as client:
        assert await asyncio.gather(*(whoami(client) for _ in range(40))) == ["renewed"] * 40
    assert handlers.runs == 2


async def test_a_token_replaced_late_is_waited_for_with_back_off(info):
    clock, handlers = Clock(), Handlers(login=info())
    async with RestClient(HandlerLogin(handlers, clock=clock)) as client:
        for _ in range(60):
            with pytest.raises(Unauthorized, match="the login 'login'"):
                await whoami(client)
            clock.now += 1
        assert handlers.runs == 7  # At the start, and after 0, 1, 3, 7, 15 and 31 s.
        handlers.results = {"login": info("late")}
        clock.now += 30
        assert await whoami(client) == "late"


@pytest.mark.parametrize("zone", [UTC, None])
async def test_expiry_repeats_the_login(info, zone):
    clock = Clock()

    def lasting(user):
        return info(user, expiration=datetime.fromtimestamp(clock.now + 5, UTC).replace(tzinfo=zone))

    handlers = Handlers(login=lasting("user-0"))
    source = HandlerLogin(handlers, clock=clock)
    for number in range(8):
        assert await whoami(source) == f"user-{number}"
        clock.now += 4
        handlers.results = {"login": lasting("too-early")}
        assert await whoami(source) == f"user-{number}"
        clock.now += 2
        handlers.results = {"login": lasting(f"user-{number + 1}")}


async def test_credentials_that_arrive_expired_are_tried_without_spinning(info):
    handlers = Handlers(login=info("skewed", expiration=datetime(2000, 1, 1, tzinfo=UTC)))
    source = HandlerLogin(handlers, clock=Clock())
    assert [await whoami(source) for _ in range(3)] == ["skewed"] * 3
    assert handlers.runs == 1


async def test_a_failed_login_is_repeated_later(info):
    clock, handlers = Clock(), Handlers(login=info())
    source = HandlerLogin(handlers, clock=clock)
    await source.get()
    handlers.results = TidewheelError("The vault is sealed.")
    for _ in range(3):
        with pytest.raises(Unreachable, match="The vault is sealed"):
            await whoami(source)
    assert handlers.runs == 2
    handlers.results = {"login": info("back")}
    clock.now += 1
    assert await whoami(source) == "back"


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "gave no credentials. Return a kopf.ConnectionInfo"),
        ({"token": "secret"}, "login 'login' is a dict. Return a kopf.ConnectionInfo"),
        (ConnectionInfo(server=""), "server of the login 'login' is not a URL"),
        (ConnectionInfo(server="https://127.0.0.1:1", ca_data="a"), "ca_data of the login 'login' is neither"),
    ],
)
async def test_a_useless_result_is_explained(result, message, make_source):
    with pytest.raises(LoginError, match=message):
        await make_source(Handlers(login=result)).get()


async def test_a_cancelled_request_does_not_end_the_login(info, make_source):
    started, release = [], asyncio.Event()

    async def slow():
        started.append(True)
        await release.wait()
        return {"slow": info("slow")}

    source = make_source(slow)
    first, second = asyncio.create_task(source.get()), asyncio.create_task(whoami(source))
    await eventually_async(lambda: started)
    first.cancel()
    release.set()
    assert await second == "slow"
    assert len(started) == 1


async def test_a_handlers_own_session_is_used_replaced_and_closed(cluster, info, make_source):
    sessions = []

    async def login():
        given = info("own") if sessions else info()
        connector = aiohttp.TCPConnector(ssl=given.as_ssl_context())
        sessions.append(aiohttp.ClientSession(connector=connector, headers=given.as_http_headers()))
        return {"login": AiohttpSession(server=cluster.server, aiohttp_session=sessions[-1])}

    source = make_source(login)
    assert await whoami(source) == "own"
    await source.close()
    assert [session.closed for session in sessions] == [True, True]


@pytest.mark.parametrize("wrap", [lambda info: info, lambda info: [info], lambda info: {"id": info}])
async def test_a_vault_goes_before_any_login(info, wrap, make_source):
    handlers = Handlers(login=info("handler"))
    assert await whoami(make_source(handlers, vault=wrap(info("vault")))) == "vault"
    assert await whoami(make_source(None, vault=wrap(info("vault")))) == "vault"
    assert handlers.runs == 0
    assert await whoami(make_source(handlers, vault=wrap(info()))) == "handler"


def test_an_unknown_vault_is_refused():
    with pytest.raises(LoginError, match=r"Give a kopf\.ConnectionInfo"):
        credential_source(None, vault=object())


@pytest.fixture
def no_client_library(monkeypatch):
    """Keep the default login from configuring the libraries that this process shares with other tests."""
    monkeypatch.setattr("tidewheel.runtime.login._installed", lambda name: False)


@pytest.mark.usefixtures("no_client_library")
async def test_by_default_a_pod_uses_its_own_account(cluster, api, namespace, tmp_path, monkeypatch, make_source):
    user = {"token": account_token(api, namespace, "outside")}
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config(entry(cluster), user)))
    assert await whoami(make_source(None)) == "outside"
    mount_service_account(monkeypatch, tmp_path / "pod", cluster, account_token(api, namespace, "inside"))
    assert await whoami(make_source(None)) == "inside"


@pytest.mark.usefixtures("no_client_library")
async def test_proxy_variables_apply_only_when_trusted(tmp_path, monkeypatch, make_source):
    server, proxy = "https://cluster.invalid", "http://127.0.0.1:1"
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config({"server": server}, {"token": "t"})))
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    for trust_env, expected in ((False, None), (True, proxy)):
        handlers = Handlers(login=ConnectionInfo(server=server, trust_env=trust_env))
        for source in (make_source(None, trust_env=trust_env), make_source(handlers)):
            assert (await source.get()).endpoint.proxy == expected


@pytest.mark.usefixtures("no_client_library")
async def test_an_auth_provider_without_a_library_is_explained(tmp_path, monkeypatch, make_source):
    user = {"auth-provider": {"name": "oidc"}}
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config({"server": "https://127.0.0.1:1"}, user)))
    with pytest.raises(TidewheelError, match=r"auth-provider 'oidc' .* has stored no token"):
        await make_source(None).get()


@pytest.fixture
def client_configuration(monkeypatch):
    monkeypatch.setattr(kubernetes.client.Configuration, "_default", None)
    return kubernetes.client.Configuration.get_default_copy


async def test_the_official_client_follows_a_replaced_token(
    cluster, api, namespace, tmp_path, monkeypatch, make_source, client_configuration
):
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config(entry(cluster), {"token": "unknown"})))
    source = make_source(None)
    await source.get()
    assert list(client_configuration().api_key.values()) == ["Bearer unknown"]
    token = account_token(api, namespace, "renewed")
    write(tmp_path / "config", config(entry(cluster), {"token": token}))
    assert await whoami(source) == "renewed"
    assert list(client_configuration().api_key.values()) == [f"Bearer {token}"]


@pytest.mark.usefixtures("client_configuration")
async def test_a_library_runs_a_plugin_too_old_for_us(cluster, api, namespace, tmp_path, monkeypatch, make_source):
    version = "client.authentication.k8s.io/v1alpha1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": account_token(api, namespace, "old")}}
    user = {"exec": {"apiVersion": version, "command": "echo", "args": [json.dumps(reply)]}}
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config(entry(cluster), user)))
    assert await whoami(make_source(None)) == "old"


@pytest.mark.usefixtures("client_configuration")
@pytest.mark.parametrize("has_kopf", [True, False], ids=["with Kopf", "without Kopf"])
async def test_a_library_renews_an_auth_providers_token(
    cluster, api, namespace, tmp_path, monkeypatch, make_source, has_kopf
):
    token = account_token(api, namespace, "renewed")

    async def issue(request):
        tokens = {"id_token": token, "access_token": "a", "refresh_token": "r", "token_type": "Bearer"}
        return web.json_response(tokens if request.method == "POST" else {"token_endpoint": str(request.url)})

    async with RawTestServer(issue, host="127.0.0.1") as issuer:
        claims = base64.urlsafe_b64encode(b'{"exp": 1000000}').decode().rstrip("=")
        stored = {"id-token": f"e30.{claims}.e30", "refresh-token": "r", "client-id": "c", "client-secret": "s"}
        provider = {"name": "oidc", "config": {**stored, "idp-issuer-url": f"http://127.0.0.1:{issuer.port}"}}
        monkeypatch.setenv(
            "KUBECONFIG", write(tmp_path / "config", config(entry(cluster), {"auth-provider": provider}))
        )
        monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
        if has_kopf:
            assert await whoami(make_source(None)) == "renewed"
        else:
            with Registry().collecting():
                manager = tw.Manager(reconcilers=[], namespaces=namespace)
            # Discovery is refused to the stored token, so the manager gets ready only with the renewed one.
            running = asyncio.create_task(manager.run())
            try:
                await asyncio.wait_for(manager.wait_until_ready(), 60)
            finally:
                manager.stop()
                await running
