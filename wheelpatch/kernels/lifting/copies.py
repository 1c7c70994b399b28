"""Finds the waits for asynchronous copies.

`LDGDEPBAR` closes a group of copies, and counts it on scoreboard 0 until it is complete. A `DEPBAR`
on that scoreboard waits until few enough groups are left. Any other `DEPBAR` only schedules the
machine, so this needs the bits that `decoding.py` leaves out.
"""

import struct

from wheelpatch.kernels.lifting import translation
from wheelpatch.kernels.lifting.translation import Step

_COMMIT, _WAIT = 0x9AF, 0x91A
_AT_MOST_ON_0 = 0b1000  # Bits 44 to 47 of a DEPBAR. Bits 38 to 43 have the count.


def mark_waits(text: bytes, steps: list[Step]) -> None:
    """ptxas keeps scoreboard 0 for the copies. If it has not, each group is awaited at once."""
    if _COMMIT & 0xFF not in text[::16]:  # A quick look, which settles it for most kernels.
        return
    commits = [at for at, step in enumerate(steps) if step.instruction.opcode == "LDGDEPBAR"]
    if not commits:
        return
    waits = _waits(text)
    for at, count in (dict.fromkeys(commits, 0) if waits is None else waits).items():
        guard, opcode, _ = steps[at].instruction
        steps[at] = translation.step(guard, f"{opcode.partition('.')[0]}.GROUPS", hex(count))


def _waits(text: bytes) -> dict[int, int] | None:
    """The groups that each wait leaves open, or None if scoreboard 0 has any other use."""
    found = {}
    for at, (low, high) in enumerate(struct.iter_unpack("<QQ", text[: len(text) & -16])):
        operation, written, read, awaited = low & 0xFFF, high >> 46 & 7, high >> 49 & 7, high >> 52
        if (written == 0) != (operation == _COMMIT) or read == 0 or awaited & 1:
            return None
        if operation == _WAIT and low >> 32 & 1:  # It also has a list of scoreboards to await.
            return None
        if operation == _WAIT and low >> 44 & 15 == _AT_MOST_ON_0:
            found[at] = low >> 38 & 63
    return found
