"""Programs for what came with 7.5, 8.0, 8.6 and 8.9, in the notation of `variations.py`."""

# ruff: noqa: E501

import itertools

from tests.kernels.lifting.cases import _APART, _HALF, _in_a_loop
from tests.kernels.lifting.round_trip import Case
from tests.kernels.lifting.variations import _GLOBAL, _H, _WINDOW, _access, _choices, _code, _varied

_X = "mov.b32 x,<h0,h0>"
_BYTES = "{e4m3x2|e5m2x2}"
_REDUCTION = "{add.u32|add.s32|min.s32|min.u32|max.s32|max.u32|and.b32|or.b32|xor.b32}"

_LINES = {
    75: f"""
{{ex2|tanh}}.approx.f16 h0,$h; {_H}
tanh.approx.f16x2 h,a
ex2.approx.f16 h0,$h; cvt.u32.u16 h,h0
""",
    80: f"""
cvt.{{rn|rz}}{{|.relu}}.{{f16x2.f32 h|bf16x2.f32 x}},$f,$f
cvt.{{rn|rz}}{{|.relu}}.f16.f32 h0,$f; {_H}
cvt.rn.relu.f16.f32 h0,$f; cvt.u32.u16 h,h0
cvt.{{rn|rz}}{{|.relu}}.bf16.f32 h0,$f; {_X}
cvt.rn.bf16.f32 h0,$f; cvt.u32.u16 x,h0
abs.f32 r0,a; cvt.rz.bf16.f32 h0,r0; cvt.u32.u16 x,h0
mov.b32 <h0,h1>,b; neg.f16 {{h0,h0|h1,h1}}; mov.b32 r0,<h0,h1>; fma.rn.sat.f16x2 h,a,r0,c
cvt.rna.tf32.f32 f,$f
cvt.f32.bf16 f,$h
fma.rn{{|.relu}}.bf16x2 x,$B,$B,$B
fma.rn.bf16 h0,$b,$b,$b; {_X}
{{neg|abs}}.bf16x2 x,$B
fma.rn{{|.ftz}}.relu.f16x2 h,$H,$H,$H
{{min|max}}{{|.ftz}}.NaN.f32 f,$f,$f
{{min|max}}{{|.ftz}}{{|.NaN}}.f16x2 h,$H,$H
{{min|max}}{{|.NaN}}.bf16x2 x,a,b
cvt.{{rz|rn}}.f32.{{s32|u32}} f,$i
cvt.{{rni|rzi}}.u8.f32 x,$f
cvt.{{rni|rzi}}.s32.f32 r0,$f; cvt.rni.s32.f32 r1,$f; cvt.pack.sat.{{s8|u8}}.s32.b32 x,r0,r1,$i
cvt.rzi.s32.f32 r0,a; cvt.rzi.s32.f32 r1,b; cvt.pack.sat.{{s8|u8}}.s32.b32 x,r0,r1,c
redux.sync.{_REDUCTION} x,$i,-1
match.all.sync.b32 x,a,-1
mov.pred p1,0; vote.sync.all.pred p0,p1,-1; selp.b32 x,a,7,p0
mov.pred p1,1; vote.sync.any.pred p0,p1,-1; selp.b32 x,a,7,p0
""",
    86: """
{min|max}{|.ftz}{|.NaN}.xorsign.abs.f32 f,$f,$f
{min|max}{|.ftz}{|.NaN}.xorsign.abs.f16x2 h,$H,$H
{min|max}{|.NaN}.xorsign.abs.bf16x2 x,a,b
""",
}
_SINCE_CUDA_12 = {
    80: """
cvt.{rn|rz}{|.relu}.satfinite.{f16x2.f32 h|bf16x2.f32 x},a,b
cvt.rn.satfinite.{f16|bf16}.f32 h0,a; cvt.u32.u16 x,h0
""",
    89: f"""
cvt.rn.satfinite{{|.relu}}.{_BYTES}.f32 h0,$f,$f; cvt.u32.u16 x,h0
cvt.rn.satfinite.e4m3x2.f32 h0,a,b; cvt.rn.satfinite.{_BYTES}.f32 h1,b,c; mov.b32 x,<h0,h1>
cvt.rn.satfinite{{|.relu}}.{_BYTES}.f16x2 h0,$H; cvt.u32.u16 x,h0
cvt.rn.satfinite.e4m3x2.f16x2 h0,a; cvt.rn.satfinite.{_BYTES}.f16x2 h1,b; mov.b32 x,<h0,h1>
cvt.rn{{|.relu}}.f16x2.{_BYTES} h,$h
""",
}


def _plain(lines, since):
    """Each choice of modifiers, with plain sources."""
    statements = (each for line in lines.strip().split("\n") for each in _choices(line))
    return [_case(next(_code(statement)), since) for statement in statements]


def _case(code, since):
    registers = ".reg .b16 v16_<3>,u16; .reg .b32 v32_<3>,u32;"
    return Case(f"{registers} {code}", ulps=int("approx" in code), since=since)


_MEETINGS = [
    "redux.sync.add.u32 x,a,-1; redux.sync.min.s32 y,b,-1;",
    f"{_HALF} selp.b32 r0,0xffff,0xffff0000,p1; redux.sync.xor.b32 x,a,r0;",
    f"{_HALF} @p1 redux.sync.max.u32 x,a,0xffff;",
    f"{_HALF} @p1 bra other; redux.sync.add.u32 x,a,0xffff0000; bra done;"
    "\nother: redux.sync.or.b32 x,b,0xffff;\ndone:",
]
# Only some warps get here, and ptxas cannot tell that they are whole. Their mask is a constant.
_SHUFFLE = "shfl.sync.bfly.b32 r0,a,1,31,-1; mad.lo.u32 a,a,3,r0;"
_AGAIN = "add.u32 r7,r7,32; setp.lt.u32 p1,r7,99; @p1 bra round;"
_GUESSED = [
    f"and.b32 r7,tid,32; setp.gt.u32 p0,tid,31; @p0 bra done; {code} mov.b32 x,a;\ndone: bar.sync 0;"
    for meetings in (_SHUFFLE, 2 * _SHUFFLE + "vote.sync.ballot.b32 y,P,-1;", "bar.warp.sync -1;")
    for code in (meetings, f'\nround: .pragma "nounroll"; {meetings} {_AGAIN}')
]
# ptxas counts the lanes that add one at a shared address, and gathers what others add there.
_COUNTS = [
    f"st.shared.b32 [ours],b; bar.sync 0; and.b32 r0,a,15; mov.u32 r1,tile; {place} {update};"
    " bar.sync 0; ld.shared.b32 x,[ours];"
    for place in (
        "",
        "mad.lo.u32 r1,r0,4,r1;",
        "mad.lo.u32 r1,r0,12,r1;",
        "mad.lo.u32 r1,r0,16,r1;",
    )
    for update in ("@P red.shared.add.u32 [r1+16],1", "@P red.shared.max.u32 [r1],a")
]

# A thread copies from its own record, over what it has stored. A wait that is lost leaves that.
_BEFORE = "st.shared.v4.b32 [ours],{c,b,a,c}; and.b32 r0,a,{sizes};"
_AFTER = "ld.shared.v2.b32 {x,y},[ours]; ld.shared.b64 X,[ours+8];"
_COPIES = """
cp.async.{ca|cg}.shared.global{|.L2::64B|.L2::128B|.L2::256B} [ours],[at+16],16; cp.async.wait_all
cp.async.ca.shared.global [ours+8],[at+24],{4|8}{|,P|,3|,r0}; cp.async.wait_all
not.pred p0,P; cp.async.cg.shared.global [ours],[at],16,{P|p0|0|12|r0}; cp.async.wait_all
selp.b32 r1,16,0,P; cp.async.cg.shared.global [ours],[at],16,r1; cp.async.wait_all
@P cp.async.cg.shared.global [ours],[at],16; cp.async.commit_group; cp.async.wait_group 0
ld.global.L2::256B.b32 f,[at+44]
mov.b64 q0,0x12f0000000000000; ld.global.L2::cache_hint.b32 f,[at+44],q0
"""
_COMMIT = "cp.async.commit_group;"
# Each of three stages is read as soon as it may be.
STAGED = Case(
    "st.shared.v4.b32 [ours],{c,c,c,c};"
    + "".join(f"cp.async.ca.shared.global [ours+{n}],[at+{n + 16}],4; {_COMMIT}" for n in (0, 4, 8))
    + "".join(
        f"cp.async.wait_group {2 - n}; ld.shared.b32 r0,[ours+{4 * n}]; mad.lo.u32 x,x,33,r0;"
        for n in range(3)
    ),
    since=80,
)
_PIPELINE = f"""mov.b32 r0,0; cp.async.ca.shared.global [ours],[at],4; {_COMMIT}
    again: .pragma "nounroll"; add.u32 r1,r0,4; and.b32 r2,r1,12; add.u32 r2,r2,ours;
    cvt.u64.u32 q0,r1; add.u64 q0,q0,at; cp.async.ca.shared.global [r2],[q0],4; {_COMMIT}
    cp.async.wait_group 1; bar.sync 0; and.b32 r3,r0,12; xor.b32 r4,ours,528; add.u32 r3,r3,r4;
    ld.shared.b32 r5,[r3]; mad.lo.u32 x,x,33,r5; bar.sync 0; mov.b32 r0,r1;
    setp.lt.u32 p0,r0,40; @p0 bra again; cp.async.wait_all;"""


def _copies():
    for line in _COPIES.strip().split("\n"):
        for statement in _choices(line):
            before = _BEFORE.replace("{sizes}", "15" if ",16" in statement else "3")
            yield Case(f"{before} {statement}; {_AFTER}", since=80)
    yield from (STAGED, Case(_PIPELINE, since=80))


def _copies_by_address():
    copy = "cp.async.ca.shared.global {},{},4; cp.async.wait_all"
    for setup, place in _WINDOW:
        yield _access(copy.format("$@", "[at+48016]"), ".shared", setup, place)
        yield _access("red.shared.add.u32 $@,1", ".shared", setup, place)
    for setup, place in _GLOBAL:
        statement = f"{copy.format('[ours]', '$@')}; ld.shared.b32 x,[ours]"
        yield _access(statement, ".global", setup, place)


# Values are ±1 to ±1.75, so that every sum is exact, in whichever order a card takes it.
_TAME = {
    "f16": (0x83008300, 0x3C003C00), "bf16": (0x80608060, 0x3F803F80),
    "tf32": (0x80600000, 0x3F800000), "f32": (0x80600000, 0x3F800000),
    "e4m3": (0x86868686, 0x38383838), "e5m2": (0x83838383, 0x3C3C3C3C),
    "s32": (0xFF, 0x7FFFFF00),  # Close enough to the end for .satfinite to matter.
}  # fmt: skip
_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "f32": 32}


def _fragment(first, count, kind):
    """The names of a lane's share of a matrix, and code that gives them random values."""
    names = [f"r{first + n}" for n in range(count)]
    kept, added = _TAME.get(kind, (0xFFFFFFFF, 0))
    code = "".join(
        f"mad.lo.u32 {r},index,{0x9E3779B1 * (2 * int(r[1:]) + 1) % 2**32},a;"
        f" mul.hi.u32 r15,{r},{r}; xor.b32 {r},{r},r15;"
        f" and.b32 {r},{r},{kept}; or.b32 {r},{r},{added};"
        for r in names
    )
    return "{" + ",".join(names) + "}", code


def _product(shape, total, one, other, since, flags="", selector=None, start=None):
    rows, depth = map(int, shape[1:].split("n8k"))
    bits = _BITS.get(one) or int(one[1:])
    sparse = selector is not None
    a, first = _fragment(0, rows * depth * bits // 1024 >> sparse, one)
    b, second = _fragment(4, depth * bits // 128, other)
    count = rows * int(total[1:]) // 128
    d, third = _fragment(8, count, total)
    if start is not None:
        third = "".join(f"mov.b32 r{8 + n},{start};" for n in range(count))
    # Of each four values, the first two or the last two are the ones that are not zero.
    places = "mul.lo.u32 r12,index,0x61c88647; and.b32 r12,r12,0x11111111;"
    places += " mad.lo.u32 r12,r12,10,0x44444444;"
    product = f"mma{'.sp' * sparse}.sync.aligned.{shape}.row.col{flags}"
    product += f".{total}.{one}.{other}.{total} {d},{a},{b},{d}" + f",r12,{selector}" * sparse
    results = "mov.b32 x,r8; mov.b32 y,r9;" + " mov.b64 X,{r10,r11};" * (count == 4)
    return Case(f"{first}{second}{third}{places * sparse} {product}; {results}", since=since)


def _products():
    floats = [("f32", "f16", "f16"), ("f16", "f16", "f16"), ("f32", "bf16", "bf16")]
    for start in (None, 0):
        for shape, types in itertools.product(("m16n8k8", "m16n8k16"), floats):
            early = shape == "m16n8k8" and types[1] == "f16"
            yield _product(shape, *types, 75 if early else 80, start=start)
        for shape in ("m16n8k4", "m16n8k8"):
            yield _product(shape, "f32", "tf32", "tf32", 80, start=start)
    signs = [("s", "u", ""), ("u", "s", ".satfinite"), ("s", "s", ".satfinite"), ("u", "u", "")]
    shapes = {8: ("m8n8k16", "m16n8k16", "m16n8k32"), 4: ("m8n8k32", "m16n8k32", "m16n8k64")}
    for (bits, listed), (one, other, flags) in itertools.product(shapes.items(), signs):
        for shape in listed:
            since = 75 if shape[1] == "8" else 80
            yield _product(shape, "s32", f"{one}{bits}", f"{other}{bits}", since, flags)
    for shape, do in itertools.product(("m8n8k128", "m16n8k128", "m16n8k256"), ("xor", "and")):
        case = _product(shape, "s32", "b1", "b1", 75 if (shape[1], do) == ("8", "xor") else 80)
        yield case._replace(code=case.code.replace(".b1.s32", f".b1.s32.{do}.popc"))
    for one, other in itertools.product(("e4m3", "e5m2"), repeat=2):
        yield _product("m16n8k32", "f32", one, other, 89)
    for selector in (1, 0):
        for shape, types in itertools.product(("m16n8k16", "m16n8k32"), floats):
            yield _product(shape, *types, 80, selector=selector)
        for shape in ("m16n8k8", "m16n8k16"):
            yield _product(shape, "f32", "tf32", "tf32", 80, selector=selector)
    for one, other, flags in signs:
        for shape, selector in (("m16n8k32", 1), ("m16n8k64", 0)):
            yield _product(shape, "s32", f"{one}8", f"{other}8", 80, flags, selector)
        for shape, selector in (("m16n8k64", 1), ("m16n8k128", 0)):
            yield _product(shape, "s32", f"{one}4", f"{other}4", 80, flags, selector)
    whole = "".join(
        f"shr.s32 r0,{word},{shift}; add.u32 r0,r0,tid; cvt.rn.f64.s32 q{n},r0;"
        for n, (word, shift) in enumerate((("a", 20), ("b", 20), ("c", 9), ("a", 9)))
    )
    for change in ("", "neg.f64 q0,q0;", "neg.f64 q1,q1;"):
        product = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {X,F},{q0},{q1},{q2,q3};"
        yield Case(whole + change + product, since=80)


def _matrix_loads():
    fill = "mad.lo.u32 r0,index,0x9e3779b1,a; st.shared.v4.b32 [ours],{r0,b,c,index}; bar.sync 0;"
    lane = "shl.b32 r1,tid,4; ld.param.u8 r2,[flag]; and.b32 r2,r2,128; mov.u32 r3,tile;"
    rows = [("xor.b32 r1,ours,48;", "[r1]")] + [
        (f"{lane} and.b32 r1,r1,{mask}; {added} add.u32 r1,r1,r3;", place)
        for mask, added in ((368, ""), (368, "add.u32 r3,r3,r2;"), (0, "add.u32 r3,r3,r2;"))
        for place in ("[r1]", "[r1+32]")
    ]
    for count, (turned, (setup, place)) in itertools.product(
        (1, 2, 4), [(".trans", rows[0]), *(("", row) for row in rows)]
    ):
        names = ",".join(["x", "y", "r4", "r5"][:count])
        load = f"ldmatrix.sync.aligned.m8n8.x{count}{turned}.shared.b16 {{{names}}},{place};"
        yield Case(f"{fill} {setup} {load}" + " mov.b64 X,{r4,r5};" * (count == 4), since=75)
    yield Case("movmatrix.sync.aligned.m8n8.trans.b16 x,a;", since=75)


def _wrapped(case, before, after=""):
    return case._replace(code=f"{before} {case.code} {after}")


MATRICES = [*_products(), *_matrix_loads()]
MATRICES += [
    # After lanes have parted, and where only some warps get to it.
    *(_wrapped(case, _APART) for case in (MATRICES[0], MATRICES[-2], MATRICES[-1])),
    _wrapped(MATRICES[0], "setp.lt.u32 p0,tid,32; @p0 bra over;", "\nover:"),
]
LATER = [
    *(case for since, lines in _LINES.items() for case in _plain(lines, since)),
    *(Case(code, since=80) for code in (*_MEETINGS, *map(_in_a_loop, _MEETINGS), *_COUNTS)),
    *(Case(code, since=80) for code in _GUESSED),
    *_copies(),
]
SINCE_CUDA_12 = [case for since, lines in _SINCE_CUDA_12.items() for case in _plain(lines, since)]
VARIED = [
    *(
        case._replace(since=since, ulps=int("approx" in case.code))
        for since, lines in (*_LINES.items(), *_SINCE_CUDA_12.items())
        for case in _varied(lines)
    ),
    *(case._replace(since=80) for case in _copies_by_address()),
]
