"""Checks what can be checked for other platforms without running on them: wheels and types."""

import subprocess
import sys

_EXTRAS = {
    "x86_64-manylinux_2_34": ["--extra", "all"],
    "aarch64-manylinux_2_34": ["--extra", "all"],
    "x86_64-apple-darwin": ["--extra", "all"],
    "aarch64-apple-darwin": ["--extra", "all"],
    "x86_64-pc-windows-msvc": [],
}
# All that `claim`, `release`, `status` and `wait` can import.
_ON_WINDOWS = ("cli/claims", "cli/wait", "claims", "readiness", "client", "objects")


def check(run, uv, pythons, report):
    for target, extras in _EXTRAS.items():
        for python in pythons:
            options = "--python-platform", target, "--python-version", python, "--only-binary", ":all:"
            run(uv, "pip", "compile", "--quiet", "pyproject.toml", *options, *extras, stdout=subprocess.DEVNULL)
    report(f"The dependencies have wheels for Python {', '.join(pythons)} on {', '.join(_EXTRAS)}.")
    options = "--platform=win32", "--follow-imports=silent", "--cache-dir=.mypy_cache/windows"
    run(sys.executable, "-m", "mypy", *options, *(f"src/tidewheel/{each}" for each in _ON_WINDOWS))
    report("The client commands use nothing that mypy knows Windows to lack.")
