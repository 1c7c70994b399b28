"""Moves, logic, shifts and bit fields."""

from functools import cache

from wheelpatch.kernels.lifting.rules import Modifiers, Rule, select
from wheelpatch.kernels.traps import Unsupported

_INPUTS = (0xF0, 0xCC, 0xAA)  # The truth tables of a, b and c.
_SPECIAL = {
    **{f"SR_TID.{axis.upper()}": f"tid.{axis}" for axis in "xyz"},
    **{f"SR_CTAID.{axis.upper()}": f"ctaid.{axis}" for axis in "xyz"},
    **{f"SR_{test.upper()}MASK": f"lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge")},
    "SR_LANEID": "laneid",
    "SR_VIRTUALSMID": "smid",
    "SR_CLOCKLO": "clock",
    "SR_GLOBALTIMERLO": "globaltimer_lo",
}  # fmt: skip
_WIDE_SPECIAL = {"SRZ": "0", "SR_CLOCKLO": "%clock64", "SR_GLOBALTIMERLO": "%globaltimer"}
# The selectors that handle small integers. ptxas sees through these spellings, but not prmt.
_HALVES = "{{.reg .b16 h<3>;mov.b32 t0,{a};mov.b32 t1,{c};cvt.u16.u32 h0,t0;mov.b32 {{h1,h2}},t1;"
_NARROW_MOVES = {
    str(0x8880): "mov.b32 t0,{a};cvt.s32.s8 {d},t0;",
    str(0x9910): "mov.b32 t0,{a};cvt.s32.s16 {d},t0;",
    str(0x5410): _HALVES + "mov.b32 {d},{{h0,h1}};}}",
    str(0x7610): _HALVES + "mov.b32 {d},{{h0,h2}};}}",
}


def _special(_: Modifiers, d: str, name: str) -> str:
    if name not in _SPECIAL:
        raise Unsupported
    return f"mov.u32 {d},%{_SPECIAL[name]};"


def _wide_special(_: Modifiers, d: str, name: str) -> str:
    if name not in _WIDE_SPECIAL:
        raise Unsupported
    return f"mov.u64 {d},{_WIDE_SPECIAL[name]};"


def _logic(m: Modifiers, d: str, a: str, b: str, c: str, table: str) -> str:
    if c == "0" and (simple := {0x40: "and", 0x54: "or", 0x14: "xor"}.get(int(table) & 0x55)):
        return f"{simple}.b32 {d},{a},{b};"
    if (a, c, table) == ("0", "0", "51"):
        return f"not.b32 {d},{b};"
    return f"lop3.b32 {d},{a},{b},{c},{table};"


def _logic_and_test(m: Modifiers, p: str, d: str, a: str, b: str, c: str, n: str, q: str) -> str:
    text = _logic(m, d, a, b, c, n)
    if not p:
        return text
    if q == "!PT" and not m["PAND"]:
        return f"{text}setp.ne.u32 {p},{d},0;"
    return f"{text}setp.ne.{'and' if m['PAND'] else 'or'}.u32 {p},{d},0,{q};"


@cache
def _formulas() -> dict[int, str]:
    """For each truth table of three inputs, a shortest formula, in postfix order."""
    levels = [{0xFF: "T", 0: "F"}]
    for name, table in zip("abc", _INPUTS, strict=True):
        levels[0] |= {table: name, table ^ 0xFF: name.upper()}
    found = dict(levels[0])
    while len(found) < 256:
        level = {}
        for left, right in zip(levels, reversed(levels), strict=True):
            for x, one in left.items():
                for y, other in right.items():
                    for table, sign in ((x & y, "&"), (x | y, "|"), (x ^ y, "^")):
                        if table not in found:
                            found[table] = level[table] = one + other + sign
        levels.append(level)
    return found


def _predicate_logic(_: Modifiers, p: str, q: str, a: str, b: str, c: str, n: str, m: str) -> str:
    if not q:
        return _formula(p or "p2", a, b, c, n)
    return _formula("y0", a, b, c, n) + _formula(q, a, b, c, m) + f"mov.pred {p or 'p2'},y0;"


def _formula(p: str, a: str, b: str, c: str, n: str) -> str:
    """Constant and negated inputs are folded into the table first."""
    inputs = [
        (0xFF if name.endswith("PT") else table) ^ (0xFF if name[0] == "!" else 0)
        for name, table in zip((a, b, c), _INPUTS, strict=True)
    ]
    rows = (sum((x >> row & 1) << 2 - i for i, x in enumerate(inputs)) for row in range(8))
    table = sum((int(n) >> chosen & 1) << row for row, chosen in enumerate(rows))
    names = {"T": "PT", "F": "!PT"}
    for letter, name in zip("abc", (a, b, c), strict=True):
        names |= {letter: name.lstrip("!"), letter.upper(): "!" + name.lstrip("!")}
    formula, text, stack = _formulas()[table], "", list[str]()
    for place, sign in enumerate(formula, 1):
        if sign in names:
            stack.append(names[sign])
            continue
        into = p if place == len(formula) else f"p{len(stack) - 2}"
        operation = {"&": "and", "|": "or", "^": "xor"}[sign]
        text += f"{operation}.pred {into},{stack[-2]},{stack[-1]};"
        stack[-2:] = [into]
    return text or f"{'not' if stack[0][0] == '!' else 'mov'}.pred {p},{stack[0].lstrip('!')};"


def _shift(m: Modifiers, d: str, low: str, count: str, high: str) -> str:
    """It shifts the pair `low`, `high` and keeps one word. The type sets the greatest count."""
    left, sign, width, text = m["way"] == "l", m["type"][0], int(m["type"][1:]), ""
    if m["W"]:
        text, count = f"and.b32 t0,{count},{width - 1};", "t0"
    if left != bool(m["HI"]):
        return text + (f"shl.b32 {d},{low}," if left else f"shr.{sign}32 {d},{high},") + f"{count};"
    if width == 32 or (count.isdigit() and int(count) <= 32):
        return f"{text}shf.{m['way']}.clamp.b32 {d},{low},{high},{count};"
    text += f"mov.b64 q0,{{{low},{high}}};{'shl.b' if left else 'shr.' + sign}64 q0,q0,{count};"
    return text + (f"mov.b64 {{t7,{d}}},q0;" if left else f"cvt.u32.u64 {d},q0;")


def _permute(m: Modifiers, d: str, a: str, selector: str, c: str) -> str:
    if selector in _NARROW_MOVES and not m["mode"]:
        return _NARROW_MOVES[selector].format(d=d, a=a, c=c)
    return f"prmt.b32{'.' * bool(m['mode'])}{m['mode']} {d},{a},{c},{selector};"


def _limited(m: Modifiers, into: str, count: str) -> str:
    return f"and.b32 {into},{count},31;" if m["W"] else f"min.u32 {into},{count},32;"


def _chosen(m: Modifiers, file: str, mask: str) -> list[tuple[str, int]]:
    """The predicates that a mask names, each with its bit in the word."""
    if int(mask) >> 7:
        raise Unsupported
    first = 8 * int(m.get("byte", "")[1:] or 0)
    return [(f"{file}{n}", 1 << first + n) for n in range(7) if int(mask) >> n & 1]


def _to_predicates(m: Modifiers, file: str, a: str, mask: str) -> str:
    chosen = _chosen(m, file, mask)
    return "".join(f"and.b32 t0,{a},{bit};setp.ne.u32 {p},t0,0;" for p, bit in chosen)


def _from_predicates(m: Modifiers, d: str, file: str, a: str, mask: str) -> str:
    chosen = _chosen(m, file, mask)
    text = f"and.b32 t0,{a},{0xFFFFFFFF - sum(bit for _, bit in chosen)};"
    text += "".join(f"selp.b32 t1,{bit},0,{p};or.b32 t0,t0,t1;" for p, bit in chosen)
    return f"{text}mov.b32 {d},t0;"


def _first_lane(_: Modifiers, p: str, d: str, a: str) -> str:
    """The predicate says that the lanes' values differ. ptxas asks that of a mask, and if they do,
    keeps `BRA.DIV` from the code with explicit masks. That code is right for any, so they never do.
    """
    if p and d != "t7":
        raise Unsupported
    first = "activemask.b32 t0;brev.b32 t1,t0;bfind.shiftamt.u32 t1,t1;"
    return f"mov.pred {p},0;" if p else f"{first}shfl.sync.idx.b32 {d},{a},t1,31,t0;"


RULES = (
    Rule("MOV|UMOV", "b32 d = b32 a", "mov.b32 d,a;", "It is mov."),
    Rule(
        "R2UR", "pred? p, b32 d = b32 a", _first_lane,
        "It takes the value of the first lane there, and ptxas 11.8 uses it for such a shuffle.",
    ),
    Rule("S2R|S2UR", "b32 d = name s", _special, "PTX has the same special registers."),
    Rule("CS2R 32", "b32 d = name s", _special, "As above."),
    Rule("CS2R", "b64 d = name s", _wide_special, "The same for the clocks, and for a zero."),
    Rule(
        "SEL|USEL", "b32 d = b32 a, b32 b, pred p", lambda m, *operands: select(*operands),
        "It is selp.",
    ),
    Rule(
        "LOP3|ULOP3 LUT [PAND]", "pred? p, b32 d = b32 a, b32 b, b32 c, number n, pred q",
        _logic_and_test, "It is lop3, and the predicate says whether the result is not zero.",
    ),
    Rule(
        "PLOP3|UPLOP3 LUT", "pred p, pred q = truth a, truth b, truth c, number n, number m",
        _predicate_logic, "Each result has a truth table, and so a formula of and, or and xor.",
    ),
    Rule(
        "SHF|USHF way=L|R [W] type=U32|S32|U64|S64 [HI]", "b32 d = b32 a, b32 n, b32 c", _shift,
        "PTX limits a count as the machine does, and .W takes it modulo the width.",
    ),
    Rule(
        "PRMT|UPRMT [mode=F4E|B4E|RC8|ECL|ECR|RC16]", "b32 d = b32 a, b32 s, b32 c",
        _permute, "It is prmt, with the selector in the middle.",
    ),
    Rule(
        "SGXT|USGXT [W] [U32]", "b32 d = b32 a, b32 n",
        lambda m, d, a, n: f"{_limited(m, 't0', n)}bfe.{m['U32'] or 's32'} {d},{a},0,t0;",
        "bfe extends a field that starts at bit 0 in the same way.",
    ),
    Rule(
        "BMSK|UBMSK [W]", "b32 d = b32 a, b32 n",
        lambda m, d, a, n: f"{_limited(m, 't0', a)}{_limited(m, 't1', n)}bfi.b32 {d},-1,0,t0,t1;",
        "bfi sets the same field, and also stops at bit 31.",
    ),
    Rule("POPC|UPOPC", "b32 d = u32 a", "popc.b32 d,a;", "It is popc."),
    Rule("BREV|UBREV", "b32 d = b32 a", "brev.b32 d,a;", "It is brev."),
    Rule(
        "FLO|UFLO [U32] [SH]", "b32 d = u32 a",
        lambda m, d, a: f"bfind{'.shiftamt' * bool(m['SH'])}.{m['U32'] or 's32'} {d},{a};",
        "It is bfind.",
    ),
    Rule(
        "R2P", "preds p = u8 a, number n", _to_predicates,
        "Each predicate that the mask names takes its bit of the byte.",
    ),
    Rule(
        "P2R|UP2UR [byte=B1|B2|B3]", "b32 d = preds p, b32 a, number n", _from_predicates,
        "Each predicate that the mask names replaces its bit of the byte.",
    ),
    Rule(
        "I2I to=S8|U8|S16|U16 S32 SAT", "b32 d = b32 a", "cvt.sat<to>.s32 d,a;", "It is cvt.sat."
    ),
    Rule(
        "I2IP to=S8|U8 S32 SAT", "b32 d = b32 a, b32 b, u16 c",
        "cvt.pack.sat<to>.s32.b32 d,a,b,c;", "It is cvt.pack.",
    ),
)  # fmt: skip
