"""`POST /queue/chat/completions` runs no pre-call hook, and tells the later ones of no team. This tells them."""

from typing import Any

from fastapi import FastAPI, Request, Response

from litellm_guards.proxy.caller import Key, remember_key
from litellm_guards.proxy.internals.features import QueueRoute


def add_queue_route(app: FastAPI) -> None:
    if not QueueRoute.is_on():
        return

    @app.post("/queue/chat/completions", include_in_schema=False)
    async def queue_request(request: Request, response: Response, key: Key, model: str | None = None) -> Any:
        remember_key(key)
        return await QueueRoute.endpoint(request=request, fastapi_response=response, model=model, user_api_key_dict=key)

    app.router.routes.insert(0, app.router.routes.pop())  # ahead of LiteLLM's own
