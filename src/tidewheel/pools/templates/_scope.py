"""Variables, and the two things to do with them: render a structure, or decide a condition."""

import secrets
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from jinja2 import UndefinedError
from jinja2.runtime import Context
from jinja2.utils import missing

from tidewheel.pools.templates import _compiling as compiling
from tidewheel.pools.templates._budget import ACTIVE, DEEPEST, LARGEST_OUTPUT, TRUSTED, UNTRUSTED, Budget, Limits
from tidewheel.pools.templates._errors import TemplateError, refusal
from tidewheel.pools.templates._moment import Moment
from tidewheel.pools.templates._results import encoded_size, rebuild, typed, valid_text
from tidewheel.pools.templates._rewriting import Deferred
from tidewheel.pools.templates._sandbox import GLOBALS


def is_template(text: object) -> bool:
    """Whether this is a string with template syntax in it."""
    return isinstance(text, str) and "{" in text and ("{{" in text or "{%" in text or "{#" in text)


class Scope:
    """What templates can see. A top-level string in `vars` is itself a template; `values` are never evaluated.

    Globals win over `values`, and `values` over `vars`. Each call has a budget of its own, and raises only
    `TemplateError`.
    """

    __slots__ = ("moment", "values", "vars")

    def __init__(
        self, moment: Moment, vars: Mapping[str, Any] | None = None, values: Mapping[str, Any] | None = None
    ) -> None:
        self.moment = moment
        self.vars = vars or {}
        self.values = values or {}

    def render(self, structure: Any) -> Any:
        """A copy of the structure with each string value rendered on its own. It can always be written as JSON."""
        evaluation = _Evaluation(self, TRUSTED, _omit(untrusted=False))
        return evaluation.guarded(evaluation.structure, structure)

    def holds(self, expression: str, *, untrusted: bool = False) -> bool:
        """Evaluate a bare expression, and convert its value as the `bool` filter does."""
        evaluation = _Evaluation(self, UNTRUSTED if untrusted else TRUSTED, _omit(untrusted=untrusted))
        compiled = compiling.untrusted_condition if untrusted else compiling.condition
        return evaluation.guarded(lambda source: evaluation.run(compiled(source)), expression) is True


@cache
def _omit(*, untrusted: bool) -> str:
    """Whoever knew this text could remove a field by passing it as a parameter, so conditions get another."""
    return f"__omit_place_holder__{secrets.token_hex(16)}"


class _Evaluation:
    """One call on a scope."""

    __slots__ = ("_budget", "_omit", "_output", "_rendered", "_rendering", "_scope")

    def __init__(self, scope: Scope, limits: Limits, omit: str) -> None:
        self._scope = scope
        self._budget = Budget(scope.moment, limits)
        self._omit = omit
        self._output = 0
        self._rendered: dict[str, Any] = {}
        self._rendering: list[str] = []

    def guarded(self, work: Callable[[Any], Any], source: Any) -> Any:
        token = ACTIVE.set(self._budget)
        try:
            return work(source)
        except TemplateError:
            raise
        except Exception as error:
            raise _translate(error) from error
        finally:
            ACTIVE.reset(token)

    def structure(self, structure: Any) -> Any:
        result = rebuild(structure, self._string, self._omit)
        return None if result == self._omit else result

    def _string(self, source: str) -> Any:
        if not is_template(source):
            return valid_text(_plain(source))
        return self.run(compiling.template(source))

    def run(self, program: compiling.Program | compiling.Broken) -> Any:
        if isinstance(program, compiling.Broken):
            if self._rendering:  # The reason quotes the source, which here is a variable's value.
                raise TemplateError(program.reason, public="a variable is not a valid template")
            raise refusal(program.reason)
        self._budget.spend(5 + program.steps)
        text = "".join(program.run(_Context(self.look_up)))
        if not self._rendering:
            self._output += encoded_size(text)
            if self._output > LARGEST_OUTPUT:
                raise refusal("the output is larger than 1 MiB")
        value = typed(text, program.type)
        return value if value is text else rebuild(value, valid_text, self._omit)

    def look_up(self, name: str) -> Any:
        if name in GLOBALS:
            return GLOBALS[name]
        if name == "omit":
            return self._omit
        if name in self._scope.values:
            return self._scope.values[name]
        value = self._scope.vars.get(name, missing)
        return Deferred(partial(self._variable, name, value)) if isinstance(value, str) else value

    def _variable(self, name: str, source: str) -> Any:
        if name in self._rendered:
            return self._rendered[name]
        if name in self._rendering or len(self._rendering) >= DEEPEST:
            raise TemplateError(
                f"the variable {name!r} refers to itself, or lies more than {DEEPEST} variables deep",
                public="variables refer to each other too deeply",
            )
        self._rendering.append(name)
        value = self._rendered[name] = self.run(compiling.template(source)) if is_template(source) else _plain(source)
        self._rendering.pop()
        return value


class _Context(Context):
    """Asks for each name as it is needed, so that no scope is ever merged into one dict."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        super().__init__(compiling.sandbox(), {}, None, {})
        self._look_up = look_up

    def resolve_or_missing(self, key: str) -> Any:
        return self.vars[key] if key in self.vars else self._look_up(key)


def _plain(text: str) -> str:
    """What Jinja makes of text without syntax."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removesuffix("\n")


def _translate(error: Exception) -> TemplateError:
    if isinstance(error, UndefinedError):
        return TemplateError(str(error), public="an undefined value was used", undefined=True)
    if isinstance(error, RecursionError):
        return refusal("the evaluation is nested too deeply")
    kind = type(error).__name__
    try:
        cause = str(error) or kind
    except Exception:  # The message prints a value, which may be undefined or over budget.
        cause = kind
    return TemplateError(cause, public=f"the evaluation raised {kind}")
