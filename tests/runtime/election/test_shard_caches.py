"""Replicas that cache only their own shards, in processes of their own on the real API server."""

import os
import signal

import pytest

from tests.runtime.election.replicas import holders, identity, leading, names_in, objects, shares
from tests.support import eventually
from tests.support.sources import operator_source
from tests.support.stored import status
from tidewheel.objects.shard_labels import shard_label
from tidewheel.runtime.election.assignment import shard_of

CENSUS = """
import gc, signal
import tidewheel as tw
from tidewheel.runtime.cache.informer import Informer

def census(*_):
    whole = [each for each in gc.get_objects() if type(each) is Informer and not each.scope.metadata_only]
    record("census", names=sorted(found.name for each in whole for found in each.cache))

signal.signal(signal.SIGUSR1, census)
"""
HANDLERS = """
@kopf.on.create(*W, when=lambda spec, **_: not spec.get("ignored"))
@kopf.on.update(*W, when=lambda spec, **_: not spec.get("ignored"))
def handled(name, reason, labels, **_):
    record(str(reason), object=name, labels=dict(labels))
    return os.getpid()
"""
EVENTS = """
@kopf.on.event(*W)
def heard(name, type, **_):
    if type == "DELETED":
        record("gone", object=name)
"""
INDEX = """
@kopf.index(*W)
def everything(name, **_):
    return {name: True}
"""
RECONCILER = """
@tw.reconciler(GROUP + "/v1/Widget", owns=["v1/ConfigMap"])
async def parent(widget, ctx):
    name, spec = widget["metadata"]["name"], widget["spec"]
    child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{name}-map"}, "data": {"of": name}}
    child = await ctx.apply(child)
    found = {"pid": os.getpid(), "labelled": "labels" in widget["metadata"] or "labels" in child["metadata"]}
    if "reads" in spec:
        found["read"] = (ctx.get("v1/ConfigMap", spec["reads"]) or {"data": {"of": "nobody"}})["data"]["of"]
    if "counts" in spec:
        found["count"] = len(ctx.list(GROUP + "/v1/Widget"))
    return found
"""


@pytest.fixture
def replica(run_operator, namespace, widgets):
    def start(*sources, shards=4, flags=(), **options):
        arguments = f"--leader-elect={namespace}/e", f"--shards={shards}", *flags
        return run_operator(operator_source(CENSUS, *sources), *arguments, **options)

    return start


@pytest.fixture
def names(namespace):
    """Two names in each of four shards, those of shard 0 first."""
    return [name for shard in range(4) for name in names_in(namespace, shard, 4, 2)]


def cached(operator):
    asked = len(operator.calls("census"))
    os.kill(operator.pid, signal.SIGUSR1)
    return set(eventually(lambda: operator.calls("census")[asked:])[0]["names"])


def share_of(operator, leases, names):
    held, own = holders(leases), identity(operator)
    return {name for name in names if held[shard_of(f"{leases.namespace}/{name}", len(held))] == own}


def even(leases, *operators):
    eventually(lambda: shares(leases) == {identity(each): 4 // len(operators) for each in operators})
    return operators


def labelled(kind):
    """Return the value of each object's shard label."""
    labels = {each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in kind.list()}
    return {name: value for name, own in labels.items() for key, value in own.items() if key.startswith("shard.")}


def right_labels(namespace, names, shards=4):
    return {name: f"{shard_of(f'{namespace}/{name}', shards)}-of-{shards}" for name in names}


def test_handlers_run_once_whatever_the_labels_say_and_whatever_the_number_of_shards(
    replica, widgets, leases, names, namespace, proxy
):
    *early, copy = names
    for name in early:
        widgets.create(name, {})
    widgets.create("ignored", {"ignored": True})
    first, second = replicas = even(leases, replica(HANDLERS), replica(HANDLERS, kubeconfig=proxy.kubeconfig))
    eventually(lambda: labelled(widgets) == right_labels(namespace, early))
    for each in replicas:
        eventually(lambda each=each: cached(each) == share_of(each, leases, [*early, "ignored"]))
    label = shard_label(f"{namespace}/e", f"widgets.{widgets.group}", "")
    others = ",".join(f"{shard}-of-4" for shard, holder in sorted(holders(leases).items()) if holder == identity(first))
    selector = f"{label} notin ({others})"
    eventually(lambda: proxy.requests(path="/widgets$", watch=True)[-1].query.get("labelSelector") == selector)

    # A manifest that was copied with its labels is sent only to the wrong replica.
    wrong = next(shard for shard, holder in holders(leases).items() if holder != holders(leases)[3])
    widgets.create(copy, {}, labels={label: f"{wrong}-of-4"})
    eventually(lambda: status(widgets, copy).get("handled"))
    assert labelled(widgets) == right_labels(namespace, names)
    assert first.stop() == second.stop() == 0

    widgets.create("meanwhile", {})
    widgets.patch(copy, {"spec": {"edited": True}})
    replicas += (replica(HANDLERS, shards=2), replica(HANDLERS, shards=2))
    eventually(lambda: labelled(widgets) == right_labels(namespace, [*names, "meanwhile"], 2))
    eventually(lambda: any(each.calls("update") for each in replicas))
    assert [each.stop() for each in replicas[2:]] == [0, 0]
    assert sorted(name for each in replicas for name in objects(each, "create")) == sorted([*names, "meanwhile"])
    assert [call for each in replicas for call in each.calls("update")] == [{"object": copy, "labels": {}}]


def test_a_replica_takes_no_shard_until_it_can_serve_it(replica, widgets, leases, names, proxy):
    def replica_leases():
        return {each["spec"]["holderIdentity"] for each in leases.list() if "-replica-" in each["metadata"]["name"]}

    def handle(names):
        for name in names:
            widgets.create(name, {})
        eventually(lambda: all(status(widgets, name).get("handled") == first.pid for name in names))

    first = leading(replica(HANDLERS))
    handle(names[::2])
    with proxy.hold_request(path="/widgets$", times=None) as held:
        joiner = replica(HANDLERS, flags=["--lease-duration=4"], kubeconfig=proxy.kubeconfig)
        eventually(lambda: held.hits and identity(joiner) in replica_leases())
        handle(names[1::2])
        # It withdraws, so that no shard would wait for it if its holder left.
        eventually(lambda: replica_leases() == {identity(first)})
        assert "Handing over" not in first.log()
    even(leases, first, joiner)
    eventually(lambda: cached(joiner) == share_of(joiner, leases, names))


def test_event_handlers_hear_of_the_deletions_in_a_dead_replicas_shards(replica, widgets, leases, names):
    for name in names:
        widgets.create(name, {})
    doomed, survivor = even(leases, replica(HANDLERS, EVENTS, flags=["--lease-duration=4"]), replica(HANDLERS, EVENTS))
    eventually(lambda: cached(survivor) == share_of(survivor, leases, names))
    deleted = min(share_of(doomed, leases, names))
    doomed.kill()
    widgets.delete(deleted)
    eventually(lambda: cached(survivor) == set(names) - {deleted})
    assert eventually(lambda: objects(survivor, "gone")) == [deleted]
    assert labelled(widgets) == {}


def test_an_indexed_kind_is_cached_whole(replica, widgets, leases, names):
    for name in names:
        widgets.create(name, {})
    for each in even(leases, replica(HANDLERS, INDEX), replica(HANDLERS, INDEX)):
        eventually(lambda each=each: cached(each) == set(names))


def test_a_reconciler_caches_its_own_children_until_it_reads_those_of_others(
    replica, widgets, builtin, leases, names, namespace, proxy
):
    def with_children(parents):
        return {*parents, *(f"{name}-map" for name in parents)}

    maps = builtin("configmaps")
    reader, other = replicas = even(leases, replica(RECONCILER), replica(RECONCILER, kubeconfig=proxy.kubeconfig))
    own, (*foreign, late) = (sorted(share_of(each, leases, names)) for each in replicas)
    for name in (*own, *foreign):
        widgets.create(name, {})
    right = right_labels(namespace, [*own, *foreign])
    eventually(lambda: labelled(widgets) == right)
    assert labelled(maps) == {f"{name}-map": value for name, value in right.items()}
    assert len(proxy.requests(method="PATCH", path="/configmaps/")) == len(foreign)
    assert (cached(reader), cached(other)) == (with_children(own), with_children(foreign))

    maps.delete(f"{foreign[0]}-map")
    widgets.patch(own[0], {"spec": {"reads": f"{late}-map"}})
    widgets.patch(own[1], {"spec": {"reads": f"{foreign[1]}-map", "counts": True}})
    eventually(lambda: status(widgets, own[0]).get("read") == "nobody" and status(widgets, own[1]).get("count"))
    assert [status(widgets, own[1])[field] for field in ("read", "count", "labelled")] == [foreign[1], 7, False]
    widgets.create(late, {})
    eventually(lambda: status(widgets, own[0])["read"] == late and maps.get(f"{foreign[0]}-map"))
    assert cached(other) == with_children([*foreign, late])

    assert reader.stop() == 0
    eventually(lambda: all(status(widgets, name)["pid"] == other.pid for name in names))
    written = proxy.requests(method="PATCH", path="/configmaps/", where=lambda each: "force" in each.query)
    assert len(written) == len(foreign) + 2


def test_a_parent_that_has_a_controller_finds_its_children(replica, widgets, builtin, leases, names):
    maps = builtin("configmaps")
    mine, theirs = (min(share_of(each, leases, names)) for each in even(leases, *map(replica, [RECONCILER] * 2)))
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": mine, "uid": maps.create(mine)["metadata"]["uid"]}
    widgets.create(theirs, {})
    before = eventually(lambda: theirs in labelled(widgets) and status(widgets, theirs)["pid"])
    widgets.patch(theirs, {"metadata": {"ownerReferences": [owner | {"controller": True}]}})
    eventually(lambda: status(widgets, theirs)["pid"] != before)
    for _ in range(2):
        maps.delete(f"{theirs}-map")
        eventually(lambda: maps.get(f"{theirs}-map"))


def test_a_label_that_is_forbidden_or_removed_is_not_insisted_on(replica, widgets, names, namespace, proxy):
    removed, marker, *unlabelled = names[:4]
    operator = replica(RECONCILER, kubeconfig=proxy.kubeconfig)
    widgets.create(removed, {})
    eventually(lambda: labelled(widgets))
    widgets.patch(removed, {"metadata": {"labels": None}})
    widgets.create(marker, {})
    assert list(eventually(lambda: labelled(widgets))) == [marker]

    refusal = f'User "a" cannot patch resource "widgets" in API group "{widgets.group}"'
    proxy.answer(403, method="PATCH", path="/widgets/[^/]*$", message=refusal)
    for name in unlabelled:
        widgets.create(name, {})
        eventually(lambda name=name: status(widgets, name) and "cannot be labelled" in operator.log())
    assert len(proxy.requests(where=lambda each: each.status == 403)) == 1


def test_a_denied_label_or_a_refused_list_holds_nothing_else_up(replica, widgets, builtin, leases, names, proxy):
    def announced():
        return leases.get(f"e-replica-{identity(survivor)}")["metadata"]["annotations"]["tidewheel.dev/cached-shards"]

    leaver, survivor = even(leases, replica(RECONCILER), replica(RECONCILER, kubeconfig=proxy.kubeconfig))
    own, denial = min(share_of(survivor, leases, names)), 'admission webhook "labels" denied the request'
    denied = proxy.answer(403, path="/configmaps/", message=denial, where=lambda each: "shard." in str(each.body))
    widgets.create(own, {})
    eventually(lambda: status(widgets, own).get("pid"))
    assert denied.hits
    assert builtin("configmaps").get(f"{own}-map")

    proxy.answer(403, path="/configmaps$", watch=False)
    widgets.patch(own, {"spec": {"reads": "absent"}})
    eventually(lambda: "The watch of v1/ConfigMap is failing" in survivor.log())
    assert leaver.stop() == 0
    eventually(lambda: announced() == "0,1,2,3")
