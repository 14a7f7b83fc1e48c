"""No handle has two claims, no claim has two handles, and nothing leaks."""

import pytest

from tests.pools.bodies import claim, entry, handle, provider, template_context
from tests.support import eventually
from tests.support.pools import Pools, conditions
from tidewheel.pools.api.annotations import FIRST_INTENT, RESERVED_HANDLE
from tidewheel.pools.api.handle_names import handle_name
from tidewheel.pools.claim.binder import bind_free_handle
from tidewheel.pools.claim.request import evaluate_claim
from tidewheel.pools.state.indexes import ProviderIndex
from tidewheel.testing.proxy import Proxy


class OperatorRunner:
    """One operator at a time, behind a proxy. The one that a test starts after a kill also serves the next test."""

    def __init__(self, site, proxy, folder):
        self.site, self.proxy, self.home = site, proxy, site.namespace()
        self._folder, self._started = folder, []

    def start(self):
        if not self._started or not self._started[-1].running:
            folder = self._folder / str(len(self._started))
            self._started.append(self.site.operator(folder, self.proxy.kubeconfig, self.home))

    def kill(self):
        for each in self._started:
            each.kill()

    def log(self):
        return "".join(each.log() for each in self._started)


@pytest.fixture(scope="module")
def operator(cluster, site, tmp_path_factory):
    with Proxy(cluster) as proxy:
        succession = OperatorRunner(site, proxy, tmp_path_factory.mktemp("binding"))
        yield succession
        succession.kill()


@pytest.fixture
def pools(operator, namespace):
    before = len(operator.log())
    operator.start()
    yield Pools(operator.site, operator.home, namespace)
    print(log := operator.log()[before:])
    assert "Traceback" not in log


@pytest.fixture
def proxy(operator):
    return operator.proxy


def concerns(pools):
    """The pool of an earlier test may still be refilling."""
    return lambda request: pools.namespace in str(request.body)


def is_take(request):
    return request.method == "PATCH" and "/spec/resourceClaim" in str(request.body)


def test_a_warm_claim_takes_the_planned_writes_and_no_reads(pools, proxy):
    pools.provider()
    pools.pool(1)
    pools.claim("first")
    pools.ready("first")
    eventually(lambda: pools.pools.get(pools.name("pool"))["status"]["resourceHandleCount"]["ready"] == 1)
    (warm,) = pools.filled(1)
    before = len(proxy.requests())
    pools.claim()
    assert pools.ready()["status"]["resourceHandle"] == pools.ref("Handle", warm)
    pools.filled(1)

    def steps(*kinds):
        made = [each for each in proxy.requests()[before:] if not each.watch and "/namespaces/" in each.path]
        parts = [(each.method, *each.path.split("/")[6:]) for each in made]
        return [" ".join([method, kind, *rest[1:]]) for method, kind, *rest in parts if kind in kinds]

    assert steps("resourceclaims") == ["PATCH resourceclaims", "PATCH resourceclaims status"]
    assert sorted(steps("things")) == ["PATCH things", "POST things"]
    replacement = ["POST resourcehandles", "PATCH resourcehandles status"]
    assert sorted(steps("resourcehandles")) == sorted(["PATCH resourcehandles", *replacement])
    assert pools.ready()["status"]["resources"][0]["state"]["metadata"]["annotations"].items() >= {
        (pools.key("resource-claim-name"), "c"),
        (pools.key("resource-claim-namespace"), pools.namespace),
    }

    # The grant was left to the binding, which an ignored handle loses.
    pools.ignore(pools.handles, warm)
    granted = eventually(lambda: pools.handles.get(warm)["status"]["granted"])
    assert granted["provider"] == {"name": pools.name(), "parameterValues": {"size": 1}}
    assert granted["lifespan"]["start"] == pools.claims.get("c")["status"]["lifespan"]["start"]


def ready_statuses(pools, proxy):
    """The statuses that the operator has sent for the claim with a true `Ready`."""
    sent = [each.body[0]["value"] for each in proxy.requests(path=f"/{pools.namespace}/resourceclaims/c/status$")]
    return [each for each in sent if conditions({"status": each})["Ready"][0] == "True"]


@pytest.mark.parametrize("what", ["parameter", "override", "status", "summary", "link", "refusal"])
def test_a_warm_claim_is_not_ready_before_all_that_it_changes_is_in_place(pools, proxy, what):
    def override(variable, name="p"):
        spec = {"for": "{{ " + variable + " | default('-') }}"}
        return {"override": pools.override(name + "-{{ guid }}", spec=spec)}

    linked = pools.provider("linked", **override("resource_claim.name", "linked"))
    providers = {
        "parameter": {"matchIgnore": ["/spec/size"]},
        "override": override("resource_claim.name"),
        "status": override("resource_claim.status.resourceHandle.name"),
        "summary": {"statusSummaryTemplate": {"for": "{{ resource_handle.spec.resourceClaim.name | default('-') }}"}},
        "link": {"linkedResourceProviders": [{"name": linked}]},
        "refusal": {},
    }
    pools.provider(**providers[what])
    warm = pools.handle(provider={"name": pools.name()})
    pools.filled(1)
    if what == "refusal":
        proxy.answer(500, method="PATCH", path=f"/{pools.namespace}/things/", times=2)
    pools.claim(values={"size": 2 if what == "parameter" else 1})
    assert pools.ready()["status"]["resourceHandle"]["name"] == warm
    statuses = ready_statuses(pools, proxy)
    assert statuses
    for status in statuses:
        states = [each["state"] for each in status["resources"]]
        assert {each["metadata"]["annotations"].get(pools.key("resource-claim-name")) for each in states} == {"c"}
        expected = {"parameter": {"size": 2}, "status": {"for": warm}, "override": {"for": "c"}, "link": {"for": "c"}}
        assert states[0]["spec"].items() >= expected.get(what, {}).items()
        assert status.get("summary") == ({"for": "c"} if what == "summary" else None)


def test_a_claim_that_was_ready_at_once_is_not_while_its_next_change_is_under_way(pools, proxy):
    pools.provider()
    pools.handle(provider={"name": pools.name()})
    pools.filled(1)
    pools.claim()
    pools.ready()
    for size in (2, 1):
        update = proxy.hold_request(method="PATCH", path=f"/{pools.namespace}/things/")
        pools.ask(size=size)
        update.wait()
        pools.shows("c", "Ready", "False", "Applying")
        update.lift()
        assert pools.ready()["status"]["resources"][0]["state"]["spec"] == {"size": size}


def test_only_the_first_update_of_a_claims_resource_goes_without_the_handles_record(pools):
    pools.provider()
    warm = pools.handle(provider={"name": pools.name()})
    pools.filled(1)
    pools.claim()
    confirmed = pools.ready()["status"]["observedInputs"]
    pools.things.patch(pools.thing()["metadata"]["name"], {"spec": {"size": 2}})
    assert eventually(lambda: pools.handles.get(warm)["status"]["observedInputs"]) == confirmed
    assert pools.thing()["spec"] == {"size": 1}


def test_a_resource_that_its_claims_annotations_make_unready_gives_no_ready_claim(pools, proxy):
    pools.provider(readinessCheck=f"'{pools.key('resource-claim-name')}' not in metadata.annotations")
    pools.handle(provider={"name": pools.name()})
    pools.filled(1)
    pools.claim()
    pools.shows("c", "Ready", "False", "NotReady")
    assert not ready_statuses(pools, proxy)


def test_a_replica_that_has_yet_to_see_a_binding_leaves_its_annotations_on_the_resource(pools, proxy):
    pools.provider()
    warm = pools.handle(provider={"name": pools.name()})
    pools.filled(1)
    pools.claim(labels={pools.key("ignore"): ""})
    thing, named = f"p-{warm.removeprefix('guid-')}", {pools.key("resource-claim-name"): "c"}
    held = proxy.hold_events(path="/resourcehandles")
    try:
        pools.handles.patch(warm, {"spec": {"resourceClaim": pools.ref("Claim", "c", pools.namespace)}})
        pools.things.patch(thing, {"metadata": {"annotations": named}})
        eventually(lambda: proxy.requests(method="PATCH", path=f"/{warm}/status$", where=lambda r: r.status == 409))
        assert pools.things.get(thing)["metadata"]["annotations"].items() >= named.items()
    finally:
        held.lift()


def test_a_pool_whose_status_arrives_before_another_operators_handle_makes_no_second_one(pools, proxy):
    pools.provider()
    pool = pools.pool(0)
    name = handle_name(pools.says(pools.pools, pool, "True")["metadata"]["uid"], 0)
    labels = {pools.key("resource-pool-name"): pool, pools.key("resource-pool-namespace"): pools.home}
    held = proxy.hold_events(path="/resourcehandles")
    try:
        spec = {"provider": {"name": pools.name()}, "resourcePool": pools.ref("Pool", pool)}
        pools.handles.create(name, spec, labels=labels)
        pools.pools.patch(pool, {"status": {"issued": 1}}, "status")
        pools.pools.patch(pool, {"spec": {"minAvailable": 1}})
        eventually(lambda: pools.pools.get(pool)["status"]["observedGeneration"] == 2)
    finally:
        held.lift()
    assert pools.filled(1) == [name]


def test_a_pools_first_create_that_lands_after_the_deletion_leaks_nothing(pools, operator, proxy):
    pools.provider()
    create = proxy.hold_request(method="POST", path="/things$", where=concerns(pools))
    pool = pools.pool(1)
    request = create.wait()
    operator.kill()
    (name,) = (each["metadata"]["name"] for each in pools.own_handles())
    pools.ignore(pools.pools, pool)
    # Only the first intent is left to say what the resource is.
    pools.handles.patch(name, {"spec": {"resources": None}})
    pools.handles.delete(name)
    operator.start()
    eventually(lambda: proxy.requests(method="GET", path=f"/{pools.namespace}/things/p-"))
    create.lift()
    eventually(lambda: request.status == 201)
    eventually(lambda: not pools.things.list())


def test_a_pools_handle_whose_resource_may_not_be_read_can_be_deleted_or_put_right(pools, proxy):
    refusal = proxy.answer(403, path=f"/{pools.namespace}/configmaps")
    try:
        pools.provider(override=pools.override(apiVersion="v1", kind="ConfigMap"))
        pool = pools.pool(2)
        eventually(lambda: len(pools.own_handles()) == 2)
        deleted, kept = (each["metadata"]["name"] for each in pools.own_handles())
        for name in (deleted, kept):
            pools.says(pools.handles, name, "False", "RequestFailed")
        pools.handles.delete(deleted)
        pools.gone(pools.handles, deleted)
        pools.providers.patch(pools.name(), {"spec": {"override": pools.override()}})
        assert kept in pools.filled(2)
        pools.pools.delete(pool)
    finally:
        refusal.lift()


def test_many_claims_that_wait_for_the_same_are_all_served(pools):
    pools.provider(disableCreation=True)
    for name in (names := [f"c{number}" for number in range(24)]):
        pools.claim(name)
    pools.shows(names[-1], "Bound", "False", "NoHandle")
    pools.pool(8)
    assert len({pools.ready(name)["status"]["resourceHandle"]["name"] for name in names}) == 24
    pools.pools.delete(pools.name("pool"))


def test_a_claim_does_not_wait_its_turn_in_a_line_that_has_gone(alone, start, tmp_path):
    (slow := tmp_path / "slow_turns.py").write_text("from tidewheel.pools.claim import waiting\nwaiting._TURN = 1e9\n")
    start(None, str(slow))
    alone.provider(disableCreation=True)
    for name in (names := [f"c{number}" for number in range(26)]):
        alone.claim(name)
    for name in names:
        alone.shows(name, "Bound", "False", "NoHandle")
    # A change of any handle makes them begin to take turns.
    alone.handles.create("guid-other", {"provider": {"name": "missing"}})
    alone.says(alone.handles, "guid-other", "False")
    survivors = ["c12", "c13", "c8", "c9"]
    for name in sorted({*names} - {*survivors}, reverse=True):
        alone.claims.delete(name)
        alone.gone(alone.claims, name)
    alone.pool(2)
    assert len({alone.ready(name)["status"]["resourceHandle"]["name"] for name in survivors}) == 4


def test_a_take_that_lands_late_finds_the_handle_fenced(pools, operator, proxy):
    pools.provider(matchIgnore=None)
    pools.pool(1)
    (warm,) = pools.filled(1)
    take = proxy.hold_request(where=is_take)
    pools.claim()
    request = take.wait()
    operator.kill()
    pools.claims.patch("c", {"spec": {"provider": {"parameterValues": {"size": 2}}}})
    operator.start()
    assert pools.handle_of()["metadata"]["name"] != warm
    take.lift()
    eventually(lambda: request.status)
    assert request.status == 409
    assert "resourceClaim" not in pools.handles.get(warm)["spec"]


def test_a_take_whose_reply_is_lost_is_found_again(pools, proxy):
    pools.provider()
    pools.pool(2)
    warm = pools.filled(2)
    lost = proxy.lose_reply(where=is_take)
    pools.claim()
    assert pools.handle_of()["metadata"]["name"] == lost.wait().path.rpartition("/")[2] in warm
    assert sum("resourceClaim" in each["spec"] for each in pools.own_handles()) == 1


@pytest.mark.parametrize("late", ["resourcehandles", "things"])
def test_a_create_that_lands_after_the_deletion_leaks_nothing(pools, operator, proxy, late):
    pools.provider()
    create = proxy.hold_request(method="POST", path=f"/{late}$", where=concerns(pools))
    pools.claim()
    request = create.wait()
    operator.kill()
    pools.claims.delete("c")
    operator.start()
    eventually(lambda: pools.claims.get("c") is None)
    create.lift()
    eventually(lambda: request.status == 201)
    if late == "things":
        # The handle waits for the dead operator's note to lapse.
        (handle,) = pools.own_handles()
        lapsed = dict.fromkeys(handle["status"]["creating"], "2020-01-01T00:00:00Z")
        pools.handles.patch(handle["metadata"]["name"], {"status": {"creating": lapsed}}, "status")
    eventually(lambda: not pools.own_handles() and not pools.things.list())


def test_a_handle_that_lands_after_its_pool_has_gone_is_deleted(pools, operator, proxy):
    pools.provider()
    create = proxy.hold_request(method="POST", path="/resourcehandles$", where=concerns(pools))
    pool = pools.pool(1)
    request = create.wait()
    operator.kill()
    pools.pools.delete(pool)
    operator.start()
    eventually(lambda: pools.pools.get(pool) is None)
    create.lift()
    eventually(lambda: request.status == 201)
    # The handle waits for the dead operator's first intent to lapse.
    (name,) = eventually(
        lambda: [e["metadata"]["name"] for e in pools.own_handles() if "deletionTimestamp" in e["metadata"]]
    )
    pools.handles.patch(name, {"metadata": {"annotations": {FIRST_INTENT: None}}})
    eventually(lambda: not pools.own_handles() and not pools.things.list())


def test_a_forged_reservation_grants_nothing(pools):
    pools.provider(disableCreation=True)
    pools.provider("other")
    pools.pool(1, provider={"name": pools.name("other")})
    pools.claim("owner", provider={"name": pools.name("other")})
    pools.ready("owner")
    (warm,) = pools.filled(1)
    targets = [pools.handle_of("owner")["metadata"], pools.handles.get(warm)["metadata"]]
    uid = pools.claim()["metadata"]["uid"]
    pools.shows("c", "Bound", "False", "NoHandle")
    forgeries = [
        *(f"{each['name']}@{each['resourceVersion']}" for each in targets),
        handle_name(uid, 0),
        "guid-x",
        "../x",
    ]
    for number, forged in enumerate(forgeries):
        pools.claims.patch(
            "c",
            {"metadata": {"annotations": {RESERVED_HANDLE: forged}}, "spec": {"autoDelete": {"when": f"{number} < 0"}}},
        )
        pools.shows("c", "Bound", "False", "NoHandle")
    owners = [each["spec"].get("resourceClaim", {}).get("name", "") for each in pools.own_handles()]
    assert sorted(owners) == ["", "owner"]


def test_a_claim_cannot_turn_to_another_provider_between_the_take_and_its_first_status(pools, proxy):
    pools.provider()
    guarded = pools.provider("guarded", approval={"required": True})
    first_status = proxy.hold_request(method="PATCH", path=f"/{pools.namespace}/resourceclaims/c/status$")
    pools.claim()
    first_status.wait()
    pools.claims.patch("c", {"spec": {"provider": {"name": guarded}}})
    first_status.lift()
    pools.shows("c", "Stalled", "True", "Invalid")
    assert pools.thing()["metadata"]["name"].startswith("p-")
    assert pools.handle_of()["spec"]["provider"] == {"name": pools.name(), "parameterValues": {"size": 1}}
    assert len(pools.things.list()) == 1


def test_a_claim_is_answered_while_the_refill_hangs(pools, proxy):
    pools.provider()
    pools.pool(2)
    warm = pools.filled(2)
    refill = proxy.hold_request(method="POST", path="/resourcehandles$", where=concerns(pools), times=None)
    try:
        pools.claim("first")
        refill.wait()
        pools.claim()
        assert sorted(pools.ready(name)["status"]["resourceHandle"]["name"] for name in ("first", "c")) == warm
    finally:
        refill.lift()
    pools.filled(2)


def test_a_free_handle_whose_resource_is_going_or_unhealthy_is_passed_over_before_its_status_says_so(pools, proxy):
    pools.provider(healthCheck="status.broken is undefined")
    going, broken = (pools.handle(provider={"name": pools.name()}) for _ in range(2))
    pools.filled(2)
    things = [f"p-{each.removeprefix('guid-')}" for each in (going, broken)]
    pools.things.patch(things[0], {"metadata": {"finalizers": ["example.com/slow"]}})
    statuses = proxy.hold_request(method="PATCH", path=f"/({going}|{broken})/status$", times=None)
    try:
        pools.things.delete(things[0])
        pools.things.patch(things[1], {"status": {"broken": True}}, "status")
        eventually(
            lambda: len(proxy.requests(path=f"/({going}|{broken})/status$", where=lambda each: not each.status)) == 2
        )
        pools.claim()
        assert pools.handle_of()["metadata"]["name"] not in (going, broken)
    finally:
        statuses.lift()
    eventually(lambda: [each["status"]["healthy"] for each in pools.free_handles()] == [False, False])
    pools.things.patch(things[0], {"metadata": {"finalizers": None}})


def test_a_handle_waits_for_permission_to_delete_its_resource_unless_the_namespace_has_gone(pools, proxy):
    pools.provider()
    namespaces = {"gone": pools.name("gone"), "there": pools.namespace}
    proxy.answer(403, path=f"/namespaces/{pools.namespace}[^/]*/things")
    names = {}
    for key, namespace in namespaces.items():
        reference = {"apiVersion": pools.things.api_version, "kind": "Thing", "name": "t", "namespace": namespace}
        names[key] = pools.handle(pools.entry(reference=reference), finalizers=[pools.domain])
        pools.handles.delete(names[key])
    pools.gone(pools.handles, names["gone"])
    pools.says(pools.handles, names["there"], "False", "RequestFailed")
    pools.handles.patch(names["there"], {"metadata": {"finalizers": None}})


def test_a_namesake_does_not_inherit_the_handle_of_a_claim_that_was_forced_out(pools):
    pools.provider()
    pools.claim()
    pools.ready()
    first = pools.handle_of()["metadata"]["name"]
    pools.claims.patch("c", {"metadata": {"finalizers": None}})
    pools.claims.delete("c", force=True)
    pools.claim()
    assert pools.ready()["status"]["resourceHandle"]["name"] != first
    eventually(lambda: len(pools.own_handles()) == len(pools.things.list()) == 1)


def test_a_provider_claim_leaves_the_templates_that_a_handle_has_to_the_handle():
    use, warm = {"name": "p"}, entry("p", {"for": "nobody"}, name="p")
    context = template_context(
        provider(template={"definition": {"for": "{{ resource_claim.name }}"}}), claim=claim(provider=use)
    )
    request = evaluate_claim(context, ProviderIndex)
    assert request.entries == [{**warm, "template": {"for": "c"}}]
    assert bind_free_handle(context, request, handle(warm, provider=use))["spec"]["resources"] == [warm]
