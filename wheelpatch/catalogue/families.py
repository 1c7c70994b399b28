"""The frameworks that the catalogue covers, and the saved facts of their releases."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelpatch.cuda.data import parse_version, show_version, tomllib
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.facts.build import Facts, Group, Part
from wheelpatch.packages.package import Absence

PLATFORMS = ("linux", "windows")

DATA = Path(__file__).with_name("data")
_PYTORCH_INDEX = "https://download.pytorch.org/whl"
KNOWN_PYTHONS = [f"3.{minor}" for minor in range(5, 17)]
_PATCH_RELEASES = range(20)


@cache
def table(name: str) -> dict[str, Any]:
    """A TOML file of this folder."""
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, eq=False)
class Family:
    """A framework, with the distributions that it is published as and those built against it."""

    row: dict[str, Any]

    @property
    def title(self) -> str:
        return str(self.row["title"])

    @property
    def name(self) -> str:
        return str(self.row["name"])

    @property
    def gpu_names(self) -> tuple[str, ...]:
        """The distributions that are, in some release, the framework's GPU build."""
        return tuple(dict.fromkeys(build["name"] for build in self.row["builds"]))

    @property
    def names(self) -> tuple[str, ...]:
        """Each name by which a user may ask for the framework."""
        return (self.name, *self.row.get("aliases", ()))

    @property
    def companions(self) -> tuple[str, ...]:
        return tuple(self.row.get("companions", ()))

    @property
    def brings_libraries(self) -> bool:
        return bool(self.row.get("brings-libraries"))

    def gpu_name(self, version: Version, platform: str) -> str | None:
        """The distribution on PyPI that is this release's GPU build, if there is one."""
        return next((row["name"] for row in self._rows("builds", version, platform)), None)

    def extras(self, version: Version, platform: str) -> set[str]:
        """The extras that bring NVIDIA's libraries."""
        return {row["extra"] for row in self._rows("extras", version, platform)}

    def pins(self, version: Version, platform: str) -> dict[str, str]:
        """The requirements that a release needs and does not declare, each with its reason."""
        return {row["require"]: row["reason"] for row in self._rows("pin", version, platform)}

    def _rows(self, key: str, version: Version, platform: str) -> Iterator[dict[str, Any]]:
        release, system = Version(version.base_version), platform.partition("-")[0]
        for row in self.row.get(key, ()):
            in_range = release in SpecifierSet(row.get("versions", ""))
            if in_range and system in row.get("platforms", PLATFORMS):
                yield row


@cache
def families() -> tuple[Family, ...]:
    """The frameworks that the catalogue covers."""
    return tuple(map(Family, table("frameworks")["framework"]))


def family_of(name: str) -> Family | None:
    """The framework that a distribution is, or is a companion of."""
    return next((each for each in families() if name in (*each.names, *each.companions)), None)


def rivals_of(name: str) -> list[str]:
    """The other distributions that install the same files."""
    rows = table("frameworks")["rivals"]
    return [other for row in rows if name in row for other in row if other != name]


def never_compiled() -> list[str]:
    """The distributions to take only as wheels."""
    ours = [name for each in families() for name in (*each.names, *each.companions)]
    return [*ours, *table("frameworks")["never-compiled"]]


@dataclass(frozen=True)
class Release:
    """The last patch release of a minor version, for one platform."""

    name: str
    version: str
    platform: str
    pythons: list[str]
    """The versions of CPython that it has wheels for, such as `3.8`."""
    wheel: str
    """The file that was measured."""
    sha256: str
    needs: str
    """For a companion, the releases of its framework that it requires."""
    saved: dict[str, Any] | None
    """The saved facts; None for a build without GPU code."""
    label: str = ""
    """For a build from PyTorch's own index, which is known only by its minor release."""

    @cached_property
    def facts(self) -> Facts:
        if self.saved is None:
            return Facts(self.name, self.version, self.platform, absence=Absence("compiled"))
        return Facts.from_json(self.saved)

    @property
    def minor(self) -> tuple[int, ...]:
        return minor_of(Version(self.version))


def minor_of(version: Version) -> tuple[int, ...]:
    return version.major, version.minor


@cache
def releases(name: str) -> tuple[Release, ...]:
    """A distribution's builds, newest first; none for one that the catalogue lacks."""
    path = DATA / f"{name}.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    rows = map(json.loads, lines)
    return tuple(Release(saved=row.pop("facts"), **row) for row in rows)


def find_release(name: str, version: Version, platform: str) -> Release | None:
    """The measured build of exactly this version."""
    found = (each for each in releases(name) if each.platform == platform)
    return next((each for each in found if Version(each.version) == version), None)


def companion_range(companion: str, framework: Version) -> str:
    """The specifier of a companion's releases that go with a release of its framework.

    It is empty if the catalogue knows of none, or if a later one than it knows might do.
    """
    wanted = minor_of(framework)
    for index, release in enumerate(releases(companion)):
        for bound in Requirement(f"framework{release.needs}").specifier:
            built_for = minor_of(Version(bound.version.removesuffix(".*")))
            if bound.operator == ">=" and built_for <= wanted:
                return (
                    f"{'==' if index else '>='}{show_version(release.minor)}{'.*' if index else ''}"
                )
            if bound.operator == "==" and built_for == wanted:
                return f"=={show_version(release.minor)}.*"
    return ""


def pytorch_index() -> str:
    """The address of PyTorch's own index or of a mirror; empty if the user has turned it off."""
    return os.environ.get("WHEELPATCH_TORCH_INDEX", _PYTORCH_INDEX).strip().rstrip("/")


def has_gpu_builds(name: str, version: str) -> bool:
    """False for a companion's release that has no GPU code on any platform."""
    with suppress(InvalidVersion):
        same = [each for each in releases(name) if each.minor == minor_of(Version(version))]
        return not same or any(each.saved for each in same)
    return True


def known_builds(family: Family, platform: str) -> list[Release]:
    """A framework's builds for a platform: PyPI's, and then those of PyTorch's own index."""
    found = [each for name in family.gpu_names for each in releases(name)]
    found += _from_pytorch_index() if family.name == "torch" else ()
    return [each for each in found if each.platform == platform]


@cache
def _from_pytorch_index() -> tuple[Release, ...]:
    """Facts as the release notes give them: one library, with cubins alone."""
    notes, found = table("pytorch_index"), []
    for build, platform in product(notes["build"], PLATFORMS):
        for release, cudnn in build["cudnn"].items():
            own = (each for each in build.get(platform, ()) if release in each["releases"])
            images = " ".join(f"sm_{arch}" for arch in next(own, build)["cubins"])
            part = Part("torch_cuda", (Group(images),))
            toolkit = Toolkit(
                parse_version(build["cuda"]),
                parse_version(cudnn),
                bundled=("cublas", "cudnn"),
                machine="x86_64",
                windows=platform == "windows",
            )
            facts = Facts("torch", release, platform, (), toolkit, (part,), measured=False)
            pythons = list(SpecifierSet(notes["python"][release]).filter(KNOWN_PYTHONS))
            told = pythons, "", "", "", facts.to_json(), build["label"]
            found.append(Release("torch", release, platform, *told))
    return tuple(found)


def admits(specifier: SpecifierSet, minor: Sequence[int], label: str = "") -> bool:
    """Whether a specifier leaves room for a patch release of this minor version."""
    local = f"+{label}" if label else ""
    versions = (f"{show_version(tuple(minor))}.{patch}{local}" for patch in _PATCH_RELEASES)
    return any(specifier.contains(version) for version in versions)
