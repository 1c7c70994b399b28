"""Makes the PTX that a card gets from one entry. This is the work of the worker processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from wheelpatch.formats.fatbin import Entry
from wheelpatch.formats.images import Kind
from wheelpatch.retarget import lowering
from wheelpatch.retarget.host_plans import plans_on_host
from wheelpatch.retarget.lowering import Trapped


@dataclass(frozen=True)
class Request:
    """An entry with its stored bytes, and the card. With `dry`, no text is made.

    Kernels that match a pattern of `forbidden` are made to trap, and so are those in `barred`.
    """

    entry: Entry
    payload: bytes
    sm: int
    dry: bool = False
    forbidden: Sequence[str] = ()
    barred: Mapping[str, Trapped] = field(default_factory=dict)

    def bar(self, kernel: str) -> Trapped | None:
        if any(fnmatchcase(kernel, pattern) for pattern in self.forbidden):
            return Trapped(kernel, "unsafe", "its op gives wrong answers on this card")
        return self.barred.get(kernel)


def make_text(request: Request) -> tuple[lowering.Lowered, bool]:
    """The module for the card, and whether it has a host half that plans its launches."""
    image = request.entry.unpack(request.payload)
    if request.entry.kind == Kind.CUBIN:
        from wheelpatch.retarget.lifted import from_cubin

        made = from_cubin(image, request.sm, request.bar, request.dry)
    else:
        made = lowering.lower(image, request.sm, request.bar, dry=request.dry, small=True)
    return made, plans_on_host(image)


def prepare_lifting(requests: Sequence[Request]) -> None:
    """Speed up the requests that this process is about to get."""
    from wheelpatch.retarget.lifted import prepare

    prepare((request.entry.unpack(request.payload) for request in requests), requests[0].sm)
