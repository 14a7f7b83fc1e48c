"""The parent of one play. It kills every process of the play at its deadline, or when the runner has gone.

It runs no code of the play's and talks to no server, so it acts even if the runner hangs, is stopped or is killed.
The play is forked before there is a run for it, and waits.
"""

import os
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from tidewheel.lifecycle.runner import _processes
from tidewheel.lifecycle.runner._assignment import Assignment
from tidewheel.lifecycle.runner._channel import Channel
from tidewheel.lifecycle.runner._job import Job, Perform
from tidewheel.lifecycle.runner._operations import Failed, Operations, plain
from tidewheel.lifecycle.runner._results import failure
from tidewheel.lifecycle.runner._settings import Settings


def ward(settings: Settings, perform: Perform, control_fd: int, play_fd: int, output_fd: int) -> None:
    control = Channel(socket.socket(fileno=control_fd))
    folder = Path(tempfile.mkdtemp(prefix="tidewheel-run-", dir=settings.work))
    # Runners may share OUTPUT_DIR, so each run has a folder of its own in there.
    scratch = Path(tempfile.mkdtemp(prefix="output-", dir=settings.output or folder))

    def play() -> None:
        control.close()
        _become_play(output_fd)
        _play(Channel(socket.socket(fileno=play_fd)), perform, folder, scratch, settings.cache)

    code = None
    try:
        _processes.adopt_orphans()
        pid = _processes.fork(play)
        os.close(play_fd)
        os.close(output_fd)
        code = _watch(pid, control)
        if code == 0:
            # What a finished play started in a session of its own is a service that it meant to leave running.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
    finally:
        if code != 0:
            _processes.kill_descendants()
        _processes.remove_tree(scratch)
        _processes.remove_tree(folder)
    control.send({"exit": code})


def _watch(pid: int, control: Channel) -> int | None:
    """The play's exit code, or None if it must be killed."""
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    deadline = None
    try:
        while (code := _processes.reap().get(pid)) is None:
            control.read()
            while control.inbox:
                deadline = control.inbox.popleft()["deadline"]
            left = None if deadline is None else deadline - time.monotonic()
            if control.ended or (left is not None and left <= 0):
                return None
            if woken.fileno() in select.select([control.fileno(), woken.fileno()], [], [], left)[0]:
                woken.recv(4096)
        return code
    finally:
        signal.set_wakeup_fd(-1)
        woken.close()
        waker.close()


def _become_play(output_fd: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    _processes.end_with_parent()
    for standard in (1, 2):
        os.dup2(output_fd, standard)
    os.close(output_fd)
    # Or a play that is killed would take its last lines with it.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)


def _play(channel: Channel, perform: Perform, folder: Path, scratch: Path, cache: Path) -> None:
    if (message := channel.receive()) is None:
        return
    pid = os.getpid()
    try:
        assignment = msgspec.convert(message["assignment"], Assignment)
        given = {**message["given"], "anarchy_output_dir": str(scratch)}
        operations = Operations(channel, in_action=bool(assignment.action))
        result = perform(Job(assignment, given, folder, cache, channel, operations))
    except Failed as error:
        result = failure(str(error))
    except Exception as error:
        traceback.print_exc()
        result = failure(f"The run could not be set up: {type(error).__name__}: {error}")
    _processes.flush_output()
    # A handler's own fork may come back through here too.
    if os.getpid() == pid:
        channel.send({"result": plain(result)})
