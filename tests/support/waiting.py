"""Waiting for a condition, as users of the pytest plugin do."""

from tidewheel.testing import eventually, eventually_async

__all__ = ["eventually", "eventually_async"]
