"""The readiness rules: whether one object is ready, from its body and any related objects that the caller gives.

To add or change a rule for:

- a kind that Kubernetes itself serves, write a function and list it in `builtin_kinds.RULES`;
- custom resources, add the word, condition or field to the tables in `conventions`. A single custom kind gets no rule
  here: its users give their own, which `user_rules` reads.
"""

import importlib
from typing import TYPE_CHECKING

from tidewheel.readiness.verdicts.verdict import Verdict

if TYPE_CHECKING:
    from tidewheel.readiness.verdicts._assess import assess
    from tidewheel.readiness.verdicts.user_rules import Rules, load_rules
    from tidewheel.readiness.verdicts.workloads import parse_min_ready
else:
    _HOMES = {"assess": "_assess", "Rules": "user_rules", "load_rules": "user_rules", "parse_min_ready": "workloads"}

    def __getattr__(name: str) -> object:
        # The rules are imported on first use, so that `tidewheel claim`, which needs only `Verdict`, starts sooner.
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


__all__ = ["Rules", "Verdict", "assess", "load_rules", "parse_min_ready"]
