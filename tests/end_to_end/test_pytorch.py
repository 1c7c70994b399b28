"""PyTorch 2 with lifted kernels, on the simulated card.

docs/internals/pytorch.md gives the figures.

The first run lifts each wheel, which takes minutes. Later runs find its modules in the cache.
"""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.helpers import corpus, frameworks, image_check
from tests.helpers.scenarios import wheelpatch
from tests.simcard import host

pytestmark = pytest.mark.corpus

WORKLOADS = Path(__file__).with_name("pytorch_workloads.py")
OP_CHECK = Path(__file__).with_name("op_check.py")
FAMILY = {"torch-2.8": ["torch-2.8"], "torch-2.16": ["torch-2.16", "vision-0.29.2", "audio-2.11"]}
BUILDS = [("torch-2.16", 61), ("torch-2.16", 52), ("torch-2.16", 70), ("torch-2.8", 61)]
EVERYDAY = [
    *("convolutional_network", "transformer", "optimisers", "mixed_precision", "attention"),
    *("random_numbers", "long_tensors", "run_time_compilation", "loud_failures"),
]
# Prints the folders that NVIDIA's maths libraries were loaded from.
LOADED = r"""
import ctypes, pathlib, re, torch, torchaudio, torchvision
ctypes.CDLL(pathlib.Path(torch.__file__).with_name("lib") / "libtorch_cuda_linalg.so")
maps = open("/proc/self/maps").read()
print(*sorted(set(re.findall(r"nvidia/(\w+)/lib/libcu(?:blas|dnn|fft|solver|sparse)\.so", maps))))
print(torch.backends.cudnn.version())
"""


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pytorch")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def patched(work):
    @functools.cache
    def apply(name, sm):
        output = work / f"{name}-{sm}"
        [target] = wheelpatch("apply", corpus.wheel(name), "--cc", sm, "-o", output)["targets"]
        assert target["verdict"] == "patchable"
        assert not [each for each in target["trapped"] if "unknown-instruction" in each["cause"]]
        return Path(target["output"])

    return lambda name, sm=61: apply(name, sm)


@pytest.fixture(scope="module")
def installed(work, patched):
    @functools.cache
    def install(name, sm):
        python = frameworks.empty(name, work / f"{name}-{sm}-installed")
        for each in FAMILY[name]:
            frameworks.install(python, patched(each, sm))
        return python

    return lambda name, sm=61: install(name, sm)


def run(python, *arguments, env):
    done = subprocess.run([python, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("name", "sm"), BUILDS)
def test_there_is_an_image_wherever_7_5_has_one(patched, name, sm):
    report = image_check.check(patched(name, sm), sm, sample=10, like=75)
    assert (report.missing, report.failures) == ([], {})
    assert report.ptx > 300


@pytest.mark.parametrize(("name", "sm"), BUILDS)
def test_smoke_passes(installed, name, sm):
    python, variables = installed(name, sm), host.variables(name, sm)
    if name == "torch-2.8":  # Too little of cuDNN's graph interface is simulated for gradients.
        variables["TORCH_CUDNN_V8_API_DISABLED"] = "1"
    [report] = wheelpatch("smoke", "--python", python, env=variables)["targets"]
    # There is no Triton here. test_triton.py runs the compiled function.
    assert {each["op"] for each in report["results"] if each["status"] != "pass"} == {"compile"}


@pytest.mark.parametrize(
    ("name", "workloads"),
    [
        ("torch-2.8", ["older_cudnn_interface", *EVERYDAY]),
        ("torch-2.16", [*EVERYDAY, "architectures", "chunked_loss"]),
        ("torch-2.16", ["vision", "audio"]),
        ("torch-2.16", ["text_generation", "llama", "llama_in_float16", "resnet_training"]),
        ("torch-2.16", ["stable_diffusion", "stable_diffusion_in_float16"]),
    ],
)
def test_programs_agree_with_the_cpu(installed, name, workloads):
    output = run(installed(name), WORKLOADS, *workloads, env=host.variables(name, 61))
    assert output.count(" agrees\n") == len(workloads)


@pytest.mark.parametrize("sm", [61, 52, 70])
def test_attention_and_cudnn_compute_by_the_ways_that_are_meant(installed, sm, tmp_path):
    log = tmp_path / "log"
    workloads = "attention", "attention_with_dropout", "attention_memory", "cudnn_layers"
    python = installed("torch-2.16", sm)
    run(python, WORKLOADS, *workloads, env=host.variables("torch-2.16", sm, log))
    launched = " ".join(event["kernel"] for event in host.events(log, "launch"))
    assert set(re.findall(r"fmha_cutlass(.)_(f\d+)\w*?_(sm\d\d)", launched)) == {
        ("F", "f32", "sm75"),
        ("B", "f32", "sm75"),
    }
    assert {event["message"].removeprefix("cudnn") for event in host.events(log, "cudnn")} == {
        *("ConvolutionForward", "ConvolutionBackwardData", "ConvolutionBackwardFilter"),
        *("BatchNormalizationForwardTrainingEx", "BatchNormalizationForwardInference"),
        *("BatchNormalizationBackwardEx", "RNNForward", "RNNBackwardData_v8"),
        *("RNNBackwardWeights_v8", "SpatialTfSamplerForward", "SpatialTfSamplerBackward"),
    }


def test_bitsandbytes_computes_in_4_bits_beside_it(installed, tmp_path):
    """On 5.2, since the simulated card cannot run the cubins that Pascal and Volta get."""
    python = installed("torch-2.16", 52)
    [target] = wheelpatch("apply", corpus.wheel("bnb-0.50"), "--cc", 52, "-o", tmp_path)["targets"]
    frameworks.install(python, target["output"])
    run(python, WORKLOADS, "quantisation", env=host.variables("torch-2.16", 52))


@pytest.mark.parametrize(("dtype", "every"), [("float32", "1"), ("float16", "4"), ("int64", "1")])
def test_no_op_is_wrong_and_95_in_100_pass(installed, dtype, every, tmp_path):
    options = tmp_path / "results", "--dtype", dtype, "--every", every
    output = run(installed("torch-2.16"), OP_CHECK, *options, env=host.variables("torch-2.16", 61))
    counts = {
        word: int(count) for count, word in map(str.split, output.splitlines()[1].split(", "))
    }
    assert counts["wrong"] == 0
    assert counts["pass"] > 50 and counts["pass"] >= 19 * counts["fails"], output


def test_pip_installs_the_patched_wheels_and_they_load_cuda_12(patched, tmp_path):
    subprocess.run([frameworks.environment("torch-2.16"), "-m", "venv", tmp_path], check=True)
    python = tmp_path / "bin/python"
    frameworks.pip(python, "install", "--no-compile", *map(patched, FAMILY["torch-2.16"]))
    frameworks.pip(python, "check")
    folders = run(python, "-c", LOADED, env={**os.environ, "LD_BIND_NOW": "1"})
    assert folders.split() == ["cublas", "cudnn", "cufft", "cusolver", "cusparse", "91002"]


def test_reverting_gives_the_published_wheel(patched, tmp_path):
    wheelpatch("revert", patched("torch-2.16"), "-o", tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    assert corpus.sha256(wheel) == corpus.WHEELS["torch-2.16"]["sha256"]
