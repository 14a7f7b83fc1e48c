"""Who is admitted next, and what the others are told."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from tests.pools.bodies import NOON, SETTINGS, body
from tests.support.seeds import seeds
from tidewheel.pools.api.tickets import ANY_PROVIDER, Limit, Ticket, ticket_of, with_ticket
from tidewheel.pools.limits.queue import Queue, admit, describe_limits, places, with_place
from tidewheel.pools.state.slots import TicketIndex, count_slots


class World:
    """Claims that arrive, are admitted and are released. A claim's name begins with its namespace."""

    def __init__(self, **limits):
        self.limits = {ANY_PROVIDER: Limit(1000), **limits}
        self.index, self.bound, self.turns, self.now = TicketIndex(SETTINGS), {}, {}, 100

    def arrive(self, names, providers="p"):
        for name in names.split():
            self.now += 1
            self.store(name, Ticket(f"uid-{name}@1", self.now, 1, frozenset([*providers, ANY_PROVIDER])))

    def store(self, name, ticket):
        self.index.update((name[0], name), body("ResourceClaim", name, {}, with_ticket({}, ticket), name[0]))

    def queue(self):
        held = Counter()
        for name, providers in self.bound.items():
            count_slots(held, name[0], providers)
        return Queue(self.limits, held, self.index.lines, self.turns)

    def admit(self, most=50):
        self.now += 1
        admitted, self.turns = admit(self.queue(), self.now, most)
        for each in admitted:
            self.bound[each.name] = each.ticket.providers
            self.index.update((each.namespace, each.name), None)
        return [each.name for each in admitted]

    def drain(self):
        """Release the oldest claim again and again, and return the order of admission."""
        order = self.admit()
        while self.bound:
            del self.bound[next(iter(self.bound))]
            order += self.admit()
        return " ".join(order)

    def places(self):
        return {each.name: place for each, place in places(self.queue())}


@pytest.mark.parametrize(
    ("limit", "admitted", "shown"),
    [
        (Limit(total=3), "a1 b1 c1", {"a2": 1, "b2": 2, "a3": 3}),
        (Limit(per_namespace=1), "a1 b1 c1", {"a2": 1, "a3": 2, "b2": 1}),
        (Limit(2, 4), "a1 b1 c1 a2", {"a3": 1, "b2": 1}),
        (Limit(total=0), "", {"a1": 1, "a2": 2, "a3": 3, "b1": 1, "b2": 2, "c1": 1}),
        (Limit(total=9), "a1 b1 c1 a2 b2 a3", {}),
    ],
)
def test_who_is_admitted_and_where_the_others_stand(limit, admitted, shown):
    world = World(p=limit)
    world.arrive("a1 a2 a3 b1 b2 c1")
    assert (" ".join(world.admit()), world.places()) == (admitted, shown)


def test_a_backlog_takes_turns_with_later_namespaces_in_the_order_that_was_shown():
    world = World(p=Limit(total=1))
    world.arrive("a1 a2 a3 a4 a5")
    assert world.admit() == ["a1"]
    world.arrive("b1 b2 c1")
    shown = world.places()
    assert world.drain() == "a2 b1 c1 a3 b2 a4 a5" == " ".join(sorted(shown, key=shown.get))


def test_a_limit_that_is_not_known_yet_admits_nobody():
    world = World()
    world.arrive("a1")
    assert (world.admit(), world.places()) == ([], {})


def test_a_claim_that_waits_for_one_provider_keeps_no_slot_of_another():
    world = World(p=Limit(total=1), q=Limit(total=2))
    world.arrive("a1 b1", "pq")
    world.arrive("c1", "q")
    assert world.admit() == ["a1", "c1"]


def test_a_claim_for_two_providers_is_not_starved_by_those_that_need_one():
    world = World(p=Limit(total=1), q=Limit(total=1))
    for number in range(9):
        world.arrive(f"a{number}", "p")
        world.arrive(f"b{number}", "q")
    world.admit()
    world.arrive("c1", "pq")
    assert world.drain().split().index("c1") <= 4


@pytest.mark.parametrize("seed", seeds(30))
def test_random_claims_are_served_within_the_limits_in_order_and_in_turn(seed):
    rng = random.Random(seed)

    def limit():
        return Limit(rng.choice([None, 1, 2]), rng.randint(1, 4))

    world, kinds = World(p=limit(), q=limit()), ["p", "q", "pq"] if seed % 2 else ["p"]
    arrived, served, passed = defaultdict(list), defaultdict(list), defaultdict(Counter)
    for step in range(120):
        if (choice := rng.random()) < 0.55:
            world.arrive(name := f"{rng.choice('aaabc')}{step}", kind := rng.choice(kinds))
            arrived[name[0], frozenset([*kind, ANY_PROVIDER])].append(name)
        elif choice < 0.95 and world.bound:
            del world.bound[rng.choice(list(world.bound))]
        else:
            world.limits[rng.choice("pq")] = limit()
        while True:
            before = world.queue()
            could = {key[0] for key in before.lines if before.has_room(key)}
            if not (admitted := world.admit(most=1)):
                break
            (name,) = admitted
            served[name[0], world.bound[name]].append(name)
            held = world.queue().held
            for provider in world.bound[name]:
                per_namespace, total = world.limits[provider]
                assert held[provider, name[0]] <= (per_namespace or 99)
                assert held[provider, None] <= (total or 99)
            passed[name[0]].clear()
            for other in could - {name[0]}:
                passed[other][name[0]] += 1
                assert kinds != ["p"] or passed[other][name[0]] == 1, f"{name[0]} was served twice before {other}."
        assert kinds != ["p"] or not could, "A slot is free, and a claim waits."
        assert len(world.places()) == len(world.index.by_id)
    assert all(served[key] == names[: len(served[key])] for key, names in arrived.items())
    world.drain()
    assert not world.index.by_id


def test_a_long_queue_costs_few_writes_for_each_claim_and_its_front_is_exact():
    world, writes = World(p=Limit(total=1)), 0
    world.arrive(" ".join(f"{'ab'[number % 2]}{number}" for number in range(200)))
    while world.admit():
        queue = world.queue()
        for holder, place in list(places(queue)):
            ticket = with_place(holder.ticket, place, describe_limits(queue, holder), NOON)
            if ticket != holder.ticket:
                world.store(holder.name, ticket)
                writes += 1
            assert place <= ticket.place < 2 * place
            assert ticket.message.startswith(f"It is number {place} in" if place <= 5 else "It was number")
        world.bound.clear()
    assert not world.index.by_id
    assert writes < 200 * 10


def test_a_ticket_counts_only_on_the_claim_that_it_was_issued_to():
    ticket = Ticket("uid-c@7", 1, 7, frozenset("p")).with_slots(frozenset("p"))
    assert ticket_of(body("ResourceClaim", "c", {}, with_ticket({}, ticket))) == ticket
    assert ticket_of(body("ResourceClaim", "c", {}, with_ticket({}, replace(ticket, id="other@7")))) is None
    assert ticket_of(body("ResourceClaim", "c", {}, with_ticket({}, ticket), deletionTimestamp="now")) is None
    assert ticket_of(body("ResourceClaim", "c", {}, {"ticket": "edited"})) is None
