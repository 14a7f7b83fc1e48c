"""Run these with `tidewheel claim shop -- pytest`, which sets KUBECONFIG to a copy of the shop."""

import os

import pytest

import tidewheel as tw


@pytest.fixture
def copy():
    assert "TIDEWHEEL_CLAIM" in os.environ, "Without a claim, the tests would use your own cluster."
    return tw.SyncClient()


def test_the_copy_is_ready(copy):
    assert copy.get("apps/v1/Deployment", "shop-web")["status"]["availableReplicas"] == 1
    assert copy.get("batch/v1/Job", "shop-schema")["status"]["succeeded"] == 1
    assert os.environ["CLAIM_SERVICES_SHOP_WEB"] == f"shop-web.{copy.namespace}.svc"


def test_its_credentials_reach_no_other_namespace(copy):
    assert copy.exists("v1/Secret", "shop-db")
    with pytest.raises(tw.Forbidden):
        copy.list("v1/Secret", namespace="default")
