"""Servers that can't be run here, as their sources describe them."""

from typing import Any

from aiohttp import web

from rig.fakes.generic import FakeServer, Json
from rig.fakes.host import error


class _WithRoutes(FakeServer):
    def routes(self) -> dict[str, Json]:
        raise NotImplementedError

    async def other_route(self, path: str, body: Json) -> web.Response:
        return web.json_response(self.routes()[path]) if path in self.routes() else error(404, "no such route")


class FakeTabby(_WithRoutes):
    owner = "tabbyAPI"

    def routes(self) -> dict[str, Json]:
        return {"/props": {"default_generation_settings": {"n_ctx": self.window}}}

    def refusal(self, body: Json) -> web.Response | None:
        prompt = self.count(body)
        size = f"exceeds the available context size of {self.window} tokens"
        if prompt > self.window:
            return error(400, f"Prompt length {prompt} {size}")
        needed = prompt + (self.limit(body) or 0)
        if needed > self.window:
            return error(400, f"Initial job allocation requires {needed} cache tokens, which {size}")
        return None


class FakeTgi(_WithRoutes):
    owner = "model"

    def routes(self) -> dict[str, Json]:
        return {"/info": {"router": "text-generation-router", "max_total_tokens": self.window}}

    def refusal(self, body: Json) -> web.Response | None:
        prompt = self.count(body)
        limit = self.limit(body) or 0
        if prompt + limit <= self.window:
            return None
        message = (
            f"Input validation error: `inputs` tokens + `max_new_tokens` must be <= {self.window}. "
            f"Given: {prompt} `inputs` tokens and {limit} `max_new_tokens`"
        )
        return web.json_response({"error": message, "error_type": "validation"}, status=422)


class FakeLemonade(_WithRoutes):
    owner = "lemonade"
    cloud_provider: str | None = None

    def listing(self) -> Json:
        return super().listing() | {"context_length": 262144, "cloud_provider": self.cloud_provider}

    def routes(self) -> dict[str, Json]:
        loaded = {"model_name": "model", "recipe_options": {"ctx_size": self.window}}
        return {"/v1/health": {"all_models_loaded": [loaded]}}

    def refusal(self, body: Json) -> web.Response | None:
        message = f"request ({self.count(body)} tokens) exceeds the available context size ({self.window} tokens)"
        return error(400, message) if self.count(body) >= self.window else None


class FakeKobold(_WithRoutes):
    """It drops the start of a prompt until the limit fits beside it."""

    owner = "koboldcpp"

    def routes(self) -> dict[str, Json]:
        return {"/api/extra/true_max_context_length": {"value": self.window}}

    def limit(self, body: Json) -> int:
        return min(super().limit(body) or 512, self.window * 4 // 5)

    def count(self, body: Json) -> int:
        return min(super().count(body), self.window - self.limit(body))


class FakeMlx(FakeServer):
    software = "BaseHTTP/0.6 Python/3.12.4"

    def listing(self) -> Json:
        return {"id": "model", "object": "model", "created": 1}

    def limit(self, body: Json) -> int:
        return super().limit(body) or 512

    async def other_route(self, path: str, body: Json) -> web.Response:
        return web.json_response({"status": "ok"}, headers={"server": self.software})


class FakeIkLlama(_WithRoutes):
    """Its running count has only the part of the prompt that was not cached, which here is 55 tokens at most."""

    owner = "llamacpp"

    def routes(self) -> dict[str, Json]:
        return {"/props": {"default_generation_settings": {"n_ctx": self.window}}}

    def running_count(self, body: Json, usage: Json) -> Json:
        return {"timings": {"prompt_n": min(usage["prompt_tokens"], 55), "predicted_n": usage["completion_tokens"]}}

    async def other_route(self, path: str, body: Json) -> web.Response:
        if path == "/apply-template":
            return web.json_response({"prompt": " a" * self.count(body)})
        if path == "/tokenize":
            return web.json_response({"tokens": [1] * len(body["content"].split())})
        return await super().other_route(path, body)


class FakeImitator(_WithRoutes):
    """Docker Model Runner or LocalAI, by its listing. Each has names with a tag, and routes named as Ollama's are."""

    def __init__(self, listed: Json, **server: Any) -> None:
        self._listed = listed
        super().__init__(**server)

    def listing(self) -> Json:
        return {"object": "model"} | self._listed

    def routes(self) -> dict[str, Json]:
        chat = {"message": {"role": "assistant", "content": "Imitated."}, "done": True}
        return {"/api/ps": {"models": []}, "/api/version": {"version": "0.9.0"}, "/api/chat": chat}
