"""What wheelpatch asks of an installer, whichever it is: to resolve, to fetch and to install."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelpatch.catalogue.families import never_compiled, table
from wheelpatch.errors import CheckFailedError, InputError, WheelpatchError
from wheelpatch.formats.blob import FileBlob, chunks
from wheelpatch.installing.contents import Contents, parsed
from wheelpatch.installing.own_wheels import write_wheel
from wheelpatch.installing.programs import Secrets, Step, last_words, our_uv, run, ticking
from wheelpatch.installing.requests import Request
from wheelpatch.machine.python import Interpreter
from wheelpatch.packages.scratch import require_space
from wheelpatch.progress import Progress

UNTOUCHED = "Nothing was changed."


class UnsatisfiableError(InputError):
    """The indexes answered, and no set of releases satisfies the requirements."""

    demands: Sequence[tuple[str, str]] = ()
    """Packages, each with a requirement of its that the installer has named as a cause."""


class UnreachableError(InputError):
    """An index did not answer, or it `answered` with a refusal."""

    answered = False


@dataclass(frozen=True)
class Locked:
    """One distribution of a resolution. `address` is empty for one that is installed already."""

    name: str
    version: Version
    address: str = ""
    digest: str = ""
    """Such as `sha256=...`, if the index gives one."""
    size: int | None = None
    yanked: bool = False
    direct: bool = False
    """Whether it was asked for by its address, which the installer is to record."""
    editable: bool = False
    pure: bool = False
    """Whether it is a source that is known to hold nothing to compile."""
    page: str = ""
    """The page of links that has it, where the user's indexes do not."""
    requires: tuple[str, ...] = field(default=(), compare=False)
    """Its Requires-Dist lines, if the installer has told them."""

    @property
    def file_name(self) -> str:
        return unquote(urlsplit(self.address).path).rpartition("/")[2]

    @property
    def is_source(self) -> bool:
        return bool(self.address) and not self.file_name.endswith(".whl")


Lock = dict[str, Locked]
Pin = tuple[Locked, Sequence[str] | None]
"""A build that is chosen, with its Requires-Dist lines as they will be, if they are known."""


@dataclass(frozen=True)
class Question:
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    pins: Mapping[str, Pin] = field(default_factory=dict)

    def asking(self, *requirements: str) -> "Question":
        return replace(self, requirements=(*self.requirements, *requirements))

    def within(self, *constraints: str) -> "Question":
        return replace(self, constraints=(*self.constraints, *constraints))

    def pinning(self, build: Locked, requires: Sequence[str] | None) -> "Question":
        return replace(self, pins={**self.pins, build.name: (build, requires)})


@dataclass
class Installer(ABC):
    """pip or uv, at work with its own settings and with the user's `request`.

    `machine` is what the wheels are for, and `python` the interpreter whose settings count.
    `contents` is what is installed there, and is empty where a folder is to be written.
    """

    machine: Interpreter
    python: Path
    contents: Contents
    request: Request
    scratch: Path
    progress: Progress | None = None
    secrets: Secrets = field(default_factory=Secrets)
    downloaded: list[str] = field(default_factory=list)
    """The files that have been downloaded so far."""
    step: Step = ("", 0, 1)
    _found: dict[tuple[str, str], Locked] = field(default_factory=dict)
    _fetched: dict[Locked, Path] = field(default_factory=dict)

    name = ""

    @abstractmethod
    def _resolve(self, lines: Sequence[str]) -> Lock:
        """All that the lines come to, with what is installed and stays."""

    @abstractmethod
    def _look_up(self, line: str, page: str) -> Locked: ...

    @abstractmethod
    def _fetch(self, builds: Sequence[Locked]) -> Mapping[str, Path]: ...

    @abstractmethod
    def _command(self, *, isolated: bool) -> list[str] | None:
        """The words before `install`, if the installer can change the environment."""

    @abstractmethod
    def install_lines(self, builds: Sequence[Locked]) -> None:
        """Have the installer get these itself, from where they are, and install them."""

    @abstractmethod
    def requirements_of(self, builds: Sequence[Locked], lock: Lock) -> Mapping[str, Sequence[str]]:
        """What some builds of the last resolution require, as far as that needs no download."""

    @property
    def has_no_index(self) -> bool:
        return "--no-index" in (*self.request.arguments, *self.request.options)

    @property
    def wheels_only(self) -> list[str]:
        """A search for an older release must not build the sources of the catalogue's packages.

        One of those may be asked for by its address, or be among the lines without a name.
        """
        direct = {each.name for each in self.request.requirements if each.url}
        others = () if self.request.unnamed else table("frameworks")["package"]
        return [*never_compiled(), *(row["name"] for row in others if row["name"] not in direct)]

    def for_machine(self, machine: Interpreter) -> "Installer":
        """The same installer, for an empty environment of another Python."""
        told = self.request, self.scratch, self.progress, self.secrets
        return type(self)(machine, self.python, Contents((), machine), *told)

    def close(self) -> None:  # noqa: B027
        """End whatever process it has kept."""

    @property
    def can_install(self) -> bool:
        return self.machine.site is not None and self._command(isolated=False) is not None

    def resolve(self, question: Question) -> Lock:
        """A pinned build is shown as an empty wheel, by its path and to this dry run alone."""
        lines, extras = list(self.request.unnamed), {name: set[str]() for name in question.pins}
        constraints, typed = list(question.constraints), set(map(str, self.request.requirements))
        for text in question.requirements:
            each = Requirement(text)
            name: str = canonicalize_name(each.name)
            if name in extras:
                extras[name] |= each.extras
            elif "--hash" in self.request.tails.get(name, "") and text not in typed:
                constraints.append(f"{name}{each.specifier}")  # Only a pin may have a hash.
            else:
                lines.append(text + self.request.tails.get(name, ""))
        for name, (build, requires) in question.pins.items():
            named = f"{name}[{','.join(sorted(extras[name]))}]".removesuffix("[]")
            if requires is None:
                lines += self._lines([build], named)
            else:
                lines.append(f"{named} @ {self._stand_in(build, requires)}")
        # With hashes all is pinned, so a constraint has nothing to choose, and uv would refuse it.
        self._write("constraints.txt", [] if self.request.has_hashes else constraints)
        with self.working("Resolving the requirements"):
            lock = self._resolve([*lines, "--constraint constraints.txt"])
        for each in parsed(constraints) if self.request.has_hashes else ():
            if each.name in lock and not each.specifier.contains(lock[each.name].version, True):
                message = f"The plan needs {each}, and {lock[each.name].version} is pinned."
                raise UnsatisfiableError(message, "Change that pin and its hashes.")
        return lock | {name: build for name, (build, _) in question.pins.items()}

    def newest(self, requirement: str, page: str = "") -> Locked:
        """The release that satisfies one requirement, on a page of links or else on the indexes."""
        if (requirement, page) not in self._found:
            with self.working(f"Looking up {Requirement(requirement).name}"):
                self._found[requirement, page] = replace(
                    self._look_up(requirement, page), page=page
                )
        return self._found[requirement, page]

    def fetch(self, builds: Sequence[Locked]) -> dict[str, Path]:
        """For each name a wheel, or the metadata of a copy that is unpacked. None comes twice."""
        for each in builds:
            if self._is_ours(each):
                self._fetched[each] = Path(url2pathname(urlsplit(each.address).path))
        if missing := [each for each in builds if each not in self._fetched]:
            sizes = sum(each.size or 0 for each in missing)
            require_space(self.scratch, 2 * sizes, f"{UNTOUCHED} Free some space.")
            with self.working("Downloading"):
                files = self._fetch(missing)
            self._fetched |= {each: files[each.name] for each in missing}
        return {each.name: self._fetched[each] for each in builds}

    def change(self, wheels: Mapping[str, Path], removed: Collection[str]) -> None:
        """Remove distributions, and install wheels that are ready. No setting is to redirect it."""
        # uv's cache is this run's own, so no symbolic link may lead there.
        kept = "(?!PIP_|UV_)|UV_LINK_MODE=(?!symlink)|UV_COMPILE_BYTECODE="
        variables = dict(pair for pair in os.environ.items() if re.match(kept, "=".join(pair)))
        variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        variables |= {"UV_NO_CONFIG": "1", "UV_CACHE_DIR": str(self.scratch / "unpacked")}
        variables |= {"UV_PYTHON": str(self.python)}
        command = self._command(isolated=True) or [*our_uv(), "pip"]
        if removed:
            self._install([*command, "uninstall", "-y", *removed], variables)
        if wheels:
            (ready := self.scratch / "ready").mkdir(exist_ok=True)
            # By name and not by path, which `pip freeze` would repeat for ever.
            pins = [f"{name}=={wheel.name.split('-')[1]}" for name, wheel in wheels.items()]
            for wheel in wheels.values():
                wheel.replace(ready / wheel.name)
            options = ["--no-index", "--no-deps", "--force-reinstall", "-f", ready.as_uri()]
            self._install([*command, "install", *options, *sorted(pins)], variables)

    def working(self, stage: str) -> AbstractContextManager[None]:
        self.step = (stage, 0, 1)
        return ticking(self.progress, lambda: self.step)

    def _report(self, stage: str, done: int = 0, total: int = 1) -> None:
        self.step = (stage, done, total)
        if self.progress:
            self.progress(*self.step)

    def _is_ours(self, build: Locked) -> bool:
        return build.address.startswith(self.scratch.as_uri())

    def _install(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        if not (done := run(command, {**variables, **temporary})).ok:
            said = self.secrets.redacted(last_words(done.errors or done.output))
            raise InputError(f"The installer failed: {said}" if said else "The installer failed.")

    def _lines(self, builds: Iterable[Locked], named: str = "") -> list[str]:
        """Lines that ask for exactly these builds, with the user's hashes."""
        lines = []
        for each in builds:
            name, tail = named or each.name, self.request.tails.get(each.name, "")
            if each.editable:
                is_folder = each.address.startswith("file:")
                egg = "" if is_folder else f"{'&' if '#' in each.address else '#'}egg={each.name}"
                lines.append(f"--editable {each.address}{egg}")
            else:
                place = f" @ {each.address}" if each.direct else f"=={each.version}"
                lines.append(f"{name}{place}{tail}")
            lines += [f"--find-links {each.page}"] * bool(each.page)
        return lines

    def _listed(self, lines: Iterable[str], options: Iterable[str] | None = None) -> list[str]:
        """The arguments that hand over some lines, with the user's options."""
        options = self.request.options if options is None else options
        path = self._write("requirements.txt", [*options, *lines])
        return [*self.request.arguments, "-r", str(path)]

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        text = "".join(f"{self.secrets.hidden(line)}\n" for line in lines)
        (self.scratch / name).write_text(f"# coding: utf-8\n{text}", encoding="utf-8")
        return self.scratch / name

    def _stand_in(self, build: Locked, requires: Sequence[str]) -> str:
        key = hashlib.sha256("\n".join(requires).encode()).hexdigest()[:16]
        (folder := self.scratch / "stand-ins" / key).mkdir(parents=True, exist_ok=True)
        path = write_wheel(folder, build.name, build.version, {}, requires)
        # The user's own hash is checked when the real file is fetched.
        hashed = "--hash" in self.request.tails.get(build.name, "")
        return path.as_uri() + f" --hash=sha256:{hash_of(path)}" * hashed

    def _error(self, kind: str, output: str) -> WheelpatchError:
        """`kind` is `unsatisfiable`, `refused`, `unreachable`, `hash`, or else what has failed."""
        said = self.secrets.redacted(last_words(output))
        said = re.sub(rf"( @| \(from)? {re.escape(self.scratch.as_uri())}[^\s,]*", "", said)
        says = f"{self.name} says: {said}"
        if re.search(r"No space left|Disk quota exceeded|not enough space on", output):
            return InputError(f"The disk is full. {says}", f"{UNTOUCHED} Free some space.")
        if kind == "unsatisfiable":
            hint = "Check the names and versions, and that they have wheels for this Python."
            return UnsatisfiableError(f"The requirements cannot be met. {says}", hint)
        if kind == "hash":
            hint = f"{UNTOUCHED} The file is damaged or was replaced, or the hash is wrong."
            return CheckFailedError(f"A file does not have the hash that it should. {says}", hint)
        if kind not in ("refused", "unreachable"):
            return InputError(f"{kind} {says}", f"{UNTOUCHED} Mend that, and run this again.")
        error = UnreachableError(
            f"The releases could not be looked up. {says}",
            f"No other index is used in its place. Check the network, and {self.name}'s settings "
            "for indexes, logins, proxy and certificates.",
        )
        error.answered = kind == "refused"
        return error


def hash_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in chunks(FileBlob(file)):
            digest.update(chunk)
    return digest.hexdigest()


def foreign_source(name: str, machine: Interpreter) -> InputError:
    return InputError(
        f"{name} has no wheel for {machine.platform}, so it would be compiled, and for the CPU "
        "unless its build is told otherwise. That cannot be done for another platform.",
        "Build its wheel on such a machine, and name that wheel in its place.",
    )
