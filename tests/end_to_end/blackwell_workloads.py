"""Programs for PyTorch 2.4 to 2.6 on a card after Hopper: python THIS NAME...

They run in PyTorch's own environment, which may have Python 3.8, and compare the card with the CPU.
"""

import warnings
from itertools import product

import torch
from pytorch_workloads import close, raises, run_named
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

TOLERANCES = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def compare(on_card, dtype, head, length=40, causal=False, batch=1):
    """The result and the three gradients, against the CPU's in float64 from the same numbers."""
    inputs = torch.randn(3, batch, 2, length, head).to(dtype)
    weights = torch.randn(batch, 2, length, head).to(dtype)
    found = []
    for attend, where in (
        (on_card, ("cuda", dtype)),
        (functional.scaled_dot_product_attention, ("cpu", torch.float64)),
    ):
        placed = inputs.to(*where).requires_grad_()
        result = attend(*placed, is_causal=causal)
        [gradient] = torch.autograd.grad(result, placed, weights.to(*where))
        found.append([result.cpu().double(), gradient.cpu().double()])
    close(*found, TOLERANCES[dtype])


def flash_attention():
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        for dtype, head, length, causal in (
            *((torch.float16, head, 40, head % 64 == 0) for head in (32, 64, 96, 128, 160, 192)),
            (torch.float16, 256, 40, False),
            (torch.bfloat16, 64, 200, True),
            (torch.bfloat16, 128, 128, False),
        ):
            compare(functional.scaled_dot_product_attention, dtype, head, length, causal)


def efficient_attention():
    """Unmended, its gradient is wrong for heads above 64 when the length leaves a tile unfilled."""
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        for dtype in TOLERANCES:
            for head in (64, 128, 264):
                compare(functional.scaled_dot_product_attention, dtype, head)


def _at_length(backend, types):
    """Enough blocks to fill a real card. The simulated one would take hours."""

    def attend(*inputs, is_causal):
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(*inputs, is_causal=is_causal)

    for dtype, head, causal in product(types, (64, 128), (False, True)):
        compare(attend, dtype, head, 333, causal, batch=70)


def efficient_attention_at_length():
    has_bfloat = torch.cuda.get_device_capability() >= (8, 0)
    _at_length(SDPBackend.EFFICIENT_ATTENTION, list(TOLERANCES)[: 2 + has_bfloat])


def flash_attention_at_length():
    if torch.cuda.get_device_capability() >= (8, 0):
        _at_length(SDPBackend.FLASH_ATTENTION, [torch.float16, torch.bfloat16])


def choice_of_attention():
    """Gradients of these heads need more shared memory than the card has, in flash attention."""

    def chosen(head, dropout=0.0, dtype=torch.float16, training=True):
        heads = torch.empty(1, 2, 64, head, device="cuda", dtype=dtype, requires_grad=training)
        return SDPBackend(torch._fused_sdp_choice(heads, heads, heads, dropout_p=dropout))

    flash, efficient = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
    assert [chosen(64), chosen(192, 0.1), chosen(256), chosen(224, training=False)] == [flash] * 4
    assert [chosen(224), chosen(256, 0.1), chosen(64, dtype=torch.float32)] == [efficient] * 3


def gradient_that_does_not_fit():
    """Reached directly, PyTorch would launch no kernel at all and return unwritten memory."""
    heads = torch.randn(1, 1, 8, 256, device="cuda", dtype=torch.float16, requires_grad=True)
    result = torch.ops.aten._scaled_dot_product_flash_attention(heads, heads, heads, 0.5)[0]
    raises("requires A100", result.sum().backward)


def xformers():
    from xformers import ops

    def attend(*inputs, is_causal):
        mask = ops.LowerTriangularMask() if is_causal else None
        heads = (each.transpose(1, 2) for each in inputs)
        return ops.memory_efficient_attention(*heads, mask).transpose(1, 2)

    for dtype in (torch.float16, torch.bfloat16):
        compare(attend, dtype, 64, causal=dtype == torch.float16)
    compare(attend, torch.float32, 128)


def extension_flags():
    from torch.utils.cpp_extension import _get_cuda_arch_flags

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert "-gencode=arch=compute_90,code=compute_90" in _get_cuda_arch_flags()


if __name__ == "__main__":
    run_named(globals())
