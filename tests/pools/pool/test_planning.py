"""What a pool works out for a handle before it creates it, and the first intent that goes with that."""

import pytest

from tests.pools.bodies import NOON, at, entry, handle, provider, template_context, thing
from tidewheel.pools.api.annotations import FIRST_INTENT
from tidewheel.pools.api.references import references_of, removed_references
from tidewheel.pools.handle.intents import FirstIntents, open_intents
from tidewheel.pools.pool.planning import with_planned_entries

REFERENCE = {"apiVersion": "example.com/v1", "kind": "Thing", "name": "t", "namespace": "x"}


def named(name="p-{{ guid }}", short="p", **spec):
    return provider(short, **{"override": thing(name), "template": {"enable": True}, **spec})


@pytest.mark.parametrize(
    ("root", "names"),
    [
        (named(), ["p-abcde"]),
        (named(linkedResourceProviders=[{"name": "base"}]), ["base-abcde", "p-abcde"]),
        (named(linkedResourceProviders=[{"name": "base", "waitFor": "true"}]), ["base-abcde", None]),
        (named("base-{{ guid }}", linkedResourceProviders=[{"name": "base"}]), ["base-abcde", None]),
        (named(resourceRequiresClaim=True), [None]),
        (named("fixed"), [None]),
        (named("{{ guid }}-{{ resource_handle.uid }}"), []),
        (named("{{ guid }}-{{ uid }}", vars={"uid": "{{ resource_handle.uid }}"}), []),
        (named("{{ guid }}-{{ '[a-z]{5}' | strgen }}"), []),
        (named("{{ guid }}-{{ absent }}"), []),
        (named(linkedResourceProviders=[{"name": "absent"}]), []),
    ],
)
def test_only_what_the_handles_own_reconcile_would_choose_is_planned(root, names):
    context = template_context(root, named("base-{{ guid }}", "base"))
    planned = with_planned_entries(context, handle(provider={"name": "p"}), lambda _: True)
    assert [each and each["name"] for each in references_of(planned)] == names


def test_a_first_intent_serves_only_its_maker_and_only_once_and_holds_up_all_others():
    ours = FirstIntents()
    new = ours.issue(handle(entry(reference=REFERENCE)), NOON)
    theirs, none = FirstIntents().take(new)
    shown, intent = ours.take(new)
    assert (none, shown, ours.take(new)) == (None, theirs, (theirs, None))
    assert list(open_intents(shown["status"], NOON)) == [intent.token]
    assert [intent.covers(REFERENCE, at(seconds=later)) for later in (3, 4)] == [True, False]
    assert not intent.covers({**REFERENCE, "name": "other"}, NOON)
    assert [bool(open_intents(theirs["status"], at(seconds=later))) for later in (0, 13, 14)] == [True, True, False]
    withdrawn, _ = ours.take({**new, "status": {"creating": {}}})
    assert (open_intents(withdrawn["status"], NOON), removed_references(withdrawn, [])) == ({}, [REFERENCE])
    # If it still counted for a handle that has lost its entries, each write of the status would cause the next.
    emptied = {**new, "status": {"resources": []}}
    assert ours.take(emptied) == (emptied, None)


@pytest.mark.parametrize("text", ["", "{", "1", '["a", 1, []]', '["a", "2030-01-31T12:00:00Z", [1]]', "[1, 2, [{}]]"])
def test_a_first_intent_that_was_edited_counts_for_nothing(text):
    edited = handle(metadata={"annotations": {FIRST_INTENT: text}})
    assert FirstIntents().take(edited) == (edited, None)
