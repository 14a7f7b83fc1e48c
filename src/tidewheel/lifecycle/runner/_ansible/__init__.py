"""Runs Ansible handlers. Ansible reads its configuration when it is imported, so only the modules below import it."""

import importlib.metadata
import importlib.util
import os
import re
import warnings
from functools import partial
from pathlib import Path

from tidewheel.lifecycle.runner._operations import Executor

PLUGINS = Path(__file__).parent

# The upper bound is that of pyproject.toml, which gives its reason. An image need not have been built from that file.
_OLDEST, _TOO_NEW = (2, 19), (2, 23)

_DEFAULTS = {
    # Governors were written for versions in which `when: some_text` was true.
    "ANSIBLE_ALLOW_BROKEN_CONDITIONALS": "true",
    "ANSIBLE_DEPRECATION_WARNINGS": "false",
    # A module's account of its arguments shows which of them are secret.
    "ANSIBLE_INJECT_INVOCATION": "true",
    # These two keep a module's arguments off the disk and out of the system's log.
    "ANSIBLE_PIPELINING": "true",
    "ANSIBLE_NO_TARGET_SYSLOG": "true",
}


def has_ansible() -> bool:
    """Whether any version of Ansible is installed."""
    return importlib.util.find_spec("ansible") is not None


def why_no_playbooks() -> str | None:
    """Why this runner cannot run playbooks, if it cannot."""
    if not has_ansible():
        return "this runner has no Ansible. Install Tidewheel with its 'lifecycle' extra: tidewheel[lifecycle]."
    try:
        version = importlib.metadata.version("ansible-core")
    except importlib.metadata.PackageNotFoundError:
        return None  # A checkout of its source has no version to go by.
    if _OLDEST <= tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < _TOO_NEW:
        return None
    wanted = "ansible-core>={}.{},<{}.{}".format(*_OLDEST, *_TOO_NEW)
    return f"this runner has ansible-core {version}, which Tidewheel cannot run. Install '{wanted}' in its image."


def prepare_ansible(folder: Path, /) -> Executor:
    """Configure and load Ansible, in the fork server, and return the executor of playbooks."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    # Ansible imports ciphers that its cryptography library has deprecated, and no governor can help that.
    warnings.filterwarnings("ignore", module=r"ansible\._internal\._ssh\.")
    # For the import alone, so that an `ansible-playbook` which a task starts is an ordinary one.
    forced = {
        "ANSIBLE_STDOUT_CALLBACK": "tidewheel_record",
        "ANSIBLE_LOCAL_TEMP": str(folder),
        "ANSIBLE_NOCOLOR": "true",
        "ANSIBLE_RETRY_FILES_ENABLED": "false",
    }
    before = {name: os.environ[name] for name in forced if name in os.environ}
    os.environ.update(forced)
    from tidewheel.lifecycle.runner._ansible import _playbook

    for name in forced:
        del os.environ[name]
    os.environ.update(before)
    _playbook.preload(PLUGINS)
    return partial(_playbook.execute_playbook, folder / "packed")
