"""Applies the rules: from one instruction to a `Step`, which is its PTX and what it touches.

A library has tens of millions of instructions, and a few million distinct ones. Each of those is
decoded and translated once, so a step knows nothing of where it stands.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count

from wheelpatch.formats import forms
from wheelpatch.kernels.lifting import decoding, proven
from wheelpatch.kernels.lifting.decoding import Instruction
from wheelpatch.kernels.lifting.families import LACKING, RULES
from wheelpatch.kernels.lifting.operands import ALWAYS, BITS, EVERY, PREDICATES, named, operand
from wheelpatch.kernels.lifting.rules import ANY, Modifiers, Role, Rule
from wheelpatch.kernels.traps import Unsupported

_MOST_REMEMBERED = 330_000  # About 250 MB.
_SLOT = re.compile(r"<(\w+)(?::(\w*))?>")
_LETTER = re.compile(r"(?<![.%$\w])[a-z](?![\w.])")
_SPELLINGS = {"FLOOR": "rmi", "CEIL": "rpi", "TRUNC": "rzi"}
# A statement that only fills a temporary needs no guard, and ptxas allocates better without one.
_HARMLESS = re.compile(r"(?!ld|atom|shfl|vote|match|redux|movm|bar|activemask)\S+ [tqphxXy]\d,")
# What can fault, involves other lanes, or is slow on most cards.
_NEEDS_GUARD = re.compile(r"\b(?:ld|shfl|vote|match|redux|movm|mma|activemask)|\.f64")
_PREDICATE_REGISTER = re.compile(r"\bU?P\d")
_PREDICATE_FORMS = ("P", "UP", "PT", "!PT")
_PATTERNS = {"pred": "(p)", "pred?": "(p?)", "when?": "(p?)", "truth": "([px])"}
_PATTERNS |= {"true": "(p)", "b32?": "(x?)"}


class Step:
    """`reads`, `writes` and `keeps` are sets of registers; a guarded step keeps what it writes."""

    __slots__ = (
        "constants", "flags", "guard", "instruction", "keeps", "needed", "reads", "role", "rule",
        "text", "touches", "writes",
    )  # fmt: skip

    def __init__(
        self,
        instruction: Instruction,
        text: str = "",
        reads: int = 0,
        writes: int = 0,
        role: Role = Role.KEPT,
        constants: tuple[str, ...] = (),
        rule: Rule | None = None,
    ) -> None:
        self.instruction, self.text, self.role, self.rule = instruction, text, role, rule
        guard = instruction.guard
        self.reads, self.constants, self.touches = reads, constants, reads | writes
        self.writes, self.keeps, self.needed, self.flags = _writing(writes, role, not guard)
        # The guard as liveness knows it: that of a mere branch is of no use there.
        matters = guard and role < Role.JUMP
        self.guard = guard if matters and reads & BITS.get(guard.lstrip("!"), 0) else ""

    @property
    def value(self) -> int | None:
        """The number that the step always puts in its register, if it is that simple."""
        found = re.fullmatch(r"mov\.b32 \w+,(\d+);\n", self.text)
        return int(found[1]) if found else None


@cache  # Millions of steps share a few thousand of these.
def _writing(writes: int, role: Role, surely: bool) -> tuple[int, int, int, int]:
    """What a step writes and keeps, what must be live for it to be needed, and its flags.

    Those are the predicates that it writes besides a register, such as a carry.
    """
    keeps = EVERY ^ writes if surely else EVERY
    if role > Role.SECOND:
        return writes, keeps, writes | ALWAYS, 0
    return writes, keeps, writes, writes & PREDICATES if writes > PREDICATES else 0


@dataclass(frozen=True, eq=False, slots=True)
class _Match:
    """A rule for one opcode. A slot has an operand's type, its place or -1, and its direction."""

    rule: Rule
    slots: tuple[tuple[str, int, bool], ...]
    body: Callable[..., str]
    modifiers: tuple[tuple[str, str], ...]  # Each after its place, as `proven.py` names that.
    places: tuple[str, ...]  # The same names for the operands.


_known: dict[int, dict[bytes, Step]] = {}  # By architecture, since a word's meaning may differ.


def learn(words: Collection[bytes], arch: int) -> dict[bytes, Step]:
    """The steps for these distinct words, among others. It runs nvdisasm at most once."""
    known = _known.setdefault(arch, {})
    # In order, each opcode's words come together, and take about a tenth less time.
    new = sorted(word for word in words if word not in known)
    if new and len(new) + sum(map(len, _known.values())) > _MOST_REMEMBERED:
        _known.clear()
        known = _known[arch] = {word: known[word] for word in words if word in known}
    for word, instruction in decoding.decode(new, arch):
        known[word] = checked(instruction)
    return known


def steps(texts: Iterable[bytes], arch: int) -> Iterator[list[Step]]:
    """The steps of each piece of machine code."""
    numbers: dict[bytes, int] = defaultdict(count().__next__)
    numbered = [list(map(numbers.__getitem__, decoding.words(text))) for text in texts]
    table = list(map(learn(numbers, arch).__getitem__, numbers))
    return (list(map(table.__getitem__, each)) for each in numbered)


def checked(instruction: Instruction) -> Step:
    """The step for an instruction of a cubin. Its role is `UNKNOWN` unless its forms are proven."""
    made, _, is_proven = _translated(instruction)
    return made if is_proven else Step(instruction, role=Role.UNKNOWN)


def forms_used(instruction: Instruction) -> list[tuple[str, str, str, int]]:
    """What must be proven: a rule's form, a place, a form, and which operand has it, or -1."""
    match = _translated(instruction)[1]
    return list(_needs(match, tuple(map(proven.forms_of, instruction.operands)))) if match else []


def _needs(
    match: _Match, operands: tuple[frozenset[str], ...]
) -> Iterator[tuple[str, str, str, int]]:
    yield from ((match.rule.form, place, form, -1) for place, form in match.modifiers)
    for at, place in enumerate(match.places):
        yield from ((match.rule.form, place, form, at) for form in sorted(operands[at]))


@cache
def _candidates(opcode: str, *operands: frozenset[str]) -> list[tuple[_Match, bool]]:
    """The rules that fit operands of these forms, and whether each is proven for them."""
    shape = "".join("x" if forms.isdisjoint(_PREDICATE_FORMS) else "p" for forms in operands)
    return [
        (match, all(f in proven.allowed(rule, at) for rule, at, f, _ in _needs(match, operands)))
        for match in _matches(opcode, shape)
    ]


@lru_cache(maxsize=1 << 16)
def step(guard: str, opcode: str, *operands: str) -> Step:
    """The step for an instruction that a pass has made up or changed."""
    return _translated(Instruction(guard, opcode, operands))[0]


def without(old: Step, registers: int) -> Step:
    """The step with those of its results that are among `registers` thrown away."""
    guard, opcode, operands = old.instruction
    kept = list(operands)
    match, _ = _candidates(opcode, *map(proven.forms_of, operands))[0]
    for _, place, is_result in match.slots:
        if is_result and place >= 0 and (bit := BITS.get(operands[place], 0) & registers):
            kept[place] = "PT" if bit & PREDICATES else "RZ"
    return step(guard, opcode, *kept)


@lru_cache(maxsize=1 << 16)
def forgetting(old: Step, stale: int) -> Step:
    """A guarded step that may spoil its `stale` results in the lanes where the guard is false.

    Plain arithmetic loses its guard. Other steps first clear those results, which ends the life
    of the old values.
    """
    _, opcode, operands = old.instruction
    if stale == old.writes and old.role <= Role.SECOND and not _NEEDS_GUARD.search(old.text):
        return step("", opcode, *operands)
    unread = named(stale & ~old.reads & ~PREDICATES)
    text = "".join(f"mov.b32 {name},0;" for name in unread) + old.text
    return Step(old.instruction, text, old.reads, old.writes, old.role, old.constants, old.rule)


def refusal(instruction: Instruction) -> Unsupported:
    """Why there is no step for an instruction."""
    mnemonic = instruction.opcode.partition(".")[0]
    if mnemonic in LACKING:
        return Unsupported(instruction.opcode, LACKING[mnemonic])
    return Unsupported(str(instruction))


def _translated(instruction: Instruction) -> tuple[Step, _Match | None, bool]:
    """The step, its rule, and whether that is proven for it."""
    guard, opcode, operands = instruction
    if guard == "!PT":
        return Step(instruction, role=Role.PURE), None, True
    for match, is_proven in _candidates(opcode, *map(proven.forms_of, operands)):
        try:
            return _applied(match, instruction), match, is_proven
        except Unsupported:
            continue
    return Step(instruction, role=Role.UNKNOWN), None, False


def _applied(match: _Match, instruction: Instruction) -> Step:
    guard, opcode, tokens = instruction
    before = after = old = condition = ""
    reads = writes = 0
    constants: tuple[str, ...] = ()
    names = []
    for kind, place, is_result in match.slots:
        if place < 0:
            names.append("")
            continue
        name, text, registers, used = operand(kind, tokens[place], place, is_result)
        names.append(name)
        if is_result:
            after += text
            old += text and operand("b64", tokens[place], place, False).text
            writes |= registers
        else:
            before += text
            reads |= registers
            constants += used
            if kind == "when":
                condition = name
    text = match.body(*names)
    if opcode.startswith(
        ("R2P", "P2R", "UP2UR")
    ):  # Only the body knows which predicates these move.
        moved = sum(BITS[name] for name in set(_PREDICATE_REGISTER.findall(text)))
        reads, writes = (reads, moved) if opcode[0] == "R" else (reads | moved, writes)
    if text and (guard or condition):
        reads |= BITS.get(guard.lstrip("!"), 0)
        # A result of 64 bits stays whole past the jump, or ptxas copies each of its words.
        text = old + _guarded(text, guard, condition, writes)
        if not guard:
            instruction = instruction._replace(guard=condition)
    rule = match.rule
    return Step(
        instruction, text and f"{before}{text}{after}\n", reads, writes, rule.role, constants, rule
    )


def _guarded(text: str, guard: str, condition: str, writes: int) -> str:
    """A step that writes a register is jumped over, as nvcc's PTX would do it.

    ptxas 11.8 to 13.0 can overlook a write under a predicate, and then take the new value for the
    old one in a later instruction. It turns such a jump back into a predicate by itself.
    """
    first = ""
    if guard and condition:
        first, guard = f"and.pred g,{guard},{condition};", "g"
    guard = guard or condition
    if writes or text[0] == "{":
        return f"{first}{{{skip_unless(guard, 'skip')}{text}skip:}}"
    statements = text.split(";")[:-1]
    return first + "".join(
        [f"{s};" if _HARMLESS.match(s) else f"@{guard} {s};" for s in statements]
    )


def negated(guard: str) -> str:
    return guard[1:] if guard[0] == "!" else f"!{guard}"


def skip_unless(guard: str, label: str) -> str:
    return f"@{negated(guard)} bra {label};"


@cache
def _matches(opcode: str, shape: str) -> tuple[_Match, ...]:
    """`shape` has a p for each operand that is a predicate, and an x for each other one."""
    found = []
    for rule in RULES:
        slots = forms.match(rule.form, opcode)
        if slots is None:
            continue
        modifiers = {slot: _SPELLINGS.get(text, text.lower()) for slot, text in slots.items()}
        spelled = _spelled(rule, slots)
        if rule.operands == ANY:
            names = tuple(f"{_mnemonic(slots)}:{n + 1}/{len(shape)}" for n in range(len(shape)))
            found.append(_Match(rule, (), _body(rule, modifiers, []), spelled, names))
            continue
        results, _, sources = _filled(rule.operands, modifiers, "").rpartition("=")
        listed = [part.split() for part in f"{results},{sources}".split(",") if part.strip()]
        if fits := re.fullmatch("".join(_PATTERNS.get(kind, "(x)") for kind, _ in listed), shape):
            places = tuple(
                (kind.rstrip("?"), fits.start(n) if fits[n] else -1, 2 * n <= len(results.split()))
                for n, (kind, _) in enumerate(listed, 1)
            )
            body = _body(rule, modifiers, [name for _, name in listed])
            names = tuple(name for n, (_, name) in enumerate(listed, 1) if fits[n])
            found.append(_Match(rule, places, body, spelled, names))
    return tuple(found)


def _mnemonic(slots: dict[str, str]) -> str:
    """As in other rules, a uniform instruction has the same places as its plain twin."""
    return slots["op"].replace("VOTEU", "VOTE")


def _spelled(rule: Rule, slots: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """The modifier in each slot, and those that `*` takes."""
    named = [(f".{slot.name}", slots[slot.name] or "none") for slot in forms.slots(rule.form)]
    rest = (slots["rest"] or "none").split(".") if "*" in rule.form else []
    return (*named, *((f".{_mnemonic(slots)}*", modifier) for modifier in rest))


def _filled(text: str, modifiers: Modifiers, dot: str) -> str:
    def spelled(slot: re.Match[str]) -> str:
        modifier = modifiers[slot[1]] or slot[2]
        return dot + modifier if modifier else ""

    return _SLOT.sub(spelled, text)


def _body(rule: Rule, modifiers: Modifiers, names: list[str]) -> Callable[..., str]:
    body = rule.body
    if not isinstance(body, str):
        return lambda *operands: body(modifiers, *operands)
    text = re.sub(r"(^|;)\s*\.?", r"\1", _filled(body, modifiers, "."))
    text = text.replace("{", "{{").replace("}", "}}")
    return _LETTER.sub(lambda name: f"{{{names.index(name[0])}}}", text).format


def writer_before(steps: list[Step], at: int, register: str) -> int | None:
    """The place of the step that has surely set a register, among those before `at` in a block."""
    bit = BITS.get(register, 0)
    for place in range(at - 1, -1, -1):
        if (steps[place].writes | _pending_result(steps[place])) & bit:
            return None if steps[place].instruction.guard else place
    return None


def _pending_result(step: Step) -> int:
    """The register that a shuffle or vote writes. Its step says so only once it has its mask."""
    _, opcode, operands = step.instruction
    if step.role != Role.WARP or opcode.startswith(("WARPSYNC", "BAR", "NOP")):
        return 0
    words = (token for token in operands if proven.forms_of(token).isdisjoint(_PREDICATE_FORMS))
    return BITS.get(next(words, ""), 0)


def value_before(steps: list[Step], at: int, register: str) -> int | None:
    """The number that a register holds at a place in a block, if the block shows it."""
    place = writer_before(steps, at, register)
    return None if place is None else steps[place].value
