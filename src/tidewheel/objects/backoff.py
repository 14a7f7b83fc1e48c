"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """`first` after one failure, doubling up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 60), longest)


def jittered(seconds: float) -> float:
    """Up to a quarter less, so that clients which failed together do not return together."""
    return seconds * random.uniform(0.75, 1.0)
