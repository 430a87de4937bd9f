"""Turns an OpenAI chat request into one for `/api/chat`, just as it would have been turned without the guard.

Under `openai/` that is Ollama's own work, and under `ollama_chat/` LiteLLM's. They differ in defaults and in messages.
"""

import json
import re
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import OLLAMA_FIELDS

_OPTIONS = ("seed", "temperature", "top_p", "frequency_penalty", "presence_penalty")
_V1_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
_THINK: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "max", "ultra": "max"}
_INLINE_IMAGE = re.compile(r"data:(?:image/(?:jpeg|jpg|png|webp))?;base64,")
_HOW_TO_CALL = 'Reply in JSON. To call one of these functions, reply with {"name": NAME, "arguments": {...}} alone.'
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What these raise for a request that Ollama would refuse."""


def as_v1_would(body: Json) -> Json:
    options: Json = _V1_DEFAULTS | {key: body[key] for key in _OPTIONS if body.get(key) is not None}
    stop = body.get("stop")
    if stop:
        options["stop"] = [stop] if isinstance(stop, str) else stop

    names = _tool_names_by_id(body["messages"])
    messages = []
    for message in body["messages"]:
        messages += _split(message, names)

    return _without_nulls(
        messages=messages,
        tools=body.get("tools"),
        options=options,
        format=_format(body.get("response_format") or {}),
        think=_think(body),
        logprobs=body.get("logprobs"),
        top_logprobs=body.get("top_logprobs"),
    )


def as_litellm_would(body: Json) -> Json:
    native = {"tools": body.get("tools"), "format": _format(body.get("response_format") or {})}
    # The fields that LiteLLM has worked out win. The client's format is among them, and one that we add is not.
    native |= body.get(OLLAMA_FIELDS) or {}
    native["messages"] = [_joined(message) for message in body["messages"]]
    return _without_nulls(**native)


def with_tools_as_text(native: Json) -> Json:
    """For a template that has no place for tools, calls or results. The guard then finds the call in the answer."""
    if not native.get("tools"):
        return native
    described = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in native["tools"])
    system = {"role": "system", "content": f"{_HOW_TO_CALL}\n{described}"}
    messages = [_as_text(message) for message in native["messages"]]
    rest = {name: value for name, value in native.items() if name != "tools"}
    return rest | {"messages": [system, *messages], "format": "json"}


def _as_text(message: Json) -> Json:
    lines = []
    if message.get("content"):
        lines.append(message["content"])
    lines += [json.dumps(call["function"], ensure_ascii=False) for call in _calls_in(message)]
    return _without_nulls(
        role="user" if message["role"] == "tool" else message["role"],
        content="\n".join(lines),
        images=message.get("images"),
        thinking=message.get("thinking"),
    )


def as_openai(native: Json) -> Json:
    """The way back, as far as it is needed to follow a turn."""
    messages = native.get("messages", [{"role": "user", "content": native.get("prompt")}])
    body = _without_nulls(
        model=native["model"],
        messages=[_as_openai_message(message) for message in messages],
        tools=native.get("tools"),
        max_tokens=native["options"].get("num_predict"),
        stream=native["stream"],
        stream_options={"include_usage": True},
    )
    body[OLLAMA_FIELDS] = {name: value for name, value in native.items() if name not in ("messages", "prompt")}
    return body


def _as_openai_message(message: Json) -> Json:
    return _without_nulls(
        role=message["role"],
        content=message.get("content"),
        reasoning_content=message.get("thinking"),
        tool_calls=[_as_openai_call(call) for call in _calls_in(message)] or None,
    )


def _think(body: Json) -> str | bool | None:
    effort = body["reasoning"].get("effort") if body.get("reasoning") else body.get("reasoning_effort")
    if not effort:
        return None
    return _THINK.get(effort, effort)


def _tool_names_by_id(messages: list[Json]) -> dict[Any, str]:
    names = {}
    for message in messages:
        for call in _calls_in(message):
            names[call.get("id")] = call["function"]["name"]
    return names


def _split(message: Json, names: dict[Any, str]) -> list[Json]:
    """Each part of its content becomes a message. Its thought and its calls go with the last."""
    messages = [{"role": message["role"], **part} for part in _parts(message.get("content"))]

    call_id = message.get("tool_call_id")
    tool_name = None
    if message["role"] == "tool":
        tool_name = message.get("name") or names.get(call_id)
    messages[-1] |= _without_nulls(
        thinking=message.get("reasoning"),
        tool_calls=[{"id": call.get("id"), **_call(call)} for call in _calls_in(message)] or None,
        tool_call_id=call_id,
        tool_name=tool_name,
    )
    return messages


def _parts(content: object) -> list[Json]:
    if not content:
        return [{"content": ""}]
    if isinstance(content, list):
        return [_part(part) for part in content]
    return [{"content": content}]


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return {"content": part["text"]}
    if part["type"] == "input_audio":
        return {"images": [part["input_audio"]["data"]]}
    url = _url(part)
    start = _INLINE_IMAGE.match(url)
    if start is None:
        raise ValueError("not an inline image")
    return {"images": [url[start.end() :]]}


def _joined(message: Json) -> Json:
    """All parts of its content stay in one message."""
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


def _as_openai_call(call: Json) -> Json:
    return {"type": "function", "function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}


def _url(part: Json) -> str:
    image = part["image_url"]
    return image if isinstance(image, str) else str(image["url"])


def _format(response_format: Json) -> object:
    kind = response_format.get("type")
    if kind == "json_object":
        return "json"
    if kind == "json_schema":
        return (response_format.get("json_schema") or {}).get("schema")
    return None


def _without_nulls(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
