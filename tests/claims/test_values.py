"""What goes into a claim, and what is made of its status. No cluster."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from tidewheel import TidewheelError
from tidewheel.claims import ClaimFailed, claim
from tidewheel.claims.status import awake_verdict, explain_loss, ready_verdict, wanted_as_text
from tidewheel.claims.summary import credentials_of, secret_keys, variables_of, with_secrets
from tidewheel.cli.claims.output import as_exports
from tidewheel.cli.flags import parse_parameters

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3", 3), ("-1.5", -1.5), ("true", True), ('"3"', "3"), ("[1, 2]", [1, 2]), ('{"a": null}', {"a": None})],
        *[(text, text) for text in ("", "a=b", "1.10", "007", "12e45", "NaN", "[NaN]", "null", "no", "{a", "9" * 30)],
    ],
)
def test_a_parameter_is_json_unless_that_would_change_its_spelling(text, value):
    values, spellings = parse_parameters(["a=first", f"a={text}"])
    assert json.dumps(values) == json.dumps({"a": value})
    assert spellings == ({} if isinstance(value, str) else {"a": text})


@pytest.mark.parametrize(("pair", "why"), [("a", "not KEY=VALUE"), ("=1", "not KEY=VALUE"), ("a=\udcff", "not UTF-8")])
def test_a_malformed_parameter_is_refused(pair, why):
    with pytest.raises(TidewheelError, match=why):
        parse_parameters([pair])


def test_only_a_parameter_whose_type_was_guessed_is_sent_again_as_text():
    assert wanted_as_text({"status": {"parametersWantingText": ["a", "b"]}}, {"a": "16", "c": "1"}) == ["a"]
    assert wanted_as_text({"status": {}}, {"a": "16"}) == []


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"provider": "../secrets"}, "not the name of a provider"),
        ({"name": "A"}, "not the name of a claim"),
        ({"namespace": "a/b"}, "not a namespace"),
        ({"lifespan": 4}, "at least 5s"),
        ({"lifespan": float("inf")}, "at most 100 years"),
        ({"lifespan": True}, "not a length of time"),
        ({"reuse": True}, "needs a name"),
        ({"keep_on_failure": 0}, "keep a claim must be at least 5s"),
        ({"timeout": "soon"}, "Invalid time interval"),
        ({"timeout": timedelta()}, "more than zero"),
        ({"parameters": []}, "must be a mapping"),
        ({"parameters": {"a": object()}}, "not JSON"),
    ],
)
def test_bad_arguments_are_refused_before_the_block(options, why):
    with pytest.raises(TidewheelError, match=why):
        claim(**{"provider": "db", **options})


@pytest.mark.parametrize(
    ("summary", "variables", "warning"),
    [
        ({"PGPORT": 5432, "TLS": True, "GONE": None}, {"PGPORT": "5432", "TLS": "true"}, None),
        ({"adminUrl": "u", "db": {"host-name": "h"}}, {"CLAIM_ADMIN_URL": "u", "CLAIM_DB_HOST_NAME": "h"}, None),
        ({"HOSTS": ["a", "é"]}, {"CLAIM_HOSTS": '["a","é"]'}, None),
        ({"a;$(b)": "x"}, {"CLAIM_A_B_": "x"}, None),
        ({"a": "derived", "CLAIM_A": "named"}, {"CLAIM_A": "named"}, "another key has taken CLAIM_A"),
        ({"kubeconfig": {"namespace": "n", "token": "t"}}, {}, None),
        (
            {"kubeconfig": {"server": "s", "token": "t"}},
            {"CLAIM_KUBECONFIG_SERVER": "s", "CLAIM_KUBECONFIG_TOKEN": "t"},
            None,
        ),
        ({"A": "a\0b"}, {}, "zero byte"),
        *[
            ({name: "x"}, {f"CLAIM_{name}": "x"}, f"may not set {name}")
            for name in ("PATH", "LD_PRELOAD", "PYTHONPATH", "KUBECONFIG", "HTTPS_PROXY", "TIDEWHEEL_CLAIM", "COMSPEC")
        ],
    ],
)
def test_a_summary_becomes_variables(summary, variables, warning):
    found, warnings = variables_of(summary)
    assert found == variables
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    "given", [{"namespace": "n"}, {"namespace": "n", "token": " "}, {"namespace": "", "token": "t"}]
)
def test_half_a_kubeconfig_is_refused(given):
    with pytest.raises(ClaimFailed, match="bad kubeconfig"):
        credentials_of({"kubeconfig": given})


def test_claiming_imports_no_readiness_rule_and_no_public_client():
    script = "import sys, tidewheel.cli.claims.claim, tidewheel.claims.thread; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    unneeded = ("tidewheel.readiness.verdicts._", "tidewheel.client.public", "tidewheel.helpers", "rich", "aiohttp")
    assert "httptools" in loaded
    assert [name for name in loaded if name.startswith(unneeded)] == []


def test_a_shell_reads_back_exactly_what_was_printed(tmp_path):
    texts = ["", "a b", "it's", '"', "$(touch ran)", "`touch ran`", "a\nb\n", "\\", "~", "*", "-n", "é;&|#!"]
    variables = {f"V{index}": text for index, text in enumerate(texts)}
    script = 'eval "$1"; "$2" -Sc "import json, os; print(json.dumps(dict(os.environ)))"'
    seen = subprocess.check_output(["sh", "-c", script, "sh", as_exports(variables), sys.executable], cwd=tmp_path)
    assert variables.items() <= json.loads(seen).items()
    assert not list(tmp_path.iterdir())


def test_references_are_resolved_at_any_depth():
    ref = {"secretKeyRef": {"name": "s", "key": "k"}}
    summary = {"a": ref, "b": {"c": [1, ref]}, "d": {**ref, "more": 1}}
    assert with_secrets(summary, "/".join) == {"a": "s/k", "b": {"c": [1, "s/k"]}, "d": summary["d"]}


@pytest.mark.parametrize(
    "reference",
    [
        {"name": "s", "key": "k", "namespace": "other"},
        {"name": "../../other/secrets/s", "key": "k"},
        {"name": "", "key": "k"},
        {"name": "s", "key": 1},
        {"name": "s"},
        "s",
    ],
)
def test_a_reference_is_a_name_and_a_key_in_the_claims_namespace(reference):
    with pytest.raises(ClaimFailed, match=r"bad secretKeyRef at 'db\.password'") as caught:
        secret_keys({"db": {"password": {"secretKeyRef": reference}}})
    assert caught.value.reason == "BadSummary"


@pytest.mark.parametrize(
    ("ready", "stalled", "expected"),
    [
        ({"status": "True"}, "False", ("ready", "Why")),
        ({"status": "True", "observedGeneration": 1}, "False", ("progressing", "Unanswered")),
        ({"status": "False"}, "False", ("progressing", "Why")),
        ({"status": "False"}, "True", ("failed", "Why")),
    ],
)
def test_conditions_give_a_verdict(ready, stalled, expected):
    listed = [
        {"type": "Ready", "reason": "Why", "observedGeneration": 2, **ready},
        {"type": "Stalled", "status": stalled},
    ]
    verdict = ready_verdict({"status": {"conditions": listed}}, 2)
    assert (verdict.state, verdict.reason) == expected


@pytest.mark.parametrize(
    ("reason", "condition", "state"),
    [
        ("Ready", ("Ready", "True", 2), "ready"),
        ("Ready", ("Ready", "True", 1), "progressing"),
        ("Ready", ("Ready", "False", 2), "progressing"),
        ("Unhealthy", ("Stalled", "True", 2), "failed"),
        ("Unhealthy", ("Stalled", "True", 1), "progressing"),
        ("Unhealthy", ("Ready", "False", 2), "progressing"),
        ("Invalid", ("Ready", "True", 2), "failed"),
    ],
)
def test_a_claim_is_ready_or_unhealthy_only_if_its_environment_says_so_now(reason, condition, state):
    own = dict(zip(("type", "status", "observedGeneration"), condition, strict=True))
    resource = {
        "reference": {"apiVersion": "tidewheel.dev/v1", "kind": "Environment"},
        "state": {"metadata": {"generation": 2}, "status": {"conditions": [own]}},
    }
    conditions = [
        {"type": "Ready", "status": str(reason == "Ready"), "reason": reason},
        {"type": "Stalled", "status": str(reason != "Ready")},
    ]
    body = {"spec": {"provider": {}}, "status": {"conditions": conditions, "resources": [resource]}}
    assert awake_verdict(body, 1).state == state


def test_a_claim_whose_summary_failed_is_not_ready():
    status = {"summaryFailed": True, "conditions": [{"type": "Ready", "status": "True", "message": "Why."}]}
    verdict = ready_verdict({"status": status})
    assert (verdict.state, verdict.reason, verdict.message) == ("progressing", "SummaryFailed", "Why.")


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("rendered", "Ready"),
        ("no-template", "Ready"),
        ("never-rendered", "SummaryFailed"),
        ("stale", "SummaryFailed"),
        # No field tells this from a stale summary.
        ("other-warning", "SummaryFailed"),
    ],
)
def test_a_claim_with_a_warning_from_the_first_release_is_not_ready(case, reason):
    status = yaml.safe_load(Path(__file__).with_name("statuses-0.1.0.yaml").read_text())[case]
    verdict = ready_verdict({"status": status})
    assert (verdict.state == "ready", verdict.reason) == (reason == "Ready", reason)


@pytest.mark.parametrize(
    ("lifespan", "reason", "words"),
    [
        ({}, "Deleted", "was deleted"),
        ({"end": "2030-01-01T12:01:00Z"}, "Deleted", "was deleted"),
        ({"end": "2030-01-01T12:00:00Z", "maximum": "2h"}, "Expired", "could not be renewed: No route."),
        ({"end": "2030-01-01T12:00:00Z", "maximum": "1h"}, "MaximumLifespan", "maximum lifespan of 1h"),
    ],
)
def test_a_loss_is_explained(lifespan, reason, words):
    body = {"metadata": {"name": "c"}, "status": {"lifespan": {"start": "2030-01-01T11:00:00Z", **lifespan}}}
    lost = explain_loss(body, NOON, "No route.")
    assert lost.reason == reason
    assert words in str(lost)
