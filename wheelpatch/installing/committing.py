"""Changes an environment wholly or not at all, although an installer cannot.

Every file that the installer may remove or overwrite is first linked into a folder in
site-packages, beside a note of what is to come. A run that fails puts the files back, patches
included. After a kill, the next run does. Neither needs an index or a login.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelpatch.errors import CannotServeError, InputError, UnfinishedError, WheelpatchError
from wheelpatch.findings import Advice, Finding, Verdict
from wheelpatch.formats.records import from_json, to_json
from wheelpatch.installing.contents import Contents, is_whole
from wheelpatch.installing.programs import Step
from wheelpatch.machine.environment import Environment, find_environment
from wheelpatch.machine.python import Site
from wheelpatch.packages.installed import Installed
from wheelpatch.packages.scratch import existing_parent
from wheelpatch.patching import disk

_FOLDER, _NOTE = ".wheelpatch-unfinished", "note.json"
_WATCHED = 300
_TOOL_MARKS = ("pipx_metadata.json", "uv-receipt.toml")
MAKE_ONE = "Make an environment with `python -m venv DIR`, and name it with --python DIR."


@dataclass(frozen=True)
class Replacing:
    """One distribution that a run changes. Its files are given by their paths from the site."""

    name: str
    before: str | None
    after: str | None
    saved: tuple[str, ...]
    coming: tuple[str, ...]


@dataclass(frozen=True)
class Unfinished:
    """The note. `stashes` lists pip's leftovers that were there before the run."""

    command: str
    changes: tuple[Replacing, ...]
    stashes: tuple[str, ...]

    def __str__(self) -> str:
        names = ", ".join(each.name for each in self.changes)
        return f"`{self.command}` was interrupted while it changed {names}"


def require_changeable(site: Site) -> None:
    is_cached = re.fullmatch(r"(archive|builds)-v\d+", site.prefix.resolve().parent.name)  # By uv.
    if is_cached or any((site.prefix / mark).exists() for mark in _TOOL_MARKS):
        raise InputError(
            f"{site.prefix} is the private environment of a tool.",
            f"Activate the environment that is to get the framework. {MAKE_ONE}",
        )
    if site.managed:
        raise InputError(f"The system manages the packages of {site.python}.", MAKE_ONE)
    if not os.access(existing_parent(site.packages), os.W_OK):
        raise InputError(f"You may not write to {site.packages}.", MAKE_ONE)


@dataclass
class Committer:
    site: Site

    def __post_init__(self) -> None:
        self._root = self.site.packages.resolve()
        self._folder = self._root / _FOLDER

    def unfinished(self) -> Unfinished | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            try:
                return from_json(Unfinished, json.loads((self._folder / _NOTE).read_bytes()))
            except ValueError:
                raise InputError(
                    f"The note of an interrupted install, in {self._folder}, is damaged.",
                    "Remove that folder, and reinstall what does not work.",
                ) from None
        return None

    def settle(self, note: Unfinished) -> str:
        """Take a killed run back, unless its installer came to the end. Say which it was."""
        now = {name: each.version for name, each in self._installed().items() if is_whole(each)}
        if all(_same(now.get(each.name), each.after) for each in note.changes):
            self._finish(note)
            return f"{note}, after its installer had finished. Run it again to be sure."
        # A release that the user has installed since is theirs.
        theirs = [
            each.name
            for each in note.changes
            if each.name in now
            and not any(_same(now[each.name], known) for known in (each.before, each.after))
        ]
        self._take_back(note, theirs)
        return f"{note}. That has now been taken back. Run it again if you still want it."

    @contextmanager
    def changing(
        self,
        command: str,
        contents: Contents,
        versions: Mapping[str, Version | None],
        coming: Mapping[str, Collection[str]],
    ) -> Iterator[None]:
        """Let the block give distributions these `versions`, with the files that are `coming`."""
        changes = []
        for name, version in sorted(versions.items()):
            held, new = contents.get(name), tuple(coming.get(name, ()))
            paths = dict.fromkeys([*(self._files(held.package) if held else ()), *new])
            saved = tuple(path for path in paths if _is_file(self._root / path))
            # Windows lets a loaded library be moved aside, but not removed or put back.
            for path in (each for each in saved if each.lower().endswith((".dll", ".pyd"))):
                disk.require_replaceable(self._root / path)
            before = held.package.version if held else None
            changes.append(Replacing(name, before, str(version) if version else None, saved, new))
        note = Unfinished(command, tuple(changes), tuple(self._stashes()))
        shutil.rmtree(self._folder, ignore_errors=True)
        try:
            self._folder.mkdir(parents=True)
            for path, copy in self._copies(note):
                _link(path, copy)
            with disk.writing(self._folder / _NOTE) as file:
                file.write(json.dumps(to_json(note)).encode())
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        try:
            yield
            self._require_imported(note, contents)
        except BaseException as error:
            self._take_back(note, ())
            if isinstance(error, CannotServeError) or not isinstance(
                error, WheelpatchError | OSError
            ):
                raise
            cause = disk.explain(error) if isinstance(error, OSError) else error
            hint = f"All of it was taken back, so the environment is as it was. {cause.hint}"
            raise UnfinishedError(f"The installation stopped. {cause.message}", hint) from error
        self._finish(note)

    def _require_imported(self, note: Unfinished, contents: Contents) -> None:
        now = self._installed()
        for each in (each for each in note.changes if each.after):
            found, held = now.get(each.name), contents.get(each.name)
            if found and held and found.root == held.package.root != self._root:
                raise InputError(
                    f"The {each.name} in {found.root} would hide the new one.",
                    "Remove that copy, or take its folder off PYTHONPATH.",
                )
            # A source may tell its version only as it is built.
            if not found or (each.coming and not _same(found.version, each.after)):
                raise InputError(
                    f"The installer did not put {each.name} {each.after} into {self._root}.",
                    "Unset its `target`, `prefix` or `root`, or an override of that release.",
                )

    def _take_back(self, note: Unfinished, spared: Collection[str]) -> None:
        changes = [each for each in note.changes if each.name not in spared]
        names, now = {each.name for each in changes}, self._installed()
        others = {path for name in now.keys() - names for path in self._files(now[name])}
        new = {path for each in changes for path in each.coming}
        for name in names & now.keys():
            new.update(self._files(now[name]) if now[name].root == self._root else ())
        for folder in self._root.glob("*.dist-info"):
            if canonicalize_name(folder.name.partition("-")[0]) in names:
                shutil.rmtree(folder)
        saved = {path for each in changes for path in each.saved}
        self._remove(self._root / path for path in new - others | saved)
        self._restore(note, saved)
        self._drop(note)

    def _finish(self, note: Unfinished) -> None:
        """An installer removes a file with one distribution, although another has it too."""
        saved = {path for each in note.changes for path in each.saved}
        listed = {path for each in self._installed().values() for path in self._files(each)}
        self._restore(note, saved & listed)
        self._drop(note)

    def _restore(self, note: Unfinished, wanted: Collection[str]) -> None:
        paths = {self._root / path for path in wanted}
        for path, copy in self._copies(note):
            if path in paths and not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                _link(copy, path)

    def _remove(self, paths: Iterable[Path]) -> None:
        folders = set()
        for path in paths:
            compiled = (
                path.parent.glob(f"__pycache__/{path.stem}.*") if path.suffix == ".py" else ()
            )
            for each in filter(_is_file, [path, *compiled]):
                disk.remove(each)
                folders |= {folder for folder in each.parents if self._root in folder.parents}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                folder.rmdir()

    def _drop(self, note: Unfinished) -> None:
        for name in set(self._stashes()).difference(note.stashes):
            shutil.rmtree(self._root / name, ignore_errors=True)
        (self._folder / _NOTE).unlink()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _copies(self, note: Unfinished) -> Iterator[tuple[Path, Path]]:
        paths = dict.fromkeys(path for each in note.changes for path in each.saved)
        return ((self._root / path, self._folder / str(at)) for at, path in enumerate(paths))

    def _stashes(self) -> Iterator[str]:
        """pip renames a folder that it is about to remove, with `~` for its first letter."""
        found = (*self._root.glob("~*"), *self._root.glob("nvidia/~*"))
        return (path.relative_to(self._root).as_posix() for path in found)

    def _installed(self) -> dict[str, Installed]:
        return {each.name: each for each in find_environment(self.site.python).distributions()}

    def _files(self, package: Installed) -> list[str]:
        paths = [str(package.location), *map(str, package.location.rglob("*"))]
        with suppress(WheelpatchError, OSError):
            paths += package.places.values()
            paths += (os.path.normpath(package.root / row) for row in package.record.fields)
        root = f"{self._root}{os.sep}"
        return [
            (path[len(root) :] if path.startswith(root) else _from(root, path)) for path in paths
        ]


def interruptions(environment: Environment) -> tuple[Finding, ...]:
    """What `doctor` and `verify` have to say of a run that was killed, or is still at work."""
    site = environment.interpreter.site if environment.interpreter else None
    try:
        if not (note := site and Committer(site).unfinished()):
            return ()
        reason = f"{note}, so they may be half installed."
        step = "Unless it is still at work, run it again. It first takes back what was left."
    except InputError as error:
        reason, step = error.message, error.hint
    advice = (Advice(step, code="finish-install"),)
    return (Finding(Verdict.UNRELIABLE, reason, advice, "install-interrupted"),)


def arrival(site: Path, sizes: Mapping[str, Mapping[str, int]]) -> Callable[[], Step]:
    """Tells how much of some distributions an installer has written, by their largest files."""
    files = [(size, name, site / path) for name in sizes for path, size in sizes[name].items()]
    files = [each for each in files if not each[2].relative_to(site).parts[0].endswith(".data")]
    watched = [(*each, _written(each[2])) for each in sorted(files, reverse=True)[:_WATCHED]]
    total = sum(size for size, *_ in watched) or 1

    def step() -> Step:
        waiting = [each for each in watched if _written(each[2]) in (None, each[3])]
        # It is at a package that it has begun, or else the largest will take the most time.
        begun = {each[1] for each in watched if each not in waiting}
        names = sorted((each[1] for each in waiting), key=lambda name: name not in begun)
        done = total - sum(size for size, *_ in waiting)
        return f"Installing {names[0]}" if names else "Finishing the installation", done, total

    return step


def _written(path: Path) -> tuple[int, float] | None:
    with suppress(OSError):
        return (status := path.stat()).st_ino, status.st_mtime
    return None


def _same(one: str | None, other: str | None) -> bool:
    with suppress(ValueError):
        return Version(one or "") == Version(other or "")
    return one == other


def _from(root: str, path: str) -> str:
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        return os.path.relpath(path, root)
    return path


def _is_file(path: Path) -> bool:
    return os.path.isfile(path) or os.path.islink(path)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):  # Another disk, or one without hard links.
        shutil.copy2(source, target, follow_symlinks=False)
