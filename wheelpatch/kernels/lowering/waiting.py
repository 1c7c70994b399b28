"""Makes a loop that waits for a lane of its own warp trap, where it would hang.

Before 7.0, a card runs one side of a divergent branch to its end before it starts the other. A lane
that polls memory for another lane of its warp, as in a spin lock, then waits for ever. So each loop
whose end depends on what it polls counts its rounds, and traps after too many unless the whole warp
is in it.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from wheelpatch.formats import ptx

SPIN_LIMIT = 1 << 24  # Several seconds of atomics on global memory.

_STRONG = rb"(?:\.[\w:]+)*?\.(?:volatile|relaxed|acquire|mmio|cv|cg)\b"
_POLL = re.compile(rb"atom\.|ld" + _STRONG)
_UNCHANGING = re.compile(rb"\.(?:param|const|nc)\b")
_FENCES = (b"membar", b"fence", b"nanosleep")  # Beside one of these, any load may see a new value.
_SIGNS = (b"atom.", b".volatile", b".relaxed", b".acquire", b".mmio", b".cv.", b".cg.", *_FENCES)
_ALIGNED_BARRIER = re.compile(rb"[;:{}]\s*(?:bar\.(?!warp|arrive)|barrier\.[\w.]*aligned)")
_LABEL_END = rb':(?<!::)(?!:)(?!\s*\.(?:call|branch))(?:\s*\.pragma "nounroll";)?'
_LABEL = re.compile(rb"[\w$%]+(?=\s*\Z)")
# Lifted code has a jump to `skip` for each instruction under a predicate, and so has more of those
# than of all others. One that passes only straight code is read as a guard, and cuts no block.
_STRAIGHT = rb"(?![{}\s]*(?:@[!\s]*\S+\s+)?(?:ba?r|exit|trap|ret))[^;:\n]*;"
_SKIP = rb" skip;(?:%b)*skip:" % _STRAIGHT
_ANY_LABEL_END = re.compile(_LABEL_END)
_LABEL_END_BUT_SKIP = re.compile(rb":(?<![^\w$%]skip:)" + _LABEL_END[1:])
_JUMPS = [
    re.compile(rb"%b(?<![\w$%%.]%b)(?!%b)(?:\.idx|\.uni)*(?:\s([^;]*))?;" % (word, word, _SKIP))
    for word in (b"bra", b"brx", b"ret", b"exit", b"trap")
]
_TABLE = re.compile(rb"\.branchtargets([^;]*)")
_BRACE = re.compile(rb"[{}]")
_WORD = re.compile(ptx.NAME)
_MEMORY = b"memory"  # Stands for all that the thread has stored.
_OUT = -1  # The successor of a block that leaves the function.

_TICK = b"""{.reg .pred $$p;.reg .b32 $$here;mov.pred $$p,1;vote.ballot.b32 $$here,$$p;
add.u32 N,N,1;setp.gt.u32 $$p,N,%d;setp.ne.and.u32 $$p,$$here,-1,$$p;@$$p trap;}"""


@dataclass(slots=True)
class _BasicBlock:
    """Its statements are at `start:end`, and a jump that reads `choosers` may follow them."""

    start: int
    end: int
    successors: list[int] = field(default_factory=list)
    choosers: Collection[bytes] = ()


class _Effect(NamedTuple):
    """What a statement does with registers. `surely` is whether it overwrites its results."""

    results: Collection[bytes]
    sources: Collection[bytes]
    surely: bool
    polls: bool


def may_poll(text: bytes) -> bool:
    return any(sign in text for sign in _SIGNS)


def limits(body: bytes, polling: frozenset[bytes]) -> Iterator[tuple[int, bytes]]:
    """The text to add at each offset. `$$` stands for the start of an unused name.

    `polling` names the callees that may poll.
    """
    if b"br" not in body:
        return
    blocks = _blocks(body)
    for number, (loop, entrances) in enumerate(_loops(body, blocks)):
        if _waits(body, {at: blocks[at] for at in loop}, polling):
            count = b"$$rounds%d" % number
            yield 1, b".reg .u32 %b;mov.u32 %b,0;" % (count, count)
            yield blocks[loop[0]].start, _TICK.replace(b"N", count) % SPIN_LIMIT
            yield from ((blocks[at].end, b"mov.u32 %b,0;" % count) for at in entrances)


def _blocks(body: bytes) -> list[_BasicBlock]:
    """Cut the body at each label and each jump."""
    cuts: list[tuple[int, int, bytes, bytes, list[bytes]]] = []
    for jump in (jump for pattern in _JUMPS for jump in pattern.finditer(body)):
        start, guard = ptx.guard_at(body, jump.start())
        cuts.append((start, jump.end(), jump[0][:3], guard, _WORD.findall(jump[1] or b"")))
    needs_all = any(word == b"brx" or b"skip" in operands for _, _, word, _, operands in cuts)
    labels: dict[bytes, list[int]] = {}
    for colon in (_ANY_LABEL_END if needs_all else _LABEL_END_BUT_SKIP).finditer(body):
        line = max(body.rfind(b";", 0, colon.start()), colon.start() - 200, 0)
        if name := _LABEL.search(body, line, colon.start()):
            labels.setdefault(name[0], []).append(colon.end())
            cuts.append((name.start(), colon.end(), b"", b"", []))
    cuts.sort()
    starts = [1, *(cut[1] for cut in cuts)]
    blocks = []
    for number, (end, _, word, guard, operands) in enumerate(cuts):
        block = _BasicBlock(starts[number], end, [number + 1])
        if word:
            block.choosers = [guard.lstrip(b"!")] if guard else []
            if word == b"brx":
                block.choosers = [*block.choosers, *operands]
                operands = _WORD.findall(b",".join(_TABLE.findall(body)))
            places = [_in_scope(body, labels[name], end) for name in operands if name in labels]
            targets = [bisect_left(starts, place) for place in places] or [_OUT]
            block.successors = targets + block.successors * bool(guard)
        blocks.append(block)
    return [*blocks, _BasicBlock(starts[-1], len(body) - 1, [_OUT])]


def _in_scope(body: bytes, places: list[int], jump: int) -> int:
    """Inline assembly repeats a label in separate scopes, so it is the one before or after."""
    after = bisect_left(places, jump + 1)
    if after in (0, len(places)):
        return places[max(after - 1, 0)]
    depth = 0
    for brace in _BRACE.finditer(body, places[after - 1], jump):
        depth += 1 if brace[0] == b"{" else -1
        if depth < 0:
            return places[after]
    return places[after - 1]


def _loops(body: bytes, blocks: list[_BasicBlock]) -> Iterator[tuple[list[int], set[int]]]:
    """Each loop's blocks, its head first and each before its successors; and those that lead in.

    A round that passes an aligned barrier has the whole warp in it, so such paths are left out.
    """
    before: dict[int, list[int]] = {}
    entered, finished, latches = {0: 0}, dict[int, int](), dict[int, list[int]]()
    path = [(0, iter(blocks[0].successors))]
    while path:
        at, successors = path[-1]
        if (to := next(successors, None)) is None:
            finished[path.pop()[0]] = len(finished)
        elif to != _OUT:
            before.setdefault(to, []).append(at)
            if to not in entered:
                entered[to] = len(entered)
                path.append((to, iter(blocks[to].successors)))
            elif to not in finished:
                latches.setdefault(to, []).append(at)
    for head, pending in latches.items():
        loop: set[int] = set()
        while pending:
            at = pending.pop()
            if (
                at not in loop
                and entered[at] >= entered[head]
                and finished[at] <= finished[head]
                and not _ALIGNED_BARRIER.search(body, blocks[at].start - 1, blocks[at].end)
            ):
                loop.add(at)
                pending += before[at] * (at != head)
        if head in loop:
            entrances = {source for at in loop for source in before[at]} - loop
            yield sorted(loop, key=lambda at: -finished[at]), entrances


def _waits(body: bytes, loop: dict[int, _BasicBlock], polling: frozenset[bytes]) -> bool:
    """Whether something that the loop polls can decide if it ends.

    A register is `polled` if its value may depend on that. So is whatever is written between a
    branch on such a register and the place where the branch's sides have joined.
    """
    text = b"".join(body[block.start : block.end] for block in loop.values())
    if not (may_poll(text) or polling):
        return False
    fenced = any(fence in text for fence in _FENCES)
    effects = {
        at: [
            effect
            for line in body[block.start : block.end].split(b";\n")
            for effect in _effects(line, fenced, polling)
        ]
        for at, block in loop.items()
    }
    order = {at: place for place, at in enumerate(loop)}
    known: dict[int, set[bytes]] = {at: set() for at in loop}
    again = True
    while again:
        again, joined = False, 0
        for at, block in loop.items():
            polled, decided = set(known[at]), order[at] < joined
            for results, sources, surely, polls in effects[at]:
                if polls or decided or not polled.isdisjoint(sources):
                    polled.update(results)
                elif surely:
                    polled.difference_update(results)
            decided |= not polled.isdisjoint(block.choosers)
            for to in block.successors:
                if to not in loop:
                    if decided:
                        return True
                    continue
                again |= order[to] <= order[at] and not polled <= known[to]
                known[to] |= polled
                if decided:
                    joined = max(joined, order[to] or len(loop))
    return False


@lru_cache(maxsize=1 << 14)  # A template's kernels have most of their lines in common.
def _effects(line: bytes, fenced: bool, polling: frozenset[bytes]) -> list[_Effect]:
    effects = []
    skipping: list[bytes] = []  # What decides a jump over the statement: its guard and its label.
    for statement in line.split(b";"):
        guard, opcode, operands = ptx.instruction(statement)
        results, names = ptx.results(statement), _WORD.findall(guard + b" " + operands)
        skipping = names if opcode == b"bra" else [] if b":" in statement else skipping
        sources = skipping + names[: bool(guard)] + names[bool(guard) + len(results) :]
        if opcode.startswith(b"st."):
            stored_in = _WORD.findall(operands)[:1] if b".param" in opcode else [_MEMORY]
            effects.append(_Effect(stored_in, sources, False, False))
        elif opcode.startswith(b"call"):
            polls = not polling.isdisjoint(names)
            effects.append(_Effect([*results, _MEMORY], [*sources, _MEMORY], False, polls))
        elif results:
            loads = opcode.startswith(b"ld.") and not _UNCHANGING.search(opcode)
            polls = bool(_POLL.match(opcode)) or (fenced and loads and b".local" not in opcode)
            surely = not (guard or skipping)
            effects.append(_Effect(results, sources + [_MEMORY] * loads, surely, polls))
    return effects
