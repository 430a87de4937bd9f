"""Takes out of a tool's schema the keyword that llama.cpp can't make a grammar of.

Its refusal says what is wrong, but not in which tool, so each kind of fault has a test that finds it.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from litellm_guards.rules import Json
from litellm_guards.rules.request.history import function_of
from litellm_guards.rules.request.schemas import referred_to, rewritten

_WHOLE = ""  # in place of a keyword, where a schema is no object at all
_ANYTHING = {"description": "Any value."}  # older builds read an empty schema as "any object"
_TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_MOST_REPETITIONS = 2000  # in one rule of a grammar
_GRAMMAR = r"failed to (?:parse|initialize) (?:grammar|samplers)"


@dataclass(frozen=True)
class _Site:
    """One keyword in a tool's schema."""

    value: Any
    root: Json
    refusal: str


@dataclass(frozen=True)
class _Fault:
    """One thing that can be wrong with a schema: in which keywords, how the server words it, and how to find it."""

    keywords: tuple[str, ...]
    refusal: str
    is_at: Callable[[_Site], bool]


def _is_unanchored(site: _Site) -> bool:
    return isinstance(site.value, str) and not (site.value.startswith("^") and site.value.endswith("$"))


def _is_unbalanced(site: _Site) -> bool:
    plain = re.sub(r"\\.|\[(?:\\.|[^\[\]\\])*\]|\{\d*,?\d*\}", "", str(site.value))
    return plain.count("(") != plain.count(")") or "[" in plain or "{" in plain


def _is_beyond_grammars(site: _Site) -> bool:
    """A class such as `\\d`, a look-around, or a long repetition."""
    return bool(re.search(r"\\[^\\nrtxu\[\].()|{}*+?^$]|\(\?[^:]|\d{4}\}", str(site.value)))


def _is_unknown_type(site: _Site) -> bool:
    if site.value is None:
        return False
    names = site.value if isinstance(site.value, list) else [site.value]
    return not names or any(name not in _TYPES for name in names)


def _is_quoted_pattern(site: _Site) -> bool:
    return f"pattern {site.value}:" in site.refusal


def _is_unresolved(site: _Site) -> bool:
    return site.value == "#" or referred_to(site.root, site.value) is None


def _is_too_many(site: _Site) -> bool:
    return _is_no_count(site) or site.value >= _MOST_REPETITIONS


def _is_no_count(site: _Site) -> bool:
    return type(site.value) is not int or not 0 <= site.value < 2**31


def _is_no_bound(site: _Site) -> bool:
    return type(site.value) not in (int, float) or abs(site.value) >= 2**63 - 1


def _is_not(*kinds: type) -> Callable[[_Site], bool]:
    return lambda site: not isinstance(site.value, kinds)


def _is_no_list(site: _Site) -> bool:
    return not isinstance(site.value, list) or not site.value


_FAULTS = (
    _Fault(("pattern",), r"pattern must start with", _is_unanchored),
    _Fault(("pattern",), r"invalid pattern", _is_quoted_pattern),
    _Fault(("pattern",), r"unbalanced (?:paren|square|curly)|in curly brackets", _is_unbalanced),
    _Fault(("pattern", "format"), r"(?:pattern|format) must be a string|type must be string, but", _is_not(str)),
    _Fault(("type",), r"unrecognized (?:schema|type)|type must (?:not be empty|be a string or)", _is_unknown_type),
    _Fault((_WHOLE,), r"unrecognized schema|schema must be an object", _is_not(dict)),
    _Fault(("$ref",), r"(?:resolve|resolving|unresolved|unsupported) \$?ref|\$ref must be", _is_unresolved),
    _Fault(_COUNTS, r"must be a non-negative integer|type must be number, but", _is_no_count),
    _Fault(_BOUNDS, r"imum must be a number|type must be number, but|min_value or max_value", _is_no_bound),
    _Fault(("enum",), r"enum must be", _is_no_list),
    _Fault(("anyOf", "oneOf", "allOf"), r"Of: must (?:be an array|not be empty)", _is_no_list),
    _Fault(("properties",), r"\bproperties must be an object", _is_not(dict)),
    _Fault(("additionalProperties",), r"additionalProperties must be", _is_not(dict, bool)),
    _Fault(_COUNTS, _GRAMMAR, _is_too_many),
    _Fault(("pattern",), _GRAMMAR, _is_beyond_grammars),
)


@dataclass(frozen=True)
class WithoutKeywords:
    """For the keywords in tools' schemas that have one kind of fault."""

    refused: frozenset[tuple[str, str, str]]
    """A tool's name, a keyword, and its value as JSON."""
    name = "schema"

    def apply(self, body: Json) -> Json:
        names = {name for name, _, _ in self.refused}
        mended = {}
        for index, name, schema in _schemas(body):
            if name not in names:
                continue
            changed = self._without(name, schema)
            if changed != schema:
                tool = body["tools"][index]
                mended[index] = tool | {"function": tool["function"] | {"parameters": changed}}
        if not mended:
            return body
        return body | {"tools": [mended.get(index, tool) for index, tool in enumerate(body["tools"])]}

    def _without(self, name: str, root: Json) -> Any:
        keywords = {keyword for _, keyword, _ in self.refused}

        def is_refused(keyword: str, value: Any) -> bool:
            return keyword in keywords and (name, keyword, json.dumps(value)) in self.refused

        def change(schema: Any) -> Any:
            found = _keywords_of(schema)
            kept = {keyword: value for keyword, value in found.items() if not is_refused(keyword, value)}
            if len(kept) == len(found):
                return schema
            return kept or dict(_ANYTHING)

        return rewritten(root, change)


def mends(body: Json, refusal: str) -> Iterator[WithoutKeywords]:
    for fault in _FAULTS:
        if re.search(fault.refusal, refusal, re.IGNORECASE):
            yield _mend_of(fault, body, refusal)


def _mend_of(fault: _Fault, body: Json, refusal: str) -> WithoutKeywords:
    """One mend serves every tool with the same fault, or a client with dozens would need as many tries."""
    refused = set()
    for _, name, root in _schemas(body):
        for keyword, value in _all_keywords(root):
            if keyword in fault.keywords and fault.is_at(_Site(value, root, refusal)):
                refused.add((name, keyword, json.dumps(value)))
    return WithoutKeywords(frozenset(refused))


def _schemas(body: Json) -> Iterator[tuple[int, str, Json]]:
    """The index, the name and the schema of each tool that has one."""
    tools = body.get("tools")
    if not isinstance(tools, list):
        return
    for index, tool in enumerate(tools):
        function = function_of(tool)
        if function and isinstance(function.get("parameters"), dict):
            yield index, str(function.get("name")), function["parameters"]


def _keywords_of(schema: Any) -> Json:
    return schema if isinstance(schema, dict) else {_WHOLE: schema}


def _all_keywords(root: Json) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []

    def collect(schema: Any) -> Any:
        found.extend(_keywords_of(schema).items())
        return schema

    rewritten(root, collect)
    return found
