"""Finding, merging and checking kubeconfigs."""

import os
import traceback

import pytest
import yaml

from tests.client.auth.fixtures import (
    account_token,
    b64,
    config,
    entry,
    mount_service_account,
    user_info,
    whoami,
    write,
)
from tidewheel.client.api import RestClient
from tidewheel.client.auth.credentials import CredentialsError
from tidewheel.client.auth.loading import NoClusterError, load_credentials
from tidewheel.client.certificates import Authority
from tidewheel.client.errors import Unreachable

CLUSTER = {"server": "https://127.0.0.1:1"}
USER = {"token": "hunter2"}
AUTHORITY = Authority("elsewhere")
PAIR, OTHER_PAIR = AUTHORITY.issue_client("one"), AUTHORITY.issue_client("other")


def listed(*paths):
    return {"KUBECONFIG": os.pathsep.join(map(str, paths))}


async def test_files_merge_and_each_keeps_its_own_folder(cluster, tmp_path):
    first = config({"server": cluster.server, "certificate-authority": "ca.crt"}, {}, namespace="home")
    del first["users"]
    second = config(CLUSTER, {"client-certificate": "keys/me.crt", "client-key": "keys/me.key"})
    second["current-context"] = "ignored"
    paths = tmp_path / "absent", write(tmp_path / "a/config", first), "", write(tmp_path / "b/config", second)
    (tmp_path / "a/ca.crt").write_bytes(cluster.authority.certificate)
    (tmp_path / "b/keys").mkdir()
    cluster.authority.issue_client("me").write(tmp_path / "b/keys", "me")
    source = load_credentials(environ=listed(*paths))
    assert await whoami(source) == "me"
    assert (await source.get()).namespace == "home"


def test_the_first_to_define_a_name_wins_whole(tmp_path):
    first = write(tmp_path / "a", config(CLUSTER, {}))
    second = write(tmp_path / "b", config({**CLUSTER, "insecure-skip-tls-verify": True}, USER, namespace="other"))
    profile = load_credentials(environ=listed(first, second)).config
    assert (profile.insecure, profile.token, profile.namespace) == (False, None, None)


def test_an_argument_beats_the_variable_which_beats_the_home_folder(tmp_path):
    paths = {name: write(tmp_path / name / ".kube/config", config(CLUSTER, {"token": name}, name)) for name in "abc"}
    home = {"HOME": str(tmp_path / "a")}
    assert load_credentials(environ=home).config.token == "a"
    assert load_credentials(environ=home | listed(paths["b"])).config.token == "b"
    assert load_credentials(paths["c"], environ=home | listed(paths["b"])).config.token == "c"
    assert load_credentials(context="c", environ=listed(paths["b"], paths["c"])).config.token == "c"


def test_a_broken_entry_that_is_not_used_does_no_harm(tmp_path):
    document = config(CLUSTER, {**USER, "exec": None})
    document["users"].append({"name": "broken", "user": {"exec": 3}})
    assert load_credentials(write(tmp_path / "config", document)).config.token == "hunter2"


async def test_a_pod_uses_its_account_unless_a_kubeconfig_selects_a_cluster(
    cluster, api, namespace, tmp_path, monkeypatch
):
    mount_service_account(monkeypatch, tmp_path / "pod", cluster, account_token(api, namespace, "pod"))
    source = load_credentials()
    assert (await whoami(source), (await source.get()).namespace) == ("pod", "home")
    monkeypatch.setenv("KUBECONFIG", write(tmp_path / "config", config(CLUSTER, USER)))
    assert load_credentials().config.token == "hunter2"
    assert await whoami(load_credentials(prefer_pod=True)) == "pod"


def test_a_pod_may_have_an_ipv6_address_or_no_token(tmp_path, monkeypatch):
    monkeypatch.setattr("tidewheel.client.auth.in_cluster.SERVICE_ACCOUNT", tmp_path)
    environ = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "6443"}
    with pytest.raises(NoClusterError, match="automountServiceAccountToken"):
        load_credentials(environ=environ)
    (tmp_path / "token").write_text("token")
    assert load_credentials(environ=environ).config.server == "https://[::1]:6443"


async def test_impersonation(cluster, tmp_path):
    user = {"token": cluster.token, "as": "ann", "as-groups": ["a", "b"], "as-user-extra": {"x.io/why": ["1", "2"]}}
    async with RestClient(load_credentials(write(tmp_path / "config", config(entry(cluster), user)))) as client:
        assert await user_info(client) == {
            "username": "ann",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"x.io/why": ["1", "2"]},
        }


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"tls-server-name": "localhost"}, None),
        ({"tls-server-name": "other.invalid"}, "Cannot trust .* not valid for 'other.invalid'"),
        ({"certificate-authority-data": b64(AUTHORITY.certificate)}, "Cannot trust .* context 'dev' of"),
        ({"certificate-authority-data": None}, "Cannot trust"),
        ({"certificate-authority-data": None, "insecure-skip-tls-verify": True}, None),
    ],
)
async def test_the_server_is_verified_as_configured(cluster, tmp_path, change, complaint):
    user = {"token": cluster.token, "as": "me"}
    source = load_credentials(write(tmp_path / "config", config(entry(cluster) | change, user)))
    if complaint is None:
        assert await whoami(source) == "me"
    else:
        with pytest.raises(Unreachable, match=complaint):
            await whoami(source)


async def test_credentials_are_not_sent_in_the_clear(tmp_path, caplog):
    source = load_credentials(write(tmp_path / "config", config({"server": "http://cluster.invalid"}, USER)))
    assert (await source.get()).headers == {}
    assert "not an https URL" in caplog.text


def identity(certificate, key):
    return {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}


def twice():
    document = config(CLUSTER, USER)
    document["users"].append({"name": "dev", "user": {}})
    return document


BAD = {
    "empty": ("", "has no contexts. Set KUBECONFIG"),
    "syntax": ("users:\n- user: {token: hunter2\n  name: [", "line 3: invalid YAML"),
    "tabs": ("users:\n\t- token: hunter2", "indent with spaces"),
    "base64": (b64(yaml.safe_dump(config(CLUSTER, USER)).encode()), "decode its base64"),
    "manifest": ({"kind": "Secret", "data": USER}, "its kind is 'Secret'"),
    "wrong shape": ({"users": USER}, r"malformed: .* at `\$.users`"),
    "duplicate": (twice(), "defines the user 'dev' twice. Remove one"),
    "no current context": (config(CLUSTER, USER) | {"current-context": ""}, "use-context NAME`: dev"),
    "unknown context": (config(CLUSTER, USER) | {"current-context": "prod"}, "'prod' is not in .* one of: dev"),
    "unknown user": (config(CLUSTER, USER) | {"users": None}, "user 'dev' of context 'dev' is not in"),
    "no server": (config({}, USER), "has no server. Add its URL"),
    "bad server": (config({"server": "https://host:port"}, USER), "not a URL such as"),
    "password in server": (config({"server": "https://me:hunter2@127.0.0.1"}, {}), "Give those separately"),
    "bad proxy": (config(CLUSTER | {"proxy-url": "ftp://me:hunter2@127.0.0.1"}, {}), "not an http, https or socks5"),
    "number": (config(CLUSTER, {"token": 123}), "Put the value in quotes"),
    "two lines": (config(CLUSTER, {"token": "hunter2\nmore"}), "line break"),
    "redacted": (config(CLUSTER | {"certificate-authority-data": "DATA+OMITTED"}, USER), "kubectl config view --raw"),
    "redacted token": (config(CLUSTER, {"token": "REDACTED"}), "kubectl config view --raw"),
    "not base64": (config(CLUSTER | {"certificate-authority-data": "!"}, USER), "is not base64"),
    "not a CA": (config(CLUSTER | {"certificate-authority-data": b64(b"no")}, USER), "not a PEM certificate"),
    "absent CA": (config(CLUSTER | {"certificate-authority": "ca.crt"}, USER), "ca.crt .* No such file"),
    "absent token": (config(CLUSTER, {"tokenFile": "token"}), "token file .* No such file"),
    "no key": (config(CLUSTER, {"client-certificate-data": b64(PAIR.certificate)}), "Give both"),
    "other key": (config(CLUSTER, identity(PAIR.certificate, OTHER_PAIR.key)), "do not belong together"),
    "not a key": (config(CLUSTER, identity(PAIR.certificate, b"hunter2")), "not usable"),
    "key for its path": (
        config(CLUSTER, {"client-certificate-data": b64(PAIR.certificate), "client-key": "hunter2\nmore"}),
        "Cannot read the client key file of",
    ),
    "groups alone": (config(CLUSTER, {**USER, "as-groups": ["a"]}), "Add `as`"),
    "no command": (config(CLUSTER, {"exec": {"args": ["hunter2"]}}), "has no command"),
    "old plugin": (
        config(CLUSTER, {"exec": {"command": "aws", "apiVersion": "client.authentication.k8s.io/v1alpha1"}}),
        "Update the plugin",
    ),
    "provider": (config(CLUSTER, {"auth-provider": {"name": "oidc"}}), "change to the provider's exec plugin"),
}


@pytest.mark.parametrize("case", BAD)
async def test_a_bad_kubeconfig_gives_one_line_naming_the_file_and_no_secret(tmp_path, case):
    document, message = BAD[case]
    path = tmp_path / "config"
    path.write_text(document if isinstance(document, str) else yaml.safe_dump(document))
    with pytest.raises(CredentialsError, match=message) as caught:
        await load_credentials(environ=listed(path)).get()
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("case", ["other key", "not a key"])
async def test_a_bad_key_is_explained_also_where_it_goes_through_a_pipe(tmp_path, monkeypatch, case):
    monkeypatch.delattr("os.memfd_create", raising=False)
    await test_a_bad_kubeconfig_gives_one_line_naming_the_file_and_no_secret(tmp_path, case)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(CredentialsError, match="absent: No such file"):
        load_credentials(str(tmp_path / "absent"))
    with pytest.raises(CredentialsError, match="Is a directory"):
        load_credentials(environ=listed(tmp_path))
    with pytest.raises(NoClusterError, match=r"no kubeconfig at .*absent.*tidewheel run --local"):
        load_credentials(environ=listed(tmp_path / "absent"))
