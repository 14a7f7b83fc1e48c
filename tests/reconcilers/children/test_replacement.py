"""`replace=` and `adopt=`: what they take or delete, and what they never do."""

import json

from tests.reconcilers.operators import (
    child,
    events,
    listing,
    message,
    pod_template,
    set_children,
    uid_of,
    with_options,
    workload,
)
from tests.support import eventually

INVALID = ("True", "InvalidChild")


def replaced(body):
    return with_options(body, replace=True)


def successor(kind, uid):
    return eventually(lambda: (found := kind.get("it")) and uid_of(found) != uid and found)


def test_only_an_immutable_change_that_the_server_would_take_replaces_a_child(widgets, builtin, run_operator):
    jobs, services, secrets = builtin("jobs", "batch/v1"), builtin("services"), builtin("secrets")
    run_operator(listing("batch/v1/Job", "v1/Service", "v1/Secret"))

    def job(image, **spec):
        return child("batch/v1/Job", spec={"template": pod_template({"image": image}, restartPolicy="Never"), **spec})

    set_children(widgets, job("a"))
    first = uid_of(jobs.get("it"))
    for refused in (job("b"), replaced(job("b", backoffLimit=-1)), replaced(job("b", misspelt=1))):
        assert set_children(widgets, refused)["Stalled"] == INVALID
        assert uid_of(jobs.get("it")) == first
    set_children(widgets, replaced(job("a", backoffLimit=2)))
    assert uid_of(jobs.get("it")) == first
    set_children(widgets, replaced(job("b")))
    assert successor(jobs, first)["spec"]["template"]["spec"]["containers"][0]["image"] == "b"
    assert (
        "Deleted Job it to create it again, since spec.template" in eventually(lambda: events(builtin, "Replaced"))[0]
    )

    set_children(widgets, child("v1/Service", spec={"ports": [{"port": 80}]}))
    set_children(widgets, replaced(child("v1/Service", spec={"ports": [{"port": 80}], "clusterIP": "None"})))
    assert services.get("it")["spec"]["clusterIP"] == "None"

    set_children(widgets, child("v1/Secret", type="example.com/a"))
    changed = child("v1/Secret", type="example.com/b")
    assert set_children(widgets, replaced({"yaml": json.dumps(changed)}))["Stalled"] == INVALID
    set_children(widgets, replaced(changed))
    assert secrets.get("it")["type"] == "example.com/b"


def test_a_replaced_stateful_set_keeps_its_pods_and_claims(widgets, builtin, run_operator):
    sets, pods, claims = builtin("statefulsets", "apps/v1"), builtin("pods"), builtin("persistentvolumeclaims")
    run_operator(listing("apps/v1/StatefulSet"))

    def database(size, **more):
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        templates = [{"metadata": {"name": "data"}, "spec": claim}]
        policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
        return replaced(workload("StatefulSet", volumeClaimTemplates=templates, **policy, **more))

    def owned_by_set():
        found = [pods.get("it-0"), claims.get("data-it-0")]
        if None in found:
            return None
        owners = [owner["uid"] for each in found for owner in each["metadata"].get("ownerReferences", ())]
        assert not any("deletionTimestamp" in each["metadata"] for each in found)
        return owners == [uid_of(sets.get("it"))] * 2 and list(map(uid_of, found))

    set_children(widgets, database("1Gi"))
    before, first = eventually(owned_by_set), uid_of(sets.get("it"))
    template = pod_template() | {"metadata": {"labels": {"app": "other"}}}
    set_children(widgets, database("1Gi", selector={"matchLabels": {"app": "other"}}, template=template))
    assert "may not match the pods that would stay" in message(widgets)
    assert uid_of(sets.get("it")) == first

    set_children(widgets, database("2Gi"))
    assert (
        successor(sets, first)["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] == "2Gi"
    )
    assert eventually(owned_by_set) == before


def test_adopt_takes_what_has_no_controller(widgets, builtin, run_operator):
    maps, secrets = builtin("configmaps"), builtin("secrets")
    run_operator(listing("v1/ConfigMap", "v1/Secret"))
    before = [maps.create("it", data={"a": "old", "b": "theirs"}), secrets.create("it", data={"key": "b2xk"})]
    wanted = child("v1/ConfigMap", data={"a": "new"})
    assert set_children(widgets, wanted)["Ready"] == ("False", "NotOwned")

    password = with_options(child("v1/Secret", data={"key": "bmV3"}), ensure=True, adopt=True)
    assert set_children(widgets, with_options(wanted, adopt=True), password)["Ready"][0] == "True"
    after = [maps.get("it"), secrets.get("it")]
    assert list(map(uid_of, after)) == list(map(uid_of, before))
    assert [each["data"] for each in after] == [{"a": "new", "b": "theirs"}, {"key": "b2xk"}]
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in after} == {uid_of(widgets.get("w"))}

    set_children(widgets, with_options(wanted, adopt=True), name="rival")
    assert "belongs to Widget w" in message(widgets, "rival")
    assert maps.get("it") == after[0]
