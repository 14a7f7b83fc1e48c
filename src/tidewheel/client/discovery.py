"""API discovery: which resources the server serves."""

import asyncio
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from tidewheel.client.api import RestClient
from tidewheel.client.errors import NotFound, RequestError, Unreachable
from tidewheel.objects.codec import Json, decode_json
from tidewheel.objects.resources import ApiResource

_LIST = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
# Before Kubernetes 1.30, the same document is served only as v2beta1.
_AGGREGATED = f"{_LIST.format('v2')},{_LIST.format('v2beta1')},application/json"


class Discovery:
    """Reads the server's resources. A group that fails to answer keeps the resources last seen in it."""

    def __init__(self, client: RestClient) -> None:
        self.unavailable: set[tuple[str, str]] = set()
        """The groups and versions that failed to answer in the last refresh, and so may have kinds that are unknown."""
        self.clock_skew = timedelta()
        """How far the server's clock was ahead of ours in the last refresh."""
        self._client = client
        self._etags: dict[str, str] = {}
        self._roots: dict[str, list[ApiResource]] = {"/api": [], "/apis": []}

    @property
    def resources(self) -> list[ApiResource]:
        """The resources as of the last refresh. Each kind is `preferred` in the best version that has it."""
        return [resource for found in self._roots.values() for resource in found]

    async def refresh(self) -> list[ApiResource]:
        """Ask the server again, and return its resources."""
        for root in self._roots:
            await self._refresh(root)
        return self.resources

    async def refresh_groups(self) -> list[ApiResource]:
        """Ask only for the named groups, which takes one request less, and return their resources."""
        await self._refresh("/apis")
        return self._roots["/apis"]

    async def _refresh(self, root: str) -> None:
        headers = {"Accept": _AGGREGATED}
        if root in self._etags:
            headers["If-None-Match"] = self._etags[root]
        reply = await self._client.send("GET", root, None, headers)
        self.clock_skew = reply.clock_skew()
        if reply.code == 304:
            return
        document = _parse(reply.content, root)
        self.unavailable = {(group, version) for group, version in self.unavailable if bool(group) == (root == "/api")}
        if document.get("kind") == "APIGroupDiscoveryList":
            self._roots[root] = _mark_preferred(self._read_aggregated(document))
            if etag := reply.headers.get("etag"):
                self._etags[root] = etag
        else:
            self._etags.pop(root, None)
            found = await asyncio.gather(*(self._ask_version(*pair) for pair in _group_versions(document)))
            self._roots[root] = _mark_preferred(resource for part in found for resource in part)

    def _last_seen(self, group: str, version: str) -> list[ApiResource]:
        return [resource for resource in self.resources if (resource.group, resource.version) == (group, version)]

    def _read_aggregated(self, document: Json) -> Iterator[ApiResource]:
        for item in document.get("items") or ():
            group = (item.get("metadata") or {}).get("name", "")
            for entry in item.get("versions") or ():
                if entry.get("freshness") == "Stale":
                    self.unavailable.add((group, entry["version"]))
                    if not entry.get("resources"):
                        yield from self._last_seen(group, entry["version"])
                for found in entry.get("resources") or ():
                    if kind := (found.get("responseKind") or {}).get("kind"):
                        names = found["resource"], kind, found.get("singularResource")
                        parts = [sub["subresource"] for sub in found.get("subresources") or ()]
                        yield _describe(group, entry["version"], *names, found["scope"] == "Namespaced", parts, found)

    async def _ask_version(self, group: str, version: str) -> list[ApiResource]:
        try:
            return await read_version(self._client, group, version)
        except NotFound:
            return []
        except RequestError:
            self.unavailable.add((group, version))
            return self._last_seen(group, version)


async def read_version(client: RestClient, group: str, version: str) -> list[ApiResource]:
    """Return the resources of one version of one group. Raises `NotFound` if it is not served."""
    path = f"/apis/{group}/{version}" if group else f"/api/{version}"
    entries = _parse(await client.request("GET", path), path).get("resources") or ()
    paths = [entry["name"].partition("/") for entry in entries]
    return [
        _describe(
            group,
            version,
            entry["name"],
            entry["kind"],
            entry.get("singularName"),
            entry["namespaced"],
            [sub for plural, _, sub in paths if sub and plural == entry["name"]],
            entry,
        )
        for entry in entries
        if "/" not in entry["name"]
    ]


def nearest_name(name: str, resources: Iterable[ApiResource]) -> str | None:
    """The served kind that a mistyped name most likely means, as `plural.group`."""
    spellings = {
        spelling.lower(): resource.qualified_name
        for resource in reversed(list(resources))
        for base in (resource.plural, resource.kind or resource.plural)
        for spelling in (base, f"{base}.{resource.group}".rstrip("."))
    }
    close = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.8)
    return spellings[close[0]] if close else None


def _parse(content: bytes, path: str) -> Json:
    try:
        document = decode_json(content)
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise Unreachable(f"The reply to GET {path} is not a Kubernetes API server's. Check the server's address.")
    return document


def _group_versions(document: Json) -> Iterator[tuple[str, str]]:
    for version in document.get("versions") or ():
        yield "", version
    for group in document.get("groups") or ():
        best = (group.get("preferredVersion") or {}).get("version")
        for entry in sorted(group["versions"], key=lambda entry: entry["version"] != best):
            yield group["name"], entry["version"]


def _describe(
    group: str,
    version: str,
    plural: str,
    kind: str,
    singular: str | None,
    namespaced: bool,
    subresources: list[str],
    entry: Json,
) -> ApiResource:
    return ApiResource(
        group,
        version,
        plural,
        kind=kind,
        singular=singular or kind.lower(),
        shortcuts=frozenset(entry.get("shortNames") or ()),
        categories=frozenset(entry.get("categories") or ()),
        subresources=frozenset(subresources),
        namespaced=namespaced,
        verbs=frozenset(entry.get("verbs") or ()),
    )


def _mark_preferred(resources: Iterable[ApiResource]) -> list[ApiResource]:
    """Mark the first version of each resource as preferred, since the server lists a group's versions best first."""
    best: dict[tuple[str, str], str] = {}
    return [
        replace(
            resource, preferred=best.setdefault((resource.group, resource.plural), resource.version) == resource.version
        )
        for resource in resources
    ]
