"""What went wrong in a failed attempt and what is likely to cure it, for `why`, `top` and the summary of a `run`."""

from dataclasses import dataclass

from litellm_guards.servers.ollama import Ollama
from litellm_guards.telemetry.record import ErrorKind, Failure, Record, ServerError

_SEE_SERVERS_LOG = "It may have crashed or run out of memory: see its log"
_WRONG_ROUTE = "Check the deployment's api_base, which for most servers ends in /v1, and see the server's log"
_KEY = "It refused the key: correct the deployment's api_key, or pass --key to `run`"
_GATEWAY = "A gateway in front of it could not reach it: check that it is running, and see the gateway's log"
_TOO_SLOW = "It, or a gateway in front of it, gave up waiting: raise the time-out there"
_CURES_BY_STATUS = {
    401: _KEY,
    403: _KEY,
    405: "It takes no chat requests there: correct the deployment's api_base",
    408: _TOO_SLOW,
    413: "The request is too large for it, or for a gateway in front of it: raise the limit on a request's size",
    429: "It has too many requests: send fewer at once, or set the deployment's max_parallel_requests",
    500: "See its log: its chat template may refuse this history, or it may be short of memory",
    502: _GATEWAY,
    503: "It is busy or starting: try again later, and see its log",
    504: _TOO_SLOW,
}


@dataclass(frozen=True)
class Trouble:
    """Attempts that failed alike have equal troubles, so that each can be told once."""

    label: str
    """A few words for a narrow place, such as "HTTP 401"."""
    event: str
    """Goes on from "The server"."""
    cure: str
    address: str | None

    @property
    def brief(self) -> str:
        return f"{self.label} at {self.address}" if self.address else self.label

    @property
    def sentences(self) -> str:
        server = f"The server at {self.address}" if self.address else "The server"
        return f"{server} {self.event}. {self.cure}."


def trouble_of(turn: Record) -> Trouble | None:
    """None unless the attempt failed at its server."""
    if turn.finish_reason == Failure.TIMEOUT:
        cure = "The settings are max_turn_seconds, max_silence_seconds, and timeout in the deployment's litellm_params"
        return Trouble("no reply in time", "did not reply in time", cure, turn.address)
    if turn.finish_reason != Failure.ERROR:
        return None
    if turn.server_down:
        cure = "Start it, or correct the deployment's api_base. One that is loading gets max_silence_seconds to finish"
        return Trouble("server down", "could not be reached, or was still loading its model", cure, turn.address)
    error = turn.error
    if error and error.status:
        return Trouble(f"HTTP {error.status}", f"answered HTTP {error.status}", _cure(error, turn), turn.address)
    if error and error.kind == ErrorKind.CONNECTION:
        return Trouble("connection broke", "broke off the connection", _SEE_SERVERS_LOG, turn.address)
    if error and error.kind == ErrorKind.REPLY:
        cure = _SEE_SERVERS_LOG if turn.output_tokens else _WRONG_ROUTE
        return Trouble("bad reply", "sent no whole chat completion", cure, turn.address)
    return Trouble("an error", "did not finish the turn", "The proxy's log has the error", turn.address)


def _cure(error: ServerError, turn: Record) -> str:
    status = error.status or 0
    if status in _CURES_BY_STATUS:
        return _CURES_BY_STATUS[status]
    if status == 404:
        return _not_found(turn)
    if status >= 500:
        return _SEE_SERVERS_LOG
    if status < 400:
        return _WRONG_ROUTE
    if error.fields:
        names = ", ".join(error.fields)
        return f"Its error names {names}: change that in the client, or list it in additional_drop_params"
    return "It refused an option, a tool's schema or the history: the error that the client got says which"


def _not_found(turn: Record) -> str:
    if turn.server == Ollama.name:
        return "It lacks the model: run `ollama pull`, or correct the name in the deployment's litellm_params"
    if turn.address and not turn.address.endswith("/v1"):
        return "It lacks the route or the model: most servers need an api_base that ends in /v1"
    return "It lacks the model or the route: check the model's name and api_base with `litellm-guards doctor`"
