"""A user's tests that need real pods."""

import os
import subprocess
from pathlib import Path

import pytest
from crates import Crate, Spec


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_crate_runs_a_container(tw_operator, tw_client, tw_nodes, name):
    Path(f"{tw_client.namespace}.namespace").touch()
    tw_operator("crates")
    tw_client.create(Crate(name, Spec(image=os.environ["IMAGE"])))
    tw_client.wait_ready(Crate, name, timeout=180)
    command = ["kubectl", "exec", "--namespace", tw_client.namespace, name, "--", "hostname"]
    assert subprocess.check_output(command, text=True) == f"{name}\n"
