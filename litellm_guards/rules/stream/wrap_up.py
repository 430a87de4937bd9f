"""Keeps the guard's wrap-up out of an answer. A model may begin by repeating it, and a server may write it too late."""

from litellm_guards.rules.families import FAMILIES

_SHORTEST_ECHO = len("I have thought enough")  # an answer may share fewer characters with the wrap-up by chance


class WrapUpFilter:
    """Holds the start of an answer while it reads like the wrap-up. A `Transcript` feeds it until it is done."""

    def __init__(self, wrap_up: str) -> None:
        self.is_done = False
        self._held = ""
        # Each way in which the wrap-up and a closing marker may be written.
        self._echoes: list[str] = []
        for family in FAMILIES:
            for gap in ("", "\n", "\n\n"):
                self._echoes.append(wrap_up.strip() + gap + family.closes)

    def feed(self, text: str) -> str:
        """Return what may go to the client now."""
        self._held += text
        start = self._held.lstrip()
        if not start:
            return self._release()
        if any(echo.startswith(start) for echo in self._echoes):
            return ""
        return self.end()

    def end(self) -> str:
        """Return what was held, without the echo."""
        self.is_done = True
        start = self._held.lstrip()
        echoed = max((_shared_start(echo, start) for echo in self._echoes), key=len)
        if len(echoed) < _SHORTEST_ECHO:
            return self._release()
        if echoed not in self._echoes:
            # The answer parts from the wrap-up in mid-sentence, so that sentence is the model's own.
            echoed = echoed[: echoed.rfind(".") + 1]
        self._held = start.removeprefix(echoed).lstrip()
        return self._release()

    def _release(self) -> str:
        text = self._held
        self._held = ""
        return text


def _shared_start(one: str, other: str) -> str:
    length = 0
    while length < min(len(one), len(other)) and one[length] == other[length]:
        length += 1
    return one[:length]
