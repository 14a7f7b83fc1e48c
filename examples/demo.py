"""Runs the greetings operator on a throwaway cluster, and takes one object through its life."""

import shlex
import subprocess
import sys
from pathlib import Path

from tidewheel.local import Cluster, ClusterError, isolate

EXAMPLE = Path(__file__).with_name("greetings")


def say(text):
    print(f"\n== {text}", flush=True)


def kubectl(*arguments):
    print(f"$ {shlex.join(['kubectl', *arguments])}", flush=True)
    subprocess.run(["kubectl", *arguments], cwd=EXAMPLE, check=True)


def show_when_greeted(text):
    kubectl("wait", "greeting/first", f"--for=jsonpath={{.status.greet.text}}={text}", "--timeout=60s")
    kubectl("get", "greeting/first", "-o", "custom-columns=SPEC:.spec,STATUS:.status,FINALIZERS:.metadata.finalizers")


def main():
    say("Starting etcd and a Kubernetes API server on loopback")
    with Cluster() as cluster:
        isolate(cluster)
        kubectl("apply", "-f", "crd.yaml")
        kubectl("wait", "-f", "crd.yaml", "--for=condition=Established")

        say("Starting the operator, whose log follows each step")
        print("$ tidewheel run -A handlers.py", flush=True)
        with subprocess.Popen([sys.executable, "-m", "tidewheel", "run", "-A", "handlers.py"], cwd=EXAMPLE) as operator:
            try:
                kubectl("apply", "-f", "greeting.yaml")
                show_when_greeted("Hello, world!")

                say("Changing the object")
                kubectl("patch", "greeting/first", "--type=merge", "-p", '{"spec": {"name": "Tidewheel"}}')
                show_when_greeted("Hello, Tidewheel!")

                say("Deleting it")
                kubectl("delete", "greeting/first", "--timeout=60s")
                kubectl("get", "events", "--field-selector=reason=Greeted", "--sort-by=.metadata.resourceVersion")

                say("Stopping the operator and deleting the cluster")
            finally:
                operator.terminate()
    return operator.returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ClusterError, subprocess.CalledProcessError) as error:
        sys.exit(f"The demo failed. {error}")
