"""From `-p KEY=VALUE` to parameters, and from a summary to what `tidewheel claim` prints."""

import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from tidewheel.claims._summary import with_secrets
from tidewheel.objects.errors import TidewheelError

_LARGEST = 2**63


def parse_parameters(pairs: Iterable[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and the text of those that were read as something else. The last of a name counts."""
    texts = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise TidewheelError(f"{pair!r} is not KEY=VALUE.")
        texts[name] = text
    values = {name: _value(text) for name, text in texts.items()}
    try:
        json.dumps(values, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise TidewheelError("a parameter is not UTF-8 text.") from None
    return values, {name: texts[name] for name, value in values.items() if not isinstance(value, str)}


def _value(text: str) -> Any:
    try:
        value = json.loads(text)
        spelling = json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, str | list | dict):
        return value
    # A version such as 1.10, or a commit such as 12e4567, must not lose its spelling.
    return value if value is not None and spelling == text and abs(value) < _LARGEST else text


def as_json(summary: Mapping[str, Any]) -> str:
    return json.dumps(summary, indent=2, sort_keys=True) + "\n"


def as_exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def as_text(unresolved: Mapping[str, Any]) -> str:
    """For people, and so often for logs: it says where a secret value is, and does not show it."""
    import yaml

    shown = with_secrets(unresolved, lambda each: f"(the key {each.key} of the Secret {each.name})")
    return yaml.safe_dump(shown, allow_unicode=True, width=2**30) if shown else ""
