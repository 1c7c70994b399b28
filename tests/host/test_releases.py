"""PyTorch's relinking and steering on each published release that needs them."""

import ast

import pytest

from tests.helpers import corpus
from wheelpatch.facts.toolkit_clues import detect_toolkit
from wheelpatch.formats.blob import chunks
from wheelpatch.host import relinking
from wheelpatch.packages.wheel import Wheel
from wheelpatch.patching.plan import MemberPlan
from wheelpatch.signatures import load_signatures
from wheelpatch.verdict.host_findings import adapt

pytestmark = pytest.mark.corpus

ATTENTION = {"attention in float16"}
CUDA_13 = {*ATTENTION, "relinked", "cuDNN's graph interface", "bitsandbytes' library for CUDA 13"}
LISTS = {*CUDA_13, "kernels for lists of tensors"}
LATEST = {*LISTS, "Triton"}
EXPECTED = {
    **dict.fromkeys(["2.8", "2.9", "2.10"], ATTENTION),
    "2.11": CUDA_13,
    "2.12": LISTS,
    **dict.fromkeys(["2.13", "2.14", "2.15", "2.16"], LATEST),
}


@pytest.mark.parametrize("release", EXPECTED)
def test_each_entry_matches_and_leaves_valid_python(release):
    path = corpus.wheel(f"torch-{release}")
    with Wheel(path) as wheel:
        framework = load_signatures().framework_for(wheel.name, wheel.version, wheel.platform)
        blobs = {name: wheel.open(name) for name in wheel.members if framework.wants(name)}
        toolkit = detect_toolkit(wheel.requires, blobs, {})
        assert relinking.obstacles(framework, toolkit, blobs) == {}
        findings = adapt(framework, toolkit, 61, {}).findings
        assert {each.data.get("name", each.code) for each in findings} == EXPECTED[release]
        planned = relinking.edits(framework, toolkit, [61], blobs, {})
        for name, edits in planned.items():
            edited = MemberPlan(name, blobs[name], tuple(edits)).edited()  # Fails if two overlap.
            if name.endswith(".py"):
                ast.parse(b"".join(chunks(edited)))
        # This steering has no finding, and would be left out in silence if it did not match.
        loss = "torch/nn/modules/linear_cross_entropy_options.py"
        assert (loss in planned) is (loss in wheel.members)
        # The header that gives the kernels for lists of tensors 32 KB of parameters.
        header = wheel.read("torch/include/ATen/native/cuda/MultiTensorApply.cuh")
        assert (b"CUDART_VERSION >= 13000" in header) is (EXPECTED[release] >= LISTS)
    if f"torch-{release}" in corpus.RELEASES:  # Together they would take 5 GB.
        path.unlink()
