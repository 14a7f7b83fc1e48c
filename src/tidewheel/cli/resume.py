"""`tidewheel resume`, which is Kopf's."""

from tidewheel.kopf.cli import resume

__all__ = ["resume"]
