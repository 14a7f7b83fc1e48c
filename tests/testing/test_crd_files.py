"""The files given as `crds=` mean what they mean to kubectl."""

import pytest

from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._operator import read_crds


def test_unquoted_values_are_read_as_kubectl_reads_them(tmp_path):
    file = tmp_path / "crd.yaml"
    file.write_text("kind: CustomResourceDefinition\nenum:\n- =\n- 2030-01-31 12:00:00\n- 1:30\n")
    assert read_crds([file])[0]["enum"] == ["=", "2030-01-31 12:00:00", "1:30"]


def test_a_broken_file_is_named(tmp_path):
    file = tmp_path / "crd.yaml"
    file.write_text("kind: [")
    with pytest.raises(TidewheelError, match=r"Cannot read .*crd\.yaml, line"):
        read_crds([file])
