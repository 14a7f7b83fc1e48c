"""`tidewheel status`: tables for what it says of an object, then the real operators."""

import os
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import eventually, lifecycle
from tests.support.kinds import CRDS, define_kind, remove_kind
from tidewheel.claims.overview import Listing
from tidewheel.cli.claims.report import report
from tidewheel.cli.claims.tables import as_lines, changes, fit_to_screen
from tidewheel.objects.resources import ApiResource, Scope
from tidewheel.objects.times import format_timestamp

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
CHECKED = [{"ready": False}]


def at(seconds):
    return format_timestamp(NOON + timedelta(seconds=seconds))


def body(reason="Ready", *, since=-600, stalled=False, also=(), spec=(), status=(), **metadata):
    ready = {"status": str(reason == "Ready"), "reason": reason, "message": "Why.", "lastTransitionTime": at(since)}
    listed = [{"type": "Ready", **ready}, {"type": "Stalled", "status": str(stalled)}, *also] if reason else []
    return {
        "apiVersion": "example.com/v1",
        "metadata": {"namespace": "n", "name": "a", "creationTimestamp": at(since), **metadata},
        "spec": {"provider": {"name": "db"}, **dict(spec)},
        "status": {"conditions": listed, **dict(status)},
    }


def bound(end):
    return {"resourceHandle": {"name": "h"}, "lifespan": {"end": at(end)}, "summaryFailed": False}


def sections(plural, *bodies, now=NOON, last_error=None):
    found = {("n", each["metadata"]["name"]): each for each in bodies}
    return report([Listing(ApiResource("example.com", "v1", plural, "Any"), Scope(), Scope(), found, last_error)], now)


@pytest.mark.parametrize(
    ("claim", "state", "left", "stuck"),
    [
        (body(status=bound(59)), "Ready", "59s", None),
        (body(status=bound(3725)), "Ready", "1h2m", None),
        (body(status=bound(90061)), "Ready", "1d1h", None),
        (body(status=bound(-5)), "Ready", "expired", None),
        (body(status=bound(-60)), "Ready", "expired", "Expired: Its end was 1m ago. Is the operator running?"),
        (body("NoHandle", spec={"lifespan": {"end": at(-60)}}), "NoHandle", "expired", "Is the operator running?"),
        (body("Invalid", since=0, stalled=True), "Invalid", "-", "Invalid: Why."),
        (body("ApprovalPending", since=0), "ApprovalPending", "-", "ApprovalPending: Why."),
        (body("RequestFailed", since=-5), "RequestFailed", "-", None),
        (body("RequestFailed"), "RequestFailed", "-", "RequestFailed: Why."),
        (body("NotReady"), "NotReady", "-", None),
        (body("Detached", stalled=True), "Detached", "-", None),
        (body(None, since=-5), "Unanswered", "-", None),
        (body(None), "Unanswered", "-", "No operator has answered"),
        (body(None, labels={"example.com/ignore": ""}), "Ignored", "-", None),
        (body(deletionTimestamp=at(-5), finalizers=["f"]), "Deleting", "-", None),
        (body(deletionTimestamp=at(-60), finalizers=["f"]), "Deleting", "-", "waited 1m for the finalizers f"),
    ],
)
def test_a_claims_row(claim, state, left, stuck):
    (row,) = sections("resourceclaims", claim)[0].rows
    assert (row.cells[-1], row.countdown) == (state, left)
    assert stuck in str(row.stuck) if stuck else row.stuck is None


@pytest.mark.parametrize(
    ("reason", "ready", "status", "fill"),
    [
        ("Filling", 1, {"resourceHandles": CHECKED}, "1/2"),
        ("Ready", 3, {"resourceHandles": CHECKED, "desiredAvailable": 5}, "3/5"),
        ("Ready", 0, {"resourceHandles": CHECKED}, "2/2"),
        ("Ready", 0, {"resourceHandles": [{}], "desiredAvailable": 4}, "4/4"),
    ],
    ids=["filling", "sized by demand", "waiting for claims", "no readinessCheck"],
)
def test_a_pools_fill(reason, ready, status, fill):
    counts = {"resourceHandleCount": {"ready": ready, "available": 4}}
    (row,) = sections("resourcepools", body(reason, spec={"minAvailable": 2}, status=status | counts))[0].rows
    assert row.cells == ("db", fill, "4", reason)


@pytest.mark.parametrize(
    ("plural", "found", "note"),
    [
        (
            "resourcepools",
            body(also=[{"type": "Refreshed", "status": "False", "reason": "RefreshFailed", "message": "\x1b[2JBad."}]),
            ["Stuck:", "  pool n/a: RefreshFailed: [2JBad."],
        ),
        ("anarchysubjects", body("RunFailed"), ["Stuck:", "  subject n/a: RunFailed: Why."]),
        ("resourceclaims", body("NotReady"), ["Waiting:", "  claim n/a: Not ready for 10m. NotReady: Why."]),
        ("resourceclaims", body("NotReady", since=-5), []),
        ("resourceclaims", body("NotReady", status={"resources": [{"asleep": True}]}), []),
        (
            "resourceclaims",
            body("LimitReached"),
            ["Waiting:", "  claim n/a: Not ready for 10m. LimitReached: Why."],
        ),
        ("resourceclaims", body("NotReady", labels={"example.com/ignore": ""}), []),
    ],
)
def test_notes_follow_the_table(plural, found, note):
    assert as_lines(sections(plural, found))[4:] == note


@pytest.mark.parametrize(
    ("pending", "times", "following", "due"),
    [(None, [7200, 60], "r1", "1m"), (30, [60], "once", "30s"), (90, [60], "r0", "1m"), (-5, [-60], "once", "now")],
)
def test_a_subjects_next_action_is_the_earliest_of_the_pending_and_the_recurring(pending, times, following, due):
    subject = body(status={"pendingActions": [{"name": "once", "after": at(pending)}] if pending else []})
    actions = {
        ("n", name): body(name=name, spec={"subjectRef": {"name": of}}, status={"nextScheduleTime": at(time)})
        for name, of, time in [("others", "b", 1), *((f"r{index}", "a", time) for index, time in enumerate(times))]
    }
    listings = [
        Listing(ApiResource("example.com", "v1", plural, "Any"), Scope(), Scope(), found)
        for plural, found in (("anarchysubjects", {("n", "a"): subject}), ("anarchyactions", actions))
    ]
    (row,) = report(listings, NOON)[0].rows
    assert (row.cells[-1], row.countdown) == (following, due)


def test_a_small_screen_keeps_what_is_stuck():
    many = [body(name=f"c{number}") for number in range(50)]
    lines = fit_to_screen(sections("resourceclaims", *many, body(None, name="z")), 50, 12)
    assert len(lines) == 12
    assert max(map(len, lines)) <= 50
    assert "  ... and 47 more" in lines
    assert lines[-1].endswith("namespace?")


def test_only_changes_are_logged():
    late = body(status=bound(-60))
    before = sections("resourceclaims", late)
    assert not list(changes(before, sections("resourceclaims", late, now=NOON + timedelta(seconds=9))))
    cut_off = sections("resourceclaims", last_error="No route.")
    assert list(changes(before, cut_off)) == ["claim n/a is gone", "Out of date: No route."]
    assert list(changes(cut_off, sections("resourceclaims"))) == ["Up to date again."]


def test_it_shows_what_both_operators_are_doing(pools, provider, tidewheel, cluster, tmp_path):
    lifecycle.install(cluster)
    os.environ["ANARCHY_DOMAIN"] = lifecycle.D
    with lifecycle.LifecycleInstallation(cluster, tmp_path) as site:
        site.start()
        governor = site.governor(actions={"start": {}, "stop": {}})
        subject = site.subject(governor, {"current_state": "off"}, name="s")
        nightly = site.subject(governor, name="nightly")
        site.action(nightly, "stop", schedule="@yearly")
        site.action(nightly, "start", schedule="at dawn")
        site.action(subject, "start")
        site.action(subject, "stop", after=format_timestamp(datetime.now(UTC) + timedelta(hours=2, minutes=30)))
        pool = pools.pool(1)
        pools.claim("good", lifespan={"end": format_timestamp(datetime.now(UTC) + timedelta(minutes=90))})
        pools.claim("bad", values={"size": 9})
        pools.ready("good")
        site.until(subject, lambda now: now["status"]["activeAction"] and now["status"]["pendingActions"])
        pools.says(pools.pools, pool, "True")

        def shows_all():
            text = tidewheel("status").stdout
            for line in (
                rf"{pools.home}/{pool} +{provider} +1/1 +1 +Ready",
                rf"good +{provider} +guid-\w+ +Ready +1h2\dm",
                rf"{site.namespace}/s +governor-\w+ +off.* +start +stop +2h2\dm",
                rf"{site.namespace}/nightly +governor-\w+ +Ready +- +stop +\d",
                rf"action {site.namespace}/\S+: InvalidSchedule: 'at dawn' is not a cron expression",
                r"claim bad: Invalid: .*maximum of 5",
            ):
                assert re.search(f"^  {line}", text, re.MULTILINE), text
            return True

        eventually(shows_all)


def test_it_shows_each_namespaces_usage_and_a_pools_totals_after_a_release(pools, provider, tidewheel):
    pools.providers.patch(provider, {"spec": {"limits": {"perNamespace": 1, "total": 5}}})
    pool = pools.pool(1)
    pools.filled(1)
    pools.claim("warm")
    pools.ready("warm")
    pools.claim("cold", values={"size": 2})
    pools.claim("waiting", values={"size": 2})
    pools.shows("waiting", "Ready", "False", "LimitReached")
    pools.claims.delete("warm")
    pools.ready("cold")
    eventually(lambda: pools.pools.get(pool)["status"]["claims"]["misses"])
    text = tidewheel("status").stdout
    assert re.search(rf"^  {pools.namespace}/{provider} +1 +1 +1, 5 in all +\d+s$", text, re.MULTILINE), text
    assert re.search(rf"^  {pools.home}/{pool} +20\S+Z +2 +50% +\d+s +\d+s$", text, re.MULTILINE), text
    pools.claims.delete("waiting")


def test_it_shows_environments_that_sleep_or_are_stuck(pools, tidewheel, api, monkeypatch):
    group = "tidewheel.dev"
    if any(each["spec"]["group"] == group for each in api.list(CRDS)):  # Other tests have installed the real kinds.
        monkeypatch.setattr("tidewheel.claims.overview._ENVIRONMENT", (group := "stand-in.example.com", "Environment"))
    options = {"group": group, "namespaced": False, "status": False}
    copies = define_kind(api, None, kind="Environment", **options)
    classes = define_kind(api, None, kind="EnvironmentClass", plural="environmentclasses", **options)

    def status(name, reason, holds="True", **more):
        return {"conditions": [{"type": name, "status": holds, "reason": reason, "message": "Why.", **more}]}

    try:
        copies.create("held", status=status("Ready", "NamespaceStuck", "False"))
        copies.create("starting", status=status("Ready", "Installing", "False"))
        classes.create("broken", status=status("Stalled", "CopiesFail"))
        classes.create("sound", status=status("Stalled", "Ready", "False"))
        override = {"apiVersion": copies.api_version, "kind": copies.kind, "metadata": {"name": "{{ guid }}"}}
        pools.provider(override=override, readinessCheck="false")
        for name in ("sleeping", "woken"):
            pools.claim(name)
            copy = eventually(lambda name=name: pools.claims.get(name)["status"]["resources"][0]["state"])["metadata"]
            seen = copy["generation"] + (name == "sleeping")  # Without the subresource, this write is a generation.
            copies.patch(copy["name"], {"status": status("Asleep", "Requested", observedGeneration=seen)})
            eventually(lambda name=name: pools.claims.get(name)["status"]["resources"][0]["state"]["status"])
            pools.shows(name, "Ready", "False", "NotReady")
        text = tidewheel("status").stdout
        states = re.findall(r"^  (sleeping|woken) +\S+ +\S+ +(\w+)", text, re.MULTILINE)
        assert states == [("sleeping", "Asleep"), ("woken", "NotReady")], text
        stuck = re.findall(r"^  (?:environment|class) .*", text.partition("Stuck:")[2], re.MULTILINE)
        assert stuck == ["  environment held: NamespaceStuck: Why.", "  class broken: CopiesFail: Why."]
        for name in ("sleeping", "woken"):
            pools.claims.delete(name)
        eventually(lambda: not pools.own_handles())
    finally:
        remove_kind(copies)
        remove_kind(classes)


def test_handles_that_fail_their_check_are_not_counted_as_ready_in_a_pool_that_is(pools, provider, tidewheel):
    pool = pools.pool(0, provider={"name": provider, "parameterValues": {"size": 0}})
    pools.scalings.create(pool, {"resourcePool": {"name": pool}, "count": 2})
    eventually(lambda: [each["ready"] for each in pools.pools.get(pool)["status"]["resourceHandles"]] == [False] * 2)
    assert re.search(rf"{pool} +{provider} +0/0 +2 +Ready", text := tidewheel("status").stdout), text


def test_kinds_that_are_not_installed_are_left_out_or_named(tidewheel):
    assert re.findall(r"^(Pools|Claims|Subjects)", tidewheel("status").stdout, re.MULTILINE) == ["Pools", "Claims"]
    result = tidewheel("status --domain absent.example.com")
    assert (result.exit_code, "no pools in absent.example.com" in result.stderr) == (2, True)


def test_watching_logs_each_change_until_it_is_interrupted(pools, provider, spawn):
    process = spawn("status", "--watch")
    assert f"Claims in {pools.namespace}: none.\n" in process.stdout
    pools.claim("c")
    assert any(line.startswith("claim c: ") and "state Ready" in line for line in process.stdout)
    pools.claims.delete("c")
    assert "claim c is gone\n" in process.stdout
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 130)
