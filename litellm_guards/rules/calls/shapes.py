"""How each family of models writes a call. A new shape is one entry in `SHAPES`."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from litellm_guards.rules.calls.values import (
    GEMMA_QUOTE,
    Unreadable,
    Untyped,
    decoded,
    from_gemma,
    from_python,
    json_at,
    parsed_python,
    unique,
)

_DSML = "(?:｜DSML｜)?"
_HARMONY = r"(?:(?:<\|(?:start|channel|constrain)\|>|assistant|commentary|analysis|json|code)\s*){0,6}"
_BRACKET_OR_STRING = re.compile(
    rf"""[\[\]{{}}]|{re.escape(GEMMA_QUOTE)}.*?(?:{re.escape(GEMMA_QUOTE)}|\Z)|(["'])(?:\\.|(?!\1).)*+\1?""", re.DOTALL
)
_KEY_OR_STRING = re.compile(
    r"""(?<=[(,])\s*+(?P<key>[\w-]++)(?=\s*=)|(?P<quote>"{3}|'{3}|["'])(?:\\.|(?!(?P=quote)).)*+(?P=quote)?""",
    re.DOTALL,
)


@dataclass(frozen=True)
class TextCall:
    """A call as it was read from text."""

    name: str
    arguments: Any


Read = tuple[list[TextCall], int]
"""The calls, and where their text ends."""


# Each reader takes the text, where to start, and the tool's name if the head had one. It raises `Unreadable`.


def _call_objects(text: str, at: int, _name: str) -> Read:
    """A JSON object with a name and arguments, or a list of them."""
    value, end = json_at(text, at)
    objects = value if isinstance(value, list) else [value]
    return [_call_of_object(fields) for fields in objects], end


def _call_of_object(fields: Any) -> TextCall:
    if not isinstance(fields, dict):
        raise Unreadable
    keys = fields.keys() - {"id", "type"}
    if keys not in ({"name", "arguments"}, {"name", "parameters"}):
        raise Unreadable
    arguments = fields.get("arguments", fields.get("parameters"))
    if isinstance(arguments, str):
        arguments = decoded(arguments)
    return TextCall(str(fields["name"]), arguments)


def _json(text: str, at: int, name: str, end: str = "") -> Read:
    """The arguments as one JSON value, and then the pattern `end`."""
    arguments, at = json_at(text, at)
    return [TextCall(name, arguments)], _past(end, text, at)


def _tagged(text: str, at: int, name: str, *, key: str, value_end: str, end: str, pad: str = "") -> Read:
    """Each argument between tags of its own. `key`, `value_end` and `end` are the patterns of those tags."""
    opening_tag = re.compile(rf"\s*{key}")
    # Nothing is escaped in such a value, so it ends at a closing tag only where the call goes on from there.
    closing_tag = re.compile(rf"{value_end}(?=\s*(?:{key}|{end}))")
    pairs = []
    while opening := opening_tag.match(text, at):
        closing = closing_tag.search(text, opening.end())
        if closing is None:
            raise Unreadable
        value = text[opening.end() : closing.start()]
        if re.search(key, value):  # a closing tag is missing, and this value has swallowed the next
            raise Unreadable
        value = value.removeprefix(pad).removesuffix(pad)
        pairs.append((opening["key"].strip(), _typed(value, opening)))
        at = closing.end()
    return [TextCall(name, unique(pairs))], _past(end, text, at)


def _typed(value: str, opening: re.Match[str]) -> Any:
    """Some families say in the opening tag whether the value is a string."""
    is_string = opening.groupdict().get("is_string")
    if is_string == "true":
        return value
    if is_string == "false":
        return decoded(value)
    return Untyped(value)


def _gemma(text: str, at: int, name: str) -> Read:
    end = _closing_bracket(text, at)
    return [TextCall(name, from_gemma(text[at:end]))], end


def _python(text: str, at: int, _name: str) -> Read:
    """A Python list of calls with keyword arguments."""
    end = _closing_bracket(text, at)
    source, real_keys = _with_stand_in_keys(text[at:end])
    parsed = parsed_python(source)
    if not isinstance(parsed, ast.List | ast.Tuple):
        raise Unreadable

    calls = []
    for call in parsed.elts:
        if not isinstance(call, ast.Call) or call.args:
            raise Unreadable
        pairs = []
        for keyword in call.keywords:
            if keyword.arg not in real_keys:
                raise Unreadable
            pairs.append((real_keys.pop(keyword.arg), from_python(keyword.value)))
        calls.append(TextCall(ast.unparse(call.func), unique(pairs)))
    if real_keys:  # what got this stand-in was no key, so a value was changed
        raise Unreadable
    return calls, end


def _with_stand_in_keys(source: str) -> tuple[str, dict[str, str]]:
    """An argument may have a name that Python refuses, such as `from` or `-i`. Also return each stand-in's real key."""
    real_keys: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        if not found["key"]:  # a string
            return found[0]
        name = f"_{len(real_keys)}"
        real_keys[name] = found["key"]
        return name

    return _KEY_OR_STRING.sub(stand_in, source), real_keys


def _closing_bracket(text: str, at: int) -> int:
    depth = 0
    for found in _BRACKET_OR_STRING.finditer(text, at):
        if found[0] in ("[", "{"):
            depth += 1
        elif found[0] in ("]", "}"):
            depth -= 1
        if depth == 0:
            return found.end()
    raise Unreadable


def _past(pattern: str, text: str, at: int) -> int:
    """Where this pattern ends. It must come next, but for blanks."""
    found = re.compile(rf"\s*(?:{pattern})").match(text, at)
    if found is None:
        raise Unreadable
    return found.end()


@dataclass(frozen=True)
class Shape:
    """One way to write a call. The finder looks for its head, and hands the text to its reader."""

    head: str
    """A pattern for how the call starts, with `NAME` for its tool's name. `read` goes on from its end."""
    read: Callable[[str, int, str], Read]
    reads_head: bool = False
    """Whether `read` starts at the head instead."""


OPENING_TAGS = (
    r"<(?:seed:|minimax:|\|)?tool_calls?>|<TOOLCALL>|\[TOOL_CALLS\]|<｜tool▁calls?▁begin｜>"
    r"|<\|(?:python_tag|tool_call_start|tool_call_begin|tool_calls_section_begin)\|>|<｜DSML｜(?:function|tool)_calls>"
)
"""Any of them may be lost, as servers strip special tokens."""
CLOSING_TAGS = r"</[^<>\s]{1,40}>|<tool_call\|>|<\|(?:call|\w{1,30}_end)\|>|<｜tool▁calls?▁end｜>"

SHAPES = (
    Shape(  # Hermes, Qwen3, Mistral Nemo, Nemotron Nano 2, Llama and small models
        r'(?:\[\s*)?\{\s*(?:"(?:id|type)"\s*:\s*"[^"]{0,64}"\s*,\s*){0,2}'
        r'(?:"name"\s*:\s*"NAME"\s*,\s*"(?:arguments|parameters|id|type)"|"(?:arguments|parameters)"\s*:)',
        _call_objects,
        reads_head=True,
    ),
    Shape(r"<function=NAME>\s*(?=\{)", partial(_json, end="</function>")),  # Llama
    Shape(  # Qwen3.5, Qwen3-Coder, Nemotron 3 and Seed-OSS
        r"<function=NAME>\s*(?=<)",
        partial(_tagged, key=r"<parameter=(?P<key>[^<>\n]+)>", value_end="</parameter>", end="</function>", pad="\n"),
    ),
    Shape(  # GLM
        r"NAME\s*(?=<arg_key>|</tool_call>)",
        partial(
            _tagged,
            key=r"<arg_key>(?P<key>[^<>\n]+)</arg_key>\s*<arg_value>",
            value_end="</arg_value>",
            end=r"</tool_call>|\Z",
        ),
    ),
    Shape(  # DeepSeek V3.2 and V4, and MiniMax
        rf'<{_DSML}invoke name="NAME">',
        partial(
            _tagged,
            key=rf'<{_DSML}parameter name="(?P<key>[^<>"\n]+)"(?: string="(?P<is_string>true|false)")?>',
            value_end=f"</{_DSML}parameter>",
            end=f"</{_DSML}invoke>",
        ),
    ),
    Shape(r"call:NAME(?=\{)", _gemma),
    Shape(rf"{_HARMONY}to=functions\.NAME\s*{_HARMONY}(?:<\|message\|>\s*)?(?=\{{)", _json),  # gpt-oss
    Shape(r"function<｜tool▁sep｜>NAME\s*```json\s*(?=\{)", partial(_json, end="```")),  # DeepSeek R1
    Shape(r"NAME<｜tool▁sep｜>\s*(?=\{)", _json),  # DeepSeek V3.1
    Shape(r"NAME(?:\[CALL_ID\][\w-]{1,64})?\[ARGS\]\s*(?=\{)", _json),  # Mistral
    Shape(r"functions\.NAME:\d+\s*<\|tool_call_argument_begin\|>\s*(?=\{)", _json),  # Kimi K2
    Shape(r"\[NAME\((?:[\w-]+=|\))", _python, reads_head=True),  # LFM
)
