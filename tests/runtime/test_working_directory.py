"""`-m` finds modules in the working directory, which shadows nothing that Tidewheel imports."""

import os
import subprocess
import sys

OPERATOR = """
import importlib.util
import sibling, colorsys, yaml
import tidewheel as tw

assert importlib.util.find_spec("pyngrok") is None

class Mouse(tw.Resource[None, None], group=sibling.GROUP, version="v1"):
    pass
"""


def crds(folder, module, **env):
    # With -P, the path is as the installed command has it.
    command = [sys.executable, "-P", "-m", "tidewheel", "crds", "-m", module]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def test_a_named_module_comes_first_and_the_rest_of_the_directory_last(tmp_path):
    for name in ("mice/__init__", "installed/mice", "colorsys", "yaml", "pyngrok", "operator"):
        (file := tmp_path / f"{name}.py").parent.mkdir(exist_ok=True)
        file.write_text("" if name == "mice/__init__" else "raise SystemExit('The wrong file was imported.')")
    (tmp_path / "mice/main.py").write_text(OPERATOR)
    (tmp_path / "sibling.py").write_text("GROUP = 'example.com'")
    found = crds(tmp_path, "mice.main", PYTHONPATH=str(tmp_path / "installed"))
    assert "name: mouses.example.com" in found.stdout, found.stderr
    assert "operator.py cannot be imported, since 'operator' is a module of Python" in crds(tmp_path, "operator").stderr
    assert "'mice.main' was not found" in crds(tmp_path, "mice.main", PYTHONSAFEPATH="1").stderr
