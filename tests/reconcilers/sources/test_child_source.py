"""The cache of an owned kind holds the children, and fetches what else is read."""

from unittest import mock

import pytest

from tests.reconcilers.operators import ready, source
from tests.support import eventually
from tests.support.stored import status
from tidewheel.reconcilers.sources.misses import CacheMiss, CacheMisses

READING = """
by_team = tw.Index("v1/ConfigMap", lambda each: [each.get("data", {}).get("team")])

class Names(set):
    def update(self, key, obj):
        self.discard(key[1]) if obj is None else self.add(key[1])

names = tw.View("v1/ConfigMap", Names)

@tw.reconciler(Widget, owns=["v1/ConfigMap"])
async def reads(widget, ctx):
    await ctx.apply(config_map(f"child-{widget.metadata.name}", "ours"))
    try:
        match widget.metadata.name:
            case "get":
                found = [each["data"]["text"] for name in widget.spec.maps if (each := ctx.get("v1/ConfigMap", name))]
            case "list":
                found = [each["data"]["text"] for each in ctx.list("v1/ConfigMap", labels="listed")]
            case "lookup":
                found = [each["data"]["text"] for each in ctx.lookup(by_team, "blue")]
            case "view":
                found = sorted(ctx.view(names) - {"kube-root-ca.crt"})
    except Exception as error:
        found = [repr(error)]
    record("found", object=widget.metadata.name, found=found)
    return Status(len("".join(found)))
"""


def found(operator, name):
    return [call["found"] for call in operator.calls() if call["object"] == name]


def whole_reads(proxy):
    """What the operator asked for with its content: names, and the label selectors of lists and watches."""
    requests = proxy.requests(method="GET", path="/configmaps")
    whole = (each for each in requests if "PartialObjectMetadata" not in each.headers.get("Accept", ""))
    return {each.query.get("labelSelector") or each.path.rpartition("/")[2] for each in whole}


@pytest.mark.parametrize("sync", [False, True])
def test_only_children_and_what_is_read_are_fetched(widgets, builtin, run_operator, proxy, sync):
    maps = builtin("configmaps")
    maps.create("unrelated", data={"text": "never seen"})
    maps.create("input", data={"text": "1"})
    maps.create("labelled", labels={"listed": "yes"}, data={"text": "22", "team": "blue"})
    reconciler = READING.replace("async ", "").replace("await ", "") if sync else READING
    operator = run_operator(source(reconciler), kubeconfig=proxy.kubeconfig)
    widgets.create("get", {"maps": ["input", "late", "child-get"]})
    widgets.create("list", {})
    eventually(lambda: ready(widgets, "get") and ready(widgets, "list"))
    assert (found(operator, "get")[0], found(operator, "list")[0]) == (["1", "ours"], ["22"])

    maps.patch("input", {"data": {"text": "333"}})
    maps.create("late", data={"text": "4444"})
    eventually(lambda: status(widgets, "get")["textLength"] == 11)
    maps.delete("input")
    eventually(lambda: status(widgets, "get")["textLength"] == 8)
    assert whole_reads(proxy) == {"tidewheel.dev/reconciler=widget", "input", "late", "labelled"}

    widgets.create("lookup", {})
    assert eventually(lambda: found(operator, "lookup"))[0] == ["22"]


def test_only_a_view_needs_a_watch_of_all_the_others(widgets, builtin, run_operator, proxy):
    names = [f"m{number}" for number in range(14)]
    for name in names:
        builtin("configmaps").create(name, data={"text": name})
    operator = run_operator(source(READING), kubeconfig=proxy.kubeconfig)
    widgets.create("get", {"maps": names})
    assert eventually(lambda: found(operator, "get"))[0] == names
    assert whole_reads(proxy) == {"tidewheel.dev/reconciler=widget", *names}

    widgets.create("view", {})
    assert eventually(lambda: found(operator, "view"))[0] == sorted([*names, "child-get", "child-view"])
    assert "tidewheel.dev/reconciler!=widget" in whole_reads(proxy)


@pytest.mark.parametrize(
    ("keys", "is_list", "expected"),
    [
        (lambda n: [n], False, 201),
        (lambda n: [0], False, 11),
        (lambda n: [n], True, 11),
        (lambda n: range(501), True, 1),
    ],
    ids=["distinct", "changing", "listed", "many"],
)
async def test_fetching_gives_way_to_a_watch(keys, is_list, expected):
    cache, misses, count = mock.AsyncMock(cache_all=mock.Mock()), CacheMisses(), 0
    while not cache.cache_all.called:
        await misses.fill(CacheMiss(cache, None, list(keys(count := count + 1)), is_list))
    assert count == expected


def test_a_child_is_followed_whatever_its_labels(widgets, builtin, run_operator):
    reconciler = """
    @tw.reconciler(Widget, owns=[tw.Watch("v1/ConfigMap", labels="never=there")])
    async def make(widget, ctx):
        for name in widget.spec.maps:
            await ctx.apply(config_map(name, "ours"))
        return Status()
    """
    maps = builtin("configmaps")
    run_operator(source(reconciler))
    widgets.create("w", {"maps": ["a"]})
    eventually(lambda: ready(widgets))
    maps.patch("a", {"metadata": {"labels": None}, "data": {"text": "theirs"}})
    eventually(lambda: maps.get("a")["data"] == {"text": "ours"})
    widgets.patch("w", {"spec": {"maps": []}})
    eventually(lambda: maps.get("a") is None)
