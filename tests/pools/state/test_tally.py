"""A pool's totals count each binding once, whoever made it and whatever restarts."""

from tests.pools.bodies import SETTINGS, body, handle, stamp
from tidewheel.pools.api.annotations import BINDING, WAITED
from tidewheel.pools.state.tally import RecentBindings


def bound(at, waited, pool=None, provider="p"):
    annotations = {BINDING: f"uid {stamp(seconds=at)}", WAITED: str(waited)}
    origin = {"resourcePool": {"name": pool}} if pool else {}
    return handle(bound=True, metadata={"annotations": annotations}, provider={"name": provider}, **origin)


def tally(stored, **handles):
    """The totals as an operator that has just started works them out."""
    bindings = RecentBindings(SETTINGS)
    for name, each in handles.items():
        bindings.update(name, each)
        bindings.update(name, None)
    return bindings.tally(body("ResourcePool", "pool", {"provider": {"name": "p"}}, {"claims": stored}))


def test_totals_survive_restarts_and_releases_and_count_nothing_twice():
    others = {"x": bound(5, 0, "other"), "y": bound(5, 0, provider="q"), "z": bound(-5, 0)}
    assert tally(None, **others) is None
    first = tally(None, a=bound(5, 0, "pool"), b=bound(60, 7), **others)
    assert tally(first) == tally(first, a=bound(5, 0, "pool"), b=bound(60, 7)) == first
    # Another replica bound this one a little earlier, and its event came late.
    second = tally(first, b=bound(60, 7), c=bound(58, 2, "pool"))
    shown = [second[each] for each in ("since", "hits", "misses", "waitSeconds", "longestWaitSeconds")]
    assert shown == [stamp(seconds=5), 2, 1, 9, 7]
    assert second["countedSince"].keys() == {"b", "c"}
