"""Runs in PyTorch's own Python: `run DEVICE FOLDER OP` saves results, `compare A B` checks them.

Inputs are made on the CPU from a seed. Each op runs in every type that is listed for it.
"""

import sys
from pathlib import Path

FLOATS, ALL = "float32 float64 float16", "float32 float64 float16 int64 uint8"
# x and y are matrices, k holds indexes into their rows, and F is torch.nn.functional.
OPS = {
    "add": (ALL, "x + y, x.t() - y.t()[:1]"),
    "multiply": (ALL, "x * y"),
    "divide": (ALL, "x / (y.abs() + 1), torch.div(x, y.abs() + 1, rounding_mode='floor')"),
    "compare": (ALL, "x < y, torch.where(x == y, x, y), torch.maximum(x, y)"),
    "convert": (ALL, "x.float(), x.long(), x.bfloat16().float(), x.bool()"),
    "elementary": (FLOATS, "x.exp(), x.abs().log(), x.abs().sqrt(), x.sin(), x.tanh(), x.erf()"),
    "power": (FLOATS, "x.abs() ** y"),
    "activation": (FLOATS, "F.gelu(x), F.silu(x), x.sigmoid()"),
    "sum": (ALL, "x.sum(), x.sum(0), x.sum(1)"),
    "moments": (FLOATS, "x.mean(1), x.var(0)"),
    "extremes": (ALL, "x.amax(0), x.argmin(1), (x == x.max()).any(), (x == x.max()).any(1)"),
    "scan": (ALL, "x.cumsum(1)"),
    "sort": (ALL, "x.sort(stable=True, dim=1), x.flatten().sort(stable=True)"),
    "top-k": (ALL, "x.topk(9).values"),
    "index": (ALL, "x[k], x.index_select(0, k), torch.cat([x, y], 1), x.triu()"),
    "select": (ALL, "x[x > y], (x > y).nonzero()"),
    "scatter": ("int64", "x.scatter_add(0, k[:, None].expand_as(y), y)"),
    "softmax": (FLOATS, "x.softmax(1), x.log_softmax(0)"),
    "layer-norm": (FLOATS, "F.layer_norm(x, x.shape[1:])"),
    "pool": (FLOATS, "F.max_pool2d(x[None], 3), F.avg_pool2d(x[None], 2)"),
    "resize": (FLOATS, "F.interpolate(x[None, None], scale_factor=1.5, mode='bilinear')"),
    "loss": ("float32 float64", "F.cross_entropy(x, k)"),
}
# These are only timed, with their gradients.
ATTENTION = {
    "efficient-attention": ("float32", "attend('EFFICIENT', torch.float32)"),
    "flash-attention": ("float16", "attend('FLASH', torch.float16)"),
}
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def leaves(value):
    return (
        [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple) else [value]
    )


def run(device, folder, op):
    import torch

    types, code = OPS[op]
    results = {}
    for name in types.split():
        torch.manual_seed(0)
        made = torch.randn(2, 67, 130) * 2 if "float" in name else torch.randint(99, (2, 67, 130))
        x, y = made.to(getattr(torch, name)).to(device)
        k = torch.randint(67, (67,)).to(device)
        names = {"torch": torch, "F": torch.nn.functional, "x": x, "y": y, "k": k}
        results[name] = [leaf.cpu() for leaf in leaves(eval(code, names))]
    torch.save(results, Path(folder, op))


def compare(expected, found, *ops):
    """Both sides add in the same order, so only approximate instructions can differ."""
    import torch

    for op in ops:
        one, other = (torch.load(Path(folder, op)) for folder in (expected, found))
        for name, leaves in one.items():
            for place, (a, b) in enumerate(zip(leaves, other[name], strict=True)):
                bound = TOLERANCES.get(str(a.dtype).removeprefix("torch."), 0)
                try:
                    torch.testing.assert_close(b, a, rtol=bound, atol=bound, equal_nan=True)
                except AssertionError as error:
                    print(op, name, place, " ".join(str(error).split()))


def time(*ops):
    """Print the microseconds that the card spends in each op's kernels, on large inputs."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(backend, dtype):
        heads = torch.randn(3, 8, 16, 1024, 64, device="cuda", dtype=dtype, requires_grad=True)
        with sdpa_kernel(getattr(SDPBackend, f"{backend}_ATTENTION")):
            result = torch.nn.functional.scaled_dot_product_attention(*heads)
        torch.autograd.grad(result, heads, result)

    x, y = torch.randn(2, 4096, 4096, device="cuda")
    k = torch.randint(4096, (4096,), device="cuda")
    names = {"torch": torch, "F": torch.nn.functional, "x": x, "y": y, "k": k, "attend": attend}
    for op in ops:
        code, times = (OPS | ATTENTION)[op][1], []
        for _ in range(7):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            x @ y  # While this runs, the launches queue up, so the host's time does not count.
            start.record()
            eval(code, names)
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end))
        print(op, round(1000 * min(times)))


if __name__ == "__main__":
    {"run": run, "compare": compare, "time": time}[sys.argv[1]](*sys.argv[2:])
