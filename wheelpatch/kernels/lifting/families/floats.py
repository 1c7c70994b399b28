"""Floating point in 16, 32 and 64 bits, and conversions.

Every rounding is spelled out. Without `.rn`, ptxas may fuse a multiplication and an addition that
the machine code keeps apart.
"""

import struct

from wheelpatch.kernels.lifting.families.halves import extreme
from wheelpatch.kernels.lifting.rules import Modifiers, Role, Rule, both, compare, select
from wheelpatch.kernels.traps import Unsupported

_ROUND = "[round=RM|RP|RZ]"
_TO_INTEGER = "[round=FLOOR|CEIL|TRUNC]"
_TEST = "test=LT|EQ|LE|GT|NE|GE|NUM|NAN|LTU|EQU|LEU|GTU|NEU|GEU [FTZ] with=AND|OR|XOR"
_INTEGERS = "S8|U8|S16|U16|U32|S64|U64"
_MINUS_ZERO = str(1 << 15)


def _literal(value: float) -> str:
    return "0f" + struct.pack(">f", value).hex().upper()


def _kind(m: Modifiers, kind: str) -> str:
    return f"ftz.{kind}" if m["FTZ"] else kind


def _scaled(m: Modifiers, d: str, a: str, b: str) -> str:
    factor = int(m["scale"][1]) ** (1 if m["scale"][0] == "m" else -1)
    kind = f"{m['round'] or 'rn'}.{_kind(m, 'f32')}"
    return f"mul.{kind} t0,{a},{_literal(factor)};mul.{kind} {d},t0,{b};"


def _extreme(m: Modifiers, *operands: str) -> str:
    return extreme(m, "f32", *operands)


def _fused_halves(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    if m["SAT"] and m["RELU"]:
        raise Unsupported
    flags = "".join(f".{m[flag]}" for flag in ("FTZ", "SAT", "RELU") if m[flag])
    return f"fma.rn{flags}.f16x2 {d},{a},{b},{c};"


def _to_bytes(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    whole = f"cvt.{m['round'] or 'rni'}.s32.f32"
    return f"{whole} t0,{a};{whole} t1,{b};cvt.pack.sat.{m['to']}.s32.b32 {d},t0,t1,{c};"


def _double_extreme(m: Modifiers, p: str, q: str, a: str, b: str, _: str) -> str:
    text = f"{m['which']}.f64 q0,{a},{b};mov.b64 q1,{a};"
    text += f"setp.eq.b64 {p},q0,q1;" if p else ""
    return text + (f"setp.nan.f64 {q},q0,q0;" if q else "")


def _set(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    true = "1065353216" if m["BF"] else "-1"
    return compare(m, _kind(m, "f32"), "p0", a, b, c) + select(d, true, "0", "p0")


def _set_halves(m: Modifiers, d: str, a: str, b: str, c: str) -> str:
    kind = _kind(m, "f16x2.f16x2" if m["BF"] else "u32.f16x2")
    return compare(m, kind, d, a, b, c).replace("setp", "set")


def _compare_halves(m: Modifiers, p: str, q: str, a: str, b: str, c: str) -> str:
    return compare(m, _kind(m, "f16x2"), f"{p or 'p0'}|{q or 'p1'}", a, b, c)


def _widened(m: Modifiers, d: str, *sources: str) -> str:
    """Adding -0 changes nothing, and is how the compiler writes a plain conversion."""
    do, flags = m["op"][1:4].lower(), ".ftz" * bool(m["FTZ"]) + ".sat" * bool(m["SAT"])
    if do == "add" and not flags and _MINUS_ZERO in sources:
        a = sources[sources[0] == _MINUS_ZERO]
        if not a.isdigit():
            return f"cvt.f32.f16 {d},{a};"
    text = "".join(f"mov.b32 t{n},{source};" for n, source in enumerate(sources))
    halves = ",".join(f"t{n}" for n in range(len(sources)))
    return f"{text}{do}.rn{flags}.f16x2 t0,{halves};cvt.f32.f16 {d},t0;"


def _to_whole(m: Modifiers, to: str, source: str, d: str, a: str) -> str:
    """Only a float of 32 bits can be flushed to zero. That is the source unless one is named."""
    if m["FTZ"] and source:
        raise Unsupported
    return f"cvt.{m['round'] or 'rni'}{'.ftz' * bool(m['FTZ'])}.{to}.{source or 'f32'} {d},{a};"


def _to_float(m: Modifiers, d: str, a: str) -> str:
    to, source = m["to"] or "f32", m["from"] or "f32"
    rounding = f".{m['round'] or 'rn'}" if to < source else ""
    ftz = ".ftz" if m["FTZ"] else ""
    return f"cvt{rounding}{ftz}.{to}.{source} {d},{a};"


_LEAST, _GREATEST = _literal(2.0**-60), _literal(2.0**60)
_UNSAFE = f"""abs.f32 t0,a; abs.f32 t1,b; setp.ltu.f32 p0,t0,{_LEAST};
    setp.ltu.or.f32 p0,t1,{_LEAST},p0; max.f32 t0,t0,t1; setp.gt.or.f32 p,t0,{_GREATEST},p0;"""
_HIGH_WORD = "mov.b64 q0,{0,a}; %s.approx.ftz.f64 q0,q0; mov.b64 {t7,d},q0;"
_F32, _F64, _F16 = (f"{k} d = {k} a, {k} b" for k in ("f32", "f64", "f16x2"))

RULES = (
    Rule(f"FADD [FTZ] {_ROUND} [SAT]", _F32, "add<round:rn><FTZ><SAT>.f32 d,a,b;", "It is add."),
    Rule(f"FMUL [FTZ] {_ROUND} [SAT]", _F32, "mul<round:rn><FTZ><SAT>.f32 d,a,b;", "It is mul."),
    Rule(
        f"FMUL [FTZ] scale=D2|D4|D8|M2|M4|M8 {_ROUND}", _F32, _scaled,
        "Scaling by a power of two is exact, unless the scaled value leaves the normal range.",
    ),
    Rule(
        f"FFMA [FTZ] {_ROUND} [SAT]", f"{_F32}, f32 c", "fma<round:rn><FTZ><SAT>.f32 d,a,b,c;",
        "It is fma.",
    ),
    Rule("FMNMX [FTZ] [NAN]", f"{_F32}, pred p", _extreme, "True picks the lesser."),
    Rule(
        "FMNMX [FTZ] [NAN] XORSIGN", "f32 d = magnitude a, magnitude b, pred p", _extreme,
        "The sign comes from the operands as they were before their bars.",
    ),
    Rule(
        "FSEL", "b32 d = signed a, signed b, pred p", lambda m, *operands: select(*operands),
        "It moves bits, which may be half of a double, so signs are changed with bit operations.",
    ),
    Rule(
        f"FSETP {_TEST}", "pred p, pred q = f32 a, f32 b, pred c",
        lambda m, p, q, *sources: compare(m, _kind(m, "f32"), both(p, q), *sources), "It is setp.",
    ),
    Rule(f"FSET [BF] {_TEST}", f"{_F32}, pred c", _set, "True is 1.0 with .BF, and else all ones."),
    Rule(
        "FCHK", "pred p = f32 a, f32 b", _UNSAFE,
        "It sends a division to the slow path, which is right for any operands. Between 2^-60 and"
        " 2^60 nothing in the fast path can overflow or underflow.",
    ),
    Rule(
        "MUFU do=RCP|SQRT|EX2|LG2", "f32 d = f32 a", "<do>.approx.ftz.f32 d,a;",
        "With .ftz, the approximate instruction is this one alone.",
    ),
    Rule("MUFU RSQ", "f32 d = f32 a", "rsqrt.approx.ftz.f32 d,a;", "As above."),
    Rule("MUFU TANH", "f32 d = f32 a", "tanh.approx.f32 d,a;", "It is tanh."),
    Rule("MUFU RCP64H", "b32 d = signed a", _HIGH_WORD % "rcp", "It maps a double's high word."),
    Rule("MUFU RSQ64H", "b32 d = signed a", _HIGH_WORD % "rsqrt", "As above."),
    Rule(
        "MUFU do=SIN|COS", "f32 d = f32 a", "mul.rn.f32 t0,a,0f40C90FDB; <do>.approx.ftz.f32 d,t0;",
        "Its angle is in turns, and that of PTX in radians.", Role.SECOND,
    ),
    Rule(
        "RADIANS do=SIN|COS", "f32 d = f32 a", "<do>.approx.ftz.f32 d,a;",
        "PTX's instruction becomes a multiplication by 1/2pi and the MUFU that follows it.",
    ),
    Rule(f"DADD {_ROUND}", _F64, "add<round:rn>.f64 d,a,b;", "It is add."),
    Rule(f"DMUL {_ROUND}", _F64, "mul<round:rn>.f64 d,a,b;", "It is mul."),
    Rule(f"DFMA {_ROUND}", f"{_F64}, f64 c", "fma<round:rn>.f64 d,a,b,c;", "It is fma."),
    Rule(
        f"DSETP {_TEST.replace('[FTZ]', '')}", "pred p, pred q = f64 a, f64 b, pred c",
        lambda m, p, q, *sources: compare(m, "f64", both(p, q), *sources), "It is setp.",
    ),
    Rule(
        "DSETP which=MIN|MAX AND", "pred p, pred q = f64 a, f64 b, true c", _double_extreme,
        "The first predicate says that a is the one to pick, and the second that both are NaNs.",
    ),
    Rule("HADD2 [FTZ] [SAT]", _F16, "add.rn<FTZ><SAT>.f16x2 d,a,b;", "It is add on a pair."),
    Rule("HMUL2 [FTZ] [SAT]", _F16, "mul.rn<FTZ><SAT>.f16x2 d,a,b;", "It is mul on a pair."),
    Rule(
        "HFMA2 MMA", "b32 d = minus_zero a, zero b, number n", "mov.b32 d,n;",
        "Adding -0 changes nothing, and is how the compiler has an idle unit set a register.",
    ),
    Rule(
        "HFMA2 [MMA] [FTZ] [SAT] [RELU]", f"{_F16}, f16x2 c", _fused_halves,
        "It is fma on a pair. .MMA only names the unit that computes it.",
    ),
    Rule(
        "HADD2|HMUL2 F32 [FTZ] [SAT]", "f32 d = half a, half b", _widened,
        "It takes one half of each, rounds the result to a half, and widens that.",
    ),
    Rule("HFMA2 F32 [FTZ] [SAT]", "f32 d = half a, half b, half c", _widened, "As above."),
    Rule(
        f"HSETP2 {_TEST}", "pred p, pred q = f16x2 a, f16x2 b, pred c", _compare_halves,
        "It is setp on a pair, with the low half's outcome first.",
    ),
    Rule(f"HSET2 [BF] {_TEST}", f"{_F16}, pred c", _set_halves, "It is set on a pair."),
    Rule(
        f"F2F [FTZ] to=F16|F32|F64 from=F16|F32|F64 {_ROUND}", "<to> d = <from> a", _to_float,
        "It is cvt. A half fills the low end of its register, and zeros the rest.",
    ),
    Rule(
        f"FRND [type=F16|F64] [FTZ] {_TO_INTEGER}", "<type:f32> d = <type:f32> a",
        lambda m, d, a: _to_whole(m, m["type"] or "f32", m["type"], d, a),
        "It is cvt to a whole number.",
    ),
    Rule(
        f"F2I [FTZ] [to={_INTEGERS}] [from=F16|F64] {_TO_INTEGER} [NTZ]",
        "<to:s32> d = <from:f32> a",
        lambda m, d, a: _to_whole(m, m["to"] or "s32", m["from"], d, a),
        "It is cvt, which has .NTZ (a NaN gives zero) for just the types that the compiler does.",
    ),
    Rule(
        f"I2F [to=F16|F64] [from={_INTEGERS}] {_ROUND}", "<to:f32> d = <from:s32> a",
        "cvt<round:rn><to:f32><from:s32> d,a;", "It is cvt.",
    ),
    Rule(
        "I2FP F32 from=S32|U32 [round=RZ]", "f32 d = b32 a", "cvt<round:rn>.f32<from> d,a;",
        "As above.",
    ),
    Rule(
        "F2IP to=S8|U8 F32 [round=TRUNC] NTZ", "b32 d = f32 a, f32 b, u16 c", _to_bytes,
        "It is cvt.pack of two floats that cvt has made whole.",
    ),
)  # fmt: skip
