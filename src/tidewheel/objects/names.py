"""The forms of names, and endings that look generated but are derived, so that a repeated create makes no second."""

import hashlib
import re

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
"""The name of a namespace."""
DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
"""The name of most objects. Its length is for the caller to check."""

# As in Kubernetes: no vowels, nor digits that pass for them, so that no word is spelled.
_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def suffix(*parts: object, length: int = 5) -> str:
    """Objects are stored under these, so the result for given parts must never change."""
    number = int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest())
    return "".join(_ALPHABET[number // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(length))
