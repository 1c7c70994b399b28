"""The built distributions, and the import order."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.helpers import builders, corpus, nvidia
from tests.kernels.lowering.texts import kernel, module, outputs
from tests.selftest.conftest import driver_folder
from tests.simcard.fatbins import CUBIN, entry, fatbin

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_both_carry_the_signatures_the_data_and_the_probes(built):
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}
        in_wheel = {
            name.replace("wheelpatch/signatures/builtin", "signatures") for name in wheel.namelist()
        }
    patterns = (
        "signatures/*.toml",
        "wheelpatch/**/*.toml",
        "wheelpatch/**/*.jsonl",
        "wheelpatch/**/*.txt",
        "wheelpatch/**/*.zst",
        "wheelpatch/**/*.py",
        "wheelpatch/py.typed",
    )
    needed = {path.relative_to(ROOT).as_posix() for each in patterns for path in ROOT.glob(each)}
    assert {"signatures/tensorflow.toml", "wheelpatch/py.typed"} <= needed
    assert needed - in_sdist == needed - in_wheel == set()


def test_imports_point_down():
    assert "0 broken" in run(Path(sys.executable).with_name("lint-imports"), "--no-cache", cwd=ROOT)


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize("system", ["windows", "x86_64-manylinux_2_28", "aarch64-manylinux_2_28"])
@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_every_dependency_has_a_wheel(system, python):
    target = "--python-platform", system, "--python-version", python, "--only-binary", ":all:"
    assert "lief==" in run(find_uv_bin(), "pip", "compile", ROOT / "pyproject.toml", *target)


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("python", "source"),
    [
        pytest.param("python=3.10", "wheel", marks=pytest.mark.ci),
        ("python=3.10", "git"),
        ("python", "wheel"),
        pytest.param("python", "git", marks=pytest.mark.ci),
    ],
)
def test_an_installed_copy_patches_lifts_reverts_tests_and_plans(built, tmp_path, python, source):
    base = corpus.conda(python.replace("=", "-"), python, "pip")
    run(base / "bin" / "python", "-m", "venv", tmp_path / "env")
    requirement = built[1] if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(tmp_path / "env" / "bin" / "pip", "install", "--quiet", requirement)
    wheelpatch = tmp_path / "env" / "bin" / "wheelpatch"
    said = run(wheelpatch, "apply", corpus.wheel("vision-0.5"), "--cc", "GTX 770", cwd=tmp_path)
    assert "wheelpatch inspect torch" in said  # From torchvision's signature file.
    run(wheelpatch, "revert", *tmp_path.glob("wheelhouse/*.whl"), "-o", "back", cwd=tmp_path)
    assert corpus.sha256(next(tmp_path.glob("back/*"))) == corpus.WHEELS["vision-0.5"]["sha256"]

    # A wheel that holds nothing but machine code for newer cards.
    square = kernel("mul.lo.u32 %r1, %r0, %r0; st.global.u32 [%rd0], %r1;")
    cubins = {sm: nvidia.assemble(module(square, sm=sm, version="8.7"), sm) for sm in (75, 90)}
    kernels = fatbin(*(entry(CUBIN, sm, cubin, "zstd") for sm, cubin in cubins.items()))
    wheel = builders.wheel(tmp_path, {"demo/kernels.so": builders.library(kernels)})
    said = run(wheelpatch, "apply", wheel, "--cc", "6.1", "-o", "lifted", cwd=tmp_path)
    assert "1 kernel lifted" in said
    [lifted] = tmp_path.glob("lifted/*.whl")
    library = builders.members_of(lifted)["demo/kernels.so"]
    assert outputs(library[-len(kernels) :], 61) == [i * i for i in range(32)]
    run(wheelpatch, "revert", lifted, "-o", "again", cwd=tmp_path)
    assert corpus.sha256(tmp_path / "again" / wheel.name) == corpus.sha256(wheel)

    card = {**os.environ, "LD_LIBRARY_PATH": str(driver_folder()), "SIMCARD_CC": "6.1"}
    routes = "--routes", "lowered,stand-in"
    assert "Passed: " in run(wheelpatch, "selftest", *routes, cwd=tmp_path, env=card)

    words = ["install", "tensorflow", "--cc", "GTX 770", "--python", "env", "--dry-run"]
    plan = subprocess.run([wheelpatch, *words], capture_output=True, text=True, cwd=tmp_path)
    assert (plan.returncode, "2.3.4 serves 3.0" in plan.stderr) == (3, True), plan.stderr
