"""Tokens, certificates and kubeconfigs that change while they are in use."""

import pytest
from cryptography.hazmat.primitives import serialization

from tests.client.auth.fixtures import Clock, account_token, b64, config, entry, mount_service_account, whoami, write
from tidewheel.client.api import RestClient
from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.auth.loading import load_credentials
from tidewheel.client.auth.renewal import LoginBackoff
from tidewheel.client.errors import Unauthorized


@pytest.mark.parametrize("place", ["kubeconfig", "pod"])
async def test_a_token_file_is_reread_each_minute(cluster, api, namespace, tmp_path, monkeypatch, place):
    clock, file, path = Clock(), tmp_path / "pod/token", None
    mount_service_account(monkeypatch, file.parent, cluster, account_token(api, namespace, "first"))
    if place == "kubeconfig":
        path = write(tmp_path / "config", config(entry(cluster), {"tokenFile": "pod/token", "token": cluster.token}))
    source = load_credentials(path, clock=clock)
    async with RestClient(source) as client:
        assert await whoami(client) == "first"
        endpoint = (await source.get()).endpoint
        file.write_text(account_token(api, namespace, "second") + "\n")
        clock.now += 59
        assert await whoami(client) == "first"
        clock.now += 2
        assert await whoami(client) == "second"
        assert (await source.get()).endpoint is endpoint


async def test_a_refused_token_is_reread_at_once(cluster, api, namespace, tmp_path):
    (tmp_path / "token").write_text("unknown")
    path = write(tmp_path / "config", config(entry(cluster), {"tokenFile": "token"}))
    async with RestClient(load_credentials(path, clock=Clock())) as client:
        with pytest.raises(Unauthorized, match=path):
            await whoami(client)
        (tmp_path / "token").write_text(account_token(api, namespace, "late"))
        assert await whoami(client) == "late"


@pytest.mark.parametrize("inline", [{}, {"token": "outdated"}])
async def test_a_token_file_that_vanishes_keeps_its_token(cluster, api, namespace, tmp_path, caplog, inline):
    clock = Clock()
    (tmp_path / "token").write_text(account_token(api, namespace, "kept"))
    path = write(tmp_path / "config", config(entry(cluster), {"tokenFile": "token", **inline}))
    async with RestClient(load_credentials(path, clock=clock)) as client:
        assert await whoami(client) == "kept"
        (tmp_path / "token").unlink()
        for _ in range(3):
            clock.now += 61
            assert await whoami(client) == "kept"
    assert caplog.text.count("Keeping the credentials in use") == 1


async def test_a_new_certificate_replaces_the_connections_once_its_key_is_there(cluster, tmp_path):
    clock = Clock()
    certificate, key = cluster.authority.issue_client("first").write(tmp_path, "me")
    path = write(tmp_path / "config", config(entry(cluster), {"client-certificate": "me.crt", "client-key": "me.key"}))
    async with RestClient(load_credentials(path, clock=clock)) as client:
        assert await whoami(client) == "first"
        second = cluster.authority.issue_client("second")
        certificate.write_bytes(second.certificate)
        clock.now += 61
        assert await whoami(client) == "first"
        key.write_bytes(second.key)
        clock.now += 6
        assert await whoami(client) == "second"


async def test_a_key_is_loaded_without_memfd(cluster, tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    pair = cluster.authority.issue_client("me")
    user = {"client-certificate-data": b64(pair.certificate), "client-key-data": b64(pair.key)}
    assert await whoami(load_credentials(write(tmp_path / "config", config(entry(cluster), user)))) == "me"


async def test_an_encrypted_key_is_refused_without_a_prompt(cluster, tmp_path):
    pair = cluster.authority.issue_client("me")
    key = serialization.load_pem_private_key(pair.key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
    )
    user = {"client-certificate-data": b64(pair.certificate), "client-key-data": b64(key)}
    with pytest.raises(CredentialsError, match="is encrypted"):
        await load_credentials(write(tmp_path / "config", config(entry(cluster), user))).get()


async def test_a_refusal_rereads_the_kubeconfig_but_keeps_the_context(cluster, api, namespace, tmp_path):
    source = load_credentials(write(tmp_path / "config", config(entry(cluster), {"token": "unknown"})))
    renewed = config(entry(cluster), {"token": account_token(api, namespace, "renewed")})
    write(tmp_path / "config", renewed | {"current-context": "other"})
    assert await whoami(source) == "renewed"


async def test_a_running_client_is_not_moved_to_another_server(tmp_path, caplog):
    source = load_credentials(write(tmp_path / "config", config({"server": "https://127.0.0.1:1"}, {"token": "a"})))
    first = await source.get()
    write(tmp_path / "config", config({"server": "https://127.0.0.1:2"}, {"token": "b"}))
    source.reject(first)
    assert await source.get() is first
    assert "Restart to use the new one" in caplog.text


def test_the_gap_between_attempts_doubles_and_starts_afresh_after_a_calm():
    backoff, now, gaps = LoginBackoff(), 0.0, []
    for calm in (0, 0, 0, 0, 0, 0, 0, 200):
        now += calm
        assert backoff.allows(now)
        backoff.record_failure(now)
        assert not backoff.allows(now)
        gaps.append(backoff.next_attempt - now)
        now = backoff.next_attempt
    assert gaps == [1, 2, 4, 8, 16, 30, 30, 1]
