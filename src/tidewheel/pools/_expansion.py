"""From a provider and its links to a list of entries. No I/O."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tidewheel.objects.codec import Json
from tidewheel.pools._obstacles import Obstacle, blaming
from tidewheel.pools._parameters import static_defaults
from tidewheel.pools._scenes import FindProvider, Scene, title
from tidewheel.pools._settings import PROVIDER

_DEEPEST = 20
_MOST_LINKS = 500


def expand(scene: Scene, provider: Json, values: Json, part: Callable[[Json], Json] = dict) -> list[Json]:
    """`part` chooses what to render of each definition."""
    links = itertools.count(1)

    def entries(provider: Json, name: str, given: Json, trail: tuple[str, ...]) -> Iterator[Json]:
        spec, trail = provider["spec"], (*trail, provider["metadata"]["name"])
        if len(trail) > _DEEPEST or next(links) > _MOST_LINKS:
            raise Obstacle("LinkCycle", f"The links of ResourceProvider {trail[0]} do not end: {_cycle(trail)}.")
        scope = scene.scope(provider, {**static_defaults(provider), **given, **scene.objects(provider)})
        for link in spec.get("linkedResourceProviders") or ():
            with blaming(f"{title(provider)}, link to {link['name']}"):
                if link.get("when") and not scope.holds(link["when"]):
                    continue
                passed = scope.render(link.get("parameterValues") or {})
            yield from entries(scene.provider(link["name"]), _link_name(link), passed, trail)
        definition = spec.get("template", {}).get("definition")
        if definition is not None or "override" in spec:
            with blaming(f"{title(provider)}, template.definition"):
                template = scope.render(part(definition or {}))
            yield {"name": name, "provider": scene.settings.ref(PROVIDER, trail[-1]), "template": template}

    return list(entries(provider, _own_name(provider), values, ()))


def kept_current(stored: Sequence[Json], expanded: Sequence[Json], provider: Json, find: FindProvider) -> list[Json]:
    """Entries are paired by provider and name, so a link that comes or goes leaves the others where they are."""
    result, free = list(stored), {index: identity(entry) for index, entry in enumerate(stored)}

    def pair(entry: Json, fitting: list[int]) -> bool:
        for index in fitting[:1]:
            del free[index]
            result[index] = {**stored[index], "name": entry["name"], "template": entry["template"]}
        return bool(fitting)

    new = [each for each in expanded if not pair(each, [i for i, old in free.items() if old == identity(each)])]
    # An entry under a name that no link gives any more was renamed. To append it again would make a second resource.
    possible = _possible_entries(provider, find) if new and free else set()
    for entry in new:
        if not pair(entry, [i for i, old in free.items() if old[0] == provider_name(entry) and old not in possible]):
            result.append(entry)
    return result


def provider_name(entry: Json) -> str:
    name: str = entry["provider"]["name"]
    return name


def identity(entry: Json) -> tuple[str, Any]:
    return provider_name(entry), entry.get("name")


def _possible_entries(root: Json, find: FindProvider) -> set[tuple[str, Any]]:
    found: set[tuple[str, Any]] = {(root["metadata"]["name"], _own_name(root))}
    unvisited = [root]
    while unvisited:
        for link in unvisited.pop()["spec"].get("linkedResourceProviders") or ():
            if (entry := (link["name"], _link_name(link))) not in found:
                found.add(entry)
                try:
                    unvisited.append(find(link["name"]))
                except Obstacle:
                    continue  # The link is switched off, or the expansion would have failed on it.
    return found


def _own_name(provider: Json) -> str:
    return str(provider["spec"].get("resourceName") or provider["metadata"]["name"])


def _link_name(link: Json) -> str:
    return str(link.get("resourceName") or link["name"])


def _cycle(trail: tuple[str, ...]) -> str:
    end = next((index for index, name in enumerate(trail) if name in trail[:index]), len(trail))
    return " -> ".join(trail[: end + 1])
