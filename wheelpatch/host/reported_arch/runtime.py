"""Where a library's `cudaFuncGetAttributes` is, or the proof that it has none.

It is an import, or a function inside the library: NVIDIA's static runtime, or a stub that opens the
shared runtime and looks the name up. Without symbols, either is found by that name as a string.
"""

import re
from dataclasses import dataclass
from itertools import islice

from wheelpatch.errors import CannotServeError
from wheelpatch.formats import x86
from wheelpatch.formats.binary import Binary, HostFunction
from wheelpatch.formats.blob import find_all
from wheelpatch.formats.growth import WRAPPER_SECTIONS
from wheelpatch.formats.pointers import pointers_to, points_to_symbol

QUERY = "cudaFuncGetAttributes"
PTX_VERSION = 32  # Its offset in `cudaFuncAttributes`, in every 64-bit runtime.

# The driver gives one attribute at a time, by the number in the second argument.
_DRIVER_QUERIES, _PTX_VERSION_NUMBER = ("cuFuncGetAttribute", "cuKernelGetAttribute"), "5"
_REGISTER = "__cudaRegisterFatBinary"
_LAUNCHES = ("cudaLaunchKernel", "cudaLaunch")
_STRING_SECTIONS = (".rodata", ".lrodata", ".rdata", ".data", "_RDATA")
# NVIDIA's runtime tells a profiler of each call, by its number and in a record of 0x78 bytes.
_RECORD_SIZE, _QUERY_NUMBER = 0x78, 15
_MAX_MENTIONS = 16
_MAX_WITNESSES = 64
_ON_STACK = re.compile(r"\[(r[sb]p)(?: ([+-]) (\w+))?\]")


@dataclass(frozen=True, slots=True, order=True)
class RuntimeFunction:
    """The function's entry, or if it is `imported`, the slot that holds its address."""

    address: int
    imported: bool
    name: str = QUERY


@dataclass(frozen=True, slots=True)
class _Mentions:
    """The functions that load a string, with None for other code, and whether data points to it."""

    functions: set[HostFunction | None]
    in_table: bool


def _require_searchable(binary: Binary, name: str) -> None:
    if binary.machine != "x86_64":
        raise CannotServeError(f"Its code is for {binary.machine}, and only x86-64 can be routed.")
    if not any(section.executable for section in binary.sections):
        raise CannotServeError("It has no table of sections, so its code cannot be searched.")
    if points_to_symbol(binary, name):
        raise CannotServeError(f"It keeps the address of {name} in its data.")


def find_function(binary: Binary, name: str, number: int) -> list[RuntimeFunction]:
    """Another function of the runtime, with its number for profilers: imported, or NVIDIA's own."""
    _require_searchable(binary, name)
    slots, entries = binary.import_slots(name), {each.address for each in binary.symbols(name)}
    if not slots and not entries:
        functions = _mentions(binary, name).functions
        entries = {f.start for f in functions if f and _is_runtime(binary, f, number)}
    found = [RuntimeFunction(slot, True, name) for slot in slots]
    return found + [RuntimeFunction(at, False, name) for at in sorted(entries)]


def find_targets(binary: Binary) -> list[RuntimeFunction]:
    _require_searchable(binary, QUERY)
    slots = binary.import_slots(QUERY)
    entries = {symbol.address for symbol in binary.symbols(QUERY)}
    if not entries and not (slots and binary.section(".symtab")):
        mentions = _mentions(binary, QUERY)
        for function in mentions.functions:
            if function and (
                _is_runtime(binary, function)
                or _reads_version(binary, x86.calls(binary, function.start))
            ):
                entries.add(function.start)
            elif not slots:  # Beside an import, the name is a message about a failed call.
                raise CannotServeError(f"It names {QUERY} in code that is not a known runtime.")
        if not entries and not slots and not _absence_shows(binary, mentions):
            raise CannotServeError(
                f"Its CUDA runtime is not of a known kind, so {QUERY} cannot be found."
            )
    return [RuntimeFunction(slot, True) for slot in slots] + [
        RuntimeFunction(at, False) for at in sorted(entries)
    ]


def asks_runtime(binary: Binary) -> bool:
    """Whether the library can be seen to read `ptxVersion`. Most ask only for other attributes."""
    try:
        return any(_reads_version(binary, _calls(binary, each)) for each in find_targets(binary))
    except CannotServeError:
        return False


def driver_query(binary: Binary) -> str | None:
    """The driver's function from which the library can be seen to get that version, if any."""
    argument = "edx" if binary.format == "pe" else "esi"
    for name in _DRIVER_QUERIES if binary.machine == "x86_64" else ():
        found = [RuntimeFunction(slot, True) for slot in binary.import_slots(name)]
        found += (RuntimeFunction(each.address, False) for each in binary.symbols(name))
        for call in (call for each in found for call in _calls(binary, each)[:_MAX_WITNESSES]):
            caller, number = binary.function_at(call.field), ""
            for instruction in _instructions(binary, caller) if caller else ():
                destination, _, source = instruction.operands.partition(", ")
                if instruction.end == call.field + 4 and number == _PTX_VERSION_NUMBER:
                    return name
                if instruction.mnemonic == "call" or destination[1:] == argument[1:]:
                    number = source if instruction.mnemonic == "mov" else ""
    return None


def _calls(binary: Binary, function: RuntimeFunction) -> list[x86.Reference]:
    return (x86.calls_through if function.imported else x86.calls)(binary, function.address)


def _absence_shows(binary: Binary, query: _Mentions) -> bool:
    """Whether the query would have been found: other runtime functions are, or none is used."""
    # A name in a table, which code reaches by an index, may be on its way to `dlsym`.
    if not query.in_table and (
        not any(map(binary.section, WRAPPER_SECTIONS))
        or binary.import_slots(_REGISTER)
        or binary.symbols(_REGISTER)
    ):
        return True
    return any(_mentions(binary, name).functions for name in _LAUNCHES)


def _mentions(binary: Binary, name: str) -> _Mentions:
    found = (
        section.address + offset - section.offset
        for section in binary.sections
        if section.name.startswith(_STRING_SECTIONS)
        for offset in find_all(binary.blob, f"{name}\0".encode(), section.offset, section.end)
    )
    strings = list(islice(found, _MAX_MENTIONS))
    pointers = [at for text in strings for at in islice(pointers_to(binary, text), _MAX_MENTIONS)]
    if len(strings + pointers) >= _MAX_MENTIONS:
        raise CannotServeError(f"It names {name} in too many places to tell which is the function.")
    uses = (use for place in strings + pointers for use in x86.references(binary, place))
    return _Mentions({binary.function_at(use.field) for use in uses}, bool(pointers))


def _instructions(binary: Binary, function: HostFunction) -> list[x86.X86Instruction]:
    return list(x86.disassemble(x86.code_of(binary, function), function.start))


def _is_runtime(binary: Binary, function: HostFunction, number: int = _QUERY_NUMBER) -> bool:
    stored = {
        instruction.operands.rpartition(", ")[2]
        for instruction in _instructions(binary, function)
        if instruction.mnemonic == "mov" and _ON_STACK.search(instruction.operands)
    }
    # capstone prints a number below ten in decimal.
    return stored.issuperset((hex(_RECORD_SIZE), hex(number) if number > 9 else str(number)))


def _reads_version(binary: Binary, calls: list[x86.Reference]) -> bool:
    """Whether one of these calls passes a structure on the stack, and then reads `ptxVersion`."""
    argument = "rcx" if binary.format == "pe" else "rdi"
    for call in calls[:_MAX_WITNESSES]:
        caller = binary.function_at(call.field)
        passed: dict[str, tuple[str, int] | None] = {}
        field = None
        for instruction in _instructions(binary, caller) if caller else ():
            destination, _, source = instruction.operands.partition(", ")
            if instruction.end == call.field + 4 and (structure := passed.get(argument)):
                field = (structure[0], structure[1] + PTX_VERSION)
            elif field and instruction.mnemonic != "lea" and _on_stack(source) == field:
                return True
            elif instruction.mnemonic == "lea":
                passed[destination] = _on_stack(source)
            elif instruction.mnemonic == "mov":
                passed[destination] = ("rsp", 0) if source == "rsp" else passed.get(source)
    return False


def _on_stack(operand: str) -> tuple[str, int] | None:
    found = _ON_STACK.search(operand)
    if not found or not (found[3] or "0")[0].isdigit():
        return None
    return found[1], int((found[2] or "") + (found[3] or "0"), 0)
