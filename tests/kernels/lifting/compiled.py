"""The round trip on kernels that nvcc compiled, from random CUDA C and from NVIDIA's headers.

`python -m tests.kernels.lifting.compiled` does all of them, and prints what it counted. It takes
the numbers of modules, and before them `--from 86` for cubins of another architecture than 7.5.
"""

import argparse
import multiprocessing
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from tests.helpers import nvidia
from tests.kernels.lifting import cuda_c, generated, instantiated, round_trip
from tests.simcard.card import Card, CudaError
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lower

CARDS = (52, 61, 120)
SOURCES = {"random": generated.source, "library": instantiated.source}
MODULES = [("random", range(n, n + 50)) for n in range(0, 1800, 50)]
MODULES += [("library", range(n, n + 60)) for n in range(0, 240, 60)]

# Here the cubin itself is wrong: ptxas 11.8 passes the wrong half of a parameter in the first, and
# drops the rounding mode of a conversion from an integer in the others.
_MISCOMPILED = {("11.8", f"random{seed}") for seed in (196, 402, 711, 775)}
_BUILDS = ("linked", "whole", "whole", "whole", "object", "whole", "whole")
_BLOCK, _BLOCKS = 64, 2
_TRAPPED = "trapped|LAUNCH_FAILED"  # As the simulated card and a real one say it.
_UNFUSED = "--fmad=false"  # PTX lets ptxas fuse a product and a sum, which rounds differently.


class Outcome(NamedTuple):
    """`kind` is "equal", "differs", "not lifted", or "guarded": equal on a new card alone."""

    kernel: str
    kind: str
    detail: str = ""


def source(kind, seeds, tools=None, arch=75):
    """One module in five flushes subnormal floats to zero, as `--use_fast_math` does."""
    flush = ["--ftz=true"] * (seeds[0] % 250 == 200)
    return cuda_c.ptx(SOURCES[kind](seeds), _UNFUSED, *flush, sm=arch, tools=tools)


def _inputs():
    """Each thread's words. The edge values are mixed with random ones, and halves are added."""
    random = np.random.default_rng(1)
    words = random.permutation(round_trip.inputs())[: _BLOCK * _BLOCKS]
    for column in (3, 10):
        words[:, column] = random.normal(0, 30, 2 * len(words)).astype("f2").view("u4")
    return words


def results(card, image, names):
    """For each kernel its words of output, or its error."""
    if card.is_simulated:
        return _launched(image, names, card)
    found = {}
    while rest := [name for name in names if name not in found]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found |= process.submit(_launched, image, rest).result()
    return found


def _launched(image, names, simulated=None):
    """On a real card it stops at the first error, after which the driver refuses this process."""
    words, found, loaded = _inputs(), {}, (simulated or Card.real()).load(image)
    for name in names:
        out, common = np.zeros((len(words), 16), np.uint32), np.zeros((1, 16), np.uint32)
        table = np.void(np.resize(words[sum(name.encode()) % len(words)], 16).tobytes())
        try:
            loaded.launch(name, _BLOCKS, _BLOCK, words.copy(), out, common, table)
            found[name] = np.concatenate([out, common])
        except CudaError as error:
            found[name] = str(error)
            if not simulated:
                return found
    loaded.unload()
    return found


def _compared(name, expected, found):
    if isinstance(expected, str) or isinstance(found, str):
        errors = (each if isinstance(each, str) else "runs" for each in (expected, found))
        return Outcome(name, "differs", "source: {}; lifted: {}".format(*errors))
    for word, thread in np.argwhere(expected.T != found.T)[:1]:
        values = f"{found[thread, word]:x}, not {expected[thread, word]:x}"
        return Outcome(name, "differs", f"word {word} of thread {thread} is {values}")
    return Outcome(name, "equal")


class Module:
    """Kernels with the results of their own PTX on the simulated card. Lifted ones run on `real`.

    There a lifted kernel may also give what its original does on that card, whose `expf` has other
    last bits. But the originals alone are no judge: as ptxas 13.0 builds them for 9.0, about one in
    a hundred differs both from the simulated card and from its own lifted code.
    """

    def __init__(self, kind, seeds, real=None, tools=None, arch=75):
        self._real, self._made = real, {"sm": arch, "tools": tools}
        self.text = source(kind, seeds, tools, arch)
        names = re.findall(rf"\.entry ({kind}\d+)", self.text.decode())
        assert len(names) == len(seeds)
        found = results(Card.simulated(arch), self.text, names)
        # From 8.0 on, groups of several warps use the driver's shared memory, and so trap.
        self.expected = {n: each for n, each in found.items() if "%reserved_smem" not in str(each)}

    def outcomes(self, release, sm, build):
        cubin = self._cubin(release, build)
        found = self._outcomes(cubin, sm, self.expected)
        # A guard's trap must not hide a difference, so those kernels run again without guards.
        if guarded := [e.kernel for e in found.values() if re.search(_TRAPPED, e.detail)]:
            for name, again in self._outcomes(cubin, 120, guarded).items():
                found[name] = again._replace(kind="guarded") if again.kind == "equal" else again
        return list(found.values())

    def second_trip(self, release, build):
        """Has ptxas assemble the lifted PTX, and lifts that: so what ptxas makes of ours is run.

        The second cubin may hold forms that only lifted code brings out, which need not lift.
        """
        text = lower(lift(self._cubin("13.0", build), 120).text, 120).text
        again = cuda_c.cubin(text, release, _UNFUSED, **self._made)
        found = self._outcomes(again, 120, self.expected)
        return [each for each in found.values() if each.kind != "not lifted"]

    def _cubin(self, release, build):
        """`build` is "whole", or has ptxas compile each function apart: "object" or "linked"."""
        if build == "linked":
            return cuda_c.linked([self.text], release, _UNFUSED, **self._made)
        options = (_UNFUSED, "-c") if build == "object" else (_UNFUSED,)
        return cuda_c.cubin(self.text, release, *options, **self._made)

    def _outcomes(self, cubin, sm, names):
        lifted = lift(cubin, sm)
        lowered = lower(lifted.text, sm)
        refused = {each.name: each.detail for each in lifted.trapped + lowered.trapped}
        if not self._real:
            nvidia.assemble(lowered.text, sm, "-O0")
        running = [name for name in names if name not in refused]
        found = results(self._real or Card.simulated(sm), lowered.text, running)
        expected = dict(self.expected)
        if self._real:
            odd = [n for n in found if _compared(n, expected[n], found[n]).kind != "equal"]
            expected |= results(self._real, self.text, odd)
        return {
            name: _compared(name, expected[name], found[name])
            if name in found
            else Outcome(name, "not lifted", refused[name])
            for name in names
        }


def routes(number, cards):
    """The releases of ptxas for a module, each with a card and a way to build, in turns."""
    for n, release in enumerate(cuda_c.RELEASES):
        yield release, cards[(number + n) % 3], _BUILDS[(number + 3 * n) % len(_BUILDS)]


def main(numbers, arch):
    counts = Counter()
    for number in numbers:
        kind, seeds = MODULES[number]
        module = Module(kind, seeds, arch=arch)
        counts[kind, "kernels"] += len(seeds)
        for route in routes(number, CARDS if arch < 80 else (61, 75, 120)):
            for outcome in module.outcomes(*route):
                excused = (route[0], outcome.kernel) in _MISCOMPILED
                counts[kind, "miscompiled" if excused else outcome.kind] += 1
                if outcome.kind != "equal":
                    print(*route, *outcome, flush=True)
        for outcome in module.second_trip(cuda_c.RELEASES[1 + number % 2], _BUILDS[number % 7]):
            counts["second trip", outcome.kind] += 1
            if outcome.kind != "equal":
                print("second trip", *outcome, flush=True)
    for key, count in sorted(counts.items()):
        print(*key, count)
    return any(kind == "differs" for _, kind in counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--from", dest="arch", type=int, default=75)
    parser.add_argument("numbers", type=int, nargs="*", default=range(len(MODULES)))
    sys.exit(main(**vars(parser.parse_args())))
