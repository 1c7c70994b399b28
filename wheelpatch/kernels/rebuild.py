"""Gives one fatbin an image for each card, by the routes that were chosen for it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

from wheelpatch.cuda.cards import DESKTOP, dotted
from wheelpatch.cuda.limits import limits_for
from wheelpatch.errors import CannotServeError, FormatError
from wheelpatch.formats import ptx
from wheelpatch.formats.blob import Blob
from wheelpatch.formats.cubin import kernel_names, read_cubin, toolkit_of
from wheelpatch.formats.fatbin import (
    Entry,
    Fatbin,
    assembler_options,
    cubin_header,
    ptx_header,
    with_arch,
)
from wheelpatch.formats.images import Kind
from wheelpatch.formats.overlay import Edit, Slice
from wheelpatch.formats.packing import LZ4, ZSTD
from wheelpatch.kernels import hollow
from wheelpatch.kernels.compiler import CompileError, Compiler
from wheelpatch.kernels.disarming import disarmed
from wheelpatch.kernels.names import plans_on_host
from wheelpatch.kernels.partial_bodies import partly_compiled_out, witness
from wheelpatch.kernels.room import Newcomer, Room, code_arch
from wheelpatch.kernels.routes import FatbinRoute, Way, choose_route, relabel
from wheelpatch.kernels.slots import Effort, Layout, Slot
from wheelpatch.kernels.texts import TextOrder, make_text
from wheelpatch.kernels.traps import UNSAFE, Trapped, trapping_module
from wheelpatch.kernels.workers import Workers

# An LZ4 block opens with literals, so a cubin's architecture byte is nearly always among these.
_LITERALS = 128
# Every driver for CUDA 13 reads zstd, which began with that for CUDA 12.4.
_ZSTD_TOOLKIT, _ZSTD_DRIVER = (13, 0), 550
_NO_ROOM = "its fatbin has no room for products in software"
_FIRST_TENSOR_CORES = 70


@dataclass(frozen=True)
class Routed:
    """A fatbin, and the route that was chosen for it for each card.

    `forbidden` has, for a card, the patterns of the kernels that must trap on it, and `unused`
    those of the kernels that its host does without.
    """

    member: str
    blob: Blob
    fatbin: Fatbin
    routes: dict[int, FatbinRoute[Entry]]
    forbidden: Mapping[int, Sequence[str]] = field(default_factory=dict)
    unused: Mapping[int, Sequence[str]] = field(default_factory=dict)

    def size(self, *ways: Way) -> int:
        """The bytes of the images that go these ways, or any way."""
        routes = [route for route in self.routes.values() if not ways or route.way in ways]
        return sum(entry.image_size for entry in {r.source for r in routes if r.source})

    def request(self, sm: int, entry: Entry, dry: bool = False) -> TextOrder:
        """The order for the text that serves a card, and later ones that have the same source."""
        cards = [card for card, route in self.routes.items() if route.source is entry]
        forbidden = [pattern for card in cards for pattern in self.forbidden.get(card, ())]
        unused = [self.unused.get(card, ()) for card in {sm, *cards} if card >= sm]
        return TextOrder(entry, entry.payload(self.blob), sm, dry, forbidden, unused=unused)


@dataclass
class Rebuilt:
    """What became of a fatbin."""

    routes: dict[int, FatbinRoute[Entry]]
    edits: list[Edit] = field(default_factory=list)
    moved: list[bytes | Slice] = field(default_factory=list)
    """The pieces of the new fatbin, if it goes to the end of its library."""
    lowered: dict[int, int] = field(default_factory=dict)
    """Each lowered module's target, and the architecture that it came from."""
    code_archs: dict[Entry, int] = field(default_factory=dict)
    """The architecture of the code in each entry that was relabelled or lowered."""
    host_planned: bool = False
    kernels: Counter[Way] = field(default_factory=Counter)
    """How many were carried over in each way, without those that trap."""
    trapped: list[Trapped] = field(default_factory=list)
    emulated: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """For each card, the kernels whose tensor-core products are done in software."""
    disarmed: bool = False
    """Whether kernels of a publisher's cubin were made to trap."""
    compiled: bool = False
    left_to_driver: int = 0
    """The bytes of PTX that a compiler was not meant for."""
    not_compiled: str = ""
    rejected: bool = False
    """Whether it was not compiled because the compiler found fault with it."""
    now_compiling: set[int] = field(default_factory=set)
    """Other cards that gave up a cubin, and compile the same code from PTX."""
    now_trapping: set[int] = field(default_factory=set)
    """Other cards that get the lowered PTX, traps and all, in place of the original."""
    now_slow: set[int] = field(default_factory=set)
    """Other cards that get products in software in place of their tensor cores."""
    now_without: set[int] = field(default_factory=set)
    """Other cards whose cubin was given up, and on which all the module's kernels now trap."""

    @property
    def will_not_load(self) -> bool:
        """Whether the card's compiler found fault with code that we wrote."""
        return bool(self.not_compiled and not self.compiled and self.rejected and self.lowered)


class Rebuilder:
    """With `dry`, it only finds out what would be carried over and what would trap."""

    def __init__(
        self, routed: Routed, workers: Workers, dry: bool, barred: Iterable[Trapped] = ()
    ) -> None:
        self._routed, self._workers, self._dry = routed, workers, dry
        self._barred = {each.name: each for each in barred}
        self._blob, self._fatbin = routed.blob, routed.fatbin
        self._result = Rebuilt(dict(routed.routes))
        # The cubins that are relabelled or disarmed, each with the architecture in its label.
        self._edited: dict[Entry, tuple[int, bytes]] = {}
        self._texts: dict[int, Newcomer] = {}

    def run(self, compilers: Mapping[int, "Compiler"], *, movable: bool = False) -> Rebuilt:
        """`movable` says that the fatbin may outgrow its place."""
        result = self._result
        self._relabel()
        self._disarm()
        self._make_texts(compiling=bool(compilers))
        if self._dry:
            return result
        layout = self._place(self._compile(compilers), movable) if compilers else None
        result.compiled = layout is not None
        layout = layout or self._place(self._distinct_texts, movable)
        if layout is None and (slow := set[str]().union(*result.emulated.values())):
            barred = (Trapped(name, "tensor-cores", _NO_ROOM) for name in slow)
            again = Rebuilder(self._routed, self._workers, self._dry, barred)
            return again.run(compilers, movable=movable)
        if layout is None:
            raise CannotServeError(
                f"The fatbin has no room for the code for {self._cards}, and cannot be moved.",
                "Build the package from source for this card, or use an older release of it.",
            )
        ways = sorted({route.way.value for route in result.routes.values()} - {"kept", "absent"})
        ways += ["disarmed"] * result.disarmed + ["compiled"] * result.compiled
        words = " and ".join(ways)
        result.edits = list(layout.edits(f"kernels {words} for {self._cards}"))
        result.moved = layout.moved()
        self._note_other_cards(layout)
        return result

    @property
    def _distinct_texts(self) -> list[Newcomer]:
        return list({id(new): new for new in self._texts.values()}.values())

    @property
    def _cards(self) -> str:
        return ", ".join(map(dotted, sorted(self._result.routes)))

    def _sources(self, way: Way) -> list[tuple[int, Entry]]:
        routes = sorted(self._result.routes.items())
        return [(sm, route.source) for sm, route in routes if route.way is way and route.source]

    def _relabel(self) -> None:
        for sm, entry in self._sources(Way.RELABELLED):
            cubin = entry.image(self._blob)
            try:
                relabelled = relabel(cubin, sm)
                self._edited[entry] = sm, relabelled.cubin
                self._result.kernels[Way.RELABELLED] += relabelled.kernels
            except CannotServeError:
                self._result.routes[sm] = choose_route(
                    self._fatbin.entries, sm, entry.arch, relabel=False
                )
            self._result.host_planned |= plans_on_host(cubin)
            self._result.code_archs[entry] = code_arch(entry, cubin)

    def _disarm(self) -> None:
        """Make the forbidden kernels trap where a card gets the publisher's own code."""
        result, forbidden = self._result, self._routed.forbidden
        for sm, entry in self._sources(Way.KEPT) + self._sources(Way.RELABELLED):
            if not (patterns := forbidden.get(sm)):
                continue
            arch, image = self._edited.get(entry) or (entry.arch, entry.image(self._blob))
            if entry.kind == Kind.PTX:
                names = [name.decode() for name in ptx.ENTRY.findall(image)]
                if any(fnmatchcase(name, each) for name in names for each in patterns):
                    result.routes[sm] = FatbinRoute(Way.LOWERED, entry)
                continue
            cubin, names = disarmed(image, patterns)
            if cubin != image:
                self._edited[entry], result.disarmed = (arch, cubin), True
                result.trapped += (Trapped(name, "unsafe", UNSAFE) for name in names)
                sharing = (other for other in DESKTOP if self._fatbin.pick(other) is entry)
                result.now_trapping.update(other for other in sharing if not forbidden.get(other))

    def _make_texts(self, *, compiling: bool) -> None:
        """One module from each source, for the oldest card that needs it, serves the later ones.

        But a card with tensor cores does not get a module that does their work in software.
        """
        routes = self._result.routes
        sources = {r.source for r in routes.values() if r.way not in (Way.KEPT, Way.ABSENT)}
        # An entry that is edited in place gives no text to compile, and frees no room for others.
        rewritten = partial(self._rewritten, in_place=len(sources) == 1 and not compiling)
        made: dict[tuple[Entry, bool], Newcomer] = {}
        for sm, route in sorted(routes.items()):
            if route.way.makes_ptx and (entry := route.source):
                key = entry, route.way is Way.TRAPPING
                make = self._trapping if route.way is Way.TRAPPING else rewritten
                if key in made and made[key].slot.slow and sm >= _FIRST_TENSOR_CORES:
                    del made[key]
                self._texts[sm] = made[key] = made.get(key) or make(entry, sm)

    def _rewritten(self, entry: Entry, sm: int, *, in_place: bool) -> Newcomer:
        result, place = self._result, (self._blob, self._fatbin, entry, sm)
        request = self._routed.request(sm, entry, self._dry)
        request = replace(request, in_place=in_place, barred=self._barred)
        made, planned, payload = self._workers.call(make_text, request)
        barred = hollow.compiled_out(*place, made.hollow)
        if other := witness(self._fatbin, entry, sm):
            images = entry, request.payload, other, other.payload(self._blob)
            partly = self._workers.call(partly_compiled_out, *images)
            settled = {*made.hollow, *(each.name for each in made.trapped)}
            barred |= {name: partly[name] for name in partly.keys() - settled}
        if barred:
            request = replace(request, barred={**self._barred, **barred})
            made, _, payload = self._workers.call(make_text, request)
        result.lowered[made.target] = result.code_archs[entry] = made.source
        result.host_planned |= planned
        result.kernels[result.routes[sm].way] += made.kernels - len(made.trapped)
        known = {each.name for each in result.trapped}
        result.trapped += hollow.sort_stubs(
            *place, [t for t in made.trapped if t.name not in known]
        )
        sharing = (card for card, source in self._sources(result.routes[sm].way) if source is entry)
        result.emulated |= {card: made.emulated for card in sharing if card >= sm}
        # A card that gets this in place of the source loses nothing by a kernel that had no body.
        traps = any(each.cause not in ("stub", "compiled-out") for each in made.trapped)
        slot = Slot(Kind.PTX, made.target, 0, None, source=made.source, traps=traps)
        slot.slow = bool(made.emulated)
        header = entry.header(self._blob)
        if payload:  # Only the `.target` has changed, so the publisher's header stays.
            slot.data = (with_arch(header, made.target) + payload).ljust(entry.size, b"\0")
            return Newcomer(slot, header, b"", rival=entry, effort=Effort.BEST)
        header = ptx_header(header, made.text)
        if entry.kind == Kind.CUBIN:
            return Newcomer(slot, header, made.text, lifted_from=entry)
        return Newcomer(slot, header, made.text, rival=entry)

    def _trapping(self, entry: Entry, sm: int) -> Newcomer:
        cubin, target = entry.image(self._blob), min(sm, entry.arch)
        self._result.trapped += (Trapped(name, "no-ptx") for name in kernel_names(cubin))
        text = b"" if self._dry else trapping_module(read_cubin(cubin), target)
        header = ptx_header(entry.header(self._blob), text)
        return Newcomer(Slot(Kind.PTX, target, 0, None, traps=True), header, text)

    def _compile(self, compilers: Mapping[int, "Compiler"]) -> list[Newcomer] | None:
        """A cubin for each card that would compile PTX. The original PTX stays for other cards."""

        texts = dict(self._texts)
        for sm, entry in self._sources(Way.KEPT):
            if entry.kind == Kind.PTX:
                slot = Slot(Kind.PTX, entry.arch, 0, None, source=entry.arch)
                image = entry.image(self._blob)
                texts[sm] = Newcomer(slot, entry.header(self._blob), image)
                self._result.host_planned |= plans_on_host(image)
        cubins = []
        for sm in sorted(texts.keys() & compilers.keys()):
            text = texts[sm]
            if not compilers[sm].wants(text.image):
                self._result.left_to_driver = len(text.image)
                return None
            try:
                cubin = compilers[sm].compile(text.image, sm, assembler_options(text.header))
            except CompileError as error:
                self._result.not_compiled, self._result.rejected = error.message, not error.crashed
                return None
            slot = replace(text.slot, kind=Kind.CUBIN, arch=sm, data=None)
            header = cubin_header(text.header, cubin)
            cubins.append(Newcomer(slot, header, cubin, lifted_from=text.lifted_from))
        if not cubins:
            return None
        if without := ", ".join(map(dotted, sorted(texts.keys() - compilers.keys()))):
            self._result.not_compiled = f"There is no compiler here for {without}."
            return None
        self._result.not_compiled = "Its fatbin has no room for the cubin."
        # Nobody asked for these cubins, so a card that the text would serve must not lose it.
        unasked = any(compiler.marks for compiler in compilers.values())
        return [*self._distinct_texts, *cubins] if unasked else cubins

    def _place(self, newcomers: list[Newcomer] | None, movable: bool) -> Layout | None:
        if newcomers is None:
            return None
        layout = Layout(self._blob, self._fatbin, self._codec())
        for entry, (sm, cubin) in self._edited.items():
            self._put_edited(layout, entry, sm, cubin)
        result = self._result
        room = Room(layout, newcomers, result.routes, result.host_planned, movable)
        return layout if room.find() else None

    def _codec(self) -> int:
        """zstd where the wheel already needs a driver that reads it, and every card has one."""
        drivers = (limits_for(sm).last_driver or _ZSTD_DRIVER for sm in self._result.routes)
        needed = any(entry.flags & ZSTD for entry in self._fatbin.entries) or any(
            toolkit_of(entry.image(self._blob)) >= _ZSTD_TOOLKIT
            for _, entry in self._sources(Way.LIFTED)
        )
        return ZSTD if needed and min(drivers) >= _ZSTD_DRIVER else LZ4

    def _put_edited(self, layout: Layout, entry: Entry, sm: int, cubin: bytes) -> None:
        slot = layout.homes[entry]
        slot.arch = sm
        header = with_arch(entry.header(self._blob), sm)
        payload = self._relabel_packed(entry, sm, cubin) if entry.compressed else cubin
        if payload is None:
            # A disarmed cubin is to stay in its place, at no cost to any other image.
            for effort in (Effort.HARD, Effort.BEST) if self._result.disarmed else (Effort.USUAL,):
                slot.fill(header, cubin, layout.how(effort))
                if slot.size <= entry.size:
                    break
        else:
            slot.data = (header + payload).ljust(entry.size, b"\0")

    def _relabel_packed(self, entry: Entry, sm: int, cubin: bytes) -> bytes | None:
        """Change the one literal in the LZ4 block, unless a later match copies it."""
        payload = entry.payload(self._blob)
        for at, byte in enumerate(payload[:_LITERALS] if entry.flags & LZ4 else b""):
            if byte == entry.arch:
                changed = payload[:at] + bytes([sm]) + payload[at + 1 :]
                with suppress(FormatError):
                    if entry.unpack(changed) == cubin:
                        return changed
        return None

    def _note_other_cards(self, layout: Layout) -> None:
        for sm in DESKTOP:
            before, after = self._fatbin.pick(sm), layout.pick(sm)
            if before and not (after and after.home is before):
                if not after or after.stands_in:
                    self._result.now_without.add(sm)
                elif after.traps and sm not in self._texts:
                    self._result.now_trapping.add(sm)
                elif after.slow and sm not in self._texts:
                    self._result.now_slow.add(sm)
                elif (before.kind, after.kind) == (Kind.CUBIN, Kind.PTX):
                    self._result.now_compiling.add(sm)
