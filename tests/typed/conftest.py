import secrets
import types

import pytest

import tidewheel as tw
from tests.support.typed import install_crd
from tidewheel.manifests.crds import crds_of
from tidewheel.registry import Registry


@pytest.fixture(autouse=True)
def registry():
    with Registry().collecting() as registry:
        yield registry


@pytest.fixture
def declare():
    def declare(spec, status=None, name="Thing", **options):
        options = {"group": f"g{secrets.token_hex(4)}.example.com", "version": "v1"} | options
        return types.new_class(name, (tw.Resource[spec, status],), options)

    return declare


@pytest.fixture
def install(registry, api, namespace, made_kinds):
    """Install the CRD declared last."""
    return lambda: install_crd(api, crds_of(registry)[-1], namespace, made_kinds)["v1"]
