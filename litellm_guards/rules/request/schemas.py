"""Walks the JSON Schema of a tool, which a client wrote and which may be malformed."""

from collections.abc import Callable
from typing import Any

from litellm_guards.rules import Json

_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_LISTED_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems", "items"}
_ONE_SCHEMA = {"items", "contains", "propertyNames", "not", "if", "then", "else"}
_SCHEMA_OR_FLAG = {"additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems"}


def rewritten(schema: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to each schema in it, innermost first. Defaults, examples and enums are data."""
    if not isinstance(schema, dict):
        return change(schema)
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: rewritten(inner, change) for name, inner in value.items()}
        elif keyword in _LISTED_SCHEMAS and isinstance(value, list):
            copy[keyword] = [rewritten(inner, change) for inner in value]
        elif keyword in _ONE_SCHEMA or (keyword in _SCHEMA_OR_FLAG and isinstance(value, dict)):
            copy[keyword] = rewritten(value, change)
    return change(copy)


def referred_to(root: Json, reference: object) -> Any:
    """What a `$ref` names in the same schema. None where it names nothing there."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    target: Any = root
    for step in reference.split("/")[1:]:
        try:
            key = int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
            target = target[key]
        except (LookupError, TypeError, ValueError):
            return None
    return target
