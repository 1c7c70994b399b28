"""Where a change to files on a disk goes, if not into a wheel: in place, or into a copy."""

import os
from dataclasses import dataclass
from pathlib import Path

from wheelpatch.packages.tree import Tree
from wheelpatch.patching.change import Change
from wheelpatch.patching.destinations import Destination
from wheelpatch.patching.in_place import change_in_place, require_own_folders
from wheelpatch.patching.patch import Patch
from wheelpatch.patching.plan import Plan
from wheelpatch.patching.to_folder import Copy
from wheelpatch.progress import Progress


@dataclass
class InPlace(Destination):
    tree: Tree
    in_place = True

    @property
    def _folder(self) -> Path:
        return self.tree.root

    def output(self, old: Patch | None, new: Plan | None) -> None:
        require_own_folders(self.tree, new)

    def commit(self, old: Patch | None, new: Plan | None, progress: Progress | None) -> None:
        change_in_place(self.tree, Change(self.tree, old, new), progress)


@dataclass
class IntoCopy(Destination):
    """The copy is of the package alone, or of the folder `source`, which may hold others too."""

    tree: Tree
    copy: Copy
    source: Path | None = None

    @property
    def _folder(self) -> Path:
        return self.copy.path.parent

    def output(self, old: Patch | None, new: Plan | None) -> Path:
        self.copy.require_free()
        return self.copy.path

    def commit(self, old: Patch | None, new: Plan | None, progress: Progress | None) -> None:
        folder = self.copy.made(progress)
        twin = self.tree.copied_to(folder)
        if self.source:
            location = folder / self.tree.location.relative_to(self.source)
            twin = next(each for each in self.copy.packages if each.location == location)
        change_in_place(twin, Change(self.tree, old, new), progress)

    def moved(self, path: str | os.PathLike[str]) -> str | os.PathLike[str]:
        if self.source and Path(path).is_relative_to(self.source):
            return self.copy.path / Path(path).relative_to(self.source)
        return path

    def pass_on(self, progress: Progress | None) -> Path:
        self.copy.made(progress)
        return self.copy.path
