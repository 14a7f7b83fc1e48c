"""What the running handler belongs to. It travels in context variables, which threads are given a copy of."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidewheel.kopf._posting import Poster

handled_body: ContextVar[Mapping[str, Any]] = ContextVar("handled_body")
poster: ContextVar["Poster"] = ContextVar("poster")


def current_body() -> Mapping[str, Any]:
    try:
        return handled_body.get()
    except LookupError:
        raise LookupError("No object is being handled here, so the owner must be given.") from None
