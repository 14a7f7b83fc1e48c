"""The pure decisions of environments."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.environments.sources import body
from tidewheel.environments.classes import with_latest_failure
from tidewheel.environments.copies import CopySummary
from tidewheel.environments.copy.sleep import decide_sleep
from tidewheel.environments.copy.upgrades import regenerated_secrets
from tidewheel.environments.kinds import ClassStatus, Parameter, Sleep, SleepRequest
from tidewheel.environments.source.helm import Release
from tidewheel.environments.source.parameters import PLAIN_TEXT, as_chart_values

NIGHTS = Sleep(schedule="0 19 * * *", wake_schedule="0 7 * * *")


def at(hour):
    return None if hour is None else datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hour)


@pytest.mark.parametrize(
    ("policy", "handed_over", "asked", "now", "is_asleep", "until"),
    [
        (Sleep(), 9, None, 99, False, None),
        (Sleep(), 9, (True, 10), 10, True, None),
        (Sleep(), 9, (True, 8), 9, True, None),
        (Sleep(timedelta(hours=2)), 9, None, 10, False, 11),
        (Sleep(timedelta(hours=2)), 9, None, 11, True, None),
        (Sleep(timedelta(hours=2)), 9, (False, 20), 21, False, 22),
        (NIGHTS, 9, None, 18, False, 19),
        (NIGHTS, 9, None, 19, True, 31),
        (NIGHTS, 9, None, 31, False, 43),
        # A copy that is claimed or woken at night stays awake until the next evening.
        (NIGHTS, 20, None, 30, False, 31),
        (NIGHTS, 9, (False, 19), 22, False, 31),
        (NIGHTS, 9, (True, 12), 32, False, 43),
        (Sleep(timedelta(hours=1), wake_schedule="0 7 * * *"), 9, None, 31.5, False, 32),
        (Sleep(schedule="0 19 * * *", time_zone="Asia/Tokyo"), 9, None, 10, True, 34),
    ],
)
def test_when_a_copy_sleeps(policy, handed_over, asked, now, is_asleep, until):
    request = asked and SleepRequest(asked[0], "id", at(asked[1]))
    assert decide_sleep(policy, at(handed_over), request, at(now)) == (is_asleep, at(until))


def copy(hour, failure=None, revision="new", is_claimed=False):
    return CopySummary(f"at-{hour}", at(hour), revision, is_claimed, False, failure is None, "", "", failure)


@pytest.mark.parametrize(
    ("seen", "shown"),
    [
        ([[copy(1, "a"), copy(2, "b")]], "at-2: b"),
        ([[copy(1, "a")], []], "at-1: a"),
        ([[copy(2, "b")], [copy(1, "a"), copy(0)]], "at-2: b"),
        ([[copy(1, "a")], [copy(1, "a"), copy(2)], [copy(1, "a"), copy(2)]], None),
        ([[copy(1, "a")], [copy(2, revision="old")]], "at-1: a"),
        ([[copy(1, "a", revision="old"), copy(2, "a claim's own value", is_claimed=True)]], None),
    ],
)
def test_a_class_shows_its_newest_failure_until_a_later_copy_is_ready(seen, shown):
    status = ClassStatus(revision="new")
    for copies in seen:
        status = with_latest_failure(status, copies)
    assert status.failure == shown


def test_only_values_that_an_upgrade_would_write_count_as_regenerated():
    def release(value):
        def secret(name, key="password", hook=None):
            made = body("Secret", name, data={key: value})
            made["metadata"]["annotations"] = {"helm.sh/hook": hook}
            return made

        hooks = [secret("once", hook="pre-install"), secret("always", hook="pre-install, pre-upgrade")]
        return Release([secret("db"), secret("tls", "tls.key"), body("Secret", "same", data={"a": "b"})], hooks)

    assert regenerated_secrets(release("one"), release("two")) == ["always", "db"]


def test_a_claim_s_text_cannot_change_the_structure_of_a_chart_s_manifest():
    allowed = ["1", "v1.2.3-rc.1+b", "example.com:5000/a/b@sha256:0f", "feature/x_y"]
    refused = ["", "a b", "a\nb: c", "a:", "{{ a }}", 'a"', "a'", "[a]", "a,b", "*a", "&a", "!a", "a #", "-", "$(A)"]
    assert [each for each in allowed + refused if re.fullmatch(PLAIN_TEXT, each)] == allowed
    parameters = {"a": Parameter("image.tag"), "b": Parameter(r"image.a\.b")}
    assert as_chart_values(parameters, {"a": "1,c=2", "b": 2}) == {"image": {"tag": "1,c=2", "a.b": 2}}
