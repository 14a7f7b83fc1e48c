"""Secrets and very large objects are stored as digests, and still compare rightly."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import eventually
from tests.support.sources import operator_source
from tests.support.stored import ESSENCE, annotations, essence
from tests.support.values import quick
from tidewheel.kopf._digests import compacted, revealed, without_secrets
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
    stored = compacted(old, room, [tuple(field)], "salt")
    stored = without_secrets(stored, "salt") if secret else stored
    assert revealed(stored, old) == old
    assert (revealed(stored, new) == new) == (old == new)
    if not secret:
        assert (get_path(revealed(stored, new), field) == get_path(new, field)) == (
            get_path(old, field) == get_path(new, field)
        )


def test_the_stored_format_stays_readable():
    stored = {"data": {"password": "tidewheel-digest:0123456789abcdef:3755e01b5bae9ac79f6a9a8e0c826ccf"}}
    assert revealed(stored, {"data": {"password": "c2VjcmV0"}}) == {"data": {"password": "c2VjcmV0"}}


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


def test_a_secrets_values_reach_no_annotation_or_log(builtin, run_operator):
    secrets = builtin("secrets")
    user, first, second, third = map(encoded, ["the-user", "password-1", "password-2", "password-3"])
    secrets.create("it", labels={"app": "test"}, data={"user": user, "password": first})
    operator = run_operator(source("secrets"), "--verbose", "--debug")
    stored = eventually(lambda: essence(secrets.get("it")))
    assert [value.split(":")[0] for value in stored["data"].values()] == ["tidewheel-digest"] * 2
    assert edit(secrets, operator, {"password": second}) == [["change", ["data", "password"], first, second]]
    assert operator.stop() == 0
    shown = operator.log() + json.dumps(annotations(secrets.get("it")))
    assert not [value for value in (user, first, second) if value in shown]

    secrets.patch("it", {"data": {"password": third}})
    restarted = run_operator(source("secrets"))
    [call] = eventually(restarted.calls)
    assert call["diff"] == [["change", ["data", "password"], "tidewheel-digest:", third]]


@pytest.mark.parametrize("digests", [True, False])
def test_kopfs_form_of_a_secret_is_no_update(builtin, run_operator, digests):
    secrets = builtin("secrets")
    plain = {"data": {"key": encoded("one")}, "type": "Opaque", "metadata": {"labels": {"app": "test"}}}
    secrets.create("it", labels={"app": "test"}, annotations={ESSENCE: json.dumps(plain)}, data=plain["data"])
    setting = (
        f"kopf.on.startup(id='s')(lambda settings, **_: setattr(settings.persistence, 'digest_secrets', {digests}))"
    )
    operator = run_operator(source("secrets", setting))
    assert [call.name for call in eventually(operator.calls)] == ["resume"]
    edit(secrets, operator, {"key": encoded("two")})
    assert (essence(secrets.get("it"))["data"] == {"key": encoded("two")}) != digests


@pytest.mark.parametrize(
    "data", [{"big": "x" * 400_000}, {f"key-{n}": "x" * 20 for n in range(10_000)}], ids=["one value", "many keys"]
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
