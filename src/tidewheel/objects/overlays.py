"""Deep merges that match maps by key and lists by position. No argument is changed, and results may share parts."""

from typing import Any


def overlaid(base: Any, overlay: Any) -> Any:
    """Nothing is removed, and a list is never shortened. Where the two differ in shape the overlay wins, null too."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        return {**base, **{key: overlaid(base.get(key), value) for key, value in overlay.items()}}
    if isinstance(base, list) and isinstance(overlay, list):
        return [*map(overlaid, base, overlay), *base[len(overlay) :], *overlay[len(base) :]]
    return overlay
