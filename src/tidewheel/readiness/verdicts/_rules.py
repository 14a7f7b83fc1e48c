"""Users' own rules, by kind."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tidewheel.objects.errors import TidewheelError
from tidewheel.readiness.verdicts._reading import Body, View
from tidewheel.readiness.verdicts._verdict import Verdict, progressing

# Any, so that a function may declare its argument as a dict or as a TypedDict.
Rule: TypeAlias = Callable[[Any], Verdict | None]

_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
# Either slip would make a rule that never applies.
_VERSION = re.compile(r"[^.]+\.v[0-9]+((alpha|beta)[0-9]+)?(\.|$)")
_PLURAL = re.compile(r"[a-z0-9-]*s(\.|$)")

NAMING = "the kind (not its plural) and its API group, with no version, as in Widget.example.com"


class Rules:
    """Functions that judge objects in place of the built-in rules: `Rules({"Widget.example.com": judge})`.

    A key is a kind, a dot and its API group, or the kind alone for the core group. A function takes the body, which it
    must not change, and returns a `Verdict`, or None to leave the object to the built-in rules. In `first | second`,
    the second's rule for a kind replaces the first's.
    """

    __slots__ = ("_by_kind",)

    def __init__(self, by_kind: Mapping[str, Rule] | None = None, /) -> None:
        self._by_kind: dict[str, Rule] = {}
        for kind, rule in (by_kind or {}).items():
            if not is_kind(kind):
                raise TidewheelError(f"Cannot make a rule for {kind!r}. Name {NAMING}.")
            if not callable(rule):
                raise TidewheelError(f"The rule for {kind} is not a function. Give one that takes the object's body.")
            self._by_kind[kind.capitalize()] = rule

    def __or__(self, other: "Rules") -> "Rules":
        return Rules(self._by_kind | other._by_kind) if isinstance(other, Rules) else NotImplemented

    def __repr__(self) -> str:
        return f"<Rules for {', '.join(self._by_kind) or 'no kind'}>"


def is_kind(key: object) -> bool:
    return isinstance(key, str) and bool(_KIND.fullmatch(key)) and not (_VERSION.match(key) or _PLURAL.match(key))


def apply_rule(rules: Rules, view: View, body: Body) -> Verdict | None:
    kind = f"{view.kind}.{view.group}" if view.group else view.kind
    if (rule := rules._by_kind.get(kind.capitalize())) is None:
        return None
    try:
        verdict: object = rule(body)
    except Exception as error:
        # An error's text often quotes the value that caused it.
        fault = f"raised {type(error).__name__}" + ("" if kind == "Secret" else f": {error}")
    else:
        if verdict is None or isinstance(verdict, Verdict):
            return verdict
        fault = f"returned a {type(verdict).__name__}, not a Verdict or None"
    # Not failed: most often the rule reads a field that the controller has yet to write.
    name = getattr(rule, "__name__", type(rule).__name__)
    return progressing("RuleError", f"the rule {name} for {kind} {fault}", may_heal=True)
