"""A real llama-server."""

from pathlib import Path
from typing import Self

import httpx

from rig import programs
from rig.process import Service


class LlamaServer(Service):
    def __init__(self, port: int | None = None, binary: Path | None = None) -> None:
        super().__init__(port)
        self.api_base = f"{self.url}/v1"
        self._binary = binary or programs.llama_server()

    def start(self, model: Path | None, window: int, *flags: str, threads: int = 1) -> Self:
        """Start, or relaunch on the same port. With no model it is a router."""
        source = ["--model", str(model)] if model else []
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.launch([self._binary, *source, *address, "--jinja", "-c", str(window), "-t", str(threads), *flags])
        return self.wait_until_ready()

    def busy_slots(self) -> int:
        return sum(slot["is_processing"] for slot in httpx.get(f"{self.url}/slots", trust_env=False).json())
