"""An election's settings, and the names of its Leases. Every replica must agree on those names."""

import re
from dataclasses import dataclass
from typing import Self

from tidewheel.objects.errors import TidewheelError

MOST_SHARDS = 256
_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"

LABEL = "tidewheel.dev/election"
SHARDS = "tidewheel.dev/shards"
"""An annotation on each Lease: the number of shards that its holder divides the keys into."""
CACHED = "tidewheel.dev/cached-shards"
"""An annotation on a replica's Lease: the shards that it could serve at once, with commas between them."""
UNATTENDED = "tidewheel.dev/unattended"
"""An annotation on a shard's Lease: for how many seconds before this write deletions may have gone unhandled."""


@dataclass(frozen=True, kw_only=True)
class ElectionConfig:
    """The name, the number of shards and the timing of one election."""

    name: str
    namespace: str | None = None
    """By default, the operator's own."""
    shards: int = 1
    duration: int = 15
    """Seconds without a renewal after which another replica takes a Lease."""

    @classmethod
    def parse(cls, name: str, shards: int, duration: int) -> Self:
        """Check what a user has asked for. `name` is `[NAMESPACE/]NAME`."""
        found = re.fullmatch(rf"(?:({_DNS_LABEL})/)?({_DNS_LABEL}(?:\.{_DNS_LABEL})*)", name)
        if found is None or len(found[2]) > 63:
            raise TidewheelError(
                f"The election's name {name!r} will not do. "
                "Give up to 63 small letters and digits, with dots or hyphens between them."
            )
        for what, value, least, most in (("shards", shards, 1, MOST_SHARDS), ("lease_duration", duration, 2, 3600)):
            if type(value) is not int or not least <= value <= most:
                raise TidewheelError(f"{what}= must be a whole number from {least} to {most}, not {value!r}.")
        return cls(name=found[2], namespace=found[1], shards=shards, duration=duration)

    @property
    def deadline(self) -> float:
        """Seconds without a renewal after which its holder stops. The rest is for writes that are under way."""
        return self.duration * 2 / 3

    @property
    def period(self) -> float:
        """Seconds between renewals."""
        return self.duration * 2 / 15

    def shard_lease(self, shard: int) -> str:
        """Return the name of a shard's Lease."""
        return self.name if self.shards == 1 else f"{self.name}-shard-{shard}"

    def replica_lease(self, identity: str) -> str:
        """Return the name of the Lease by which a replica says that it is alive."""
        return f"{self.name}-replica-{identity}"
