"""The example with real PostgreSQL. Starting it is most of the cost, so one run serves every check."""

import base64
import importlib
import json
import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from tests.support import Api, eventually
from tests.support.charts import claimant_rules, log_in_with
from tests.support.demos import running
from tidewheel.claims import claim

databases = importlib.import_module("examples.ci-databases.databases")

POOLS, LIFECYCLE = "/apis/poolboy.gpte.redhat.com/v1", "/apis/anarchy.gpte.redhat.com/v1"
EVERYTHING = (
    *(f"{POOLS}/resource{kind}" for kind in ("providers", "pools", "handles", "claims")),
    *(f"{LIFECYCLE}/anarchy{kind}" for kind in ("governors", "subjects", "actions", "runs")),
    "/api/v1/events",
)
UNRELEASED = {
    "apiVersion": "poolboy.gpte.redhat.com/v1",
    "kind": "ResourceClaim",
    "metadata": {"name": "unreleased"},
    "spec": {"provider": {"name": "postgres"}},
}


@pytest.mark.timeout(600)
def test_claims_get_databases_of_their_own_and_ctrl_c_leaves_nothing(tmp_path):
    # The application's tests need none of the plugins that ours do, and would load them twice.
    with running("ci-databases", "--stay", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1") as demo:
        kubeconfig = Path(re.search(r"KUBECONFIG=(\S+)", demo.read_until("export KUBECONFIG="))[1])
        assert demo.output.count("2 passed") == 2
        with Api(kubeconfig) as api:
            url = decoded(api.get("/api/v1/namespaces/default/secrets/postgres-admin"), "url")
            api.create("/api/v1/namespaces", {"metadata": {"name": "team"}})
            site = SimpleNamespace(api=api, url=url, demo=demo, kubeconfig=kubeconfig)
            options = {"namespace": "team", "kubeconfig": kubeconfig}
            with claim("postgres", **options) as first, claim("postgres", **options) as second:
                check_isolation(first.variables, second.variables)
                check_a_repeated_run_changes_nothing(site, first)
                passwords = {first.variables["PGPASSWORD"], second.variables["PGPASSWORD"]}
                assert {decoded(secret, "password") for secret in secrets_of_team(api)} == passwords
                passwords.add(psycopg.conninfo.conninfo_to_dict(url)["password"])
                check_secrecy(site, passwords)
                names = {first.variables["PGDATABASE"], second.variables["PGDATABASE"]}
                assert names <= existing(url, "datname FROM pg_database") & existing(url, "rolname FROM pg_roles")
                lingering = connect(first.variables)
            with lingering:
                eventually(lambda: not secrets_of_team(api), 120)
            assert not names & (existing(url, "datname FROM pg_database") | existing(url, "rolname FROM pg_roles"))
            check_secrecy(site, passwords)
            check_the_claimant_role_is_enough_and_no_more(site, tmp_path)
            check_the_steps_can_be_repeated(url)
            api.create(f"{POOLS}/namespaces/team/resourceclaims", UNRELEASED)
            eventually(lambda: secrets_of_team(api), 120)
        assert any("postgres -D" in line for line in demo.processes())
        with kubeconfig.with_name("postgres.log").open() as log:
            os.killpg(demo.process.pid, signal.SIGINT)
            assert demo.finish() == 128 + signal.SIGINT
            check_everything_was_dropped(log.read())
        assert "Traceback" not in demo.output
        demo.assert_nothing_is_left()


def check_the_claimant_role_is_enough_and_no_more(site, folder):
    kubeconfig, token = log_in_with(claimant_rules(folder), site.api, site.kubeconfig, "team", folder)
    with claim("postgres", namespace="team", kubeconfig=kubeconfig) as held, connect(held.variables) as database:
        assert database.execute("SELECT count(*) FROM products").fetchone() == (3,)
    template = {"spec": {"varSecrets": [{"name": "postgres-admin"}]}}
    listed = {**UNRELEASED, "spec": {"resources": [{"provider": {"name": "postgres"}, "template": template}]}}
    with Api(site.kubeconfig, token=token) as claimant:
        claimant.create(claims := f"{POOLS}/namespaces/team/resourceclaims", {**listed, "metadata": {"name": "listed"}})
        eventually(lambda: claimant.get(f"{claims}/listed")["status"]["resources"][0]["validationError"])
        claimant.delete(f"{claims}/listed")
    eventually(lambda: not secrets_of_team(site.api), 120)


def check_isolation(own, other):
    with connect(own) as database:
        assert database.execute("SELECT count(*) FROM products").fetchone() == (3,)
        database.execute("CREATE TABLE mine AS SELECT now() AT TIME ZONE 'Europe/Paris'")
        for statement in ("CREATE DATABASE more", "CREATE ROLE more", f"SET ROLE {other['PGUSER']}"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                database.execute(statement)
    with connect(other) as database:
        assert database.execute("SELECT to_regclass('mine')").fetchone() == (None,)
    for name in (other["PGDATABASE"], "postgres", "template1"):
        with pytest.raises(psycopg.OperationalError, match="permission denied for database"):
            connect({**own, "PGDATABASE": name})
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect({**other, "PGPASSWORD": own["PGPASSWORD"]})


def check_a_repeated_run_changes_nothing(site, held):
    """As when a runner dies after it has made the Secret, and before it has said so."""
    status = site.api.get(f"{POOLS}/namespaces/team/resourceclaims/{held.name}")["status"]
    subject = f"{LIFECYCLE}/namespaces/default/anarchysubjects/{status['resources'][0]['reference']['name']}"
    site.api.patch(f"{subject}/status", {"status": {"secret": None}})
    site.api.patch(subject, {"spec": {"vars": {"again": True}}})
    eventually(lambda: site.api.get(subject)["status"]["secret"], 120)
    with connect(held.variables) as database:
        assert database.execute("SELECT count(*) FROM mine").fetchone() == (1,)


def check_secrecy(site, passwords):
    texts = {path: json.dumps(site.api.get(path)) for path in EVERYTHING}
    texts |= {log.name: log.read_text() for log in site.kubeconfig.parent.glob("*.log")}
    texts["metadata"] = json.dumps([each["metadata"] for each in site.api.get("/api/v1/secrets")["items"]])
    texts["output"] = site.demo.output
    assert "ALTER ROLE" in texts["postgres.log"]
    assert "Succeeded" in texts["operator.log"]
    spellings = passwords | {base64.b64encode(password.encode()).decode() for password in passwords}
    assert [where for where, text in texts.items() if any(each in text for each in spellings)] == []


def check_the_steps_can_be_repeated(url):
    for step in (databases.create, databases.create):
        step(url, "twice")
        with psycopg.connect(url, dbname="twice") as database:
            assert database.execute("SELECT count(*) FROM products").fetchone() == (3,)
    for step in (databases.drop, databases.drop):
        step(url, "twice")
    assert "twice" not in existing(url, "datname FROM pg_database") | existing(url, "rolname FROM pg_roles")


def check_everything_was_dropped(log):
    """As a server that was given by its URL needs, since it outlives the demo."""
    for kind in ("DATABASE", "ROLE"):
        last = {name: verb for verb, name in re.findall(rf'(CREATE|DROP) {kind} (?:IF EXISTS )?"(ci_\w+)"', log)}
        assert set(last.values()) == {"DROP"}


def test_a_url_that_cannot_be_read_is_refused_and_not_shown():
    with running("ci-databases", POSTGRES_URL="postgres:/admin:hunter2@127.0.0.1") as demo:
        assert demo.finish() == 1
        demo.assert_nothing_is_left()
    assert "POSTGRES_URL must look like" in demo.output
    assert "hunter2" not in demo.output


def connect(variables):
    names = {"host": "PGHOST", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER", "password": "PGPASSWORD"}
    return psycopg.connect(autocommit=True, **{option: variables[name] for option, name in names.items()})


def existing(url, what):
    with psycopg.connect(url) as admin:
        return {name for (name,) in admin.execute(f"SELECT {what}")}


def secrets_of_team(api):
    return api.get("/api/v1/namespaces/team/secrets")["items"]


def decoded(secret, key):
    return base64.b64decode(secret["data"][key]).decode()
