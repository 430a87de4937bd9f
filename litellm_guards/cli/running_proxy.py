"""Finds a running proxy, and asks it for its windows and its turns."""

import os
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Self, TypeVar

import httpx
import typer
from pydantic import BaseModel, ConfigDict

from litellm_guards.cli.address import checked_key, is_loopback, is_same_server, with_scheme
from litellm_guards.cli.output import InputError, progress, show_note
from litellm_guards.cli.runs import is_one_starting, live_runs
from litellm_guards.telemetry.record import Record

DEFAULT_URL = "http://127.0.0.1:4000"
# LiteLLM's own names for an admin's key and a user's.
MASTER_KEY_VARIABLE = "LITELLM_MASTER_KEY"
USER_KEY_VARIABLE = "LITELLM_PROXY_API_KEY"
KEY_VARIABLES = (USER_KEY_VARIABLE, MASTER_KEY_VARIABLE)
ONE_TOKEN = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}

_TURNS_SECONDS = 10
_WINDOWS_SECONDS = 60  # the proxy asks each server
_LOAD_SECONDS = 300

ProxyUrl = Annotated[str, typer.Option(help="The proxy's address.")]
Url = Annotated[
    str | None, typer.Option(help="The proxy's address.", show_default=f"that of `run`, or else {DEFAULT_URL}")
]
Key = Annotated[
    str,
    typer.Option(
        envvar=[MASTER_KEY_VARIABLE, USER_KEY_VARIABLE],
        help="An admin's key sees all turns, and any other its own.",
        show_default=False,
    ),
]


class NotUp(InputError):
    """The proxy gave no answer, as one that is starting does."""


class WindowRow(BaseModel):
    """One deployment in `GET /guards/windows`. A proxy of an earlier release lacks the fields that have a default."""

    model_config = ConfigDict(extra="allow")

    model: str
    server: str
    window: int | None
    source: str
    healed_from: int | None
    error: str | None
    max_output_tokens: int = 0
    max_thinking_tokens: int = 0
    deployment: str = ""
    down: bool = False


class _Windows(BaseModel):
    windows: list[WindowRow]


class _Turns(BaseModel):
    turns: list[Record]

    def in_order(self) -> list[Record]:
        """The ended ones in the order of their ends, and then the running ones, the oldest first."""
        ended = [turn for turn in self.turns if not turn.is_running]
        running = [turn for turn in self.turns if turn.is_running]
        ended.sort(key=lambda turn: turn.time.timestamp() if turn.time else 0)
        running.sort(key=lambda turn: turn.seconds, reverse=True)
        return ended + running


_Listing = TypeVar("_Listing", _Windows, _Turns)


class RunningProxy:
    """The client through which every command asks a proxy. It raises `InputError`, with a message for the user."""

    def __init__(self, url: str, key: str) -> None:
        self.url = with_scheme(url).rstrip("/").removesuffix("/v1")
        self._typed_url = url
        self._key = checked_key(key)

    @classmethod
    def find(cls, url: str | None, key: str) -> Self:
        """The proxy that a command's `--url` and `--key` mean. It waits for a `run` that is starting."""
        _wait_for_a_starting_run(url)
        return cls(*located(url, key))

    def windows(self) -> list[WindowRow]:
        with self._ask("GET", "/guards/windows", _WINDOWS_SECONDS) as response:
            self._check(response)
            return self._parse(response.read(), _Windows).windows

    def refresh_windows(self) -> list[WindowRow]:
        with self._ask("POST", "/guards/windows/refresh", _WINDOWS_SECONDS) as response:
            self._check(response, needs_admin=True)
            return self._parse(response.read(), _Windows).windows

    def turns(self, most_ended: int | None = None) -> list[Record]:
        query = "" if most_ended is None else f"?ended={most_ended}"
        with self._ask_for_turns(query) as response:
            return self._parse(response.read(), _Turns).in_order()

    def follow(self, most_ended: int, seconds: int) -> Iterator[list[Record]]:
        """The turns, once in each of the next seconds."""
        with self._ask_for_turns(f"?ended={most_ended}&events={seconds}") as response:
            events = (line.removeprefix("data: ") for line in response.iter_lines() if line)
            yield self._parse(next(events, ""), _Turns).in_order()  # a reply with no event is an error
            for event in events:
                yield self._parse(event, _Turns).in_order()

    def ask_one_token(self, model: str) -> None:
        """This loads the model. Whatever the reply, the next listing shows whether it did."""
        with suppress(httpx.HTTPError), self._client(_LOAD_SECONDS) as http:
            http.post(f"{self.url}/v1/chat/completions", json=ONE_TOKEN | {"model": model})

    def row_from_headers(self, model: str) -> WindowRow | None:
        """For a model that is not listed. It starts a turn with no limit, and leaves once it has the headers."""
        body = {"model": model, "messages": ONE_TOKEN["messages"], "stream": True}
        with (
            suppress(httpx.HTTPError, KeyError, ValueError),
            self._client(_LOAD_SECONDS) as http,
            http.stream("POST", f"{self.url}/v1/chat/completions", json=body) as reply,
        ):
            return WindowRow(
                model=model,
                server="",
                window=reply.headers.get("x-guards-context-window"),
                source="",
                healed_from=None,
                error=None,
                max_output_tokens=int(reply.headers["x-guards-max-output-tokens"]),
                max_thinking_tokens=int(reply.headers["x-guards-max-thinking-tokens"]),
            )
        return None

    def _client(self, seconds: float) -> httpx.Client:
        headers = {"authorization": f"Bearer {self._key}"} if self._key else {}
        # A request for this machine must not take its key by way of an HTTP_PROXY.
        is_local = is_loopback(self.url) and self.url.startswith("http:")
        return httpx.Client(headers=headers, timeout=seconds, trust_env=not is_local)

    @contextmanager
    def _ask(self, method: str, path: str, seconds: float) -> Iterator[httpx.Response]:
        try:
            with self._client(seconds) as http, http.stream(method, self.url + path) as response:
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, OverflowError) as error:
            kind = NotUp if _is_temporary(error) else InputError
            raise kind(f"can't reach a proxy at {self._typed_url}: {str(error) or type(error).__name__}") from None

    @contextmanager
    def _ask_for_turns(self, query: str) -> Iterator[httpx.Response]:
        with self._ask("GET", f"/guards/turns{query}", _TURNS_SECONDS) as response:
            if response.status_code == 404:
                self.windows()  # which raises if the proxy has no guard at all
                raise InputError("the proxy answered HTTP 404; its guard is older than this command")
            self._check(response)
            yield response

    def _check(self, response: httpx.Response, *, needs_admin: bool = False) -> None:
        if response.is_success:
            return
        status = response.status_code
        answered = f"the proxy answered HTTP {status}"
        if status in (502, 503):  # from a gateway in front of it
            raise NotUp(f"{answered}; see its log")
        if status == 404:
            raise InputError(f"{answered}; it has not loaded the guard's callback")

        # With no database, LiteLLM's status for a missing or wrong key varies, and would only mislead.
        needed = "an admin's key" if needs_admin else "one of its keys"
        if not self._key:
            variable = MASTER_KEY_VARIABLE if needs_admin else USER_KEY_VARIABLE
            raise InputError(f"the proxy asks for a key; export {needed} as {variable}, or pass --key")
        if status in (400, 401, 403):
            source = variable_holding(self._key) or "--key"
            raise InputError(f"the proxy refuses the key in {source}; give {needed} there")
        raise InputError(f"{answered}; see its log")

    def _parse(self, text: str | bytes, shape: type[_Listing]) -> _Listing:
        try:
            return shape.model_validate_json(text)
        except ValueError:
            raise InputError(f"{self._typed_url} is not a LiteLLM proxy with the guard") from None


def variable_holding(key: str) -> str | None:
    for name in KEY_VARIABLES:
        if os.environ.get(name, "").strip() == key:
            return name
    return None


def _is_temporary(error: BaseException) -> bool:
    """Whether it is a connection that was refused or dropped, and not a wrong name or certificate."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, socket.gaierror | ssl.SSLError):
            return False
        cause = cause.__cause__ or cause.__context__
    return isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError)


def _wait_for_a_starting_run(url: str | None) -> None:
    if not url and is_one_starting() and not live_runs():
        step = "Waiting for `run` to start its proxy"
        with progress(step) as say:
            say(step)
            while is_one_starting() and not live_runs():
                time.sleep(0.25)


def located(url: str | None, key: str) -> tuple[str, str]:
    """The proxy that a command means, and the key for it. With no `url`, that of a live `run` comes first."""
    runs = live_runs()
    if url:
        runs = [run for run in runs if is_same_server(url, run.url)]
    if len(runs) > 1:
        first, *others = (f"{run.url} ({run.agent} in {run.directory})" for run in runs)
        show_note(f"this is {first}; --url picks another run: {', '.join(others)}")
    if runs:
        return runs[0].url, runs[0].key
    return url or DEFAULT_URL, key
