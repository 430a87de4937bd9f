"""Changes a refused request until the server takes it, and remembers the changes that were needed."""

from collections.abc import Set

from litellm_guards.rules import Json
from litellm_guards.rules.request.mends import Mend, fields_named, mends_for
from litellm_guards.runtime.planning.attempt import Attempt
from litellm_guards.telemetry import log

MOST_NEW_MENDS = 16


class Mender:
    """The mends of one generation, and the fields that the guard has stopped adding to it. The planner owns it.

    A change is remembered for the request's key, and only if the request was refused without it and passed with it.
    The refusal must also have named it, or have come twice.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._may_mend = attempt.settings.mend_requests
        self._known = attempt.lessons.mends.in_order() if self._may_mend else []
        self._new: dict[Mend, Json] = {}
        """Each with the refused request that it was chosen for."""
        self._undone: list[Mend] = []
        self._tries = 0
        self._was_sent_unchanged = False
        self.unwanted_fields = set(attempt.lessons.unwanted_fields)

    def apply(self, body: Json) -> tuple[Json, list[str]]:
        """Return the mended request, and the names of the mends that changed it."""
        names = []
        for mend in (*self._known, *self._new):
            mended = mend.apply(body)
            if mended is not body:
                names.append(mend.name)
            body = mended
        return body, names

    def try_mend(self, refused: Json, error_text: str) -> bool:
        """Take up the next mend that the refusal names. Return whether there is one."""
        if not self._may_mend or self._tries >= MOST_NEW_MENDS:
            return False
        named = [mend for mend in mends_for(refused, error_text) if mend not in self._new]
        if not named:
            return False
        untried = [mend for mend in named if mend not in self._undone]
        mend = untried[0] if untried else named[0]
        self._undo_those_in_vain(error_text, next_kind=type(mend))
        self._new[mend] = refused
        self._tries += 1
        return True

    def try_without_fields(self, added: Set[str], status: int, error_text: str) -> bool:
        """Stop adding the fields that may be why the request was refused. Return whether there are any."""
        suspects = _suspects(added - self.unwanted_fields, status, error_text)
        if not suspects:
            return False
        self._undo_those_in_vain(error_text, next_kind=None)
        self.unwanted_fields |= suspects
        return True

    def try_unchanged(self, added: Set[str], status: int, error_text: str) -> bool:
        """Whether to send it once more as it is. A refusal that names none of our fields may pass by itself."""
        suspects = added - self.unwanted_fields - {"stream"}
        if self._was_sent_unchanged or not suspects or status == 500 or fields_named(suspects, error_text):
            return False
        self._was_sent_unchanged = True
        return True

    def remember(self) -> None:
        """The server has taken the request, so this key's later requests are changed before they can be refused."""
        attempt = self._attempt
        lessons = attempt.lessons
        for mend in self._new:
            if not attempt.observes:  # in observe mode no mend is sent, so none is shown to work
                lessons.mends.learn(mend)
            if mend not in lessons.logged_mends:
                lessons.logged_mends[mend] = True
                log.mend_learned(attempt.deployment.name, mend.name, observed=attempt.observes)
        new_fields = self.unwanted_fields - lessons.unwanted_fields
        if new_fields:
            lessons.unwanted_fields |= new_fields
            log.fields_left_out(attempt.deployment.name, new_fields)

    def _undo_those_in_vain(self, error_text: str, next_kind: type | None) -> None:
        """Take back each mend whose complaint is still there, as the server may only be quoting the request.

        Mends of the next one's kind stay, since one complaint can take several of them. A mend that turns out to be
        needed after all is taken up again, and then stays.
        """
        for mend, refused in list(self._new.items()):
            if type(mend) is next_kind or mend in self._undone:
                continue
            if mend in mends_for(refused, error_text):
                del self._new[mend]
                self._undone.append(mend)


def _suspects(added: Set[str], status: int, error_text: str) -> set[str]:
    """Which of the added fields to leave out next."""
    named = fields_named(added, error_text)
    if named - {"stream"}:
        return named - {"stream"}
    # A 500 that names none of them is the server's own fault.
    if status == 500:
        return set()
    if added - {"stream"}:
        return set(added - {"stream"})
    # `stream` goes last, and only if it is named, as no thought can be cut without it.
    return named
