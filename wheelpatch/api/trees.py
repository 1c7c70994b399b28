"""Finds the targets that are files on a disk, and gets each ready to be worked on."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheelpatch.api.targets import Group, Opened, StrPath, as_path
from wheelpatch.errors import InputError, WheelpatchError
from wheelpatch.packages.discovery import Scope, at_path, environment_of, in_environment
from wheelpatch.packages.environment import Environment, find_environment
from wheelpatch.packages.sharing import Kept, keepers
from wheelpatch.packages.tree import Tree
from wheelpatch.packages.vendor import is_vendor
from wheelpatch.patching import disk
from wheelpatch.patching.destinations import Destination, NewWheel
from wheelpatch.patching.journal import is_interrupted
from wheelpatch.patching.patch import find_patch
from wheelpatch.patching.recovery import clear_abandoned, clear_overwritten, recover
from wheelpatch.patching.to_folder import Copy
from wheelpatch.patching.tree_destinations import InPlace, IntoCopy


@dataclass
class Trees:
    """Its fields are those of the run's `Finder`."""

    python: StrPath | None
    output: Path | None
    changing: bool
    tidy: bool
    locks: disk.Locks = field(default_factory=disk.Locks)

    @cached_property
    def environment(self) -> Environment:
        return find_environment(as_path(self.python))

    def by_name(self, name: str | None) -> Group:
        environment, group = self.environment, Group(name)
        for kept in self._kept(group, in_environment(environment, name)):
            tree = kept.package
            destination = self._destination(tree)
            opened = Opened(tree, destination, tree.name, self.python, environment, kept)
            if name is not None:
                opened.warnings += (
                    f"{other} lists the same files as {tree}, which stands for both."
                    for other in kept.replaced
                )
            group.members.append(opened)
        if name is None:
            group.nothing = InputError(
                f"No distribution with GPU code is installed for {environment.python}.",
                "Activate the framework's environment, name it with --python, or give a .whl file.",
            )
        return group

    def by_path(self, word: str, path: Path) -> Group:
        group, scope = Group(word), at_path(path, alone=self.output is not None)
        is_whole = path.is_dir() and not set(scope.outer) & set(scope.wanted)
        source = path.resolve()
        copy = Copy.of_folder(source, self.output) if self.output and is_whole else None
        for kept in self._kept(group, scope):
            tree = kept.package
            destination = IntoCopy(tree, copy, source) if copy else self._destination(tree)
            environment = environment_of(tree)
            python = environment.python if environment else self.python
            group.members.append(Opened(tree, destination, word, python, environment, kept))
        for owner in scope.outer[:1]:
            group.notes.append(
                f"{word} belongs to {owner}, so that whole package is the target."
                if owner in scope.wanted
                else f"{word} is taken by itself, but belongs to {owner}, which may refuse the "
                "card elsewhere. Name that package to patch all of it."
            )
        if path.is_dir() and any(map(is_vendor, scope.wanted)):
            group.nothing = InputError(
                f"{path} holds no GPU code but NVIDIA's own libraries, which are never patched.",
                "wheelpatch doctor tells whether those serve the card.",
            )
        return group

    def _kept(self, group: Group, scope: Scope) -> list[Kept]:
        """What is wanted, once it is settled whose files are whose."""
        # A package that is busy or read-only is reported when its own turn comes, if it has one.
        for home in scope.abandoned if self.tidy else ():
            with suppress(WheelpatchError, OSError):
                group.notes += clear_abandoned(home, self.locks)
        for tree in scope.neighbours:
            with suppress(WheelpatchError, OSError):
                if is_interrupted(tree.home):
                    with self.locks.holding(tree.home):
                        group.notes += recover(tree)
        is_named = group.word is not None and len(scope.wanted) == 1
        wanted = [t for t in scope.wanted if is_named or not is_vendor(t) or t.home.is_used]
        return keepers(wanted, [t for t in scope.neighbours if t in wanted or not is_vendor(t)])

    def _destination(self, tree: Tree) -> Destination:
        if self.output is None:
            return InPlace(tree)
        if distribution := tree.as_wheel():
            return NewWheel(distribution, self.output)
        return IntoCopy(tree, Copy.of_package(tree, self.output))

    def enter(self, opened: Opened, kept: Kept, patched_only: bool, auditing: bool) -> bool:
        """Lock and mend a package as this run requires, and tell whether it is to be worked on."""
        tree = kept.package
        if patched_only and not tree.home.is_used:
            return False
        writes = self.changing and self.tidy and opened.destination.in_place
        if writes or is_interrupted(tree.home):
            opened.held.enter_context(self.locks.holding(tree.home))
            tree.forget()  # Another run may have changed it before the lock was ours.
            opened.warnings += recover(tree)
        if writes and (cleared := clear_overwritten(tree)):
            opened.warnings += cleared
            return patched_only or not kept.superseded
        if kept.superseded and not auditing:
            patch = find_patch(tree)
            return patch is not None and not patch.overwritten
        return True
