"""Keeps the host half of CUB and Thrust in agreement with the device half.

The host asks one kernel of a library for its architecture, and plans every launch by the answer.
So on each card all such modules of a library must hold code of one architecture, and report it.
A library without them is corrected too, if its own code can be seen to ask.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.limits import limits_for
from wheelpatch.errors import CannotServeError, about
from wheelpatch.formats.binary import binary_format, open_binary
from wheelpatch.formats.blob import Blob
from wheelpatch.formats.images import Kind
from wheelpatch.formats.overlay import Edit
from wheelpatch.host.reported_arch import reporting_edits
from wheelpatch.host.reported_arch.grid import grid_guards
from wheelpatch.host.reported_arch.runtime import asks_runtime, driver_query
from wheelpatch.kernels.names import plans_on_host
from wheelpatch.kernels.rebuild import Routed
from wheelpatch.kernels.room import code_arch
from wheelpatch.kernels.routes import Way, sibling_of
from wheelpatch.kernels.scheduler import Done

SMALL_GRID = 65_535


@dataclass(frozen=True)
class Agreement:
    """What became of one library's host code. `why` says what stood in the way.

    `by_itself` is set where the library's own code asks, and not that of CUB or Thrust.
    """

    member: str
    edits: Sequence[Edit] = ()
    outcome: Literal["", "architecture-disagrees", "grid-checked", "grid-unchecked"] = ""
    why: str = ""
    by_itself: bool = False


def keep_agreement(routed: Sequence[Routed], done: Sequence[Done]) -> Agreement:
    """`routed` are all the fatbins of one library, and `done` those that were rebuilt."""
    member, blob = routed[0].member, routed[0].blob
    planned = [each for each in done if each.rebuilt.host_planned]
    by_itself = False
    try:
        with about(member):
            for sm in routed[0].routes if planned else ():
                _require_one_architecture(routed, done, sm)
            if any(a != b for a, b in _lowered(done)) and binary_format(blob.read(0, 4)):
                binary = open_binary(blob)
                query = driver_query(binary)
                by_itself = bool(query) or (not planned and asks_runtime(binary))
                if query:
                    raise CannotServeError(f"It asks through {query}, which is not corrected.")
            asked = done if by_itself else planned
            pairs = _lowered(asked)
            if len(dict(pairs)) < len(pairs):
                raise CannotServeError("Its modules were lowered from several architectures.")
            _require_distinct(blob, asked, dict(pairs))
            return _with_grid_guards(member, blob, done, dict(pairs))
    except CannotServeError as error:
        return Agreement(member, (), "architecture-disagrees", error.message, by_itself)


def _lowered(done: Sequence[Done]) -> set[tuple[int, int]]:
    return {pair for each in done for pair in each.rebuilt.lowered.items()}


def _with_grid_guards(
    member: str, blob: Blob, done: Sequence[Done], reported: Mapping[int, int]
) -> Agreement:
    """A library that gets code for Fermi also gets a check of each launch, if it can."""
    served = {sm for each in done for sm, r in each.rebuilt.routes.items() if r.way.makes_ptx}
    kernels = any(each.rebuilt.kernels.total() for each in done)
    guarded = kernels and any(limits_for(sm).grid_x <= SMALL_GRID for sm in served)
    if not guarded and not reported:
        return Agreement(member)
    if not guarded:
        return Agreement(member, reporting_edits(blob, reported))
    try:
        edits = reporting_edits(blob, reported, grid_guards(blob, SMALL_GRID))
    except CannotServeError as error:
        return Agreement(member, reporting_edits(blob, reported), "grid-unchecked", error.message)
    return Agreement(member, edits, "grid-checked")


def _require_one_architecture(routed: Sequence[Routed], done: Sequence[Done], sm: int) -> None:
    rebuilt = {each.fatbin.offset: each.rebuilt for each in done}
    changed, untouched = set(), []
    ways = {each.routes[sm].way for each in rebuilt.values() if each.host_planned}
    # Relabelling alone gives the card what its sibling has: any mix there is the publisher's.
    sibling = None if any(way.makes_ptx for way in ways - {Way.TRAPPING}) else sibling_of(sm)
    for each in routed:
        result = rebuilt.get(each.fatbin.offset)
        route = (result or each).routes[sm]
        if route.source and route.way is Way.KEPT:
            if not sibling or each.fatbin.pick(sibling) is not route.source:
                untouched.append(route.source)
        elif route.source and result and result.host_planned and route.way is not Way.TRAPPING:
            changed.add(result.code_archs[route.source])
    if sibling and not untouched:
        return
    if changed:
        images = ((entry, entry.image(routed[0].blob)) for entry in untouched)
        changed |= {code_arch(entry, image) for entry, image in images if plans_on_host(image)}
    if len(changed) > 1:
        archs = " and ".join(map(dotted, sorted(changed)))
        raise CannotServeError(f"On {dotted(sm)} it would mix code for {archs}.")


def _require_distinct(blob: Blob, asked: Sequence[Done], reported: Mapping[int, int]) -> None:
    """A cubin for a newer card may have been compiled from the very target that we correct."""
    # Fatbins with the same images were built with the same options: the smallest stands for all.
    fatbins = sorted((each.fatbin for each in asked), key=lambda fatbin: fatbin.offset - fatbin.end)
    samples = {tuple((e.kind, e.arch) for e in fatbin.entries): fatbin for fatbin in fatbins}
    for entry in (e for fatbin in samples.values() for e in fatbin.entries if e.kind == Kind.CUBIN):
        arch = code_arch(entry, entry.image(blob))
        if reported.get(arch, arch) != arch:
            raise CannotServeError(
                f"Its cubins for {dotted(entry.arch)} report {dotted(arch)} too."
            )
