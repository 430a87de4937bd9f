"""A real Ollama, under each prefix, with no opt-in."""

import base64
import json

import pytest

from litellm_guards.rules.request.estimate import prompt_tokens
from litellm_guards.rules.request.memory import SMALLEST_BYTES
from litellm_guards.rules.wording import WRAP_UP
from rig import families
from rig.fakes.engines import replying
from rig.fakes.host import failing, hang
from rig.fakes.relay import Relay
from rig.families import CALL, IN_A_TOOL_LOOP
from rig.ollama import GO_TEMPLATE, QWEN, WINDOW
from rig.process import wait_for
from rig.proxy import deployment
from rig.scripted import ANSWER_TEXT

CARRIED = {"max_thinking_tokens": 20, "on_thinking_cut": "answer"}
PLAIN = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
LONG = [
    {"role": "user", "content": "Remember this." + " the" * 1500},
    {"role": "assistant", "content": "I will."},
    {"role": "user", "content": " the" * 1500},
]


@pytest.fixture(params=["ollama_chat", "ollama", "openai"])
def prefix(request):
    return request.param


@pytest.fixture
def model(proxy, serve, bare, ollama, prefix):
    """Serves one of Ollama's models behind both proxies."""
    cuts_before = len(proxy.lines("cut a turn"))

    def model(name, server=ollama, params=None, **guards):
        base = server.api_base if prefix == "openai" else server.url
        params = {"model": f"{prefix}/{name}", "api_base": base, **(params or {})}
        served = serve(server, params=params, **guards)
        return bare.add(deployment(served, base, params=params))

    yield model
    if len(proxy.lines("cut a turn")) > cuts_before:  # each may have cost Ollama a slot
        ollama.unload()


def sent_to(relay):
    return [asked.body for asked in relay.received if asked.path == "/api/chat"]


def calls_of(reply):
    return [[name, json.loads(arguments)] for name, arguments in reply.calls]


def seen_by_a_client(reply):
    return reply.status, reply.thought, reply.text, calls_of(reply), reply.finishes, reply.output_tokens


def test_no_probe_loads_a_model_and_the_window_is_read_once_it_runs(proxy, model, ollama):
    ollama.unload()
    name = model("brief-answer")
    proxy.http.get("/guards/windows").raise_for_status()
    assert ollama.loaded() == {}
    assert proxy.ask(name).text == ANSWER_TEXT
    assert proxy.ask(name).header("context-window") == WINDOW


def test_a_model_that_runs_under_another_name_has_its_window(proxy, model, ollama):
    ollama.create("twin", families.model("qwen3.5", "brief"), system="Be brief.", **QWEN)
    proxy.ask(model("brief-answer"))
    assert proxy.ask(model("Twin")).header("context-window") == WINDOW
    assert "twin:latest" not in ollama.loaded()


def test_a_conversation_over_the_window_is_refused_on_a_cold_model(proxy, bare, model, ollama, api, stream):
    name = model("brief-answer")
    assert bare.ask(name, LONG).text == ANSWER_TEXT  # with its start dropped
    ollama.unload()
    reply = proxy.ask(name, LONG, api=api, stream=stream)
    assert (reply.status, f"> {WINDOW} maximum" in reply.error["message"]) == (400, True)


def test_output_ends_at_the_edge_of_the_window(proxy, model, stream):
    reply = proxy.ask(model("endless-answer", max_thinking_tokens=0), " the" * 1900, stream=stream)
    assert (reply.finishes, reply.report["cause"]) == (["length"], "context_window")
    assert reply.prompt_tokens + reply.output_tokens == pytest.approx(WINDOW, abs=1)


@pytest.mark.parametrize("prefix", ["ollama_chat", "openai"])
@pytest.mark.parametrize("name", ["brief-answer", "brief-call"])
def test_a_healthy_turn_is_as_without_the_guard(proxy, bare, model, name, api, stream):
    served = model(name)
    ours, theirs = (one.ask(served, api=api, stream=stream, tools=True) for one in (proxy, bare))
    assert ours.header("max-thinking-tokens")
    assert seen_by_a_client(ours) == seen_by_a_client(theirs)


@pytest.mark.parametrize("prefix", ["ollama"])
def test_a_chat_under_the_prefix_for_generate_has_the_same_answer_and_options(proxy, bare, model, own, ollama, api):
    relay = own(Relay(ollama.url))
    name = model("brief-answer", relay, {"frequency_penalty": 0.5, "top_k": 3})
    assert [one.ask(name, api=api, limit=90).text for one in (proxy, bare)] == [ANSWER_TEXT] * 2
    [generated] = (asked.body for asked in relay.received if asked.path == "/api/generate")
    assert sent_to(relay)[0]["options"] == generated["options"]


@pytest.mark.parametrize("prefix", ["ollama"])
def test_a_model_with_no_tools_in_its_template_is_told_of_them_as_litellm_would(proxy, model, own, ollama):
    relay = own(Relay(ollama.url))
    name = model(ollama.create("no-tools", families.model("qwen3", "brief"), template=PLAIN), relay)
    assert proxy.ask(name, IN_A_TOOL_LOOP, tools=True, limit=20).status == 200
    sent = sent_to(relay)[-1]
    assert ("Remove a folder." in sent["messages"][0]["content"], sent["format"]) == (True, "json")
    assert {message["role"] for message in sent["messages"]} == {"system", "user", "assistant"}

    said = {"role": "assistant", "content": json.dumps({"name": "remove", "arguments": {"path": "elsewhere"}})}
    relay.overrides["/api/chat"] = replying({"message": said, "done": True, "eval_count": 9})
    assert calls_of(proxy.ask(name, tools=True)) == [["remove", {"path": "elsewhere"}]]


@pytest.mark.parametrize("prefix", ["ollama"])
def test_a_text_completion_is_asked_as_without_the_guard(proxy, bare, model, own, ollama):
    relay = own(Relay(ollama.url))
    name = model("brief-answer", relay)
    for one in proxy, bare:
        one.http.post("/v1/completions", json={"model": name, "prompt": "Hello"}).raise_for_status()
    ours, theirs = (asked.content for asked in relay.received if asked.path == "/api/generate")
    assert ours == theirs


def test_the_budget_stops_a_thought_with_a_report(proxy, model, stream):
    reply = proxy.ask(model("endless-answer", max_thinking_tokens=20, on_thinking_cut="stop"), stream=stream)
    assert (reply.finishes, reply.output_tokens) == (["length"], 20)
    assert (reply.report["cause"], reply.report["used"]) == ("thinking_budget", 20)


def test_a_thought_is_carried_on_to_an_answer(proxy, model, own, ollama, api, stream):
    relay = own(Relay(ollama.url))
    reply = proxy.ask(model("endless-answer", relay, **CARRIED), api=api, stream=stream)
    assert (reply.text, reply.finishes, reply.thought.endswith(WRAP_UP)) == (ANSWER_TEXT, ["stop"], True)
    assert sent_to(relay)[-1]["messages"][-1]["thinking"] == reply.thought


NO_BUDGET = {
    "max_thinking_tokens": 0,
    "loop_detection": False,
    "on_thinking_cut": "answer",
    "window_max_age_seconds": 0,  # so that each turn reads the window, however quickly it follows the last
}


def test_a_thought_leaves_room_for_its_answer_at_the_edge_of_the_window(proxy, model):
    name = model("endless-answer", **NO_BUDGET)
    proxy.ask(name, limit=1)  # loads it, so that its window is known
    reply = proxy.ask(name, " the" * 1500)
    assert (reply.text, reply.finishes, reply.report["cause"]) == (ANSWER_TEXT, ["stop"], "answer_room")


def test_the_count_of_a_conversations_last_turn_corrects_the_estimate(proxy, model):
    name = model("endless-answer", **NO_BUDGET)
    # Only a large request is remembered. The template ignores the name, so this one still fits the window.
    first = [{"role": "user", "content": " the" * 1750, "name": "u" * SMALLEST_BYTES}]
    for _ in range(2):
        proxy.ask(name, first, limit=1)
    later = [*first, {"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
    assert proxy.ask(name, later).text == ANSWER_TEXT


def test_an_estimate_that_is_too_high_cuts_no_thought_short(proxy, model):
    name = model("endless-answer", **NO_BUDGET)
    proxy.ask(name, limit=1)
    wait_for(lambda: proxy.ask(name, limit=1).header("context-window") == WINDOW)
    # The estimate counts this old thought, and the template drops it.
    earlier = {"role": "assistant", "content": "Yes.", "reasoning_content": " the" * (WINDOW - 120)}
    history = [{"role": "user", "content": "Hi"}, earlier, {"role": "user", "content": "Go"}]
    assert 80 < WINDOW - prompt_tokens({"messages": history}) < 120  # if believed, it would halve the thought
    reply = proxy.ask(name, history, limit=200)
    assert (reply.text, reply.report["used"], reply.header("context-window")) == (ANSWER_TEXT, 100, WINDOW)


def test_a_thought_in_a_tool_loop_is_carried_on_to_a_call(proxy, model, stream):
    reply = proxy.ask(model("endless-call", **CARRIED), IN_A_TOOL_LOOP, stream=stream, tools=True)
    assert (calls_of(reply), reply.finishes) == ([CALL], ["tool_calls"])


@pytest.mark.parametrize(
    ("family", "modelfile", "thinks"),
    [("qwen3", {"template": GO_TEMPLATE}, None), ("glm4.7", {"renderer": "glm-4.7", "parser": "glm-4.7"}, False)],
)
def test_other_templates_go_on_or_are_asked_again(proxy, model, own, ollama, family, modelfile, thinks):
    relay = own(Relay(ollama.url))
    name = ollama.create(family, families.model(family), **modelfile)
    reply = proxy.ask(model(name, relay, **CARRIED))
    assert (reply.text.strip(), sent_to(relay)[-1].get("think")) == (ANSWER_TEXT, thinks)


def test_a_format_holds_after_a_cut(proxy, model, stream):
    schema = {"type": "object", "properties": {"a": {"const": "b"}}, "required": ["a"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    reply = proxy.ask(model("endless-answer", **CARRIED), stream=stream, response_format=wanted)
    assert (json.loads(reply.text), reply.report["action"]) == ({"a": "b"}, "answered")


@pytest.mark.parametrize(("family", "modelfile"), [("qwen3.5", QWEN), ("qwen3", {"template": GO_TEMPLATE})])
def test_the_cap_holds_inside_a_buffered_call(proxy, model, ollama, family, modelfile, stream):
    name = ollama.create("no-end", families.model(family, "brief", "endless call"), **modelfile)
    reply = proxy.ask(model(name, max_output_tokens=100, max_thinking_tokens=20), stream=stream, tools=True)
    assert (reply.calls, reply.text, reply.finishes, reply.output_tokens) == ([], "", ["length"], 100)
    assert (reply.report["cause"], "tool call was cut off" in reply.report["steer"]) == ("output_cap", True)


def test_a_call_that_its_parser_would_mend_is_not_delivered_in_half(proxy, model, ollama, api, stream):
    name = ollama.create("gemma", families.model("gemma4", "brief", "endless call"), renderer="gemma4", parser="gemma4")
    reply = proxy.ask(model(name, max_output_tokens=100), api=api, stream=stream, tools=True)
    assert (reply.calls, reply.finishes) == ([], ["length"])


def test_its_stop_at_a_repeated_token_is_a_loop(proxy, model, ollama, api, stream):
    name = ollama.create("stutter", families.model("qwen3.5", "brief", "stutter"), **QWEN)
    reply = proxy.ask(model(name), api=api, stream=stream)
    assert (reply.error, reply.finishes) == (None, ["length"])
    assert api != "chat" or reply.report["cause"] == "loop"


def test_a_stream_that_just_breaks_off_is_no_loop(proxy, model, own, ollama):
    relay = own(Relay(ollama.url))
    relay.overrides["/api/chat"] = replying({"message": {"role": "assistant", "content": "Half"}, "done": False})
    assert proxy.ask(model("brief-answer", relay)).status >= 500


def test_a_modelfiles_own_cap_stands_unless_the_client_lifts_it(proxy, model, ollama):
    capped = ollama.create("capped", families.model("qwen3.5"), parameters={"num_predict": 15}, **QWEN)
    name = model(capped, on_thinking_cut="stop")
    assert [proxy.ask(name, limit=limit).output_tokens for limit in (None, 30)] == [15, 30]


def test_a_missing_model_is_refused_as_without_the_guard(proxy, bare, model):
    name = model("missing")
    ours = proxy.ask(name)
    theirs = bare.ask(name)
    assert (ours.status, "not found" in ours.error["message"]) == (theirs.status, True)


PIXEL = "data:image/png;base64," + base64.b64encode(b"not looked at").decode()
PICTURE = [{"type": "text", "text": "What is"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}


@pytest.mark.parametrize("prefix", ["ollama_chat"])
@pytest.mark.parametrize(
    ("params", "asked"),
    [
        ({"num_ctx": 1024, "keep_alive": "2m", "top_k": 3}, {"temperature": 0.5, "frequency_penalty": 1.1}),
        ({"think": False}, {"stop": ["x"], "seed": 4, "format": "json"}),
        ({}, {"reasoning_effort": "none", "response_format": SCHEMA}),
        ({"extra_body": {"options": {"min_p": 0.1, "num_predict": 50}, "keep_alive": 60}}, {}),
        ({"drop_params": True}, {"n": 2, "presence_penalty": 1, "options": {"top_k": 2}}),
        ({}, {"messages": [{"role": "user", "content": PICTURE}, *IN_A_TOOL_LOOP[1:]], "tools": True}),
    ],
)
def test_ollama_is_asked_what_litellm_would_ask_it(proxy, bare, model, own, ollama, params, asked):
    def sent_by(one):
        one.ask(name, stream=True, limit=40, **asked)
        body = sent_to(relay)[-1]
        body["messages"] = [{key: value for key, value in m.items() if value != []} for m in body["messages"]]
        return body

    relay = own(Relay(ollama.url))
    name = model("brief-answer", relay, params)
    ours = {"truncate": False, "shift": False}
    if "tools" in asked:
        ours["logprobs"] = True
    assert sent_by(proxy) == sent_by(bare) | ours


@pytest.mark.parametrize("prefix", ["ollama_chat"])
def test_a_parameter_that_litellm_refuses_is_still_refused(proxy, bare, model):
    name = model("brief-answer")
    assert proxy.ask(name, presence_penalty=1).error == bare.ask(name, presence_penalty=1).error is not None


@pytest.mark.parametrize("prefix", ["ollama_chat"])
def test_a_deployments_num_ctx_is_its_window_and_no_render_reloads_the_model(proxy, model, ollama):
    proxy.ask(model("endless-answer", **CARRIED))
    loads = ollama.loads
    reply = proxy.ask(model("endless-answer", params={"num_ctx": 4096}, **CARRIED), LONG)
    assert (reply.text, reply.header("context-window")) == (ANSWER_TEXT, 4096)
    assert (ollama.loaded()["endless-answer:latest"], ollama.loads - loads) == (4096, 1)


@pytest.mark.parametrize("prefix", ["ollama_chat"])
def test_a_thought_that_ollama_leaves_inline_is_still_set_apart(proxy, bare, model, ollama, stream):
    name = model(ollama.create("inline", families.model("qwen3", "brief"), template=PLAIN))
    reply = proxy.ask(name, stream=stream)
    assert (reply.thought.strip(), reply.text) == (bare.ask(name).thought.strip(), ANSWER_TEXT)


@pytest.mark.parametrize("prefix", ["openai"])
@pytest.mark.parametrize(
    "asked",
    [
        {"messages": IN_A_TOOL_LOOP, "tools": True},
        {"messages": [{"role": "user", "content": [PICTURE[0], {"type": "text", "text": "this?"}]}]},
        {"messages": [{"role": "user", "content": PICTURE}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:a.png"}}]}]},
        {"reasoning_effort": "none", "allowed_openai_params": ["reasoning_effort"]},
        {"stop": " is ready!", "extra_body": {"options": {"num_ctx": 512}, "think": False}},
        {"response_format": {"type": "json_object"}, "seed": 1, "limit": 12},
        {"logprobs": True},
    ],
)
def test_the_reply_is_what_its_v1_would_give(proxy, bare, model, asked):
    name = model("brief-answer")
    ours, theirs = (one.ask(name, **asked) for one in (proxy, bare))
    assert (*seen_by_a_client(ours), ours.prompt_tokens) == (*seen_by_a_client(theirs), theirs.prompt_tokens)


def test_observe_mode_changes_no_byte_and_records_the_cut(proxy, bare, model, own, ollama, api, stream):
    relay = own(Relay(ollama.url))
    name = model("endless-answer", relay, mode="observe", max_thinking_tokens=20)
    replies = []
    sent = []
    for one in proxy, bare:
        replies.append(seen_by_a_client(one.ask(name, api=api, stream=stream, limit=60)))
        sent.append([(asked.path, asked.content) for asked in relay.received if b"Hello" in asked.content][-1])
    assert (replies[0], sent[0]) == (replies[1], sent[1])
    wait_for(lambda: proxy.lines(name, "thinking_budget"))


@pytest.mark.parametrize("path", ["/api/ps", "/api/show"])
@pytest.mark.parametrize("fault", [failing(403), hang, replying({"models": 7})], ids=["refuses", "hangs", "nonsense"])
def test_a_probe_that_fails_leaves_the_turn_alone(proxy, model, own, ollama, path, fault):
    relay = own(Relay(ollama.url))
    relay.overrides[path] = fault
    assert proxy.ask(model("brief-answer", relay, probe_timeout_seconds=0.5)).text == ANSWER_TEXT
    assert path in relay.paths


@pytest.mark.parametrize("prefix", ["openai"])
def test_a_gateway_that_lets_only_v1_chats_through_still_serves(proxy, model, own, ollama, stream):
    relay = own(Relay(ollama.url))
    relay.overrides["/api/chat"] = failing(403)
    assert proxy.ask(model("endless-answer", relay, **CARRIED), stream=stream).text == ANSWER_TEXT
