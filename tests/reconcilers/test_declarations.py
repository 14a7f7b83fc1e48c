"""Which declarations of reconcilers are accepted, and how a wrong one is explained."""

import pytest

import tidewheel as tw
from tidewheel.registry import Registry


def reconcile(obj, ctx):
    return None


@pytest.mark.parametrize(
    "scopes", [({"labels": "a"}, {}), ({}, {"labels": "a"}), ({"namespace": "a"}, {"namespace": "b"})]
)
def test_reconcilers_that_may_have_different_objects_can_both_set_conditions(scopes):
    with (registry := Registry()).collecting():
        for name, scope in zip("ab", scopes, strict=True):
            tw.reconciler("v1/Pod", name=name, conditions=True, **scope)(reconcile)
    assert len(registry.declarations) == 2


@pytest.mark.parametrize(
    ("kind", "options", "function", "message"),
    [
        ("configmaps", {}, reconcile, "a string such as 'v1/Secret'"),
        ("v1/Pod", {"own": []}, reconcile, "has no option 'own'"),
        ("v1/Pod", {}, lambda obj: None, "must take two arguments"),
        ("v1/Pod", {}, lambda obj, ctx: None, "cannot be named '<lambda>'"),
        ("v1/Pod", {"labels": "a b"}, reconcile, "label selector 'a b' is not valid"),
        ("v1/Pod", {"timeout": 1}, reconcile, "only an async reconciler"),
        ("v1/Pod", {"owns": [tw.Watch("v1/Secret", keys=reconcile)]}, reconcile, "Put it in watches="),
        ("v1/Pod", {"watches": [tw.Watch("v1/Secret", cross_namespace=True)]}, reconcile, "only a Watch in owns="),
        ("v1/Node", {}, reconcile, "two reconcilers named 'reconcile'"),
        ("v1/Node", {"name": "other", "conditions": True}, reconcile, "would fight over `Ready`"),
    ],
)
def test_a_wrong_declaration_is_explained(kind, options, function, message):
    with Registry().collecting():
        tw.reconciler("v1/Node", conditions=True)(reconcile)
        with pytest.raises((TypeError, ValueError, tw.TidewheelError), match=message):
            tw.reconciler(kind, **options)(function)


def test_a_plain_function_has_every_method_of_the_context_but_view():
    public = [{name for name in dir(cls) if not name.startswith("_")} for cls in (tw.Context, tw.SyncContext)]
    assert public[0] ^ public[1] == {"view"}
