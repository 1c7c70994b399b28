"""Kernels that still store a result in our source, though the build compiled their work out."""

import numpy as np
import pytest

from tests.formats.cubins import MIX, cubin
from tests.helpers import nvidia
from tests.kernels.lowering.texts import kernel, module, outputs
from tests.kernels.rebuilding import causes, retargeted
from tests.simcard.card import CudaError
from tests.simcard.fatbins import CUBIN, PTX, entry, fatbin

# What nvcc makes of `int value = 0; #if ... value = in[0]; #endif out[thread] = value;`.
LOAD = "ld.param.u64 %rd1, [in]; cvta.to.global.u64 %rd1, %rd1; ld.global.u32 %r1, [%rd1];"
NO_LOAD, STORE = "mov.u32 %r1, 0;", "st.global.u32 [%rd0], %r1;"
TRAP = "setp.eq.u32 %p1, %r0, 99; @%p1 trap;"


def text(sm, whole):
    """Only `partly` loses its work silently. `unused` ignores its pointer on every card."""
    bodies = {"partly": LOAD if whole else NO_LOAD, "loud": LOAD if whole else NO_LOAD + TRAP}
    bodies |= {"always": LOAD, "unused": NO_LOAD}
    kernels = (kernel(body + STORE, name, ", .param .u64 in") for name, body in bodies.items())
    return module(*kernels, sm=sm)


@pytest.mark.parametrize(("arch", "trapped"), [(75, {MIX: "compiled-out"}), (50, {})])
def test_only_a_cubin_on_the_card_s_side_of_the_source_counts(arch, trapped):
    parameters = ".param .u8 a, .param .align 8 .b8 b[16], .param .u16 c, .param .u64 out"
    body = ".reg .b64 p; ld.param.u64 p, [b]; st.global.u32 [p], 0; ret;"
    source = module(f".visible .entry {MIX}({parameters})\n{{\n{body}\n}}\n", sm=arch) + bytes(900)
    stock = fatbin(entry(CUBIN, 52, cubin(52)), entry(PTX, arch, source))
    assert causes(retargeted(stock, [35], 52, dry=True)[0]) == trapped


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize("dry", [True, False])
@pytest.mark.parametrize(
    ("kind", "source", "other", "card"),
    [
        (PTX, 90, 52, 35),
        (PTX, 90, 60, 52),
        (PTX, 90, 75, 61),
        (CUBIN, 75, 70, 61),
        (CUBIN, 86, 90, 120),
    ],
)
def test_a_kernel_that_lost_its_work_traps_and_its_neighbours_run(kind, source, other, card, dry):
    partial = text(source, whole=False)
    image = partial + bytes(2000) if kind == PTX else nvidia.assemble(partial, source)
    whole = entry(CUBIN, other, nvidia.assemble(text(other, whole=True), other))
    done, patched = retargeted(fatbin(whole, entry(kind, source, image)), [card], other, dry=dry)
    assert causes(done) == {"partly": "compiled-out"}
    if not dry:
        seven = np.array([7], np.uint32)
        assert outputs(patched, card, seven, name="always") == [7] * 32
        assert outputs(patched, card, seven, name="unused") == [0] * 32
        with pytest.raises(CudaError, match="trap"):
            outputs(patched, card, seven, name="partly")
