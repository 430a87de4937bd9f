"""The server could not parse what the model wrote. The same request would often fail in the same way, so say why."""

import re

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks import forbidden_call
from litellm_guards.rules.checks.verdicts import Note, Verdict
from litellm_guards.rules.request import may_call
from litellm_guards.rules.stream.ended import Ended
from litellm_guards.rules.stream.events import Broken

NOTE = (
    "Your last reply was lost, because a tool call in it was malformed. The parser said: {error}\n"
    "Write the call again, in exactly the format that you were given."
)
_WORDINGS = (
    r"Failed to parse input at pos \d",  # llama.cpp
    r"The model produced output that does not match the expected",  # newer llama.cpp
    r"Invalid diff: ",  # llama.cpp, where its parser changes its mind about a call
    r"unexpected tokens remaining in message header",  # gpt-oss on vLLM and SGLang
    r"Unexpected token \d+ while expecting start token",
    r"error parsing tool call",  # Ollama behind a gateway, where it is not known for Ollama
    r"^(XML syntax error|expected element type|failed to parse JSON|invalid character|unexpected end of JSON input)",
)
_PARSER_ERROR = re.compile("|".join(_WORDINGS))
# Anything after a quotation mark or a bracket may be the model's own text.
_ABOUT_THE_MACHINE = re.compile(
    r"""[^"'<{]*?(?:memory|\bload|runner|running the model|process has|cuda|gpu|connection|timed out|canceled)""",
    re.IGNORECASE,
)
_LEAD = 200  # past this, a message is quoting the model or the request


def check(ended: Ended) -> Verdict | None:
    if ended.broken is None:
        return None
    error = ended.broken.message[:_LEAD]
    if not (_PARSER_ERROR.search(error) or _failed_on_a_call(ended, ended.broken)):
        return None
    said = ended.released if ended.body.get("stream") else ""
    note = NOTE.format(error=error) if may_call(ended.body) else forbidden_call.NOTE
    return Note(Cause.BROKEN_CALL, note, said)


def _failed_on_a_call(ended: Ended, broken: Broken) -> bool:
    """On a server with a parser for each model, and no end of wordings, any 500 while a call may be on its way."""
    if not ended.bounds.traits.fails_on_bad_calls:
        return False
    # Its parser runs in a request with no tools too. There, wait for a sign that the model was writing at all.
    if not (may_call(ended.body) or ended.thought or ended.answer):
        return False
    # It shows nothing of a call that it can't parse, so only its words tell that from a model that crashed.
    return broken.status == 500 and not _ABOUT_THE_MACHINE.match(broken.message[:_LEAD])
