"""The lifecycle operator, with one Python handler that does nothing."""

from tidewheel.lifecycle.runner import handler


@handler
def nothing(run):
    pass
