"""PTX text: a module's header, its functions, and the statements between them.

A library holds hundreds of megabytes of PTX, so the reader finds functions and collects opcodes
with bulk operations. Only the few places that need a closer look are read statement by statement.
"""

import re
import string
from array import array
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from wheelpatch.errors import FormatError

NAME = rb"[A-Za-z_$%][\w$]*"

ENTRY = re.compile(rb"\.entry\s+([\w$.]+)")
"""Finds the name of each kernel, without reading the module."""
_HEADER = re.compile(
    rb"\s*\.version\s+(\d{1,3})\.(\d{1,3})\s+\.target\s+(?:sm|compute)_(\d{2,3})([af]?)\b"
    rb"((?:\s*,\s*\w+)*)(?:\s+\.address_size\s+(32|64)\b)?"
)
_LINE_COMMENT = re.compile(rb"//[^\n]*")
_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*(?:.*?\*/|.*)|("[^"\n]*"?)', re.DOTALL)
_DEBUG_LINE = re.compile(rb"\.(?:file|loc)[ \t]+\d[^\n]*")
_DEBUG_SECTION = re.compile(rb"\.section\s+\.(?:nv_)?debug\w*\s*\{[^{}]*\}")
_PRAGMA = re.compile(rb'\.pragma(?! "nounroll";)(?:\s*"[^"\n]*"(?:\s*,)?)+\s*;')

_LONGEST_LITERAL = len(bin(-(2**64)))
_LINKAGE = (b".visible", b".extern", b".weak")
_SIGNATURE = re.compile(
    rb"\.(entry|func)\b\s*(?:\.attribute\s*\([^;{]{0,200}?\)\s*\)\s*)?(?:\([^()]*\)\s*)?"
    rb"(" + NAME + rb')\s*(?:\(([^()]*)\))?((?:[^;{]*";)*[^;{]*)([;{]?)'
)
_DEPTH_STEPS = bytes.maketrans(b"{}", b"\x01\xff")
_NOT_BRACES = bytes(set(range(256)) - set(b"{}"))

# Most statements start with their opcode. The others have braces, labels or a guard before it.
_STATEMENT = (
    rb"\s*(?:(?=[a-z]+\.)|[\s{}]*(?:[\w$%]+\s*:(?!:)[\s{}]*)*(?:@\s*(?:!\s*)?[\w$%]+\s+)?)"
    rb"([^\s;]?[\w.:]*)[^;]*"
)
# The class is written out, because a counted repeat is much slower to fail.
_WORDY_REGISTER = re.compile(rb"%[a-z_][a-z_](?:[a-z_]|(?<=pm)\d)\w*")
_INSTRUCTION = re.compile(
    rb"[\s{}]*(?:[\w$%]+\s*:(?!:)[\s{}]*)*(?:@\s*(!?)\s*([\w$%]+)\s+)?([\w.:]*)\s*(.*)", re.DOTALL
)
_GUARD = re.compile(rb"@\s*(!?)\s*([\w%$]+)\s+\Z")
_FIRST_OPERAND = re.compile(rb"[{(][^})]*|[^\[,]*")
_NO_RESULT = re.compile(rb"\.|br[ax]|nanosleep|bar(?![\w.]*\.red)|call")
_IN_OPCODE = re.compile(rb"[\w.:]")
_IN_NAME = frozenset((string.ascii_letters + string.digits + "_$%.").encode())
_QUALIFIERS = rb"((?:\.\w+(?:\s+\d+\b|\s*\([^;]{0,200}?\))?\s*)+)"
_DECLARATION = re.compile(_QUALIFIERS + rb"([^=]*)")
_DECLARED = re.compile(rb"(" + NAME + rb")\s*((?:\[\s*\w*\s*\]\s*)*)(<)?")
_TYPE = re.compile(rb"\.(?:[bsuf]|bf)(\d{1,3})(x2)?\b")


class Function(NamedTuple):
    """A kernel or a device function. `body` has its braces, and is empty in a declaration."""

    name: bytes
    kernel: bool
    opening: bytes  # From the linkage to the name.
    parameters: bytes
    directives: bytes
    body: bytes

    @property
    def text(self) -> bytes:
        parts = (self.opening, self.parameters, self.directives, self.body or b";")
        return b"%b(%b)%b%b" % parts


class PtxVariable(NamedTuple):
    """`size` is 0 where the length is left open, and `numbered` is set for `name<count>`."""

    name: bytes
    qualifiers: tuple[bytes, ...]
    size: int
    alignment: int
    numbered: bool


@dataclass(frozen=True)
class Module:
    """`items` are functions, and the statements between them without their semicolons.

    `whole` is whether nothing was left out in reading it.
    """

    version: tuple[int, ...]
    target: int
    suffix: bytes  # The a of sm_90a.
    options: tuple[bytes, ...]
    address_size: int
    items: list[Function | bytes]
    whole: bool

    @property
    def header(self) -> bytes:
        target = b", ".join((b"sm_%d%b" % (self.target, self.suffix), *self.options))
        version = b".".join(b"%d" % part for part in self.version)
        return b".version %b\n.target %b\n.address_size %d\n" % (version, target, self.address_size)


def read_module(ptx: bytes) -> Module:
    """Read a module, leaving out its comments, debug information and optional pragmas."""
    text = _without_remarks(ptx)
    header = _HEADER.match(text)
    if not header:
        raise _damaged("it does not start with .version and .target")
    return Module(
        (int(header[1]), int(header[2])),
        int(header[3]),
        header[4],
        tuple(option for option in re.findall(rb"\w+", header[5]) if option != b"debug"),
        int(header[6] or 32),
        list(_items(text, header.end())),
        whole=text == ptx and b"debug" not in header[5],
    )


def stated_target(start: bytes) -> tuple[tuple[int, int], int, str] | None:
    """A module's version, target and its suffix; None if they are not whole in this start of it."""
    text = _COMMENT_OR_STRING.sub(b" ", start) if b"/" in start else start
    found = _HEADER.match(text)
    if not found or found.end(4) == len(text):
        return None
    return (int(found[1]), int(found[2])), int(found[3]), found[4].decode()


def opcodes(body: bytes, ignored: bytes = b"") -> set[bytes]:
    """The distinct first words of a body's statements: opcodes with modifiers, and directives.

    Those that match the expression `ignored` may be left out, which takes less time.
    """
    return set(_statements(ignored).findall(b";" + body)) - {b""}


@cache
def _statements(ignored: bytes) -> re.Pattern[bytes]:
    # Only usual layouts are passed over: a statement on this line or the next, or after a label.
    starts = (rb"\n?", rb"\n\n[$A-Z_0-9]+:\n")
    passed = b"".join(rb"(?!%b(?:%b)[ \t])" % (start, ignored) for start in starts if ignored)
    return re.compile(b";" + passed + _STATEMENT)


def uses(body: bytes, opcode: bytes) -> Iterator[int]:
    """The offsets at which an opcode stands, with no other modifiers."""
    length = len(opcode)
    for at in _find_all(body, opcode):
        joined_before = at and body[at - 1] in _IN_NAME
        if not joined_before and not _IN_OPCODE.match(body, at + length):
            yield at


def guard_at(body: bytes, at: int) -> tuple[int, bytes]:
    """Where the instruction whose opcode is at an offset starts, and its guard, such as `!%p1`."""
    found = _GUARD.match(body, max(body.rfind(b"@", max(at - 200, 0), at), 0), at)
    return (found.start(), found[1] + found[2]) if found else (at, b"")


def instruction(statement: bytes) -> tuple[bytes, bytes, bytes]:
    """A statement's guard, opcode and operands, without the braces and labels before them."""
    found = _INSTRUCTION.match(statement)
    assert found is not None
    negated, guard, opcode, operands = found.groups(b"")
    return negated + guard, opcode, operands


def results(statement: bytes) -> list[bytes]:
    """The registers that a statement writes; for a call, the names that take its results."""
    _, opcode, operands = instruction(statement)
    first = _FIRST_OPERAND.match(operands)
    if not first or (_NO_RESULT.match(opcode) and not operands.startswith(b"(")):
        return []
    return re.findall(NAME, first[0])


def wordy_registers(body: bytes) -> set[bytes]:
    """The `%` names that may be special registers. `%r1`, `%rd2` and their like are not."""
    return set(_WORDY_REGISTER.findall(body))


def mentions(text: bytes, names: Collection[bytes]) -> set[bytes]:
    """Those of `names` that occur in `text`."""
    starts = {re.escape(name[:2]) for name in names}
    patterns = (rb"%b(?<![\w$%%.]%b)[\w$]*" % (start, start) for start in starts)
    return {word for pattern in patterns for word in re.findall(pattern, text) if word in names}


def variables(declaration: bytes) -> list[PtxVariable]:
    """The variables of one statement or parameter, such as `.shared .align 4 .b8 tile[16][4]`."""
    found = _DECLARATION.match(declaration.strip())
    if not found:
        return []
    qualifiers = tuple(re.findall(rb"\.(\w+)", found[1]))
    kind = _TYPE.search(found[1])
    element = int(kind[1]) // (4 if kind[2] else 8) if kind else 0
    element *= 4 if b"v4" in qualifiers else 2 if b"v2" in qualifiers else 1
    aligned = re.search(rb"\.align\s+(\d{1,9})", found[1])
    alignment = max(int(aligned[1]) if aligned and b"ptr" not in qualifiers else element, 1)
    result = []
    for name, dimensions, numbered in _DECLARED.findall(found[2]):
        size = element
        for length in re.findall(rb"\[\s*(\w*)", dimensions)[:16]:
            size *= integer(length) or 0
        result.append(PtxVariable(name, qualifiers, size, alignment, bool(numbered)))
    return result


def declared(body: bytes, space: bytes) -> list[PtxVariable]:
    """The distinct variables that a body declares in a state space, such as `shared` or `reg`."""
    statements = re.findall(rb"\.%b(?<![\w:]\.%b)\b[^;()]*" % (space, space), body)
    return [variable for each in dict.fromkeys(statements) for variable in _recalled(each)]


_recalled = lru_cache(maxsize=1 << 10)(variables)  # Most functions declare much the same registers.


def laid_out(variables: Iterable[PtxVariable]) -> int:
    """The bytes that variables take when each follows the last at its own alignment."""
    size = 0
    for variable in variables:
        size += -size % variable.alignment + variable.size
    return size


def unused_prefix(text: bytes) -> bytes:
    """A start for new names, so that they hide none in `text`."""
    return b"$_" + max(re.findall(rb"\$(_+)", text), default=b"")


def integer(literal: bytes) -> int | None:
    """The value of an integer literal; None for anything else."""
    text = literal.strip().removesuffix(b"U")
    if len(text) > _LONGEST_LITERAL or text.startswith(b"%"):
        return None
    try:
        return int(text, 8 if text.isdigit() and text.startswith(b"0") else 0)
    except ValueError:
        return None


def _damaged(problem: str) -> FormatError:
    return FormatError(f"A PTX module is damaged: {problem}.", "Download the wheel again.")


def _without_remarks(text: bytes) -> bytes:
    text = text.rstrip(b"\0")
    if b"\r" in text:
        text = text.replace(b"\r", b"")
    if b"/" in text:
        if b"/*" in text or b".file" in text:
            text = _COMMENT_OR_STRING.sub(lambda found: found[1] or b" ", text)
        else:
            text = _LINE_COMMENT.sub(b"", text)
    if b'"' in text:
        if b".file" in text:
            text = _DEBUG_SECTION.sub(b"", _DEBUG_LINE.sub(b"", text))
        text = _PRAGMA.sub(b"", text)
    return text


def _items(text: bytes, at: int) -> Iterator[Function | bytes]:
    starts = sorted([*_find_all(text, b".entry"), *_find_all(text, b".func")])
    for start, limit in zip(starts, [*starts[1:], len(text)], strict=False):
        found = _SIGNATURE.match(text, start, limit)
        if not found or not found[5] or b"(" in found[4]:
            raise _damaged("a function's header is incomplete")
        *statements, linkage = text[at:start].split(b";")
        if linkage.strip() and linkage.strip() not in _LINKAGE:
            raise _damaged("a statement before a function does not end")
        yield from filter(None, map(bytes.strip, statements))
        at = found.end() if found[5] == b";" else _body_end(text, found.start(5), limit)
        yield Function(
            name=found[2],
            kernel=found[1] == b"entry",
            opening=linkage.lstrip() + text[start : found.end(2)],
            parameters=found[3] or b"",
            directives=found[4],
            body=b"" if found[5] == b";" else text[found.start(5) : at],
        )
    *statements, rest = text[at:].split(b";")
    if rest.strip():
        raise _damaged("its last statement does not end")
    yield from filter(None, map(bytes.strip, statements))


def _find_all(text: bytes, word: bytes) -> Iterator[int]:
    at = text.find(word)
    while at >= 0:
        yield at
        at = text.find(word, at + 1)


def _body_end(text: bytes, start: int, limit: int) -> int:
    """Find the brace that closes the one at `start`. Initialisers' braces may follow it."""
    steps = text[start:limit].translate(_DEPTH_STEPS, _NOT_BRACES)
    try:
        closing = list(accumulate(array("b", steps))).index(0)
    except ValueError:
        raise _damaged("a function's body does not end") from None
    for _ in range(steps.count(0xFF, closing)):
        limit = text.rfind(b"}", start, limit)
    return limit + 1
