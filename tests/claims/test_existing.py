"""`tidewheel env`, `extend`, `sleep` and `wake`, for a user who has only the claimant role."""

import json
import os
from unittest import mock

from tests.claims.helpers import minutes_left


def outcome(result):
    return result.exit_code, result.stdout


def test_sleep_and_wake_wait_for_the_environment(pools, shop, tidewheel):
    def is_asleep():
        (body,) = shop.environments.list()
        return {each["type"]: each["status"] for each in body["status"]["conditions"]}["Asleep"] == "True"

    # It was made by hand, so it has not asked for copies of its Secret values.
    pools.claim()
    pools.ready()
    assert (outcome(tidewheel("sleep c")), is_asleep()) == ((0, "c is asleep\n"), True)
    shown = tidewheel("env c -o json")
    assert shown.stderr == f"The claim c is asleep. To wake it: tidewheel wake {pools.namespace}/c\n"
    assert json.loads(shown.stdout)["kubeconfig"] == {"namespace": "copy-1", "token": shop.token}

    shop.runs.clear()
    # Its status still says that it sleeps, which is no answer to either request.
    assert [tidewheel(f"{each} c --timeout 0.5s").exit_code for each in ("wake", "sleep")] == [3, 3]
    shop.runs.set()
    assert (outcome(tidewheel("wake c")), is_asleep()) == ((0, "c is ready\n"), False)

    pools.ask(tag="bad")
    assert outcome(tidewheel("sleep c")) == (0, "c is asleep\n")
    failed = tidewheel("wake c")
    assert (failed.exit_code, "Cannot wake c: Environment" in failed.stderr) == (1, True), failed.output


def test_extend_says_what_was_granted(pools, claimant, tidewheel):
    assert tidewheel(f"claim {pools.provider(lifespan={'default': '1h', 'maximum': '3h'})} --name c").exit_code == 0
    whole = tidewheel("extend c 1h")
    end = pools.claims.get("c")["status"]["lifespan"]["end"]
    assert (whole.exit_code, whole.stderr, minutes_left(pools, "c")) == (0, "", 120)
    assert whole.stdout.startswith(("c lasts for 2h", "c lasts for 1h59m"))
    assert whole.stdout.endswith(f", until {end}\n")

    part, nothing = tidewheel("extend c 5h"), tidewheel("extend c 1h")
    assert (part.exit_code, part.stderr) == (0, "Its provider allows no more than 3h in all.\n")
    assert part.stdout.endswith(f", until {pools.claims.get('c')['status']['lifespan']['end']}\n")
    assert (outcome(nothing), minutes_left(pools, "c")) == ((1, ""), 180)
    assert "no more than 3h in all" in nothing.stderr

    assert tidewheel(f"claim {pools.provider('s', lifespan={'relativeMaximum': '1h'})} --name s").exit_code == 0
    sliding = tidewheel("extend s 5h")
    assert (sliding.exit_code, "grants 1h at a time, until" in sliding.stderr, minutes_left(pools, "s")) == (
        0,
        True,
        60,
    )


def test_each_command_says_why_it_does_not_apply(pools, provider, claimant, tidewheel):
    pools.claim()
    pools.claim("unbound", values={"size": 9})
    pools.ready()
    pools.shows("unbound", "Stalled", "True")
    cases = {
        "extend c 1h": (0, "c has no end"),
        "sleep c": (1, "not of an EnvironmentClass"),
        "wake c": (1, "not of an EnvironmentClass"),
        "env unbound": (1, "has no environment. Invalid: Parameter size"),
        "env absent": (1, "There is no claim absent"),
        "env default/c": (2, "forbidden"),
    }
    for arguments, (code, words) in cases.items():
        result = tidewheel(arguments)
        assert (result.exit_code, words in result.output) == (code, True), result.output
    assert pools.claims.get("c")["spec"] == {"provider": {"name": provider}}

    for command in ("env", "extend", "sleep", "wake"):
        words = {"_TIDEWHEEL_COMPLETE": "bash_complete", "COMP_WORDS": f"tidewheel {command} un", "COMP_CWORD": "2"}
        with mock.patch.dict(os.environ, words):
            assert tidewheel("").stdout == "plain,unbound\n"
