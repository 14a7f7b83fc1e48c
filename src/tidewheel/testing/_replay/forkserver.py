"""The fork server's program, which imports the engine once and forks an operator on each request.

It imports none of the operator's own code, so each child loads that afresh, under its own environment. It reaps a child
only when told to, so a child's ID cannot be reused while the test may still signal it. When the test ends, it kills all
its children.
"""

import gc
import importlib
import os
import runpy
import signal
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

from tidewheel.local.isolation import redirect_imported_clients
from tidewheel.manifests.crds import crds_of
from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.registry import current_registry
from tidewheel.runtime.loader import alias_kopf, load
from tidewheel.testing._replay.agent import Agent

# To import these declares nothing, starts no thread and reads no setting of the operator's.
_LIBRARIES = {"aiohttp", "cryptography", "jinja2", "jmespath", "jsonschema_rs", "kubernetes", "kubernetes_asyncio"}
_LIBRARIES |= {"prometheus_client", "pydantic", "regex", "requests", "tidewheel", "urllib3", "uvloop", "yaml"}
_OPERATORS = ("tidewheel.pools", "tidewheel.lifecycle", "tidewheel.__main__")


def _serve(requests: Connection) -> None:
    children: set[int] = set()
    try:
        while True:
            request = requests.recv()
            if "preload" in request:
                _preload(request["preload"])
                requests.send(None)
            elif "end" in request:
                children.remove(request["end"])
                requests.send(_end(request["end"]))
            else:
                children.add(pid := _fork(requests, request, recv_handle(requests)))
                requests.send(pid)
    except (EOFError, OSError):
        return
    finally:
        for pid in children:
            _end(pid)


def _preload(modules: Iterable[str]) -> None:
    for name in modules:
        if name.partition(".")[0] in _LIBRARIES and not name.startswith(_OPERATORS):
            # Some entries of `sys.modules` are made by other modules, and cannot be imported by name.
            with suppress(ImportError):
                importlib.import_module(name)
    gc.freeze()


def _fork(requests: Connection, request: Json, descriptor: int) -> int:
    if (pid := os.fork()) == 0:
        requests.close()
        _run_child(request, Connection(descriptor))
    os.close(descriptor)
    # Both sides do this, so that the group exists before either relies on it.
    with suppress(ProcessLookupError, PermissionError):
        os.setpgid(pid, pid)
    return pid


def _end(pid: int) -> int:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _run_child(request: Json, channel: Connection) -> NoReturn:
    code = 1
    try:
        os.setpgid(0, 0)
        os.set_inheritable(channel.fileno(), False)
        _set_up_child(request)
        if "arguments" in request:
            Agent(channel, request["expects_silence"]).start()
            sys.argv = ["tidewheel", "run", *request["arguments"]]
            runpy.run_module("tidewheel", run_name="__main__")
        else:
            alias_kopf()
            load(request["files"], request["modules"])
            channel.send({"crds": crds_of(current_registry()), "modules": sorted(sys.modules)})
        code = 0
    except SystemExit as exit:
        code = exit.code if isinstance(exit.code, int) else 1
    except TidewheelError as error:
        print(error, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _set_up_child(request: Json) -> None:
    with Path(request["log"]).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.path[:] = request["path"]
    redirect_imported_clients(os.environ["KUBECONFIG"])


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
