"""Ansible finds a plugin by the name of its file."""

from tidewheel.lifecycle.runner._ansible._actions import SubjectDelete


class ActionModule(SubjectDelete):
    pass
