"""Sets a patched wheel's kernels against those that its publisher compiled.

    python -m tools.code_quality STOCK PATCHED --cc 6.1 --as 7.5
    python -m tools.code_quality STOCK --cc 6.1 --as 6.0

The PTX that the patched wheel gives --cc is assembled for --as, a capability that the stock wheel
has cubins for. Kernel by kernel, it compares the size of the machine code, and of the stack frame,
where spilled registers go. Kernels that trap are left out. Size stands in for speed, and does not
measure it. Needs no GPU. A large wheel takes half an hour of one core. --sample is quicker, but a
module's kernels are much alike, so one sample can differ from the whole by several points.

Without PATCHED, the stock wheel's cubins for 7.5 are lifted and assembled for --cc. Occupancy is
the number of warps that a kernel's registers let a Maxwell or Pascal multiprocessor hold at once.
A second figure counts whole blocks on 6.1, as NVIDIA's cuda_occupancy.h does. There a block is as
large as the publisher's launch bounds allow, or has 128 threads, and static shared memory counts.
"""

import argparse
import io
import os
import random
import re
import statistics
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from tests.helpers import driver_check, image_check, nvidia
from wheelpatch.formats.cubin import read_cubin
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lower

FRAME = re.compile(rb"\x04\x11\x08\x00(.{8})", re.DOTALL)  # An attribute: a symbol and its frame.
TRAPPING = re.compile(rb"\.entry ([\w$]+)[^{;]*\{\s*trap;\s*exit;\s*\}")
STUB = 512  # A kernel of up to this many bytes is mostly padding, and would flatter the median.


class Size(NamedTuple):
    code: int
    frame: int
    registers: int
    shared: int
    threads: int  # The most that its launch bounds allow, or 0.

    @property
    def occupancy(self):
        return min(64, 65536 // (32 * (self.registers + -self.registers % 8 or 8)) // 4 * 4)

    def blocks(self, threads):
        by_memory = (96 << 10) // (self.shared + -self.shared % 256 or 1)
        return min(32, self.occupancy // -(-threads // 32), by_memory)


def sizes(cubin):
    sections = {section.name: section for section in ELFFile(io.BytesIO(cubin)).iter_sections()}
    info = sections[".nv.info"].data() if ".nv.info" in sections else b""
    pairs = (struct.unpack("<II", found) for found in FRAME.findall(info))
    frames = {sections[".symtab"].get_symbol(symbol).name: size for symbol, size in pairs}
    texts = {name[6:]: each for name, each in sections.items() if name.startswith(".text.")}
    launch = {kernel.name: (kernel.shared, kernel.threads) for kernel in read_cubin(cubin).kernels}
    return {
        name: Size(
            text["sh_size"], frames.get(name, 0), text["sh_info"] >> 24, *launch.get(name, (0, 0))
        )
        for name, text in texts.items()
    }


def picked(wheel, sm, kind):
    """Yield the place and the entry of each fatbin from which the card takes this kind of image."""
    for place, fatbin in driver_check.fatbins(wheel):
        entry = image_check.pick(list(image_check.entries(fatbin)), sm)
        if entry and entry.kind == kind:
            yield place, entry


def compared(stock, patched, sm, built):
    """For each module, a function that gives our `Size` and the publisher's for its kernels."""

    def pairs(source, theirs):
        return side_by_side(source.image().rstrip(b"\0"), built, theirs)

    ours = dict(picked(patched, sm, image_check.PTX))
    for place, entry in picked(stock, built, image_check.CUBIN):
        if place in ours:
            yield partial(pairs, ours[place], entry)


def lifted(stock, sm, built):
    """The same, for a wheel that has cubins both for 7.5 and for the card's generation."""

    def pairs(source, theirs):
        return side_by_side(lower(lift(source.image(), sm).text, sm).text, sm, theirs)

    for _, fatbin in driver_check.fatbins(stock):
        cubins = {e.arch: e for e in image_check.entries(fatbin) if e.kind == image_check.CUBIN}
        if {75, built} <= cubins.keys():
            yield partial(pairs, cubins[75], cubins[built])


def side_by_side(text, sm, entry):
    ours, theirs = sizes(nvidia.assemble(text, sm)), sizes(entry.image())
    trapping = {name.decode() for name in TRAPPING.findall(text)}
    return [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys() - trapping]


def summary(pairs):
    ratios = sorted(ours.code / theirs.code for ours, theirs in pairs)
    growth = [ours.frame - theirs.frame for ours, theirs in pairs if ours.frame > theirs.frame]
    crowded = [(ours, theirs) for ours, theirs in pairs if ours.occupancy < theirs.occupancy]
    spared = sum(ours.frame < theirs.frame for ours, theirs in crowded)
    roomier = sum(ours.occupancy > theirs.occupancy for ours, theirs in pairs)
    fewer = sum(a.blocks(b.threads or 128) < b.blocks(b.threads or 128) for a, b in pairs)
    count = len(pairs)
    return (
        f"{count} kernels: code size median {statistics.median(ratios):.2f}x,"
        f" 90th percentile {ratios[count * 9 // 10]:.2f}x, worst {ratios[-1]:.2f}x.\n"
        f"  {len(growth) / count:.1%} have a larger stack frame,"
        f" by up to {max(growth, default=0)} bytes.\n"
        f"  {roomier / count:.1%} have a higher occupancy and {len(crowded) / count:.1%} a lower"
        f" one, or {fewer / count:.1%} in whole blocks.\n"
        f"  {spared / count:.1%} have a lower one where the publisher's has the larger frame."
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stock", type=Path)
    parser.add_argument("patched", type=Path, nargs="?")
    parser.add_argument("--cc", type=driver_check.capability, required=True)
    parser.add_argument("--as", dest="built", type=driver_check.capability, required=True)
    parser.add_argument("--sample", type=int, help="how many modules to draw, instead of all")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.patched:
        modules = list(compared(args.stock, args.patched, args.cc, args.built))
    else:
        modules = list(lifted(args.stock, args.cc, args.built))
    random.Random(args.seed).shuffle(modules)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pairs = list(chain.from_iterable(pool.map(lambda module: module(), modules[: args.sample])))
    if not pairs:
        parser.error(
            "the patched wheel has no PTX for --cc where the stock one has a cubin for --as"
        )
    print(summary(pairs))
    if large := [pair for pair in pairs if pair[1].code > STUB]:
        print(f"Of more than {STUB} bytes, {summary(large)}")


if __name__ == "__main__":
    main()
