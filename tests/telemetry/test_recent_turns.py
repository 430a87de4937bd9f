import asyncio
import json
import shutil
import tracemalloc
from dataclasses import replace

import pytest

from litellm_guards.core.report import Phase
from litellm_guards.telemetry import recent, shared_turns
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


async def seen(turns, *arguments):
    return [(row["call_id"], row["phase"]) for row in map(json.loads, await turns.listing(*arguments))]


async def until_seen(turns, expected):
    async with asyncio.timeout(20):
        while await seen(turns) != expected:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "BEAT_SECONDS", 0.01)
    return tmp_path / "shared"


def worker(folder):
    turns = RecentTurns()
    turns.share_in(folder)
    return turns


async def test_memory_is_bounded_however_many_turns_end_and_however_long_their_names():
    turns, sizes = RecentTurns(), []
    tracemalloc.start()
    for number in range(3000):
        attempt = Attempt(turns, number, key_alias=f"{number}" * 5000)
        turns.ended(str(number), None, replace(attempt.record, phase=Phase.ENDED))
        sizes += [tracemalloc.get_traced_memory()[0]] * (number in (1500, 2999))
    tracemalloc.stop()
    assert sizes[1] < 1.05 * sizes[0] < 2_000_000
    assert await seen(turns) == [(str(number), "ended") for number in range(2000, 3000)]
    assert [await seen(turns, None, most) for most in (0, 1)] == [[], [("2999", "ended")]]


async def test_an_attempt_that_was_dropped_before_its_end_is_not_kept():
    attempt = Attempt(turns := RecentTurns(), "a")
    assert await seen(turns) == [("a", "waiting")]
    del attempt
    assert await seen(turns) == []


async def test_a_worker_tells_the_others_unasked_and_each_key_sees_its_own(folder):
    one, other = worker(folder), worker(folder)
    attempt = Attempt(one, "a", owner="red")
    other.ended(*ended("b", owner="blue"))
    await until_seen(other, [("b", "ended"), ("a", "waiting")])
    attempt.record = replace(attempt.record, phase=Phase.THINKING)
    await until_seen(other, [("b", "ended"), ("a", "thinking")])
    assert [await seen(other, owner) for owner in ("red", "blue", "")] == [[("a", "thinking")], [("b", "ended")], []]
    one.ended(*ended("a"))
    await until_seen(other, [("b", "ended"), ("a", "ended")])
    await asyncio.wait_for(one._beat, 20)  # an idle worker does nothing
    assert folder.stat().st_mode & 0o777 == 0o700


async def test_the_shared_file_is_bounded_though_workers_come_and_go(folder):
    sizes = []
    for first in range(1000, 7000, 600):
        turns = worker(folder)
        for number in range(first, first + 600):
            turns.ended(*ended(number))
        await turns._beat
        sizes.append(sum(path.stat().st_size for path in folder.iterdir()))
    assert sizes[-1] < 1.05 * sizes[3] < 2_000_000
    assert await seen(worker(folder)) == [(str(number), "ended") for number in range(6000, 7000)]


async def test_a_dead_workers_running_turns_go_and_its_ended_ones_stay(folder, monkeypatch):
    dying, other = worker(folder), worker(folder)
    dying.ended(*ended("a"))
    attempt = Attempt(dying, "b")
    await until_seen(other, [("a", "ended"), (attempt.record.call_id, "waiting")])
    dying._beat.cancel()
    monkeypatch.setattr(shared_turns, "DEAD_AFTER_SECONDS", 0.05)
    await until_seen(other, [("a", "ended")])


async def test_sharing_outlives_a_cleaner_of_temporary_files(folder):
    one, other = worker(folder), worker(folder)
    one.ended(*ended("a"))
    await one._beat
    await seen(other)
    shutil.rmtree(folder)
    one.ended(*ended("b"))
    await until_seen(other, [("a", "ended"), ("b", "ended")])


async def test_a_folder_that_others_can_read_is_not_used_and_no_turn_is_lost(folder, caplog):
    folder.mkdir()
    folder.chmod(0o755)
    (turns := worker(folder)).ended(*ended("a"))
    await turns._beat
    assert (await seen(turns), list(folder.iterdir())) == ([("a", "ended")], [])
    assert len([line for line in caplog.messages if "can't share their turns" in line]) == 1
    folder.chmod(0o700)
    assert await seen(turns) == await seen(worker(folder)) == [("a", "ended")]
