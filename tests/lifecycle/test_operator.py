"""What the lifecycle operator declares."""

import pytest

from tidewheel.lifecycle._operator import declare
from tidewheel.lifecycle.settings import Settings
from tidewheel.objects.codec import encode_json
from tidewheel.objects.records import parse_record
from tidewheel.objects.resources import ApiResource
from tidewheel.reconcilers.declarations import Reconciler, spec_of
from tidewheel.reconcilers.runnables import needs_scope
from tidewheel.registry import Registry
from tidewheel.runtime.election.assignment import key_of

OWNED = [{"apiVersion": "d/v1", "kind": "Owner", "name": "owner", "uid": "1", "controller": True}]


@pytest.fixture(scope="module")
def registry():
    with Registry().collecting() as registry:
        declare(Settings())
    return registry


def record(name, spec, **metadata):
    metadata = {"name": name, "namespace": "home", "uid": name, "resourceVersion": "1", **metadata}
    body = {"apiVersion": "d/v1", "kind": "Member", "metadata": metadata, "spec": spec}
    return parse_record(encode_json(body), ApiResource("d", "v1", "members", "Member"))


@pytest.mark.parametrize(
    ("reconciler", "obj", "key"),
    [
        ("subjects", record("trial", {}, ownerReferences=OWNED), "trial"),
        ("orphaned-actions", record("start", {"subjectRef": {"name": "trial"}}), "trial"),
        ("orphaned-runs", record("run", {"subject": {"name": "trial"}}, ownerReferences=OWNED), "trial"),
        ("orphaned-runs", record("run", {"subject": {}}), "run"),
    ],
)
def test_a_subject_its_actions_and_its_runs_are_on_one_replica(registry, reconciler, obj, key):
    (spec,) = (spec_of(each) for each in registry.all(Reconciler) if spec_of(each).name == reconciler)
    assert key_of(obj, spec.shard_key(obj.body())) == key_of(record(key, {}), None)


def test_it_needs_no_namespace_on_the_command_line(registry):
    assert not needs_scope(registry)
