"""No handle has two claims, no claim has two handles, and nothing leaks."""

import pytest

from tests.pools.bodies import NOON, claim, entry, handle, provider, scene
from tests.support import eventually
from tidewheel.pools._bonds import taken_by
from tidewheel.pools._marks import RESERVED
from tidewheel.pools._requests import consider
from tidewheel.pools._sizing import handle_name


def is_take(request):
    return request.method == "PATCH" and "/spec/resourceClaim" in str(request.body)


def test_a_warm_claim_takes_the_planned_writes_and_no_reads(alone, start, proxy):
    alone.provider()
    alone.pool(1)
    start(proxy.kubeconfig)
    alone.claim("first")
    alone.ready("first")
    eventually(lambda: alone.pools.get(alone.name("pool"))["status"]["resourceHandleCount"]["ready"] == 1)
    (warm,) = alone.filled(1)
    before = len(proxy.requests())
    alone.claim()
    assert alone.ready()["status"]["resourceHandle"] == alone.ref("Handle", warm)
    alone.filled(1)

    def steps(*kinds):
        made = [each for each in proxy.requests()[before:] if not each.watch and "/namespaces/" in each.path]
        parts = [(each.method, *each.path.split("/")[6:]) for each in made]
        return [" ".join([method, kind, *rest[1:]]) for method, kind, *rest in parts if kind in kinds]

    # On a slow machine the new state is shown before the handle has answered.
    assert steps("resourceclaims") in [["PATCH resourceclaims", *["PATCH resourceclaims status"] * n] for n in (2, 3)]
    assert sorted(steps("things")) == ["PATCH things", "POST things"]
    assert sorted(steps("resourcehandles")) == [
        *["PATCH resourcehandles"] * 2,
        *["PATCH resourcehandles status"] * 3,
        "POST resourcehandles",
    ]


def test_a_take_that_lands_late_finds_the_handle_fenced(alone, start, proxy):
    alone.provider(matchIgnore=None)
    alone.pool(1)
    slow = start(proxy.kubeconfig)
    (warm,) = alone.filled(1)
    take = proxy.hold_request(where=is_take)
    alone.claim()
    request = take.wait()
    slow.kill()
    alone.claims.patch("c", {"spec": {"provider": {"parameterValues": {"size": 2}}}})
    start()
    assert alone.handle_of()["metadata"]["name"] != warm
    take.lift()
    eventually(lambda: request.status)
    assert request.status == 409
    assert "resourceClaim" not in alone.handles.get(warm)["spec"]


def test_a_take_whose_reply_is_lost_is_found_again(alone, start, proxy):
    alone.provider()
    alone.pool(2)
    start(proxy.kubeconfig)
    warm = alone.filled(2)
    lost = proxy.lose_reply(where=is_take)
    alone.claim()
    assert alone.handle_of()["metadata"]["name"] == lost.wait().path.rpartition("/")[2] in warm
    assert sum("resourceClaim" in each["spec"] for each in alone.own_handles()) == 1


@pytest.mark.parametrize("late", ["resourcehandles", "things"])
def test_a_create_that_lands_after_the_deletion_leaks_nothing(alone, start, proxy, late):
    alone.provider()
    slow = start(proxy.kubeconfig)
    create = proxy.hold_request(method="POST", path=f"/{late}$")
    alone.claim()
    request = create.wait()
    slow.kill()
    alone.claims.delete("c")
    start()
    eventually(lambda: alone.claims.get("c") is None)
    create.lift()
    eventually(lambda: request.status == 201)
    if late == "things":
        # The handle waits for the dead operator's note to lapse.
        (handle,) = alone.own_handles()
        lapsed = dict.fromkeys(handle["status"]["creating"], "2020-01-01T00:00:00Z")
        alone.handles.patch(handle["metadata"]["name"], {"status": {"creating": lapsed}}, "status")
    eventually(lambda: not alone.own_handles() and not alone.things.list())


def test_a_handle_that_lands_after_its_pool_has_gone_is_deleted(alone, start, proxy):
    alone.provider()
    slow = start(proxy.kubeconfig)
    create = proxy.hold_request(method="POST", path="/resourcehandles$")
    pool = alone.pool(1)
    request = create.wait()
    slow.kill()
    alone.pools.delete(pool)
    start()
    eventually(lambda: alone.pools.get(pool) is None)
    create.lift()
    eventually(lambda: request.status == 201)
    eventually(lambda: not alone.own_handles() and not alone.things.list())


def test_a_forged_reservation_grants_nothing(alone, start):
    alone.provider(disableCreation=True)
    alone.provider("other")
    alone.pool(1, provider={"name": alone.name("other")})
    start()
    alone.claim("owner", provider={"name": alone.name("other")})
    alone.ready("owner")
    (warm,) = alone.filled(1)
    targets = [alone.handle_of("owner")["metadata"], alone.handles.get(warm)["metadata"]]
    uid = alone.claim()["metadata"]["uid"]
    alone.shows("c", "Bound", "False", "NoHandle")
    forgeries = [
        *(f"{each['name']}@{each['resourceVersion']}" for each in targets),
        handle_name(uid, 0),
        "guid-x",
        "../x",
    ]
    for number, forged in enumerate(forgeries):
        alone.claims.patch(
            "c", {"metadata": {"annotations": {RESERVED: forged}}, "spec": {"autoDelete": {"when": f"{number} < 0"}}}
        )
        alone.shows("c", "Bound", "False", "NoHandle")
    owners = [each["spec"].get("resourceClaim", {}).get("name", "") for each in alone.own_handles()]
    assert sorted(owners) == ["", "owner"]


def test_a_claim_cannot_turn_to_another_provider_between_the_take_and_its_first_status(alone, start, proxy):
    alone.provider()
    guarded = alone.provider("guarded", approval={"required": True})
    start(proxy.kubeconfig)
    first_status = proxy.hold_request(method="PATCH", path="/resourceclaims/c/status$")
    alone.claim()
    first_status.wait()
    alone.claims.patch("c", {"spec": {"provider": {"name": guarded}}})
    first_status.lift()
    alone.shows("c", "Stalled", "True", "Invalid")
    assert alone.thing()["metadata"]["name"].startswith("p-")
    assert alone.handle_of()["spec"]["provider"] == {"name": alone.name()}
    assert len(alone.things.list()) == 1


def test_a_claim_is_answered_while_the_refill_hangs(alone, start, proxy):
    alone.provider()
    alone.pool(2)
    start(proxy.kubeconfig)
    warm = alone.filled(2)
    refill = proxy.hold_request(method="POST", path="/resourcehandles$", times=None)
    alone.claim("first")
    refill.wait()
    alone.claim()
    assert sorted(alone.ready(name)["status"]["resourceHandle"]["name"] for name in ("first", "c")) == warm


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
    seen = scene(provider(template={"definition": {"for": "{{ resource_claim.name }}"}}), claim=claim(provider=use))
    request = consider(seen, lambda _: [])
    assert request.entries == [{**warm, "template": {"for": "c"}}]
    assert taken_by(seen, request, handle(warm, provider=use), NOON)["spec"]["resources"] == [warm]
