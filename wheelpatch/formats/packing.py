"""The compression of a fatbin's images: LZ4 blocks, zstd and zlib."""

import zlib
from contextlib import suppress
from typing import NamedTuple

import lz4.block

ZLIB, LZ4, ZSTD = 0x1000, 0x2000, 0x8000
COMPRESSED = ZLIB | LZ4 | ZSTD

_LZ4_MAX_RATIO = 255
_LZ4_LONG, _LZ4_LEAST_MATCH = 15, 4
# zstd gives nothing until it has a whole block, of at most 128 KiB, and the frame's header.
_ZSTD_FIRST_BLOCK = (128 << 10) + 32


class Packing(NamedTuple):
    """A way to compress. Every driver reads LZ4, and only recent ones read zstd."""

    flag: int
    level: int


def pack(data: bytes, packing: Packing) -> bytes:
    if packing.flag == ZSTD:
        import zstandard

        return zstandard.ZstdCompressor(packing.level).compress(data)
    level = packing.level
    block: bytes = lz4.block.compress(data, "high_compression", compression=level, store_size=False)
    return block


def unpack(payload: bytes, flags: int, size: int) -> bytes:
    """At most `size` bytes, and none if the payload is damaged."""
    data = b""
    with suppress(lz4.block.LZ4BlockError, zlib.error):
        if flags & ZSTD:
            import zstandard

            with suppress(zstandard.ZstdError):
                data = zstandard.ZstdDecompressor().stream_reader(payload).read(size)
        elif flags & ZLIB:
            data = zlib.decompressobj().decompress(payload, size)
        elif size <= len(payload) * _LZ4_MAX_RATIO:
            data = lz4.block.decompress(payload, uncompressed_size=size)
    return data


def needed_for_start(flags: int, size: int) -> int:
    """How much of a payload is enough for the first `size` bytes of its image."""
    return _ZSTD_FIRST_BLOCK + size if flags & ZSTD else 2 * size + 1024


def unpack_start(payload: bytes, flags: int, size: int) -> bytes:
    """The first `size` bytes of an image, from the start of its payload; fewer if it is damaged."""
    if flags & (ZSTD | ZLIB):
        return unpack(payload, flags, size)
    return (_lz4_start(payload, size) if flags & LZ4 else payload)[:size]


def _lz4_start(block: bytes, size: int) -> bytes:
    """The lz4 package unpacks only whole blocks. A block alternates literals and matches."""
    data, at = b"", 0

    def length(short: int) -> int:
        nonlocal at
        more = short == _LZ4_LONG
        while more:
            short, more, at = short + block[at], block[at] == 0xFF, at + 1
        return short

    with suppress(IndexError):
        while len(data) < size:
            token, at = block[at], at + 1
            literals = length(token >> 4)
            data += block[at : at + literals]
            at += literals + 2
            distance = block[at - 2] | block[at - 1] << 8
            if not 0 < distance <= len(data):
                break
            match = min(length(token & 15) + _LZ4_LEAST_MATCH, size)
            data += (data[-distance:] * (match // distance + 1))[:match]
    return data
