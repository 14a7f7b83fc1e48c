"""The options of a wait, and the states that it can wait for, which are written as for kubectl's `--for`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from tidewheel.objects.codec import Json
from tidewheel.objects.errors import TidewheelError
from tidewheel.objects.jsonpath import JsonPath, parse_jsonpath
from tidewheel.objects.resources import ApiResource
from tidewheel.readiness.verdicts import Rules
from tidewheel.readiness.verdicts.uptime import DEFAULT_MIN_UPTIME
from tidewheel.readiness.verdicts.verdict import Verdict, progressing, ready
from tidewheel.readiness.verdicts.view import ObjectView, mappings, not_observed, number, text

DEFAULT_TIMEOUT = 300.0

_FORMS = "ready, create, delete, condition=TYPE[=VALUE] or jsonpath={PATH}[=VALUE]"
# Up to the first `=` that is outside the path's brackets, and so not part of a filter.
_PATH = re.compile(r"""(?:\\.|\[(?:'[^']*+'|"[^"]*+"|\[[^\]]*+\]|[^\]])*+\]?|[^=])*+""", re.DOTALL)
_NOT_STATUS = re.compile(r"\{?\s*\$?\.?(metadata|spec)\b")


@dataclass(frozen=True, slots=True)
class ConditionPredicate:
    """`--for=condition=TYPE[=VALUE]`."""

    type: str
    value: str

    @property
    def asks_for_failure(self) -> bool:
        """Whether a failure of the object is what the user is waiting for."""
        return self.type.lower() in ("failed", "failuretarget", "stalled") and self.value.lower() == "true"

    def check(self, body: Json) -> Verdict:
        """Return a ready verdict if the condition has the value, and else a progressing one."""
        view, wanted = ObjectView(body), self.type.lower()
        if view.metadata.get("deletionTimestamp") and wanted in ("ready", "available") and self.value.lower() == "true":
            return progressing("Terminating", "it is being deleted")
        if stale := not_observed(view, view.observed):
            return stale
        by_type = {text(each.get("type")).lower(): each for each in mappings(view.status.get("conditions"))}
        if (entry := by_type.get(wanted)) is None:
            return progressing("ConditionNotMet", f"there is no {self.type} condition yet")
        if stale := not_observed(view, number(entry.get("observedGeneration"))):
            return stale
        if _go_text(entry.get("status")).lower() == self.value.lower():
            return ready("ConditionMet", f"{entry['type']} is {entry.get('status')}")
        return progressing("ConditionNotMet", str(view.parse_condition(entry)))


@dataclass(frozen=True, slots=True)
class JsonPathPredicate:
    """`--for=jsonpath={PATH}[=VALUE]`."""

    path: JsonPath
    value: str | None
    """None if any value will do."""

    @property
    def asks_for_failure(self) -> bool:
        """Whether a failure of the object is what the user is waiting for."""
        return "fail" in f"{self.path} {self.value}".lower()

    def check(self, body: Json) -> Verdict:
        """Return a ready verdict if the path leads to the value, and else a progressing one."""
        view = ObjectView(body)
        if not _NOT_STATUS.match(self.path.text) and (stale := not_observed(view, view.observed)):
            return stale
        found = self.path.find(body)
        if not found:
            return progressing("ConditionNotMet", f"{self.path} is not set")
        if len(found) > 1:
            raise self._error(view, f"matches {len(found)} values", "Narrow it to one")
        if self.value is None:
            return ready("ConditionMet", f"{self.path} is set")
        if isinstance(found[0], dict | list):
            raise self._error(view, "leads to a mapping or a list", "Compare one value inside it")
        actual, secret = _go_text(found[0]).strip(), view.kind == "Secret"
        if actual == self.value:
            return ready("ConditionMet", f"{self.path} is {'as asked' if secret else repr(actual)}")
        shown = "has another value" if secret else f"is {actual[:200]!r}, not {self.value!r}"
        return progressing("ConditionNotMet", f"{self.path} {shown}")

    def _error(self, view: ObjectView, fault: str, fix: str) -> TidewheelError:
        return TidewheelError(f"The JSONPath {self.path} {fault} in the {view.kind} {view.metadata['name']!r}. {fix}.")


@dataclass(frozen=True, slots=True)
class Until:
    """The states that a wait is for. All must hold at once."""

    ready: bool = True
    delete: bool = False
    predicates: tuple[ConditionPredicate | JsonPathPredicate, ...] = ()

    @property
    def existence_only(self) -> bool:
        """Whether it matters only that objects exist, or that they do not."""
        return not self.ready and not self.predicates

    @property
    def completion_only(self) -> bool:
        """Whether more than existence is asked for, but no more than a completed Job would give."""
        return not self.existence_only and all(
            isinstance(each, ConditionPredicate) and (each.type.lower(), each.value.lower()) == ("complete", "true")
            for each in self.predicates
        )


def parse_until(texts: Iterable[str]) -> Until:
    """Read the values of `--for`. With none, the wait is for readiness."""
    words, predicates = set(), list[ConditionPredicate | JsonPathPredicate]()
    for written in texts:
        form, equals, rest = written.partition("=")
        form = form.lower()
        if form in ("ready", "create", "delete") and not equals:
            words.add(form)
        elif form == "condition" and equals:
            predicates.append(_parse_condition(rest))
        elif form == "jsonpath" and equals:
            predicates.append(_parse_path(rest))
        else:
            raise TidewheelError(f"Cannot wait for {form[:80]!r}. Use {_FORMS}.")
    if "delete" in words and (predicates or len(words) > 1):
        raise TidewheelError("Cannot wait for delete together with another state: all must hold at once.")
    return Until("ready" in words or not (words or predicates), "delete" in words, tuple(predicates))


def _parse_condition(written: str) -> ConditionPredicate:
    name, equals, value = (part.strip() for part in written.partition("="))
    if not name or name.endswith("!") or (equals and not value) or "=" in value:
        raise TidewheelError(f"Cannot wait for the condition {written!r}. Write it like Ready or Ready=False.")
    return ConditionPredicate(name, value or "True")


def _parse_path(written: str) -> JsonPathPredicate:
    end = found.end() if (found := _PATH.match(written)) else 0
    path, rest = written[:end], written[end:]
    if path.endswith("!") or rest.startswith("=="):
        raise TidewheelError(f"Cannot compare {path.rstrip('!')} by != or ==. Write jsonpath={{PATH}}=VALUE.")
    # cmd.exe leaves single quotes in place, and kubectl takes them off.
    parsed, value = parse_jsonpath(path.strip("'")), rest[1:].strip("'\"").strip()
    if rest and not value:
        raise TidewheelError(f"No value follows {path}=. Give one, or drop the = to wait for any value.")
    return JsonPathPredicate(parsed, value if rest else None)


def _go_text(value: object) -> str:
    """Write a scalar as Go prints it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "null" if value is None else str(value)


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitOptions:
    """The options of one wait. `wait` documents them."""

    until: Until = field(default_factory=Until)
    timeout: float = DEFAULT_TIMEOUT
    settle: float = 0.0
    min_uptime: float = DEFAULT_MIN_UPTIME
    fail_fast: bool = True
    grace: float | None = None
    strict: bool = False
    rules: Rules | None = None
    whole_objects: bool = False
    """Whether the caller wants the content of objects even where no verdict depends on it."""

    def __post_init__(self) -> None:
        times = {"timeout": self.timeout, "settle time": self.settle, "minimum uptime": self.min_uptime}
        for name, seconds in (times | {"grace": self.grace or 0}).items():
            if not isinstance(seconds, int | float) or not seconds >= 0:
                raise TidewheelError(f"The {name} must be a number of seconds, 0 or more, not {seconds!r}.")

    def needs_content(self, resource: ApiResource) -> bool:
        """Whether whole objects must be fetched. A namespace's Secrets may be many megabytes."""
        bulky = resource.group == "" and resource.plural in ("secrets", "configmaps")
        return not bulky or self.whole_objects or bool(self.until.predicates) or self.rules is not None
