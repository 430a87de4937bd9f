"""The words that the guard adds after a cut: to end a thought, to steer the model, and to tell the user of a loop."""

from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.request import demands_call, may_call

WRAP_UP = "\n\nI have thought enough, so I will stop here and give my answer now.\n"
WRAP_UP_WITH_TOOLS = (
    "\n\nI have thought enough. If a tool fits, I will call it now, in exactly the given format. "
    "If none fits, or I have its result, I will say so.\n"
)
"""Told only to answer, a model often describes its call. Told to call, it does so where no tool fits."""
WRAP_UP_TO_CALL = "\n\nI have thought enough. I will call the tool now, in exactly the given format.\n"
WRAP_UP_OF_A_QUESTION = "\n\nI have thought enough. I will reply with one word, yes or no, and nothing else.\n"
"""Where the model was asked whether it meant a call, its wrap-up must not decide that for it."""


def wrap_up(body: Json) -> str:
    """The words that end a thought which is carried on."""
    if demands_call(body):
        return WRAP_UP_TO_CALL
    return WRAP_UP_WITH_TOOLS if may_call(body) else WRAP_UP


LOOP_NOTICE = "[This reply was cut off because the model kept repeating itself.]"
ACT_NOW = "Do not start over or think at length. Give your answer, or make your next tool call, now."
_STEERS = {
    Part.THOUGHT: "Your reasoning was cut off because {why}. " + ACT_NOW,
    Part.ANSWER: "Your reply was cut off because {why}. Continue from exactly where it stopped, and keep it short.",
    Part.CALL: (
        "Your last tool call was cut off because {why}, so it was not run. "
        "Work in smaller pieces: split it into several shorter calls."
    ),
}
_LOOP_STEERS = _STEERS | {
    Part.ANSWER: "Your reply was cut off because {why}. Leave the repeated part behind, and give a short final answer.",
    Part.CALL: "Your last tool call was cut off because {why}, so it was not run. Try again without the repeats.",
}


def steer(cut: Cut) -> str | None:
    """The message that gets a model going again after this cut, if one can."""
    why = cut.cause.facts.told_to_model
    if why is None:
        return None
    steers = _LOOP_STEERS if cut.cause is Cause.LOOP else _STEERS
    return steers[cut.part].format(why=why)
