"""Puts a generation's tool calls together from their fragments. They are held until it ends, and go out together."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from litellm_guards.rules import Json
from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Cut, Part
from litellm_guards.rules.request.history import is_json
from litellm_guards.rules.stream.delta import Call, Delta, Frame
from litellm_guards.rules.stream.join import Join

NO_ID = ""
"""For a call of our own making. `with_own_ids` gives it one."""
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9]")  # on /v1/messages, LiteLLM makes such characters underscores


class _Draft:
    """A call that is being written."""

    def __init__(self, *, is_name_only: bool) -> None:
        self.name = ""
        self.id: str | None = None
        self.is_name_only = is_name_only
        """Whether it only says the last call's name again, and so is no call unless arguments follow."""
        self._extras: Json = {}
        self._arguments: list[str] = []
        self._frames = Join()
        self._parses: bool | None = None

    def add(self, fragment: Call, frame: Frame | None) -> None:
        self.id = self.id or fragment.id
        self._extras = fragment.extras | self._extras
        if fragment.name != self.name:  # some servers repeat the name in each fragment
            self.name += fragment.name
        if fragment.arguments:
            self._arguments.append(fragment.arguments)
            self.is_name_only = False
        self._parses = None
        if frame:
            self._frames.add(Delta(frame=frame))

    @property
    def arguments(self) -> str:
        return "".join(self._arguments)

    @property
    def parses(self) -> bool:
        if self._parses is None:
            self._parses = bool(self.name) and is_json(self.arguments)
        return self._parses

    def is_followed_by(self, fragment: Call) -> bool:
        """Whether a fragment with this call's index, or with none, starts another call."""
        if fragment.id and self.id and fragment.id != self.id:
            return bool(fragment.name) or self.parses
        return bool(fragment.name) and fragment.arguments.lstrip()[:1] in ("", "{") and self.parses

    def as_call(self) -> Call:
        return Call(self.name, self.arguments, id=self.id, extras=self._extras, frame=self._frames.total().frame)


class _Repeats:
    """Counts how often each call has been repeated since the last new one. So a test after each edit is no loop."""

    def __init__(self, max_repeats: int) -> None:
        self._max_repeats = max_repeats
        self._seen: set[tuple[str, str]] = set()
        self._repeats: Counter[tuple[str, str]] = Counter()

    def is_one_too_many(self, name: str, arguments: str) -> bool:
        if not self._max_repeats:
            return False
        identity = _identity(name, arguments)
        if identity not in self._seen:
            self._seen.add(identity)
            self._repeats.clear()
            return False
        self._repeats[identity] += 1
        return self._repeats[identity] >= self._max_repeats


class Calls:
    """The calls of one generation. Its `Transcript` adds the fragments, and the `Generation` takes them at its end."""

    def __init__(self, max_repeats: int) -> None:
        self.is_looping = False
        """Whether one call has come more than `max_repeats` times."""
        self._repeats = _Repeats(max_repeats)
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}
        self._by_id: dict[str | None, _Draft] = {}
        self._latest: _Draft | None = None
        self._is_writing_latest = False

    def __len__(self) -> int:
        return len(self._drafts)

    @property
    def latest_is_torn(self) -> bool:
        return self._latest is not None and not self._latest.parses

    def add(self, fragment: Call, frame: Frame | None = None) -> None:
        draft = self._draft_of(fragment)
        if draft is None or draft.is_followed_by(fragment):
            draft = self._begin(fragment, follows=draft)
        draft.add(fragment, frame)
        self._latest = draft
        self._is_writing_latest = True
        if fragment.index is not None:
            self._by_index[fragment.index] = draft
        elif fragment.id:
            self._by_id[fragment.id] = draft

    def move_on(self) -> None:
        """The model is writing something else now, so a cut would leave the latest call whole."""
        self._is_writing_latest = False

    def all(self) -> list[Call]:
        """For a generation that ended by itself. A call that the model got wrong is among them."""
        return [draft.as_call() for draft in self._drafts if not draft.is_name_only]

    def before_the_cut(self) -> list[Call]:
        """Those up to the first that is not whole, since a later one may rest on it."""

        def is_whole(draft: _Draft) -> bool:
            # Valid JSON doesn't clear the call that was being written, as some servers close it for the model.
            return draft.parses and not (draft is self._latest and self._is_writing_latest)

        drafts = (draft for draft in self._drafts if not draft.is_name_only)
        return [draft.as_call() for draft in takewhile(is_whole, drafts)]

    def _draft_of(self, fragment: Call) -> _Draft | None:
        if fragment.index is None:
            return self._by_id.get(fragment.id, self._latest)
        return self._by_index.get(fragment.index)

    def _begin(self, fragment: Call, follows: _Draft | None) -> _Draft:
        if self._drafts:
            last = self._drafts[-1]
            if last.parses and self._repeats.is_one_too_many(last.name, last.arguments):
                self.is_looping = True
        repeats_name = follows is not None and fragment.name == follows.name and fragment.id in (None, follows.id)
        draft = _Draft(is_name_only=repeats_name)
        self._drafts.append(draft)
        return draft


def before_loop(calls: Sequence[Call], max_repeats: int) -> tuple[tuple[Call, ...], Cut | None]:
    """The calls before the first that comes more than `max_repeats` times, and the cut if one does."""
    if len(calls) > max_repeats:
        repeats = _Repeats(max_repeats)
        for at, call in enumerate(calls):
            if repeats.is_one_too_many(call.name, call.arguments):
                return tuple(calls[:at]), loop_cut(max_repeats)
    return tuple(calls), None


def loop_cut(max_repeats: int) -> Cut:
    return Cut(Cause.LOOP, max_repeats, max_repeats + 1, Part.CALL)


def with_own_ids(calls: Sequence[Call], messages: list[Json], turn_id: str) -> list[Call]:
    """Numbered, and each with an id that the conversation has not used. Clients drop a call whose id they know."""
    taken = {NO_ID}
    for message in messages:
        for earlier in message.get("tool_calls") or ():
            if isinstance(earlier, dict):
                taken.add(_id_key(earlier.get("id")))

    numbered = []
    for index, call in enumerate(calls):
        call_id = call.id
        if call_id is not None and _id_key(call_id) in taken:
            call_id = f"{turn_id:0>6.6}{index:03x}"  # nine letters or digits, which some templates insist on
        taken.add(_id_key(call_id))
        numbered.append(replace(call, index=index, id=call_id))
    return numbered


def _id_key(call_id: object) -> str:
    return _NOT_IN_AN_ID.sub("_", str(call_id))


def _identity(name: str, arguments: str) -> tuple[str, str]:
    """The same for the same call, however it is spaced."""
    if is_json(arguments):
        # Python refuses to read a very long integer, so each is kept as its digits.
        arguments = json.dumps(json.loads(arguments, parse_int=lambda digits: [digits]), sort_keys=True)
    return name, arguments
