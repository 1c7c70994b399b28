import random
import re
import struct
import zipfile

import pytest

from tests.formats.cubins import SOURCE, cubin
from tests.helpers import corpus, nvidia
from tests.helpers.driver_check import fatbins_in
from tests.helpers.image_check import PTX, entries
from wheelpatch.errors import CannotServeError
from wheelpatch.formats.cubin import read_cubin
from wheelpatch.kernels.routes import relabel, sibling_of


def needing(registers=None, shared=None):
    """The 3.7 cubin, with its larger kernel's needs rewritten."""
    data = bytearray(cubin(37))
    if shared:
        struct.pack_into("<Q", data, data.rindex(struct.pack("<QI", 1236, 0)), shared)
    if registers:
        attribute = b"\x04\x2f\x08\x00"
        struct.pack_into("<I", data, data.index(attribute) + 8, registers)
        struct.pack_into("<I", data, data.rindex(attribute) + 8, registers)
    return bytes(data)


def test_only_two_cards_have_a_sibling():
    assert {sm: sibling_of(sm) for sm in range(20, 130) if sibling_of(sm)} == {35: 37, 50: 52}


@pytest.mark.parametrize(("source", "target"), [(37, 35), (52, 50)])
def test_only_the_real_architecture_changes(source, target):
    relabelled = relabel(cubin(source), target)
    assert relabelled.cubin == cubin(source)[:48] + bytes([target]) + cubin(source)[49:]


@pytest.mark.parametrize(("source", "target"), [(52, 35), (37, 30), (120, 50)])
def test_no_other_pair_is_relabelled(source, target):
    with pytest.raises(CannotServeError, match="cannot be relabelled"):
        relabel(cubin(source), target)


def test_a_kernel_at_the_card_s_limits_is_relabelled():
    assert read_cubin(relabel(needing(registers=64, shared=49152), 35).cubin).arch == 35


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ({"shared": 49153}, r"mix\(char, Pair, short, int\*\) needs 49153 bytes of shared.* 49152"),
        ({"registers": 65}, r"mix\(.*needs 73728 registers a block.* 65536"),
        ({"registers": 256}, "needs 256 registers a thread.* 255"),
    ],
)
def test_a_kernel_past_the_card_s_limits_is_named(needs, message):
    with pytest.raises(CannotServeError, match=message):
        relabel(needing(**needs), 35)


@pytest.mark.corpus
@pytest.mark.ci
@pytest.mark.parametrize(("source", "target"), [(37, 35), (52, 50)])
def test_the_result_is_what_ptxas_makes_for_the_card(source, target):
    assert relabel(cubin(source), target).cubin == nvidia.assemble(SOURCE, target)


@pytest.fixture(scope="module")
def real_modules():
    """A seeded sample of TensorFlow's PTX, without the largest modules."""
    with zipfile.ZipFile(corpus.wheel("tf-1.11")) as wheel:
        [library] = (name for name in wheel.namelist() if name.endswith("_internal.so"))
        found = (each for _, fatbin in fatbins_in(wheel.open(library)) for each in entries(fatbin))
        texts = [
            each.image().rstrip(b"\0") for each in found if (each.kind, each.arch) == (PTX, 35)
        ]
    texts = [text for text in texts if b".entry" in text and len(text) < 300_000]
    return random.Random(0).sample(texts, 40)


@pytest.mark.corpus
@pytest.mark.parametrize(("source", "target"), [(37, 35), (52, 50)])
def test_so_it_is_for_real_modules(real_modules, source, target):
    for text in real_modules:
        if source == 37:  # With twice the registers, it would give a thread more of them.
            bounds = rb"\1 .maxntid 256, 1, 1 .minnctapersm 1 {"
            text = re.sub(rb"(\.entry[^{]*?\))[^{()]*\{", bounds, text)
        relabelled = relabel(nvidia.assemble(text, source), target)
        assert relabelled.cubin == nvidia.assemble(text, target)
