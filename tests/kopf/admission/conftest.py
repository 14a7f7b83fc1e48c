import pytest

from tests.support.admission import Webhooks


@pytest.fixture
def webhooks(api, cluster, tmp_path, made_kinds):
    made = Webhooks(api, cluster, tmp_path)
    yield made
    made.delete()
