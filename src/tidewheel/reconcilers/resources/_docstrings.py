"""Descriptions from source: a class's docstring, and the string that follows each of its fields."""

import ast
import inspect
import textwrap
from itertools import pairwise


def class_description(cls: type) -> str | None:
    text = vars(cls).get("__doc__")
    # A dataclass with no docstring is given its signature as one.
    return inspect.cleandoc(text) if text and not text.startswith(f"{cls.__name__}(") else None


def field_descriptions(cls: type) -> dict[str, str]:
    found: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] in ("builtins", "typing", "msgspec", "pydantic"):
            continue
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        except (OSError, TypeError, SyntaxError):
            continue
        for pair in pairwise(getattr(definition, "body", ())):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found
