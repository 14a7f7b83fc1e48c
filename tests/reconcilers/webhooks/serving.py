"""Serves a registry's hooks to the real API server. Tests' requests block, so this runs in a loop of its own."""

import asyncio
import threading
from contextlib import contextmanager

import yaml

from tidewheel.client.api import RestClient
from tidewheel.client.auth.loading import load_credentials
from tidewheel.reconcilers.webhooks.address import WebhookAddress
from tidewheel.reconcilers.webhooks.server import HookServer
from tidewheel.runtime.engine import Engine

RBAC = "/apis/rbac.authorization.k8s.io/v1"


@contextmanager
def serving(registry, kubeconfig):
    """Yield a function that starts a server. Its `stop` ends one, and the end of the block all."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    running = {}

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(60)

    async def start(address, kubeconfig):
        engine = Engine(RestClient(load_credentials(str(kubeconfig))), "tests")
        server = HookServer(engine, registry, address)
        running[server] = engine
        await server.start()
        return server

    def serve(address=None, kubeconfig=kubeconfig):
        return run(start(address or WebhookAddress(), kubeconfig))

    def stop(server):
        engine = running.pop(server)
        run(server.close())
        run(engine.close())
        assert engine.failure is None

    serve.stop = stop
    try:
        try:
            yield serve
        finally:
            for server in list(running):
                stop(server)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def account_with(api, access, namespace, cluster, folder):
    api.create(f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "operator"}})
    subjects = [{"kind": "ServiceAccount", "name": "operator", "namespace": namespace}]
    for root, kind, rules in (
        (RBAC, "ClusterRole", access.cluster),
        (f"{RBAC}/namespaces/{namespace}", "Role", access[1]),
    ):
        metadata = {"metadata": {"name": namespace}}
        api.create(f"{root}/{kind.lower()}s", metadata | {"rules": rules})
        binding = {"subjects": subjects, "roleRef": {"kind": kind, "name": namespace}}
        api.create(f"{root}/{kind.lower()}bindings", metadata | binding)
    token = api.create(f"/api/v1/namespaces/{namespace}/serviceaccounts/operator/token", {})["status"]["token"]
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return folder / "kubeconfig"
