"""One installation's settings, and the names that follow from them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import tidewheel as tw
from tidewheel.helpers import Json

PROVIDER = "ResourceProvider"
CLAIM = "ResourceClaim"
HANDLE = "ResourceHandle"
POOL = "ResourcePool"
SCALING = "ResourcePoolScaling"

_PATTERNS = {
    "OPERATOR_DOMAIN": (r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+", "pools.example.com"),
    "OPERATOR_VERSION": (r"v[a-z0-9]+", "v1"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The pools operator's settings, and the kinds, labels and references that follow from them."""

    namespace: str
    domain: str = "poolboy.gpte.redhat.com"
    version: str = "v1"
    claims_interval: float = 60
    handles_interval: float = 60
    refresh_interval: float = 600
    claims_per_namespace: int = 1000

    @classmethod
    def from_env(cls, environ: Mapping[str, str]) -> Self:
        """Read the environment variables. Raises `TidewheelError` for a bad value."""
        return cls(
            namespace=tw.own_namespace(environ),
            domain=_name(environ, "OPERATOR_DOMAIN", cls.domain),
            version=_name(environ, "OPERATOR_VERSION", cls.version),
            claims_interval=_seconds(environ, "MANAGE_CLAIMS_INTERVAL", cls.claims_interval),
            handles_interval=_seconds(environ, "MANAGE_HANDLES_INTERVAL", cls.handles_interval),
            refresh_interval=_seconds(environ, "RESOURCE_REFRESH_INTERVAL", cls.refresh_interval),
            claims_per_namespace=_count(environ, "TIDEWHEEL_MAX_CLAIMS_PER_NAMESPACE", cls.claims_per_namespace),
        )

    @property
    def api_version(self) -> str:
        return f"{self.domain}/{self.version}"

    def kind(self, kind: str) -> str:
        """The kind with its API group and version, as the reconciler API takes it."""
        return f"{self.domain}/{self.version}/{kind}"

    def key(self, name: str) -> str:
        """The key of a label or an annotation, under the API group."""
        return f"{self.domain}/{name}"

    def ref(self, kind: str, name: str, namespace: str | None = None) -> Json:
        """A reference to one of our objects, by default in the operator's namespace."""
        return {"apiVersion": self.api_version, "kind": kind, "name": name, "namespace": namespace or self.namespace}


def _name(environ: Mapping[str, str], variable: str, default: str) -> str:
    value, (form, example) = environ.get(variable) or default, _PATTERNS[variable]
    if not re.fullmatch(form, value):
        raise tw.TidewheelError(f"{variable} cannot be {value!r}. Give a name such as {example}.")
    return value


def _count(environ: Mapping[str, str], variable: str, default: int) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", value := environ.get(variable) or str(default)):
        raise tw.TidewheelError(f"{variable} must be a whole number above zero, not {value!r}.")
    return int(value)


def _seconds(environ: Mapping[str, str], variable: str, default: float) -> float:
    try:
        seconds = float(environ.get(variable) or default)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise tw.TidewheelError(f"{variable} must be a number of seconds above zero, not {environ[variable]!r}.")
    return seconds
