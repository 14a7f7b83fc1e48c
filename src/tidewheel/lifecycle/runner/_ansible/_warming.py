"""Does ahead of time the loading that Ansible leaves until a play needs it, and leaves the process fit to fork.

No collection is loaded, since a governor may bring its own version of any.
"""

import sys
import threading
from pathlib import Path

from ansible.cli.playbook import PlaybookCLI
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.play import Play
from ansible.plugins import loader
from ansible.template import Templar, trust_as_template
from ansible.vars.manager import VariableManager

_ACTIONS = ("assert", "command", "copy", "debug", "fail", "normal", "set_fact", "shell", "template", "uri")
_TEMPLATE = "{{ ([1] | to_json | default('') is search('1')) and lookup('env', 'HOME') }}"


def warm(plugins: Path) -> None:
    # Parsing a command line fills in the options that the rest of Ansible reads.
    PlaybookCLI(["ansible-playbook", "play.json"]).parse()
    loader.init_plugin_loader()
    loader.add_all_plugin_dirs(str(plugins))
    # The play is not run, since newer versions would start a thread that lasts.
    files = DataLoader()
    manager = VariableManager(files, InventoryManager(files, parse=False))
    Play.load({"hosts": "localhost", "tasks": [{"debug": None}]}, manager, files).compile()
    for kind in (loader.connection_loader, loader.shell_loader, loader.become_loader, loader.callback_loader):
        list(kind.all(class_only=True))
    loader.strategy_loader.get("linear", class_only=True)
    loader.vars_loader.get("host_group_vars")
    _load_for_tasks([*_ACTIONS, *(path.stem for path in (plugins / "action_plugins").glob("*.py"))])
    if threading.active_count() > 1:
        raise RuntimeError("Ansible has started a thread, so it is not safe to fork")


def _load_for_tasks(actions: list[str]) -> None:
    """Each task runs in a fork of the play, so what only a task loads would be loaded again for every task."""
    for name in actions:
        for prefix in ("", "ansible.legacy.", "ansible.builtin."):
            loader.action_loader.get(prefix + name, class_only=True)
    loader.connection_loader.get("local", class_only=True)
    loader.shell_loader.get("sh")
    Templar(DataLoader()).template(trust_as_template(_TEMPLATE))
    # A module found here under its name would win over a role's own plugin of that name.
    for name in ("lookup.env", *(f"action.{action}" for action in actions)):
        sys.modules.pop(f"ansible.plugins.{name}", None)
