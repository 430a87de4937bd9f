"""What ordinary clients send, and LiteLLM or a server would refuse or get wrong."""

import json

import pytest

from rig import families, turns
from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT

HELLO = {"role": "user", "content": "Hello"}
EMPTY = {"role": "assistant", "content": ""}
DONE = "It is done."
NO_THOUGHT = {
    "chat": {"reasoning_effort": "none"},
    "messages": {"thinking": {"type": "disabled"}},
    "responses": {"reasoning": {"effort": "none"}},
}
THINKING_ON = {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}
BUDGET = {"max_thinking_tokens": 20, "on_thinking_cut": "answer"}


@pytest.fixture(scope="module")
def qwen():
    """It thinks for ever, unless its template has closed the thought."""
    with LlamaServer() as server:
        yield server.start(families.model("qwen3.5"), 4096)


class RefusesTemplateSwitches(FakeServer):
    def refusal(self, body):
        if "chat_template_kwargs" in body:
            return error(400, "chat_template_kwargs: Extra inputs are not permitted")
        return None


# Thinking that is turned off


def test_a_client_turns_thinking_off_in_its_own_words(proxy, serve, qwen, api, prefix):
    model = serve(qwen, prefix, params=THINKING_ON, **BUDGET)
    reply = proxy.ask(model, api=api, stream=True, **NO_THOUGHT[api])
    assert (reply.thought, reply.text) == ("", ANSWER_TEXT)
    assert proxy.ask(model, api=api).thought


def test_a_clients_own_switch_for_the_template_wins(proxy, serve, qwen):
    reply = proxy.ask(serve(qwen, **BUDGET), reasoning_effort="none", chat_template_kwargs={"enable_thinking": True})
    assert reply.thought


def test_a_server_that_refuses_the_switch_still_answers(proxy, serve, own):
    model = serve(own(RefusesTemplateSwitches()), "openai", mode="enforce")
    assert proxy.ask(model, api="messages", **NO_THOUGHT["messages"]).text == DONE


# The fields of /v1/messages


def test_stop_sequences_end_the_answer(proxy, serve, qwen, prefix, stream):
    model = serve(qwen, prefix)
    reply = proxy.ask(model, api="messages", stream=stream, stop_sequences=[" is"], top_k=1, **NO_THOUGHT["messages"])
    assert reply.text == "The answer"


def test_they_reach_the_server_for_that_request_alone(proxy, serve, own, prefix):
    server = own(FakeLlama())
    model = serve(server, prefix, params={"extra_body": {"min_p": 0.1}})
    proxy.ask(model, api="messages", stop_sequences=["x"], top_k=3)
    proxy.ask(model, api="messages")
    sent = [(chat.get("stop"), chat.get("top_k"), chat["min_p"]) for chat in server.chats]
    assert sent == [(["x"], 3, 0.1), (None, None, 0.1)]


def test_a_field_that_the_deployment_drops_stays_dropped(proxy, serve, own):
    server = own(FakeLlama())
    model = serve(server, "openai", params={"additional_drop_params": ["top_k"]})
    proxy.ask(model, api="messages", stop_sequences=["x"], top_k=3)
    assert (server.chats[0]["stop"], "top_k" in server.chats[0]) == (["x"], False)


@pytest.mark.parametrize("mode", ["off", "observe"])
def test_a_model_that_is_left_alone_gets_the_same_bytes(proxy, bare, serve_both, own, prefix, mode):
    server = own(FakeLlama())
    model = serve_both(server, prefix, mode=mode)
    for side in proxy, bare:
        side.ask(model, [HELLO, EMPTY], api="messages", stop_sequences=["x"], **NO_THOUGHT["messages"])
    ours, theirs = (sent for sent in server.received if sent.path in ("/v1/chat/completions", "/v1/responses"))
    assert (ours.path, ours.content) == (theirs.path, theirs.content)


# A history that ends in an empty message


def test_an_empty_last_message_is_no_prefill(proxy, serve, qwen, api, stream):
    reply = proxy.ask(serve(qwen, params=THINKING_ON, **BUDGET), [HELLO, EMPTY], api=api, stream=stream)
    assert reply.thought
    assert (reply.text, reply.finishes) == (ANSWER_TEXT, ["stop"])


@pytest.mark.parametrize("content", [None, "", "\n\n", [], [{"type": "text", "text": ""}]])
def test_each_form_of_it_is_left_out(proxy, serve, own, content):
    server = own(FakeLlama())
    empty = {"role": "assistant", "content": content}
    proxy.ask(serve(server, "openai"), [HELLO, empty, empty])
    assert server.chats[0]["messages"] == [HELLO]


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        ([HELLO, EMPTY | {"content": "The"}], {}),
        ([HELLO, EMPTY | {"reasoning_content": "Hm"}], {}),
        ([HELLO, EMPTY], {"continue_final_message": True}),
        ([HELLO, EMPTY, HELLO], {}),
    ],
)
def test_a_prefill_and_an_earlier_empty_message_stay(proxy, serve, own, messages, fields):
    server = own(FakeLlama())
    proxy.ask(serve(server), messages, **fields)
    assert server.chats[0]["messages"] == messages


# An empty list of tools


@pytest.mark.parametrize("fields", [{"tools": []}, {"tools": [], "tool_choice": "auto"}, {"tool_choice": "auto"}])
def test_an_empty_list_of_tools_is_left_out_where_it_is_refused(proxy, serve, own, prefix, stream, fields):
    server = own(FakeVllm())
    model = serve(server, prefix)
    assert proxy.ask(model, stream=stream, **fields).text == DONE

    proxy.ask(model, tools=True, tool_choice="auto")
    assert server.chats[-1]["tools"]
    assert server.chats[-1]["tool_choice"] == "auto"


def test_a_server_that_takes_it_is_sent_it(proxy, serve, own):
    server = own(FakeLlama())
    assert "x-guards-mends" not in proxy.ask(serve(server, "openai"), tools=[]).headers
    assert server.chats[0]["tools"] == []


# Half of a surrogate pair


def post_as_javascript_would(side, model, text, api="chat", path=None):
    body = turns.request_body(model, text, api, False, None, False)
    headers = {"content-type": "application/json"}
    return side.http.post(path or turns.PATHS[api], content=json.dumps(body), headers=headers)


def test_half_of_a_pair_is_replaced_and_the_rest_stays(proxy, serve, own, api):
    server = own(FakeLlama())
    response = post_as_javascript_would(proxy, serve(server), "\ude00 é 😀 \\ud83d \ud83d", api)
    assert response.status_code == 200
    assert server.chats[0]["messages"][0]["content"] == "\ufffd é 😀 \\ud83d \ufffd"


def test_a_session_goes_on_after_a_result_that_ends_in_one(proxy, serve, thinker, prefix):
    history = [*turns.tool_loop(["All good \ud83d"]), {"role": "assistant", "content": "Yes."}, HELLO]
    response = post_as_javascript_would(proxy, serve(thinker, prefix), history)
    assert response.json()["choices"][0]["message"]["content"] == ANSWER_TEXT


def test_its_tokens_are_counted(proxy, serve, own):
    response = post_as_javascript_would(
        proxy, serve(own(FakeLlama())), "\ud83d", "messages", "/v1/messages/count_tokens"
    )
    assert response.json()["input_tokens"] > 0


@pytest.mark.parametrize("guards", [{"mode": "off"}, {"mode": "observe"}, {"mend_requests": False}])
def test_for_another_model_it_is_still_refused(proxy, serve, own, api, guards):
    server = own(FakeLlama())
    model = serve(server, **guards)
    assert post_as_javascript_would(proxy, model, "\ud83d", api).status_code == 400
    assert server.chats == []
    assert post_as_javascript_would(proxy, model, "😀 \\ud83d").status_code == 200
