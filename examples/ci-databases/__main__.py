"""Keeps a pool of PostgreSQL databases on a throwaway cluster, and runs an application's tests with one of them."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import psycopg

from examples.demo_support import DemoError, note, run, run_demo, say, show, start_cluster, start_operators, until_full
from tidewheel import SyncClient
from tidewheel.k8s.core.v1 import Secret

from .server import start_postgres

HERE = Path(__file__).parent


def demo(stack):
    say("Starting Kubernetes, PostgreSQL and the operators")
    url = os.environ.pop("POSTGRES_URL", None)
    # libpq would take any of these as a default, and might connect somewhere else.
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    if url:
        check(url)
    cluster = start_cluster(stack)
    url = url or start_postgres(stack, cluster.folder / "postgres.log")
    start_operators(stack, cluster, HERE / "handlers.py")
    SyncClient(kubeconfig=cluster.kubeconfig).create(Secret("postgres-admin", string_data={"url": url}))

    say("Filling the pool with migrated, seeded databases")
    stack.callback(drop_everything)
    show("kubectl", "apply", "-f", "postgres.yaml", cwd=HERE)
    until_full("postgres")
    show("tidewheel", "status")

    say("Running the tests of app/, twice. They commit, so each run needs a database of its own")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for _ in range(2):
        show("tidewheel", "claim", "postgres", "--", "pytest", "-q", cwd=HERE / "app")
    until_full("postgres")

    say("Timing it, from the start of `tidewheel` to the start of the command")
    began = time.time()
    started = float(
        run("tidewheel", "claim", "postgres", "--", sys.executable, "-Sc", "import time; print(time.time())")
    )
    note(f"A database in {started - began:.2f} s.")

    if options.stay:
        say("The pool stays until Ctrl-C. To use it from another shell:")
        print(
            f"export KUBECONFIG={cluster.kubeconfig} PATH={Path(sys.executable).parent}:{cluster.kubectl.parent}:$PATH",
            flush=True,
        )
        signal.pause()


def check(url):
    """Say now what would otherwise be the cause of endless retries."""
    try:
        with psycopg.connect(url, connect_timeout=10) as admin:
            query = "SELECT rolsuper OR (rolcreatedb AND rolcreaterole) FROM pg_roles WHERE rolname = current_user"
            if admin.execute(query).fetchone() != (True,):
                raise DemoError("The role in POSTGRES_URL needs CREATEDB and CREATEROLE.")
    except psycopg.ProgrammingError:
        # The driver's message quotes the URL, password and all.
        raise DemoError("POSTGRES_URL must look like postgresql://USER:PASSWORD@HOST:5432/postgres.") from None
    except psycopg.OperationalError as error:
        raise DemoError(f"Cannot use POSTGRES_URL: {error}") from None


def drop_everything():
    """A server that was given by its URL outlives the cluster, so the operators must drop what they made there."""
    for kind in ("resourcepools", "resourcehandles", "anarchysubjects"):
        run("kubectl", "delete", kind, "--all", "--timeout=60s")


parser = argparse.ArgumentParser(
    prog="python -m examples.ci-databases",
    description=__doc__,
    epilog="Set POSTGRES_URL to use a server of your own. Otherwise one is installed from conda-forge.",
)
parser.add_argument("--stay", action="store_true", help="keep the pool until Ctrl-C, to try it yourself")
options = parser.parse_args()
run_demo(demo)
