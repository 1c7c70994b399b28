"""Samples of the round trip in `compiled.py`, on the simulated card and on a real one."""

import subprocess

import pytest

from tests.kernels.lifting import compiled, cuda_c
from tests.simcard.card import Card
from wheelpatch.kernels.lifting.decoding import disassembler
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lower

SAMPLES = [("random", range(100, 150)), ("library", range(30))]


def unequal(module, *route):
    return [each for each in module.outcomes(*route) if each.kind != "equal"]


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize(("kind", "seeds"), SAMPLES)
@pytest.mark.parametrize(
    "route", [("11.8", 52, "linked"), ("12.9", 61, "whole"), ("13.0", 120, "object")], ids=str
)
def test_lifted_kernels_give_what_their_ptx_does(kind, seeds, route):
    assert not unequal(compiled.Module(kind, seeds), *route)


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize("sm", compiled.CARDS)
def test_a_move_to_a_uniform_register_can_be_a_shuffle(sm):
    for seed in (222, 966):
        assert not unequal(compiled.Module("random", [seed]), "11.8", sm, "whole")


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize(("first", "build"), [(0, "whole"), (200, "linked")])
def test_ptxas_makes_the_same_program_of_lifted_ptx(first, build):
    """Kernel 46 votes under a mask that a vote made. In 235, ptxas overlooks a guarded write."""
    outcomes = compiled.Module("random", range(first, first + 50)).second_trip("12.9", build)
    assert [each.kind for each in outcomes] == ["equal"] * 50


@pytest.mark.corpus
@pytest.mark.ci
def test_lanes_that_return_from_a_recursion_spoil_no_uniform_register(tmp_path):
    """A warp's lanes share those. Kernel 346 once lost an address to a `R2UR`, on a real card."""
    module = compiled.Module("random", [346])
    assert [each.kind for each in module.second_trip("13.0", "whole")] == ["equal"]
    text = lower(lift(cuda_c.cubin(module.text, "13.0", "--fmad=false"), 90).text, 90).text
    (tmp_path / "cubin").write_bytes(cuda_c.cubin(text, "13.0", sm=90))
    listing = subprocess.check_output([disassembler(), tmp_path / "cubin"], text=True)
    assert "CALL" in listing and "R2UR" not in listing


@pytest.mark.gpu
@pytest.mark.parametrize("arch", [75, 86])
@pytest.mark.parametrize("number", [*range(8), -2, -1])
def test_lifted_kernels_give_what_their_ptx_does_on_a_real_card(number, arch):
    """It takes the CUDA 13 whose ptxas is on PATH. The code for 6.1 runs on the card too."""
    card, tools = Card.real() or pytest.skip("needs an NVIDIA card"), cuda_c.local_toolkit()
    if not tools or card.sm < 75:
        pytest.skip("needs the toolkit of CUDA 13, and a card that it knows")
    module = compiled.Module(*compiled.MODULES[number], card, tools, arch)
    routes = ("13.0", card.sm, "whole"), ("13.0", 61, "linked")
    wrong = [f"{route} {each}" for route in routes for each in unequal(module, *route)]
    assert not wrong, "\n".join(wrong)
