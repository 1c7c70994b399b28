"""Modules at the limits of what ptxas takes. Each must still assemble once it is lifted."""

import numpy as np
import pytest

from tests.helpers import nvidia
from tests.kernels.lifting.round_trip import assembled, load, module
from tests.kernels.lifting.test_module import MANY, kernel
from wheelpatch.formats.cubin import read_cubin
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lower

pytestmark = [pytest.mark.corpus, pytest.mark.ci]

STORE = "st.global.b32 [q0],r2;"
DIVIDE = f"div.rn.f32 r2,r0,r1; {STORE}"  # Its slow path is a subroutine.
SHARED = """.shared .align 4 .b8 tile[{}]; mov.u32 r2,tile; mad.lo.u32 r2,r0,4,r2;
    st.shared.b32 [r2],r1; bar.sync 0; ld.shared.b32 r2,[r2+4];"""
INDEXED = "mov.u64 q2,{1}; mad.wide.u32 q2,r0,4,q2; ld.{0}.b32 r2,[q2];"
NAMES = ["$q", "$r", "$p0", "$a168", "$f0", "$dynamic", "$static", "$stack", "$shared", "$v9"]
NAMES += ["$e0", "$bank3", "R1", "t0", "PT", "L0", "Lr", "v0", "skip", "g", "Lh", "turn"]
# A subroutine that indexes its literals, in a kernel that reads past its parameters.
TABLE = """.func (.param .b32 o) pick(.param .b32 i) {.reg .b32 v; ld.param.b32 v,[i];
    cases: .branchtargets one,two,three; brx.idx v,cases;
    one: mul.lo.u32 v,v,v; bra done; two: popc.b32 v,v; bra done; three: brev.b32 v,v;
    done: st.param.b32 [o],v; ret;} .global .u64 taken = pick;"""
PICK = (
    "{.param .b32 i; .param .b32 o; st.param.b32 [i],r0; call (o),pick,(i); ld.param.b32 r2,[o];}"
)

MODULES = {
    "variables named as ours": "".join(f".visible .global .b32 {name} = 3;" for name in NAMES)
    + kernel("k", "".join(f"red.global.add.u32 [{name}],r1;" for name in NAMES) + DIVIDE)
    + kernel("tiled", SHARED.format(512) + STORE),
    "kernels named as ours": "".join(kernel(name, DIVIDE) for name in NAMES),
    "a full constant bank": "".join(
        f".visible .const .align 1 .b8 small{n}[1]; .visible .const .align 8 .b8 wide{n}[8184];"
        for n in range(8)
    )
    + kernel("k", INDEXED.format("const", "wide7") + STORE),
    "all of shared memory": kernel("k", SHARED.format(48 << 10) + DIVIDE),
    "all of the parameters": kernel(
        "k", INDEXED.format("param", "big") + STORE, ", .param .align 4 .b8 big[4084]"
    ),
    "a large stack": kernel(
        "k",
        ".local .align 4 .b8 deep[524288]; st.local.b32 [deep+8],r1;"
        + INDEXED.format("local", "deep")
        + DIVIDE,
    ),
    "tight bounds": kernel("k", MANY + DIVIDE, directives=".maxntid 1024 .minnctapersm 1")
    + kernel("exact", MANY + DIVIDE, directives=".reqntid 32,32")
    + kernel("few", MANY + DIVIDE, directives=".maxnreg 24"),
    "a packed pointer": ".global .b32 target; .global .align 4 .u64 loose = target;"
    + kernel("k", f"ld.global.u64 q2,[loose]; ld.global.b32 r2,[q2]; {STORE}"),
    "a refusal after a subroutine": TABLE
    + kernel("k", f"{PICK} ld.param.u32 r3,[n+64]; add.u32 r2,r2,r3; {STORE}"),
    "code for an old target": kernel(
        "k",
        "{.reg .b16 h; cvt.rz.f16.f32 h,r0; cvt.f32.f16 r2,h; cvt.u16.u32 h,r1; cvt.f32.f16 r3,h;}"
        f"add.f32 r2,r2,r3; atom.global.add.u32 r3,[q1],1; add.u32 r2,r2,r3; {STORE}",
    ),
}
PLAIN = kernel("plain", "add.u32 r2,r0,r1;" + STORE)


@pytest.mark.parametrize("card", [52, 120])
@pytest.mark.parametrize("name", MODULES)
def test_no_kernel_costs_its_neighbour(name, card):
    cubin = assembled(module(MODULES[name] + PLAIN, 50 if "old target" in name else 75))
    lifted = lift(cubin, card)
    text = lower(lifted.text, card).text
    ours, theirs = read_cubin(nvidia.assemble(text, card)), read_cubin(cubin)
    assert {k.name for k in ours.kernels} == {k.name for k in theirs.kernels}
    assert {v.name for v in ours.variables} >= {v.name for v in theirs.variables}
    assert [each.name for each in lifted.trapped] == ["k"] * ("refusal" in name)
    out = np.zeros(4, np.uint32)
    load(text, card).launch("plain", 1, 4, out, np.uint32(7))
    assert out.tolist() == [7, 8, 9, 10]


def test_variables_named_as_ours_are_the_ones_that_a_kernel_changes():
    cubin = assembled(module(MODULES["variables named as ours"]))
    loaded = load(lower(lift(cubin, 61).text, 61).text, 61)
    loaded.launch("k", 1, 4, np.zeros(4, np.uint32), np.uint32(7))
    assert {loaded.variable(name, np.uint32)[0] for name in NAMES} == {3 + 4 * 7}
