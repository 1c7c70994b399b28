"""Giving a card the cubin of its sibling architecture, by changing the label alone.

5.2 and 5.0, like 3.7 and 3.5, share their instruction encoding and their limits for one block, and
differ in how many blocks a multiprocessor holds. The virtual architecture stays, so CUB and Thrust
go on planning for the code that they get.
"""

from typing import NamedTuple

from wheelpatch.cuda.capability import dotted
from wheelpatch.cuda.limits import Limits, limits_for
from wheelpatch.errors import CannotServeError
from wheelpatch.formats.cubin import Kernel, read_cubin, with_real_arch
from wheelpatch.retarget.demangle import demangle

_SIBLINGS = {50: 52, 35: 37}
_WARP, _REGISTER_UNIT = 32, 8  # Registers go to whole warps, eight to a thread at a time.


def sibling_of(sm: int) -> int | None:
    """The architecture whose cubins a card of capability `sm` can be given."""
    return _SIBLINGS.get(sm)


class Relabelled(NamedTuple):
    cubin: bytes
    kernels: int


def relabel(cubin: bytes, target: int) -> Relabelled:
    module = read_cubin(cubin)
    if module.arch != sibling_of(target):
        raise CannotServeError(
            f"A cubin for {dotted(module.arch)} cannot be relabelled for {dotted(target)}."
        )
    limits = limits_for(target)
    for kernel in module.kernels:
        for what, needed, limit in _needs(kernel, limits):
            if needed > limit:
                raise CannotServeError(
                    f"The kernel {demangle(kernel.name)} needs {needed} {what}, "
                    f"and a card of capability {dotted(target)} has {limit}."
                )
    return Relabelled(with_real_arch(cubin, target), len(module.kernels))


def _needs(kernel: Kernel, limits: Limits) -> tuple[tuple[str, int, int], ...]:
    threads = kernel.threads + -kernel.threads % _WARP
    registers = kernel.registers + -kernel.registers % _REGISTER_UNIT
    return (
        ("registers a thread", kernel.registers, limits.registers_per_thread),
        ("registers a block", threads * registers, limits.registers_per_block),
        ("bytes of shared memory", kernel.shared, limits.shared_per_block),
    )
