"""The relay of `make bench-tasks` plays a generation back only to a client that acts as it did before."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import AsyncMock

import httpx
import pytest

from benchmarks.tasks_relay import CONTROL, Relay
from rig.fakes.engines import FakeLlama
from rig.fakes.host import CHAT
from rig.fakes.script import Finish, call, muse, paced
from rig.process import wait_for

BODY = {"model": "model", "messages": [{"role": "user", "content": "Hi"}], "id_slot": 0}


@pytest.fixture
def server() -> Iterator[FakeLlama]:
    with FakeLlama([*paced(muse(20), 0.02), *call("read", '{"path": "a.py"}'), Finish("tool_calls")]) as server:
        yield server


@pytest.fixture
def relay(server: FakeLlama, tmp_path: Path) -> Iterator[Relay]:
    with Relay(server.url, tmp_path, AsyncMock(return_value=0), patience=1) as relay:
        yield relay


def listen(relay: Relay, hang_up_at: int | None = None, end_thought_at: int | None = None) -> list[Any]:
    heard = []
    with httpx.stream("POST", relay.url + CHAT, json=BODY | {"stream": True}, trust_env=False) as reply:
        for line in islice(filter(None, reply.iter_lines()), hang_up_at):
            heard.append(line)
            if len(heard) == end_thought_at:
                httpx.post(relay.url + CONTROL, json={"id": "chatcmpl-1"}, trust_env=False)
    wait_for(lambda: not relay.open_requests)
    return heard


def test_a_streamed_generation_serves_a_client_that_does_not_stream(server: FakeLlama, relay: Relay) -> None:
    listen(relay)
    message = httpx.post(relay.url + CHAT, json=BODY, trust_env=False).json()["choices"][0]["message"]
    assert message["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"path": "a.py"}'}
    assert [generation.tokens for _, generation in relay.conversations[0].generations] == [23, 23]
    assert len(server.chats) == 1


@pytest.mark.parametrize("act", [{"hang_up_at": 3}, {"end_thought_at": 3}])
def test_a_generation_is_forgotten_once_its_client_acts_otherwise(
    server: FakeLlama, relay: Relay, tmp_path: Path, act: dict[str, int]
) -> None:
    assert listen(relay, **act) == listen(relay, **act)
    assert (len(server.chats), relay.conversations[0].is_stale) == (1, False)
    listen(relay)
    assert relay.conversations[0].is_stale
    assert not list(tmp_path.iterdir())
