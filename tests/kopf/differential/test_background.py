"""Daemons, timers and indexes. They race with writes to their object, so each has a lane and records few facts."""

import json

from tests.support.stored import ESSENCE, FINALIZER


def finalizers(side, name):
    return side.widgets.get(name)["metadata"].get("finalizers", [])


def test_daemons(compare):
    source = """
    import asyncio, time

    def say(call, given, **facts):
        tell(call, given["name"], "daemon", **facts)

    def flags(stopped):
        return sorted(flag.name for flag in kopf.DaemonStoppingReason if stopped.reason and flag in stopped.reason)

    def cause(stopped):
        # Whether a later stage has begun by the time that a daemon wakes depends on timing.
        return [flag for flag in flags(stopped) if not flag.startswith("DAEMON_")]

    @kopf.daemon(*W, param=1, cancellation_polling=0.2, **case("sync"))
    def threaded(**kwargs):
        stopped, spec = kwargs["stopped"], kwargs["spec"]
        waited = stopped.wait(0.01)
        say("began", kwargs, kwargs=sorted(kwargs), set=[bool(stopped), stopped.is_set(), bool(waited), stopped.reason])
        while spec["x"] == 1 and not stopped:
            stopped.wait(0.02)
        say("saw", kwargs, x=[spec["x"], kwargs["body"]["spec"]["x"]])
        say("ended", kwargs, waited=bool(stopped.wait()), cause=cause(stopped))

    @kopf.daemon(*W, initial_delay=0.05, cancellation_polling=0.2, **case("async"))
    async def polite(stopped, **kwargs):
        say("began", kwargs, waited=bool(await stopped.wait(0.01)))
        say("ended", kwargs, waited=bool(await stopped.wait()), cause=cause(stopped))

    @kopf.daemon(*W, cancellation_backoff=0.3, cancellation_timeout=60, **case("cancelled"))
    @kopf.daemon(*W, cancellation_timeout=60, **case("at-once"))
    @kopf.daemon(*W, cancellation_timeout=1, **case("abandoned"))
    async def deaf(stopped, **kwargs):
        say("began", kwargs)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            say("cancelled", kwargs, flags=[flag for flag in flags(stopped) if flag != "DAEMON_SIGNALLED"])
            if kwargs["name"] != "abandoned":
                raise
        while not is_open("abandoned"):
            await asyncio.sleep(0.02)
        say("ended", kwargs, abandoned="DAEMON_ABANDONED" in flags(stopped))

    @kopf.daemon(*W, cancellation_backoff=0.05, cancellation_polling=0.2, **case("awaited"))
    async def slow(stopped, **kwargs):
        say("began", kwargs)
        while not is_open("awaited"):
            await asyncio.sleep(0.02)
        say("ended", kwargs, cancelled="DAEMON_CANCELLED" in flags(stopped))

    @kopf.on.delete(*W, **case("awaited"))
    def deleted(name, **_):
        if not is_open("awaited") and not told:
            told.append(tell("deleted", name))
    told = []

    @kopf.daemon(*W, backoff=0.05, **case("returns"))
    @kopf.daemon(*W, retries=2, backoff=0.05, **case("fails"))
    def brief(retry, patch, **kwargs):
        say("attempt", kwargs, retry=retry, patch=patch)
        patch.status[f"attempt{retry}"] = True
        return play([again(), ValueError("boom"), {"done": True}], {"retry": retry})
    """
    lasting = ["sync", "async", "cancelled", "at-once", "abandoned", "awaited"]

    def steps(side):
        for name in [*lasting, "returns", "fails"]:
            side.create(name, {"x": 1}, name)
        side.create("exit", {}, "async")
        side.start()
        for name in [*lasting, "exit"]:
            side.wait_for("began", name)
            side.settle(name)
        side.edit("sync", {"spec": {"x": 2}})
        side.wait_for("saw", "sync")

        side.widgets.patch("async", {"metadata": {"labels": {"case": None}}})
        side.wait_for("ended", "async")
        side.wait(lambda: not finalizers(side, "async"))
        side.label("async", case="async")
        side.wait_for("began", "async", 2)

        for name, last in (("returns", "brief"), ("fails", "attempt1")):
            side.wait(lambda name=name, last=last: last in side.widgets.get(name).get("status", {}))
            # The finalizer goes with the first event after the daemon's end.
            side.wait(lambda name=name: side.poke(name) and not finalizers(side, name))
            side.edit(name, {"spec": {"x": 2}})

        for name in lasting:
            side.widgets.delete(name)
        side.wait_for("deleted", "awaited")
        for name in lasting[:-1]:
            side.settle(name)
        assert finalizers(side, "awaited") == [FINALIZER]
        side.open("awaited")
        side.open("abandoned")
        side.settle("awaited")
        side.wait_for("ended", "abandoned")
        side.stop()

    side = compare(source, steps, logs=False)
    assert [call["cause"] for call in side.calls("ended", "async")] == [["FILTERS_MISMATCH"], ["RESOURCE_DELETED"]]
    assert side.calls("ended", "exit")[0]["cause"] == ["OPERATOR_EXITING"]
    assert side.called("abandoned") == ["began", "cancelled", "ended"]
    assert not side.calls("ended", "awaited")[0]["cancelled"]
    assert (len(side.calls(name="returns")), len(side.calls(name="fails"))) == (3, 2)
    assert finalizers(side, "returns") == []


def test_timers(compare):
    source = """
    def ticker(*script):
        def tick(name, memo, retry, patch, **kwargs):
            memo.count = count = memo.get("count", 0) + 1
            if count <= len(script):
                tell("tick", name, "timer", retry=retry, kwargs=sorted(kwargs), patch=patch, x=kwargs["spec"]["x"])
                patch.status["count"] = count
                return play([script[count - 1]], {"retry": 0})
        return tick

    def timer(name, *script, **options):
        kopf.timer(*W, id=name, **case(name), **options)(ticker(*script))

    boom = ValueError("boom")
    timer("interval", 1, {"a": 1}, {"b": 2}, interval=0.1)
    timer("sharp", 1, 2, 3, interval=0.1, sharp=True, initial_delay=lambda spec, **_: spec["x"] / 20)
    timer("permanent", again(), kopf.PermanentError("no"), 1, 2, interval=0.1)
    timer("limited", boom, boom, boom, 1, interval=0.1, backoff=0.05, retries=2)
    timer("errors", again(), boom, 1, interval=3600, backoff=0.05)
    timer("once", 1, 2)
    timer("idle", 1, 2, 3, idle=1.5)
    # With no essence stored, Kopf takes every event for an edit, the timer's own writes included.
    kopf.on.update(*W, id="stores", **case("idle"))(lambda **_: None)
    timer("field", 1, interval=3600, field="spec.x", value=2)
    timer("delayed", 1, interval=0.1, initial_delay=3600)
    timer("restless", 1, interval=0.1, idle=3600)
    """
    counts = {"interval": 3, "sharp": 3, "permanent": 4, "limited": 4, "errors": 3, "once": 1, "idle": 1}

    def steps(side):
        def reach(name, count):
            side.wait(lambda: side.widgets.get(name).get("status", {}).get("count") == count)

        for name in [*counts, "field", "delayed", "restless"]:
            handled = {ESSENCE: json.dumps({"spec": {"x": 1}, "metadata": {"labels": {"case": name}}})}
            side.create(name, {"x": 1}, name, annotations=handled if name == "idle" else None)
        side.start()
        for name, count in counts.items():
            reach(name, count)
        for name in ("field", "delayed", "restless"):
            side.settle(name)
        for name, count in (("idle", 2), ("field", 1), ("once", 1)):
            side.widgets.patch(name, {"spec": {"x": 2}})
            reach(name, count)
        for name in [*counts, "field"]:
            side.settle(name)
        side.delete("delayed")

    side = compare(source, steps, logs=False)
    assert [call["retry"] for call in side.calls(name="permanent")] == [0, 1, 0, 0]
    assert side.widgets.get("interval")["status"]["interval"] == {"a": 1, "b": 2}
    assert "field/spec.x" in side.widgets.get("field")["status"]
    assert side.called("restless") == []
    assert finalizers(side, "restless") == [FINALIZER]


def test_indexes(compare):
    source = """
    ERRORS = {"boom": ValueError("boom"), "later": again(delay=3600), "never": kopf.PermanentError("no")}
    arguments = set()

    def give(spec, patch, **kwargs):
        arguments.update(kwargs)
        patch.status["discarded"] = True
        return play([ERRORS.get(str(spec.get("give")), spec.get("give"))], kwargs)

    kopf.index(*W, id="lenient", **case("indexed"))(give)
    kopf.index(*W, id="strict", errors=kopf.ErrorsMode.PERMANENT, **case("indexed"))(give)

    @kopf.index(*W, field="spec.give")
    async def uid(name, **_):
        return {("all", 1): name}

    @kopf.on.startup()
    def early(lenient, **kwargs):
        tell("startup", size=len(lenient), kwargs=sorted(kwargs))

    @kopf.on.create(*W, **case("reader"))
    @kopf.on.update(*W, when=lambda lenient, **_: isinstance(lenient, kopf.Index), **case("reader"))
    def read(name, lenient, strict, uid, **_):
        shown = [{repr(key): sorted(map(repr, index[key])) for key in index} for index in (lenient, strict, uid)]
        store = uid["all", 1]
        facts = [isinstance(store, kopf.Store), "a" in store, len(store), bool(store), lenient.get("absent")]
        tell("read", name, indexes=shown, facts=facts, arguments=sorted(arguments), mutable=hasattr(uid, "pop"))
    """

    def steps(side):
        def read(number):
            side.edit("0-reader", {"spec": {"number": number}})

        side.create("0-reader", {}, "reader")
        for name in "abcdefg":
            side.create(name, {"give": {"shared": name, name: [1]}}, "indexed")
        side.create("h", {"give": "plain"}, "indexed")
        side.start()
        side.settle("0-reader")
        for name, give in {"a": None, "b": "boom", "c": "later", "d": "never", "e": {"e": None, "x": 0}}.items():
            side.edit(name, {"spec": {"give": give}})
        side.label("f", case=None)
        read(1)
        for name in "abcd":
            side.edit(name, {"spec": {"give": 0}})
        side.edit("e", {"spec": {"give": {"shared": None, "x": None}}})
        side.label("f", case="indexed")
        read(2)

    side = compare(source, steps, logs=False)
    first, second, _ = (call["indexes"] for call in side.calls("read"))
    assert len(first[0]["'shared'"]) == 7
    assert second[0]["'shared'"] == ["'a'", "'b'", "'e'", "'g'"]
    assert second[1]["'shared'"] == ["'a'", "'e'", "'g'"]
    assert "status" not in side.widgets.get("g")
