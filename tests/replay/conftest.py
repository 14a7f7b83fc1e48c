"""Our own operators under fault replay. A seeded few faults are tried, or with TIDEWHEEL_FAULTS=all, every one.

The seeds are chosen so that the scenarios between them try each kind of fault.
"""

import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    if os.environ.get("TIDEWHEEL_FAULTS"):
        for item in items:
            if Path(__file__).parent in item.path.parents:
                item.add_marker(pytest.mark.timeout(3 * 3600))
