"""Under `openai/`, LiteLLM translates `/v1/messages` to chat by way of Responses, which has no place for two fields."""

from litellm_guards.core import Json

_CHAT_NAMES = {"stop_sequences": "stop", "top_k": "top_k"}


def past_responses(kwargs: Json) -> Json:
    """The arguments that carry those fields in `extra_body`, which each translation hands on as it is."""
    dropped = kwargs.get("additional_drop_params") or ()
    carried = {}
    for name, chat_name in _CHAT_NAMES.items():
        if kwargs.get(name) not in (None, []) and name not in dropped and chat_name not in dropped:
            carried[chat_name] = kwargs[name]
    if not carried:
        return {}
    # A copy, as `extra_body` may be the deployment's own. What that sets wins, as it does under other prefixes.
    return dict.fromkeys(_CHAT_NAMES) | {"extra_body": carried | (kwargs.get("extra_body") or {})}
