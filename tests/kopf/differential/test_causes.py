"""Which change handlers run, why, and with what arguments."""

from tests.support.stored import ESSENCE, FINALIZER, annotations, essence


def test_a_whole_life_with_restarts(compare):
    source = """
    spy(kopf.on.resume, "resumed", "back")
    spy(kopf.on.resume, "resumed_even_if_deleted", deleted=True)
    spy(kopf.on.create, "first", {"ok": 1}, param={"any": "thing"})
    spy(kopf.on.create, "second", lambda status, **_: status["first"]["ok"] + 1)
    spy(kopf.on.field, "sized", lambda new, **_: new, field="spec.size")
    spy(kopf.on.update, "resized", field=("spec", "size"))
    spy(kopf.on.update, "updated", lambda spec, **_: {f"at{spec['size']}": True})
    spy(kopf.on.field, "phased", field="status.phase")
    spy(kopf.on.delete, "deleted")

    @kopf.on.create(*W)
    @kopf.on.create(*W, labels={"app": kopf.PRESENT})
    @kopf.on.update(*W)
    @kopf.on.resume(*W)
    async def stacked(body, meta, spec, status, labels, annotations, started, runtime, **kwargs):
        views = [body, meta, spec, status, labels, annotations]
        facts = [body.metadata.name, body.spec["size"], body.meta.labels, started, runtime.total_seconds() >= 0]
        note("stacked", kwargs, views=views, dicts=[isinstance(view, dict) for view in views], facts=facts)
    """

    def steps(side):
        others = {
            "note": "é",
            "kubectl.kubernetes.io/last-applied-configuration": "{}",
            "sub.kopf.zalando.org/state": "1",
            "other.example.com/kopf-managed": "yes",
            "other.example.com/state": "1",
        }
        side.create("w", {"size": 1, "list": [1, 2]}, labels={"app": "demo"}, annotations=others, data={"a": None})
        for name in ("idle", "edited", "doomed"):
            side.create(name, {"size": 1})
        side.start()
        for name in ("w", "idle", "edited", "doomed"):
            side.settle(name)
        side.edit("w", {"spec": {"size": 2, "list": [2, 1], "new": {"a": 1}}, "data": None})
        side.label("w", app=None)
        side.edit("w", {"metadata": {"annotations": {"other.example.com/state": "2"}}})
        side.edit("w", {"status": {"other": 1}}, "status")
        body = side.edit("w", {"status": {"phase": "Ready"}}, "status")
        side.keep("managers", sorted({each["manager"] for each in body["metadata"]["managedFields"]}))
        side.delete("w")
        side.stop()
        side.widgets.patch("edited", {"spec": {"size": 5}})
        side.widgets.delete("doomed")
        side.create("late", {"size": 1})
        side.start()
        for name in ("idle", "edited", "doomed", "late"):
            side.settle(name)
        side.edit("idle", {"spec": {"size": 3}})

    side = compare(source, steps)
    assert side.called("late") == ["first", "second", "sized", "stacked"]
    assert side.called("edited")[4:7] == ["resumed", "resumed_even_if_deleted", "sized"]
    assert side.called("doomed")[4:] == ["resumed_even_if_deleted", "deleted"]
    assert side.calls("phased", "w")[0]["new"] == "Ready"
    assert annotations(side.widgets.get("late"))[ESSENCE] == '{"spec":{"size":1}}\n'
    assert "Resuming is processed: 3 succeeded; 0 failed." in side.log()


def test_filters(compare):
    source = """
    def check(call, verdict):
        def callback(value, /, **kwargs):
            absent = not isinstance(value, str | int | None)
            seen.setdefault(call, set()).add(("<sentinel>" if absent else repr(value), *sorted(kwargs)))
            return verdict(value)
        return callback

    seen = {}
    L, F = case("labels"), {**case("fields"), "field": "spec.x"}
    spy(kopf.on.create, "present", labels={"case": "labels", "a": kopf.PRESENT})
    spy(kopf.on.update, "absent", labels={"case": "labels", "a": kopf.ABSENT})
    spy(kopf.on.update, "empty", labels={"case": "labels", "a": ""})
    spy(kopf.on.update, "asked", annotations={"n": check("annotation", lambda value: value is None)}, **L)
    is_big, is_odd = lambda spec, **_: spec["x"] > 1, lambda spec, **_: spec["x"] % 2
    for combine in (kopf.all_, kopf.any_, kopf.none_):
        spy(kopf.on.update, combine.__name__ + "of", when=combine([is_big, kopf.not_(is_odd)]), **L)

    for decorator in (kopf.on.create, kopf.on.update, kopf.on.field, kopf.on.delete):
        title = decorator.__name__
        spy(decorator, f"{title}_alone", **F)
        spy(decorator, f"{title}_one", value=1, **F)
        spy(decorator, f"{title}_absent", value=kopf.ABSENT, **F)
        spy(decorator, f"{title}_asked", value=check("value", lambda value: value == 2), **F)
    spy(kopf.on.update, "one_to_two", old=1, new=2, **F)
    spy(kopf.on.field, "added", old=kopf.ABSENT, new=kopf.PRESENT, **F)
    spy(kopf.on.update, "removed", new=kopf.ABSENT, **F)
    spy(kopf.on.update, "falsy", new=0, **F)
    spy(kopf.on.update, "unnarrowed", when=lambda new, **_: "spec" in new, old=check("old", bool), **F)
    spy(kopf.on.update, "deep", field="spec.map", **case("fields"))
    spy(kopf.on.create, "report", lambda **_: {call: sorted(seen[call]) for call in seen}, **case("report"))
    """

    def steps(side):
        side.create("stranger", {"x": 1})
        side.create("l", {"x": 1}, "labels", labels={"a": ""})
        side.create("f", {"x": 1, "map": {"a": 1}}, "fields")
        side.create("bare", {}, "fields")
        side.start()
        assert ESSENCE not in annotations(side.settle("stranger"))
        side.edit("stranger", {"spec": {"x": 2}})
        side.label("stranger", case="labels", a="1")
        side.settle("l")
        side.edit("l", {"spec": {"x": 2}})
        side.edit("l", {"spec": {"x": 3}, "metadata": {"labels": {"a": None}, "annotations": {"n": "1"}}})
        side.label("l", case=None)
        side.edit("l", {"spec": {"x": 4}})
        side.label("l", case="labels")
        side.settle("f")
        for spec in ({"x": 2}, {"map": {"a": None, "b": {"c": 1}}}, {"x": 0}, {"x": None}, {"x": 1}):
            side.edit("f", {"spec": spec})
        side.delete("f")
        side.settle("bare")
        side.delete("bare")
        side.create("report", {}, "report")
        side.settle("report")

    side = compare(source, steps)
    assert side.called("stranger") == ["present"]
    assert {"create_absent", "one_to_two", "added", "removed", "falsy", "unnarrowed", "deep"} < {*side.called("f")}
    assert {"absent", "empty", "asked", "all_of", "any_of"} <= {*side.called("l")}
    assert "<sentinel>" in str(side.widgets.get("report")["status"]["report"]["value"])


def test_finalizers(compare):
    source = """
    spy(kopf.on.create, "created")
    spy(kopf.on.delete, "optional", optional=True)
    spy(kopf.on.delete, "required", again(), "done", **case("held"))
    spy(kopf.on.delete, "broken", kopf.PermanentError("no"), **case("broken"))
    """

    def steps(side):
        for name, case in {"free": None, "held": "held", "dropped": "held", "broken": "broken"}.items():
            side.create(name, {}, case)
        side.create("shared", {}, "held", finalizers=["example.com/other"])
        side.create("foreign", {}, finalizers=["example.com/other"])
        side.create("early", {}, "held", finalizers=["example.com/other"])
        side.widgets.delete("early")
        side.create("unhandled", {}, "held", finalizers=[FINALIZER])
        side.widgets.delete("unhandled")
        side.start()
        for name in ("early", "unhandled", "dropped"):
            side.settle(name)
        assert "finalizers" not in side.label("dropped", case=None)["metadata"]
        for name in ("free", "held", "dropped", "broken", "shared", "foreign"):
            side.settle(name)
            side.delete(name)

    side = compare(source, steps)
    assert side.called("free") == side.called("foreign") == side.called("dropped") == ["created"]
    assert side.called("held") == ["created", "optional", "required", "required"]
    assert side.called("early") == []
    assert side.widgets.get("broken") is None
    assert side.widgets.get("shared")["metadata"]["finalizers"] == ["example.com/other"]


def test_patches_results_and_memos(compare, make_kind):
    source = """
    import functools, threading

    @kopf.on.startup()
    def prepare(memo, **kwargs):
        memo.shared, memo.count = [], 0
        note("startup", {"memo": memo, **kwargs})

    def fails(patch, retry, **_):
        patch.status[f"attempt{retry}"] = True
        if not retry:
            raise again()

    def edits(patch, **_):
        patch.spec["added"], patch.spec["gone"] = 1, None
        patch.meta.labels["by"] = patch.metadata.annotations["by"] = "handler"

    def overlaps(patch, **_):
        patch.status["overlaps"] = {"patched": 1, "both": 1}
        return {"returned": 2, "both": 2}

    def counts(memo, name, **_):
        memo.count += 1
        memo.shared.append(name)
        return [memo["count"], len(memo.shared), isinstance(memo, kopf.Memo)]

    def adopts(**_):
        child = {"kind": "Pod"}
        kopf.adopt(child)
        return child

    spy(kopf.on.create, "fails", fails, **case("results"))
    spy(kopf.on.create, "overlaps", overlaps, **case("results"))
    spy(kopf.on.create, "adopts", adopts, **case("results"))
    for number, result in enumerate([0, False, "", [], {}, (1, 2), {"a": None, "b": 1.5}]):
        spy(kopf.on.create, f"result{number}", result, **case("results"))
    spy(kopf.on.create, "edits", edits, **case("edits"))
    spy(kopf.on.update, "edited", **case("edits"))
    spy(kopf.on.create, "counts", counts, **case("memo"))
    spy(kopf.on.update, "counts", counts, **case("memo"))

    async def where(title, **_):
        return [title, threading.current_thread() is threading.main_thread()]

    @functools.wraps(where)
    def wrapper(**kwargs):
        return where("wrapped", **kwargs)

    kopf.on.create(*W, id="partial", **case("results"))(functools.partial(where, "partial"))
    kopf.on.create(*W, **case("results"))(wrapper)
    spy(kopf.on.create, "sync", lambda **_: threading.current_thread() is threading.main_thread(), **case("results"))
    """

    def steps(side):
        side.create("results", {}, "results")
        side.create("edits", {"gone": 1}, "edits")
        side.create("one", {}, "memo")
        side.start()
        for name in ("results", "edits", "one"):
            side.settle(name)
        side.edit("one", {"spec": {"x": 1}})
        side.create("two", {}, "memo")
        side.settle("two")

    side = compare(source, steps, kind=make_kind(status=False))
    status = side.widgets.get("results")["status"]
    assert (status["attempt0"], status["where"], status["sync"]) == (True, ["wrapped", True], False)
    assert side.called("edits") == ["edits", "edited"]
    assert essence(side.widgets.get("edits"))["spec"] == {"added": 1}
    assert side.widgets.get("two")["status"]["counts"] == [1, 3, True]
