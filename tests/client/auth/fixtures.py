"""What the tests of credentials share."""

import base64
import json
import sys
import textwrap
import time

import yaml

from tidewheel.client.api import RestClient


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


def b64(data):
    return base64.b64encode(data).decode()


def config(cluster, user, name="dev", **context):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return str(path)


def entry(cluster):
    """The kubeconfig's entry for a local cluster."""
    return {"server": cluster.server, "certificate-authority-data": b64(cluster.authority.certificate)}


def account_token(api, namespace, name):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.create(path, {"metadata": {"name": name}})
    return api.create(f"{path}/{name}/token", {"spec": {}})["status"]["token"]


async def user_info(client):
    reply = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return json.loads(reply)["status"]["userInfo"]


async def whoami(client_or_source):
    """The name that the server knows us by, without the prefix that a service account's has."""
    if isinstance(client_or_source, RestClient):
        return (await user_info(client_or_source))["username"].rpartition(":")[2]
    async with RestClient(client_or_source) as client:
        return await whoami(client)


def mount_service_account(monkeypatch, folder, cluster, token):
    """Make this process look like a pod of the cluster."""
    folder.mkdir()
    (folder / "token").write_text(token)
    (folder / "namespace").write_text("home\n")
    (folder / "ca.crt").write_bytes(cluster.authority.certificate)
    monkeypatch.setattr("tidewheel.client.auth.in_cluster.SERVICE_ACCOUNT", folder)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.server.rpartition(":")[2])


def script(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable} -S\n{textwrap.dedent(source)}")
    path.chmod(0o700)
    return path
