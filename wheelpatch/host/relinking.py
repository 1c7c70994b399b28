"""Makes a CUDA 13 wheel load CUDA 12's libraries, and applies a signature file's steerings.

docs/internals/pytorch.md explains both. The cards given are those that the stock wheel lacks.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.data import Version, load, show_version
from wheelpatch.cuda.limits import limits_for
from wheelpatch.cuda.replacements import (
    Replacement,
    checked_functions,
    original_requirements,
    replaced_requirements,
    replacements,
)
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.errors import FormatError, about
from wheelpatch.findings import Advice
from wheelpatch.formats.blob import Blob, BytesBlob, FileBlob
from wheelpatch.formats.linkage import Linkage, linkage_of
from wheelpatch.host.steering import MismatchError, changed
from wheelpatch.patching.manifest import MANIFEST
from wheelpatch.patching.plan import EditKind, PlannedEdit
from wheelpatch.signatures import Framework
from wheelpatch.signatures.model import Relink, Scope, Steering, TextChange, member_matches
from wheelpatch.signatures.schema import added_code

RELINKING = "relinking"
_NAMED = 4
# For an extension of PyTorch that no signature file knows.
_EXTENSION = Relink(Scope((), SpecifierSet(), ()), ("*",), "", "")
# In a steering's text, this stands for the patched build's list of architectures.
_ARCHITECTURES = "{architectures}"

_Edits = Iterator[tuple[str, PlannedEdit]]


def obstacles(
    framework: Framework | None, toolkit: Toolkit, blobs: Mapping[str, Blob]
) -> dict[str, str]:
    """For each entry that is meant for this build and does not match it, the reason."""
    attempts: dict[str, Callable[[], _Edits]] = {
        steering.name: partial(_steered, steering, blobs)
        for steering in _for_build(framework, toolkit)
    }
    if relink := relink_for(framework, toolkit):
        attempts[RELINKING] = partial(_relinked, relink, toolkit, blobs)
    found = {}
    for name, attempt in attempts.items():
        try:
            list(attempt())
        except MismatchError as error:
            found[name] = error.message
    return found


def requirements(
    framework: Framework | None, toolkit: Toolkit, cards: Sequence[int], requires: Sequence[str]
) -> list[str]:
    """The Requires-Dist lines of the patched wheel, from those of the stock one."""
    rows = relinked_libraries(framework, toolkit, cards)
    return replaced_requirements(requires, rows) if rows else list(requires)


def edits(
    framework: Framework | None,
    toolkit: Toolkit,
    cards: Sequence[int],
    blobs: Mapping[str, Blob],
    obstacles: Collection[str],
    architectures: str = "",
) -> dict[str, list[PlannedEdit]]:
    """The edits of each member. Raises `CannotServeError` for an obstacle with no way round."""
    steerings = steerings_for(framework, toolkit, cards, obstacles)
    found = [edit for each in steerings for edit in _steered(each, blobs, architectures)]
    if relink := relink_for(framework, toolkit, cards):
        found += _relinked(relink, toolkit, blobs)
    planned: dict[str, list[PlannedEdit]] = {}
    for member, edit in found:
        planned.setdefault(member, []).append(edit)
    return planned


def relinked_libraries(
    framework: Framework | None, toolkit: Toolkit, cards: Sequence[int]
) -> list[Replacement]:
    """The replacements that a patch for these cards brings in."""
    relink = relink_for(framework, toolkit, cards)
    return _replacements_for(relink, toolkit) if relink else []


def linkages(blobs: Mapping[str, Blob]) -> Iterator[tuple[str, Linkage]]:
    for name, blob in blobs.items():
        with about(name):
            linkage = linkage_of(blob)
        if linkage:
            yield name, linkage


def relink_for(
    framework: Framework | None, toolkit: Toolkit, cards: Sequence[int] | None = None
) -> Relink | None:
    """The entry for this toolkit, unless cards are given and none of them is helped by it."""
    table = replacements()
    if not toolkit.cuda or toolkit.cuda[0] != table.built_for:
        return None
    if cards is not None and all(limits_for(sm).last_cuda != table.becomes for sm in cards):
        return None
    if framework:
        return next(iter(framework.relinks), None)
    return _EXTENSION if toolkit.extends_pytorch else None


def _replacements_for(relink: Relink, toolkit: Toolkit) -> list[Replacement]:
    stems = {*toolkit.linked, *toolkit.opened, *toolkit.compilers, *relink.adds}
    return replacements().with_needs(stems)


def steerings_for(
    framework: Framework | None,
    toolkit: Toolkit,
    cards: Sequence[int],
    obstacles: Collection[str],
) -> list[Steering]:
    """Those that a patch for these cards has to make. `obstacles` names those that do not match."""
    meant = {
        each.name: each
        for each in _for_build(framework, toolkit)
        if any(each.cards.contains(dotted(sm)) for sm in cards)
    }
    spare = {each.instead_of for each in meant.values()}
    spare |= {name for name, each in meant.items() if each.optional}
    broken = {each.made_with or name for name, each in meant.items() if name in obstacles}
    made = meant.keys() - (broken & spare)
    return [
        each
        for name, each in meant.items()
        if (each.made_with or name) in made and each.instead_of not in made
    ]


def _for_build(framework: Framework | None, toolkit: Toolkit) -> list[Steering]:
    """Of several entries with one name, the first that is for this build counts."""

    def within(versions: SpecifierSet, version: Version | None) -> bool:
        return not versions or (version is not None and versions.contains(show_version(version)))

    chosen: dict[str, Steering] = {}
    for each in framework.steerings if framework else ():
        fits = not toolkit.oldest or each.built_from.contains(dotted(toolkit.oldest))
        if fits and within(each.cuda, toolkit.cuda) and within(each.cudnn, toolkit.cudnn):
            chosen.setdefault(each.name, each)
    return [each for each in chosen.values() if not each.made_with or each.made_with in chosen]


def _steered(steering: Steering, blobs: Mapping[str, Blob], architectures: str = "") -> _Edits:
    change = steering.change
    if isinstance(change, TextChange):
        change = replace(change, new=change.new.replace(_ARCHITECTURES, architectures))
    label = EditKind.STEERING, f"steer away from {steering.name}"
    return changed(blobs, steering.member, change, steering.count, label)


def _relinked(relink: Relink, toolkit: Toolkit, blobs: Mapping[str, Blob]) -> _Edits:
    table = replacements()
    rows = [row for row in _replacements_for(relink, toolkit) if row.linked]
    release = show_version(table.becomes)
    if bundled := [row.linked for row in rows if row.stem in toolkit.bundled]:
        raise MismatchError(f"it holds its own copy of {bundled[0]}")
    for name, linkage in linkages(blobs):
        with about(name):
            used = [row for row in table.libraries if row.linked in linkage.needed]
            if used and not member_matches(relink.members, name):
                raise MismatchError(f"it links {used[0].linked}, and its signature does not say so")
            imported = linkage.functions(defined=False) if used else set()
            wanted = {function for function in imported if any(r.owns(function) for r in rows)}
            if unknown := sorted(wanted - checked_functions()):
                more = f" and {len(unknown) - _NAMED} more" if unknown[_NAMED:] else ""
                names = ", ".join(unknown[:_NAMED]) + more
                raise MismatchError(f"it calls {names}, which CUDA {release} lacks or changed")
            for row in (row for row in used if row.linked != row.becomes):
                for edit in linkage.renaming(row.linked, row.becomes):
                    old, new = BytesBlob(edit.old), BytesBlob(edit.new)
                    yield name, PlannedEdit(EditKind.LINKING, edit.offset, old, new, edit.reason)
    if relink is _EXTENSION:
        _require_loaded_by_pytorch(rows, toolkit)
    if not rows or relink is _EXTENSION:
        return
    if not relink.loader:
        raise MismatchError(f"it uses {rows[-1].linked}, and its signature names no loader")
    paths = '",\n        "'.join(row.path for row in rows)
    code = _added("preload.py", RELEASE=release, PATHS=paths, ORIGINALS=table.folder)
    own = (name.rpartition("/")[2] for name in blobs if member_matches(relink.members, name))
    code += "\n\n" + _added(
        "neighbours.py",
        OWN=" ".join(sorted(name for name in own if re.fullmatch(r"[\w.+-]+", name, re.ASCII))),
        REPLACED=" ".join(row.linked for row in table.libraries if row.linked != row.becomes),
        MANIFEST=MANIFEST,
        NVIDIA="|".join(load("libraries")["library"]),
    )
    preload = TextChange(relink.before, code + "\n\n", True)
    label = EditKind.LINKING, f"load CUDA {release}'s libraries first"
    yield from changed(blobs, relink.loader, preload, 1, label)


def _added(file: str, **words: str) -> str:
    """The code of a file beside this one, with each %WORD% filled in."""
    code = added_code(Path(__file__).with_name(file).read_text(encoding="utf-8"))
    return re.sub(r"%([A-Z]+)%", lambda found: words[found[1]], code)


def _require_loaded_by_pytorch(rows: Sequence[Replacement], toolkit: Toolkit) -> None:
    for row in rows:
        if row.stem in toolkit.opened and row.linked != row.becomes:
            raise MismatchError(f"it opens {row.linked} by name while it runs")
        if row.stem in replacements().unused_by_pytorch:
            raise MismatchError(f"it uses {row.linked}, which PyTorch does not load for it")


def _copies(path: str, folders: Sequence[Path]) -> Iterator[Path]:
    return (folder / path for folder in folders if (folder / path).is_file())


def _is_installed(text: str, folders: Sequence[Path]) -> bool:
    wanted = Requirement(text)
    found = next(iter(distributions(name=wanted.name, path=list(map(str, folders)))), None)
    try:
        return found is not None and wanted.specifier.contains(found.version or "0")
    except ValueError:
        return False


def has_release(row: Replacement, folders: Sequence[Path]) -> bool:
    """Whether the replacement's package is installed, with no rival whose files mix with its."""
    rivalled = row.overwrites and _is_installed(row.package, folders)
    return _is_installed(row.requirement, folders) and not rivalled


def removal(rows: Iterable[Replacement]) -> Iterator[Advice]:
    """The step that must come before either package of one of these rows is installed, if any."""
    if rivals := [name for row in rows for name in row.rivals]:
        text = f"{' and '.join(rivals)} install the same files, so remove whichever is there:"
        yield Advice(text, code="remove-rivals", arguments=("pip", "uninstall", "-y", *rivals))


def _serves(row: Replacement, folders: Sequence[Path], imported: set[str]) -> bool:
    """Whether the copy that will be loaded is of the right release, and has all that is called."""
    path = next(_copies(row.path, folders), None)
    if path is None or not has_release(row, folders):
        return False
    try:
        with path.open("rb") as file:
            linkage = linkage_of(FileBlob(file))
            return linkage is not None and set(filter(row.owns, imported)) <= linkage.functions(
                True
            )
    except (OSError, FormatError):
        return False


def missing_replacements(
    rows: Sequence[Replacement], blobs: Mapping[str, Blob], folders: Sequence[Path]
) -> list[Replacement]:
    """Those of the rows that an environment lacks. `folders` are the environment's, in order."""
    linked = linkages(blobs) if rows else ()
    imported = {name for _, each in linked for name in each.functions(defined=False)}
    return [row for row in rows if not _serves(row, folders, imported)]


def missing_originals(
    originals: Mapping[str, Blob], requires: Sequence[str], folders: Sequence[Path]
) -> list[tuple[Replacement, list[str]]]:
    """The libraries that a relinked installation would lack once reverted, and their requirements.

    pip gives a patched wheel only the replacements. `originals` are its changed members and
    `requires` its requirements, both as they were before the patch.
    """
    table = replacements()

    def is_there(row: Replacement) -> bool:
        if row.overwrites:
            return [_is_installed(name, folders) for name in row.rivals] == [True, False]
        return any(_copies(f"{table.folder}/{row.linked}", folders))

    needed = {name for _, linkage in linkages(originals) for name in linkage.needed}
    return [
        (row, wanted)
        for row in table.libraries
        if row.linked in needed
        and (wanted := list(original_requirements(requires, row)))
        and not is_there(row)
    ]
