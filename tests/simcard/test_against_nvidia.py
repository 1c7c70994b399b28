"""The simulated card's tables and loader against NVIDIA's, and its decoder against real wheels."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import corpus, nvidia
from tests.helpers.driver_check import fatbins
from tests.simcard.card import Card, CudaError
from tests.simcard.damage import FAULTS, HEADER_CHANGES, with_changed_header, with_idle_kernel
from tests.simcard.fatbins import CUBIN, cubin, entry, fatbin, outcome, ptx
from tests.simcard.kernels import header, module

pytestmark = pytest.mark.corpus

LINES = Path(__file__).with_name("instructions.ptx").read_text().splitlines()
INSTRUCTIONS = [line for line in LINES if not line.startswith("//")]
REGISTERS = ".reg .pred p; .reg .b16 h; .reg .b32 r; .reg .f32 f; .reg .b64 l; .reg .f64 d;"


def kernel(instructions, sm, version):
    return "\n".join([f"{header(sm, version)}.entry k() {{ {REGISTERS}", *instructions, "}"])


def refused_by_ptxas(instructions, sm, version):
    text = kernel(instructions, sm, version)
    log = nvidia.compile_error(text.encode(), 90, ptxas=corpus.ptxas(90))
    lines = ["", *text.splitlines()]
    return {lines[int(number)] for number in re.findall(r"line (\d+); error", log)}


def refused_by_the_card(sm, version, instructions=INSTRUCTIONS):
    def loads(instruction):
        try:
            Card.simulated(sm).load(kernel([instruction], sm, version)).unload()
        except CudaError:
            return False
        return True

    return {instruction for instruction in instructions if not loads(instruction)}


@pytest.mark.ci
@pytest.mark.parametrize(
    ("sm", "version"),
    [
        *((sm, None) for sm in (20, 30, 32, 35, 50, 52, 53, 60, 61, 70, 72, 75, 80, 86, 89, 90)),
        *((20, "3.0"), (20, "4.2"), (30, "5.0"), (30, "6.1"), (35, "3.1")),
        *(
            (53, "4.2"),
            (61, "5.0"),
            (70, "6.0"),
            (70, "6.2"),
            (70, "6.3"),
            (75, "6.4"),
            (75, "6.5"),
        ),
        *((80, "7.0"), (86, "7.1"), (86, "7.4"), (89, "7.8"), (90, "7.8"), (90, "8.0")),
    ],
)
def test_the_card_refuses_the_instructions_that_ptxas_does(sm, version):
    assert refused_by_the_card(sm, version) == refused_by_ptxas(INSTRUCTIONS, sm, version)


def with_other_operands(instruction):
    """With each register outside braces replaced by one of each type, and by an undeclared one."""
    for found in re.finditer(r"(?<=[ @\[|])[phrfld]\b(?![^{]*})", instruction):
        for name in "phrfldq":
            yield instruction[: found.start()] + name + instruction[found.end() :]


@pytest.mark.ci
def test_the_card_refuses_the_operands_that_ptxas_does():
    card = Card.simulated(90)
    runs = sorted(set(INSTRUCTIONS) - refused_by_the_card(90, None))
    runs = [each for each in runs if not card.load(kernel([each], 90, None)).unsimulated()]
    changed = [other for each in runs for other in with_other_operands(each)]
    refused = refused_by_ptxas(changed, 90, None)
    assert len(refused) > 2000
    assert refused_by_the_card(90, None, changed) ^ refused == {
        # Only the card refuses these.
        "isspacep.shared p, r;",
        *(f"movmatrix.sync.aligned.m8n8.trans.b16 {x};" for x in ("f, r", "r, f", "p, r", "r, p")),
        f"mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {'{r, r}, ' * 4}p, 0;",
        # Only ptxas refuses these.
        "wmma.load.a.sync.aligned.row.m16n16k16.s8 {r, r}, [l], f;",
        *("bmsk.wrap.b32 f, r, r;", "bmsk.wrap.b32 r, f, r;", "bmsk.wrap.b32 r, r, f;"),
    }


@pytest.mark.ci
@pytest.mark.parametrize("fault", FAULTS)
def test_ptxas_too_refuses_a_module_for_a_kernel_that_is_never_launched(fault):
    assert not nvidia.compile_error(with_idle_kernel("").encode(), 61, corpus.ptxas(61))
    assert nvidia.compile_error(with_idle_kernel(fault).encode(), 61, corpus.ptxas(61))


@pytest.mark.ci
@pytest.mark.parametrize("change", HEADER_CHANGES)
def test_a_header_is_refused_just_if_one_of_nvidias_readers_does(change):
    image, refused = with_changed_header(change), HEADER_CHANGES[change][-1]
    logs = [
        nvidia.read_error(nvidia.load, image, 75),
        *(nvidia.read_error(nvidia.link, image, 75, release) for release in nvidia.LINKERS),
        nvidia.read_error(nvidia.cuobjdump, image, "-ptx"),
    ]
    assert any(logs) == refused, logs


@pytest.mark.parametrize(("sm", "version"), [(20, "6.1"), (30, "7.4"), (35, "7.4")])
def test_the_last_driver_compiles_all_that_the_card_accepts(sm, version):
    accepted = sorted(set(INSTRUCTIONS) - refused_by_the_card(sm, version))
    assert len(accepted) > 15
    assert nvidia.compile_error(kernel(accepted, sm, version).encode(), sm) == ""


@pytest.mark.ci
def test_the_card_picks_the_image_that_nvidias_loader_does():
    generator = random.Random(0)
    arches = (20, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70)
    for _ in range(150):
        # The last two are for no card here. They are the cubins' twins, and tell them apart.
        entries = [ptx(generator.choice(arches), mark) for mark in range(100, 103)] + [
            ptx(75),
            ptx(80),
        ]
        entries += [cubin(generator.choice(arches), virtual) for virtual in (75, 80, 75)]
        generator.shuffle(entries)
        image = fatbin(*entries)
        for sm in (*arches, 21):
            kind, picked = nvidia.pick(image, sm)
            got = outcome(image, sm)
            if kind == "ptx":
                assert f"mov.u32 a, {got[0]};".encode() in picked
            else:
                assert got == ((picked[50], picked[50], picked[48]) if kind == "cubin" else None)


def test_a_cubin_without_ptx_loads_and_cannot_be_launched():
    text = header(50) + ".visible .global .u32 table[5]; .visible .entry k() { st.u32 [table], 1; }"
    loaded = Card.simulated(52).load(nvidia.assemble(text.encode(), 50))
    assert loaded.variable("table", "u4").size == 5
    assert loaded.attributes("k")["binary_version"] == 50
    with pytest.raises(CudaError, match="NOT_FOUND"):
        loaded.function("other")
    with pytest.raises(CudaError, match="machine code is not simulated"):
        loaded.launch("k", 1, 1)


@pytest.mark.parametrize(
    ("name", "modules", "beyond"),
    [
        ("vision-0.5", 6, set()),
        ("tf-1.11", 187, set()),
        ("tf-1.15", 386, set()),
        ("tf-2.3", 240, set()),
        ("tf-2.21", 1479, {"multimem"}),
        ("nnabla-116", 273, set()),
    ],
)
def test_every_kernel_of_a_wheel_decodes(name, modules, beyond):
    # No cubin of these wheels runs on this card, so the loader picks their newest PTX.
    card, decoded, left = Card.simulated(100), 0, set()
    for place, image in fatbins(corpus.wheel(name)):
        try:
            loaded = card.load(image)
            try:
                left |= {instruction.split(".")[0] for _, instruction in loaded.unsimulated()}
            finally:
                loaded.unload()
            decoded += 1
        except CudaError as error:
            # The second is one of NCCL's link inputs, which refers to other modules.
            assert re.search("has no image|nccl.* is defined in no module", str(error)), place
    assert decoded == modules
    assert left == beyond


@pytest.mark.parametrize(("release", "sm"), [("12.9", 89), ("12.9", 120), ("13", 89), ("13", 120)])
def test_a_cubin_of_either_layout_reports_and_runs_the_ptx_that_it_came_from(release, sm):
    text = module("mov.u32 a, 86;", 86, [np.uint32]).encode()
    program = corpus.ptxas(sm) if release == "12.9" else nvidia.cuda_program("ptxas", release)
    compiled = entry(CUBIN, sm, nvidia.assemble(text, sm, ptxas=program))
    assert outcome(fatbin(compiled, ptx(86)), sm) == (86, 86, sm)
