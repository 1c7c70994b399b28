"""Gives each loop its own copies of the registers that it carries from round to round.

nvcc's PTX has that shape, and ptxas counts on it. For cards from 9.0 on, ptxas 12.9 and 13.0 can
hand a register that is set before a loop to the loop alone, and leave another reader of it with
whatever is there. On a real card, PyTorch's `any` then looked at only one lane of each warp. A copy
of a register to itself is enough, since ptxas tells the values of one register apart.
"""

from typing import NamedTuple

from wheelpatch.kernels.lifting.flow import RETURN, Routine
from wheelpatch.kernels.lifting.operands import ALWAYS, BITS, PREDICATES, named


class Loop(NamedTuple):
    """`latches` are the blocks that lead back to its head. Others come to it through `copies`."""

    latches: set[int]
    carried: int

    @property
    def copies(self) -> str:
        return "".join(
            f"mov.{'pred' if BITS[name] & PREDICATES else 'b32'} {name},{name};"
            for name in named(self.carried)
        )


def carrying(routine: Routine) -> dict[int, Loop]:
    """The loops that carry a register, by their heads. It needs the registers' liveness."""
    blocks, found = routine.blocks, {}
    if all(to > at or to == RETURN for at, block in blocks.items() for to in block.targets):
        return {}
    latches, sources = _edges(routine)
    for head, own in latches.items():
        inside, waiting, written = set[int](), list(own), 0
        while waiting:
            if (at := waiting.pop()) not in inside:
                inside.add(at)
                block = blocks[at]
                written |= block.run.writes | (block.callee.results if block.callee else 0)
                waiting += sources.get(at, ()) if at != head else ()
        if carried := written & blocks[head].entering & ~ALWAYS:
            found[head] = Loop(own, carried)
    return found


def _edges(routine: Routine) -> tuple[dict[int, set[int]], dict[int, list[int]]]:
    """The blocks that lead back to each loop's head, and those that lead to each block."""

    def successors(at: int) -> list[int]:
        block = routine.blocks[at]
        return [to for to in (*block.targets, block.following) if to is not None and to != RETURN]

    latches: dict[int, set[int]] = {}
    sources: dict[int, list[int]] = {routine.start: []}
    path = {routine.start: successors(routine.start)}
    while path:
        at = next(reversed(path))
        if not path[at]:
            del path[at]
            continue
        to = path[at].pop()
        if to in path:
            latches.setdefault(to, set()).add(at)
        elif to not in sources:
            path[to] = successors(to)
        sources.setdefault(to, []).append(at)
    return latches, sources
