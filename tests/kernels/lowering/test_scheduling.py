"""Code that counts on independent thread scheduling traps; code that only resembles it runs."""

import numpy as np
import pytest

from tests.helpers import corpus, nvidia
from tests.kernels.lowering.texts import kernel, module, outputs
from tests.simcard.card import Card, CudaError
from wheelpatch.kernels.lowering import lower, waiting

BOTH_SIDES = """
ld.param.u32 %r2, [bit]; and.b32 %r2, %r0, %r2; setp.eq.u32 %p0, %r2, 0;
mov.u32 %r3, -1;
@%p0 bra other;
shfl.sync.bfly.b32 %r1, %r0, 1, 31, {mask};
bra.uni done;
other:
shfl.sync.bfly.b32 %r1, %r0, 1, 31, {mask};
done:
st.global.u32 [%rd0], %r1;"""

LOCK = """
ld.param.u64 %rd1, [lock];
ld.param.u32 %r2, [takers]; setp.ge.u32 %p0, %r0, %r2;
@%p0 bra done;
wait:
mov.u32 %r3, 1;
atom.cas.b32 %r1, [%rd1], 0, %r3;
setp.ne.u32 %p1, %r1, 0;
@%p1 bra wait;
st.global.u32 [%rd0], 7;
atom.exch.b32 %r1, [%rd1], 0;
done:"""


def lowered(body, parameters, source=70, sm=52):
    return lower(module(kernel(body, parameters=parameters), sm=source), sm).text


@pytest.mark.parametrize("mask", ["-1", "0xffffffff", "%r3"])
@pytest.mark.parametrize("sm", [21, 52])
def test_a_warp_that_splits_between_two_shuffles_traps(mask, sm):
    text = lowered(BOTH_SIDES.format(mask=mask), ", .param .u32 bit", sm=sm)
    assert outputs(text, sm, np.uint32(32), threads=64) == [i ^ 1 for i in range(64)]
    with pytest.raises(CudaError, match="trap"):
        outputs(text, sm, np.uint32(1))


def test_a_warp_that_splits_between_two_barriers_traps():
    meeting = "shfl.sync.bfly.b32 %r1, %r0, 1, 31, {mask};"
    body = BOTH_SIDES.replace(meeting, "mov.u32 %r1, 3; barrier.sync 0;")
    text = lowered(body, ", .param .u32 bit")
    assert outputs(text, 52, np.uint32(32), threads=64) == [3] * 64
    with pytest.raises(CudaError, match="trap"):
        outputs(text, 52, np.uint32(1))


def test_sides_that_meet_only_their_own_lanes_are_left_alone():
    own_half = "mov.u32 %r3, -1; selp.b32 %r3, 0xffff, 0xffff0000, %p0;"
    body = BOTH_SIDES.format(mask="%r3").replace("mov.u32 %r3, -1;", own_half)
    text = lowered(body, ", .param .u32 bit")
    assert outputs(text, 52, np.uint32(16)) == [i ^ 1 for i in range(32)]


def test_a_branch_that_rejoins_before_the_next_shuffle_is_left_alone():
    shuffle = "shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1;"
    body = f"""mov.u32 %r1, %r0; {shuffle} setp.lt.u32 %p0, %r0, 5;\n@%p0 bra done;
        add.u32 %r1, %r1, 100;\ndone:\n{shuffle} st.global.u32 [%rd0], %r1;"""
    assert outputs(lowered(body, ""), 52) == [i + 100 * (i ^ 1 >= 5) for i in range(32)]


def test_a_lock_that_is_never_freed_traps_and_a_free_one_is_taken(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 1000)
    text = lowered(LOCK, ", .param .u64 lock, .param .u32 takers")
    assert outputs(text, 52, np.zeros(1, np.uint32), np.uint32(1)) == [7] + [0] * 31
    with pytest.raises(CudaError, match="trap"):
        outputs(text, 52, np.ones(1, np.uint32), np.uint32(1))


def test_a_lock_that_two_lanes_want_traps_and_does_not_hang(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 1000)
    text = lowered(LOCK, ", .param .u64 lock, .param .u32 takers")
    with pytest.raises(CudaError, match="trap"):
        outputs(text, 52, np.zeros(1, np.uint32), np.uint32(2))


def test_a_lock_whose_result_overwrites_its_operand_has_the_limit_too(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 1000)
    swap = "mov.b32 %r1, 0; mov.b64 %rd2, %rd1; atom.cas.b32 %r1, [%rd2], %r1, %r3;"
    body = LOCK.replace("atom.cas.b32 %r1, [%rd1], 0, %r3;", swap)
    text = lowered(body, ", .param .u64 lock, .param .u32 takers")
    with pytest.raises(CudaError, match="trap"):
        outputs(text, 52, np.zeros(1, np.uint32), np.uint32(2))


def test_a_lock_free_loop_counts_each_visit_anew(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 40)
    body = """ld.param.u64 %rd1, [cell]; mov.u32 %r4, 0;\nvisit: mov.u32 %r1, 0;\nagain:
        mov.u32 %r2, %r1; add.u32 %r3, %r2, 1; atom.cas.b32 %r1, [%rd1], %r2, %r3;
        setp.ne.u32 %p0, %r1, %r2; @%p0 bra again;
        add.u32 %r4, %r4, 1; setp.lt.u32 %p0, %r4, 100; @%p0 bra visit;"""
    cell = np.zeros(1, np.uint32)
    outputs(lowered(body, ", .param .u64 cell"), 52, cell, threads=31)
    assert cell[0] == 3100


FUNCTIONS = """
.func (.reg .b32 d) swap(.reg .b32 a) {shfl.sync.bfly.b32 d, a, 1, 31, -1; ret;}
.func (.reg .b32 d) outer(.reg .b32 a) {call (d), swap, (a); ret;}
.func (.reg .b32 d) low_only(.reg .b32 a)
{.reg .pred p; setp.ge.u32 p, a, 16; @p ret; shfl.sync.bfly.b32 d, a, 1, 31, -1; ret;}
.func leave(.reg .b32 a) {.reg .pred p; setp.ge.u32 p, a, 16; @p exit; ret;}
.func (.param .b32 d) peek(.param .b64 a)
{.reg .b64 q; .reg .b32 r; ld.param.u64 q, [a]; ld.volatile.u32 r, [q]; st.param.b32 [d], r; ret;}
"""
START = """mov.u32 %r1, %r0; and.b32 %r2, %r0, 1; setp.eq.u32 %p0, %r2, 0;
    setp.ge.u32 %p1, %r0, 16; ld.param.u64 %rd1, [cell];"""
SWAP = "shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1;"
STORE = "st.global.u32 [%rd0], %r1;"
# In each of these, lanes that a meeting names come to it apart.
APART = {
    "half a mask": f"""@%p1 ret; @%p0 bra b; {SWAP.replace("-1", "0xffff")} {STORE} ret;
        b: {SWAP.replace("-1", "0xffff")} {STORE}""",
    "a computed mask": f"""vote.sync.ballot.b32 %r3, !%p1, -1; @%p1 bra c; @%p0 bra b;
        {SWAP.replace("-1", "%r3")} bra c; b: {SWAP.replace("-1", "%r3")} c: {STORE}""",
    "predicates": f"@%p0 {SWAP} @!%p0 {SWAP} {STORE}",
    "calls": f"@%p0 bra b; call (%r1), swap, (%r1); bra c; b: call (%r1), outer, (%r1); c: {STORE}",
    "a call and beside it": f"@%p0 bra b; call (%r1), outer, (%r1); {STORE} ret; b: {SWAP} {STORE}",
    "an early return": f"call (%r1), low_only, (%r1); {SWAP} {STORE}",
    "rounds": f"""mov.u32 %r3, 0; a: setp.ne.u32 %p2, %r3, %r2; @%p2 bra b; {SWAP}
        b: add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 2; @%p2 bra a; {STORE}""",
    "one lane ahead": f"@%p0 bra b; {SWAP} b: {SWAP} {STORE}",
    "votes": f"""@%p0 bra b; vote.sync.ballot.b32 %r1, %p1, -1; {STORE} ret;
        b: vote.sync.ballot.b32 %r1, %p0, -1; {STORE}""",
}
# In each of these, the upper half of the warp never meets the lower, which swaps neighbours.
LEAVING = {
    "at once": f"@%p1 bra z; {SWAP} {STORE} z:",
    "after other work": f"@%p1 bra y; {SWAP} {STORE} bra z; y: st.global.u32 [%rd1], 0; z:",
    "out of a branch": f"""setp.lt.u32 %p2, %r0, 16; @%p2 bra b; @%p1 bra z; mov.u32 %r1, 9;
        b: {SWAP} {STORE} z:""",
    "in a call": f"call leave, (%r0); call (%r1), outer, (%r1); {STORE}",
    "after idle rounds": f"""mov.u32 %r3, 0; a: @%p1 bra b; {SWAP} {STORE}
        b: add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 3; @%p2 bra a;""",
    "round by round": f"""mov.u32 %r3, 32; a: setp.ge.u32 %p2, %r0, %r3; @%p2 bra z;
        {SWAP} sub.u32 %r3, %r3, 8; setp.ne.u32 %p2, %r3, 8; @%p2 bra a; {STORE} z:""",
}
_FREE = "done: st.volatile.u32 [%rd1], 1;"
_AGAIN = "setp.eq.u32 %p2, %r3, 0; @%p2 bra a;"
# In each of these, the odd lanes wait for a store of the even ones, which wait at the loop's end.
WAITING = {
    "volatile": f"a: ld.volatile.u32 %r3, [%rd1]; {_AGAIN}",
    "acquire": f"a: ld.acquire.gpu.u32 %r3, [%rd1]; {_AGAIN}",
    "fence": f"a: membar.gl; ld.u32 %r3, [%rd1]; {_AGAIN}",
    "atomic": f"a: atom.add.u32 %r3, [%rd1], 0; {_AGAIN}",
    "with a store": f"a: st.global.u32 [%rd0], 5; atom.or.b32 %r3, [%rd1], 0; {_AGAIN}",
    "a flag": f"""mov.u32 %r3, 0; a: ld.volatile.u32 %r4, [%rd1]; setp.eq.u32 %p3, %r4, 0;
        @%p3 bra b; mov.u32 %r3, 1; b: {_AGAIN}""",
    "backing off out of line": """bra a; c: nanosleep.u32 20; bra a;
        a: ld.volatile.u32 %r3, [%rd1]; setp.eq.u32 %p2, %r3, 0; @%p2 bra c;""",
    "a call": f"""a: {{.param .b64 i; .param .b32 o; st.param.b64 [i], %rd1; call (o), peek, (i);
        ld.param.b32 %r3, [o];}} {_AGAIN}""",
    # Lifted code has these jumps over single instructions.
    "a load that is jumped to": "a: mov.u32 %r3, 1;"
    f"{{@%p0 bra skip;ld.volatile.u32 %r3, [%rd1];skip:}} {_AGAIN}",
    "a write that is jumped over": "a: ld.volatile.u32 %r3, [%rd1];"
    f"{{@!%p0 bra skip;mov.u32 %r3, 1;skip:}} {_AGAIN}",
    "a jump on what was polled": "a: mov.u32 %r3, 0; ld.volatile.u32 %r4, [%rd1];"
    f"setp.eq.u32 %p3, %r4, 0; {{@%p3 bra skip;mov.u32 %r3, 1;skip:}} {_AGAIN}",
    "a barrier that is jumped over": "a: ld.volatile.u32 %r3, [%rd1];"
    f"{{@!%p0 bra skip;bar.sync 0;skip:}} {_AGAIN}",
    "a way out that is jumped over": "a: ld.volatile.u32 %r3, [%rd1]; setp.eq.u32 %p3, %r3, 0;"
    "{@%p3 bra skip;bra b;skip:} bra a; b:",
    "a loop to skip": "skip: ld.volatile.u32 %r3, [%rd1]; setp.eq.u32 %p2, %r3, 0; @%p2 bra skip;",
    "a repeated label": f"""{{mov.u32 %r3, 1; a: {_AGAIN}}}
        {{a: ld.volatile.u32 %r3, [%rd1]; {_AGAIN}}} {{a: {_AGAIN}}}""",
}


def program(body):
    return module(FUNCTIONS, kernel(START + body, parameters=", .param .u64 cell"), sm=70)


def run_on(card, text, threads=32):
    words = np.zeros(threads, np.uint32)
    loaded = card.load(text)
    for _ in range(2):  # What one launch has written off does not count in the next.
        loaded.launch("k", 1, threads, words, np.zeros(1, np.uint32))
    return words.tolist()


@pytest.fixture(params=[21, 61, pytest.param(None, marks=pytest.mark.gpu)], ids=str)
def card(request):
    if request.param is None:
        return Card.real() or pytest.skip("needs an NVIDIA card")
    return Card.simulated(request.param)


@pytest.mark.parametrize("name", APART)
@pytest.mark.parametrize("sm", [21, 61])
def test_lanes_that_meet_apart_trap(name, sm):
    with pytest.raises(CudaError, match="trap"):
        run_on(Card.simulated(sm), lower(program(APART[name]), sm).text)


@pytest.mark.parametrize("name", LEAVING)
@pytest.mark.parametrize("threads", [20, 64])
def test_lanes_that_leave_are_no_fault(card, name, threads):
    found = run_on(card, lower(program(LEAVING[name]), min(card.sm, 61)).text, threads)
    assert found == [i ^ 1 for i in range(16)] + [0] * (threads - 16)


@pytest.mark.parametrize("name", WAITING)
def test_a_loop_that_waits_for_its_own_warp_traps(name, monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 1000)
    text = program(f"@%p0 bra done; {WAITING[name]} {_FREE}")
    assert run_on(Card.simulated(70), lower(text, 70).text)
    with pytest.raises(CudaError, match="trap"):
        run_on(Card.simulated(61), lower(text, 61).text)


def test_a_whole_warp_may_wait_for_another_as_long_as_it_takes(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 10)
    body = f"setp.ge.u32 %p0, %r0, 32; @%p0 bra done; {WAITING['volatile']} {_FREE} {STORE}"
    assert run_on(Card.simulated(61), lower(program(body), 61).text, 64) == list(range(64))


def test_meetings_and_loops_that_are_plainly_safe_get_no_guard():
    body = f"""{SWAP} {SWAP} a: ld.volatile.u32 %r3, [%rd1]; add.u32 %r1, %r1, %r3;
        activemask.b32 %r3; shfl.sync.idx.b32 %r1, %r1, 0, 31, %r3;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 9; @%p2 bra a; {STORE}"""
    text = module(kernel(START + body, parameters=", .param .u64 cell"), sm=70)
    assert b"trap" not in lower(text, 61).text


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize("sm", [20, 30, 52])
def test_nvidia_compiles_the_guards(sm):
    bodies = [*APART.values(), *LEAVING.values(), *WAITING.values()]
    kernels = (kernel(START + b, f"k{n}", ", .param .u64 cell") for n, b in enumerate(bodies))
    text = lower(module(FUNCTIONS, *kernels, sm=70), sm).text
    assert not nvidia.compile_error(text, sm)
    assert not nvidia.compile_error(text, 120, corpus.ptxas(120))


@pytest.mark.parametrize(("source", "sm"), [(61, 52), (90, 70)])
def test_code_that_keeps_its_kind_of_scheduling_gets_no_guard(source, sm):
    assert b"trap" not in lowered(
        BOTH_SIDES.format(mask=-1) + LOCK.replace("done", "end"), "", source, sm
    )
