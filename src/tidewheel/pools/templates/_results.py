"""From a template's output to a value that an API server will accept."""

import json
import math
from collections.abc import Callable
from typing import Any

from tidewheel.pools.templates._budget import DEEPEST, budget
from tidewheel.pools.templates._errors import refusal
from tidewheel.pools.templates._filters import BOOLEANS

_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: BOOLEANS[text.lower()],
    "int": int,
    "float": float,
    "object": json.loads,
    "list": json.loads,
}


def typed(text: str, type_name: str | None) -> Any:
    """Parse the output as the type that its source declared. If it isn't one, it stays text."""
    if type_name is None:
        return text
    if type_name in ("object", "list"):
        budget().spend((text.count(",") + text.count("[") + text.count("{")) / 2)
    try:
        return _PARSERS[type_name](text)
    except (ValueError, KeyError):
        return text


def rebuild(value: Any, convert: Callable[[str], Any], omit: str, depth: int = 0) -> Any:
    """A copy with each string value converted, and without the items that then equal `omit`."""
    if isinstance(value, str):
        return convert(value)
    if not isinstance(value, dict | list | tuple):
        return _scalar(value)
    if depth > DEEPEST:
        raise refusal("a value is nested too deeply")
    if isinstance(value, dict):
        return {
            valid_text(key) if isinstance(key, str) else key: result
            for key, item in value.items()
            if (result := rebuild(item, convert, omit, depth + 1)) != omit
        }
    return [result for item in value if (result := rebuild(item, convert, omit, depth + 1)) != omit]


def valid_text(text: str) -> str:
    if not text.isascii():
        encoded_size(text)
    return text


def encoded_size(text: str) -> int:
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise refusal("the result is not valid Unicode") from None


def _scalar(value: Any) -> Any:
    if isinstance(value, int):
        if not -(1 << 63) <= value < 1 << 63:
            raise refusal("an integer in the result doesn't fit 64 bits")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise refusal("a number in the result is not finite")
    elif value is not None:
        raise refusal(f"a {type(value).__name__} can't be written as JSON")
    return value
