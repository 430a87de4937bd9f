"""Histories of an agent's steps, of a chosen size, in the shapes of chat completions."""

import json
from typing import Any

from rig.turns import TOOL, Json

OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tidy up."}]


def text_of(tokens: int, word: str = "the") -> str:
    return f"start{f' {word}' * (tokens - 2)} end"


def step(number: int, *results: Any, thought: str = "") -> list[Json]:
    """The assistant's message with a call for each result, and then the results."""
    reply: Json = {"role": "assistant", "content": "", "tool_calls": []}
    if thought:
        reply["reasoning_content"] = thought
    messages = [reply]
    for index, result in enumerate(results):
        call_id = f"call_{number}_{index}"
        function = {"name": TOOL["name"], "arguments": json.dumps({"path": call_id})}
        reply["tool_calls"].append({"id": call_id, "type": "function", "function": function})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return messages


def steps(count: int, result: Any) -> list[Json]:
    """So many steps, each with one call that had this result."""
    messages = []
    for number in range(count):
        messages += step(number, result)
    return messages


def results_in(messages: list[Json]) -> list[Any]:
    return [message["content"] for message in messages if message["role"] == "tool"]


def on_api(api: str, messages: list[Json]) -> list[Json]:
    """The same history for another API, without its system prompt and its thoughts."""
    if api == "chat":
        return messages
    translate = _as_anthropic if api == "messages" else _as_responses
    items = []
    for message in messages:
        if message["role"] != "system":
            items += translate(message)
    return items


def _as_anthropic(message: Json) -> list[Json]:
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return [{"role": "user", "content": [result]}]
    if "tool_calls" not in message:
        return [message]
    uses = [
        {"type": "tool_use", "id": call["id"], "name": TOOL["name"], "input": json.loads(call["function"]["arguments"])}
        for call in message["tool_calls"]
    ]
    return [{"role": "assistant", "content": uses}]


def _as_responses(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    if "tool_calls" not in message:
        return [message]
    return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in message["tool_calls"]]
