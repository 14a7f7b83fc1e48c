"""Limits on a real server: the queue, the ways round it that must fail, and operators that race and die."""

import random
import re
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.support import eventually
from tests.support.pools import Pools, conditions
from tests.support.seeds import seeds
from tidewheel.pools.api.annotations import RESERVED_HANDLE
from tidewheel.pools.api.handle_names import handle_name
from tidewheel.testing.proxy import Proxy

WRITES = ("POST", "PATCH", "DELETE")


def waits(pools, name, place):
    """Wait until the claim shows that place, and return its message."""

    def message():
        shown = conditions(pools.claims.get(name))
        assert (shown["Ready"][:2], shown["Stalled"][0]) == (("False", "LimitReached"), "False")
        assert shown["Ready"][2].startswith(f"It is number {place} in the queue.")
        return shown["Ready"][2]

    return eventually(message)


def set_limits(pools, short="p", **limits):
    pools.providers.patch(pools.name(short), {"spec": {"limits": limits}})


def gauges(operator, provider):
    port = eventually(lambda: re.search(r"on port (\d+)", operator.log()))[1]
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        text = reply.read().decode()
    found = re.findall(rf'^tidewheel_claims_(\w+){{(.*provider="{provider}".*)}} (\d+)', text, re.MULTILINE)
    return {(name, re.search(r'(?:namespace|scope)="(.*?)"', labels)[1]): int(count) for name, labels, count in found}


def test_namespaces_take_turns_and_limits_can_be_raised_and_lowered(pools, shared_operator):
    name = pools.provider(limits={"total": 1})
    other, use = Pools(pools.site, pools.home, pools.site.namespace()), {"provider": {"name": name}}
    pools.claim("invalid", values={"unknown": 1})
    pools.claim("later", lifespan={"start": "2999-01-01T00:00:00Z"})
    pools.claim("unserved", disableCreation=True)
    for each in "abcd":
        pools.claim(each)
    assert waits(pools, "d", 3).endswith(f"ResourceProvider {name} limits bound claims to 1 in all.")
    assert "ticket" not in pools.ready("a")["status"]
    other.claim("x", **use)
    eventually(lambda: conditions(other.claims.get("x"))["Ready"][1] == "LimitReached")
    usage = {("bound", pools.namespace): 1, ("waiting", pools.namespace): 3, ("waiting", other.namespace): 1}
    eventually(lambda: gauges(shared_operator, name) == {**usage, ("limit", "total"): 1})

    waits(pools, "d", 4)
    eventually(lambda: sorted(each["status"]["ticket"]["place"] for each in queued(pools, other)) == [1, 2, 3, 4])
    heads = [(pools, "b"), (other, "x")]
    first, second = sorted(heads, key=lambda each: each[0].claims.get(each[1])["status"]["ticket"]["place"])
    pools.claims.delete("a")
    first[0].ready(first[1])
    first[0].claims.delete(first[1])
    second[0].ready(second[1])
    waits(pools, "c", 1)

    pools.ask("c", unknown=1)
    waits(pools, "d", 1)
    set_limits(pools, total=2)
    pools.ready("d")
    set_limits(pools, total=1)
    pools.ask("c", unknown=None)
    second[0].claims.delete(second[1])
    eventually(lambda: len(pools.own_handles()) == 1)
    waits(pools, "c", 1)
    pools.ready("d")
    pools.providers.patch(name, {"spec": {"limits": None}})
    pools.ready("c")
    for each in pools.claims.list():
        pools.claims.delete(each["metadata"]["name"])
    eventually(lambda: gauges(shared_operator, name) == {})


def queued(*teams):
    return [each for team in teams for each in team.claims.list() if "ticket" in each["status"]]


def test_no_other_way_of_naming_a_provider_gets_round_its_limit(pools, as_claimant):
    as_claimant(pools)
    limited = pools.provider(limits={"perNamespace": 1}, claims={"byName": True, "listed": True})
    pools.provider("free")
    big = pools.provider("big", linkedResourceProviders=[{"name": limited, "when": "size > 1"}])
    pools.claim("holder")
    handle = pools.handle_of("holder")["metadata"]["name"]
    template = {"spec": {"size": 1}}

    pools.claim("listed", resources=[pools.entry("p", template)])
    waits(pools, "listed", 1)
    pools.claim("linked", provider={"name": big, "parameterValues": {"size": 2}})
    forged = pools.claim("forged")
    reservation = {RESERVED_HANDLE: handle_name(forged["metadata"]["uid"], 0)}
    pools.claims.patch("forged", {"metadata": {"annotations": reservation}})
    waits(pools, "forged", 3)
    pools.claim("grown", provider={"name": big})
    pools.claim("appended", resources=[pools.entry("free", template)])
    pools.ready("grown")
    pools.ready("appended")
    pools.ask("grown", size=2)
    waits(pools, "grown", 4)
    entries = [pools.entry("free", template), pools.entry("p", template)]
    pools.claims.patch("appended", {"spec": {"resources": entries, "lifespan": {"end": "2999-01-01T00:00:00Z"}}})
    waits(pools, "appended", 5)
    assert pools.handle_of("appended")["spec"]["lifespan"]["end"] == "2999-01-01T00:00:00Z"

    # The handle of an ignored claim outlives it, and goes to its copy with the slot.
    pools.ignore(pools.claims, "holder")
    eventually(lambda: "tidewheel.dev/binding" not in pools.handles.get(handle)["metadata"]["annotations"])
    eventually(lambda: not pools.claims.get("holder")["metadata"].get("finalizers"))
    pools.claims.delete("holder")
    pools.claim("holder")
    assert pools.handle_of("holder")["metadata"]["name"] == handle

    def things():
        return [each for each in pools.things.list() if each["metadata"]["name"].startswith("p-")]

    assert (len(things()), pools.thing("grown")["spec"]["size"]) == (1, 1)
    pools.claims.patch("holder", {"spec": {"autoDetach": {"when": "true"}}})
    for name in ("listed", "linked", "forged", "grown", "appended"):
        pools.ready(name)
        assert len(things()) == 1
        pools.claims.delete(name)
    pools.shows("holder", "Bound", "False", "Detached")


def test_a_provider_that_only_groups_links_is_limited_and_approval_holds_no_place(pools):
    part = pools.provider("part")
    empty = {"override": None, "template": None}
    links = [{"name": part, "parameterValues": {"size": 5}}]
    large = pools.provider("large", limits={"total": 1}, linkedResourceProviders=links, **empty)
    tiers = [{"name": large, "resourceName": "own", "when": "size > 1"}, {"name": part, "when": "size == 1"}]
    pools.provider(linkedResourceProviders=tiers)
    gated = pools.provider("gated", approval={"required": True}, linkedResourceProviders=[{"name": large}])
    pools.claim("pending", provider={"name": gated})
    pools.shows("pending", "Ready", "False", "ApprovalPending")
    pools.claim("a", values={"size": 2})
    pools.claim("b")
    pools.ready("a")
    pools.ready("b")
    pools.ask("b", size=2)
    waits(pools, "b", 1)
    pools.claims.patch("pending", {"status": {"approval": {"state": "approved"}}}, "status")
    waits(pools, "pending", 2)
    assert pools.thing("b", 0)["spec"]["size"] == 1
    pools.claims.delete("a")
    pools.ready("b")
    assert pools.thing("b", 0)["spec"]["size"] == 5
    waits(pools, "pending", 1)
    pools.claims.delete("pending")


def test_a_refusal_is_shown_and_a_release_writes_only_to_the_front_of_the_queue(alone, start, proxy):
    alone.provider(limits={"total": 1})
    for number in range(16):
        alone.claim(f"c{number}")
    with proxy.answer(403, path="leases", times=None):
        start(proxy.kubeconfig)
        eventually(lambda: "The operator cannot admit it." in conditions(alone.claims.get("c15"))["Ready"][2])
    eventually(lambda: sorted(each["status"]["ticket"]["place"] for each in queued(alone)) == list(range(1, 16)))
    alone.ready("c0")
    before = len(proxy.requests())
    alone.claims.delete("c0")
    alone.ready("c1")
    waits(alone, "c6", 5)
    made = " ".join(f"{each.method} {each.path}" for each in proxy.requests()[before:] if not each.watch)
    assert {int(each) for each in re.findall(r"resourceclaims/c(\d+)", made)} == set(range(7))
    assert re.findall(r"(\w+) \S+/leases", made) == ["PATCH"]


def most_bound(handles, since, provider):
    """The most of the provider's handles that were ever bound at once, in each namespace and in all."""
    bound, most = {}, Counter()
    handles.create("guid-end", {}, labels={f"{handles.group}/ignore": ""})
    with handles.api.watch(handles.path(), resourceVersion=since) as events:
        for event in events:
            name, ref = event["object"]["metadata"]["name"], event["object"]["spec"].get("resourceClaim")
            if name == "guid-end":
                break
            if event["type"] == "DELETED":
                bound.pop(name, None)
            elif ref and event["object"]["spec"]["provider"]["name"] == provider:
                bound[name] = ref["namespace"]
            most |= Counter([*bound.values(), *["total"] * len(bound)])
    return most


@pytest.mark.parametrize("seed", seeds(1))
def test_two_operators_hold_the_limits_in_a_burst_though_they_lag_and_are_killed(cluster, alone, tmp_path, seed):
    rng, site, started = random.Random(seed), alone.site, []
    teams = [alone, Pools(site, alone.home, site.namespace())]
    since = site.api.get(alone.handles.path())["metadata"]["resourceVersion"]
    use = {"name": alone.provider(limits={"perNamespace": 2, "total": 3})}
    pool = alone.pool(2)

    def start(proxy):
        scope = [part for team in teams for part in ("-n", team.namespace)]
        started.append(site.operator(tmp_path / str(len(started)), proxy.kubeconfig, alone.home, *scope))
        stack.callback(started[-1].kill)
        return started[-1]

    def claims(reason):
        listed = ((team, each) for team in teams for each in team.claims.list())
        live = (each for each in listed if "deletionTimestamp" not in each[1]["metadata"])
        return [(team, each["metadata"]["name"]) for team, each in live if reason in conditions(each).get("Ready", ())]

    def burst(prefix, count):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda at: teams[at % 2].claim(f"{prefix}{at}", provider=use), range(count)))
        eventually(lambda: (len(claims("Ready")), len(claims("LimitReached"))) == (3, count - 3))

    def drain():
        def is_empty():
            for team, name in claims("Ready"):
                team.claims.delete(name)
            return not any(team.claims.list() for team in teams)

        eventually(is_empty, timeout=60)

    def is_quiet():
        before = [len(proxy.requests()) for proxy in proxies]
        alone.settle()
        made = [each for proxy, at in zip(proxies, before, strict=True) for each in proxy.requests()[at:]]
        return not any(re.search(r"leases|resourceclaims/c\d", each.path) for each in made)

    with ExitStack() as stack:
        stack.callback(lambda: print(*(each.log() for each in started)))
        proxies = [stack.enter_context(Proxy(cluster)) for _ in range(2)]
        operators = list(map(start, proxies))
        for proxy in proxies:
            eventually(lambda proxy=proxy: proxy.requests(path="resourcehandles", watch=True))
        alone.filled(2)
        burst("a", 8)
        drain()

        # One operator sees nothing of the handles that the other binds, and must find that out before it admits.
        eventually(lambda: len(alone.own_handles()) == 2)
        lag = proxies[0].hold_events(path="resourcehandles")
        with proxies[0].hold_request(watch=False, times=None):
            burst("b", 12)
            lists = len(proxies[0].requests(method="GET", path="resourcehandles$", watch=False))
        eventually(lambda: len(proxies[0].requests(method="GET", path="resourcehandles$", watch=False)) > lists)
        lag.lift()

        for path in ("leases", alone.domain):
            skipped = iter(range(rng.randrange(12) if path == alone.domain else 0))
            holds = [rng.choice([each.hold_request, each.hold_reply]) for each in proxies]
            rules = [hold(method=WRITES, path=path, where=lambda _, s=skipped: next(s, None) is None) for hold in holds]
            while not any(rule.hits for rule in rules):
                for team, name in claims("Ready")[:1]:
                    team.claims.delete(name)
                with suppress(TimeoutError):
                    rules[0].wait(timeout=0.3)
            victim = 0 if rules[0].hits else 1
            operators[victim].kill()
            rules[1 - victim].lift()
            eventually(lambda: len(claims("Ready")) == 3)
            # A request that was held lands now, after its sender's death, or never.
            rng.choice([rules[victim].lift, rules[victim].discard])()
            operators[victim] = start(proxies[victim])
        drain()

        # No slot was lost, and neither a queue that stands still nor a claim without limits costs a request for it.
        burst("c", 4)
        eventually(is_quiet)
        eventually(lambda: sum(map(alone.pools.get(pool)["status"]["claims"].get, ("hits", "misses"))) == 23)
    assert not any("Traceback" in each.log() for each in started)
    assert most_bound(alone.handles, since, use["name"]) == {"total": 3, **{team.namespace: 2 for team in teams}}


def test_replicas_with_shards_share_one_limit(cluster, alone, builtin, tmp_path):
    since = alone.site.api.get(alone.handles.path())["metadata"]["resourceVersion"]
    provider, leases = (
        alone.provider(limits={"total": 3}),
        builtin("leases", "coordination.k8s.io/v1").within(alone.home),
    )
    flags = ("-n", alone.namespace, f"--leader-elect={alone.home}/pools", "--shards=4")

    def holders():
        shards = (each for each in leases.list() if re.search(r"-\d$", each["metadata"]["name"]))
        return sorted(Counter(each["spec"].get("holderIdentity") for each in shards).values())

    def release_those_that_are_ready():
        for each in (listed := alone.claims.list()):
            if conditions(each).get("Ready", "?")[0] == "True" and "deletionTimestamp" not in each["metadata"]:
                alone.claims.delete(each["metadata"]["name"])
        return not listed

    with ExitStack() as stack:
        for name in "ab":
            stack.enter_context(alone.site.operator(tmp_path / name, cluster.kubeconfig, alone.home, *flags))
        eventually(lambda: holders() == [2, 2], timeout=60)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(alone.claim, (f"c{at}" for at in range(12))))
        eventually(lambda: Counter(conditions(each)["Ready"][1] for each in alone.claims.list())["LimitReached"] == 9)
        eventually(release_those_that_are_ready, timeout=60)
    assert most_bound(alone.handles, since, provider)["total"] == 3
