"""Members that are inflated and hashed piece by piece, against `zipfile` and `hashlib`."""

import hashlib
import io
import itertools
import random
import threading
import zipfile

import pytest

from wheelpatch.formats.blob import WINDOW, BytesBlob
from wheelpatch.packages.record import Hasher, hashed_meanwhile
from wheelpatch.packages.zip_reader import ZipReader
from wheelpatch.threads import alongside, meanwhile

NOISE = random.Random(0).randbytes(WINDOW // 2)


@pytest.mark.parametrize(
    "data",
    [b"", bytes(WINDOW), bytes(WINDOW + 1), NOISE, NOISE + bytes(3 * WINDOW) + NOISE + bytes(300)],
    ids=["empty", "whole pieces", "a byte more", "incompressible", "mixed"],
)
def test_a_member_comes_out_whole_in_bounded_pieces(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("member", data)
    reader, hasher = ZipReader(BytesBlob(file.getvalue())), Hasher()
    pieces = list(hasher.through(reader.stream(reader.entries["member"])))
    assert b"".join(pieces) == data
    assert max(map(len, pieces), default=0) <= WINDOW
    assert hasher.digest.sha256 == hashlib.sha256(data).hexdigest()


def test_slow_work_alongside_holds_the_items_back():
    seen, free = [], threading.Semaphore(1)

    def note(item):
        free.acquire()
        seen.append(item)

    for item in alongside(note, range(50), behind=3):
        assert item - len(seen) <= 3
        if item > 2:
            free.release(3 if item == 49 else 1)
    assert seen == list(range(50))


@pytest.mark.parametrize("failing", [0, 5, 19])
def test_an_error_alongside_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        list(alongside(lambda item: 1 / (item - failing), range(20)))


def test_steps_taken_meanwhile_are_dropped_when_the_block_ends():
    begun = threading.Event()
    with meanwhile(begun.set() for _ in itertools.count()):
        assert begun.wait(60)
    begun.clear()
    assert not begun.wait(0.05)


def test_an_error_meanwhile_reaches_only_whoever_waits():
    with meanwhile(1 / item for item in (1, 0)):
        pass
    with meanwhile(1 / item for item in (1, 0)) as finish, pytest.raises(ZeroDivisionError):
        finish()


def test_without_a_thread_the_steps_are_taken_by_whoever_waits(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with hashed_meanwhile(map(BytesBlob, [NOISE, b"end"])) as digest:
        assert digest().sha256 == hashlib.sha256(NOISE + b"end").hexdigest()
