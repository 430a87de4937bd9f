"""A llama-server that reads the start that all tasks' prompts share only once, since reading is slow on a CPU.

It saves what it read to a file, and each conversation's slot begins as a copy of that.
"""

import asyncio
import hashlib
import json
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import tasks_suite
from benchmarks.calls import TIMEOUT
from litellm_guards.rules import Json
from rig import llama_build
from rig.fakes.host import CHAT
from rig.llama import LlamaServer

AT_ONCE = 5
WINDOW = 6144 * AT_ONCE


def serve(stack: ExitStack, model: Path, folder: Path) -> str:
    """Start and warm the server, and return its URL. What it has read is kept in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    # In a unified cache, each token would attend to every slot's cells. The cache in RAM would empty idle slots.
    flags = ["--parallel", str(AT_ONCE), "--no-kv-unified", "--cache-ram", "0", "--slot-save-path", str(folder)]
    server = stack.enter_context(LlamaServer(binary=llama_build.native_server()))
    server.start(model, WINDOW, *flags, threads=2)
    asyncio.run(Slots(server.url).ready(tasks_suite.shared_start() | {"id_slot": 0}))
    return server.url


class Slots:
    """Gives each running task a slot of the server."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._of_task: dict[int, int] = {}
        self._holds: dict[int, str] = {}
        self._reading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ready(self, body: Json) -> int:
        """Return the slot for this request, which holds the start of its prompt. `id_slot` is the task's number."""
        start, tools = tasks_suite.shared_start(), body.get("tools")
        if (slot := self._of_task.get(body["id_slot"])) is None:
            slot = self._of_task[body["id_slot"]] = min(set(range(AT_ONCE)) - set(self._of_task.values()))
        start |= {"tools": tools}  # forge writes the schemas anew when it retries
        name = hashlib.sha256(json.dumps(start).encode()).hexdigest()
        if self._holds.get(slot) != name:
            async with self._reading[name]:
                if not (await self._post(f"/slots/{slot}?action=restore", {"filename": name})).is_success:
                    (await self._post(CHAT, start | {"max_tokens": 1, "id_slot": slot})).raise_for_status()
                    (await self._post(f"/slots/{slot}?action=save", {"filename": name})).raise_for_status()
            self._holds[slot] = name
        return slot

    def free(self, task: int) -> None:
        self._of_task.pop(task, None)

    async def _post(self, path: str, body: Json) -> httpx.Response:
        async with httpx.AsyncClient(timeout=TIMEOUT, trust_env=False, verify=False) as http:
            return await http.post(self._url + path, json=body)
