"""The mends of a long session, beside a second key."""

from dataclasses import replace

from rig.dialogue import Dialogue, toolbox
from rig.fakes.engines import FakeLlama
from rig.history import OPENING, steps, text_of
from rig.turns import ask


def test_tools_are_put_back_only_for_the_key_that_sent_them(serve, own, key):
    server = own(FakeLlama())
    dialogue = Dialogue(key(), serve(server), tools=toolbox(2))
    dialogue.say("Tidy up.")
    replace(dialogue, http=key(), tools=[]).say("Sum up.")
    replace(dialogue, tools=[]).say("Sum up.")
    assert ["tools" in chat for chat in server.chats] == [True, False, True]


def test_a_key_asks_for_trim_for_itself_alone(serve, own, key):
    model = serve(own(FakeLlama(window=4096)))
    messages = [*OPENING, *steps(10, text_of(500))]
    trimming = key(metadata={"guards": {"on_overflow": "trim"}})
    assert ask(trimming, model, messages).headers["x-guards-mends"] == "old_results"
    assert ask(key(), model, messages).error["code"] == "context_length_exceeded"
