"""Times PyTorch's lifted kernels against its own, on a real card from 9.0 on.

    python -m tools.card_speed FOLDER [--cc 6.1]

The PyTorch of this Python must run on the card. A copy of it is lifted for --cc into FOLDER, unless
one is there, and assembled for the card. So for an older --cc, the figures show what the lifted
code costs this card, and not the older one.
"""

import argparse
import importlib.util
import statistics
import subprocess
import sys
from pathlib import Path

from tests.helpers import driver_check
from tests.kernels.lifting import cuda_c, lifted_torch, torch_ops
from tests.simcard.card import Card


def times(site, ops):
    command = [sys.executable, torch_ops.__file__, "time", *ops]
    output = subprocess.check_output(command, env=lifted_torch.variables(site), text=True)
    return {op: int(time) for op, time in map(str.split, output.splitlines())}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cc", type=driver_check.capability)
    args = parser.parse_args()
    card, tools, spec = Card.real(), cuda_c.local_toolkit(), importlib.util.find_spec("torch")
    if not (card and tools and spec):
        parser.error("it needs an NVIDIA card, the toolkit of CUDA 13, and PyTorch")
    sm, site = args.cc or card.sm, args.folder / "site"
    if not site.exists():
        lifted_torch.lifted_copy(Path(spec.origin).parent, sm, args.folder)
        lifted_torch.assemble_ahead(site, card.sm, tools)
    ops = [*torch_ops.OPS, *list(torch_ops.ATTENTION)[: 1 + (sm >= 80)]]
    stock, lifted = times(None, ops), times(site, ops)
    for op in ops:
        print(f"{op}: {lifted[op]} against {stock[op]} microseconds, {lifted[op] / stock[op]:.2f}x")
    print(f"The median is {statistics.median(lifted[op] / stock[op] for op in ops):.2f}x.")


if __name__ == "__main__":
    main()
