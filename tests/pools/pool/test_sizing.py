"""How many handles a pool keeps."""

import math
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from benchmarks.sizing import compare
from tidewheel.objects.times import format_timestamp
from tidewheel.pools.api.conditions import WAITING_FOR_CLAIM, NotReady
from tidewheel.pools.pool import sizing
from tidewheel.pools.pool.replacement import PoolBackoff, next_refresh_step, record_failures
from tidewheel.pools.pool.sizing import (
    AutoscalingPolicy,
    BackoffPolicy,
    PoolPolicy,
    RefreshPolicy,
    ScaleDownTimer,
    TargetSize,
)
from tidewheel.pools.rendering.handles import pool_revision
from tidewheel.pools.state.handle_index import FreeHandle
from tidewheel.pools.state.history import DemandHistory

STARTING, BROKEN = NotReady("NotReady", "Not yet.", stalled=False), NotReady("Unhealthy", "It is sick.")


def stamp(seconds):
    return format_timestamp(datetime.fromtimestamp(seconds, UTC))


def free_handle(name, revision="new", problem=None, *, made=0, **fields):
    usual = FreeHandle(name, "pool", None, (stamp(made), 0, name), None, None, 0, None, False, True, problem, revision)
    return replace(usual, **fields)


def names(free):
    return [each.name for each in free]


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        ({"minAvailable": 2, "deleteUnhealthyResourceHandles": False}, PoolPolicy(2, None, None, None, None)),
        ({"deleteUnhealthyResourceHandles": True}, PoolPolicy(0, None, None, None, BackoffPolicy(5, 600))),
        (
            {"autoscaling": {"maxAvailable": 5}},
            PoolPolicy(0, AutoscalingPolicy(5, 1800), 300, None, BackoffPolicy(5, 600)),
        ),
        ({"scaleDownDelay": "0s"}, PoolPolicy(0, None, 0, None, BackoffPolicy(5, 600))),
        ({"rollingRefresh": {}}, PoolPolicy(0, None, None, RefreshPolicy(1, 1800), BackoffPolicy(5, 600))),
        ({"backOff": {"maximum": "1h30m"}}, PoolPolicy(0, None, None, None, BackoffPolicy(5, 5400))),
    ],
)
def test_nothing_is_on_unless_it_is_asked_for(spec, policy):
    assert PoolPolicy.of(spec) == policy


@pytest.mark.parametrize(
    ("claims", "size", "falls_at"),
    [
        ([], 0, None),
        ([0], 0, None),
        ([100], 1, 1100),
        ([100, 101, 102, 500], 3, 1100),
        ([995], 1, 1005),
        ([994, 995], 6, 1004),
        (list(range(2, 990, 2)), 10, 1002),
    ],
)
def test_the_size_follows_the_rate_the_largest_burst_and_the_last_moments(claims, size, falls_at):
    assert (sizing.handles_needed(claims, 10, 1000, now=1000), sizing.next_demand_drop(claims, 10, 1000, now=1000)) == (
        size,
        falls_at,
    )


def test_slower_provisioning_never_needs_fewer_handles():
    rng = random.Random(1)
    for _ in range(100):
        claims = sorted(rng.uniform(0, 1000) for _ in range(rng.randrange(1, 200)))
        sizes = [sizing.handles_needed(claims, seconds, 1000, 1000) for seconds in (1, 10, 100, 1000)]
        assert sizes == sorted(sizes)
        assert sizes[-1] > len(claims)


def test_the_target_stays_between_the_bounds_and_outlasts_a_restart():
    history, policy = (
        DemandHistory(),
        PoolPolicy.of({"minAvailable": 2, "autoscaling": {"maxAvailable": 6, "window": "100s"}}),
    )
    pool = {"metadata": {}, "status": {"provisioningSeconds": 7}}
    assert sizing.target_size(pool, policy, history, 1000) == TargetSize(2, 7)
    for at in range(990, 1000):
        history.record_claim(at)
    for made, seconds in enumerate([3, 3, 9000]):
        history.record_timing(made, seconds)
    assert sizing.target_size(pool, policy, history, 1000) == TargetSize(6, 3, until=1001)
    assert sizing.target_size(pool, replace(policy, minimum=9), history, 1000).size == 9
    assert sizing.target_size(pool, policy, history, 1100) == TargetSize(2, 3)
    wanted = {"metadata": {"annotations": {"tidewheel.dev/wanted-at": stamp(1050)}}}
    assert [sizing.target_size(wanted, replace(policy, minimum=0), history, now).size for now in (1149, 1150)] == [1, 0]


def test_a_surplus_goes_only_once_it_has_lasted():
    surplus = ScaleDownTimer()
    steps = [(5, 2, 0), (2, 2, 5), (4, 2, 8), (3, 2, 17), (3, 1, 18)]
    assert [surplus.due(count, size, 10, now) for count, size, now in steps] == [
        (0, 10),
        (0, None),
        (0, 18),
        (0, 18),
        (2, None),
    ]
    assert surplus.due(9, 0, None, 99) == (0, None)


def test_scale_down_takes_the_least_useful_and_nothing_that_was_asked_for():
    free = [
        free_handle("young", made=9),
        free_handle("old"),
        free_handle("outdated", "older", made=9),
        free_handle("starting", problem=STARTING),
        free_handle("sick", problem=BROKEN, healthy=False, made=9),
        free_handle("scheduled", scaling="class"),
        free_handle("ignored", ignored=True),
    ]
    assert names(sizing.in_deletion_order(sizing.scale_down_candidates(free), "new")) == [
        "sick",
        "starting",
        "outdated",
        "old",
        "young",
    ]


@pytest.mark.parametrize("provisioning", [10, 300])
def test_sizing_by_demand_beats_the_best_fixed_size_on_a_bursty_day(provisioning):
    by_demand, _, fixed = compare(seed=100, provisioning=provisioning)
    assert by_demand.hit_rate >= fixed.hit_rate > 0.6
    assert by_demand.idle_hours < fixed.idle_hours


def test_a_revision_follows_what_shapes_a_handle_through_every_link():
    def of(pool=(), top=(), linked=()):
        providers = {
            "top": {"spec": {"linkedResourceProviders": [{"name": "linked"}], **dict(top)}},
            "linked": {"spec": {"linkedResourceProviders": [{"name": "top"}, {"name": "missing"}], **dict(linked)}},
        }
        return pool_revision({"spec": {"provider": {"name": "top"}, **dict(pool)}}, providers.get)

    # It is stored on handles, so another value would refresh every pool at an upgrade.
    assert of() == "97dfe9633979.93cc424ae951"
    same = [of({"minAvailable": 3, "rollingRefresh": {}}), of(top={"readinessCheck": "true", "approval": {}})]
    assert set(same) == {of()}
    changed = [
        of({"vars": {"a": 1}}),
        of(top={"lifespan": {"unclaimed": "1d"}}),
        of(top={"parameters": [{"name": "a", "default": {"value": 1}}]}),
        of(linked={"override": {"kind": "Thing"}}),
    ]
    assert len({of(), *changed}) == 5


OLD = [free_handle(name, "old", made=number) for number, name in enumerate("abc")]


@pytest.mark.parametrize(
    ("free", "retired", "replaced", "reason"),
    [
        ([free_handle("n")], [], [], "UpToDate"),
        ([free_handle("i", "old", ignored=True)], [], [], "UpToDate"),
        (OLD, [], ["a", "b"], "Refreshing"),
        ([*OLD, free_handle("z", None, STARTING, made=9)], [], ["z", "a"], "Refreshing"),
        ([*OLD, free_handle("n", problem=STARTING, replaces="a", made=99)], [], ["b"], "Refreshing"),
        ([*OLD, free_handle("n", replaces="a")], ["a"], ["b"], "Refreshing"),
        ([*OLD, free_handle("n", problem=NotReady(WAITING_FOR_CLAIM, ""), replaces="a")], ["a"], ["b"], "Refreshing"),
        ([*OLD, free_handle("n", problem=BROKEN, replaces="a", made=99)], [], [], "RefreshFailed"),
        ([*OLD, free_handle("n", problem=STARTING, replaces="a", made=40)], [], [], "RefreshFailed"),
        ([free_handle("a"), free_handle("n", "withdrawn", BROKEN, replaces="a")], ["n"], [], "Refreshing"),
        ([*OLD, free_handle("n", "withdrawn", BROKEN, replaces="a")], ["n"], ["b"], "Refreshing"),
        ([free_handle("n"), free_handle("x", "old", BROKEN), OLD[0]], ["x"], ["a"], "Refreshing"),
        ([free_handle("n"), free_handle("x", "old", BROKEN, ready=True)], [], ["x"], "Refreshing"),
        ([free_handle("x", "old", BROKEN)], [], ["x"], "Refreshing"),
    ],
)
def test_the_next_step_of_a_refresh(free, retired, replaced, reason):
    step = next_refresh_step(free, "new", RefreshPolicy(surge=2, timeout=60), None, now=100)
    assert (names(step.retire), names(step.replace), step.condition.reason) == (retired, replaced, reason)


def test_a_refresh_that_is_switched_off_takes_back_its_replacements():
    step = next_refresh_step([*OLD, free_handle("n", problem=BROKEN, replaces="a")], "new", None, None, now=100)
    assert (names(step.retire), step.replace) == (["n"], [])


@pytest.mark.parametrize("seed", range(20))
def test_a_refresh_never_loses_a_warm_handle_and_ends_once_new_ones_work(seed):
    rng, policy, wanted = random.Random(seed), RefreshPolicy(surge=seed % 3 + 1, timeout=1000), 0
    free = {f"h{number}": free_handle(f"h{number}", "0") for number in range(5)}
    for turn in range(100):
        if turn < 60 and rng.random() < 0.15:
            wanted = rng.randrange(4)
        elif turn == 60:
            wanted = 4
        step = next_refresh_step(list(free.values()), str(wanted), policy, None, turn)
        for each in step.retire:
            del free[each.name]
        for each in step.replace:
            name = f"{turn}-{each.name[-8:]}"
            free[name] = free_handle(name, str(wanted), STARTING, replaces=each.name, made=turn)
        for each in list(free.values()):
            if each.problem is STARTING and rng.random() < 0.6:
                free[each.name] = replace(each, problem=BROKEN if each.revision == "3" else None)
        assert sum(each.is_warm for each in free.values()) >= 5
        assert len(free) <= 5 + policy.surge
    assert [each.revision for each in free.values()] == ["4"] * 5


def test_each_failed_replacement_doubles_the_wait_and_a_lasting_one_ends_it():
    policy, state, now, waits = BackoffPolicy(5, 30), None, 0, []
    for number in range(6):
        failed = free_handle(f"h{number}", problem=BROKEN, made=now)
        state = record_failures(state, [failed], [], "new", now := now + 10)
        assert record_failures(state, [failed, free_handle("x", "old", BROKEN, made=now)], [], "new", now + 1) == state
        waits.append(state.until(policy) - now)
        now += waits[-1]
    assert waits == [0, 5, 10, 20, 30, 30]
    assert (PoolBackoff.read(state.stored()), state.cause) == (state, "ResourceHandle h5: It is sick.")
    older, probe = free_handle("older"), free_handle("probe", problem=STARTING, made=now)
    assert [state.allowance([older], policy, at) for at in (now - 1, now)] == [0, 1]
    assert (state.is_active([older, probe]), state.allowance([older, probe], policy, now)) == (True, 0)
    assert state.end([older, probe], policy) == now + 21 + 30
    warm = replace(probe, problem=None)
    assert (state.is_active([warm]), state.end([warm], policy)) == (False, now + 21)


@pytest.mark.parametrize(
    ("other", "failures"),
    [
        (free_handle("probe", made=15), 2),
        (free_handle("peer", made=20), 2),
        (free_handle("younger", made=21), 3),
        (free_handle("from before", made=9), 3),
        (free_handle("starting", problem=STARTING, made=15), 3),
    ],
)
def test_a_failure_does_not_count_if_a_new_handle_has_outlasted_it(other, failures):
    state, failed = PoolBackoff(2, 10, 99, "new", ""), free_handle("h", problem=BROKEN, made=20)
    assert record_failures(state, [failed], [failed, other], "new", 30).failures == failures


@pytest.mark.parametrize(("end", "ready_by"), [(None, math.inf), (3700, 3580), (160, 130), (100, 101), (0, 101)])
def test_a_handle_has_until_shortly_before_its_end_to_be_ready(end, ready_by):
    ending = None if end is None else datetime.fromtimestamp(end, UTC)
    assert free_handle("h", made=100, end=ending).ready_by == ready_by


@pytest.mark.parametrize("stored", [None, "x", {}, {"failures": "2"}, {"failures": 2, "lastFailure": 7}])
def test_a_back_off_that_was_written_by_hand_counts_as_none(stored):
    assert PoolBackoff.read(stored) is None
