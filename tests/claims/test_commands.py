"""`tidewheel claim` without a command, and `tidewheel release`, in this process."""

import json
import os
import shlex
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support import eventually
from tidewheel.claims import claim

RBAC = "rbac.authorization.k8s.io"


def test_a_claim_stays_until_the_printed_command_releases_it(pools, provider, tidewheel):
    del os.environ["OPERATOR_DOMAIN"]
    result = tidewheel(f"claim {provider} -p size=2 -p version=16 --lifespan 1h --domain {pools.domain}")
    assert result.exit_code == 0, result.output
    (body,) = pools.claims.list()
    assert yaml.safe_load(result.stdout) == body["status"]["summary"]
    assert body["spec"]["provider"]["parameterValues"] == {"size": 2, "version": "16"}
    left = datetime.fromisoformat(body["status"]["lifespan"]["end"]) - datetime.now(UTC)
    assert timedelta(minutes=58) < left < timedelta(minutes=61)

    name, undo = body["metadata"]["name"], result.stderr.partition("To release it: tidewheel ")[2]
    assert shlex.split(undo) == ["release", name, "--domain", pools.domain]
    released = tidewheel(undo)
    assert (released.exit_code, released.stdout, pools.claims.list()) == (0, f"{name} released\n", [])
    again = tidewheel(undo)
    assert (again.exit_code, again.stderr) == (0, f"There is no claim {name} in the namespace {pools.namespace}.\n")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("{} -p size=9", 1, "Parameter size schema validation failed: 9 is greater than the maximum of 5"),
        ("{} -p version=14", 1, '"14" is not one of "15" or "16"'),
        ("{} -p size=x -p colour=red", 1, '"x" is not of type "integer"\n  No such parameter colour.'),
        ("absent", 1, "ResourceProvider absent does not exist"),
        ("{} -p size=0 --timeout 1s", 3, "was not ready within 1s"),
        ("{} -n absent", 2, "The namespace absent does not exist."),
        ("{} --domain absent.example.com", 2, "no ResourceClaims in absent.example.com/v1"),
    ],
)
def test_a_failure_says_why_and_leaves_no_claim(pools, provider, tidewheel, arguments, code, words):
    result = tidewheel(f"claim {arguments.format(provider)}")
    assert (result.exit_code, result.stdout) == (code, "")
    assert words in result.stderr
    eventually(lambda: not pools.claims.list() and not pools.own_handles())


def test_usage_errors_are_refused_before_any_request(tidewheel, faults):
    slips = {
        "claim db pytest": (2, "Put -- before a command"),
        "claim db --": (2, "No command follows"),
        "claim db -p size": (2, "not KEY=VALUE"),
        "claim db --lifespan 1": (2, "write it like 90s"),
        "claim db -o env -- true": (2, "-o cannot be used with a command"),
        "claim db -- no-such-command": (127, "no-such-command: command not found"),
        "claim db --reuse": (2, "needs a name"),
        "claim db --keep-for 1h": (2, "needs --keep-on-failure"),
        "env": (2, "TIDEWHEEL_CLAIM is not set"),
        "extend c": (2, "Invalid time interval 'c'"),
        "extend c -- -1h": (2, "at least 5s"),
        "extend a b 1h": (2, "Name one claim"),
        "wake ../c": (2, "not a namespace"),
        "release": (2, "TIDEWHEEL_CLAIM is not set"),
        "release a/b -n c": (2, "not in the namespace c"),
    }
    for arguments, (code, words) in slips.items():
        result = tidewheel(arguments)
        assert (result.exit_code, words in result.stderr) == (code, True), result.output
    assert not faults.requests()


def test_of_several_installations_none_is_guessed(pools, tidewheel, make_kind):
    other = make_kind(kind="ResourceHandle")
    del os.environ["OPERATOR_DOMAIN"]

    def names_both():
        result = tidewheel("release c")
        return result.exit_code == 2 and all(each in result.stderr for each in (other.group, pools.domain, "--domain"))

    eventually(names_both)


def test_release_says_when_a_claim_does_not_go(pools, provider, tidewheel, faults):
    pools.claims.create("held", {"provider": {"name": provider}}, finalizers=["example.com/hold"])
    assert tidewheel("release held --timeout 0").exit_code == 0
    result = tidewheel("release held --timeout 0.2s")
    assert result.exit_code == 3
    assert "Deleted, but still there" in result.stderr
    faults.answer(403, method="GET", path="/resourceclaims$")
    assert tidewheel("release held").exit_code == 0


def test_claims_and_getting_secrets_in_ones_own_namespace_are_enough(pools, tidewheel, cluster, api, builtin, log_in):
    accounts, roles = builtin("serviceaccounts"), builtin("roles", f"{RBAC}/v1")
    verbs = ["create", "get", "list", "watch", "patch", "delete"]
    rules = [
        {"apiGroups": [pools.domain], "resources": ["resourceclaims"], "verbs": verbs},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["db"]},
    ]
    accounts.create("developer")
    roles.create("claimant", rules=rules)
    builtin("rolebindings", f"{RBAC}/v1").create(
        "claimant",
        roleRef={"apiGroup": RBAC, "kind": "Role", "name": "claimant"},
        subjects=[{"kind": "ServiceAccount", "name": "developer", "namespace": pools.namespace}],
    )
    builtin("secrets").create("db", stringData={"password": "it's secret"})
    provider, forbidden = (
        pools.provider(
            name, statusSummaryTemplate={"PATH": "x", "PW": {"secretKeyRef": {"name": name, "key": "password"}}}
        )
        for name in ("db", "other")
    )
    log_in(cluster.kubeconfig, api.create(accounts.path("developer", "token"), {"spec": {}})["status"]["token"])
    eventually(lambda: tidewheel("status").exit_code == 0)

    plain, data, shell = (
        tidewheel(f"claim {provider} {each}") for each in ("--name a", "-q -o json", "--name c -o env")
    )
    assert plain.stdout == "PATH: x\nPW: (the key password of the Secret db)\n"
    assert (json.loads(data.stdout), data.stderr) == ({"PATH": "x", "PW": "it's secret"}, "")
    own = f"{pools.namespace}/c"
    assert shlex.split(shell.stdout)[1::2] == ["CLAIM_PATH=x", "PW=it's secret", f"TIDEWHEEL_CLAIM={own}"]
    assert "may not set PATH" in shell.stderr
    assert "it's secret" not in json.dumps([pools.claims.list(), pools.own_handles()])

    shown = tidewheel("status -A").stdout
    assert f"Pools: You may not list them.\n\nClaims in {pools.namespace}: You may not list others.\n" in shown
    assert shown.count("Ready") == 3
    words = {"_TIDEWHEEL_COMPLETE": "bash_complete", "COMP_WORDS": "tidewheel claim te", "COMP_CWORD": "2"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in words.items():
            patch.setenv(name, value)
        assert tidewheel("").stdout == f"plain,{provider}\n"

    with claim(provider) as environment:
        assert environment.variables["PW"] == "it's secret"
        assert "it's secret" not in repr(environment)
    refused = tidewheel(f"claim {forbidden}")
    assert (refused.exit_code, 'cannot get resource "secrets"' in refused.stderr) == (2, True), refused.output
    assert tidewheel(f"claim {provider} -n default").exit_code == 2
    assert "You may list none of these in the namespace default" in tidewheel("status -n default").stderr

    os.environ["TIDEWHEEL_CLAIM"] = own
    assert tidewheel("release").stdout == "c released\n"
    eventually(lambda: len(pools.claims.list()) == 2)
