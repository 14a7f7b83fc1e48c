import json
from collections import UserDict
from types import MappingProxyType

import pytest
from hypothesis import given

from tests.support.values import maps_with_nulls, quick
from tidewheel.objects.codec import decode, encode, encode_sorted, plain_copy


class Text(str):
    def __str__(self):
        return "for display"


class Count(int):
    pass


@quick
@given(maps_with_nulls)
def test_it_agrees_with_the_standard_library(value):
    assert json.loads(encode(value)) == decode(json.dumps(value)) == value


@pytest.mark.parametrize(
    "value",
    [MappingProxyType({"a": UserDict(b=1)}), Text("a"), Count(3), (1, 2), {1: "a"}, 2**70],
    ids=lambda value: type(value).__name__,
)
def test_relatives_of_plain_types_are_written_as_those(value):
    expected = json.loads(json.dumps(value, default=dict))
    assert (plain_copy(value), type(plain_copy(value))) == (expected, type(expected))


def test_any_other_type_is_named():
    with pytest.raises(TypeError, match="type complex"):
        encode({"a": 1j})


def test_sorted_output_does_not_depend_on_the_order_of_insertion():
    assert encode_sorted({"b": {"d": 1, "c": 2}, "a": 0}) == b'{"a":0,"b":{"c":2,"d":1}}'


def test_a_copy_shares_nothing():
    original = {"a": [{}]}
    plain_copy(original)["a"][0]["b"] = 1
    assert original == {"a": [{}]}


@pytest.mark.parametrize("data", [b"", b"<html>", b'{"a":', b'"\xff"'])
def test_what_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"JSON|truncated|UTF-8"):
        decode(data)


def test_nesting_too_deep_to_decode_is_cut_off_and_the_rest_is_kept(caplog):
    deep = '{"a":' * 20_000 + '"}]"' + "}" * 20_000
    value = decode(f'{{"before": "\\"{{[", "deep": {deep}, "after": [1]}}')
    assert (value["before"], value["after"]) == ('"{[', [1])
    assert json.dumps(value["deep"]) == '{"a": ' * 99 + "null" + "}" * 99
    assert "nested too deeply" in caplog.text
