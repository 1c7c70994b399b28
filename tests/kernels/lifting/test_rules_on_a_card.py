"""The round trip with a real card as the judge of what both texts mean.

The card need not run the machine code: it compiles the original PTX and the lifted one.
"""

import shutil

import pytest

from tests.helpers import nvidia
from tests.kernels.lifting import round_trip
from tests.kernels.lifting.cases import CASES, DECLARATIONS
from tests.kernels.lifting.programs import program
from tests.kernels.lifting.test_rules import NEWER, with_conditional
from tests.simcard.card import Card, CudaError


def disagreements(card, ptxas, source, lowered_for):
    every = [*CASES, *NEWER, *map(program, range(16))]
    cases = {f"k{n}": case for n, case in enumerate(every) if case.since <= source}
    kernels = (round_trip.kernel(name, case) for name, case in cases.items())
    text = with_conditional(round_trip.module(DECLARATIONS + "".join(kernels), source))
    lifted = round_trip.lifted(nvidia.assemble(text, source, ptxas=ptxas), lowered_for)
    modules, words = (card.load(text), card.load(lifted)), round_trip.inputs()
    for name, case in cases.items():
        outputs = []
        try:
            outputs.extend(round_trip.run(module, name, words) for module in modules)
        except CudaError as error:  # The card's context is lost, so no other kernel can run.
            yield f"{name}, {'lifted' if outputs else 'original'}: {case.code[:300]}\n  {error}"
            return
        # The card's own tanh may be off by 2^-11 of itself, which is far more than the lowering's.
        ulps = 8192 if "tanh" in case.code else case.ulps
        if lines := round_trip.differences(*outputs, words, ulps):
            yield "\n  ".join([f"{name}: {case.code[:300]}", *lines[:2]])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("source", "lowered_for"),
    [(75, 75), (75, 61), (75, 52), (80, 80), (86, 75), (89, 89), (89, 61)],
)
def test_lifted_code_gives_what_its_source_does_on_a_real_card(source, lowered_for):
    card = Card.real() or pytest.skip("needs an NVIDIA card")
    ptxas = shutil.which("ptxas") or pytest.skip("needs ptxas on the PATH")
    if card.sm < source:
        pytest.skip("needs a card that takes the original PTX")
    wrong = list(disagreements(card, ptxas, source, lowered_for))
    print(*wrong, sep="\n")
    assert not wrong
