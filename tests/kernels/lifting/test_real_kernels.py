"""The round trip on a framework's own kernels, and a sample of PyTorch's for NVIDIA's assembler."""

import random
import re
import subprocess

import numpy as np
import pytest

from tests.helpers import corpus, driver_check, frameworks, image_check, nvidia
from tests.helpers.scenarios import installation
from tests.kernels.lifting.libraries import forget_hashes, keep_one_image
from tests.kernels.lifting.round_trip import assembled, load
from wheelpatch.cuda.libraries import nvidia_library
from wheelpatch.formats.cubin import kernel_names
from wheelpatch.kernels.lifting.decoding import disassembler
from wheelpatch.kernels.lifting.module import lift, prepare
from wheelpatch.kernels.lowering import lower
from wheelpatch.kernels.traps import Trapped

pytestmark = pytest.mark.corpus


def test_tensorflow_passes_smoke_with_only_machine_code_for_7_5(tmp_path):
    """Each module's PTX for 7.0 is assembled for 7.5, and that cubin is all that its fatbin keeps.

    To save ptxas half an hour, the kernels that `smoke` does not launch are made to trap first.
    """
    with installation("tf-1.15", tmp_path) as framework:
        stock = framework.smoke(70)
        launched = {launch["kernel"] for launch in stock.launches}

        def unwanted(name):
            return None if name in launched else Trapped(name, "unsafe", "")

        def machine_code(entries):
            texts = [e for e in entries if e.kind == image_check.PTX and e.arch == 70]
            text = texts[0].image().rstrip(b"\0") if texts else b""
            if b".entry" not in text or driver_check.RELOCATABLE.search(text):
                return None
            cubin = assembled(lower(text, 70, unwanted).text)
            return None if nvidia_library(kernel_names(cubin)) else (image_check.CUBIN, 75, cubin)

        site_packages = frameworks.site_packages(framework.python)
        [library] = site_packages.rglob("_pywrap_tensorflow_internal.so")
        assert keep_one_image(library, machine_code) > 150
        forget_hashes(site_packages, "tensorflow_gpu")
        assert not framework.smoke(61, "elementwise", passes=False).own_passes
        [report] = framework.command("apply", "--cc", "6.1", "--allow-partial")["targets"]
        assert not [each for each in report["trapped"] if "unknown-instruction" in each["cause"]]
        smoked = framework.smoke(61)
    assert smoked.own_passes == stock.own_passes >= {"sort", "top-k", "where", "fp16"}
    assert smoked.images == {("ptx", 61)}
    # CUB plans its launches for the architecture that is reported, which must still be 7.0.
    assert smoked.sort_passes == stock.sort_passes


@pytest.mark.parametrize(
    ("name", "count"),
    [
        pytest.param("vision-0.29.2", 3, marks=pytest.mark.ci),
        pytest.param("audio-2.11", 3, marks=pytest.mark.ci),
        ("torch-2.8", 20),
        pytest.param("torch-2.16", 12, marks=pytest.mark.ci),
    ],
)
def test_a_sample_of_a_publishers_cubins_lifts_and_assembles_for_6_1(name, count):
    cubins = [
        entry
        for place, fatbin in driver_check.fatbins(corpus.wheel(name))
        for entry in image_check.entries(fatbin)
        if (entry.kind, entry.arch) == (image_check.CUBIN, 75)
        and (entry.size or len(entry.payload)) < 300_000
        and not nvidia_library(kernel_names(entry.image()), place)
    ]
    chosen = [entry.image() for entry in random.Random(0).sample(cubins, count)]
    prepare(chosen, 61)
    for cubin in chosen:
        result = lift(cubin, 61)
        lowered = lower(result.text, 61)
        assert "unknown-instruction" not in {t.cause for t in result.trapped + lowered.trapped}
        ours = nvidia.assemble(lowered.text, 61)
        assert sorted(kernel_names(ours)) == sorted(kernel_names(cubin))


@pytest.mark.ci
def test_bitsandbytes_kernels_that_call_functions_compiled_apart_are_lifted_and_right():
    """Its library has each kernel twice: in an object, and in the cubin that was linked from it."""
    name = "_Z33kPreconditionOptimizer32bit1StateIfLi1ELi4096ELi8EEvPT_S1_PfS2_ffffiffi"
    cubins = [
        entry.image()
        for place, fatbin in driver_check.fatbins(corpus.wheel("bnb-0.50"))
        if "cuda118" in place
        for entry in image_check.entries(fatbin)
        if (entry.kind, entry.arch) == (image_check.CUBIN, 75)
    ]
    results = [lift(cubin, 61) for cubin in cubins]
    assert {each.cause for result in results for each in result.trapped} == {"stub"}
    texts = [result.text for result in results if name.encode() in result.text]
    assert len(texts) == 2
    gradient, momentum = np.random.default_rng(0).normal(size=(2, 8192)).astype(np.float32)
    beta, one, zero = np.float32([0.9, 1, 0])
    for text in texts:
        norm = np.zeros(1, np.float32)
        load(lower(text, 61).text, 61).launch(
            *(name, 2, 512, gradient, gradient, momentum, norm),
            *(beta, zero, zero, zero, np.int32(2), one, one, np.int32(len(gradient))),
        )
        assert norm[0] == pytest.approx(np.sum((beta * momentum + gradient) ** 2), rel=1e-5)


@pytest.mark.parametrize("sm", [90, 120])
def test_ptxas_keeps_the_count_that_is_tested_before_a_loop(sm, tmp_path):
    """In PyTorch 2.11's `any`, a loop of shuffles is skipped unless its count is at least 2.

    The simulated card cannot run what ptxas makes of that, so the machine code is read: the
    register that is compared with 2 must be the one that was set to 32 on the way there.
    """
    mark = re.compile(r"ILi512ELi1ENS0_8ReduceOpIbN\w+or_kernel_cuda")
    fatbins = (fatbin for _, fatbin in driver_check.fatbins(corpus.wheel("torch-2.11")))
    found = (e for fatbin in fatbins for e in image_check.entries(fatbin) if e.arch == 86)
    cubin = next(image for e in found if b"ZNS0_14or_kernel_cuda" in (image := e.image()))

    def unwanted(name):
        return None if mark.search(name) else Trapped(name, "unsafe", "")

    (tmp_path / "cubin").write_bytes(assembled(lower(lift(cubin, sm).text, sm, unwanted).text, sm))
    listing = subprocess.check_output([disassembler(), "-c", tmp_path / "cubin"], text=True)
    steps = r"MOV\S* (U?R\d+), (?:RZ, RZ, )?0x20 ;[^;]*BAR\.SYNC[^;]*;"
    steps += r"[^;]*ISETP\S* \w+, \w+, (\w+), 0x2,"
    pairs = re.findall(steps, listing)
    assert pairs and all(count == tested for count, tested in pairs)
