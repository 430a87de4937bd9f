"""The one store of what a proxy's workers have in common: their conversations and their turns.

A single worker keeps it in memory. Several share an LMDB database in their private folder. It holds only bytes, and
nothing is synced to disk, so a read or a write takes microseconds and needs no thread.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import lmdb
from cachetools import FIFOCache

from litellm_guards import workers

_MOST_BYTES = 2**29  # of address space. The file is only as large as what it holds.
_MOST_TABLES = 8
_NUMBER_BYTES = 8


class Table:
    """Keeps the `capacity` entries that were written last, in this worker's memory."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: FIFOCache[bytes, bytes] = FIFOCache(capacity)

    @property
    def is_shared(self) -> bool:
        return False

    def get(self, key: bytes) -> bytes | None:
        return self._entries.get(key)

    def update(self, entries: Mapping[bytes, bytes]) -> None:
        for key, value in entries.items():
            self._entries.pop(key, None)  # so that it moves to the end
            self._entries[key] = value

    def items(self) -> list[tuple[bytes, bytes]]:
        """Oldest first."""
        return list(self._entries.items())


class SharedTable(Table):
    """The same, for all workers. If a write fails, as on a full disk, this worker goes on in its own memory."""

    def __init__(self, capacity: int, database: lmdb.Environment, name: str) -> None:
        super().__init__(capacity)
        self._database = database
        self._has_failed = False
        self._values = database.open_db(name.encode())
        """Each key's value, after the number of the write that set it."""
        self._keys = database.open_db(f"{name} in order".encode())
        """The key that each write set, by the write's number."""

    @property
    def is_shared(self) -> bool:
        return not self._has_failed

    def get(self, key: bytes) -> bytes | None:
        if self._has_failed:
            return super().get(key)
        with self._database.begin(self._values) as reading:
            found = reading.get(key)
        return None if found is None else found[_NUMBER_BYTES:]

    def update(self, entries: Mapping[bytes, bytes]) -> None:
        if self._has_failed:
            super().update(entries)
            return
        try:
            with self._database.begin(write=True) as writing:
                for key, value in entries.items():
                    self._put(writing, key, value)
        except lmdb.Error as error:
            _log_failure(error)
            super().update(dict(self.items()) | dict(entries))
            self._has_failed = True

    def items(self) -> list[tuple[bytes, bytes]]:
        if self._has_failed:
            return super().items()
        with self._database.begin(self._values) as reading:
            numbered = sorted((value, key) for key, value in reading.cursor())  # a value begins with its number
        return [(key, value[_NUMBER_BYTES:]) for value, key in numbered]

    def _put(self, writing: lmdb.Transaction, key: bytes, value: bytes) -> None:
        order = writing.cursor(self._keys)
        last_number = int.from_bytes(order.key()) if order.last() else 0
        number = (last_number + 1).to_bytes(_NUMBER_BYTES)

        writing.put(number, key, db=self._keys)
        replaced = writing.replace(key, number + value, db=self._values)
        if replaced is not None:
            writing.delete(replaced[:_NUMBER_BYTES], db=self._keys)
        elif writing.stat(self._keys)["entries"] > self._capacity:
            order.first()
            writing.delete(order.value(), db=self._values)
            order.delete()


class Store:
    """Hands out tables. With no folder, or one that can't be used, they are this worker's own."""

    def __init__(self, folder: Path | None = None) -> None:
        self._database: lmdb.Environment | None = None
        if folder is None:
            return
        try:
            self._database = lmdb.open(
                str(folder / "store"), map_size=_MOST_BYTES, max_dbs=2 * _MOST_TABLES, max_readers=1024, sync=False
            )
            self._database.reader_check()  # a worker that was killed may have left a read open
        except (OSError, lmdb.Error) as error:
            _log_failure(error)

    def table(self, name: str, capacity: int) -> Table:
        if self._database is not None:
            try:
                return SharedTable(capacity, self._database, name)
            except lmdb.Error as error:
                _log_failure(error)
        return Table(capacity)


@cache
def proxys_store() -> Store:
    return Store(workers.shared_folder())


def _log_failure(error: Exception) -> None:
    workers.logger.error(workers.CANNOT_SHARE, error)
