"""Each name that the guard uses of LiteLLM, under the feature that needs it, with what is lost without it."""

from litellm_guards.proxy.internals.lookup import Feature, KeyField, Name

_SERVER = "litellm.proxy.proxy_server"
_LOGGING = "litellm.litellm_core_utils.litellm_logging:Logging"

HAS_REGISTRY = Name("litellm:Router.registry").exists
"""Newer LiteLLM reads its router through `registry()` and `settings()`, and deprecates the older members."""


def _hook(name: str) -> Name:
    return Name(f"litellm.integrations.custom_logger:CustomLogger.{name}")


def _of_router(older: list[str], newer: list[str]) -> tuple[Name, ...]:
    if not HAS_REGISTRY:
        return tuple(Name(f"litellm:Router.{name}") for name in older)
    names = []
    for name in newer:
        module = "litellm" if name.startswith("Router.") else "litellm.router_api"
        names.append(Name(f"{module}:{name}"))
    return tuple(names)


class Proxy(Feature):
    """The running proxy: its config, its models, and the hook in which a request is led to the guard."""

    loss = "the guard can't be attached"
    app = Name(f"{_SERVER}:app")
    router = Name(f"{_SERVER}:llm_router")
    read_config = Name(f"{_SERVER}:proxy_config.get_config_state")
    also_needs = (
        _hook("async_pre_call_deployment_hook"),
        Name("litellm.llms.custom_httpx.http_handler:AsyncHTTPHandler.post"),
        *map(KeyField, ("api_key", "user_id", "team_id", "user_role")),
        *_of_router(
            older=["get_model_info", "get_model_list"],
            newer=[f"RouterRegistry.{name}" for name in ("all", "aliases", "deployment_dict", "deployments")],
        ),
    )


# Limits


class TeamLimits(Feature):
    """Reads `metadata.guards` of a key's team."""

    loss = "a team's limits can't be read, so the requests of all teams to guarded models are refused"
    metadata_of = KeyField("team_metadata")


class KeyLimits(Feature):
    """Reads `metadata.guards` of a key."""

    loss = "a key's limits can't be read, so the requests of all keys but an admin's to guarded models are refused"
    metadata_of = KeyField("metadata")


class BeforeRouting(Feature):
    """Sees a request once, before LiteLLM picks a deployment for it."""

    loss = "requests are not checked before routing, so a bad x-guards header is ignored"
    also_needs = (_hook("async_pre_call_hook"),)


class QueueRoute(Feature):
    """Tells the guard whose request `/queue/chat/completions` has. The self-test finds out if a limit is lost there."""

    loss = None
    endpoint = Name(f"{_SERVER}:async_queue_request")


class HealthChecks(Feature):
    """Tells LiteLLM's own health checks from a user's requests."""

    loss = "a health check that is no chat counts as a user's request, and a limit may refuse it"
    key = Name("litellm.constants:LITTELM_INTERNAL_HEALTH_SERVICE_ACCOUNT_NAME")


# Waiting


class Middleware(Feature):
    """Sits between LiteLLM's middleware and its routes, to read a request and to write to its client."""

    loss = "heartbeats are off, and a request that holds half of a surrogate pair is refused"
    also_needs = (Name(f"{_SERVER}:app.router.middleware_stack"),)


class ResponseIds(Feature):
    """Names a response as LiteLLM would, where the guard opens its stream early."""

    loss = "heartbeats are off on /v1/responses, so a client may give up on a long prompt"
    hook_type = Name("litellm.proxy.hooks.responses_id_security:ResponsesIDSecurity")
    encrypt = Name("litellm.proxy.hooks.responses_id_security:ResponsesIDSecurity._encrypt_response_id")


class LongTimeouts(Feature):
    """Gives Messages and Responses the long default time-out of chat completions."""

    loss = "LiteLLM gives up on a silent server sooner on /v1/messages and /v1/responses than on chat completions"
    long_default = Name("litellm.constants:DEFAULT_REQUEST_TIMEOUT_SECONDS")
    short_default = Name("litellm.passthrough.timeout_utils:DEFAULT_PASS_THROUGH_REQUEST_TIMEOUT_SECONDS")
    config = Name(f"{_SERVER}:proxy_config.config")


class Fallbacks(Feature):
    """Finds the fallbacks that LiteLLM would try for a request."""

    loss = "a request waits for a model that is loading, or is shortened, even where a fallback could take it"
    are_disabled = Name("litellm.router_utils.fallback_event_handlers:fallbacks_disabled_for_request")
    are_plain_list = Name("litellm.router_utils.fallback_event_handlers:check_non_standard_fallback_format")
    for_groups = Name("litellm.router_utils.fallback_event_handlers:get_fallback_model_group_for_lookup_groups")


# Routing, and the window


class Routing(Feature):
    """Narrows a group of deployments before LiteLLM picks one."""

    loss = "requests are not routed by context window or to the replica that has their prompt cached"
    also_needs = (_hook("async_filter_deployments"),)


class DryRunCalls(Feature):
    """Learns the chat request that LiteLLM would send, by a call that no callback is told of."""

    loss = "a prompt is not measured before routing, and /v1/messages/count_tokens gives LiteLLM's estimate"
    chat = Name("litellm:acompletion")
    messages = Name("litellm:anthropic_messages")
    responses = Name("litellm:aresponses")
    logging = Name(_LOGGING)
    also_needs = tuple(Name(f"{_LOGGING}.{name}") for name in ("pre_call", "failure_handler", "async_failure_handler"))


class RouterSettings(Feature):
    """Reads the router's fallbacks, and whether it filters by tag or refuses a prompt by `max_input_tokens`."""

    loss = "routing ignores the router's settings, and /v1/model/info doesn't show the live context window"
    also_needs = _of_router(
        older=["get_router_model_info"],
        newer=[
            "Router.settings",
            "RouterRegistry.router_model_info",
            *(f"RouterSettings.{name}" for name in ("enable_pre_call_checks", "enable_tag_filtering", "fallbacks")),
            "RouterSettings.context_window_fallbacks",
        ],
    )


class PublishedWindow(Feature):
    """Writes the live window into the router's entry, and keeps a sync with the database from undoing that."""

    loss = "/v1/model/info doesn't show the live context window"
    also_needs = _of_router(
        older=["get_deployment", "upsert_deployment"],
        newer=["Router.apply", "RouterRegistry.deployment", "ChangeSet.upsert"],
    )


# Replies


class ResponseHeaders(Feature):
    """Adds to a reply's headers."""

    loss = "replies have no x-guards headers"
    also_needs = (_hook("async_post_call_response_headers_hook"),)


class ErrorCodes(Feature):
    """Takes LiteLLM's wrapping off the guard's refusals."""

    loss = "an overflow lacks the code context_length_exceeded, so an agent may not compact"
    also_needs = (_hook("async_post_call_failure_hook"),)


class WholeReplies(Feature):
    """Completes a reply that is not streamed."""

    loss = "a reasoning item of /v1/responses may lack its summary, which some SDKs refuse"
    also_needs = (_hook("async_post_call_success_hook"),)


# The guard's routes


class WindowListRoute(Feature):
    """Lists the models that a key may use."""

    loss = "/guards/windows is off, so `run`, `connect` and `window` can't use this proxy"
    list_models = Name("litellm.proxy.utils:get_available_models_for_user")
    general_settings = Name(f"{_SERVER}:general_settings")
    user_model = Name(f"{_SERVER}:user_model")
    prisma_client = Name(f"{_SERVER}:prisma_client")
    proxy_logging = Name(f"{_SERVER}:proxy_logging_obj")
    key_cache = Name(f"{_SERVER}:user_api_key_cache")
    models_of = KeyField("models")
    team_models_of = KeyField("team_models")


class RoutesForAllKeys(Feature):
    """Opens the guard's routes to keys that are no admin's."""

    loss = "/guards/windows and /guards/turns are for admins only"
    paths = Name("litellm.proxy._types:LiteLLMRoutes.self_managed_routes.value")


class MasterKey(Feature):
    """On a proxy with no master key, everyone is an admin."""

    loss = "on a proxy with no master key, nobody may refresh the windows or see all turns"
    value = Name(f"{_SERVER}:master_key")


class CountRoute(Feature):
    """Stands in front of LiteLLM's `/v1/messages/count_tokens`, and hands it the requests that are not the guard's."""

    loss = "/v1/messages/count_tokens gives LiteLLM's estimate"
    endpoint = Name("litellm.proxy.anthropic_endpoints.endpoints:count_tokens")
    request_type = Name("litellm.proxy._types:TokenCountRequest")
    count_locally = Name(f"{_SERVER}:count_request_tokens")


class KeyDetails(Feature):
    """A key's names, its aliases for models, and its own fallbacks. Each is read by itself, and may be None."""

    loss = "logs may lack a key's or a team's name, and the guard may not know its aliases or its fallbacks"
    alias_of = KeyField("key_alias")
    team_alias_of = KeyField("team_alias")
    model_aliases_of = KeyField("aliases")
    team_model_aliases_of = KeyField("team_model_aliases")
    router_settings_of = KeyField("router_settings")


# Ollama


class OllamaPrefixes(Feature):
    """Learns the options that LiteLLM would send to Ollama's own API."""

    loss = "models under ollama/ and ollama_chat/ are NOT guarded, and requests to them under a limit are refused"
    openai_parameters = Name("litellm.constants:OPENAI_CHAT_COMPLETION_PARAMS")
    other_parameters = Name("litellm.utils:get_non_default_completion_params")
    translate_parameters = Name("litellm.utils:get_optional_params")
    chat_config = Name("litellm:OllamaChatConfig")
    also_needs = (Name("litellm:OllamaChatConfig.transform_request"),)


class RemoteImages(Feature):
    """Has LiteLLM download an image, as it does for a model under `ollama/`."""

    loss = "a model under ollama/ is not shown an image that is given by its URL"
    inline = Name("litellm.litellm_core_utils.prompt_templates.image_handling:async_inline_remote_media")
    is_remote = Name("litellm.litellm_core_utils.prompt_templates.image_handling:inline_remote_image_urls")


# Start and end


class SelfTest(Feature):
    """Swaps in a router and callbacks of its own, to send requests that nobody else sees."""

    loss = "the self-test can't run, so nothing shows whether this LiteLLM loses a limit"
    router_type = Name("litellm:Router")
    price_list = Name("litellm:model_cost")
    logging = Name(_LOGGING)
    also_needs = (Name("litellm:callbacks"),)


class PassThroughTest(Feature):
    """Sends the self-test's request down the way of a pass-through route."""

    loss = "pass-through routes can't be tested, so they are closed to keys and teams with limits"
    send = Name("litellm.proxy.pass_through_endpoints.pass_through_endpoints:pass_through_request")


class Shutdown(Feature):
    """Tells the guard that a worker is ending. No hook does, and uvicorn ends a worker before `atexit` can run."""

    loss = "the folder that several workers share stays in the temporary folder until the next start"
    event = Name(f"{_SERVER}:proxy_shutdown_event")


class StreamFinalizer(Feature):
    """Works around a crash in the finalizer of LiteLLM's streams."""

    loss = None
    stream_type = Name("litellm:CustomStreamWrapper")
    finalize = Name("litellm:CustomStreamWrapper.__del__")


class Defaults(Feature):
    """LiteLLM's global settings. Each is read by itself: one that LiteLLM lacks is None, as nobody can have set it."""

    loss = None
    api_base = Name("litellm:api_base")
    api_key = Name("litellm:api_key")
    openai_key = Name("litellm:openai_key")
    ollama_key = Name("litellm:ollama_key")
    headers = Name("litellm:headers")
    model_aliases = Name("litellm:model_alias_map")
    response_cache = Name("litellm:cache")
    httpx_client = Name("litellm:aclient_session")
    aiohttp_session = Name(f"{_SERVER}:shared_aiohttp_session")


ALL = Feature.__subclasses__()
