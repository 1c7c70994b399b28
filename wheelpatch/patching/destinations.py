"""Where a change to a package goes. A new wheel is here, and the rest in `tree_destinations`."""

import os
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelpatch.packages.distribution import Distribution
from wheelpatch.packages.scratch import existing_parent
from wheelpatch.patching.patch import Patch
from wheelpatch.patching.plan import Plan
from wheelpatch.patching.to_wheel import copy_wheel, wheel_name, write_wheel
from wheelpatch.progress import Progress

if TYPE_CHECKING:
    from wheelpatch.patching.to_folder import Copy


def scratch_near(folder: Path) -> Path | None:
    """A folder on this one's disk to work in, if we may: the temporary one is often in memory."""
    near = existing_parent(folder)
    return near if near.is_dir() and os.access(near, os.W_OK | os.X_OK) else None


class Destination(ABC):
    """`old` is the patch that the package has, and `new` the one that it is to have."""

    in_place = False
    copy: "Copy | None" = None
    """The copy that must be published once every package in it has been committed."""

    @property
    @abstractmethod
    def _folder(self) -> Path: ...

    @property
    def scratch(self) -> Path:
        return scratch_near(self._folder) or Path(tempfile.gettempdir())

    @abstractmethod
    def output(self, old: Patch | None, new: Plan | None) -> Path | None:
        """What a commit would make, or None in place. Raises if that can be seen to fail."""

    @abstractmethod
    def commit(self, old: Patch | None, new: Plan | None, progress: Progress | None) -> bool | None:
        """Write the change. For a wheel, return whether it is the original archive bit for bit."""

    def moved(self, path: str | os.PathLike[str]) -> str | os.PathLike[str]:
        """Where a file that lies beside the package is to be found afterwards."""
        return path

    def pass_on(self, progress: Progress | None) -> Path | None:
        """Put a wheel, a folder or a library that needs no change there as it is."""
        return None


@dataclass
class NewWheel(Destination):
    distribution: Distribution
    folder: Path

    @property
    def _folder(self) -> Path:
        return self.folder

    def output(self, old: Patch | None, new: Plan | None) -> Path:
        return self.folder / wheel_name(self.distribution, old, new)

    def commit(self, old: Patch | None, new: Plan | None, progress: Progress | None) -> bool:
        return write_wheel(self.distribution, old, new, self.output(old, new), progress)

    def pass_on(self, progress: Progress | None) -> Path | None:
        if self.distribution.installed:
            return None
        path = self.output(None, None)
        copy_wheel(self.distribution.location, path)
        return path
