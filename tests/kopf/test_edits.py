"""Edits made in the middle of a cycle reach the handlers that have already finished."""

import pytest

from tests.support import eventually
from tests.support.sources import operator_source
from tests.support.stored import progress, settled

UPDATES = operator_source("""
@kopf.on.update(*W)
def quick(old, new, **_):
    record("quick", old=old["spec"], new=new["spec"])

@kopf.on.field(*W, field="spec.colour")
def colour(new, reason, **_):
    if reason == "update":
        record("colour", new=new)

@kopf.on.update(*W)
def slow(**_):
    retry_until_open()
""")


def retrying(widgets, handler="slow"):
    return progress(widgets.get("w")).get(handler, {}).get("retries")


@pytest.mark.parametrize("final", [3, 1], ids=["edited", "reverted"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_finished_update_handler_sees_the_final_state(widgets, run_operator, gate, final, restart):
    operators = [run_operator(UPDATES)]
    widgets.create("w", {"size": 1})
    eventually(lambda: settled(widgets, "w"))
    widgets.patch("w", {"spec": {"size": 2}})
    eventually(lambda: retrying(widgets))
    if restart:
        operators[0].kill()
    widgets.patch("w", {"spec": {"size": final}})
    if restart:
        operators.append(run_operator(UPDATES))
    gate.open()
    eventually(lambda: settled(widgets, "w"))
    calls = [call for operator in operators for call in operator.calls("quick")]
    # What the handler saw before is stored only as a digest.
    before = 1 if restart else 2
    assert [(call["old"]["size"], call["new"]["size"]) for call in calls] == [(1, 2), (before, final)]


def test_a_field_handler_runs_again_only_for_its_field(widgets, run_operator, gate):
    operator = run_operator(UPDATES)
    widgets.create("w", {"size": 1, "colour": "red"})
    eventually(lambda: settled(widgets, "w"))
    for count, edit in enumerate([{"colour": "green"}, {"size": 2}, {"colour": "red"}], 1):
        widgets.patch("w", {"spec": edit})
        eventually(lambda count=count: len(operator.calls("quick")) == count and retrying(widgets))
    gate.open()
    eventually(lambda: settled(widgets, "w"))
    assert operator.calls("colour") == [{"new": "green"}, {"new": "red"}]


def test_a_finished_subhandler_sees_the_final_state(widgets, run_operator, gate):
    source = """
    @kopf.on.update(*W)
    def parent(**_):
        kopf.register(lambda spec, **_: record("quick", **spec), id="quick")
        kopf.register(lambda **_: retry_until_open(), id="slow")
    """
    operator = run_operator(operator_source(source))
    widgets.create("w", {"size": 1})
    eventually(lambda: settled(widgets, "w"))
    widgets.patch("w", {"spec": {"size": 2}})
    eventually(lambda: retrying(widgets, "parent.slow"))
    widgets.patch("w", {"spec": {"size": 3}})
    gate.open()
    eventually(lambda: settled(widgets, "w"))
    assert operator.calls() == [{"size": 2}, {"size": 3}]


@pytest.mark.parametrize("restart", [False, True])
def test_an_edit_during_creation_is_an_update_afterwards(widgets, run_operator, gate, restart):
    source = operator_source("""
    @kopf.on.create(*W)
    @kopf.on.update(*W)
    def quick(reason, spec, **_):
        record(reason, **spec)

    @kopf.on.create(*W)
    def slow(**_):
        retry_until_open()
    """)
    operators = [run_operator(source)]
    widgets.create("w", {"size": 1})
    eventually(lambda: retrying(widgets))
    if restart:
        operators[0].kill()
        operators.append(run_operator(source))
    widgets.patch("w", {"spec": {"size": 2}})
    attempts = retrying(widgets)
    eventually(lambda: retrying(widgets) > attempts + 1)
    gate.open()
    eventually(lambda: settled(widgets, "w"))
    calls = [(call.name, call["size"]) for operator in operators for call in operator.calls()]
    assert calls == [("create", 1), ("update", 2)]


def test_an_edit_during_resuming_reaches_a_handler_of_both(widgets, run_operator, gate):
    source = operator_source("""
    @kopf.on.resume(*W)
    @kopf.on.update(*W)
    def quick(spec, **_):
        record("quick", **spec)

    @kopf.on.resume(*W)
    def slow(**_):
        retry_until_open()
    """)
    widgets.create("w", {"size": 1}, annotations={"kopf.zalando.org/last-handled-configuration": '{"spec":{"size":1}}'})
    operator = run_operator(source)
    eventually(lambda: retrying(widgets))
    widgets.patch("w", {"spec": {"size": 2}})
    gate.open()
    eventually(lambda: settled(widgets, "w"))
    assert operator.calls() == [{"size": 1}, {"size": 2}]


@pytest.mark.parametrize("lost_replies", [False, True])
def test_a_handlers_own_patch_is_no_edit(widgets, run_operator, proxy, lost_replies):
    source = """
    @kopf.on.create(*W)
    @kopf.on.update(*W)
    def stamp(reason, patch, **_):
        record(reason)
        patch.metadata.annotations["stamp"] = str(time.time())

    @kopf.on.create(*W)
    @kopf.on.update(*W)
    def last(**_):
        pass
    """
    if lost_replies:
        proxy.lose_reply(method="PATCH", times=None)
    operator = run_operator(operator_source(source), kubeconfig=proxy.kubeconfig)
    widgets.create("w", {"size": 1})
    eventually(lambda: settled(widgets, "w"))
    widgets.patch("w", {"spec": {"size": 2}})
    eventually(lambda: settled(widgets, "w"))
    assert operator.stop() == 0
    assert [call.name for call in operator.calls()] == ["create", "update"]


def test_a_function_that_has_created_still_deletes(widgets, run_operator, gate):
    source = """
    @kopf.on.create(*W)
    @kopf.on.delete(*W)
    def both(reason, **_):
        record(reason)

    @kopf.on.create(*W)
    def slow(**_):
        retry_until_open()
    """
    operator = run_operator(operator_source(source))
    widgets.create("w", {})
    eventually(lambda: retrying(widgets))
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert [call.name for call in operator.calls()] == ["create", "delete"]


@pytest.mark.parametrize("path", ["/status$", "/w$"])
def test_an_edit_between_the_writes_that_end_a_cycle_is_an_update(widgets, run_operator, proxy, path):
    source = """
    @kopf.on.create(*W)
    @kopf.on.update(*W)
    def handle(reason, spec, **_):
        record(reason, **spec)
        return spec["size"]
    """
    operator = run_operator(operator_source(source), kubeconfig=proxy.kubeconfig)
    with proxy.hold_request(method="PATCH", path=path) as rule:
        widgets.create("w", {"size": 1})
        rule.wait()
        widgets.patch("w", {"spec": {"size": 2}})
    eventually(lambda: settled(widgets, "w"))
    assert [(call.name, call["size"]) for call in operator.calls()] == [("create", 1), ("update", 2)]


def test_steps_that_an_unfinished_creation_took_are_taken_again_for_the_deletion(widgets, run_operator, gate):
    source = """
    @kopf.on.create(*W)
    @kopf.on.delete(*W, retries=3)
    def both(reason, **_):
        kopf.register(lambda **_: record(reason), id="quick")
        kopf.register(lambda **_: reason == "create" and retry_until_open() or None, id="slow")
    """
    operator = run_operator(operator_source(source))
    widgets.create("w", {})
    eventually(lambda: (retrying(widgets, "both") or 0) > 3)
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert [call.name for call in operator.calls()] == ["create", "delete"]
