"""Learns the chat request that LiteLLM would send a deployment, without sending it.

The body depends on the API, the prefix and LiteLLM's version, and its translators have no stable names. So we make the
call, with a transport that keeps the body and goes no further, and without the real address or key.
"""

import asyncio
import copy
import json
from typing import Any, NamedTuple

import httpx

from litellm_guards.proxy.attach import chat_client
from litellm_guards.proxy.endpoint import Endpoint
from litellm_guards.proxy.internals.features import DryRunCalls
from litellm_guards.proxy.internals.patches import silent_logging
from litellm_guards.rules import Json
from litellm_guards.telemetry.record import Api

NOWHERE = "dry-run://nowhere/v1"
"""No HTTP client can open this scheme, so nothing is sent even if LiteLLM ignores the client that we give it."""

# What shapes a prompt or its limit. Other arguments may have LiteLLM run a guardrail, a search or a second model.
_ARGUMENTS = (
    *("messages", "system", "input", "instructions", "previous_response_id", "tools", "tool_choice", "functions"),
    *("reasoning", "reasoning_effort", "thinking", "output_config", "response_format", "text", "stream"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"),
    *("extra_body", "chat_template", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"),
    *("documents", "supports_system_message", "allowed_openai_params", "additional_drop_params"),
)
_RUN_BY_LITELLM = ("mcp", "file_search", "web_search", "advisor", "code_")  # how the types of such tools begin


class _Captured(BaseException):
    """Carries the body. It is not an `Exception`, or LiteLLM would retry the call and log it as failed."""


def _capture(request: httpx.Request) -> httpx.Response:
    raise _Captured(request.content)


class ChatRequest(NamedTuple):
    """What LiteLLM would send to the server."""

    body: Json
    size: int
    """In bytes."""


class DryRuns:
    """The dry runs of one request, for routing or to count its tokens. Replicas that are configured alike share one."""

    def __init__(self, api: Api, request: Json) -> None:
        self._api = api
        self._request = _arguments_in(request)
        self._made: dict[str, asyncio.Task[ChatRequest | None]] = {}

    async def chat_request(self, litellm_params: Json, endpoint: Endpoint) -> ChatRequest | None:
        """None where LiteLLM can't translate the request."""
        if not DryRunCalls.is_on():
            return None
        own = _arguments_in(litellm_params)
        key = repr((endpoint.prefix, endpoint.model, own))
        if key not in self._made:
            nowhere = Endpoint(endpoint.prefix, endpoint.model, NOWHERE, "none")
            self._made[key] = asyncio.create_task(_dry_run(self._api, own | self._request, nowhere))
        return await self._made[key]


async def _dry_run(api: Api, arguments: Json, endpoint: Endpoint) -> ChatRequest | None:
    arguments = copy.deepcopy(arguments)  # LiteLLM changes some in place
    if isinstance(arguments.get("tools"), list):
        arguments["tools"] = [tool for tool in arguments["tools"] if not _is_run_by_litellm(tool)]
    if api is not Api.CHAT:
        arguments["use_chat_completions_api"] = True
    prefix = endpoint.prefix if endpoint.uses_openai_sdk else "hosted_vllm"
    model = f"{prefix}/{endpoint.model}"

    call = _call_for(api)
    try:
        await call(
            model=model,
            api_base=endpoint.api_base,
            api_key=endpoint.api_key,
            client=chat_client(endpoint, {}, httpx.MockTransport(_capture)),
            drop_params=True,
            cache={"no-cache": True, "no-store": True},
            **silent_logging(model),
            **arguments,
        )
    except _Captured as captured:
        content = captured.args[0]
        return ChatRequest(json.loads(content), len(content))
    except Exception:  # the real call will meet the same error, and report it
        pass
    return None


def _call_for(api: Api) -> Any:
    if api is Api.MESSAGES:
        return DryRunCalls.messages
    if api is Api.RESPONSES:
        return DryRunCalls.responses
    return DryRunCalls.chat


def _is_run_by_litellm(tool: object) -> bool:
    return isinstance(tool, dict) and str(tool.get("type")).startswith(_RUN_BY_LITELLM)


def _arguments_in(given: Json) -> Json:
    return {name: given[name] for name in _ARGUMENTS if given.get(name) is not None}
