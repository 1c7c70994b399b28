"""From what the user typed to packages, each with its destination, and to cards."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheelpatch.cuda.cards import parse_cards
from wheelpatch.errors import InputError, WheelpatchError, about
from wheelpatch.formats.binary import binary_format
from wheelpatch.packages.package import LIBRARY, Package
from wheelpatch.packages.wheel import Wheel
from wheelpatch.patching import disk
from wheelpatch.patching.destinations import Destination, NewWheel, scratch_near

if TYPE_CHECKING:
    from wheelpatch.api.trees import Trees
    from wheelpatch.packages.environment import Environment
    from wheelpatch.packages.sharing import Kept

StrPath = str | os.PathLike[str]
Targets = StrPath | Sequence[StrPath] | None
Cards = str | Sequence[str]
Header = tuple[str, str, Path, tuple[str, ...]]
"""The fields of `reports.Target`."""

DEFAULT_OUTPUT = Path("wheelhouse")


def as_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(os.path.expanduser(path))


def as_paths(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(os.path.expanduser(path)) for path in listed]


def named_cards(cc: Cards) -> list[int]:
    texts = [cc] if isinstance(cc, str) else cc
    return sorted({sm for text in texts for sm in parse_cards(str(text))})


def machine_cards() -> list[int]:
    from wheelpatch.cuda.driver import local_cards

    return sorted({card.sm for card in local_cards() if card.sm})


def is_file_name(target: StrPath) -> bool:
    """Whether a target is a path for certain. A bare name may be a package's or a folder's."""
    text = os.fspath(target)
    looks_like = text.lower().endswith(".whl") or os.sep in text or "/" in text
    is_special = text in (os.curdir, os.pardir) or text.startswith("~")
    return looks_like or is_special or os.path.isfile(text)


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise disk.explain(error) from error


@dataclass(eq=False)
class Opened:
    """One package to work on."""

    package: Package
    destination: Destination
    argument: str
    """What to type as the target of a further command."""
    python: StrPath | None
    """What to type as its `--python`."""
    environment: "Environment | None" = None
    kept: "Kept | None" = None
    """For files on a disk, how the package stands to others that list them."""
    warnings: list[str] = field(default_factory=list)
    held: ExitStack = field(default_factory=ExitStack)
    """Its files and its lock, and whatever else is to be closed with them."""

    def header(self) -> Header:
        package = self.package
        return package.name, package.version, package.location, tuple(self.warnings)


@dataclass
class Group:
    """The packages that one target leads to. `word` is None for a whole environment."""

    word: str | None
    members: list[Opened] = field(default_factory=list)
    error: WheelpatchError | None = None
    nothing: InputError | None = None
    """What to say if none has GPU code, where the first one's cause would not do."""
    notes: list[str] = field(default_factory=list)


@dataclass
class Finder:
    """`output` is the user's -o, and `changing` is true for `apply` and `revert`."""

    python: StrPath | None
    output: Path | None
    changing: bool
    tidy: bool
    """Whether files of ours that have outlived their package may be removed."""

    @cached_property
    def trees(self) -> "Trees":
        """Imported on demand: a run on wheel files needs nothing that deals with installations."""
        from wheelpatch.api.trees import Trees

        return Trees(self.python, self.output, self.changing, self.tidy)

    def groups(self, targets: Targets) -> Iterator[Group]:
        listed = [targets] if isinstance(targets, str | os.PathLike) else targets or ()
        words = [word for target in listed for word in _wheels_in(os.fspath(target))]
        if not words:
            with file_errors():
                yield self.trees.by_name(None)
        for word in dict.fromkeys(words):
            try:
                with file_errors():
                    group = self._group(word)
            except WheelpatchError as error:
                group = Group(word, error=error)
            yield group

    def _group(self, word: str) -> Group:
        path = Path(os.path.expanduser(word))
        if not is_file_name(word):
            # A folder named like an installed package, such as a checkout of it, is not meant.
            with suppress(*([InputError] if word and path.is_dir() else [])):
                return self.trees.by_name(word)
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Check the name of the file.")
        if path.is_dir() or _is_library(path):
            return self.trees.by_path(word, path)
        folder = self.output or DEFAULT_OUTPUT
        with about(path.name):
            wheel = Wheel(path, scratch_near(folder) if self.changing else None)
        return Group(word, [Opened(wheel, NewWheel(wheel, folder), word, self.python)])


def _is_library(path: Path) -> bool:
    if not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder.", "Check its name.")
    with path.open("rb") as file:
        return bool(binary_format(file.read(4)))


def _wheels_in(word: str) -> list[str]:
    """A folder of wheels, such as `pip download` fills, stands for them. Else the word itself."""
    folder = Path(os.path.expanduser(word))
    with suppress(OSError):
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".whl"))
        from wheelpatch.packages.folder import files_below

        if word and names and not any(map(LIBRARY.search, files_below(folder))):
            return [os.path.join(word, name) for name in names]
    return [word]
