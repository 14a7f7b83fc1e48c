"""The pytest hooks of a run on a named cluster. They are registered only if `--tw-kubeconfig` is given."""

import os
from typing import Any

import pytest

from tidewheel.objects.errors import TidewheelError
from tidewheel.testing._external.cluster import ExternalCluster
from tidewheel.testing._external.guard import MARKER
from tidewheel.testing._external.kubeconfig import single_context

_SHARED = "tidewheel_cluster"
_CONFIG_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


class ExternalClusterPlugin:
    """Holds the named cluster. Under pytest-xdist, only the controller reads the user's file and ends the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._is_worker = hasattr(config, "workerinput")
        if self._is_worker:
            self._shared = config.workerinput[_SHARED]  # type: ignore[attr-defined]
        else:
            _check_spelling(config)
            try:
                kubeconfig = single_context(config.getoption("tw_kubeconfig"), config.getoption("tw_context"))
            except TidewheelError as error:
                raise pytest.UsageError(str(error)) from None
            self._shared = {"kubeconfig": kubeconfig, "run": os.urandom(6).hex()}
        if not (timeout := config.getoption("tw_cleanup_timeout")) >= 0:
            raise pytest.UsageError("--tw-cleanup-timeout must be a number of seconds, 0 or more.")
        self.cluster = ExternalCluster(**self._shared, cleanup_timeout=timeout)
        config.add_cleanup(self.cluster.close)
        self.is_used = False
        """Whether a test may have written to the cluster."""
        self._left: list[str] = []

    def pytest_report_header(self) -> str:
        return f"tidewheel: testing on {self.cluster.server}, the cluster of the context {self.cluster.context!r}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SHARED] = self._shared
        self.is_used = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.cluster.guard.is_confined = item.get_closest_marker(MARKER) is None

    # After the fixtures' teardown, which an interrupted run leaves until now.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self.is_used and not self._is_worker:
            self._left = self.cluster.finish_run()

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._left:
            terminalreporter.section(f"left on {self.cluster.server}", yellow=True)
            terminalreporter.write_line("\n".join(self._left))


def _check_spelling(config: pytest.Config) -> None:
    """Refuse `--tw-kubeconfig FILE` if pytest has missed the project's configuration because of it.

    pytest looks for that before it knows any plugin's options, and so takes the file for a test path.
    """
    here = config.invocation_params.dir
    if config.inipath is None and "--tw-kubeconfig" in config.invocation_params.args:
        for path in (folder / name for folder in (here, *here.parents) for name in _CONFIG_FILES):
            if path.is_file():
                raise pytest.UsageError(f"Write --tw-kubeconfig=FILE with an equals sign, or pytest ignores {path}.")
