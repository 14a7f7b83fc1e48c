"""Sets up a cluster that runs real containers, and runs the end-to-end tests on it. Other arguments go to pytest.

The cluster is the first of these that is possible: the one that `--cluster` names, kind if Docker runs, or the
project's own node.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.e2e.harness.clusters import kind_cluster, named_cluster
from tests.e2e.harness.node import FAMILIES, own_node
from tests.e2e.harness.programs import ROOT, HarnessError, has_docker
from tidewheel.objects.errors import TidewheelError


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.e2e", description=__doc__, allow_abbrev=False)
    parser.add_argument("--cluster", type=Path, metavar="KUBECONFIG", help="use this file's current context")
    parser.add_argument("--registry", help="where to push the images that the named cluster will pull")
    parser.add_argument("--ip-family", choices=FAMILIES, help="of kind or the own node (default: dual)")
    parser.add_argument("--serve", action="store_true", help="run no tests, and keep the cluster until Ctrl-C")
    arguments, rest = parser.parse_known_args()
    if bool(arguments.cluster) != bool(arguments.registry):
        parser.error("a named cluster and a registry go together: the cluster pulls the tests' images from there")
    if arguments.cluster and arguments.ip_family:
        parser.error("a named cluster has its own IP family")
    if arguments.cluster and not arguments.cluster.expanduser().is_file():
        parser.error(f"there is no kubeconfig at {arguments.cluster}")
    return arguments, rest


def choose_cluster(arguments, folder):
    family = arguments.ip_family or "dual"
    if arguments.cluster:
        print(f"Using the cluster of {arguments.cluster}.", flush=True)
        return named_cluster(folder, arguments.cluster.expanduser(), arguments.registry)
    print(f"Starting {'kind' if has_docker() else 'a node without Docker'}, with IP family {family}.", flush=True)
    return kind_cluster(folder, family) if has_docker() else own_node(family)


def main():
    arguments, rest = parse_arguments()
    # A closed terminal must not leave the temporary administrator behind either. Under nohup, the run goes on.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder, choose_cluster(arguments, Path(folder)) as target:
        # The tests get an empty home, so the place of Docker's context, plugins and credentials is named here.
        docker = os.environ.get("DOCKER_CONFIG") or str(Path.home() / ".docker")
        variables = {"E2E_TARGET": target.to_json()}
        # Buildah refuses a folder that has no such file.
        if Path(docker, "config.json").exists():
            variables["DOCKER_CONFIG"] = docker
        if arguments.serve:
            assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
            print(f"Run tests with: {assignments} pytest --timeout=1800 tests/e2e", flush=True)
            signal.pause()
        environment = os.environ | variables
        command = [sys.executable, "-m", "pytest", "-o", "testpaths=tests/e2e", "--timeout=1800", *rest]
        with subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0, stdin=subprocess.DEVNULL) as tests:
            # Interrupted tests still need the cluster, to delete what they made there.
            while tests.returncode is None:
                try:
                    tests.wait()
                except KeyboardInterrupt:
                    tests.send_signal(signal.SIGINT)
        return tests.returncode


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        try:
            sys.exit(main())
        except (HarnessError, TidewheelError) as error:
            sys.exit(str(error))
    sys.exit(130)
