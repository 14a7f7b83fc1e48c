"""`roll=True`: which changes reach a pod template, and what the template gives away."""

import pytest

import tidewheel as tw
from tests.reconcilers.operators import (
    child,
    listing,
    message,
    pod_template,
    ready,
    set_children,
    with_options,
    workload,
)
from tests.support import eventually
from tidewheel.objects.pod_references import Reference, references_of
from tidewheel.reconcilers.context.rolling import CONFIGURATION, used_content

CONTAINER = {
    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "used"}}}, {"name": "B", "value": ""}],
    "envFrom": [{"configMapRef": {"name": "extra", "optional": True}}],
    "volumeMounts": [{"name": "files", "mountPath": "/files"}],
}
VOLUMES = [
    {"name": "files", "projected": {"sources": [{"configMap": {"name": "own"}}, {"downwardAPI": {}}]}},
    {"name": "unmounted", "secret": {"secretName": "absent"}},
]


def test_every_kind_of_reference_is_found():
    init = {"name": "init", "envFrom": [{"secretRef": {"name": "all"}}], "volumeMounts": [{"name": "tls"}]}
    tls = {"name": "tls", "secret": {"secretName": "tls", "items": [{"key": "crt", "path": "crt"}], "optional": True}}
    assert {
        each[:4] for each in references_of(pod_template(CONTAINER, volumes=[*VOLUMES, tls], initContainers=[init]))
    } == {
        ("Secret", "keys", ("used",), False),
        ("Secret", "all", (), False),
        ("Secret", "tls", ("crt",), True),
        ("ConfigMap", "extra", (), True),
        ("ConfigMap", "own", (), False),
    }


def test_only_what_a_pod_gets_counts():
    found = {"data": {"a": "1", "b": "2"}, "binaryData": {"c": "Mw=="}}
    assert used_content(Reference("ConfigMap", "it", (), False), found) == {"a": "1", "b": "2"}
    assert used_content(Reference("ConfigMap", "it", ("c",), False, volume="v"), found) == {"c": "Mw=="}
    assert used_content(Reference("ConfigMap", "it", ("a", "z"), True), found) == {"a": "1"}
    with pytest.raises(tw.Pending, match="The ConfigMap it has no key z"):
        used_content(Reference("ConfigMap", "it", ("a", "z"), False), found)


def test_a_workload_rolls_for_what_it_uses_and_for_nothing_else(widgets, builtin, run_operator):
    deployments, maps, secrets = builtin("deployments", "apps/v1"), builtin("configmaps"), builtin("secrets")
    text = listing("apps/v1/Deployment", "v1/ConfigMap", "v1/Secret")
    first = run_operator(text)

    def app(name="it"):
        return with_options(
            workload(name=name, template=pod_template(CONTAINER, volumes=VOLUMES), replicas=0), roll=True
        )

    def digest(name="it"):
        return deployments.get(name)["spec"]["template"]["metadata"]["annotations"][CONFIGURATION]

    def rolls(change):
        before = digest()
        change()
        return eventually(lambda: digest() != before)

    own = child("v1/ConfigMap", "own", data={"a": "1"})
    assert set_children(widgets, own, app())["Ready"] == ("False", "ConfigurationMissing")
    assert deployments.get("it") is None
    secrets.create("keys", stringData={"used": "weak", "unused": "1"})
    eventually(lambda: deployments.get("it"))
    rolls(lambda: secrets.patch("keys", {"stringData": {"used": "weaker"}}))
    rolls(lambda: maps.create("extra", data={"B": "1"}))
    rolls(lambda: set_children(widgets, app(), own | {"data": {"a": "2"}}))

    # The digest is no function of the content alone, so a guess cannot be tested against it.
    set_children(widgets, app("twin"), name="twin")
    assert digest("twin") != (settled := digest())

    assert first.stop() == 0
    secrets.patch("keys", {"metadata": {"labels": {"a": "b"}}, "stringData": {"unused": "2"}})
    maps.patch("extra", {"metadata": {"annotations": {"a": "b"}}})
    run_operator(text)
    set_children(widgets, own | {"data": {"a": "2"}}, with_options(app(), roll=True, typed=True))
    eventually(lambda: ready(widgets))
    assert digest() == settled
    secrets.delete("keys")
    eventually(lambda: message(widgets) == "The Secret keys does not exist.")
    assert digest() == settled

    set_children(widgets, with_options(own, roll=True))
    assert "roll=True needs a workload" in message(widgets)
