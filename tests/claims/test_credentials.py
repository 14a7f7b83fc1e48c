"""The kubeconfig of a claimed environment, for a user who has only the claimant role."""

import json
import os
import stat
import time
from pathlib import Path

import pytest
import yaml

from tests.claims.helpers import evaluate
from tests.client.auth.tunnels import Tunnel
from tests.support import Api, eventually
from tidewheel import TidewheelError
from tidewheel.claims import claim

REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def user_of(kubeconfig):
    with Api(Path(kubeconfig)) as api:
        return api.create(REVIEW, {})["status"]["userInfo"]["username"].rpartition(":")[2]


def files(tmp_path):
    return set(tmp_path.glob("**/claim_*"))


def test_python_gets_a_private_kubeconfig_and_a_client_until_the_release(pools, shop, claimant, tmp_path):
    with claim(shop.name) as copy:
        path = copy.kubeconfig
        assert copy.variables == {
            "TAG": "1",
            "KUBECONFIG": str(path),
            "TIDEWHEEL_CLAIM": f"{copy.namespace}/{copy.name}",
        }
        assert copy.namespace == pools.namespace
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
        assert [each["user"] for each in json.loads(path.read_text())["users"]] == [{"token": shop.token}]
        with copy.client() as client:
            assert client.namespace == "copy-1"
            review = client.create(
                {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "metadata": {"name": "me"}}
            )
            assert review["status"]["userInfo"]["username"].endswith(":copy")
    assert not files(tmp_path)


async def test_a_proxys_password_is_passed_on_only_if_the_variables_have_it(shop, cluster, monkeypatch, caplog):
    own = Path(os.environ["KUBECONFIG"])
    config = yaml.safe_load(own.read_text())
    async with Tunnel("http", cluster, "ann:hunter2") as tunnel:
        bare, whole = f"http://{tunnel.address}", f"http://ann:hunter2@{tunnel.address}"
        config["clusters"][0]["cluster"]["proxy-url"] = whole
        own.write_text(json.dumps(config))
        for variable, expected in ((f"http://ann:other@{tunnel.address}", bare), (whole, whole)):
            monkeypatch.setenv("HTTPS_PROXY", variable)
            async with claim(shop.name) as copy:
                assert json.loads(copy.kubeconfig.read_text())["clusters"][0]["cluster"]["proxy-url"] == expected
    assert (caplog.text.count("lacks the user and password"), "hunter2" in caplog.text) == (1, False)


def test_an_environment_without_credentials_gives_no_client_of_the_claimants(provider):
    with claim(provider) as copy, pytest.raises(TidewheelError, match="has no credentials"):
        copy.client()


def test_a_shell_in_an_environment_still_manages_claims_as_their_claimant(pools, shop, tidewheel, spawn, tmp_path):
    plain = tidewheel(f"claim {shop.name} --name a --lifespan 1h")
    assert (plain.stdout, shop.token in plain.output) == ("TAG: '1'\n", False)
    assert plain.stderr.endswith('To get in: eval "$(tidewheel env a)"\n')

    # The flag is given once, and another terminal then switches the current context.
    own = Path(os.environ.pop("KUBECONFIG"))
    evaluate(tidewheel(f"env a --kubeconfig {os.path.relpath(own)}").stdout)
    own.write_text(json.dumps({**yaml.safe_load(own.read_text()), "current-context": "other"}))
    first = Path(os.environ["KUBECONFIG"])
    assert (user_of(first), os.environ["TAG"]) == ("copy", "1")
    for command in ("status", "extend 1h", "sleep", "wake", "env"):
        result = tidewheel(command)
        assert result.exit_code == 0, result.output

    process = spawn("claim", shop.name, "-q", "--", "sh", "-c", 'env; cat "$KUBECONFIG"')
    seen, errors = process.communicate()
    assert (process.returncode, errors, shop.token in seen, str(own) in seen) == (0, "", True, False)
    assert str(first) not in seen
    assert files(tmp_path) == {first}

    evaluate(tidewheel(f"claim {shop.name} --name b -o env").stdout)
    assert (tidewheel("release").stdout, files(tmp_path)) == ("b released\n", {first})
    assert (tidewheel("release a").stdout, files(tmp_path)) == ("a released\n", set())

    # As for the command after `--`.
    os.environ["TIDEWHEEL_KUBECONFIG"] = ""
    refused = tidewheel("release a")
    assert (refused.exit_code, "Name your own with --kubeconfig" in refused.stderr) == (2, True)


def test_files_go_once_their_claims_have_gone_or_cannot_be_checked_for_long(pools, shop, tidewheel, tmp_path):
    def leave(name):
        before = files(tmp_path)
        assert tidewheel(f"claim {shop.name} --name {name} -o env").exit_code == 0
        (path,) = files(tmp_path) - before
        return path

    gone, live = leave("gone"), leave("live")
    old, recent = (live.with_name(f"claim_{'x' * 12}_elsewhere_{uid}.kubeconfig") for uid in "12")
    for path in (old, recent):
        path.touch()
    for path in (old, live):
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    pools.claims.delete("gone")
    assert gone.exists()
    assert {leave("new"), live, recent} == files(tmp_path)


def test_without_a_home_it_uses_a_temporary_folder_but_follows_no_link(pools, shop, tmp_path):
    (tmp_path / "state").touch()
    with claim(shop.name) as copy:
        folder = copy.kubeconfig.parent
        assert (folder.parent, stat.S_IMODE(folder.stat().st_mode)) == (tmp_path, 0o700)
    folder.rmdir()
    folder.symlink_to(tmp_path)
    with pytest.raises(TidewheelError, match="Set XDG_STATE_HOME"), claim(shop.name):
        pass
    eventually(lambda: not pools.claims.list())


def test_a_claim_takes_four_requests(shop, claimant, proxy, log_in, tidewheel):
    log_in(proxy.kubeconfig, claimant)
    with claim(shop.name):
        sent = [("WATCH" if each.watch else each.method, each.path.rpartition("/")[2]) for each in proxy.requests()]
    claims = [("POST", "resourceclaims"), ("WATCH", "resourceclaims")]
    assert sent == [("GET", "version"), *claims, ("GET", "tidewheel-claim-outputs")]

    # Discovery tells the server's time too.
    del os.environ["OPERATOR_DOMAIN"]
    before = len(proxy.requests())
    tidewheel("release absent")
    assert [each.path for each in proxy.requests()[before:] if "/resourceclaims" not in each.path] == ["/apis"]
