"""Finds which registers are live where, and with that each subroutine's arguments and results.

A subroutine has no calling convention: it reads and writes whichever registers ptxas chose.

A write under a guard leaves the old value in the other lanes. Often nothing reads that, since the
readers have the same guard. ptxas cannot tell from our branches, and would keep a register for it.
"""

from functools import lru_cache

from wheelpatch.kernels.lifting import translation
from wheelpatch.kernels.lifting.flow import RETURN, Block, Routine
from wheelpatch.kernels.lifting.operands import ALWAYS, BITS
from wheelpatch.kernels.lifting.translation import Step

_Summary = tuple[int, Block, int, int]  # A block's start, and what it reads first and keeps.
_REMEMBERED = 1 << 12  # A template's kernels have many blocks in common.
_BIT = {sign + name: bit for name, bit in BITS.items() if "P" in name for sign in ("", "!")}


class _Guarded:
    """The registers that are live only under one guard, on a walk back through a block."""

    __slots__ = ("_guards", "_held", "_under", "watched")

    def __init__(self) -> None:
        self._under: dict[str, int] = {}  # No register is under two guards.
        self._held = self._guards = 0  # All those registers, and the predicates of the guards.
        self.watched = 0  # Both. An unguarded step that touches none of them need not be shown.

    def before(self, step: Step, live: int) -> tuple[int, int]:
        """What is live before the step, and those of its results whose old values nothing reads."""
        guard, reads, writes, under = step.guard, step.reads, step.writes, self._under
        held = self._held
        if writes & self._guards:
            for each in [each for each in under if _BIT[each] & writes]:
                held ^= under.pop(each)
            self._guards &= ~writes
        own = under.get(guard, 0)
        if elsewhere := (reads if guard else step.touches) & (held ^ own):
            held ^= elsewhere
            for each in under:
                under[each] &= ~elsewhere
        stale = 0
        if guard:
            stale = writes & (own | ~live)
            if unwritten := writes & live & ~(held | reads):  # The other lanes' values are read.
                other = translation.negated(guard)
                under[other] = under.get(other, 0) | unwritten
            live &= ~stale
            under[guard] = now = own & ~writes | reads & ~(live | _BIT[guard])
            held = held ^ own | now | unwritten
            self._guards |= _BIT[guard]
        self._held, self.watched = held, held | self._guards
        return live & step.keeps | reads, stale


def analyse(routines: list[Routine]) -> None:
    """Sets each routine's registers, and each block's live ones. Callees must come first."""
    summaries = {}
    for routine in routines:
        summaries[routine] = _summaries(routine)
        if routine is not routines[-1]:
            for block in routine.blocks.values():
                routine.writes |= block.callee.writes if block.callee else 0
                for step in block.steps:
                    routine.writes |= step.writes
            routine.reads = _solve(routine, summaries[routine], 0)
            routine.keeps = _solve(routine, summaries[routine], routine.writes) | ~routine.writes
    for routine in reversed(routines):
        routine.arguments = _solve(routine, summaries[routine], routine.results)
        for block in routine.blocks.values():
            if block.callee:
                block.callee.results |= block.live & block.callee.writes


def _summaries(routine: Routine) -> list[_Summary]:
    found = []
    for start, block in reversed(routine.blocks.items()):
        reads, keeps = _summary(tuple(block.steps), block.callee.reads if block.callee else 0)
        if block.callee and not block.steps[-1].instruction.guard:
            keeps &= block.callee.keeps
        found.append((start, block, reads, keeps))
    return found


@lru_cache(maxsize=_REMEMBERED)
def _summary(steps: tuple[Step, ...], reads: int) -> tuple[int, int]:
    keeps, guarded = -1, _Guarded()
    for step in reversed(steps):
        if step.guard or step.touches & guarded.watched:
            reads = guarded.before(step, reads)[0]
        else:
            reads = reads & step.keeps | step.reads
        keeps &= step.keeps
    return reads, keeps


def _solve(routine: Routine, summaries: list[_Summary], after: int) -> int:
    """The registers that are live at the routine's start, if `after` are at its return."""
    before: dict[int | None, int] = dict.fromkeys(routine.blocks, 0)
    before[RETURN], before[None] = after, 0
    changed = True
    while changed:
        changed = False
        for start, block, reads, keeps in summaries:
            live = before[block.following]
            for target in block.targets:
                live |= before[target]
            block.live = live
            block.entering = live = live & keeps | reads
            if live != before[start]:
                before[start], changed = live, True
    return before[routine.start]


def needed(block: Block) -> tuple[Step, ...]:
    """The block's steps without those, and without the carries, that nothing reads."""
    arguments = block.callee.arguments if block.callee else 0
    return _needed(tuple(block.steps), block.live | arguments | ALWAYS)


@lru_cache(maxsize=_REMEMBERED)
def _needed(steps: tuple[Step, ...], live: int) -> tuple[Step, ...]:
    kept, guarded = [], _Guarded()
    for step in reversed(steps):
        if step.needed & live:
            if step.flags and not step.flags & live:
                step = translation.without(step, step.flags)
            if step.guard or step.touches & guarded.watched:
                live, stale = guarded.before(step, live)
                if stale:
                    step = translation.forgetting(step, stale)
            else:
                live = live & step.keeps | step.reads
            kept.append(step)
    return tuple(reversed(kept))
