"""Lifecycle handlers in Python. `tidewheel runner` runs them, and Ansible's too. Importing this loads no Ansible."""

from tidewheel.lifecycle.runner._handlers import handler
from tidewheel.lifecycle.runner._operations import Failed
from tidewheel.lifecycle.runner._run import Run

__all__ = ["Failed", "Run", "handler"]
