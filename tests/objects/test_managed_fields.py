import pytest

from tidewheel.objects.codec import decode_json
from tidewheel.objects.managed_fields import FieldManager, ManagedFields, format_path, is_intact, without_field

WEB, UDP, TCP = 'k:{"name":"web"}', 'k:{"port":53,"protocol":"UDP"}', 'k:{"port":53,"protocol":"TCP"}'
OURS, THEIRS = {"manager": "us", "operation": "Apply"}, {"manager": "them", "operation": "Update"}
LABEL = {"f:labels": {"f:a": {}}}


def fields(spec, ours, theirs=None):
    entries = [{"manager": "us", "operation": "Apply", "fieldsV1": {"f:metadata": LABEL, "f:spec": ours}}]
    entries += [{"manager": "them", "operation": "Update", "fieldsV1": {"f:spec": theirs}}] if theirs else []
    return ManagedFields({"apiVersion": "v1", "metadata": {"managedFields": entries}, "spec": spec}, "us")


def applied(spec):
    return {"metadata": {"name": "it", "labels": {"a": "b"}}, "spec": spec}


@pytest.mark.parametrize(
    ("wanted", "live", "ours", "theirs", "expected"),
    [
        ({"cpu": 0.5}, {"cpu": "500m"}, {"f:cpu": {}}, None, {}),
        ({"whole": [{"cpu": 0.5}]}, {"whole": [{"cpu": "500m"}]}, {"f:whole": {}}, None, {}),
        ({"a": 1, "b": 1}, {"a": 2, "b": 1}, {"f:b": {}}, {"f:a": {}}, {"spec.a": "them"}),
        ({"a": 1, "b": 1}, {"b": 1}, {"f:b": {}}, None, {"spec.a": None}),
        ({"map": {"a": 1}}, {"map": {}}, {"f:map": {}}, None, {"spec.map": None}),
        ({"rules": [], "b": 1}, {"rules": [1], "b": 1}, {"f:b": {}}, {"f:rules": {}}, {"spec.rules": "them"}),
        ({"env": [], "b": 1}, {"env": [{"name": "web"}], "b": 1}, {"f:b": {}}, {"f:env": {WEB: {}}}, {}),
        (
            {"pods": [{"name": "web", "image": "a"}, {"name": "gone"}]},
            {"pods": [{"name": "web", "image": "b"}]},
            {"f:pods": {WEB: {".": {}, "f:name": {}}}},
            {"f:pods": {WEB: {"f:image": {}}}},
            {"spec.pods[name=web].image": "them", "spec.pods[name=gone]": None},
        ),
        (
            {"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]},
            {"ports": [{"port": 53, "protocol": "UDP"}]},
            {"f:ports": {UDP: {".": {}, "f:port": {}, "f:protocol": {}}}},
            None,
            {"spec.ports[port=53]": None},
        ),
    ],
)
def test_lost_fields_and_who_holds_them(wanted, live, ours, theirs, expected):
    lost = fields(live, ours, theirs).lost_fields(applied(wanted))
    assert {format_path(each.path): each.holder for each in lost} == {
        path: holder and FieldManager(holder) for path, holder in expected.items()
    }


@pytest.mark.parametrize(
    ("wanted", "live", "entries", "expected"),
    [
        ({"a": 1}, {"a": 1}, [OURS], True),
        ({"a": [{"b": 1}], "none": None}, {"a": [{"b": 1, "default": 1}], "default": 1}, [OURS], True),
        ({"a": 1}, {"a": 1}, [OURS, THEIRS | {"subresource": "status"}], True),
        ({"a": 1}, {"a": 2}, [OURS], False),
        ({"a": 1, "zero": 0}, {"a": 1}, [OURS], False),
        ({"a": 1, "empty": {}}, {"a": 1}, [OURS], False),
        ({"a": [1, 2]}, {"a": [1]}, [OURS], False),
        ({"whole": {"a": 1}}, {"whole": {"a": 1, "added": 1}}, [OURS, THEIRS], False),
        ({"a": 1}, {"a": 1}, [OURS, THEIRS | {"subresource": "scale"}], False),
        ({"a": 1}, {"a": 1}, [OURS | {"operation": "Update"}], False),
        ({"a": 1}, {"a": 1}, [OURS | {"manager": "them"}], False),
        ({"a": 1}, {"a": 1}, [], False),
    ],
)
def test_an_object_is_intact_only_if_it_has_every_value_and_no_other_manager(wanted, live, entries, expected):
    assert is_intact({"metadata": {"managedFields": entries}, "spec": live}, "us", {"spec": wanted}) is expected


def test_an_object_too_deep_to_compare_is_not_taken_for_intact():
    wanted, live = (decode_json("[" * 9000 + digit + "]" * 9000) for digit in "12")
    assert not is_intact({"metadata": {"managedFields": [OURS]}, "spec": live}, "us", {"spec": wanted})


def test_a_merge_keeps_foreign_parts_and_drops_what_is_given_up():
    live = {"given-up": 1, "default": 1, "ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]}
    managed = fields(live, {"f:given-up": {}, "f:ports": {UDP: {}}}, {"f:ports": {TCP: {}}, "f:other": {}})
    wanted = applied({"ports": [{"port": 53, "protocol": "UDP", "name": "dns"}, {"port": 80}]})
    default, port = ("f:spec", "f:default"), ("f:spec", "f:ports", TCP)
    assert sorted(managed.foreign_fields(wanted)) == [("f:apiVersion",), default, port]
    assert managed.preview_apply(wanted, [port])["spec"] == {"default": 1, "ports": wanted["spec"]["ports"]}
    ours, theirs = (entry["fieldsV1"]["f:spec"] for entry in managed.with_ownership_of([default, port]))
    assert (ours, theirs) == ({"f:given-up": {}, "f:default": {}, "f:ports": {UDP: {}, TCP: {}}}, {"f:other": {}})


def test_removing_an_item_prefers_the_one_that_spells_out_its_keys():
    ports = [{"port": 53}, {"port": 53, "protocol": "UDP"}]
    assert (without_field(ports, (UDP,)), without_field(ports, (TCP,)), len(ports)) == (ports[:1], ports[1:], 2)
