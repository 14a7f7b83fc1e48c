"""How many of a workload's pods must be available."""

import re

from tidewheel.objects.errors import TidewheelError

_FORM = re.compile(r"([0-9]{1,10})(%?)")


def parse_min_ready(value: object) -> int | str:
    """Check a count or a percentage, and return it as an int or as "N%"."""
    if type(value) is int and value >= 0:
        return value
    if isinstance(value, str) and (found := _FORM.fullmatch(value.strip())):
        if not found[2]:
            return int(found[1])
        if int(found[1]) <= 100:
            return f"{int(found[1])}%"
    raise TidewheelError(
        f"Cannot use {value!r} as the minimum of ready pods. Give a whole number from 0, or a percentage up to 100%."
    )


def needed(min_ready: int | str | None, wanted: int) -> int:
    """The pods that must be available, out of `wanted`. A percentage is rounded up."""
    if min_ready is None:
        return wanted
    if isinstance(min_ready, int):
        return min(min_ready, wanted)
    return -(-int(min_ready[:-1]) * wanted // 100)
