"""One time round a turn's loop: what its generation is for, what the client gets of it, and what to do if it fails."""

from dataclasses import dataclass, field, replace

from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.verdicts import Question, Takes
from litellm_guards.rules.outcome import Action, Cut, Report
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.ended import Ended


@dataclass(frozen=True)
class Fallback:
    """The generation that a round is meant to improve on."""

    round: "Round"
    ended: Ended
    """As it came, with no repair."""
    cut: Cut
    """What was wrong with it."""


@dataclass
class Round:
    """Each generation has a round. The defaults are the first round's, and each later round has a fallback."""

    fallback: Fallback | None = None
    takes: Takes = Takes.ANSWER
    is_continuation: bool = False
    """Whether it goes on from the thought of its fallback."""
    notes: tuple[Json, ...] = ()
    """All that has been added to the client's history."""
    open_question: Question | None = None
    """The question about calls that the model has yet to reply to. It stays open if a generation is cut or breaks."""
    reply_schema: Json | None = None
    """That question's."""
    text_before_calls: str = ""
    """Where it takes only calls: the end of the first answer, which the client gets before them."""
    is_sampled: bool = False
    reports: dict[Cause, Report] = field(default_factory=dict)
    """What the client is told if the turn ends with this round, in the order in which it happened."""
    unsent: list[Delta] = field(default_factory=list)
    """What waits for the answer to begin."""

    def report(self, cut: Cut, action: Action, steer: str | None = None) -> None:
        self.reports.pop(cut.cause, None)
        self.reports[cut.cause] = Report(cut, action, steer)

    def release(self, deltas: list[Delta], *, has_answer: bool) -> list[Delta]:
        """Of what the generation lets go, what the client gets now."""
        if self.takes is Takes.ANSWER:
            return deltas
        if self.takes is Takes.CALLS:
            return []
        if not has_answer:
            self.unsent += [delta for delta in deltas if delta.content]
            return []
        deltas = self.unsent + deltas
        self.unsent = []
        return deltas

    def carrying_on(self, ended: Ended, cut: Cut) -> "Round":
        """The round that goes on from this one's thought."""
        following = self._next(ended, cut, Takes.ANSWER_WITHOUT_THOUGHT)
        following.is_continuation = True
        return following

    def asking(self, question: Question, takes: Takes, ended: Ended, repaired: Ended, cut: Cut) -> "Round":
        """The round that puts a question about the `repaired` generation. If that fails, it goes on as it `ended`."""
        following = self._next(ended, cut, takes)
        following.notes += question.messages(repaired)
        if cut.cause.facts.recurs_unless_sampled:
            following.is_sampled = True
        if self.takes is not Takes.CALLS:
            following.text_before_calls = question.text_before_calls(repaired)
        if question.takes is Takes.CALLS:
            following.open_question = question
            following.reply_schema = question.reply_schema(repaired)
        return following

    def _next(self, ended: Ended, cut: Cut, takes: Takes) -> "Round":
        fallback = Fallback(self, ended, cut)
        following = replace(self, fallback=fallback, is_continuation=False, reports=dict(self.reports), unsent=[])
        # Once the first answer's words stand, whatever else it takes to get the calls is hidden from the client.
        if self.takes is Takes.CALLS:
            return following
        following.takes = takes
        following.report(cut, Action.ANSWERED)
        if takes is Takes.ANSWER_WITHOUT_THOUGHT:
            following.unsent = list(ended.thoughts_end)
        return following
