from types import MappingProxyType

import pytest

from tidewheel.objects.paths import get_path, remove_path, set_path


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": {"b": 0}}, 0),
        ({"a": {"b": None}}, None),
        ({"a": MappingProxyType({"b": 1})}, 1),
        ({"a": {}}, "default"),
        ({"a": "b"}, "default"),
        ({"a": ["b"]}, "default"),
        (None, "default"),
    ],
)
def test_getting(value, expected):
    assert get_path(value, ["a", "b"], "default") == expected


@pytest.mark.parametrize(
    ("target", "expected"), [({}, {"b": 1}), ({"a": None}, {"b": 1}), ({"a": {"b": 0, "c": 2}}, {"b": 1, "c": 2})]
)
def test_setting(target, expected):
    set_path(target, ["a", "b"], 1)
    assert target == {"a": expected}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"a": {"b": {"c": 1}}}, {}),
        ({"a": {"b": {"c": 1}, "d": {}}}, {"a": {"d": {}}}),
        ({"a": {"b": "c"}}, {"a": {"b": "c"}}),
        ({}, {}),
    ],
)
def test_removing(target, expected):
    remove_path(target, ["a", "b", "c"])
    assert target == expected
