"""Secrets and very large objects are stored as digests, and still compare rightly."""

import base64
import functools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually
from tests.support.peers import tuned
from tests.support.sources import operator_source
from tests.support.stored import ESSENCE, annotations, essence
from tests.support.values import quick
from tidewheel import kopf
from tidewheel.kopf._controller.essence import compact, resolve_digests, without_secrets
from tidewheel.kopf._registry.arguments import takes_old_values, takes_the_object
from tidewheel.objects.paths import get_path

KEYS = st.sampled_from(["a", "b", "c", "data"])
LEAVES = st.integers(0, 2) | st.sampled_from(["x", "y" * 300, "z" * 300]) | st.lists(st.just("w" * 200), max_size=2)
ESSENCES = st.dictionaries(KEYS, st.recursive(LEAVES, lambda inner: st.dictionaries(KEYS, inner), max_leaves=8))


@quick
@given(ESSENCES, ESSENCES, st.sampled_from([0, 200, 10_000]), st.lists(KEYS, min_size=1, max_size=3), st.booleans())
def test_a_stored_form_equals_its_own_essence_and_no_other(old, new, room, field, secret):
    secret = (
        secret and isinstance(old.get("data"), dict) and all(isinstance(each, str) for each in old["data"].values())
    )
    stored = compact(old, room, [tuple(field)], "salt")
    stored = without_secrets(stored, "salt") if secret else stored
    assert resolve_digests(stored, old) == old
    assert (resolve_digests(stored, new) == new) == (old == new)
    if not secret:
        assert (get_path(resolve_digests(stored, new), field) == get_path(new, field)) == (
            get_path(old, field) == get_path(new, field)
        )


def test_the_stored_format_stays_readable():
    stored = {"data": {"password": "tidewheel-digest:0123456789abcdef:3755e01b5bae9ac79f6a9a8e0c826ccf"}}
    assert resolve_digests(stored, {"data": {"password": "c2VjcmV0"}}) == {"data": {"password": "c2VjcmV0"}}


def source(plural, more=""):
    return operator_source(f"""
    @kopf.on.create("{plural}", labels={{"app": "test"}})
    @kopf.on.update("{plural}", labels={{"app": "test"}})
    @kopf.on.resume("{plural}", labels={{"app": "test"}})
    def handle(reason, diff, **_):
        record(reason, diff=[[op, path, str(old)[:17], str(new)[:17]] for op, path, old, new in diff])
    {more}
    """)


def edit(kind, operator, data):
    """Change the object, and return the diff of the update."""
    before, count = essence(kind.get("it")), len(operator.calls("update"))
    kind.patch("it", {"data": data})
    eventually(lambda: essence(kind.get("it")) != before)
    [call] = operator.calls("update")[count:]
    return call["diff"]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


SECRETS = """
@kopf.on.create("secrets", label_selector="takes")
def made(name, diff, **_):
    record("create", of=name)

@kopf.on.update("secrets", labels={"takes": "nothing"})
@kopf.on.delete("secrets", labels={"takes": "nothing"})
def plain(name, **kwargs):
    record("update", of=name)

@kopf.on.update("secrets", labels={"takes": "all"})
@kopf.on.update("secrets", labels={"takes": "field"}, field="data.word")
@kopf.on.update("secrets", labels={"takes": "nothing"}, field="metadata.labels")
def compare(name, old, **_):
    record("update", of=name, old=old)
"""
USER, FIRST, SECOND = map(encoded, ["the-user", "password-1", "password-2"])


def stored_values(secrets):
    """The values that each Secret's annotations show, once all have been handled."""
    bodies = {body["metadata"]["name"]: body for body in secrets.list()}
    shown = {name: json.dumps(annotations(body)) for name, body in bodies.items()}
    values = {name: [each for each in (USER, FIRST, SECOND) if each in text] for name, text in shown.items()}
    return all(map(essence, bodies.values())) and values


def test_a_secrets_values_are_stored_only_for_a_handler_that_asks_what_they_were(builtin, run_operator):
    secrets, names = builtin("secrets"), ("nothing", "field", "all")
    for name in names:
        secrets.create(name, labels={"takes": name}, data={"user": USER, "word": FIRST})
    first = run_operator(SECRETS, "--verbose", "--debug")
    assert eventually(lambda: stored_values(secrets)) == {"nothing": [], "field": [FIRST], "all": [USER, FIRST]}
    assert first.stop() == 0

    for name in names:
        secrets.patch(name, {"data": {"word": SECOND}})
    second = run_operator(SECRETS, "--verbose")
    eventually(lambda: len(second.calls()) == 3)
    eventually(lambda: stored_values(secrets) == {"nothing": [], "field": [SECOND], "all": [USER, SECOND]})
    old = {call["of"]: call.get("old") for call in second.calls("update")}
    assert (old["nothing"], old["field"], old["all"]["data"]) == (None, FIRST, {"user": USER, "word": FIRST})

    secrets.delete("nothing")
    eventually(lambda: f"[{secrets.namespace}/nothing] Deleted, really deleted, and we are notified." in second.log())
    log = first.log() + second.log()
    assert not [value for value in (USER, FIRST, SECOND) if value in log]
    for line in (
        "Adding the finalizer, thus preventing the actual deletion.",
        "Creation is in progress: {",
        "Updating diff: (('change', ('data', 'word')),)",
        "Deletion is in progress: {",
        "Removing the finalizer, thus allowing the actual deletion.",
    ):
        assert f"[DEBUG   ] [{secrets.namespace}/nothing] {line}" in log


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, {"nothing": [], "all": [FIRST]}),
        (True, {"nothing": [], "all": []}),
        (False, {"nothing": [FIRST], "all": [FIRST]}),
    ],
)
def test_a_form_that_another_runtime_stored_is_put_right_without_an_update(builtin, run_operator, setting, expected):
    secrets = builtin("secrets")
    for name, values in expected.items():
        form = {"data": {"word": FIRST}, "type": "Opaque", "metadata": {"labels": {"takes": name}}}
        stored = json.dumps(without_secrets(form, "salt") if values else form)
        secrets.create(name, labels={"takes": name}, annotations={ESSENCE: stored}, data=form["data"])
    operator = run_operator(SECRETS + tuned(f"persistence.digest_secrets = {setting}"))
    eventually(lambda: stored_values(secrets) == expected)
    assert operator.stop() == 0
    assert not operator.calls()


def compares(old, **_):
    return old


def passing_on(fn):
    return lambda *args, **kwargs: fn(*args, **kwargs)


def with_a_step(**_):
    def step(diff, **_):
        return diff

    return step


def looks_up(arguments):
    return arguments.get("old")


async def declares_steps():
    await kopf.execute(fns=[compares])


def migrates(cursor, old):
    cursor.execute(old)


class Action:
    def __init__(self, diff, **_):
        self.diff = diff


ACTIONS = {"rotate": compares}


class Handlers:
    def method(self, *, diff, **_):
        return diff

    def __call__(self, old, **_):
        return old


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (compares, True),
        (functools.partial(compares, extra=1), True),
        (passing_on(compares), True),
        (with_a_step, True),
        (lambda **_: kopf.execute(fns=[compares]), True),
        (lambda **kwargs: Handlers().method(**kwargs), True),
        (lambda spec, **_: compares(spec), False),
        (Handlers().method, True),
        (Handlers(), True),
        (lambda **kwargs: kwargs["diff"], True),
        (lambda **kwargs: compares(**kwargs), True),
        (lambda new, **kwargs: "old", False),
        (lambda **kwargs: kwargs["spec"], False),
        (passing_on(lambda body, **_: body), False),
        (print, False),
        (lambda **kwargs: looks_up(kwargs), True),
        (lambda spec, **_: looks_up(spec), False),
        (lambda **_: declares_steps(), True),
        (lambda memo, **_: migrates(memo.cursor, "text"), False),
        (lambda **kwargs: Action(**kwargs), True),
        (lambda **kwargs: ACTIONS["rotate"](**kwargs), True),
        (kopf.all_([kopf.not_(compares)]), True),
        (kopf.any_([lambda spec, **_: spec]), False),
    ],
)
def test_whether_a_handler_takes_old_values(fn, expected):
    assert takes_old_values(fn) == expected


def test_annotations_inside_a_handler_are_not_taken_for_its_arguments():
    def handler(logger, **_):
        def step() -> None:
            logger.info("A step.")

    assert not takes_the_object(handler)


@pytest.mark.parametrize(
    "data", [{"big": "x" * 400_000}, {f"key-{n}": "x" * 160 for n in range(2000)}], ids=["one value", "many keys"]
)
def test_an_object_too_large_for_an_annotation_is_created_once(builtin, run_operator, data):
    maps = builtin("configmaps")
    field = "kopf.on.update('configmaps', field='data.watched', id='f')(lambda new, **_: record('field', new=new))"
    maps.create("it", labels={"app": "test"}, data={**data, "watched": "1", "small": "1"})
    operator = run_operator(source("configmaps", field))
    eventually(lambda: essence(maps.get("it")))
    assert edit(maps, operator, {"small": "2"}) == [["change", ["data", "small"], "1", "2"]]
    assert operator.stop() == 0

    restarted = run_operator(source("configmaps", field))
    assert [call.name for call in eventually(restarted.calls)] == ["resume"]
    assert edit(maps, restarted, {"watched": "2"}) == [["change", ["data", "watched"], "1", "2"]]
    assert [call.name for call in (*operator.calls(), *restarted.calls())] == [
        *("create", "update"),
        *("resume", "update", "field"),
    ]
