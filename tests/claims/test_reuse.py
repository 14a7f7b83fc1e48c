"""Claims that outlast their command: those that are reused, and those that are kept after a failure."""

import asyncio
import json
import os
import re
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.claims.helpers import evaluate, minutes_left
from tests.claims.test_process import AS_ON_WINDOWS
from tests.support import eventually
from tidewheel.claims import ClaimFailed, claim
from tidewheel.helpers import format_timestamp

TESTS = """
import pytest

@pytest.mark.parametrize("name", ["failed", "passed", "skipped", "unasked"])
def test_it(tw_claim, name):
    tw_claim({provider!r}, name=name, keep_on_failure=name != "unasked")
    if name != "passed":
        (pytest.skip if name == "skipped" else pytest.fail)("No.")
"""


def names(pools):
    return {each["metadata"]["name"] for each in pools.claims.list() if "deletionTimestamp" not in each["metadata"]}


def test_each_push_gets_the_same_copy_with_its_parameters(pools, shop, tidewheel):
    def push(arguments, code=0):
        result = tidewheel(f"claim {shop.name} --name pr --reuse -o json {arguments}")
        assert result.exit_code == code, result.output
        assert pools.claims.get("pr")["metadata"].keys().isdisjoint({"deletionTimestamp"})
        return json.loads(result.stdout)["TAG"] if code == 0 else result.stderr

    assert push("""-p tag=a -p 'labels={"old":"x"}'""") == "a"
    (first,) = shop.environments.list()
    assert minutes_left(pools, "pr") == 24 * 60
    assert push("""-p tag=b -p 'labels={"new":"x"}' --lifespan 1h""") == "b"
    assert shop.environments.list()[0]["spec"]["parameters"]["labels"] == {"new": "x"}
    assert minutes_left(pools, "pr") == 24 * 60

    shop.runs.clear()
    assert "was not ready within 1s" in push("-p tag=c --timeout 1s", 3)
    shop.runs.set()
    assert "No such parameter tga" in push("-p tga=d", 1)
    assert "healthCheck is false" in push("-p tag=bad", 1)
    assert push("-p tag=e --lifespan 2d") == "e"
    assert minutes_left(pools, "pr") == 48 * 60

    assert tidewheel("sleep pr").exit_code == 0
    assert push("") == "e"
    assert [each["metadata"]["uid"] for each in shop.environments.list()] == [first["metadata"]["uid"]]


async def test_pushes_at_once_share_a_copy_and_an_ordinary_provider_gets_no_sleep(pools, provider):
    async def push():
        async with claim(provider, name="pr", reuse=True, parameters={"size": 2}) as copy:
            return copy.summary["THING"]

    things = {*await asyncio.gather(push(), push(), push()), *await asyncio.gather(push(), push())}
    assert things == {each["metadata"]["name"] for each in pools.things.list()}
    assert len(things) == 1
    assert pools.claims.get("pr")["spec"]["provider"]["parameterValues"] == {"size": 2}


def test_the_lifespan_of_a_reused_claim_counts_from_the_end_of_its_use(pools, provider):
    with claim(provider, name="pr", reuse=True):
        # As after seven hours, when no renewal has been due yet.
        end = format_timestamp(datetime.now(UTC) + timedelta(hours=17))
        pools.claims.patch("pr", {"spec": {"lifespan": {"end": end}}})
        eventually(lambda: pools.claims.get("pr")["status"]["lifespan"]["end"] == end)
    eventually(lambda: minutes_left(pools, "pr") in (24 * 60 - 1, 24 * 60))


def test_a_first_push_that_is_refused_leaves_nothing_and_text_stays_text(pools, provider, tidewheel):
    assert tidewheel("claim mistyped --name pr --reuse").exit_code == 1
    for _ in range(2):
        result = tidewheel(f"claim {provider} --name pr --reuse -p version=16")
        assert (result.exit_code, result.stderr.count("\n")) == (0, 1), result.output
    assert pools.claims.get("pr")["spec"]["provider"]["parameterValues"] == {"version": "16"}


def test_only_a_claim_of_that_provider_that_nobody_holds_is_taken(pools, provider, tidewheel):
    def refusal(provider):
        with pytest.raises(ClaimFailed, match="Cannot reuse") as caught, claim(provider, name="c", reuse=True):
            pass
        return caught.value.reason

    with claim(provider, name="c"):
        assert (refusal(provider), refusal("other")) == ("Held", "OtherProvider")
        assert minutes_left(pools, "c") == 5
    pools.gone(pools.claims, "c")
    thing = json.loads(tidewheel(f"claim {provider} --name c -o json").stdout)["THING"]
    with claim(provider, name="c", reuse=True) as copy:
        assert copy.summary["THING"] == thing
    assert "end" not in pools.claims.get("c")["status"]["lifespan"]


async def test_a_claim_that_is_going_is_waited_out_and_made_anew(pools, provider, caplog):
    async def push(size):
        async with claim(provider, name="pr", reuse=True, parameters={"size": size}):
            return pools.claims.get("pr")["metadata"]["uid"]

    async def until(text):
        await asyncio.to_thread(eventually, lambda: text in caplog.text)

    caplog.set_level("INFO", "tidewheel.claims")
    old = pools.claims.create("pr", {"provider": {"name": provider}}, finalizers=["example.com/hold"])["metadata"][
        "uid"
    ]
    # This one has taken the old claim by the time that is deleted.
    early = asyncio.create_task(push(0))
    await until("readinessCheck is false")
    pools.claims.delete("pr")
    await until("is being deleted")
    eventually(lambda: pools.claims.get("pr")["metadata"]["finalizers"] == ["example.com/hold"])
    pools.claims.patch("pr", {"metadata": {"finalizers": None}})
    await asyncio.to_thread(
        eventually, lambda: (pools.claims.get("pr") or {"metadata": {"uid": old}})["metadata"]["uid"] != old
    )
    assert await push(1) == await early != old
    assert "Someone else has changed size of pr" in caplog.text


def test_a_failed_command_keeps_its_claim_and_an_interrupted_one_does_not(pools, provider, spawn):
    def start(name, script, *flags, **options):
        return spawn("claim", provider, "-q", f"--name={name}", *flags, "--", "sh", "-c", script, **options)

    waits = "trap 'exit 2' INT; echo started; while :; do sleep 0.05; done"
    failed = start("failed", "exit 7", "--keep-on-failure", "--keep-for=2m")
    passed, reused = start("passed", "true", "--keep-on-failure"), start("reused", waits, "--reuse")
    interrupted = start("interrupted", waits, "--keep-on-failure")
    on_windows = start("on-windows", waits, "--keep-on-failure", program=("-c", AS_ON_WINDOWS))
    for process in (reused, interrupted, on_windows):
        assert process.stdout.readline() == "started\n"
        os.killpg(process.pid, signal.SIGINT)
    own = f"{pools.namespace}/failed"
    assert failed.communicate()[1].endswith(f'eval "$(tidewheel env {own})"\nTo release it: tidewheel release {own}\n')
    assert minutes_left(pools, "failed") in (1, 2)
    assert [each.wait() for each in (failed, passed, reused, interrupted, on_windows)] == [7, 0, 2, 2, 2]
    assert names(pools) == {"failed", "reused"}


def test_a_copy_that_never_became_ready_is_kept_and_can_be_entered(pools, shop, tidewheel):
    refused = tidewheel(f"claim {shop.name} -p tga=1 --keep-on-failure")
    assert (refused.exit_code, "is kept" in refused.stderr, names(pools)) == (1, False, set())
    failed = tidewheel(f"claim {shop.name} --name c -p tag=bad --keep-on-failure --keep-for 9d -- true")
    assert failed.exit_code == 125
    assert re.search(r"is kept for (72h|71h59m)\S*\. Its provider allows no more than 3d in all", failed.stderr)

    entered = tidewheel("env c")
    assert entered.stderr.startswith("The claim c is not ready. Unhealthy:")
    evaluate(entered.stdout)
    assert shop.token in Path(os.environ["KUBECONFIG"]).read_text()
    assert tidewheel(f"claim {shop.name} --name c --reuse -p tag=mended").stdout == "TAG: mended\n"


@pytest.mark.parametrize(
    ("error", "is_kept"), [(KeyError(), True), (KeyboardInterrupt(), False), (SystemExit(0), False)]
)
def test_a_block_that_fails_keeps_its_claim_and_says_so_on_the_error(pools, provider, error, is_kept):
    with pytest.raises(type(error)), claim(provider, name="c", keep_on_failure=True):
        raise error
    assert names(pools) == ({"c"} if is_kept else set())
    assert ["tidewheel env" in each for each in getattr(error, "__notes__", ())] == [True] * is_kept
    assert not is_kept or minutes_left(pools, "c") == 60


def test_the_fixture_keeps_the_claim_of_a_failed_test(pools, provider, spawn, tmp_path):
    (tmp_path / "test_own.py").write_text(TESTS.format(provider=provider))
    options = {
        "program": ("-m", "pytest"),
        "cwd": tmp_path,
        "env": {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    }
    shown, _ = spawn("-p", "tidewheel.testing._plugin", "--tb=no", **options).communicate()
    assert "2 failed, 1 passed, 1 skipped" in shown
    assert shown.count("To get in") == shown.count(f"tidewheel env {pools.namespace}/failed") == 1
    assert names(pools) == {"failed"}
