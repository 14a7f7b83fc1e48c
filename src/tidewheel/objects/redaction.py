"""Masks known secret values in text and in JSON data."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

from tidewheel.objects.records import Record

MASK = "[redacted]"
"""What a `Redactor` puts in place of a secret."""

# The least lengths at which a secret is sought as a word, inside any text, and in a map's keys. Keys give a result its
# shape, and a Secret may well hold `localhost`.
_AS_WORD, _ANYWHERE, _IN_KEYS = 4, 6, 12
_DEEPEST = 100


def redacted(value: Any, secrets: Iterable[str]) -> Any:
    """A copy of JSON-like data with each secret masked. Nesting beyond 100 levels is masked too."""
    return Redactor(secrets).data(value)


class Redactor:
    """Replaces known secret values by `[redacted]`, before text or data goes into a log or a status.

    A value is found as it is, line by line, and in base64, URL and JSON encoding. One of fewer than six characters is
    found only where it stands alone, since a Secret that holds `1` or `db` would otherwise garble every result.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._whole: set[str] = set()
        self._parts: list[str] = []
        self._words: list[re.Pattern[str]] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Mask these values too from now on."""
        new = {secret for secret in secrets if secret.strip()} - self._whole
        self._whole |= new
        forms = {form for secret in new for form in _forms(secret)}
        # Longest first, or a secret that begins another would leave the other's end showing.
        self._parts = sorted(forms.union(self._parts), key=len, reverse=True)
        short = (secret.strip() for secret in new if _AS_WORD <= len(secret.strip()) < _ANYWHERE)
        self._words += (re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])") for word in short)

    def text(self, text: str) -> str:
        """Return the text with each secret masked."""
        if text in self._whole:
            return MASK
        for part in self._parts:
            text = text.replace(part, MASK)
        for word in self._words:
            text = word.sub(MASK, text)
        return text

    def data(self, value: Any, depth: int = 0) -> Any:
        """Return a copy of JSON data with each secret masked. Whatever is nested beyond 100 levels is masked too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bytes):  # A span's attribute may be a typed Secret's value.
            text = value.decode(errors="replace")
            return value if self.text(text) == text else MASK
        if depth > _DEEPEST:
            return MASK
        if isinstance(value, dict):
            return {self._key(key): self.data(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(item, depth + 1) for item in value]
        # A Secret's digits are parsed as JSON, and so come back as a number.
        if type(value) in (int, float) and len(digits := str(value)) >= _AS_WORD and digits in self._whole:
            return MASK
        return value

    def _key(self, key: Any) -> Any:
        if isinstance(key, str) and len(key) >= _IN_KEYS:
            for part in self._parts:
                if len(part) >= _IN_KEYS:
                    key = key.replace(part, MASK)
        return key


def secret_values(secrets: Iterable[Record | Mapping[str, Any]]) -> Iterator[str]:
    """Yield what must be masked of these Secrets: each value, encoded and decoded."""
    for secret in secrets:
        body = secret.body() if isinstance(secret, Record) else secret
        for section in ("data", "stringData"):
            for value in _strings_in(body.get(section)):
                yield value
                if section == "data":
                    with suppress(ValueError):
                        yield (decoded := base64.b64decode(value)).decode(errors="replace")
                        yield repr(decoded)[2:-1]


def _strings_in(value: object) -> Iterator[str]:
    """Yield every scalar in the value. A function may have built a misshapen Secret, which the server then quotes."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
    elif value is not None:
        yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _forms(secret: str) -> set[str]:
    bare = secret.strip()
    if len(bare) < _ANYWHERE:
        return set()
    raw = bare.encode(errors="replace")
    encoded = (base64.b64encode(data).decode() for data in (raw, secret.encode(errors="replace")))
    escaped = (json.dumps(bare)[1:-1], json.dumps(bare, ensure_ascii=False)[1:-1], repr(bare)[1:-1])
    lines = (line.strip() for line in bare.splitlines() if len(line.strip()) >= _ANYWHERE)
    return {bare, quote(raw), quote(raw, safe=""), quote_plus(raw), *encoded, *escaped, *lines}
