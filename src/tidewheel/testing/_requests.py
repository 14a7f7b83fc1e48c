"""The requests that pass through the proxy, and how a test picks among them."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from tidewheel.objects.errors import TidewheelError


@dataclass(slots=True, eq=False)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: Any
    """Decoded if it is JSON, bytes if it is not, None if it is empty."""
    status: int | None = None
    """What the server or a rule answered, whether or not the client got it. None until then."""
    forwarded: bool = False
    overrides: Mapping[str, str] | None = None
    """Parameters that the server gets in place of the client's."""

    @property
    def watch(self) -> bool:
        return self.method == "GET" and self.query.get("watch", "false").lower() not in ("false", "0")


class Filter(TypedDict, total=False):
    """Which requests are meant. All that is given must hold."""

    method: str | Collection[str]
    path: str
    """A regular expression, searched for in the path."""
    watch: bool
    where: Callable[[Request], object]


def matcher(conditions: Filter) -> Callable[[Request], bool]:
    if unknown := conditions.keys() - Filter.__optional_keys__:
        raise TidewheelError(f"Cannot pick requests by {', '.join(sorted(unknown))}. Use method, path, watch or where.")
    named = conditions.get("method", ())
    methods = {method.upper() for method in ([named] if isinstance(named, str) else named)}
    if strange := methods - {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}:
        raise TidewheelError(f"{', '.join(sorted(strange))} is not an HTTP method. For watches, use watch=True.")
    try:
        path = re.compile(conditions.get("path", ""))
    except re.error as error:
        raise TidewheelError(f"The path {conditions['path']!r} is not a regular expression: {error}.") from error

    def matches(request: Request) -> bool:
        return (
            (not methods or request.method in methods)
            and path.search(request.path) is not None
            and conditions.get("watch", request.watch) == request.watch
            and ("where" not in conditions or bool(conditions["where"](request)))
        )

    return matches
