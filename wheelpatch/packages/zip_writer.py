"""Writes a zip archive from raw members of another and from new data."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import IO, cast

from isal import isal_zlib

from wheelpatch.formats.blob import WINDOW, Blob, chunks
from wheelpatch.packages.seams import Stretch
from wheelpatch.packages.zip_reader import (
    CENTRAL,
    DEFLATED,
    DESCRIPTOR,
    END,
    END64,
    LOCAL,
    LOCATOR64,
    OVERFLOW,
    STORED,
    UTF8,
    ZIP64_FIELD,
    ZipEntry,
)
from wheelpatch.threads import ordered_map

_FAST_LEVEL = 2
_LAST_BLOCK = b"\x03\x00"
_UNIX = 3 << 8 | 20
_NEW_YEAR_1980 = 1 << 5 | 1
# Deflate can grow data a little, and the local header's layout is fixed before the size is known.
_WIDE_FROM = OVERFLOW - (OVERFLOW >> 4)


def new_entry(name: str, mode: int = 0o644) -> ZipEntry:
    """The description of a member that no archive had before. It carries no clock time."""
    raw_name = name.encode("utf-8", "surrogateescape")
    flags = 0 if name.isascii() else UTF8
    external = (0o100000 | mode) << 16
    return ZipEntry(
        name, raw_name, _UNIX, flags, DEFLATED, 0, _NEW_YEAR_1980, 0, 0, 0, 0, external, 0
    )


def _deflate_alone(piece: bytes | Stretch) -> Iterable[bytes]:
    if isinstance(piece, Stretch):
        return chunks(piece.packed)
    deflater = isal_zlib.compressobj(_FAST_LEVEL, wbits=-15)
    return deflater.compress(piece), deflater.flush(isal_zlib.Z_FULL_FLUSH)


def fast_deflate(data: Iterable[bytes | Stretch], size: int) -> Iterator[bytes]:
    """Deflate each chunk by itself, so that the result is the same on any number of cores."""
    each = ordered_map(_deflate_alone, data) if size > WINDOW else map(_deflate_alone, data)
    yield from chain.from_iterable(each)
    yield _LAST_BLOCK


def zlib_deflate(data: Iterable[bytes], level: int) -> Iterator[bytes]:
    """Deflate as `zipfile` does, which is how nearly every published wheel was made."""
    deflater = zlib.compressobj(level, wbits=-15)
    for chunk in data:
        yield deflater.compress(chunk)
    yield deflater.flush()


def _zip64(*values: int) -> bytes:
    return struct.pack(f"<HH{len(values)}Q", ZIP64_FIELD, 8 * len(values), *values)


def _local_header(entry: ZipEntry) -> bytes:
    wide = entry.size >= _WIDE_FROM
    extra = _zip64(entry.size, entry.packed_size) if wide else b""
    sizes = (OVERFLOW, OVERFLOW) if wide else (entry.packed_size, entry.size)
    head = (b"PK\3\4", 45 if wide else 20, entry.flags, entry.method, entry.time, entry.date)
    lengths = (len(entry.raw_name), len(extra))
    return LOCAL.pack(*head, entry.crc, *sizes, *lengths) + entry.raw_name + extra


def _central_header(entry: ZipEntry) -> bytes:
    wide = [value for value in (entry.size, entry.packed_size, entry.offset) if value >= OVERFLOW]
    extra = (_zip64(*wide) + entry.extra)[:0xFFFF] if wide else entry.extra
    head = CENTRAL.pack(
        *(b"PK\1\2", entry.made_by, 45 if wide else 20, entry.flags, entry.method),
        *(entry.time, entry.date, entry.crc),
        *(min(entry.packed_size, OVERFLOW), min(entry.size, OVERFLOW)),
        *(len(entry.raw_name), len(extra), len(entry.comment), 0, entry.internal, entry.external),
        min(entry.offset, OVERFLOW),
    )
    return head + entry.raw_name + extra + entry.comment


class ZipWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.entries: dict[str, ZipEntry] = {}

    def raw(self, data: Iterable[bytes]) -> int:
        """Write bytes as they are, and return how many."""
        return sum(map(self._file.write, data))

    def copy(self, entry: ZipEntry, whole: Blob) -> None:
        """Add a member from its raw local record."""
        self.entries[entry.name] = replace(entry, offset=self._file.tell())
        self.raw(chunks(whole))

    def add(self, like: ZipEntry, data: Iterable[bytes | Stretch], size: int) -> None:
        """Add `size` new bytes with the name, mode, time and method of `like`.

        In a deflated member, a stretch of an older stream may stand for some of them.
        """
        crc = 0

        def summed() -> Iterator[bytes | Stretch]:
            nonlocal crc
            for piece in data:
                if isinstance(piece, Stretch):
                    crc = isal_zlib.crc32_combine(crc, piece.crc, piece.end - piece.start)
                else:
                    crc = isal_zlib.crc32(piece, crc)
                yield piece

        entry = replace(like, flags=like.flags & ~DESCRIPTOR, size=size, offset=self._file.tell())
        self._file.write(_local_header(replace(entry, packed_size=0)))
        if entry.method == STORED:
            packed = self.raw(cast(Iterable[bytes], summed()))
        else:
            packed = self.raw(fast_deflate(summed(), size))
        end = self._file.tell()
        self.entries[entry.name] = entry = replace(entry, crc=crc, packed_size=packed)
        self._file.seek(entry.offset)
        self._file.write(_local_header(entry))
        self._file.seek(end)

    def add_exactly(self, entry: ZipEntry, head: Blob, packed: Iterable[bytes], tail: Blob) -> bool:
        """Add a member between its old header and trailer, unless it has another size now."""
        start = self._file.tell()
        self.raw(chunks(head))
        if self.raw(packed) != entry.packed_size:
            self._file.seek(start)
            self._file.truncate()
            return False
        self.raw(chunks(tail))
        self.entries[entry.name] = replace(entry, offset=start)
        return True

    def finish(self, order: Iterable[str] | None = None) -> None:
        """Write the central directory."""
        start, count = self._file.tell(), len(self.entries)
        size = self.raw(_central_header(self.entries[name]) for name in order or self.entries)
        if count >= 0xFFFF or max(start, size) >= OVERFLOW:
            wide = END64.pack(b"PK\6\6", END64.size - 12, 45, 45, 0, 0, count, count, size, start)
            self.raw([wide, LOCATOR64.pack(b"PK\6\7", 0, start + size, 1)])
        count, size, start = min(count, 0xFFFF), min(size, OVERFLOW), min(start, OVERFLOW)
        self._file.write(END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0))
