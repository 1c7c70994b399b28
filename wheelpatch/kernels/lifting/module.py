"""Lifts a whole cubin."""

import gc
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from wheelpatch.formats.cubin_code import Code, Program
from wheelpatch.kernels.lifting import decoding, kernel, linking, screening, translation
from wheelpatch.kernels.lifting.constants import DYNAMIC_SHARED
from wheelpatch.kernels.lifting.families import control
from wheelpatch.kernels.lifting.variables import Variables, unmarked
from wheelpatch.kernels.traps import Trapped, Unsupported

_MOST_PARAMETERS_IN_7 = 4096
_TARGET_VERSIONS = {86: "7.1", 87: "7.4", 89: "8.1"}
# Spellings that came after PTX 7.0.
_LATER_WORDS = {
    "mma.sp": "7.1", ".and.popc": "7.1", ".xorsign": "7.2", "cp.async": "7.5", "movmatrix": "7.8",
    ".satfinite.f16x2": "8.1", ".satfinite.bf16x2": "8.1", ".f32.e4m3": "8.4", ".f32.e5m2": "8.4",
}  # fmt: skip
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Lifted:
    """`text` has the cubin's virtual architecture as its `.target`."""

    text: bytes
    trapped: tuple[Trapped, ...]


@contextmanager
def _alone() -> Iterator[None]:
    """Keeps other threads from the decoded words, and pauses the search for cyclic garbage.

    Lifting makes millions of objects and no cycles, so that search only takes time.
    """
    with _LOCK:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


@_alone()
def prepare(cubins: Iterable[bytes], card: int) -> None:
    """Decode cubins that this process is about to lift, since nvdisasm is slow to start."""
    kernels: dict[int, list[Code]] = {}
    for program in map(screening.read, cubins):
        liftable = _liftable(program, screening.obstacles(program, card))
        kernels.setdefault(program.arch, []).extend(liftable)
    for arch, listed in kernels.items():
        _learn(listed, arch)


@_alone()
def lift(cubin: bytes, card: int) -> Lifted:
    """Turn a cubin into PTX for the lowering. A kernel that cannot be lifted traps.

    The result depends on `card` only through its limits.
    """
    program = screening.read(cubin)
    obstacles = screening.obstacles(program, card)
    liftable = _liftable(program, obstacles)
    shared = kernel.Shared(program, card, Variables(program), linking.system_calls(program))
    kernels = []
    for code in program.kernels:
        name = code.kernel.name
        if name not in obstacles:
            try:
                steps = _steps(code, liftable, program.arch)
                kernels.append(kernel.lifted(code, steps, shared))
            except Unsupported as obstacle:
                obstacles[name] = obstacle.with_traceback(None)
        if name in obstacles:
            kernels.append(kernel.trapping(code))
    version = _version(program, [*shared.functions, *kernels])
    parts = [
        f".version {version}\n.target sm_{program.virtual_arch}\n.address_size 64\n",
        '.pragma "nounroll";\n',  # The machine code's loops are unrolled already, where that pays.
        *map(control.declaration, sorted(shared.system_calls)),
        DYNAMIC_SHARED,
        shared.variables.declarations(),
        *(
            f".global .align 16 .b8 {name}[{len(table)}]={{{','.join(map(str, table))}}};\n"
            for name, table in shared.tables.items()
        ),
        *(text.replace("<name>", name) for text, name in shared.functions.items()),
        *kernels,
    ]
    return Lifted(unmarked("".join(parts)).encode(), screening.as_trapped(obstacles))


def _steps(code: Code, kernels: list[Code], arch: int) -> list[translation.Step]:
    """Unless `prepare` has decoded the words, those of all the kernels are decoded now."""
    words = decoding.words(code.text)
    try:
        return translation.steps(words, arch)
    except KeyError:
        _learn(kernels, arch)
        return translation.steps(words, arch)


def _liftable(program: Program, obstacles: dict[str, Unsupported]) -> list[Code]:
    return [code for code in program.kernels if code.kernel.name not in obstacles]


def _version(program: Program, texts: list[str]) -> str:
    """The oldest that will do, from 7.0 on. Large parameters came with CUDA 12.1."""
    ends = (sum(parameter) for code in program.kernels for parameter in code.kernel.parameters)
    needed = ["8.1" if max(ends, default=0) > _MOST_PARAMETERS_IN_7 else "7.0"]
    needed.append(_TARGET_VERSIONS.get(program.virtual_arch, "7.0"))
    later = (v for word, v in _LATER_WORDS.items() if any(word in text for text in texts))
    return max(*needed, *later)


def _learn(kernels: Iterable[Code], arch: int) -> None:
    translation.learn(chain.from_iterable(decoding.words(code.text) for code in kernels), arch)
