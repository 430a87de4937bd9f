"""The Responses API in chat's shapes. Only observe mode meets it, since that leaves a request on its own route."""

from litellm_guards.core import Json

_DELTA_FIELDS = {
    "response.reasoning_text.delta": "reasoning_content",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.output_text.delta": "content",
}


def as_chat_request(body: Json) -> Json:
    """Only the limit carries over. The prompt is left unmeasured, so an overflow here shows as the server's error."""
    return {"messages": [], "max_tokens": body.get("max_output_tokens"), "stream": body.get("stream")}


def event_as_chunk(event: Json) -> Json:
    kind = event["type"]
    if kind in ("response.completed", "response.incomplete"):
        return _ending(event["response"], {})
    if kind == "response.function_call_arguments.delta":
        return {"choices": [{"delta": _call(event["delta"])}]}
    return {"choices": [{"delta": {_DELTA_FIELDS[kind]: event["delta"]}}]} if kind in _DELTA_FIELDS else {}


def reply_as_chunk(reply: Json) -> Json:
    def text_of(kind: str) -> str:
        items = (item for item in reply["output"] if item["type"] == kind)
        return "".join(
            part.get("text", "") for item in items for part in item.get("content") or item.get("summary") or ()
        )

    calls = "".join(item["arguments"] for item in reply["output"] if item["type"] == "function_call")
    return _ending(
        reply,
        {"reasoning_content": text_of("reasoning"), "content": text_of("message"), **(_call(calls) if calls else {})},
    )


def _call(arguments: str) -> Json:
    return {"tool_calls": [{"function": {"arguments": arguments}}]}


def _ending(response: Json, delta: Json) -> Json:
    usage = response.get("usage") or {}
    return {
        "choices": [{"delta": delta, "finish_reason": "length" if response.get("status") == "incomplete" else "stop"}],
        "usage": {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")},
    }
