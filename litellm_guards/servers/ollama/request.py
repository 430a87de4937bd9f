"""Turns an OpenAI chat request into one for `/api/chat`, just as it would have been turned without the guard.

Under `openai/` that is Ollama's own work, and under `ollama_chat/` LiteLLM's. They differ in defaults and in messages.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from litellm_guards.core import Json
from litellm_guards.core.request import OLLAMA_FIELDS

_OPTIONS = ("seed", "temperature", "top_p", "frequency_penalty", "presence_penalty")
_V1_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
_THINK: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_INLINE_IMAGE = re.compile(r"data:(?:image/(?:jpeg|jpg|png|webp))?;base64,")
_HOW_TO_CALL = 'Reply in JSON. To call one of these functions, reply with {"name": NAME, "arguments": {...}} alone.'
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What these raise for a request that Ollama would refuse."""


def as_v1_would(body: Json) -> Json:
    options: Json = _V1_DEFAULTS | {key: body[key] for key in _OPTIONS if body.get(key) is not None}
    if stop := body.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    effort = (body.get("reasoning") or {"effort": body.get("reasoning_effort")}).get("effort")
    names = {call.get("id"): call["function"]["name"] for sent in body["messages"] for call in _calls_in(sent)}
    return _without_nulls(
        messages=[part for message in body["messages"] for part in _split(message, names)],
        tools=body.get("tools"),
        options=options,
        format=_format(body.get("response_format") or {}),
        think=_THINK.get(effort, effort) if effort else None,
        logprobs=body.get("logprobs"),
        top_logprobs=body.get("top_logprobs"),
    )


def as_litellm_would(body: Json) -> Json:
    messages = [_joined(message) for message in body["messages"]]
    # The client's format is among LiteLLM's fields, which win. One that holds a retry is not.
    ours = {"tools": body.get("tools"), "format": _format(body.get("response_format") or {})}
    return _without_nulls(**{**ours, **(body.get(OLLAMA_FIELDS) or {}), "messages": messages})


def with_tools_as_text(native: Json) -> Json:
    """For a template that has no place for tools, calls or results. The guard then finds the call in the answer."""
    if not native.get("tools"):
        return native
    described = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in native["tools"])
    messages = [{"role": "system", "content": f"{_HOW_TO_CALL}\n{described}"}, *map(_as_text, native["messages"])]
    return {name: value for name, value in native.items() if name != "tools"} | {"messages": messages, "format": "json"}


def _as_text(message: Json) -> Json:
    calls = (json.dumps(call["function"], ensure_ascii=False) for call in _calls_in(message))
    return _without_nulls(
        role="user" if message["role"] == "tool" else message["role"],
        content="\n".join(filter(None, (message.get("content"), *calls))),
        images=message.get("images"),
        thinking=message.get("thinking"),
    )


def as_openai(native: Json) -> Json:
    """The way back, as far as it is needed to follow a turn."""
    messages = [
        _without_nulls(
            role=message["role"],
            content=message.get("content"),
            reasoning_content=message.get("thinking"),
            tool_calls=[_call_as_text(call) for call in _calls_in(message)] or None,
        )
        for message in native.get("messages", [{"role": "user", "content": native.get("prompt")}])
    ]
    return _without_nulls(
        model=native["model"],
        messages=messages,
        tools=native.get("tools"),
        max_tokens=native["options"].get("num_predict"),
        stream=native["stream"],
        stream_options={"include_usage": True},
        **{OLLAMA_FIELDS: {name: value for name, value in native.items() if name not in ("messages", "prompt")}},
    )


def _split(message: Json, names: dict[Any, str]) -> Iterator[Json]:
    """Each part of its content becomes a message. The rest goes with the last."""
    content, role, call_id = message.get("content"), message["role"], message.get("tool_call_id")
    parts = [_part(part) for part in content] if isinstance(content, list) else [{"content": content or ""}]
    *earlier, last = parts or [{"content": ""}]
    yield from ({"role": role, **part} for part in earlier)
    yield last | _without_nulls(
        role=role,
        thinking=message.get("reasoning"),
        tool_calls=[{"id": call.get("id"), **_call(call)} for call in _calls_in(message)] or None,
        tool_call_id=call_id,
        tool_name=message.get("name") or names.get(call_id) if role == "tool" else None,
    )


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return {"content": part["text"]}
    if part["type"] == "input_audio":
        return {"images": [part["input_audio"]["data"]]}
    if start := _INLINE_IMAGE.match(url := _url(part)):
        return {"images": [url[start.end() :]]}
    raise ValueError("not an inline image")


def _joined(message: Json) -> Json:
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    return _without_nulls(
        role=message["role"],
        content="".join(part.get("text") or "" for part in parts),
        images=[_url(part).rpartition(";base64,")[2] for part in parts if part.get("image_url")] or None,
        thinking=message.get("reasoning_content"),
        tool_calls=[_call(call) for call in _calls_in(message)] or None,
        tool_call_id=message.get("tool_call_id"),
    )


def _calls_in(message: Json) -> list[Json]:
    return message.get("tool_calls") or []


def _call(call: Json) -> Json:
    arguments = call["function"].get("arguments") or {}
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {"function": {"name": call["function"]["name"], "arguments": parsed}}


def _call_as_text(call: Json) -> Json:
    return {"type": "function", "function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}


def _url(part: Json) -> str:
    image = part["image_url"]
    return image if isinstance(image, str) else str(image["url"])


def _format(response_format: Json) -> object:
    schema = (response_format.get("json_schema") or {}).get("schema")
    return {"json_object": "json", "json_schema": schema}.get(response_format.get("type", ""))


def _without_nulls(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
