"""Users' text on its way to a log or a terminal."""


def printable(text: str) -> str:
    """Text that can't break out of its line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
