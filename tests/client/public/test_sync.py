"""`tw.SyncClient`, and both clients in a script."""

import inspect
import signal
import subprocess
import sys
from textwrap import dedent

import pytest

import tidewheel as tw
from tests.support import eventually


def test_both_clients_have_the_same_methods_and_arguments():
    def methods(cls):
        public = [name for name in dir(cls) if name == "__init__" or not name.startswith("_")]
        functions = {name: each for name in public if inspect.isfunction(each := getattr(cls, name))}
        return public, {name: list(inspect.signature(each).parameters.values()) for name, each in functions.items()}

    assert methods(tw.SyncClient) == methods(tw.Client)


async def test_it_works_while_an_event_loop_runs(cluster, namespace):
    with tw.SyncClient(kubeconfig=cluster.kubeconfig, namespace=namespace) as client:
        client.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}})
        assert [each["metadata"]["name"] for each in client.iterate("v1/Secret")] == ["a"]
        watch = client.watch("v1/Secret")
        assert next(watch).type == "ADDED"
        client.delete("v1/Secret", "a")
        assert next(watch).type == "DELETED"
        with pytest.raises(tw.NotFound):
            client.get("v1/Secret", "a")


def test_a_script_that_closes_nothing_can_be_interrupted_and_ends_in_silence(proxy):
    script = """
    import asyncio, signal
    import tidewheel as tw

    signal.signal(signal.SIGINT, signal.default_int_handler)

    async def dropped():
        await tw.Client().list("v1/Namespace")

    asyncio.run(dropped())
    kept = tw.Client()
    for _ in range(2):
        asyncio.run(kept.list("v1/Namespace"))
    client = tw.SyncClient()
    unfinished = client.watch("v1/Namespace", fields={"metadata.name": "default"})
    next(unfinished)
    try:
        list(client.watch("v1/Secret", labels="absent"))
    except KeyboardInterrupt:
        print(client.exists("v1/Namespace", "default"))
    """
    command, env = [sys.executable, "-c", dedent(script)], {"KUBECONFIG": str(proxy.kubeconfig)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            eventually(lambda: proxy.requests(watch=True, path="secrets") or process.poll() is not None, 60)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[0], process.returncode) == ("True\n", 0)
        finally:
            process.kill()
