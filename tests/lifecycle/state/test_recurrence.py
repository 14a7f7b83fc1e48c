"""Recurring actions and giving up, with a clock that the test sets and two replicas whose caches lag."""

import random
from contextlib import suppress
from datetime import timedelta

import pytest

from tests.lifecycle.state.simulation import KINDS, SETTINGS, Conflict, Replica, Server
from tests.support.seeds import seeds
from tidewheel.lifecycle.names import CALLBACK
from tidewheel.lifecycle.resources import Action, AnarchyRun, Governor, Subject
from tidewheel.lifecycle.state import attempts
from tidewheel.lifecycle.state.builders import new_action, new_run
from tidewheel.lifecycle.state.steps import Delete, edit, relabel

CALLED_BACK = {"finishOnSuccessfulRun": False, "callbackHandlers": {"news": {}}}
ACTIONS = {"start": {}, "stop": {}, "limited": {"maxAttempts": 2}, "slow": {**CALLED_BACK, "callbackTimeout": "1h"}}


class World:
    """It begins at midnight UTC on Tuesday, 1 January 2030."""

    def __init__(self, events=None, **spec):
        self.server = Server()
        self.governor = self.server.add(Governor, "g", {"actions": ACTIONS, "subjectEventHandlers": events, **spec})
        self.server.add(Subject, "s", {"governor": "g"})
        self.replica, self.executed = Replica(self.server), []
        self.settle()

    @property
    def subject(self):
        return self.server.one(Subject)

    @property
    def reason(self):
        return next(each["reason"] for each in self.subject.status["conditions"] if each["type"] == "Ready")

    def __getitem__(self, name):
        return self.server.objects[Action][name]

    def add(self, name, action, **spec):
        self.server.add(Action, name, {"action": action, "subjectRef": {"name": "s"}, **spec})
        self.settle()

    def settle(self, **time):
        self.server.now += timedelta(**time)
        for _ in range(200):
            self.replica.catch_up()
            if not self.replica.step():
                return
        raise AssertionError("The operator never comes to rest.")

    def take(self):
        head = self.subject.queue and self.server.objects[AnarchyRun].get(self.subject.queue[0]["name"])
        if not head or head.state != "pending":
            return None
        attempt = {"attempt": str(self.server.version), "holder": "pod", "heartbeats": True, "lease": 20}
        run = self.server.write(attempts.assign(head, attempt, None, None, self.server.now))
        if run.action_ref:
            self.executed.append((self[run.action_name].action, self[run.action_name].spec.get("after")))
        return self.server.write(attempts.set_state(run, "pod"))

    def end(self, run, status="successful"):
        result = {"status": status, "statusMessage": "No."}
        self.server.write(attempts.set_state(self.server.write(attempts.report(run, result, self.server.now)), status))

    def play(self, status="successful", **time):
        self.settle(**time)
        self.end(self.take(), status)
        self.settle()

    def call_back(self, name):
        handler, origin = {"type": CALLBACK, "name": "news"}, f"callback:{self.server.version}"
        self.server.write(new_run(self.subject, self.governor, self[name], handler, origin=origin))


def test_missed_times_give_one_occurrence_each_in_the_order_of_the_schedules():
    world = World()
    world.add("mornings", "start", schedule="0 7 * * *", timeZone="Europe/Berlin")
    world.add("nights", "stop", schedule="0 19 * * *", timeZone="Europe/Berlin", vars={"a": 1})
    assert (world["mornings"].status["nextScheduleTime"], world.reason) == ("2030-01-01T06:00:00Z", "Idle")
    version = world.server.version
    world.settle(hours=5, minutes=59)
    assert world.server.version == version

    world.play(days=9, hours=3)
    world.play()
    assert world.executed == [("stop", "2030-01-09T18:00:00Z"), ("start", "2030-01-10T06:00:00Z")]
    assert world.take() is None
    assert world[world["nights"].last_occurrence["name"]].vars == {"a": 1}


def test_an_occurrence_waits_for_the_one_before_it_and_a_deletion_ends_the_series():
    world = World({"delete": {}})
    world.add("often", "stop", schedule="* * * * *")
    world.play("failed", minutes=1)
    for _ in range(3):
        world.play("failed", minutes=5)
    assert (len(world.server.all(Action)), world["often"].ready[0]) == (2, "Overdue")
    world.play(minutes=5)
    world.play()
    assert (world.executed[-1][1], world.take()) == ("2030-01-01T00:21:00Z", None)
    world.server.write(Delete(world.subject))
    world.play(minutes=5)
    assert (world.subject, world["often"].state) == (None, "canceled")


@pytest.mark.parametrize(
    ("spec", "reason", "words"),
    [
        ({"schedule": "61 * * * *"}, "InvalidSchedule", "is not a cron expression"),
        ({"timeZone": "Mars/Olympus"}, "InvalidSchedule", "is not a time zone"),
        ({"after": "soon"}, "InvalidTime", "spec.after"),
        ({"after": "9999-12-31T23:59:59Z"}, "InvalidTime", "spec.after"),
        ({"action": "nonesuch"}, "UndefinedAction", "no action 'nonesuch'"),
    ],
)
def test_a_bad_one_stalls_alone_and_makes_up_for_nothing_when_it_is_corrected(spec, reason, words):
    world, good = World(), {"action": "stop", "schedule": "@daily", "timeZone": None, "after": None}
    world.add("bad", **good | spec)
    world.add("other", "start")
    world.play(days=3, hours=1)
    assert (world["bad"].ready[0], world.reason) == (reason, "Idle")
    assert words in world["bad"].ready[1]
    world.server.write(edit(world["bad"], spec=good | {"after": "2030-01-06T00:00:00Z"}))
    world.settle()
    assert (world["bad"].status["nextScheduleTime"], world.take()) == ("2030-01-06T00:00:00Z", None)


def test_no_time_runs_twice_or_is_lost_among_replicas_that_lag_and_crash():
    for seed in seeds(4):
        pick, kept = random.Random(seed), {"after": "0s"}
        world = World(removeFinishedActions=kept, removeSuccessfulRuns=kept)
        world.add("hourly", "stop", schedule="@hourly")
        # The second is slow, so that it often writes what it decided long ago.
        replicas = [world.replica, Replica(world.server)]
        for _ in range(6):
            world.server.now += timedelta(hours=1)
            for _ in range(250):
                replica, move = pick.choices(replicas, (4, 1))[0], pick.random()
                with suppress(Conflict):
                    if move < 0.6:
                        replica.step()
                    elif move < 0.9:
                        replica.catch_up(pick.choice(list(KINDS.values())), pick.choice([1, None]))
                    elif move < 0.92:
                        replica.restart()
                    elif run := world.take():
                        world.end(run)
            world.settle()
            if run := world.take():
                world.end(run)
            world.settle()
        assert world.executed == [("stop", f"2030-01-01T0{hour}:00:00Z") for hour in range(1, 7)], seed
        assert [action.name for action in world.server.all(Action)] == ["hourly"]


def test_an_occurrence_that_a_paused_replica_makes_late_never_runs():
    world = World(removeFinishedActions={"after": "0s"})
    world.add("hourly", "stop", schedule="@hourly")
    world.server.now += timedelta(hours=1)
    paused = Replica(world.server)
    paused.step()
    world.play()
    assert [action.name for action in world.server.all(Action)] == ["hourly"]
    paused.step()
    assert len(world.server.all(Action)) == 2
    world.settle()
    assert ([action.name for action in world.server.all(Action)], world.take()) == (["hourly"], None)


def test_a_failure_is_not_hidden_by_another_actions_occurrence():
    world = World()
    world.add("hourly", "stop", schedule="@hourly")
    world.add("provision", "limited")
    world.play("failed")
    world.play("failed", seconds=1)
    assert world["provision"].ready == ("AttemptsExhausted", "It was given up after 2 attempts. No.")
    world.play("failed", hours=1)
    world.play(seconds=1)
    assert world.reason == "ActionFailed"
    world.add("again", "limited", maxAttempts=0)
    for status in ("failed", "failed", "failed", "successful"):
        world.play(status, minutes=1)
    assert world.reason == "Idle"


def test_an_action_is_not_given_up_while_its_handler_may_be_running():
    world = World()
    world.add("once", "start", maxAttempts=1)
    world.server.write(attempts.time_out(world.take(), world.server.now))
    world.settle()
    world.settle(seconds=19)
    assert world["once"].state == "run failed"
    world.settle(seconds=1)
    assert (world["once"].ready[0], world.take()) == ("AttemptsExhausted", None)


def test_each_callback_starts_the_wait_for_the_next_anew():
    world = World()
    world.add("job", "slow")
    world.play(hours=2)
    world.settle(minutes=59)
    world.call_back("job")
    world.play()
    world.settle(minutes=59)
    assert world["job"].ready[0] == "AwaitingCallback"
    world.settle(minutes=1)
    assert world["job"].ready == ("CallbackTimeout", "It was given up. No callback came within 1h.")
    assert (world["job"].state, world.reason) == ("failed", "ActionFailed")


@pytest.mark.parametrize(("action", "status"), [("limited", "failed"), ("slow", "successful")])
def test_an_action_of_a_deletion_is_never_given_up(action, status):
    world = World({"delete": {}})
    world.server.write(Delete(world.subject))
    world.settle()
    run, spec = world.take(), {"action": action, "callbackToken": "t"}
    destroy = world.server.write(new_action(world.subject, world.governor, spec, origin="x", for_deletion=True))
    world.end(run)
    for _ in range(4):
        world.play(status, hours=1)
    assert (world.executed, world[destroy.name].finished) == ([(action, None)] * 4, False)
    assert SETTINGS.subject_finalizer in world.subject.finalizers
    world.server.write(relabel(world[destroy.name], {SETTINGS.canceled_label: ""}))
    world.settle()
    assert world.subject is None
