"""Reads users' functions and classes without evaluating their annotations.

From Python 3.14 an annotation is evaluated when it is first read. It may name what is imported only under
`TYPE_CHECKING`, and the usual ways to read it then raise `NameError`.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature, for the names, kinds and defaults of its parameters."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def declared_types(cls: type) -> dict[str, Any]:
    """Return the class's own annotations. Any of them may be text, or hold a `ForwardRef`."""
    if sys.version_info >= (3, 14):
        return get_annotations(cls, format=Format.FORWARDREF)
    return inspect.get_annotations(cls)
