"""What is done with a heal, a failed probe and an attempt's record."""

from collections.abc import Callable
from pathlib import Path

from litellm_guards.rules.request.window import Heal
from litellm_guards.store import Store
from litellm_guards.telemetry import log
from litellm_guards.telemetry.metrics import Metrics
from litellm_guards.telemetry.recent import RecentTurns
from litellm_guards.telemetry.record import Record
from litellm_guards.telemetry.turn_log import TurnLog


class Telemetry:
    """Passes each event on to the log, the metrics, the turn log and the recent turns. A worker has one."""

    def __init__(self, metrics: Metrics, turn_log: Path | None = None, store: Store | None = None) -> None:
        self.recent = RecentTurns(store or Store())
        self.metrics = metrics
        self._turn_log = TurnLog(turn_log) if turn_log else None

    def window_read(self, model: str, deployment: str, window: int, heal: Heal | None) -> None:
        self.metrics.window_read(model, deployment, window, healed=heal is not None)
        if heal:
            log.healed(model, heal)

    def probe_failed(self, model: str) -> None:
        self.metrics.probe_failed(model)

    def attempt_began(self, attempt_id: str, owner: str | None, so_far: Callable[[], Record]) -> None:
        """`attempt_ended` follows, with the same id. `owner` tells whose key may see the attempt."""
        self.recent.began(attempt_id, owner, so_far)

    def attempt_ended(self, attempt_id: str, owner: str | None, record: Record) -> None:
        self.recent.ended(attempt_id, owner, record)
        log.attempt_ended(record)
        self.metrics.attempt_ended(record)
        if self._turn_log:
            self._turn_log.write(record)

    def turn_ended(self, record: Record) -> None:
        """Once for a client's request, with the last of its attempts, however often LiteLLM tried."""
        self.metrics.turn_ended(record)
