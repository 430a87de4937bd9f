"""A request that carries a conversation on without its tools, as Codex's request for a summary does."""

from dataclasses import replace
from threading import Event

import httpx
import pytest

from rig import families
from rig.dialogue import Dialogue, filler, logged_turns, toolbox
from rig.fakes.engines import FakeLlama, FakeSglang
from rig.fakes.host import error
from rig.fakes.script import Finish, Raw, Until, call, muse, paced, say, think
from rig.history import OPENING, step
from rig.llama import LlamaServer

SUMMARY = [*say("In short."), Finish()]
LONG_START = [*muse(150, "content"), *say(".")]
LONG_TEXT = "".join(step["content"] for step in LONG_START)
CALL_AS_TEXT = '<tool_call>\n{"name": "tool_0", "arguments": {"path": "a"}}\n</tool_call>'


def summary_of(proxy, model, api="chat", stream=False, **extra):
    """The reply to a request with no tools, after a turn that had some."""
    dialogue = Dialogue(proxy.http, model, api, stream, tools=toolbox(3, 200))
    assert dialogue.say(filler(3000)).status == 200
    logged_turns(proxy, model, 1)
    return replace(dialogue, tools=[]).say("Sum up.", **extra)


def when_forbidden(steps):
    """A model that sums up, unless it is shown tools that it may not call."""
    return lambda body: steps if body.get("tool_choice") == "none" else SUMMARY


def test_a_real_server_reads_only_what_is_new(proxy, serve, thinker, api):
    model = serve(thinker)
    reply = summary_of(proxy, model, api, stream=True)
    assert (reply.text, reply.finishes) == ("The answer is ready!", ["stop"])
    assert reply.headers["x-guards-mends"] == "dropped_tools"
    _, line = logged_turns(proxy, model, 2)
    assert (line["mends"], line["cache_miss"]) == (["dropped_tools"], None)
    assert line["prompt_tokens"] - line["cached_tokens"] < 100
    assert len(proxy.lines("mend=dropped_tools", model)) == 1


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5"])
def test_a_template_that_drops_old_thoughts_reads_only_what_is_new_too(proxy, serve, own, family):
    model = serve(own(LlamaServer()).start(families.model(family, "brief"), 8192))
    history = list(OPENING)
    for number, text in enumerate(["", "I will read it.", ""]):
        history += step(number, filler(500), thought="\nThis one is next.\n")
        history[-2]["content"] = text
    proxy.ask(model, history, tools=True)
    logged_turns(proxy, model, 1)

    reply = proxy.ask(model, [*history, *step(9, "Done.", thought="Last."), {"role": "user", "content": "Sum up."}])
    assert (reply.text, reply.headers["x-guards-mends"]) == ("The answer is ready!", "dropped_tools")
    last_turn, summary = logged_turns(proxy, model, 2)
    assert summary["cached_tokens"] > last_turn["prompt_tokens"] - 10


@pytest.mark.parametrize(
    ("guards", "mends"), [({"mend_requests": False}, []), ({"mode": "observe"}, ["dropped_tools"])], ids=str
)
def test_without_the_mend_the_lost_cache_is_reported(proxy, serve, thinker, guards, mends):
    model = serve(thinker, **guards)
    assert "x-guards-mends" not in summary_of(proxy, model).headers
    _, line = logged_turns(proxy, model, 2)
    assert (line["mends"], line["cache_miss"]) == (mends, "tools")


@pytest.mark.parametrize(
    "no_answer",
    [
        [*think("Hm."), Finish()],
        [*call("tool_0", '{"path": "a"}'), Finish("tool_calls")],
        [*say("Let me look."), *call("tool_0", '{"path": "a"}'), Finish("tool_calls")],
        [*say('Let me look. <tool_call>\n{"name": "tool_0", "arguments": {"path": "a"}}\n</tool_call>'), Finish()],
        [*say("Let me"), Raw(b'data: {"error": {"code": 500, "message": "Failed to parse input"}}\n\n')],
        [*muse(4000, "content"), Finish()],
    ],
    ids=["empty", "a call", "words and a call", "a call as text", "an error", "cut by the window"],
)
def test_with_no_answer_it_is_sent_as_it_came(proxy, serve, own, stream, no_answer):
    server = own(FakeLlama(when_forbidden(no_answer), window=4200))
    model = serve(server)
    reply = summary_of(proxy, model, stream=stream)
    assert (reply.thought, reply.text, reply.calls, reply.finishes) == ("", "In short.", [], ["stop"])
    assert (reply.report, reply.headers.get("x-guards-mends")) == (None, None)
    first, with_tools, as_it_came = server.chats
    assert (with_tools["tools"], with_tools["messages"]) == (first["tools"], as_it_came["messages"])
    assert as_it_came.keys().isdisjoint(["tools", "tool_choice"])
    assert [line["finish_reason"] for line in logged_turns(proxy, model, 2)] == ["stop", "stop"]


class Overheard(httpx.HTTPTransport):
    """Sets `has_text` as soon as an early word of `LONG_TEXT` has reached the client."""

    def __init__(self):
        super().__init__()
        self.has_text = Event()

    def handle_request(self, request):
        response = super().handle_request(request)
        content = b""
        for piece in response.stream:
            content += piece
            if b" bc" in content:
                self.has_text.set()
        response.close()
        return httpx.Response(response.status_code, headers=response.headers, content=content)


@pytest.fixture
def streamed_summary(proxy, serve, own):
    """The reply of a model that goes on with `rest` only once the client has the start of its answer."""

    def streamed_summary(rest, api="chat"):
        transport = Overheard()
        server = own(FakeLlama(when_forbidden([*LONG_START, Until(transport.has_text.is_set), *rest])))
        model = serve(server)
        http = own(httpx.Client(base_url=proxy.url, headers=proxy.http.headers, timeout=120, transport=transport))
        dialogue = Dialogue(http, model, api, stream=True, tools=toolbox(3, 200))
        dialogue.say(filler(3000))
        logged_turns(proxy, model, 1)
        reply = replace(dialogue, tools=[]).say("Sum up.")
        assert (reply.error, reply.headers["x-guards-mends"], len(server.chats)) == (None, "dropped_tools", 2)
        assert [line["finish_reason"] for line in logged_turns(proxy, model, 2)] == ["stop", "stop"]
        return reply

    return streamed_summary


@pytest.mark.parametrize(
    "end", [" That is all.", " It ends in a bracket: <", f" I wrote {CALL_AS_TEXT} and it worked."]
)
def test_a_long_answer_streams_while_the_model_writes(streamed_summary, api, end):
    reply = streamed_summary([*say(end), Finish()], api)
    assert (reply.text, reply.finishes) == (LONG_TEXT + end, ["stop"])


@pytest.mark.parametrize(
    "late_call",
    [[*call("tool_0", '{"path": "a"}'), Finish("tool_calls")], [*say(CALL_AS_TEXT), Finish()]],
    ids=["a call", "a call as text"],
)
def test_a_call_after_the_stream_has_begun_is_left_out(streamed_summary, api, late_call):
    reply = streamed_summary([*say(" Now. "), *late_call], api)
    assert (reply.text, reply.calls, reply.finishes) == (LONG_TEXT + " Now. ", [], ["stop"])


def test_a_long_answer_that_begins_with_a_call_is_sent_as_it_came(proxy, serve, own):
    script = [*say(CALL_AS_TEXT), *paced(LONG_START, 0.002), Finish()]
    assert summary_of(proxy, serve(own(FakeLlama(when_forbidden(script)))), stream=True).text == "In short."


def test_a_server_that_refuses_the_tools_gets_the_request_as_it_came(proxy, serve, own):
    server = own(FakeLlama(SUMMARY))
    server.refusal = lambda body: error(400, "not supported") if body.get("tool_choice") == "none" else None
    assert summary_of(proxy, serve(server)).text == "In short."
    assert "tools" not in server.chats[-1]


def test_the_clients_own_limit_cuts_it_once(proxy, serve, own):
    server = own(FakeLlama(when_forbidden([*muse(500, "content"), Finish()])))
    reply = summary_of(proxy, serve(server), limit=50)
    assert (reply.finishes, reply.output_tokens, len(server.chats)) == (["length"], 50, 2)


@pytest.mark.parametrize(
    ("kind", "window", "words", "extra"),
    [
        (FakeSglang, 32768, 1, {}),
        (FakeLlama, 32768, 1, {"response_format": {"type": "json_object"}}),
        (FakeLlama, 4200, 600, {}),
    ],
    ids=["a server that hides forbidden tools", "a format", "no room for the tools"],
)
def test_it_goes_as_it_came_where_tools_would_not_help(proxy, serve, own, kind, window, words, extra):
    server = own(kind(SUMMARY, window=window))
    dialogue = Dialogue(proxy.http, serve(server), tools=toolbox(3, 200))
    dialogue.say(filler(3000))
    assert replace(dialogue, tools=[]).say(filler(words), **extra).text == "In short."
    assert ["tools" in chat for chat in server.chats] == [True, False]


def test_it_goes_to_the_replica_of_its_conversation(proxy, serve, own, api):
    one, other = own(FakeLlama(SUMMARY)), own(FakeLlama(SUMMARY))
    model = serve(other, name=serve(one))
    for _ in range(5):
        assert summary_of(proxy, model, api).headers["x-guards-mends"] == "dropped_tools"
