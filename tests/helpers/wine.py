"""conda-forge's Python for Windows under Debian's Wine, with this checkout's wheelpatch in it."""

import json
import os
import shlex
import shutil
import subprocess
import zlib
from functools import cache
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from uv import find_uv_bin

from tests.helpers import builders, corpus
from tests.helpers.binaries import tool
from wheelpatch.cuda.data import tomllib

ROOT = Path(__file__).parents[2]
_OURS = ("WINE", "PYTHON", "VIRTUAL_ENV", "CONDA_", "TMP", "LC_", "SHELL")
# Without these overrides, Wine would offer to download Mono and Gecko, and write menu entries.
_QUIET = {"WINEDLLOVERRIDES": "mscoree,mshtml=;winemenubuilder.exe=d", "WINEDEBUG": "-all"}
_SILENT = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


def named(path):
    """A path as Windows programs name it."""
    return f"Z:{os.path.abspath(path)}".replace("/", "\\")


def _variables(prefix, base=None):
    kept = {k: v for k, v in (base or os.environ).items() if not k.startswith(_OURS)}
    return kept | _QUIET | {"WINEPREFIX": str(prefix), "LC_ALL": "C.UTF-8"}


def _boot(folder):
    folder.mkdir()
    for command in (["wineboot", "-i"], ["winecfg", "-v", "win10"], ["wineserver", "-w"]):
        subprocess.run(command, env=_variables(folder), check=True, **_SILENT)
    # Programs in Rust, such as uv and pydantic, take random bytes from a DLL that Wine 8 lacks.
    (folder / "random.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
    library = "drive_c/windows/system32/bcryptprimitives.dll"
    tool("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, "random.def", cwd=folder)


@cache
def _prefix():
    """Wine's services outlive a command, so they are started here, with no pipe to hold open."""
    prefix = corpus.cached("wine/prefix", _boot)
    for command in (["wineserver", "-p30"], ["wine", "cmd", "/c", "exit"]):
        subprocess.run(command, env=_variables(prefix), **_SILENT)
    return prefix


def drive_c():
    """The folder that is `C:`. Every other path is on `Z:`."""
    return _prefix() / "drive_c"


def start(*command, env=None, cwd=None, more=()):
    """Start a Windows program. `more` are variables that are passed on whatever their name."""
    words = [named(each) if isinstance(each, Path) else each for each in command]
    variables = _variables(_prefix(), env) | dict(more)
    pipes = dict.fromkeys(_SILENT, subprocess.PIPE)
    # Output to a pipe is in the system's code page.
    options = {"encoding": "cp1252", "errors": "replace", **pipes}
    return subprocess.Popen(["wine", *words], env=variables, cwd=cwd, **options)


def finish(process):
    out, err = process.communicate(timeout=900)
    assert "Traceback" not in err, err
    return builders.Run(process.returncode, out, err)


def run(*command, **options):
    return finish(start(*command, **options))


def _create(folder, *specs):
    create = ["micromamba", "create", "-y", "-q", "--platform", "win-64", "-c", "conda-forge"]
    subprocess.run([*create, *specs, "--always-copy", "-p", folder], check=True)


def powershell(text, cwd, path):
    """Run lines in PowerShell for Windows, with the folder `path` on the `PATH`.

    It does nothing without a terminal, which `script` gives it. So `out` has both streams.
    """
    folder = corpus.cached("wine/powershell", lambda to: _create(to, "powershell", "--no-deps"))
    (cwd / "lines.ps1").write_text(f"{text}\nexit $LASTEXITCODE\n")
    words = ["wine", named(folder / "powershell/pwsh.exe"), "-NoProfile", "-File", "lines.ps1"]
    variables = _variables(_prefix()) | {"WINEPATH": named(path)}
    variables["WINEDLLOVERRIDES"] = _QUIET["WINEDLLOVERRIDES"].removeprefix("mscoree,")  # .NET's.
    variables |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    command = ["script", "--quiet", "--return", "--command", shlex.join(words), os.devnull]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 900}
    done = subprocess.run(command, env=variables, cwd=cwd, **options)
    return builders.Run(done.returncode, done.stdout, done.stderr)


def python(version, *requirements):
    """The folder of a Python that has these packages, laid out as python.org's is."""

    def make(folder):
        _create(folder, f"python={version}")
        for library in folder.glob("Library/bin/*.dll"):
            library.replace(folder / library.name)
        for name in ("conda-meta", "Library", "lib", "bin", "Lib/test"):
            shutil.rmtree(folder / name, ignore_errors=True)
        # Wine 8 cannot answer `_wmi`, and `platform` does without it.
        for path in [*folder.rglob("*.pdb"), *folder.glob("DLLs/_wmi.pyd")]:
            path.unlink()
        target = ["--python-platform", "windows", "--python-version", version]
        target += ["--only-binary", ":all:", "--link-mode", "copy"]
        target += ["--target", folder / "Lib/site-packages"]
        subprocess.run([find_uv_bin(), "pip", "install", "-q", *target, *requirements], check=True)
        for program in folder.glob("Lib/site-packages/bin/uv.exe"):
            (folder / "Scripts").mkdir(exist_ok=True)
            program.replace(folder / "Scripts/uv.exe")

    key = zlib.crc32(" ".join(map(str, requirements)).encode())
    return corpus.cached(f"wine/python-{version}-{key}", make)


def copy(source, folder):
    """A copy of a Python that costs no room. Installers replace files, and write into none."""
    shutil.copytree(source, folder, copy_function=_link)
    return folder


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:  # The cache is on another disk.
        shutil.copy2(source, target)


def embed(folder, version="3.12"):
    """Give a Python the `._pth` file that ComfyUI's has, which turns `site` on."""
    (folder / f"python{version.replace('.', '')}._pth").write_text("Lib\nDLLs\n.\nimport site\n")


class Wheelpatch:
    """A Python for Windows in `folder`, with wheelpatch installed from a wheel of this checkout."""

    def __init__(self, folder):
        needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        self.folder = folder
        self.python = folder / "python.exe"
        self.site = folder / "Lib/site-packages"
        base = python("3.12", *needs)
        # Compiled once into the cache, the libraries start several times faster.
        compiling = [base / "python.exe", "-m", "compileall", "-q", base / "Lib"]
        corpus.cached(f"wine/{base.name}-compiled", lambda done: (run(*compiling), done.mkdir()))
        copy(base, folder)
        [wheel] = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
        shutil.unpack_archive(wheel, self.site, "zip")

    def start(self, *arguments, more=(), **options):
        more = {"WHEELPATCH_CACHE": named(self.folder / "cache"), **dict(more)}
        return start(self.python, "-Pm", "wheelpatch", *arguments, more=more, **options)

    def __call__(self, *arguments, status=0, **options):
        done = finish(self.start(*arguments, **options))
        assert done.status == status, done.out + done.err
        return done

    def report(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)
