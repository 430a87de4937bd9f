"""Random turns in which causes combine. Whatever happens, the client gets the calls that the model meant, or none."""

import json
import random
from dataclasses import dataclass, field
from itertools import takewhile

from rig.fakes.engines import FakeLlama
from rig.fakes.host import event
from rig.fakes.script import Drop, Finish, Raw, call, muse, say
from rig.leaks import SHAPES
from rig.turns import tools_for

BUDGET = 20
SCHEMA = {
    "type": "object",
    "properties": {"tag": {"type": "string"}, "size": {"type": "integer"}},
    "required": ["tag", "size"],
}
TOOLS = [{"name": name, "description": "Does it.", "parameters": SCHEMA} for name in ("bash", "edit")]
SIZES = {"valid": {"size": 1}, "repairable": {"size": "1"}, "invalid": {}}
ENDINGS = {
    "by itself": Finish(),
    "cut": Finish("length"),
    "dropped": Drop(),
    "unparsed": Raw(event({"error": {"code": 500, "message": "Failed to parse input at pos 3"}})),
    "cache full": Raw(event({"error": {"code": 500, "message": "Context size has been exceeded."}})),
}
KINDS = ["parsed"] * 5 + ["as text"] * 2 + ["proposed"] * 3 + ["yes", "yes", "no", "thought", "empty"]


@dataclass
class Generation:
    kind: str
    ending: str
    calls: list = field(default_factory=list)
    text: str = ""

    @property
    def tags(self):
        return [arguments["tag"] for _, arguments in self.calls]

    def first_step(self):
        """All that counts of calls that are written as text after a cut thought."""
        calls = list(takewhile(lambda each: each[0] == self.calls[0][0], self.calls))
        return Generation(self.kind, self.ending, calls, self.text)

    @property
    def is_sound(self):
        return self.ending == "by itself" and all("size" in arguments for _, arguments in self.calls)

    @property
    def is_an_answer(self):
        """One that the client could have had, were it not for the guard."""
        return self.ending == "by itself" and bool(self.calls or self.text)

    def steps(self):
        if self.kind == "thought":
            return [*muse(2 * BUDGET), Finish()]
        steps = say(self.text)
        if self.kind == "parsed":
            for index, (name, arguments) in enumerate(self.calls):
                steps += call(name, json.dumps(arguments), index)
        return [*steps, ENDINGS[self.ending]]


def generation(chance, earlier):
    if earlier and chance.random() < 0.25:
        return chance.choice(earlier)  # at temperature 0, a model often says the same again
    kind = chance.choice(KINDS)
    ending = chance.choice(["by itself"] * 8 + [*ENDINGS])
    if kind in ("thought", "empty"):
        return Generation(kind, ending)
    if kind in ("yes", "no"):
        return Generation(kind, ending, text=kind)

    calls = []
    for index in range(chance.randint(1, 3)):
        size = SIZES[chance.choice(["valid", "valid", *SIZES])]
        calls.append((chance.choice(TOOLS)["name"], {"tag": f"tag{len(earlier)}x{index}"} | size))
    text = "" if kind == "parsed" else "\n".join(SHAPES["hermes"](*each) for each in calls)
    if kind == "proposed":
        text += "\nThat is what I would run. Shall I go ahead?"
    return Generation(kind, ending, calls, text)


def follows_a_cut_thought(played, at):
    """A thought is carried on. Where that brings nothing, the model is shown its thought and asked again."""
    kinds = [each.kind for each in played[:at]]
    return kinds[-1:] == ["thought"] or kinds[-2:] == ["thought", "empty"]


def may_be_delivered(played):
    """Each list of calls that the rules allow, by their tags."""
    allowed = [[]]
    first_answer = next((at for at, each in enumerate(played) if each.is_an_answer), len(played))
    for at, each in enumerate(played):
        is_retry = at > first_answer
        if each.kind != "parsed" and follows_a_cut_thought(played, at):
            each = each.first_step()
        said_yes = any(later.kind == "yes" and later.is_sound for later in played[at + 1 :])
        if each.kind == "parsed" and each.ending == "cut" and not is_retry:
            allowed.append(each.tags[:-1])
        if each.kind == "parsed":
            is_meant = each.is_sound or (each.ending == "by itself" and not is_retry)
        else:
            is_meant = said_yes or (each.kind == "as text" and each.is_sound)
        if is_meant:
            allowed.append(each.tags)
    return allowed


def test_the_calls_are_one_generations_and_the_first_answer_is_never_lost(proxy, serve, own, api, stream):
    chance = random.Random(f"{api} {stream}")
    played = []

    def script(_):
        played.append(generation(chance, played))
        return played[-1].steps()

    model = serve(own(FakeLlama(script)), max_thinking_tokens=BUDGET)
    from_a_retry = 0
    for _ in range(60):
        played.clear()
        reply = proxy.ask(model, api=api, stream=stream, tools=tools_for(api, TOOLS))
        tags = [json.loads(arguments)["tag"] for _, arguments in reply.calls]
        assert tags in may_be_delivered(played), played
        from_a_retry += bool(tags) and tags != played[0].tags

        first = next((each for each in played if each.kind not in ("thought", "empty")), None)
        if first and first.is_an_answer:
            assert reply.error is None, played
            assert tags or (first.kind != "parsed" and reply.text == first.text), played
    assert from_a_retry
