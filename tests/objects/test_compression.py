import hashlib

import pytest

from tests.support.values import record
from tidewheel.objects.codec import encode_json
from tidewheel.objects.compression import RecordCompressor, decompressed, whole_body


def with_fields(count, salt):
    fields = {f"f:{hashlib.sha256(f'{salt}{n}'.encode()).hexdigest()}é": {} for n in range(count)}
    return {"metadata": {"name": "a", "managedFields": [{"manager": salt, "fieldsV1": fields}]}, "spec": {}}


@pytest.mark.parametrize("salt", ["first", "other"])
@pytest.mark.parametrize("count", [0, 10, 5000])
@pytest.mark.parametrize("first_count", [0, 10, 5000])
def test_managed_fields_come_back_whatever_the_kinds_first_object_was(first_count, count, salt):
    compressor, body = RecordCompressor(), with_fields(count, salt)
    compressor.compress(record(raw=encode_json(with_fields(first_count, "first"))))
    small = compressor.compress(record(raw=encode_json(body)))
    assert small.body() == {"metadata": {"name": "a"}, "spec": {}}
    assert whole_body(small) == decompressed(small).body() == body
