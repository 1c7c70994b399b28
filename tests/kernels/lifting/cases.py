"""Small programs that together make ptxas use every instruction that a lifting rule covers."""

from itertools import product

from tests.kernels.lifting.round_trip import Case

DECLARATIONS = """
.extern .func (.param .b32 v) vprintf(.param .b64 v0, .param .b64 v1);
.extern .func __assertfail(.param .b64 v0, .param .b64 v1, .param .b32 v2, .param .b64 v3,
    .param .b64 v4);
.extern .func (.param .b64 v) malloc(.param .b64 v0);
.extern .func free(.param .b64 v0);
.extern .func cudaGraphSetConditional(.param .b64 v0, .param .b32 v1);
.extern .shared .align 16 .b8 dynamic[];
.const .align 4 .b32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
.const .align 1 .b8 letters[3] = {97, 200, 99};
.const .align 8 .f64 weights[4] = {0.25, -1.5, 1e100, 7.0};
.global .align 4 .b32 squares[8] = {0, 1, 4, 9, 16, 25, 36, 49};
.global .align 8 .u64 pointers[2] = {generic(squares)+4, generic(primes)+8};
.global .align 1 .b8 $str[1];
.func (.param .b32 o) tree(.param .b32 i)
{.reg .b32 n,l,r; .reg .pred p; ld.param.b32 n,[i]; mov.b32 l,n; setp.lt.u32 p,n,2; @p bra leaf;
{.param .b32 x; .param .b32 y; shr.u32 r,n,1; st.param.b32 [x],r; call (y),tree,(x);
ld.param.b32 l,[y];}
{.param .b32 x; .param .b32 y; shr.u32 r,n,2; st.param.b32 [x],r; call (y),tree,(x);
ld.param.b32 r,[y];}
mad.lo.u32 l,l,n,r; leaf: st.param.b32 [o],l; ret;}
.func (.param .b64 o) mix(.param .b64 i, .param .b32 n)
{.reg .b64 v; .reg .b32 k; .reg .pred p; ld.param.b64 v,[i]; ld.param.b32 k,[n];
again: mad.lo.u64 v,v,6364136223846793005,1; div.u64 v,v,3; shr.u32 k,k,7; setp.ne.u32 p,k,0;
@p bra again; st.param.b64 [o],v; ret;}
"""

_TESTS = ("eq", "ne", "lt", "le", "gt", "ge")
_FLOAT_TESTS = (*_TESTS, "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan")
_ROUNDINGS = ("rn", "rz", "rm", "rp")
_WHOLE = ("rni", "rzi", "rmi", "rpi")
_RESULT = "selp.b32 x,1,0,p0;"
_CALL = "{{.param .b64 i; .param .b32 n; .param .b64 o; st.param.b64 [i],{}; st.param.b32 [n],{};" \
    " call (o),mix,(i,n); ld.param.b64 {},[o];}}"  # fmt: skip


def _named(kind, narrow="a", wide="A"):
    return wide if kind.endswith("64") else narrow


def _result(kind):
    return {"f32": "f", "f64": "F", "f16": "h"}.get(kind) or _named(kind, "x", "X")


INTEGERS = [
    "add.u32 r0,a,b; sub.u32 x,r0,c; sub.u32 r1,7,a; sub.u32 y,r1,b;",
    "add.u64 X,A,B;",
    "sub.u64 X,A,B;",
    "neg.s64 X,A;",
    "abs.s64 X,A; abs.s32 x,a;",
    "add.u64 q0,A,B; add.u64 X,q0,C;",
    "sub.u64 q0,A,B; sub.u64 X,q0,C;",
    "sub.u64 q0,-5000000000,B; add.u64 X,q0,C;",
    "cvt.s64.s32 q0,a; sub.u64 X,A,q0;",
    "cvt.s64.s32 q0,a; add.u64 X,A,q0; cvt.s64.s32 q1,b; sub.u64 q1,q1,B; mov.b64 {x,y},q1;",
    "ld.param.b32 r0,[table+4]; mov.b64 q0,{r0,a}; mov.b64 q1,{b,c}; setp.gt.s64 p0,q0,q1;"
    " selp.b32 x,a,b,p0; mov.b64 q1,{b,a}; setp.le.u64 p0,q0,q1; selp.b32 y,a,b,p0;",
    "cvt.u64.u32 q0,a; sub.u64 X,A,q0;",
    "add.cc.u32 r0,a,b; addc.cc.u32 x,b,c; addc.u32 y,r0,c;",
    "sub.cc.u32 r0,a,b; subc.cc.u32 x,b,c; subc.u32 y,r0,c;",
    "mad.lo.cc.u32 r0,a,b,c; madc.hi.cc.u32 x,a,b,c; madc.lo.u32 y,r0,b,a;",
    "add.cc.u64 q0,A,B; addc.u64 X,q0,C;",
    "shl.b32 r0,a,5; add.u32 x,r0,b; sub.u32 y,c,r0;",
    "shl.b32 r0,a,3; add.cc.u32 x,b,c; addc.cc.u32 y,r0,c; addc.u64 X,A,0;",
    "vabsdiff4.u32.u32.u32 x,a,b,c;",
    "shl.b64 q0,A,3; add.u64 X,q0,B;",
    "shl.b64 q0,A,3; sub.u64 X,q0,B;",
    "shl.b64 q0,A,4; sub.u64 X,B,q0;",
    "mul.wide.s32 q0,a,16; add.u64 X,q0,B;",
    "cvt.s64.s32 q0,a; shl.b64 q0,q0,2; add.u64 X,q0,B;",
    "cvt.u64.u32 q0,a; shl.b64 q0,q0,2; add.u64 X,q0,B;",
    "shr.u32 r0,a,9; add.u32 x,r0,b; shr.s32 r1,a,9; add.u32 y,r1,c;",
    "shr.u64 q0,A,63; add.u64 X,q0,B;",
    "div.s32 x,a,8; div.s32 y,a,7; div.s64 X,A,16;",
    "div.u64 X,A,1000000007;",
    "mad.lo.s32 x,a,b,c; mul.lo.s32 r0,a,b; sub.s32 y,r0,c;",
    "mul.lo.u64 X,A,B;",
    "mad.lo.u64 X,A,B,C;",
    "mul.wide.s32 q0,a,b; sub.u64 X,q0,B;",
    *(f"mul.hi.{k}64 X,A,B; mul.hi.{k}32 x,a,b; mad.hi.{k}32 y,a,b,c;" for k in "su"),
    *(f"mad.wide.{k}32 X,a,b,C; mul24.lo.{k}32 x,a,b;" for k in "su"),
    *(f"mul.wide.{k}32 X,a,-77;" for k in "su"),
    *(f"or.b32 r0,b,2; and.b32 r0,r0,-2; div.{k}32 x,a,r0; rem.{k}32 y,a,r0;" for k in "su"),
    *(f"or.b64 q0,B,2; and.b64 q0,q0,-2; {do}.{k}64 X,A,q0;"
      for do in ("div", "rem") for k in "su"),
    *(f"min.{k}32 x,a,b; max.{k}32 y,a,b; min.{k}64 X,A,B;" for k in "su"),
    *(f"sad.{k}32 x,a,b,c;" for k in "su"),
    *(f"dp4a.{j}32.{k}32 x,a,b,c; dp2a.{half}.{j}32.{k}32 y,a,b,c;"
      for (j, k), half in zip(product("su", repeat=2), ("lo", "hi", "hi", "lo"), strict=True)),
    *(f"setp.{test}.{k}32 p0,a,b; setp.{test}.xor.{k}64 p0,A,B,p0; {_RESULT}"
      for test in _TESTS for k in "su"),
    "setp.lt.or.s32 p0|p1,a,b,!P; selp.b32 x,a,b,p0; selp.b32 y,b,c,p1;",
    "setp.lt.s64 p0,A,B; setp.lt.u64 p1,A,B; selp.b32 x,a,b,p0; selp.b32 y,b,c,p1;",
    "and.b32 r0,a,b; setp.ne.u32 p0,r0,0; selp.b32 x,r0,c,p0; xor.b32 y,a,b;",
    f"and.b64 q0,A,B; setp.eq.u64 p0,q0,0; {_RESULT}",
    "lop3.b32 x,a,b,c,0xe8; not.b32 r0,a; or.b32 y,r0,b;",
    *(f"setp.lt.u32 p1,a,b; setp.lt.u64 p2,A,B; not.pred p3,p1; {one}.pred p0,p3,P;"
      f" {two}.pred p0,p0,p2; {two}.pred p4,p1,P; {one}.pred p4,p4,p2; selp.b32 x,a,b,p0;"
      " selp.b32 y,a,b,p4; xor.pred p5,p1,p2; selp.b64 X,A,B,p5;"
      for one, two in (("and", "or"), ("xor", "and"))),
    "setp.lt.u32 p1,a,b; setp.lt.u32 p2,b,c; not.pred p3,p1; and.pred p4,p3,p2; or.pred p5,p1,p2;"
    " selp.b32 x,a,b,p4; selp.b32 y,a,c,p5; selp.b64 X,A,B,p2; @p1 add.u32 x,x,1;",
    *(f"{shift}32 x,a,b; {shift}32 y,a,13; {shift}64 X,A,b;"
      for shift in ("shl.b", "shr.u", "shr.s")),
    *(f"{shift}64 X,A,{n};" for shift in ("shl.b", "shr.u", "shr.s") for n in (5, 45)),
    *(f"shf.{way}.wrap.b32 x,a,c,b; shf.{way}.clamp.b32 y,a,c,b;" for way in "lr"),
    "prmt.b32 x,a,b,c; prmt.b32.f4e y,a,b,c;",
    "prmt.b32 x,a,b,0x5410; prmt.b32 y,a,c,0x7610;",
    "prmt.b32 x,a,b,0x8880; prmt.b32 y,a,c,0x9910;",
    "prmt.b32 x,0,b,0x5410; prmt.b32 y,0,c,0x7610; prmt.b32.f4e r0,a,b,0x7610; cvt.u64.u32 X,r0;",
    "cvt.s32.s8 x,a; cvt.s32.s16 y,b; bfe.s32 r0,a,0,11; cvt.u64.u32 X,r0;",
    "bfe.u32 x,a,b,c; bfe.s32 y,a,b,c; and.b32 r0,b,255; bfe.s64 X,A,r0,7;",
    "bfi.b32 x,a,c,b,5; bfi.b32 y,a,c,3,b; and.b32 r0,b,255; bfi.b64 X,A,B,r0,40;",
    "popc.b32 x,a; clz.b32 y,a; brev.b64 X,A;",
    "bfind.s32 x,a; bfind.shiftamt.u32 y,a;",
    "cvt.sat.s8.s32 x,a; cvt.sat.u16.s32 y,a;",
]  # fmt: skip

# More predicates than the machine has, so that some wait in a register.
_MANY = "".join(f"setp.lt.u32 p{n},a,{n * 0x11111111 + 9}; add.u32 a,a,b;" for n in range(12))
_USES = "".join(f"@p{n} st.volatile.global.b8 [mine+{n}],c; " for n in range(12))
_BITS = "".join(f"and.b32 r{n},a,{1 << n}; setp.ne.u32 p{n},r{n},0;" for n in range(6))

FLOATS = [
    *(f"{do}.{r}.f32 f,a,b; {do}.{r}.f64 F,A,B;"
      for do in ("add", "sub", "mul") for r in _ROUNDINGS),
    *(f"fma.{r}.f32 f,a,b,c; fma.{r}.f64 F,A,B,C;" for r in _ROUNDINGS),
    "add.rn.ftz.sat.f32 f,a,b;",
    "mul.rn.ftz.f32 r0,a,b; fma.rn.ftz.sat.f32 f,r0,b,c;",
    "mul.rn.f32 r0,a,b; add.rn.f32 f,r0,c; mul.rn.f64 q0,A,B; add.rn.f64 F,q0,C;",
    "abs.f32 r0,a; neg.f32 r1,b; neg.f32 r2,r0; fma.rn.f32 f,r2,r1,r0;",
    "abs.f64 q0,A; neg.f64 q1,B; fma.rn.f64 q2,q0,q1,0d400921FB54442D18; add.rn.f64 F,q2,-2.5;",
    "neg.f32 f,a; abs.f64 F,A;",
    "copysign.f32 f,a,b; copysign.f64 F,A,B;",
    "neg.f32 r0,a; selp.f32 f,r0,b,P; selp.f64 F,A,0dFFF8000000000001,P;"
    " selp.f32 x,b,0f7FC12345,P;",
    *(f"cvt.rn.f32.s32 r0,a; cvt.rn.f32.s32 r1,b; {first} {second}" for n in (0.5, 4.0)
      for first, second in ((f"mul.f32 r2,r0,{n};", "mul.f32 f,r2,r1;"),
                            ("mul.f32 r2,r0,r1;", f"mul.f32 f,r2,{n};"))),
    *(f"{do}.f32 f,a,b; {do}.f64 F,A,B;" for do in ("min", "max")),
    "max.ftz.f32 f,a,b;",
    *(f"setp.{test}.f32 p0,a,b; setp.{test}.xor.f64 p0,A,B,p0; {_RESULT}" for test in _FLOAT_TESTS),
    "setp.gt.ftz.f32 p0,a,b; selp.b32 y,a,c,p0; set.ltu.f32.f32 f,a,b; set.ne.u32.f32 x,a,b;",
    "div.rn.f32 f,a,b;",
    "div.rn.ftz.f32 f,a,b;",
    "div.rz.f32 f,a,b;",
    "div.rn.f64 F,A,B;",
    "rcp.rn.f32 f,a; rcp.rn.f64 F,A;",
    "sqrt.rn.f32 f,a; sqrt.rn.f64 F,A;",
    *(f"{do}.approx.ftz.f32 f,a;" for do in ("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos")),
    *(f"{do}.approx.ftz.f64 F,A;" for do in ("rcp", "rsqrt")),
    *(f"cvt.{r}.f32.f64 f,A; cvt.{r}.f16.f32 h,a; cvt.f64.f32 F,a;" for r in _ROUNDINGS),
    "cvt.rn.f16.f64 h,A; mov.b32 {h0,h1},a; cvt.f32.f16 f,h1; cvt.f64.f16 F,h0;",
    "mov.b32 {h0,h1},a; cvt.f32.f16 r0,h0; cvt.rn.f16.f32 h2,r0; mov.b32 h,{h2,h1};",
    *(f"cvt.{r}.f32.f32 f,a; cvt.{r}.f64.f64 F,A;" for r in _WHOLE),
    *(f"cvt.{r}.{to}.{source} {_result(to)},{_named(source)};"
      for to, r in zip(("s32", "u32", "s64", "u64"), _WHOLE, strict=True)
      for source in ("f32", "f64")),
    "cvt.rzi.ftz.s16.f32 x,a; cvt.rni.u8.f32 y,a;",
    "mov.b32 {h0,h1},a; cvt.rzi.s32.f16 x,h1; cvt.rni.f16.f16 h2,h0; mov.b32 h,{h2,h2};",
    *(f"cvt.rn.f32.{k} f,{_named(k)}; cvt.rz.f64.{k} F,{_named(k)}; cvt.rp.f16.{k} h,{_named(k)};"
      for k in ("s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64")),
    "shr.u32 r0,a,16; cvt.rn.f32.s8 f,r0; cvt.rn.f64.u16 F,r0;",
    "add.rn.f16x2 r0,a,b; mul.rn.f16x2 r1,r0,c; neg.f16x2 r2,a; fma.rn.f16x2 h,r1,r2,b;",
    "mov.b32 r0,0x3c00c100; add.rn.ftz.sat.f16x2 r1,a,r0; fma.rn.f16x2 h,r1,r0,b;",
    "mov.b32 {h0,h1},a; mov.b32 {h2,h3},b; sub.rn.f16 h4,h1,h2; abs.f16 h5,h3; mov.b32 h,{h4,h5};",
    *(f"mov.b32 {{h0,h1}},a; mov.b32 {{h2,h3}},b; {code} cvt.f32.f16 f,h0;"
      for code in ("add.f16 h0,h0,h3;", "mul.ftz.sat.f16 h0,h1,h2;",
                   "fma.rn.f16 h0,h0,h3,h2;", "mov.b16 h3,0x4100; mul.f16 h0,h1,h3;")),
    "mov.b16 h0,0x3e00; cvt.rmi.s32.f16 x,h0; cvt.rmi.f16.f16 h1,h0; mov.b32 h,{h1,h1};",
    "setp.geu.f16x2 p0|p1,a,b; selp.b32 x,a,b,p0; selp.b32 y,a,b,p1;",
    f"mov.b32 {{h0,h1}},a; setp.lt.f16 p0,h1,h0; {_RESULT}",
    "set.gt.f16x2.f16x2 x,a,b; set.ne.u32.f16x2 y,a,b;",
]  # fmt: skip

_SIZES = ("u8", "s8", "u16", "s16", "b32")
_ATOMICS = ("add.u32", "min.s32", "max.u32", "inc.u32", "dec.u32", "and.b32", "or.b32", "xor.b32")
_ATOMICS += ("exch.b32", "add.u64", "min.s64", "max.u64", "exch.b64", "xor.b64")
_FILL = "st{0}.v2.b64 [{1}],{{B,C}};"
_EITHER = "cvt.u64.u32 q0,ours; cvta.shared.u64 q0,q0; selp.b64 q0,q0,mine,P;"
_STACK = """.local .align 16 .b8 pile[32]; mov.u64 q1,pile; st.local.v2.b64 [q1],{A,B};
    st.local.v4.b32 [q1+16],{a,b,c,0}; and.b32 r0,b,28; cvt.u64.u32 q2,r0; add.u64 q2,q2,q1;"""


def _atomic(operation, space, place):
    kind = operation[-3:]
    value, result = ("A", "X") if "64" in kind else ("a", "x")
    result = _result(kind) if kind[0] == "f" else result
    return (
        f"{_FILL.format(space, place)} atom{space}.{operation} q7,[{place}],{value};"
        f" ld.volatile{space}.b{kind[1:]} {result},[{place}];"
    ).replace("q7", "q7" if "64" in kind else "y")


MEMORY = [
    *(f"{_FILL.format('.volatile.global', 'mine')} ld.volatile.global.{k} x,[mine+4];"
      f" st.global.{k} [mine+8],a; ld.global.nc.{k} y,[at+4];" for k in _SIZES),
    *(f"{_FILL.format('.shared', 'ours')} st.shared.{k} [ours+8],a; bar.sync 0;"
      f" xor.b32 r0,ours,16; ld.shared.{k} x,[r0+4]; ld.shared.b64 X,[r0+8];" for k in _SIZES),
    *(f"{static} mov.u32 r0,dynamic; mad.lo.u32 r1,tid,4,r0; st.shared.b32 [r1],b; bar.sync 0;"
      " ld.shared.b32 x,[r0+252]; ld.shared.b32 y,[dynamic+8];"
      for static in ("", "st.volatile.shared.b32 [ours+12],a;")),
    "ld.global.cs.v4.b32 {r0,r1,x,y},[at+16]; st.global.wt.v4.b32 [mine],{r1,r0,0,a};",
    "ld.global.lu.b32 x,[at+12]; ld.global.cg.b32 y,[at+40]; prefetch.global.L2 [at];",
    "ld.param.u64 q0,[in]; and.b32 r0,a,1020; cvt.u64.u32 q1,r0; add.u64 q1,q1,q0;"
    " ld.global.b32 x,[q1+8]; mul.wide.u32 q2,block,4; add.u64 q2,q2,q0; ld.global.b32 y,[q2];",
    f"{_STACK} st.local.u8 [q2+1],c; ld.local.b32 x,[q1+8]; ld.local.s16 y,[q2];",
    f"{_STACK} cvta.local.u64 q2,q2; selp.b64 q2,q2,at,P; ld.b32 x,[q2]; isspacep.local p0,q2;"
    " selp.b32 y,1,2,p0;",
    f"{_EITHER} st.b64 [q0],A; ld.volatile.b32 x,[q0+4]; isspacep.shared p0,q0; selp.b32 y,1,2,p0;",
    "st.relaxed.gpu.global.b32 [mine],a; fence.acq_rel.cta; ld.acquire.gpu.global.b32 x,[mine];"
    " membar.sys; st.release.gpu.global.b32 [mine+4],b;",
    *(_atomic(operation, space, place) for operation in _ATOMICS
      for space, place in ((".global", "mine"), (".shared", "ours"))),
    *(_atomic(f"add.{k}", ".shared", "ours") for k in ("f32", "f64")),
    "st.global.b64 [mine],B; red.global.add.f64 [mine],A; atom.global.exch.b64 F,[mine],0;"
    " st.global.b32 [mine],b; red.global.add.f32 [mine],a; atom.global.exch.b32 f,[mine],0;",
    *(f"{_FILL.format(space, place)} selp.b64 q1,B,A,P; atom{space}.cas.b64 X,[{place}],q1,C;"
      f" atom{space}.cas.b32 x,[{place}+8],a,b; ld.volatile{space}.b32 y,[{place}];"
      for space, place in ((".global", "mine"), (".shared", "ours"))),
    f"{_EITHER} st.b64 [q0],B; atom.sys.max.s64 X,[q0],A; atom.add.u32 x,[q0],a;"
    " ld.volatile.b32 y,[q0];",
    f"{_EITHER} st.b32 [q0],b; atom.add.noftz.f16x2 r0,[q0],a; atom.exch.b32 h,[q0],0;",
    "ld.param.u8 x,[flag]; ld.param.s16 y,[small]; ld.param.s8 r0,[table+3]; cvt.s64.s32 X,r0;",
    "ld.param.b16 h0,[small]; cvt.f32.f16 f,h0; ld.param.b64 q0,[table+16]; add.rn.f64 F,q0,A;",
    "and.b32 r0,a,248; cvt.u64.u32 q0,r0; mov.u64 q1,table; add.u64 q1,q1,q0;"
    " ld.param.b64 X,[q1+8]; ld.param.s8 x,[q1+3]; ld.param.u16 y,[q1+2];",
    "setp.eq.u32 p0,tid,99; @p0 ld.param.b32 x,[small+2]; add.u32 x,x,a;",  # A gap, never read.
    "ld.const.b32 x,[primes+12]; ld.const.s8 y,[letters+1]; ld.const.b64 X,[weights+8];",
    "and.b32 r0,a,24; cvt.u64.u32 q0,r0; mov.u64 q1,primes; add.u64 q1,q1,q0;"
    " ld.const.b32 x,[q1+4];"
    " mov.u64 q1,weights; add.u64 q1,q1,q0; ld.const.b64 X,[q1];",
    "and.b32 r0,a,28; cvt.u64.u32 q0,r0; mov.u64 q1,squares; add.u64 q1,q1,q0;"
    " ld.global.b32 x,[q1];"
    " and.b64 q0,q0,8; mov.u64 q1,pointers; add.u64 q1,q1,q0; ld.global.u64 q1,[q1];"
    " ld.b32 y,[q1];",
]  # fmt: skip

_HALF = "setp.lt.u32 p1,tid,16; setp.ge.and.u32 p2,tid,32,!p1; and.b32 r9,tid,16;"
_HALF += " setp.eq.u32 p1,r9,0;"
# After a loop whose length differs among the lanes, ptxas no longer knows that they are together.
_APART = "mov.b32 r8,c;\napart: shr.u32 r8,r8,9; add.u32 a,a,r8; setp.ne.u32 p3,r8,0;"
_APART += " @p3 bra apart;"
_MEETINGS = [
    *(f"shfl.sync.{mode}.b32 x|p0,a,{lane},{limit},-1; selp.b32 y,1,2,p0;"
      for mode, lane, limit in (("up", 3, 0), ("down", "b", 31),
                                ("bfly", 5, 31), ("idx", "b", 0x181F))),
    "vote.sync.ballot.b32 x,P,-1; vote.sync.any.pred p0,!P,-1; vote.sync.all.pred p1,P,-1;"
    " vote.sync.uni.pred p2,P,-1; selp.b32 y,1,2,p0; selp.b32 r0,4,8,p1; @p2 add.u32 y,y,r0;",
    "and.b32 r0,a,3; match.any.sync.b32 x,r0,-1; and.b64 q0,A,0x100000001;"
    " match.any.sync.b64 y,q0,-1;",
    "shr.u32 r0,a,31; match.all.sync.b32 x|p0,r0,-1; selp.b32 y,1,2,p0;",
    f"{_HALF} selp.b32 r0,0xffff,0xffff0000,p1; shfl.sync.bfly.b32 x,a,1,31,r0;"
    " vote.sync.ballot.b32 y,P,r0;",
    f"{_HALF} @p1 bra other; shfl.sync.bfly.b32 x,a,1,31,0xffff0000;"
    " vote.sync.ballot.b32 y,P,0xffff0000; bra done;\nother: shfl.sync.bfly.b32 x,b,2,31,0xffff;"
    " shfl.sync.bfly.b32 y,x,4,31,0xffff;\ndone:",
    f"{_HALF} selp.b32 r0,0xffff,0xffff0000,p1; shfl.sync.bfly.b32 x,a,1,31,r0;",
    f"{_HALF} @p1 shfl.sync.bfly.b32 x,a,1,31,0xffff; @p1 vote.sync.ballot.b32 y,P,0xffff;",
    "st.shared.b32 [ours],a; bar.warp.sync -1; xor.b32 r0,ours,16; ld.shared.b32 x,[r0];",
    "st.shared.b32 [ours],a; barrier.sync 1,64; xor.b32 r0,ours,512; ld.shared.b32 x,[r0];",
    *(f"st.shared.b32 [ours],a; shr.u32 r0,tid,5; mov.u32 r1,%ntid.x; shr.u32 r1,r1,1; {meet}"
      " xor.b32 r0,ours,16; ld.shared.b32 x,[r0];"
      for meet in ("bar.sync r0,r1;", "bar.sync r0,32;", "bar.red.popc.u32 y,r0,r1,P;",
                   "add.u32 r1,r1,r1; bar.sync 1,r1;", "shr.u32 r0,r1,4; bar.sync r0;")),
    "bar.red.popc.u32 x,0,P; bar.red.and.pred p0,0,!P; bar.red.or.pred p1,1,P;"
    " selp.b32 y,1,2,p0; @p1 add.u32 y,y,4;",
]  # fmt: skip


def _in_a_loop(code):
    wait = "bar.sync 0;" if "ours" in code else ""
    again = "add.u32 a,a,x; sub.u32 r7,r7,1; setp.ge.s32 p4,r7,0; @p4 bra round;"
    return f"and.b32 r7,block,3;\nround: {_APART} {wait} {code} {again}"


WARPS = [
    *_MEETINGS,
    *map(_in_a_loop, _MEETINGS),
    "activemask.b32 x; mov.u32 y,%laneid; mov.u32 r0,%lanemask_lt; mov.u32 r1,%lanemask_ge;"
    " mov.b64 X,{r0,r1};",
    "mov.u32 r0,%ntid.x; mov.u32 r1,%nctaid.x; mad.lo.u32 x,r0,1000,r1;"
    " mov.u32 y,%dynamic_smem_size;",
    "st.shared.b32 [ours],a; setp.lt.u32 p0,tid,32; @p0 bar.arrive 1,64; @!p0 bar.sync 1,64;"
    " @!p0 ld.shared.b32 x,[ours+-512];",
    "setp.lt.u32 p0,block,9; @p0 bra other; barrier.sync 0;"
    " st.volatile.global.b32 [mine],a; bra done;"
    "\nother: st.volatile.global.b32 [mine],b; barrier.sync 0;\ndone:",
    # ptxas adds up a warp's operands first, for an atomic whose address is the same in all lanes.
    "ld.param.u64 q0,[out]; @P red.global.add.u32 [q0+32],1; red.global.add.u32 [q0+36],a;",
    "mov.u32 r0,tile; st.shared.b32 [ours],0; bar.sync 0; atom.shared.add.u32 r1,[r0],3;"
    " div.u32 r1,r1,3; shl.b32 r1,r1,4; add.u32 r1,r1,r0; st.shared.b32 [r1+4],7; bar.sync 0;"
    " ld.shared.b32 x,[ours+4];",
]  # fmt: skip

_SWITCH = "".join(f"setp.eq.u32 p0,r0,{n}; @p0 bra case{n};" for n in range(9)) + "bra done;"
_SWITCH += "".join(
    f"\ncase{n}: st.volatile.global.u8 [mine+{n}],a; mul.lo.u32 x,b,{n + 3}; bra done;"
    for n in range(9)
)
_NOTHING = "mov.u64 q0,$str; cvta.global.u64 q0,q0;"
_PRINT = "{.param .b64 s; .param .b64 v; .param .b32 o; st.param.b64 [s],q0;"
_PRINT += " st.param.b64 [v],0; call (o),vprintf,(s,v);}"
_FAIL = """{.param .b64 m; .param .b32 l; .param .b64 s; st.param.b64 [m],q0; st.param.b32 [l],7;
    st.param.b64 [s],1; call __assertfail,(m,m,l,m,s);}"""

CONTROL = [
    f"{_APART} mov.b32 x,a; @P exit; mov.b32 y,b;",
    f"and.b32 r0,a,15; {_SWITCH}\ndone:",
    f"{_MANY} bar.sync 0; {_USES} bar.sync 0; {_USES}",
    f"{_BITS} {_USES[: _USES.index('@p6')]}",
    f"{_CALL.format('A', 'a', 'q0')} @P bra done;"
    f" {_CALL.format('q0', 'b', 'q0')}\ndone: add.u64 X,q0,B;",
    "and.b32 r0,a,63; {.param .b32 i; .param .b32 o; st.param.b32 [i],r0; call (o),tree,(i);"
    " ld.param.b32 x,[o];} add.u32 y,r0,b;",
    "setp.eq.u32 p0,tid,99; @p0 trap; nanosleep.u32 20; mov.b32 x,a;",
    "mov.u64 q0,%clock64; mov.u32 r0,%clock; st.volatile.shared.b64 [ours],q0;"
    " st.volatile.shared.b32 [ours],r0; mov.b32 x,a;",
    f"{_NOTHING} @P bra done; {_PRINT}\ndone: mov.b32 x,a;",
    f"{_NOTHING} setp.ne.u32 p0,tid,99; @p0 bra fine; {_FAIL}\nfine: {_PRINT} mov.b32 x,a;",
    f"{_NOTHING} and.b32 r7,a,3;\nround: setp.ne.u32 p0,r7,tid; @p0 bra fine; {_PRINT}\nfine:"
    f" setp.ne.u32 p0,r7,b; @p0 bra next; {_PRINT}\nnext: sub.u32 r7,r7,1;"
    " setp.ge.s32 p0,r7,0; @p0 bra round;",
    f"{_NOTHING} setp.lt.u32 p0,tid,99; @p0 bra one; {_PRINT} st.global.b32 [mine],a; @P bra one;"
    f" {_PRINT}\none: setp.ne.u32 p0,a,b; @p0 bra two; {_PRINT}\ntwo:",
    "{.param .b64 n; .param .b32 v; st.param.b64 [n],mine; st.param.b32 [v],a;"
    " call cudaGraphSetConditional,(n,v);}",
    "setp.ne.u32 p0,tid,3; @p0 bra done; {.param .b64 n; .param .b64 o; st.param.b64 [n],16;"
    " call (o),malloc,(n); ld.param.b64 q0,[o];} st.b64 [q0+8],A; ld.volatile.b64 X,[q0+8];"
    " {.param .b64 n; st.param.b64 [n],q0; call free,(n);}\ndone:",
]  # fmt: skip

# So many values are live that ptxas keeps those that a warp shares in its uniform registers.
_CROWDED = "".join([
    ".reg .b32 v<56>,u<12>; ld.param.u8 r0,[flag]; and.b32 r0,r0,3;",
    *(f"ld.global.b32 v{n},[at+{n % 12 * 4}]; add.u32 v{n},v{n},{n};" for n in range(56)),
    *(f"ld.param.b32 u{n},[table+{4 * n}]; cvt.rn.f32.u32 u{n},u{n}; rcp.approx.ftz.f32 u{n},u{n};"
      for n in range(12)),
    '\nagain: .pragma "nounroll";',
    *(f"mad.lo.u32 v{n},v{n},u{n % 12},v{(n + 1) % 56};" for n in range(56)),
    "sub.u32 r0,r0,1; setp.ge.s32 p0,r0,0; @p0 bra again;",
    *(f"xor.b32 x,x,v{n};" for n in range(56)),
])  # fmt: skip

CASES = [
    *map(Case, INTEGERS + FLOATS + MEMORY + WARPS + CONTROL),
    *(Case(code, uniform=True) for code in INTEGERS + CONTROL[1:2]),
    Case(_CROWDED, directives=".maxnreg 32"),
    Case("ld.param.b32 r0,[table+4]; ld.param.b32 r1,[table+100]; shr.u32 r0,r0,r1;"
         " mul.lo.u32 r0,r0,block; mad.lo.u32 x,r0,tid,a;"),
    Case("cvt.pack.sat.s8.s32.b32 x,a,b,c; cvt.pack.sat.u8.s32.b32 y,a,b,c;", since=75),
    Case("tanh.approx.f32 f,a;", ulps=32, since=75),  # The bound of the lowering's rule.
    Case("ex2.approx.f32 f,a;", ulps=2),
    Case("div.full.f32 f,a,b;", ulps=2),
    Case("rsqrt.approx.f64 F,A;", ulps=2),
    # The angle is scaled in another block than the one that takes its sine.
    Case("and.b32 r0,a,0x3f7fffff; or.b32 r0,r0,0x3e000000; sin.approx.f32 f,r0; @P bra done;"
         f" {_APART} st.global.b32 [mine],a; cos.approx.f32 f,r0;\ndone:", ulps=4),
]  # fmt: skip
