"""The lifter accepts only forms that a round trip has proven, and all of those assemble."""

import itertools
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.helpers import corpus, lowering_check
from tests.kernels.lifting import census, proof, round_trip
from wheelpatch.formats import forms
from wheelpatch.kernels.lifting import module, proven, screening, translation
from wheelpatch.kernels.lifting.decoding import Instruction
from wheelpatch.kernels.lifting.families import RULES
from wheelpatch.kernels.lifting.rules import ANY, Role
from wheelpatch.kernels.lowering import lower

IN_CI = ("torch-2.16", "vision-0.29.2", "awq-0.0.9", "bnb-0.50")


def parsed(text):
    opcode, *operands = text.replace(",", "").split()
    return Instruction("", opcode, tuple(operands))


@pytest.mark.parametrize(
    ("tried", "untried"),
    [
        ("HADD2 R0, R1.H0_H0, R2", "HADD2 R0, R1.H0_H1, R2"),
        ("I2F.S8 R0, R1.B1", "I2F.S8 R0, R1.H1_H1"),
        ("POPC R0, R1", "POPC R0, -R1"),
        ("MUFU.SIN R0, R1", "MUFU.SIN R0, c[0x0][0x160]"),
        ("LDG.E.STRONG.GPU R0, [R2]", "LDG.E.MMIO.GPU R0, [R2]"),
        ("BAR.SYNC 0x0", "BAR.SCAN 0x0"),
    ],
)
def test_a_form_that_a_rule_would_take_is_refused_without_a_round_trip(tried, untried):
    assert translation.checked(parsed(tried)).role != Role.UNKNOWN
    assert translation.forms_used(parsed(untried))
    assert translation.checked(parsed(untried)).role == Role.UNKNOWN


@pytest.mark.corpus
@pytest.mark.ci
def test_a_kernel_with_an_unproven_form_traps_and_its_neighbour_does_not(monkeypatch):
    codes = {"plain": "add.rn.f32 f,a,b;", "rounded": "add.rm.f32 f,a,b;"}
    text = "".join(round_trip.kernel(name, round_trip.Case(code)) for name, code in codes.items())
    allowed = proven.allowed
    monkeypatch.setattr(proven, "allowed", lambda *place: allowed(*place) - {"RM"})
    monkeypatch.setattr(translation, "_candidates", translation._candidates.__wrapped__)
    monkeypatch.setattr(translation, "_known", {})
    [refused] = module.lift(round_trip.assembled(round_trip.module(text)), 61).trapped
    assert (refused.name, refused.cause) == ("rounded", "unknown-instruction")
    assert refused.detail.startswith("FADD.RM ")


@pytest.mark.corpus
@pytest.mark.ci
def test_each_accepted_form_has_a_round_trip_that_depends_on_it():
    found = proof.proof()
    assert not {each.case.code: difference for each, difference in found.wrong.items()}
    accepted = {(*place, form) for place, listed in proven.table().items() for form in listed}
    assert not accepted - found.witnesses.keys()


# An example of each form, in which `{0}` is a register's number.
TOKENS = {
    **{file: file + "{0}" for file in ("R", "UR")},
    **{file: file + "1" for file in ("P", "UP")},
    "n": "0x1",
    "c": "c[0x0][0x168]",
    "c[R]": "c[0x0][R{0}+0x168]",
    "c[UR]": "c[0x0][UR{0}]",
    "[]": "[0x10]",
    "[R]": "[R{0}]",
    "[UR]": "[UR{0}]",
    "[R+UR]": "[R{0}+UR4]",
    "[R.64]": "[R{0}.64]",
    "[R+RZ]": "[R{0}+RZ]",
    **{f"[R.{width}+UR]": f"[R{{0}}.{width}+UR4]" for width in ("64", "U32")},
}
MARKS = {"-": "-{}", "~": "~{}", "!": "!{}", "|": "|{}|"}


def tokens(listed, number):
    """Each operand that some forms allow, with each selector and each choice of marks."""
    bare = sorted(form for form in listed if form[0] not in ".+" and form not in MARKS)
    found = [TOKENS.get(form, form).format(number) for form in bare]
    selectors = sorted(form for form in listed if form[0] == ".")
    for token in [each for each in found if each[0] not in "0!"]:
        if token[0] == "[":
            inner = token[1:-1]
            found += [f"[{inner}+0x10]", *(f"[{inner}{each}]" for each in selectors)]
            continue
        marked = [token, *(token + each for each in selectors)]
        for mark in (mark for mark in "|-~!" if mark in listed):
            marked += [MARKS[mark].format(each) for each in marked]
        found += marked[1:]
    return found


def opcodes(rule):
    """Each combination of the modifiers that are proven."""
    slots = [sorted(proven.allowed(rule.form, f".{slot.name}")) for slot in forms.slots(rule.form)]
    for chosen in itertools.product(*slots):
        rest = sorted(proven.allowed(rule.form, f".{chosen[0].replace('VOTEU', 'VOTE')}*"))
        for more in itertools.chain(*(itertools.combinations(rest, n) for n in range(4))):
            yield ".".join(each for each in (*chosen, *more) if each != "none")


def layouts(rule, opcode):
    """The places of an instruction's operands, for each number of them that it may have."""
    if rule.operands == ANY:
        name = opcode.partition(".")[0].replace("VOTEU", "VOTE")
        return [[f"{name}:{n + 1}/{count}" for n in range(count)] for count in range(1, 6)]
    listed = [part.split() for part in rule.operands.replace("=", ",").split(",") if part.strip()]
    choices = [[(name,), ()] if kind[-1] == "?" else [(name,)] for kind, name in listed]
    return [sum(chosen, ()) for chosen in itertools.product(*choices)]


def accepted_steps(rule, opcode):
    """The opcode with each form of each operand in turn, and once under a guard."""
    for places in layouts(rule, opcode):
        each = [tokens(proven.allowed(rule.form, at), 4 * n + 8) for n, at in enumerate(places)]
        if not all(each):
            continue
        plain = [next((t for t in listed if t[-1].isdigit()), listed[0]) for listed in each]
        varied = [(*plain[:n], t, *plain[n + 1 :]) for n, listed in enumerate(each) for t in listed]
        for guard, operands in [("!P1", tuple(plain)), *(("", operands) for operands in varied)]:
            step = translation.checked(Instruction(guard, opcode, operands))
            reaches_the_text = step.role == Role.WARP or (step.text and step.needed)
            if step.rule is rule and step.role <= Role.WARP and reaches_the_text:
                yield step


@pytest.fixture(scope="module")
def every_form():
    """For each rule and opcode, the steps that no earlier one has written in the same words."""
    found, seen = defaultdict(list), set()
    for rule in RULES:
        for opcode in dict.fromkeys(opcodes(rule)):
            for step in accepted_steps(rule, opcode):
                if (key := step.text or step.instruction) not in seen:
                    seen.add(key)
                    step.role, step.needed = max(step.role, Role.KEPT), -1
                    found[rule, opcode].append(step)
    return found


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize("card", [52, 61, 70, 120])
def test_each_accepted_form_assembles_or_makes_only_its_kernel_trap(every_form, card):
    """The proof takes forms one at a time, so here the modifiers come in every combination."""
    kernel = round_trip.kernel("k", round_trip.Case("ld.shared.b32 x,[ours];"))
    program = screening.read(round_trip.assembled(round_trip.module(kernel, 89), 89))
    # A kernel traps as a whole, so a warp-wide instruction, whose rule comes later, gets its own.
    groups = [
        group
        for (rule, _), steps in every_form.items()
        for group in ([[step] for step in steps] if rule.role == Role.WARP else [steps])
    ]
    end = translation.step("", "EXIT")
    code = program.kernels[0]
    kernels = [replace(code, kernel=replace(code.kernel, name=f"k{n}")) for n in range(len(groups))]
    result = proof.lifted(
        replace(program, kernels=tuple(kernels)), [[*g, end] for g in groups], card
    )
    lowered = lower(result.text, card)
    lowering_check.check_target(lowered.text, card)
    trapped = {each.name for each in (*result.trapped, *lowered.trapped)}
    served = {group[0].rule for n, group in enumerate(groups) if f"k{n}" not in trapped}
    assert served == {rule for rule, _ in every_form}
    assert sum(map(len, groups)) > 10_000


@pytest.mark.corpus
@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(name, marks=pytest.mark.ci) for name in IN_CI),
        *("torch-2.8", "torch-1.7", "xformers-0.0.30", "ort-1.23", "tf-2.21", "tf-2.3"),
        *("xgboost-1.6", "cupy-11x", "nnabla-100", "nnabla-116", "ct2-4.5", "bnb-0.46-arm"),
    ],
)
def test_each_instruction_of_a_publishers_kernels_is_accepted(name):
    """Textures are not lifted."""
    wheel = corpus.wheel(name)
    assert len(census.census(wheel)) > 300
    refused = census.refused(wheel)
    assert not {str(each): why for each, why in refused.items() if each.opcode[:3] != "TLD"}


@pytest.mark.corpus
@pytest.mark.parametrize(
    "name",
    [pytest.param("awq-0.0.9", marks=pytest.mark.ci), "xformers-0.0.30", "torch-2.5"],
)
def test_each_instruction_of_a_publishers_kernels_for_8_x_is_accepted(name):
    wheel = corpus.wheel(name)
    assert len(census.census(wheel, 89)) > 300
    assert not {str(each): why for each, why in census.refused(wheel, 89).items()}
