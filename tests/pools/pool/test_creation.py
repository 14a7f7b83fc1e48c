"""How many handles a pool makes at once, and under which names."""

import re
from itertools import islice

import pytest

from tests.pools.bodies import SETTINGS, D, entry, handle
from tidewheel.pools.api.annotations import SERIAL
from tidewheel.pools.api.handle_names import NameSequence, handle_name, serial_of
from tidewheel.pools.pool.sizing import BATCH_SIZE, creation_limit, shortage, unhealthy_handles
from tidewheel.pools.state.handle_index import HandleIndex
from tidewheel.testing import eventually
from tidewheel.testing.proxy import Proxy

READY, UNKNOWN, SICK = {"ready": True}, {"resources": []}, {"healthy": False, "ready": False}


def free(*statuses):
    index, label = HandleIndex(SETTINGS), {"labels": {f"{D}/resource-pool-name": "pool"}}
    for number, status in enumerate(statuses):
        index.update(("home", str(number)), handle(entry(), name=str(number), status=status, metadata=label))
    return index.free_handles("pool")


@pytest.mark.parametrize(
    ("spec", "statuses", "made"),
    [
        ({}, [], 0),
        ({"minAvailable": 3}, [SICK], 2),
        ({"minAvailable": 1}, [READY, READY], 0),
        ({"minAvailable": 9, "maxUnready": 3}, [READY, UNKNOWN, SICK], 1),
        ({"minAvailable": 9, "maxUnready": 0}, [], 0),
        ({"minAvailable": 9, "maxUnready": 1}, [UNKNOWN] * 2, 0),
        ({"minAvailable": 2**62}, [], BATCH_SIZE),
        ({"minAvailable": 99}, [None] * 32, 0),
    ],
)
def test_how_many_handles_a_pool_makes(spec, statuses, made):
    present = free(*statuses)
    size = spec.get("minAvailable", 0)
    assert min(shortage(size, present), creation_limit(spec, size, present, False)) == made


def test_a_pool_that_is_half_full_yields_to_claims():
    allowed = [creation_limit({}, 10, free(*[READY] * count), True) for count in (4, 5)]
    assert allowed == [BATCH_SIZE, 1]


def test_unhealthy_handles_go_only_if_the_pool_says_so():
    present = free(READY, SICK, UNKNOWN)
    assert unhealthy_handles({}, present) == []
    assert unhealthy_handles({"deleteUnhealthyResourceHandles": True}, present) == [present[1]]


def test_names_look_generated_and_are_never_used_twice():
    names = [handle_name("uid", serial) for serial in range(5)]
    assert all(re.fullmatch("guid-[a-z0-9]{5}", name) for name in names)
    sequence = NameSequence("uid", 1).advanced({names[1], names[3]})
    assert list(islice(sequence.unused({names[3]}), 2)) == [(names[2], 2), (names[4], 4)]
    assert list(sequence.unused((), 3)) == [(names[2], 2)]


@pytest.mark.parametrize(
    ("status", "existing", "recorded", "unused"),
    [
        ({}, [], {"issued": 0}, [0, 1, 2]),
        ({"issued": 1, "issuedAhead": [2, 4]}, [], {"issued": 1, "issuedAhead": [2, 4]}, [1, 3, 5]),
        ({"issued": 1, "issuedAhead": [2, 4]}, [1], {"issued": 3, "issuedAhead": [4]}, [3, 5, 6]),
        ({"issued": 1, "issuedAhead": [2, 4]}, [1, 3, 6], {"issued": 5}, [5, 7, 8]),
        ({"issued": 2, "issuedAhead": [0, -1, "3", True, {}]}, [], {"issued": 2}, [2, 3, 4]),
        ({"issued": "2", "issuedAhead": "3"}, [], {"issued": 0}, [0, 1, 2]),
        ({"count": 4}, [], {"count": 4, "issued": 4}, [4, 5, 6]),
    ],
)
def test_a_serial_is_used_if_the_status_says_so_or_a_handle_has_its_name(status, existing, recorded, unused):
    names = {handle_name("uid", serial) for serial in existing}
    sequence = NameSequence.of({"metadata": {"uid": "uid"}, "status": status}).advanced(names)
    assert sequence.recorded_in(status) == recorded
    assert [name.serial for name in islice(sequence.unused(names), 3)] == unused


@pytest.mark.parametrize(("text", "serial"), [("0", 0), ("907", 907), ("-1", None), ("²", None), ("9" * 5000, None)])
def test_a_serial_that_was_edited_into_something_else_is_none(text, serial):
    assert serial_of({"metadata": {"annotations": {SERIAL: text}}}) == serial


def serials(pools):
    return sorted(map(serial_of, pools.free_handles()))


def uncounted_handle(pools, owner, serial):
    """Make a handle that its pool or scaling has not counted, as a crash in the middle of a batch leaves it."""
    name = handle_name(owner["metadata"]["uid"], serial)
    spec = {"provider": {"name": pools.name()}, "resourcePool": pools.ref("Pool", pools.name("pool"))}
    is_scaling = owner["kind"] == "ResourcePoolScaling"
    labels = {pools.key("resource-pool-scaling-name"): owner["metadata"]["name"]} if is_scaling else {}
    pools.handles.create(name, spec, finalizers=[pools.site.domain], annotations={SERIAL: str(serial)}, labels=labels)
    return name


def finished(pools, scaling):
    return eventually(lambda: (status := pools.scalings.get(scaling)["status"])["state"] == "done" and status)


def lose_handles(pools, start, cluster, owner, lost):
    """Have uncounted handles with these serials go before their pool is reconciled."""
    for serial in lost:
        pools.handles.delete(uncounted_handle(pools, owner, serial))
    with Proxy(cluster) as proxy:
        # The pool's reconcile gets no further than writing its finalizer.
        held = proxy.hold_request(method="PATCH", path=f"/resourcepools/{pools.name('pool')}$", times=None)
        operator = start(proxy.kubeconfig)
        eventually(lambda: not pools.handles.list())
        operator.kill()
        held.discard()


@pytest.mark.parametrize(
    ("serial", "recorded", "made"),
    [
        (2, {"issued": 3}, [3, 4, 5]),
        (4, {"issued": 2, "issuedAhead": [4]}, [2, 3, 5]),
        (900, {"issued": 2, "issuedAhead": [900]}, [2, 3, 4]),
    ],
)
def test_a_name_stays_used_if_its_handle_goes_before_the_pool_has_counted_it(
    alone, start, cluster, serial, recorded, made
):
    alone.provider()
    pool = alone.pool(0)
    alone.pools.patch(pool, {"status": {"issued": 2, "provisioningSeconds": 7}}, "status")
    lose_handles(alone, start, cluster, alone.pools.get(pool), [serial])
    assert alone.pools.get(pool)["status"] == {**recorded, "provisioningSeconds": 7}
    alone.pools.patch(pool, {"spec": {"minAvailable": 3}})
    start()
    alone.filled(3)
    assert serials(alone) == made


@pytest.mark.parametrize(("serial", "made"), [(0, [1, 2, 3]), (2, [0, 1, 3])])
def test_a_scaling_makes_its_count_once_if_a_handle_goes_before_it_was_counted(alone, start, cluster, serial, made):
    alone.provider()
    pool, name = alone.pool(0), alone.name("more")
    alone.scalings.create(name, {"resourcePool": {"name": pool}, "count": 4})
    lose_handles(alone, start, cluster, alone.scalings.get(name), [serial])
    start()
    status = finished(alone, name)
    assert (status["count"], status["issued"], status.get("issuedAhead")) == (4, 4, None)
    assert serials(alone) == made


@pytest.mark.parametrize(("of_scaling", "made"), [(True, [0, 1]), (False, [0, 1, 3])])
def test_a_name_stays_used_if_its_handle_goes_during_the_pools_reconcile(alone, start, cluster, of_scaling, made):
    alone.provider()
    alone.provider("sick", healthCheck="false")
    pool = alone.pool(0 if of_scaling else 3, deleteUnhealthyResourceHandles=True, backOff={"initial": "0s"})
    alone.scalings.create(name := alone.name("more"), {"resourcePool": {"name": pool}, "count": 3 * of_scaling})
    going = uncounted_handle(alone, alone.scalings.get(name) if of_scaling else alone.pools.get(pool), 2)
    spec = {"provider": {"name": alone.name("sick")}, "resourcePool": alone.ref("Pool", pool)}
    alone.handles.create("guid-sick", spec, finalizers=[alone.site.domain])
    alone.handles.patch("guid-sick", {"status": {"healthy": False}}, "status")
    with Proxy(cluster) as proxy:
        discard = proxy.hold_reply(method="DELETE", path="/guid-sick$")
        operator = start(proxy.kubeconfig)
        discard.wait()
        alone.handles.delete(going)
        alone.gone(alone.handles, going)
        discard.lift()
        finished(alone, name)
        alone.filled(len(made))
        operator.kill()
    assert serials(alone) == made


def test_a_whole_batch_of_uncounted_handles_is_recorded_as_it_goes(alone, start, cluster):
    alone.provider()
    pool, name = alone.pool(0), alone.name("more")
    alone.scalings.create(name, {"resourcePool": {"name": pool}, "count": BATCH_SIZE})
    lose_handles(alone, start, cluster, alone.scalings.get(name), range(BATCH_SIZE))
    assert alone.scalings.get(name)["status"]["issued"] == BATCH_SIZE


def test_a_scaling_whose_cache_lags_does_not_make_a_handle_again(alone, start, cluster):
    alone.provider()
    alone.scalings.create(name := alone.name("more"), {"resourcePool": {"name": alone.pool(0)}, "count": 3})
    with Proxy(cluster) as proxy:
        proxy.hold_events(lambda event: "issued" in event["object"].get("status", {}), path="resourcepoolscalings")
        report = proxy.hold_request(method="PATCH", path="/resourcepoolscalings/.*/status$")
        lagging = start(proxy.kubeconfig)
        first = alone.filled(3)[0]
        other = start()
        finished(alone, name)
        alone.handles.delete(first)
        alone.gone(alone.handles, first)
        other.kill()
        report.lift()
        # The handles for this are made together with any that the scaling asks for, or after them.
        alone.pools.patch(alone.name("pool"), {"spec": {"minAvailable": 5}})
        assert first not in alone.filled(5)
        lagging.kill()


def test_a_scaling_makes_its_count_although_another_handle_has_one_of_its_names(alone, start):
    alone.provider()
    alone.scalings.create(name := alone.name("more"), {"resourcePool": {"name": alone.pool(0)}, "count": 3})
    for serial in (1, 6):
        taken = handle_name(alone.scalings.get(name)["metadata"]["uid"], serial)
        alone.handles.create(taken, {"provider": {"name": alone.name()}})
    start()
    assert finished(alone, name)["count"] == 3
    assert {serial_of(each) for each in alone.handles.list()} == {None, 0, 2, 3}


@pytest.mark.parametrize("code", [403, 409, 500])
def test_a_handle_goes_although_its_pool_cannot_be_written(alone, start, cluster, code):
    alone.provider()
    pool = alone.pool(0)
    alone.handles.delete(name := uncounted_handle(alone, alone.pools.get(pool), 0))
    with Proxy(cluster) as proxy:
        proxy.answer(code, method="PATCH", path="/resourcepools/.*/status$")
        operator = start(proxy.kubeconfig)
        alone.gone(alone.handles, name)
        operator.kill()
    assert f"ResourcePool {pool} has not counted it" in operator.log()
