"""`Client.exec`."""

import io
import json
import os

import aiohttp
import pytest
import yaml

import tidewheel as tw
from tests.client.auth.tunnels import Tunnel
from tests.client.public.kubelet import EVERY_BYTE, V4
from tidewheel.client.api import RestClient
from tidewheel.client.fence import current_fence
from tidewheel.client.public import commands
from tidewheel.client.transport import websocket
from tidewheel.kopf import AiohttpSession
from tidewheel.kopf._login.handlers import HandlerLogin


@pytest.fixture
async def mocked(kubelet, tmp_path):
    """A client whose API server is the mock."""
    async with tw.Client(kubeconfig=kubelet.write_kubeconfig(tmp_path / "kubeconfig")) as client:
        yield client


async def test_output_and_exit_codes_come_through_the_api_server(direct, pods):
    arguments = ["a b", "", "&command=c", "ä\n%41+"]
    assert json.loads((await direct.exec("db", ["echo", *arguments])).stdout) == arguments
    assert await direct.exec("db", ["bytes", "200"]) == tw.CommandResult(0, EVERY_BYTE * 128 * 200, b"")
    with pytest.raises(tw.CommandFailed) as failed:
        await direct.exec("db", ["exit", "3", "the-password"])
    assert str(failed.value) == "'exit' in the pod db ended with the exit code 3."
    assert failed.value.result == await direct.exec("db", ["exit", "3"], check=False)
    assert failed.value.result == tw.CommandResult(3, b"", b"It went wrong.")
    with pytest.raises(tw.ApiError, match="executable file not found"):
        await direct.exec("db", ["absent"], check=False)
    with pytest.raises(tw.ApiError, match="container other is not valid"):
        await direct.exec("db", ["echo"], container="other")
    with pytest.raises(tw.NotFound):
        await direct.exec("absent", ["echo"])
    for ending in ("cut", "close"):
        with pytest.raises(tw.Unreachable, match="before the command's exit status"):
            await direct.exec("db", [ending], check=False)


async def test_a_command_with_input_that_the_api_server_cannot_relay_is_no_success(direct, pods, api, kubelet):
    if api.version() < (1, 30):
        pytest.skip("The API server relays v5 from 1.30.")
    # No input arrives. If the server left some unread, it would reset the connection, which may lose its reason.
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as stdin, os.fdopen(writing, "wb"):
        # It accepts v5, and then finds that the mock does not speak SPDY.
        with pytest.raises(tw.ApiError, match="failed with 500"):
            await direct.exec("db", ["cat"], stdin=stdin, check=False)
        await kubelet.__aexit__()
        with pytest.raises(tw.ApiError, match=r'/db/main": .*refused') as caught:
            await direct.exec("db", ["cat", "a b", "the-password"], stdin=stdin)
    assert "the-password" not in f"{caught.value} {caught.value.status}"


async def test_a_command_goes_through_the_session_of_a_login_handler(kubelet):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False), headers={"X-User": "own"}) as session:
        login = AiohttpSession(server=f"https://127.0.0.1:{kubelet.port}", aiohttp_session=session)
        async with RestClient(HandlerLogin(None, {"login": login})) as rest:
            path, data = "/api/v1/namespaces/a/pods/db", EVERY_BYTE * 4096
            assert (await commands.run_command(rest, path, ["cat"], None, data, None, False)).stdout == data
            with pytest.raises(tw.Unreachable, match="before the command's exit status"):
                await commands.run_command(rest, path, ["cut"], None, None, None, False)
            kubelet.refusals = ["drop"]
            with pytest.raises(tw.Unreachable, match="broke"):
                await commands.run_command(rest, path, ["echo"], None, None, None, False)
    assert [each.headers["X-User"] for each in kubelet.requests] == ["own"] * 3


async def test_a_command_uses_the_proxy_and_the_impersonation_of_the_kubeconfig(cluster, namespace, pods, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    for scheme in ("http", "socks5"):
        async with Tunnel(scheme, cluster) as tunnel:
            config["clusters"][0]["cluster"]["proxy-url"] = f"{scheme}://{tunnel.address}"
            (path := tmp_path / scheme).write_text(json.dumps(config))
            assert (await tw.Client(kubeconfig=path).exec("db", ["echo"], namespace=namespace)).stdout == b"[]"
            assert len(tunnel.targets) == 1
    del config["clusters"][0]["cluster"]["proxy-url"]
    config["users"][0]["user"] |= {"as": "nobody"}
    path.write_text(json.dumps(config))
    with pytest.raises(tw.Forbidden, match=r'"nobody" cannot get resource "pods/exec"'):
        await tw.Client(kubeconfig=path).exec("db", ["echo"], namespace=namespace)


async def test_input_is_sent_while_output_is_read_and_then_ended(mocked):
    data, output = EVERY_BYTE * 40_000, io.BytesIO()
    assert (await mocked.exec("db", ["cat"], stdin=io.BytesIO(data), stdout=output)).stdout == b""
    assert output.getvalue() == data
    assert (await mocked.exec("db", ["cat"], stdin="ä")).stdout == "ä".encode()
    assert (await mocked.exec("db", ["exit", "4"], stdin=b"unread", check=False)).exit_code == 4


async def test_input_that_cannot_be_ended_does_not_hang(mocked, kubelet, monkeypatch):
    kubelet.protocols = [V4]
    assert (await mocked.exec("db", ["head"], stdin=b"line\n")).stdout == b"line\n"
    monkeypatch.setattr(commands, "_SILENCE_AFTER_INPUT", 0.05)
    with pytest.raises(TimeoutError, match="cannot end a command's input"):
        await mocked.exec("db", ["cat"], stdin=b"line\n")


async def test_a_command_is_sent_again_only_after_a_401(mocked, kubelet):
    for refusal, error in (("drop", tw.Unreachable), (503, tw.ApiError), (307, tw.ApiError)):
        kubelet.requests, kubelet.refusals = [], [refusal]
        with pytest.raises(error) as caught:
            await mocked.exec("db", ["echo", "the-password"])
        assert (len(kubelet.requests), "the-password" in str(caught.value)) == (1, False)
    kubelet.refusals = [401]
    assert (await mocked.exec("db", ["echo"])).stdout == b"[]"


async def test_limits_and_bad_arguments(mocked, kubelet, monkeypatch):
    with pytest.raises(TimeoutError, match="command in the pod db"):
        await mocked.exec("db", ["hang"], timeout=0.1)
    monkeypatch.setattr(commands, "_MOST_COLLECTED", 2**16)
    with pytest.raises(tw.TidewheelError, match="Give stdout= a file"):
        await mocked.exec("db", ["bytes", "3"])
    for command, options in (("ls /data", {}), ([], {}), (["sleep", 1], {}), (["cat"], {"stdin": io.StringIO("a")})):
        with pytest.raises(TypeError):
            await mocked.exec("db", command, **options)
    kubelet.protocols = []
    with pytest.raises(tw.Unreachable, match="does not speak"):
        await mocked.exec("db", ["echo"])


async def test_a_silent_command_keeps_its_connection_in_use(mocked, kubelet, monkeypatch):
    monkeypatch.setattr(websocket, "_PING_AFTER", 0.05)
    await mocked.exec("db", ["wait-for-ping"], timeout=30)
    assert kubelet.pings == 1


async def test_no_more_input_is_sent_once_the_lease_is_lost(mocked):
    class Lease:
        is_open = True

        def is_valid(self):
            return self.is_open

        def read(self, size):
            self.is_open = False
            return b"DROP TABLE orders;"

    current_fence.set(lease := Lease())
    with pytest.raises(tw.LeaseLost):
        await mocked.exec("db", ["cat"], stdin=lease)


@pytest.mark.parametrize(
    "status",
    [b"not JSON", b"[]", b"{}", b'{"status": "Failure", "details": {"causes": [{"reason": "ExitCode"}]}}'],
)
def test_a_status_that_cannot_be_read_is_no_success(status):
    with pytest.raises(tw.ApiError):
        commands.exit_code(status, "/exec")
