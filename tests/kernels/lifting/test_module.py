"""A module apart from its arithmetic: variables, messages, bounds, guards and traps."""

import re

import numpy as np
import pytest

from tests.helpers import nvidia
from tests.kernels.lifting.round_trip import assembled, lifted, load, module
from tests.simcard.card import CudaError
from wheelpatch.errors import FormatError
from wheelpatch.formats.cubin import kernel_code, read_cubin
from wheelpatch.kernels.lifting import decoding
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lifting.screening import read, refusals
from wheelpatch.kernels.lowering import lower, waiting

pytestmark = [pytest.mark.corpus, pytest.mark.ci]


def text(name, words):
    values = ",".join(map(str, words.encode()))
    return f".global .align 1 .b8 {name}[{len(words) + 1}] = {{{values}}};"


def kernel(name, body, parameters="", directives=""):
    return f""".visible .entry {name}(.param .u64 out, .param .u32 n{parameters}) {directives}
    {{.reg .b32 r<80>; .reg .b64 q<8>; .reg .pred p<4>; mov.u32 r0,%tid.x; ld.param.u32 r1,[n];
    ld.param.u64 q1,[out]; mad.wide.u32 q0,r0,4,q1; {body} ret;}}\n"""


PRINT = """.local .align 8 .b8 values[16]; st.local.u32 [values],{}; st.local.f64 [values+8],2.5;
    mov.u64 q2,$str; mov.u64 q3,values; cvta.local.u64 q3,q3;
    {{.param .b64 s; .param .b64 v; .param .b32 o; st.param.b64 [s],q2; st.param.b64 [v],q3;
    call (o),vprintf,(s,v);}}"""
ASSERT = """setp.ne.u32 p0,r1,0; @p0 bra fine; mov.u64 q2,$str$1; mov.u64 q3,$str$2;
    {.param .b64 m; .param .b64 f; .param .b32 l; .param .b64 s; st.param.b64 [m],q2;
    st.param.b64 [f],q3; st.param.b32 [l],41; st.param.b64 [s],1; call __assertfail,(m,f,l,m,s);}
    fine:"""
BOTH_SIDES = """and.b32 r2,r0,r1; setp.eq.u32 p0,r2,0; @p0 bra other; st.volatile.global.u32 [q0],1;
    {0} st.volatile.global.u32 [q0],r3; bra done;
    other: st.volatile.global.u32 [q0],2; {1} st.volatile.global.u32 [q0],r4;
    done:"""
SHUFFLES = [f"shfl.sync.bfly.b32 r{n},r0,1,31,-1;" for n in (3, 4)]
BARRIERS = [f"xor.b32 r{n},r0,1; barrier.sync 0;" for n in (3, 4)]
LOCK = """setp.ge.u32 p0,r0,r1; @p0 bra done;
    wait: atom.global.cas.b32 r2,[q1+256],0,1; setp.ne.u32 p1,r2,0; @p1 bra wait;
    st.global.u32 [q0],7; atom.global.exch.b32 r2,[q1+256],0;
    done:"""
MANY = "".join(f"ld.volatile.global.b32 r{n},[q0];" for n in range(2, 80))
MANY += "".join(f"st.volatile.global.b32 [q0],r{n};" for n in range(2, 80))
# Volta's product, which takes several instructions.
MMA = """mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {r2,r3,r4,r5},{r0,r1},{r1,r0},
    {r1,r1,r1,r1}; st.global.b32 [q0],r2;"""
INDEXED = "and.b32 r2,r0,15; mov.u64 q2,wide; mad.wide.u32 q2,r2,4,q2; ld.param.b32 r2,[q2];"

SOURCE = module(
    ".extern .func (.param .b32 v) vprintf(.param .b64 v0, .param .b64 v1);"
    ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d,"
    " .param .b64 e);"
    + text("$str", "got %d and %f\n")
    + text("$str$1", "n != 0")
    + text("$str$2", "source.cu")
    + ".visible .global .align 4 .b32 R2[3] = {5, 0, 0};"
    ".visible .global .align 8 .b8 untouched[24];"
    ".visible .global .attribute(.managed) .align 4 .b32 everywhere = 9;"
    ".visible .const .align 4 .b32 table[4] = {11, 12, 13, 14};"
    + kernel("counts", "red.global.add.u32 [R2],r1;")
    + kernel(
        "generic",
        "cvta.const.u64 q2,table; and.b32 r2,r0,3; mad.wide.u32 q2,r2,4,q2; setp.eq.u32 p0,r1,0;"
        " selp.b64 q2,q2,q0,p0; ld.b32 r2,[q2]; st.global.b32 [q0],r2;",
    )
    + kernel("prints", PRINT.format("r1"))
    + kernel("asserts", ASSERT)
    + kernel("shuffles", BOTH_SIDES.format(*SHUFFLES))
    + kernel("barriers", BOTH_SIDES.format(*BARRIERS))
    + kernel("locks", LOCK)
    + kernel("bounded", "st.global.b32 [q0],r1;", directives=".maxntid 96,2,1")
    + kernel("hungry", MANY)
    + kernel("aligned", f"{INDEXED} st.global.b32 [q0],r2;", ", .param .align 16 .b8 wide[64]")
    + kernel("stub", PRINT.format(1))
    + kernel("empty", "")
    + kernel("_Z14magma_spivcastPi", "")
    + kernel("_Z13_kernel_agentIN6thrust6detail23allocator_traits_detail5gozerEEv", "")
    + kernel("tensor", MMA)
    + kernel("large", "st.global.b32 [q0],r1;", ", .param .align 8 .b8 big[5000]")
    + kernel("unknown", "mov.u32 r2,%pm0; st.global.b32 [q0],r2;")
    + kernel(
        "slot", "mov.u32 r2,%total_smem_size; mov.u32 r3,%warpid; st.global.v2.b32 [q0],{r2,r3};"
    )
    + ".visible .entry nothing() {ret;}"
).replace(b".version 7.0", b".version 8.1")


@pytest.fixture(scope="module")
def cubin():
    return assembled(SOURCE)


@pytest.fixture
def run(cubin, monkeypatch):
    """Launches a kernel of a fresh copy of the module, on a card of 6.1."""
    monkeypatch.setattr(waiting, "SPIN_LIMIT", 1000)
    loaded = load(lower(lift(cubin, 61).text, 61).text, 61)

    def launch(name, n, threads=64, *more):
        out = np.zeros(65, np.uint32)
        loaded.launch(name, 1, threads, out, np.uint32(n), *more)
        return out[:threads].tolist()

    launch.module = loaded
    return launch


def test_variables_keep_their_names_and_values(run):
    run("counts", 2)
    assert run.module.variable("R2", np.uint32).tolist() == [133, 0, 0]
    assert run.module.variable("untouched", np.uint8).tolist() == [0] * 24
    assert run.module.variable("table", np.uint32).tolist() == [11, 12, 13, 14]
    assert run("generic", 0, 6) == [11, 12, 13, 14, 11, 12]


def test_printf_prints(run, capfd):
    run("prints", 17, 2)
    assert capfd.readouterr().out == "got 17 and 2.5\n" * 2


def test_an_assertion_gives_its_text_and_place(run):
    run("asserts", 1)
    with pytest.raises(CudaError, match=r"source\.cu:41: assertion 'n != 0' failed"):
        run("asserts", 0)


@pytest.mark.parametrize("name", ["shuffles", "barriers"])
def test_a_warp_that_splits_between_two_meetings_traps_in_lock_step(run, name):
    assert run(name, 32) == [lane ^ 1 for lane in range(64)]
    with pytest.raises(CudaError, match="trap"):
        run(name, 1)


def test_a_barrier_under_a_predicate_traps_in_lock_step_if_the_lanes_disagree():
    """ptxas gives a barrier a predicate only if the lanes agree, so the text is changed after."""
    body = """mov.u32 r2,%ctaid.x; setp.lt.u32 p0,r2,r1; @p0 bra other; barrier.sync 0;
    st.volatile.global.b32 [q0],r0; bra done; other: st.volatile.global.b32 [q0],r1; barrier.sync 0;
    done:"""
    text = lift(assembled(module(kernel("k", body))), 61).text
    assert re.search(rb"@\S+ barrier", text)
    loaded = load(lower(text.replace(b"%ctaid.x", b"%tid.x"), 61).text, 61)
    loaded.launch("k", 1, 64, np.zeros(64, np.uint32), np.uint32(32))
    with pytest.raises(CudaError, match="trap"):
        loaded.launch("k", 1, 64, np.zeros(64, np.uint32), np.uint32(9))


def test_a_lock_that_two_lanes_want_traps_in_lock_step(run):
    assert run("locks", 1, 2) == [7, 0]
    with pytest.raises(CudaError, match="trap"):
        run("locks", 2)


def test_parameters_keep_their_places(run):
    wide = np.void(np.arange(100, 116, dtype=np.uint32).tobytes())
    assert run("aligned", 0, 18, wide) == [*range(100, 116), 100, 101]


def test_a_generic_pointer_to_a_parameter_reads_it():
    body = """mov.u64 q2,wide; cvta.param.u64 q2,q2; mad.wide.u32 q2,r0,4,q2; setp.eq.u32 p0,r1,0;
        selp.b64 q2,q2,q0,p0; ld.b32 r2,[q2]; st.global.b32 [q0],r2;"""
    source = module(kernel("k", body, ", .param .align 16 .b8 wide[16]")).replace(b"7.0", b"7.8")
    out, wide = np.zeros(4, np.uint32), np.void(np.arange(5, 9, dtype=np.uint32).tobytes())
    load(lifted(assembled(source), 61), 61).launch("k", 1, 4, out, np.uint32(0), wide)
    assert out.tolist() == [5, 6, 7, 8]


def test_a_stack_that_outgrows_its_array_traps():
    down = """.func (.param .b32 o) down(.param .b32 i) {.reg .b32 n,m; .reg .pred p;
        ld.param.b32 n,[i]; mov.b32 m,1; setp.eq.u32 p,n,0; @p bra last; sub.u32 m,n,1;
        {.param .b32 x; .param .b32 y; st.param.b32 [x],m; call (y),down,(x); ld.param.b32 m,[y];}
        mad.lo.u32 m,m,m,n; last: st.param.b32 [o],m; ret;}"""
    body = """{.param .b32 x; .param .b32 y; st.param.b32 [x],r1; call (y),down,(x);
        ld.param.b32 r2,[y];} st.global.b32 [q0],r2;"""
    text, out = lifted(assembled(module(down + kernel("k", body))), 61), np.zeros(1, np.uint32)
    nvidia.assemble(text, 61)
    load(text, 61).launch("k", 1, 1, out, np.uint32(3))
    assert out[0] == ((1 + 1) ** 2 + 2) ** 2 + 3
    with pytest.raises(CudaError, match="trap"):
        load(text, 61).launch("k", 1, 1, out, np.uint32(1000))


def test_the_last_of_32_kb_of_parameters_are_read():
    body = """ld.param.b32 r2,[wide+32700]; and.b32 r3,r0,3; mov.u64 q2,wide;
        mad.wide.u32 q2,r3,4,q2;
        ld.param.b32 r3,[q2+32704]; ld.param.u8 r4,[wide+32708]; mad.lo.u32 r2,r2,r4,r3;
        st.global.b32 [q0],r2;"""
    source = module(kernel("k", body, ", .param .align 16 .b8 wide[32720]"))
    text = lifted(assembled(source.replace(b"7.0", b"8.1")), 70)
    out, wide = np.zeros(4, np.uint32), np.void(np.arange(8180, dtype=np.uint32).tobytes())
    nvidia.assemble(text, 70)
    load(text, 70).launch("k", 1, 4, out, np.uint32(0), wide)
    assert out.tolist() == [8175 * (8177 & 255) + 8176 + lane for lane in range(4)]


def test_nvidias_assembler_finds_the_same_variables_and_limits(cubin):
    ours = read_cubin(nvidia.assemble(lower(lift(cubin, 61).text, 61).text, 61))
    kept = {v for v in read_cubin(cubin).variables if not v.name.startswith("$str")}
    assert {(v.name, v.space, v.size, v.initial) for v in kept} <= {
        (v.name, v.space, v.size, v.initial) for v in ours.variables
    }
    ours, theirs = ({k.name: k for k in each.kernels} for each in (ours, read_cubin(cubin)))
    assert ours["bounded"].threads == theirs["bounded"].threads == 192
    assert ours["aligned"].parameters == theirs["aligned"].parameters
    assert 64 < ours["hungry"].registers <= theirs["hungry"].registers + 7
    # Its block may have just as many warps as the original's registers left room for, in fours.
    room = 65536 // (32 * -(-theirs["hungry"].registers // 8) * 8)
    assert ours["hungry"].registers <= 65536 // ours["hungry"].threads
    assert ours["hungry"].threads == 32 * (room - room % 4)


def test_what_cannot_be_lifted_traps_and_is_named(cubin, run):
    trapped = {each.name: (each.cause, each.detail) for each in lift(cubin, 61).trapped}
    assert {name: cause for name, (cause, _) in trapped.items()} == {
        **dict.fromkeys(["stub", "empty"], "stub"),
        **dict.fromkeys(["unknown", "slot"], "unknown-instruction"),
        "tensor": "tensor-cores",
        "large": "parameters",
    }
    assert "SR_PM0" in trapped["unknown"][1]
    assert trapped["large"][1] == "5016 bytes of parameters"
    with pytest.raises(CudaError, match="trap"):
        run("stub", 0)


def test_attentions_last_copies_cannot_overwrite_what_follows_them():
    """As in CUTLASS, a copy of zeros is still under way when its memory gets a new use."""
    race = """.shared .align 4 .b32 s; cp.async.ca.shared.global [s],[q0],4,0;
        cp.async.commit_group; bar.sync 0; st.volatile.shared.b32 [s],r1; cp.async.wait_all;
        ld.volatile.shared.b32 r2,[s]; st.global.b32 [q0],r2;"""
    expected = {
        "_Z41fmha_cutlassB_f16_aligned_64x64_k128_sm80": 7,
        "_Z43fmha_cutlassF_f16_aligned_32x128_gmem_sm80": 7,
        "_Z33attention_kernel_backward_batchedI23AttentionBackwardKernel": 7,
        "unmended": 0,
    }
    source = module("".join(kernel(name, race) for name in expected), 86)
    loaded = load(lift(assembled(source, 86), 120).text, 120)
    for name, value in expected.items():
        out = np.ones(1, np.uint32)
        loaded.launch(name, 1, 1, out, np.uint32(7))
        assert out[0] == value, name


def test_the_quick_look_agrees_but_for_unknown_instructions(cubin):
    for card in (61, 70):
        known = [each for each in lift(cubin, card).trapped if each.cause != "unknown-instruction"]
        assert list(refusals(read(cubin), card)) == known
    assert "large" not in {each.name for each in refusals(read(cubin), 70)}


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        (lambda word: b"\xff\x7f" + word[2:], "the word "),
        (lambda word: word[:5] + b"\x44" + word[6:], "c[0x0][0x110]"),
    ],
)
def test_a_word_or_a_slot_that_nobody_knows_costs_one_kernel(cubin, change, detail):
    code = kernel_code(cubin)["bounded"]
    words = re.findall(b".{16}", code, re.DOTALL)
    at = next(n for n, word in enumerate(words) if word[5:7] == b"\x5a\x00")  # It reads n.
    words[at] = change(words[at])
    before, after = lift(cubin, 61), lift(cubin.replace(code, b"".join(words)), 61)
    [refused] = set(after.trapped) - set(before.trapped)
    assert refused.name == "bounded" and refused.detail.startswith(detail)


def test_the_target_is_the_architecture_that_the_source_was_compiled_for():
    source = module(kernel("k", "st.global.b32 [q0],r1;"), sm=60)
    assert b".target sm_60\n" in lift(assembled(source), 61).text


def test_nothing_is_disassembled_in_a_module_with_a_kernel_of_nvidias(monkeypatch):
    store = "mul.lo.u32 r1,r1,0x12345; st.global.b32 [q0],r1;"
    cubin = assembled(module(kernel("ncclDevKernel_Generic", store) + kernel("own", store)))
    monkeypatch.delattr(decoding, "_disassemble")
    assert [each.cause for each in lift(cubin, 61).trapped] == ["nvidia-library"] * 2


def test_a_kernel_that_runs_and_branches_past_its_end_traps():
    cubin = assembled(module(kernel("own", "st.global.b32 [q0],r1;")))
    [code] = kernel_code(cubin).values()
    branch = bytes.fromhex("47090000007000000000800300ea0f00")  # Under a predicate, and far on.
    nop = bytes.fromhex("18790000000000000000000000c00f00")
    kept = code[: code.index(bytes.fromhex("4d79000000000000"))]  # All before EXIT.
    damaged = cubin.replace(code, kept + branch + nop * ((len(code) - len(kept)) // 16 - 1))
    assert [each.detail for each in lift(damaged, 61).trapped] == ["a branch that leaves the code"]


def test_a_damaged_cubin_gets_a_message_or_traps(cubin):
    code, random = kernel_code(cubin), np.random.default_rng(0)
    places = np.ones(len(cubin), bool)
    for each in code.values():  # Changed code would start nvdisasm each time.
        places[cubin.index(each) :][: len(each)] = False
    refused = 0
    for _ in range(150):
        damaged = np.frombuffer(cubin, np.uint8).copy()
        damaged[random.choice(np.flatnonzero(places), 12)] = random.integers(0, 256, 12)
        try:
            assert lift(damaged.tobytes(), 61).text.startswith(b".version")
        except FormatError:
            refused += 1
    assert 0 < refused < 150
