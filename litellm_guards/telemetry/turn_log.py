"""The turn log: one JSON line for each attempt."""

import json
import os
from pathlib import Path

from litellm_guards.telemetry.log import logger
from litellm_guards.telemetry.record import Record


class TurnLog:
    """Appends records to the file that `turn_log` names. `Telemetry` calls it, and a fault never fails a turn."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._failing = False

    def write(self, record: Record) -> None:
        text = json.dumps(record.as_json(), separators=(",", ":")).encode() + b"\n"
        try:
            self._append(text)
        except OSError as error:
            if not self._failing:
                logger.error("guards: can't write the turn log, so turns go unlogged until it can: %s", error)
            self._failing = True
        else:
            self._failing = False

    def _append(self, text: bytes) -> None:
        # Opened for each line, so that it can be rotated. One write in append mode never mixes with another worker's.
        with open(self._path, "a+b", buffering=0) as file:
            if self._ends_torn(file.fileno()):
                text = b"\n" + text
            if file.write(text) < len(text):
                raise OSError("the disk took only part of a line")

    @staticmethod
    def _ends_torn(descriptor: int) -> bool:
        size = os.fstat(descriptor).st_size
        return size > 0 and os.pread(descriptor, 1, size - 1) != b"\n"
