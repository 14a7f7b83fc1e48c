"""Tests on simulated nodes, where pods become ready and Jobs succeed, although no container runs."""

from collections.abc import Iterator

import postgres
import pytest
from postgres import Database, DatabaseSpec

import tidewheel as tw
from tidewheel.k8s.batch.v1 import Job
from tidewheel.k8s.core import v1 as core
from tidewheel.testing import Client, StartOperator, eventually


@pytest.fixture
def shop(tw_client: Client, tw_operator: StartOperator, tw_nodes: object) -> Iterator[Database]:
    """A Database that has yet to be created, and volumes for its claims, since the cluster has no provisioner."""
    names = [f"{tw_client.namespace}-{number}" for number in (1, 2)]
    for name in names:
        spec = core.PersistentVolumeSpec(
            storage_class_name=tw_client.namespace,
            capacity={"storage": "5Gi"},
            access_modes=["ReadWriteOnce"],
            host_path=core.HostPathVolumeSource(path=f"/tmp/{name}"),
        )
        tw_client.create(core.PersistentVolume(name, spec))
    tw_operator(postgres)
    yield Database("shop", DatabaseSpec(storage_class=tw_client.namespace, migrations={"1": "SELECT $$a$$"}))
    for name in names:
        tw_client.delete(core.PersistentVolume, name)


def uid(client: Client, kind: str, name: str) -> str:
    return str(client.get(kind, name)["metadata"]["uid"])


def change(client: Client, **spec: object) -> None:
    client.patch(Database, "shop", {"spec": spec})
    client.wait_ready(Database, "shop")


def test_the_life_of_a_database(tw_client: Client, shop: Database) -> None:
    tw_client.create(shop)
    assert tw_client.wait_ready(Database, "shop").status.address == f"shop.{tw_client.namespace}.svc:5432"
    migrated = tw_client.get(Job, "shop-migrate").status.completion_time
    opened = tw_client.get(core.Service, "shop").metadata.creation_timestamp
    assert migrated is not None
    assert opened is not None
    assert migrated <= opened
    password = tw_client.get(core.Secret, "shop-password").data

    pod, migration = uid(tw_client, "v1/Pod", "shop-0"), uid(tw_client, "batch/v1/Job", "shop-migrate")
    change(tw_client, settings={"work_mem": "8MB"})
    assert uid(tw_client, "v1/Pod", "shop-0") != pod
    assert uid(tw_client, "batch/v1/Job", "shop-migrate") == migration

    change(tw_client, restore={"backup": "nightly"})
    assert tw_client.get(Job, "shop-restore").status.succeeded == 1
    assert uid(tw_client, "batch/v1/Job", "shop-migrate") != migration

    tw_client.patch(Database, "shop", {"spec": {"paused": True, "settings": {"work_mem": "9MB"}}})
    eventually(lambda: "Paused" in {each.type for each in tw_client.get(Database, "shop").conditions})
    assert tw_client.get(core.ConfigMap, "shop-config").data == {"settings.conf": "work_mem = '8MB'\n"}

    volume = uid(tw_client, "v1/PersistentVolumeClaim", "shop-data")
    tw_client.delete(Database, "shop")
    eventually(lambda: not tw_client.exists(Database, "shop"))
    shop.spec.delete_data = True
    tw_client.create(shop)
    tw_client.wait_ready(Database, "shop")
    assert uid(tw_client, "v1/PersistentVolumeClaim", "shop-data") == volume
    assert tw_client.get(core.Secret, "shop-password").data == password

    tw_client.delete(Database, "shop")
    eventually(lambda: all(each.metadata.deletion_timestamp for each in tw_client.list(core.PersistentVolumeClaim)))
    eventually(lambda: not tw_client.exists(core.Secret, "shop-password"))


def test_a_setting_stays_text() -> None:
    db = Database("shop", DatabaseSpec(settings={"cluster_name": "it's\nfsync = off\\"}))
    assert postgres.settings(db).data == {"settings.conf": "cluster_name = 'it''s\\nfsync = off\\\\'\n"}
    db.spec.settings = {"fsync = off #": ""}
    with pytest.raises(tw.TerminalError, match="not the name of a parameter"):
        postgres.settings(db)
