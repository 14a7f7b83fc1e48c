"""Children that outlive their parent."""

from tests.reconcilers.operators import child, condition_message, listing, message, set_children, uid_of, with_options
from tests.support import eventually

OPERATOR = listing("v1/Secret", remote=["v1/ConfigMap"])
READY = {"Ready": ("True", "Reconciled")}


def owners(body):
    return [each["name"] for each in body["metadata"].get("ownerReferences", ())]


def test_a_retained_child_is_managed_outlives_its_parent_and_is_taken_over(
    widgets, builtin, run_operator, namespace, make_namespace
):
    other = make_namespace()
    secrets, maps, remote_maps = builtin("secrets"), builtin("configmaps"), builtin("configmaps").within(other)
    run_operator(OPERATOR, "-n", namespace, "-n", other)
    secret, local = child("v1/Secret", data={"a": "MQ=="}), child("v1/ConfigMap")
    remote = local | {"metadata": {"name": "it", "namespace": other}}
    retained = [with_options(each, retain=True) for each in (secret, local, remote)]
    assert set_children(widgets, secret, *retained[1:]) == READY
    assert (owners(secrets.get("it")), owners(maps.get("it"))) == (["w"], [])
    assert set_children(widgets, *retained) == READY
    assert owners(secrets.get("it")) == []
    secrets.patch("it", {"data": {"a": "Mg=="}})
    eventually(lambda: secrets.get("it")["data"] == {"a": "MQ=="})
    first = uid_of(maps.get("it"))
    maps.delete("it")
    eventually(lambda: maps.get("it") and uid_of(maps.get("it")) != first)
    uids = [uid_of(each.get("it")) for each in (secrets, maps, remote_maps)]

    set_children(widgets, with_options(secret, adopt=True), name="rival")
    assert "exists and belongs to Widget." in message(widgets, "rival")
    set_children(widgets, with_options(secret, retain=True, prune=True))
    assert "cannot be both retained and pruned" in message(widgets)
    set_children(widgets, retained[0])
    assert condition_message(widgets, "ChildrenKept").count("is kept until it is deleted") == 2

    widgets.delete("rival")
    widgets.delete("w")
    eventually(lambda: widgets.get("w") is None)
    assert set_children(widgets, retained[0], local, retained[2]) == READY
    assert [uid_of(each.get("it")) for each in (secrets, maps, remote_maps)] == uids
    assert (owners(secrets.get("it")), owners(maps.get("it"))) == ([], ["w"])
    assert set_children(widgets, retained[0], retained[2]) == READY
    assert maps.get("it") is None
