"""Every rule, against what NVIDIA's ptxas means by the instruction.

PTX is assembled, the cubin is lifted and lowered, and both texts run on the simulated card.
"""

import functools
import re

import pytest

from tests.kernels.lifting import round_trip
from tests.kernels.lifting.cases import CASES, DECLARATIONS, _in_a_loop
from tests.kernels.lifting.later_cases import LATER, MATRICES, SINCE_CUDA_12, STAGED
from tests.kernels.lifting.programs import program
from wheelpatch.formats.cubin import kernel_code
from wheelpatch.kernels.lifting import liveness, pairs, translation
from wheelpatch.kernels.lifting.families import RULES
from wheelpatch.kernels.lifting.module import lift

pytestmark = pytest.mark.corpus
ci = pytest.mark.ci

# The simulated card lacks this function of the driver, so both texts get one that stores its value.
CONDITIONAL = b""".func cudaGraphSetConditional(.param .b64 v0, .param .b32 v1)
{.reg .b64 q; .reg .b32 r; ld.param.b64 q,[v0]; ld.param.b32 r,[v1]; st.b32 [q],r; ret;}"""


NEWER = (*LATER, *MATRICES, *SINCE_CUDA_12)


@functools.cache
def built(cases, sm=75, release="12.9"):
    chosen = {f"k{n}": case for n, case in enumerate(cases) if case.since <= sm}
    if release == "11.8":
        chosen = {
            name: case for name, case in chosen.items() if not round_trip.is_recent(case.code)
        }
    kernels = (round_trip.kernel(name, case) for name, case in chosen.items())
    text = round_trip.module(DECLARATIONS + "".join(kernels), sm)
    text = with_conditional(text) if release == "11.8" else text  # It came with CUDA 12.
    return chosen, text, round_trip.assembled(text, sm, release)


def with_conditional(text):
    return re.sub(rb"\.extern \.func cudaGraphSetConditional[^;]*;", CONDITIONAL, text)


def load(text, sm):
    return round_trip.load(with_conditional(text), sm)


@functools.cache
def expected(cases):
    """The outputs of the PTX as it was written."""
    chosen, text, _ = built(cases, max(75, *(case.since for case in cases)))
    original, words = load(text, 120), round_trip.inputs()
    return {name: round_trip.run(original, name, words) for name in chosen}


def assert_equal(cases, text, card, sm=75, release="12.9", but=()):
    lifted, words = load(text, card), round_trip.inputs()
    wrong = {}
    for name, case in built(cases, sm, release)[0].items():
        found = round_trip.run(lifted, name, words)
        lines = round_trip.differences(expected(cases)[name], found, words, case.ulps)
        if lines and not case.code.startswith(but):
            wrong[f"{name}: {case.code[:200]}"] = lines
    assert not wrong


@pytest.fixture
def unpaired(monkeypatch):
    monkeypatch.setattr(pairs, "join", lambda steps: None)


@pytest.mark.parametrize(
    ("sm", "release", "card"),
    [
        pytest.param(75, "12.9", 52, marks=ci),
        pytest.param(70, "12.9", 75, marks=ci),
        (75, "12.9", 70),
        (75, "11.8", 61),
        (70, "11.8", 52),
        pytest.param(86, "12.9", 120, marks=ci),
        (80, "11.8", 61),
        (80, "12.9", 75),
        (86, "11.8", 75),
        (89, "12.9", 61),
    ],
)
def test_lifted_code_gives_what_its_source_does(sm, release, card):
    cubin = built(tuple(CASES), sm, release)[2]
    assert_equal(tuple(CASES), round_trip.lifted(cubin, card), card, sm)


@pytest.mark.parametrize(
    ("sm", "release", "card"),
    [
        pytest.param(89, "12.9", 120, marks=ci),
        pytest.param(80, "12.9", 61, marks=ci),
        (86, "11.8", 75),
        (89, "12.9", 75),
        (89, "11.8", 61),
        (80, "11.8", 120),
        (75, "12.9", 52),
        (75, "11.8", 120),
    ],
)
def test_later_instructions_give_what_their_source_does(sm, release, card):
    cubin = built(NEWER, sm, release)[2]
    assert_equal(NEWER, round_trip.lifted(cubin, card), card, sm, release)


@pytest.mark.parametrize("card", [61, 120])
def test_machine_code_for_8_x_can_come_from_older_ptx(card):
    """The lifted text keeps that `.target`, though it has instructions of 8.0."""
    cubin = round_trip.assembled(built(tuple(CASES), 70)[1], 86)
    assert b"cvt.rn.f16x2" in lift(cubin, card).text
    assert_equal(tuple(CASES), round_trip.lifted(cubin, card), card, 70)


@ci
@pytest.mark.parametrize("lost", ["wait_group 2", "wait_group 1", "wait_group 0", "commit_group"])
def test_a_dropped_wait_for_a_copy_is_caught(lost):
    text = round_trip.lifted(built((STAGED,), 86)[2], 120)
    assert_equal((STAGED,), text, 120, 86)
    statement = f"cp.async.{lost};".encode()
    assert statement in text
    with pytest.raises(AssertionError, match="gives"):
        assert_equal((STAGED,), text.replace(statement, b"", 1), 120, 86)


def with_waits_elsewhere(cubin):
    """The same program with a NOP for each wait, which the scheduler holds back for the copies."""
    code = kernel_code(cubin)["k0"]
    words = [code[at : at + 16] for at in range(0, len(code), 16)]
    held = (0x7918 | 0x1FC0 << 104).to_bytes(16, "little")
    changed = b"".join(held if word[:2] == b"\x1a\x79" else word for word in words)
    assert changed != code
    return cubin.replace(code, changed)


@ci
def test_copies_whose_waits_cannot_be_told_are_awaited_at_once():
    text = round_trip.lifted(with_waits_elsewhere(built((STAGED,), 86)[2]), 120)
    assert_equal((STAGED,), text, 120, 86)


@ci
def test_the_halves_of_a_pair_are_right_alone(unpaired):
    """A sine alone rounds its angle twice. The case with a bound on that has small angles."""
    text = round_trip.lifted(built(tuple(CASES))[2], 61)
    assert_equal(tuple(CASES), text, 61, but=("sin", "cos"))


def test_ptxas_reads_lifted_code_as_the_simulated_card_does():
    """Lifted code steps outside its arrays and parameters, which an optimiser might resent."""
    again = round_trip.assembled(round_trip.lifted(built(tuple(CASES))[2], 75))
    assert_equal(tuple(CASES), round_trip.lifted(again, 61), 61)


@pytest.mark.parametrize("sm", [80, 86, 89])
def test_ptxas_reads_lifted_later_instructions_as_the_simulated_card_does(sm):
    again = round_trip.assembled(round_trip.lifted(built(NEWER, sm)[2], sm), sm)
    assert_equal(NEWER, round_trip.lifted(again, 120), 120, sm)


@ci
def test_each_rule_has_a_case(monkeypatch, request):
    """A rule that writes code counts only if that code survives into the text."""
    cubin, used, needed = built(tuple(CASES))[2], set(), liveness.needed

    def recording(block):
        used.update(step.rule for step in needed(block).steps)
        return needed(block)

    monkeypatch.setattr(liveness, "needed", recording)
    round_trip.lifted(cubin, 52)
    round_trip.lifted(built(tuple(CASES), 75, "11.8")[2], 52)
    for later in (built(NEWER, 80), built(NEWER, 89)):
        round_trip.lifted(later[2], 120)
    round_trip.lifted(with_waits_elsewhere(built((STAGED,), 86)[2]), 120)
    request.getfixturevalue("unpaired")
    round_trip.lifted(cubin, 61)
    [steps] = translation.steps([b"".join(kernel_code(cubin).values())], 75)
    used.update(step.rule for step in steps if not step.text)
    assert not [rule.form for rule in RULES if rule not in used]


@pytest.mark.parametrize(
    "seeds", [pytest.param(range(16), marks=ci), range(16, 120)], ids=["few", "many"]
)
def test_random_programs_give_what_their_sources_do(seeds):
    cases = tuple(map(program, seeds))
    assert_equal(cases, round_trip.lifted(built(cases)[2], 61), 61)


@ci
@pytest.mark.parametrize("first", [0, 8, 24])
def test_votes_on_seven_bits_assemble_for_12_0(first):
    """As in CUB's radix sort, ptxas cannot tell that the warps which get here are whole."""
    tests = "".join(f"and.b32 r0,a,{1 << first + n}; setp.ne.u32 p{n},r0,0;" for n in range(7))
    votes = "".join(f"vote.sync.ballot.b32 r0,p{n},-1; mad.lo.u32 x,x,33,r0;" for n in range(7))
    code = f"setp.gt.u32 p7,tid,31; @p7 bra done; {tests} {votes} @p0 add.u32 x,x,b;\ndone:"
    cases = (round_trip.Case(code),)
    text = round_trip.lifted(built(cases, 86)[2], 120)
    assert round_trip.assembled(text, 120)
    assert_equal(cases, text, 120, 86)


@ci
def test_a_loop_is_entered_through_copies_of_what_it_carries():
    """test_real_kernels.py shows what ptxas does without them."""
    cases = (round_trip.Case(_in_a_loop("mad.lo.u32 x,x,33,a;")),)
    text = round_trip.lifted(built(cases, 86)[2], 120)
    [(copies, head), *_] = re.findall(rb"((?:mov\.\w+ \w+,\w+;)+)\n(L\d+_):", text)
    assert copies.count(b";") == len(re.findall(rb" (\w+),\1;", copies)) >= 2
    assert re.search(rb"%b:.*bra %b;" % (head, head), text, re.DOTALL)
    assert_equal(cases, text, 120, 86)
