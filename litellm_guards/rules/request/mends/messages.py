"""Reshapes a history that a chat template refuses. No text is lost, and only a call moves: to its own result."""

import hashlib
import itertools
import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request import history
from litellm_guards.rules.request.mends import results

Messages = list[Json]

# What stands in for a message that a template wants, and that nobody wrote.
OPENING = "(The conversation starts.)"
GO_ON = "(Go on with the task.)"
AFTER_RESULTS = "I have the results."
NO_ANSWER = "(No answer.)"

_INSTRUCTIONS = ("system", "developer")
_TEXTS = ("content", "reasoning_content", "reasoning")
_ID_CHARACTERS = string.ascii_letters + string.digits
_ID_LENGTH = 9


def _one_system_message(messages: Messages) -> Messages:
    """Join the leading ones. A later one stays in place as user text: at the top it would cost the prompt cache."""
    leading, rest = _split_instructions(messages)
    if len(leading) > 1:
        leading = [_joined(leading) | {"role": "system"}]
    return leading + _with_role(rest, "user", instead_of=_INSTRUCTIONS)


def _no_developer_role(messages: Messages) -> Messages:
    return _with_role(messages, "system", instead_of=("developer",))


def _no_system_role(messages: Messages) -> Messages:
    """Each instruction becomes part of the user's message beside it."""
    mended: Messages = []
    for _, group in itertools.groupby(messages, lambda message: message.get("role") in ("user", *_INSTRUCTIONS)):
        run = list(group)
        if any(_is_instruction(message) for message in run):
            mended.append(_joined(run) | {"role": "user"})
        else:
            mended += run
    return mended


def _roles_joined(messages: Messages) -> Messages:
    """A template that wants roles to alternate has no place for a second system message either."""
    mended: Messages = []
    for role, group in itertools.groupby(_one_system_message(messages), lambda message: message.get("role")):
        run = list(group)
        if role in ("user", "assistant") and len(run) > 1:
            mended.append(_joined(run))
        else:
            mended += run
    return mended


def _answer_after_results(messages: Messages) -> Messages:
    """Mistral's check skips calls and results, so it sees a user's message after them as the second in a row."""
    mended: Messages = []
    for message in _roles_joined(messages):
        if message.get("role") == "user" and mended and mended[-1].get("role") == "tool":
            mended.append({"role": "assistant", "content": AFTER_RESULTS})
        mended.append(message)
    return mended


def _user_first(messages: Messages) -> Messages:
    leading, rest = _split_instructions(messages)
    if not rest or rest[0].get("role") != "assistant":
        return messages
    return [*leading, {"role": "user", "content": OPENING}, *rest]


def _with_a_user(messages: Messages) -> Messages:
    if any(_is_query(message) for message in messages):
        return messages
    leading, rest = _split_instructions(messages)
    return [*leading, {"role": "user", "content": GO_ON}, *rest]


def _is_query(message: Json) -> bool:
    """Qwen takes a user's message that is all in a result's tags for a result."""
    text = str(message.get("content")).strip()
    is_tagged = text.startswith("<tool_response>") and text.endswith("</tool_response>")
    return message.get("role") == "user" and not is_tagged


def _one_last_answer(messages: Messages) -> Messages:
    start = history.start_of_last_run(messages, "assistant")
    answers = messages[start:]
    if len(answers) < 2:
        return messages
    return [*messages[:start], _joined(answers)]


def _with_content(messages: Messages) -> Messages:
    """LiteLLM leaves out a `content` that is null, as that of a tool with no output may be."""
    mended = []
    for message in messages:
        if message.get("role") != "assistant":
            message = {"content": ""} | message
        mended.append(message)
    return mended


def _no_empty_answer(messages: Messages) -> Messages:
    """The last message is left, as there it is a prefill."""
    mended = []
    for message in messages[:-1]:
        if message.get("role") == "assistant" and not message.get("content") and not message.get("tool_calls"):
            message = message | {"content": NO_ANSWER}
        mended.append(message)
    return mended + messages[-1:]


def _short_call_ids(messages: Messages) -> Messages:
    """Mistral's ids are nine letters and digits. A call and its result get the same one, on every turn."""
    mended = []
    for message in messages:
        calls = message.get("tool_calls")
        if isinstance(calls, list):
            mended.append(message | {"tool_calls": [_with_short_id(call, "id") for call in calls]})
        else:
            mended.append(_with_short_id(message, "tool_call_id"))
    return mended


def _with_short_id(holder: Any, key: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(key), str):
        return holder
    old = holder[key]
    if len(old) == _ID_LENGTH and old.isascii() and old.isalnum():
        return holder
    digest = hashlib.sha256(old.encode(errors="surrogatepass")).digest()
    characters = [_ID_CHARACTERS[byte % len(_ID_CHARACTERS)] for byte in digest[:_ID_LENGTH]]
    return holder | {key: "".join(characters)}


def _is_instruction(message: Json) -> bool:
    return message.get("role") in _INSTRUCTIONS


def _split_instructions(messages: Messages) -> tuple[Messages, Messages]:
    """The instructions that the history begins with, and the rest."""
    leading = list(itertools.takewhile(_is_instruction, messages))
    return leading, messages[len(leading) :]


def _with_role(messages: Messages, role: str, instead_of: tuple[str, ...]) -> Messages:
    mended = []
    for message in messages:
        if message.get("role") in instead_of:
            message = message | {"role": role}
        mended.append(message)
    return mended


def _joined(run: Messages) -> Json:
    """One message with the texts and the calls of all of these. Of any other field, the last value stands."""
    joined: Json = {}
    calls = []
    for message in run:
        joined |= message
        calls += history.calls_in(message)
    for field in _TEXTS:
        texts = [message[field] for message in run if message.get(field)]
        if texts:
            joined[field] = _joined_texts(texts)
    if calls:
        joined["tool_calls"] = calls
    return joined


def _joined_texts(texts: list[Any]) -> Any:
    """A string where all are strings, and otherwise a list of parts."""
    if all(isinstance(text, str) for text in texts):
        return "\n\n".join(texts)
    parts = []
    for text in texts:
        if isinstance(text, list):
            parts += text
        else:
            parts.append({"type": "text", "text": text})
    return parts


@dataclass(frozen=True)
class Reshape:
    """A mend of the history as a whole."""

    name: str
    change: Callable[[Messages], Messages]
    refusal: str
    """A pattern for how templates and servers word it."""

    def apply(self, body: Json) -> Json:
        return history.with_messages(body, self.change(body["messages"]))


_ALTERNATE = r"roles must alternate"
_UNKNOWN_ROLE = r"(?:unexpected|unknown|unsupported|invalid) (?:message )?role|roles are supported"
_NO_SYSTEM = r"system role (?:is )?not supported|only contain user or assistant roles"
_LATE_SYSTEM = r"system message must be (?:at the beginning|the first)"
_EMPTY_ANSWER = r"assistant message (?:must have (?:a string|either content)|content must be non-empty)"
_NO_OBJECT = (
    r"invalid tool call arguments|arguments (?:must|to) be an? (?:dict|mapping|object|parsed object)"
    r"|(?:filter|hint:|no attribute) 'items'|item pairs from a mapping"  # where a template just fails on them
    r"|looks like object, but can't find closing"  # Ollama's own API
)

# The smaller change comes first: a refusal gets the first of its mends that changes the history.
RESHAPES = (
    Reshape("system_message", _one_system_message, f"{_LATE_SYSTEM}|{_UNKNOWN_ROLE}|{_NO_SYSTEM}|{_ALTERNATE}"),
    Reshape("developer_role", _no_developer_role, f"{_UNKNOWN_ROLE}|{_ALTERNATE}"),
    Reshape("system_role", _no_system_role, _NO_SYSTEM),
    Reshape("lone_call", results.each_call_answered, f"{_ALTERNATE}|same number of function calls and responses"),
    Reshape("same_role", _roles_joined, _ALTERNATE),
    Reshape("user_after_result", _answer_after_results, f"{_ALTERNATE}|unexpected role 'user' after role 'tool'"),
    Reshape("assistant_first", _user_first, f"{_ALTERNATE}|must start with a user"),
    Reshape("empty_answer", _no_empty_answer, _EMPTY_ANSWER),
    Reshape("call_ids", _short_call_ids, r"tool call id.{0,200} length (?:of )?9"),
    Reshape("no_user", _with_a_user, r"no user query found"),
    Reshape("last_answers", _one_last_answer, r"2 or more assistant messages at the end"),
    Reshape("no_content", _with_content, r"messages must contain 'content'"),
    Reshape("lone_result", results.results_with_no_call_as_text, r"no previous assistant message with a tool call"),
    Reshape(
        "lone_result", results.results_out_of_turn_as_text, r"role 'tool' after role|must start with .{0,60}got tool"
    ),
    Reshape("several_calls", results.one_call_each, r"only supports single tool-calls"),
    Reshape("arguments", partial(results.arguments_as_objects, empty_too=False), _NO_OBJECT),
    Reshape("arguments", partial(results.arguments_as_objects, empty_too=True), _NO_OBJECT),
)


def mends(_body: Json, refusal: str) -> Iterator[Reshape]:
    return (reshape for reshape in RESHAPES if re.search(reshape.refusal, refusal, re.IGNORECASE))
