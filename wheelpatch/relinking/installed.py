"""Whether an installation has the libraries that it will load once it is patched, or reverted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from wheelpatch.cuda.data import show_version
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.errors import FormatError
from wheelpatch.findings import Advice, Finding, Verdict
from wheelpatch.formats.blob import Blob, FileBlob
from wheelpatch.relinking.adapting import linkages, relinked_libraries
from wheelpatch.relinking.linkage import linkage_of
from wheelpatch.relinking.replacements import Replacement, original_requirements, replacements
from wheelpatch.signatures import Framework


def missing_replacements(
    framework: Framework | None,
    toolkit: Toolkit,
    cards: Sequence[int],
    blobs: Mapping[str, Blob],
    folders: Sequence[Path],
) -> Finding | None:
    """Why a patch in place must wait, if it must. `folders` are the environment's, in order."""
    rows = relinked_libraries(framework, toolkit, cards)
    if not rows:
        return None
    imported = {name for _, each in linkages(blobs) for name in each.functions(defined=False)}
    lacking = [row for row in rows if not _serves(row, folders, imported)]
    if not lacking:
        return None
    release = show_version(replacements().becomes)
    # pip takes a package for whole when its version is right, whatever became of its files.
    damaged = all(_has_release(row, folders) for row in lacking)
    step = Advice(
        f"Install CUDA {release}'s libraries beside the present ones, then patch again:",
        code="nvidia-libraries",
        requirements=_unique(row.requirement for row in lacking),
        arguments=("--force-reinstall",) if damaged else (),
    )
    return _finding("patched", [row.becomes for row in lacking], f"CUDA {release}", step)


def missing_originals(
    originals: Mapping[str, Blob], requires: Sequence[str], folders: Sequence[Path]
) -> Finding | None:
    """Why a relinked installation cannot be reverted yet, if it cannot.

    pip gives a patched wheel only the replacements. `originals` are its changed members and
    `requires` its requirements, both as they were before the patch.
    """
    table = replacements()
    needed = {name for _, linkage in linkages(originals) for name in linkage.needed}
    lacking = {
        row.linked: wanted
        for row in table.libraries
        if row.linked in needed
        and (wanted := list(original_requirements(requires, row)))
        and not any(_copies(f"{table.folder}/{row.linked}", folders))
    }
    if not lacking:
        return None
    step = Advice(
        f"Install CUDA {table.built_for}'s libraries, then revert again:",
        code="original-libraries",
        requirements=_unique(line for lines in lacking.values() for line in lines),
    )
    return _finding("reverted", list(lacking), f"CUDA {table.built_for}", step)


def _finding(state: str, files: list[str], release: str, step: Advice) -> Finding:
    reason = (
        f"Once {state}, the package could not be imported: it would load {', '.join(files)} from "
        f"{release}, which this environment lacks."
    )
    return Finding(Verdict.PATCHABLE, reason, (step,), "libraries-missing", {"files": files})


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _copies(path: str, folders: Sequence[Path]) -> Iterator[Path]:
    return (folder / path for folder in folders if (folder / path).is_file())


def _has_release(row: Replacement, folders: Sequence[Path]) -> bool:
    from importlib.metadata import distributions

    from packaging.requirements import Requirement

    wanted = Requirement(row.requirement)
    found = next(iter(distributions(name=wanted.name, path=list(map(str, folders)))), None)
    try:
        return found is not None and wanted.specifier.contains(found.version or "0")
    except ValueError:
        return False


def _serves(row: Replacement, folders: Sequence[Path], imported: set[str]) -> bool:
    """Whether the copy that will be loaded is of the right release, and has all that is called."""
    path = next(_copies(row.path, folders), None)
    if path is None or not _has_release(row, folders):
        return False
    try:
        with path.open("rb") as file:
            linkage = linkage_of(FileBlob(file))
            return linkage is not None and set(filter(row.owns, imported)) <= linkage.functions(
                True
            )
    except (OSError, FormatError):
        return False
