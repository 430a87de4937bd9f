"""Checks at start what this LiteLLM lacks of the names in `internals/`."""

import re
from importlib.metadata import version

OLDEST_LITELLM = "1.108.22"
NEWEST_LITELLM = "1.115.1"
"""The newest that the tests run on."""


class IncompatibleLiteLLM(RuntimeError):
    """The guard can't be attached at all, so the proxy must not start."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"LiteLLM {version('litellm')} {fault}, so the guard can't be attached. LiteLLM {OLDEST_LITELLM} to "
            f"{NEWEST_LITELLM} work: install one of those, or a newer litellm-guards"
        )


def check() -> None:
    """Raises `IncompatibleLiteLLM`."""
    try:
        from litellm_guards.proxy.internals.features import Proxy
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "litellm":
            raise
        imported = re.search(r"cannot import name '(\w+)'", error.msg)
        name = f"{error.name}.{imported[1]}" if imported else error.name
        raise IncompatibleLiteLLM(f"lacks {name}") from None
    if not Proxy.is_on():
        raise IncompatibleLiteLLM(f"lacks {', '.join(Proxy.missing())}")


def features_off() -> list[str]:
    """A sentence for each, with what is lost. Call `check` first."""
    from litellm_guards.proxy.internals.features import ALL

    return [
        f"LiteLLM {version('litellm')} lacks {', '.join(feature.missing())}: {feature.loss}"
        for feature in ALL
        if feature.loss and not feature.is_on()
    ]
