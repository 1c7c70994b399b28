"""Finds which registers are live where, and with that each subroutine's arguments and results.

A subroutine has no calling convention: it reads and writes whichever registers ptxas chose.

A write under a guard leaves the old value in the other lanes. Often nothing reads that, since the
readers have the same guard. ptxas cannot tell from our branches, and would keep a register for it.
"""

from wheelpatch.kernels.lifting import translation
from wheelpatch.kernels.lifting.flow import RETURN, Block, Routine
from wheelpatch.kernels.lifting.operands import ALWAYS, BITS
from wheelpatch.kernels.lifting.translation import Step

_Summary = tuple[int, Block, int, int]  # A block's start, and what it reads first and keeps.
_BIT = {sign + name: bit for name, bit in BITS.items() if "P" in name for sign in ("", "!")}


class _Guarded:
    """The registers that are live only under one guard, on a walk back through a block."""

    def __init__(self) -> None:
        self._under: dict[str, int] = {}
        self.watched = 0  # These registers and their guards.

    def before(self, step: Step, live: int) -> tuple[int, int]:
        """What is live before the step, and those of its results whose old values nothing reads."""
        guard, reads, writes = step.guard, step.reads, step.writes
        under = {g: each for g, each in self._under.items() if each and not _BIT[g] & writes}
        stale = own = 0
        if guard:
            own, other = under.pop(guard, 0), translation.negated(guard)
            stale = writes & (own | ~live)
            under[other] = under.get(other, 0) | writes & ~stale & ~sum(under.values())
            live &= ~stale
            own = (own & ~writes | reads & ~live) & ~_BIT[guard]
        settled = reads if guard else reads | writes
        under = {g: left for g, each in under.items() if (left := each & ~settled)}
        if own:
            under[guard] = own
        self._under, self.watched = under, 0
        for each, registers in under.items():
            self.watched |= registers | _BIT[each]
        return live & step.keeps | reads, stale


def analyse(routines: list[Routine]) -> None:
    """Sets each routine's registers, and each block's `live`. Callees must come first."""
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
        reads, keeps = 0, -1
        if block.callee:
            reads = block.callee.reads
            keeps = -1 if block.steps[-1].instruction.guard else block.callee.keeps
        guarded = _Guarded()
        for step in reversed(block.steps):
            if step.guard or step.touches & guarded.watched:
                reads = guarded.before(step, reads)[0]
            else:
                reads = reads & step.keeps | step.reads
            keeps &= step.keeps
        found.append((start, block, reads, keeps))
    return found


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
            live = live & keeps | reads
            if live != before[start]:
                before[start], changed = live, True
    return before[routine.start]


def needed(block: Block) -> list[Step]:
    """The block's steps without those, and without the carries, that nothing reads."""
    live = block.live | ALWAYS
    if block.callee:
        live |= block.callee.arguments
    kept, guarded = [], _Guarded()
    for step in reversed(block.steps):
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
    kept.reverse()
    return kept
