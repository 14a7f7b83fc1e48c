"""Helpers for the tests that run several replicas in the election `e`."""

import itertools
import re
from collections import Counter

from tests.support import eventually
from tidewheel.runtime.election.assignment import shard_of


def identity(operator):
    return eventually(lambda: re.search(r"Joining the election \S+ as (\S+)\.", operator.log()))[1]


def objects(operator, call):
    return [each["object"] for each in operator.calls(call)]


def leading(operator):
    eventually(lambda: "Taking over" in operator.log())
    return operator


def names_in(namespace, shard, shards, count):
    """Return names that are in one shard. The namespace is random, so fixed names could leave a shard empty."""
    names = (f"w{number}" for number in itertools.count())
    return list(itertools.islice((name for name in names if shard_of(f"{namespace}/{name}", shards) == shard), count))


def holders(leases):
    """Return the holder of each shard."""
    named = {each["metadata"]["name"].rpartition("-shard-"): each for each in leases.list()}
    return {int(name[2]): each["spec"]["holderIdentity"] for name, each in named.items() if name[1]}


def shares(leases):
    return Counter(holders(leases).values())
