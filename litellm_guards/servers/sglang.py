"""SGLang. It gives its window and its running count as vLLM does."""

from dataclasses import replace

from litellm_guards.rules import Json
from litellm_guards.rules.request import with_limit
from litellm_guards.servers.continuation import closing_text, with_reply
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import Server
from litellm_guards.servers.vllm import Vllm

_TOO_MANY = r"Requested token count exceeds the model's maximum context length"
_OVERFLOWS = Wordings(
    r"(?:Multimodal [\w ]+\. )?Input length \({prompt} tokens\) exceeds the maximum allowed length \({window} tokens",
    r"The input \({prompt} tokens\) is longer than the model's context length \({window} tokens",
    _TOO_MANY + r"(?: of|\. This model's maximum context length is) {window} tokens(?:\D+\d+ tokens: {prompt} tokens)?",
    r"max_completion_tokens is too large: \d+\.\s*This model supports at most {window} ",
)


class Sglang(Vllm):
    name = "sglang"
    overflows = _OVERFLOWS
    owner = "sglang"
    # Some releases refuse a sum that equals the window, and some reserve a few tokens.
    traits = replace(Vllm.traits, ends_thoughts=None, margin=6)
    shows_forbidden_tools = False
    cache_cure = "Run SGLang without --disable-radix-cache, and with --enable-hierarchical-cache"
    _tokenize_path = "/v1/tokenize"
    _usual_form = 0

    async def _tokenize(self, server: Server, body: Json) -> Json:
        # The route checks the whole request, so it would refuse the very limit that is about to be fitted.
        asked = with_limit(body, None) | {"stream": False, "stream_options": None}
        return await server.post(self._tokenize_path, asked)

    async def _detokenize(self, server: Server, tokens: list[int]) -> object:
        reply = await server.post("/v1/detokenize", {"tokens": tokens, "skip_special_tokens": False})
        return reply.get("text")

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        # It passes over the template, and puts the message's content straight after the first prompt.
        return [with_reply(body, content=closing_text(prompt, thought)) | {"continue_final_message": True}]
