"""Wheels that are made on the spot."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from wheelpatch.formats.blob import Blob, BytesBlob, chunks
from wheelpatch.packages.record import digest_of, new_record
from wheelpatch.packages.zip_writer import ZipWriter, new_entry


def wheel_path(folder: Path, name: str, version: Version) -> Path:
    return folder / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def write_wheel(
    folder: Path,
    name: str,
    version: Version,
    members: Mapping[str, Blob],
    requires: Sequence[str] = (),
) -> Path:
    """It has the same bytes each time."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    extras = set(re.findall(r"""extra\s*==\s*["']([\w.-]+)""", "\n".join(requires)))
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    fields += [f"Requires-Dist: {line}" for line in requires]
    described = {
        f"{info}/METADATA": "".join(f"{line}\n" for line in fields),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files = {**members, **{member: BytesBlob(text.encode()) for member, text in described.items()}}
    digests = {member: digest_of(chunks(blob)) for member, blob in files.items()}
    files[f"{info}/RECORD"] = BytesBlob(new_record(digests, f"{info}/RECORD"))
    path = wheel_path(folder, name, version)
    with path.open("wb") as file:
        archive = ZipWriter(file)
        for member, blob in files.items():
            archive.add(new_entry(member), chunks(blob), blob.size)
        archive.finish()
    return path
