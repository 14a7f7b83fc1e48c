"""Builds small functions from source, as dataclasses do, so that no shape is walked for each object."""

from collections.abc import Callable
from typing import Any


class Source:
    """Only attribute names and the repr of wire names go into the text. Every other value is passed by reference."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def name(self, value: Any) -> str:
        name = f"_{len(self._values)}"
        self._values[name] = value
        return name

    def function(self, *lines: str) -> Callable[[Any], Any]:
        """A function of `v` with these lines as its body."""
        made: dict[str, Callable[[Any], Any]] = {}
        exec(compile("\n    ".join(["def convert(v):", *lines]), "<resource codec>", "exec"), self._values, made)
        return made["convert"]
