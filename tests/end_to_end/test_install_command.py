"""`install` on real releases, from the index that this machine's pip is set to."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.helpers import corpus
from tests.helpers.index import made_up
from tests.helpers.scenarios import wheelpatch
from tests.simcard.host import variables

pytestmark = pytest.mark.corpus


def new_environment(python, folder):
    subprocess.run([python, "-m", "venv", folder], check=True)
    return folder / "bin" / "python"


def assert_consistent(python):
    subprocess.run([python, "-m", "pip", "check"], check=True)


@pytest.mark.ci
def test_a_python_without_a_release_is_told_the_one_that_works():
    error = wheelpatch("install", "tensorflow", "--cc", "GTX 770", "--dry-run", status=3)["error"]
    assert "2.3.4 serves 3.0 once it is patched, and needs Python 3.6 to 3.8" in error["hint"]


def test_tensorflow_for_a_gtx_770_imports_and_computes(tmp_path):
    python = new_environment(corpus.conda("tf-2.3", "python=3.8", "pip") / "bin/python", tmp_path)
    report = wheelpatch("install", "tensorflow", "--cc", "GTX 770", "--python", python, "--yes")
    first = report["packages"][0]
    assert (first["name"], first["version"], first["route"]) == ("tensorflow", "2.3.4", "patched")
    assert_consistent(python)
    assert wheelpatch("smoke", "--python", python, env=variables("tf-2.3", 30))["passed"]


def test_faster_whisper_for_a_gtx_970_finds_its_libraries(tmp_path):
    python = new_environment(sys.executable, tmp_path)
    words = ["install", "faster-whisper", "--cc", "GTX 970", "--python", python]
    assert wheelpatch(*words, "--yes")["status"] == "installed"
    assert_consistent(python)
    opening = "import faster_whisper, ctypes; ctypes.CDLL('libcublas.so.12')"
    subprocess.run([python, "-c", opening], check=True)
    assert wheelpatch(*words)["status"] == "unchanged"


def test_faster_whisper_in_a_uv_project_survives_a_sync(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("UV_PYTHON", os.path.realpath(sys.executable))
    for words in (["init", "--bare", "--name", "demo"], ["lock"]):
        subprocess.run([find_uv_bin(), *words], check=True)
    wheelpatch("install", "faster-whisper", "--cc", "GTX 970", "--yes")
    shutil.rmtree(".venv")
    subprocess.run([find_uv_bin(), "sync", "--locked"], check=True)
    assert wheelpatch("verify", "--cc", "GTX 970")["serves"]
    opening = "import faster_whisper, ctypes; ctypes.CDLL('libcublas.so.12')"
    subprocess.run([".venv/bin/python", "-c", opening], check=True)


def test_an_early_ctranslate2_gets_cudnn_8_beside_9(tmp_path):
    python = new_environment(sys.executable, tmp_path / "env")
    cudnn = made_up(tmp_path, "nvidia-cudnn-cu12", "9.10.2.21")
    neighbour = made_up(tmp_path, "net", "1.0", ["nvidia-cudnn-cu12==9.10.2.21"])
    subprocess.run([python, "-m", "pip", "install", cudnn, neighbour], check=True)
    wheelpatch("install", "ctranslate2==4.4.0", "--cc", "T4", "--python", python, "--yes")
    assert_consistent(python)
    assert wheelpatch("verify", "--cc", "T4", "--python", python)["serves"]
    asking = "import ctranslate2, ctypes; print(ctypes.CDLL('libcudnn.so.8').cudnnGetVersion())"
    asking += "; ctypes.CDLL('libcudnn_ops_infer.so.8')"
    assert subprocess.check_output([python, "-c", asking]) == b"8907\n"


def test_tensorflow_1_installs_under_python_3_7_with_a_source_among_its_needs(tmp_path):
    python = new_environment(
        corpus.conda("python-3.7", "python=3.7", "pip") / "bin/python", tmp_path
    )
    wheelpatch("install", "tensorflow-gpu<2", "--cc", "3.0", "--python", python, "--yes")
    assert_consistent(python)
    subprocess.run([python, "-c", "import tensorflow, gast"], check=True)


def test_pytorch_has_its_cudnn_after_the_way_back_from_an_upgrade(tmp_path):
    python = new_environment(sys.executable, tmp_path)
    for pin in ("torch==2.7.1", "torch==2.16.0"):
        subprocess.run([python, "-m", "pip", "install", "--no-compile", pin], check=True)
    wheelpatch("install", "torch<2.8", "--cc", "6.1", "--python", python, "--yes")
    assert_consistent(python)
    asking = "import torch; print(torch.backends.cudnn.version())"
    assert subprocess.check_output([python, "-c", asking]) == b"90501\n"
