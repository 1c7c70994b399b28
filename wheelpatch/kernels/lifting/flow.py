"""Cuts a kernel's code into routines and blocks, leaving out what cannot be reached.

Functions that call each other in a circle make one routine, in which those calls are branches.
The code keeps its own stack and return addresses, and recursion in PTX would need a second stack,
for which the driver sets no memory aside.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

from wheelpatch.formats.cubin_code import WORD, Code
from wheelpatch.kernels.lifting import translation
from wheelpatch.kernels.lifting.rules import Role
from wheelpatch.kernels.lifting.runs import Run
from wheelpatch.kernels.lifting.translation import Step
from wheelpatch.kernels.traps import Unsupported

RETURN = -1  # The successor of a block that returns.

_WITH_TARGET = (Role.JUMP, Role.CALL)
_LONGEST_HELPER = 12
_DEEPEST_CALL = 32


@dataclass(slots=True)
class Block:
    """Only the last step may lead elsewhere. Places are counted in instructions."""

    steps: list[Step]
    end: int
    targets: tuple[int, ...] = ()
    following: int | None = None
    callee: "Routine | None" = None
    calls: int | None = None  # The start of the function that it calls.
    cases: dict[int, int] | None = None  # The targets by the value that its last step gives.
    unbounded: bool = False  # The cubin cannot say how much stack its call needs.
    run: Run = field(init=False)  # Its steps once the passes have finished them.
    live: int = 0  # The registers that are read after it.
    entering: int = 0  # Those that are live at its start.


@dataclass(eq=False)
class Routine:
    """A kernel's own code, or a subroutine. `liveness.py` fills in the sets of registers."""

    start: int
    blocks: dict[int, Block] = field(default_factory=dict)
    recursive: bool = False
    reads: int = 0
    writes: int = 0
    keeps: int = -1
    arguments: int = 0
    results: int = 0


def routines(code: Code, steps: list[Step]) -> list[Routine]:
    """Each comes after those that it calls, so the kernel's own is the last."""
    cutter = _Cutter(code, steps)
    cutter.routine(0, 0)
    return list(cutter.done.values())


class _Cutter:
    def __init__(self, code: Code, steps: list[Step]) -> None:
        self._code, self._steps = code, steps
        self.done: dict[int, Routine] = {}
        self._bodies: dict[int, dict[int, Block]] = {}
        self._callees: dict[int, set[int]] = {}
        self._reached: dict[int, set[int]] = {}
        self._added: dict[tuple[int, int], int] = {}  # Places past the code, for calls that we add.
        jump, call = Role.JUMP, Role.CALL
        stops = [at for at, step in enumerate(steps) if step.role >= jump]
        self._targets = {at: self._targets_of(at) for at in stops}
        calls = (at for at in stops if steps[at].role is call) if code.subroutines else ()
        self._calls = {at for at in calls if self._targets[at][0] * WORD in code.subroutines}
        self._helpers = {at: body for at in sorted(self._calls) if (body := self._helper(at))}
        self._helper_calls = list(self._helpers)
        self._after_stops = {at + 1 for at in stops if at not in self._helpers}
        self._ends = sorted(self._after_stops.union([len(steps)], *self._targets.values()))

    def _targets_of(self, at: int) -> tuple[int, ...]:
        step = self._steps[at]
        if step.role in _WITH_TARGET:
            return (at + int(step.instruction.operands[-1], 16) // WORD,)
        if step.role == Role.TABLE:
            return tuple(to // WORD for to in self._code.jump_tables.get(at * WORD, ()))
        return (RETURN,) if step.role == Role.RETURN else ()

    def _helper(self, at: int) -> list[Step]:
        """The body of a subroutine that only holds a shuffle or its like, to stand for the call.

        The lowering's guards must see the instruction and its mask in the caller.
        """
        if self._steps[at].instruction.guard:
            return []
        (first,) = self._targets[at]
        body = self._steps[first : first + _LONGEST_HELPER]
        end = next((n for n, step in enumerate(body) if step.role >= Role.JUMP), 0)
        if not end or body[end].role != Role.RETURN or body[end].instruction.guard:
            return []
        return body[:end] if any(step.role == Role.WARP for step in body[:end]) else []

    def routine(self, start: int, depth: int) -> Routine:
        if depth > _DEEPEST_CALL:
            raise Unsupported(f"calls that are nested more than {_DEEPEST_CALL} deep")
        if start in self.done:
            return self.done[start]
        circle = {other for other in self._reach(start) if start in self._reach(other)}
        blocks = self._merged(circle) if circle else self._bodies[start]
        for block in blocks.values():
            if block.calls is not None and block.calls not in circle:
                callee = block.callee = self.routine(block.calls, depth + 1)
                if self._resumes_at(callee, block.end):
                    raise Unsupported("a recursive function that shares code with its caller")
        self.done[start] = Routine(start, dict(sorted(blocks.items())), bool(circle))
        return self.done[start]

    def _resumes_at(self, routine: Routine, place: int) -> bool:
        """Whether a return to that place would be taken for the end of a recursive call."""
        return routine.start in self._reach(routine.start) and place in routine.blocks

    def _reach(self, start: int) -> set[int]:
        """The functions that one calls, directly or not."""
        if start not in self._reached:
            found, waiting = set[int](), [start]
            while waiting:
                if (at := waiting.pop()) not in self._bodies:
                    blocks = self._bodies[at] = self._body(at)
                    self._callees[at] = {b.calls for b in blocks.values() if b.calls is not None}
                waiting += self._callees[at] - found
                found |= self._callees[at]
            self._reached[start] = found
        return self._reached[start]

    def _merged(self, circle: set[int]) -> dict[int, Block]:
        """A return goes on after the call in the circle that its address names, or else leaves."""
        blocks = {
            at: replace(block, steps=list(block.steps))
            for start in circle
            for at, block in self._bodies[start].items()
        }
        sites = set()
        for block in blocks.values():
            if block.calls in circle:
                sites.add(block.end)
                block.targets, block.unbounded = (block.calls,), True
                block.following = block.end if block.steps[-1].instruction.guard else None
        for block in blocks.values():
            if block.targets == (RETURN,):
                guard, _, operands = block.steps[-1].instruction
                block.steps[-1] = translation.step(guard, "RESUME", operands[-2])
                block.cases = {site * WORD: site for site in sorted(sites)}
                block.targets = (*block.cases.values(), RETURN)
        return blocks

    def _body(self, start: int) -> dict[int, Block]:
        """A function's blocks, without those of its callees. The kernel cannot return."""
        blocks, waiting = dict[int, Block](), [start]
        while waiting:
            at = waiting.pop()
            if at not in blocks and (at != RETURN or not start):
                block = blocks[at] = self._block(at, blocks)
                waiting += block.targets
                if block.following is not None:
                    waiting.append(block.following)
                if block.unbounded:
                    waiting.append(block.end)
        return blocks

    def _block(self, start: int, others: dict[int, Block]) -> Block:
        if not 0 <= start < len(self._steps):
            raise Unsupported("a branch that leaves the code")
        end = self._ends[bisect_right(self._ends, start)]
        block = Block(self._steps[start:end], end, following=end)
        if calls := self._helper_calls:
            for at in reversed(calls[bisect_left(calls, start) : bisect_left(calls, end)]):
                block.steps[at - start : at - start + 1] = self._helpers[at]
        if end not in self._after_stops:
            return block
        last = end - 1
        step = self._steps[last]
        guard, _, operands = step.instruction
        if last in self._calls and len(operands) == 1:
            (block.calls,) = self._targets[last]
            return block
        block.targets, block.following = self._targets[last], end if guard else None
        if step.role == Role.UNKNOWN:
            self._dispatch(block, others)
        elif last in self._calls or (step.role == Role.TABLE and not block.targets):
            raise Unsupported(str(step.instruction))
        elif step.role == Role.TABLE:
            base = end * WORD + int(operands[1], 16)
            block.cases = {to * WORD - base: to for to in block.targets}
        return block

    def _dispatch(self, block: Block, others: dict[int, Block]) -> None:
        """Make a call through a pointer choose among added blocks, which each call one function.

        A whole program's pointers index the kernel's literals, which hold the functions' places.
        """
        code, instruction = self._code, block.steps[-1].instruction
        guard, opcode, operands = instruction
        if opcode != "CALL.REL.NOINC" or operands[1:] != (hex(WORD - block.end * WORD),):
            raise translation.refusal(instruction)
        listed = (
            at for at in sorted(code.subroutines) if at.to_bytes(8, "little") in code.literals
        )
        pointees = {at: at for at in listed} | code.pointees
        block.steps[-1] = translation.step(guard, "BRX", operands[0], "0x0")
        if not pointees or block.steps[-1].role != Role.TABLE:
            raise translation.refusal(instruction)
        block.cases, block.unbounded = {}, True
        for value, start in pointees.items():
            free = len(self._steps) + 1 + len(self._added)
            at = block.cases[value] = self._added.setdefault((block.end, start), free)
            call = translation.step("", opcode, "0x0")
            others[at] = Block([call], block.end, following=block.end, calls=start // WORD)
        block.targets = tuple(block.cases.values())
