"""Where the machine's loader finds libraries and compilers, worked out without loading any."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelpatch.errors import FormatError
from wheelpatch.formats.binary import Binary, open_binary
from wheelpatch.formats.blob import FileBlob
from wheelpatch.machine.children import run_program
from wheelpatch.machine.environment import Environment

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_WHEEL_FOLDERS = ("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/x86_64")
# `wheelpatch install` adds this module, which loads the libraries in NVIDIA's wheels.
_IMPORT_HOOK = "wheelpatch_cuda_loader.py"
_OWN_FOLDER = "cudnn-for-"  # It looks there first, for the framework whose name follows.
HOOKED = ("ctranslate2", "onnxruntime", "tensorflow")
"""The modules that it acts for."""
_TOOLKIT_FOLDERS = (
    ("/usr/local", "cuda*/lib64"),
    ("/opt", "cuda*/lib64"),
    (os.environ.get("PROGRAMFILES", os.sep), "NVIDIA GPU Computing Toolkit/CUDA/v*/bin"),
)

_CACHE_LINE = re.compile(r"^\s*(\S+) \(.*\) => (.+)$", re.MULTILINE)
_PATIENCE = 30

_LIBRARY = "libnvidia-ptxjitcompiler.so"
_WINDOWS_LIBRARIES = (
    "nvptxJitCompiler*.dll",
    "DriverStore/FileRepository/nv*/nvptxJitCompiler*.dll",
)
_SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib")


@dataclass(frozen=True)
class Requester:
    """A file that asks the loader for a library."""

    windows: bool
    machine: str
    folder: Path
    rpath: tuple[Path, ...] = ()
    runpath: tuple[Path, ...] = ()

    @classmethod
    def of(cls, path: Path, binary: Binary) -> "Requester":
        def expand(entries: Sequence[str]) -> tuple[Path, ...]:
            origin = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
            folders = (origin.sub(lambda _: str(path.parent), entry) for entry in entries)
            return tuple(map(Path, dict.fromkeys(folders)))

        rpath, runpath = expand(binary.rpath), expand(binary.runpath)
        # A RUNPATH switches the RPATH off.
        windows = binary.format == "pe"
        return cls(windows, binary.machine, path.parent, () if runpath else rpath, runpath)


class Loader:
    """The dynamic loader, with this process's variables, in a Python environment or outside any.

    `members` are the files of the package that asks.
    """

    def __init__(self, environment: Environment | None, members: Iterable[str] = ()) -> None:
        self._environment, self._members = environment, members

    def find(self, name: str, requester: Requester, in_wheels: bool = False) -> Path | None:
        """The file that the loader would take. `in_wheels`: Python code adds NVIDIA's wheels."""
        variable = _variable("PATH" if requester.windows else "LD_LIBRARY_PATH")
        wheels = self._wheel_folders if in_wheels or self.is_hooked else []
        folders = [*self.searched_first(requester), *variable, *requester.runpath, *wheels]
        found = _first(_files(name, folders, requester.windows), requester)
        return found or (None if requester.windows else _first(self.system(name), requester))

    def searched_first(self, requester: Requester) -> list[Path]:
        """The folders that go before any that a variable names."""
        if requester.windows:
            program = [self._environment.python.parent] if self._environment else []
            system = Path(os.environ.get("SYSTEMROOT", os.sep), "System32")
            return [requester.folder, *program, system]
        # The interpreter's RPATH serves every library that has no RUNPATH. That is how conda's
        # lib folder comes to be searched, and before LD_LIBRARY_PATH.
        return [] if requester.runpath else [*requester.rpath, *self._interpreter_rpath]

    @cached_property
    def is_hooked(self) -> bool:
        """Whether our module is there to load the libraries in NVIDIA's wheels for this package."""
        sites = self._environment.folders if self._environment else ()
        is_there = any(os.path.isfile(site / _IMPORT_HOOK) for site in sites)
        return is_there and any(name.partition("/")[0] in HOOKED for name in self._members)

    def find_in_wheels(self, name: str, requester: Requester) -> Path | None:
        """The file in NVIDIA's wheels, for code that loads it by its path."""
        return _first(_files(name, self._wheel_folders, requester.windows), requester)

    def find_astray(self, name: str, requester: Requester) -> Path | None:
        """A file of this name in the usual places that the loader does not search."""
        prefix = self._environment.prefix if self._environment else requester.folder.parent
        folders = [*self._wheel_folders, prefix / "lib", prefix / "Library/bin"]
        folders += [
            found for root, glob in _TOOLKIT_FOLDERS for found in sorted(Path(root).glob(glob))
        ]
        return _first(_files(name, folders, requester.windows), requester)

    def system(self, name: str) -> list[Path]:
        """The files of this name that ldconfig knows, then those in the default folders."""
        return [*self._cache.get(name, ()), *_files(name, map(Path, _DEFAULT_FOLDERS))]

    @cached_property
    def _wheel_folders(self) -> list[Path]:
        """The folders of CUDA 13's wheels come last: some of their files have the same names."""
        sites = self._environment.folders if self._environment else ()
        found = [path for site in sites for glob in _WHEEL_FOLDERS for path in site.glob(glob)]
        tops = {name.partition("/")[0] for name in self._members} & {*HOOKED}
        globs = [f"{_OWN_FOLDER}{top}*/{glob}" for top in tops for glob in _WHEEL_FOLDERS]
        own = [path for site in sites for glob in globs for path in site.glob(glob)]
        return own + sorted(found, key=lambda path: ("cu13" in path.parts, path))

    @cached_property
    def _interpreter_rpath(self) -> tuple[Path, ...]:
        interpreter = self._environment and _read(Path(os.path.realpath(self._environment.python)))
        return interpreter.rpath if interpreter else ()

    @cached_property
    def _cache(self) -> dict[str, list[Path]]:
        return loader_cache()


def _variable(name: str) -> list[Path]:
    value = os.environ.get(name, "")
    return [Path(entry.strip('"')) for entry in value.split(os.pathsep)] if value else []


def _files(name: str, folders: Iterable[Path], any_case: bool = False) -> Iterator[Path]:
    for folder in folders:
        if os.path.isfile(folder / name):
            yield folder / name
        elif any_case and os.name != "nt":
            with suppress(OSError):
                yield from (path for path in folder.iterdir() if path.name.lower() == name.lower())


def _first(files: Iterable[Path], requester: Requester) -> Path | None:
    """The loader passes over a library for another processor, but not over a damaged one."""
    for path in files:
        found = _read(path)
        if os.path.isfile(path) and (found is None or found.machine == requester.machine):
            return Path(os.path.realpath(path.parent), path.name)
    return None


def _read(path: Path) -> Requester | None:
    with suppress(OSError, FormatError), path.open("rb") as file:
        return Requester.of(path, open_binary(FileBlob(file)))
    return None


def loader_cache() -> dict[str, list[Path]]:
    """Each library's name and its files, in the loader's order. Empty without `ldconfig`."""
    cache: dict[str, list[Path]] = {}
    if program := shutil.which("ldconfig") or shutil.which("ldconfig", path="/sbin:/usr/sbin"):
        for name, path in _CACHE_LINE.findall(run_program([program, "-p"], _PATIENCE)[1]):
            cache.setdefault(name, []).append(Path(path))
    return cache


def driver_compilers(libcuda: str) -> Iterator[Path]:
    """The driver's compiler libraries, in the dynamic loader's order; in a folder, newest first."""
    if sys.platform == "win32":
        system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
        for pattern in _WINDOWS_LIBRARIES:
            yield from _matches([system], pattern)
        return
    folders = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
    folders += [os.path.dirname(libcuda), *_folders_known_to_loader(), *_SYSTEM_FOLDERS]
    yield from _matches(map(Path, filter(None, folders)), f"{_LIBRARY}*")


def assemblers(site_packages: Iterable[Path]) -> Iterator[Path]:
    """Each ptxas on the PATH, in a CUDA toolkit, or from an `nvidia-cuda-nvcc` wheel."""
    folders = os.get_exec_path()
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders += (os.path.join(home, "bin") for home in homes if home)
    folders += map(str, _matches([*site_packages, *map(Path, sys.path)], "nvidia/cu*/bin"))
    for folder in filter(os.path.isabs, folders):
        if program := shutil.which(os.path.join(folder, "ptxas" + ".exe" * (os.name == "nt"))):
            yield Path(program)


def _matches(folders: Iterable[Path], pattern: str) -> Iterator[Path]:
    def version(path: Path) -> tuple[list[int], Path]:
        return [int(part) for part in re.findall(r"\d+", Path(os.path.realpath(path)).name)], path

    for folder in folders:
        with suppress(OSError):
            yield from sorted(folder.glob(pattern), key=version, reverse=True)


def _folders_known_to_loader() -> list[str]:
    found = (paths for name, paths in loader_cache().items() if name.startswith(_LIBRARY))
    return [str(path.parent) for paths in found for path in paths]
