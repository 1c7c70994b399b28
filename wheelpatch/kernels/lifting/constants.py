"""Loads the words of the constant banks that a function reads, once, at its start.

`$a160` is the word at 0x160 of bank 0, and `$A160` the two words there. Banks 2 to 4 have c to e.
ptxas turns these registers back into constant operands.

| Bank | Holds |
| 0 | What the driver sets for a launch, and then the parameters, usually from 0x160 on |
| 2 | The kernel's literals and jump tables |
| 3 | The module's `__constant__` variables |
| 4 | The addresses of its other variables |
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from wheelpatch.formats.cubin import Parameter
from wheelpatch.formats.cubin_code import GENERIC_PARAMETERS, Code, Relocation
from wheelpatch.kernels.lifting.operands import BANKS
from wheelpatch.kernels.lifting.variables import Variables
from wheelpatch.kernels.traps import Unsupported

DYNAMIC_SHARED = ".extern .shared .align 16 .b8 $dynamic[];\n"

_SHARED_WINDOW, _LOCAL_WINDOW, _STACK, _GRID_ID, _GENERIC_CONSTANTS = 0x18, 0x20, 0x28, 0x30, 0x50
_CACHE_POLICY = 0x118
_SPECIAL = {
    **{4 * n: f"ntid.{axis}" for n, axis in enumerate("xyz")},
    **{12 + 4 * n: f"nctaid.{axis}" for n, axis in enumerate("xyz")},
    0x2C: "dynamic_smem_size",
    **{0x88 + 4 * n: f"envreg{n}" for n in range(32)},
    0x10C: "nsmid",
}
_BANK_OF = {letter: bank for bank, letter in BANKS.items()}
_LARGEST_STACK = 512 << 10


def is_wide(name: str) -> bool:
    return name[1].isupper() or name.startswith("$bank")


def is_bound(name: str) -> bool:
    """Whether only the kernel can load it, so that a subroutine must be passed it."""
    return name[1] in "aA" or name == "$shared"


def _alignments(parameters: Sequence[Parameter]) -> list[int]:
    """Those that give the parameters the distances that they had, where any does."""
    found, end = [], 0
    for offset, size in parameters:
        offset -= parameters[0].offset
        alignment = min(offset & -offset or 16, 16)
        while alignment <= offset - end and not offset % (2 * alignment):
            alignment *= 2
        found.append(alignment)
        end = offset + size
    return found


def parameter_list(parameters: Sequence[Parameter]) -> str:
    """The driver copies each parameter by its size, so an array of bytes can stand for any."""
    return ",".join(
        f".param .align {alignment} .b8 $p{n}[{parameters[n].size or 1}]"
        for n, alignment in enumerate(_alignments(parameters))
    )


class Constants:
    """The constants of one kernel. Each method returns code, and may use the register `$q`."""

    def __init__(self, code: Code, variables: Variables, addresses: dict[int, Relocation]) -> None:
        self._code, self._variables, self._addresses = code, variables, addresses
        self._parameters = code.kernel.parameters
        self._offsets = [offset for offset, _ in self._parameters]
        self._arrays: dict[str, str] = {}
        self.table = ""  # The name that the kernel's literals need, if they are indexed.

    def prologue(self, names: Iterable[str]) -> str:
        names = sorted(names)
        self._arrays = {}
        loads = "".join([self._load(name) for name in names])
        wide = [name for name in names if is_wide(name)]
        narrow = [name for name in names if not is_wide(name)]
        declared = f".reg .b64 {','.join(['$q', *wide])};.reg .b32 {','.join(['$r', *narrow])};"
        return f"{declared}{''.join(self._arrays.values())}\n{loads}\n"

    def choice(self) -> str:
        """Set `$bank3` for the variable that holds the offset in t0."""
        return "mov.b64 $bank3,$in0;" + "".join(
            f"setp.ge.u32 p0,t0,{offset};selp.b64 $bank3,$in{n},$bank3,p0;"
            for n, (offset, _, _) in enumerate(self._variables.constants())
            if n
        )

    def _load(self, name: str) -> str:
        if name == "$shared":
            return f"mov.u32 $shared,{self._shared()};"
        if name.startswith("$bank"):
            return self._bank(name)
        bank, at, size = _BANK_OF[name[1].lower()], int(name[2:], 16), 8 if is_wide(name) else 4
        if bank == 0 and at >= self._code.base:
            return self._from("param", name, at - self._code.base, size)
        if bank == 3:
            return self._from("const", name, at, size)
        if bank == 2 and at < len(self._code.literals):
            value = int.from_bytes(self._code.literals[at : at + size], "little")
            return f"mov.b{8 * size} {name},{value};"
        if bank == 0 and size == 4 and at in _SPECIAL:
            return f"mov.u32 {name},%{_SPECIAL[at]};"
        if bank == 0 and size == 8 and at in _SPECIAL and at + 4 in _SPECIAL:
            low, high = _SPECIAL[at], _SPECIAL[at + 4]
            return f"{{.reg .b32 l;mov.u32 l,%{low};mov.u32 $r,%{high};mov.b64 {name},{{l,$r}};}}"
        if bank == 0 and size == 4 and at == _STACK:
            # From an address of 32 bits, ptxas would make an indexed array into chains of moves.
            start = f"mov.u64 $q,{self._stack() or 0};cvt.u32.u64 {name},$q;"
            return f"{start}add.u32 {name},{name},{self._code.stack};"
        text = self._address(bank, at & ~7)
        if not text:
            raise Unsupported(f"c[{bank:#x}][{at:#x}]")
        if size == 8:
            return f"{text}mov.b64 {name},$q;"
        return f"{text}mov.b64 {{{f'$r,{name}' if at & 4 else f'{name},$r'}}},$q;"

    def _address(self, bank: int, at: int) -> str:
        """Put the 64 bits of a slot in `$q`."""
        if bank == 4 and at in self._addresses:
            return self._variables.address(self._addresses[at], "$q")
        if bank != 0:
            return ""
        if at == _SHARED_WINDOW:
            return f"mov.u64 $q,{self._shared()};cvta.shared.u64 $q,$q;"
        if at == _LOCAL_WINDOW:
            return "mov.u64 $q,0;cvta.local.u64 $q,$q;"
        if at == GENERIC_PARAMETERS and self._parameters:
            return self._copied_parameters()
        if at == _GENERIC_CONSTANTS and (variables := self._variables.constants()):
            # One base must serve all of them, so they must lie as they did.
            (start, _, first), *others = variables
            text = f"{{.reg .b64 $o;.reg .pred $moved;mov.u64 $q,{first};sub.s64 $q,$q,{start};"
            for offset, _, name in others:
                text += f"mov.u64 $o,{name};sub.s64 $o,$o,{offset};"
                text += "setp.ne.u64 $moved,$o,$q;@$moved trap;"
            return text + "cvta.const.u64 $q,$q;}"
        if at == _CACHE_POLICY:  # From 8.0 on every access names one. Lifted accesses do not.
            return "mov.u64 $q,0;"
        return "mov.u64 $q,%gridid;" if at == _GRID_ID else ""

    def _shared(self) -> str:
        """Shared addresses count from the kernel's one array, which dynamic memory follows."""
        if not self._code.kernel.shared:
            return "$dynamic"
        alignment, size = max(self._code.shared_alignment, 16), self._code.kernel.shared
        self._arrays["static"] = f".shared .align {alignment} .b8 $static[{size}];"
        return "$static"

    def _stack(self) -> str:
        if self._code.stack > _LARGEST_STACK:
            raise Unsupported(f"a stack of {self._code.stack} bytes")
        if self._code.stack:
            self._arrays["stack"] = f".local .align 16 .b8 $stack[{self._code.stack}];"
        return "$stack" if self._code.stack else ""

    def _first_parameter(self) -> int:
        """Its place in bank 0, for an address that may lead to any of the parameters."""
        end = 0
        for (offset, size), alignment in zip(
            self._parameters, _alignments(self._parameters), strict=True
        ):
            if end + -end % alignment != offset - self._offsets[0]:
                raise Unsupported("an index into parameters whose gaps PTX cannot keep")
            end += -end % alignment + size
        return self._code.base + self._offsets[0]

    def _copied_parameters(self) -> str:
        """Cards below 7.0 have no generic address for a parameter, so a copy stands in."""
        text = ""
        if "copy" not in self._arrays:
            size = sum(self._parameters[-1]) - self._offsets[0]
            self._arrays["copy"] = f".local .align 16 .b8 $copy[{size}];"
            bits = 8 if size % 4 else 32
            text = (
                "{.reg .b64 $from,$end;.reg .pred $more;mov.u64 $from,$p0;mov.u64 $q,$copy;"
                f"add.s64 $end,$q,{size};\n$next:"
                f"ld.param.b{bits} $r,[$from];st.local.b{bits} [$q],$r;"
                f"add.s64 $from,$from,{bits // 8};add.s64 $q,$q,{bits // 8};"
                "setp.lt.u64 $more,$q,$end;@$more bra $next;}"
            )
        return (
            f"{text}mov.u64 $q,$copy;cvta.local.u64 $q,$q;sub.s64 $q,$q,{self._first_parameter()};"
        )

    def _bank(self, name: str) -> str:
        """The base of an indexed access."""
        if name == "$bank0" and self._parameters:
            return f"mov.u64 $bank0,$p0;sub.s64 $bank0,$bank0,{self._first_parameter()};"
        if name == "$bank2" and self._code.literals:
            self.table = f"$literals{hashlib.sha256(self._code.literals).hexdigest()[:16]}"
            return f"mov.u64 $bank2,{self.table};"
        if name == "$bank3" and (variables := self._variables.constants()):
            return "".join(
                f".reg .b64 $in{n};mov.u64 $in{n},{variable};sub.s64 $in{n},$in{n},{offset};"
                for n, (offset, _, variable) in enumerate(variables)
            )
        raise Unsupported(f"an index into the empty constant bank {name[-1]}")

    def _from(self, space: str, name: str, at: int, size: int) -> str:
        """Load from parameters or variables. Small ones may share a word, or leave a gap in it."""
        if space == "param":
            first = max(bisect_right(self._offsets, at) - 1, 0)
            near = enumerate(self._parameters[first : first + size + 1], first)
            objects = [(offset, length, f"$p{n}") for n, (offset, length) in near]
        else:
            objects = self._variables.constants()
        pieces = []
        for offset, length, holder in objects:
            place, end = max(at, offset), min(at + size, offset + length)
            while place < end:
                step = next(
                    n for n in (8, 4, 2, 1) if n <= end - place and not (place | offset) % n
                )
                pieces.append((place - at, step, f"[{holder}+{place - offset}]"))
                place += step
        bits = 8 * size
        # An unrolled loop may name the gap after an array, for a round that never comes.
        if not pieces and not any(offset > at for offset, _, _ in objects):
            raise Unsupported(f"c[0x{3 * (space == 'const')}][0x{name[2:]}]")
        if len(pieces) == 1 and not pieces[0][0]:
            return f"ld.{space}.u{8 * pieces[0][1]} {name},{pieces[0][2]};"
        part = "$q" if size == 8 else "$r"
        return f"mov.b{bits} {name},0;" + "".join(
            f"ld.{space}.u{8 * step} {part},{place};shl.b{bits} {part},{part},{8 * shift};"
            f"or.b{bits} {name},{name},{part};"
            for shift, step, place in pieces
        )
