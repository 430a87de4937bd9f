"""With no setting, a cut thought is followed by an answer, unless the client says that it can steer."""

from litellm_guards.rules.wording import ACT_NOW, WRAP_UP
from rig.fakes.generic import FakeServer
from rig.fakes.script import Finish, muse, say
from rig.scripted import ANSWER_TEXT


def test_a_stock_client_gets_an_answer(proxy, serve, ruminator, api, stream):
    reply = proxy.ask(serve(ruminator, max_thinking_tokens=20), api=api, stream=stream)
    assert (reply.text, reply.finishes) == (ANSWER_TEXT, ["stop"])


def test_one_that_steers_gets_its_stop_unless_a_setting_says_otherwise(proxy, serve, ruminator, api):
    model, steers = serve(ruminator, max_thinking_tokens=20), {"steers": "true"}
    assert proxy.ask(model, api=api, guards=steers).finishes == ["length"]
    assert proxy.ask(model, api=api, guards={"steers": "false"}).text == ANSWER_TEXT
    assert proxy.ask(model, api=api, guards=steers | {"on_thinking_cut": "answer"}).text == ANSWER_TEXT


def test_a_server_that_cannot_continue_a_thought_is_steered_by_the_proxy(proxy, serve, own, api, stream):
    def script(body):
        return [*muse(5), *say("Yes."), Finish()] if len(body["messages"]) > 1 else [*muse(500), Finish()]

    server = own(FakeServer(script))
    reply = proxy.ask(serve(server, max_thinking_tokens=20), api=api, stream=stream)
    _, thought, steer = server.chats[1]["messages"]
    assert (reply.text, reply.finishes, reply.thought) == ("Yes.", ["stop"], thought["content"] + WRAP_UP)
    assert (steer["role"], ACT_NOW in steer["content"]) == ("user", True)


def test_the_cut_that_keeps_room_for_the_answer_does_not_blame_the_budget(proxy, serve, ruminator):
    report = proxy.ask(serve(ruminator, loop_detection=False), limit=600).report
    assert (report["cause"], report["action"], report["limit"]) == ("answer_room", "answered", 344)


def test_a_starved_limit_is_lifted_for_a_short_prompt_on_a_small_window(proxy, serve, small, thinker):
    assert proxy.ask(serve(small), "say hi", stream=True, tools=True, limit=1).text == ANSWER_TEXT
    assert proxy.ask(serve(thinker), "say hi", stream=True, tools=True, limit=1).output_tokens == 1
