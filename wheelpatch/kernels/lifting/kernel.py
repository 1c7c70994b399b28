"""Lifts one kernel: the order of the passes, and the text of its functions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from wheelpatch.cuda.limits import limits_for
from wheelpatch.formats.cubin_code import Code, Program, Relocation
from wheelpatch.kernels.lifting import (
    constants,
    copies,
    flow,
    linking,
    liveness,
    loops,
    masks,
    mending,
    translation,
)
from wheelpatch.kernels.lifting.constants import Constants
from wheelpatch.kernels.lifting.flow import RETURN, Block, Routine
from wheelpatch.kernels.lifting.operands import BITS, FILES, PREDICATES, named
from wheelpatch.kernels.lifting.runs import Run, run_of
from wheelpatch.kernels.lifting.translation import Step
from wheelpatch.kernels.lifting.variables import Variables, marked
from wheelpatch.kernels.traps import TRAP_BODY, Unsupported

_LARGEST_BLOCK = 1024
_STACK_POINTER, _STACK_TOP = "R1", "c[0x0][0x28]"
_POINTER_BIT = BITS[_STACK_POINTER]
_GROWING_STACK = 1024  # What the driver gives each thread unless the host asks for more.
_SEVENTH_BIT = re.compile(
    r"(and\.b32 (\w+),(\w+),(64|16384|4194304|1073741824);)setp\.ne\.u32 (\w+),\2,0;"
)
_TEMPORARIES = ".reg .b32 t<8>,x<8>;.reg .b64 q<4>,X<8>;.reg .pred p<4>,y<8>,g,PT;mov.pred PT,1;"


@dataclass
class Shared:
    """What a module's kernels have in common. Equal subroutines are written once."""

    program: Program
    card: int
    variables: Variables
    known: dict[int, str]  # The driver's functions, by their symbols.
    functions: dict[str, str] = field(default_factory=dict)  # From a function's text to its name.
    tables: dict[str, bytes] = field(default_factory=dict)


def lifted(code: Code, steps: list[Step], shared: Shared) -> str:
    """The kernel's text. Its subroutines go into `shared`, unless it raises `Unsupported`."""
    addresses = dict(shared.program.addresses) if code.relocations else shared.program.addresses
    linking.relocate(code, steps, addresses)
    linking.resolve_sole_callee(code, steps, shared.known)
    masks.mark(code, steps)
    copies.mark_waits(code.text, steps)
    code = mending.mended(code, steps)
    routines = flow.routines(code, steps)
    blocks = [block for routine in routines for block in routine.blocks.values()]
    _finish(blocks, addresses, shared.known)
    if any(block.unbounded or _allocates(block.run) for block in blocks):
        code = replace(code, stack=code.stack + _GROWING_STACK)
        for block in blocks:
            block.run = Run(list(_with_stack_checks(block.run.steps, code.stack)))
    liveness.analyse(routines)
    writer = _Writer(Constants(code, shared.variables, addresses), shared)
    for routine in routines[:-1]:
        writer.subroutine(routine)
    body, used = writer.body(routines[-1])
    prologue = writer.constants.prologue(used)
    shared.functions |= writer.functions
    if writer.constants.table:
        shared.tables[writer.constants.table] = code.literals
    return f"{_header(code, shared.card)}{{{prologue}{{{body}}}}}\n"


def _finish(blocks: list[Block], addresses: dict[int, Relocation], known: dict[int, str]) -> None:
    """Give each block its run. Few have a step that first needs its mask or its symbol."""
    unfinished = []
    for block in blocks:
        if run := run_of(tuple(block.steps)):
            block.run = run
        else:
            unfinished.append(block)
    is_partial = masks.has_partial_mask([block.steps for block in unfinished])
    for block in unfinished:
        steps = masks.with_masks(block.steps, is_partial)
        linking.link(steps, addresses, known)
        run = run_of(tuple(steps))
        assert run is not None
        block.run = run


def _allocates(run: Run) -> bool:
    """Whether it moves the stack pointer by an amount that is known only at run time."""
    return bool(run.writes & _POINTER_BIT) and any(
        step.reads & ~PREDICATES & ~_POINTER_BIT for step in run.steps if step.writes & _POINTER_BIT
    )


def _with_stack_checks(steps: list[Step], size: int) -> Iterator[Step]:
    for step in steps:
        yield step
        if step.writes & _POINTER_BIT:
            yield translation.step("", "DEEPER", _STACK_POINTER, _STACK_TOP, hex(size))


def _header(code: Code, card: int) -> str:
    """A kernel without launch bounds must still fit the largest block that it did.

    Under `.maxntid`, ptxas saves registers where that lets more blocks run. It would spend all
    those that `.maxnreg` allows.
    """
    limits = limits_for(card)
    registers = min(max(code.kernel.registers, 1), limits.registers_per_thread)
    # A block gets registers in eights for each thread, and for four warps at a time.
    threads = limits.registers_per_block // (registers + -registers % 8) & -128
    bounds = code.bounds or f"maxntid {min(threads, _LARGEST_BLOCK)},1,1"
    return f"{_entry(code)}.{bounds}\n"


def _entry(code: Code) -> str:
    parameters = constants.parameter_list(code.kernel.parameters)
    return f".visible .entry {marked(code.kernel.name)}({parameters})\n"


def trapping(code: Code) -> str:
    """The text of a kernel that cannot be lifted."""
    return f"{_entry(code)}{TRAP_BODY}\n"


def _is_wide(name: str) -> bool:
    return name[0] == "$" and constants.is_wide(name)


def _moves(names: list[str], array: str, storing: bool) -> tuple[str, str]:
    """The declaration of a `.param` array for some registers, and code that fills or reads it."""
    text, at = "", 0
    for name in names:
        bits = 64 if _is_wide(name) else 32
        flag = name.lstrip("U")[0] == "P"
        word = "t0" if flag else name
        if storing:
            text += f"selp.b32 t0,1,0,{name};" * flag + f"st.param.b{bits} [{array}+{at}],{word};"
        else:
            text += f"ld.param.b{bits} {word},[{array}+{at}];" + f"setp.ne.u32 {name},t0,0;" * flag
        at += bits // 8
    return f".param .align 8 .b8 {array}[{at}]" if names else "", text


def _call(name: str, arguments: list[str], results: list[str]) -> str:
    given, give = _moves(arguments, "$a", storing=True)
    returned, take = _moves(results, "$b", storing=False)
    declared = "".join(f"{array};" for array in (given, returned) if array)
    call = f"call {'($b),' if results else ''}{name},({'$a' if arguments else ''});"
    return declared + give + call + take


class _Writer:
    def __init__(self, constants: Constants, shared: Shared) -> None:
        self.constants, self._shared = constants, shared
        self.functions: dict[str, str] = {}  # Those that no earlier kernel had.
        self._calls: dict[Routine, str] = {}
        self._bound: dict[Routine, list[str]] = {}

    def subroutine(self, routine: Routine) -> None:
        body, used = self.body(routine, "<start>")
        if "$bank0" in used:
            raise Unsupported("a subroutine that indexes the kernel's parameters")
        # The wide ones come first, where they are aligned.
        bound = sorted(filter(constants.is_bound, used), key=lambda n: (not _is_wide(n), n))
        arguments, results = bound + named(routine.arguments), named(routine.results)
        given, take = _moves(arguments, "$i", storing=False)
        returned, give = _moves(results, "$o", storing=True)
        prologue = self.constants.prologue(used.difference(bound))
        prologue += "".join(f".reg .b{64 if _is_wide(name) else 32} {name};" for name in bound)
        body = f"{body.replace('<start>', take)}Lr:{give}ret;"
        signature = f".func {f'({returned})' if results else ''}<name>({given})"
        text = f"{signature}\n{{{prologue}{{{body}}}}}\n"
        earlier = self._shared.functions
        free = f"$f{len(earlier) + len(self.functions)}"
        name = earlier.get(text) or self.functions.setdefault(text, free)
        self._bound[routine], self._calls[routine] = bound, _call(name, arguments, results)

    def body(self, routine: Routine, start: str = "") -> tuple[str, set[str]]:
        """A routine's statements, and the constants that they read."""
        blocks = routine.blocks
        labelled = {to for block in blocks.values() for to in block.targets}
        # The calls that `flow.py` adds stand apart from the code that follows them.
        apart = {at for at, block in blocks.items() if block.following and block.following < at}
        labelled.update(blocks[at].end for at in apart)
        pieces, used = [start + "\n"], set[str]()
        registers = routine.arguments | routine.results
        earlier, heads = set[int](), {} if routine.recursive else loops.carrying(routine)

        def way(source: int, to: int) -> str:
            if routine.recursive and RETURN < to <= source:
                earlier.add(to)
                return _label(to, routine) + "_"
            return _label(to, routine) + "_" * (to in heads and source in heads[to].latches)

        if routine.start != next(iter(blocks)):
            labelled.add(routine.start)
            pieces.append("bra L0;\n")
        for at, block in blocks.items():
            _, text, last, touched, loaded = liveness.needed(block)
            registers |= touched
            used.update(loaded)
            if at in labelled:
                pieces.append(f"{_label(at, routine)}:\n")
            if loop := heads.get(at):
                pieces.append(f"{loop.copies}\n{_label(at, routine)}_:\n")
                registers |= loop.carried
            if callee := block.callee:
                guard, call = block.steps[-1].instruction.guard, self._calls[callee]
                skip = translation.skip_unless(guard, "skip") if guard else ""
                last = f"{{{skip}{call}{'skip:' * bool(guard)}}}\n"
                used.update(self._bound[callee])
                registers |= callee.arguments | callee.results
            elif block.targets:
                last = _branch(block, way, at)
            pieces += text, last
            if at in apart or (block.following in heads and at in heads[block.following].latches):
                pieces.append(f"bra {way(at, block.end)};\n")
        if earlier:
            pieces[0] += _loop_head(sorted(earlier), routine)
        text = "".join(pieces)
        if "vote." in text:
            text = _SEVENTH_BIT.sub(_tested_by_sign, text)
        if "$bank3" in used:
            text = text.replace("$choose;", self.constants.choice())
        return f"{_declared(registers)}{_TEMPORARIES}{text}", used


def _tested_by_sign(test: re.Match[str]) -> str:
    """The same test of a byte's seventh bit, in a shape that ptxas keeps apart from the other six.

    It would make all seven in one instruction, which fills every predicate register. From 9.0 on a
    vote may need one more, and ptxas 12.9 and 13.0 then refuse the module, as for CUB's radix sort.
    """
    masking, _, word, bit, predicate = test.groups()
    shift = f"shl.b32 top,{word},{32 - int(bit).bit_length()};"
    return f"{{.reg .b32 top;{shift}{masking}setp.lt.s32 {predicate},top,0;}}"


def _label(at: int, routine: Routine) -> str:
    """Labels count from the routine's start, so that its text is the same wherever it stands."""
    return "Lr" if at == RETURN else f"L{at - routine.start}".replace("-", "_")


def _loop_head(places: list[int], routine: Routine) -> str:
    """The one loop through which a recursive routine branches back to any of these places.

    Calls and returns would else make loops with several entries. In those, ptxas 13.0 lets lanes
    that are returning overwrite a uniform register that lanes in a deeper call still need.
    """
    labels = list(enumerate((_label(at, routine) for at in places), 1))
    ways = "".join(f"{label}_:mov.b32 turn,{n};bra Lh;\n" for n, label in labels)
    tests = "".join(f"setp.eq.u32 p0,turn,{n};@p0 bra {label};\n" for n, label in labels)
    return f".reg .b32 turn;mov.b32 turn,0;bra Lh;\n{ways}Lh:{tests}"


def _branch(block: Block, way: Callable[[int, int], str], at: int) -> str:
    step = block.steps[-1]
    if block.cases is None:
        return step.text.replace("$target", way(at, block.targets[0]))
    guard = step.instruction.guard
    test = f"setp.eq.and.u32 p0,t0,{{}},{guard};" if guard else "setp.eq.u32 p0,t0,{};"
    tests = (f"{test.format(n)}@p0 bra {way(at, to)};\n" for n, to in block.cases.items())
    rest = ["bra Lr;"] if RETURN in block.targets else ["trap;", "exit;"]
    return step.text + "".join([*tests, *(f"@{guard} {s}" if guard else s for s in rest)]) + "\n"


def _declared(registers: int) -> str:
    text = ""
    for file, (first, count) in FILES.items():
        if needed := (registers >> first & (1 << count) - 1).bit_length():
            text += f".reg .{'pred' if 1 << first & PREDICATES else 'b32'} {file}<{needed}>;"
    return text
