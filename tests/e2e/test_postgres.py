"""The operator of examples/postgres, in a pod with its generated permissions, running real PostgreSQL."""

import base64
import shutil

import pytest

from tests.e2e.harness.pods import output_of, restricted_pod
from tests.e2e.harness.programs import ROOT
from tests.support import eventually

ORDERS = "CREATE TABLE orders (item text); INSERT INTO orders VALUES ($$it's $(PGUSER)$$)"


@pytest.fixture
def image(images):
    return images.postgres


@pytest.fixture
def storage_class(builtin, images, make_namespace, namespace):
    """None if the cluster has a default class. Otherwise the name of one, with two volumes in folders of the node."""
    classes, volumes = builtin("storageclasses", "storage.k8s.io/v1"), builtin("persistentvolumes")
    marks = (each["metadata"].get("annotations", {}) for each in classes.list())
    if any(each.get("storageclass.kubernetes.io/is-default-class") == "true" for each in marks):
        yield None
        return
    pods = builtin("pods").within(make_namespace(labels={"pod-security.kubernetes.io/enforce": "privileged"}))
    folder, names = f"/var/lib/{namespace}", [f"{namespace}-{number}" for number in (1, 2)]

    def as_root(name, *command):
        spec = restricted_pod(images.base, *command, volumes={"/host": {"hostPath": {"path": folder}}})
        del spec["securityContext"], spec["containers"][0]["securityContext"]
        output_of(pods, name, spec)

    as_root("make", "mkdir", "--mode=777", *(f"/host/{name}" for name in names))
    classes.create(namespace, provisioner="kubernetes.io/no-provisioner", volumeBindingMode="WaitForFirstConsumer")
    for name in names:
        size = {"capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"]}
        volumes.create(name, {"storageClassName": namespace, "hostPath": {"path": f"{folder}/{name}"}, **size})
    yield namespace
    as_root("remove", "find", "/host", "-mindepth", "1", "-delete")
    classes.delete(namespace)
    for name in names:
        volumes.delete(name)


def test_a_row_survives_kills_a_new_setting_a_restore_and_a_deletion(
    installation, image, storage_class, builtin, kubectl, tidewheel, namespace, tmp_path
):
    # The cluster may be somebody's own, so the example gets a group of the test's.
    folder = shutil.copytree(ROOT / "examples/postgres", tmp_path / "postgres")
    source = folder / "postgres.py"
    source.write_text(source.read_text().replace('group="example.com"', f'group="{installation.group}"'))
    installation.deploy("postgres.py", folder=folder)
    databases, pods, secrets = installation.kind("Database"), builtin("pods"), builtin("secrets")
    pods.create("client", restricted_pod(image, "sleep", "infinity"))

    def wait(*targets, **options):
        targets = targets or (f"database.{installation.group}/shop",)
        return tidewheel("wait", *targets, "--namespace", namespace, "--timeout", "5m", **options)

    def change(**spec):
        databases.patch("shop", {"spec": spec})
        wait()

    def password():
        return base64.b64decode(secrets.get("shop-password")["data"]["password"]).decode()

    def sql(text, database="app"):
        """Connect as an application does. The Service's rules follow a new pod within moments."""
        # A connection to the address of a pod that has just gone gets no answer.
        psql = (
            "env",
            "PGCONNECT_TIMEOUT=5",
            f"PGPASSWORD={password()}",
            "psql",
            "-h",
            "shop",
            "-U",
            "postgres",
            "-d",
            database,
            "-Atq",
        )

        def run(text, **options):
            return kubectl("exec", "client", "--namespace", namespace, "--", *psql, "-c", text, **options)

        eventually(lambda: run("SELECT 1", check=False).returncode == 0, 120)
        return run(text).stdout.splitlines()

    spec = {"image": image, "storageClass": storage_class}
    databases.create("shop", spec | {"migrations": {"1": "CREATE TABLE oops"}})
    assert wait(check=False).returncode == 1
    assert builtin("services").get("shop") is None
    change(migrations={"1": ORDERS})
    wait("pod/client", "--min-uptime", "0s")
    sql("INSERT INTO orders VALUES ('kept')")
    rows, first_password = ["it's $(PGUSER)", "kept"], password()

    before = pods.get("shop-0")["metadata"]["uid"]
    for name in installation.pod_names():
        installation.pods.delete(name, gracePeriodSeconds=0)
    kubectl("exec", "shop-0", "--namespace", namespace, "--", "sh", "-c", "kill -QUIT 1", check=False)
    pods.delete("shop-0")
    eventually(lambda: (pod := pods.get("shop-0")) and pod["metadata"]["uid"] != before, 120)
    change(settings={"work_mem": "7MB"})
    assert (sql("SHOW work_mem"), sql("TABLE orders"), password()) == (["7MB"], rows, first_password)

    kubectl("create", "job", "good", "--from", "cronjob/shop-backup", "--namespace", namespace)
    wait("job/good")
    change(migrations={"2": "ALTER TABLE orders RENAME item TO product"})
    sql("DELETE FROM orders; INSERT INTO orders VALUES ('wrong')")
    change(restore={"backup": "good"})
    assert (sql("SELECT product FROM orders"), sql("TABLE orders", "before_restore_1")) == (rows, ["wrong"])
    sql("INSERT INTO orders VALUES ('since')")

    # The new Database runs its restore Job again, which must find that there is nothing to do.
    again = databases.get("shop")["spec"]
    databases.delete("shop", propagationPolicy="Foreground")
    eventually(lambda: databases.get("shop") is None, 180)
    databases.create("shop", again)
    wait()
    assert (sql("TABLE orders"), password()) == ([*rows, "since"], first_password)

    secrets.delete("shop-password")
    eventually(lambda: secrets.get("shop-password") and password() != first_password, 60)
    assert sql("TABLE orders") == [*rows, "since"]

    change(deleteData=True, backups={"schedule": "* * * * *"})
    eventually(lambda: databases.get("shop")["status"]["lastBackupTime"], 180)
    databases.delete("shop")
    eventually(lambda: not builtin("persistentvolumeclaims").list() and secrets.get("shop-password") is None, 180)
    assert "Grant the verb" not in installation.log()
