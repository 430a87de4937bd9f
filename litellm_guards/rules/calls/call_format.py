"""A JSON schema of one call, which a server's grammar can hold a generation to, and the call that comes of it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.calls.shapes import TextCall
from litellm_guards.rules.calls.values import Unreadable, decoded
from litellm_guards.rules.request.schemas import rewritten

# Servers refuse many of the other keywords, or are slow to make a grammar of them.
_KEYWORDS = {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items", "prefixItems"),
    *("anyOf", "oneOf", "allOf", "$ref", "$defs", "definitions"),
}


def schema_of_one_call(tools: Tools, names: Sequence[str]) -> Json | None:
    """For a call of any of these tools. None where their schemas are nested too deeply to copy."""
    definitions = {}
    calls = []
    for index, name in enumerate(names):
        key = f"tool{index}"
        place = f"#/$defs/{key}"
        try:
            arguments = rewritten({"type": "object"} | tools.schema(name), partial(_moved, place=place))
        except RecursionError:
            return None
        # Only a schema that has references needs a place of its own for them to lead into.
        if "$defs" in arguments or "definitions" in arguments or place in str(arguments):
            definitions[key] = arguments
            arguments = {"$ref": place}
        properties = {"name": {"const": name}, "arguments": arguments}
        calls.append(
            {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        )
    schema: Json = calls[0] if len(calls) == 1 else {"anyOf": calls}
    if definitions:
        schema["$defs"] = definitions
    return schema


def call_in(text: str) -> TextCall | None:
    """Where the text is one such call and nothing else. llama.cpp's grammar allows a code fence around it."""
    try:
        fields = decoded(text.strip().removeprefix("```json").removesuffix("```"))
    except Unreadable:
        return None
    if not isinstance(fields, dict) or fields.keys() != {"name", "arguments"}:
        return None
    return TextCall(str(fields["name"]), fields["arguments"])


def _moved(schema: Any, place: str) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = {keyword: value for keyword, value in schema.items() if keyword in _KEYWORDS}
    reference = kept.pop("$ref", None)
    if isinstance(reference, str) and reference.startswith("#"):
        kept["$ref"] = place + reference.removeprefix("#")
    return kept
