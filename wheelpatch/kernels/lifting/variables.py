"""A module's variables. They and its kernels keep their names, by which the host finds them."""

import re

from wheelpatch.formats.cubin_code import Datum, Program, Relocation
from wheelpatch.kernels.lifting.families.control import SYSTEM_CALLS
from wheelpatch.kernels.lifting.joining import pointer_to
from wheelpatch.kernels.lifting.rules import is_name
from wheelpatch.kernels.traps import Unsupported

_TEXTS = re.compile(r"\$str|__unnamed_\d")  # The compiler's strings, which the host never asks for.
_SPACES = {"global": ".global", "managed": ".global .attribute(.managed)", "constant": ".const"}
_GENERIC = {2: False, 4: True}  # The kinds of relocation that write an address of 64 bits.
_DECIMAL = [str(byte) for byte in range(256)]
_MARK = "\0"
# The names that lifting makes up, and its labels. A register merely hides a name, harmlessly.
_OUR_NAME = re.compile(rf"(?<![\w${_MARK}])(?:\$[\w$]+|L_?\d+_?|L[hr]|skip)(?![\w$])")


def marked(name: str) -> str:
    """A name from the cubin gets a mark if it could be taken for one of ours."""
    return _MARK + name if _OUR_NAME.fullmatch(name) and not _TEXTS.match(name) else name


def unmarked(text: str) -> str:
    """A module's text, in which our names have given way to the marked ones."""
    if _MARK not in text:
        return text
    theirs = set(re.findall(rf"{_MARK}([\w$]+)", text))
    longer = "$" * max(map(len, theirs))
    text = _OUR_NAME.sub(lambda found: found[0] + longer * (found[0] in theirs), text)
    return text.replace(_MARK, "")


class Variables:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[int, str] = {}
        taken = set()
        for symbol, datum in program.data.items():
            name = datum.variable.name
            if datum.variable.space in _SPACES:
                is_free = is_name(name) and name not in taken
                self._names[symbol] = marked(name) if is_free else f"$v{symbol}"
                taken.add(name)
        self._used = {symbol for symbol, name in self._names.items() if not _TEXTS.match(name)}

    def constants(self) -> list[tuple[int, int, str]]:
        """The variables of constant bank 3 in order, each with its offset and size."""
        data = self._program.data
        chosen = (symbol for symbol in self._names if data[symbol].variable.space == "constant")
        return sorted((data[n].offset, data[n].variable.size, self.name(n)) for n in chosen)

    def name(self, symbol: int) -> str:
        """Raises `Unsupported` if the variable, or one that it points to, cannot be declared."""
        done = set(self._program.apart)
        for reached in self._reached(symbol):
            if reached in done:
                continue
            if reached not in self._names:
                what = self._program.functions.get(reached, "an object that is no variable")
                raise Unsupported(f"the address of {what}")
            for at, to in self._program.data[reached].relocations.items():
                if at % 8 or to.kind not in _GENERIC or to.symbol not in done:  # As in a cycle.
                    raise Unsupported(
                        f"the addresses in {self._program.data[reached].variable.name}"
                    )
            done.add(reached)
        self._used.add(symbol)
        return self._names[symbol]

    def address(self, relocation: Relocation, into: str) -> str:
        if self._program.functions.get(relocation.symbol) in SYSTEM_CALLS:
            return f"mov.u64 {into},0;"  # Calls name these functions, and ignore the address.
        if relocation.symbol in self._program.apart:
            return f"mov.u64 {into},{self._pointer(relocation)};"
        text = f"mov.u64 {into},{self.name(relocation.symbol)};"
        variable = self._program.data[relocation.symbol].variable
        if variable.space == "constant":
            if not _GENERIC.get(relocation.kind):
                raise Unsupported(f"the place of {variable.name} in its bank")
            text += f"cvta.const.u64 {into},{into};"
        return text + (f"add.s64 {into},{into},{relocation.addend};" if relocation.addend else "")

    def _pointer(self, relocation: Relocation) -> int:
        return pointer_to(self._program.functions[relocation.symbol]) + relocation.addend

    def _reached(self, *symbols: int) -> list[int]:
        """The symbols and those that they point to, each after its targets where that can be."""
        order, seen = [], set()
        waiting = [(symbol, False) for symbol in reversed(symbols)]
        while waiting:
            symbol, finished = waiting.pop()
            if finished:
                order.append(symbol)
            elif symbol not in seen:
                seen.add(symbol)
                waiting.append((symbol, True))
                if datum := self._program.data.get(symbol):
                    waiting += ((to.symbol, False) for to in datum.relocations.values())
        return order

    def declarations(self) -> str:
        """Those that the host or a lifted kernel may use. Call it after the kernels are written."""
        done: set[int] = set()
        texts = []
        # In another order, the gaps between constants could outgrow their bank.
        in_order = sorted(self._used, key=lambda n: (self._program.data[n].offset, n))
        for symbol in self._reached(*in_order):
            if symbol in self._names:
                texts.append(
                    self._declaration(self._names[symbol], self._program.data[symbol], done)
                )
                done.add(symbol)
        return "".join(texts)

    def _declaration(self, name: str, datum: Datum, done: set[int]) -> str:
        variable = datum.variable
        start = f"{_SPACES[variable.space]} .align {variable.alignment}"
        if not datum.relocations:
            values = ",".join(map(_DECIMAL.__getitem__, variable.initial.rstrip(b"\0")))
            return (
                f"{start} .b8 {name}[{variable.size or 1}]{f'={{{values}}}' if values else ''};\n"
            )
        words = []
        for at in range(0, variable.size, 8):
            value, to = (
                int.from_bytes(variable.initial[at : at + 8], "little"),
                datum.relocations.get(at),
            )
            if to and to.symbol in done and to.kind in _GENERIC:
                words.append(f"generic({self._names[to.symbol]})+{to.addend or value}")
            elif to and to.symbol in self._program.apart:
                words.append(str(self._pointer(to)))
            else:  # No lifted kernel reads a variable with any other address in it.
                words.append(str(value))
        return f"{start} .u64 {name}[{len(words)}]={{{','.join(words)}}};\n"
