"""A cubin's machine code, with all that the code refers to: what lifting reads.

The attributes of `.nv.info` are not documented. Those used here were identified by assembling
small programs with ptxas, and the tests of lifting do so again.
"""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelpatch.formats.cubin import Kernel, Tables, Variable, reading, real_arch, virtual_arch

GENERIC_PARAMETERS = 0x40  # The place in constant bank 0 of that bank's generic address.
WORD = 16  # The bytes of an instruction.
CALL = 58  # The kind of relocation that gives a call its function.

_FUNCTION = 2
_FILE_TYPE, _RELOCATABLE = 16, 1
_SPACE, _SHARED, _CONSTANT = 0xE0, 0x40, 0x80  # Bits of st_other in a relocatable file.
_BOUNDS = {5: "maxntid", 16: "reqntid"}
_EXTERNS, _MEETINGS, _MASKS, _JUMP_TABLES, _EXTERN_CALLS = 0x0F, 0x28, 0x29, 0x34, 0x46
_PARAMETER_BANK, _USUAL_BASE = 0x0A, 0x160
_STACK_SIZES = (0x11, 0x12, 0x23)  # The kernel's own frame, and two bounds that include callees.
_UNKNOWN = 0xFFFFFFFF  # The bound of a kernel that recurses.
_LISTS = {_EXTERNS, _MEETINGS, _MASKS, _JUMP_TABLES, _EXTERN_CALLS, _PARAMETER_BANK, *_BOUNDS}
_IN_REGISTER = 5  # The top byte of a mask that a register holds.


class Relocation(NamedTuple):
    """The loader writes an address here. `symbol` is an index of the symbol table."""

    kind: int
    symbol: int
    addend: int


@dataclass(frozen=True, slots=True)
class Code:
    """A kernel, or a function that was compiled apart. Places in `text` are offsets in bytes."""

    kernel: Kernel
    symbol: int
    text: bytes
    base: int  # Where the parameters start in constant bank 0. Over 4 KB of them start later.
    subroutines: frozenset[int]
    literals: bytes  # Constant bank 2.
    stack: int  # In bytes, rounded up so that the top of the stack is aligned for any access.
    shared_alignment: int
    bounds: str  # Such as "maxntid 128,1,1", or empty.
    externs: tuple[int, ...]  # The symbols of the driver's functions that it calls.
    extern_calls: tuple[int, ...]
    meetings: dict[int, int | None]  # The source's warp-wide instructions, and a mask's register.
    jump_tables: dict[int, tuple[int, ...]]
    relocations: dict[int, Relocation]
    # Lifting appends functions to a kernel. These are their starts, by symbol and by address.
    appended: dict[int, int] = field(default_factory=dict)
    pointees: dict[int, int] = field(default_factory=dict)


class Unplaced(NamedTuple):
    """Shared or constant memory in a file that is not linked. Dynamic memory has no section."""

    is_shared: bool
    section: str
    value: int  # The alignment of a shared variable, or the offset of a constant in its section.
    size: int


class Datum(NamedTuple):
    """A variable with its offset in its section, and the addresses in its initial value."""

    variable: Variable
    offset: int
    relocations: dict[int, Relocation]


@dataclass(frozen=True, slots=True)
class Program:
    """`addresses` is constant bank 4, by offset. The other tables go by symbol."""

    arch: int
    virtual_arch: int
    kernels: tuple[Code, ...]
    functions: dict[int, str]
    defined: tuple[str, ...]  # The names of all code sections: kernels and device functions.
    data: dict[int, Datum]
    constants: bytes  # Constant bank 3.
    addresses: dict[int, Relocation]
    apart: dict[int, Code]
    unplaced: dict[int, Unplaced]


def read_program(data: bytes) -> Program:
    """A cubin's machine code, with all that lifting must know about it."""
    with reading():
        tables = Tables(data)
        functions, starts = {}, dict[str, set[int]]()
        for number, (_, info, _, _, offset, _) in enumerate(tables.symbols):
            if info & 15 == _FUNCTION and offset:
                starts.setdefault(tables.home(number), set()).add(offset)
            elif info & 15 == _FUNCTION:
                functions[number] = tables.symbol_name(number)
        stacks: dict[int, int] = {}
        for attribute, value in tables.attributes(".nv.info"):
            if attribute in _STACK_SIZES:
                symbol, size = struct.unpack("<II", value)
                stacks[symbol] = max(size * (size != _UNKNOWN), stacks.get(symbol, 0))

        def code(kernel: Kernel, symbol: int) -> Code:
            subroutines = starts.get(f".text.{kernel.name}", set())
            return _code(tables, kernel, symbol, stacks.get(symbol, 0), subroutines)

        entries = tables.entries()
        apart = {
            number: name
            for number, name in functions.items()
            if name not in entries and tables.home(number) == f".text.{name}"
        }
        return Program(
            real_arch(data),
            virtual_arch(data) or real_arch(data),
            tuple(map(code, tables.kernels(), entries.values())),
            functions,
            tuple(name[len(".text.") :] for name in tables.names if name.startswith(".text.")),
            _data(tables),
            tables.contents(".nv.constant3"),
            _relocations(tables, ".nv.constant4"),
            {n: code(Kernel(name, 0, 0, 0, ()), n) for n, name in apart.items()},
            _unplaced(tables) if data[_FILE_TYPE] == _RELOCATABLE else {},
        )


def parameter_bases(data: bytes) -> dict[str, int]:
    """Where each kernel's parameters start in constant bank 0, for any architecture."""
    with reading():
        tables = Tables(data)
        bases = dict.fromkeys(tables.entries(), _USUAL_BASE)
        for name in bases:
            for attribute, value in tables.attributes(f".nv.info.{name}"):
                if attribute == _PARAMETER_BANK:
                    bases[name] = _numbers(value)[1] & 0xFFFF
        return bases


def _unplaced(tables: Tables) -> dict[int, Unplaced]:
    return {
        number: Unplaced(other & _SPACE == _SHARED, tables.home(number), value, size)
        for number, (_, _, other, _, value, size) in enumerate(tables.symbols)
        if other & _SPACE in (_SHARED, _CONSTANT)
    }


def _numbers(value: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(value) // 4}I", value)


def _code(tables: Tables, kernel: Kernel, symbol: int, stack: int, subroutines: set[int]) -> Code:
    name = kernel.name
    lists: dict[int, tuple[int, ...]] = {}
    for attribute, value in tables.attributes(f".nv.info.{name}"):
        if attribute in _LISTS:
            lists[attribute] = lists.get(attribute, ()) + _numbers(value)
    meetings = dict.fromkeys(lists.get(_MEETINGS, ()))
    for place, mask in zip(lists.get(_MEETINGS, ()), lists.get(_MASKS, ()), strict=False):
        meetings[place] = mask & 0xFF if mask >> 24 == _IN_REGISTER else None
    jump_tables, rest = {}, lists.get(_JUMP_TABLES, ())
    while rest:
        jump_tables[rest[0]], rest = rest[3 : 3 + rest[2]], rest[3 + rest[2] :]
    bounds = (f"{_BOUNDS[key]} {','.join(map(str, lists[key]))}" for key in _BOUNDS if key in lists)
    shared = tables.by_name.get(f".nv.shared.{name}")
    return Code(
        kernel,
        symbol,
        tables.contents(f".text.{name}"),
        lists[_PARAMETER_BANK][1] & 0xFFFF if kernel.parameters else _USUAL_BASE,
        frozenset(subroutines),
        tables.contents(f".nv.constant2.{name}"),
        stack + -stack % 16,
        shared.alignment if shared else 1,
        max(bounds, default=""),
        lists.get(_EXTERNS, ()),
        lists.get(_EXTERN_CALLS, ()),
        meetings,
        jump_tables,
        _relocations(tables, f".text.{name}"),
    )


def _relocations(tables: Tables, section: str) -> dict[int, Relocation]:
    plain = struct.iter_unpack("<QII", tables.contents(".rel" + section))
    added = struct.iter_unpack("<QIIq", tables.contents(".rela" + section))
    found = {at: Relocation(kind, symbol, 0) for at, kind, symbol in plain}
    return found | {at: Relocation(*rest) for at, *rest in added}


def _data(tables: Tables) -> dict[int, Datum]:
    data, by_section = {}, dict[str, dict[int, Relocation]]()
    for number, variable in tables.numbered().items():
        home, start = tables.home(number), tables.symbols[number][4]
        if home not in by_section:
            by_section[home] = _relocations(tables, home)
        inside = (at for at in by_section[home] if start <= at < start + variable.size)
        data[number] = Datum(variable, start, {at - start: by_section[home][at] for at in inside})
    return data
