"""`tidewheel freeze`, which is Kopf's."""

from tidewheel.kopf.cli import freeze

__all__ = ["freeze"]
