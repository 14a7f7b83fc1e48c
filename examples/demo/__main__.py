"""Tests in a copy of a chart, and then websites on demand: cold and warm claims, stop and start, expiry and refill."""

import json
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from examples.demo import website
from examples.demo_support import (
    TIMEOUT,
    DemoError,
    console,
    note,
    run,
    run_demo,
    say,
    show,
    start_cluster,
    start_operators,
    until,
    until_full,
)
from tidewheel.claims import claim
from tidewheel.local import install_packages

HERE = Path(__file__).parent
SHOP = HERE.parent / "shop"
CLAIMS = "resourceclaims.poolboy.gpte.redhat.com"


def demo(stack):
    note("Starting a real Kubernetes API server on loopback. Its nodes are simulated, so no container runs.")
    helm = install_packages("kubernetes-helm 4.*") / "bin"
    cluster = start_cluster(stack)
    cluster.nodes.start()
    os.environ["PATH"] = os.pathsep.join([str(helm), str(Path(sys.executable).parent), os.environ["PATH"]])
    sites = cluster.folder / "websites"
    os.environ["WEBSITES"] = str(sites)
    stack.callback(lambda: [website.stop(folder) for folder in sites.glob("*")])
    start_operators(stack, cluster, HERE / "handlers.py")

    say("1. One command keeps three ready copies of a Helm chart, and another runs the tests in one of them")
    show("tidewheel", "pool", "create", "shop", "--helm", "./chart", "--values", "ci.yaml", "--size", "3", cwd=SHOP)
    show("tidewheel", "claim", "shop", "--", "pytest", cwd=SHOP)
    show("tidewheel", "pool", "list")

    say("2. Things outside Kubernetes can be claimed too. With no pool yet, a website is provisioned while we wait")
    show("kubectl", "apply", "-f", "website.yaml", cwd=HERE)
    with timed_claim("cold") as url:
        visit(url)

    say("3. A pool keeps two websites running")
    show("kubectl", "apply", "-f", "pool.yaml", cwd=HERE)
    list_spares()

    say("4. A warm claim takes one of them")
    with timed_claim("warm") as url:
        visit(url)

        say("5. A parameter of the claim stops the server, and starts it again")
        visit(set_state("warm", "stopped"), answers=False)
        visit(set_state("warm", "started"))

    say("6. A claim that nobody releases expires, and its website is destroyed")
    summary = json.loads(show("tidewheel", "claim", "website", "--name=brief", "--lifespan=5s", "-o", "json"))
    show("tidewheel", "status")
    until(lambda: not (sites / summary["SITE"]).exists(), "the claim to expire")
    note(f"The time is up, and {summary['SITE']} has been destroyed.")
    visit(summary["URL"], answers=False)

    say("7. The pool has refilled by itself")
    list_spares()


@contextmanager
def timed_claim(name):
    console.print(f'>>> with tidewheel.claims.claim("website", name="{name}"):', style="bold")
    began = time.monotonic()
    with claim("website", name=name, timeout=TIMEOUT) as environment:
        note(f"Ready in {(time.monotonic() - began) * 1000:.0f} ms.")
        yield environment.summary["URL"]


def list_spares():
    until_full("website")
    handles = run("kubectl", "get", "resourcepool/website", "-o", "jsonpath={.status.resourceHandles[*].name}")
    note(f"Its free handles are {', '.join(handles.replace('guid-', 'site-').split())}.")


def set_state(name, state):
    patch = {"spec": {"provider": {"parameterValues": {"state": state}}}}
    show("kubectl", "patch", CLAIMS, name, "--type=merge", "-p", json.dumps(patch, separators=(",", ":")))
    done = f"--for=jsonpath={{.status.summary.STATE}}={state}"
    return run("kubectl", "wait", CLAIMS, name, done, "--timeout=100s", "-o", "jsonpath={.status.summary.URL}")


def visit(url, answers=True):
    try:
        page = website.fetch(url).strip()
    except ConnectionRefusedError:
        page = None
    if (page is not None) != answers:
        raise DemoError(f"{url} should {'' if answers else 'not '}answer.")
    note(f"GET {url} -> {page or 'connection refused'}")


run_demo(demo)
