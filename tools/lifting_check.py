"""Checks on lifting that take too long for a test.

    python -m tools.lifting_check assemble PATCHED_WHEEL --cc 6.1 [--parse-only] [--minutes N]
    python -m tools.lifting_check benchmark [WHEEL] [--cc 6.1] [--every N | --beside DIR]
    python -m tools.lifting_check census WHEEL [--cc 12.0]
    python -m tools.lifting_check flash [WHEEL] [--cc 8.6] [--every N]
    python -m tools.lifting_check prove

`assemble` gives ptxas every module of PTX that the card takes from a wheel, the smallest first. It
remembers which texts passed, so a second run goes on where the first ended.

`benchmark` times `apply` with an empty cache, beside one nvdisasm that prints the same cubins, or
three times in turn with another checkout.

`census` lists the instructions in a wheel's cubins that would make their kernels trap. For a card
from 8.0 on, it reads the cubins for 8.x.

`flash` lifts PyTorch 2.5's flash attention from 8.6, assembles it again, and counts instructions.

`prove` runs the round trips that prove forms, and writes `kernels/lifting/proven_forms.py`.
"""

import argparse
import hashlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from tests.helpers import corpus, driver_check, image_check, lowering_check, nvidia
from tests.kernels.lifting import census, proof
from tools import benchmark, code_quality
from wheelpatch.cuda.libraries import nvidia_library
from wheelpatch.formats.cubin import kernel_code
from wheelpatch.formats.cubin_code import read_program
from wheelpatch.kernels.lifting import proven_forms
from wheelpatch.kernels.lifting.decoding import disassembler
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lower


def assemble(args):
    modules = code_quality.picked(args.wheel, args.cc, image_check.PTX)
    modules = sorted(modules, key=lambda module: module[1].size)
    check = lowering_check.check_target if args.parse_only else nvidia.assemble
    passed = corpus.CACHE / ("parsed" if args.parse_only else "assembled") / str(args.cc)
    passed.mkdir(parents=True, exist_ok=True)
    end = time.monotonic() + 60 * args.minutes

    def outcome(module):
        text = module[1].image().rstrip(b"\0")
        mark = passed / hashlib.sha256(text).hexdigest()
        if not mark.exists() and time.monotonic() < end:
            try:
                check(text, args.cc)
            except nvidia.Rejected as error:
                print(f"{module[0]}: {str(error)[-500:]}", flush=True)
                return "failed", len(text), text.count(b".entry")
            mark.touch()
        return "passed" if mark.exists() else "left", len(text), text.count(b".entry")

    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(outcome, modules))
    for kind in ("passed", "failed", "left"):
        rows = [row for row in outcomes if row[0] == kind]
        size, kernels = sum(row[1] for row in rows), sum(row[2] for row in rows)
        print(f"{kind}: {len(rows)} modules, {kernels} kernels, {size / 1e6:.0f} MB")
    return any(row[0] != "passed" for row in outcomes)


def printing_time(wheel, every):
    """The seconds that nvdisasm takes for the 7.5 cubins, but for those of NVIDIA's libraries."""
    cubins = [
        entry
        for place, entry in code_quality.picked(wheel, 75, image_check.CUBIN)
        if entry.arch == 75 and not nvidia_library(read_program(entry.image()).defined, place)
    ]
    seconds = 0.0
    with tempfile.TemporaryDirectory() as work:
        for entry in cubins[::every]:
            Path(work, "cubin").write_bytes(entry.image())
            start = time.perf_counter()
            subprocess.run(
                [disassembler(), "cubin"], cwd=work, stdout=subprocess.DEVNULL, check=True
            )
            seconds += time.perf_counter() - start
    print(f"nvdisasm: {seconds:.0f} s for {len(cubins[::every])} of {len(cubins)} cubins")
    sizes = [sum(map(len, kernel_code(entry.image()).values())) for entry in cubins]
    return seconds * sum(sizes) / sum(sizes[::every])


def timed(wheel, sm, checkout=None):
    with tempfile.TemporaryDirectory() as work:
        os.environ["WHEELPATCH_CACHE"] = str(Path(work, "cache"))
        command = "apply", wheel.resolve(), "--cc", sm, "-o", work
        return benchmark.measure("wheelpatch", *command, cwd=checkout)


def time_apply(args):
    wheel = args.wheel or corpus.wheel("torch-2.16")
    if args.beside:
        rounds = [[timed(wheel, args.cc, each) for each in (None, args.beside)] for _ in range(3)]
        for (ours, memory), (theirs, other) in rounds:
            print(f"{ours:.0f} s in {memory} MB, against {theirs:.0f} s in {other} MB")
        print(f"The median ratio is {statistics.median(a[0] / b[0] for a, b in rounds):.2f}.")
        return 0
    seconds, memory = timed(wheel, args.cc)
    print(
        f"apply: {seconds:.0f} s on {len(os.sched_getaffinity(0))} cores, {memory} MB", flush=True
    )
    baseline = printing_time(wheel, args.every)
    print(f"nvdisasm: {baseline:.0f} s for all; apply takes {seconds / baseline:.2f} of that")
    return 0


def counted(code):
    """A kernel's instructions but for NOP, and its products on tensor cores."""
    operations = Counter(start & 0xFFF for start in memoryview(code).cast("H")[::8])
    return sum(operations.values()) - operations[0x918], operations[0x23C]


def flash(args):
    modules = code_quality.picked(args.wheel or corpus.wheel("torch-2.5"), 86, image_check.CUBIN)
    cubins = (entry.image() for place, entry in modules if "libtorch_cuda.so" in place)
    pairs = []
    for cubin in islice((c for c in cubins if b"pytorch_flash" in c), 0, None, args.every):
        lifted = lift(cubin, args.cc)
        lowered = lower(lifted.text, args.cc)
        assert not lifted.trapped + lowered.trapped
        ours = kernel_code(nvidia.assemble(lowered.text, args.cc))
        pairs += [(counted(ours[name]), counted(code)) for name, code in kernel_code(cubin).items()]
    pairs = [(ours, theirs) for ours, theirs in pairs if theirs[1]]
    ratios = sorted(ours[0] / theirs[0] for ours, theirs in pairs)
    total = sum(ours[0] for ours, _ in pairs) / sum(theirs[0] for _, theirs in pairs)
    unequal = sum(ours[1] != theirs[1] for ours, theirs in pairs)
    print(f"{len(pairs)} kernels have {total:.3f}x the instructions, at worst {ratios[-1]:.2f}x.")
    print(f"{unequal} have another number of tensor-core instructions.")
    for name, who in (("Lifting", resource.RUSAGE_SELF), ("ptxas", resource.RUSAGE_CHILDREN)):
        print(f"{name} took {resource.getrusage(who).ru_maxrss // 1024} MB.")
    return total > 1.1 or unequal > 0


def take_census(args):
    refused = census.refused(args.wheel, 75 if args.cc < 80 else 89)
    for instruction, reason in refused.items():
        print(f"{instruction}: {reason}")
    return bool(refused)


def prove(_):
    found = proof.proof()
    Path(proven_forms.__file__).write_text(proof.table())
    for (_, place, form), (_, instruction) in found.unproven.items():
        print(f"No result depends on {form} as {place}, as in {instruction}")
    for kernel, difference in found.wrong.items():
        print(f"{kernel.case.code}\n  {difference}")
    return bool(found.wrong)


CHECKS = {"assemble": assemble, "benchmark": time_apply, "census": take_census}
CHECKS |= {"flash": flash, "prove": prove}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("wheel", type=Path, nargs="?")
    parser.add_argument("--cc", type=driver_check.capability)
    parser.add_argument("--parse-only", action="store_true", help="check the text, make no code")
    parser.add_argument("--minutes", type=float, default=1e9, help="start no module after this")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--every", type=int, default=1, help="take every Nth cubin")
    parser.add_argument("--beside", type=Path, help="another checkout, to time in turn")
    args = parser.parse_args()
    args.cc = args.cc or (86 if args.check == "flash" else 61)
    if args.check in ("assemble", "census") and not args.wheel:
        parser.error(f"{args.check} needs a wheel")
    return CHECKS[args.check](args)


if __name__ == "__main__":
    sys.exit(main())
