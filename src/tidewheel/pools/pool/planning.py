"""Works out a new handle's entries and references before it is created, which saves writing them afterwards.

What cannot be known yet is left to the handle's own reconcile, and so is reporting an error.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import tidewheel as tw
from tidewheel.helpers import Json, omit_none
from tidewheel.pools.api.conditions import NotReady
from tidewheel.pools.api.fields import entries_of, guid_of, provider_name, with_spec
from tidewheel.pools.api.references import kind_of, object_key, reference_to, references_of
from tidewheel.pools.rendering.context import TemplateContext
from tidewheel.pools.rendering.desired import Requester, check_desired, desired_object, entry_variables, reads_states
from tidewheel.pools.rendering.links import expand_links
from tidewheel.pools.state.store import Store
from tidewheel.pools.templates import RenderClock

_RENDERED = ("override", "template", "vars", "linkedResourceProviders")
"""The fields of a provider that entries and references are rendered from."""


def with_planned_entries(context: TemplateContext, handle: Json, is_namespaced: Callable[[str], bool]) -> Json:
    """The new handle with its entries, and with the references of the first ones. If in doubt, it is unchanged."""
    sources: list[object] = [handle["spec"].get("vars")]

    def find_provider(name: str) -> Json | None:
        if (provider := context.find_provider(name)) is not None:
            sources.extend(map(provider["spec"].get, _RENDERED))
        return provider

    clock = RenderClock(context.clock.now)
    own = replace(context, find_provider=find_provider, clock=clock, handle=handle)
    with suppress(NotReady, tw.NotFound):
        entries = entries_of(handle)
        if provider_ref := handle["spec"].get("provider"):
            entries = [
                each.entry for each in expand_links(own, own.provider(provider_ref["name"]), own.parameter_values)
            ]
        references = dict(
            enumerate(_references(replace(own, handle=with_spec(handle, resources=entries)), is_namespaced))
        )
        # The stored handle has more to read, such as its UID, and time and chance would give it other results.
        if entries and not clock.volatile and "resource_handle" not in str(sources):
            planned = [omit_none({**entry, "reference": references.get(index)}) for index, entry in enumerate(entries)]
            return with_spec(handle, resources=planned)
    return handle


async def has_vacant_references(store: Store, handle: Json) -> bool:
    """Whether the cache shows that no object is at any of the handle's references."""
    # A reference never changes, and one that may not be read would keep the handle's finalizer for good.
    with suppress(NotReady, tw.RequestError):
        return not any([await store.resource(each) for each in references_of(handle) if each])
    return False


def _references(context: TemplateContext, is_namespaced: Callable[[str], bool]) -> Iterator[Json]:
    """The references of the entries, up to the first that must wait or that may meet an existing object."""
    handle = context.handle
    assert handle is not None
    entries, guid, taken = entries_of(handle), guid_of(handle), set()
    references: list[Json | None] = [None] * len(entries)
    for index, entry in enumerate(entries):
        provider = context.provider(provider_name(entry))
        if provider["spec"].get("resourceRequiresClaim") or reads_states(provider):
            return
        variables = entry_variables(handle, index, references, [None] * len(entries), Requester())
        check_desired(desired := desired_object(context, provider, index, entry.get("template") or {}, variables))
        reference = reference_to(desired)
        if not is_namespaced(kind_of(reference)):
            reference.pop("namespace", None)
        elif "namespace" not in reference:
            return
        if (key := object_key(reference)) in taken or not any(guid in part for part in key[2:]):
            return
        taken.add(key)
        references[index] = reference
        yield reference
