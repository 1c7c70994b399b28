"""Finds where a deflate stream can be cut, so that a patched library keeps most of its old one.

A stream is a run of blocks (RFC 1951). A seam is the start of a block that falls on a whole byte.
The blocks between two seams can be copied into another stream, if what they unpack to and the
32 KB before that are unchanged. The `zlib` and `isal` modules do not tell where blocks start, so we
look for their headers, and try each one before it is used.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from isal.isal_zlib import crc32_combine

from wheelpatch.formats.blob import Blob
from wheelpatch.formats.overlay import Slice

# A block that is not the last, with a code of its own for all 286 literals and lengths and all 30
# distances, and at least 14 code lengths. Two in five blocks of TensorFlow 1.11 start so.
_HEADER = re.compile(rb"\xec[\x5d\x7d\x9d\xbd\xdd\xfd]")
_HEADER_SIZE = 10
_APART = 4 << 10  # Or data that is full of such headers would fill the memory with seams.
INTO_HEADER = 7
"""An inflater that has read this far into such a header has given all that precedes the block."""
_REACH = 32 << 10  # How far back a block may refer.
_TRIAL = 1 << 10  # Packed bytes, of which a header takes less than 300.


class Seam(NamedTuple):
    """An offset in the stream, that to which it unpacks, and the CRC-32 of the member so far."""

    packed: int
    plain: int
    crc: int


class Stretch(NamedTuple):
    """Whole blocks, which unpack to the member's bytes from `start` to `end`."""

    start: int
    end: int
    packed: Blob
    crc: int


def likely_seams(packed: bytes) -> Iterator[int]:
    """The offsets of what looks like a header, and has a complete code for its code lengths."""
    at = 0
    while found := _HEADER.search(packed, at, len(packed) - _HEADER_SIZE):
        at = found.start()
        bits = int.from_bytes(packed[at : at + _HEADER_SIZE], "little")
        count = (bits >> 13 & 15) + 4
        lengths = (bits >> shift & 7 for shift in range(17, 17 + 3 * count, 3))
        if count >= 14 and sum(128 >> length for length in lengths if length) == 128:
            yield at
            at += _APART
        at += 1


def stretches(
    packed: Blob, plain: Blob, seams: Sequence[Seam], changes: Iterable[range]
) -> Iterator[Stretch]:
    """The longest stretch between each change and the next. The seams are in order."""

    def holds(seam: Seam) -> bool:
        before = plain.read(max(seam.plain - _REACH, 0), min(seam.plain, _REACH))
        try:
            data = zlib.decompressobj(-15, before).decompress(packed.read(seam.packed, _TRIAL))
        except zlib.error:
            return False
        return len(data) > _TRIAL // 4 and data == plain.read(seam.plain, len(data))

    offsets, low = [seam.plain for seam in seams], 0
    for change in (*sorted(changes, key=lambda each: each.start), range(plain.size, plain.size)):
        between = seams[bisect_left(offsets, low) : bisect_right(offsets, change.start)]
        first = next(filter(holds, between[:-1]), None)
        last = first and next(filter(holds, reversed(between)))
        if first and last and last != first:
            blocks = Slice(packed, first.packed, last.packed - first.packed)
            crc = last.crc ^ crc32_combine(first.crc, 0, last.plain - first.plain)
            yield Stretch(first.plain, last.plain, blocks, crc)
        low = max(low, change.stop + _REACH)
