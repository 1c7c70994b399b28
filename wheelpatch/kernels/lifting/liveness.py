"""Finds which registers are live where, and with that each subroutine's arguments and results.

A subroutine has no calling convention: it reads and writes whichever registers ptxas chose.
"""

from wheelpatch.kernels.lifting import runs
from wheelpatch.kernels.lifting.flow import RETURN, Block, Routine

_Summary = tuple[int, Block, int, int]  # A block's start, and what it reads first and keeps.


def analyse(routines: list[Routine]) -> None:
    """Sets each routine's registers, and each block's live ones. Callees must come first."""
    summaries = {}
    for routine in routines:
        summaries[routine] = _summaries(routine)
        if routine is not routines[-1]:
            for block in routine.blocks.values():
                routine.writes |= block.run.writes | (block.callee.writes if block.callee else 0)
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
        reads, keeps = block.run.reads, block.run.keeps
        if callee := block.callee:
            reads = runs.summary(block.run.steps, callee.reads)[0]
            keeps = keeps if block.steps[-1].instruction.guard else keeps & callee.keeps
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
            block.entering = live = live & keeps | reads
            if live != before[start]:
                before[start], changed = live, True
    return before[routine.start]


def needed(block: Block) -> runs.Needed:
    """The block's steps without those, and without the carries, that nothing reads."""
    arguments = block.callee.arguments if block.callee else 0
    return block.run.needed(block.live | arguments)
