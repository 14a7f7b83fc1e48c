"""Shares Ansible's own modules between runs once they are packed, which takes half a second for each.

A packed module is code alone: a task's arguments are added later. Modules from roles and collections are packed anew
in each run, since two governors may mean different code by one name.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ansible import constants


@contextmanager
def packed_modules(shelf: Path, folder: Path) -> Iterator[None]:
    """Make `folder` Ansible's place for temporary files, stocked from `shelf`, and restock the shelf afterwards."""
    constants.DEFAULT_LOCAL_TMP = str(folder)
    _link(shelf, folder / "ansiballz_cache")
    yield
    _link(folder / "ansiballz_cache", shelf)


def _link(source: Path, target: Path) -> None:
    for packed in source.glob("ansible.modules.*"):
        # Losing one costs only the time to pack it again.
        with suppress(OSError):
            if not packed.name.endswith(("-part", ".lock")):
                target.mkdir(parents=True, exist_ok=True)
                os.link(packed, target / packed.name)
