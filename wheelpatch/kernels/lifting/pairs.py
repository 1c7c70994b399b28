"""Joins two instructions that the compiler made of one, such as the halves of a 64-bit addition.

Each half can be lifted alone, and is where this fails. But ptxas does not recognise the halves, and
makes several instructions of each.

The joined instruction takes the place of the second. It works from the sources of the first, which
are saved in S registers if something overwrites them in between. The first stays until the
liveness pass finds that nothing reads it.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import zip_longest

from wheelpatch.kernels.lifting import translation
from wheelpatch.kernels.lifting.operands import BITS, FILES, NAMES, PREDICATES, following
from wheelpatch.kernels.lifting.rules import Role
from wheelpatch.kernels.lifting.translation import Step

_FARTHEST = 96
_MIRRORED = str.maketrans("LG", "GL")  # The test that gives the same with its operands swapped.
_TURNS_PER_RADIAN = {"0x3e22f983": "", "0xbe22f983": "-"}


def join(steps: list[Step]) -> None:
    """Change a block's steps."""
    role = Role.SECOND
    saves: dict[int, set[Step]] = {}
    for at in [at for at, step in enumerate(steps) if step.role is role]:
        second = steps[at]
        if not (link := _link(second)):
            continue
        written = touched = 0
        for before in range(at - 1, max(at - _FARTHEST, -1), -1):
            first = steps[before]
            if first.writes & link:
                break
            written |= first.writes
            touched |= first.reads
        else:
            continue
        guard = first.instruction.guard
        if guard and (
            guard != second.instruction.guard or BITS[guard.lstrip("!")] & (written | first.writes)
        ):
            continue
        # The low word is written here too, in place of the first, unless that could be noticed.
        low = first.writes & ~link & ~PREDICATES
        touched |= written | second.reads | second.writes
        if guard != second.instruction.guard or low & touched:
            low = 0
        lost = first.reads & (written | first.writes & ~low)
        if found := _joined(first, second, low, lost):
            steps[before], steps[at], copies = found
            if copies:
                saves.setdefault(before, set()).update(copies)
    for before in sorted(saves, reverse=True):
        steps[before:before] = sorted(saves[before], key=lambda step: step.text)


def _link(second: Step) -> int:
    """The registers through which the first of a pair passes something to the second."""
    _, opcode, operands = second.instruction
    carries = operands[-2:] if "IADD3" in opcode else operands[-1:]
    return BITS.get(carries[0], 0) | BITS.get(carries[-1], 0)


@lru_cache(maxsize=1 << 16)
def _joined(first: Step, second: Step, low: int, lost: int) -> tuple[Step, Step, list[Step]] | None:
    """What the two become, and the copies of the `lost` registers that must precede the first."""
    _, opcode, operands = first.instruction
    results = [token for token in operands[:3] if BITS.get(token, 0) & _link(second)]
    spare = 3 * (BITS[results[0]].bit_length() - 1) + FILES["S"][0] if results else 0
    sources = [token.strip("-|") for token in operands[1:] if "P" not in token]
    copies: list[Step] = []

    def saved(token: str) -> str:
        bare = token.strip("-|")
        if not BITS.get(bare, 0) & lost:
            return token
        # A source has one place of its own, since several pairs may share their first instruction.
        copy = NAMES[spare + sources.index(bare)]
        copies.append(translation.step("", "MOV", copy, bare))
        return token.replace(bare, copy)

    kind = second.instruction.opcode.removeprefix("U").partition(".")[0]
    opcode = opcode.removeprefix("U")
    if not results:
        return None
    if kind == "MUFU":
        if opcode.replace(".FTZ", "") != "FMUL.RZ" or operands[2] not in _TURNS_PER_RADIAN:
            return None
        _, name, (result, _) = second.instruction
        angle = (_TURNS_PER_RADIAN[operands[2]] + saved(operands[1])).replace("--", "")
        joined: tuple[str, ...] = (name.replace("MUFU", "RADIANS"), result, angle)
    elif kind == "IMAD" and ".HI" in second.instruction.opcode:
        joined = _high_product(first, second)
    elif kind == "ISETP":
        joined = _comparison(opcode, operands, second, saved)
    else:
        joined = _addition(opcode, operands, second, saved, bool(low))
    if not joined:
        return None
    step = translation.step(second.instruction.guard, *joined)
    if step.role == Role.UNKNOWN:
        return None
    return translation.without(first, low) if low else first, step, copies


def _high_product(first: Step, second: Step) -> tuple[str, ...]:
    """The first clears the low word of what the second adds to its product."""
    _, name, operands = second.instruction
    if first.value != 0 or name.endswith(".X") or len(operands) != 4:
        return ()
    return "MADHI" + name.partition(".HI")[2], *operands[:3], following(operands[3])


def _comparison(
    opcode: str, operands: tuple[str, ...], second: Step, saved: Callable[[str], str]
) -> tuple[str, ...]:
    _, name, (result, _, a, b, other, low) = second.instruction
    test = name.removeprefix("U").removesuffix(".EX").partition(".")[2]
    if (operands[0], operands[1], operands[4:]) != (low, "PT", ("PT",)):
        return ()
    left, right = operands[2:4]
    if opcode != f"ISETP.{test[:2]}.U32.AND":
        if opcode != f"ISETP.{test[:2].translate(_MIRRORED)}.U32.AND":
            return ()
        left, right = right, left
    return f"ISETP64.{test}", result, f"{saved(left)}:{a}", f"{saved(right)}:{b}", other


def _addition(
    opcode: str, operands: tuple[str, ...], second: Step, saved: Callable[[str], str], low: bool
) -> tuple[str, ...]:
    """The first adds low words, and the second adds high words to exactly its carries."""
    _, name, (result, *highs) = second.instruction
    name = name.removeprefix("U")
    count = 2 if name == "IADD3.X" else 1
    highs, carries = highs[:-count], [carry for carry in highs[-count:] if carry != "!PT"]
    made = [token for token in operands[1:3] if BITS.get(token, 0) & PREDICATES]
    if opcode not in ("IADD3", "LEA") or sorted(made) != sorted(carries):
        return ()
    if second.writes & PREDICATES or "PT" in (*operands, *highs):
        return ()
    results = (operands[0] if low else "RZ", result)
    lows = [saved(token) for token in operands[1 + len(made) :]]
    if opcode == "LEA":
        # The second must shift the same value. If the register has changed, its name differs now.
        if not name.startswith("LEA") or (lows[0], lows[2]) != (highs[0], highs[-1]):
            return ()
        top = "RZ" if "SX32" in name else highs[2]
        (added,) = _paired(lows[1:2], highs[1:2]) or ["RZ"]
        return f"LEA64{name.partition('.X')[2]}", *results, f"{lows[0]}:{top}", added, lows[2]
    if name == "LEA.HI.X.SX32" and highs[-1] == "0x1" and _is_one_of_two(highs[0], lows):
        # The second adds the sign of one of the two low words, which is thus extended.
        lows.remove(highs[0])
        (added,) = _paired(lows, highs[1:2]) or ["RZ"]
        return "LEA64.SX32", *results, f"{highs[0]}:RZ", added, "0x0"
    if name.startswith("IMAD") and ("RZ" in highs[:2] or highs[1] == "0x1"):
        highs = [highs[0] if highs[1] == "0x1" else "RZ", highs[2]]
    elif name != "IADD3.X":
        return ()
    return "IADD64", *results, *[*_paired(lows, highs), "RZ", "RZ", "RZ"][:3]


def _is_one_of_two(token: str, terms: list[str]) -> bool:
    return token in BITS and token in terms and "RZ" in terms


def _paired(lows: list[str], highs: list[str]) -> list[str]:
    """Terms of 64 bits with the same sum. -x in the low words and ~y in the high ones is -x:y."""
    lows = sorted((token for token in lows if token != "RZ"), key=_order)
    highs = sorted((token for token in highs if token != "RZ"), key=_order)
    terms = []
    for low, high in zip_longest(lows, highs, fillvalue="RZ"):
        terms.append(f"{low}:{_complement(high) if _is_negated(low) else high}")
    return terms


def _is_negated(token: str) -> bool:
    return token[0] in "-~" and not token[1].isdigit()


def _complement(token: str) -> str:
    if token.startswith(("0x", "-0x")):
        return hex(~int(token, 16))
    return token[1:] if token[0] == "~" else f"~{token}"


def _order(token: str) -> tuple[bool, int]:
    """Words that belong together sort alike: negated ones first, and then by their kinds."""
    return not _is_negated(token), "cRSU0".find(token.lstrip("-~")[0])
