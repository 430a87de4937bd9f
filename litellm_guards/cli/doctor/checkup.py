"""Checks one deployment: its config, and then its server."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from litellm_guards.cli.config_file import Config, Entry, resolved, variable_in
from litellm_guards.cli.connection import Connection, probed, refuses_key
from litellm_guards.cli.doctor.findings import Finding
from litellm_guards.cli.doctor.misplaced import misplaced_in_entry
from litellm_guards.cli.doctor.served import check_model
from litellm_guards.cli.limits import budget_within, limits_set, refused_routes, refused_under
from litellm_guards.cli.output import Problem
from litellm_guards.config import SettingError, entry_settings
from litellm_guards.rules.request import client_limit, whole_number
from litellm_guards.rules.request.window import Window
from litellm_guards.runtime.deployments.watcher import Watcher
from litellm_guards.servers import BY_PREFIX, scope
from litellm_guards.servers.llama_cpp import LlamaCpp
from litellm_guards.servers.server import NoAnswer, Server
from litellm_guards.settings import Settings

_CHAT_MODES = (None, "chat", "completion", "responses")


def stops_the_proxy(bad: SettingError) -> Problem:
    return Problem(str(bad), "correct it, or the proxy will not start")


class Checkup:
    """The check of one entry in `model_list`. `diagnose` runs it, and then collects what it found."""

    def __init__(self, config: Config, entry: Entry, base: Settings, variables: Mapping[str, str]) -> None:
        self._connection = Connection.of(config, entry, variables)
        self._config = config
        self._info = resolved(entry.model_info, variables)
        self._settings, bad_settings = entry_settings(base, dict(entry) | {"model_info": self._info})
        self.finding = Finding(entry.model_name, configured_window=whole_number(self._info.get("max_input_tokens")))
        self.problems = [stops_the_proxy(bad) for bad in bad_settings]
        self.warnings: list[str] = []
        self.notes: list[str] = []
        for problem in misplaced_in_entry(entry):
            self._add(problem)

    @property
    def is_local(self) -> bool:
        if self.finding.left_out == scope.HOSTED:
            return False
        return self._connection.is_local or bool(self.finding.guarded)

    async def run(self) -> None:
        try:
            if self._may_be_guarded():
                async with self._connection.pool() as pool:
                    await self._check_server(self._connection.server(pool))
        except Problem as problem:
            self._add(problem)

    def _may_be_guarded(self) -> bool:
        """By its config alone. Raises a `Problem` that makes the server not worth asking."""
        connection = self._connection
        why = scope.why_left_out(connection.prefix, connection.api_base, self._info, self._settings.mode)
        self.finding.left_out = why
        if not connection.model:
            raise Problem("it has no litellm_params.model", "set it, as in hosted_vllm/NAME")
        if connection.lacks_a_prefix and connection.is_local:
            raise Problem("its model has no prefix, so LiteLLM can't serve it", f"write hosted_vllm/{connection.model}")
        if why is None:
            return True
        if not connection.api_base and connection.prefix in scope.CHAT_PREFIXES:
            self._blame_unset_variable("api_base")
        if self._info.get("guards") is not None and self._settings.mode != "off":
            raise Problem(f"it has guards, but {why}", "use hosted_vllm/, openai/ or ollama_chat/, with an api_base")
        self._check_left_out(why)
        return False

    def _blame_unset_variable(self, missing: str) -> None:
        variable = variable_in(self._connection.written.get(missing))
        if variable:
            raise Problem(f"{variable} is not set, so it has no {missing}", f"set {variable}, or pass --env-file")

    def _check_left_out(self, why: str) -> None:
        if not self.is_local:
            if not self._connection.key and not self._config.has_secret_manager:
                self._blame_unset_variable("api_key")
            return
        if self._info.get("mode") not in _CHAT_MODES:
            return
        if self._settings.mode == "off":
            self._warn("it is not guarded, as its mode is off")
            return
        fix = "use hosted_vllm/, with an api_base like http://127.0.0.1:8080/v1, or opt out with guards: {mode: off}"
        raise Problem(f"it looks self-hosted, and is not guarded: {why}", fix)

    async def _check_server(self, server: Server) -> None:
        watcher = await probed(server, self._settings, opted_in=scope.opted_in(self._connection.prefix, self._info))
        failure = watcher.failure
        self._check_access(failure)
        if not watcher.guarded:
            self.finding.left_out = failure or watcher.why_left_out or "its server lists no model"
            if not failure and self.is_local:
                self._check_left_out(self.finding.left_out)
            return
        if not failure:
            self.finding.server = watcher.backend.name
            await self._check_model(server, watcher)
        if self._settings.mode == "observe":
            self._warn("its mode is observe, so the guard records its turns and saves none")
        self.finding.live_window = watcher.window.live
        self.finding.guarded = await self._abilities(server, watcher)
        self._check_window(watcher.window, can_tell=bool(failure) or watcher.backend.tells_window())
        self._check_budget(watcher.window)
        self._check_limits()

    def _check_access(self, failure: str | None) -> None:
        if not failure:
            problem = self._connection.missing_key()
            if problem:
                self._add(problem)
            return
        if failure.endswith(("401", "403")):
            fix = self._connection.fix_for_refused_key
        else:
            form = "it has no /v1" if self._connection.prefix in BY_PREFIX else "it ends in /v1"
            fix = f"start the server, or correct api_base ({form})"
        self._add(Problem(f"its server was asked, but {failure}", fix))

    async def _abilities(self, server: Server, watcher: Watcher) -> list[str]:
        abilities = ["cap", "budget"]
        if watcher.window.live:
            abilities.append("window")
        if watcher.backend.traits.can_count:
            abilities.append("count")
        if not watcher.failure and await self._check_answering(server, watcher):
            abilities.append("answer")
        return abilities

    async def _check_model(self, server: Server, watcher: Watcher) -> None:
        with suppress(NoAnswer, TimeoutError):  # a gateway may hide the routes that tell
            async with asyncio.timeout(self._settings.probe_timeout_seconds):
                if isinstance(watcher.backend, LlamaCpp) and await refuses_key(server):
                    raise Problem(
                        "its server was asked, but it answered HTTP 401", self._connection.fix_for_refused_key
                    )
                warning = await check_model(server, watcher.backend)
                if warning:
                    self._warn(warning)

    async def _check_answering(self, server: Server, watcher: Watcher) -> bool:
        """Return whether an ordinary client gets an answer after the model's thinking is cut."""
        choice = self._settings.on_thinking_cut
        if choice == "stop" or (choice == "auto" and not self._settings.rescue):
            setting = "on_thinking_cut is stop" if choice == "stop" else "rescue is off"
            self._note(f"{setting}, so a client that does not steer gets no answer after thinking is cut")
            return False
        why = await self._why_it_cannot_continue(server, watcher)
        if why:
            self._note(f"after its thinking is cut it is asked again for an answer, which takes longer: {why}")
        return True

    async def _why_it_cannot_continue(self, server: Server, watcher: Watcher) -> str | None:
        """If the template can't be checked, add a note and assume that it works, as the proxy does."""
        if watcher.backend.traits.can_carry_on and not watcher.window.live:  # a render would load the model
            self._note("it is not loaded, so its window and its template are unchecked until after its first turn")
            return None
        try:
            async with asyncio.timeout(self._settings.probe_timeout_seconds):
                return await watcher.backend.why_not_carried_on(server)
        except (NoAnswer, TimeoutError) as failure:
            why = str(failure) or "it did not answer in time"
            self._note(f"could not check that its template can continue after cut thinking: {why}")
            return None

    def _check_window(self, window: Window, *, can_tell: bool) -> None:
        configured = self.finding.configured_window
        if not configured and not window.tokens and not can_tell:
            self._warn("its server does not tell its context window, so no request is fitted; set max_input_tokens")
        if configured and window.live and window.clamp(configured) != window.tokens:
            fix = "remove max_input_tokens, or set context_cap to hold the window lower"
            self._add(Problem(f"max_input_tokens is {configured}, which is stale: the server has {window.live}", fix))

    def _check_budget(self, window: Window) -> None:
        settings = self._settings
        configured = self.finding.configured_window
        window_tokens = window.tokens
        if configured and not window_tokens:
            window_tokens = window.clamp(configured)
        bounds = {
            "window": window_tokens,
            "max_output_tokens": settings.max_output_tokens,
            "max_tokens": client_limit(self._connection.params),
        }
        known = [(tokens, name) for name, tokens in bounds.items() if tokens]
        if not (known and settings.max_thinking_tokens):
            return
        room, name = min(known)
        if settings.max_thinking_tokens + settings.min_output_tokens > room:
            problem = f"a budget of {settings.max_thinking_tokens} and an answer can't fit in its {name} of {room}"
            self._add(Problem(problem, f"raise its {name}, or set max_thinking_tokens to {budget_within(room)} or so"))

    def _check_limits(self) -> None:
        limits = limits_set(self._settings)
        if not limits:
            return
        names = " and ".join(limits)
        self._note(f"to enforce {names}, the proxy refuses {refused_under(limits)}")
        for path in refused_routes(self._config, self._connection.api_base):
            self._warn(f"to enforce {names}, the proxy refuses what may generate text on the pass-through route {path}")

    def _add(self, problem: Problem) -> None:
        self.problems.append(Problem(f"{self.finding.model}: {problem.problem}", problem.fix))

    def _warn(self, warning: str) -> None:
        self.warnings.append(f"{self.finding.model}: {warning}")

    def _note(self, note: str) -> None:
        self.notes.append(f"{self.finding.model}: {note}")
