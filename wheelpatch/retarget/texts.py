"""Makes the PTX that a card gets from one entry. This is the work of the worker processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from wheelpatch.formats.fatbin import Entry
from wheelpatch.formats.images import Kind
from wheelpatch.formats.packing import COMPRESSED, LZ4, edited_lz4
from wheelpatch.retarget import lowering
from wheelpatch.retarget.host_plans import plans_on_host
from wheelpatch.retarget.lowering import Trapped


@dataclass(frozen=True)
class Request:
    """An entry with its stored bytes, and the card. With `dry`, no text is made.

    Kernels that match a pattern of `forbidden` are made to trap, and so are those in `barred`.
    `in_place` allows an edit of the stored bytes instead of a text.
    """

    entry: Entry
    payload: bytes
    sm: int
    dry: bool = False
    forbidden: Sequence[str] = ()
    barred: Mapping[str, Trapped] = field(default_factory=dict)
    in_place: bool = False

    def bar(self, kernel: str) -> Trapped | None:
        if any(fnmatchcase(kernel, pattern) for pattern in self.forbidden):
            return Trapped(kernel, "unsafe", "its op gives wrong answers on this card")
        return self.barred.get(kernel)


class Made(NamedTuple):
    """The module for the card, and whether it has a host half that plans its launches.

    If there is a `payload`, it is the entry's own after an edit, and the module has no text.
    """

    lowered: lowering.Lowered
    host_planned: bool
    payload: bytes = b""


def make_text(request: Request) -> Made:
    entry, sm, bar, dry = request.entry, request.sm, request.bar, request.dry
    image = entry.unpack(request.payload)
    host_planned = plans_on_host(image)
    if entry.kind == Kind.CUBIN:
        from wheelpatch.retarget.lifted import from_cubin

        return Made(from_cubin(image, sm, bar, dry), host_planned)
    in_place = request.in_place and entry.flags & COMPRESSED == LZ4
    made = lowering.lower(image, sm, bar, dry=dry, small=True, unmoved=in_place)
    if made.unmoved:
        text = made.text.ljust(entry.unpacked_size, b"\0")
        if payload := edited_lz4(request.payload, text, lowering.words_that_change(made.source)):
            return Made(replace(made, text=b""), host_planned, payload)
        made = lowering.lower(image, sm, bar, small=True)
    return Made(made, host_planned)


def prepare_lifting(requests: Sequence[Request]) -> None:
    """Speed up the requests that this process is about to get."""
    from wheelpatch.retarget.lifted import prepare

    prepare((request.entry.unpack(request.payload) for request in requests), requests[0].sm)
