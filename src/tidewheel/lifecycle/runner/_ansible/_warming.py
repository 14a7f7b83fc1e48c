"""Does ahead of time the loading that Ansible leaves until a play needs it, and leaves the process fit to fork.

No collection is loaded, since a governor may bring its own version of any.
"""

import multiprocessing
import sys
import threading
from pathlib import Path

from ansible.cli.playbook import PlaybookCLI
from ansible.parsing.dataloader import DataLoader
from ansible.plugins import loader
from ansible.template import Templar, trust_as_template

from tidewheel.lifecycle.runner._ansible._playing import play
from tidewheel.lifecycle.runner._ansible._recording import Recorder

_ACTIONS = ("assert", "command", "copy", "debug", "fail", "normal", "set_fact", "shell", "template", "uri")
_TEMPLATE = "{{ ([1] | to_json | default('') is search('1')) and lookup('env', 'HOME') }}"


def warm(folder: Path, plugins: Path) -> None:
    # Parsing a command line fills in the options that the rest of Ansible reads.
    PlaybookCLI(["ansible-playbook", "play.json"]).parse()
    loader.init_plugin_loader()
    loader.add_all_plugin_dirs(str(plugins))
    play(folder, "warm-up", {"tasks": [{"set_fact": {"warm": True}}]}, {}, {}, Recorder(lambda message: None))
    # Each task runs in a fork of the play, so what only a task loads would be loaded again for every task.
    actions = [*_ACTIONS, *(path.stem for path in (plugins / "action_plugins").glob("*.py"))]
    for name in actions:
        for prefix in ("", "ansible.legacy.", "ansible.builtin."):
            loader.action_loader.get(prefix + name, class_only=True)
    loader.connection_loader.get("local", class_only=True)
    loader.shell_loader.get("sh")
    Templar(DataLoader()).template(trust_as_template(_TEMPLATE))
    # A module found here under its name would win over a role's own plugin of that name.
    for name in ("lookup.env", *(f"action.{action}" for action in actions)):
        sys.modules.pop(f"ansible.plugins.{name}", None)
    _become_single()


def _become_single() -> None:
    for child in multiprocessing.active_children():
        child.join()
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(10)
    if threading.active_count() > 1:
        raise RuntimeError("Ansible has left a thread running, so it is not safe to fork")
