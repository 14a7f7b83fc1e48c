"""Decides which waiting claims are admitted, and what the others are told of their places. No I/O.

Namespaces take turns for a provider's total, and within a namespace the oldest claim goes first. A claim gets the slots
of all its providers or of none, so two claims never wait for each other.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from tidewheel.helpers import format_timestamp
from tidewheel.pools.api.tickets import ANY_PROVIDER, Limit, Ticket
from tidewheel.pools.state.slots import Counts, Holder, LineKey, count_slots

Turns = dict[str, float]
"""Under `PROVIDER/NAMESPACE`, when the namespace was last served. Under `PROVIDER`, the latest turn that was served."""

EXACT_PLACES = 5
"""So many claims at the front of a queue always show their place. The others show it anew each time it has halved."""
_MAX_TURNS = 500
_TICK = 0.001


@dataclass(frozen=True)
class Queue:
    """The claims that wait, and what stands in their way."""

    limits: Mapping[str, Limit]
    held: Counts
    lines: Mapping[LineKey, Sequence[Holder]]
    turns: Turns

    def turn(self, head: Holder) -> float:
        """Since when the first claim of a line has been its namespace's next. The earliest turn is served first."""
        served = (self.turns.get(f"{each}/{head.namespace}", 0) for each in self.shared(head.ticket.missing))
        return max(head.ticket.since, min(served, default=0))

    def shared(self, providers: frozenset[str]) -> list[str]:
        """Those of the providers that have a total, for which namespaces compete."""
        return [each for each in providers if each in self.limits and self.limits[each].total is not None]

    def is_full_in(self, provider: str, namespace: str) -> bool:
        """Whether the namespace can have no more of the provider, whatever other namespaces release."""
        # The claim has seen a limit that we have not, so one of the two caches is behind.
        if (limit := self.limits.get(provider)) is None:
            return True
        held = self.held[provider, namespace]
        return limit.total == 0 or (limit.per_namespace is not None and held >= limit.per_namespace)

    def is_full(self, provider: str) -> bool:
        """Whether the provider's total has been reached."""
        total = self.limits.get(provider, Limit()).total
        return total is not None and self.held[provider, None] >= total

    def has_room(self, key: LineKey) -> bool:
        """Whether the first claim of that line could be admitted."""
        return not any(self.is_full_in(each, key[0]) or self.is_full(each) for each in key[1])


def admit(queue: Queue, now: float, most: int) -> tuple[list[Holder], Turns]:
    """The claims to admit, in order and at most so many, and the turns after that."""
    if not any(map(queue.has_room, queue.lines)):
        return [], queue.turns
    queue = replace(queue, held=Counter(queue.held), turns=dict(queue.turns))
    lines = {key: deque(islice(line, most + 1)) for key, line in queue.lines.items() if line}
    by_namespace: defaultdict[str, list[LineKey]] = defaultdict(list)
    for key in lines:
        by_namespace[key[0]].append(key)
    # The clocks of two operators differ, and a namespace that is served must go to the back all the same.
    now = max(now, *queue.turns.values(), *(line[0].ticket.since for line in lines.values()))

    def rank(key: LineKey) -> tuple[float, tuple[int, int, str], LineKey]:
        return queue.turn(lines[key][0]), lines[key][0].order, key

    heapq.heapify(heap := list(map(rank, lines)))
    admitted: list[Holder] = []
    while heap and len(admitted) < most:
        turn, _, key = popped = heapq.heappop(heap)
        if not lines[key]:
            continue
        if rank(key) != popped:
            heapq.heappush(heap, rank(key))
        elif queue.has_room(key):
            rivals = (each for each in by_namespace[key[0]] if lines[each] and each[1] & key[1] - {ANY_PROVIDER})
            oldest = min([key, *filter(queue.has_room, rivals)], key=lambda each: lines[each][0].order)
            admitted.append(lines[oldest].popleft())
            count_slots(queue.held, *oldest)
            for provider in queue.shared(oldest[1]):
                queue.turns[f"{provider}/{key[0]}"] = now = now + _TICK
                queue.turns[provider] = max(turn, queue.turns.get(provider, 0))
            heapq.heappush(heap, popped)
        elif _is_passed_over(queue, key, turn):
            for provider in queue.shared(key[1]):
                queue.held[provider, None] += 1
    # A namespace whose turn is forgotten only loses its handicap.
    return admitted, dict(heapq.nlargest(_MAX_TURNS, queue.turns.items(), key=lambda item: item[1]))


def _is_passed_over(queue: Queue, key: LineKey, turn: float) -> bool:
    """Whether each of a claim's providers has served a later turn. Slots are then kept for it until it has them all."""
    is_possible = not any(queue.is_full_in(each, key[0]) for each in key[1])
    return is_possible and all(queue.turns.get(each, 0) > turn for each in queue.shared(key[1]))


def places(queue: Queue) -> Iterator[tuple[Holder, int]]:
    """Each claim that waits for a full provider, with its place in the longest of its queues, counted from 1."""
    found: dict[Holder, int] = {}
    waiting: defaultdict[str, defaultdict[str, list[Holder]]] = defaultdict(lambda: defaultdict(list))
    for (namespace, providers), line in queue.lines.items():
        is_kept_waiting = queue.has_room((namespace, providers))  # Slots are being kept for another claim.
        for provider in providers if line else ():
            is_full = queue.is_full_in(provider, namespace) or queue.is_full(provider)
            if provider in queue.limits and (is_full or is_kept_waiting):
                waiting[provider][namespace] += line
    for provider, by_namespace in waiting.items():
        rounds = []
        for namespace, holders in by_namespace.items():
            holders.sort(key=lambda each: each.order)
            first = queue.turn(holders[0]), holders[0].order
            if queue.is_full(provider) and not queue.is_full_in(provider, namespace):
                rounds += [(at, first, each) for at, each in enumerate(holders)]
            else:
                found |= {each: max(at, found.get(each, 0)) for at, each in enumerate(holders, 1)}
        rounds.sort(key=lambda each: each[:2])
        found |= {each: max(at, found.get(each, 0)) for at, (_, _, each) in enumerate(rounds, 1)}
    yield from found.items()


def describe_limits(queue: Queue, holder: Holder) -> str:
    """A sentence for each limit that the claim waits under."""
    names = sorted(holder.ticket.missing & queue.limits.keys() - {ANY_PROVIDER})
    sentences = []
    for name in names:
        scopes = zip(queue.limits[name], ("in each namespace", "in all"), strict=True)
        amounts = " and ".join(f"{most} {scope}" for most, scope in scopes if most is not None)
        sentences.append(f"ResourceProvider {name} limits bound claims to {amounts}.")
    if ANY_PROVIDER in holder.ticket.missing and (not names or queue.is_full_in(ANY_PROVIDER, holder.namespace)):
        most = queue.limits[ANY_PROVIDER].per_namespace
        sentences.append(f"The operator limits bound claims to {most} in each namespace.")
    return " ".join(sentences)


def with_place(ticket: Ticket, place: int, limits: str, now: datetime) -> Ticket:
    """The ticket with its message brought up to date, or the same one if that is not worth a write."""
    if place <= EXACT_PLACES:
        return replace(ticket, place=place, message=f"It is number {place} in the queue. {limits}")
    if ticket.place > EXACT_PLACES and place > ticket.place / 2 and ticket.message.endswith(limits):
        return ticket
    message = f"It was number {place} in the queue at {format_timestamp(now)}. {limits}"
    return replace(ticket, place=place, message=message)
