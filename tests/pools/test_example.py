"""The files of examples/namespaces, as they are but for the domain."""

from pathlib import Path

import yaml

from tests.support import eventually
from tests.support.kinds import served_kind
from tests.support.pools import conditions

EXAMPLE = Path(__file__).parents[2] / "examples" / "namespaces"


def create(kind, file):
    for body in yaml.safe_load_all((EXAMPLE / file).read_text()):
        assert body["apiVersion"] == "poolboy.gpte.redhat.com/v1"
        kind.api.create(kind.path(), {**body, "apiVersion": kind.api_version}, fieldValidation="Strict")


def test_a_claim_gets_a_warm_namespace_that_its_account_can_use(pools, api):
    def may(verb, resource, within):
        asked = {"verb": verb, "resource": resource, "namespace": within}
        review = {"spec": {"user": f"system:serviceaccount:{name}:developer", "resourceAttributes": asked}}
        return api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    create(pools.providers, "providers.yaml")
    create(pools.pools, "pool.yaml")
    full = {"available": 2, "ready": 2}
    # The quota controller can pause for half a minute when kinds come and go, as they do in other tests.
    eventually(lambda: pools.pools.get("sandboxes")["status"]["resourceHandleCount"] == full, timeout=90)
    warm = [each["name"] for each in pools.pools.get("sandboxes")["status"]["resourceHandles"]]
    create(pools.claims, "claim.yaml")
    eventually(lambda: conditions(pools.claims.get("trial"))["Ready"][0] == "True", timeout=90)
    status = pools.ready("trial")["status"]
    name = status["resourceHandle"]["name"].replace("guid-", "sandbox-")
    assert status["resourceHandle"]["name"] in warm
    assert status["summary"] == {"namespace": name, "pods": 20, "serviceAccount": "developer"}
    assert status["healthy"] is status["ready"] is True
    assert served_kind(api, "v1", "resourcequotas", name).get("sandbox")["status"]["hard"] == {"pods": "20"}
    eventually(lambda: may("create", "pods", name))
    assert not may("create", "pods", pools.namespace)
    assert not may("delete", "resourcequotas", name)

    pools.ask("trial", pods=51)
    pools.shows("trial", "Stalled", "True", "Invalid")
    parts = ("namespace", "quota", "account", "role", "binding")
    pools.claim("listed", resources=[{"provider": {"name": f"sandbox-{part}"}} for part in parts])
    refused = pools.shows("listed", "Bound", "False", "Invalid")["status"]["resources"]
    assert all("validationError" in each for each in refused)

    for part in parts:
        pools.claim(part, provider={"name": f"sandbox-{part}"})
        pools.shows(part, "Bound", "False", "Forbidden")

    pools.pools.delete("sandboxes")
    pools.claims.delete("trial")
    namespaces = served_kind(api, "v1", "namespaces", None)
    eventually(lambda: (left := namespaces.get(name)) is None or left["status"]["phase"] == "Terminating")
    pools.gone(pools.pools, "sandboxes")
