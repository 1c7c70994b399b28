"""Lists the builds on an index, and takes the facts of each as the catalogue saves them."""

import json
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from tests.helpers import corpus
from wheelpatch.catalogue import families as saved
from wheelpatch.catalogue.families import (
    KNOWN_PYTHONS,
    Release,
    family_of,
    minor_of,
    releases,
    table,
)
from wheelpatch.cuda.requirements import parse_requirement
from wheelpatch.facts.inventory import NoGpuCodeError, take_inventory
from wheelpatch.facts.toolkit_clues import may_tell_of_toolkit
from wheelpatch.formats.blob import FileBlob
from wheelpatch.packages.wheel import Wheel
from wheelpatch.packages.zip_reader import ZipReader
from wheelpatch.packages.zip_writer import ZipWriter

WITHOUT_GPU_CODE = ("/libtorch_cpu.so", ".h", ".hpp", ".cuh", ".inc", ".td", ".lib", ".a")
SHORT_GAP, PATIENCE = 4 << 20, 180


@dataclass
class Listed:
    """The wheels of one release for one platform, as the index lists them."""

    name: str
    version: Version
    platform: str
    files: list

    @property
    def key(self):
        return self.name, str(self.version), self.platform

    @property
    def pythons(self):
        found = set()
        for file in self.files:
            allowed = list(SpecifierSet(file.get("requires-python") or "").filter(KNOWN_PYTHONS))
            for tag in parse_wheel_filename(file["filename"])[3]:
                first = f"3.{tag.interpreter[3:] or 0}"
                if tag.interpreter[2] == "3" and tag.abi in ("none", "abi3"):
                    exact = tag.abi == "none" and tag.interpreter.startswith("cp")
                    found.update([first] if exact else SpecifierSet(f">={first}").filter(allowed))
                elif tag.interpreter.startswith("cp3") and not tag.abi.endswith("t"):
                    found.add(first)
        return sorted(found & set(KNOWN_PYTHONS), key=Version)

    @property
    def file(self):
        """One that the tests have downloaded, or else the one for the newest Python."""
        usable = [file for file in self.files if "t-" not in file["filename"][-40:]] or self.files
        # XGBoost also has a small wheel without GPU code, for older releases of glibc.
        largest = max(file["size"] for file in usable)
        usable = [file for file in usable if file["size"] > largest / 4]
        return max(usable, key=lambda file: (cached(file).exists(), python_of(file)))


def python_of(file):
    tags = parse_wheel_filename(file["filename"])[3]
    return max((tag.interpreter[:3] == "cp3", int(tag.interpreter[3:] or 0)) for tag in tags)


def cached(file):
    return corpus.CACHE / "wheels" / file["filename"]


def other_packages():
    """The distributions that are catalogued in a few releases: the newest, and those given."""
    return {row["name"]: row.get("earlier", []) for row in table("frameworks")["package"]}


def listed(name, index):
    """The releases that the catalogue is to hold, newest first.

    For a framework, that is the last patch release of each minor version that is a GPU build.
    """
    page = f"{index.rstrip('/')}/{name}/"
    with urlopen(
        Request(page, headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    ) as answer:
        files = json.load(answer)["files"]
    family, found = family_of(name), {}
    for file in files:
        try:
            _, version, _, tags = parse_wheel_filename(file["filename"])
        except InvalidWheelFilename:
            continue
        systems = {tag.platform for tag in tags}
        linux = any("linux" in each and each.endswith("x86_64") for each in systems)
        platform = "linux" if linux else "windows" if "win_amd64" in systems else None
        if family is None:
            wanted = platform
        elif name in family.companions:  # They follow their framework.
            wanted = platform and family.gpu_name(version, platform)
        else:
            wanted = platform and family.gpu_name(version, platform) == name
        if wanted and not file.get("yanked") and not version.is_prerelease:
            each = found.setdefault((version, platform), Listed(name, version, platform, []))
            each.files.append({**file, "url": urljoin(page, file["url"])})
    if family is None:
        newest = {platform: version for version, platform in sorted(found)}
        keys = [(v, p) for v, p in found if v == newest[p] or str(v) in other_packages()[name]]
        return [found[key] for key in sorted(keys, reverse=True)]
    last = {(minor_of(v), p): found[v, p] for v, p in sorted(found) if found[v, p].pythons}
    return list(reversed(last.values()))


class Remote:
    """A file on a server, as a blob. Reads that follow each other share one request."""

    def __init__(self, address, size):
        self.size, self._address = size, address
        self._answer, self._position = None, 0

    def read(self, offset, length):
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        if not self._answer or not 0 <= offset - self._position <= SHORT_GAP:
            self.close()
            asked = Request(self._address, headers={"Range": f"bytes={offset}-"})
            self._answer, self._position = urlopen(asked, timeout=PATIENCE), offset
            if self._answer.status != HTTPStatus.PARTIAL_CONTENT:
                self._position = 0
        self._answer.read(offset - self._position)
        data = self._answer.read(length)
        if len(data) < length:
            raise OSError("the connection broke off")
        self._position = offset + length
        return data

    def close(self):
        if self._answer:
            self._answer.close()


def matters(member):
    """C++ headers are most of the members, and PyTorch's CPU library a quarter of its bytes."""
    return may_tell_of_toolkit(member) or not member.endswith(WITHOUT_GPU_CODE)


def write_trimmed(blob, path):
    """Copy the members that matter, as they are packed. Each is checked when it is unpacked."""
    archive = ZipReader(blob)
    with path.open("wb") as file:
        writer = ZipWriter(file)
        for entry in sorted(archive.entries.values(), key=lambda entry: entry.offset):
            if matters(entry.name):
                writer.copy(entry, archive.whole(entry))
        writer.finish()


def measure(build, signatures):
    file, family = build.file, family_of(build.name)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        if cached(file).exists():
            blob = FileBlob(stack.enter_context(cached(file).open("rb")))
        else:
            blob = stack.enter_context(closing(Remote(file["url"], file["size"])))
        write_trimmed(blob, path := Path(scratch, file["filename"]))
        wheel = stack.enter_context(Wheel(path, Path(scratch)))
        needs = [
            str(each.specifier)
            for each in map(parse_requirement, wheel.requires)
            if each and family and each.name == family.name
        ]
        try:
            facts = take_inventory(wheel, signatures).facts.to_json()
        except NoGpuCodeError:
            facts = None
    needs = needs[0] if needs and build.name in family.companions else ""
    digest = file["hashes"]["sha256"]
    return Release(*build.key, build.pythons, file["filename"], digest, needs, facts)


def save(name: str, builds: Iterable[Release]) -> None:
    """Replace a distribution's file."""
    ordered = sorted(builds, key=lambda each: (Version(each.version), each.platform), reverse=True)
    lines = [json.dumps(_row(each), separators=(",", ":")) + "\n" for each in ordered]
    part = saved.DATA / f"{name}.part"
    part.write_text("".join(lines), encoding="utf-8", newline="\n")
    part.replace(saved.DATA / f"{name}.jsonl")
    releases.cache_clear()


def _row(release):
    row = asdict(release)
    del row["label"]
    row["facts"] = row.pop("saved")
    return row
