"""Ansible finds a plugin by the name of its file."""

from tidewheel.lifecycle.runner._ansible._recording import Callback


class CallbackModule(Callback):
    pass
