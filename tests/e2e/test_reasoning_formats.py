import pytest

from rig import scripted
from rig.fakes.generic import FakeServer
from rig.fakes.script import Finish, muse, say
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT


@pytest.fixture(scope="module")
def inline():
    """Its template opens the thought, so its stream has no opening tag."""
    with LlamaServer() as server:
        yield server.start(scripted.model("ruminator"), 40192, "--reasoning-format", "none")


def test_an_inline_thought_with_no_opening_tag_is_cut(proxy, serve, inline, api, stream):
    reply = proxy.ask(serve(inline, max_thinking_tokens=100, on_thinking_cut="stop"), api=api, stream=stream)
    assert (reply.finishes, reply.output_tokens) == (["length"], 100)


def test_an_inline_thought_is_closed_and_carried_on(proxy, serve, inline, stream):
    reply = proxy.ask(serve(inline, max_thinking_tokens=100, on_thinking_cut="answer"), stream=stream)
    assert reply.text.endswith(ANSWER_TEXT)
    assert (reply.thought + reply.text).count("Now") == 1
    assert reply.finishes == ["stop"]


def test_an_answer_with_thinking_off_is_no_thought(proxy, serve, inline):
    off = {"enable_thinking": False}
    reply = proxy.ask(serve(inline, max_thinking_tokens=2), stream=True, chat_template_kwargs=off)
    assert (reply.text.strip(), reply.report) == (ANSWER_TEXT, None)


def test_tags_may_be_split_across_chunks(proxy, serve, own, api, stream):
    def script(thought):
        opening = [{"content": part} for part in ("<th", "ink>")]
        closing = [{"content": part} for part in ("</", "thi", "nk>")]
        return [*opening, *muse(thought, "content"), *closing, *say("word " * 100), Finish()]

    for thought, finish in ((20, "stop"), (200, "length")):
        model = serve(own(FakeServer(script(thought))), max_thinking_tokens=50)
        assert proxy.ask(model, api=api, stream=stream).finishes == [finish]


def test_reasoning_may_be_named_reasoning(proxy, serve, own, stream, prefix):
    model = serve(own(FakeServer(muse(200, "reasoning"))), prefix, max_thinking_tokens=50)
    assert len(proxy.ask(model, stream=stream).thought.split()) == 50


def test_an_answer_may_mention_the_tag(proxy, serve, own, api):
    text = "Models write <think> and then " + "many words " * 100
    reply = proxy.ask(serve(own(FakeServer([*say(text), Finish()])), max_thinking_tokens=10), api=api, stream=True)
    assert (reply.text, reply.finishes) == (text, ["stop"])


def test_any_text_survives_the_wire(proxy, serve, own, stream, prefix):
    text = "data: [DONE] \u2028 \r\n\n \x85 🙂 end"
    model = serve(own(FakeServer([*say(text), Finish()])), prefix, mode="enforce")
    assert proxy.ask(model, stream=stream).text == text
