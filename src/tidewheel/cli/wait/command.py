"""`tidewheel wait`: takes kubectl's arguments, runs the wait, and turns its outcome into an exit code.

Everything that the user wrote is checked before the HTTP client is imported.
"""

import atexit
import gc
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from tidewheel.cli.flags import KubectlCommand, parsed_by
from tidewheel.cli.wait.arguments import TargetArguments, select_targets
from tidewheel.cli.wait.output import print_objects, report_absent, show_progress
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.times import parse_duration
from tidewheel.readiness.verdicts import Rules, load_rules, parse_min_ready
from tidewheel.readiness.verdicts.uptime import DEFAULT_MIN_UPTIME
from tidewheel.readiness.waiter.options import WaitOptions, parse_until
from tidewheel.readiness.waiter.results import WaitResult

_EXIT_CODES = {"ready": 0, "failed": 1, "timeout": 3}
_INTERRUPTED = 130
_WEEK = 7 * 24 * 3600.0

_EXAMPLES = """\b
Examples:
  kubectl apply -f app/ && tidewheel wait -f app/
  tidewheel wait deployment/web job/migrate --timeout 10m
  tidewheel wait pods -l app=db --min-count 3 --grace 1m
  tidewheel wait service/web --for 'jsonpath={.status.loadBalancer.ingress}'

Exit codes: 0 ready, 1 failed, 2 usage or access, 3 timeout.
"""


class _UsageOrAccessError(click.ClickException):
    """An error that exits with 2, since 1 means that an object has failed."""

    exit_code = 2


def _timeout(text: str) -> float:
    seconds = parse_duration(text)
    return _WEEK if seconds < 0 else seconds


def _non_negative(text: str) -> float:
    if (seconds := parse_duration(text)) < 0:
        raise TidewheelError("it cannot be negative.")
    return seconds


def _rules(paths: tuple[str, ...]) -> Rules | None:
    return reduce(Rules.__or__, map(load_rules, paths)) if paths else None


def _duration_option(name: str, parse: Callable[[str], float], text: str) -> Callable[[Any], Any]:
    return click.option(name, metavar="DURATION", callback=parsed_by(parse), help=text)


_FILE = click.Path(readable=False, allow_dash=True)


@click.command(cls=KubectlCommand, epilog=_EXAMPLES)
@click.argument("resources", nargs=-1, metavar="[TYPE/NAME... | TYPE [NAME...]]")
@click.option("-f", "--filename", "files", multiple=True, type=_FILE, help="A manifest, a folder of them, or -.")
@click.option("-k", "--kustomize", "kustomizations", multiple=True, type=_FILE, help="A folder for kubectl kustomize.")
@click.option("-R", "--recursive/--no-recursive", default=True, help="Read folders within folders (the default).")
@click.option("--chart", "charts", multiple=True, type=_FILE, help="An Armada chart document, for its wait block.")
@click.option("-l", "--selector", "labels", metavar="LABELS", help="Select by labels: app=web,tier!=cache.")
@click.option("--field-selector", "fields", metavar="FIELDS", help="Select by fields: spec.nodeName=a.")
@click.option("--all/--no-all", "everything", help="Select every object of the type.")
@click.option("-n", "--namespace", metavar="NAME", help="By default, that of the context.")
@click.option("-A", "--all-namespaces/--no-all-namespaces", help="Select in every namespace.")
@click.option(
    "--for",
    "until",
    multiple=True,
    metavar="STATE",
    callback=parsed_by(parse_until),
    help="ready (the default), create, delete, condition=TYPE[=VALUE] or jsonpath={PATH}[=VALUE]. All must hold.",
)
@_duration_option("--timeout", _timeout, "By default 5m, or the chart's. 0 checks once.")
@_duration_option("--settle", _non_negative, "How long all must stay ready and unchanged.")
@_duration_option("--min-uptime", _non_negative, "How long a container with no probe must have run. By default 10s.")
@_duration_option(
    "--grace", _non_negative, "Fail once a crash loop, a failing image pull or the like has lasted this long."
)
@click.option("--fail-fast/--no-fail-fast", default=True, help="End as soon as an object has failed (the default).")
@click.option("--min-ready", metavar="N|N%", callback=parsed_by(parse_min_ready), help="Pods needed of each workload.")
@click.option("--min-count", metavar="N", type=click.IntRange(1), help="How many objects a selector must match.")
@click.option("--optional", is_flag=True, help="Pass if nothing matches, rather than wait for something to.")
@click.option("--strict", is_flag=True, help="Never assume that an object is ready, or rightly absent.")
@click.option("--rules", multiple=True, type=_FILE, callback=parsed_by(_rules), help="Readiness rules for your kinds.")
@click.option("-o", "--output", type=click.Choice(["name", "json", "yaml"]), help="Print the ready objects like this.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("--kubeconfig", type=_FILE, help="By default, the files in KUBECONFIG, or ~/.kube/config.")
@click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
def wait(**flags: Any) -> None:
    """Wait until objects are ready, and say why if they are not.

    Objects and kinds that do not exist yet are awaited too.
    """
    try:
        result = _run(flags)
    except TidewheelError as error:
        raise _UsageOrAccessError(str(error)) from error
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    print_objects(result.findings, flags["output"])
    if flags["quiet"]:
        report_absent(result.findings)
    if not result:
        click.echo(result.explanation, err=True)
    elif flags["charts"] and not result.findings:
        click.echo("Nothing matched the chart, and it requires nothing, so there was no wait.", err=True)
    # The interpreter's last collection would search every module for garbage, while a pipeline waits for the exit.
    atexit.register(gc.freeze)
    sys.exit(_EXIT_CODES[result.outcome])


def _run(flags: dict[str, Any]) -> WaitResult:
    arguments = TargetArguments(**{name: flags[name] for name in TargetArguments.__dataclass_fields__})
    targets, default_timeout = select_targets(arguments, flags["until"])
    options = WaitOptions(
        **{name: flags[name] for name in ("until", "fail_fast", "grace", "strict", "rules")},
        timeout=default_timeout if flags["timeout"] is None else flags["timeout"],
        settle=flags["settle"] or 0.0,
        min_uptime=DEFAULT_MIN_UPTIME if flags["min_uptime"] is None else flags["min_uptime"],
        whole_objects=flags["output"] in ("json", "yaml"),
    )
    import asyncio

    from tidewheel.readiness.waiter.run import connect_and_wait

    with show_progress(options, quiet=flags["quiet"]) as on_progress:
        return asyncio.run(connect_and_wait(targets, options, on_progress, flags["kubeconfig"], flags["context"]))
