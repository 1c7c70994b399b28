"""RECORD, the list of a distribution's files with their hashes."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from wheelpatch.errors import FormatError
from wheelpatch.formats.blob import Blob
from wheelpatch.threads import alongside, meanwhile


@dataclass(frozen=True, slots=True)
class Digest:
    sha256: str
    size: int

    @property
    def fields(self) -> str:
        """The hash and the size as a RECORD row ends."""
        encoded = base64.urlsafe_b64encode(bytes.fromhex(self.sha256)).rstrip(b"=").decode()
        return f"sha256={encoded},{self.size}"


class Hasher:
    """Hashes chunks on their way to somewhere else, on another core."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._size = 0

    def through(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return alongside(self.update, chunks)

    def take(self, chunks: Iterable[bytes]) -> Digest:
        for _ in self.through(chunks):
            pass
        return self.digest

    def update(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._size += len(chunk)

    @property
    def digest(self) -> Digest:
        return Digest(self._hash.hexdigest(), self._size)


def digest_of(chunks: Iterable[bytes]) -> Digest:
    return Hasher().take(chunks)


@contextmanager
def hashed_meanwhile(pieces: Iterable[Blob]) -> Iterator[Callable[[], Digest]]:
    """Hash a file on another core as it is written. The block gets a function for the digest.

    Hashing may be the slower of the two. Reading the pieces back lets it fall behind by any amount.
    """
    hasher = Hasher()

    def digest() -> Digest:
        finish()
        return hasher.digest

    with meanwhile(map(hasher.update, (piece.read(0, piece.size) for piece in pieces))) as finish:
        yield digest


class Record:
    """A parsed RECORD. `fields` maps each path to its row's `hash,size`, as written."""

    def __init__(self, data: bytes) -> None:
        self._bom = "\ufeff" if data.startswith(b"\xef\xbb\xbf") else ""
        text = data.decode("utf-8-sig", "surrogateescape")
        lines = io.StringIO(text, newline="").readlines()
        self._rows: list[tuple[str, str]] = []
        self.fields: dict[str, str] = {}
        reader = csv.reader(lines)
        taken = 0
        try:
            for row in reader:
                path = row[0].replace("\\", "/").removeprefix("./") if row else ""
                self._rows.append((path, "".join(lines[taken : reader.line_num])))
                taken = reader.line_num
                if path:
                    self.fields[path] = ",".join([*row, "", ""][1:3])
        except csv.Error as error:
            raise FormatError(
                f"RECORD is damaged at line {reader.line_num}.", "Get the package again."
            ) from error

    def sha256(self, path: str) -> str | None:
        """A row's sha256 in hexadecimal: empty if it gives none, and None if there is no row."""
        if path not in self.fields:
            return None
        algorithm, _, value = self.fields[path].partition(",")[0].rstrip("=").partition("=")
        if algorithm != "sha256":
            return ""
        encoded = re.fullmatch(r"[A-Za-z0-9_-]{43}", value)
        return base64.urlsafe_b64decode(f"{value}=").hex() if encoded else value

    def edited(self, fields: Mapping[str, str], remove: Collection[str] = ()) -> bytes:
        """Set some rows, add the new ones and drop others. The rest keep every byte."""
        ending = "\r\n" if self._rows and self._rows[0][1].endswith("\r\n") else "\n"
        # New rows go first, since the last line may have no ending.
        lines = [_row(path, fields[path], ending) for path in fields if path not in self.fields]
        for path, line in self._rows:
            if path in remove:
                continue
            body = line.rstrip("\r\n")
            if path not in fields:
                lines.append(line)
            elif body.endswith(f",{self.fields[path]}"):
                lines.append(body[: -len(self.fields[path])] + fields[path] + line[len(body) :])
            else:
                lines.append(_row(path, fields[path], line[len(body) :]))
        return (self._bom + "".join(lines)).encode("utf-8", "surrogateescape")


def _row(path: str, fields: str, ending: str) -> str:
    if any(character in path for character in ',"\r\n'):
        path = '"' + path.replace('"', '""') + '"'
    return f"{path},{fields}{ending}"


def record_signatures(record_name: str) -> tuple[str, str]:
    """The files that sign RECORD, which it therefore cannot list."""
    return f"{record_name}.jws", f"{record_name}.p7s"


def new_record(digests: Mapping[str, Digest], own_name: str) -> bytes:
    """A RECORD that lists exactly these files, and itself."""
    signatures = record_signatures(own_name)
    fields = {name: digest.fields for name, digest in digests.items() if name not in signatures}
    return Record(b"").edited({**fields, own_name: ","})
