"""Turns instruction words into text with NVIDIA's `nvdisasm`."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from sys import intern
from typing import NamedTuple

from wheelpatch.errors import CannotServeError, FormatError
from wheelpatch.formats.cubin_code import WORD
from wheelpatch.kernels.architectures import LIFTABLE

_PACKAGE = "nvidia-cuda-nvdisasm"
# The top 23 bits of a word only schedule it. These values say: no stall, no scoreboard, no reuse.
_SCHEDULE = (bytes(byte & 1 | 0xC2 for byte in range(256)), b"\x0f" * 256, bytes(256))
_LINE = re.compile(r"/\*([0-9a-f]+)\*/ +(?:@(\S+) +)?([^ ;\n]+)([^;\n]*);")
_NUMBER = r" [-+]?(?:INF|[QS]NAN|\d(?!x)[\d.e+-]*)"
_FLOAT = re.compile(f"{_NUMBER}(?: ?,{_NUMBER})?")  # One float, or two halves.
_POLICY = re.compile(r"desc\[\w+\]")  # An address's hint for the caches. A register's is `.reuse`.
_WITH_IMMEDIATE = (2, 4)  # Values of bits 9 to 11.
_RELATIVE = ("BRA", "CALL.REL")
_MOST_RUNS = 40


class Instruction(NamedTuple):
    """`guard` is a predicate such as `!P0`, or empty. Operands are spelled as nvdisasm has them.

    But a float is given by its bits, a branch's target is counted from the branch itself, and the
    uniform `URZ` and `UPT` are `RZ` and `PT`.
    """

    guard: str
    opcode: str
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.opcode} {', '.join(self.operands)}".strip()


@cache
def disassembler() -> Path:
    """The program from NVIDIA's package. Raises `CannotServeError` where that is not installed."""
    try:
        files = metadata.files(_PACKAGE) or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name in ("nvdisasm", "nvdisasm.exe") and Path(str(file.locate())).is_file():
            return Path(str(file.locate()))
    raise CannotServeError(
        "This package holds only machine code, and reading that needs NVIDIA's nvdisasm, which is"
        " not installed.",
        f"Run `pip install {_PACKAGE}`. It exists for Linux and for 64-bit Windows; on another"
        " system, patch the wheel on one of those.",
    )


def words(code: bytes) -> tuple[bytes, ...]:
    """Split code into instructions. Two that differ only in their scheduling come out equal."""
    plain = bytearray(code)
    for at, table in enumerate(_SCHEDULE, WORD - len(_SCHEDULE)):
        plain[at::WORD] = plain[at::WORD].translate(table)
    return struct.Struct(f"{WORD}s" * (len(plain) // WORD)).unpack_from(plain)


def decode(wanted: Sequence[bytes], arch: int) -> Iterator[tuple[bytes, Instruction]]:
    """Decode the words of a cubin for that architecture."""
    waiting, runs = [wanted] if wanted else [], 0
    while waiting:
        batch, runs = waiting.pop(), runs + 1
        text, complaint = _disassemble(batch, LIFTABLE[arch].nvdisasm_name)
        text = text.replace("] [", "][").replace("URZ", "RZ").replace("UPT", "PT")
        lines = _LINE.findall(_POLICY.sub("", text).replace(".reuse", ""))
        if not complaint and len(lines) == len(batch):
            yield from zip(batch, map(_parsed, batch, lines), strict=True)
        elif runs > _MOST_RUNS:
            raise FormatError(f"nvdisasm cannot read a cubin's code: {complaint[:200]}")
        elif len(batch) == 1:
            yield batch[0], Instruction("", f"the word {batch[0][::-1].hex()}", ())
        else:  # One bad word spoils a run. The message may say which it is.
            place = re.search(r"at address 0x([0-9a-f]+)", complaint)
            at = min(int(place[1], 16) // WORD, len(batch) - 1) if place else len(batch) // 2
            waiting += filter(None, (batch[:at], batch[at : at + 1], batch[at + 1 :]))


def _disassemble(batch: Sequence[bytes], encoding: str) -> tuple[str, str]:
    """What nvdisasm prints, and its complaint if it fails."""
    program = disassembler()
    try:
        with tempfile.TemporaryDirectory(prefix="wheelpatch-") as folder:
            Path(folder, "words").write_bytes(b"".join(batch))
            command = [str(program), "--binary", encoding, "--print-raw", "--no-dataflow", "words"]
            run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except OSError as error:
        raise CannotServeError(
            f"NVIDIA's nvdisasm could not be run: {error}.",
            f"Check that the temporary folder has room, or reinstall {_PACKAGE}.",
        ) from error
    complaint = run.stderr.decode(errors="replace").strip()
    if run.returncode and not re.search("instruction|opclass|operation", complaint, re.IGNORECASE):
        raise CannotServeError(
            f"NVIDIA's nvdisasm failed with status {run.returncode}. {complaint[:200]}".strip(),
            "It needs about 300 MB of memory. Free some, and run the command again.",
        )
    return run.stdout.decode(errors="replace"), complaint if run.returncode else ""


def _parsed(word: bytes, line: tuple[str, ...]) -> Instruction:
    address, guard, opcode, rest = line
    if (
        word[1] >> 1 & 7 in _WITH_IMMEDIATE and opcode[0] in "DFHM"
    ):  # A printed NaN has lost its bits.
        rest = _FLOAT.sub(f" {int.from_bytes(word[4:8], 'little'):#x}", rest)
    operands = rest.replace(",", " ").split()
    if opcode.startswith("DEPBAR"):  # Its operands name scoreboards, which `copies.py` reads.
        operands = []
    elif opcode.startswith(_RELATIVE):
        operands[-1] = hex(int(operands[-1], 16) - int(address, 16))
    return Instruction(intern(guard), intern(opcode), tuple(map(intern, operands)))
