"""`tidewheel runner`: runs the handlers of the lifecycle operator."""

import logging
import os
from collections.abc import Sequence

import click

from tidewheel.objects.errors import needs_posix
from tidewheel.runtime.observability.logs import configure_logging


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@click.option("-m", "--module", "modules", multiple=True, metavar="MODULE", help="A module with Python handlers.")
@click.option(
    "--allow-http",
    is_flag=True,
    envvar="TIDEWHEEL_RUNNER_ALLOW_HTTP",
    help="Accept plain http to a host that is neither this machine nor in the cluster.",
)
@click.option("--filter-plugins", is_flag=True, help="Print the folder to put in ANSIBLE_FILTER_PLUGINS, and exit.")
def runner(paths: Sequence[str], modules: Sequence[str], allow_http: bool, filter_plugins: bool) -> None:
    """Run lifecycle handlers, in Ansible or Python.

    FILE and MODULE register the Python functions. The environment says where to ask for runs, and as whom:
    ANARCHY_URL, RUNNER_NAME, RUNNER_TOKEN and POD_NAME.
    """
    needs_posix("A runner")
    # Or importing the lifecycle package would declare its operator.
    os.environ["ANARCHY_COMPONENT"] = "runner"
    from tidewheel.lifecycle.runner.main import FILTER_PLUGINS, serve
    from tidewheel.lifecycle.runner.settings import RunnerSettings

    if filter_plugins:
        click.echo(FILTER_PLUGINS)
        return
    settings = RunnerSettings.from_env(os.environ, allow_http)
    configure_logging()
    logging.root.setLevel(settings.log_level)
    serve(settings, lambda: _load_code(paths, modules))


def _load_code(paths: Sequence[str], modules: Sequence[str]) -> None:
    listed = [name for part in os.environ.get("TIDEWHEEL_RUNNER_CODE", "").split(",") if (name := part.strip())]
    files = [name for name in listed if name.endswith(".py") or os.sep in name]
    paths = list(dict.fromkeys([*paths, *files]))
    modules = [*modules, *(name for name in listed if name not in files)]
    if paths or modules:
        from tidewheel.kopf import install
        from tidewheel.runtime.loader import load

        # An operator's file may declare Kopf handlers too.
        install()
        load(paths, modules)
