"""Random scenarios, for `make differential`. The file's name keeps them out of `make test`.

SEEDS names the seeds, as in "7" or "100-139". Without it, thirty fresh ones are tried.
"""

import os
import pprint
import random

import pytest

from tests.kopf.differential import generate


def seeds():
    first, _, last = os.environ.get("SEEDS", "").partition("-")
    if not first:
        return random.sample(range(1_000_000), 30)
    return range(int(first), int(last or first) + 1)


@pytest.mark.parametrize("seed", seeds())
def test_a_random_scenario(compare, make_kind, seed):
    rng = random.Random(seed)
    source, plan, has_status = generate.operator(rng), generate.steps(rng), rng.random() < 0.5
    print(f"To repeat: make differential SEEDS={seed}", source, pprint.pformat(plan, width=120), sep="\n")

    def steps(side):
        running = False
        side.create("anchor", {}, "anchor")
        for verb, name, argument in plan:
            if verb == "start":
                # Now and then Tidewheel's side goes back to Kopf. The anchor shows when the listing is over.
                side.start(runtime="kopf" if argument and side.operators else None)
                for each in ("anchor", "one", "two"):
                    side.settle(each)
            elif verb == "stop":
                side.stop()
            elif verb == "create":
                side.create(name, argument)
            elif verb == "delete":
                side.widgets.delete(name)
            else:
                side.widgets.patch(name, argument, "status" if has_status and "status" in argument else None)
            running = verb == "start" or (running and verb != "stop")
            if running and name:
                side.settle(name)

    assert compare(source, steps, kind=make_kind(status=has_status)).calls("anchored")
