"""A request that overflows is shortened where nothing else can take it, and otherwise gets its error."""

import pytest

from rig.dialogue import logged_turns
from rig.fakes.engines import FakeLlama, FakeVllm
from rig.fakes.generic import FakeServer
from rig.fakes.host import error
from rig.fakes.script import Finish, in_turn, say
from rig.history import OPENING, on_api, results_in, step, steps, text_of

WINDOW = 8192
LARGE_STEP = [*OPENING, *step(1, text_of(100)), *step(2, *[text_of(3000)] * 3)]


def small_steps(count, tokens=500):
    return [*OPENING, *steps(count, text_of(tokens))]


def mends(reply):
    return reply.headers.get("x-guards-mends")


def is_overflow(reply):
    return reply.status == 400 and "prompt is too long" in reply.error["message"]


class CannotCount(FakeServer):
    """It tells its window only when it refuses."""

    def refusal(self, body):
        if self.count(body) >= self.window:
            return error(400, f"This model's maximum context length is {self.window} tokens.")
        return None


@pytest.fixture
def server(own):
    return own(FakeLlama(window=WINDOW))


def test_a_large_step_is_shortened(proxy, serve, server, api, stream):
    model = serve(server)
    reply = proxy.ask(model, on_api(api, LARGE_STEP), api=api, stream=stream, tools=True)
    assert (reply.text, mends(reply)) == ("It is done.", "large_step")
    [sent] = server.chats
    small, *large = results_in(sent["messages"])
    assert (small, len(large)) == (text_of(100), 3)
    assert all(result.startswith("start the") and result.endswith("the end") for result in large)
    assert 0.9 * WINDOW / 4 < len(" ".join(large).split()) <= WINDOW / 4
    assert reply.header("prompt-tokens") == server.count(sent)
    [line] = logged_turns(proxy, model, 1)
    assert (line["version"], line["mends"], line["finish_reason"]) == (1, ["large_step"], "stop")
    assert len(proxy.lines("mend=large_step", model)) == 1


@pytest.mark.parametrize("on_overflow", ["error", "trim"])
def test_a_request_that_fits_is_never_shortened(proxy, serve, server, on_overflow):
    messages = [*OPENING, *step(1, text_of(500), thought="Hm."), *step(2, text_of(7200))]
    reply = proxy.ask(serve(server, on_overflow=on_overflow), messages, tools=True)
    assert (mends(reply), server.chats[0]["messages"]) == (None, messages)


@pytest.mark.parametrize(
    ("messages", "guards"),
    [
        (small_steps(20), {}),
        ([*small_steps(14), *step(99, text_of(3000))], {}),
        ([{"role": "user", "content": text_of(9000)}, *LARGE_STEP[2:]], {"on_overflow": "trim"}),
        (LARGE_STEP, {"on_overflow": "trim", "mend_requests": False}),
    ],
    ids=["small steps", "too long even so", "the user's own text", "no mends"],
)
def test_the_overflow_error_is_that_of_the_whole_request(proxy, serve, server, messages, guards):
    model = serve(server, **guards)
    reply = proxy.ask(model, messages)
    assert (reply.error["code"], server.chats) == ("context_length_exceeded", [])
    assert f"{server.count({'messages': messages})} tokens > {WINDOW}" in reply.error["message"]
    assert logged_turns(proxy, model, 1)[0]["mends"] == []
    assert len(proxy.lines("on_overflow", "refused", model)) == 1


def test_a_loop_that_never_compacts_gets_to_its_end_on_a_real_server(proxy, serve, thinker):
    model = serve(thinker, context_cap=4096, on_overflow="trim")
    replies = [proxy.ask(model, small_steps(count, 300), tools=True) for count in range(1, 25)]
    assert {reply.text for reply in replies} == {"The answer is ready!"}
    assert (mends(replies[0]), mends(replies[-1])) == (None, "old_results")

    lines = logged_turns(proxy, model, len(replies))
    read = [line["prompt_tokens"] - line["cached_tokens"] for line in lines]
    assert sum(read) < 2.5 * len(replies) * read[1]
    assert {line["cache_miss"] for line in lines} == {None}


def test_a_header_asks_for_trim_for_its_own_request_alone(proxy, serve, server, api):
    model = serve(server)
    messages = on_api(api, small_steps(20))
    assert mends(proxy.ask(model, messages, api=api, tools=True, guards={"on_overflow": "trim"})) == "old_results"
    assert is_overflow(proxy.ask(model, messages, api=api, tools=True))
    results = results_in(server.chats[0]["messages"])
    assert (len(results), results[-1]) == (20, text_of(500))


@pytest.mark.parametrize(("messages", "mend"), [(LARGE_STEP, "large_step"), (small_steps(30), "old_results")])
def test_a_server_that_cannot_count_gets_the_shorter_request_after_it_refuses(
    proxy, serve, own, stream, messages, mend
):
    server = own(CannotCount(window=WINDOW))
    reply = proxy.ask(serve(server, on_overflow="trim"), messages, stream=stream, tools=True)
    assert (reply.text, mends(reply)) == ("It is done.", mend)
    assert server.chats[0]["messages"] == messages


def test_a_retry_starts_with_the_same_shortened_history(proxy, serve, own):
    server = own(FakeVllm(in_turn([Finish()], [*say("Done."), Finish()]), window=WINDOW))
    reply = proxy.ask(serve(server), LARGE_STEP, tools=True)
    first, retry = (chat["messages"] for chat in server.chats)
    assert (reply.text, reply.report["mends"]) == ("Done.", ["large_step"])
    assert retry[: len(first) - 1] == first[:-1]
    assert retry[len(first) - 1]["content"].startswith(first[-1]["content"])


def test_cleared_results_of_one_call_are_not_taken_for_repeats(proxy, serve, server):
    messages = list(OPENING)
    for number in range(40):
        reply, result = step(number, f"{number:03} {text_of(300)}")
        reply["tool_calls"][0]["function"]["arguments"] = '{"path": "src"}'
        messages += [reply, result]
    assert mends(proxy.ask(serve(server, on_overflow="trim"), messages, tools=True)) == "old_results"
    assert server.chats[0].get("tool_choice") != "none"


def test_a_wider_replica_gets_the_whole_request(proxy, serve, server, own):
    wider = own(FakeLlama(window=2 * WINDOW))
    model = serve(wider, name=serve(server))
    assert {mends(proxy.ask(model, LARGE_STEP, tools=True)) for _ in range(4)} == {None}
    assert server.chats == []


@pytest.mark.parametrize("kind", ["context_window_fallbacks", "fallbacks"])
def test_a_fallback_with_room_gets_the_whole_request(proxy, serve, server, own, api, kind):
    wider = own(FakeLlama(window=2 * WINDOW))
    model = serve(server, on_overflow="trim")
    reply = proxy.ask(model, on_api(api, LARGE_STEP), api=api, tools=True, **{kind: [{model: [serve(wider)]}]})
    assert (reply.text, server.chats) == ("It is done.", [])
    assert results_in(wider.chats[0]["messages"]) == results_in(LARGE_STEP)


def test_a_fallback_with_no_room_is_not_waited_for(proxy, serve, server, own):
    narrower = own(FakeLlama(window=WINDOW // 2))
    model = serve(server)
    reply = proxy.ask(model, LARGE_STEP, tools=True, context_window_fallbacks=[{model: [serve(narrower)]}])
    assert (mends(reply), len(server.chats), narrower.chats) == ("large_step", 1, [])


def test_a_set_limit_holds_for_a_shortened_request_too(proxy, serve, server):
    reply = proxy.ask(serve(server, max_thinking_tokens=100), LARGE_STEP, tools=True, n=2)
    assert (reply.error["code"], server.chats) == ("guards_limit_not_enforceable", [])


@pytest.mark.parametrize(("messages", "mend"), [(LARGE_STEP, "large_step"), (small_steps(20), "old_results")])
def test_observe_mode_only_records(proxy, serve, own, messages, mend):
    server = own(FakeVllm(window=WINDOW))
    model = serve(server, mode="observe", on_overflow="trim")
    reply = proxy.ask(model, messages, tools=True)
    assert (reply.status, mends(reply)) == (400, None)
    assert [chat["messages"] for chat in server.chats] == [messages]
    assert logged_turns(proxy, model, 1)[0]["mends"] == [mend]
    assert len(proxy.lines("would", f"mend={mend}", model)) == 1
