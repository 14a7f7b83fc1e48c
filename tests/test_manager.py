"""`tw.Manager` in the test's own loop, and `tw.run()` in programs."""

import asyncio
import inspect
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import asynccontextmanager
from functools import partial

import pytest
import urllib3

import tidewheel as tw
from tests.support import eventually, eventually_async
from tests.support.admission import refusal
from tidewheel import kopf
from tidewheel.kopf.hooks import KopfHooks
from tidewheel.manager import _ManagerOptions
from tidewheel.registry import Registry
from tidewheel.runtime.engine import Runnable
from tidewheel.runtime.manager import ControllerManager

MAP = "v1/ConfigMap"


@asynccontextmanager
async def running(manager):
    task = asyncio.create_task(manager.run())
    try:
        await manager.wait_until_ready()
        yield manager
    finally:
        manager.stop()
        await task


def recorder(name, seen):
    @tw.reconciler(MAP, name=name, labels={"for": "test"})
    async def record(config_map, ctx):
        seen.add((config_map["metadata"]["namespace"], config_map["metadata"]["name"]))

    return record


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


async def test_two_managers_serve_their_own_namespaces_and_stop_one_by_one(cluster, builtin, namespace, make_namespace):
    other, first, second = make_namespace(), set(), set()
    maps, others = builtin("configmaps"), builtin("configmaps").within(other)
    tasks, handler = asyncio.all_tasks(), signal.getsignal(signal.SIGTERM)
    with Registry().collecting():
        one = tw.Manager(reconcilers=[recorder("one", first)], namespaces=namespace, kubeconfig=cluster.kubeconfig)
    with Registry().collecting():
        two = tw.Manager(reconcilers=[recorder("two", second)], namespaces=[other], kubeconfig=cluster.kubeconfig)
    assert not one.is_ready
    async with running(two):
        async with running(one):
            assert one.is_ready
            for kind in (maps, others):
                kind.create("a", labels={"for": "test"})
            await eventually_async(lambda: first and second)
        assert (one.is_ready, two.is_ready) == (False, True)
        for kind in (maps, others):
            kind.create("b", labels={"for": "test"})
        await eventually_async(lambda: len(second) == 2)
    assert (first, second) == ({(namespace, "a")}, {(other, "a"), (other, "b")})
    assert (asyncio.all_tasks(), signal.getsignal(signal.SIGTERM)) == (tasks, handler)
    with pytest.raises(tw.TidewheelError, match="has been run already"):
        await one.run()


async def test_a_standby_is_ready_and_takes_over_when_the_leader_stops(cluster, builtin, namespace):
    seen, maps = [set(), set()], builtin("configmaps")
    options = {"namespaces": [namespace], "kubeconfig": cluster.kubeconfig, "leader_elect": f"{namespace}/lead"}
    managers = []
    for each in seen:
        with Registry().collecting():
            managers.append(tw.Manager(reconcilers=[recorder("maps", each)], **options))
    maps.create("a", labels={"for": "test"})
    async with running(managers[0]):
        await eventually_async(lambda: seen[0])
        async with running(managers[1]):
            maps.create("b", labels={"for": "test"})
            await eventually_async(lambda: len(seen[0]) == 2)
            assert not seen[1]
            managers[0].stop()
            await eventually_async(lambda: len(seen[1]) == 2)


async def test_only_the_chosen_services_run_and_they_end_after_the_reconcilers(cluster, builtin, namespace):
    steps, port = [], free_port()

    async def wait_for_the_end(name):
        steps.append(f"{name} began")
        try:
            await asyncio.Event().wait()
        finally:
            steps.append(f"{name} ended")

    with Registry().collecting():
        chosen = [
            tw.service(name="chosen")(async_call(wait_for_the_end, "service")),
            tw.reconciler(MAP, name="slow", labels={"for": "test"})(async_call(wait_for_the_end, "reconciler")),
        ]
        tw.service(name="left-out")(async_call(wait_for_the_end, "other"))
        manager = tw.Manager(
            reconcilers=chosen, namespaces=[namespace], kubeconfig=cluster.kubeconfig, metrics=f"127.0.0.1:{port}"
        )
    async with running(manager):
        builtin("configmaps").create("a", labels={"for": "test"})
        await eventually_async(lambda: "reconciler began" in steps)
        reply = await asyncio.to_thread(urllib3.request, "GET", f"http://127.0.0.1:{port}/readyz")
        assert reply.data == b"ok"
    assert steps == ["service began", "reconciler began", "reconciler ended", "service ended"]
    socket.create_server(("127.0.0.1", port)).close()


def async_call(function, argument):
    async def call(*_):
        await function(argument)

    return call


async def test_a_failure_is_raised_by_run_and_ends_the_wait_for_readiness(cluster):
    manager = tw.Manager(reconcilers=[], kubeconfig=cluster.kubeconfig, context="absent")
    results = await asyncio.gather(manager.run(), manager.wait_until_ready(), return_exceptions=True)
    assert [isinstance(each, tw.TidewheelError) and "'absent'" in str(each) for each in results] == [True, True]


async def test_a_manager_that_was_stopped_beforehand_makes_no_request(proxy):
    manager = tw.Manager(reconcilers=[], kubeconfig=proxy.kubeconfig)
    manager.stop()
    await manager.run()
    assert proxy.requests() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 2}, "need leader_elect="),
        ({"leader_elect": "Capital"}, "'Capital' will not do"),
        ({"leader_elect": "a", "shards": 0}, "shards= must be a whole number from 1 to 256"),
        ({"metrics": "8080"}, "is not HOST:PORT"),
        ({"metrics": 8080}, "must be text, .* not 8080"),
        ({"namespaces": ["a", 1]}, "must be text, .* not 1"),
        ({"webhooks_listen": ":9443"}, "need webhooks="),
        ({"webhooks": "bogus"}, "address cannot be 'bogus'"),
        ({"reconcilers": [print]}, "has no @tw.reconciler or @tw.service"),
    ],
)
async def test_a_wrong_argument_is_named(cluster, options, message):
    with pytest.raises(tw.TidewheelError, match=message):
        await tw.Manager(kubeconfig=cluster.kubeconfig, **options).run()


def test_run_takes_the_arguments_of_the_manager_and_checks_its_own():
    parameters = inspect.signature(tw.Manager).parameters
    assert list(_ManagerOptions.__annotations__) == list(parameters)
    with pytest.raises(tw.TidewheelError, match="log_format= must be one of plain, full, json, not 'jsn'"):
        tw.run(log_format="jsn")


async def test_run_in_a_running_loop_points_to_the_manager():
    with pytest.raises(tw.TidewheelError, match=r"await tw\.Manager"):
        tw.run()


async def test_kopfs_log_handler_is_removed_even_if_a_runnable_fails_to_close(cluster, namespace):
    class Broken(Runnable):
        async def close(self):
            raise ValueError("broken")

    settings, objects_logger = kopf.OperatorSettings(), logging.getLogger("kopf.objects")
    settings.posting.loggers, before = True, list(objects_logger.handlers)
    manager = ControllerManager(namespaces=namespace, kubeconfig=cluster.kubeconfig)
    options = {"registry": kopf.OperatorRegistry(), "settings": settings, "standalone": True}
    manager.make_hooks = partial(KopfHooks, clusterwide=False, **options)
    manager.add(lambda engine: [Broken()])
    with pytest.raises(ValueError, match="broken"):
        async with running(manager):
            assert objects_logger.handlers != before
    assert objects_logger.handlers == before


PROGRAM = """
import os, sys
import tidewheel as tw

@tw.reconciler("v1/ConfigMap", labels={"for": "test"})
async def maps(config_map, ctx):
    ctx.logger.info("Kopf is imported: %s.", any("kopf" in name.split(".") for name in sys.modules))
"""
RUN = "tw.run(namespaces=[os.environ['NAMESPACE']])"


@pytest.fixture
def start(cluster, namespace, tmp_path):
    """Starts Python in a folder that has the source as main.py, and returns the process and a reader of its log."""
    processes, log = [], tmp_path / "log"

    def start(source, *arguments):
        (tmp_path / "main.py").write_text(source)
        env = {**os.environ, "KUBECONFIG": str(cluster.kubeconfig), "NAMESPACE": namespace}
        with log.open("wb") as output:
            command = [sys.executable, *arguments]
            processes.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output))
        return processes[-1], log.read_text

    yield start
    for process in processes:
        process.kill()
        process.wait()


def stop(process):
    process.terminate()
    return process.wait(30)


@pytest.mark.parametrize("how", ["tw.run()", "tidewheel run"])
def test_an_operator_without_kopf_handlers_never_imports_kopf(start, builtin, namespace, how):
    builtin("configmaps").create("a", labels={"for": "test"})
    if how == "tw.run()":
        process, log = start(PROGRAM + RUN, "main.py")
    else:
        liveness = f"http://127.0.0.1:{free_port()}/"
        process, log = start(PROGRAM, "-m", "tidewheel", "run", "-n", namespace, "-L", liveness, "main.py")
    eventually(lambda: f"[{namespace}/a] Kopf is imported: False." in log())
    assert how == "tw.run()" or urllib3.request("GET", liveness).json() == {}
    assert stop(process) == 0
    assert "Signal SIGTERM is received" in log()


def test_the_pools_operator_never_imports_kopf(start, namespace):
    report = "import atexit, sys; atexit.register(lambda: print([m for m in sys.modules if 'kopf' in m.split('.')]))"
    arguments = ["-n", namespace, "-m", "tidewheel.pools", "--metrics", "127.0.0.1:0", "main.py"]
    process, log = start(report, "-m", "tidewheel", "run", *arguments)
    eventually(lambda: "Initial authentication has finished" in log())
    assert stop(process) == 0
    assert log().splitlines()[-1] == "[]"


def test_run_also_runs_the_kopf_handlers_that_are_declared(start, builtin):
    handlers = """
    from tidewheel import kopf

    for step in ("startup", "cleanup"):
        getattr(kopf.on, step)(id=step)(lambda **_: None)

    @kopf.on.event("configmaps", labels={"for": "test"})
    def seen(**_):
        pass

    tw.run(namespaces=[os.environ["NAMESPACE"]], log_format="json")
    """
    builtin("configmaps").create("a", labels={"for": "test"})
    process, log = start(PROGRAM + textwrap.dedent(handlers), "main.py")
    eventually(lambda: "Handler 'seen' succeeded" in log() and "Kopf is imported: True" in log())
    assert stop(process) == 0
    messages = [json.loads(line)["message"] for line in log().splitlines()]
    assert (messages[0], messages[-1]) == ("Activity 'startup' succeeded.", "Activity 'cleanup' succeeded.")


def test_one_signal_stops_every_manager_of_a_loop(start):
    both = """
    import asyncio

    async def main():
        managers = [tw.Manager(namespaces=[os.environ["NAMESPACE"]]) for _ in range(2)]
        running = asyncio.gather(*(each.run() for each in managers))
        for each in managers:
            await each.wait_until_ready()
        print("Both are ready.", flush=True)
        await running

    asyncio.run(main())
    """
    process, log = start(PROGRAM + textwrap.dedent(both), "main.py")
    eventually(lambda: "Both are ready." in log())
    assert stop(process) == 0


def test_peering_can_be_asked_for_without_kopf_handlers(start, builtin, namespace):
    builtin("configmaps").create("a", labels={"for": "test"})
    process, log = start(PROGRAM, "-m", "tidewheel", "run", "-n", namespace, "--peering", "absent", "main.py")
    eventually(lambda: "Paused until the KopfPeering 'absent' is created" in log())
    assert stop(process) == 0
    assert "Kopf is imported" not in log()


def test_import_kopf_works_in_a_file_of_that_name(start, namespace, tmp_path):
    (tmp_path / "operator").mkdir()
    (tmp_path / "operator" / "kopf.py").write_text("import kopf\nraise SystemExit(kopf.__name__)")
    process, log = start("", "-m", "tidewheel", "run", "-n", namespace, "operator/kopf.py")
    assert (process.wait(60), log()) == (1, "tidewheel.kopf\n")


async def test_declared_webhooks_need_an_address_and_are_served_at_it(cluster, namespace, widgets):
    options = {"namespaces": [namespace], "kubeconfig": cluster.kubeconfig}
    with Registry().collecting():

        class Widget(tw.Resource[dict[str, int], None], group=widgets.group, version="v1"):
            pass

        @tw.validator(Widget)
        def refuse(widget, admission):
            raise tw.Denied("No widgets today.")

        without, manager = tw.Manager(**options), tw.Manager(webhooks="local", **options)
    with pytest.raises(tw.TidewheelError, match="needs --webhooks, or webhooks= in Python"):
        await without.run()
    async with running(manager):
        assert "No widgets today." in await asyncio.to_thread(eventually, lambda: refusal(widgets, {}))
