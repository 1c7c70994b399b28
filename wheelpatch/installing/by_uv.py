"""uv as the installer. It has no command to download, so it unpacks into a folder of ours."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from wheelpatch.cuda.data import tomllib
from wheelpatch.errors import InputError, WheelpatchError
from wheelpatch.installing.programs import Finished, last_words, our_uv, run
from wheelpatch.installing.resolving import Installer, Lock, Locked, Question, UnsatisfiableError
from wheelpatch.machine.environment import distributions_in, site_folders

_YANKED = re.compile(r"`([\w.-]+)==[^`]+` is yanked")
_DIRECT = re.compile(r"(?m)^ \+ ([\w.-]+)(?: @ |==\S+ \(from )(\S+?)\)?$")
_VIA = re.compile(r"(?m)^(\S+==\S+) +# via (.+)$")
_DEPENDS = re.compile(r"([\w.-]+)(?:[<>=]\S+)? depends? on ([\w.-]+[<>=]\S*\d)[ ,.]")
_STREAMED = re.compile(r"Range requests not supported for `?([^`;\s]+)")
_REFUSED = re.compile(r"HTTP status|403 Forbidden|401 Unauthorized")
_UNREAD = re.compile(r"warning: (Failed to parse|Ignoring unknown setting)")
_ON_THE_COMMAND_LINE = ("--pre", "--trusted-host")  # uv passes over these in a file.
_HOW_IT_INSTALLS = re.compile(
    r"(?m)^ *(tv_n?sec|link_mode|compile_bytecode|python|system|break_system_packages):.*"
)
_ELSEWHERE = re.compile(r"(?m)^ *(target|prefix): Some")
_LARGE = 20_000_000
_PLATFORMS = {
    "linux": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "windows": "x86_64-pc-windows-msvc",
}


@dataclass
class Uv(Installer):
    """It runs in the current folder, and so finds the project's settings as well as the user's."""

    project: Path | None = None
    """The project whose settings count, if the current folder may lie outside it."""
    name = "uv"

    def settings(self) -> tuple[bool, bool]:
        """Whether its settings name an index, and whether they bear on what it takes at all."""
        plain = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        default = _settings_in(run([*self._show, "--no-config"], plain))
        indexes = re.search(r"indexes: \[\],\s*flat_index: \[\],\s*no_index: false", self._settings)
        return not indexes, self._settings != default

    @property
    def has_no_index(self) -> bool:
        return super().has_no_index or "no_index: true" in self._settings

    def resolve(self, question: Question) -> Lock:
        """uv does not look into the user's own site or PYTHONPATH, so it is told what is there."""
        if found := _ELSEWHERE.search(self._settings):
            raise InputError(
                f"uv is set to install into a `{found[1]}`, and not into an environment.",
                "Take that out of its settings. To get a folder of wheels, add -o DIR.",
            )
        site, contents = self.machine.site, self.contents
        asked = (each for each in map(Requirement, question.requirements) if contents.meets(each))
        kept = [name for name, (build, _) in question.pins.items() if not build.address]
        for name in contents.reached_from([*kept, *(each.name for each in asked)]):
            build, requires = question.pins.get(name, (Locked(name, contents[name].version), None))
            if site and not contents[name].package.root.is_relative_to(site.prefix.resolve()):
                own = None if build.address else contents[name].requires
                question = question.pinning(build, own if requires is None else requires)
        return super().resolve(question)

    def install_lines(self, builds: Sequence[Locked]) -> None:
        words = ["install", "--no-deps", *self._arguments(self._lines(builds))]
        words += (f"--reinstall-package={e.name}" for e in builds if e.name in self.contents)
        self._install([*our_uv(), "pip", *words], self._variables)

    def requirements_of(self, builds: Sequence[Locked], lock: Lock) -> Mapping[str, Sequence[str]]:
        """uv tells only who requires what, so each requirement is the release that was taken."""
        pins = [f"{e.name}=={e.version}" for e in lock.values() if e.name.startswith("nvidia-")]
        self._write("pins.txt", pins)
        lines = [line.partition(" --")[0] for line in self._lines(builds)]
        words = ["compile", "--offline", "--annotation-style=line", "--no-header"]
        done = self._run(words, [*lines, "--constraint pins.txt"])
        found: dict[str, list[str]] = {}
        for pin, names in _VIA.findall(done.output):
            for name in names.split(", "):
                found.setdefault(name, []).append(pin)
        return found

    def _command(self, *, isolated: bool) -> list[str] | None:
        return [*our_uv(), "pip"]

    def _resolve(self, lines: Sequence[str]) -> Lock:
        # Told to leave nothing else, uv lists all that the requirements do not come to.
        where = ["--exact"] if self.contents else self._elsewhere
        new, gone = self._without_index(lines, where) or self._dry_run(lines, where)
        if "index_strategy: FirstIndex" not in self._settings:
            # Taking the best of all indexes, it would not tell that one refuses the login.
            names = [name for name, each in new.items() if not each.direct]
            words = ["compile", "--no-deps", "--index-strategy=first-index", "-o", self._output]
            if names and _REFUSED.search((done := self._run(words, names)).errors):
                raise self._failure(done)
        site = self.machine.site
        kept = {
            name: Locked(name, held.version)
            for name, held in self.contents.items()
            if site and held.package.root.is_relative_to(site.prefix.resolve()) and name not in gone
        }
        return kept | new

    def _without_index(
        self, lines: Sequence[str], words: Sequence[str]
    ) -> tuple[Lock, set[str]] | None:
        """An environment that has it all needs no network."""
        if self.contents and not self.request.unnamed:
            with suppress(WheelpatchError):
                new, gone = self._dry_run(lines, [*words, "--no-index", "--offline"])
                return (new, gone) if all(each.direct for each in new.values()) else None
        return None

    def _look_up(self, line: str, page: str) -> Locked:
        lines = [line, *[f"--find-links {page}", "--no-index"] * bool(page)]
        [found] = self._dry_run(lines, ["--no-deps", *self._elsewhere], lookup=True)[0].values()
        return found

    def _dry_run(
        self, lines: Sequence[str], words: Sequence[str], *, lookup: bool = False
    ) -> tuple[Lock, set[str]]:
        """What it would install, and the names of what it would take away."""
        words = ["install", "--dry-run", "--output-format=json", "--break-system-packages", *words]
        done = self._run([*words, *["--no-require-hashes"] * lookup], lines, lookup=lookup)
        if not done.ok or _REFUSED.search(done.errors):
            raise self._failure(done)
        self.downloaded += _STREAMED.findall(done.errors)
        direct, yanked = dict(_DIRECT.findall(done.errors)), _YANKED.findall(done.errors)
        new, gone = Lock(), set[str]()
        for row in json.loads(done.output)["changes"]:
            if (name := row["name"]) and row["action"] == "uninstalled":
                gone.add(name)
            elif row["action"] in ("installed", "reinstalled"):
                address = direct.get(name, f"{name}.whl")  # `_described` looks for the real one.
                each = Locked(name, Version(row.get("version") or "0"), address)
                new[name] = replace(each, yanked=name in yanked, direct=name in direct)
        options = [line for line in lines if line.startswith(("--find", "--no-index", "--edit"))]
        return new | self._described(new, options), gone

    def _described(self, new: Lock, options: Sequence[str]) -> Lock:
        """Addresses and sizes, from uv's cache. Online, it would download what has no hash."""
        described = Lock()
        for direct in (True, False):
            group = [e for e in new.values() if e.direct == direct and not self._is_ours(e)]
            lines = [*(line.partition(" --")[0] for line in self._lines(group)), *options]
            (output := Path(self._output).with_name("pylock.toml")).unlink(missing_ok=True)
            words = ["compile", "--no-deps", "--offline", "-o", str(output)]
            if group and self._run(words, lines).ok:
                for row in tomllib.loads(output.read_text("utf-8")).get("packages", ()):
                    if (each := new.get(row["name"])) in group and each:
                        described[each.name] = _with_file(each, row, output.parent)
            output.unlink(missing_ok=True)
        return described

    def _fetch(self, builds: Sequence[Locked]) -> Mapping[str, Path]:
        """Large ones come one by one, so that the progress can name them."""
        small = [each for each in builds if each.size is not None and each.size < _LARGE]
        files: dict[str, Path] = {}
        for group in filter(None, [*([each] for each in builds if each not in small), small]):
            first, size = group[0], sum(each.size or 0 for each in group)
            what = f"{len(group)} small packages" if group[1:] else f"{first.name} {first.version}"
            self._report(f"Downloading {what}", 0, size or 1)
            prefix = self.scratch / "fetched" / f"{first.name}-{first.version}"
            words = ["install", "--no-deps", "--no-editable", f"--prefix={prefix}"]
            words += ["--no-compile", "--link-mode=hardlink"]
            if not (done := self._run(words, self._lines(group))).ok:
                raise self._failure(done, "The download failed.")
            self.downloaded += (each.file_name for each in group)
            found = (each for folder in site_folders(prefix) for each in distributions_in(folder))
            files |= {each.name: each.location for each in found}
        return files

    def _run(self, words: Sequence[str], lines: Sequence[str], *, lookup: bool = False) -> Finished:
        command = [*our_uv(), "pip", *words, *self._arguments(lines, lookup=lookup)]
        if words[0] == "compile":
            command.remove("-r")
        variables = self._variables
        variables.pop("UV_COMPILE_BYTECODE", None)  # It is for the installation itself.
        if lookup:
            variables.pop("UV_REQUIRE_HASHES", None)
            # There is a way on without a page of links, so uv does not spend ten seconds on it.
            variables |= {"UV_HTTP_RETRIES": "0"} if "--no-index" in lines else {}
        return run(command, variables)

    def _arguments(self, lines: Sequence[str], *, lookup: bool = False) -> list[str]:
        options, machine = self.request.options, self.machine
        moved = [line for line in options if line.split()[0] in _ON_THE_COMMAND_LINE]
        dropped = [*moved, *["--require-hashes"] * lookup]
        words = self._listed(lines, [line for line in options if line not in dropped])
        words += (word for line in moved for word in line.split())
        if "no_binary: None" in self._settings and "--no-binary" not in " ".join(words + options):
            words += (f"--only-binary={name}" for name in self.wheels_only)
        if machine != machine.local:
            words.append(f"--python-version={machine.version}")
        if machine.platform != machine.local.platform:
            words.append(f"--python-platform={_PLATFORMS[machine.platform]}")
        return [*words, "--python", str(self.python)]

    @property
    def _variables(self) -> dict[str, str]:
        variables = {**os.environ, **self.secrets.variables, "RUST_LOG": "uv_client=warn"}
        variables |= {"UV_PROJECT": str(self.project)} if self.project else {}
        variables.pop("UV_TORCH_BACKEND", None)  # The plan chooses PyTorch's build.
        if variables.pop("UV_NO_CACHE", "").lower() not in ("", "0", "false", "no", "off"):
            variables["UV_CACHE_DIR"] = str(self.scratch / "uv")  # One that lasts for this run.
        return variables

    @property
    def _elsewhere(self) -> list[str]:
        return [f"--prefix={self.scratch / 'empty'}"]

    @property
    def _output(self) -> str:
        return str(self.scratch / "compiled.txt")

    @property
    def _show(self) -> list[str]:
        return [*our_uv(), "pip", "install", "anything", "--show-settings"]

    @cached_property
    def _settings(self) -> str:
        done = run(self._show, self._variables)
        if not done.ok or _UNREAD.search(done.errors):
            said = self.secrets.redacted(last_words(done.errors.replace("warning: ", "")))
            raise InputError(
                f"uv cannot use its settings: {said}",
                "Mend them. If they need a later uv, upgrade the one in wheelpatch's environment.",
            )
        return _settings_in(done)

    def _failure(self, done: Finished, what: str = "No plan could be made.") -> WheelpatchError:
        kinds = {
            "hash": "Hash mismatch",
            "refused": _REFUSED.pattern,
            what: "Failed to (download|build)",
            "unreachable": "Failed to (fetch|read)",
            "unsatisfiable": "No solution found|In `--require-hashes` mode",
        }
        kind = next((kind for kind, sign in kinds.items() if re.search(sign, done.errors)), what)
        error = self._error(kind, done.errors)
        if isinstance(error, UnsatisfiableError):
            error.demands = _DEPENDS.findall(" ".join(done.errors.split()))
        return error


def _settings_in(shown: Finished) -> str:
    return _HOW_IT_INSTALLS.sub("", shown.output.partition("PipInstallSettings")[2])


def _with_file(build: Locked, row: Mapping[str, Any], folder: Path) -> Locked:
    if build.direct:
        editable = bool(row.get("directory", {}).get("editable"))
        size = row.get("archive", {}).get("size", 0 if build.address.startswith("file:") else None)
        return replace(build, editable=editable, size=size)
    file = row["wheels"][0] if "wheels" in row else row["sdist"]
    path = (folder / file["path"]).resolve() if "path" in file else None
    address = path.as_uri() if path else file["url"]
    digest = next((f"{kind}={value}" for kind, value in file.get("hashes", {}).items()), "")
    size = path.stat().st_size if path else file.get("size")
    return replace(build, address=address, digest=digest, size=size)
