"""Event handlers, selectors, Kubernetes Events and the command line's variables."""

import json
import time
from collections import defaultdict

from tests.support.kinds import CRDS
from tests.support.stored import FINALIZER


def test_event_handlers_alone(compare):
    source = """
    @kopf.on.event(*W, param=1)
    def heard(event, **kwargs):
        note("heard", kwargs, event=event)
        kwargs["logger"].info("said: %s", kwargs["type"])

    @kopf.on.event(*W, field="spec.answer", value=True)
    async def answers(status, patch, **_):
        if "answers" not in status.get("by", ""):
            patch.status["by"] = "answers"
            return {"ok": 1}

    spy(kopf.on.event, "next", field="spec.answer", when=lambda status, **_: not status)
    spy(kopf.on.event, "arbitrary", ValueError("boom"), **case("errors"))
    spy(kopf.on.event, "temporary", again(), **case("errors"))
    spy(kopf.on.event, "permanent", kopf.PermanentError("no"), **case("errors"))
    spy(kopf.on.event, "absent", field="spec.x", value=kopf.ABSENT, **case("errors"))

    @kopf.index(*W)
    def names(name, **_):
        return name

    @kopf.on.event(*W, **case("last"))
    def indexed(name, names, **_):
        tell("indexed", name, names=sorted(names[None]))
    """

    def steps(side):
        side.create("listed", {"x": 1})
        side.create("held", {}, finalizers=[FINALIZER, "example.com/other"])
        side.start(pokes=False)
        side.wait_for("heard", "listed")
        side.widgets.patch("listed", {"spec": {"answer": True}})
        side.wait_for("heard", "listed", 3)
        side.keep("listed", side.widgets.get("listed"))
        side.widgets.delete("listed")
        side.wait_for("heard", "listed", 4)
        side.create("errors", {}, "errors")
        side.wait(lambda: "Handler 'absent/spec.x' succeeded." in side.log())
        side.wait_for("heard", "held", 2)
        side.keep("held", side.widgets.get("held"))
        side.create("last", {}, "last")
        side.wait(lambda: "Handler 'indexed' succeeded." in side.log())

    side = compare(source, steps)
    assert [call["type"] for call in side.calls("heard", "listed")] == [None, "MODIFIED", "MODIFIED", "DELETED"]
    assert side.called("errors") == ["heard", "arbitrary", "temporary", "permanent", "absent"]
    assert side.widgets.get("held")["metadata"]["finalizers"] == ["example.com/other"]
    assert side.calls("indexed")[0]["names"] == ["errors", "held", "last"]


def test_event_handlers_see_the_operators_own_writes(compare):
    source = """
    spy(kopf.on.event, "heard")
    spy(kopf.on.create, "first")
    spy(kopf.on.create, "second")
    spy(kopf.on.update, "updated")
    """

    def steps(side):
        side.create("w", {"x": 1})
        side.start(pokes=False)
        side.wait_for("heard", "w", 3)
        side.widgets.patch("w", {"spec": {"x": 2}})
        side.wait_for("heard", "w", 5)
        side.widgets.delete("w")
        side.wait_for("heard", "w", 6)

    side = compare(source, steps, logs=False)
    assert side.called("w")[:7] == ["heard", "first", "heard", "second", "heard", "heard", "updated"]


def test_selectors(compare, make_kind, builtin):
    widgets = make_kind(versions=("v1", "v2beta1"), shortNames=["wdg"], categories=["toys"])
    gadgets = make_kind(kind="Gadget", group=widgets.group, categories=["toys"])
    rivals = make_kind(kind="Gadget")
    maps = make_kind(kind="ConfigMap")
    source = """
    G = W[0]
    SELECTORS = {
        "triple": ((G, "v1", "widgets"), {}),
        "slash": ((f"{G}/v2beta1", "widgets"), {}),
        "pair": ((G, "Widget"), {}),
        "dotted-version": ((f"widgets.v2beta1.{G}",), {}),
        "dotted": ((f"widget.{G}",), {}),
        "short": (("wdg",), {}),
        "wrong-case": ((G, "WIDGETS"), {}),
        "kind": ((), dict(group=G, kind="Widget")),
        "plural": ((), dict(group=G, version="v2beta1", plural="widgets")),
        "singular": ((), dict(group=G, singular="gadget")),
        "shortcut": ((), dict(shortcut="wdg")),
        "category": ((), dict(category="toys")),
        "everything": ((G, kopf.EVERYTHING), {}),
        "everything-of-version": ((G, "v2beta1", kopf.EVERYTHING), {}),
        "callable": ((lambda resource: resource.group == G and resource.plural == "widgets",), {}),
        "no-events": ((lambda resource: resource.plural == "events",), {}),
        "core": (("v1", "secrets"), {}),
        "core-wins": (("configmaps",), {}),
        "late": ((G, "latecomers"), {}),
    }

    def heard(param, resource, name, type, **_):
        facts = {key: getattr(resource, key) for key in ("kind", "singular", "namespaced", "preferred")}
        for key in ("shortcuts", "categories", "subresources", "verbs"):
            facts[key] = sorted(getattr(resource, key))
        tell(param, name, f"{param} {resource}", resource=repr(resource), **facts)

    for title, (args, keywords) in SELECTORS.items():
        kopf.on.event(*args, id=title, param=title, **case("mine"), **keywords)(heard)
    kopf.on.event(*W, id="last", param="last", **case("mine"))(heard)
    """
    late = []

    def nudge(side):
        """Kopf reads discovery only when a CRD changes, and discovery may lag behind the last change."""
        patch = {"metadata": {"labels": {"second": str(int(time.monotonic()))}}}
        return side.runtime != "kopf" or widgets.api.patch(f"{CRDS}/latecomers.{widgets.group}", patch)

    def steps(side):
        kinds = [widgets, gadgets, rivals, maps, builtin("configmaps"), builtin("secrets")]
        for kind in kinds:
            kind.within(side.namespace).create("x", labels={"case": "mine"})
        involved = {"involvedObject": {"namespace": side.namespace}}
        builtin("events").within(side.namespace).create("x", labels={"case": "mine"}, **involved)
        side.start(pokes=False)
        for call, count in {
            "last": 1,
            "callable": 2,
            "category": 2,
            "everything": 2,
            "core": 1,
            "core-wins": 1,
        }.items():
            side.wait_for(call, count=count)
        if side.runtime == "kopf":
            late.append(make_kind(kind="Latecomer", group=widgets.group))
        side.wait(lambda: late)[0].within(side.namespace).create("x", labels={"case": "mine"})
        side.wait(lambda: nudge(side) and side.calls("late"))

    side = compare(source, steps, kind=widgets, logs=False)
    served = defaultdict(set)
    for call in side.calls():
        served[call.name].add(call["resource"].removesuffix(f".{widgets.group}"))
    assert served["category"] == {"widgets.v1", "gadgets.v1"}
    assert served["callable"] == {"widgets.v1", "widgets.v2beta1"}
    assert served["core-wins"] == {"configmaps.v1"}
    assert served.keys().isdisjoint({"wrong-case", "no-events"})


def test_a_name_that_two_groups_have_is_not_served(compare, make_kind):
    widgets, gadgets, rivals = make_kind(), make_kind(kind="Gadget"), make_kind(kind="Gadget")
    source = """
    kopf.on.event("gadgets", id="clash")(scripted("clash"))
    spy(kopf.on.create, "created")
    """

    def steps(side):
        for kind in (gadgets, rivals, widgets):
            kind.within(side.namespace).create("x")
        side.start()
        side.settle("x")
        assert any("WARNING" in line and "gadgets" in line for line in side.log().splitlines())

    assert compare(source, steps, kind=widgets).called("x") == ["created"]


def test_kubernetes_events(compare, builtin):
    source = """
    import logging

    @kopf.on.startup()
    def configure(settings, **_):
        settings.posting.loggers = True
        settings.posting.reporting_component = "component"
        settings.posting.event_name_prefix = "prefix-"

    @kopf.on.create(*W)
    def posts(body, logger, name, **_):
        tell("posts", name)
        kopf.event(body, type="Custom", reason="Plain", message="text")
        kopf.info([body], reason="Long", message="a" * 1000 + "z" * 1000)
        kopf.warn(body, reason="Wordless")
        try:
            raise KeyError("key")
        except KeyError:
            kopf.exception(body)
            kopf.exception(body, reason="Mine", message="It broke:")
        kopf.exception(body, exc=ValueError("given"))
        kopf.exception(body, message="no exception")
        for level in (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL):
            logger.log(level, "said: %s", level)
    """

    def steps(side):
        events = builtin("events").within(side.namespace)
        side.create("w", {})
        side.start()
        side.settle("w")
        posted = side.wait(lambda: len(found := events.list()) >= 13 and found)
        for event in sorted(posted, key=lambda event: (event["reason"], event.get("message", ""))):
            event["metadata"] = event["metadata"]["name"].startswith("prefix-")
            event.pop("count", None)
            side.keep("event", event)

    side = compare(source, steps)
    reasons = {event["reason"] for title, event in side.kept if title == "event"}
    assert {"Plain", "Long", "KeyError", "Logging"} <= reasons


def test_variables_stand_for_flags(compare, make_namespace):
    source = """
    import sys

    @kopf.on.startup()
    def show(settings, **_):
        names = ("name", "priority", "mandatory", "standalone", "clusterwide")
        peering = {name: getattr(settings.peering, name) for name in names}
        tell("settings", peering=peering, module="filecmp" in sys.modules)
        settings.peering.mandatory = False

    spy(kopf.on.create, "created")
    """

    def steps(side):
        side.create("w", {})
        side.widgets.within(make_namespace(f"{side.namespace}-no")).create("excluded", {})
        variables = {
            "NAMESPACE": f"{side.namespace}*,!*-no",
            "MODULES": "sched filecmp",
            "STANDALONE": "true",
            "PRIORITY": "7",
            "PEERING": "mine",
            "LOG_FORMAT": "json",
            "LOG_REFKEY": "ref",
            "VERBOSE": "1",
        }
        side.start(scoped=False, env={f"KOPF_RUN_{name}": value for name, value in variables.items()})
        side.settle("w")
        lines = [json.loads(line) for line in side.log().splitlines() if line.startswith("{")]
        side.keep("log", [line for line in lines if line["message"].startswith("Handler 'created'")])

    side = compare(source, steps)
    assert side.calls("settings")[0]["peering"]["priority"] == 7
    assert side.calls("settings")[0]["module"]
    assert side.called("excluded") == []
    assert [line["ref"]["name"] for line in side.kept[-1][1]] == ["w", "w"]
