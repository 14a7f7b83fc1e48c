"""Which handlers each served kind has."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property

from tidewheel.client.discovery import nearest_name
from tidewheel.kopf._controller.essence import EssenceStore
from tidewheel.kopf._registry.arguments import needs_old_values, takes_the_event
from tidewheel.kopf._registry.filters import Filters
from tidewheel.kopf._registry.handlers import (
    BackgroundHandler,
    ChangeHandler,
    EventHandler,
    IndexHandler,
    ObjectHandler,
    TimerHandler,
)
from tidewheel.kopf._registry.selectors import Selector
from tidewheel.kopf._settings import OperatorSettings
from tidewheel.objects.resources import ApiResource

logger = logging.getLogger("kopf.resources")


class KindHandlers:
    """The handlers of one kind, grouped by type, with the facts about them that each reconcile needs."""

    def __init__(self, resource: ApiResource, handlers: Sequence[ObjectHandler], settings: OperatorSettings) -> None:
        self.resource = resource
        self.handlers = handlers
        self.indexing = [handler for handler in handlers if isinstance(handler, IndexHandler)]
        self.watching = [handler for handler in handlers if isinstance(handler, EventHandler)]
        self.background = [handler for handler in handlers if isinstance(handler, BackgroundHandler)]
        self.changing = [handler for handler in handlers if isinstance(handler, ChangeHandler)]
        self.watched_fields = {handler.id: handler.field for handler in self.changing if handler.follows_edits}
        """The field of each update or field handler, by id. An empty path stands for the whole essence."""
        self.has_idle_timers = any(isinstance(each, TimerHandler) and each.idle is not None for each in handlers)
        fields = [each.field for each in handlers if each.field and not isinstance(each, IndexHandler)]
        self.essences = EssenceStore(settings, resource, list(dict.fromkeys(fields)), self.changing)
        self.is_unconditional = not (fields or self.background) and all(h.filters == Filters() for h in self.changing)
        """Whether only an edit or a deletion can give its change handlers anything to do."""
        self.needs_finalizer = any(handler.needs_finalizer for handler in self.changing)
        resumes = any(handler.resumes for handler in self.changing)
        # A Secret's stored essence may have a copy of its values that is to be replaced.
        has_work = resumes or self.essences.of_secrets
        self.can_skip_resume = self.is_unconditional and bool(self.changing) and not has_work
        """Whether an object whose stored essence is current needs no handling cycle after a restart."""
        selectors = {each.filters.label_selector for each in handlers}
        self.label_selector = selectors.pop() if len(selectors) == 1 else None
        """The label selector that all the handlers have, which the server can therefore apply."""

    @cached_property
    def needs_old_values(self) -> bool:
        """Whether a follow-up update has to know the state on which a handler finished."""
        return any(each.follows_edits and needs_old_values(each) for each in self.changing)

    @cached_property
    def needs_raw_events(self) -> bool:
        """Whether an event handler may read `event`, whose object must then be a plain dict, as in Kopf."""
        return any(map(takes_the_event, self.watching))


def handlers_by_kind(
    handlers: Sequence[ObjectHandler], resources: Sequence[ApiResource], warn: Callable[[str], None]
) -> dict[ApiResource, list[ObjectHandler]]:
    """The kinds to watch, each with its handlers in the order of their declaration."""
    selectors = dict.fromkeys(handler.selector for handler in handlers if handler.selector)
    selected = {selector: _watchable(selector, resources, warn) for selector in selectors}
    found: dict[ApiResource, list[ObjectHandler]] = {}
    for handler in handlers:
        for resource in selected[handler.selector] if handler.selector else ():
            if "patch" in resource.verbs or isinstance(handler, EventHandler | IndexHandler):
                found.setdefault(resource, []).append(handler)
            else:
                warn(f"{handler} is not served for {resource}, which cannot be patched.")
    return found


def _watchable(selector: Selector, resources: Sequence[ApiResource], warn: Callable[[str], None]) -> list[ApiResource]:
    matching = selector.select(resources)
    found = [resource for resource in matching if {"list", "watch"} <= resource.verbs]
    if not selector.single_name:
        return found
    if len(found) > 1:
        warn(f"{str(selector)!r} could mean any of {', '.join(map(str, found))}, so none is served. Name the group.")
        return []
    if matching and not found:
        warn(f"{matching[0]} cannot be watched, so its handlers will not run.")
    elif not found:
        near = nearest_name(f"{selector.single_name}.{selector.group or ''}".rstrip("."), resources)
        versions = [each for each in resources if each.qualified_name == near]
        hint = f" The nearest that it serves: {', '.join(map(str, versions))}." if versions else ""
        warn(f"The cluster does not serve {str(selector)!r}. Install its CRD, and its handlers will start.{hint}")
    return found
