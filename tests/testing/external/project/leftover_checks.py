"""A user's test in whose namespace another controller holds an object."""

import os
import subprocess
from pathlib import Path

from crates import Crate, Spec


def test_another_controller_adds_its_finalizer(tw_operator, tw_client):
    Path(f"{tw_client.namespace}.namespace").touch()
    tw_operator("crates")
    tw_client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "held"}})
    patch = '{"metadata": {"finalizers": ["example.com/another"]}}'
    subprocess.run(["kubectl", "patch", "--namespace", tw_client.namespace, "configmap/held", "-p", patch], check=True)
    # Someone else has begun to use the kind.
    theirs = f'{{"apiVersion": "{os.environ["GROUP"]}/v1", "kind": "Crate", "metadata": {{"name": "theirs"}}}}'
    tw_client.create(Crate("ours", Spec()))
    subprocess.run(["kubectl", "create", "--namespace", os.environ["THEIRS"], "-f-"], input=theirs.encode(), check=True)
