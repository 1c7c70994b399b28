"""`install` in a project lasts: uv itself makes the environment again, from the lock alone."""

import json
import os
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from uv import find_uv_bin

from tests.helpers import corpus
from tests.helpers.binaries import elf_library, linking
from tests.helpers.builders import run, snapshot
from wheelpatch import api
from wheelpatch.cuda.data import tomllib

PLAIN = dict(os.environ)  # Before a test points the installers at its own index.
HEAD = f"""# The user's own comment.
[project]
name = "demo"
version = "0"
requires-python = ">={sys.version_info[0]}.{sys.version_info[1] - 1}"
"""


def slow(test):
    """Each starts uv some twenty times, which is too long for the quick tests."""
    return pytest.mark.corpus(pytest.mark.ci(test))


@pytest.fixture
def installer():
    return "uv"


class Project:
    def __init__(self, root, text, monkeypatch, program=None):
        self.root, self.program = root, program or find_uv_bin()
        root.mkdir()
        (root / "pyproject.toml").write_text(HEAD + text)
        monkeypatch.chdir(root)
        monkeypatch.delenv("UV_NO_CONFIG")
        monkeypatch.setenv("UV_PYTHON", os.path.realpath(sys.executable))

    def tool(self, *words):
        done = subprocess.run([self.program, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def install(self, *words, status=0):
        done = run("install", *words, "--yes")
        assert done.status == status, done.out + done.err
        return done

    def versions(self):
        [site] = self.root.glob(".venv/lib/python*/site-packages")
        return {each.name: each.version for each in metadata.distributions(path=[str(site)])}

    def lasts(self, cc, *sync):
        before = self.versions()
        assert api.verify(cc=cc, python=".venv").serves
        shutil.rmtree(".venv")
        self.tool(*(sync or ("sync", "--locked")))
        return self.versions() == before and api.verify(cc=cc, python=".venv").serves

    def files(self):
        return {k: v[0] for k, v in snapshot(self.root).items() if not k.startswith(".venv/")}

    @property
    def settings(self):
        return tomllib.loads((self.root / "pyproject.toml").read_text())


@pytest.fixture
def project(here, index, monkeypatch):
    index.add("app", "1.0", ["gpu"])
    index.add("gpu", "1.0", arch=35)
    index.add("plain", "1.0")

    def make(text="dependencies = []\n", first="sync"):
        made = Project(here / "my project", text, monkeypatch)
        made.tool(first)
        return made

    return make


def test_the_change_is_shown_and_asked_about_and_then_lasts(project):
    project = project('dependencies = ["plain"]\n')
    before, shown = project.files(), []

    def confirm(plan):
        shown.append("\n".join(plan.project_changes))
        return "wheelpatch-wheels/gpu-1.0" not in shown[-1]

    assert api.install("app", "3.0", confirm=confirm).status == "declined"
    assert '"app"' in shown[0] and project.files() == before

    assert "+gpu = [" in project.install("app", "--cc", "3.0").out
    assert project.settings["project"]["dependencies"] == ["plain", "app"]
    assert project.files()["pyproject.toml"].startswith(HEAD.encode())
    assert project.lasts("3.0")
    before = project.files()
    assert api.install("app", "3.0").status == "unchanged" and project.files() == before


@slow
@pytest.mark.parametrize("state", ["synced", "patched in place", "only locked"])
def test_what_the_project_has_is_repaired_for_good(project, state):
    project = project('dependencies = ["app"]\n', "lock" if state == "only locked" else "sync")
    if state == "patched in place":
        api.apply(cc="3.0", python=".venv")
    project.install("--cc", "3.0")
    assert project.settings["project"]["dependencies"] == ["app"]
    assert project.lasts("3.0")


@slow
def test_a_framework_keeps_its_libraries_its_loader_and_its_release(project, index, catalogue):
    host = {"ctranslate2/libhost.so": linking("libcublas.so.12")}
    index.add("ctranslate2", "4.0.0", arch=60, cuda="12.2", files=host)
    index.add("ctranslate2", "4.1.0", arch=75, cuda="13.0")
    cublas = {"nvidia/cublas/lib/libcublas.so.12": elf_library("int f;")}
    index.add("nvidia-cublas-cu12", "12.6.4.1", files=cublas)
    index.add("whisper", "1.0", ["ctranslate2"])
    catalogue(index, "ctranslate2")
    project = project('dependencies = ["whisper"]\n')
    project.install("whisper", "--cc", "6.1")
    assert {"nvidia-cublas-cu12", "wheelpatch-cuda-loader"} < project.versions().keys()
    project.tool("lock", "--upgrade")
    assert project.lasts("6.1") and project.versions()["ctranslate2"] == "4.0.0"

    # For another card, and from a folder further down.
    (project.root / "src").mkdir()
    os.chdir("src")
    project.install("--cc", "5.2")
    os.chdir("..")
    assert project.lasts("5.2")
    project.install("--cc", "5.0")
    assert project.lasts("5.0")
    assert [path.name[:25] for path in project.root.glob("*/ctranslate2*")] == [
        "ctranslate2-4.0.0-1cc50-p"
    ]


@slow
@pytest.mark.parametrize(("pin", "words"), [("", ()), (">=2.16", ("--unpin", "torch"))])
def test_pytorchs_own_build_is_locked_by_its_address(project, index, catalogue, pin, words):
    index.local, cudnn = False, "nvidia/cudnn/lib/libcudnn.so.9"
    index.add("torch", "2.16.0", ["nvidia-cudnn-cu13"], arch=75, cuda="13.2")
    index.add("torch", "2.14.1+cu126", ["nvidia-cudnn-cu12"], at="whl/cu126", arch=50, cuda="12.6")
    index.add("nvidia-cudnn-cu13", "9.28", files={cudnn: b"13"})
    index.add("nvidia-cudnn-cu12", "9.10.2.21", files={cudnn: b"12"})
    catalogue(index, "torch")
    project = project(f'dependencies = ["torch{pin}"]\n')
    project.install("torch", "--cc", "6.1", *words)
    assert project.settings["tool"]["uv"]["sources"]["torch"][0]["url"].startswith(index.root)
    assert [path.read_bytes() for path in project.root.rglob(cudnn)] == [b"12"]
    shutil.rmtree(".venv")
    project.tool("sync", "--locked")
    assert project.versions() == {"torch": "2.14.1+cu126", "nvidia-cudnn-cu12": "9.10.2.21"}
    assert api.install("torch", "6.1").status == "unchanged"


@slow
def test_a_cpu_build_stays_out_of_the_lock(project, index, catalogue):
    files = {"onnxruntime/__init__.py": b""}
    index.add("onnxruntime", "1.20.0", files=files)
    index.add("onnxruntime-gpu", "1.20.0", arch=60, cuda="12.2", files=files)
    index.add("whisper", "1.0", ["onnxruntime"])
    catalogue(index, "onnxruntime-gpu")
    project = project('dependencies = ["whisper"]\n')
    project.install("onnxruntime-gpu", "--cc", "6.1")
    assert project.lasts("6.1") and "onnxruntime" not in project.versions()


@slow
def test_other_platforms_keep_their_source_and_the_projects_pin_holds(project, index):
    index.add("gpu", "2.0", arch=35)
    index.publish(index.folder / "wheels/gpu-1.0-py3-none-linux_x86_64.whl", at="own")
    project = project(f"""dependencies = ["gpu<2"]
[dependency-groups]
dev = ["plain"]
[tool.uv.sources]
gpu = {{ index = "own" }}
[[tool.uv.index]]
name = "own"
url = "{index.root}/own"
explicit = true
""")
    project.install("gpu", "--cc", "3.0")
    theirs, ours = project.settings["tool"]["uv"]["sources"]["gpu"]
    assert theirs["index"] == "own" and "gpu-1.0-1cc30" in ours["path"]
    assert project.settings["project"]["dependencies"] == ["gpu<2"]
    assert project.lasts("3.0") and "plain" in project.versions()


@pytest.mark.parametrize(
    "tables",
    [
        "[tool]\nuv.package = false\nuv.compile-bytecode = false\n",
        *(
            pytest.param(text, marks=[pytest.mark.corpus, pytest.mark.ci])
            for text in (
                "[tool]\nuv = { package = false }\n",
                '[tool.uv]\nsources.other.path = "a"\npackage = false\nsources.more.path = "b"\n',
                "[tool.uv]\npackage = false\n[tool.ruff]\n[tool.uv.sources]\n[project.urls]\n",
                '[tool.uv]\npackage = false\ndev-dependencies = ["plain"]\n',
            )
        ),
    ],
)
def test_it_lasts_however_the_tables_are_written(project, tables):
    project = project(f'dependencies = ["app"]\n{tables}')
    project.install("app", "--cc", "3.0")
    assert project.lasts("3.0") and project.settings["tool"]["uv"]["package"] is False
    assert api.install("app", "3.0").status == "unchanged"


def test_no_other_index_is_asked_for_a_package_with_a_source(project, index):
    index.add("private", "1.0", at="own")
    index.add("private", "9.0")
    source = f'[[tool.uv.index]]\nname = "own"\nurl = "{index.root}/own"\nexplicit = true\n'
    sources = '[tool.uv.sources]\nprivate = { index = "own" }\n'
    project = project(f'dependencies = ["private"]\n{sources}{source}', "lock")
    assert "says where private comes" in project.install("private", "--cc", "3.0", status=2).err
    assert "/simple/private/" not in index.requests


def test_a_lock_that_fails_leaves_everything_as_it_was(project, index):
    index.add("picky", "1.0", ["gpu<1"])
    index.add("gpu", "0.5", arch=75, cuda="13.0")
    project = project('dependencies = []\n[project.optional-dependencies]\nmore = ["picky"]\n')
    before, versions = project.files(), project.versions()
    assert "picky" in project.install("gpu>=1", "--cc", "3.0", status=2).err
    assert (project.files(), project.versions()) == (before, versions)


@slow
def test_a_setting_that_would_lock_the_stock_wheel_is_refused(project):
    project = project('dependencies = ["app"]\n[tool.uv]\nno-sources = true\n')
    before = project.files()
    assert "no-sources" in project.install("--cc", "3.0", status=2).err
    assert project.files() == before


@slow
def test_from_outside_the_projects_own_index_and_line_endings_hold(project, index, here):
    index.add("private", "1.0", arch=35, at="own")
    project = project(f'dependencies = []\n[[tool.uv.index]]\nurl = "{index.root}/own"\n')
    file = project.root / "pyproject.toml"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    os.chdir(here)
    project.install("private", "--cc", "3.0", "--python", project.root / ".venv")
    os.chdir(project.root)
    assert project.lasts("3.0") and b"\n" not in file.read_bytes().replace(b"\r\n", b"")


@slow
def test_an_index_that_the_lock_would_not_know_is_refused(project, index):
    project, words = project(), ("app", "--cc", "3.0", "--index-url", f"{index.root}/simple")
    before = project.files()
    assert "--no-project" in project.install(*words, status=2).err
    project.install(*words, "--no-project")
    assert project.files() == before and "gpu" in project.versions()


@slow
def test_another_environment_is_no_business_of_the_projects(project, place):
    project = project()
    before = project.files()
    assert json.loads(place.install("app", "--cc", "3.0", "-y", "--json").out)["project"] is None
    assert project.files() == before


@slow
@pytest.mark.parametrize("old_style", [False, True])
def test_poetry_installs_the_patched_wheel_again(here, index, monkeypatch, old_style):
    def make(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin/pip", "install", "-q", "poetry==2.5.4"], check=True, env=PLAIN
        )

    tools = corpus.cached("poetry-2.5.4", make) / "bin"
    (here / "bin").mkdir()
    (here / "bin/poetry").symlink_to(tools / "poetry")
    monkeypatch.setenv("PATH", f"{here / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("POETRY_VIRTUALENVS_IN_PROJECT", "1")
    monkeypatch.setenv("POETRY_CACHE_DIR", str(here / "poetry"))
    monkeypatch.setenv("POETRY_KEYRING_ENABLED", "0")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.root}/simple")
    index.local = False
    index.add("app", "1.0", ["gpu"])
    index.add("gpu", "1.0", arch=35)
    index.add("plain", "1.0")
    needs = '[tool.poetry.dependencies]\napp = "*"' if old_style else 'dependencies = ["app"]'
    source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{index.root}/simple"\n'
    project = Project(here / "project", f"{needs}\n{source}", monkeypatch, tools / "poetry")
    project.tool("install", "--no-root")
    project.install("app", "plain", "--cc", "3.0")
    assert project.lasts("3.0", "sync", "--no-root")
    assert api.install("app", "3.0").status == "unchanged"
