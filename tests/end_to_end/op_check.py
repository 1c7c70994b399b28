"""Runs PyTorch's own samples for each of its ops on the card, and compares them with the CPU.

    ENV/bin/python tests/end_to_end/op_check.py RESULTS [--dtype float16] [--every 4] [--ops add]

ENV has the PyTorch to check, and `expecttest`. The card may be real or simulated. RESULTS gets a
line for each op, and a second run goes on where the first stopped. The exit status is 1 if any op
is wrong. docs/internals/pytorch.md explains the outcomes.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

# A number may differ by this share of itself, plus this share of the largest in the sample's
# results, which counts as 1 to LARGEST. For float32, PyTorch's own test allows 1e-3 and 1e-3.
TOLERANCES = {"float32": (1e-4, 1e-5), "float16": (1e-2, 4e-3), "bfloat16": (4e-2, 2e-2)}
LARGEST = 100
# From best to worst. An op has the worst outcome of its samples.
OUTCOMES = ("no-kernel", "pass", "not-comparable", "not-simulated", "fails", "wrong")
STOPPED = 3
DIED = "the process died"
# Random ops that PyTorch's own tests do not mark as such.
RANDOM = ("randn", "randint")
# Its samples hold 10,000, whose last bit is worth 0.001, and its gradient is an exponential of
# that. So it gets the tolerance of a coarser type.
COARSE = {"logcumsumexp": "float16"}
# Which of two equal values these pick is open, and small types have many equal values.
PICKING = ("argsort", "kthvalue", "median", "msort", "nanmedian", "sort", "topk")
# These jump at the border of a pixel, and the card rounds their coordinates to the input's type.
SAMPLING = ("grid_sampler_2d", "grid_sampler_3d", "nn.functional.grid_sample")


class Card:
    """What the simulated card logs. A real one logs nothing, so every op counts as launching."""

    def __init__(self):
        self.simulated = "SIMCARD_CC" in os.environ
        self.log = open(os.environ["SIMCARD_LOG"], "a+") if self.simulated else None  # noqa: SIM115

    def events(self):
        """The events since the last call."""
        if not self.simulated:
            return [{"event": "launch", "kernel": "_Z"}]
        self.log.seek(0)
        events = [json.loads(line) for line in self.log]
        self.log.truncate(0)
        return events

    def recovered(self):
        """Whether it can go on after an error. A real card needs a new process after a fault."""
        if self.simulated:
            ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset(0)
            ctypes.CDLL(None).cudaGetLastError()
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            return False
        return True


def on_cpu(value, widened=False):
    """The same argument for the CPU, with the same strides. This launches no kernel."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value.startswith("cuda")):
        return "cpu"
    if isinstance(value, torch.dtype) and widened and value.is_floating_point:
        return torch.float64
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach()
    if copy.is_cuda and copy.layout == torch.strided and not (copy.is_conj() or copy.is_neg()):
        place = copy.storage_offset(), copy.shape, copy.stride()
        copy = torch.empty(0, dtype=copy.dtype).set_(copy.untyped_storage().cpu(), *place)
    copy = copy.cpu().double() if widened and copy.is_floating_point() else copy.cpu()
    return copy.requires_grad_(value.requires_grad)


def leaves(value):
    return torch.utils._pytree.tree_leaves(value)


def checked_mode(data, outputs, axis):
    """Any of the commonest values will do. Gives its count, and whether the index leads to it."""
    data = torch.atleast_1d(data.detach().cpu())
    shape = data.narrow(axis, 0, 1).shape
    values, indices = (each.detach().cpu().reshape(shape) for each in outputs)
    return [(data == values).sum(axis), data.gather(axis, indices) == values]


def evaluate(op, sample, arguments):
    """The op's results, followed by the gradients of its inputs."""
    first, others, options = arguments
    outputs = leaves(sample.output_process_fn_grad(op(first, *others, **options)))
    if "batch_norm" in op.name:  # The others are saved for the gradient, in each device's own form.
        outputs = outputs[:1]
    if op.name == "mode":
        return checked_mode(first, outputs, others[0] if others else -1)
    tracked = [each for each in outputs if getattr(each, "requires_grad", False)]
    inputs = [each for each in leaves(arguments) if getattr(each, "requires_grad", False)]
    if not (tracked and inputs) or any(each.layout != torch.strided for each in tracked):
        return outputs
    generator = torch.Generator().manual_seed(0)
    weights = [torch.rand(each.shape, generator=generator).to(each.dtype) for each in tracked]
    weights = [weight.to(each.device) for weight, each in zip(weights, tracked, strict=True)]
    return [*outputs, *torch.autograd.grad(tracked, inputs, weights, allow_unused=True)]


def largest(result):
    """The size of its largest finite element."""
    if not isinstance(result, torch.Tensor) or not result.numel():
        return 0
    return result.detach().to_dense().to(torch.complex128).abs().nan_to_num(0, 0).max().item()


def difference(found, expected, dtype):
    """In words, how two lists of results differ. Empty if they agree."""
    relative, overall = TOLERANCES.get(dtype, TOLERANCES["float32"])
    size = min(max([1, *map(largest, expected)]), LARGEST)
    if len(found) != len(expected):
        return f"{len(found)} results for {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if isinstance(theirs, float):
            ours, theirs = torch.tensor(ours), torch.tensor(theirs)
        if not isinstance(theirs, torch.Tensor):
            if ours != theirs:
                return f"result {index} is {ours!r}, not {theirs!r}"
            continue
        ours, theirs = ours.detach().cpu().to_dense(), theirs.detach().to_dense()
        limits = {"rtol": 0, "atol": 0}
        if theirs.is_floating_point() or theirs.is_complex():
            theirs = theirs.to(ours.dtype)
            limits = {"rtol": relative, "atol": overall * size}
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)
        except AssertionError as error:
            return f"result {index}: {' '.join(str(error).split())}"
    return ""


def references(op, sample, arguments):
    """The CPU's results in the same type, and in float64: the card may be the more exact one."""
    for widened in (False, True):
        try:
            copies = torch.utils._pytree.tree_map(lambda a, w=widened: on_cpu(a, w), arguments)
            yield evaluate(op, sample, copies)
        except Exception:  # The CPU lacks the op for this type.
            continue


def failure(error, events):
    """The outcome of an error on the card."""
    beyond = [each["message"] for each in events if each["event"] == "missing"]
    beyond += [each["message"] for each in events if "not simulated" in each.get("message", "")]
    if beyond:
        return "not-simulated", beyond[0][:200]
    faults = [each["message"] for each in events if each["event"] in ("fault", "refusal")]
    return "fails", (faults or [" ".join(str(error).split())])[0][:300]


def with_one_right_answer(op, sample, kind):
    """Change a sample for which PyTorch's own CUDA code need not give what its CPU code does."""
    if kind == torch.float32:
        return sample
    options = sample.kwargs.get("options")
    if op.name in SAMPLING:
        grid = sample.args[0].detach()
        grid.copy_((grid.cpu() * 16).round() / 16)
    elif op.name in PICKING and not sample.kwargs.get("stable"):
        values = sample.input.detach()
        distinct = torch.randperm(values.numel()).view(values.shape)
        if kind.itemsize == 2:  # In float16, these bits are 0.125 to 8,192, with either sign.
            bits = 0x3000 + distinct // 2 * (0x4000 // (values.numel() // 2 + 1))
            distinct = (bits - distinct % 2 * 0x8000).short().view(kind)
        values.copy_(distinct.to(kind))
    elif op.name == "linspace" and not kind.is_floating_point and sample.args[1] > 2:
        # The card's step is a float32 and the CPU's a float64, and the points are rounded down.
        sample.args = sample.args[0], 33
    elif getattr(options, "acc_policy", None) == "auto" and kind.itemsize == 2:
        # Left to itself, linear_cross_entropy has float32 logits on the CPU, and on no card.
        chosen = replace(options, acc_policy="compact", acc_dtype=torch.float32)
        sample.kwargs = {**sample.kwargs, "options": chosen}
    return sample


def is_unpredictable(op):
    """Whether its result is random, or left uninitialised."""
    marks = [
        getattr(mark, "test_name", "") for mark in op.decorators if getattr(mark, "active_if", 0)
    ]
    seeded = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", 0), "co_names", ())
    return op.name in RANDOM or ("test_compare_cpu" in marks and (seeded or "empty" in op.name))


def check_sample(op, sample, dtype, card, kernels):
    arguments = sample.input, sample.args, sample.kwargs
    card.events()
    expected = references(op, sample, arguments)
    first = next(expected, None)  # Before the card's run, which may change the arguments.
    card.events()
    try:
        found = evaluate(op, sample, arguments)
        torch.cuda.synchronize()
    except Exception as error:
        return failure(error, card.events()) if first is not None else None
    launched = {each["kernel"] for each in card.events() if each["event"] == "launch"}
    kernels |= launched
    if first is None:
        return None
    dtype = COARSE.get(op.name, dtype)
    problem = difference(found, first, dtype)
    if problem and all(difference(found, other, dtype) for other in expected):
        if is_unpredictable(op):
            return "not-comparable", "its result is random, or left uninitialised"
        return "wrong", problem
    return "pass" if launched else "no-kernel", ""


def check_op(op, dtype, limit, card):
    """The op's outcome, the reason for it, the samples that were compared, and their kernels."""
    kind, kernels, results = getattr(torch, dtype), set(), []
    graded = op.supports_autograd and kind in op.supported_backward_dtypes("cuda")
    try:
        samples = op.sample_inputs("cuda", kind, requires_grad=graded)
        samples = [with_one_right_answer(op, sample, kind) for sample in samples]
    except Exception as error:
        samples, results = [], [failure(error, card.events())]
    for sample in samples[:: -(-len(samples) // limit) or 1]:
        if result := check_sample(op, sample, dtype, card, kernels):
            results.append(result)
        if not card.recovered():
            break
    outcome, detail = max(results, key=lambda r: OUTCOMES.index(r[0]), default=("no-kernel", ""))
    return {"outcome": outcome, "detail": detail, "samples": len(results), "kernels": [*kernels]}


def read(path):
    """The last line for each op and type."""
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {(line["op"], line["dtype"]): line for line in lines}


def work(options):
    global torch
    warnings.simplefilter("ignore")
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    torch.set_num_threads(1)
    card, done, dtype = Card(), read(options.results), options.dtype

    def record(op, line):
        with options.results.open("a") as file:
            print(json.dumps({"op": op.full_name, "dtype": dtype, **line}), file=file)

    for op in op_db[options.first :: options.every]:
        wanted = op.full_name in options.ops if options.ops else True
        known = getattr(torch, dtype) in op.supported_dtypes("cuda")
        if wanted and known and (op.full_name, dtype) not in done:
            record(op, {"outcome": "fails", "detail": DIED, "samples": 0})
            start = time.process_time()
            line = check_op(op, dtype, options.samples, card)
            record(op, {**line, "seconds": round(time.process_time() - start, 1)})
            if not card.recovered():
                sys.exit(STOPPED)


def explain_death(results, log):
    """A function that the simulated card lacks ends the process if a destructor calls it."""
    last = json.loads(results.read_text().splitlines()[-1])
    if last["detail"] == DIED and log.exists():
        outcome, detail = failure(DIED, [json.loads(row) for row in log.read_text().splitlines()])
        with results.open("a") as file:
            print(json.dumps({**last, "outcome": outcome, "detail": detail}), file=file)


def summarise(lines):
    for dtype in sorted({line["dtype"] for line in lines}):
        chosen = [line for line in lines if line["dtype"] == dtype]
        counts = Counter(line["outcome"] for line in chosen)
        kernels = {name for line in chosen for name in line.get("kernels", ())}
        samples = sum(line["samples"] for line in chosen)
        print(f"{dtype}: {len(chosen)} ops, {samples} samples, {len(kernels)} kernels")
        print(" ", ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
        for outcome in OUTCOMES[2:]:
            for line in (line for line in chosen if line["outcome"] == outcome):
                print(f"  {outcome}: {line['op']}: {line['detail']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--every", type=int, default=1, help="take only each so-manyth op")
    parser.add_argument("--first", type=int, default=0, help="leave out so many ops at the start")
    parser.add_argument("--samples", type=int, default=40, help="the most samples for one op")
    parser.add_argument("--ops", type=lambda text: text.split(","))
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options)
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "SIMCARD_LOG": str(Path(folder, "log"))}
        before = len(read(options.results))
        while subprocess.run([sys.executable, *sys.argv, "--worker"], env=variables).returncode:
            if before == (before := len(read(options.results))):
                sys.exit("PyTorch stopped before it reached an op.")
            explain_death(options.results, Path(variables["SIMCARD_LOG"]))
    lines = list(read(options.results).values())
    summarise(lines)
    return any(line["outcome"] == "wrong" for line in lines)


if __name__ == "__main__":
    sys.exit(main())
