"""Agents send a reasoning effort with every request, and Ollama refuses one that its model has no use for."""

import pytest

from rig import families
from rig.fakes.host import error
from rig.fakes.relay import Relay
from rig.scripted import ANSWER_TEXT


def with_effort(api, effort):
    return {
        "chat": {"reasoning_effort": effort},
        "responses": {"reasoning": {"effort": effort, "summary": "auto"}},
        "messages": {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}},
    }[api]


class RelayWithNoLevels(Relay):
    """Ollama 0.12, where a model that thinks takes only a switch, unless it is gpt-oss."""

    async def handle(self, request):
        body = await request.json() if request.path.endswith(("/chat", "/completions")) else {}
        level = body.get("think") or body.get("reasoning_effort")
        if level in ("low", "medium", "high"):
            return error(400, f'think value "{level}" is not supported for this model')
        return await super().handle(request)


@pytest.fixture(params=["ollama_chat", "ollama", "openai", "hosted_vllm"])
def prefix(request):
    return request.param


@pytest.fixture
def served(serve, prefix):
    def served(server, model):
        base = server.url if prefix.startswith("ollama") else server.api_base
        return serve(server, params={"model": f"{prefix}/{model}", "api_base": base})

    return served


@pytest.fixture(scope="module")
def coder(ollama):
    return ollama.create("coder", families.model("mistral3.2"), renderer="qwen3-coder", parser="qwen3-coder")


def test_a_model_that_does_not_think_answers_a_request_with_an_effort(proxy, served, ollama, coder, api):
    name = served(ollama, coder)
    for effort, stream in ("high", True), ("low", False), ("xhigh", True), ("none", True):
        reply = proxy.ask(name, api=api, stream=stream, tools=True, **with_effort(api, effort))
        assert (reply.error, reply.text) == (None, ANSWER_TEXT)


def test_it_answers_a_request_with_a_thinking_budget(proxy, served, ollama, coder):
    reply = proxy.ask(served(ollama, coder), api="messages", thinking={"type": "enabled", "budget_tokens": 5000})
    assert (reply.error, reply.text) == (None, ANSWER_TEXT)


@pytest.mark.parametrize("prefix", ["openai"])
def test_a_model_that_thinks_is_sent_the_effort(proxy, served, own, ollama):
    relay = own(Relay(ollama.url))
    reply = proxy.ask(served(relay, "brief-answer"), reasoning_effort="low")
    assert reply.thought
    assert [asked.body["think"] for asked in relay.received if asked.path == "/api/chat"] == ["low"]


@pytest.mark.parametrize("prefix", ["openai"])
def test_a_model_with_only_a_switch_thinks_unless_it_is_told_not_to(proxy, served, own, ollama):
    relay = own(RelayWithNoLevels(ollama.url))
    name = served(relay, "brief-answer")

    reply = proxy.ask(name, reasoning_effort="high")
    assert (reply.text, reply.headers["x-guards-mends"]) == (ANSWER_TEXT, "effort")
    assert reply.thought

    proxy.ask(name, reasoning_effort="none")
    assert [asked.body for asked in relay.received if asked.path == "/api/chat"][-1]["think"] is False


def test_a_client_of_messages_turns_thinking_off(proxy, served, ollama):
    reply = proxy.ask(served(ollama, "brief-answer"), api="messages", thinking={"type": "disabled"})
    assert (reply.thought, reply.text) == ("", ANSWER_TEXT)
