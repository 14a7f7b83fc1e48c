"""The fast check at a restart, against the storage whose work it saves."""

import json

import pytest

from tidewheel import kopf
from tidewheel.kopf._controller.restart import is_handled
from tidewheel.objects.patches import apply_merge_patch
from tidewheel.objects.records import parse_record
from tidewheel.objects.resources import PODS

HANDLED = "kopf.zalando.org/last-handled-configuration"


def annotated(name):
    return {"metadata": {"annotations": {name: "yes"}}}


def check(before, change, needs_finalizer=False, **options):
    persistence = kopf.OperatorSettings().persistence
    body = apply_merge_patch({"kind": "Pod", "metadata": {"name": "a"}, "spec": {"size": 1}}, before)
    storage, patch = persistence.diffbase_storage, kopf.Patch()
    storage.store(body=kopf.Body(body), patch=patch, essence=storage.build(body=kopf.Body(body)))
    persistence.diffbase_storage = kopf.AnnotationsDiffBaseStorage(**options)
    body = apply_merge_patch(apply_merge_patch(body, json.loads(json.dumps(patch))), change)
    # As the server writes it.
    raw = json.dumps(body, separators=(",", ":"), ensure_ascii=False).replace("&", "\\u0026").encode()
    return is_handled(parse_record(raw, PODS), persistence, needs_finalizer)


@pytest.mark.parametrize(
    "before",
    [
        {},
        {"spec": None},
        {"spec": {"url": "a?b&c", "name": "Zoë"}, "data": [1.5, None]},
        {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}},
        {"metadata": {"annotations": {"other.example.com/kopf-managed": "yes", "other.example.com/state": "1"}}},
    ],
)
@pytest.mark.parametrize(
    ("change", "is_skipped"),
    [
        ({}, True),
        ({"status": {"phase": "Running"}, "metadata": {"generation": 2, "finalizers": ["other"]}}, True),
        (annotated("kubectl.kubernetes.io/last-applied-configuration"), True),
        ({"metadata": {"labels": {"shard.tidewheel.dev/e-1": "0-of-2"}}}, True),
        ({"spec": {"size": 2}}, False),
        ({"extra": {}}, False),
        ({"metadata": {"labels": {"new": ""}}}, False),
        (annotated("new"), False),
        (annotated("kopf.zalando.org/created"), False),
        ({"status": {"kopf": {}}}, False),
        ({"metadata": {"finalizers": ["kopf.zalando.org/KopfFinalizerMarker"]}}, False),
        ({"metadata": {"annotations": {HANDLED: None}}}, False),
        (annotated(HANDLED), False),
    ],
)
def test_only_an_object_that_is_as_it_was_handled_needs_no_cycle(before, change, is_skipped):
    assert check(before, change) == is_skipped


def test_a_replica_set_that_a_deployment_has_adopted_needs_a_cycle():
    assert not check({"kind": "ReplicaSet"}, {"metadata": {"ownerReferences": [{"kind": "Deployment"}]}})


def test_a_change_of_the_operator_needs_a_cycle():
    assert not check({}, {}, needs_finalizer=True)
    assert not check({}, {}, ignored_fields=["spec.size"])
    assert not check({}, {}, key="other")
