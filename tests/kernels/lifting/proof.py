"""Finds the forms of instructions on which the result of a round trip depends.

A kernel proves a form if its round trip is right, and goes wrong once the instruction is changed in
just that form: a mark is taken off, or a modifier or an operand is replaced.

ptxas cannot be made to put a uniform or a constant register in every place. Where a plain register
is proven, such a one counts if the kernel gives the same with it as with a plain one of its value.
"""

import dataclasses
import functools
import re
import zlib
from unittest import mock

from tests.kernels.lifting import cuda_c, round_trip
from tests.kernels.lifting.cases import CASES, DECLARATIONS
from tests.kernels.lifting.later_cases import LATER, MATRICES, VARIED
from tests.kernels.lifting.programs import program
from tests.kernels.lifting.test_rules import with_conditional
from tests.kernels.lifting.variations import ARITHMETIC, LOCK_STEP, OTHERS, RARE, UNMASKED
from tests.simcard.card import CudaError
from wheelpatch.formats import forms
from wheelpatch.kernels.lifting import decoding, module, pairs, screening, translation
from wheelpatch.kernels.lifting.families import RULES
from wheelpatch.kernels.lifting.operands import BITS, following
from wheelpatch.kernels.lifting.rules import Role
from wheelpatch.kernels.lowering import lower

_BASIC = [*CASES, *map(program, range(16))]
_HALVES = [case for case in ARITHMETIC if "f16" in case.code]
_ACCESSES = [case for case in OTHERS if "@p9 exit" in case.code and "room" not in case.code]
# Cases, with an architecture, a release of ptxas and its options. Each has forms of its own.
# ptxas schedules a kernel differently if its name has "cutlass" in it.
BUILDS = (
    (RARE, 75, "12.9", (), "cutlass"),
    (UNMASKED, 75, "12.9"),
    ([*_BASIC, *ARITHMETIC, *OTHERS], 75, "12.9"),
    ([*_BASIC, *_HALVES], 75, "11.8"),
    ([*_BASIC, *OTHERS], 70, "11.8"),
    ([*_BASIC, *OTHERS], 75, "13.0"),
    ([*_BASIC, *OTHERS[:200]], 75, "12.9", ("-O0",)),
    ([*_BASIC, *OTHERS], 75, "12.9", (), "cutlass"),
    ([*_BASIC, *OTHERS[:200]], 70, "12.9"),
    (MATRICES, 75, "12.9"),
    ([*LATER, *MATRICES, *VARIED], 89, "12.9"),
    ([*_BASIC, *_HALVES, *_ACCESSES, *LATER, *VARIED], 80, "12.9"),
    ([*_BASIC, *LATER], 86, "11.8"),
)
_CARD, _BATCH, _MOST_TRIES = 120, 200, 150
_WORDS = round_trip.inputs()
# The simulated card runs one thread at a time, and has no caches, so these change no result there.
_UNSEEN = {".order", ".scope", ".op"}

# No result can depend on these, so they count once a right round trip has needed the instruction.
_WITHOUT_EFFECT = (
    r"FCHK .*",  # Both paths of a division give the same quotient.
    r"(NANOSLEEP|CS2R) .*|.* SR_(VIRTUALSMID|GLOBALTIMERLO)",  # These differ from run to run.
    r"LOP3.* [abc] RZ|PLOP3.* [abc] PT",  # ptxas gives these to the inputs that a table ignores.
    r".* DEFER_BLOCKING",  # It only schedules a barrier.
    r".* (SHFL:3/5|MATCH:2/2) RZ",  # All lanes have the same value, whichever that is.
    r"QSPC.* a \+n",  # An offset does not lead out of a state space.
    r"R2UR p P",  # It chooses between two pieces of code that do the same.
    r"LDGSTS .* \.(fetch|BYPASS) \w+",  # These steer the caches.
    r"LDGSTS .* \.ZFILL none",  # Without it, the address is aligned, and so asks for no zeros.
    r"HFMA2 MMA a -",  # It shows only in a number that is -0.
)


def source(cases, sm=75, name="k"):
    kernels = (round_trip.kernel(f"{name}{n}", case) for n, case in enumerate(cases))
    target = LOCK_STEP if cases[0].since == LOCK_STEP else sm
    text = round_trip.module(DECLARATIONS + "".join(kernels), target)
    return with_conditional(text).replace(b".version 7.0", b".version 7.6")


def _step(instruction):
    return translation.step(instruction.guard, instruction.opcode, *instruction.operands)


def lifted(program, steps, card):
    """Lift a program as if the instructions of its kernels had given these lists of steps."""
    with (
        mock.patch.object(screening, "read", lambda _: program),
        mock.patch.object(translation, "steps", lambda *_: map(list, steps)),
    ):
        return module.lift(b"", card)


@dataclasses.dataclass(eq=False)
class Kernel:
    case: round_trip.Case
    program: object  # The cubin as the lifter reads it, with this kernel alone.
    instructions: list

    def lifted(self, card=_CARD, changed=None):
        """Its text, from the rules alone, or None if it traps. `changed` maps places to steps."""
        steps = [(changed or {}).get(n) or _step(one) for n, one in enumerate(self.instructions)]
        result = lifted(self.program, [steps], card)
        return None if result.trapped else result.text

    def run(self, text, name=None):
        text = with_conditional(text)
        if self.case.since == LOCK_STEP:  # The lifter writes instructions that this target lacks.
            text = lower(text, _CARD).text
        loaded = round_trip.load(text, _CARD)
        depth = ((2, 3), (4, 2)) if "%tid.y" in self.case.code else ((1, 1), (1, 1))
        return round_trip.run(loaded, name or self.program.kernels[0].kernel.name, _WORDS, depth)

    @functools.cached_property
    def expected(self):
        return self.run(source([self.case], max(self.case.since, 75)), "k0")

    def differences(self, text):
        return round_trip.differences(self.expected, self.run(text), _WORDS, self.case.ulps)


def kernels(cases, sm, release, options=(), name="k"):
    cases = [case for case in cases if case.since <= sm]
    batches = [[]]
    for case in cases:  # A new case changes only its own batch, so the others stay in the cache.
        batches[-1].append(case)
        batches += [[]] * (zlib.crc32(case.code.encode()) % _BATCH == 0 and case is not cases[-1])
    programs = [
        screening.read(cuda_c.cubin(source(b, sm, name), release, *options, sm=sm)) for b in batches
    ]
    words = {w for p in programs for code in p.kernels for w in decoding.words(code.text)}
    decoded = dict(decoding.decode(sorted(words), sm))
    for batch, whole in zip(batches, programs, strict=True):
        by_name = {code.kernel.name: code for code in whole.kernels}
        for n, case in enumerate(batch):
            code = by_name[f"{name}{n}"]
            alone = dataclasses.replace(whole, kernels=(code,))
            yield Kernel(case, alone, [decoded[word] for word in decoding.words(code.text)])


def _other_operands(token, form):
    if form in ("-", "|", "~", "!"):
        return [token.replace(form, "")]
    if form[0] == ".":
        return [token.replace(form, other) for other in ("", ".H1_H1")]
    if form == "+n":
        return [re.sub(r"\+?-?0x\w+\]", "]", token)]
    if token[0] == "[":
        return [re.sub(r"\+?-?0x\w+\]|\]", "+0x10]", token, count=1), "[RZ]"]
    if "P" in token:
        return ["PT", "!PT"]
    return ["RZ", "0x1", "0x20", "0x3f803c00", "0x7c007c00", "SR_LANEID"]


def _changes(instruction, rule, place, form, at):
    """Instructions that differ from this one in one form."""
    opcode, operands = instruction.opcode, instruction.operands
    if at >= 0:
        for other in _other_operands(operands[at], form):
            yield _with_operand(instruction, at, other)
        return
    rules = [rule]
    if place.endswith("*"):  # A later pass hands the instruction to the rule that has the slots.
        rules = [other.form for other in RULES if place[1:-1] in forms.slots(other.form)[0].choices]
    for slot in (slot for listed in rules for slot in forms.slots(listed)):
        if f".{slot.name}" in _UNSEEN:
            continue
        if form in slot.choices if place.endswith("*") else f".{slot.name}" == place:
            for other in (*slot.choices, *["none"] * slot.optional):
                spelled = f".{other}".replace(".none", "")
                changed = re.sub(rf"\.{form}\b", spelled, opcode, count=1)
                yield instruction._replace(opcode=opcode + spelled if form == "none" else changed)


def _bounded(text):
    """The same text, but a loop that a change has made endless traps."""
    text = text.replace(b"mov.pred PT,1;", b"mov.pred PT,1;.reg .b32 fuel;mov.b32 fuel,999;")
    spend = rb"\g<0>sub.u32 fuel,fuel,1;setp.eq.u32 p3,fuel,0;@p3 trap;"
    return re.sub(rb"\nL\w+:", spend, text)


def depends(kernel, text, at, need):
    """Whether the kernel's result depends on a form of the instruction at that place."""
    instruction = kernel.instructions[at]
    step, matters = _step(instruction), False
    skipped = {at: _step(instruction._replace(guard="!PT"))}
    if step.role <= Role.SECOND and step.text and kernel.lifted(changed=skipped) == text:
        return False  # Nothing reads its result.
    if any(re.fullmatch(pattern, " ".join(need[:3])) for pattern in _WITHOUT_EFFECT):
        return True
    for other in _changes(instruction, *need):
        made = _step(other)
        if other == instruction or made.role == Role.UNKNOWN:
            continue
        if made.text == step.text and step.role != Role.WARP:
            continue  # To the rule, this is the same instruction.
        changed = kernel.lifted(changed={at: made})
        if changed is None:
            continue
        try:
            if changed != text and kernel.differences(_bounded(changed)):
                return True
            matters = True
        except CudaError as error:
            if error.name != "CUDA_ERROR_INVALID_PTX":
                return True
    return not matters


# Stand-ins for a register or a predicate: the token, and the value of one that is constant.
_STAND_INS = {
    "R": {"UR": ("UR56", None), "RZ": ("RZ", 0)},
    "[R]": {"[UR]": ("UR56", None)},
    "P": {"UP": ("UP6", None), "PT": ("PT", 1), "!PT": ("!PT", 0)},
}


def _through(instruction, operand, spare, value=None):
    """A step that has the register `spare` in an operand's place, and copies to it and from it."""
    old = re.search(r"[RP]\d+", instruction.operands[operand])[0]
    made = _step(
        _with_operand(instruction, operand, instruction.operands[operand].replace(old, spare))
    )
    kind, before, after, reads, writes = "pred" if "P" in old else "b32", "", "", 0, 0
    for n in range(1 if kind == "pred" else 4):
        own, other = following(old, n), following(spare, n)
        if (made.reads | made.writes * bool(made.instruction.guard)) & BITS[other]:
            before += f"mov.{kind} {other},{own if value is None else value};"
            reads, writes = reads | BITS[own], writes | BITS[other]
        if made.writes & BITS[other] and value is None:
            after += f"mov.{kind} {own},{other};"
            writes |= BITS[own]
    text, reads, writes = before + made.text + after, made.reads | reads, made.writes | writes
    return translation.Step(made.instruction, text, reads, writes, Role.KEPT, made.constants)


def _with_operand(instruction, at, token):
    operands = instruction.operands
    return instruction._replace(operands=(*operands[:at], token, *operands[at + 1 :]))


def stands_in(kernel, at, operand, token, value):
    """The instruction with `token` for a register, if that acts as a register of its value does."""
    instruction = kernel.instructions[at]
    old = instruction.operands[operand]
    new = re.sub(r"[RP]\d+", token, old if value is None else old.lstrip("!"))
    other = _with_operand(instruction, operand, new)
    made, step = _step(other), _step(instruction)
    if made.rule is not step.rule or step.role in (Role.WARP, Role.LINKED, Role.TABLE):
        return None
    if value is None:
        steps = step, _through(instruction, operand, token)
    else:
        plain = _with_operand(instruction, operand, old.lstrip("!"))
        steps = made, _through(plain, operand, "UP6" if "P" in token else "R248", value)
    with mock.patch.object(pairs, "join", lambda steps: None):
        texts = [kernel.lifted(changed={at: one}) for one in steps]
    try:
        outputs = [kernel.run(_bounded(text)) for text in texts if text]
    except CudaError:
        return None
    return other if len(outputs) == 2 and not round_trip.differences(*outputs, _WORDS) else None


@dataclasses.dataclass
class Proof:
    witnesses: dict  # For each rule's form, place and form: a kernel, and the instruction in it.
    unproven: dict  # The same for forms that were only seen.
    wrong: dict  # What went wrong, by the kernel.


@functools.cache
def proof():
    found, tries, places = Proof({}, {}, {}), {}, {}
    used = functools.cache(translation.forms_used)
    for build in BUILDS:
        for kernel in kernels(*build):
            text = None
            for at, instruction in enumerate(kernel.instructions):
                for need in used(instruction):
                    key = need[:3]
                    tried = tries.setdefault(key, set())
                    if key in found.witnesses or kernel in found.wrong or len(tried) > _MOST_TRIES:
                        continue
                    tried.add((kernel, at))
                    text = text or _right(kernel, found.wrong)
                    if text and depends(kernel, text, at, need):
                        found.witnesses[key] = kernel, instruction
                        places[key] = at, need[3]
                        found.unproven.pop(key, None)
                    else:
                        found.unproven[key] = kernel, instruction
    for (rule, place, form), where in places.items():
        kernel = found.witnesses[rule, place, form][0]
        for other, stand_in in _STAND_INS.get(form, {}).items():
            key = rule, place, other
            if key not in found.witnesses and (made := stands_in(kernel, *where, *stand_in)):
                found.witnesses[key] = kernel, made
                found.unproven.pop(key, None)
    return found


def _right(kernel, wrong):
    text = kernel.lifted()
    try:
        lines = kernel.differences(text) if text else ["It traps."]
    except CudaError as error:
        lines = [str(error)]
    if lines:
        wrong[kernel] = lines[0]
    return None if lines else text


def table():
    """The text of `proven_forms.py`."""
    rules = {}
    for rule, place, form in sorted(proof().witnesses):
        rules.setdefault(rule, {}).setdefault(place, []).append(form)
    paragraphs = (
        "\n".join([rule, *(f"  {place} {' '.join(listed)}" for place, listed in places.items())])
        for rule, places in rules.items()
    )
    return (
        '"""The forms that round trips have proven, in the notation of `proven.py`.\n\n'
        "`python -m tools.lifting_check prove` writes this file.\n"
        '"""\n\n# ruff: noqa: E501\n\nTABLE = """\n' + "\n\n".join(paragraphs) + '\n"""\n'
    )
