"""Tells a freeform tool of /v1/responses from a function, after LiteLLM has translated it into one."""

from typing import Any


def with_freeform_marked(tools: Any) -> Any:
    """Each such tool gets its type back, so that its input is not held to the schema that LiteLLM made up for it."""
    if not isinstance(tools, list):
        return tools
    return [tool | {"type": "custom"} if _was_freeform(tool) else tool for tool in tools]


def _was_freeform(tool: Any) -> bool:
    try:
        description = tool["function"]["parameters"]["properties"]["content"]["description"]
    except (LookupError, TypeError):
        return False
    return str(description).endswith(" content following the specified format")
