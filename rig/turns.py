"""Asks for one turn on any of the three APIs, streamed or not, and reads the reply into one shape."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx

Json = dict[str, Any]
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
TOOL = {
    "name": "remove",
    "description": "Remove a folder.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}
_FINISHES = {"max_tokens": "length", "incomplete": "length", "end_turn": "stop", "completed": "stop"}


@dataclass
class Reply:
    """`finishes` are in chat's words, and `calls` are pairs of a name and its arguments."""

    status: int
    headers: httpx.Headers
    events: list[Json]
    thought: str = ""
    text: str = ""
    calls: list[list[str]] = field(default_factory=list)
    finishes: list[str] = field(default_factory=list)
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    report: Json | None = None
    error: Json | None = None

    def header(self, name: str) -> int | None:
        value = self.headers.get(f"x-guards-{name}")
        return None if value is None else int(value)


def tool_loop(results: Iterable[str]) -> list[Json]:
    """A chat in which the model has made one call again and again, with these results."""
    messages: list[Json] = [{"role": "user", "content": "Tidy up."}]
    function = {"name": TOOL["name"], "arguments": '{"path": "src"}'}
    for number, result in enumerate(results):
        made = {"id": f"c{number}", "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": result},
        ]
    return messages


def tools_for(api: str, functions: Iterable[Json]) -> list[Json]:
    """Each function has a name, a description and parameters, as `TOOL` has."""
    if api == "chat":
        return [{"function": each, "type": "function"} for each in functions]
    if api == "responses":
        return [{"type": "function", **each} for each in functions]
    return [
        {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
        for each in functions
    ]


def request_body(
    model: str, prompt: str | Sequence[Json], api: str, stream: bool, limit: int | None, tools: bool
) -> Json:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    body: Json
    if api == "chat":
        options = {"include_usage": True} if stream else None
        body = {"messages": messages, "max_tokens": limit, "stream_options": options}
    elif api == "messages":
        body = {"messages": messages, "max_tokens": limit or 30000}
    else:
        body = {"input": messages, "max_output_tokens": limit}
    body |= {"model": model, "stream": stream, "tools": tools_for(api, [TOOL]) if tools else None}
    return {key: value for key, value in body.items() if value is not None}


def ask(
    http: httpx.Client,
    model: str,
    prompt: str | Sequence[Json] = "Hello",
    *,
    api: str = "chat",
    stream: bool = False,
    limit: int | None = None,
    tools: bool | list[Json] = False,
    guards: Mapping[str, object] | None = None,
    **extra: object,
) -> Reply:
    """`tools` is True for `TOOL`, or a list. `guards` are settings, sent as headers. `extra` goes into the body."""
    headers = {f"x-guards-{name.replace('_', '-')}": str(value) for name, value in (guards or {}).items()}
    body = request_body(model, prompt, api, stream, limit, tools is True) | extra
    if isinstance(tools, list):
        body["tools"] = tools
    response = http.post(PATHS[api], json=body, headers=headers)
    is_stream = "text/event-stream" in response.headers["content-type"]
    lines = (line[6:] for line in response.text.split("\n") if line.startswith("data: {"))
    reply = Reply(response.status_code, response.headers, [*map(json.loads, lines if is_stream else [response.text])])
    for event in reply.events:
        if error := event.get("error") or event.get("response", {}).get("error"):
            reply.error = error
        else:
            {"chat": _read_chat, "messages": _read_messages, "responses": _read_responses}[api](reply, event)
    return reply


def _read_chat(reply: Reply, event: Json) -> None:
    if usage := event.get("usage"):
        reply.prompt_tokens, reply.output_tokens = usage["prompt_tokens"], usage["completion_tokens"]
    for choice in event["choices"][:1]:
        part = choice.get("message") or choice.get("delta") or {}
        reply.thought += part.get("reasoning_content") or ""
        reply.text += part.get("content") or ""
        reply.report = (part.get("provider_specific_fields") or {}).get("guards", reply.report)
        reply.finishes += filter(None, [choice.get("finish_reason")])
        for call in part.get("tool_calls") or ():
            if call["function"].get("name"):
                reply.calls.append([call["function"]["name"], ""])
            reply.calls[-1][1] += call["function"].get("arguments") or ""


def _read_messages(reply: Reply, event: Json) -> None:
    if usage := event.get("usage"):
        reply.prompt_tokens = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
        reply.output_tokens = usage["output_tokens"]
    for part in (event, *event.get("content", ()), event.get("content_block", {}), event.get("delta", {})):
        reply.thought += part.get("thinking") or ""
        reply.text += part.get("text") or ""
        if part.get("type") == "tool_use":
            reply.calls.append([part["name"], json.dumps(part["input"]) if part["input"] else ""])
        if "partial_json" in part:
            reply.calls[-1][1] += part["partial_json"]
        if reason := part.get("stop_reason"):
            reply.finishes.append("tool_calls" if reason == "tool_use" else _FINISHES[reason])


def _read_responses(reply: Reply, event: Json) -> None:
    response = event.get("response", event)
    if response.get("object") != "response" or response["status"] == "in_progress":
        return
    for item in response["output"]:
        text = "".join(part["text"] or "" for part in item.get("content") or item.get("summary") or ())
        reply.thought += text if item["type"] == "reasoning" else ""
        reply.text += text if item["type"] == "message" else ""
        if item["type"] == "function_call":
            reply.calls.append([item["name"], item["arguments"]])
    finish = _FINISHES[response["status"]]
    reply.finishes.append("tool_calls" if finish == "stop" and reply.calls else finish)
    reply.prompt_tokens, reply.output_tokens = response["usage"]["input_tokens"], response["usage"]["output_tokens"]
