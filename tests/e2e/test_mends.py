"""Requests that the real llama-server refuses on real templates. tests/rules/request/test_mends.py has the rules."""

import base64
import functools
import json
import struct
import zlib
from contextlib import ExitStack

import gguf
import numpy as np
import pytest

from litellm_guards.rules.request.mends.messages import GO_ON
from litellm_guards.rules.request.mends.parts import LEFT_OUT
from litellm_guards.rules.request.mends.results import NOT_RUN, RESULT
from litellm_guards.rules.request.repeats import SENTENCE
from rig import scripted
from rig.dialogue import logged_turns
from rig.fakes.generic import FakeServer
from rig.fakes.host import CHAT, error, failing
from rig.fakes.relay import Relay
from rig.gguf_files import END
from rig.llama import LlamaServer
from rig.templates import template

QWEN3 = "Qwen-Qwen3-0.6B"
QWEN35 = "Qwen3.5-4B"
GEMMA2 = "google-gemma-2-2b-it"
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
MINISTRAL = "mistralai-Ministral-3-14B-Reasoning-2512"
GPT_OSS = "openai-gpt-oss-120b"
LLAMA3 = "meta-llama-Llama-3.1-8B-Instruct"
MINIMAX = "MiniMax-M2"
# The real templates that refuse an effort need a newer llama-server than conda-forge's.
THREE_EFFORTS = """
{%- if reasoning_effort is defined and reasoning_effort not in ['xhigh', 'medium', 'low'] -%}
{{- raise_exception('Unsupported reasoning_effort: ' + reasoning_effort + '. Supported values: xhigh, medium, low.') -}}
{%- endif -%}
"""
ANSWER = "Done!"
FINAL = "<|channel|>final<|message|>"
NO_IMAGE = LEFT_OUT.format("An image")


def write_projector(path, model):
    """The least that gives a model sight in llama.cpp: a vision encoder of Gemma 3's kind, all zeros."""
    reader = gguf.GGUFReader(model)
    out = int(next(tensor for tensor in reader.tensors if tensor.name == "token_embd.weight").shape[0])
    width = 32
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    sizes = {"image_size": 32, "patch_size": 8, "embedding_length": width, "feed_forward_length": width}
    for key, size in (sizes | {"projection_dim": out, "block_count": 0, "attention.head_count": 1}).items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    shapes = {"v.patch_embd.weight": (width, 3, 8, 8), "v.patch_embd.bias": (width,)}
    shapes |= {"v.position_embd.weight": (16, width), "mm.soft_emb_norm.weight": (width,)}
    for name, shape in (shapes | {"mm.input_projection.weight": (width, out)}).items():
        writer.add_tensor(name, np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """One server for each template, with a model that answers at once."""
    with ExitStack() as stack:

        @functools.cache
        def llama(name, sees):
            text = THREE_EFFORTS + template(QWEN3) if name == "efforts" else template(name)
            answer = FINAL + ANSWER if name == GPT_OSS else ANSWER
            steps = [(None, answer, scripted.SURE), *scripted.chain([answer, END])]
            model = scripted.build("answerer", steps, text)
            sight = ["--mmproj", write_projector(tmp_path_factory.mktemp("sight") / "p.gguf", model)] if sees else []
            return stack.enter_context(LlamaServer()).start(model, 8192, "-rea", "off", *sight)

        yield llama


@pytest.fixture
def watched(llama, own, serve):
    """A new deployment on a template, and a relay that shows what its server is sent."""

    def watched(name, sees=False, **guards):
        relay = own(Relay(llama(name, sees).url))
        return serve(relay, **guards), relay

    return watched


def said(*roles):
    return [{"role": role, "content": f"{role} {at}"} for at, role in enumerate(roles)]


def used_tool(api, call_id="call_0123456789"):
    name = "remove"
    arguments = '{"path": "tmp"}'
    if api == "messages":
        use = {"type": "tool_use", "id": call_id, "name": name, "input": {"path": "tmp"}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": "busy"}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    if api == "responses":
        call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        return [call, {"type": "function_call_output", "call_id": call_id, "output": "busy"}]
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": "busy"}]


def called(*ids, arguments="{}", **more):
    calls = [{"id": each, "type": "function", "function": {"name": "remove", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "tool_calls": calls, **more}


def result(call_id, content="busy"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def png(shade=0):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", 2, 2, 8, 0, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(bytes([0, shade, shade] * 2))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, rows, b"IEND")))


def attached(api, data, media_type="image/png"):
    encoded = base64.b64encode(data).decode()
    is_image = media_type.startswith("image/")
    url = f"data:{media_type};base64,{encoded}"
    if api == "messages":
        source = {"type": "base64", "media_type": media_type, "data": encoded}
        return {"type": "image" if is_image else "document", "source": source}
    if api == "responses":
        return {"type": "input_image", "image_url": url} if is_image else {"type": "input_file", "file_data": url}
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def words(api, text):
    return {"type": "input_text" if api == "responses" else "text", "text": text}


def tool_gave(api, content):
    call, outcome = used_tool(api)
    if api == "messages":
        return [call, outcome | {"content": [outcome["content"][0] | {"content": content}]}]
    return [call, outcome | {"output" if api == "responses" else "content": content}]


def parts(body):
    """The text of each part, or else its type."""
    contents = [message["content"] for message in body["messages"] if isinstance(message.get("content"), list)]
    return [part.get("text", part["type"]) for content in contents for part in content]


def tools(api, **schemas):
    def tool(name, schema):
        parameters = {"type": "object", "properties": {"text": schema}}
        function = {"name": name, "parameters": parameters}
        return {
            "chat": {"type": "function", "function": function},
            "messages": {"name": name, "input_schema": parameters},
            "responses": {"type": "function", **function},
        }[api]

    return [tool(name, schema) for name, schema in schemas.items()]


def roles(body):
    return [message["role"] for message in body["messages"]]


def schemas(body):
    return [tool["function"]["parameters"]["properties"]["text"] for tool in body["tools"]]


@pytest.mark.parametrize("api", ["chat", "responses"])  # Anthropic's API has one place for a system message
def test_a_late_system_message_stays_in_place_as_user_text(proxy, watched, api, stream):
    model, relay = watched(QWEN35)
    history = said("system", "developer", "user", "assistant", "developer", "user")
    assert proxy.ask(model, history, api=api, stream=stream).text == ANSWER
    assert roles(relay.chats[-1]) == ["system", "user", "assistant", "user", "user"]
    assert all(message["content"] in str(relay.chats[-1]) for message in history)


def test_mistral_gets_short_ids_and_roles_that_alternate(proxy, watched, api, stream):
    model, relay = watched(NEMO)
    history = [*said("user"), *used_tool(api), *said("user", "user")]
    assert proxy.ask(model, history, api=api, stream=stream, tools=True).text == ANSWER
    _, call, outcome, _, _ = relay.chats[-1]["messages"]
    assert roles(relay.chats[-1]) == ["user", "assistant", "tool", "assistant", "user"]
    assert call["tool_calls"][0]["id"] == outcome["tool_call_id"] != "call_0123456789"


@pytest.mark.parametrize(
    ("name", "history"),
    [
        (GEMMA2, said("user", "user", "assistant", "assistant", "user")),
        (GEMMA2, said("system", "system", "assistant", "user", "system")),
        (MINISTRAL, said("system", "user", "assistant", "system", "user")),
        (MINISTRAL, [*said("user", "assistant"), *used_tool("chat"), *said("assistant", "user")]),
    ],
)
def test_other_histories_that_are_refused_without_a_mend(proxy, watched, name, history):
    assert "Jinja Exception" in proxy.ask(watched(name, mend_requests=False)[0], history).error["message"]
    assert proxy.ask(watched(name)[0], history).text == ANSWER


def test_a_history_with_no_user_message_gets_one(proxy, watched, api, stream):
    model, relay = watched(QWEN35)
    reply = proxy.ask(model, used_tool(api), api=api, stream=stream, tools=True)
    assert (reply.text, relay.chats[-1]["messages"][0]["content"]) == (ANSWER, GO_ON)
    assert proxy.ask(model, [*used_tool(api), *said("user")], api=api, stream=stream, tools=True).text == ANSWER
    assert GO_ON not in str(relay.chats[-1])


def test_a_model_that_cannot_see_is_told_of_an_image_in_a_result(proxy, watched, api, stream):
    model, relay = watched(QWEN35)
    history = [*said("user"), *tool_gave(api, [words(api, "The page:"), attached(api, png())])]
    for tries in (2, 3):
        assert proxy.ask(model, history, api=api, stream=stream, tools=True).text == ANSWER
        assert (NO_IMAGE in parts(relay.chats[-1]), len(relay.chats)) == (True, tries)
        assert "The page:" in str(relay.chats[-1])


@pytest.mark.parametrize("sees", [False, True])
def test_a_file_becomes_its_text_or_a_note(proxy, watched, api, sees):
    model, relay = watched(QWEN35, sees)
    content = [words(api, "Read"), attached(api, b"%PDF-1.7", "application/pdf"), attached(api, b"a,b", "text/csv")]
    history = [{"role": "user", "content": [*content, attached(api, png())]}]
    assert proxy.ask(model, history, api=api).text == ANSWER
    assert parts(relay.chats[-1]) == ["Read", LEFT_OUT.format("A file"), "a,b", "image_url" if sees else NO_IMAGE]


def test_a_model_that_sees_keeps_its_images_where_it_cannot_hear(proxy, watched):
    model, relay = watched(QWEN35, sees=True)
    sound = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    video = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,AAAA"}}
    assert proxy.ask(model, [{"role": "user", "content": [sound, video, attached("chat", png())]}]).text == ANSWER
    assert parts(relay.chats[-1]) == [LEFT_OUT.format("A recording"), LEFT_OUT.format("A video"), "image_url"]


def test_an_image_in_a_shape_that_the_server_lacks_hides_no_other_image(proxy, watched):
    model, relay = watched(QWEN35, sees=True)
    from_mcp = {"type": "image", "data": base64.b64encode(png()).decode(), "mimeType": "image/png"}
    for content, sent in [([from_mcp], [NO_IMAGE]), ([from_mcp, attached("chat", png())], [NO_IMAGE, "image_url"])]:
        assert proxy.ask(model, [*said("user"), *tool_gave("chat", content)]).text == ANSWER
        assert [part for part in parts(relay.chats[-1]) if part in (NO_IMAGE, "image_url")] == sent


def test_a_mend_that_the_server_both_quotes_and_needs_is_kept(proxy, serve, own):
    def refusal(body):
        if "pattern" in str(body):
            return error(400, "Pattern must start with '^', in: System role not supported")
        return error(400, "System role not supported") if "system" in roles(body) else None

    server = own(FakeServer())
    server.refusal = refusal
    declared = tools("chat", find={"type": "string", "pattern": "a"})
    reply = proxy.ask(serve(server), said("system", "user"), tools=declared)
    assert (reply.error, reply.headers["x-guards-mends"]) == (None, "schema, system_role")


@pytest.mark.parametrize("broken", [png()[:45], b"<svg/>", b"RIFF\0\0\0\0WEBPVP8 "], ids=["torn", "svg", "webp"])
def test_an_image_that_cannot_be_decoded_goes_alone(proxy, watched, api, broken):
    model, relay = watched(QWEN35, sees=True)
    for images, sent in [([png(), broken], ["image_url", NO_IMAGE]), ([png(9)], ["image_url"])]:
        history = [{"role": "user", "content": [attached(api, image) for image in images]}]
        assert proxy.ask(model, history, api=api).text == ANSWER
        assert parts(relay.chats[-1]) == sent


@pytest.mark.parametrize(
    ("name", "history", "mend", "sent"),
    [
        (GPT_OSS, [*said("system"), result("a"), *said("user")], "lone_result", f"{RESULT}\\nbusy"),
        (MINIMAX, [*said("user", "assistant"), result("a")], "lone_result", f"{RESULT}\\nbusy"),
        ("mistral_medium_3_5", [result("a"), *said("user")], "lone_result", f"{RESULT}\\nbusy"),
        ("mistral_medium_3_5", [*said("user"), result("a")], "lone_result", f"{RESULT}\\nbusy"),
        (LLAMA3, [*said("user"), called("a", "b"), result("a"), result("b")], "several_calls", "busy"),
        (QWEN35, [*said("user"), called("a", arguments="[1]"), result("a")], "arguments", '{"arguments": [1]}'),
        (MINIMAX, [*said("user"), called("a", arguments=json.dumps('{"a":1}')), result("a")], "arguments", '{"a":1}'),
        (QWEN35, said("user", "assistant", "assistant"), "last_answers", "assistant 1\\n\\nassistant 2"),
        (QWEN35, [*said("user"), called("a"), result("a", None)], "no_content", "'content': ''"),
        (
            GPT_OSS,
            [*said("user"), called("a", reasoning_content=FINAL), result("a")],
            "special_token",
            "< |channel| >",
        ),
    ],
)
def test_a_refusal_that_would_stay_in_the_history_is_mended(proxy, watched, name, history, mend, sent):
    assert proxy.ask(watched(name, mend_requests=False)[0], history).error
    model, relay = watched(name)
    reply = proxy.ask(model, history)
    assert (reply.error, reply.headers.get("x-guards-mends")) == (None, mend)
    assert sent in str(relay.chats[-1])


def test_a_call_that_the_user_interrupted_gets_a_result(proxy, watched):
    model, relay = watched(MINISTRAL)
    reply = proxy.ask(model, [*said("user"), called("a"), *said("user")])
    assert reply.error is None
    assert "lone_call" in reply.headers["x-guards-mends"]
    assert NOT_RUN in str(relay.chats[-1])


def test_a_template_that_takes_the_history_gets_it_as_it_is(proxy, watched):
    model, relay = watched(QWEN3)
    history = [*said("system", "user", "user"), *used_tool("chat"), *said("system", "user")]
    assert proxy.ask(model, history, tools=True).text == ANSWER
    [sent] = relay.chats
    assert roles(sent) == roles({"messages": history})
    assert sent["messages"][4] == history[4]


def test_a_mend_is_remembered_and_the_next_prompt_starts_as_this_one_did(proxy, watched):
    model, relay = watched(NEMO)
    history = [*said("system", "user", "system"), *used_tool("chat")]
    assert proxy.ask(model, history, tools=True).text == ANSWER
    tries = len(relay.chats)
    first = relay.chats[-1]["messages"]
    assert proxy.ask(model, [*history, *used_tool("chat", "call_2")], tools=True).text == ANSWER
    assert len(relay.chats) == tries + 1
    assert relay.chats[-1]["messages"][: len(first)] == first


def test_only_the_pattern_that_is_refused_is_left_out(proxy, watched, api, stream):
    model, relay = watched(QWEN3)
    anchored = {"type": "string", "pattern": "^[a-z]$"}
    declared = tools(api, write={"type": "string", "pattern": "[a-z]"}, find=anchored)
    assert proxy.ask(model, api=api, stream=stream, tools=declared).text == ANSWER
    assert schemas(relay.chats[-1]) == [{"type": "string"}, anchored]
    assert proxy.ask(model, api=api, stream=stream, tools=tools(api, write=anchored)).text == ANSWER
    assert schemas(relay.chats[-1]) == [anchored]


def test_many_tools_with_many_faults_get_an_answer(proxy, watched):
    faulty = [{"type": "dict"}, {"$ref": "#/$defs/gone"}, {"type": "integer", "minimum": "1"}, {"items": True}]
    faulty += [{"type": "string", "pattern": f"x{number}"} for number in range(20)]
    declared = tools("chat", **{f"tool{at}": schema for at, schema in enumerate(faulty)})
    assert proxy.ask(watched(QWEN3)[0], tools=declared).text == ANSWER


def test_a_response_format_is_never_mended(proxy, watched):
    model, _ = watched(QWEN3)
    schema = {"name": "word", "schema": {"type": "string", "pattern": "[a-z]"}}
    reply = proxy.ask(model, response_format={"type": "json_schema", "json_schema": schema})
    assert (reply.status, "Pattern must start with" in reply.error["message"]) == (400, True)


def test_an_effort_that_the_template_lacks_goes_down(proxy, watched, stream):
    model, relay = watched("efforts")
    for asked, sent in [("high", "medium"), ("xhigh", "xhigh"), ("low", "low")]:
        assert proxy.ask(model, stream=stream, chat_template_kwargs={"reasoning_effort": asked}).text == ANSWER
        assert relay.chats[-1]["chat_template_kwargs"] == {"reasoning_effort": sent}


def test_a_gateway_that_refuses_stream_options_is_sent_none(proxy, serve, own, api, stream):
    server = own(FakeServer())
    server.refusal = lambda body: (
        error(400, "Unknown parameter: 'stream_options'") if "stream_options" in body else None
    )
    model = serve(server)
    assert [proxy.ask(model, api=api, stream=stream).text for _ in range(2)] == ["It is done."] * 2
    assert ["stream_options" in body for body in server.chats] == [True, False, False]


def test_where_a_mend_does_not_help_the_client_gets_the_first_refusal(proxy, serve, own, stream):
    server = own(FakeServer())
    history = said("user", "system")
    server.refusal = lambda body: error(
        400, "System message must be at the beginning." if "system" in roles(body) else "No."
    )
    model = serve(server)
    reply = proxy.ask(model, history, stream=stream)
    assert (reply.status, "must be at the beginning" in reply.error["message"], len(server.chats)) == (400, True, 4)
    assert [turn["mends"] for turn in logged_turns(proxy, model, 1)] == [[]]
    server.refusal = lambda body: None
    assert proxy.ask(model, history, stream=stream).text == "It is done."
    assert server.chats[-1]["messages"] == history


def test_another_refusal_gets_no_mend(proxy, serve, own):
    server = own(FakeServer())
    server.overrides[CHAT] = failing(400, "The seed is too large.")
    assert proxy.ask(serve(server), said("user", "system", "user")).status == 400
    assert [chat["messages"] for chat in server.chats] == [said("user", "system", "user")] * 3


def test_observe_mode_mends_nothing(proxy, watched):
    model, relay = watched(QWEN35, mode="observe")
    assert proxy.ask(model, said("user", "system")).status == 400
    assert [roles(body) for body in relay.chats] == [["user", "system"]]


def test_the_model_is_told_of_a_result_that_keeps_coming(proxy, watched, api, stream):
    history = said("user") + [message for at in range(6) for message in used_tool(api, f"call_{at}")]
    for guards, told in [({}, [4]), ({"max_repeats": 0}, [])]:
        model, relay = watched(QWEN3, **guards)
        assert proxy.ask(model, history, api=api, stream=stream, tools=True).text == ANSWER
        results = [str(message["content"]) for message in relay.chats[-1]["messages"] if message["role"] == "tool"]
        assert [at for at, result in enumerate(results) if SENTENCE.format(times=5) in result] == told
