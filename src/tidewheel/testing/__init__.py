"""Tools for testing operators. The fixtures that hand them out are those of the pytest plugin, and begin with `tw_`."""

import importlib as _importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tidewheel.testing._client import Client
    from tidewheel.testing._operator import Operator, StartOperator
    from tidewheel.testing._replay.campaign import Replay
    from tidewheel.testing._replay.reports import NotRepeatable, ReplayFailed, ReplayReport
    from tidewheel.testing._waiting import eventually, eventually_async

__all__ = [
    "Client",
    "NotRepeatable",
    "Operator",
    "Replay",
    "ReplayFailed",
    "ReplayReport",
    "StartOperator",
    "eventually",
    "eventually_async",
]

# Each is imported on first use, since pytest loads this package for every project that has Tidewheel installed.
_HOMES = {
    "Client": "_client",
    "NotRepeatable": "_replay.reports",
    "Operator": "_operator",
    "Replay": "_replay.campaign",
    "ReplayFailed": "_replay.reports",
    "ReplayReport": "_replay.reports",
    "StartOperator": "_operator",
    "eventually": "_waiting",
    "eventually_async": "_waiting",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
