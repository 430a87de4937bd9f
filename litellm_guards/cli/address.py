"""An address and a key, as people type them."""

import ipaddress
import re
from collections.abc import Mapping

import httpx

from litellm_guards.cli.output import InputError

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc", ".ts.net")


def with_scheme(typed: str) -> str:
    typed = typed.strip()
    if "://" in typed:
        return typed
    return f"http://{typed}"


def root_of(typed: str) -> str:
    """The part before `/v1`, for writing into a config. So it may hold no secret."""
    try:
        url = httpx.URL(with_scheme(typed))
        is_http = url.scheme in ("http", "https") and bool(url.host) and 0 < (url.port or 80) < 65536
    except (httpx.InvalidURL, ValueError):
        is_http = False
    if not is_http:
        raise InputError("the address should be like http://127.0.0.1:8080")
    if url.userinfo or url.query:
        raise InputError("the address has a password or a query, which would be written out; give a key with --key")
    return re.sub(r"(/v1(/models|/chat/completions)?)?/*$", "", str(url.copy_with(query=None, fragment=None)))


def is_same_server(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


def _plain(typed: str) -> str:
    try:
        return re.sub(r"(?<=://)localhost(?=[:/]|$)", "127.0.0.1", root_of(typed))
    except InputError:
        return typed


def is_private(url: str) -> bool:
    """Whether its host is on this machine or its network, by the name alone."""
    try:
        host = httpx.URL(with_scheme(url)).host.rstrip(".")
    except (httpx.InvalidURL, ValueError):
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_DOMAINS))


def is_loopback(url: str) -> bool:
    try:
        host = httpx.URL(with_scheme(url)).host
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except (httpx.InvalidURL, ValueError):
        return False


def loopback_bypass(environment: Mapping[str, str], url: str = "127.0.0.1") -> dict[str, str]:
    """The variables that keep requests for a `url` on this machine, with their prompts and key, from an HTTP_PROXY."""
    has_http_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment)
    if not has_http_proxy or not is_loopback(url):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if listed != "*":
        hosts = [*listed.split(","), "127.0.0.1", "localhost", httpx.URL(with_scheme(url)).host]
        listed = ",".join(dict.fromkeys(host for host in hosts if host))
    return {"no_proxy": listed, "NO_PROXY": listed}


def is_header_safe(text: str) -> bool:
    return text.isascii() and text.isprintable()


def checked_key(typed: str) -> str:
    key = typed.strip()
    if not is_header_safe(key):
        raise InputError("the key has a character that no header can hold")
    return key
