"""The Responses API in chat's shapes. Only observe mode meets it, since that leaves a request on its own route."""

from litellm_guards.rules import Json

_DELTA_FIELDS = {
    "response.reasoning_text.delta": "reasoning_content",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.output_text.delta": "content",
}


def as_chat_request(body: Json) -> Json:
    """The prompt is left out, and so unmeasured: an overflow here shows as the server's error."""
    functions = [tool for tool in body.get("tools") or () if tool.get("type") == "function"]
    return {
        "messages": [],
        "stream": body.get("stream"),
        "max_tokens": body.get("max_output_tokens"),
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": body.get("tool_choice"),
        "parallel_tool_calls": body.get("parallel_tool_calls"),
        # Its conversation is recognised by these two.
        "input": body.get("input"),
        "instructions": body.get("instructions"),
    }


def as_chunk(event: Json) -> Json:
    """An event or a whole reply of either API, as a chunk of chat."""
    if "choices" in event:
        return event
    if "output" in event:
        return _reply_as_chunk(event)
    return _event_as_chunk(event)


def _event_as_chunk(event: Json) -> Json:
    kind = event.get("type")
    if kind in ("response.completed", "response.incomplete"):
        return _ending(event["response"])
    if kind == "response.output_item.added" and event["item"].get("type") == "function_call":
        return _call(event["item"].get("call_id"), name=event["item"].get("name"))
    if kind == "response.function_call_arguments.delta":
        return _call(None, arguments=event["delta"])
    if kind in _DELTA_FIELDS:
        return {"choices": [{"delta": {_DELTA_FIELDS[kind]: event["delta"]}}]}
    return {}


def _reply_as_chunk(reply: Json) -> Json:
    items = reply["output"]
    message = {
        "reasoning_content": _text_of(items, "reasoning"),
        "content": _text_of(items, "message"),
        "tool_calls": [{"function": item} for item in items if item["type"] == "function_call"],
    }
    return _ending(reply, message=message)


def _text_of(items: list[Json], kind: str) -> str:
    parts: list[Json] = []
    for item in items:
        if item["type"] == kind:
            parts += item.get("content") or item.get("summary") or []
    return "".join(part.get("text", "") for part in parts)


def _call(call_id: str | None, **function: str) -> Json:
    return {"choices": [{"delta": {"tool_calls": [{"id": call_id, "function": function}]}}]}


def _ending(response: Json, **choice: Json) -> Json:
    usage = response.get("usage") or {}
    reason = "length" if response.get("status") == "incomplete" else "stop"
    return {
        "choices": [choice | {"finish_reason": reason}],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
        },
    }
