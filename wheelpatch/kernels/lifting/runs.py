"""What a run of steps without a branch reads and writes, and which of them are needed.

A template's kernels have most of their blocks in common, so equal blocks share one `Run`.

A write under a guard leaves the old value in the other lanes. Often nothing reads that, since the
readers have the same guard. ptxas cannot tell from our branches, and would keep a register for it.
"""

from functools import lru_cache
from typing import NamedTuple

from wheelpatch.kernels.lifting import pairs, translation
from wheelpatch.kernels.lifting.operands import ALWAYS, BITS, EVERY
from wheelpatch.kernels.lifting.rules import Role
from wheelpatch.kernels.lifting.translation import Step

_REMEMBERED = 1 << 13
_BIT = {sign + name: bit for name, bit in BITS.items() if "P" in name for sign in ("", "!")}
_UNFINISHED = frozenset((Role.WARP, Role.LINKED))


class Needed(NamedTuple):
    """The steps that are left of a run. The last one's text is apart, since it may be a branch."""

    steps: list[Step]
    text: str
    last: str
    registers: int
    constants: tuple[str, ...]


class Run:
    """`reads` are the registers that are live at its start if none is at its end."""

    __slots__ = ("_needed", "_touches", "keeps", "reads", "steps", "writes")

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self._needed: dict[int, Needed] = {}
        self.reads, self.keeps, self.writes, self._touches = summary(steps, 0)

    def needed(self, live: int) -> Needed:
        """It leaves out the steps, and the carries, that nothing reads if these are live after."""
        live &= self._touches
        if not (found := self._needed.get(live)):
            found = self._needed[live] = _needed(self.steps, live | ALWAYS)
        return found


@lru_cache(maxsize=_REMEMBERED)
def run_of(steps: tuple[Step, ...]) -> Run | None:
    """The steps with their pairs joined; None while one still lacks its mask or its symbol."""
    roles, joined = {step.role for step in steps}, list(steps)
    if not roles.isdisjoint(_UNFINISHED):
        return None
    if Role.SECOND in roles:
        pairs.join(joined)
    return Run(joined)


def summary(steps: list[Step], live: int) -> tuple[int, int, int, int]:
    """What is live before the steps if `live` is after, and what they keep, write and touch."""
    replaced = writes = touches = watched = 0
    guarded = None
    for step in reversed(steps):
        if step.guard or (watched and step.touches & watched):
            guarded = guarded or _Guarded()
            live, watched = guarded.before(step, live)[0], guarded.watched
        else:
            live = live & step.keeps | step.reads
        if step.instruction.guard:
            writes |= step.writes
        else:
            replaced |= step.writes
        touches |= step.touches
    return live, EVERY ^ replaced, writes | replaced, touches


def _needed(steps: list[Step], live: int) -> Needed:
    kept, guarded = [], None
    registers = watched = 0
    constants: list[str] = []
    for step in reversed(steps):
        if step.needed & live:
            if step.flags and not step.flags & live:
                step = translation.without(step, step.flags)
            if step.guard or (watched and step.touches & watched):
                guarded = guarded or _Guarded()
                live, stale = guarded.before(step, live)
                watched = guarded.watched
                if stale:
                    step = translation.forgetting(step, stale)
            else:
                live = live & step.keeps | step.reads
            kept.append(step)
            registers |= step.touches
            constants += step.constants
    kept.reverse()
    texts = [step.text for step in kept]
    last = texts.pop() if texts else ""
    return Needed(kept, "".join(texts), last, registers, tuple(constants))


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
