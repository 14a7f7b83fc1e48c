"""A pool of examples/shop, with real PostgreSQL and a web server, under the chart's operators while they are killed."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.harness.programs import ROOT, program
from tests.support import Kind, eventually
from tests.support.charts import log_in_with

CLAIMS, AT_ONCE, PER_NAMESPACE = 20, 5, 2
# This is the command of each claim. It leaves its own name in the database, and prints all that it finds there.
USE_THE_COPY = """
import json, os, urllib.request
import psycopg, tidewheel as tw

copy = tw.SyncClient()
with copy.port_forward("shop-db-0", 5432) as port:
    with psycopg.connect(host="127.0.0.1", port=port, user="postgres", sslmode="disable") as database:
        database.execute("INSERT INTO orders VALUES (%s)", [os.environ["TIDEWHEEL_CLAIM"]])
        orders = [item for (item,) in database.execute("SELECT item FROM orders")]
fetch = f"import urllib.request as u; print(u.urlopen('http://{os.environ['WEB']}').read().decode())"
page = copy.exec("shop-db-0", ["python", "-c", fetch]).stdout.decode().strip()
found = {"claim": os.environ["TIDEWHEEL_CLAIM"], "copy": copy.namespace, "orders": orders, "page": page}
print(json.dumps({**found, "password": os.environ["PGPASSWORD"]}))
"""


@pytest.mark.timeout(1800)
def test_twenty_claims_get_a_copy_each_and_leave_none(
    install_chart, images, api, cluster, builtin, tidewheel, kubectl, make_namespace, tmp_path
):
    if "environments.tidewheel.dev" in kubectl("get", "crds", "--output", "name").stdout:
        pytest.skip("The cluster has environments of its own, and their kinds can have only one operator.")
    release = install_chart({"environments": {"enabled": True}, "lifecycle": {"enabled": False}})
    env = {"OPERATOR_DOMAIN": release.pools_domain, "PATH": f"{program('helm').parent}:{os.environ['PATH']}"}
    environments = Kind(api, "tidewheel.dev", "v1", "environments", "Environment", None)
    (values := tmp_path / "values.json").write_text(
        json.dumps({"web": {"image": images.postgres}, "database": {"image": images.postgres}})
    )
    shop = ROOT / "examples/shop"
    flags = ["--values", shop / "ci.yaml", "--values", values, "--size=3", f"--max-per-namespace={PER_NAMESPACE}"]
    flags += ["--export=PGPASSWORD=secret/shop-db:password", "--export=WEB=service/shop-web:http"]
    flags += ["--parameter=greeting=greeting", "--pod-security=restricted", "--timeout=10m"]
    tidewheel("pool", "create", "shop", "--helm", shop / "chart", *flags, env=env)

    teams, rules = {}, builtin("clusterroles", "rbac.authorization.k8s.io/v1").get(f"{release.name}-claimant")["rules"]
    for team in (make_namespace(), make_namespace()):
        (tmp_path / team).mkdir()
        teams[team], _ = log_in_with(rules, api, cluster.kubeconfig, team, tmp_path / team)
    most_bound, ended = [], threading.Semaphore(0)

    def claim(number):
        team = list(teams)[number % 2]
        flags = ["--kubeconfig", teams[team], "--namespace", team, "--timeout=15m"]
        flags += ["-p", f"greeting=Hi{number}"] * (number % 5 == 0)
        try:
            return json.loads(
                tidewheel("claim", "shop", *flags, "--", sys.executable, "-c", USE_THE_COPY, env=env).stdout
            )
        finally:
            present = (
                each
                for each in release.kind("ResourceClaim").within(team).list()
                if "deletionTimestamp" not in each["metadata"]
            )
            most_bound.append(sum("resourceHandle" in each.get("status", {}) for each in present))
            ended.release()

    with ThreadPoolExecutor(AT_ONCE) as threads:
        results = threads.map(claim, range(CLAIMS))
        for part in ("environments", "pools", "environments"):
            for _ in range(4):
                ended.acquire()
            selector = f"--selector=app.kubernetes.io/name=tidewheel-{part}"
            kubectl("delete", "pods", "--namespace", release.namespace, selector, "--force", "--grace-period=0")
        results = list(results)

    for number, found in enumerate(results):
        assert found["orders"] == [found["claim"]]
        assert found["page"] == f"{'Hello' if number % 5 else f'Hi{number}'} from {found['copy']}"
    assert [len({each[key] for each in results}) for key in ("copy", "password")] == [CLAIMS, CLAIMS]
    assert max(most_bound) <= PER_NAMESPACE

    # A job that is killed releases nothing, and its claim expires.
    team = next(iter(teams))
    dying = ("--lifespan=10s", "--", "sh", "-c", "echo $CLAIM_NAMESPACE; kill -KILL $PPID")
    killed = tidewheel("claim", "shop", "--kubeconfig", teams[team], "-n", team, *dying, env=env, check=False)
    assert killed.stdout.startswith("shop-")
    eventually(lambda: builtin("namespaces").get(killed.stdout.strip()) is None, 300)

    tidewheel("pool", "delete", "shop", env=env)
    eventually(lambda: not environments.list() and not release.kind("ResourceHandle").list(), 300)
    assert builtin("namespaces").list(labelSelector="tidewheel.dev/environment-class=shop") == []

    def leftovers():
        kinds = (
            builtin(plural).within(each)
            for plural in ("secrets", "serviceaccounts")
            for each in (*teams, release.namespace)
        )
        names = (each["metadata"]["name"] for kind in kinds for each in kind.list())
        return [name for name in names if name.startswith(("shop-", "tidewheel-claim"))]

    eventually(lambda: leftovers() == [], 120)
