"""Exec plugins, configured as the cloud providers' tools configure them."""

import asyncio
import json
import os
import pty
from datetime import UTC, datetime

import psutil
import pytest

from tests.client.auth.fixtures import Clock, account_token, config, entry, script, whoami, write
from tests.support import eventually, eventually_async
from tests.support.processes import has_ended
from tidewheel.client.api import RestClient
from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.errors import Unauthorized, Unreachable

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
NOWHERE = {"server": "https://127.0.0.1:1"}


class Plugin:
    """Prints the status that it was last given, or fails if there is none."""

    def __init__(self, folder):
        self.folder = folder
        self.clock = Clock()
        (folder / "runs").touch()
        script(
            folder / "bin/plugin",
            f"""
            import json, os, sys
            os.chdir({str(folder)!r})
            info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
            with open("runs", "a") as runs:
                print(json.dumps(dict(info=info, args=sys.argv[1:], profile=os.environ.get("PROFILE"))), file=runs)
            status = json.load(open("status")) or sys.exit("Log in first.")
            print(json.dumps(dict(kind="ExecCredential", apiVersion=info["apiVersion"], spec={{}}, status=status)))
            """,
        )

    def give(self, lasting=None, **status):
        if lasting is not None:
            status["expirationTimestamp"] = f"{datetime.fromtimestamp(self.clock.now + lasting, UTC):%FT%T.%f}000Z"
        (self.folder / "status").write_text(json.dumps(status))

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]

    def source(self, cluster, **section):
        user = {"exec": {"apiVersion": V1, "command": "bin/plugin", "interactiveMode": "Never", **section}}
        environ = {**os.environ, "PATH": str(self.folder / "bin"), "PROFILE": "inherited"}
        return load_credentials(write(self.folder / "config", config(cluster, user)), environ=environ, clock=self.clock)


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


STYLES = {
    "eks": {"apiVersion": V1BETA1, "args": ["eks", "get-token"], "env": [{"name": "PROFILE", "value": "own"}]},
    "gke": {"apiVersion": V1BETA1, "installHint": "Install it.", "provideClusterInfo": True, "args": None},
    "aks": {"apiVersion": V1BETA1, "args": ["get-token", "--login", "azurecli"], "env": None},
    "v1": {"apiVersion": V1, "interactiveMode": "IfAvailable"},
}


@pytest.mark.parametrize("style", STYLES)
async def test_one_run_serves_many_requests(cluster, api, namespace, plugin, style):
    section = {"command": "plugin", "interactiveMode": None, **STYLES[style]}
    plugin.give(token=account_token(api, namespace, "me"), lasting=900)
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    async with RestClient(plugin.source(entry(cluster) | {"extensions": extensions}, **section)) as client:
        assert await asyncio.gather(*(whoami(client) for _ in range(5))) == ["me"] * 5
    told = {"cluster": entry(cluster) | {"config": {"audience": "a"}}} if style == "gke" else {}
    info = {"apiVersion": section["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": False, **told}}
    profile = "own" if style == "eks" else "inherited"
    assert plugin.runs() == [{"info": info, "args": section.get("args") or [], "profile": profile}]


async def test_a_certificate_is_renewed_just_before_it_expires(cluster, plugin):
    def give(user):
        pair = cluster.authority.issue_client(user)
        plugin.give(clientCertificateData=pair.certificate.decode(), clientKeyData=pair.key.decode(), lasting=900)

    give("first")
    async with RestClient(plugin.source(entry(cluster))) as client:
        assert await whoami(client) == "first"
        plugin.clock.now += 880
        give("second")
        assert await whoami(client) == "first"
        plugin.clock.now += 15
        assert await whoami(client) == "second"


async def test_a_token_without_expiry_is_kept_until_refused(cluster, api, namespace, plugin):
    plugin.give(token="unknown")
    source = plugin.source(entry(cluster))
    first = await source.get()
    plugin.give(token=account_token(api, namespace, "renewed"))
    plugin.clock.now += 86_400
    assert await source.get() is first
    async with RestClient(source) as client:
        assert await asyncio.gather(*(whoami(client) for _ in range(20))) == ["renewed"] * 20
    assert len(plugin.runs()) == 2


async def test_runs_that_do_not_help_back_off(cluster, api, namespace, plugin):
    plugin.give(token="unknown")
    async with RestClient(plugin.source(entry(cluster))) as client:
        for _ in range(5):
            with pytest.raises(Unauthorized):
                await whoami(client)
        assert len(plugin.runs()) == 2
        plugin.give()
        plugin.clock.now += 1
        for _ in range(5):
            with pytest.raises(Unreachable, match="exit status 1"):
                await whoami(client)
        assert len(plugin.runs()) == 3
        plugin.give(token=account_token(api, namespace, "late"))
        plugin.clock.now += 2
        assert await whoami(client) == "late"


async def test_a_failed_renewal_keeps_the_token_until_it_expires(plugin):
    plugin.give(token="token", lasting=900)
    source = plugin.source(NOWHERE)
    first = await source.get()
    plugin.give()
    plugin.clock.now += 895
    assert await source.get() is first
    plugin.clock.now += 10
    with pytest.raises(CredentialsError, match="exit status 1"):
        await source.get()


async def test_a_terminal_is_offered_unless_the_plugin_never_wants_one(plugin, monkeypatch):
    plugin.give(token="token")
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        monkeypatch.setattr("sys.stdin", terminal)
        for mode in ("Never", "IfAvailable", "Always"):
            await plugin.source(NOWHERE, interactiveMode=mode).get()
    assert [run["info"]["spec"]["interactive"] for run in plugin.runs()] == [False, True, True]


def reply(**changes):
    return {"apiVersion": V1, "kind": "ExecCredential", "status": {"token": "hunter2"}} | changes


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "did not print an ExecCredential"),
        ("hunter2", "did not print an ExecCredential"),
        ('{"status": {"token": "hunter2"', "did not print an ExecCredential"),
        (reply(kind="Secret"), "another kind"),
        (reply(apiVersion=V1BETA1), "answered in .*v1beta1.* Update the plugin"),
        (reply(status={}), "neither a token nor a client certificate"),
        (reply(status={"clientKeyData": "hunter2"}), "Give both"),
        (reply(status={"token": "hunter2", "expirationTimestamp": "soon"}), "expirationTimestamp"),
    ],
)
async def test_bad_output_is_explained_but_not_quoted(plugin, output, message):
    script(plugin.folder / "bin/plugin", f"print({output if isinstance(output, str) else json.dumps(output)!r})")
    with pytest.raises(CredentialsError, match=message) as caught:
        await plugin.source(NOWHERE).get()
    assert "hunter2" not in str(caught.value)
    assert str(plugin.folder / "config") in str(caught.value)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"command": "absent"}, "'absent' .* was not found. Install it"),
        ({"command": "absent", "installHint": "Ask for it.\n"}, "was not found. Ask for it.$"),
        ({"command": "./runs"}, "cannot be started: Permission denied"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
async def test_a_plugin_that_cannot_run_is_explained(plugin, section, message):
    with pytest.raises(CredentialsError, match=message):
        await plugin.source(NOWHERE, **section).get()


async def test_endless_output_is_cut_short(plugin):
    script(plugin.folder / "bin/plugin", "while True: print('x' * 65536)")
    with pytest.raises(CredentialsError, match="more than 1 MiB"):
        await plugin.source(NOWHERE).get()


async def test_a_hanging_plugin_is_given_up_on(plugin, monkeypatch):
    monkeypatch.setattr("tidewheel.client.auth.exec_plugin.TIME_LIMIT", 0.1)
    script(plugin.folder / "bin/plugin", "import time; time.sleep(60)")
    with pytest.raises(CredentialsError, match=r"did not finish in 0\.1 s"):
        await plugin.source(NOWHERE).get()


@pytest.mark.parametrize("turns", [2, 50])
async def test_a_cancelled_run_leaves_no_process(plugin, turns):
    """After two turns of the loop, the process exists and asyncio is still connecting its pipes."""
    pids = plugin.folder / "runs"
    script(
        plugin.folder / "bin/plugin",
        f"""
        import os, time
        if child := os.fork():
            with open({str(pids)!r}, "w") as file:
                print(os.getpid(), child, file=file)
        time.sleep(60)
        """,
    )
    request = asyncio.create_task(plugin.source(NOWHERE).get())
    for _ in range(turns):
        await asyncio.sleep(0)
    processes = [psutil.Process(int(pid)) for pid in eventually(pids.read_text).split()]
    request.cancel()
    await asyncio.wait([request])
    assert await eventually_async(lambda: all(map(has_ended, processes)))
