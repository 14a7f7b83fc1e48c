"""Looking at processes that are not this one's children."""

import psutil


def has_ended(process):
    """Tell whether a `psutil.Process` is over. In a container, nothing may come to reap an orphan."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
