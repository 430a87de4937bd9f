"""Each family's real template on a real llama-server."""

import json

import pytest

from litellm_guards.rules.wording import WRAP_UP
from rig import families
from rig.fakes.engines import replying
from rig.fakes.host import failing, hang
from rig.fakes.relay import Relay
from rig.families import CALL, FAMILIES, IN_A_TOOL_LOOP
from rig.llama import LlamaServer
from rig.scripted import ANSWER_TEXT

BUDGET = 20


@pytest.fixture(scope="module", params=families.THINKERS)
def family(request):
    with LlamaServer() as server:
        yield request.param, server.start(families.model(request.param), 4096)


@pytest.fixture
def ask(proxy, serve, family):
    name, server = family
    model = serve(server, max_thinking_tokens=BUDGET, on_thinking_cut="answer")
    switch = dict(FAMILIES[name].thinking_on)
    return lambda *what, **how: proxy.ask(model, *what, stream=True, chat_template_kwargs=switch, **how)


def test_a_cut_thought_goes_on_to_an_answer(ask):
    reply = ask()
    assert (reply.text.strip(), reply.finishes, reply.report["action"]) == (ANSWER_TEXT, ["stop"], "answered")
    assert (reply.thought.count("Now,"), reply.thought.endswith(WRAP_UP)) == (1, True)


def test_a_cut_thought_in_a_tool_loop_goes_on_to_a_call(ask, family):
    reply = ask(IN_A_TOOL_LOOP, tools=True, logit_bias=families.tipped_to_call(family[0]))
    assert [[name, json.loads(arguments)] for name, arguments in reply.calls] == [CALL]
    assert (reply.text.strip(), reply.finishes) == ("", ["tool_calls"])


def test_a_thought_left_inline_has_its_budget_and_goes_on(ask, family):
    reply = ask(reasoning_format="none")
    thought, answer = reply.text.split(FAMILIES[family[0]].closes)
    assert (reply.report["cause"], reply.report["used"]) == ("thinking_budget", pytest.approx(BUDGET, abs=1))
    assert (thought.count("Now,"), answer.endswith(ANSWER_TEXT), reply.finishes) == (1, True, ["stop"])


@pytest.mark.parametrize(
    "fault", [failing(404), hang, replying({"prompt": "the same"})], ids=["refuses", "hangs", "nonsense"]
)
def test_with_no_render_the_usual_form_is_sent(proxy, serve, own, ruminator, fault):
    relay = own(Relay(ruminator.url))
    relay.overrides["/apply-template"] = fault
    model = serve(relay, max_thinking_tokens=BUDGET, on_thinking_cut="answer", probe_timeout_seconds=0.3)
    assert proxy.ask(model).text == ANSWER_TEXT
