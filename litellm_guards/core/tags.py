"""Tells a thought from an answer where both come as content, with `<think>` tags between them."""

OPEN = "<think>"
CLOSE = "</think>"


class InlineThoughts:
    """A tag opens a thought only before the answer has begun. Later, it is the answer that mentions one."""

    def __init__(self, *, opened: bool = False) -> None:
        self.thinking = opened
        self.answering = False
        self._pending = ""  # what may be the first part of a tag

    def feed(self, text: str) -> tuple[str, str]:
        """Return the text's share of thought and of answer. The tags belong to neither."""
        thought = ""
        while not self.answering:
            seen = len(self._pending)
            text, self._pending = self._pending + text, ""
            if self.thinking:
                inside, closed, text = text.partition(CLOSE)
                thought += inside[seen:]
                if not closed:
                    self._pending = inside[1 - len(CLOSE) :]
                    return thought, ""
                self.thinking = False
            elif (start := text.lstrip()).startswith(OPEN):
                self.thinking, text = True, start.removeprefix(OPEN)
            elif OPEN.startswith(start):
                self._pending = start
                return thought, ""
            else:
                self.answering = True
        return thought, text


def opening_of(prompt: str) -> str:
    """The tag, and the blanks after it, with which a rendered prompt opens a thought. Empty where it doesn't."""
    return prompt[prompt.rindex(OPEN) :] if prompt.rstrip().endswith(OPEN) else ""
