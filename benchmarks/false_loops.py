"""How often loop detection cuts text that is no loop."""

import sysconfig
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import answers
from benchmarks.figure import Figure
from litellm_guards.rules.request.estimate import text_tokens
from litellm_guards.rules.stream.loops import LOOP_TOKENS, LoopDetector

THOUGHT_CHARACTERS = 32_000  # about the default budget


def false_loops(_: object) -> Iterator[Figure]:
    """The baseline is the number of texts that are long enough to be cut."""
    library = Path(sysconfig.get_path("stdlib"))
    code = (path for path in sorted(library.rglob("*.py")) if not {"site-packages", "test"} & set(path.parts))
    sources = {
        "Python's standard library": [path.read_text(errors="replace") for path in code],
        "the READMEs of the installed packages": [found.read_text("METADATA") or "" for found in distributions()],
        "SmolLM3's saved reasoning": [thought for row in answers.saved().values() for thought in row["thoughts"]],
    }
    for name, texts in sources.items():
        pieces = (
            text[at : at + THOUGHT_CHARACTERS] for text in texts for at in range(0, len(text), THOUGHT_CHARACTERS)
        )
        if long_enough := [piece for piece in pieces if text_tokens(piece) >= LOOP_TOKENS]:
            yield Figure(f"loop cuts in {name}", sum(map(is_cut, long_enough)), len(long_enough), most=0)


def is_cut(text: str, *, in_thought: bool = True) -> bool:
    detector, tokens = LoopDetector(in_thought=in_thought), 0
    for start in range(0, len(text), 64):
        tokens += text_tokens(piece := text[start : start + 64])
        detector.feed(piece, tokens)
    return detector.found
