"""The kinds that a source may use: the built-in ones, those that a cluster serves, and those that it defines itself."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import tidewheel as tw
from tidewheel.helpers import Json, decode_json, dig
from tidewheel.manifests.kinds import BUILTIN_KINDS

CRD = "CustomResourceDefinition"


class KindInfo(NamedTuple):
    """What permissions and checks need to know of a kind."""

    plural: str
    is_namespaced: bool


_BUILT_IN = {(each.group, str(each.kind)): KindInfo(each.plural, bool(each.namespaced)) for each in BUILTIN_KINDS}


@dataclass(frozen=True)
class ServedKinds:
    """Kinds by group and name. Without arguments, it has the built-in ones and knows of no cluster."""

    kinds: dict[tuple[str, str], KindInfo] = field(default_factory=lambda: _BUILT_IN)
    api_versions: tuple[str, ...] | None = None
    """What a chart's `.Capabilities.APIVersions` has on the cluster, or None if no cluster was asked."""
    kube_version: str | None = None

    @classmethod
    async def read(cls, client: tw.Client) -> Self:
        """Ask the cluster. A group whose server is down has no kinds."""

        async def resources_of(api_version: str) -> list[Json]:
            try:
                listed = decode_json(await client.request("GET", f"/apis/{api_version}"))["resources"]
            except tw.ApiError:
                return []
            return [{**each, "apiVersion": api_version} for each in listed if "/" not in each["name"]]

        groups = decode_json(await client.request("GET", "/apis"))["groups"]
        versions = [each["groupVersion"] for group in groups for each in group["versions"]]
        found = [each for listed in await asyncio.gather(*map(resources_of, versions)) for each in listed]
        kinds = {group_and_kind(each): KindInfo(each["name"], each["namespaced"]) for each in found}
        api_versions = (*versions, *(f"{each['apiVersion']}/{each['kind']}" for each in found))
        return cls(_BUILT_IN | kinds, api_versions, decode_json(await client.request("GET", "/version"))["gitVersion"])

    def with_definitions(self, objects: Iterable[Json]) -> Self:
        """Add the kinds that the CRDs among these objects define."""
        specs = (each.get("spec") for each in objects if each["kind"] == CRD)
        defined = {
            (str(dig(spec, "group")), str(dig(spec, "names", "kind"))): KindInfo(
                dig(spec, "names", "plural"), dig(spec, "scope") != "Cluster"
            )
            for spec in specs
        }
        return replace(self, kinds=defined | self.kinds)

    def of(self, body: Json) -> KindInfo | None:
        return self.kinds.get(group_and_kind(body))

    def is_cluster_scoped(self, body: Json) -> bool:
        """An unknown kind is taken to be namespaced, as most are."""
        return (info := self.of(body)) is not None and not info.is_namespaced


def group_and_kind(body: Json) -> tuple[str, str]:
    """An object's API group and kind."""
    return body["apiVersion"].rpartition("/")[0], body["kind"]
