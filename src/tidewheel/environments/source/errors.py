"""The error of a source that cannot be used."""

import tidewheel as tw


class SourceError(tw.TidewheelError):
    """A class cannot be rendered or installed, and trying again unchanged will not help."""
