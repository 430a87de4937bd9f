"""What the model has written in one generation, and which of it may go to the client."""

from dataclasses import replace

from litellm_guards.rules import Json, request
from litellm_guards.rules.calls.declared import Tools
from litellm_guards.rules.families import Family
from litellm_guards.rules.outcome import Part
from litellm_guards.rules.request.bounds import Bounds
from litellm_guards.rules.request.estimate import text_tokens
from litellm_guards.rules.stream.bare import BareContent
from litellm_guards.rules.stream.delta import Delta
from litellm_guards.rules.stream.fragments import Calls
from litellm_guards.rules.stream.holdback import Holdback
from litellm_guards.rules.stream.inline import NO_CONTENT, InlineThoughts, continues_a_sentence
from litellm_guards.rules.stream.loops import LoopDetector
from litellm_guards.rules.stream.tally import Tally
from litellm_guards.rules.stream.wrap_up import WrapUpFilter

_WORDS_AFTER_CALL = 16  # tokens; enough to be sure that they are words, and no closing tag
_UNSEEN_CALL_TOKENS = 4  # more than the tokens of one character


class Transcript:
    """Sorts each delta into thought, answer and calls, and holds back what the client can't have yet.

    Its `Generation` adds the deltas, and reads it to decide on a cut.
    """

    def __init__(self, bounds: Bounds, body: Json, tools: Tools, tally: Tally, *, may_be_open: bool) -> None:
        self.part = Part.THOUGHT
        """What the model is writing."""
        self.has_thought = False
        self.has_answer = False
        """Whether the model has written anything but thought and blanks."""
        self.may_be_open = may_be_open
        """Until the first text: whether the template may have opened a thought, and we could find out."""
        self.bare: BareContent | None = None
        """The content so far, for as long as it may turn out to be such a thought."""
        self.inline = InlineThoughts()
        self.calls = Calls(bounds.settings.max_repeats)

        self._bounds = bounds
        self._body = body
        self._tools = tools
        self._tally = tally
        self._thought: list[str] = []
        self._answer: list[str] = []
        self._loops = _loop_detectors()
        self._wrap_up: WrapUpFilter | None = None
        if bounds.follows_thought:
            self._wrap_up = WrapUpFilter(bounds.wrap_up)
        # None where text is never taken for a call, and from the first call that the server parses.
        self._holdback: Holdback | None = None
        if bounds.settings.rescue and request.is_free_to_call(body):
            self._holdback = Holdback(tools)
        # Tokens that the server counted before their text came.
        self._unplaced_tokens = 0
        # Where the turn needs a call: the tokens of the answer that are plain words, and that follow a call as text.
        self._word_tokens = 0
        self._tokens_after_call = 0

    @property
    def thought(self) -> str:
        return "".join(self._thought)

    @property
    def answer(self) -> str:
        return "".join(self._answer)

    @property
    def is_looping(self) -> bool:
        return self._loops[self.part].found

    @property
    def is_holding(self) -> bool:
        return bool(self.calls) or (self._holdback is not None and self._holdback.is_holding)

    @property
    def has_rambled(self) -> bool:
        """Whether the turn needs a call, and more of this answer is unlikely to bring one."""
        patience = self._bounds.words_before_call
        if not patience or self._holdback is None:
            return False
        if self._word_tokens >= patience or self._tokens_after_call >= _WORDS_AFTER_CALL:
            return True
        if self._bounds.takes_only_calls:
            return False
        # A model that is not allowed to stop may write call after call as text. Leave room to ask for a real one.
        return self._holdback.has_whole_call and self._tally.tokens_left < patience

    @property
    def has_sent_a_call_as_text(self) -> bool:
        return self._holdback is not None and self._holdback.has_sent_a_call_as_text

    def add(self, delta: Delta) -> list[Delta]:
        """Return what may go to the client now."""
        self._tally.add(delta)
        self._unplaced_tokens += delta.tokens
        if self._wrap_up and delta.content and not (self._wrap_up.is_done or self.inline.open):
            delta = replace(delta, content=self._wrap_up.feed(delta.content))
            if not (delta.content or delta.thought or delta.calls):
                return []

        has_text = delta.thought or delta.content or delta.has_other_output
        if not has_text and not delta.calls:
            self._look_for_unseen_call()
            return [delta]

        tokens = self._unplaced_tokens
        self._unplaced_tokens = 0
        released = []
        if has_text:
            released.append(self._add_text(delta, tokens))
        if delta.calls:
            released += self._add_calls(delta, is_alone=not has_text)
        return released

    def settle(self, opened: Family | None) -> list[Delta]:
        """Take the bare content for a thought if the prompt has `opened` one, and otherwise for an answer."""
        bare = self.bare or BareContent(detect_loops=False)
        self.bare = None
        self.may_be_open = False
        if opened is None:
            return []

        held = ""
        if self._holdback:
            held = self._restart_holdback() + self.inline.undecided
        self.inline = InlineThoughts(opened)
        self.has_answer = False
        self._answer = []
        self._loops = _loop_detectors()
        marked, thought, answer = self.inline.feed("".join(bare.pieces))
        self._place(marked, thought, answer, bare.tokens)
        self._loops[Part.THOUGHT] = bare.loops
        return _as_content(held)

    def wrapped_up(self) -> list[Delta]:
        """The end of a thought that is carried on, put where the client got the rest of it."""
        family = self.inline.open
        if family:
            return [Delta(content=self._bounds.wrap_up + family.closes + family.gap)]
        if self.inline.has_seen_one:
            return []
        return [Delta(thought=self._bounds.wrap_up)]

    def end(self, *, is_whole: bool) -> tuple[list[Delta], str]:
        """Return what may still go to the client, and the text that is held because it may be a call."""
        if is_whole and self.inline.open and self.inline.wrote_opening and continues_a_sentence(self.thought):
            self.has_answer = True  # an answer that speaks of the marker, as in "<think> is a tag"
        released = []
        rest = self._wrap_up.end() if self._wrap_up else ""
        if rest:
            released.append(self._add_text(Delta(content=rest), 0))
        released += self._end_marker()
        held = self._holdback.release() if self._holdback else ""
        return released, held

    def _add_text(self, delta: Delta, tokens: int) -> Delta:
        """Return the delta with only what the client may have of it."""
        if delta.thought:
            self.inline.expect_no_more()  # this server takes the markers out itself
            self.bare = None
        elif self.may_be_open and self._could_be_thought(delta, tokens):
            self.bare = BareContent(detect_loops=self._bounds.settings.loop_detection)
        self.may_be_open = False

        marked, thought, answer = self.inline.feed(delta.content) if delta.content else NO_CONTENT
        if self.bare and self.inline.has_seen_one:
            self.bare = None
        elif self.bare:
            self.bare.add(delta.content, tokens)

        drops_thought = self._bounds.hides_thought and not self.has_answer
        self._place(delta.thought + marked, delta.thought + thought, answer, tokens)
        if delta.has_other_output:
            self.has_answer = True
        if self.calls and (delta.thought + delta.content).strip():
            self.calls.move_on()

        if drops_thought:
            delta = replace(delta, thought="")
            marked = ""
        content = delta.content
        if content and self._holdback:
            content = self._through_holdback(marked, answer, tokens)
        elif content and self._bounds.hides_thought:
            content = marked + answer
        if content != delta.content or delta.calls:
            delta = replace(delta, content=content, calls=())
        return delta

    def _through_holdback(self, marked: str, answer: str, tokens: int) -> str:
        """Return the content that may go. `marked` is an inline thought with its markers, and `answer` follows it."""
        content = ""
        if marked:
            content = self._restart_holdback() + marked
        assert self._holdback is not None
        if answer:
            content += self._holdback.feed(answer)
            if not self._holdback.is_holding:
                self._word_tokens += tokens
            if self._holdback.has_words_after_first_call:
                self._tokens_after_call += tokens
        return content

    def _look_for_unseen_call(self) -> None:
        """Some servers count a call's tokens as they come, and show it only when it is whole."""
        if self._unplaced_tokens >= _UNSEEN_CALL_TOKENS and self._body.get("tools"):
            self.part = Part.CALL
            self.calls.move_on()

    def _could_be_thought(self, first: Delta, tokens: int) -> bool:
        """Whether the first content may be the start of a thought that the template opened."""
        if first.is_last:
            return False
        if request.is_structured(self._body) and first.content.lstrip().startswith(("{", "[")):
            return False
        # More tokens than this text could have are a thought that the server parsed away, however empty.
        extra_bytes = len(first.content.encode(errors="replace")) - len(first.content)
        return not first.is_counted or tokens <= text_tokens(first.content) + extra_bytes

    def _place(self, marked: str, thought: str, answer: str, tokens: int) -> None:
        """Count a piece of text, and set `part` by how it ends. So a piece that closes a thought is no thought.

        `marked` is all of its thought, with any markers, and `thought` is that without them.
        """
        detect_loops = self._bounds.settings.loop_detection
        if marked:
            self._tally.thinking += round(tokens * len(marked) / (len(marked) + len(answer)))
            self._thought.append(thought)
            if thought.strip():
                self.has_thought = True
            if detect_loops:
                self._loops[Part.THOUGHT].feed(thought, self._tally.thinking)
        if answer:
            self._answer.append(answer)
            if detect_loops:
                self._loops[Part.ANSWER].feed(answer)

        if answer.strip():
            self.part = Part.ANSWER
            self.has_answer = True
        elif self.part is not Part.CALL or thought.strip():
            is_in_own_field = marked and not answer and not self.inline.has_seen_one
            self.part = Part.THOUGHT if self.inline.open or is_in_own_field else Part.ANSWER

    def _add_calls(self, delta: Delta, *, is_alone: bool) -> list[Delta]:
        """Return the text that was held. Beside a real call, it is only text."""
        released = []
        if self._holdback:
            released = self._end_marker() + _as_content(self._holdback.release())
        self._holdback = None
        self.part = Part.CALL
        self.has_answer = True
        self.bare = None
        self.may_be_open = False

        # Logprobs stay with the call, since they spell out what is held back.
        frame = delta.frame if is_alone else None
        for fragment in delta.calls:
            calls_before = len(self.calls)
            self.calls.add(fragment, frame)
            frame = None
            if len(self.calls) > calls_before:
                self._loops[Part.CALL] = LoopDetector(in_thought=False)
            if self._bounds.settings.loop_detection:
                self._loops[Part.CALL].feed(fragment.arguments)
        return released

    def _end_marker(self) -> list[Delta]:
        """What looked like the start of a marker was the answer after all."""
        self.inline.expect_no_more()
        if not self.inline.undecided:
            return []
        answer = self.inline.feed("").answer
        self.has_answer = True
        self._answer.append(answer)
        if self._holdback:
            return _as_content(self._holdback.feed(answer))
        # Unless the thought is hidden, the client has had that text with the rest of its delta.
        return _as_content(answer) if self._bounds.hides_thought else []

    def _restart_holdback(self) -> str:
        """What it has seen was no answer. Return what it held of that."""
        assert self._holdback is not None
        held = self._holdback.release()
        self._holdback = Holdback(self._tools)
        return held


def _loop_detectors() -> dict[Part, LoopDetector]:
    return {part: LoopDetector(in_thought=part is Part.THOUGHT) for part in Part}


def _as_content(text: str) -> list[Delta]:
    return [Delta(content=text)] if text else []
