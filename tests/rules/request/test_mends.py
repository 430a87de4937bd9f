"""tests/e2e/test_mends.py has the same refusals from the real server and templates."""

import base64
import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from litellm_guards.rules.request.mends import mends_for
from litellm_guards.rules.request.mends.messages import AFTER_RESULTS, GO_ON, NO_ANSWER, OPENING
from litellm_guards.rules.request.mends.parts import LEFT_OUT
from litellm_guards.rules.request.mends.results import RESULT

LATE_SYSTEM = "Error: Jinja Exception: System message must be at the beginning."
ALTERNATE = "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."
IDS = "Tool call IDs should be alphanumeric strings with length 9!"
UNANCHORED = "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"
NO_USER = "No user query found in messages."
NO_CALL = "Message has tool role, but there was no previous assistant message with a tool call!"
OUT_OF_TURN = "Unexpected role 'tool' after role 'user'"
WRAPPED = "u <tool_response>1</tool_response>"
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}


def mend_for(body, error_text):
    """The one that is tried first."""
    mends = mends_for(body, error_text)
    return mends[0] if mends else None


def history(*lines):
    """A line is a role's initial and the text. `c` is a call and `t` a result, with their id."""

    def message(initial, text):
        if initial == "c":
            return {"role": "assistant", "tool_calls": [{"id": text, "function": {"name": "ls", "arguments": "{}"}}]}
        if initial == "t":
            return {"role": "tool", "tool_call_id": text, "content": "ok"}
        return {"role": ROLES[initial], "content": text}

    return {"messages": [message(line[0], line[2:]) for line in lines]}


def with_tools(**schemas):
    functions = ({"name": name, "parameters": {"properties": {"v": schema}}} for name, schema in schemas.items())
    return history("u hi") | {"tools": [{"type": "function", "function": function} for function in functions]}


def mended(body, refusal):
    before = copy.deepcopy(body)
    mend = mend_for(body, refusal)
    assert {mend} == {mend_for(body, json.dumps({"error": {"code": 400, "message": refusal}}))}
    after = mend.apply(body)
    assert body == before
    assert mend.apply(after) is after
    assert re.fullmatch("[a-z_]+", mend.name)
    return after


@pytest.mark.parametrize(
    ("refusal", "sent", "passes"),
    [
        (LATE_SYSTEM, ["s 1", "d 2", "u 3", "a 4", "d 5", "u 6"], ["s 1\n\n2", "u 3", "a 4", "u 5", "u 6"]),
        (LATE_SYSTEM, ["u 1", "s 2"], ["u 1", "u 2"]),
        ("Only user, assistant and tool roles are supported, got system.", ["s 1", "s 2", "u 3"], ["s 1\n\n2", "u 3"]),
        ("Unexpected role 'system' after role 'user'", ["u 1", "s 2"], ["u 1", "u 2"]),
        ("Unexpected message role.", ["d 1", "u 2"], ["s 1", "u 2"]),
        ("System role not supported", ["s 1", "u 2", "a 3", "u 4"], ["u 1\n\n2", "a 3", "u 4"]),
        (ALTERNATE, ["s 0", "u 1", "u 2", "a 3", "a 4", "u 5"], ["s 0", "u 1\n\n2", "a 3\n\n4", "u 5"]),
        (ALTERNATE, ["u 1", "c x", "t x", "u 2"], ["u 1", "c x", "t x", f"a {AFTER_RESULTS}", "u 2"]),
        (ALTERNATE, ["s 1", "a 2", "u 3"], ["s 1", f"u {OPENING}", "a 2", "u 3"]),
        ("Assistant message must have a string or a list", ["u 1", "a ", "u 2"], ["u 1", f"a {NO_ANSWER}", "u 2"]),
        (NO_USER, ["s 1", "c x", "t x"], ["s 1", f"u {GO_ON}", "c x", "t x"]),
        (NO_USER, [WRAPPED], [f"u {GO_ON}", WRAPPED]),
        (NO_CALL, ["t x", "c y", "t y", "a 1", "t z"], [f"u {RESULT}\nok", "c y", "t y", "a 1", f"u {RESULT}\nok"]),
        (OUT_OF_TURN, ["u 1", "t x", "t y", "a 2", "t z"], ["u 1", *[f"u {RESULT}\nok"] * 2, "a 2", "t z"]),
        (
            "Cannot have 2 or more assistant messages at the end",
            ["a 1", "a 2", "u 3", "a 4", "a 5"],
            ["a 1", "a 2", "u 3", "a 4\n\n5"],
        ),
    ],
)
def test_a_history_gets_the_least_change(refusal, sent, passes):
    assert mended(history(*sent), refusal) == history(*passes)


def test_joining_keeps_images_thoughts_and_calls():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    user, _, said, call = history("u 1", "u ", "a 2", "c x")["messages"]
    body = {"messages": [user, {"role": "user", "content": [image]}, said | {"reasoning_content": "hm"}, call]}
    assert mended(body, ALTERNATE)["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "1"}, image]},
        call | {"content": "2", "reasoning_content": "hm"},
    ]


@pytest.mark.parametrize("refusal", [IDS, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."])
def test_ids_are_mapped_in_calls_and_results_alike(refusal):
    ids = ["call_1", "call_2", "a1B2c3D4e", "call_1234"]
    messages = mended(history("u 1", *(f"{kind} {each}" for each in ids for kind in "ct")), refusal)["messages"]
    new = [message["tool_calls"][0]["id"] for message in messages[1::2]]
    assert new == [message["tool_call_id"] for message in messages[2::2]]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in new)
    assert (len(set(new)), new[2]) == (4, "a1B2c3D4e")


def test_each_of_several_calls_is_followed_by_its_own_result():
    user, x, y, *results = history("u 1", "c x", "c y", "t y", "t z", "t x")["messages"]
    both = x | {"content": "Both.", "tool_calls": x["tool_calls"] + y["tool_calls"]}
    after = mended({"messages": [user, both, *results]}, "This model only supports single tool-calls at once!")
    assert after["messages"] == [user, x | {"content": "Both."}, results[2], y | {"content": ""}, *results[:2]]


@pytest.mark.parametrize(
    ("sent", "passes"),
    [
        (["[1]", '"ls"', '{ "a":1 }', "null"], ['{"arguments": [1]}', '{"arguments": "ls"}', '{ "a":1 }', "null"]),
        ([json.dumps('{"a":1}')], ['{"a":1}']),
        (["null", "[]"], ["{}", '{"arguments": []}']),
    ],
)
def test_arguments_become_an_object(sent, passes):
    def body(texts):
        return {"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": t}} for t in texts]}]}

    assert mended(body(sent), "Can only get item pairs from a mapping.") == body(passes)
    assert mended(body(sent), "Value looks like object, but can't find closing '}' symbol") == body(passes)


def test_a_quoted_token_is_spaced_only_where_it_is_refused():
    quoted = "<|channel|>final<|message|>"
    refusal = "a message containing <|channel|> tags in the content field."
    after = mended(history(f"u {quoted}", f"a {quoted} <|channel|>"), refusal)
    assert after == history(f"u {quoted}", "a < |channel| >final< |message| > <|channel|>")
    after = mended(with_parts(text("a <image>")), "Text block contains image placeholder <image>. Images should be")
    assert after == with_parts(text("a < image >"))


def text(words):
    return {"type": "text", "text": words}


def image(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(data).decode()}"}}


def with_parts(*parts, role="tool"):
    return {"messages": [{"role": role, "content": list(parts)}]}


PNG = image(b"\x89PNG..IEND")
TORN = image(b"\x89PNG..")
WEBP = image(b"RIFF....WEBP")
NO_IMAGE = text(LEFT_OUT.format("An image"))


@pytest.mark.parametrize(
    "refusal",
    [
        "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
        "Qwen/Qwen3-8B is not a multimodal model",
        "At most 0 image(s) may be provided in one prompt.",
        "Model only supports text input; received unsupported content type 'image_url'.",
        "this model does not support image input",
        "this model is missing data required for image input",
        "Multimodal data provided, but model does not support multimodal requests.",
        "Model does not support images. Please use a model that does.",
        "Only text chunks are supported in tool message contents.",
        "Unsupported content part type: image",
    ],
)
def test_a_note_stands_for_an_image_that_the_model_cannot_see(refusal):
    assert mended(with_parts(text("1"), PNG, text("2")), refusal) == with_parts(text("1"), NO_IMAGE, text("2"))


@pytest.mark.parametrize(
    ("refusal", "sent", "passes"),
    [
        ("At most 1 image(s) may be provided in one prompt.", [PNG, WEBP], [PNG, NO_IMAGE]),
        ("At most 1 image(s) may be provided in one prompt.", [PNG, PNG], [PNG, NO_IMAGE]),
        ("cannot identify image file", [PNG, TORN, WEBP], [PNG, NO_IMAGE, WEBP]),
        ("Failed to load image or audio file", [PNG, WEBP], [PNG, NO_IMAGE]),
        ("unsupported content[].type", [PNG, {"type": "thinking", "thinking": "hm"}], [PNG, text("hm")]),
        ("Unknown part type: file", [PNG, {"type": "file"}], [PNG, text(LEFT_OUT.format("A file"))]),
    ],
)
def test_only_the_parts_that_are_refused_go(refusal, sent, passes):
    assert mended(with_parts(*sent), refusal) == with_parts(*passes)
    fine = with_parts(text("1"), PNG)
    assert mend_for(with_parts(*sent), refusal).apply(fine) is fine


def test_an_image_stays_in_a_role_that_may_have_one():
    mend = mend_for(with_parts(PNG, role="system"), "System message cannot contain images.")
    body = with_parts(PNG, role="user")
    assert mend.apply(body) is body


def test_no_image_goes_where_none_looks_broken():
    assert mend_for(with_parts(PNG, image(b"\xff\xd8..")), "Failed to load image or audio file") is None


HISTORY_MENDS = [
    mend_for(history(*lines), refusal)
    for refusal, lines in [
        (LATE_SYSTEM, ["u 1", "s 2"]),
        ("System role not supported", ["s 1", "u 2"]),
        (ALTERNATE, ["u 1", "u 2"]),
        (ALTERNATE, ["u 1", "c x", "t x", "u 2"]),
        (ALTERNATE, ["a 1", "u 2"]),
        (IDS, ["c x"]),
        (NO_USER, ["a 1"]),
        (NO_CALL, ["t x"]),
        (OUT_OF_TURN, ["t x"]),
    ]
]
lines = st.lists(st.sampled_from(["s §", "d §", "u §", "a §", "c x", "t x"]), max_size=8)


@given(st.sampled_from(HISTORY_MENDS), lines, lines)
def test_the_next_turn_starts_as_this_one_did_and_no_text_is_lost(mend, earlier, later):
    first = mend.apply(history(*earlier, "u §"))["messages"]
    second = mend.apply(history(*earlier, "u §", "a §", *later))["messages"]
    assert second[: len(first)] == first
    assert str(second).count("§") == str([earlier, later]).count("§") + 2


@pytest.mark.parametrize("mend", HISTORY_MENDS, ids=lambda mend: mend.name)
def test_a_remembered_mend_leaves_another_shape_of_history_alone(mend):
    body = history("u 1", "c a1B2c3D4e", "t a1B2c3D4e", "t a1B2c3D4f", "a 2", "u 3")
    assert mend.apply(body) is body


@pytest.mark.parametrize(
    ("refusal", "sent", "passes"),
    [
        ("Unsupported reasoning_effort: 'xhigh'. Supported values: high, medium, low.", "xhigh", "high"),
        ("Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.", "high", "medium"),
        ("reasoning_effort error : medium, should be no_think/low/high", "medium", "low"),
        ("reasoning_effort error : none, should be no_think/low/high", "none", "no_think"),
        ("reasoning_effort: Input should be 'low', 'medium' or 'high'", "max", "high"),
        ("Unsupported reasoning_effort: 'minimal'. Supported values: high, medium, low.", "minimal", "none"),
        ("in ['max', 'xhigh'] ^\nError: Jinja Exception: Unknown reasoning_effort: high", "high", "medium"),
    ],
)
def test_an_effort_goes_down_to_the_nearest_wherever_it_is_given(refusal, sent, passes):
    def bodies(effort):
        kwargs = {"chat_template_kwargs": {"reasoning_effort": effort, "enable_thinking": True}}
        return [
            history("u 1") | part for part in ({"reasoning_effort": effort}, kwargs, {"reasoning": {"effort": effort}})
        ]

    assert [mended(body, refusal) for body in bodies(sent)] == bodies(passes)
    assert all(mend_for(bodies(sent)[0], refusal).apply(body) is body for body in bodies("low"))


@pytest.mark.parametrize("effort", ["none", "hihg", 0.5, ["low"]])
def test_an_effort_with_none_below_it_is_not_raised(effort):
    refusal = f"Unsupported reasoning_effort: '{effort}'. Supported values: high, medium, low."
    assert mend_for(history("u 1") | {"reasoning_effort": effort}, refusal) is None


@pytest.mark.parametrize(
    ("refusal", "keyword", "refused", "fine"),
    [
        (UNANCHORED, "pattern", "[a-z]", "^[a-z]$"),
        ("Invalid pattern ^*a$: nothing to repeat", "pattern", "^*a$", "^a*$"),
        ("Unbalanced parentheses", "pattern", "^(a$", r"^(a[(]\(){2}$"),
        ("Failed to initialize samplers: failed to parse grammar", "pattern", r"^\d+$", r"^[0-9]\.$"),
        ("Failed to initialize samplers: failed to parse grammar", "maxLength", 10000, 100),
        ('Unrecognized schema: {"type":"dict"}', "type", "dict", ["string", "null"]),
        ("JSON schema error at #/properties/v: unrecognized type float", "type", "float", "number"),
        ("Error resolving ref #/$defs/no: $defs not in {}", "$ref", "#/$defs/no", "#/properties"),
        ("JSON schema error at #/properties/v: maxItems must be a non-negative integer", "maxItems", "3", 3),
        ("[json.exception.type_error.302] type must be number, but is boolean", "exclusiveMinimum", True, 0.5),
        ("JSON schema error at #/properties/v: enum must be a non-empty array", "enum", [], ["a"]),
        ("JSON schema error at #/properties/v/anyOf: must not be empty", "anyOf", [], [{}]),
        ("JSON schema error at #/properties/v: properties must be an object", "properties", [], {}),
        ("JSON schema error at #/properties/v: format must be a string", "format", None, "uri"),
    ],
)
def test_a_schema_loses_the_one_keyword(refusal, keyword, refused, fine):
    def body(extra):
        nested = {"anyOf": [{"items": {"title": "t"} | extra}]}
        data = {"default": {keyword: refused}, "properties": {keyword: {"type": "string"}}}
        return with_tools(a={"title": "t"} | extra, b=nested, c={keyword: fine}, d=data)

    assert mended(body({keyword: refused}), refusal) == body({})


def test_a_schema_that_is_no_object_takes_any_value():
    assert mended(with_tools(a=True), "Unrecognized schema: true") == with_tools(a={"description": "Any value."})


def test_a_remembered_mend_touches_only_the_schema_that_was_refused():
    mend = mend_for(with_tools(a={"pattern": "x"}), UNANCHORED)
    for body in (with_tools(a={"pattern": "^x$"}), with_tools(b={"pattern": "x"}), history("u 1")):
        assert mend.apply(body) is body


def test_a_response_format_is_never_mended():
    response_format = {"type": "json_schema", "json_schema": {"schema": {"pattern": "x"}}}
    assert mend_for(with_tools(a={}) | {"response_format": response_format}, UNANCHORED) is None


def test_stream_options_are_left_out_or_only_the_one_that_is_named():
    body = history("u 1") | {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    assert mended(body, "Unrecognized request argument supplied: stream_options") == history("u 1")
    assert mended(body, "{'loc': ('body', 'stream_options'), 'msg': 'Extra inputs'}") == history("u 1")
    after = mended(body, "Unknown parameter: 'stream_options.continuous_usage_stats'.")
    assert after["stream_options"] == {"include_usage": True}


EVERYTHING = with_tools(a={"pattern": "x"}) | history("u 1", "s 2", "u 3", "c x", "t x")
EVERYTHING |= {"reasoning_effort": "high", "stream_options": {"include_usage": True}}


@pytest.mark.parametrize(
    "refusal",
    [
        "",
        "null",
        "<html>502 Bad Gateway</html>",
        "the request exceeds the available context size",
        "Failed to parse input at pos 9: stream_options, reasoning_effort, roles must alternate",
        f"1 validation error: {{'loc': ('body', 'seed'), 'input': {EVERYTHING}}}",
        json.dumps({"detail": [{"msg": "Field required", "input": {"messages": [LATE_SYSTEM]}}]}),
    ],
)
def test_another_refusal_gets_no_mend(refusal):
    assert mend_for(EVERYTHING, refusal) is None


@pytest.mark.parametrize("refusal", [LATE_SYSTEM, ALTERNATE, IDS, UNANCHORED, "stream_options", "reasoning_effort"])
def test_a_known_refusal_of_a_request_without_that_fault_gets_none(refusal):
    assert mend_for(history("s 1", "u 2") | {"tools": [None, {"function": {"parameters": 1}}]}, refusal) is None
