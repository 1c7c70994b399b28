"""Guards for code that may count on Volta's independent thread scheduling.

From 7.0 on, the lanes of a warp wait for each other at a *meeting*: a shuffle, a vote, a barrier or
their like. An older card waits for nobody, and serves the lanes that happen to be together. That is
right only if each lane that is missing never comes to a meeting again, which is known only later.

So a meeting that finds lanes missing writes them off, in a record that each warp has in global
memory, and goes ahead. A lane that has been written off and then comes to a meeting traps. Lanes
that leave are thus no fault, however and whenever they do it. A register remembers who has been
written off, so that memory is touched only when that changes.

`waiting.py` guards the loops in which a lane may wait for another.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from wheelpatch.formats import ptx
from wheelpatch.kernels.lowering import waiting

INDEPENDENT_FROM = 70

# An aligned barrier is one that the whole warp reaches together on any card.
_MEETING = re.compile(
    rb"(?:shfl|vote|match|redux|elect|bar\.warp)\b[\w.]*\.sync\b"
    rb"|barrier\.(?![\w.]*aligned)(?!cluster)"
)
_CALL = re.compile(rb"call(?<![\w$%.]call)(?:\.uni)?\s*(?:\([^()]*\)\s*,)?\s*([\w$%]+)")
# All up to the last place where lanes may part or join.
_TO_PARTING = re.compile(rb".*(?:\b(?:bra|brx|call|ret)\b|(?<!:):(?!:))", re.DOTALL)
_CONSTANT = re.compile(rb"\bmov\.[bsu]32\s+[\w%$]+,\s*(-?\d\w*)\s*\Z")

# A record has eight bytes: whose it is, and the lanes that are written off. There is one for each
# place that a warp can have on the card, which has at most 64 on each of 64 multiprocessors.
_FIND_RECORD = b""".reg .b32 $$i,$$j;.reg .b64 $$at;mov.u32 $$i,%smid;mov.u32 $$j,%warpid;
mad.lo.u32 $$i,$$i,64,$$j;and.b32 $$i,$$i,4095;mov.u64 $$at,$$records;
mad.wide.u32 $$at,$$i,8,$$at;"""
_CLEAR = b"{%bst.volatile.global.u32 [$$at],0;}" % _FIND_RECORD
# Pre-emption can move a warp to another's place, so a record counts only if it bears the warp's own
# number. That is a hash of its block and the warp's index in it, and is never zero.
_OWNER = b"""mov.u32 $$i,%tid.z;mov.u32 $$j,%ntid.y;mov.u32 $$k,%tid.y;mad.lo.u32 $$i,$$i,$$j,$$k;
mov.u32 $$j,%ntid.x;mov.u32 $$k,%tid.x;mad.lo.u32 $$i,$$i,$$j,$$k;shr.u32 $$i,$$i,5;""" + b"".join(
    b"mov.u32 $$j,%%%b;mad.lo.u32 $$i,$$i,2654435761,$$j;" % name
    for name in (b"ctaid.z", b"ctaid.y", b"ctaid.x")
)
_WRITE_OFF = b""".global .align 8 .b8 $$records[32768];
.func (.reg .b32 $$left) $$write_off(.reg .b32 $$named,.reg .b32 $$here)
{%b.reg .b32 $$k,$$off;.reg .pred $$p;%bmad.lo.u32 $$i,$$i,2,1;
ld.volatile.global.v2.u32 {$$j,$$off},[$$at];setp.ne.u32 $$p,$$i,$$j;@$$p mov.u32 $$off,0;
@$$p st.volatile.global.v2.u32 [$$at],{$$i,$$off};
and.b32 $$j,$$named,$$here;and.b32 $$k,$$j,$$off;setp.ne.u32 $$p,$$k,0;@$$p trap;
xor.b32 $$j,$$j,$$named;red.global.or.b32 [$$at+4],$$j;or.b32 $$j,$$j,$$off;not.b32 $$left,$$j;
ret;}""" % (_FIND_RECORD, _OWNER)
# `expected` has the lanes that are not written off. Those that the mask names should be just the
# ones that are here. The blanks are for the lanes that take part, the mask and the comparison.
_GUARD = b"""{.reg .b32 $$named,$$here,$$odd;.reg .pred $$p,$$q;%b;vote.ballot.b32 $$here,$$q;
mov.b32 $$named,%b;xor.b32 $$odd,$$here,$$expected;and.b32 $$odd,$$odd,$$named;
setp.%b.and.u32 $$p,$$odd,0,$$q;@$$p call ($$expected),$$write_off,($$named,$$here);}"""


class Guards:
    """Adds the guards to the functions of one module, whose text is `text`."""

    def __init__(self, text: bytes, functions: Sequence[ptx.Function]) -> None:
        self._text = text
        self._callees = {each.name: each.body for each in functions if not each.kernel}
        self._writes_off = False

    @property
    def declarations(self) -> list[bytes]:
        """What the guards that have been added so far need at the start of the module."""
        return [self._named(_WRITE_OFF)] if self._writes_off else []

    def added_to(self, function: ptx.Function, opcodes: set[bytes]) -> bytes:
        """The body of a function with these distinct opcodes, with its guards."""
        body = function.body
        meetings = sorted(at for op in opcodes if _MEETING.match(op) for at in ptx.uses(body, op))
        calls = list(_CALL.finditer(body)) if opcodes & {b"call", b"call.uni"} else []
        shares_record = any(self._may_be(call[1], self._meeting) for call in calls)
        additions = list(self._meeting_guards(body, meetings, function.kernel, shares_record))
        polling = frozenset(call[1] for call in calls if self._may_be(call[1], self._polling))
        if polling or waiting.may_poll(b" ".join(opcodes)):
            additions += waiting.limits(body, polling)
        if not additions:
            return body
        pieces, done = [], 0
        for at, text in sorted(additions, key=lambda addition: addition[0]):
            pieces += [body[done:at], self._named(text)]
            done = at
        return b"".join([*pieces, body[done:]])

    def _meeting_guards(
        self, body: bytes, meetings: list[int], is_kernel: bool, shares_record: bool
    ) -> Iterator[tuple[int, bytes]]:
        # Where other functions have meetings too, only the record is up to date. So the guard gets
        # a comparison that is always true.
        test = b"ne" if is_kernel and not shares_record else b"ge"
        doubtful = list(_doubtful(body, meetings, is_kernel))
        if doubtful:
            yield 1, b".reg .b32 $$expected;mov.b32 $$expected,-1;"
        if is_kernel and (doubtful or shares_record):
            yield 1, _CLEAR
            self._writes_off = True
        for at, guard, mask in doubtful:
            taking_part = b"%b.pred $$q,%b" % (
                b"not" if guard.startswith(b"!") else b"mov",
                guard.lstrip(b"!") or b"1",
            )
            yield at, _GUARD % (taking_part, mask, test)
            self._writes_off = True

    @cached_property
    def _prefix(self) -> bytes:
        return ptx.unused_prefix(self._text) + b"g"

    def _named(self, text: bytes) -> bytes:
        return text.replace(b"$$", self._prefix)

    @cached_property
    def _meeting(self) -> set[bytes]:
        return self._with_callers({n for n, body in self._callees.items() if _MEETING.search(body)})

    @cached_property
    def _polling(self) -> set[bytes]:
        return self._with_callers({n for n, b in self._callees.items() if waiting.may_poll(b)})

    def _with_callers(self, names: set[bytes]) -> set[bytes]:
        called = {name: _CALL.findall(body) for name, body in self._callees.items() if names}
        while more := {
            name
            for name in called.keys() - names
            if any(self._may_be(callee, names) for callee in called[name])
        }:
            names |= more
        return names

    def _may_be(self, callee: bytes, names: set[bytes]) -> bool:
        """A callee that is no function's name is a pointer, which may lead to any."""
        return callee in names if callee in self._callees else bool(names)


def _doubtful(
    body: bytes, meetings: list[int], is_kernel: bool
) -> Iterator[tuple[int, bytes, bytes]]:
    """The place, the predicate and the mask of each meeting whose lanes may not be together.

    They are together until a kernel's first branch. After that, a mask is settled from its guard,
    or from the `activemask` that gave it, until it changes or lanes may part.
    """
    settled: set[bytes] = set()
    numbers: dict[bytes, bytes] = {}  # What some registers are known to hold.
    together, done = is_kernel, 0
    for at in meetings:
        start, guard = ptx.guard_at(body, at)
        if parting := _TO_PARTING.match(body, done, start):
            settled, numbers, together, done = set(), {}, False, parting.end()
        for statement in body[done:start].split(b";"):
            for name in ptx.results(statement):
                settled.discard(name)
                numbers.pop(name, None)
                if found := _CONSTANT.search(statement):
                    numbers |= {} if b"@" in statement else {name: found[1]}
                elif b"activemask" in statement and b"@" not in statement:
                    settled.add(name)
        operands = body[at : body.find(b";", at)].replace(b",", b" ").split()
        mask = b"-1" if operands[0].startswith(b"barrier") else operands[-1]
        value = ptx.integer(numbers.get(mask, mask))
        mask = mask if value is None else b"%d" % (value & 0xFFFFFFFF)
        if guard or not (together or mask in settled):
            yield start, guard, mask
            settled, together = (set() if guard else settled | {mask}), False
        done = start
