"""The names of handles, and the record of those that a pool or a scaling has used.

A name is derived from its owner's UID and a serial number, so a repeated create makes no second handle. A serial counts
as used while a handle has its name, and after that because the owner's status says so.
"""

import itertools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from tidewheel.helpers import Json, derived_suffix, omit_none
from tidewheel.pools.api.annotations import SERIAL, annotation
from tidewheel.pools.api.fields import read_count, status_of


def handle_name(owner_uid: str, serial: int) -> str:
    """The name of the nth handle of a claim, pool or scaling."""
    return f"guid-{derived_suffix(owner_uid, serial)}"


def is_handle_name(text: str) -> bool:
    """Whether a handle could have this name."""
    return re.fullmatch(r"guid-[-a-z0-9]{1,58}", text) is not None


def serial_of(handle: Json) -> int | None:
    """The handle's place among the names of the pool or scaling that made it, if one did."""
    text = annotation(handle, SERIAL) or ""
    return int(text) if re.fullmatch(r"[0-9]{1,15}", text) else None


class HandleName(NamedTuple):
    """A name for a new handle, and the serial from which it is derived."""

    text: str
    serial: int


@dataclass(frozen=True)
class NameSequence:
    """The names of one owner's handles. Two operators that see the same shortage choose the same names for it."""

    uid: str
    issued: int
    """Every serial below this one has been used."""
    ahead: frozenset[int] = frozenset()
    """Later serials that have been used. A batch of creates that was cut short leaves unused ones before them."""

    @classmethod
    def of(cls, owner: Json) -> Self:
        """The sequence that the status of a pool or a scaling records."""
        status = status_of(owner)
        # Without `issued`, a scaling was counted by another implementation.
        issued = read_count(status, "issued" if "issued" in status else "count")
        listed = status.get("issuedAhead")
        ahead = [each for each in listed if type(each) is int and each >= issued] if isinstance(listed, list) else []
        return cls(owner["metadata"]["uid"], issued, frozenset(ahead))

    def recorded_in(self, status: Json) -> Json:
        """The owner's status with this sequence."""
        return omit_none({**status, "issued": self.issued, "issuedAhead": sorted(self.ahead) or None})

    def unused(self, existing: Container[str], end: int | None = None) -> Iterator[HandleName]:
        """The names, up to the serial `end`, that are neither recorded as used nor those of existing handles."""
        serials = itertools.count(self.issued) if end is None else range(self.issued, end)
        names = (HandleName(handle_name(self.uid, each), each) for each in serials if each not in self.ahead)
        return (name for name in names if name.text not in existing)

    def advanced(self, existing: Container[str]) -> Self:
        """The sequence from its first unused serial."""
        issued = next(self.unused(existing)).serial
        return replace(self, issued=issued, ahead=frozenset(each for each in self.ahead if each > issued))

    def with_used(self, serial: int) -> Self:
        """The sequence with one more serial recorded as used."""
        return replace(self, ahead=self.ahead | {serial})
