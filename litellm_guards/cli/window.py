"""`litellm-guards window`."""

from typing import Annotated

import httpx
import typer

from litellm_guards.cli.output import AsJson, Unusable, explained, show, show_json, show_table
from litellm_guards.core import Json

_NOT_AN_ADMIN = "it takes an admin's key: set LITELLM_MASTER_KEY or pass --key"
_HINTS = {400: _NOT_AN_ADMIN, 401: _NOT_AN_ADMIN, 403: _NOT_AN_ADMIN, 404: "it has not loaded the guard's callback"}


def window(
    url: Annotated[str, typer.Option(help="The proxy's address.")] = "http://127.0.0.1:4000",
    key: Annotated[str, typer.Option(envvar="LITELLM_MASTER_KEY", help="An admin's key.", show_default=False)] = "",
    as_json: AsJson = False,
) -> None:
    """Have a running proxy compare its windows now. Exits 1 if one could not be compared."""
    with explained(as_json):
        rows = _refresh(url.strip(), key.strip())
    if as_json:
        show_json({"windows": rows})
    else:
        columns = ("model", "server", "window", "source")
        show_table(columns, ([row[column] for column in columns] for row in rows))
        for row in rows:
            if row["healed_from"]:
                show(f"llama window: {row['healed_from']} -> {row['window']} ({row['model']})", "green")
            if row["error"]:
                show(f"{row['model']} was not compared: {row['error']}", "red")
    raise typer.Exit(any(row["error"] for row in rows))


def _refresh(url: str, key: str) -> list[Json]:
    if not key.isascii() or not key.isprintable():
        raise Unusable("the key has a character that no header can hold")
    root = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        response = httpx.post(f"{root}/guards/windows/refresh", headers=headers, timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unusable(f"can't reach a proxy at {url}: {error or type(error).__name__}") from None
    if not response.is_success:
        hint = _HINTS.get(response.status_code, "see its log" if key else _NOT_AN_ADMIN)
        raise Unusable(f"the proxy answered HTTP {response.status_code}; {hint}")
    try:
        return list(response.json()["windows"])
    except (ValueError, LookupError, TypeError):
        raise Unusable(f"{url} is not a LiteLLM proxy with the guard") from None
