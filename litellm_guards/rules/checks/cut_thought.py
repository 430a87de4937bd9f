"""A thought was cut by its budget, a loop or the deadline, and the client wants an answer all the same."""

from litellm_guards.rules.checks.verdicts import CarryOn, Steer, Verdict
from litellm_guards.rules.outcome import Part
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.wording import steer


def check(ended: Ended) -> Verdict | None:
    cut = ended.cut
    if cut is None or cut.part is not Part.THOUGHT:
        return None
    if not cut.cause.facts.leaves_room_to_answer or not ended.wants_answer:
        return None
    if ended.can_carry_on:
        return CarryOn(cut.cause)
    return Steer(cut.cause, steer(cut) or "", said=ended.thought)
