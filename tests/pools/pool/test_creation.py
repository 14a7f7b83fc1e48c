"""How many handles a pool makes at once, and under which names."""

import re
from itertools import islice

import pytest

from tests.pools.bodies import SETTINGS, D, entry, handle
from tidewheel.pools.api.fields import handle_name
from tidewheel.pools.pool.sizing import BATCH_SIZE, NameSequence, creation_limit, shortage, unhealthy_handles
from tidewheel.pools.state.handle_index import HandleIndex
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
    assert list(islice(sequence.free_names({names[3]}), 2)) == [names[2], names[4]]
    assert list(sequence.free_names((), 3)) == [names[2]]


@pytest.mark.parametrize("serial", [2, 5])
def test_a_name_stays_used_if_its_handle_goes_before_the_pool_has_counted_it(alone, start, cluster, serial):
    """The pool's operator was killed in the middle of a batch, before it wrote the pool's status."""
    alone.provider()
    pool = alone.pool(0)
    alone.pools.patch(pool, {"status": {"issued": 2, "provisioningSeconds": 7}}, "status")
    name = handle_name(alone.pools.get(pool)["metadata"]["uid"], serial)
    spec = {"provider": {"name": alone.name()}, "resourcePool": alone.ref("Pool", pool)}
    alone.handles.create(name, spec, finalizers=[alone.site.domain])
    alone.handles.delete(name)
    with Proxy(cluster) as proxy:
        held = proxy.hold_request(method="PATCH", path=f"/resourcepools/{pool}$", times=None)
        operator = start(proxy.kubeconfig)
        alone.gone(alone.handles, name)
        operator.kill()
        held.discard()
    assert alone.pools.get(pool)["status"] == {"issued": serial + 1, "provisioningSeconds": 7}
    alone.pools.patch(pool, {"spec": {"minAvailable": 4}})
    start()
    assert name not in alone.filled(4)
