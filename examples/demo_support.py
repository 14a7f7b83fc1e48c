"""What the demos share: a throwaway cluster with the operators, and a way to show commands."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import yaml
from rich.console import Console

from tidewheel import TidewheelError
from tidewheel.local import Cluster, isolate

OPERATORS = ("-m", "tidewheel.pools", "-m", "tidewheel.environments", "-m", "tidewheel.lifecycle")
TIMEOUT = 120
RUNNERS = 2
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The pipe closes when this process ends, even by SIGKILL. The program's process group then gets the signal.
_END_WITH_PARENT = 'exec 3<&0; signal=$1; shift; (read -r _ <&3; kill -s "$signal" 0) & exec "$@" </dev/null 3<&-'

console = Console(highlight=False, markup=False, soft_wrap=True)


class DemoError(Exception):
    pass


def run_demo(demo):
    """Call `demo` with an ExitStack, which is unwound however it ends."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with ExitStack() as stack:
            try:
                demo(stack)
            finally:
                _ignore_stop_signals()
    except (DemoError, TidewheelError) as error:
        sys.exit(f"\nThe demo failed. {error}")
    console.print("\nEverything has been stopped and removed.", style="green")


def _interrupt(number, _):
    _ignore_stop_signals()
    raise SystemExit(128 + number)


def _ignore_stop_signals():
    """A second Ctrl-C must not cut the clean-up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def start_cluster(stack):
    """Start a cluster with our CRDs, and make it the only one that later commands can find."""
    cluster = stack.enter_context(Cluster())
    isolate(cluster)
    os.environ["OPERATOR_NAMESPACE"] = "default"
    cluster.install_crds(list(yaml.safe_load_all(run("tidewheel", "crds", *OPERATORS))))
    return cluster


def start_operators(stack, cluster, handlers):
    """Start the operators in one process, and return once its runners have loaded the file of handlers."""
    log = cluster.folder / "operator.log"
    environment = os.environ | {
        "TIDEWHEEL_LIFECYCLE_LISTEN": "127.0.0.1:0",
        "TIDEWHEEL_LOCAL_RUNNERS": str(RUNNERS),
        "TIDEWHEEL_RUNNER_CODE": str(handlers),
        # What a handler's libraries leave there goes with the cluster.
        "TMPDIR": str(cluster.folder),
    }
    command = _resolved(["tidewheel", "run", "-A", "--standalone", *OPERATORS])
    operator = stack.enter_context(background(command, log, env=environment))

    def serving():
        if operator.poll() is not None or "could not start" in log.read_text() or "ended with code" in log.read_text():
            raise DemoError("The operator or a runner ended while starting.")
        return log.read_text().count(" for runs.") >= RUNNERS

    until(serving, "the runners")


@contextmanager
def background(command, log, stop="TERM", **options):
    """Run a program that cannot outlive this process. A failure of the demo shows the end of its log."""
    with log.open("w") as output:
        process = subprocess.Popen(
            ["sh", "-c", _END_WITH_PARENT, "sh", stop, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        with process:
            yield process
    except DemoError as error:
        ending = "\n".join(log.read_text().splitlines()[-15:])
        raise DemoError(f"{error}\n\n{log.name} ends:\n{ending}") from error


def say(text):
    console.print(f"\n{text}", style="bold cyan")


def note(text):
    console.print(f"  {text}", style="green")


def run(*command, **options):
    """Run a command, and return what it prints."""
    try:
        result = subprocess.run(_resolved(command), capture_output=True, text=True, timeout=TIMEOUT, **options)
    except subprocess.TimeoutExpired:
        raise DemoError(f"`{_line(command)}` did not end within {TIMEOUT} s.") from None
    if result.returncode:
        raise DemoError(f"`{_line(command)}` ended with status {result.returncode}.\n{result.stdout}{result.stderr}")
    return result.stdout


def show(*command, **options):
    """Run a command where the reader can see it, and return what it printed."""
    console.print(f"$ {_line(command)}", style="bold")
    output = run(*command, **options)
    for line in output.splitlines():
        console.print(f"  {line}".rstrip())
    return output


def until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise DemoError(f"Waited {TIMEOUT} s for {what}.")
        time.sleep(0.1)
    return result


def until_full(pool):
    size = run("kubectl", "get", "resourcepool", pool, "-o", "jsonpath={.spec.minAvailable}")
    condition = f"--for=jsonpath={{.status.resourceHandleCount.ready}}={size}"
    try:
        run("kubectl", "wait", "resourcepool", pool, condition, f"--timeout={TIMEOUT - 10}s")
    except DemoError as error:
        reasons = "jsonpath={range .items[*]}{.status.conditions[?(@.type=='Ready')].message}{'\\n'}{end}"
        raise DemoError(f"{error}{run('kubectl', 'get', 'resourcehandles', '-o', reasons)}") from None


def _line(command):
    return shlex.join(map(str, command))


def _resolved(command):
    """Run `tidewheel` with this Python, since the virtual environment need not be on PATH."""
    return [sys.executable, "-m", *command] if command[0] == "tidewheel" else list(command)
