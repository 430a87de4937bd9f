"""Reads the few options that matter to us from the arguments that the user gives an agent."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from litellm_guards.cli.output import InputError


def split_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values that an option is given, and the other arguments."""
    values: list[str] = []
    others: list[str] = []
    # A value may be joined to its option: `--config=x`, `-c=x` or `-cx`.
    joined = [f"{name}=" for name in names] + [name for name in names if not name.startswith("--")]
    words = iter(arguments)
    for word in words:
        start = next(filter(word.startswith, joined), None)
        if word == "--":
            others += [word, *words]
        elif word in names:
            value = next(words, None)
            if value is None:
                raise InputError(f"the agent's {word} needs a value")
            values.append(value)
        elif start:
            values.append(word.removeprefix(start))
        else:
            others.append(word)
    return values, others


def only_options(
    arguments: Sequence[str], *, flags: Collection[str] = (), valued: Collection[str] = (), lists: Collection[str] = ()
) -> list[str]:
    """These options as they were given, and nothing else. Each of `lists` takes all words up to the next option."""
    words = list(takewhile(lambda word: word != "--", arguments))
    kept = []
    for index, word in enumerate(words):
        following = words[index + 1 :]
        if word in valued:
            kept += [word, *following[:1]]
        elif word in lists:
            kept += [word, *takewhile(lambda value: not value.startswith("-"), following)]
        elif word.partition("=")[0] in (*flags, *valued, *lists):
            kept.append(word)
    return kept
