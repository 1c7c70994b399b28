"""Patched libraries and a patched Triton on a real card, through NVIDIA's own runtime."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.scenarios import wheelpatch
from tests.kernels.lifting import cuda_c
from tests.simcard.card import Card
from wheelpatch.formats.cubin import kernel_code
from wheelpatch.kernels.disarming import disarmed

pytestmark = pytest.mark.gpu

KERNELS = Path(__file__).with_name("triton_kernels.py")
SOURCE = r"""
#include <thrust/device_vector.h>
#include <thrust/sort.h>

extern "C" __global__ void scramble(int *keys) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    keys[i] = i * 7919 % 65536;
}

// The number of keys that the sort has put in their places, or else the launch's error, negated.
extern "C" int run() {
    int *keys, right = 0;
    cudaMalloc(&keys, 4 * 65536);
    scramble<<<256, 256>>>(keys);
    if (int error = cudaGetLastError()) return -error;
    if (int error = cudaDeviceSynchronize()) return -error;
    thrust::sort(thrust::device, keys, keys + 65536);
    static int back[65536];
    cudaMemcpy(back, keys, sizeof back, cudaMemcpyDeviceToHost);
    for (int i = 0; i < 65536; i++) right += back[i] == i;
    return right;
}
"""
NO_KERNEL_IMAGE, LAUNCH_FAILED = -209, -719
# Triton compiles for the card that it is told of, and the assembler then builds for the real one.
POSING = """
import runpy, sys, triton
from triton.backends.compiler import GPUTarget
assert triton.__file__.startswith({site!r})
triton.runtime.driver.active.get_current_target = lambda: GPUTarget("cuda", {sm}, 32)
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
ASSEMBLER = """#!/bin/bash
exec {ptxas} "${{@/--gpu-name=sm_??/--gpu-name=sm_{card}}}"
"""


@pytest.fixture
def card():
    card = Card.real() or pytest.skip("needs an NVIDIA card")
    return card if card.sm >= 90 else pytest.skip("needs a card that runs no cubin for 8.6")


def built(folder, sm, *options):
    tools = cuda_c.local_toolkit() or pytest.skip("needs the toolkit of CUDA 13")
    (folder / "demo.cu").write_text(SOURCE)
    command = [tools / "nvcc", "-shared", "-Xcompiler=-fPIC", "demo.cu", "-o", "demo.so", *options]
    subprocess.run([*command, f"-gencode=arch=compute_{sm},code=sm_{sm}"], cwd=folder, check=True)
    return folder / "demo.so"


def result(library):
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).run())"
    return int(subprocess.check_output([sys.executable, "-c", code, library]))


@pytest.mark.parametrize("options", [(), ("--precompile",)], ids=["text", "precompiled"])
@pytest.mark.parametrize("source", [75, 86])
def test_the_runtime_finds_lifted_code_at_the_end_of_a_library(card, source, options, tmp_path):
    stock = built(tmp_path, source, "-Xfatbin=-compress-all")
    assert result(stock) == NO_KERNEL_IMAGE
    wheelpatch("apply", stock, "--cc", card.sm, "-o", tmp_path / "patched", *options)
    [patched] = (tmp_path / "patched").rglob("demo.so")
    assert patched.stat().st_size > stock.stat().st_size
    assert result(patched) == 65536


def test_the_runtime_takes_a_lifted_device_link_whose_inputs_have_no_code(card, tmp_path):
    stock = built(tmp_path, 86, "-rdc=true", "-gencode=arch=compute_121,code=compute_121")
    assert result(stock) < 0
    wheelpatch("apply", stock, "--cc", card.sm, "-o", tmp_path / "patched")
    assert result(next((tmp_path / "patched").rglob("demo.so"))) == 65536


def test_a_disarmed_kernel_stops_the_program(card, tmp_path):
    library = built(tmp_path, card.sm, "--no-compress")
    assert result(library) == 65536
    subprocess.run(["cuobjdump", "-xelf", "all", library], cwd=tmp_path, check=True)
    cubins = (path.read_bytes() for path in tmp_path.glob("*.cubin"))
    [cubin] = (each for each in cubins if "scramble" in kernel_code(each))
    library.write_bytes(library.read_bytes().replace(cubin, disarmed(cubin, ["scramble"])[0]))
    assert result(library) == LAUNCH_FAILED


@pytest.mark.parametrize("sm", [52, 61, 75])
def test_tritons_lowered_kernels_agree_with_numpy(card, sm, tmp_path):
    pytest.importorskip("torch")
    package, site = Path(pytest.importorskip("triton").__path__[0]), tmp_path / "site"
    name = f"triton-{importlib.metadata.version('triton')}.dist-info"
    for each in (package, package.with_name(name)):
        shutil.copytree(each, site / each.name)
    [report] = wheelpatch("apply", site / name, "--cc", sm)["targets"]
    assert report["status"] == "patched"
    assembler = tmp_path / "ptxas"
    assembler.write_text(
        ASSEMBLER.format(ptxas=package / "backends/nvidia/bin/ptxas", card=card.sm)
    )
    assembler.chmod(0o700)
    env = os.environ | {"PYTHONPATH": str(site), "TRITON_PTXAS_PATH": str(assembler)}
    env["TRITON_CACHE_DIR"] = str(tmp_path / "cache")
    command = [sys.executable, "-c", POSING.format(site=str(site), sm=sm), KERNELS]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    expected = re.findall(r"@check\ndef (\w+)", KERNELS.read_text())
    assert re.findall(r"(?m)^(\w+) agrees$", done.stdout) == expected, done.stdout + done.stderr
