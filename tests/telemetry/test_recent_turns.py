import asyncio
import json
import tracemalloc
from dataclasses import replace

import pytest

from litellm_guards.rules.outcome import Phase
from litellm_guards.store import Store
from litellm_guards.telemetry import recent
from litellm_guards.telemetry.recent import RecentTurns
from rig.records import record


def ended(call_id, owner=None, **fields):
    return str(call_id), owner, record(call_id=str(call_id), **fields)


class Attempt:
    def __init__(self, turns, call_id, owner=None, **fields):
        self.record = record(call_id=str(call_id), phase=Phase.WAITING, **fields)
        turns.began(str(call_id), owner, self.so_far)

    def so_far(self):
        return self.record


def seen(turns, *arguments):
    return [(row["call_id"], row["phase"]) for row in map(json.loads, turns.listing(*arguments))]


def background_tasks():
    return asyncio.all_tasks() - {asyncio.current_task()}


async def until_seen(turns, expected):
    async with asyncio.timeout(20):
        while seen(turns) != expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """As workers share it."""
    monkeypatch.setattr(recent, "BEAT_SECONDS", 0.01)
    return Store(tmp_path)


async def test_memory_is_bounded_however_many_turns_end_and_however_long_their_names():
    turns = RecentTurns(Store())
    sizes = []
    tracemalloc.start()
    for number in range(3000):
        attempt = Attempt(turns, number, key_alias=f"{number}" * 5000)
        turns.ended(str(number), None, replace(attempt.record, phase=Phase.ENDED))
        if number in (1500, 2999):
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < 1.05 * sizes[0] < 2_000_000
    assert seen(turns) == [(str(number), "ended") for number in range(2000, 3000)]
    assert [seen(turns, None, most) for most in (0, 1)] == [[], [("2999", "ended")]]


async def test_an_attempt_that_was_dropped_before_its_end_is_not_kept():
    turns = RecentTurns(Store())
    attempt = Attempt(turns, "a")
    assert seen(turns) == [("a", "waiting")]
    del attempt
    assert seen(turns) == []


async def test_a_worker_tells_the_others_unasked_and_each_key_sees_its_own(store):
    one = RecentTurns(store)
    other = RecentTurns(store)
    attempt = Attempt(one, "a", owner="red")
    other.ended(*ended("b", owner="blue"))
    await until_seen(other, [("b", "ended"), ("a", "waiting")])
    attempt.record = replace(attempt.record, phase=Phase.THINKING)
    await until_seen(other, [("b", "ended"), ("a", "thinking")])
    assert [seen(other, owner) for owner in ("red", "blue", "")] == [[("a", "thinking")], [("b", "ended")], []]
    one.ended(*ended("a"))
    await until_seen(other, [("b", "ended"), ("a", "ended")])
    await asyncio.wait_for(asyncio.gather(*background_tasks()), 20)  # an idle worker does nothing


async def test_a_dead_workers_running_turns_go_and_its_ended_ones_stay(store, monkeypatch):
    dying = RecentTurns(store)
    other = RecentTurns(store)
    dying.ended(*ended("a"))
    attempt = Attempt(dying, "b")
    await until_seen(other, [("a", "ended"), (attempt.record.call_id, "waiting")])
    [telling] = background_tasks()
    telling.cancel()
    monkeypatch.setattr(recent, "DEAD_AFTER_SECONDS", 0.05)
    await until_seen(other, [("a", "ended")])


async def test_a_turn_that_has_just_ended_elsewhere_is_listed_once(store):
    one = RecentTurns(store)
    other = RecentTurns(store)
    attempt = Attempt(one, "a")
    await until_seen(other, [(attempt.record.call_id, "waiting")])
    one.ended(*ended("a"))
    assert seen(other) == [("a", "ended")]
