"""What a wheel file and an installed Python distribution have in common."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property

from packaging.utils import canonicalize_name

from wheelpatch.formats.blob import Blob
from wheelpatch.packages.package import STATE, Package
from wheelpatch.packages.record import Record, record_signatures
from wheelpatch.packages.seams import Stretch
from wheelpatch.packages.zip_reader import ZipEntry, ZipReader


def parse_headers(data: bytes) -> Message:
    return HeaderParser().parsestr(data.decode("utf-8-sig", "replace"))


def requirements_in(metadata: bytes) -> tuple[str, ...]:
    """The `Requires-Dist` lines of a METADATA file."""
    return tuple(map(str, parse_headers(metadata).get_all("Requires-Dist", [])))


class Distribution(Package):
    """Its metadata is in the folder `dist_info`, and a wheel can be written from it."""

    is_distribution = True
    archive: ZipReader | None = None
    """The zip archive that holds the members, if they are not files of their own."""

    def _named_after(self, dist_info: str) -> None:
        self.dist_info = dist_info
        self.state = f"{dist_info}/{STATE}"
        self.record_name = f"{dist_info}/RECORD"
        self.wheel_file_name = f"{dist_info}/WHEEL"
        name, _, version = dist_info.removesuffix(".dist-info").rpartition("-")
        self._spelled, self.version = (name, version) if name else (version, "0")
        self.name = canonicalize_name(self._spelled)

    def stretches(self, member: str, changes: Iterable[range]) -> Iterable[Stretch]:
        """The parts of a member's deflate stream that stay as they are when these ranges change."""
        return ()

    def hashing(self) -> Iterator[object]:
        """The steps that are left toward the hashes of the archive and of its members."""
        return iter(())

    def _read_if_there(self, member: str) -> bytes:
        return self.read(member) if self.has(member) else b""

    def headers(self, file: str) -> Message:
        """The fields of METADATA or WHEEL."""
        return parse_headers(self._read_if_there(f"{self.dist_info}/{file}"))

    @property
    def metadata_name(self) -> str | None:
        name = f"{self.dist_info}/METADATA"
        return name if self.has(name) else None

    @property
    def requires(self) -> tuple[str, ...]:
        return requirements_in(self._read_if_there(f"{self.dist_info}/METADATA"))

    @cached_property
    def record(self) -> Record:
        return Record(self._read_if_there(self.record_name))

    @property
    def ledger_name(self) -> str:
        return "RECORD"

    def _row_of(self, member: str) -> str:
        """The path by which RECORD knows a member."""
        return member

    def claim(self, member: str) -> str | None:
        if member in (self.record_name, *record_signatures(self.record_name)):
            return ""
        return self.record.sha256(self._row_of(member))

    def recorded(self, member: str) -> str | None:
        return self.record.fields.get(self._row_of(member))

    @property
    def file_name(self) -> str:
        """The name of a wheel with these files, from its metadata."""
        wheel = self.headers("WHEEL")
        tags = [str(tag).strip().split("-") for tag in wheel.get_all("Tag", [])]
        columns = zip(
            *[tag for tag in tags if len(tag) == 3] or [["py3", "none", "any"]], strict=True
        )
        build = [str(value) for value in wheel.get_all("Build", [])[:1]]
        joined = (".".join(dict.fromkeys(column)) for column in columns)
        parts = [self._spelled, self.version, *build, *joined]
        return "-".join(re.sub(r"[^A-Za-z0-9_.+!]+", "_", part.strip()) for part in parts) + ".whl"

    @abstractmethod
    def wheel_entries(self) -> Iterator[ZipEntry]:
        """The members of a wheel with these files, in order."""

    @contextmanager
    def exported(self, member: str) -> Iterator[Blob]:
        """A member as a wheel holds it, without what its installer put in."""
        yield self.open(member)
