"""Whether things in Kubernetes are ready: `assess` judges one object, and `wait` waits for many.

A verdict comes from the rules in `verdicts`, what a wait is for is in `targets`, and `waiter` runs the wait.
"""

import importlib
from typing import TYPE_CHECKING

from tidewheel.readiness.verdicts import Verdict

if TYPE_CHECKING:
    from tidewheel.readiness.targets.target import Target
    from tidewheel.readiness.verdicts import Rules, assess, load_rules, parse_min_ready
    from tidewheel.readiness.waiter.results import Finding, Progress, WaitResult
    from tidewheel.readiness.waiter.run import wait, wait_blocking
else:
    _HOMES = {
        "Target": "targets.target",
        **dict.fromkeys(("Rules", "assess", "load_rules", "parse_min_ready"), "verdicts"),
        **dict.fromkeys(("Finding", "Progress", "WaitResult"), "waiter.results"),
        **dict.fromkeys(("wait", "wait_blocking"), "waiter.run"),
    }

    def __getattr__(name: str) -> object:
        # These are imported on first use, so that a caller of `assess` loads no JSON codec or HTTP client.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


__all__ = [
    "Finding",
    "Progress",
    "Rules",
    "Target",
    "Verdict",
    "WaitResult",
    "assess",
    "load_rules",
    "parse_min_ready",
    "wait",
    "wait_blocking",
]
