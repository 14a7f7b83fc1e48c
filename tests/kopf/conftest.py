import os

import pytest


class Gate:
    """Lets a test decide when a handler may go on. The handler asks with `os.path.exists(os.environ["GATE"])`."""

    def __init__(self, path):
        self.open = path.touch
        self.close = path.unlink


@pytest.fixture
def gate(tmp_path):
    os.environ["GATE"] = str(tmp_path / "gate")
    return Gate(tmp_path / "gate")
