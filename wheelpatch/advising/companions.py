"""Tells wheels that one command can install together from those that are alternatives."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations, product

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

# The part of a platform tag that says how old a system may be, as in manylinux_2_28_x86_64.
_AGE = re.compile(r"^(?:many|musl)linux(?:\d+|_\d+_\d+)")


def go_together(requirements: Iterable[str]) -> bool:
    """False if two of the wheels among them are one project's, or for different machines."""
    wheels = []
    for path in requirements:
        with suppress(InvalidWheelFilename):
            project, _, _, tags = parse_wheel_filename(os.path.basename(path))
            wheels.append((project, tags))
    return all(
        project != other and any(_share_a_machine(*pair) for pair in product(tags, other_tags))
        for (project, tags), (other, other_tags) in combinations(wheels, 2)
    )


def _share_a_machine(first: Tag, second: Tag) -> bool:
    systems = {_AGE.sub("linux", tag.platform) for tag in (first, second)} - {"any"}
    return len(systems) < 2 and not _pythons(first).isdisjoint(_pythons(second))


def _pythons(tag: Tag) -> set[int]:
    """The minor versions of Python 3 that take the tag, and -1 for Python 2."""
    major, minor = tag.interpreter[2:3], tag.interpreter[3:]
    if major == "2":
        return {-1}
    oldest = int(minor) if minor.isdecimal() else 0
    is_exact = tag.interpreter.startswith("cp") and tag.abi != "abi3"
    return {oldest} if is_exact else set(range(oldest, 100))
