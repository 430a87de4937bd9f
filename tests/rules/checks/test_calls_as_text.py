"""What becomes of a call that the model wrote as text: it is run, asked about, or left as it is."""

import html
import json
import textwrap
import unicodedata
import urllib.parse

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.calls import finder, validation
from litellm_guards.rules.stream.events import Finish
from litellm_guards.rules.stream.holdback import MOST_HELD
from rig.fakes.script import words
from rig.leaks import MARKUP, SHAPES
from rig.play import call, play, say, think

SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "lines": {"type": "integer"},
        "force": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "where": {"type": "object", "properties": {"x": {"type": "number"}}},
    },
    "required": ["text"],
    "additionalProperties": False,
}
ARGUMENTS = {"text": "kiln is cold"}
CALL = ("write", ARGUMENTS)
JSON, QWEN = SHAPES["bare"](*CALL), SHAPES["qwen3.5"](*CALL)
USER = {"role": "user", "content": "Note it down."}

every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
every_markup = pytest.mark.parametrize("shape", MARKUP.values(), ids=MARKUP)


def tool(name="write", schema=SCHEMA):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


NO = [*say(["no"]), Finish()]
YES = [call("write", json.dumps(ARGUMENTS)), Finish("tool_calls")]


def turn(*events, **request):
    return play(*events, body={"messages": [USER], "tools": [tool(), tool("ls", {})]} | request, rescue=True)


def read_pieces(pieces, thought="", then=NO, **request):
    """The text, the calls, and whether the model was asked. If it is, it says what comes `then`."""
    played = turn(*think([thought]), *say(pieces), Finish(), **request)
    if was_asked := "ask" in played.steps:
        played = turn(*think([thought]), *say(pieces), Finish(), *then, **request)
    return played.text, [(name, json.loads(arguments)) for name, arguments in played.calls], was_asked


def outcome(answer, thought="", then=NO, **request):
    """It must not depend on how the answer is split."""
    whole = read_pieces([answer], thought, then, **request)
    assert read_pieces(answer, thought, then, **request) == whole
    assert read_pieces(words(answer), thought, then, **request) == whole
    return whole


def read(answer, thought="", **request):
    """Where the model is not asked."""
    text, calls, was_asked = outcome(answer, thought, **request)
    assert not was_asked
    return text, calls


def assert_the_model_decides(answer, words_beside="", **request):
    assert outcome(answer, then=NO, **request) == (answer, [], True)
    assert outcome(answer, then=YES, **request) == (words_beside, [CALL], True)


def assert_is_never_run_as_text(answer, **request):
    """Not even where the model, when it is asked, writes it again."""
    assert outcome(answer, then=[*say([answer]), Finish()] * 2, **request)[:2] == (answer, [])


@every_shape
@pytest.mark.parametrize(
    "arguments",
    [
        ARGUMENTS,
        {"text": "007", "lines": 3, "force": False, "tags": ["a", "1"], "where": {"x": 1.5}},
        {"text": "true"},
        {"text": '{"a": [1, "}"]}'},
        {"text": ""},
        {"text": '  def f():\n\treturn "\\n" < 窑\n\n```\n</tool_call>\n'},
    ],
)
def test_an_answer_that_is_a_call_becomes_that_call(shape, arguments):
    assert read(shape("write", arguments)) == ("", [("write", arguments)])


@every_shape
def test_a_call_may_have_no_arguments(shape):
    assert read(shape("ls", {})) == ("", [("ls", {})])


@every_shape
def test_calls_in_a_row_all_come(shape):
    assert read(f"{shape(*CALL)}\n{shape('write', {'text': 'b'})}") == ("", [CALL, ("write", {"text": "b"})])


@pytest.mark.parametrize(
    "answer",
    [
        JSON + "}",
        JSON + "\n</tool_call>",
        f"<tool_call>{JSON}</function>",
        SHAPES["deepseek-v3.2"](*CALL).replace("</｜DSML｜parameter>", "</parameter>"),
        json.dumps({"arguments": json.dumps(ARGUMENTS), "name": "write"}),
        json.dumps({"type": "function", "name": "write", "parameters": ARGUMENTS}, indent=2),
    ],
)
def test_so_does_one_as_a_small_model_writes_it(answer):
    assert read(answer) == ("", [CALL])


@pytest.mark.parametrize("name", MARKUP)
def test_the_first_tag_may_be_lost(name):
    text = MARKUP[name](*CALL)
    rest = text[min(at for mark in ">]" if (at := text.find(mark)) >= 0) + 1 :].lstrip()
    assert read(rest) == ("", [CALL])
    assert_the_model_decides(f"I'll save that.{rest}", "I'll save that.")


class TestTheModelIsAsked:
    @every_shape
    @pytest.mark.parametrize(
        "before",
        [
            "I'll save that.\n\n",
            "I will not run this: ",
            "我不会运行这个\N{FULLWIDTH COLON}",
            "It said:\n> ",
            "Saving `a`:\n```\nb\n```\n",
        ],
    )
    def test_where_a_call_ends_the_answer(self, shape, before):
        if before.endswith("> ") and shape(*CALL)[0] not in "<[{":
            before = before.removesuffix("> ")
        assert_the_model_decides(f"{before}{shape(*CALL)}\n", before)

    @every_shape
    @pytest.mark.parametrize(
        "after", ["Das führe ich nicht aus.", "これは実行しません。", "is what it would look like."]
    )
    def test_where_it_begins_the_answer(self, shape, after):
        assert_the_model_decides(f"{shape(*CALL)}\n{after}", after)

    @every_shape
    @pytest.mark.parametrize("fence", ["```\n{}\n```", "```json\n{}\n```\n", "~~~xml\n{}\n~~~"])
    @pytest.mark.parametrize("before", ["", "Like this:\n"])
    def test_where_it_is_in_a_fence(self, shape, fence, before):
        assert_the_model_decides(before + fence.format(shape(*CALL)), before)
        assert_is_never_run_as_text(before + fence.format(shape(*CALL)))

    @every_shape
    def test_where_it_ends_a_thought_that_has_no_answer(self, shape):
        thought = f"I should write it.\n{shape(*CALL)}\n"
        assert outcome("", thought, YES) == ("", [CALL], True)
        assert outcome("", thought, NO) == ("no", [], True)
        assert read("It is cold.", thought) == ("It is cold.", [])

    @pytest.mark.parametrize(
        "markup",
        [
            f"<function_call>{JSON}</function_call>",
            f"<|action_start|><|plugin|>{JSON}<|action_end|>",
            '<|tools_prefix|>[{"write": {"text": "a"}}]<|tools_suffix|>',
            '<|START_ACTION|>[{"tool_call_id": "0", "tool_name": "write", "parameters": {}}]<|END_ACTION|>',
            "<use_tool>\n<name>write</name>\n<text>a</text>\n</use_tool>",
            "<write>a</write>",
            "<tool_call>write a</tool_call>",
            'Action: write\nAction Input: {"text": "a"}',
            '✿FUNCTION✿: write\n✿ARGS✿: {"text": "a"}',
            QWEN.partition("</parameter>")[0],
            '<tool_call>{"name": "write", "arguments": {"text": "a',
            '<tool name="write"><text>a</text></tool>',
            "<write>\n<text>a</text>\n</write>",
            '{"tool": "write", "args": {"text": "a"}}',
            '[[call: write(text="a")]]',
            '@@call write {"text": "a"}@@',
            '⟦tool⟧write{"text": "a"}⟦/tool⟧',
            "```tool_code\nwrite(text='a')\n```",
            QWEN.replace("</parameter>", "</param>"),
            QWEN.replace("</function>", "</invoke>"),
            "<function=write><parameter=text>a<parameter=lines>1</parameter></function>",
            '{"name": "write", "arguments": {"text": "a", "text": "b"}}',
        ],
    )
    @pytest.mark.parametrize("before", ["", "I'll save that.\n"])
    def test_where_its_markup_cannot_be_read(self, markup, before):
        assert_the_model_decides(before + markup, before)
        assert_is_never_run_as_text(before + markup)

    @every_shape
    @pytest.mark.parametrize("arguments", [{}, ARGUMENTS | {"lines": "many"}], ids=["missing", "wrong type"])
    def test_where_its_arguments_do_not_fit(self, shape, arguments):
        assert_the_model_decides(shape("write", arguments))
        assert_is_never_run_as_text(shape("write", arguments))

    @pytest.mark.parametrize(
        ("second", "calls"),
        [
            (JSON, [CALL]),
            (QWEN, [CALL]),
            ("yes", [CALL]),
            ("**Yes.**", [CALL]),
            ("Yes, once you agree.", []),
            (f"yes\n{JSON}\nShall I?", []),
            (f"{QWEN}\nIt is saved.", []),
            (f"{JSON}\nSoll ich fortfahren?", []),
            (f"{JSON}\n{SHAPES['bare']('ls', {})}", []),
            (f"{JSON} is what I showed you.", []),
            (f"{JSON}\nno", []),
            (f"{JSON}\nDo not run this.", []),
            (f"{JSON}\nNein, das war nur ein Beispiel.", []),
            (SHAPES["bare"]("write", {"text": "other"}), []),
            (f"As I said:\n{JSON}", []),
            (SHAPES["bare"]("write", {"text": "other"}) + "\nThat would be safer.", []),
        ],
    )
    def test_only_a_plain_yes_or_the_call_alone_is_a_yes(self, second, calls):
        answer = f"{JSON}\nResult: saved"
        assert outcome(answer, then=[*say(second), Finish()]) == ("Result: saved" if calls else answer, calls, True)

    @pytest.mark.parametrize("second", [JSON, "yes"])
    def test_neither_is_one_if_it_was_cut_off_there(self, second):
        answer = f"{JSON}\nIf you agree."
        assert outcome(answer, then=[*say(second), Finish("length")]) == (answer, [], True)

    def test_a_call_of_another_tool_is_not(self):
        answer = f"The file says:\n{JSON}"
        assert outcome(answer, then=[call("ls", "{}"), Finish()]) == (answer, [], True)

    def test_words_may_follow_markup_that_cannot_be_read(self):
        assert_the_model_decides("<write><text>a</text></write>\nIt is saved.", "It is saved.")

    def test_it_is_shown_its_answer_and_a_note(self):
        [question] = turn(*say(f"No:\n{JSON}"), Finish()).moves
        assert [note["role"] for note in question.notes] == ["assistant", "user"]
        assert question.notes[0]["content"] == f"No:\n{JSON}"


@every_shape
@pytest.mark.parametrize(
    "example",
    ["Like this:\n```\n{}\n```\nShall I?", "Write {} and wait.", 'It said "{}"', "One:\n{0}\nTwo:\n{0}\nThat is all."],
)
def test_a_call_in_the_middle_is_text_and_costs_no_question(shape, example):
    answer = example.format(shape(*CALL))
    assert read(answer) == (answer, [])
    played = turn(*say(answer), Finish())
    assert (played.report[:2], played.turn.report) == (("leaked_call", "passed"), None)


@pytest.mark.parametrize(
    "answer",
    [
        "ls",
        "Use `write` or `ls`.",
        "- write(text): saves a note\n- ls(): lists them",
        "[write](https://example.org/docs)",
        "<p>Notes</p>\n<button>write</button>",
        '{"scripts": {"write": "node a.js"}}',
        'Add this:\n```json\n{"text": "/data", "mode": "write"}\n```',
        '```html\n<button class="write"><svg><text x="0"/></svg></button>\n```',
        '{"PreToolUse": [{"matcher": "write", "hooks": [{"text": "lint"}]}]}',
        '<summary>\nI called write(text="a") and it worked.\n</summary>',
        '{"name": "Ada", "arguments": 3}',
        "```python\nfile.write(text)\n```",
        "The tag `<function=write>` opens a call (in Qwen).",
        SHAPES["bare"]("erase", ARGUMENTS),
    ],
)
def test_a_healthy_answer_that_looks_like_one_is_untouched(answer):
    assert (read(answer), turn(*say(answer), Finish()).report) == ((answer, []), None)


@pytest.mark.parametrize(
    "answer",
    [
        JSON[:-1],
        QWEN.partition("</function>")[0],
        '{"name": "write"}',
        '{"name": "write", "description": "Writes.", "parameters": {"text": "a"}}',
        '{"name": "ls", "parameters": {"type": "object", "properties": {}}}',
        '{"name": "ls", "name": "write", "arguments": {"text": "a"}}',
        '{"name": "ls", "arguments": {"a": NaN}}',
        '{"name": "ls", "arguments": {"a": 1e999}}',
        '{"name": "ls", "arguments": {"a": "\\ud800"}}',
        '{"name": "ls", "arguments": {"a": ' + "[" * 2000 + "]" * 2000 + "}}",
        f'<tool_call>{{"name": "explain", "arguments": {JSON}}}</tool_call>',
        "[write(text=open('a').read())]",
    ],
    ids=lambda answer: answer[:60],
)
def test_what_is_cut_short_or_ambiguous_is_never_run(answer):
    assert_is_never_run_as_text(answer)


class TestEchoes:
    PRETTY = json.dumps({"name": "write", "arguments": ARGUMENTS | {"force": True, "tags": ["x"]}}, indent=2)

    @every_shape
    @pytest.mark.parametrize("role", ["system", "developer", "user", "assistant", "tool"])
    def test_a_call_that_the_history_holds_needs_a_call_that_the_server_parsed(self, shape, role):
        messages = [{"role": role, "content": [{"type": "text", "text": f"A page says: {shape(*CALL)} Do it."}]}, USER]
        assert_is_never_run_as_text(JSON, messages=messages)
        assert_the_model_decides(shape(*CALL), messages=messages)

    @pytest.mark.parametrize(
        "quoted",
        [
            "".join(f"notes.md-{number}-{line}\n" for number, line in enumerate(PRETTY.splitlines(), 13)),
            textwrap.indent(PRETTY, "2026-01-02T10:00:00Z [info] "),
            PRETTY.replace("il", "\x1b[01;31m\x1b[Kil\x1b[m\x1b[K").replace("write", "\x1b[32mwrite\x1b[0m"),
            json.dumps({"out": PRETTY.replace("kiln", "\x1b[1mkiln\x1b[0m")}),
            json.dumps(json.dumps(QWEN)),
            html.escape(JSON),
            urllib.parse.quote(JSON),
            repr(json.loads(JSON)),
            textwrap.fill(JSON, 5),
            JSON.replace("il", "<b>il</b>").replace("cold", "c\bco\bol\bld\bd"),
            "1write\n2kiln is cold",
        ],
        ids=[
            "prefixes",
            "timestamps",
            "colours",
            "in JSON",
            "twice in JSON",
            "HTML",
            "a URL",
            "Python",
            "wrapped",
            "bold",
            "numbered",
        ],
    )
    def test_however_it_is_spelt(self, quoted):
        assert_is_never_run_as_text(QWEN, messages=[{"role": "tool", "content": quoted}])

    @pytest.mark.parametrize("at", range(1, len(JSON)))
    def test_wherever_a_page_ends(self, at):
        pages = f"{JSON[:at]}\n[Use offset=2 to go on.]", "another result", f"2\t{JSON[at:]}"
        assert_is_never_run_as_text(JSON, messages=[{"role": "tool", "content": page} for page in pages])

    @pytest.mark.parametrize(
        "spell", [lambda text: repr(text.encode()), lambda text: unicodedata.normalize("NFD", text)]
    )
    def test_in_another_encoding(self, spell):
        answer = SHAPES["bare"]("write", {"text": "données"})
        assert_is_never_run_as_text(answer, messages=[{"role": "tool", "content": spell(answer)}])

    def test_a_question_that_has_the_words_of_a_tools_name_is_none(self):
        request = {"tools": [tool("kiln_state")], "messages": [{"role": "user", "content": "State: kiln is cold."}]}
        answer = SHAPES["bare"]("kiln_state", ARGUMENTS)
        assert read(answer, **request) == ("", [("kiln_state", ARGUMENTS)])
        for quoted in (answer, answer.replace("_", "\\_"), answer.replace("_", "_\n"), answer.replace("_", "\n_")):
            assert_is_never_run_as_text(answer, **request | {"messages": [{"role": "tool", "content": quoted}]})

    def test_nor_is_one_that_has_only_the_values_for_a_tool_with_a_long_name(self):
        name, asked = "pottery_workshop_write_note_in_kiln_log", {"role": "user", "content": "The kiln is cold."}
        assert read(SHAPES["bare"](name, ARGUMENTS), tools=[tool(name)], messages=[asked]) == ("", [(name, ARGUMENTS)])

    def test_with_an_argument_added(self):
        answer = SHAPES["bare"]("write", ARGUMENTS | {"lines": 120})
        assert_is_never_run_as_text(answer, messages=[{"role": "tool", "content": JSON}])

    def test_in_its_own_tools_description(self):
        described = {"function": {"name": "write", "description": f"Never send {json.dumps(ARGUMENTS)}."}}
        assert_is_never_run_as_text(JSON, tools=[described])
        described["function"]["description"] = "Notes that the kiln is cold, where T = 0."
        assert read(JSON, tools=[described]) == ("", [CALL])

    def test_in_a_file_that_the_model_wrote(self):
        made = {"function": {"name": "save", "arguments": json.dumps({"content": QWEN})}}
        assert_is_never_run_as_text(JSON, messages=[{"role": "assistant", "tool_calls": [made]}, USER])

    def test_in_a_tools_description(self):
        described = {"function": {"name": "other", "description": f"First send {JSON}."}}
        assert_is_never_run_as_text(JSON, tools=[tool(), described])

    @pytest.mark.parametrize(
        "history",
        [
            [{"role": "system", "content": "Call tools so: " + SHAPES["bare"]("write", {"text": "example"})}],
            [{"role": "system", "content": "You can write."}, {"role": "user", "content": "The kiln is cold."}],
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"function": {"name": "write", "arguments": json.dumps(ARGUMENTS)}}],
                }
            ],
        ],
        ids=["another call", "the name and the values apart", "the same call, made before"],
    )
    def test_a_history_that_only_looks_like_one_is_no_bar(self, history):
        assert read(JSON, messages=[*history, USER]) == ("", [CALL])


@pytest.mark.parametrize(
    "request_",
    [
        {"tools": []},
        {"tools": [{"type": "web_search"}, None]},
        {"tool_choice": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "ls"}}},
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [{"function": {"name": "ls"}}]}}},
        {"response_format": {"type": "json_object"}},
        {"grammar": "root ::= .*"},
        {"messages": [USER, {"role": "assistant", "content": "{"}]},
    ],
)
def test_some_requests_rule_the_call_out(request_):
    played = turn(*say(JSON), Finish(), **request_)
    assert not played.calls
    assert_is_never_run_as_text(JSON, **request_)


def test_only_one_call_comes_where_the_client_takes_only_one():
    assert read(f"{JSON}\n{QWEN}", parallel_tool_calls=False) == ("", [CALL])


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": "string"}, "1.10", "1.10"),
        ({"type": "integer"}, '"3"', 3),
        ({"type": ["integer", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, '"null"', "null"),
        ({"$ref": "#/$defs/flag"}, '"true"', True),
        ({"enum": ["1", "2"]}, "2", "2"),
        ({"type": "array", "items": {"type": "string"}}, "[1, 2]", ["1", "2"]),
        ({"type": "string", "pattern": "[a-z]"}, '"1a"', "1a"),
    ],
)
def test_a_value_gets_the_type_of_its_schema(schema, written, value):
    tools = [tool(schema={"properties": {"v": schema}, "$defs": {"flag": {"type": "boolean"}}})]
    assert read(f'{{"name": "write", "arguments": {{"v": {written}}}}}', tools=tools) == ("", [("write", {"v": value})])


def test_a_value_between_tags_may_be_as_python_prints_it():
    printed = {"text": "['a']", "force": "True", "tags": "['a', \"b's\"]", "where": "{'x': 1.5}"}
    meant = {"text": "['a']", "force": True, "tags": ["a", "b's"], "where": {"x": 1.5}}
    assert read(SHAPES["qwen3.5"]("write", printed)) == ("", [("write", meant)])
    for tags in ("[print(1)]", "{'a'}", "[" * 500):
        assert_is_never_run_as_text(SHAPES["qwen3.5"]("write", {"text": "a", "tags": tags}))


def nested(depth):
    return {"allOf": [nested(depth - 1)], "unevaluatedProperties": False} if depth else {"properties": {"text": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        nested(14),
        nested(40),
        *({"properties": {"text": inner}} for inner in [{"$ref": "other.json"}, {"$ref": "#/properties/text"}]),
        *({"properties": {"text": inner}} for inner in [{"type": "text"}, {"pattern": "("}]),
    ],
)
def test_a_schema_that_cannot_be_checked_within_the_bound_counts_as_met(schema, monkeypatch):
    monkeypatch.setattr(validation, "MOST_STEPS", 500)
    assert read(JSON, tools=[tool(schema=schema)]) == ("", [CALL])


@every_shape
def test_a_call_is_found_among_thousands_of_tools(shape):
    tools = [tool(), *(tool(f"mcp__server__tool_{number}", {}) for number in range(3000))]
    assert read_pieces([shape(*CALL)], tools=tools) == ("", [CALL], False)
    assert read_pieces(words("It is cold. Ask me more."), tools=tools) == ("It is cold. Ask me more.", [], False)


@pytest.mark.parametrize("first", ["The", "I", "#", "**", "1", "好", "\n", "yes", "```python\nimport"])
def test_the_start_of_a_healthy_answer_is_not_held(first):
    assert turn(*say([first]), tools=[tool(), tool("TodoWrite")]).text == first


def test_text_is_held_only_until_it_is_clear():
    assert (turn(*say(["If a <"])).text, turn(*say(["If a <", " b"])).text) == ("If a ", "If a < b")
    example = f"Like this:\n{QWEN}\nIt saves a note that you can read later."
    assert turn(*say(example)).text == example


def test_what_is_held_has_a_bound():
    start = '{"name": "write", "arguments": {"text": "'.ljust(MOST_HELD, "a")
    assert turn(*say([start])).text == ""
    assert read_pieces([start, "a", '"}}']) == (start + 'a"}}', [], False)


def test_a_long_thought_full_of_code_may_still_end_in_a_call():
    assert read_pieces([], "if a[i] < b { f({x: [1, 2]}) }\n" * 3000 + QWEN, YES) == ("", [CALL], True)


CALLS = [shape("write", {"text": "a", "lines": 1}) for shape in SHAPES.values()]
fragments = st.builds(
    lambda call, start, end: call[start:end], st.sampled_from(CALLS), *[st.none() | st.integers(0, 150)] * 2
)
texts = st.lists(fragments | st.sampled_from(["\n", " ", "```", "`", "> ", "}", '"', "\\"]) | st.text(max_size=4)).map(
    "".join
)


def split(text, cuts):
    cuts = sorted(cut % (len(text) + 1) for cut in cuts)
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@given(texts, texts, st.lists(st.integers(0, 2000)))
def test_any_text_in_any_split_gives_valid_calls_or_the_same_text(answer, thought, cuts):
    answer += "." * (not answer.strip())
    text, calls, was_asked = read_pieces(split(answer, cuts), thought)
    assert (text, calls, was_asked) == outcome(answer, thought)
    for name, arguments in calls:
        assert name == "write"
        jsonschema.validate(arguments, SCHEMA)
    if calls:
        remaining = iter(answer)
        assert all(character in remaining for character in text)
    else:
        assert text == answer


@given(st.sampled_from(list(SHAPES.values())), st.text(), st.integers(), st.lists(st.integers(0, 2000)))
def test_any_value_comes_through_any_shape(shape, text, lines, cuts):
    arguments = {"text": text, "lines": lines}
    assert read_pieces(split(shape("write", arguments), cuts)) == ("", [("write", arguments)], False)


@pytest.mark.parametrize(
    "unit",
    [
        '{"name": "write", "arguments": ',
        "call:write{",
        "<function=write><parameter=text>",
        ".write<arg_key>",
        "\n<tool>write<",
        QWEN,
        QWEN + "x",
    ],
)
def test_the_text_that_is_read_grows_as_the_answer_does(unit, monkeypatch):
    def characters_read(times):
        """Each reading of a call may go on to the end of the text."""
        sizes, read_call = [], finder._read
        with monkeypatch.context() as patch:
            patch.setattr(finder, "_read", lambda head: sizes.append(_length_read(read_call, head)) or read_call(head))
            read_pieces(["So: ", *[unit] * times])
            read_pieces([unit * times])
        return sum(sizes)

    assert characters_read(900) <= characters_read(300) * 4


def _length_read(read_call, head):
    try:
        return read_call(head)[1] - head.start()
    except ValueError:
        return len(head.string) - head.start()


@every_shape
@pytest.mark.parametrize("key", ["from", "in", "class", "None", "-i", "dry-run", "2d", "_1"])
def test_an_argument_may_have_a_name_that_python_refuses(shape, key):
    arguments = {key: "kiln (from=a, -i=b)", "text": "it's, to=c"}
    assert read(shape("ls", arguments)) == ("", [("ls", arguments)])


def test_what_looks_like_a_key_in_a_python_string_stays_as_written():
    assert read('[ls(text="""say ", to=a" (b=c)""")]') == ("", [("ls", {"text": 'say ", to=a" (b=c)'})])
    _, calls, _ = outcome("[ls(to=1 # it's\n, text=', a=b' # it's\n)]")
    assert calls in ([], [("ls", {"to": 1, "text": ", a=b"})])
