"""`tidewheel claim` as a real process: its command, its signals and its death."""

import fcntl
import os
import signal
import sys
import termios

import pytest

from tests.support import eventually
from tidewheel.claims import claim

TELLS_SIGNALS = """
import signal
awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("started", flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
signal.raise_signal(signal.SIGTERM)
"""
LISTENER = (sys.executable, "-Sc", TELLS_SIGNALS)
AS_ON_WINDOWS = """
from tidewheel.cli import main
from tidewheel.cli.claims import signals
from tidewheel.cli.claims.signals import _windows
signals.take_signals = _windows.take_signals
main()
"""


def test_a_command_gets_the_summary_and_the_streams_and_gives_its_exit_code(pools, provider, spawn):
    script = 'read line; echo "$line $CLAIM_SIZE $TIDEWHEEL_CLAIM $1"; yes | head -1; exit 7'
    process = spawn("claim", provider, "-q", "--name=c", "-p", "size=3", "--", "sh", "-c", script, "sh", "--help")
    assert process.communicate("typed\n") == (f"typed 3 {pools.namespace}/c --help\ny\n", "")
    assert process.returncode == 7
    pools.gone(pools.claims, "c")


def test_signals_reach_the_command_once_each(pools, provider, spawn):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", 0) as keys, os.fdopen(terminal) as stdin:
        process = spawn(
            *("claim", provider, "--name=c", "--", *LISTENER),
            stdin=stdin,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        assert process.stdout.readline() == "started\n"
        # Held up, so that a second SIGINT could not merge with the terminal's.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        keys.write(b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        for number in (signal.SIGUSR1, signal.SIGINT):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name}\n"
        assert pools.claims.get("c")
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 128 + signal.SIGTERM)
    pools.gone(pools.claims, "c")


def test_it_says_why_it_waits_and_an_interrupt_leaves_no_claim(pools, provider, spawn):
    process = spawn("claim", provider, "-p", "size=0")
    assert any("NotReady: Thing" in line and "readinessCheck is false" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait()) == ("", 128 + signal.SIGINT)
    eventually(lambda: not pools.claims.list())


def test_the_lifespan_reclaims_after_a_kill_while_an_older_claim_is_renewed(pools, provider, spawn):
    with claim(provider, lifespan="5s") as survivor:
        process = spawn("claim", provider, "--name=c", "--lifespan=5s", "--", "sh", "-c", "echo $THING; exec cat")
        thing = process.stdout.readline().strip()
        first = pools.claims.get("c")["status"]["lifespan"]["end"]
        eventually(lambda: pools.claims.get("c")["status"]["lifespan"]["end"] > first)
        process.kill()
        assert pools.things.get(thing)
        pools.gone(pools.claims, "c")
        pools.gone(pools.things, thing)
        assert pools.things.get(survivor.summary["THING"])


def test_a_command_is_ended_when_its_environment_is_lost(pools, provider, spawn):
    process = spawn("claim", provider, "--name=c", "--", *LISTENER)
    assert process.stdout.readline() == "started\n"
    pools.claims.delete("c")
    assert "The claim c was deleted, or its handle was. Sending SIGTERM" in process.communicate()[1]
    assert process.returncode == 125


def test_the_way_of_windows_outlasts_ctrl_c_and_releases_at_each_kind_of_end(pools, provider, spawn):
    def start(*arguments):
        return spawn("claim", provider, *arguments, program=("-c", AS_ON_WINDOWS))

    waiting, lost = start("-p", "size=0"), start("--name=lost", "--", "sh", "-c", "echo started; exec cat")
    interrupted = start("--name=interrupted", "--", *LISTENER)
    assert any("NotReady" in line for line in waiting.stderr)
    assert lost.stdout.readline() == interrupted.stdout.readline() == "started\n"
    for process in (waiting, interrupted):
        os.killpg(process.pid, signal.SIGINT)  # As a console does.
    pools.claims.delete("lost")
    assert interrupted.stdout.readline() == "SIGINT\n"
    assert (waiting.wait(), lost.wait()) == (128 + signal.SIGINT, 125)
    assert "deletionTimestamp" not in pools.claims.get("interrupted")["metadata"]
    ended = start("--", "sh", "-c", "exit $((CLAIM_SIZE + 6))")
    os.killpg(interrupted.pid, signal.SIGTERM)
    assert ended.wait() == 7
    eventually(lambda: not pools.claims.list())


@pytest.mark.parametrize(("size", "code", "words"), [(9, 125, "maximum of 5"), (1, 126, "Permission denied")])
def test_a_command_that_never_starts_has_a_code_of_its_own(pools, provider, tidewheel, size, code, words):
    result = tidewheel(f"claim {provider} -p size={size} -- {os.devnull}")
    assert (result.exit_code, words in result.stderr) == (code, True), result.output
    eventually(lambda: not pools.claims.list())
