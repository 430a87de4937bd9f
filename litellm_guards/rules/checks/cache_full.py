"""llama.cpp's slots share one KV cache, and ran out of it together. That is no overflow: alone, the request fits."""

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.checks.verdicts import Resend, Verdict
from litellm_guards.rules.stream.ended import Ended

_WORDING = "Context size has been exceeded"


def check(ended: Ended) -> Verdict | None:
    if ended.broken and ended.broken.message.startswith(_WORDING):
        return Resend(Cause.CACHE_FULL)
    return None
