"""A call that the declared tools rule out is repaired, or sent back to the model."""

import json

import pytest

from litellm_guards.rules.stream.events import Broken, Finish
from rig.leaks import SHAPES
from rig.play import call, play, say

TEXT = {"type": "string"}
EDITS = {"type": "array", "items": {"type": "object", "properties": {"old": TEXT, "new": TEXT}}}
SCHEMAS = {
    "edit": {"type": "object", "properties": {"path": TEXT, "edits": EDITS}, "required": ["path", "edits"]},
    "read": {
        "type": "object",
        "properties": {
            "path": TEXT,
            "limit": {"type": "integer"},
            "price": {"type": "number", "multipleOf": 0.01},
            "raw": {"type": "boolean"},
            "tags": {"type": "array", "items": TEXT},
            "since": {"type": ["string", "null"]},
        },
        "required": ["path"],
    },
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
PATH, CHANGE = {"path": "a.py"}, {"old": "x", "new": "y"}
GOOD = ("read", PATH)


def parsed(*calls):
    made = (call(name, json.dumps(arguments), at, f"id{at}") for at, (name, arguments) in enumerate(calls))
    return [*made, Finish("tool_calls")]


def written(*calls):
    return [*say([SHAPES["hermes"](*each) for each in calls]), Finish()]


def turn(*events, **body):
    played = play(*events, body={"tools": TOOLS} | body, rescue=True)
    played.made = [(name, json.loads(arguments)) for name, arguments in played.calls if arguments.endswith("}")]
    return played


either_way = pytest.mark.parametrize("way", [parsed, written])


@either_way
@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (("edit", PATH | {"edits": json.dumps([CHANGE])}), ("edit", PATH | {"edits": [CHANGE]})),
        (("edit", PATH | {"edits": CHANGE}), ("edit", PATH | {"edits": [CHANGE]})),
        (("read", PATH | {"limit": "20", "raw": "true"}), ("read", PATH | {"limit": 20, "raw": True})),
        (("read", PATH | {"limit": None, "since": None}), ("read", PATH | {"since": None})),
        (("read", PATH | {"tags": "a"}), ("read", PATH | {"tags": ["a"]})),
        (("read", {"properties": PATH}), GOOD),
        (("read", json.dumps(PATH)), GOOD),
        (("Read", PATH), GOOD),
        (("functions.read", PATH), GOOD),
    ],
    ids=str,
)
def test_one_with_a_single_reading_is_repaired_with_no_second_request(way, wrong, right):
    played = turn(*way(wrong))
    assert (played.made, played.steps, played.report[1]) == ([right], ["tool_calls"], "answered")


def test_a_repaired_name_leaves_the_arguments_as_they_came():
    played = turn(call("read<|channel|>commentary", '{ "path":"a" }'), Finish("tool_calls"))
    assert played.calls == [("read", '{ "path":"a" }')]


@either_way
@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (("read", {}), "'path' is a required property"),
        (("read", {"path": None}), "path: None is not of type 'string'"),
        (("edit", PATH | {"edits": '[{"old": "x'}), "is not of type 'array'"),
        (("read", PATH | {"tags": '["a", "b'}), "is not of type 'array'"),
        (("read", PATH | {"tags": "a, b"}), "is not of type 'array'"),
        (("read", PATH | {"limit": "20 lines"}), "limit: '20 lines' is not of type 'integer'"),
        (("apply_patch", PATH), "which are edit, read"),
    ],
    ids=str,
)
def test_the_model_is_told_what_is_wrong_with_any_other(way, wrong, error):
    played = turn(*way(wrong), *way(GOOD))
    assert (played.text, played.made, played.steps) == ("", [GOOD], ["ask", "tool_calls"])
    assert error in played.moves[0].notes[-1]["content"]


def test_arguments_that_are_no_json_are_quoted_and_kept_out_of_the_history():
    made, result = turn(call("read", '{"path": "a', id="c1"), Finish("tool_calls")).moves[0].notes
    assert (made["tool_calls"][0]["function"]["arguments"], result["tool_call_id"]) == ("{}", "c1")
    assert "not valid JSON" in result["content"]
    assert result["content"].endswith('{"path": "a')


def test_it_gets_two_tries_and_then_goes_on_as_it_came():
    wrong = [("read", {"n": number}) for number in range(3)]
    assert turn(*parsed(wrong[0]), *parsed(wrong[1]), *parsed(GOOD)).made == [GOOD]
    played = turn(*parsed(wrong[0]), *parsed(wrong[1]), *parsed(wrong[2]))
    assert (played.made, played.steps) == (wrong[:1], ["ask", "ask", "tool_calls"])
    assert played.report[:2] == ("invalid_call", "passed")


def test_so_it_does_where_the_model_answers_in_words():
    played = turn(*say("Reading."), *parsed(("read", {})), *say("Sorry."), Finish())
    assert (played.text, played.made, played.report[1]) == ("Reading.", [("read", {})], "passed")


FIRST = [("read", {"path": "first", "limit": "20"}), ("edit", PATH), ("read", {"path": "last"})]
FIXED = ("edit", PATH | {"edits": [CHANGE]})


@either_way
@pytest.mark.parametrize("retry", [[FIRST[2], FIXED, GOOD], [FIXED], [GOOD]], ids=["all", "one", "another"])
def test_the_retrys_calls_replace_them_all(way, retry):
    played = turn(*way(*FIRST), *way(*retry))
    assert played.made == retry
    assert [note["role"] for note in played.moves[0].notes] == ["assistant", "tool", "tool", "tool"]


@pytest.mark.parametrize("ending", [Finish("length"), Finish("abort"), Broken(OSError())], ids=str)
def test_a_retry_that_does_not_end_by_itself_leaves_the_first_calls_as_they_came(ending):
    played = turn(*parsed(*FIRST), *parsed(FIXED, GOOD)[:-1], ending)
    assert (played.made, played.steps) == (FIRST, ["ask", "tool_calls"])


@pytest.mark.parametrize("arguments", ['{ "path" :\n"a.py" ,"extra": [1.10, null]  }', '{"path": "20", "since": null}'])
def test_a_valid_call_is_the_same_to_the_byte(arguments):
    played = turn(call("read", arguments), call("read", arguments, 1), Finish("tool_calls"))
    assert (played.calls, played.report) == ([("read", arguments)] * 2, None)


@pytest.mark.parametrize(
    ("tools", "made"),
    [
        ([{"function": {"name": "now"}}], call("now", "")),
        ([*TOOLS, {"type": "custom", "custom": {"name": "patch"}}], call("patch", "*** Begin")),
        ([*TOOLS, {"type": "web_search"}], call("web_search", "{}")),
        (TOOLS, call("read", '{"path": "a", "path": "b"}')),
    ],
    ids=["no arguments", "a freeform tool", "a tool of another kind", "a key twice"],
)
def test_so_is_one_that_nothing_rules_out(tools, made):
    played = turn(made, Finish("tool_calls"), tools=tools)
    assert (played.steps, played.report) == (["tool_calls"], None)


def test_a_name_that_two_tools_share_but_for_case_is_not_guessed():
    tools = [{"function": {"name": name}} for name in ("read", "Read")]
    assert turn(call("READ", "{}"), Finish("tool_calls"), tools=tools).steps == ["ask"]


def with_value(schema, written, **root):
    parameters = {"properties": {"v": schema, "n": {"type": "integer"}}} | root
    tools = [{"function": {"name": "set", "parameters": parameters}}]
    return turn(call("set", written), Finish("tool_calls"), tools=tools)


FINE = [
    ({"type": "string", "nullable": True}, "null"),
    ({"$ref": "#/properties/n", "nullable": True}, "null"),
    ({"type": ["string", "null"], "enum": ["a"]}, "null"),
    ({"anyOf": [{"type": "string", "nullable": True}, {"type": "integer"}]}, "null"),
    ({"type": "number", "maximum": 9, "exclusiveMaximum": True}, "5"),
    ({"type": "number", "multipleOf": 2, "minimum": 9}, "1.10"),
    ({"type": "integer"}, "5.0"),
    ({"type": "number"}, "0.12345678901234567890"),
    ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "5"),
    ({"anyOf": [{"type": "string"}, {}]}, "5"),
    ({"type": "string", "pattern": "^(a+)+$", "format": "date"}, '"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab"'),
    ({"patternProperties": {"^x": {}}, "additionalProperties": False}, '{"x1": 1}'),
    ({"type": "dict", "required": True}, '{"a": 1e2}'),
    ({"type": "array", "uniqueItems": True, "maxItems": 1}, "[1, 1]"),
]


@pytest.mark.parametrize(("schema", "value"), FINE, ids=str)
def test_a_value_that_some_reader_would_take_stays_even_beside_a_repair(schema, value):
    played = with_value(schema, f'{{"v":{value}}}')
    assert (played.calls, played.report) == ([("set", f'{{"v":{value}}}')], None)
    assert with_value(schema, f'{{"v": {value}, "n": "2"}}').calls == [("set", f'{{"v": {value}, "n": 2}}')]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "array", "items": TEXT}, '"git status --short"'),
        ({"enum": ["a", "b"]}, '"c"'),
        ({"type": "integer"}, "true"),
        ({"type": "integer"}, '"1.5"'),
        ({"type": "object", "additionalProperties": False}, '{"a": 1}'),
        ({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "{}"),
        ({"allOf": [{"$ref": "#/properties/n"}]}, '"many"'),
    ],
    ids=str,
)
def test_one_that_every_reader_would_refuse_is_sent_back(schema, value):
    assert with_value(schema, f'{{"v": {value}}}').steps == ["ask"]


def test_a_value_in_the_one_branch_that_can_be_meant_is_repaired():
    optional_list = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
    assert with_value(optional_list, '{"v": "[\\"1\\"]"}').calls == [("set", '{"v": [1]}')]


def test_a_schema_that_branches_without_end_counts_as_met():
    levels = {f"l{at}": {"anyOf": [{"$ref": f"#/$defs/l{at + 1}"}] * 2} for at in range(60)} | {"l60": TEXT}
    played = with_value({"$ref": "#/$defs/l0"}, '{"v": {}}', **{"$defs": levels})
    assert (played.steps, played.report) == (["tool_calls"], None)


def test_a_line_break_in_a_string_is_escaped_and_one_between_values_stays():
    assert turn(call("read", '{"path": "a\n\tb"}'), Finish("tool_calls")).calls == [("read", '{"path": "a\\n\\tb"}')]
    assert turn(call("read", '{\n"path": "a"}'), Finish("tool_calls")).calls == [("read", '{\n"path": "a"}')]
