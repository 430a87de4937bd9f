"""Which deployments are guarded, as far as their config can say."""

from collections.abc import Mapping
from typing import Any

SELF_HOSTED_PREFIXES = ("hosted_vllm", "llamafile")
CHAT_PREFIXES = ("openai", *SELF_HOSTED_PREFIXES, "custom_openai", "litellm_proxy", "lm_studio")
UNKNOWN_SERVER = "its server is not one that we know; add model_info.guards to opt in"


def why_left_out(prefix: str, api_base: str | None, model_info: Mapping[str, Any], mode: str) -> str | None:
    if mode == "off":
        return "mode is off"
    if prefix not in CHAT_PREFIXES:
        return f"the prefix {prefix}/ is not one for OpenAI's chat API on a server of your own"
    if not api_base:
        return "it has no api_base"
    if model_info.get("mode") not in (None, "chat", "completion", "responses"):
        return "it is not a chat model"
    return None


def opted_in(prefix: str, model_info: Mapping[str, Any]) -> bool:
    """Whether to guard it whatever its server turns out to be."""
    return prefix in SELF_HOSTED_PREFIXES or model_info.get("guards") is not None
