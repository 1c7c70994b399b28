"""Rebuilds all of a package's fatbins, on all cores and within a bound on memory."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from wheelpatch.errors import FormatError, about
from wheelpatch.formats.binary import binary_format, open_binary
from wheelpatch.formats.blob import Blob
from wheelpatch.formats.fatbin import Fatbin
from wheelpatch.formats.growth import movable_fatbins
from wheelpatch.formats.images import Kind
from wheelpatch.formats.overlay import Edit, Joined, Slice, Spool
from wheelpatch.kernels.cache import LIFTED, user_cache
from wheelpatch.kernels.compiler import Compiler
from wheelpatch.kernels.rebuild import Rebuilder, Rebuilt, Routed
from wheelpatch.kernels.routes import Way
from wheelpatch.kernels.texts import prepare_lifting
from wheelpatch.kernels.workers import Workers
from wheelpatch.patching.plan import EditKind, PlannedEdit
from wheelpatch.progress import Meter, Progress
from wheelpatch.threads import ordered_map, worker_count

_IN_FLIGHT = 80 << 20  # Of images, each of which is held a few times over.
_IN_FLIGHT_A_CORE = 12 << 20  # A cubin is held by a worker process, not by this one.
_WORTH_A_PROCESS = 3 << 20
_BATCH = 6 << 20  # Of small cubins, which share one start of the disassembler.


@dataclass(frozen=True)
class _Job:
    routed: Routed
    compiles: bool


@dataclass
class Done:
    member: str
    fatbin: Fatbin
    rebuilt: Rebuilt
    edits: list[PlannedEdit]
    moved: Blob | None = None
    """The new fatbin, if it goes to the end of its library. `edits` then retire the old one."""


class _Allowance:
    """Makes a thread wait while others hold too many bytes. One alone may hold any number."""

    def __init__(self, limit: int) -> None:
        self._held, self._limit = 0, limit
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + size <= self._limit)
            self._held += size
        try:
            yield
        finally:
            with self._changed:
                self._held -= size
                self._changed.notify_all()


def planned(kind: EditKind, edit: Edit, original: Blob, spool: Spool) -> PlannedEdit:
    old = Slice(original, edit.offset, len(edit.old))
    return PlannedEdit(kind, edit.offset, old, spool.keep(edit.new), edit.reason)


def _spooled(pieces: Sequence[bytes | Slice], spool: Spool) -> Blob:
    whole = Joined()
    for piece in pieces:
        whole.append(spool.keep(piece) if isinstance(piece, bytes) else piece)
    return whole


def _link_inputs(blob: Blob) -> range:
    """Where the inputs of a device link lie. Only the driver's linker can compile those."""
    sections = open_binary(blob).sections if binary_format(blob.read(0, 4)) else ()
    # A PE section's name is cut to eight characters.
    found = [section for section in sections if section.name.startswith("__nv_rel")]
    return range(found[0].offset, found[0].end) if found else range(0)


def _jobs(routed: Sequence[Routed], precompile: bool) -> Iterator[_Job]:
    """The fatbins that may change."""
    blobs = {job.member: job.blob for job in routed if precompile}
    link_inputs = {member: _link_inputs(blob) for member, blob in blobs.items()}
    for job in routed:
        changes = any(route.way not in (Way.KEPT, Way.ABSENT) for route in job.routes.values())
        compiles = precompile and job.fatbin.offset not in link_inputs[job.member]
        has_ptx = any(r.source and r.source.kind == Kind.PTX for r in job.routes.values())
        unsafe = any(job.forbidden.get(sm) for sm, route in job.routes.items() if route.source)
        if changes or unsafe or (compiles and has_ptx):
            yield _Job(job, compiles)


def retarget_all(
    routed: Sequence[Routed],
    compilers: Mapping[int, "Compiler"],
    spool: Spool | None,
    progress: Progress | None,
) -> list[Done]:
    """Rebuild each of a package's fatbins that needs it, and keep the new bytes in the spool.

    Without a spool, only find out what would be carried over and what would trap.
    """
    jobs = sorted(_jobs(routed, bool(compilers)), key=lambda job: -job.routed.size())
    blobs = {job.routed.member: job.routed.blob for job in jobs if spool}
    movable = {member: movable_fatbins(blob) for member, blob in blobs.items()}
    lifts = spool is not None and any(job.routed.size(Way.LIFTED) for job in jobs)
    stage = "Compiling" if compilers else "Lifting" if lifts else "Retargeting"
    total = sum(job.routed.size() for job in jobs)
    meter = Meter(progress, stage if spool else "Checking kernels", total)
    allowance = _Allowance(max(_IN_FLIGHT, lifts * worker_count() * _IN_FLIGHT_A_CORE))
    texts = sum(job.routed.size(Way.LOWERED, Way.WIDENED, Way.LIFTED) for job in jobs)
    processes = min(worker_count(), texts // _WORTH_A_PROCESS)

    def run_batch(batch: Sequence[_Job]) -> list[Done]:
        with (
            allowance.hold(sum(job.routed.size() for job in batch)),
            workers.reserve() if batch[1:] else nullcontext(workers) as reserved,
        ):
            if batch[1:]:
                _prepare(batch, reserved)
            return [run(job, reserved) for job in batch]

    def run(job: _Job, workers: Workers) -> Done:
        each = job.routed
        with about(f"{each.member}, fatbin at {each.fatbin.offset:#x}"):
            can_move = each.fatbin.offset in movable.get(each.member, ())
            rebuilder = Rebuilder(each, workers, dry=spool is None)
            rebuilt = rebuilder.run(compilers if job.compiles else {}, movable=can_move)
            edits = [planned(EditKind.KERNELS, e, each.blob, spool) for e in rebuilt.edits if spool]
            moved = _spooled(rebuilt.moved, spool) if spool and rebuilt.moved else None
            rebuilt.edits, rebuilt.moved = [], []
        meter.advance(each.size())
        return Done(each.member, each.fatbin, rebuilt, edits, moved)

    # What needs no lifting goes first, so that a fault in it shows before the long wait.
    jobs.sort(key=lambda job: job.routed.size(Way.LIFTED) > 0)
    batches = list(_batches(jobs)) if lifts else [[job] for job in jobs]
    # One worker is no faster than none, but it can be stopped in the middle of a long module.
    with closing(Workers(processes if processes > 1 or lifts else 0)) as workers:
        results = ordered_map(run_batch, batches, len(jobs), workers.kill)
        done = [each for batch in results for each in batch]
    for compiler in compilers.values():
        compiler.cache.trim()
    if lifts:
        user_cache(LIFTED).trim()
    return sorted(done, key=lambda each: (each.member, each.fatbin.offset))


def _batches(jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
    """Small cubins that are to be lifted go together, and every other job goes alone."""
    batch: list[_Job] = []
    for job in jobs:
        if not 0 < job.routed.size(Way.LIFTED) < _BATCH:
            yield [job]
            continue
        batch.append(job)
        if sum(each.routed.size(Way.LIFTED) for each in batch) >= _BATCH:
            yield batch
            batch = []
    if batch:
        yield batch


def _prepare(batch: Sequence[_Job], workers: Workers) -> None:
    requests = []
    for each in (job.routed for job in batch):
        lifted = {sm: r.source for sm, r in each.routes.items() if r.way is Way.LIFTED and r.source}
        requests.append(each.request(min(lifted), lifted[min(lifted)]))
    # A damaged cubin is reported when its turn comes, with its place.
    with suppress(FormatError):
        workers.call(prepare_lifting, requests)
