"""Expands a provider and its links into a handle's entries, and passes values between linked entries."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tidewheel.helpers import Json
from tidewheel.pools.api import fields
from tidewheel.pools.api.conditions import WAITING_FOR_CLAIM, NotReady, as_not_ready
from tidewheel.pools.api.settings import PROVIDER
from tidewheel.pools.rendering.context import TemplateContext, provider_data, safe_message
from tidewheel.pools.rendering.diffs import ABSENT, resolve_pointer
from tidewheel.pools.rendering.lifespans import MAXIMUMS
from tidewheel.pools.rendering.validation import static_defaults
from tidewheel.pools.templates import TemplateError, TemplateScope

_MAX_DEPTH = 20
_MAX_LINKS = 500

# The values of `waitingFor` in an entry's status.
_WAITS_FOR_CLAIM, _WAITS_FOR_LINK = "ResourceClaim", "Linked ResourceProvider"


@dataclass(frozen=True)
class ExpandedEntry:
    """An entry, and the links that led to it."""

    entry: Json
    providers: tuple[str, ...]
    """The name of the provider at the end of each link."""
    links: tuple[int, ...]
    """The position of each link among those of its provider."""


def expand_links(
    context: TemplateContext, provider: Json, values: Json, part: Callable[[Json], Json] | None = None
) -> list[ExpandedEntry]:
    """Render the entries of a provider and of all that it links to, those that are linked first.

    With `part`, it gives that part of every entry that there could be, and leaves out what fails to render.
    """
    count = itertools.count(1)

    def entries(
        provider: Json, name: str, given: Json, chain: tuple[str, ...], links: tuple[int, ...]
    ) -> Iterator[ExpandedEntry]:
        spec, chain = provider["spec"], (*chain, provider["metadata"]["name"])
        if len(chain) > _MAX_DEPTH or next(count) > _MAX_LINKS:
            raise NotReady("LinkCycle", f"The links of ResourceProvider {chain[0]} do not end: {_cycle(chain)}.")
        scope = context.scope(provider, {**static_defaults(provider), **given, **context.objects(provider)})
        for position, link in enumerate(fields.links_of(provider)):
            with as_not_ready(f"{fields.provider_title(provider)}, link to {link['name']}"):
                if link.get("when") and not is_followed(scope, link, chain):
                    continue
                passed = render(scope, link.get("parameterValues") or {})
            linked = context.provider(link["name"])
            yield from entries(linked, fields.link_name(link), passed, chain, (*links, position))
        definition = spec.get("template", {}).get("definition")
        if definition is not None or "override" in spec:
            with as_not_ready(f"{fields.provider_title(provider)}, template.definition"):
                template = render(scope, (part or dict)(definition or {}))
            entry = {"name": name, "provider": context.settings.ref(PROVIDER, chain[-1]), "template": template}
            yield ExpandedEntry(entry, chain[1:], links)

    def is_followed(scope: TemplateScope, link: Json, chain: tuple[str, ...]) -> bool:
        if part is None:
            return scope.holds(link["when"])
        # A link that is switched off may lead to a provider that does not exist, or in a circle.
        with suppress(TemplateError):
            exists = context.find_provider(link["name"]) is not None
            return exists and (link["name"] not in chain or scope.holds(link["when"]))
        return False

    render: Callable[[TemplateScope, Json], Json] = TemplateScope.render if part is None else render_partially
    return list(entries(provider, _own_name(provider), values, (), ()))


def render_partially(scope: TemplateScope, structure: Json) -> Json:
    """Render a map, leaving out the members that fail."""
    try:
        result: Json = scope.render(structure)
    except TemplateError:
        result = {}
        for key, member in structure.items():
            with suppress(TemplateError):
                is_map = isinstance(member, dict)
                result |= {key: render_partially(scope, member)} if is_map else scope.render({key: member})
    return result


def is_limiting(provider: Json) -> bool:
    """Whether the provider needs approval, or has a maximum lifespan or limits. All hold also through a link."""
    has_maximum = any(provider["spec"].get("lifespan", {}).get(each) for each in MAXIMUMS)
    return has_maximum or fields.needs_approval(provider) or bool(provider["spec"].get("limits"))


def may_reach_limits(context: TemplateContext, root: Json) -> bool:
    """Whether any provider that the links could lead to is limiting."""
    names = {name for name, _ in _possible_entries(context, root)} - {root["metadata"]["name"]}
    return any(map(is_limiting, filter(None, map(context.find_provider, names))))


def limiting_providers(context: TemplateContext, expanded: Sequence[ExpandedEntry], entries: list[Json]) -> list[Json]:
    """The limiting providers on the links that lead to these entries."""
    keys = set(map(fields.entry_key, entries))
    names = dict.fromkeys(name for each in expanded if fields.entry_key(each.entry) in keys for name in each.providers)
    return list(filter(is_limiting, map(context.provider, names)))


def merge_entries(context: TemplateContext, provider: Json, stored: list[Json], expanded: list[Json]) -> list[Json]:
    """The stored entries with their new templates, followed by the new entries. None moves or is removed."""
    result, unmatched = list(stored), {index: fields.entry_key(entry) for index, entry in enumerate(stored)}

    def pair(entry: Json, candidates: list[int]) -> bool:
        for index in candidates[:1]:
            del unmatched[index]
            result[index] = {**stored[index], "name": entry["name"], "template": entry["template"]}
        return bool(candidates)

    keyed = ((each, fields.entry_key(each)) for each in expanded)
    new = [each for each, key in keyed if not pair(each, [i for i, old in unmatched.items() if old == key])]
    # An entry under a name that no link gives any more was renamed. To append it again would make a second resource.
    possible = _possible_entries(context, provider) if new and unmatched else set()
    for entry in new:
        renamed = [i for i, old in unmatched.items() if old[0] == fields.provider_name(entry) and old not in possible]
        if not pair(entry, renamed):
            result.append(entry)
    return result


def _possible_entries(context: TemplateContext, root: Json) -> set[tuple[str, Any]]:
    """The key of each entry that the links could give, whatever their conditions."""
    found: set[tuple[str, Any]] = {(root["metadata"]["name"], _own_name(root))}
    unvisited = [root]
    while unvisited:
        for link in fields.links_of(unvisited.pop()):
            if (entry := (link["name"], fields.link_name(link))) not in found:
                found.add(entry)
                # A link that is switched off may lead to a provider that does not exist.
                unvisited += filter(None, [context.find_provider(link["name"])])
    return found


def _own_name(provider: Json) -> str:
    return str(provider["spec"].get("resourceName") or provider["metadata"]["name"])


def _cycle(chain: tuple[str, ...]) -> str:
    end = next((index for index, name in enumerate(chain) if name in chain[:index]), len(chain))
    return " -> ".join(chain[: end + 1])


class DependencyNotReady(NotReady):
    """An entry waits for a claim or for a linked resource. `missing` is the index of one that does not exist."""

    def __init__(self, waiting_for: str, message: str, *, missing: int | None = None) -> None:
        reason = WAITING_FOR_CLAIM if waiting_for == _WAITS_FOR_CLAIM else "WaitingForLink"
        super().__init__(reason, message, stalled=False)
        self.waiting_for, self.missing = waiting_for, missing


def linked_entries(handle: Json, provider: Json, index: int, expanded: Sequence[ExpandedEntry] = ()) -> dict[int, int]:
    """For the position of each link, the index of its entry. `expanded` is the expansion of the handle's provider."""
    if not (links := fields.links_of(provider)):
        return {}
    keys = list(map(fields.entry_key, handle["spec"]["resources"]))
    stored = _stored_indexes(keys, expanded)
    path = next((links for links, at in stored.items() if at == index), None)
    found = {links[-1]: at for links, at in stored.items() if links and links[:-1] == path}
    # The entries since the provider's last one come first, in case it is itself listed twice.
    start = max((each + 1 for each in range(index) if keys[each][0] == keys[index][0]), default=0)
    order = [*range(start, index), *range(start), *range(index + 1, len(keys))]
    # A link that has been switched off keeps its entry, but never takes that of another link.
    order = [each for each in order if path is None or each not in stored.values()]
    names = {(link["name"], fields.link_name(link)) for link in links}
    for position, link in enumerate(links):
        if position in found:
            continue
        candidates = [each for each in order if keys[each] == (link["name"], fields.link_name(link))]
        if not candidates and "provider" not in handle["spec"]:
            # The author of a list names its entries freely, so those that no link names are taken in order.
            candidates = [each for each in order if keys[each] not in names and keys[each][0] == link["name"]]
        unused = [each for each in candidates if each not in found.values()]
        if chosen := unused or candidates:
            found[position] = chosen[0]
    return dict(sorted(found.items()))


def link_values(provider: Json, links: Mapping[int, int], states: Sequence[Json | None]) -> Json:
    """The `templateVars` of these links, but for those whose pointer finds nothing."""
    declared = fields.links_of(provider)
    found = (
        (each["name"], resolve_pointer(states[linked], each["from"]))
        for position, linked in links.items()
        for each in declared[position].get("templateVars") or ()
        if states[linked] is not None
    )
    return {name: value for name, value in found if value is not ABSENT}


def link_variables(
    context: TemplateContext, provider: Json, index: int, links: Mapping[int, int], states: Sequence[Json | None]
) -> Json:
    """The `templateVars` of all links. Raises `DependencyNotReady` if the resource may not be written yet."""
    assert context.handle is not None
    if provider["spec"].get("resourceRequiresClaim") and not fields.is_bound(context.handle):
        raise DependencyNotReady(_WAITS_FOR_CLAIM, "It is made once the handle is bound.")
    for position, linked in links.items():
        if (link := fields.links_of(provider)[position]).get("waitFor"):
            own = link_values(provider, {position: linked}, states)
            _check_wait_for(context, provider, link, linked, states[linked], {"resource_state": states[index], **own})
    return link_values(provider, links, states)


def _stored_indexes(keys: list[tuple[str, Any]], expanded: Sequence[ExpandedEntry]) -> dict[tuple[int, ...], int]:
    """For the links of each expanded entry, the index of the stored one. Those with one key pair up in order."""
    unmatched, stored = dict(enumerate(keys)), {}
    for each in expanded:
        key = fields.entry_key(each.entry)
        if (at := next((at for at, own in unmatched.items() if own == key), None)) is not None:
            del unmatched[at]
            stored[each.links] = at
    return stored


def _check_wait_for(
    context: TemplateContext, provider: Json, link: Json, index: int, state: Json | None, variables: Json
) -> None:
    text = f"It waits for the resource of ResourceProvider {link['name']}"
    if state is None:
        raise DependencyNotReady(_WAITS_FOR_LINK, f"{text} to exist.", missing=index)
    linked = {"linked_resource_provider": provider_data(context.provider(link["name"])), "linked_resource_state": state}
    try:
        if context.scope(provider, {**context.objects(provider), **linked, **variables}).holds(link["waitFor"]):
            return
    except TemplateError as error:
        cause = safe_message(error, [state, variables["resource_state"]])
        raise DependencyNotReady(_WAITS_FOR_LINK, f"{text}. Its waitFor failed: {cause}") from error
    raise DependencyNotReady(_WAITS_FOR_LINK, f"{text} to meet its waitFor.")
