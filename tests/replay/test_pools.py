from tests.support.crds import loose_crd, manifest
from tidewheel.testing import eventually

DOMAIN = "pools.replay.example.com"
PROVIDER, POOL, CLAIM, HANDLE = (f"{DOMAIN}/v1/Resource{kind}" for kind in ("Provider", "Pool", "Claim", "Handle"))
THING = "replay.example.com/v1/Thing"


def provider(namespace):
    metadata = {"namespace": namespace, "name": "thing-{{ guid }}"}
    return manifest(
        PROVIDER,
        "things",
        override={"apiVersion": "replay.example.com/v1", "kind": "Thing", "metadata": metadata},
        parameters=[{"name": "size", "default": {"value": 1}, "allowUpdate": True}],
        template={"enable": True, "definition": {"spec": {"size": "{{ size | int }}"}}},
        updateFilters=[{"pathMatch": "/spec/.*"}],
        readinessCheck="spec.size > 0",
    )


def sizes(client):
    return sorted(thing["spec"]["size"] for thing in client.list(THING))


def a_warm_claim(client):
    client.create(provider(client.namespace))
    client.create(manifest(POOL, "pool", minAvailable=1, provider={"name": "things"}))
    eventually(lambda: client.get(POOL, "pool")["status"]["resourceHandleCount"]["ready"] == 1)
    (free,) = client.list(HANDLE)
    client.create(manifest(CLAIM, "warm", provider={"name": "things"}))
    assert client.wait_ready(CLAIM, "warm")["status"]["resourceHandle"]["name"] == free["metadata"]["name"]
    eventually(lambda: sizes(client) == [1, 1])
    client.delete(CLAIM, "warm")
    client.delete(POOL, "pool")
    eventually(lambda: not client.list(HANDLE) and not client.list(THING))


def a_cold_claim(client):
    client.create(provider(client.namespace))
    client.create(manifest(CLAIM, "cold", provider={"name": "things", "parameterValues": {"size": 2}}))
    client.wait_ready(CLAIM, "cold")
    client.patch(CLAIM, "cold", {"spec": {"provider": {"parameterValues": {"size": 3}}}})
    eventually(lambda: sizes(client) == [3])
    client.delete(CLAIM, "cold")
    eventually(lambda: not client.list(CLAIM) and not client.list(HANDLE) and not client.list(THING))


def replay(tw_replay, scenario, seed, *may_differ):
    env = {"OPERATOR_DOMAIN": DOMAIN, "OPERATOR_NAMESPACE": "{namespace}"}
    measured_times = ["*.status.provisioningSeconds", "*.status.claims", "*.tidewheel.dev/waited"]
    # A pool that cannot read the kind of the resources just then creates the handle without a first intent.
    way_of_creation = ["*.tidewheel.dev/first-intent", "*.tidewheel.dev/first-version", "*.status.firstVersion"]
    crds, ignored = [loose_crd("Thing", "things")], [*measured_times, *way_of_creation, *may_differ]
    tw_replay(scenario, "tidewheel.pools", crds=crds, env=env, ignore=ignored, sample=3, seed=seed)


def test_a_pool_and_a_warm_claim(tw_replay):
    # Either the claim or its handle records that the resources have the claim's values, whichever is sure of it first.
    replay(tw_replay, a_warm_claim, 890, "*.status.observedInputs", "ResourceHandle.status.granted")


def test_a_cold_claim_that_is_updated(tw_replay):
    replay(tw_replay, a_cold_claim, 171)
