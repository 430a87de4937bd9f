"""Which deployments are guarded, as far as their config can say."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from litellm_guards.servers import BY_PREFIX
from litellm_guards.servers.ollama.models import CLOUD_HOST, is_cloud_name

SELF_HOSTED_PREFIXES = ("hosted_vllm", "llamafile")
CHAT_PREFIXES = ("openai", *SELF_HOSTED_PREFIXES, "custom_openai", "litellm_proxy", "lm_studio", "lemonade", *BY_PREFIX)
UNKNOWN = "its server is not one that we know; add model_info.guards to opt in"
HOSTED = "its model runs at a hosted provider"


def split_model(model: str, provider: str | None) -> tuple[str, str]:
    """A deployment's prefix, and its model as the server knows it. The prefix is empty where none is given."""
    if provider:
        return provider, model.removeprefix(f"{provider}/")
    prefix, slash, rest = model.partition("/")
    if not slash:
        return "", model
    return prefix, rest


def why_left_out(prefix: str, api_base: str | None, model_info: Mapping[str, Any], mode: str) -> str | None:
    if mode == "off":
        return "mode is off"
    if prefix not in CHAT_PREFIXES:
        return f"the prefix {prefix}/ is not one for OpenAI's chat API on a server of your own"
    if not api_base:
        return "it has no api_base"
    if not _is_http(api_base):
        return "its api_base is not an http:// or https:// URL"
    if model_info.get("mode") not in (None, "chat", "completion", "responses"):
        return "it is not a chat model"
    if _is_ollamas_cloud(api_base) and not opted_in(prefix, model_info):
        return HOSTED
    return None


def opted_in(prefix: str, model_info: Mapping[str, Any]) -> bool:
    """Whether to guard it whatever its server turns out to be."""
    return prefix in SELF_HOSTED_PREFIXES or model_info.get("guards") is not None


def is_presumed_local(prefix: str, model: str) -> bool:
    """Whether to guard it until its server shows itself to be another than the prefix says."""
    return prefix in BY_PREFIX and not is_cloud_name(model)


def _is_ollamas_cloud(api_base: str) -> bool:
    host = (urlsplit(api_base).hostname or "").rstrip(".")
    return host == CLOUD_HOST or host.endswith(f".{CLOUD_HOST}")


def _is_http(api_base: str) -> bool:
    try:
        url = urlsplit(api_base)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and api_base.isprintable()
    except ValueError:
        return False
