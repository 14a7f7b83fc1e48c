"""The only clock and the only randomness that a template can reach."""

import hashlib
import secrets
from datetime import UTC, datetime

_BLOCK_BYTES = 512


class Moment:
    """A fixed time and a random stream, which notes whether either was used."""

    __slots__ = ("_block", "_blocks", "_position", "_seed", "now", "volatile")

    def __init__(self, now: datetime, seed: bytes | None = None) -> None:
        if now.tzinfo is None:
            raise ValueError("A Moment needs a time with a zone.")
        self.now = now
        self.volatile = False
        self._seed = seed
        self._block = b""
        self._blocks = 0
        self._position = 0

    def replay(self) -> "Moment":
        """A fresh moment in which the same renderings, in the same order, give the same results."""
        return Moment(self.now, self._key())

    def read_clock(self) -> datetime:
        """The time in UTC, on behalf of a template."""
        self.volatile = True
        return self.now.astimezone(UTC)

    def draw_below(self, bound: int) -> int:
        """A random number in `range(bound)`, on behalf of a template."""
        self.volatile = True
        if self._position == len(self._block):
            self._block = hashlib.shake_256(self._blocks.to_bytes(8) + self._key()).digest(_BLOCK_BYTES)
            self._blocks += 1
            self._position = 0
        self._position += 16
        # With 128 bits to a draw, the bias of the remainder is far below anything observable.
        return int.from_bytes(self._block[self._position - 16 : self._position]) % bound

    def _key(self) -> bytes:
        if self._seed is None:
            self._seed = secrets.token_bytes(32)
        return self._seed
