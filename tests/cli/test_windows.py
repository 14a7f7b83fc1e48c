"""What the commands do on Windows, as far as another system can show it. `make matrix` checks their types for it."""

import os
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tidewheel.cli import main
from tidewheel.client.programs import find_windows_program
from tidewheel.objects import errors


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("az", "first/az.cmd"),
        ("az.exe", "second/az.exe"),
        ("aws", "second/aws.exe"),
        ("second/az", "second/az.exe"),
        ("./here", "here.bat"),
        ("here", None),
        ("script", None),
        ("a" * 5000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_program_is_found_by_its_ending_and_not_in_the_working_folder(tmp_path, monkeypatch, name, found):
    monkeypatch.chdir(tmp_path)
    for file in ("first/az", "first/az.cmd", "first/script", "second/az.exe", "second/aws.exe", "here.bat"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    path = os.pathsep.join([str(tmp_path / "first"), "", f'"{tmp_path / "second"}"'])
    environ = {"PATH": path, "PATHEXT": ".EXE;.BAT;.CMD;"}
    assert find_windows_program(name, environ) == (found and str(tmp_path / found))


@pytest.mark.parametrize("arguments", ["runner", "exec main.py", "run --reload -A main.py"])
def test_what_needs_posix_says_so(monkeypatch, arguments):
    monkeypatch.setattr(errors, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("tidewheel.cli.run.command.tune_garbage_collector", lambda: None)
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, "On Windows, run it inside WSL." in result.stderr) == (1, True), result.output
