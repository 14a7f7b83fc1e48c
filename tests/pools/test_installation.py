"""What holds for the operator as a whole: its kinds, its home, its cost when idle, its clock and its metrics."""

import re
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import ApiError, eventually
from tests.support.kinds import CRDS
from tests.support.pools import Pools
from tidewheel.objects.times import format_timestamp
from tidewheel.pools.api.handle_names import handle_name

OFTEN = dict.fromkeys(["MANAGE_CLAIMS_INTERVAL", "MANAGE_HANDLES_INTERVAL", "MANAGE_POOLS_INTERVAL"], 0.1)
HEALTH = {"Healthy": ".status.healthy", "Ready": ".status.ready"}
COLUMNS = {
    "Provider": {"Api Version": ".spec.override.apiVersion", "Kind": ".spec.override.kind"},
    "Claim": {"Handle": ".status.resourceHandle.name", "Provider": ".spec.provider.name", **HEALTH},
    "Handle": {
        "Provider": ".spec.provider.name",
        "Pool": ".spec.resourcePool.name",
        **HEALTH,
        "Claim Namespace": ".spec.resourceClaim.namespace",
        "Claim Name": ".spec.resourceClaim.name",
    },
    "Pool": {
        "ResourceProvider": ".spec.provider.name",
        "Min": ".spec.minAvailable",
        "Available": ".status.resourceHandleCount.available",
        "Ready": ".status.resourceHandleCount.ready",
    },
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_kind_has_its_columns_and_no_defaults_and_prunes_unknown_fields(site, name):
    kind = site.kind(name, "default")
    spec = site.api.get(f"{CRDS}/{kind.plural}.{kind.group}")["spec"]
    (version,) = spec["versions"]
    assert (spec["scope"], spec["names"].get("shortNames")) == ("Namespaced", None)
    assert ("status" in version.get("subresources", ())) == (name != "Provider")
    columns = [(each["name"], each["jsonPath"]) for each in version["additionalPrinterColumns"]]
    assert [each for each in columns if each[0] in COLUMNS[name]] == list(COLUMNS[name].items())
    assert columns[-1][0] == "Age"

    def tried(title, **fields):
        body = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": title}, **fields}
        return site.api.create(kind.path(), body, dryRun="All")

    assert tried("guid-a", spec={"unknown": 1})["spec"] == {}
    refused = [("guid-a", {}), ("guid-" + "a" * 59, {"spec": {}}), *([("a", {"spec": {}})] if name == "Handle" else [])]
    for title, fields in refused:
        with pytest.raises(ApiError, match="422"):
            tried(title, **fields)


def test_objects_outside_the_operators_namespace_are_left_alone(pools):
    pools.provider()
    abroad = Pools(pools.site, pools.namespace, pools.namespace)
    names = {
        abroad.handles: abroad.handle(pools.entry("p", {"spec": {"size": 1}})),
        abroad.pools: abroad.pool(1),
        abroad.scalings: "more",
    }
    abroad.scalings.create("more", {"resourcePool": {"name": pools.pool(0)}, "count": 1})
    before = [kind.get(name) for kind, name in names.items()]
    pools.claim()
    assert pools.ready()["status"]["resourceHandle"]["name"] != names[abroad.handles]
    pools.settle()
    assert [kind.get(name) for kind, name in names.items()] == before
    assert len(pools.own_handles()) == len(pools.things.list()) == 1


def test_idle_objects_cost_no_request_and_only_the_clock_is_looked_at_again(alone, start, proxy):
    requested = {"metadata": {"annotations": {"openshift.io/requester": "ada"}}}
    alone.site.api.patch(f"/api/v1/namespaces/{alone.namespace}", requested)
    # This check reads the clock, so the handles are worked on ten times a second.
    alone.provider(healthCheck="now().year > 2000", lifespan={"default": "1h"})
    alone.provider("timer", override=None, template=None)
    alone.claim()
    alone.claim("waiting", values={"size": 2}, disableCreation=True)
    alone.claim("lost", provider={"name": "absent"})
    start(proxy.kubeconfig, **OFTEN)
    eventually(lambda: alone.ready()["status"]["lifespan"]["firstReady"])
    alone.shows("waiting", "Bound", "False", "NoHandle")
    eventually(lambda: alone.events("lost"))
    alone.says(alone.pools, alone.pool(1), "True")
    before = len(proxy.requests())
    soon = format_timestamp(datetime.now(UTC) + timedelta(seconds=2))
    when = {"when": f"timestamp >= timestamp('{soon}')"}
    timer = alone.claim("timer", provider={"name": alone.name("timer")}, autoDelete=when)
    alone.gone(alone.claims, "timer")
    assert format_timestamp(datetime.now(UTC)) >= soon
    its_own = re.compile(f"/timer|{handle_name(timer['metadata']['uid'], 0)}")
    made = [each for each in proxy.requests()[before:] if not each.watch and "/namespaces" in each.path]
    assert [(each.method, each.path) for each in made if not its_own.search(f"{each.path} {each.body}")] == []
    # Permissions in the resources' own namespace are enough.
    assert {each.path.split("/")[5] for each in proxy.requests(path="/things")} == {alone.namespace}

    alone.providers.patch(alone.name(), {"spec": {"override": {"spec": {"at": "{{ now() }}"}}}})
    alone.handles.patch(alone.handle_of()["metadata"]["name"], {"spec": {"lifespan": {"relativeMaximum": "2h"}}})
    alone.claims.patch("c", {"spec": {"lifespan": {"end": "2999-01-01T00:00:00Z"}}})
    at = eventually(lambda: alone.thing()["spec"]["at"])
    eventually(lambda: alone.ready()["status"]["lifespan"]["relativeMaximum"])
    end = alone.ready()["status"]["lifespan"]["end"]
    eventually(lambda: alone.thing()["spec"]["at"] > at and end < alone.ready()["status"]["lifespan"]["end"] < "2999")


def test_claims_are_timed_and_a_deleted_pool_is_no_longer_measured(pools, shared_operator):
    def measured(text):
        port = eventually(lambda: re.search(r"on port (\d+)", shared_operator.log()))[1]
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
        return dict(line.rsplit(" ", 1) for line in lines if text in line)

    name, pool = pools.provider(readinessCheck="status.up | default(false)"), pools.pool(1)
    gauge = f'tidewheel_pool_handles{{pool="{pool}"'
    expected = {f'{gauge},state="{state}"}}': f"{n}.0" for state, n in {"available": 1, "ready": 0, "warm": 0}.items()}
    eventually(lambda: measured(gauge).items() >= expected.items())
    # A handle counts as available before it has its entries, and matches no claim until then.
    eventually(pools.things.list)
    pools.claim()
    hits = f'tidewheel_claim_bindings_total{{provider="{name}",result="hit"}}'
    eventually(lambda: measured(f'bindings_total{{provider="{name}"') == {hits: "1.0"})
    eventually(lambda: len(pools.things.list()) == 2)
    count = f'tidewheel_claim_seconds_count{{provider="{name}"'
    eventually(lambda: measured(count) == {f'{count},stage="bound"}}': "1.0"})
    pools.things.patch(pools.thing()["metadata"]["name"], {"status": {"up": True}}, "status")
    pools.ready()
    pools.ask(size=2)
    pools.ready()
    eventually(lambda: measured(count) == {f'{count},stage="{stage}"}}': "1.0" for stage in ("bound", "ready")})
    # The chart's alert goes by `warm`, since without a check no handle is ever `ready`.
    pools.providers.patch(name, {"spec": {"readinessCheck": None}})
    for thing in pools.things.list():
        pools.things.patch(thing["metadata"]["name"], {"status": {"phase": "Ready"}}, "status")
    eventually(lambda: measured(gauge).items() >= (expected | {f'{gauge},state="warm"}}': "1.0"}).items())
    pools.pools.delete(pool)
    eventually(lambda: not measured(gauge))
