"""Where the pools operator that serves environments keeps its objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import tidewheel as tw


@dataclass(frozen=True)
class Settings:
    """The namespace and API version of providers and pools. They come from the pools operator's own variables."""

    namespace: str
    pools_api_version: str

    @classmethod
    def from_env(cls, environ: Mapping[str, str]) -> Self:
        domain = environ.get("OPERATOR_DOMAIN") or "poolboy.gpte.redhat.com"
        return cls(tw.own_namespace(environ), f"{domain}/{environ.get('OPERATOR_VERSION') or 'v1'}")

    @property
    def provider_kind(self) -> str:
        return f"{self.pools_api_version}/ResourceProvider"

    @property
    def pool_kind(self) -> str:
        return f"{self.pools_api_version}/ResourcePool"
