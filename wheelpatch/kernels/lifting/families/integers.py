"""Integer arithmetic and comparisons.

The machine keeps a carry in a predicate. The rules for one instruction work that out the long way;
`pairs.py` joins most pairs of instructions into the made-up ones at the end of the table.
"""

from wheelpatch.kernels.lifting.rules import Modifiers, Role, Rule, both, compare, select
from wheelpatch.kernels.traps import Unsupported

_TEST = "test=LT|EQ|LE|GT|NE|GE [U32] with=AND|OR|XOR"
_IMAD = "IMAD|UIMAD"


def _sum(into: str, terms: list[str], kind: str = "s32", spare: str = "t0") -> str:
    """Add terms, of which some may start with a minus sign."""
    terms = sorted((t for t in terms if t.lstrip("-") != "0"), key=lambda t: t[0] == "-")
    if not terms or terms[0][0] == "-":
        terms.insert(0, "0")
    total, text = terms[0], ""
    for n, term in enumerate(terms[1:], 2):
        result = into if n == len(terms) else spare
        text += f"{'sub' if term[0] == '-' else 'add'}.{kind} {result},{total},{term.lstrip('-')};"
        total = result
    return text or f"mov.b{kind[1:]} {into},{total};"


def _add(d: str, p: str, q: str, terms: list[str], carries: tuple[str, ...] = ()) -> str:
    """With a carry out, the sum is taken in 64 bits, where -x is 2^32 - x as on the machine."""
    words, text = [term for term in terms if term != "0"], ""
    if (p or q) and not (p and q) and len(words) > 2:
        raise Unsupported  # Two carries can arise, and which of them the predicate gets is unknown.
    for n, carry in enumerate(carries, 1):
        if carry != "!PT":
            text += select(f"t{n}", "1", "0", carry)
            words.append(f"t{n}")
    if not p and not q:
        return text + _sum(d, words)
    text += f"mov.b64 q0,{sum(word[0] == '-' for word in words) << 32};"
    for word in words:
        text += (
            f"cvt.u64.u32 q1,{word.lstrip('-')};{'sub' if word[0] == '-' else 'add'}.s64 q0,q0,q1;"
        )
    text += f"mov.b64 {{{d},t0}},q0;" if d != "t7" else "mov.b64 {t7,t0},q0;"
    return text + "".join(
        f"setp.gt.u32 {flag},t0,{n};" for n, flag in enumerate(filter(None, (p, q)))
    )


def _lea(m: Modifiers, d: str, p: str, a: str, b: str, *rest: str) -> str:
    """The shifted word is in t3. A sign or a complement on `a` applies to it, not to `a`."""
    *others, carry = rest if m.get("X") else (*rest, "!PT")
    mark, a, count = a[0] if a[0] in "-~" else "", a.lstrip("-~"), int(others[-1])
    if m.get("HI") and bool(m["SX32"]) == bool(others[0]):
        raise Unsupported
    if not m.get("HI"):
        text = f"shl.b32 t3,{a},{count};"
    elif m["SX32"]:
        text = f"shr.s32 t3,{a},{32 - count};"
    elif others[0] == "0":
        text = f"shr.u32 t3,{a},{32 - count};"
    else:
        text = f"shf.l.clamp.b32 t3,{a},{others[0]},{count};"
    return text + _add(d, p, "", [mark + "t3", b], (carry,))


def _multiply(m: Modifiers, d: str, a: str, b: str, c: str, carry: str = "") -> str:
    if "0" in (a, b) or b == "1":
        return _add(d, "", "", [a if b == "1" else "0", c], (carry or "!PT",))
    if carry:
        return f"mul.lo.s32 t3,{a},{b};" + _add(d, "", "", ["t3", c], (carry,))
    return f"mul.lo.s32 {d},{a},{b};" if c == "0" else f"mad.lo.s32 {d},{a},{b},{c};"


def _multiply_wide(m: Modifiers, d: str, p: str, a: str, b: str, c: str, carry: str) -> str:
    """`d` and `c` are pairs of words. With .HI, only the high word of `d` is kept."""
    kind = m["U32"] or "s32"
    if bool(carry) != bool(m["X"]) or (p and kind == "s32"):
        raise Unsupported
    result = f"{{t7,{d}}}" if m["part"] == "hi" else d
    if not p and not carry and c == "{0,0}":
        if m["part"] == "hi":
            return f"mul.hi.{kind} {d},{a},{b};"
        return f"mul.wide.{kind} q0,{a},{b};mov.b64 {d},q0;"
    if not p and not carry:
        return f"mov.b64 q1,{c};mad.wide.{kind} q0,{a},{b},q1;mov.b64 {result},q0;"
    # A product is at most 2^64 - 2^33 + 1, so adding the carry to it cannot overflow.
    text = f"mul.wide.{kind} q0,{a},{b};"
    if carry:
        text += select("t0", "1", "0", carry) + "cvt.u64.u32 q1,t0;add.s64 q0,q0,q1;"
    text += f"mov.b64 q1,{c};add.s64 q1,q0,q1;mov.b64 {result},q1;"
    return text + (f"setp.lt.u64 {p},q1,q0;" if p else "")


def _compare(m: Modifiers, p: str, q: str, a: str, b: str, c: str) -> str:
    return compare(m, m["U32"] or "s32", both(p, q), a, b, c)


def _compare_high(m: Modifiers, p: str, a: str, b: str, c: str, low: str) -> str:
    text = f"setp.eq.and.u32 p0,{a},{b},{low};setp.ne.u32 p1,{a},{b};"
    text += f"setp.{m['test']}.and.{m['U32'] or 's32'} p1,{a},{b},p1;or.pred p0,p0,p1;"
    return text + f"{m['with']}.pred {p or 'p2'},p0,{c};"


def _extreme(m: Modifiers, d: str, a: str, b: str, p: str) -> str:
    kind = m["U32"] or "s32"
    if p.endswith("PT"):
        return f"{'min' if p == 'PT' else 'max'}.{kind} {d},{a},{b};"
    raise Unsupported


def _add_long(_: Modifiers, low: str, high: str, *terms: str) -> str:
    return _sum("q0", list(terms), "s64", "q0") + f"mov.b64 {{{low},{high}}},q0;"


def _byte_differences(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    text = f"mov.b32 t0,{c if m['ACC'] else 0};"
    for at in range(0, 32, 8):
        text += f"bfe.u32 t1,{a},{at},8;bfe.u32 t2,{b},{at},8;"
        text += (
            "sad.u32 t0,t1,t2,t0;" if m["ACC"] else f"sad.u32 t1,t1,t2,0;bfi.b32 t0,t1,t0,{at},8;"
        )
    return f"{text}mov.b32 {d},t0;"


def _dot(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    if bool(m["half"]) != (m["ways"] == "2a"):
        raise Unsupported
    half = "." + m["half"] if m["half"] else ""
    return f"dp{m['ways']}{half}.{m['a'][0]}32.{m['b'][0]}32 {d},{a},{b},{c};"


RULES = (
    Rule(
        "IADD3|UIADD3", "b32 d, pred? p, pred? q = term a, term b, term c",
        lambda m, d, p, q, *terms: _add(d, p, q, list(terms)),
        "The two predicates count the carries out of the sum of three words.",
    ),
    Rule(
        "IADD3|UIADD3 X", "b32 d, pred? p, pred? q = u32 a, u32 b, u32 c, pred x, pred y",
        lambda m, d, p, q, a, b, c, *carries: _add(d, p, q, [a, b, c], carries),
        "Each true predicate adds one.", Role.SECOND,
    ),
    Rule(
        "LEA|ULEA", "b32 d, pred? p = term a, term b, number n", _lea,
        "It adds b to a shifted left.",
    ),
    Rule(
        "LEA|ULEA X", "b32 d, pred? p = b32 a, u32 b, number n, pred x", _lea,
        "The same, with a carry in.",
    ),
    Rule(
        "LEA|ULEA HI [SX32]", "b32 d, pred? p = term a, term b, b32? c, number n", _lea,
        "It adds b to the high word of the pair a and c, shifted left. With .SX32, c is a's sign.",
    ),
    Rule(
        "LEA|ULEA HI X [SX32]", "b32 d, pred? p = b32 a, u32 b, b32? c, number n, pred x", _lea,
        "The same, with a carry in.", Role.SECOND,
    ),
    Rule(
        f"{_IMAD} [MOV|IADD|SHL] [U32]", "b32 d = u32 a, u32 b, u32 c", _multiply,
        "The low word of a * b + c has no sign. MOV, IADD and SHL only name special operands.",
    ),
    Rule(
        f"{_IMAD} [U32] X", "b32 d = u32 a, u32 b, u32 c, pred x", _multiply,
        "The same, with a carry in.", Role.SECOND,
    ),
    Rule(
        f"{_IMAD} part=WIDE [U32] [X]", "v64 d, pred? p = b32 a, b32 b, v64 c, pred? x",
        _multiply_wide, "It adds the whole product to a pair of words.",
    ),
    Rule(
        f"{_IMAD} part=HI [U32] [X]", "b32 d, pred? p = b32 a, b32 b, v64 c, pred? x",
        _multiply_wide, "The same, of which it keeps the high word.", Role.SECOND,
    ),
    Rule(
        f"ISETP|UISETP {_TEST}", "pred p, pred q = b32 a, b32 b, pred c", _compare,
        "It is setp.",
    ),
    Rule(
        f"ISETP|UISETP {_TEST} EX", "pred p, true q = b32 a, b32 b, pred c, pred x",
        lambda m, p, _, *sources: _compare_high(m, p, *sources),
        "Where the high words are equal, the outcome for the low words decides.", Role.SECOND,
    ),
    Rule("IMNMX [U32]", "b32 d = b32 a, b32 b, pred p", _extreme, "True picks the lesser."),
    Rule("IABS", "b32 d = b32 a", "abs.s32 d,a;", "It is abs."),
    Rule(
        "VABSDIFF [U32]", "b32 d = b32 a, b32 b, b32 c", "sad<U32:s32> d,a,b,c;", "It is sad."
    ),
    Rule(
        "VABSDIFF4 U8 [ACC]", "b32 d = b32 a, b32 b, b32 c", _byte_differences,
        "It is sad on each byte. .ACC adds the four to c, and otherwise they stay in their places.",
    ),
    Rule(
        "IDP ways=4A|2A [half=LO|HI] a=S8|U8|S16|U16 b=S8|U8", "b32 d = b32 a, b32 b, b32 c", _dot,
        "It is dp4a or dp2a.",
    ),
    Rule(
        "MADHI [U32]", "b32 d = b32 a, b32 b, b32 c", "mad.hi<U32:s32> d,a,b,c;",
        "Where the low word that IMAD.HI adds is zero, it cannot carry.",
    ),
    Rule(
        "IADD64", "b32 l, b32 h = s64 a, s64 b, s64 c", _add_long,
        "An addition and the one that takes its carries are one sum of 64 bits.",
    ),
    Rule(
        "LEA64 [SX32]", "b32 l, b32 h = s64 a, s64 b, number n",
        lambda m, low, high, a, b, n: (f"cvt.s64.s32 q0,{a};shl.b64 q0,q0," if m["SX32"] else
            f"shl.b64 q0,{a},") + f"{n};" + _add_long(m, low, high, "q0", b),
        "So are a LEA and the LEA.HI.X that shifts the same word by the same count.",
    ),
    Rule(
        f"ISETP64 {_TEST}", "pred p = b64 a, b64 b, pred c",
        lambda m, p, a, b, c: compare(m, "u64" if m["U32"] else "s64", p, a, b, c),
        "An unsigned test of the low words and the same test of the high words are one of 64 bits.",
    ),
)  # fmt: skip
