"""Where a pass-through request leads, and whether it can generate text there. The proxy and `doctor` both ask."""

import re

import httpx

_THIS_MACHINE = {"localhost", "127.0.0.1", "::1", "0.0.0.0"}
_METHODS_THAT_GENERATE_NOTHING = ("GET", "HEAD", "OPTIONS", "DELETE")

# Whole paths, so that a route which a server adds later is closed under a limit, and not open.
_GENERATES_NO_TEXT = re.compile(
    r"""
    (/upstream/[\w.:-]+)?  # llama-swap's way to a model's own server
    (/v1|/v2|/api|/api/v0|/api/v1|/api/extra)?
    /(
        tokenize | detokenize | tokencount | token/encode | token/decode | apply-template
        | messages/count_tokens | chat/completions/input_tokens | responses/input_tokens
        | embed | embedding | embeddings | encode | pooling
        | rerank | reranking | score | classify | moderations
        | audio/(speech|transcriptions|translations) | images/(generations|edits|variations) | files
        | show | pull | props | lora-adapters | slots/\d+
    )/?
    """,
    re.VERBOSE,
)


def route_at(url: object, api_base: object) -> str | None:
    """The path of `url` from the root of the server that has this `api_base`. None if it leads elsewhere."""
    try:
        asked = httpx.URL(str(url))
        base = httpx.URL(str(api_base))
    except httpx.InvalidURL:
        return None
    is_same_host = asked.host == base.host or {asked.host, base.host} <= _THIS_MACHINE
    if not is_same_host or asked.port != base.port:
        return None
    root = base.path.rstrip("/").removesuffix("/v1")
    if not f"{asked.path}/".startswith(f"{root}/"):
        return None
    return asked.path.removeprefix(root)


def may_generate(method: object, route: str) -> bool:
    """`route` is a path from a server's root."""
    if method in _METHODS_THAT_GENERATE_NOTHING:
        return False
    return _GENERATES_NO_TEXT.fullmatch(route) is None
