"""Names that look generated but are derived, so that a repeated create cannot make a second object."""

import hashlib

# As in Kubernetes: no vowels, nor digits that pass for them, so that no word is spelled.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def suffix(*parts: object, length: int = 5) -> str:
    """Objects are stored under these, so the result for given parts must never change."""
    number = int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest())
    return "".join(_ALPHABET[number // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(length))
