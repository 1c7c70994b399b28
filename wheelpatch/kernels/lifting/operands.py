"""The types of operand: how each is spelled in machine code, and what it becomes in PTX.

Each register of the machine is a PTX register of the same name, 32 bits wide and without a type.
A word of a constant bank is a register too, which the function loads once: `constants.py`.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

from wheelpatch.kernels.traps import Unsupported

# A set of registers is an integer. For each file: its first bit, and how many registers it has.
# B holds a barrier's result and warps' masks, and S the values that `pairs.py` saves.
FILES = {"P": (1, 7), "UP": (8, 7), "B": (15, 3), "UR": (18, 63), "R": (81, 255), "S": (336, 1008)}
NAMES = {first + n: f"{file}{n}" for file, (first, count) in FILES.items() for n in range(count)}
BITS = {name: 1 << index for index, name in NAMES.items()}
EVERY = (2 << max(NAMES)) - 1
ALWAYS = 1  # The bit of a register that is always live.
PREDICATES = (1 << FILES["B"][0]) - 2
BANKS = {0: "a", 2: "c", 3: "d", 4: "e"}

_BANK_MASK = 0xFFFF  # A bank has 64 KB, and nvdisasm prints offsets in its upper half as negative.
_DECORATED = re.compile(r"([-~]?)(\|?)(.+?)(?:\.(\w+))?\2(?:\.(\w+))?")
_NUMBER = re.compile(r"-?0x[0-9a-f]+")
_CONSTANT = re.compile(r"c\[0x(\w+)\]\[(?:(U?R\w+)\+?)?(-?0x\w+)?\]")
_ADDRESS = re.compile(r"\[(?:(R\w+)(?:\.(\w+))?\+?)?(?:(UR\d+|RZ)\+?)?(-?0x\w+)?\]")
_SHIFTS = {"B1": 8, "B2": 16, "B3": 24, "H1": 16, "H1_H1": 16}
_SWIZZLES = {"H0_H0": 0x1010, "H1_H1": 0x3232, "H0_H1": 0x1032}


class Operand(NamedTuple):
    """`text` is code that must run before a source is read, or after a result is written."""

    name: str
    text: str = ""
    registers: int = 0
    constants: tuple[str, ...] = ()

    def through(self, statement: str, into: str) -> "Operand":
        """The operand after a statement, in which `{0}` is `into` and `{1}` the old value."""
        return self._replace(name=into, text=self.text + statement.format(into, self.name))


def named(registers: int) -> list[str]:
    return [NAMES[at] for at, bit in enumerate(reversed(f"{registers:b}")) if bit == "1"]


def following(register: str, step: int = 1) -> str:
    """The register or constant that holds the next word of a wider value."""
    if found := _CONSTANT.fullmatch(register):
        return f"c[0x{found[1]}][{int(found[3] or '0', 16) + 4 * step:#x}]"
    return register if register == "RZ" else NAMES[BITS[register].bit_length() - 1 + step]


def _word(token: str, _: int = 0) -> Operand:
    if token in BITS and not BITS[token] & PREDICATES:
        return Operand(token, "", BITS[token])
    if token == "RZ":
        return Operand("0")
    if _NUMBER.fullmatch(token):
        return Operand(str(int(token, 16) & 0xFFFFFFFF))
    return _constant(token, 4)


def _constant(token: str, size: int) -> Operand:
    bank, index, offset = _matched(_CONSTANT, token)
    at, letter = int(offset or "0", 16) & _BANK_MASK, BANKS[int(bank, 16)]
    if index not in ("", "RZ") or at % size:
        raise Unsupported
    name = f"${letter.upper() if size == 8 else letter}{at:x}"
    return Operand(name, "", 0, (name,))


def _matched(pattern: re.Pattern[str], token: str) -> tuple[str, ...]:
    if found := pattern.fullmatch(token):
        return found.groups("")
    raise Unsupported


def _parts(token: str, signs: str, selectors: tuple[str, ...] = ()) -> tuple[str, str, str]:
    """The marks of `-|R1.H0|` among `signs`, its bare register, and its selector."""
    if _NUMBER.fullmatch(token):
        return "", token, ""
    sign, bars, bare, inner, outer = _matched(_DECORATED, token)
    if not set(sign + bars) <= set(signs) or (inner or outer) not in ("", *selectors):
        raise Unsupported
    return sign + bars, bare, inner or outer


def _joined(parts: list[Operand], name: str, text: str = "") -> Operand:
    registers = 0
    for part in parts:
        registers |= part.registers
    before = "".join(part.text for part in parts)
    return Operand(name, before + text, registers, sum((part.constants for part in parts), ()))


def _integer(token: str, place: int) -> Operand:
    marks, bare, _ = _parts(token, "-~")
    value = _word(bare)
    if marks and value.name.isdigit():
        return Operand(str(-int(value.name) - (marks == "~") & 0xFFFFFFFF))
    change = "neg.s32" if marks == "-" else "not.b32"
    return value.through(change + " {0},{1};", f"x{place}") if marks else value


def _term(token: str, _: int) -> Operand:
    """A word whose minus sign stays in its name, since negating it can carry."""
    marks, bare, _selector = _parts(token, "-")
    value = _word(bare)
    return value._replace(name=marks + value.name)


def _long(token: str, place: int) -> Operand:
    """A pair of registers, a constant, or two words that `pairs.py` has written as `low:high`."""
    low, colon, high = token.partition(":")
    marks, low, _ = _parts(low, "-" if colon else "-~")
    into = f"X{place}"
    if low[0] == "c" and high in ("", following(low)) and low[-2] in "08":
        value = _constant(low, 8)
    else:
        words = [_word(low), _integer(high or following(low), place)]
        first, second = (word.name for word in words)
        if first.isdigit() and second.isdigit():
            value = Operand(str(int(second) << 32 | int(first)))
        else:
            value = _joined(words, into, f"mov.b64 {into},{{{first},{second}}};")
    change = "neg.s64" if marks == "-" else "not.b64"
    return value.through(change + " {0},{1};", into) if marks else value


def _signed(value: Operand, marks: str, signs: int, into: str) -> Operand:
    """Apply `|x|` and `-x` to the bits, which may be half of a double and look like a NaN."""
    if value.name.isdigit():
        bits = int(value.name) & ~(signs if "|" in marks else 0)
        return Operand(str(bits ^ (signs if "-" in marks else 0)))
    if "|" in marks:
        value = value.through(f"and.b32 {{0}},{{1}},{signs ^ 0xFFFFFFFF};", into)
    return value.through(f"xor.b32 {{0}},{{1}},{signs};", into) if "-" in marks else value


def _sign_bit(token: str, place: int) -> Operand:
    marks, bare, _ = _parts(token, "-|")
    return _signed(_word(bare), marks, 1 << 31, f"x{place}")


def _float(token: str, place: int, kind: str = "f32") -> Operand:
    marks, bare, _ = _parts(token, "-|")
    if bare == "RZ" or _NUMBER.fullmatch(bare):  # An immediate double has only its high word.
        bits = int(_sign_bit(token, place).name)
        return Operand(f"0f{bits:08X}" if kind == "f32" else f"0d{bits << 32:016X}")
    value, into = (_word(bare), f"x{place}") if kind == "f32" else (_long(bare, place), f"X{place}")
    if "|" in marks:
        value = value.through(f"abs.{kind} {{0}},{{1}};", into)
    return value.through(f"neg.{kind} {{0}},{{1}};", into) if "-" in marks else value


def _narrow(token: str, place: int, signs: str = "") -> Operand:
    """Eight or sixteen bits, moved to the low end of a word."""
    marks, bare, selector = _parts(token, signs, (*_SHIFTS, "B0", "H0", "H0_H0"))
    shift = _SHIFTS.get(selector, 0)
    if bare[0] == "c" and (within := int(_matched(_CONSTANT, bare)[2] or "0", 16) % 4):
        bank, offset = bare[:-1].rsplit("[", 1)
        bare, shift = f"{bank}[{int(offset, 16) - within:#x}]", shift + 8 * within
    value = _word(bare)
    if shift and bare != "RZ":
        value = value.through(f"shr.b32 {{0}},{{1}},{shift};", f"x{place}")
    return _signed(value, marks, 1 << 15, f"x{place}")


def _in_register(value: Operand, place: int) -> Operand:
    """PTX has no literal for a half."""
    return value.through("mov.b32 {0},{1};", f"x{place}") if value.name.isdigit() else value


def _half(token: str, place: int) -> Operand:
    """One half of a pair. It is not known which half of an immediate counts, so both must agree."""
    if _NUMBER.fullmatch(token):
        high, low = divmod(int(token, 16), 1 << 16)
        if high != low:
            raise Unsupported
        return Operand(str(low))
    return _halves(token, place) if token.endswith(".F32") else _narrow(token, place, "-|")


def _halves(token: str, place: int) -> Operand:
    """A pair of halves. `.F32` makes both of one float, which it rounds towards zero.

    A selector names the high half first, and `.H0_NH1` negates the one that becomes the low one.
    """
    marks, bare, selector = _parts(token, "-|", (*_SWIZZLES, "F32", "H0_NH1"))
    into = f"x{place}"
    value = _word(bare)
    if selector == "H0_NH1":
        if "|" in marks or bare == "RZ":
            raise Unsupported
        value, selector = value.through(f"xor.b32 {{0}},{{1}},{1 << 31};", into), "H0_H1"
    if selector == "F32" and bare != "RZ":
        value = _float(bare, place).through("cvt.rz.f16.f32 {0},{1};", into)
    if selector and bare != "RZ":
        value = value.through(f"prmt.b32 {{0}},{{1}},0,{_SWIZZLES.get(selector, 0x1010)};", into)
    return _in_register(_signed(value, marks, 0x80008000, into), place)


def _vector(token: str, count: int) -> Operand:
    if token[0] == "-" and count == 2:
        return _long(token, 6).through("mov.b64 {0},{1};", "{x6,x7}")
    words = [_word(following(token, step)) for step in range(count)]
    return _joined(words, "{" + ",".join(word.name for word in words) + "}")


def _register(token: str, place: int) -> Operand:
    return _in_register(_word(token), place)


def _fragment(token: str, place: int, count: int) -> Operand:
    """A lane's share of a matrix. `.ROW` and `.COL` are the only layouts of their operands."""
    bare = _parts(token, "", ("ROW", "COL"))[1]
    if bare == "RZ":
        return Operand("{" + ",".join([f"x{place}"] * count) + "}", f"mov.b32 x{place},0;")
    return _vector(bare, count)


def _magnitude(token: str, place: int, kind: str) -> Operand:
    """What stands between bars, for an instruction of PTX that takes the magnitude itself."""
    if token[0] != "|" and not _NUMBER.fullmatch(token):
        raise Unsupported
    return _SOURCES[kind](token.replace("|", ""), place)


def _predicate(token: str, place: int) -> Operand:
    bare = token.removeprefix("!")
    if bare.endswith(".SIGN"):
        return _word(token.removesuffix(".SIGN")).through("setp.lt.s32 {0},{1},0;", f"y{place}")
    if bare != "PT" and not BITS[bare] & PREDICATES:
        raise Unsupported
    return Operand(token, "", BITS.get(bare, 0))


def _number(token: str, _: int) -> Operand:
    return Operand(str(int(token, 16)))


def _at(base: Operand, offset: str) -> Operand:
    distance = int(offset or "0", 16)
    return base._replace(name=f"[{base.name}+{distance}]" if distance else f"[{base.name}]")


def _global(token: str, place: int) -> Operand:
    register, width, uniform, offset = _matched(_ADDRESS, token)
    if width not in ("", "64", "U32"):
        raise Unsupported
    tokens = [register + ":RZ" * (width == "U32"), uniform]
    parts = [_long(t, n) for t, n in zip(tokens, (place, 7), strict=True) if t and t[:2] != "RZ"]
    into = f"X{place}"
    if len(parts) == 2:
        parts = [_joined(parts, into, f"add.s64 {into},{parts[0].name},{parts[1].name};")]
    return _at(parts[0] if parts else Operand(into, f"mov.b64 {into},0;"), offset)


def _window(token: str, place: int, base: str) -> Operand:
    """An address in shared or local memory: a scaled register, a uniform one and an offset."""
    register, scale, uniform, offset = _matched(_ADDRESS, token)
    value, into = Operand(base, constants=(base,) if base != "0" else ()), f"x{place}"
    for part, factor in ((register, {"": 1, "X4": 4, "X8": 8, "X16": 16}[scale]), (uniform, 1)):
        if part and (word := _word(part)).registers:
            step = f"mad.lo.u32 {into},{part},{factor}" if factor > 1 else f"add.u32 {into},{part}"
            plain = value.name == "0" and factor == 1
            value = word if plain else _joined([value, word], into, f"{step},{value.name};")
    return _at(value.through("mov.b32 {0},{1};", into) if value.name == "0" else value, offset)


def _indexed(token: str, place: int) -> Operand:
    """A place in a constant bank, named with its state space, as in `param [X1]`."""
    bank, index, offset = _matched(_CONSTANT, token)
    space = {0: "param", 2: "global", 3: "const"}[int(bank, 16)]
    base, into = f"$bank{bank}", f"X{place}"
    text = f"add.u32 t0,{_word(index).name},{int(offset or '0', 16)};"
    text += f"and.b32 t0,t0,{_BANK_MASK};" if offset.startswith("-") else ""
    # Bank 3 holds several variables. The function's writer puts a choice among them here.
    text += "$choose;" * (space == "const") + f"cvt.u64.u32 {into},t0;add.s64 {into},{into},{base};"
    return Operand(f"{space} [{into}]", text, _word(index).registers, (base,))


# A type with a v is a vector of words, or a part of one word, as loads and stores take it.
_SOURCES: dict[str, Callable[[str, int], Operand]] = {
    **dict.fromkeys(("b32", "v32", "vs8", "vu8", "vs16", "vu16"), _word),
    **dict.fromkeys(("s32", "u32"), _integer),
    **dict.fromkeys(("64", "b64", "s64", "u64"), _long),
    **dict.fromkeys(("s8", "u8", "s16", "u16"), _narrow),
    "v64": lambda token, _: _vector(token, 2),
    "v128": lambda token, _: _vector(token, 4),
    **{f"m{count}": partial(_fragment, count=count) for count in (1, 2, 4)},
    "register": _register,
    "magnitude": partial(_magnitude, kind="f32"),
    "magnitudes": partial(_magnitude, kind="f16x2"),
    "term": _term,
    "signed": _sign_bit,
    "f16": lambda token, place: _in_register(_narrow(token, place, "-|"), place),
    "half": _half,
    "f16x2": _halves,
    "f32": _float,
    "f64": lambda token, place: _float(token, place, "f64"),
    "pred": _predicate,
    "when": _predicate,  # A second guard.
    "truth": _predicate,  # A predicate, or the sign of a register.
    "preds": lambda token, _: Operand({"PR": "P", "UPR": "UP"}[token]),
    "true": lambda token, _: {"PT": Operand("")}[token],
    "zero": lambda token, _: {"RZ": Operand("")}[token],
    "minus_zero": lambda token, _: {"-RZ": Operand("")}[token],
    "number": _number,
    "name": lambda token, _: Operand(token),
    "global": _global,
    "shared": lambda token, place: _window(token, place, "$shared"),
    "local": lambda token, place: _window(token, place, "0"),
    "indexed": _indexed,
}


def _result(kind: str, token: str, place: int) -> Operand:
    if kind == "pred":
        return Operand("") if token == "PT" else Operand(token, "", BITS[token])
    if kind in ("preds", "true", "zero"):
        return _SOURCES[kind](token, place)
    count = 4 if kind in ("v128", "m4") else 2 if kind.endswith(("64", "m2")) else 1
    vector = kind[0] == "m" or (kind[0] == "v" and count > 1)
    if token == "RZ":
        names = ",".join(f"t{n}" for n in range(count))
        return Operand(f"{{{names}}}" if vector else "q3" if count > 1 else "t7")
    if token not in BITS:
        raise Unsupported
    value = _vector(token, count) if vector or count > 1 else _word(token)
    if count == 1 or vector:
        return value
    return Operand(f"X{place}", f"mov.b64 {value.name},X{place};", value.registers)


@lru_cache(maxsize=1 << 16)
def operand(kind: str, token: str, place: int, is_result: bool) -> Operand:
    """Raises `Unsupported` if the type has no such spelling. `place` keeps temporaries apart."""
    try:
        return _result(kind, token, place) if is_result else _SOURCES[kind](token, place)
    except (KeyError, ValueError):
        raise Unsupported from None
