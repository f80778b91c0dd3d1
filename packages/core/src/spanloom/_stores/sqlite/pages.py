"""The bytes of a database file that hold nothing, as https://sqlite.org/fileformat.html has them.

`secure_delete` zeroes a row where it stands. But SQLite also moves rows between pages, and leaves
their copies in the gap that each page has in its middle. Only a VACUUM clears those, which locks
the whole file for long and needs room for two more. So the gaps are zeroed here, in place. No byte
that SQLite reads is changed, so this can be cut short anywhere.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

_INTERIOR = (2, 5)
_LEAF = (10, 13)
# Any other page starts with a page's number, whose first byte is 0 or 1 up to here.
_MOST_PAGES = 2**25 - 1
_LOCK_BYTE = 0x40000000


class DamagedFileError(Exception):
    """The file contradicts itself, as a copy may that was made during a write."""


class Pages:
    """`free_list` and `wipe` need the write lock and an empty log. Then nobody writes the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        [size] = struct.unpack_from(">H", self._read_header(), 16)
        self._size = 65536 if size == 1 else size
        self._count = file.seek(0, 2) // self._size

    def _read_header(self) -> bytes:
        self._file.seek(0)
        return self._file.read(100)

    @property
    def is_plain(self) -> bool:
        """False for a file whose kinds of pages cannot be told apart by their first byte."""
        header = self._read_header()
        has_reserved_bytes = header[20] != 0
        has_pointer_maps = header[52:56] != bytes(4)
        count = self._file.seek(0, 2) // self._size
        return count <= _MOST_PAGES and not (has_reserved_bytes or has_pointer_maps)

    def is_of(self, path: Path) -> bool:
        return os.path.samestat(os.fstat(self._file.fileno()), path.stat())

    def _read(self, number: int) -> bytes:
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)

    def free_list(self) -> dict[int, int]:
        """For each free page, where its unused part begins.

        Raises `DamagedFileError` if the list does not add up, since it may name pages in use.
        """
        free: dict[int, int] = {}
        trunk, expected = struct.unpack_from(">II", self._read_header(), 32)
        while trunk and trunk not in free:
            page = self._read(trunk)
            try:
                following, count = struct.unpack_from(">II", page)
                free |= dict.fromkeys(struct.unpack_from(f">{count}I", page, 8), 0)
            except struct.error:
                raise DamagedFileError from None
            free[trunk] = 8 + 4 * count
            trunk = following
        if len(free) != expected:
            raise DamagedFileError
        return free

    def with_remains(self, free: dict[int, int]) -> Iterator[int]:
        """The pages that have anything but zeros in their unused parts. This needs no lock."""
        # The first has only the schema. The one with the lock byte is never used.
        for number in range(2, self._count + 1):
            if number != _LOCK_BYTE // self._size + 1 and self._remains(number, free):
                yield number

    def wipe(self, numbers: Iterable[int]) -> None:
        free = self.free_list()
        for number in numbers:
            for start, end in self._remains(number, free):
                self._file.seek((number - 1) * self._size + start)
                self._file.write(bytes(end - start))

    def _remains(self, number: int, free: dict[int, int]) -> list[tuple[int, int]]:
        page = self._read(number)
        if len(page) < self._size:
            return []
        parts = [(free[number], self._size)] if number in free else _unused_parts(page)
        return [(start, end) for start, end in parts if page.count(0, start, end) < end - start]


def _unused_parts(page: bytes) -> list[tuple[int, int]]:
    """A B-tree page's gap and free blocks. Nothing for any other, or if it does not add up."""
    kind, block, cells, content = struct.unpack_from(">BHHH", page)
    if kind not in _INTERIOR and kind not in _LEAF:
        return []
    pointers_end = (12 if kind in _INTERIOR else 8) + 2 * cells
    end = content or 65536
    if not pointers_end <= end <= len(page):
        return []
    parts = [(pointers_end, end)]
    while block:
        if not end <= block <= len(page) - 4:
            return []
        following, size = struct.unpack_from(">HH", page, block)
        end = block + size
        if size < 4 or end > len(page):
            return []
        parts.append((block + 4, end))
        block = following
    return parts
