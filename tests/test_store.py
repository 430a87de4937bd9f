"""The store that workers share, and the folder that it is in."""

import resource
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from litellm_guards import workers
from litellm_guards.store import Store


@pytest.fixture
def other_worker(own):
    """Starts a process that joins a folder and runs some code. It leaves when its input ends."""

    def other_worker(folder, code="pass"):
        program = f"""
import sys, pathlib
from litellm_guards import store, workers
membership = workers.Membership(pathlib.Path(sys.argv[1]))
{code}
print(flush=True)
sys.stdin.read()
membership.leave()
"""
        process = subprocess.Popen(
            [sys.executable, "-c", program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert own(process).stdout.readline() == b"\n"
        return process

    return other_worker


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from([b"a", b"b", b"c", b"d", b"e"]), st.binary(max_size=3))))
def test_a_table_keeps_the_last_written_in_order_in_memory_and_on_disk(tmp_path_factory, writes):
    for store in (Store(), Store(tmp_path_factory.mktemp("store"))):
        table = store.table("letters", 3)
        expected = []
        for entries in writes:
            table.update(entries)
            for key, value in entries.items():
                expected = [*(item for item in expected if item[0] != key), (key, value)][-3:]
            assert table.items() == expected
            assert table.get(b"a") == dict(expected).get(b"a")


def test_the_file_stops_growing(tmp_path):
    table = Store(tmp_path).table("numbers", 500)
    sizes = []
    for first in range(0, 6000, 1000):
        for number in range(first, first + 1000):
            table.update({b"%d" % (number * 7919 % 10007): bytes(500)})
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*")))
    assert sizes[-1] < 1.2 * sizes[1] < 2_000_000


def test_on_a_full_disk_a_worker_goes_on_with_what_it_knew(tmp_path, caplog):
    table = Store(tmp_path).table("letters", 10)
    table.update({b"a": b"1"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        table.update({b"b": bytes(2**21)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    table.update({b"c": b"3"})
    assert [(key, len(value)) for key, value in table.items()] == [(b"a", 1), (b"b", 2**21), (b"c", 1)]
    assert (table.is_shared, len(caplog.records)) == (False, 1)


def test_another_process_writes_the_same_table_and_the_last_to_leave_removes_it(tmp_path, other_worker):
    folder = tmp_path / "shared"
    membership = workers.Membership(folder)
    table = Store(folder).table("letters", 3)
    other = other_worker(folder, "store.Store(membership.folder).table('letters', 3).update({b'a': b'1'})")
    assert table.get(b"a") == b"1"
    membership.leave()
    assert folder.exists()
    other.communicate()
    assert list(tmp_path.iterdir()) == []


def test_the_folder_of_a_killed_proxy_is_removed_and_no_other(tmp_path, other_worker):
    killed, running, starting = (tmp_path / f"litellm-guards-workers-{name}" for name in "abc")
    other_worker(running)
    starting.mkdir(mode=0o700)
    process = other_worker(killed)
    process.kill()
    process.wait()
    workers.remove_abandoned(tmp_path)
    assert sorted(tmp_path.iterdir()) == [running, starting]


def test_a_folder_that_others_can_open_or_a_link_is_not_used(tmp_path):
    open_to_all, private, link = (tmp_path / name for name in ("open", "private", "link"))
    open_to_all.mkdir()
    open_to_all.chmod(0o755)
    private.mkdir(mode=0o700)
    link.symlink_to(private)
    for folder in (open_to_all, link):
        with pytest.raises(PermissionError):
            workers.Membership(folder)
        assert list(folder.iterdir()) == []
