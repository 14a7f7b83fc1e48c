import json
from collections import UserDict
from types import MappingProxyType
from typing import Any

import msgspec
import pytest
from hypothesis import given

from tests.support.values import maps_with_nulls, quick
from tidewheel.objects.codec import canonical_json, decode_json, decode_with, encode_json, plain_copy


class Text(str):
    def __str__(self):
        return "for display"


class Count(int):
    pass


@quick
@given(maps_with_nulls)
def test_it_agrees_with_the_standard_library(value):
    assert json.loads(encode_json(value)) == decode_json(json.dumps(value)) == value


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
        encode_json({"a": 1j})


def test_sorted_output_does_not_depend_on_the_order_of_insertion():
    assert canonical_json({"b": {"d": 1, "c": 2}, "a": 0}) == b'{"a":0,"b":{"c":2,"d":1}}'


def test_a_copy_shares_nothing():
    original = {"a": [{}]}
    plain_copy(original)["a"][0]["b"] = 1
    assert original == {"a": [{}]}


@pytest.mark.parametrize("data", [b"", b"<html>", b'{"a":', b'"\xff"'])
def test_what_is_not_json_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"JSON|truncated|(?i:UTF-8)"):
        decode_json(data)


@pytest.mark.parametrize("depth", [1200, 1299, 1300, 9990])
@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[null,", "]"), ('{"a":[],"b":', ',"c":{}}')])
def test_nesting_deeper_than_the_stack_is_read_and_written_whole(depth, opening, closing):
    deep = opening * depth + '"}]"' + closing * depth
    text = f'{{"a":"\\"{{[","b":{deep},"c":[1,{deep}]}}'.encode()
    value = decode_json(text)
    assert encode_json(value) == canonical_json(dict(reversed(value.items()))) == text
    assert encode_json(plain_copy(value)) == text


def test_deep_values_reach_typed_fields_whole():
    class Holder(msgspec.Struct, frozen=True):
        raw: list[msgspec.Raw]
        free: Any

    deep = b"[" * 5000 + b"]" * 5000
    found = decode_with(msgspec.json.Decoder(Holder), b'{"raw":[1,%s],"skipped":%s,"free":%s}' % (deep, deep, deep))
    assert ([*map(bytes, found.raw)], encode_json(found.free)) == ([b"1", deep], deep)


@pytest.mark.parametrize(
    "data",
    [b"[" * 5000, b"[" * 5000 + b"}" * 5000, b"[" * 500_000 + b"]" * 500_000],
    ids=["cut", "mismatched", "endless"],
)
def test_deep_text_that_no_server_would_store_is_a_value_error(data):
    with pytest.raises(ValueError, match=r"JSON|truncated"):
        decode_json(data)


def test_a_value_that_contains_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(RecursionError, match="contains itself"):
        encode_json(value)
