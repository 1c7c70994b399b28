"""PyTorch's ops from lifted kernels against the same from its own, on a real card.

It takes the PyTorch of the Python that `WHEELPATCH_TEST_PYTHON` names, or else of this one. That
must run on the card as it is. The installation is only read.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.end_to_end import op_check
from tests.helpers import frameworks
from tests.kernels.lifting import cuda_c, lifted_torch, torch_ops
from tests.simcard import host
from tests.simcard.card import Card
from wheelpatch.threads import ordered_map

WHERE = "import torch; torch.ones(1, device='cuda').add(1).cpu(); print(torch.__path__[0])"
# The errors of ops that compile their kernels at run time, and of those whose module is left out.
NOT_LIFTED = "nvrtc|no kernel image|named symbol not found|invalid device function"
WORKLOADS = Path(op_check.__file__).with_name("blackwell_workloads.py")


def results(python, folder, device, variables, ops=tuple(torch_ops.OPS)):
    """A process for each op, so that the driver compiles their modules side by side."""
    folder.mkdir()

    def run(op):
        command = [python, torch_ops.__file__, "run", device, folder, op]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return f"{op}: {done.stderr[-500:]}" if done.returncode else ""

    assert not list(filter(None, ordered_map(run, ops, os.cpu_count())))
    return folder


def differences(python, expected, found, ops=tuple(torch_ops.OPS), variables=None):
    command = [python, torch_ops.__file__, "compare", expected, found, *ops]
    return subprocess.check_output(command, env=variables, text=True).splitlines()


class Sides(NamedTuple):
    """A Python, and the variables under which it takes its own PyTorch and the lifted copy."""

    python: str
    stock: dict
    lifted: dict


@pytest.fixture(scope="module", params=["this card", "Pascal"])
def sides(request, tmp_path_factory):
    card = Card.real() or pytest.skip("needs an NVIDIA card")
    tools = cuda_c.local_toolkit() or pytest.skip("needs the toolkit of CUDA 13")
    python = os.environ.get("WHEELPATCH_TEST_PYTHON", sys.executable)
    asked = subprocess.run([python, "-c", WHERE], capture_output=True, text=True)
    if asked.returncode or card.sm < 90:  # An earlier card would run the cubins that were lifted.
        pytest.skip(f"needs a card from 9.0 on, and a PyTorch that runs on it, in {python}")
    sm = 61 if request.param == "Pascal" else card.sm
    package, work = Path(asked.stdout.strip()), tmp_path_factory.mktemp("torch")
    site = lifted_torch.lifted_copy(package, sm, work)
    lifted_torch.assemble_ahead(site, card.sm, tools)
    lifted = lifted_torch.variables(site)
    assert str(site) in subprocess.check_output([python, "-c", WHERE], env=lifted, text=True)
    return Sides(python, lifted_torch.variables(), lifted)


@pytest.mark.gpu
def test_lifted_and_original_kernels_agree_on_a_real_card(sides, tmp_path):
    expected = results(sides.python, tmp_path / "original", "cuda", sides.stock)
    found = results(sides.python, tmp_path / "from-lifted", "cuda", sides.lifted)
    assert not differences(sides.python, expected, found)


@pytest.mark.gpu
def test_attention_agrees_with_the_cpu_on_a_busy_real_card(sides):
    """A race between warps shows only on real hardware. Pascal gets tensor cores in software."""
    workloads = ["efficient_attention_at_length", "flash_attention_at_length"]
    done = subprocess.run([sides.python, WORKLOADS, *workloads], env=sides.lifted)
    assert done.returncode == 0


def faulty_ops(python, variables, folder, *options):
    """The ops of `op_db` that fail or differ from the CPU, each with the reason."""
    folder.mkdir()
    count = os.cpu_count()

    def share(first):
        command = [python, op_check.__file__, folder / str(first), *options]
        subprocess.run([*command, f"--first={first}", f"--every={count}"], env=variables)
        return op_check.read(folder / str(first)).values()

    lines = [line for lines in ordered_map(share, range(count), count) for line in lines]
    op_check.summarise(lines)
    assert lines
    return {each["op"]: each["detail"] for each in lines if each["outcome"] in ("fails", "wrong")}


@pytest.mark.gpu
def test_lifting_spoils_no_op_of_op_db_on_a_real_card(sides, tmp_path):
    found = faulty_ops(sides.python, sides.lifted, tmp_path / "lifted", "--samples=12")
    found = {op: why for op, why in found.items() if not re.search(NOT_LIFTED, why)}
    again = ("--samples=12", "--ops", ",".join(["add", *found]))
    anyway = faulty_ops(sides.python, sides.stock, tmp_path / "stock", *again)
    assert not {op: why for op, why in found.items() if op not in anyway}


@pytest.mark.corpus
def test_the_same_steps_work_on_the_simulated_card(tmp_path):
    """It cannot run the originals, so the CPU stands in. Only the modules of one op are lifted."""

    pooling = rb"max_pool_forward_nchw|avg_pool2d_out"
    python = frameworks.stock("torch-2.16")
    site = lifted_torch.lifted_copy(
        frameworks.site_packages(python) / "torch", 90, tmp_path, pooling
    )
    log = tmp_path / "card.log"
    variables = {**host.variables("torch-2.16", 90, log), "PYTHONPATH": str(site)}
    expected = results(python, tmp_path / "cpu", "cpu", variables, ["pool"])
    found = results(python, tmp_path / "from-lifted", "cuda", variables, ["pool"])
    assert {(each["image"], each["ptx_version"]) for each in host.events(log, "launch")} == {
        ("ptx", 86)
    }
    assert not differences(python, expected, found, ["pool"], variables)
