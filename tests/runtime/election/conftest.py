import pytest


@pytest.fixture
def leases(builtin):
    return builtin("leases", "coordination.k8s.io/v1")
