"""The commands under Wine, with a Python for Windows and a small DLL that its loader takes."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import builders, layouts, manual, wine
from tests.helpers.index import Index, made_up
from tests.planning.test_growth import dll
from tests.simcard.fatbins import outcome

pytestmark = [pytest.mark.corpus, pytest.mark.ci, pytest.mark.usefixtures("here")]

# Imported, it holds its DLL, and prints the three fatbins that the loader has led it to.
MODULE = b"""import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "demo.dll"))
for at in (ctypes.c_uint64 * 9).in_dll(library, "wrappers")[1::3]:
    print(ctypes.string_at(at, 16 + ctypes.c_uint64.from_address(at + 8).value).hex(), flush=True)
"""
# The command line, which stops before it moves the new DLL into place, and waits for a line.
PAUSING = """import os, sys
def pause(event, details):
    if event == "os.rename" and str(details[1]).endswith("demo.dll"):
        print("paused", os.getpid(), flush=True)
        sys.stdin.readline()
sys.addaudithook(pause)
from wheelpatch.cli import main
main()
"""


def members(version="1.0"):
    files = {"demo/__init__.py": MODULE, "demo/demo.dll": dll()}
    return builders.wheel_members(files, version=version, tag="py3-none-win_amd64")


def demo_wheel(folder, version="1.0"):
    return builders.zipped(folder / f"demo-{version}-py3-none-win_amd64.whl", members(version))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def answers(python):
    """What a card of 3.0 computes with the fatbins of the DLL that this Python imports."""
    done = wine.run(python, "-s", "-c", "import demo")
    assert done.status == 0, done.err
    return [outcome(bytes.fromhex(line), 30)[0] for line in done.out.split()]


@pytest.fixture
def app(tmp_path):
    """A portable folder as ComfyUI's, with spaces and accents in its path."""
    top = tmp_path / "Zoë's Łódź apps" / "ComfyUI_windows_portable"
    wine.embed(wine.copy(wine.python("3.12", "pip"), top / "python_embeded"))
    yield top
    shutil.rmtree(top)


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "my café" / "site-packages"
    layouts.write(folder, members())
    return folder


def test_the_readmes_line_for_powershell_works_in_a_fresh_clone(here):
    subprocess.run(["git", "clone", "--quiet", manual.ROOT, "my clone"], check=True)
    [line] = (each.text for each in manual.blocks(manual.README) if each.language == "powershell")
    # From 3.12 on, Python copies files with CopyFile2, which Wine 8 lacks, and pip's build dies.
    python = wine.copy(wine.python("3.11", "pip"), here / "Python")
    done = wine.powershell(f"{line}wheelpatch doctor --cc 6.1", here / "my clone", python)
    assert (done.status, "TensorFlow" in done.out) == (0, True), done.out
    assert builders.run("apply", builders.SAMPLE, "--cc", "3.0").status == 0
    assert contents(here / "my clone/wheelhouse") == contents(here / "wheelhouse")


def test_a_wheel_comes_out_as_on_linux_and_goes_back(wheelpatch, here):
    stock = demo_wheel(here)
    shutil.copytree(builders.FIXTURES, "fixtures")
    # No shell of Windows expands the star.
    wheelpatch("apply", "fixtures/*.whl", stock.name, "--cc", "3.0")
    assert builders.run("apply", builders.SAMPLE, stock, "--cc", "3.0", "-o", "linux").status == 0
    assert contents(here / "wheelhouse") == contents(here / "linux")
    [patched] = here.glob("wheelhouse/demo-*")
    wheelpatch("verify", patched)
    wheelpatch("revert", patched, "-o", "back")
    assert (here / "back" / stock.name).read_bytes() == stock.read_bytes()


def test_the_portable_copy_is_patched_and_its_grown_dll_loads(wheelpatch, app, tmp_path):
    python = app / "python_embeded/python.exe"
    own, users = python.parent / "Lib/site-packages", tmp_path / "user/Python312/site-packages"
    layouts.write(own, members())
    layouts.write(users, members())
    home = {"more": {"PYTHONUSERBASE": wine.named(tmp_path / "user")}}
    where = wine.run(python, "-c", "import demo; print(demo.__file__)", **home)
    assert wine.named(users) in where.out

    wheelpatch("doctor", "--cc", "3.0", "--python", app, status=1, **home)
    wheelpatch("apply", "demo", "--cc", "3.0", "--python", python, **home)
    assert contents(users) == members()
    assert (own / "demo/demo.dll").stat().st_size > len(dll())
    assert answers(python) == [7, 35, 7]
    wheelpatch("verify", "--cc", "3.0", "--python", app, **home)
    wheelpatch("revert", "--python", app, **home)
    assert members().items() <= contents(own).items()


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_from_an_index(wheelpatch, app, here, installer):
    python = app / "python_embeded/python.exe"
    if installer == "uv":
        python = app / "venv/Scripts/python.exe"
        uv = wheelpatch.folder / "Scripts/uv.exe"
        made = wine.run(uv, "venv", "--no-cache", "--python", wheelpatch.python, app / "venv")
        assert made.status == 0, made.err
    layouts.write(here / "user/Python312/site-packages", members())
    with Index(here / "index", installer=installer) as index:
        index.publish(demo_wheel(here))
        index.add("tool", "1.0", ["demo"])
        more = {"PIP_CONFIG_FILE": "nul", "UV_CACHE_DIR": wine.named(here / "uv")}
        more["PYTHONUSERBASE"] = wine.named(here / "user")
        words = ["install", "tool", "--cc", "3.0", "--python", python, "--yes"]
        wheelpatch(*words, env=index.variables(), more=more)
    assert answers(python) == [7, 35, 7]
    assert contents(here / "user/Python312/site-packages") == members()


def test_the_recipe_for_comfyui_exchanges_its_pytorch(wheelpatch, app, here):
    site, tag = app / "python_embeded/Lib/site-packages", "cp312-cp312-win_amd64"
    newest = made_up(here, "torch", "2.14.1+cu130", arch=75, cuda="13.0", tag=tag)
    layouts.write(site, builders.members_of(newest))
    blocks = (block for page in manual.USER_PAGES for block in manual.blocks(page))
    [recipe] = (block.text for block in blocks if app.name in block.text)
    with Index(here / "index") as index:
        index.add("torch", "2.14.1+cu126", at="whl/cu126", arch=50, cuda="12.6", tag=tag)
        options = {"env": index.variables(), "more": {"PIP_CONFIG_FILE": "nul"}, "cwd": app.parent}
        for line in recipe.splitlines():
            wheelpatch(*shlex.split(line)[1:], **options)
    assert [each.name for each in site.glob("torch-*")] == ["torch-2.14.1+cu126.dist-info"]


def test_a_library_in_use_is_left_as_it_is(wheelpatch, site):
    with wine.start(wheelpatch.python, "-Bc", "import demo; input()", cwd=site) as program:
        assert program.stdout.readline()
        refused = wheelpatch("apply", site, "--cc", "3.0", status=2)
        program.stdin.write("\n")
    assert "is in use" in " ".join(refused.err.split())
    assert contents(site) == members()
    wheelpatch("apply", site, "--cc", "3.0")


def test_install_changes_nothing_while_the_old_release_is_in_use(wheelpatch, app, here):
    python, site = app / "python_embeded/python.exe", app / "python_embeded/Lib/site-packages"
    layouts.write(site, members())
    before = contents(site)
    with Index(here / "index") as index, wine.start(python, "-c", "import demo; input()") as held:
        index.publish(demo_wheel(here, "2.0"))
        assert held.stdout.readline()
        options = {"env": index.variables(), "more": {"PIP_CONFIG_FILE": "nul"}, "status": 2}
        refused = wheelpatch(
            "install", "demo==2", "--cc", "3.0", "--python", app, "--yes", **options
        )
        held.stdin.write("\n")
    assert "is in use" in refused.err
    assert contents(site) == before


def test_install_replaces_a_copy_on_another_drive(wheelpatch, app, here):
    next(app.glob("*/*._pth")).unlink()
    with Index(here / "index") as index, tempfile.TemporaryDirectory(dir=wine.drive_c()) as home:
        layouts.write(users := Path(home, "Python312/site-packages"), members())
        index.publish(demo_wheel(here, "2.0"))
        more = {"PIP_CONFIG_FILE": "nul", "PYTHONUSERBASE": f"C:\\{Path(home).name}"}
        words = ["install", "demo==2", "--cc", "3.0", "--python", app / "python_embeded", "--yes"]
        wheelpatch(*words, env=index.variables(), more=more)
        assert not (users / "demo").exists()
    assert answers(app / "python_embeded/python.exe") == [7, 35, 7]


def test_a_second_run_is_refused_and_a_killed_one_is_mended(wheelpatch, site):
    with wine.start(wheelpatch.python, "-Pc", PAUSING, "apply", site, "--cc", "3.0") as first:
        paused, process = first.stdout.readline().split()
        assert paused == "paused"
        second = wheelpatch("apply", site, "--cc", "3.0", status=2)
        assert wine.run("taskkill", "/f", "/pid", process).status == 0
    assert "Another wheelpatch is working" in second.err
    assert contents(site) != members()
    wheelpatch("apply", site, "--cc", "3.0")
    wheelpatch("revert", site)
    assert contents(site) == members()


def test_a_long_path_and_a_read_only_library(wheelpatch, tmp_path):
    site = tmp_path / ("é" + "a" * (210 - len(str(tmp_path)))) / "site"
    layouts.write(site, members())
    (site / "demo/demo.dll").chmod(0o444)
    wheelpatch("apply", site, "--cc", "3.0", "-o", site.with_name("copy"))
    wheelpatch("apply", site, "--cc", "3.0")
    assert contents(site / "demo") == contents(site.with_name("copy") / "site/demo")
    assert (site / "demo/demo.dll").read_bytes() != dll()
    wheelpatch("revert", site)
    assert contents(site) == members()


def test_a_path_that_is_too_long_is_named_as_the_cause(wheelpatch, tmp_path):
    """Wine 8 cannot resolve a path of more than 260 characters."""
    site = tmp_path / ("a" * 150) / ("b" * 150)
    layouts.write(site, members())
    assert "too long for Windows" in wheelpatch("apply", site, "--cc", "3.0", status=2).err
    assert contents(site) == members()


def test_selftest_says_that_there_is_no_card(wheelpatch):
    done = wheelpatch("selftest", status=3)
    assert "driver" in done.out + done.err


def test_advice_is_for_the_shell_that_started_the_command(wheelpatch, here):
    (here / "a b").mkdir()
    demo_wheel(here / "a b")
    (here / "ask.bat").write_text(
        f'@"{wine.named(wheelpatch.python)}" -m wheelpatch inspect "a b" --cc 3.0'
    )
    assert 'wheelpatch apply "a b\\demo' in wine.run("cmd", "/c", "ask.bat").out
    assert "wheelpatch apply 'a b\\demo" in wheelpatch("inspect", "a b", "--cc", "3.0").out
