"""Moves a wheel's requirements on NVIDIA's packages to the releases that serve a card."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelpatch.cuda.data import load
from wheelpatch.cuda.requirements import nvidia_package, nvidia_requirements
from wheelpatch.cuda.toolkit import Toolkit

if TYPE_CHECKING:
    from packaging.requirements import Requirement


@dataclass(frozen=True)
class Serving:
    """The releases of a package that serve some cards, and the one to take of them."""

    releases: SpecifierSet
    take: Version


@dataclass(frozen=True)
class Move:
    """A requirement, and the one that takes its place. Neither has a marker."""

    package: str
    """Its name without the CUDA version: `nvidia-cudnn`."""
    old: str
    new: str
    required: bool
    """True if `old` admits no release that serves the cards, false if it admits others too."""


def serving(package: str, cuda: int, cards: Sequence[int]) -> Serving | None:
    """None if all releases for that CUDA major version serve the cards, or none serves them all."""
    rows = [
        span["packages"][package]
        for span in load("releases")["span"]
        if span["cuda"] == cuda and package in span["packages"] and set(cards) & set(span["cards"])
    ]
    releases = SpecifierSet(",".join(row["serves"] for row in rows))
    take = max(releases.filter(Version(row["take"]) for row in rows), default=None)
    return Serving(releases, take) if take else None


def pin_moves(toolkit: Toolkit, cards: Sequence[int]) -> list[Move]:
    """What has to change among a wheel's requirements for pip to serve all of these cards."""
    moves = (_move(each, toolkit, cards) for _, each in nvidia_requirements(toolkit.requires))
    return list(dict.fromkeys(filter(None, moves)))


def repinned(requires: Sequence[str], toolkit: Toolkit, cards: Sequence[int]) -> list[str]:
    """Requires-Dist lines with `pin_moves` made. Each keeps its marker, and with it its extra."""
    moves = {move.old: move.new for move in pin_moves(toolkit, cards)}

    def moved(line: str) -> str:
        for _, old in nvidia_requirements([line]):
            if new := moves.get(_spelled(old, old.specifier)):
                return f"{new}; {old.marker}" if old.marker else new
        return line

    return list(map(moved, requires))


def _move(requirement: "Requirement", toolkit: Toolkit, cards: Sequence[int]) -> Move | None:
    package, cuda = nvidia_package(requirement.name) or ("", None)
    cuda = cuda or (toolkit.cuda[0] if toolkit.cuda else None)
    good = serving(package, cuda, cards) if cuda and not requirement.url else None
    if not good:
        return None
    # Only a release of the major version that the wheel was built with can stand in.
    major = good.take.major
    if package == "nvidia-cudnn" and toolkit.cudnn and toolkit.cudnn[0] != major:
        return None
    wanted = requirement.specifier
    tried = {good.take, Version(str(major)), *_around(wanted), *_around(good.releases)}
    admitted = [each for each in wanted.filter(tried) if each.major == major]
    fitting = list(good.releases.filter(admitted))
    if len(fitting) == len(admitted):
        return None
    new = wanted & good.releases if fitting else SpecifierSet(f"=={good.take}")
    return Move(package, _spelled(requirement, wanted), _spelled(requirement, new), not fitting)


def _around(specifiers: SpecifierSet) -> Iterator[Version]:
    """Each version that specifiers name, and one just above it: a range holds one of those."""
    for specifier in specifiers:
        with suppress(InvalidVersion):
            version = Version(specifier.version.removesuffix(".*"))
            yield version
            yield Version(f"{version.base_version}.0.0.0.1")


def _spelled(requirement: "Requirement", specifiers: SpecifierSet) -> str:
    """With only the tightest of several lower or upper bounds."""
    kept = set(specifiers)
    for operator, tightest in ((">=", max), ("<", min)):
        if bounds := {each for each in kept if each.operator == operator}:
            kept -= bounds - {tightest(bounds, key=lambda bound: Version(bound.version))}
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    text = ",".join(sorted(map(str, kept), reverse=True))
    return f"{canonicalize_name(requirement.name)}{extras}{text}"
