"""What the tests of claims do and look at."""

import os
import shlex
from datetime import UTC, datetime


def minutes_left(pools, name):
    """The time that the claim has been granted, to the nearest minute."""
    end = datetime.fromisoformat(pools.claims.get(name)["status"]["lifespan"]["end"])
    return round((end - datetime.now(UTC)).total_seconds() / 60)


def evaluate(exports):
    """Do to this process's variables what `eval` does to a shell's."""
    os.environ.update(each.split("=", 1) for each in shlex.split(exports)[1::2])
