"""Intents, the back-off of entries, and upgrades."""

import pytest

from tests.pools.bodies import NOON, at, entry, handle, provider, stamp, template_context
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.handle.intents import open_intents, with_intent
from tidewheel.pools.handle.retries import EntryRetry
from tidewheel.pools.handle.upgrade import with_first_end


def test_an_intent_lasts_until_it_is_withdrawn_or_lapses():
    status = with_intent({"creating": {"odd": 1, "far": stamp(days=1)}}, "a", NOON, is_open=True)
    assert status == {"creating": {"a": stamp()}}
    assert [bool(open_intents(status, at(seconds=later))) for later in (9, 10)] == [True, False]
    assert with_intent(status, "b", NOON, is_open=False) == status
    assert with_intent(status, "a", NOON, is_open=False) == {}
    assert open_intents({"creating": "text"}, NOON) == {}


def test_a_refused_write_waits_longer_each_time_unless_its_inputs_change():
    retry = EntryRetry(inputs="inputs", problem=NotReady("RequestFailed", ""), due=10)
    delays = [retry.next_delay() for _ in range(20)]
    assert delays[0] < delays[3] < delays[-1] <= 30
    assert [retry.pending(each, 4) for each in ("inputs", "others")] == [(retry.problem, 6), (None, 0)]


@pytest.mark.parametrize(("version", "due"), [("1", 30), ("2", 11), (None, 11)])
def test_a_write_that_a_quota_refused_is_sent_again_soon_after_that_has_changed_or_gone(version, due):
    retry = EntryRetry(due=5)
    retry.observe_quota("1", 0)
    # The quota may have been freed between the refusal and the first look at it.
    assert retry.due == 1
    retry.due = 30
    retry.observe_quota(version, 10)
    assert retry.due == due


@pytest.mark.parametrize(
    ("own", "provided", "end"),
    [
        ({}, {}, None),
        ({}, {"default": "1h"}, None),
        ({"maximum": "soon"}, {}, None),
        ({"maximum": "1h", "end": stamp(minutes=1)}, {}, stamp(minutes=1)),
        ({"maximum": "1h"}, {}, stamp(days=7)),
        ({"maximum": "30d"}, {"maximum": "9d"}, stamp(days=30)),
        ({"maximum": "30d"}, {"relativeMaximum": "9d"}, stamp(days=9)),
        ({}, {"maximum": "20d"}, stamp(days=20)),
    ],
)
@pytest.mark.parametrize("use", [{}, {"provider": {"name": "gone"}}])
def test_an_upgrade_gives_an_endless_handle_its_whole_maximum_and_at_least_a_week(own, provided, end, use):
    bound = handle(entry(), bound=True, lifespan=own, **use)
    upgraded = with_first_end(template_context(provider(lifespan=provided), handle=bound))
    assert upgraded["spec"]["lifespan"].get("end") == end
