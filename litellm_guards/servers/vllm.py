"""vLLM."""

from litellm_guards.rules import Json
from litellm_guards.rules.families import THINK_TAGS, family_of
from litellm_guards.rules.request.estimate import has_media
from litellm_guards.rules.traits import InPlace, Traits
from litellm_guards.servers.continuation import likely_family, with_reply
from litellm_guards.servers.generic import Backend
from litellm_guards.servers.refusal import Wordings
from litellm_guards.servers.server import NoAnswer, Server, positive_int

_TEMPLATE_INPUTS = (
    "tools",
    "documents",
    "reasoning_effort",
    "response_format",
    "chat_template",
    "add_generation_prompt",
    "continue_final_message",
    "add_special_tokens",
)
_END_TOKENS = 128
# It counts from the opening marker, which may be in the prompt, and must not end a thought before we would.
_BUDGET_MARGIN = 4


class Vllm(Backend):
    name = "vllm"
    # The prompt's length in the first is worked out from the limit, so only the window is read.
    overflows = Wordings(
        r"This model's maximum context length is {window} tokens",
        r"max_\w*tokens=\d+ cannot be greater than max_model_len=(?:\w+=)?{window}",
        r"'max_tokens' or 'max_completion_tokens' is too large: \d+\. This model's maximum context length is {window} ",
        r"The \w+ prompt \(length {prompt}\) (?:plus [^.]+ )?is longer than the maximum model length of {window}",
    )
    owner = "vllm"
    # The margin is for older releases, whose /tokenize sees a little less of the request than the chat route does.
    traits = Traits(
        is_known=True,
        can_count=True,
        can_render=True,
        can_carry_on=True,
        ends_thoughts=InPlace.AT_BUDGET,
        margin=4,
        holds_to_schema=True,
    )
    cache_cure = "Run vLLM with --enable-prefix-caching, and raise --gpu-memory-utilization or --kv-offloading-size"
    _tokenize_path = "/tokenize"
    _stream_options = ("include_usage", "continuous_usage_stats")
    _usual_form = 1  # every release passes `content` to the template

    async def window(self, server: Server, models: list[Json]) -> int | None:
        # A LoRA adapter's entry has no length, and shares its base model's.
        own_first = sorted(models, key=lambda entry: entry.get("id") != server.model)
        for entry in own_first:
            window = positive_int(entry, "max_model_len")
            if window:
                return window
        return None

    async def count(self, server: Server, body: Json) -> int | None:
        if has_media(body["messages"]):
            return None
        return positive_int(await self._tokenize(server, body), "count")

    async def prompt_end(self, server: Server, body: Json) -> str:
        tokens = (await self._tokenize(server, body)).get("tokens")
        if not isinstance(tokens, list):
            raise NoAnswer("its reply has no prompt", 200)
        text = await self._detokenize(server, tokens[-_END_TOKENS:])
        if not isinstance(text, str):
            raise NoAnswer("its reply has no prompt", 200)
        return text

    async def _tokenize(self, server: Server, body: Json) -> Json:
        messages = [_with_renamed_thought(message) for message in body["messages"]]
        inputs = {key: body[key] for key in _TEMPLATE_INPUTS if key in body}
        # Older releases take these two only as the template's own variables.
        variables = {key: body[key] for key in ("reasoning_effort", "documents") if body.get(key)}
        inputs["chat_template_kwargs"] = variables | (body.get("chat_template_kwargs") or {})
        return await server.post(self._tokenize_path, {"model": server.model, "messages": messages, **inputs})

    async def _detokenize(self, server: Server, tokens: list[int]) -> object:
        return (await server.post("/detokenize", {"model": server.model, "tokens": tokens})).get("prompt")

    def ready_to_end_thought(self, body: Json, budget: int, wrap_up: str) -> Json:
        if "thinking_token_budget" in body or not budget:
            return {}
        return {"thinking_token_budget": budget + _BUDGET_MARGIN}

    def continuations(self, body: Json, thought: str, prompt: str) -> list[Json]:
        inline = likely_family(prompt).closed(thought, is_open=False)
        # Gemma 4's older templates strip a whole marker from each part of a message, and then join the parts.
        pieces = [{"type": "text", "text": piece} for piece in (inline[:1], inline[1:-1], inline[-1:])]
        replies = (
            with_reply(body, content="", reasoning=thought, reasoning_content=thought),
            with_reply(body, content=inline),
            with_reply(body, content=pieces),
        )
        return [reply | {"continue_final_message": True, "add_generation_prompt": False} for reply in replies]

    async def _passes(self, server: Server, continued: Json, prompt: str, render: str) -> bool:
        if not await super()._passes(server, continued, prompt, render):
            return False
        tags_are_our_guess = family_of(prompt) is None and continued["messages"][-1]["content"]
        if tags_are_our_guess:  # a model that was trained on them has a token for each
            return await self._is_one_token(server, THINK_TAGS.closes)
        return True

    async def _is_one_token(self, server: Server, text: str) -> bool:
        asked = {"model": server.model, "prompt": text, "add_special_tokens": False}
        return (await server.post(self._tokenize_path, asked)).get("count") == 1


def _with_renamed_thought(message: Json) -> Json:
    """The chat route takes `reasoning_content` in the history for `reasoning`, and /tokenize doesn't."""
    if not message.get("reasoning_content"):
        return message
    return {"reasoning": message["reasoning_content"]} | message
