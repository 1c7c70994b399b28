"""Limits each rule to the modifiers and the forms of operand that a round trip has proven.

A rule's code takes more than anyone has tried. It may read a new selector, or a register in the
place of a number, and give it the wrong meaning. So `proven_forms.py` lists, for each place in each
rule, the forms on which the result of a round trip depended. Any other makes the kernel trap.

A place is a slot for a modifier, such as `.round`, or an operand. An operand has one of these
forms, and one more for each of its marks `-`, `|`, `~` and `!`, and for a selector such as `.H1`.

    R UR RZ P UP PT !PT   a register or a predicate; RZ and PT stand for the uniform ones too
    n                     an immediate
    c  c[R]  c[UR]        a constant, which may have an index
    [R.64+UR] and so on   an address, which has the form +n too if it has an offset
    SR_TID.X and so on    any other name
    none                  an optional modifier that is left out
"""

import re
from functools import cache, lru_cache

from wheelpatch.kernels.lifting.proven_forms import TABLE

_MARKS = re.compile(r"[-~!|]")
_SELECTOR = re.compile(r"\.(?!64|U32|[XYZ]$)\w+")
_OFFSET = re.compile(r"\+?-?0x\w+(?=\])")
_INDEX = re.compile(r"\[(U?R)\d")
_REGISTER_NUMBER = re.compile(r"(?<=[RPB])\d+")


@lru_cache(maxsize=1 << 16)
def forms_of(token: str) -> frozenset[str]:
    """The forms that an operand has."""
    if token.startswith(("0x", "-0x")):
        return _forms("n")
    if token == "!PT":
        return _forms(token)
    bare, offsets = _OFFSET.subn("", token)
    found = [*_MARKS.findall(bare), *_SELECTOR.findall(bare)]
    bare = _MARKS.sub("", _SELECTOR.sub("", bare))
    if bare.startswith("c["):
        index = _INDEX.search(bare)
        return _forms(*found, f"c[{index[1]}]" if index else "c")
    return _forms(*found, _REGISTER_NUMBER.sub("", bare), *["+n"] * offsets)


@cache  # These sets are keys of other caches, which compare the same object fastest.
def _forms(*forms: str) -> frozenset[str]:
    return frozenset(forms)


@cache
def table() -> dict[tuple[str, str], frozenset[str]]:
    """The proven forms, by a rule's `form` and a place."""
    found = {}
    for paragraph in TABLE.strip().split("\n\n"):
        rule, *lines = paragraph.split("\n")
        for place, *forms in map(str.split, lines):
            found[rule, place] = frozenset(forms)
    return found


def allowed(rule: str, place: str) -> frozenset[str]:
    return table().get((rule, place), frozenset())
