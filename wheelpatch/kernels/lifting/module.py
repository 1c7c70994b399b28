"""Lifts a whole cubin."""

import gc
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wheelpatch.formats.cubin_code import Code, Program
from wheelpatch.kernels.lifting import decoding, kernel, linking, runs, screening, translation
from wheelpatch.kernels.lifting.constants import DYNAMIC_SHARED
from wheelpatch.kernels.lifting.families import control
from wheelpatch.kernels.lifting.variables import Variables, unmarked
from wheelpatch.kernels.traps import Trapped, Unsupported

_MOST_PARAMETERS_IN_7 = 4096
_TARGET_VERSIONS = {86: "7.1", 87: "7.4", 89: "8.1"}
# Spellings that came after PTX 7.0.
_LATER_WORDS = {"movmatrix": "7.8"}
_LATER_WORDS_OF_8X = {
    "mma.sp": "7.1", ".and.popc": "7.1", ".xorsign": "7.2", "cp.async": "7.5",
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
    wanted: dict[int, set[bytes]] = {}
    for program in map(screening.read, cubins):
        for code in _liftable(program, screening.obstacles(program, card)):
            wanted.setdefault(program.arch, set()).update(decoding.words(code.text))
    for arch, words in wanted.items():
        translation.learn(words, arch)


@_alone()
def lift(cubin: bytes, card: int) -> Lifted:
    """Turn a cubin into PTX for the lowering. A kernel that cannot be lifted traps.

    The result depends on `card` only through its limits.
    """
    program = screening.read(cubin)
    obstacles = screening.obstacles(program, card)
    liftable = _liftable(program, obstacles)
    shared = kernel.Shared(program, card, Variables(program), linking.system_calls(program))
    kernels, translated = {}, translation.steps([code.text for code in liftable], program.arch)
    for code, steps in zip(liftable, translated, strict=True):
        try:
            kernels[code.kernel.name] = kernel.lifted(code, steps, shared)
        except Unsupported as obstacle:
            obstacles[code.kernel.name] = obstacle.with_traceback(None)
    runs.run_of.cache_clear()  # The next module has few of these blocks, and the text needs room.
    texts = [*shared.functions, *kernels.values()]
    version = _version(program, texts)
    called = (n for n in set(shared.known.values()) if any(f"{n},(v0" in text for text in texts))
    parts = [
        f".version {version}\n.target sm_{program.virtual_arch}\n.address_size 64\n",
        '.pragma "nounroll";\n',  # The machine code's loops are unrolled already, where that pays.
        *map(control.declaration, sorted(called)),
        DYNAMIC_SHARED,
        shared.variables.declarations(),
        *(
            f".global .align 16 .b8 {name}[{len(table)}]={{{','.join(map(str, table))}}};\n"
            for name, table in shared.tables.items()
        ),
        *(text.replace("<name>", name) for text, name in shared.functions.items()),
        *(kernels.get(code.kernel.name) or kernel.trapping(code) for code in program.kernels),
    ]
    return Lifted(unmarked("".join(parts)).encode(), screening.as_trapped(obstacles))


def _liftable(program: Program, obstacles: dict[str, Unsupported]) -> list[Code]:
    return [code for code in program.kernels if code.kernel.name not in obstacles]


def _version(program: Program, texts: list[str]) -> str:
    """The oldest that will do, from 7.0 on. Large parameters came with CUDA 12.1."""
    ends = (sum(parameter) for code in program.kernels for parameter in code.kernel.parameters)
    needed = ["8.1" if max(ends, default=0) > _MOST_PARAMETERS_IN_7 else "7.0"]
    needed.append(_TARGET_VERSIONS.get(program.virtual_arch, "7.0"))
    words = _LATER_WORDS | _LATER_WORDS_OF_8X if program.arch >= 80 else _LATER_WORDS
    later = (v for word, v in words.items() if any(word in text for text in texts))
    return max(*needed, *later)
