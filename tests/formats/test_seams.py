"""A changed member that keeps stretches of its old deflate stream, as `zipfile` reads it."""

import io
import random
import zipfile
import zlib
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import builders
from tests.simcard.fatbins import PTX, entry, fatbin
from wheelpatch import api
from wheelpatch.formats.blob import BytesBlob
from wheelpatch.packages.seams import Seam, stretches
from wheelpatch.packages.zip_reader import ZipReader
from wheelpatch.packages.zip_writer import ZipWriter

REACH = 32 << 10


@cache
def code_like(size, seed=0):
    """Noise between repeats of every length and distance, as in a library."""
    rng = random.Random(seed)
    data = bytearray(rng.randbytes(REACH))
    while len(data) < size:
        start = len(data) - rng.randrange(300, REACH - 300)
        data += rng.randbytes(40) + data[start : start + rng.choice([4, 9, 40, 300])]
    return bytes(data[:size])


class Member:
    def __init__(self, plain, level=6):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
            archive.writestr("member", plain)
        reader = ZipReader(BytesBlob(file.getvalue()))
        self.plain, self.entry, self.seams = plain, reader.entries["member"], [Seam(0, 0, 0)]
        assert b"".join(reader.stream(self.entry, self.seams)) == plain
        self.packed = reader.parts(self.entry)[1]

    def changed(self, changes):
        """Change these ranges, check what `zipfile` then reads, and return the stretches kept."""
        new = bytearray(self.plain)
        for change in changes:
            new[change.start : change.stop] = bytes(
                byte ^ 1 for byte in map(new.__getitem__, change)
            )
        kept = list(stretches(self.packed, BytesBlob(self.plain), self.seams, changes))
        pieces, done = [], 0
        for stretch in kept:
            pieces += [bytes(new[done : stretch.start]), stretch]
            done = stretch.end
        writer = ZipWriter(file := io.BytesIO())
        writer.add(self.entry, [*pieces, bytes(new[done:])], len(new))
        writer.finish()
        with zipfile.ZipFile(file) as archive:  # It checks the CRC too.
            assert archive.read("member") == new
        return kept


@pytest.fixture(scope="module")
def member():
    return Member(code_like(6 << 20))


@pytest.mark.parametrize("level", [1, 6, 9])
def test_most_of_a_stream_is_kept_around_one_change(level):
    member = Member(code_like(6 << 20), level)
    kept = member.changed([range(3 << 20, (3 << 20) + 8)])
    assert len(kept) == 2
    assert sum(each.end - each.start for each in kept) > len(member.plain) // 2


@settings(max_examples=25)
@given(st.data())
def test_changes_on_either_side_of_a_seam_and_of_its_reach(member, data):
    places = st.builds(
        lambda seam, away, by: max(seam.plain - away + by, 0),
        st.sampled_from(member.seams),
        st.sampled_from([0, 300, REACH // 2, REACH]),
        st.integers(-2, 2),
    )
    sizes = st.sampled_from([1, 2, 2000])
    changes = data.draw(st.lists(st.builds(lambda at, n: range(at, at + n), places, sizes)))
    member.changed(changes)


def test_headers_within_the_data_are_no_seams():
    """Deflate stores another deflate stream as it is, with headers that look like its own."""
    member = Member(zlib.compress(code_like(6 << 20)))
    assert len(member.seams) > 4
    assert member.changed([range(1 << 20, (1 << 20) + 1)]) == []


def test_a_patched_wheel_keeps_its_stream_and_can_be_patched_again_and_reverted(tmp_path):
    kernels = fatbin(entry(PTX, 35, builders.KERNELS + b"\0"))
    library = builders.library(code_like(3 << 20, 1), kernels, code_like(3 << 20, 2))
    stock = builders.wheel(tmp_path, {"demo/lib.so": library + b"\0libcudart.so.9.0\0"})

    def patched(wheel, card, folder):
        output = api.apply(wheel, card, output=tmp_path / folder).targets[0].output
        builders.check_record(output)
        return output

    first = patched(stock, "3.0", "first")
    old, new = stock.read_bytes(), first.read_bytes()
    samples = [old[at : at + 64] for at in range(0, len(old), 1 << 16)]
    assert sum(sample in new for sample in samples) > len(samples) // 2

    again, direct = patched(first, "3.0,3.5", "again"), patched(stock, "3.0,3.5", "direct")
    assert builders.members_of(again) == builders.members_of(direct)
    for wheel in (first, again):
        back = api.revert(wheel, output=wheel.parent / "back").targets[0].output
        assert back.read_bytes() == old
