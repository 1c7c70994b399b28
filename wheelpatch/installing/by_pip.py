"""pip as the installer. The release that wheelpatch depends on plans and downloads."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelpatch.errors import InputError
from wheelpatch.installing.resolving import UNTOUCHED, Installer, Lock, Locked, foreign_source
from wheelpatch.kernels.cache import user_cache
from wheelpatch.machine.python import prefix_of, python_command

_RUNS_OUR_PIP = Version("3.10")
_FIRST_PIP = Version("20.3")  # The first that knows the platform tags of today's wheels.
_RAW_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_INDEXES = {"index-url", "extra-index-url", "find-links", "no-index"}
_CHOOSING = {"constraint", "require-hashes", "only-binary", "no-binary", "pre", "uploaded-prior-to"}
_NETWORK = {"proxy", "cert", "client-cert", "trusted-host"}


@dataclass
class Pip(Installer):
    """It reads the same files and variables as the environment's own pip, of whatever release."""

    _worker: "subprocess.Popen[str] | None" = None
    name = "pip"

    def settings(self) -> tuple[bool, bool]:
        """Whether its settings name an index, and whether they bear on what it takes at all."""
        return bool(self._settings & _INDEXES), bool(self._settings & (_INDEXES | _CHOOSING))

    @property
    def has_network_settings(self) -> bool:
        return bool(self._settings & _NETWORK)

    @property
    def has_no_index(self) -> bool:
        return super().has_no_index or "no-index" in self._settings

    @cached_property
    def _settings(self) -> set[str]:
        """The names of those that are set."""
        return set(self._ask("settings", [])["settings"])

    def close(self) -> None:
        if self._worker:
            with self._worker:
                self._worker.kill()

    def install_lines(self, builds: Sequence[Locked]) -> None:
        listed = self._listed(self._lines(builds))
        words = ["install", "--no-deps", "--force-reinstall", "--no-user", *listed]
        command = [*(self._command(isolated=False) or ()), *words]
        self._install(command, {**os.environ, **self.secrets.variables, "PIP_PYTHON": ""})

    def _command(self, *, isolated: bool) -> list[str] | None:
        if "pip" in self.contents and self.contents["pip"].version >= _FIRST_PIP:
            return [*python_command(self.python), "-m", "pip"]
        if self._runs_there and not isolated:
            return [*python_command(self.python), str(_our_pip() / "__pip-runner__.py")]
        return None

    @property
    def _runs_there(self) -> bool:
        return Version(self.machine.local.python) >= _RUNS_OUR_PIP

    def requirements_of(self, builds: Sequence[Locked], lock: Lock) -> Mapping[str, Sequence[str]]:
        return {each.name: each.requires for each in builds}

    def _resolve(self, lines: Sequence[str]) -> Lock:
        told = self._ask("resolve", [*self._dry_run, *self._listed(lines)])
        kept = (name for name in told.get("names", ()) if name in self.contents)
        lock = {name: Locked(name, self.contents[name].version) for name in kept}
        return lock | {each.name: each for each in map(_locked, told.get("rows", ()))}

    def _look_up(self, line: str, page: str) -> Locked:
        words = [*self._dry_run, "--no-deps", "--ignore-installed"]
        if page:  # There is a way on without the page, so pip does not ask for it again.
            words += ["--no-index", "--retries=0"]
        listed = self._listed([line, *[f"--find-links {page}"] * bool(page)])
        [row] = self._ask("look-up", [*words, *listed], strict=bool(page))["rows"]
        return _locked(row)

    def _fetch(self, builds: Sequence[Locked]) -> Mapping[str, Path]:
        files = {}
        for each in builds:
            address = each.address + f"#{each.digest}" * bool(each.digest)
            line = f"{each.name} @ {address}{self.request.tails.get(each.name, '')}"
            if each.is_source:
                folder = self.scratch / "built" / f"{each.name}-{each.version}"
                self._report(f"Building {each.name}")
                self._ask("fetch", ["wheel", "--no-deps", "-w", str(folder), *self._listed([line])])
                [files[each.name]] = folder.glob("*.whl")
                self._require_fit(each, files[each.name])
            else:
                self._report(f"Downloading {each.name} {each.version}", 0, each.size or 1)
                words = ["download", "--no-deps", "-d", str(self.scratch / "wheels")]
                self._ask("fetch", [*words, *self._target, *self._listed([line])])
                files[each.name] = self.scratch / "wheels" / each.file_name
        return files

    def _require_fit(self, source: Locked, wheel: Path) -> None:
        if self._target and not wheel.name.endswith("-any.whl"):
            raise InputError(
                f"{source.name} {source.version} has no wheel, and must be compiled.",
                f"{UNTOUCHED} Ask for a release that has a wheel, or install it in an environment "
                "with that Python and a pip from 20.3 on.",
            )

    @property
    def _dry_run(self) -> list[str]:
        return ["install", "--dry-run", "--break-system-packages", *self._target]

    @property
    def _target(self) -> list[str]:
        """The options that describe a machine on which pip is not running."""
        machine = self.machine
        if machine == machine.local and self._runs_there:
            return []
        tags = machine.platform_tags if machine.platform != machine.local.platform else ()
        return [f"--python-version={machine.version}", *(f"--platform={tag}" for tag in tags)]

    def _ask(self, task: str, words: Sequence[str], *, strict: bool = False) -> dict[str, Any]:
        """Run one command of pip's. With `strict`, a page that is not there is an error too."""
        worker, site = self._worker or self._start(), self.machine.site
        job = {
            "task": task,
            "words": words,
            "strict": strict,
            "variables": self.secrets.variables,
            "folders": list(map(str, site.import_path)) if site and self.contents else [],
            "markers": self.machine.markers if self._target else {},
            "foreign": self.machine.platform != self.machine.local.platform,
            "wheels_only": self.wheels_only,
            "wheels": str(self.scratch / "wheels"),
            "cache": str(user_cache("metadata").folder),
        }
        assert worker.stdin and worker.stdout
        print(json.dumps(job), file=worker.stdin, flush=True)
        told: dict[str, Any] = {}
        output, before, stage = [], self.step, ""
        while "status" not in told and (line := worker.stdout.readline()):
            if line.startswith('{"wheelpatch"'):
                told |= json.loads(line)["wheelpatch"]
                if file := told.pop("downloading", None):
                    self.downloaded.append(file)
                    name, version, *_ = file.split("-")
                    self._report(stage := f"Downloading {canonicalize_name(name)} {version}")
            elif stage and (found := _RAW_PROGRESS.match(line)):
                done, total = int(found[1]), int(found[2])
                self._report(stage, *((done, total) if total else ()))
                if total and done == total:
                    self.step, stage = before if task != "fetch" else self.step, ""
            else:
                output.append(line)
        if told.get("failure") == "foreign":
            raise foreign_source(told["source"], self.machine)
        if told.get("status", 1):
            what = "The download failed." if task == "fetch" else "No plan could be made."
            raise self._error(told.get("failure") or what, "".join(output))
        return told

    def _start(self) -> "subprocess.Popen[str]":
        (self.scratch / "wheels").mkdir(exist_ok=True)
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        python = self.python if self._runs_there else Path(sys.executable)
        script = Path(__file__).with_name("pip_worker.py")
        self._worker = subprocess.Popen(
            [*python_command(python), script, _our_pip().parent, prefix_of(self.python)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **temporary, "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
        )
        return self._worker


def _our_pip() -> Path:
    return Path(str(distribution("pip").locate_file("pip")))


def _locked(row: dict[str, Any]) -> Locked:
    name, version, size = canonicalize_name(row.pop("name")), row.pop("version"), row.pop("size")
    row["requires"] = tuple(row["requires"])
    return Locked(name, Version(version), size=None if size is None else int(size), **row)
