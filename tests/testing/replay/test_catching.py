"""Fault replay as an operator's author meets it, mostly on operators that are wrong on purpose."""

import os
from pathlib import Path

import psutil
import pytest

import tidewheel as tw
from tests.support.crds import loose_crd, manifest
from tidewheel.testing import NotRepeatable, ReplayFailed

GADGET = "replay.example.com/v1/Gadget"
OPERATORS = Path(__file__).parent / "operators"


@pytest.fixture
def replay(tw_replay):
    os.environ.pop("TIDEWHEEL_FAULTS", None)
    before = set(psutil.Process().children(recursive=True))

    def replay(scenario, name, **options):
        return tw_replay(scenario, OPERATORS / f"{name}.py", crds=[loose_crd("Gadget", "gadgets")], **options)

    yield replay
    assert set(psutil.Process().children(recursive=True)) <= before


def one_gadget(client):
    client.create(manifest(GADGET, "g", size=1))


def test_children_with_random_names_are_made_twice(replay):
    def come_and_go(client):
        one_gadget(client)
        client.delete(GADGET, "g")

    with pytest.raises(ReplayFailed) as caught:
        replay(come_and_go, "random_names", faults=["crash", "lost-reply:create"])
    report, text = caught.value.report, str(caught.value)
    assert report.failed == ("crash:create:configmaps/part-~1:1", "lost-reply:create:configmaps/part-~1:1")
    assert report.passed == ("crash:status:gadgets/g:1",)
    assert "The operator created 2 of kind ConfigMap, and in the clean run 1\n  ConfigMap part-~ is extra" in text
    assert "Killed by the replay" in text
    assert "TIDEWHEEL_FAULTS='crash:create:configmaps/part-~1:1' pytest " in text
    assert "test_catching.py::test_children_with_random_names_are_made_twice" in text


def test_an_operator_that_needs_every_event_is_caught(replay):
    def resized_twice(client):
        one_gadget(client)
        client.patch(GADGET, "g", {"spec": {"size": 2}})
        client.patch(GADGET, "g", {"spec": {"size": 3}})

    with pytest.raises(ReplayFailed, match=r"Gadget.status.sizes.0: 3, and in the clean run 1"):
        replay(resized_twice, "every_event", faults=["missed:added"])


def test_the_variable_replays_one_fault(replay):
    os.environ["TIDEWHEEL_FAULTS"] = "crash:status:gadgets/g:1"
    with pytest.raises(ReplayFailed, match="ConfigMap part is missing") as caught:
        replay(one_gadget, "done_too_soon", faults=["429"], sample=5)
    assert (caught.value.report.failed, caught.value.report.passed) == (("crash:status:gadgets/g:1",), ())


def test_clean_runs_that_differ_blame_no_fault(replay):
    with pytest.raises(NotRepeatable, match=r"Two runs without a fault differ(?s:.*)Gadget.status.process"):
        replay(one_gadget, "registrar", env={"HOME_NAMESPACE": "{namespace}"})


def test_runs_that_share_an_object_take_turns_and_leave_nothing(replay, tw_client):
    report = replay(
        one_gadget,
        "registrar",
        env={"HOME_NAMESPACE": "{namespace}"},
        ignore=["Gadget.status.process"],
        faults=["*:create", "!silent", "!429", "!lost-reply", "!504"],
    )
    assert report.passed == tuple(f"{kind}:create:clusterroles/replay-registrar:1" for kind in ("crash", "500", "410"))
    assert not tw_client.exists("rbac.authorization.k8s.io/v1/ClusterRole", "replay-registrar")


def test_a_fault_that_never_strikes_is_not_a_pass(replay):
    with pytest.raises(tw.TidewheelError, match="crash:delete:gadgets/g:1 never struck"):
        replay(one_gadget, "every_event", faults=["crash:delete:gadgets/g:1"])


def test_mistakes_in_the_call_are_explained(replay, tw_replay):
    with pytest.raises(tw.TidewheelError, match="'crush' names no kind of fault"):
        replay(one_gadget, "every_event", faults=["crush"])
    with pytest.raises(tw.TidewheelError, match="Name the operator"):
        tw_replay(one_gadget)
    with pytest.raises(tw.TidewheelError, match="Leave --leader-elect out"):
        replay(one_gadget, "every_event", args=["--leader-elect=e"])
    with pytest.raises(TypeError, match="scenario"):
        tw_replay("handlers", one_gadget)
    with pytest.raises(tw.TidewheelError, match=r"cannot be loaded(?s:.*)absent.py' does not exist"):
        replay(one_gadget, "absent")
