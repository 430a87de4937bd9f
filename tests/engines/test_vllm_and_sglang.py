"""Their real front ends, over a scripted engine."""

import json
import re

import pytest

from litellm_guards.rules.wording import ACT_NOW, WRAP_UP, WRAP_UP_WITH_TOOLS
from litellm_guards.servers.continuation import NoForm
from rig.engines import KV_POOL, WINDOW
from rig.fakes.engines import replying
from rig.fakes.host import CHAT, failing, hang
from rig.fakes.relay import Relay
from rig.families import CALL, IN_A_TOOL_LOOP
from rig.scripted import ANSWER_TEXT
from rig.templates import template

CARRIED = {"max_thinking_tokens": 30, "on_thinking_cut": "answer"}
THINK = "<think>", "</think>"
GEMMA = "<|channel>thought", "<channel|>"
HELLO = [{"role": "user", "content": "Hello"}]
TOKENIZE = ["/tokenize", "/v1/tokenize"]


@pytest.fixture(params=["vllm", "sglang"])
def engine(request):
    return request.getfixturevalue(request.param)


def assert_carried_on(server, reply, markers, wrap_up=WRAP_UP):
    """The engine's second prompt is its first, then the thought once, between the family's own markers."""
    first, second, thought = (re.sub(r"\s", "", text) for text in (*server.prompts[-2:], reply.thought))
    opens, closes = markers
    assert second == first.removesuffix(opens) + opens + thought + closes
    assert (reply.thought.count(", 0."), reply.thought.endswith(wrap_up)) == (1, True)


def test_the_budget_is_kept_by_the_servers_own_count(proxy, serve, engine, api, stream):
    reply = proxy.ask(serve(engine, max_thinking_tokens=40, on_thinking_cut="stop"), api=api, stream=stream)
    assert (reply.finishes, reply.prompt_tokens) == (["length"], 12)
    assert 40 <= reply.output_tokens <= 50  # a chunk holds all that the engine made since the last


def test_a_thought_is_carried_on_to_an_answer(proxy, serve, engine, api, stream):
    reply = proxy.ask(serve(engine, **CARRIED), api=api, stream=stream)
    assert (reply.text.strip(), reply.finishes) == (ANSWER_TEXT, ["stop"])
    assert_carried_on(engine, reply, THINK)


def test_a_thought_in_a_tool_loop_is_carried_on_to_a_call(proxy, serve, engine, stream):
    history = [{"role": "user", "content": "Please CALL it"}, *IN_A_TOOL_LOOP[1:]]
    reply = proxy.ask(serve(engine, **CARRIED), history, stream=stream, tools=True)
    assert ([[name, json.loads(text)] for name, text in reply.calls], reply.finishes) == ([CALL], ["tool_calls"])
    assert_carried_on(engine, reply, THINK, WRAP_UP_WITH_TOOLS)


def test_after_a_yes_the_server_takes_the_schema_of_one_call(proxy, serve, own, engine, stream):
    relay = own(Relay(engine.url))
    reply = proxy.ask(serve(relay), "BRIEF DAWDLE", stream=stream, tools=True)
    assert [[name, json.loads(text)] for name, text in reply.calls] == [CALL]
    assert ["response_format" in chat for chat in relay.chats[-3:]] == [False, False, True]


@pytest.mark.parametrize("fields", [{"tools": []}, {"tools": [], "tool_choice": "auto"}, {"tool_choice": "auto"}])
def test_a_request_for_a_summary_with_no_tools_is_answered(proxy, serve, vllm, prefix, fields):
    reply = proxy.ask(serve(vllm, prefix, **CARRIED), **fields)
    assert (reply.error, reply.text.strip()) == (None, ANSWER_TEXT)


def test_vllm_ends_a_thought_in_place_as_a_second_request_would(proxy, serve, vllm, stream):
    def turn(word):
        before = len(vllm.prompts)
        return proxy.ask(serve(vllm, **CARRIED), word, stream=stream), len(vllm.prompts) - before

    in_place, prompts = turn("HEEDS")
    second_request, more_prompts = turn("HEEL")
    assert (prompts, more_prompts) == (1, 2)
    for reply in in_place, second_request:  # where a cut falls depends on how many tokens a chunk holds
        assert (reply.text.strip(), reply.finishes, reply.thought.endswith(WRAP_UP)) == (ANSWER_TEXT, ["stop"], True)
        assert (reply.report["cause"], reply.report["action"]) == ("thinking_budget", "answered")
        assert (reply.report["used"], reply.output_tokens) == pytest.approx((30, 36), abs=10)


def test_a_vllm_that_refuses_a_budget_is_served_and_not_sent_one_again(proxy, serve, own, vllm):
    async def without_a_reasoning_parser(request):
        refuse = failing(400, "thinking_token_budget is set but reasoning_config is not configured.")
        return await (refuse if "thinking_token_budget" in await request.json() else relay.handle)(request)

    relay = own(Relay(vllm.url))
    relay.overrides[CHAT] = without_a_reasoning_parser
    model = serve(relay, **CARRIED)
    assert [proxy.ask(model).text.strip() for _ in range(2)] == [ANSWER_TEXT] * 2
    assert ["thinking_token_budget" in chat for chat in relay.chats] == [True, False, False, False, False]
    assert len(proxy.lines("refuses to end thoughts in place", f"({model})")) == 1


@pytest.mark.parametrize("history", [HELLO, IN_A_TOOL_LOOP], ids=["first turn", "tool loop"])
@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_8", "glm4_7", "olmo3_think", "nemotron_3_nano", "HuggingFaceTB-SmolLM3-3B"]
)
def test_vllm_finds_each_templates_form(proxy, serve, vllm, name, history):
    reply = proxy.ask(serve(vllm, **CARRIED), history, stream=True, chat_template=template(name))
    assert reply.text.strip() == ANSWER_TEXT
    assert_carried_on(vllm, reply, THINK)


@pytest.mark.parametrize("history", [HELLO, IN_A_TOOL_LOOP], ids=["first turn", "tool loop"])
@pytest.mark.parametrize("name", ["gemma4", "gemma4_v10"])
def test_vllm_closes_gemmas_thought_with_gemmas_marker(proxy, serve, gemma, name, history):
    asked = {"chat_template": template(name), "chat_template_kwargs": {"enable_thinking": True}}
    reply = proxy.ask(serve(gemma, **CARRIED), history, stream=True, **asked)
    assert reply.text.strip() == ANSWER_TEXT
    assert_carried_on(gemma, reply, GEMMA)


@pytest.mark.parametrize("name", ["deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", "deepseek-ai-DeepSeek-V3.1"])
def test_a_template_that_drops_every_thought_is_steered_and_says_so(proxy, serve, vllm, name):
    model = serve(vllm, **CARRIED)
    before = len(vllm.prompts)
    reply = proxy.ask(
        model, chat_template=template(name), chat_template_kwargs={"thinking": True, "enable_thinking": True}
    )
    assert (reply.report["cause"], len(vllm.prompts) - before) == ("thinking_budget", 2)
    assert ACT_NOW in vllm.prompts[-1]
    assert len(proxy.lines(model, str(NoForm()))) == 1


def test_think_tags_are_not_given_to_a_model_whose_vocabulary_lacks_them(proxy, serve, own, vllm):
    async def two_tokens_for_text(request):
        is_text = "prompt" in await request.json()
        return await (replying({"count": 2}) if is_text else relay.handle)(request)

    relay = own(Relay(vllm.url))
    relay.overrides["/tokenize"] = two_tokens_for_text
    proxy.ask(serve(relay, **CARRIED), chat_template=template("HuggingFaceTB-SmolLM3-3B"))
    assert [chat["messages"][-1]["role"] for chat in relay.chats] == ["user", "user"]


@pytest.mark.parametrize("fault", [failing(404), hang, replying({"tokens": 7})], ids=["refuses", "hangs", "nonsense"])
def test_with_no_render_the_usual_form_is_sent(proxy, serve, own, vllm, fault):
    relay = own(Relay(vllm.url))
    relay.overrides["/tokenize"] = fault
    reply = proxy.ask(serve(relay, probe_timeout_seconds=0.5, **CARRIED), chat_template=template("olmo3_think"))
    assert reply.text.strip() == ANSWER_TEXT


@pytest.mark.parametrize("effort", [None, "none", "low"])
@pytest.mark.parametrize("tools", [False, True])
def test_the_count_is_of_the_chat_routes_prompt(proxy, serve, engine, effort, tools):
    asked = {"reasoning_effort": effort, "allowed_openai_params": ["reasoning_effort"]} if effort else {}
    reply = proxy.ask(serve(engine), IN_A_TOOL_LOOP, tools=tools, limit=5, **asked)
    assert "First this one." in engine.prompts[-1]
    assert reply.header("prompt-tokens") == reply.prompt_tokens


def test_a_long_answer_with_no_effort_is_not_cut_as_a_thought(proxy, serve, engine, stream):
    reply = proxy.ask(serve(engine, **CARRIED), "ENDLESS", stream=stream, limit=200, reasoning_effort="none")
    assert (reply.thought, reply.output_tokens, reply.report["cause"]) == ("", 200, "client_limit")


def test_a_limit_that_would_have_been_refused_is_served(proxy, bare, serve_both, vllm, api, stream):
    model = serve_both(vllm, "openai")
    assert bare.ask(model, "BRIEF", limit=9000).status == 400
    reply = proxy.ask(model, "BRIEF", api=api, stream=stream, limit=9000)
    assert (reply.text.strip(), reply.header("context-window")) == (ANSWER_TEXT, WINDOW)


def test_sglang_with_a_kv_pool_below_its_listed_window_is_served(proxy, bare, serve_both, sglang, api, stream):
    model = serve_both(sglang, "openai")
    assert bare.ask(model, "BRIEF", limit=WINDOW - 100).status == 400
    for _ in range(2):
        reply = proxy.ask(model, "BRIEF", api=api, stream=stream, limit=9000)
        assert (reply.text.strip(), reply.header("context-window")) == (ANSWER_TEXT, KV_POOL)


@pytest.mark.parametrize("counts", [True, False], ids=["counted", "refused by the server"])
def test_an_overflow_gets_our_wording(proxy, serve, own, engine, stream, counts):
    relay = own(Relay(engine.url))
    relay.overrides = {} if counts else dict.fromkeys(TOKENIZE, failing(404))
    reply = proxy.ask(serve(relay), " the" * 3000, stream=stream)
    assert (reply.status, reply.error["code"], len(relay.chats)) == (400, "context_length_exceeded", 0 if counts else 1)


def test_a_prompt_between_sglangs_pool_and_its_listed_window_is_an_overflow(proxy, serve, sglang, stream):
    reply = proxy.ask(serve(sglang, min_output_tokens=10), " the" * 1700, stream=stream)
    assert (reply.status, reply.error["code"]) == (400, "context_length_exceeded")
    assert "1711 tokens > 1494 maximum" in reply.error["message"]


def test_an_error_that_quotes_an_overflow_is_none(proxy, serve, engine):
    model = serve(engine)
    quote = "This model's maximum context length is 5 tokens"
    reply = proxy.ask(model, "BRIEF", extra_body={"top_k": quote})
    assert (reply.status, quote[11:] in reply.error["message"], reply.error["code"]) == (400, True, "400")
    assert proxy.ask(model, "BRIEF", limit=100).header("context-window") == WINDOW


def test_no_half_call_is_delivered(proxy, serve, engine, api, stream):
    reply = proxy.ask(serve(engine, max_output_tokens=80), "BRIEF CALL ENDLESS", api=api, stream=stream, tools=True)
    assert (reply.calls, reply.finishes, reply.output_tokens) == ([], ["length"], 80)
