"""What came with 8.0 for narrow floats: bfloat16, packed conversions and 8-bit floats."""

from wheelpatch.kernels.lifting.rules import Modifiers, Rule
from wheelpatch.kernels.traps import Unsupported

_CLAMPS = "[SATFINITE] [RELU]"
_BYTE = "E4M3|E5M2"
_PAIRS = "f16x2 d = f16x2 a, f16x2 b"


def _flags(m: Modifiers, *names: str) -> str:
    return "".join(f".{m[name]}" for name in names if m.get(name))


def _packed(m: Modifiers, d: str, high: str, low: str) -> str:
    rounding, clamps = m["round"] or "rn", _flags(m, "RELU", "SATFINITE")
    return f"cvt.{rounding}{clamps}.{m['to'] or 'f16'}x2.f32 {d},{high},{low};"


def _to_bfloat(m: Modifiers, d: str, a: str) -> str:
    return f"{{.reg .b16 h0;cvt.{m['round'] or 'rn'}.bf16.f32 h0,{a};cvt.u32.u16 {d},h0;}}"


def _to_bytes(m: Modifiers, d: str, *sources: str) -> str:
    """The low half of the last source goes above the two bytes."""
    *values, kept = sources
    kind = "f32" if len(values) == 2 else "f16x2"
    convert = f"cvt.rn.satfinite{_flags(m, 'RELU')}.{m['to']}x2.{kind} h0,{','.join(values)};"
    return f"{{.reg .b16 h<2>;{convert}cvt.u16.u32 h1,{kept};mov.b32 {d},{{h0,h1}};}}"


def _on_half(statement: str, d: str, a: str) -> str:
    return f"{{.reg .b16 h0;cvt.u16.u32 h0,{a};{statement.format(d)}}}"


def _from_bytes(m: Modifiers, d: str, a: str) -> str:
    return _on_half(f"cvt.rn{_flags(m, 'RELU')}.f16x2.{m['from']}x2 {{0}},h0;", d, a)


def _approximate(m: Modifiers, d: str, a: str) -> str:
    return _on_half(f"{m['do']}.approx.f16 h0,h0;cvt.u32.u16 {{0}},h0;", d, a)


def extreme(m: Modifiers, kind: str, d: str, a: str, b: str, p: str) -> str:
    """`min` or `max` on floats of any kind."""
    if not p.endswith("PT") or (m["FTZ"] and kind == "bf16x2"):
        raise Unsupported
    flags = _flags(m, "FTZ") + ".NaN" * bool(m["NAN"]) + ".xorsign.abs" * ("XORSIGN" in m)
    return f"{'min' if p == 'PT' else 'max'}{flags}.{kind} {d},{a},{b};"


def _extreme_pair(m: Modifiers, *operands: str) -> str:
    return extreme(m, "bf16x2" if m["BF16_V2"] else "f16x2", *operands)


RULES = (
    Rule(
        f"F2FP {_CLAMPS} [to=F16|BF16] [F32] PACK_AB [round=RZ]", "b32 d = f32 a, f32 b", _packed,
        "It is cvt to a pair, with a in the upper half.",
    ),
    Rule(
        f"F2FP {_CLAMPS} [to=F16|BF16] [F32] MERGE_C [round=RZ]", "b32 d = f32 a, zero c",
        lambda m, d, a, _: _packed(m, d, "0f00000000", a), "The same, with zeros above one half.",
    ),
    Rule(
        "F2F to=BF16 F32 [round=RZ]", "b32 d = f32 a", _to_bfloat, "It is cvt to one bfloat16.",
    ),
    Rule(
        f"F2FP SATFINITE [RELU] to={_BYTE} F32 PACK_AB_MERGE_C", "b32 d = f32 a, f32 b, u16 c",
        _to_bytes, "It is cvt to a pair of 8-bit floats, below another such pair.",
    ),
    Rule(
        f"F2FP SATFINITE [RELU] to={_BYTE} F16 UNPACK_B_MERGE_C", "b32 d = f16x2 a, u16 c",
        _to_bytes, "The same from a pair of halves.",
    ),
    Rule(
        f"F2FP [RELU] F16 from={_BYTE} UNPACK_B", "b32 d = u16 a", _from_bytes,
        "It is cvt from a pair of 8-bit floats.",
    ),
    Rule(
        "HFMA2 BF16_V2 [RELU]", f"{_PAIRS}, f16x2 c", "fma.rn<RELU>.bf16x2 d,a,b,c;",
        "It is fma. Signs and selectors act on a pair of bfloat16 as on a pair of halves.",
    ),
    Rule(
        "HMNMX2 [BF16_V2] [FTZ] [NAN]", f"{_PAIRS}, pred p", _extreme_pair,
        "True picks the lesser.",
    ),
    Rule(
        "HMNMX2 [BF16_V2] [FTZ] [NAN] XORSIGN", "b32 d = magnitudes a, magnitudes b, pred p",
        _extreme_pair, "The sign comes from the operands as they were before their bars.",
    ),
    Rule("MUFU do=EX2|TANH F16", "b32 d = f16 a", _approximate, "It is ex2 or tanh on a half."),
)  # fmt: skip
