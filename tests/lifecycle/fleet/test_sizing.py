from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.clock import NOON
from tidewheel.lifecycle.fleet._members import Limits, Member, Policy
from tidewheel.lifecycle.fleet._sizing import Notes, Situation, plan
from tidewheel.lifecycle.fleet._status import BackOff, readiness

SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)

IDLE = {}
BUSY = {"busy": True}
STARTING = {"unready_since": NOON - SECOND, "alive": False}
SLOW = {"unready_since": NOON - 3 * MINUTE, "alive": False}
UNPULLABLE = {**STARTING, "problem": "ImagePullBackOff"}
RETIRING = {"retiring": True}


def members(*pods):
    return [Member(f"p{number}", **{"template": "t", **pod}) for number, pod in enumerate(pods)]


def decide(policy, pods, now=NOON, **situation):
    return plan(policy, Situation(members=members(*pods), **{"template": "t", **situation}), now)


@pytest.mark.parametrize(
    ("policy", "pods", "pending", "added"),
    [
        (Policy(), [], 0, 1),
        (Policy(least=8), [IDLE], 0, 7),
        (Policy(least=8, most=3), [], 0, 3),
        (Policy(least=500), [], 0, 20),
        (Policy(least=0), [], 0, 0),
        (Policy(least=0), [], 1, 1),
        (Policy(least=0, threshold=20), [], 1, 1),
        (Policy(least=0, threshold=20), [UNPULLABLE], 1, 1),
        (Policy(), [IDLE], 1, 0),
        (Policy(), [BUSY], 3, 3),
        (Policy(), [BUSY, IDLE, STARTING], 3, 1),
        (Policy(), [SLOW], 1, 1),
        (Policy(), [UNPULLABLE], 1, 1),
        (Policy(), [UNPULLABLE], 0, 0),
        (Policy(), [UNPULLABLE] * 5, 1000, 0),
        (Policy(), [BUSY], 1000, 5),
        (Policy(), [BUSY] * 12, 1000, 12),
        (Policy(most=3), [BUSY], 1000, 2),
        (Policy(threshold=3), [BUSY, IDLE], 4, 0),
        (Policy(threshold=3), [BUSY, IDLE], 6, 2),
        (Policy(), [RETIRING], 0, 1),
        (Policy(most=1), [RETIRING], 0, 0),
        (Policy(most=1), [{"ended": True}], 0, 1),
        (Policy(), [{"own": False, "template": None}], 0, 0),
    ],
)
def test_how_many_pods_are_added(policy, pods, pending, added):
    assert decide(policy, pods, pending=pending).add == added


def test_the_delay_holds_back_growth_but_not_the_minimum_or_the_first_pod():
    policy, recently = Policy(up_delay=5 * MINUTE), {"pending": 3, "last_addition": NOON - MINUTE}
    held = decide(policy, [BUSY], **recently)
    assert (held.add, held.again) == (0, NOON + 4 * MINUTE + SECOND)
    assert decide(policy, [BUSY], held.again, **recently).add == 3
    assert decide(replace(policy, least=2), [BUSY], **recently).add == 1
    assert decide(replace(policy, least=0), [], **recently).add == 1


def test_nothing_is_added_during_a_pause():
    paused = decide(Policy(), [], paused_until=NOON + MINUTE)
    assert (paused.add, paused.again) == (0, NOON + MINUTE)


def test_pods_are_kept_while_none_can_be_made():
    kept = decide(Policy(least=2), [{"template": "old"}], template=None)
    assert (kept.add, kept.retire) == (0, {})


@pytest.mark.parametrize(
    ("limits", "pod", "retires"),
    [
        (Limits(), {"runs": 10**6, "failures": 10**6}, False),
        (Limits(runs=3), {"runs": 3}, False),
        (Limits(runs=3), {"runs": 4}, True),
        (Limits(failures=2), {"failures": 1}, False),
        (Limits(failures=2), {"failures": 2, "own": False}, True),
        (Limits(), {"template": "old", "busy": True}, True),
        (Limits(), {"template": None}, True),
        (Limits(), {"template": None, "own": False}, False),
        (Limits(), {"unready_since": NOON - 10 * MINUTE}, True),
        (Limits(), {"unready_since": NOON - 10 * MINUTE, "busy": True}, False),
    ],
)
def test_which_pods_retire(limits, pod, retires):
    decided = decide(Policy(limits=limits), [pod])
    assert (list(decided.retire), decided.add, decided.delete) == (["p0"] * retires, int(retires), ())


@pytest.mark.parametrize(
    ("pod", "labelled", "deleted"),
    [
        (RETIRING, SECOND, False),
        (RETIRING, MINUTE, True),
        (RETIRING | BUSY, 1000 * MINUTE, False),
        (RETIRING | STARTING, SECOND, True),
        (RETIRING | STARTING | BUSY, SECOND, False),
        ({"ended": True}, SECOND, True),
        ({"ended": True, "own": False}, SECOND, False),
    ],
)
def test_a_pod_is_deleted_only_once_it_can_get_no_run(pod, labelled, deleted):
    assert decide(Policy(), [pod], notes=Notes(retiring={"p0": NOON - labelled})).delete == ("p0",) * deleted


def test_the_pool_shrinks_to_the_most_that_was_needed_during_the_delay():
    first = decide(Policy(), [BUSY, IDLE, IDLE, UNPULLABLE])
    assert (first.retire, first.add) == ({}, 0)
    second = decide(Policy(), [IDLE, BUSY, BUSY, UNPULLABLE], NOON + MINUTE, notes=first.notes)
    third = decide(Policy(), [IDLE, IDLE, IDLE, UNPULLABLE], NOON + 2 * MINUTE, notes=second.notes)
    assert third.again == NOON + 5 * MINUTE
    fourth = decide(Policy(), [BUSY, IDLE, IDLE, UNPULLABLE], third.again, notes=third.notes)
    assert (set(fourth.retire), fourth.again) == ({"p3", "p1"}, NOON + 7 * MINUTE)


def test_stuck_pods_are_not_churned_while_runs_wait():
    decided = decide(Policy(down_delay=timedelta()), [UNPULLABLE] * 5, pending=1)
    assert (decided.retire, decided.add) == ({}, 0)


def test_a_lowered_maximum_retires_the_idle_first():
    assert set(decide(Policy(most=1), [BUSY, IDLE, BUSY]).retire) == {"p0", "p1"}


def test_a_settled_pool_sets_no_timer():
    decided = decide(Policy(least=2), [IDLE, BUSY])
    assert (decided.add, decided.retire, decided.delete, decided.again) == (0, {}, (), None)


def test_the_back_off_doubles_and_is_forgiven():
    last, now, waits = None, NOON, []
    for _ in range(11):
        last = BackOff.after(last, "t", "It ended.", now)
        assert BackOff.after(last, "t", "It ended.", now) == last
        waits.append((last.until - now).seconds - 1)
        now = last.until
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert BackOff.after(last, "t", "It ended.", now + 10 * MINUTE).failures == 1
    assert BackOff.stored({"backOff": last.body()}, "t") == last
    assert BackOff.stored({"backOff": last.body()}, "another") is None
    assert BackOff.stored({"backOff": last.body() | {"until": 7}}, "t") is None


@pytest.mark.parametrize(
    ("least", "pods", "ready"),
    [(0, [], True), (1, [STARTING], False), (1, [RETIRING], False), (1, [BUSY, SLOW], True), (0, [UNPULLABLE], False)],
)
def test_readiness(least, pods, ready):
    assert readiness(Policy(least=least), members(*pods), None, NOON).status is ready
