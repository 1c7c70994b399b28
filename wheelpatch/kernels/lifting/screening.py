"""Finds the kernels that will trap, as far as that shows without a disassembler.

It reads only the fields that all instructions have in the same place: the operation in bits 0 to 8,
the kinds of its operands in bits 9 to 11, and a constant's offset and bank in bits 38 to 58.
"""

import struct

from wheelpatch.cuda.libraries import nvidia_library
from wheelpatch.cuda.limits import limits_for
from wheelpatch.errors import FormatError
from wheelpatch.formats.cubin_code import (
    WORD,
    Code,
    Program,
    read_program,
)
from wheelpatch.kernels.architectures import LIFTABLE
from wheelpatch.kernels.hollow import is_stub
from wheelpatch.kernels.lifting.joining import joined
from wheelpatch.kernels.lifting.rules import is_name
from wheelpatch.kernels.traps import Trapped, Unsupported

_MOST_STATIC_SHARED = 48 << 10
_VOLTA_PRODUCT, _HMMA = 0x236, 0x23C  # The first takes several steps, which PTX cannot name.
_PRODUCTS = {_HMMA: 75, 0x237: 75, 0x23D: 75, 0x23F: 80, 0x27A: 89}  # And IMMA, BMMA, DMMA, QMMA.


def refusals(program: Program, card: int) -> tuple[Trapped, ...]:
    """The kernels that `lift` would make trap, but for unknown instructions. This is quick."""
    return as_trapped(obstacles(program, card))


def read(cubin: bytes) -> Program:
    program = read_program(cubin)
    if program.arch not in LIFTABLE:
        raise FormatError(f"A cubin for sm_{program.arch} stands where one for 7.0 to 8.9 should.")
    if not all(is_name(code.kernel.name) for code in program.kernels):
        raise FormatError("A cubin is damaged: a kernel has a name that PTX does not allow.")
    return joined(program)


def as_trapped(obstacles: dict[str, Unsupported]) -> tuple[Trapped, ...]:
    return tuple(Trapped(name, why.cause, why.detail) for name, why in sorted(obstacles.items()))


def obstacles(program: Program, card: int) -> dict[str, Unsupported]:
    """For each kernel that must trap on the card, the reason."""
    if library := nvidia_library(program.defined):
        reason = Unsupported(f"its module holds code of {library}", "nvidia-library")
        return {code.kernel.name: reason for code in program.kernels}
    found = ((code.kernel.name, _obstacle(program, code, card)) for code in program.kernels)
    return {name: obstacle for name, obstacle in found if obstacle}


def _obstacle(program: Program, code: Code, card: int) -> Unsupported | None:
    if is_stub(program, code):
        return Unsupported("its body was compiled for other architectures only", "stub")
    size = max((offset + size for offset, size in code.kernel.parameters), default=0)
    if size > limits_for(card).parameter_bytes:
        return Unsupported(f"{size} bytes of parameters", "parameters")
    if code.kernel.shared > _MOST_STATIC_SHARED:  # The module would not assemble.
        return Unsupported(f"{code.kernel.shared} bytes of static shared memory", "hardware")
    # The look at one byte of each word is quicker, and settles it for most kernels.
    if _VOLTA_PRODUCT & 0xFF in code.text[::WORD] and _VOLTA_PRODUCT in _operations(code):
        return Unsupported("HMMA.884", "tensor-cores")
    return None


def _operations(code: Code) -> set[int]:
    starts = set(memoryview(code.text[: len(code.text) & -WORD]).cast("H")[:: WORD // 2])
    return {start & 0xFFF for start in starts}


def with_products_in_software(program: Program, card: int) -> list[str]:
    """The kernels that multiply matrices of a type for which the card has no tensor cores."""
    return [code.kernel.name for code in program.kernels if _tensor_cores_needed(code) > card]


def _tensor_cores_needed(code: Code) -> int:
    """The first capability that has them all. Bits 82 and 83 of HMMA say bfloat16 and tf32."""
    operations = _operations(code)
    needed = max((_PRODUCTS.get(operation, 0) for operation in operations), default=0)
    if _HMMA in operations:
        words = struct.iter_unpack("<H8xB5x", code.text[: len(code.text) & -WORD])
        if any(start & 0xFFF == _HMMA and kind & 0b1100 for start, kind in words):
            return max(needed, 80)
    return needed
