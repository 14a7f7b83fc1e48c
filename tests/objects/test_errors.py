import importlib

import pytest

from tidewheel.objects.errors import TidewheelError, needs_extra


def test_a_missing_package_names_its_extra():
    with pytest.raises(TidewheelError, match=r"'not_installed'.*tidewheel\[local\]"), needs_extra("local"):
        importlib.import_module("not_installed")


def test_a_broken_package_is_not_taken_for_a_missing_one():
    with pytest.raises(ImportError, match="bad symbol"), needs_extra("local"):
        raise ImportError("bad symbol")
