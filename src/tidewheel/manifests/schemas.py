"""Generates the structural OpenAPI schema of a typed resource, with descriptions from its docstrings."""

import ast
import inspect
import textwrap
from itertools import pairwise

from tidewheel.objects.codec import Json, plain_copy
from tidewheel.typed.analysis import RULES, rule_body
from tidewheel.typed.defaults import schema_default
from tidewheel.typed.definition import Definition
from tidewheel.typed.errors import DefinitionError
from tidewheel.typed.models import is_generated
from tidewheel.typed.shapes import Array, FreeForm, Map, Model, Shape

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_GENERATION = {"type": "integer", "format": "int64"}
_STANDARD_STATUS = {
    "observedGeneration": {"description": "The generation that this status describes.", **_GENERATION},
    "conditions": {
        "description": "The latest observations of the object's state.",
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type", "status"],
            "properties": {
                "type": {"type": "string", "maxLength": 316},
                "status": {"type": "string", "enum": ["True", "False", "Unknown"]},
                "reason": {"type": "string"},
                "message": {"type": "string"},
                "lastTransitionTime": {"type": "string", "format": "date-time"},
                "observedGeneration": _GENERATION,
            },
        },
    },
}


def root_schema(definition: Definition) -> Json:
    """Return the `openAPIV3Schema` of one version."""
    root: Json = {"type": "object"}
    if description := _class_description(definition.cls):
        root = {"description": description} | root
    properties: Json = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    if definition.spec is not None:
        properties["spec"] = spec = _schema(definition.spec, defaults=True)
        # A default must pass its own schema, and whether an empty spec passes a rule is for the server to say.
        if spec.keys() & {"required", "minProperties", RULES}:
            root["required"] = ["spec"]
        else:
            spec["default"] = {}
    # With defaults, writing a condition alone would make the server report values that nobody has observed.
    status: Json = _schema(definition.status, defaults=False) if definition.status else {"type": "object"}
    status.pop("required", None)
    properties["status"] = status | {"properties": status.get("properties", {}) | _STANDARD_STATUS}
    root["properties"] = properties
    if definition.rules:
        root[RULES] = [rule_body(rule) for rule in definition.rules]
    unshared: Json = plain_copy(root)
    return unshared


def _schema(shape: Shape, defaults: bool) -> Json:
    schema: Json = {}
    if isinstance(shape, FreeForm):
        schema = {_PRESERVE: True}
    elif isinstance(shape, Array):
        schema = {"type": "array", "items": _element(shape.item, defaults)}
    elif isinstance(shape, Map):
        if isinstance(shape.value, FreeForm) and not shape.value.keywords:
            schema = {"type": "object", _PRESERVE: True}
        else:
            schema = {"type": "object", "additionalProperties": _element(shape.value, defaults)}
    elif isinstance(shape, Model):
        schema = _object(shape, defaults)
    return schema | shape.keywords


def _element(shape: Shape, defaults: bool) -> Json:
    schema = _schema(shape, defaults)
    return _allow_null(schema) if shape.nullable else schema


def _allow_null(schema: Json) -> Json:
    schema["nullable"] = True
    if "enum" in schema:
        # The server holds a null against `enum`, nullable or not, but does not look into `allOf` for one.
        schema["allOf"] = [{"enum": schema.pop("enum")}]
    return schema


def _object(shape: Model, defaults: bool) -> Json:
    description, descriptions = _class_description(shape.cls), _field_descriptions(shape.cls)
    schema: Json = ({"description": description} if description else {}) | {"type": "object"}
    keys = shape.list_keys
    if required := [each.key for each in shape.fields if each.required or (not defaults and each.key in keys)]:
        schema["required"] = required
    for member in shape.fields:
        schema.setdefault("properties", {})[member.key] = inner = _schema(member.shape, defaults)
        if member.name in descriptions and "description" not in member.shape.keywords:
            inner["description"] = descriptions[member.name]
        if member.keeps_null:
            _allow_null(inner)
        try:
            if defaults and (default := schema_default(member)) is not None:
                inner["default"] = default
        except (TypeError, ValueError, AttributeError) as error:
            name = f"{shape.cls.__name__}.{member.name}"
            raise DefinitionError(f"The default of {name} does not fit its type: {error}") from error
    return schema


def _class_description(cls: type) -> str | None:
    text = vars(cls).get("__doc__")
    # A dataclass with no docstring is given its signature as one.
    return inspect.cleandoc(text) if text and not text.startswith(f"{cls.__name__}(") else None


def _field_descriptions(cls: type) -> dict[str, str]:
    """Return the string that follows each field in the source of the class and its bases."""
    found: dict[str, str] = {}
    if is_generated(cls):
        return found  # Those of a pod template alone are too long for `kubectl apply`.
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
