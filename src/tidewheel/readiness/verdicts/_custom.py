"""Custom resources that have no rule of their own."""

from tidewheel.readiness.verdicts._reading import View
from tidewheel.readiness.verdicts._verdict import Verdict, progressing, ready


def assess_custom(view: View, *, has_status: bool, strict: bool) -> Verdict:
    for name in ("Ready", "Available"):
        if found := view.conditions.get(name):
            return ready(name, str(found)) if found.status == "True" else progressing(f"Not{name}", str(found))
    if not view.status:
        if has_status:
            return progressing("NoStatus", "no controller has written its status yet")
        return ready("Exists", "it exists, and its kind has no status")
    if strict:
        return progressing("UnknownStatus", "its status follows no known convention; give a rule for its kind")
    return ready("Assumed", "its status follows no known convention, and shows no trouble", assumed=True)
