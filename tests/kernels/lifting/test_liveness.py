"""What liveness leaves of a block must do what all its steps did, on the simulated card."""

import random

import pytest

from tests.kernels.lifting import round_trip
from tests.kernels.lifting.round_trip import Case
from wheelpatch.kernels.lifting import liveness
from wheelpatch.kernels.lifting.flow import Block, Routine
from wheelpatch.kernels.lifting.operands import BITS
from wheelpatch.kernels.lifting.runs import Run
from wheelpatch.kernels.lifting.translation import step

STARTS = {f"R{n}": f"mad.lo.u32 R{n},{'abc'[n % 3]},{2 * n + 1},tid;" for n in range(6)}
STARTS |= {f"P{n}": f"and.b32 t0,b,{2 << n}; setp.ne.u32 P{n},t0,0;" for n in range(3)}


def random_steps(seed):
    """Few guards and few registers, so that they often meet. R6 and R7 hold an address."""
    choice, guard = random.Random(seed).choice, ""
    for _ in range(24):
        guard = choice([guard, guard, guard, "", "P0", "!P0", "P1", "!P1"])
        d, a, b = (f"R{choice(range(6))}" for _ in range(3))
        p, place = f"P{choice(range(3))}", f"[R6+{4 * choice(range(4)):#x}]"
        instructions = [
            ("IMAD", d, a, "0x5", b),
            ("IMAD", d, a, "0x7", "RZ"),
            ("IADD3", d, p, a, b, "RZ"),
            ("ISETP.LT.AND", p, "PT", a, b, "PT"),
            ("SEL", d, a, b, p),
            ("I2F.F64", choice(["R0", "R2", "R4"]), a),
            ("LDG.E", d, place),
            ("STG.E", place, a),
        ]
        yield step(guard, *choice(instructions))
    yield step("", "STG.E", "[R6]", f"R{choice(range(6))}")


def block_of(steps):
    block = Block(steps, 1)
    block.run = Run(steps)
    return block


def kernel(name, steps, given):
    """The registers that are not given start with the simulated card's poison."""
    code = "{.reg .b32 R<8>,t<8>,x<8>; .reg .b64 X<8>; .reg .pred P<3>; mov.b64 {R6,R7},mine;"
    code += "".join(STARTS[each] for each in given) + "".join(each.text for each in steps)
    return round_trip.kernel(name, Case(code + "}"))


@pytest.mark.corpus
@pytest.mark.ci
def test_random_blocks_store_the_same_from_the_registers_that_are_live():
    kernels, unguarded = [], 0
    for seed in range(300):
        block = block_of(list(random_steps(seed)))
        routine = Routine(0, {0: block})
        liveness.analyse([routine])
        kept = liveness.needed(block).steps
        live = [name for name in STARTS if BITS[name] & routine.arguments]
        kernels += [kernel(f"all{seed}", block.steps, STARTS), kernel(f"few{seed}", kept, live)]
        unguarded += sum(not each.guard and each not in block.steps for each in kept)
    assert unguarded > 100
    loaded = round_trip.load(round_trip.module("".join(kernels)), 120)
    words = round_trip.inputs()
    for seed in range(300):
        whole, left = (round_trip.run(loaded, f"{kind}{seed}", words) for kind in ("all", "few"))
        assert (whole == left).all(), seed


@pytest.mark.parametrize(
    ("instruction", "keeps_guard"),
    [
        ("IMAD UR0 R1 R2 R3", False),
        ("LDC UR0 c[0x3][R1+0x4]", True),
        ("LDC UR0 c[0x2][R1+0x4]", True),
        ("R2UR UR0 R1", True),
        ("MOVM.16.MT88 UR0 R1", True),
    ],
)
def test_what_can_fault_or_involves_other_lanes_keeps_its_guard(instruction, keeps_guard):
    block = block_of([step("P0", *instruction.split()), step("P0", "STG.E", "[R6]", "UR0")])
    first, _ = liveness.needed(block).steps
    assert "UR0" in first.text and ("@!P0" in first.text) == keeps_guard
