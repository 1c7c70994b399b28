"""The README and the user's pages: their commands run, their transcripts and links are true."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from uv import find_uv_bin

from tests.helpers import builders, corpus, manual
from tests.helpers.index import Index
from tests.helpers.manual import README, ROOT
from tests.helpers.place import Place
from wheelpatch.catalogue import families
from wheelpatch.cli.app import app

STAND_INS = {
    "torch": "2.16.0",
    "torchvision": "0.29.2",
    "torchaudio": "2.11.1",
    "xformers": "0.0.29",
    "tensorflow": "2.20.0",
}
# These pages are about a framework that is installed already.
INSTALLED = {"checking.md": ["torch"], "troubleshooting.md": ["torch"]}
WITHOUT_A_CARD = {"wheelpatch smoke": 1, "wheelpatch selftest": 3}


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def index(here, monkeypatch):
    """The sample, and made-up frameworks. All serve 5.0 and up, but CTranslate2 starts at 5.3."""
    with Index(here / "index", local=True) as served:
        served.publish(builders.SAMPLE)
        served.add("faster-whisper", "1.0", ["ctranslate2"])
        for each, version in [*STAND_INS.items(), ("torch", "2.5.1")]:
            served.add(each, version, ['six; extra == "and-cuda"'], arch=50, cuda="12.8")
        served.add("ctranslate2", "4.9.4", arch=53, cuda="12.8")
        served.add("six", "1.0")
        served.add("nvidia-cuda-runtime-cu12", "12.8.90")
        # The catalogue's facts are not true of these, so each is downloaded and inspected.
        monkeypatch.setattr(families, "DATA", here / "index")
        families.releases.cache_clear()
        yield served.use(monkeypatch)
    families.releases.cache_clear()


@pytest.fixture
def terminal(here, monkeypatch):
    """A clone's fixtures, an active venv, and 80 columns."""
    shutil.copytree(builders.FIXTURES, here / "fixtures")
    place = Place(here / "env")
    place.give_pip()
    (place.folder / "bin" / "pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
    (place.folder / "bin" / "pip").chmod(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(place.folder))
    monkeypatch.setenv("PATH", f"{place.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("wheelpatch.cli.terminal._width", lambda err=False: 80)
    return place


def same_words(shown, printed, here):
    """Lines break elsewhere for a longer path, and the pages show Python 3.11 in /home/me."""
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    printed = printed.replace(str(here), "/home/me").replace(python, "Python 3.11")
    assert shown.split() == printed.split(), printed


def follow(block, here):
    printed = ""
    for command in block.commands:
        # The made-up frameworks have no gates to find, so the sample stands in for a patch.
        stood_in = re.sub(r"apply (tensorflow|ctranslate2)", "apply fixtures/*.whl", command)
        done = manual.run(stood_in if block.language == "sh" else command)
        expected = WITHOUT_A_CARD.get(" ".join(command.split()[:2]), 0)
        assert done.status == expected, f"{command}\n{done.out}{done.err}"
        printed += f"$ {command}\n{done.out}"
    if block.language == "console":
        same_words(block.text, printed, here)
    if block.language == "python":
        exec(block.text, {})


@pytest.mark.parametrize("page", [p for p in manual.USER_PAGES if manual.blocks(p)], ids=name)
def test_a_page_can_be_followed(page, index, terminal, here):
    for each in INSTALLED.get(page.name, []):
        terminal.uv("install", each, "--index-url", f"{index.root}/simple")
    for block in manual.blocks(page):
        follow(block, here)


def recipe(language):
    blocks = manual.blocks(ROOT / "docs" / "lasting.md")
    [lines] = (block.text.splitlines() for block in blocks if block.language == language)
    return lines


def dockerfile(here):
    """Its lines as commands, with `here` for the root folder."""
    lines = (line.replace(" /", f" {here}/") for line in recipe("dockerfile") if line[0] != "#")
    clone = f"git clone --quiet {ROOT}"
    return [line.removeprefix("RUN ").replace("COPY wheelpatch", clone) for line in lines]


def test_the_recipe_for_a_uv_project_outlasts_a_sync(index, here, monkeypatch):
    tools = [str(Path(find_uv_bin()).parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(tools))
    monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ["PIP_INDEX_URL"])
    monkeypatch.setenv("UV_PYTHON", os.path.realpath(sys.executable))
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setattr("wheelpatch.cli.views.install.agrees", lambda question: True)
    lines = ["uv init --bare --name demo && uv sync", *recipe("shell")]
    follow(manual.Block("sh", "\n".join(lines)), here)
    assert "ctranslate2 4.9.4 is patched for 5.2" in builders.run("verify").out


def test_the_dockerfiles_own_commands_patch_the_image(index, here):
    """The next test also runs its first two lines, which install wheelpatch."""
    _, _, *commands = dockerfile(here)
    lines = (each.removeprefix(f"{here}/opt/tool/bin/") for each in commands)
    follow(manual.Block("sh", "\n".join(lines)), here)
    assert "patched for 5.2" in builders.run("verify", "--python", here / "opt/app").out


@pytest.mark.corpus
def test_the_dockerfile_works_whole_with_the_real_packages(here):
    follow(manual.Block("sh", "\n".join(dockerfile(here))), here)
    assert "patched for 5.2" in builders.run("verify", "--python", here / "opt/app").out
    follow(manual.Block("sh", "opt/app/bin/python -c 'import faster_whisper'"), here)


def test_the_sample_is_patched_as_the_readme_says(terminal, here):
    first, tests = manual.blocks(README)[0].commands
    follow(manual.Block("sh", first.rpartition(" && ")[2]), here)
    builders.check_record(*here.glob("wheelhouse/*.whl"))
    assert tests.rpartition(" && ")[2] in (ROOT / ".ci" / "run").read_text().splitlines()


@pytest.mark.corpus
@pytest.mark.ci
def test_the_first_command_works_in_a_fresh_clone(here):
    subprocess.run(["git", "clone", "--quiet", ROOT, here], check=True)
    done = manual.run(manual.blocks(README)[0].commands[0])
    assert done.status == 0, done.err
    builders.check_record(*here.glob("wheelhouse/*.whl"))


@pytest.mark.corpus
@pytest.mark.ci
def test_the_transcript_of_the_readme_is_real(terminal, here):
    builders.install(corpus.wheel("ct2-4.5"), here / "stock")
    shutil.copytree(here / "stock" / builders.SITE, terminal.site, dirs_exist_ok=True)
    [transcript] = (block for block in manual.blocks(README) if block.language == "console")
    follow(transcript, here)


@pytest.mark.parametrize("page", manual.ALL_PAGES, ids=name)
def test_links_lead_somewhere(page):
    for file, anchor in manual.links(page):
        assert file.exists(), file
        assert not anchor or anchor in manual.anchors(file), f"{file}#{anchor}"


def test_every_page_is_linked_from_an_index():
    indexes = README, ROOT / "docs" / "internals" / "README.md"
    linked = {file for page in indexes for file, _ in manual.links(page)}
    assert set(manual.ALL_PAGES) - linked - {README} == set()


def test_the_code_names_pages_that_exist():
    files = [
        *ROOT.glob("wheelpatch/**/*.py"),
        *ROOT.glob("signatures/**/*.*"),
        *ROOT.glob("tools/*.py"),
    ]
    pattern = re.compile(r"(?<![/\w])docs/[\w/-]+\.md(?! of )")
    named = {page for file in files for page in pattern.findall(file.read_text("utf-8"))}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_evidence_cites_tests_that_exist():
    page = (ROOT / "docs" / "internals" / "compatibility.md").read_text("utf-8")
    cited = re.findall(r"`([\w/]+\.py)`", page)
    assert cited
    assert [file for file in cited if not (ROOT / "tests" / file).exists()] == []


def test_the_users_pages_are_short():
    assert sum(len(page.read_text("utf-8").split()) for page in [README, *manual.USER_PAGES]) < 7000


def test_every_option_is_in_the_reference_and_no_summary_is_cut_off():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    listing = builders.run("--help").out
    for word, command in get_command(app).commands.items():
        assert re.search(rf"^  {word} +{re.escape(command.help.splitlines()[0])}$", listing, re.M)
        for flag in (flag for each in command.params for flag in each.opts if flag[0] == "-"):
            assert re.search(rf"`{flag}[ `]", page), flag
