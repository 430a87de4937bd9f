"""Prometheus metrics. Those of what a client saw count each turn once, and those of the server's work each attempt."""

import math
import time
from collections.abc import Callable, Collection
from enum import StrEnum

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from litellm_guards.rules.causes import Cause
from litellm_guards.rules.outcome import Action
from litellm_guards.rules.request.shortening import LARGE_STEP, OLD_RESULTS
from litellm_guards.telemetry.record import DROPPED_TOOLS, REPEATED_RESULT, TOOL_ORDER, CacheMiss, Failure, Record

_THINKING_BUCKETS = (0, 125, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000)
_WAIT_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 40, 80, 160, 300, 600, 1200)
_MENDS = (
    *("system_message", "developer_role", "system_role", "same_role", "user_after_result", "assistant_first"),
    *("empty_answer", "call_ids", "no_user", "lone_call", "lone_result", "several_calls", "arguments", "last_answers"),
    *("no_content", "special_token", "media", "broken_image", "effort", "schema", "limit_name", "stream_options"),
    "empty_tools",
    *(REPEATED_RESULT, TOOL_ORDER, LARGE_STEP, OLD_RESULTS, DROPPED_TOOLS),
)


class Ending(StrEnum):
    """How a turn ended for its client. Each turn has exactly one, so their shares add up."""

    HEALTHY = "healthy"
    SAVED = "saved"
    STOPPED = "stopped"
    CLIENT_LIMIT = "client_limit"
    PASSED = "passed"
    OVERFLOW = "overflow"
    FAILED = "failed"
    DISCONNECTED = "disconnected"

    @classmethod
    def of(cls, record: Record) -> "Ending":
        if record.overflow_tokens:
            return cls.OVERFLOW
        # An observed turn with a cut would have ended at that cut, whatever became of it later.
        would_have_ended = record.observed and bool(record.cuts)
        if record.finish_reason == Failure.DISCONNECTED and not would_have_ended:
            return cls.DISCONNECTED
        if record.has_failed and not would_have_ended:
            return cls.FAILED
        if not record.cuts:
            return cls.HEALTHY
        if record.action == Action.ANSWERED:
            return cls.SAVED
        if record.action == Action.PASSED:
            return cls.PASSED
        return cls.CLIENT_LIMIT if record.cause == Cause.CLIENT_LIMIT else cls.STOPPED


class Metrics:
    """The guard's series. `Telemetry` counts in them, and `Liveness` keeps the gauges true between turns."""

    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"litellm_guards_{name}", meaning, ("model", *labels), registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"litellm_guards_{name}", meaning, ("model",), registry=registry, buckets=buckets)

        def gauge(name: str, meaning: str) -> Gauge:
            labels = ("model", "deployment")
            return Gauge(f"litellm_guards_{name}", meaning, labels, registry=registry, multiprocess_mode="mostrecent")

        self._started = Gauge(
            "litellm_guards_start_time_seconds",
            "When the model's counters began at zero, as a Unix time.",
            ("model",),
            registry=registry,
            multiprocess_mode="min",
        )
        self._window = gauge("window_tokens", "The live window, after context_cap.")
        self._up = gauge("server_up", "1 if the server answered when it was last asked, and 0 if not.")
        self._heals = counter("heals", "Changes of the window. Each worker counts the change that it sees.")
        self._probe_failures = counter("probe_failures", "Window probes that failed or were late.")

        self._turns = counter("turns", "Clients' requests, each once however often it was tried.", "mode")
        self._endings = counter("endings", "Turns, by how they ended for the client.", "ending", "mode")
        self._lifts = counter("lifts", "Turns whose starved limit was lifted.", "mode")
        self._thinking = histogram("thinking_tokens", "Thinking tokens in a finished turn.", _THINKING_BUCKETS)
        self._first_token = histogram("first_token_seconds", "A turn's wait for its first token.", _WAIT_BUCKETS)

        self._cuts = counter("cuts", "Cuts and rescues. An attempt can have two.", "cause", "action", "mode")
        self._refusals = counter("refusals", "Attempts refused as an overflow.", "mode")
        self._mends = counter("mends", "Attempts that were mended.", "mend", "mode")
        self._server_down = counter("server_down", "Attempts that found the server down or still loading.")
        self._cached = counter("cached_tokens", "Prompt tokens that the server had in its cache.")
        self._uncached = counter("uncached_tokens", "Prompt tokens that it had to read, where it tells of its cache.")
        self._cache_misses = counter("cache_misses", "Attempts that lost their conversation's cache.", "cause")
        self._reread = counter("reread_tokens", "Prompt tokens that were read again after a cache miss.", "cause")

        self._models: set[str] = set()
        self._zeroed: set[tuple[str, str]] = set()
        self._deployments: set[tuple[str, str]] = set()
        self._before_scrape: list[Callable[[], None]] = []

    def before_each_scrape(self, refresh: Callable[[], None]) -> None:
        self._before_scrape.append(refresh)

    def refresh(self) -> None:
        """A scrape is about to read them."""
        for refresh in self._before_scrape:
            refresh()

    def start_at_zero(self, model: str, mode: str) -> None:
        """Prometheus sees no rise in a series that first appears at 1."""
        if (model, mode) in self._zeroed:
            return
        self._zeroed.add((model, mode))
        self._start(model)
        for counter in (self._heals, self._probe_failures, self._server_down, self._cached, self._uncached):
            counter.labels(model)
        for histogram in (self._thinking, self._first_token):
            histogram.labels(model)
        for counter in (self._turns, self._lifts, self._refusals):
            counter.labels(model, mode)
        for ending in Ending:
            self._endings.labels(model, ending, mode)
        for cause in Cause:
            not_saved = Action.PASSED if cause.is_rescue else Action.STOPPED
            self._cuts.labels(model, cause, Action.ANSWERED, mode)
            self._cuts.labels(model, cause, not_saved, mode)
        for mend in _MENDS:
            self._mends.labels(model, mend, mode)
        for miss in CacheMiss:
            self._cache_misses.labels(model, miss)
            self._reread.labels(model, miss)

    def keep_only(self, deployments: Collection[tuple[str, str]]) -> None:
        """Blank the gauges of any other model and deployment. A series that workers share can't be removed."""
        for labels in self._deployments.difference(deployments):
            self._deployments.remove(labels)
            self._window.labels(*labels).set(math.nan)
            self._up.labels(*labels).set(math.nan)

    def server_seen(self, model: str, deployment: str, *, is_up: bool) -> None:
        self._deployments.add((model, deployment))
        self._up.labels(model, deployment).set(is_up)

    def window_read(self, model: str, deployment: str, window: int, *, healed: bool) -> None:
        self._deployments.add((model, deployment))
        self._window.labels(model, deployment).set(window)
        self._start(model)
        self._heals.labels(model).inc(healed)

    def probe_failed(self, model: str) -> None:
        self._start(model)
        self._probe_failures.labels(model).inc()

    def turn_ended(self, record: Record) -> None:
        model = record.model
        self._start(model)
        self._turns.labels(model, record.mode).inc()
        self._endings.labels(model, Ending.of(record), record.mode).inc()
        if record.lifted_from is not None:
            self._lifts.labels(model, record.mode).inc()
        if record.output_tokens:
            self._thinking.labels(model).observe(record.thinking_tokens)
        if record.first_token_seconds is not None:
            self._first_token.labels(model).observe(record.first_token_seconds)

    def attempt_ended(self, record: Record) -> None:
        model = record.model
        self._start(model)
        if record.overflow_tokens:
            self._refusals.labels(model, record.mode).inc()
        if record.server_down:
            self._server_down.labels(model).inc()
        for mend in record.mends:
            self._mends.labels(model, mend, record.mode).inc()
        for cut in record.cuts:
            self._cuts.labels(model, cut.cause, cut.action, record.mode).inc()
        prompt = record.prompt_tokens or 0
        if record.cached_tokens is not None and 0 <= record.cached_tokens <= prompt:
            self._cached.labels(model).inc(record.cached_tokens)
            self._uncached.labels(model).inc(prompt - record.cached_tokens)
        if record.cache_miss:
            self._cache_misses.labels(model, record.cache_miss).inc()
            self._reread.labels(model, record.cache_miss).inc(record.reread_tokens or 0)

    def _start(self, model: str) -> None:
        """A new start time shows a restart even where a counter has passed its old value by the next scrape."""
        if model not in self._models:
            self._models.add(model)
            self._started.labels(model).set(time.time())
