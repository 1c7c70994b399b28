"""A wheel file."""

import re
import tempfile
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion

from wheelpatch.errors import FormatError
from wheelpatch.formats.blob import Blob
from wheelpatch.packages.distribution import Distribution
from wheelpatch.packages.record import Digest, Hasher
from wheelpatch.packages.reopened import ReopenedFile
from wheelpatch.packages.scratch import Scratch, require_space
from wheelpatch.packages.zip_reader import UNPACK, ZipEntry, ZipReader
from wheelpatch.progress import Meter
from wheelpatch.threads import meanwhile

# What browsers and file managers add to the name of a second copy.
_COPY_MARK = re.compile(r"(?:\s*\(\d+\)|(?: -)? copy(?: \d+)?)*\.whl(?:\.\d+|\.zip)?$", re.I)


class Wheel(Distribution):
    """Opened members are unpacked in `scratch`, on the output's disk, or else in TMPDIR."""

    archive: ZipReader
    installed = False

    def __init__(self, path: Path, scratch: Path | None = None) -> None:
        super().__init__()
        self.location = path
        self._scratch = scratch or Path(tempfile.gettempdir())
        other_disk = "choose another disk with -o" if scratch else "set TMPDIR to a larger disk"
        self._no_room = f"Free some space, or {other_disk}."
        self._unpacked = Scratch(self._scratch)
        self._hashed = self._closing = False
        self._awaited: set[str] = set()
        self._hashing = threading.Lock()
        self._file = ReopenedFile(path)
        with self._file.held():
            self.archive = ZipReader(self._file)
        self._named_after(self._find_dist_info())

    def __enter__(self) -> "Wheel":
        self._closing = False
        self._files.enter_context(self._file.held())
        return self

    def _find_dist_info(self) -> str:
        pattern = re.compile(r"[^/]+\.dist-info(?=/(?:METADATA|WHEEL)$)")
        folders = {found[0] for name in self.members if (found := pattern.match(name))}
        if len(folders) != 1:
            is_named_so = ".whl" in self.location.name.lower()
            raise FormatError(
                f"This is not a wheel: it has {len(folders)} .dist-info folders instead of one.",
                "Give the .whl file that pip downloads." if is_named_so else UNPACK,
            )
        return folders.pop()

    @cached_property
    def members(self) -> Mapping[str, int]:
        entries = self.archive.entries
        return {name: entry.size for name, entry in entries.items() if not name.endswith("/")}

    @property
    def reinstall(self) -> str:
        return "Get the stock wheel again from its publisher, and patch that."

    def size(self, member: str) -> int | None:
        return self.members.get(member)

    @property
    def platform(self) -> str:
        tag = self.file_name.removesuffix(".whl").rpartition("-")[2]
        return "windows" if tag.startswith("win") else super().platform

    def stream(self, member: str) -> Iterator[bytes]:
        return self.archive.stream(self.archive.entries[member])

    def prepare(self, members: Collection[str], *, hashed: bool = False) -> None:
        self._awaited = {name for name in members if name not in self._opened}
        total = sum(self.members[name] for name in self._awaited)
        require_space(self._scratch, total, self._no_room)
        self._hashed = hashed

    def _open(self, member: str, meter: Meter, files: ExitStack) -> Blob:
        data = meter.count(self.stream(member))
        hasher = Hasher() if self._hashed and member not in self._digests else None
        data = hasher.through(data) if hasher else data
        blob = self._unpacked.unpack(data, self.members[member], files)
        if hasher:
            self._digests[member] = hasher.digest
        if member in self._awaited:
            self._awaited.discard(member)
            if self._hashed and not self._awaited:
                self._files.enter_context(meanwhile(self._hash_the_rest))
        return blob

    def _hash_the_rest(self) -> None:
        """Hash the other members while the caller's analysis leaves a core idle."""
        for member in self.members:
            if not self._closing:
                self.digest(member)

    def digest(self, member: str) -> Digest:
        with self._hashing:
            return super().digest(member)

    def close(self) -> None:
        self._closing = True
        super().close()
        self._unpacked.close()

    @property
    def file_name(self) -> str:
        """The file's own name where that is sound, as its tags can differ from the metadata's."""
        name = _COPY_MARK.sub(".whl", self.location.name)
        try:
            sound = parse_wheel_filename(name)[0] == self.name and re.fullmatch(r"[\w.+!-]+", name)
        except (InvalidWheelFilename, InvalidVersion):
            sound = False
        return name if sound else super().file_name

    def wheel_entries(self) -> Iterator[ZipEntry]:
        return iter(self.archive.entries.values())
