"""What a misspelt name was meant to be."""

import difflib
import re
from collections.abc import Iterable

_LONGEST = 80


def meant(typed: str, names: Iterable[str]) -> str | None:
    """The one name that has every word of `typed`, but for slips of the hand. A wrong hint is worse than none."""
    words = re.findall(r"[^\W_]+", typed.lower()[:_LONGEST])
    if not words:
        return None
    candidates = list(names)
    found = [name for name in candidates if _is_slip("".join(words), name.replace("_", ""))]
    if not found:
        found = [name for name in candidates if all(_has_word_like(name, word) for word in words)]
    return found[0] if len(found) == 1 else None


def resembles(typed: str, names: Iterable[str]) -> bool:
    """A far looser test: whether `typed` may have been meant as any of these at all."""
    return bool(difflib.get_close_matches(typed.lower()[:_LONGEST], list(names), n=1, cutoff=0.7))


def _has_word_like(name: str, typed: str) -> bool:
    return any(_is_slip(typed, word) for word in name.split("_"))


def _is_slip(typed: str, word: str) -> bool:
    """Whether the two are the same, but for one letter."""
    # Go to the first letter that differs.
    while typed and typed[0] == word[:1]:
        typed = typed[1:]
        word = word[1:]
    is_added = typed[1:] == word
    is_wrong = typed[1:] == word[1:]
    is_missing = typed == word[1:]
    is_swapped = typed == word[:2][::-1] + word[2:]
    return is_added or is_wrong or is_missing or is_swapped
