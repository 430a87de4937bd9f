"""A thought was cut by its budget, a loop or the deadline, and the client wants an answer all the same."""

from litellm_guards.checks.verdicts import CarryOn, Steer, Verdict
from litellm_guards.core.report import Cause, Part, steer
from litellm_guards.generate.ended import Ended

_LEAVE_ROOM = (Cause.THINKING_BUDGET, Cause.ANSWER_ROOM, Cause.LOOP, Cause.DEADLINE)


def check(ended: Ended) -> Verdict | None:
    cut = ended.cut
    if cut is None or cut.part is not Part.THOUGHT:
        return None
    if cut.cause not in _LEAVE_ROOM or not ended.wants_answer:
        return None
    if ended.can_carry_on:
        return CarryOn(cut.cause)
    return Steer(cut.cause, steer(cut) or "", said=ended.thought)
