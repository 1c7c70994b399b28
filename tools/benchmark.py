"""Times wheelpatch beside `wheel unpack` plus `wheel pack`, which patch nothing.

    python -m tools.benchmark [wheels [NAME...] | commands | scaling | huge | plans [NAME...]]
                              [--beside DIR]

It prints tables, and each round's seconds to standard error. See docs/internals/performance.md.
Memory is the peak of the largest single process. DIR is a checkout of another commit. Its runs and
the baseline's alternate with this one's, because a shared machine changes its speed by the minute.
"""

import argparse
import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tests.helpers import builders, corpus
from tests.simcard.fatbins import PTX, entry, fatbin
from wheelpatch.catalogue import families

ROWS = {
    "tf-1.11": ["3.0"],
    "tf-1.15": ["3.0"],
    "tf-2.3": ["5.0", "3.0"],
    "torch-1.7": ["3.5"],
    "nnabla-116": ["5.0", "3.5"],
    "tf-2.21": ["5.2"],
    "ort-1.23": ["5.2"],
    "vision-0.5": ["3.0"],
}
# `wheel unpack` refuses these. Plain extraction, which hashes nothing, stands in for it.
WRONG_RECORD = {"nnabla-116"}
PLAN_CARDS = ("8.6", "6.1", "3.0")
MB = 1 << 20


def measure(module, *arguments, cwd=None):
    """Wall seconds, and peak megabytes."""
    os.sync()  # Or this run would pay for what the last one wrote.
    start = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def baseline(name):
    wheel = corpus.wheel(name)
    with tempfile.TemporaryDirectory() as work:
        if name in WRONG_RECORD:
            unpack, _ = measure("zipfile", "-e", wheel, Path(work, "files"))
        else:
            unpack, _ = measure("wheel", "unpack", "-d", work, wheel)
        return unpack + measure("wheel", "pack", "-d", work, *Path(work).iterdir())[0]


def medians(rounds):
    """A cell with each checkout's median time, and the whole of the first one's median run."""
    middle = [sorted(runs)[len(runs) // 2] for runs in zip(*rounds, strict=True)]
    return [f"{run[0]:.{1 if run[0] > 2 else 2}f} s" for run in middle], middle[0]


@dataclass
class Timer:
    runs: int
    checkouts: list[Path]  # This one comes first.

    @property
    def headings(self):
        return ["Time", *(f"In {checkout.name}" for checkout in self.checkouts[1:])]

    def time(self, *words, writes=False, after_each=lambda: None):
        """The median run: its seconds, a cell for each checkout, megabytes and bytes written."""
        rounds = []
        for _ in range(self.runs):
            rounds.append([self.once(checkout, words, writes) for checkout in self.checkouts])
            print(*(f"{run[0]:.2f}" for run in rounds[-1]), after_each() or "", file=sys.stderr)
        times, (seconds, memory, size) = medians(rounds)
        return seconds, times, memory, size

    def apply(self, wheel, card, **more):
        return self.time("apply", wheel, "--cc", card, writes=True, **more)

    @staticmethod
    def once(checkout, words, writes):
        with tempfile.TemporaryDirectory() as work:
            seconds, memory = measure("wheelpatch", *words, *["-o", work] * writes, cwd=checkout)
            return seconds, memory, sum(path.stat().st_size for path in Path(work).iterdir())


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def wheels(timer, *names):
    heading("Wheel", "`--cc`", *timer.headings, "Unpack and pack", "Times faster", "Memory", "Size")
    for name in names or ROWS:
        for card in ROWS[name]:
            wheel_row(timer, name, card)


def wheel_row(timer, name, card):
    wheel, bases = corpus.wheel(name), []

    def warm_up():
        """Bring the wheel and the program into the page cache, which may lose them in a minute."""
        corpus.sha256(wheel)
        for checkout in timer.checkouts:
            timer.once(checkout, ["apply", corpus.wheel("vision-0.5"), "--cc", "3.0"], True)

    def time_baseline():
        bases.append(baseline(name))
        warm_up()
        return f"{bases[-1]:.2f}"

    warm_up()
    seconds, times, memory, size = timer.apply(wheel, card, after_each=time_baseline)
    base = sorted(bases)[timer.runs // 2]
    times += [f"{base:.1f} s", f"{base / seconds:.1f}"]
    row(name, card, *times, f"{memory} MB", f"{size / wheel.stat().st_size:.2f}")


def commands(timer):
    heading("Command, on tf-1.11", *timer.headings, "Share of `apply`")
    wheel = corpus.wheel("tf-1.11")
    whole, times, *_ = timer.apply(wheel, "3.0")
    row("`apply --cc 3.0`", *times, "1")
    for words in (["inspect", "--cc", "3.0"], ["inspect"], ["--help"]):
        seconds, times, *_ = timer.time(*words, wheel)
        row(f"`{' '.join(words)}`", *times, f"{seconds / whole:.2f}")


def made_up(folder, megabytes, fatbins, filler, level):
    """A wheel whose one library is filler, and then fatbins of 60 kernels each."""
    header, _, kernel = builders.KERNELS.partition(b".visible")
    text = header + b"".join(b".visible" + kernel.replace(b"rotate", b"k%d" % n) for n in range(60))
    one = fatbin(entry(PTX, 35, text + b"\0"))
    path = builders.wheel(folder, {})
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=level) as archive,
        archive.open("demo.so", "w", force_zip64=True) as member,
    ):
        member.write(builders.library())
        for _ in range(megabytes - fatbins * len(one) // MB):
            member.write(filler)
        for _ in range(fatbins):
            member.write(one)
    return path


def scaling(timer):
    heading("Library", "Fatbins", *timer.headings, "Time over the first row's", "Memory")
    rng = random.Random(0)
    filler = b"".join(rng.choices([rng.randbytes(16) for _ in range(1000)], k=MB // 16))
    first = None
    for megabytes, fatbins in ((100, 200), (300, 200), (1000, 200), (100, 2000), (1000, 2000)):
        with tempfile.TemporaryDirectory() as work:
            wheel = made_up(work, megabytes, fatbins, filler, 1)
            seconds, times, memory, _ = timer.apply(wheel, "3.0")
        first = first or seconds
        row(f"{megabytes} MB", fatbins, *times, f"{seconds / first:.1f}", f"{memory} MB")


def round_trip(checkout, wheel):
    """The measures of `apply` and of `revert`. `zipfile` reads the patched wheel in between."""
    with tempfile.TemporaryDirectory() as work:
        out, back = Path(work, "out"), Path(work, "back")
        there = measure("wheelpatch", "apply", wheel, "--cc", "3.0", "-o", out, cwd=checkout)
        (patched,) = out.iterdir()
        with zipfile.ZipFile(patched) as archive:
            assert archive.testzip() is None
            assert archive.getinfo("demo.so").file_size >= 5 << 30
        home = measure("wheelpatch", "revert", patched, "-o", back, cwd=checkout)
        assert corpus.sha256(back / wheel.name) == corpus.sha256(wheel)
    print(f"{checkout.name} {there[0]:.2f} {home[0]:.2f}", file=sys.stderr)
    return there, home


def huge(timer):
    """A member of 5 GB, with its fatbins beyond 4 GB. Each checkout reverts its own patch."""
    heading("5 GB member", *timer.headings, "Memory")
    with tempfile.TemporaryDirectory() as work:
        wheel = made_up(work, 5 << 10, 10, bytes(MB), 6)
        rounds = [[round_trip(each, wheel) for each in timer.checkouts] for _ in range(timer.runs)]
    for step, name in enumerate(["`apply`", "`revert`, to the same sha256"]):
        times, (_, memory) = medians([[trip[step] for trip in trips] for trips in rounds])
        row(name, *times, f"{memory} MB")


def plan(command, variables):
    """Wall seconds, CPU seconds, and what the command printed."""
    start, before = time.perf_counter(), os.times()
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), done.stdout


def plans(timer, *names):
    """`install --dry-run` into an empty environment. A first run warms the caches.

    The baseline is the plan for six, which requires nothing and has no GPU code.
    """

    def median(variables, *words):
        command = [sys.executable, "-m", "wheelpatch", *words]
        runs = [plan(command, variables) for _ in range(timer.runs + 1)]
        return sorted(runs[1:])[timer.runs // 2]

    heading("Package", "`--cc`", "Installer", "Answer", "Time", "CPU time", "Over the baseline's")
    # Only the installer that the environment is meant to have may name an index.
    without_pip = {name: text for name, text in os.environ.items() if not name.startswith("PIP_")}
    for_uv = {"UV_DEFAULT_INDEX": "https://pypi.org/simple", **without_pip}
    for installer, variables in (("pip", os.environ), ("uv", for_uv)):
        with tempfile.TemporaryDirectory() as work:
            venv.create(work, with_pip=installer == "pip")
            base = median(variables, "install", "six", "--cc=8.6", "--dry-run", "--python", work)[1]
            catalogued = sorted(path.stem for path in families.DATA.glob("*.jsonl"))
            for name, card in product(names or catalogued, PLAN_CARDS):
                words = ["install", name, "--cc", card, "--dry-run", "--json", "--python", work]
                seconds, cpu, output = median(variables, *words)
                answer = "refusal" if "error" in json.loads(output) else "plan"
                answer += ", after a download" * ("had to be downloaded" in output)
                times = f"{seconds:.1f} s", f"{cpu:.1f} s", f"{cpu / base:.1f}"
                row(name, card, installer, answer, *times)


def main():
    parts = {part.__name__: part for part in (wheels, commands, scaling, huge, plans)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--beside", type=Path, action="append", default=[])
    args = parser.parse_args()
    timer = Timer(args.runs, [Path(__file__).parents[1], *map(Path.resolve, args.beside)])
    # An installed copy has its bytecode, even where Python is told to write none.
    for checkout in timer.checkouts:
        compileall.compile_dir(checkout / "wheelpatch", quiet=1)
    for name in [args.part] if args.part else parts:
        parts[name](timer, *args.names)


if __name__ == "__main__":
    main()
