import json

import pytest

from tidewheel.objects.records import is_older, parse_record
from tidewheel.objects.resources import ApiResource

SECRETS = ApiResource("", "v1", "secrets", "Secret")


def parse(metadata, **fields):
    return parse_record(json.dumps({"metadata": metadata, **fields}).encode(), SECRETS)


def test_the_identity_is_read_from_the_metadata():
    record = parse({"namespace": "ns", "name": "a", "uid": "u", "resourceVersion": "7"})
    assert (record.key, record.uid, record.version, record.deleting) == (("ns", "a"), "u", "7", False)
    assert str(record) == "ns/a"


def test_a_cluster_scoped_object_that_is_being_deleted():
    record = parse({"name": "a", "namespace": "", "deletionTimestamp": "2030-01-01T00:00:00Z"})
    assert (record.key, record.deleting, str(record)) == ((None, "a"), True, "a")


def test_a_list_item_is_given_its_kind_and_version():
    assert parse({"name": "a"}).body() == {"kind": "Secret", "apiVersion": "v1", "metadata": {"name": "a"}}
    assert parse({"name": "a"}, kind="Other").body()["kind"] == "Other"


def test_each_reader_gets_a_body_of_its_own():
    record = parse({"name": "a"})
    record.body()["metadata"].clear()
    assert record.body()["metadata"] == {"name": "a"}


def test_printing_a_record_does_not_show_its_content():
    record = parse({"name": "a", "resourceVersion": "7"}, data={"password": "hunter2"})
    assert repr(record) == "<Record a at 7>"


@pytest.mark.parametrize(
    ("version", "other", "older"),
    [("9", "10", True), ("10", "9", False), ("7", "7", False), ("", "1", False), ("a", "b", False), ("1", "b", False)],
)
def test_only_numbers_have_an_order(version, other, older):
    assert is_older(version, other) == older
