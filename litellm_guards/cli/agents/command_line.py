"""Reads the few options that matter to us from the arguments that the user gives an agent."""

from collections.abc import Sequence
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


def options_to_resume_with(arguments: Sequence[str], *, dropped: str, flags: str, lists: str = "") -> list[str]:
    """The options as they were given, less the `dropped` ones, and with no prompt or subcommand.

    An option that we don't know may restrict the agent, so it stays, with the word after it. Each of `flags` takes no
    value, and each of `lists` takes all words up to the next option. All three are names with spaces between them.
    """
    words = list(takewhile(lambda word: word != "--", arguments))
    kept = []
    for index, word in enumerate(words):
        if not _is_option(word) or word.partition("=")[0] in dropped.split():
            continue
        kept.append(word)
        if word in flags.split() or _has_joined_value(word):
            continue
        values = list(takewhile(lambda value: not value.startswith("-"), words[index + 1 :]))
        if word in lists.split():
            kept += values
        else:
            kept += values[:1]
    return kept


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _has_joined_value(option: str) -> bool:
    """As in `--sandbox=read-only` or `-sread-only`. pi has short options of two letters, such as `-xt`."""
    is_short = not option.startswith("--")
    return "=" in option or (is_short and len(option) > len("-xt"))
