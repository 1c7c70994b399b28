"""Records a plan in a uv or a Poetry project, so that its next sync gives the same environment."""

import difflib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError
from uv import find_uv_bin

from wheelpatch.catalogue.families import family_of, rivals_of
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.errors import InputError, UnfinishedError
from wheelpatch.findings import Advice
from wheelpatch.installing.contents import parsed
from wheelpatch.installing.install_plan import InstallPlan, bare
from wheelpatch.installing.programs import Finished, last_words, redacted, run
from wheelpatch.installing.pyproject import WHEELS, ForPoetry, ForUv, Pyproject, Recorded
from wheelpatch.installing.requests import Request
from wheelpatch.installing.resolving import UNTOUCHED, Installer, Locked
from wheelpatch.installing.staging import Stage
from wheelpatch.installing.supplying import LOADER, SECOND_CUDNN, loader_is_idle
from wheelpatch.machine.python import default_environment_folder, prefix_of
from wheelpatch.packages.wheel import Wheel
from wheelpatch.patching import disk
from wheelpatch.patching.patch import find_patch
from wheelpatch.verdict.judgement import Route

_FILE, _UV_LOCK, _POETRY_LOCK, _PIN = "pyproject.toml", "uv.lock", "poetry.lock", ".python-version"
_ALONE = "To change only the environment, until its next sync, add --no-project."
_PUBLIC = re.compile(r"https?://[^@?]+")


def project_root(python: Path | None) -> Path | None:
    """The project that an interpreter belongs to, or without one the project that we are in."""
    prefix = python and prefix_of(python).resolve()
    for root in [*([prefix.parent] if prefix else ()), Path.cwd(), *Path.cwd().parents]:
        locks = [name for name in (_UV_LOCK, _POETRY_LOCK) if (root / name).is_file()]
        if locks and (root / _FILE).is_file():
            # Poetry names an environment after the project and a hash, and keeps it elsewhere.
            named = prefix and re.fullmatch(r"(.+)-[\w-]{8}-py3\.\d+", prefix.name)
            words = canonicalize_name((root / _FILE).read_text("utf-8", "replace"))
            is_poetrys = named and _POETRY_LOCK in locks and canonicalize_name(named[1]) in words
            if not prefix or prefix == _environment_folder(root).resolve() or is_poetrys:
                return root
    return None


def project_environment(*, make: bool) -> Path | None:
    """The environment of the project that we are in, unless the usual rule finds that one.

    As for uv, an active conda environment does not count. uv's is made if there is none yet.
    """
    root = project_root(None)
    if not root or os.environ.get("VIRTUAL_ENV"):
        return None
    folder, poetry = _environment_folder(root), shutil.which("poetry")
    if is_uvs(root) and make and not folder.exists():
        if not (done := run([_uv(), "venv", "--directory", root], os.environ)).ok:
            said = redacted(last_words(done.errors))
            raise InputError(f"{root} has no environment. uv says: {said}", "Run uv sync first.")
    elif not is_uvs(root) and poetry and not folder.exists():
        told = run([poetry, "env", "info", "--path", "--directory", root], os.environ)
        folder = Path(told.output.strip()) if told.ok else folder
    return folder if folder.exists() and folder != default_environment_folder() else None


def _environment_folder(root: Path) -> Path:
    return root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")


def is_uvs(root: Path) -> bool:
    return (root / _UV_LOCK).is_file()


@dataclass
class Project:
    root: Path
    installer: Installer
    asked: list[Requirement] = field(default_factory=list)
    """What the user has asked for in this run, and the project is to depend on."""

    @property
    def by_uv(self) -> bool:
        return is_uvs(self.root)

    def bind(self, request: Request) -> None:
        """Make the request keep to what the project requires. What the user pins now goes first."""
        own = {each.name: each for each in self._read().dependencies if not each.url}
        for each in (*request.requirements, *self.asked):
            if not (each.specifier or each.url) and each.name in own:
                each.specifier = own[each.name].specifier
        named = {each.name for each in request.requirements}
        named |= {name for each in map(family_of, named) if each for name in each.names}
        path = self.installer.scratch / "project.txt"
        path.write_text("".join(f"{bare(own[n])}\n" for n in own.keys() - named), encoding="utf-8")
        request.add(f"--constraint {path}")

    def take(self, request: Request, pips_settings: Callable[[], tuple[bool, bool]]) -> None:
        """Note what is asked for. The project's own installer must be able to find it again."""
        if lines := [*request.arguments, *request.options, *request.unnamed]:
            what = self.installer.secrets.redacted(lines[0])
            raise InputError(
                f"{self.root} is a project with a lock file, which cannot record `{what}`.",
                f"Say that in {_FILE} itself, and leave it out here. {_ALONE}",
            )
        sources = self._read().get("tool", "poetry", "source")
        is_private = any(each.get("url") and each.get("priority") != "explicit" for each in sources)
        if is_private and not self.by_uv and not pips_settings()[0]:
            raise InputError(
                f"{_FILE} names indexes for Poetry, but pip, which makes the plan, has none set.",
                "Set PIP_INDEX_URL, and PIP_EXTRA_INDEX_URL if there are several, to the same.",
            )
        for each in request.requirements:
            if not (family_of(each.name) or each.url or self.installer.contents.meets(each)):
                _require_no_source(each.name, self._read())  # Before an index is asked for it.
        asked = {each.name: Requirement(each.name) for each in request.requirements}
        for each in request.requirements:
            asked[each.name].specifier &= each.specifier
            asked[each.name].extras |= each.extras
        self.asked = list(asked.values())
        if not (request.requirements or self.installer.contents):
            document = self._read()
            plain = (e for e in document.dependencies if not document.has_own_source(e.name))
            request.requirements = parsed(str(each).partition(";")[0] for each in plain)

    def changes(self, plan: InstallPlan) -> tuple[str, ...]:
        """The lines that the project's files lose and gain. A new wheel's name is not known yet."""
        lines = []
        for name, text in self._files(plan, {}).items():
            old = _text(self.root / name).splitlines()
            diff = list(difflib.unified_diff(old, text.splitlines(), n=0, lineterm=""))[2:]
            changed = [line for line in diff if line[0] != "@" and line[1:].strip()]
            lines += [f"{name}:", *changed] * bool(changed)
        return tuple(lines)

    def is_settled(self, plan: InstallPlan) -> bool:
        check = ["lock", "--check"] if self.by_uv else ["check", "--lock"]
        return not self.changes(plan) and (not self._program or self._run(*check).ok)

    @contextmanager
    def recording(self, plan: InstallPlan, stage: Stage) -> Iterator[None]:
        """Write the wheels, pyproject.toml and the lock. If the block fails, take them back."""
        new = [plan.lock[name] for name, each in self._kept(plan, {}).items() if "*" in each.path]
        wheels = {each.name: stage.as_wheel(each, plan) for each in new}
        paths = {name: f"{WHEELS}/{wheel.name}" for name, wheel in wheels.items()}
        files, former = self._files(plan, paths), self._read().kept()
        lock = _UV_LOCK if self.by_uv else _POETRY_LOCK
        with _restoring([self.root / name for name in (*files, lock, *paths.values())]):
            for name, wheel in wheels.items():
                with disk.writing(self.root / paths[name]) as file, wheel.open("rb") as source:
                    shutil.copyfileobj(source, file)
            for name, text in files.items():
                with disk.writing((self.root / name).resolve()) as file:
                    file.write(text.encode())
            self._lock(plan, list(wheels))
            yield
        for each in former.values():
            if each.path.startswith(f"{WHEELS}/") and each.path not in files[_FILE]:
                disk.remove(self.root / WHEELS / Path(each.path).name)

    def sync(self) -> None:
        """Have uv bring the environment to the lock. What the lock does not know of stays."""
        with self.installer.working("Syncing the project"):
            done = self._run("sync", "--locked", "--inexact")
        if not done.ok:
            raise UnfinishedError(
                f"The project has the change, but its environment does not. {self._said(done)}",
                "Once that is mended, run uv sync.",
            )

    def steps(self) -> Iterator[Advice]:
        if not self._program:
            text = "Bring poetry.lock up to date, since Poetry was not found here:"
            yield Advice(text, code="lock-project", arguments=("poetry", "lock"))
        if (self.root / WHEELS).is_dir():
            text = f"Keep {WHEELS}/ with the project: a sync installs the wheels from there."
            yield Advice(text, code="keep-wheels")

    def _read(self) -> Pyproject:
        kind = ForUv if self.by_uv else ForPoetry
        try:
            document = kind(_text(self.root / _FILE), self.installer.machine.markers)
            _ = document.dependencies, document.kept()
        except (TOMLKitError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{self.root / _FILE} cannot be read: {error}.", "Mend it.") from error
        return document

    def _files(self, plan: InstallPlan, paths: Mapping[str, str]) -> dict[str, str]:
        document, kept = self._read(), self._kept(plan, paths)
        outgrown = (
            each
            for each in document.dependencies
            if each.name in plan.judgements and not _admits(each, plan)
        )
        required = [_as_chosen(each, plan) for each in (*outgrown, *self.asked)]
        if not document.lists_dependencies:
            kept |= {each.name: kept.get(each.name, Recorded(each)) for each in required}

        def edit(copy: Pyproject) -> None:
            for each in required if document.lists_dependencies else ():
                copy.require(each)
            copy.keep(list(kept.values()), _displaced(plan))

        if (text := document.edited(edit)) is None:
            raise InputError(
                f"{self.root / _FILE} cannot be edited safely, for the way its tables are written.",
                f"Give each a heading of its own, such as [tool.{document.TOOL}]. {_ALONE}",
            )
        files = {_FILE: text}
        # Else a new environment could get a Python that the wheels are not for.
        has_wheels = any(each.source for each in kept.values())
        if self.by_uv and has_wheels and not (self.root / _PIN).exists():
            files[_PIN] = f"{self.installer.machine.python}\n"
        return files

    def _kept(self, plan: InstallPlan, paths: Mapping[str, str]) -> dict[str, Recorded]:
        """The group: NVIDIA's libraries, the builds with GPU code, and what else it had."""
        document = self._read()
        former, gone = document.kept(), {*plan.removed, *_displaced(plan)}
        kept = {
            name: each
            for name, each in former.items()
            if name not in gone and _admits(each.requirement, plan)
        }
        extras: dict[str, set[str]] = {}
        for each in parsed(plan.asked):
            extras.setdefault(each.name, set()).update(each.extras)
            if is_nvidia_name(each.name):
                kept[each.name] = Recorded(each)
        for name, build in plan.lock.items():
            is_served = name in plan.judgements and plan.route(name) is not Route.NONE
            if build.address and name not in plan.frameworks:
                _require_no_source(name, document)
            is_made_here = name == LOADER or name.startswith(SECOND_CUDNN)
            if is_served or is_made_here or (build.direct and build.address):
                named = f"{name}[{','.join(sorted(extras.get(name, ())))}]"
                entry = self._entry(named, build, plan, former.get(name), document)
                kept[name] = (
                    entry if name not in paths else Recorded(entry.requirement, paths[name])
                )
        if loader_is_idle(kept):
            kept.pop(LOADER, None)
        return kept

    def _entry(
        self,
        named: str,
        build: Locked,
        plan: InstallPlan,
        old: Recorded | None,
        document: Pyproject,
    ) -> Recorded:
        """A pin where the indexes have the very build, and else its address or its wheel."""
        name, judgement = build.name, plan.judgements.get(build.name)
        is_ours = (
            not judgement or judgement.patched or judgement.calls_for_patch(plan.allow_partial)
        )
        if old and old.source and not plan.changes(name) and self._is_installed_from(old):
            return old
        if not is_ours and build.page and _PUBLIC.fullmatch(build.address):
            return Recorded(Requirement(named), url=build.address)
        is_elsewhere = bool(build.direct or build.page or build.version.local)
        if document.has_own_source(name):
            is_elsewhere = bool(build.address)
        if is_ours or is_elsewhere:
            return Recorded(
                Requirement(named), f"{WHEELS}/{name.replace('-', '_')}-{build.version}-*.whl"
            )
        return Recorded(Requirement(f"{named}=={build.version}"))

    def _is_installed_from(self, kept: Recorded) -> bool:
        """Whether the environment's copy is the one that the project has."""
        held = self.installer.contents[kept.name]
        file = (kept.path or kept.url).rpartition("/")[2].replace("%2B", "+").split("-")
        if kept.url or not (self.root / kept.path).is_file():
            return bool(kept.url) and file[1:2] == [str(held.version)]
        with held.package as package, Wheel(self.root / kept.path) as wheel:
            both = (find_patch(package), find_patch(wheel))
            summaries = {
                patch and (patch.manifest.summary, patch.manifest.free_of) for patch in both
            }
            return package.version == wheel.version and len(summaries) == 1

    def _lock(self, plan: InstallPlan, renewed: Sequence[str]) -> None:
        if not self._program:
            return
        # A wheel that is made again has its old name, and may have another hash.
        words = [f"--refresh-package={name}" for name in renewed] if self.by_uv else []
        with self.installer.working("Locking the project"):
            done = self._run("lock", *words)
        if not done.ok:
            raise InputError(
                f"The project cannot be locked with these releases. {self._said(done)}",
                f"{UNTOUCHED} {_ALONE}",
            )
        locked = _text(self.root / (_UV_LOCK if self.by_uv else _POETRY_LOCK))
        for each in (each for each in self._read().kept().values() if each.path not in locked):
            raise InputError(
                f"The lock does not take {each.name} from {each.path}.",
                f"{UNTOUCHED} Unset `no-sources`, or whatever else overrules that. {_ALONE}",
            )
        for name in (n for n in _displaced(plan) if not self.by_uv and f'\nname = "{n}"' in locked):
            raise InputError(
                f"The project requires {name}, which Poetry would install over the GPU build.",
                f"{UNTOUCHED} {_ALONE}",
            )

    @property
    def _program(self) -> str | None:
        return _uv() if self.by_uv else shutil.which("poetry")

    def _run(self, *words: str) -> Finished:
        python = self.installer.python
        unset = ("UV_FROZEN", "UV_LOCKED", "CONDA_PREFIX")
        variables = {name: value for name, value in os.environ.items() if name not in unset}
        variables["VIRTUAL_ENV"] = str(prefix_of(python))
        more = ["--python", python, "--no-progress"] if self.by_uv else ["--no-interaction"]
        return run([self._program or "", *words, "--directory", self.root, *more], variables)

    def _said(self, done: Finished) -> str:
        said = self.installer.secrets.redacted(last_words(done.errors or done.output))
        return f"{'uv' if self.by_uv else 'Poetry'} says: {said}"


def _require_no_source(name: str, document: Pyproject) -> None:
    if document.has_own_source(name):
        raise InputError(
            f"{_FILE} says where {name} comes from, and the plan would not keep to that.",
            "Install the project's own release first, with uv sync or poetry install.",
        )


def _uv() -> str:
    """The user's own writes the lock file that it reads."""
    return shutil.which("uv") or find_uv_bin()


def _text(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig") if path.exists() else ""


def _admits(requirement: Requirement, plan: InstallPlan) -> bool:
    build = plan.lock.get(requirement.name)
    return not build or requirement.specifier.contains(build.version, prereleases=True)


def _as_chosen(asked: Requirement, plan: InstallPlan) -> Requirement:
    """Under the name of the build that was chosen, and without a pin that was set aside."""
    family = family_of(asked.name)
    names = [asked.name, *(family.gpu_names if family else ())]
    name = next((each for each in names if each in plan.lock), asked.name)
    chosen = Requirement(f"{name}[{','.join(asked.extras)}]{asked.specifier}")
    return chosen if _admits(chosen, plan) else Requirement(f"{name}[{','.join(asked.extras)}]")


def _displaced(plan: InstallPlan) -> list[str]:
    """The CPU builds that would overwrite the files of the plan's frameworks."""
    return sorted(
        rival
        for name in plan.frameworks
        for rival in rivals_of(name)
        if rival in plan.removed or (name.startswith(rival) and rival not in plan.lock)
    )


@contextmanager
def _restoring(paths: Sequence[Path]) -> Iterator[None]:
    """If the block fails, each file is again as it was, or gone if it was not there."""
    copies = {path.resolve(): path.resolve().with_name(f".{path.name}.before") for path in paths}
    try:
        for path, copy in copies.items():
            disk.remove(copy)
            if path.exists():
                shutil.copy2(path, copy)
    except BaseException:
        for copy in copies.values():
            disk.remove(copy)
        raise
    try:
        yield
    except BaseException:
        for path, copy in copies.items():
            copy.replace(path) if copy.exists() else disk.remove(path)
            with suppress(OSError):
                if path.parent.name == WHEELS:
                    path.parent.rmdir()
        raise
    for path, copy in copies.items():
        if copy.exists():
            shutil.copymode(copy, path)
            disk.remove(copy)
