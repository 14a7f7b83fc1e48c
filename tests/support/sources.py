"""Pieces of operator source that many tests share."""

from textwrap import dedent

_SHARED = """
import asyncio, os, time

W = (GROUP, "v1", "widgets")

def is_open():
    return os.path.exists(os.environ["GATE"])

def retry_until_open():
    if not is_open():
        raise kopf.TemporaryError("The gate is closed.", delay=0.1)

async def until_open():
    while not is_open():
        await asyncio.sleep(0.02)

@kopf.on.startup()
def hurry(settings, **_):
    settings.networking.error_backoffs = [0.05, 0.1]
    settings.queueing.error_delays = [0.1]
"""


def operator_source(*parts):
    """The parts, after `W` (the test's widgets), helpers for the `gate` fixture, and short waits between retries."""
    return _SHARED + "\n".join(map(dedent, parts))
