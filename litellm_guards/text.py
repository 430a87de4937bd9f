"""Users' text on its way to a log or a terminal."""


def printable(text: str) -> str:
    """Text that can't break out of its line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shown(value: object) -> str:
    """A value as it is quoted in an error: on one line, and at most 80 characters."""
    text = repr(value)
    if len(text) <= 80:
        return text
    return text[:77] + "..."
