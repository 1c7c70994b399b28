"""Kernels of which the build compiled out only a part for our source's architecture.

Such a kernel still writes its results, so `hollow.py` does not see it. But a compiler drops the
loads whose values nothing uses. So the kernel ignores a pointer that it reads in a cubin which is
nearer to the card. Parameters of eight bytes are taken for pointers. Structures are left out,
since machine code may reach their fields by an index.
"""

import re
import struct
from collections.abc import Iterator

from wheelpatch.cuda.cards import dotted
from wheelpatch.formats import ptx
from wheelpatch.formats.cubin import kernel_code, read_cubin, real_arch
from wheelpatch.formats.cubin_code import GENERIC_PARAMETERS, WORD, parameter_bases
from wheelpatch.formats.fatbin import Entry, Fatbin
from wheelpatch.formats.images import Kind
from wheelpatch.kernels.traps import Trapped

_POINTER = 8
_DECODED = range(50, 100)  # The architectures whose reads of a constant are known here.
_LOUD_PTX = re.compile(rb"\b(?:__assertfail|trap;|brkpt;)")
_LOUD = {0x143, 0x15C}  # The call that fails an assertion, and a trap.
_FIRST_CONTROL, _WITH_CONSTANT, _LDC = 0x140, (3, 5), 0x182
# Below 7.0, by the top byte: MOV and most arithmetic with a constant, then LEA and comparisons.
_WITH_CONSTANT_BELOW_VOLTA = (0x4C, 0x4B)


def witness(fatbin: Fatbin, source: Entry, sm: int) -> Entry | None:
    """The cubin that is nearest to the card, of those on the card's side of the source."""
    cubins = (e for e in fatbin.entries if e.kind == Kind.CUBIN and e.arch in _DECODED)
    side = (e for e in cubins if (e.arch - source.target) * (sm - source.target) > 0)
    return min(side, key=lambda entry: abs(entry.arch - sm), default=None)


def partly_compiled_out(
    source: Entry, payload: bytes, other: Entry, other_payload: bytes
) -> dict[str, Trapped]:
    """The kernels that ignore a pointer in `source` and read it in the cubin `other`.

    One that can fail an assertion is left alone, since that is what a build usually puts in the
    place of the missing part.
    """
    find = _ignored_in_cubin if source.kind == Kind.CUBIN else _ignored_in_text
    ignored = {name: places for name, places in find(source.unpack(payload)) if places}
    if not ignored:
        return {}
    cubin = other.unpack(other_payload)
    code, bases, arch = kernel_code(cubin), parameter_bases(cubin), real_arch(cubin)
    why = f"a part of its body is missing in the code for {dotted(source.target)}"
    found = {}
    for kernel in read_cubin(cubin).kernels:
        places = ignored.get(kernel.name, ())
        offsets = {each.offset for at, each in enumerate(kernel.parameters) if at in places}
        read = (at - bases[kernel.name] for at in _constants_read(code[kernel.name], arch))
        if offsets and not offsets.isdisjoint(read):
            found[kernel.name] = Trapped(kernel.name, "compiled-out", why)
    return found


def _ignored_in_text(text: bytes) -> Iterator[tuple[str, set[int]]]:
    """Each kernel, with the places of the pointers among its parameters that it never names."""
    for item in ptx.read_module(text).items:
        if isinstance(item, ptx.Function) and item.kernel:
            declared = [v for part in item.parameters.split(b",") for v in ptx.variables(part)]
            pointers = {v.name: at for at, v in enumerate(declared) if v.size == _POINTER}
            unnamed = pointers.keys() - ptx.mentions(item.body, pointers)
            if unnamed and not _LOUD_PTX.search(item.body):
                yield item.name.decode("latin-1"), {pointers[name] for name in unnamed}


def _ignored_in_cubin(cubin: bytes) -> Iterator[tuple[str, set[int]]]:
    """The same for machine code from 7.0 on. Whatever looks like a read counts as one."""
    code, bases = kernel_code(cubin), parameter_bases(cubin)
    for kernel in read_cubin(cubin).kernels:
        text = memoryview(code[kernel.name])[: len(code[kernel.name]) & -WORD]
        # Bytes 5 and 6 of an instruction hold a constant's offset in bank 0, in words of four.
        words = set(text[5:-1].cast("H")[::8]) if text else set()
        firsts = {
            at: (bases[kernel.name] + each.offset) // 4
            for at, each in enumerate(kernel.parameters)
            if each.size == _POINTER
        }
        unread = {at for at, word in firsts.items() if words.isdisjoint((word, word + 1))}
        if unread and _LOUD.isdisjoint(low & 0x1FF for low in set(text.cast("H")[::8])):
            yield kernel.name, set() if GENERIC_PARAMETERS // 4 in words else unread


def _constants_read(code: bytes, arch: int) -> Iterator[int]:
    """The offsets in constant bank 0 that machine code surely reads."""
    if arch >= 70:
        for (bits,) in struct.iter_unpack("<Q8x", code[: len(code) & -WORD]):
            operation = bits & 0x1FF
            constant = operation < _FIRST_CONTROL and bits >> 9 & 7 in _WITH_CONSTANT
            if (constant or operation == _LDC) and not bits >> 54 & 31:
                yield bits >> 38 & 0xFFFF
        return
    for three in struct.iter_unpack("<8x3Q", code[: len(code) & -32]):  # One word schedules three.
        for bits in three:
            if bits >> 56 in _WITH_CONSTANT_BELOW_VOLTA and not bits >> 34 & 31:
                yield (bits >> 20 & 0x3FFF) * 4
