"""Releases that the rig doesn't run, from their sources: an older vLLM and SGLang, and a newer llama.cpp.

They also stand in wherever a test needs a server that counts, with a window and a script of its choosing.
"""

from aiohttp import web

from rig.fakes.generic import FakeServer, Json
from rig.fakes.host import Handler, error


class FakeVllm(FakeServer):
    owner = "vllm"
    prompt_end = "assistant\n"

    def listing(self) -> Json:
        return super().listing() | {"max_model_len": self.window}

    def running_count(self, body: Json, usage: Json) -> Json:
        options = body.get("stream_options") or {}
        return {"usage": usage} if options.get("include_usage") and options.get("continuous_usage_stats") else {}

    def refusal(self, body: Json) -> web.Response | None:
        limit = self.limit(body) or 0
        if body.get("continue_final_message") and body.get("add_generation_prompt", True):
            return error(400, "Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
        if body.get("tools") == []:
            return error(400, "`tools` must not be an empty array.")
        if body.get("tool_choice") not in (None, "none") and not body.get("tools"):
            return error(400, "When using `tool_choice`, `tools` must be set.")
        if self.count(body) + max(limit, 1) <= self.window:
            return None
        return error(
            400,
            f"This model's maximum context length is {self.window} tokens. However, you requested {limit} output "
            f"tokens and your prompt contains at least {self.window - limit + 1} input tokens.",
            type="BadRequestError",
        )

    async def other_route(self, path: str, body: Json) -> web.Response:
        if path == "/tokenize":
            return web.json_response({"count": self.count(body), "max_model_len": self.window, "tokens": [1]})
        if path == "/detokenize":
            return web.json_response({"prompt": self.prompt_end})
        return await super().other_route(path, body)


class FakeSglang(FakeVllm):
    owner = "sglang"

    def refusal(self, body: Json) -> web.Response | None:
        prompt = self.count(body)
        limit = self.limit(body) or 0
        if prompt >= self.window:
            message = f"The input ({prompt} tokens) is longer than the model's context length ({self.window} tokens)."
        elif prompt + limit >= self.window:
            message = (
                f"Requested token count exceeds the model's maximum context length of {self.window} tokens. You "
                f"requested a total of {prompt + limit} tokens: {prompt} tokens from the input messages."
            )
        else:
            return None
        return web.json_response({"object": "error", "message": message, "code": 400}, status=400)

    async def other_route(self, path: str, body: Json) -> web.Response:
        if path == "/v1/tokenize":
            return web.json_response({"count": self.count(body), "max_model_len": 10**9, "tokens": [1]})
        if path == "/v1/detokenize":
            return web.json_response({"text": self.prompt_end})
        return error(404, "no such route")


class FakeLlama(FakeServer):
    """A build new enough to count in one step."""

    owner = "llamacpp"

    def listing(self) -> Json:
        return super().listing() | {"meta": {"n_ctx": self.window}}

    def running_count(self, body: Json, usage: Json) -> Json:
        timings = {"cache_n": 0, "prompt_n": usage["prompt_tokens"], "predicted_n": usage["completion_tokens"]}
        return {"timings": timings} if body.get("timings_per_token") else {}

    async def other_route(self, path: str, body: Json) -> web.Response:
        if path == "/v1/chat/completions/input_tokens":
            return web.json_response({"input_tokens": self.count(body)})
        return await super().other_route(path, body)


def replying(body: Json, status: int = 200) -> Handler:
    async def reply(_: web.Request) -> web.Response:
        return web.json_response(body, status=status)

    return reply
