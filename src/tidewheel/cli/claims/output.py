"""What the commands for claims print: their progress, and an environment in each form."""

import json
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from tidewheel.claims.options import ClaimLocation
from tidewheel.claims.types import Environment
from tidewheel.objects.times import format_duration

if TYPE_CHECKING:
    from tidewheel.readiness.verdicts import Verdict


class ProgressPrinter:
    """Writes lines to standard error. A terminal that has hung up must not keep the claim from being released."""

    def __init__(self, *, quiet: bool, has_variables: bool) -> None:
        self._quiet, self._has_variables, self._started = quiet, has_variables, time.monotonic()

    def waiting(self, name: str, verdict: "Verdict") -> None:
        elapsed = format_duration(time.monotonic() - self._started)
        self.say(f"[{elapsed:>6}] {name}: {verdict.reason}: {verdict.message}")

    def renamed(self, text: str) -> None:
        if self._has_variables:
            self.warn(text)

    def say(self, text: str) -> None:
        if not self._quiet:
            self.warn(text)

    def warn(self, text: str) -> None:
        with suppress(OSError):
            click.echo(text, err=True)


def print_environment(environment: Environment, form: str, location: ClaimLocation) -> None:
    """Print the environment with its secret values, for `-o json` or `-o env`."""
    from tidewheel.claims.kubeconfigs import OWN_KUBECONFIG, claimant_variables

    if form == "json":
        text = json.dumps(environment.summary, indent=2, sort_keys=True) + "\n"
    elif environment.variables.keys() & {"KUBECONFIG", OWN_KUBECONFIG}:
        text = as_exports({**environment.variables, **claimant_variables(location)})
    else:
        text = as_exports(environment.variables)
    click.echo(text.encode(), nl=False)


def as_exports(variables: Mapping[str, str]) -> str:
    """The variables for `-o env`, quoted for a shell."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
