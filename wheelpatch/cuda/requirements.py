"""A wheel's requirements on NVIDIA's packages: reading them, and rewriting them in METADATA."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from wheelpatch.cuda.data import Version, parse_version

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_FIELD = re.compile(rb"^Requires-Dist:(.*?(?:\r?\n[ \t].*?)*)(\r?\n|\Z)", re.I | re.M)
_END_OF_FIELDS = re.compile(rb"(?<=\n)\r?\n|\Z")
_PACKAGE = re.compile(r"(nvidia-[a-z-]+?|cuda-toolkit)(?:-cu(\d\d))?")
_EXTRA = re.compile(r"""extra == ["']([^"']*)""")
_RELEASE = re.compile(r"\d{1,4}(?:\.\d{1,4})?")


def rewrite_requirements(metadata: bytes, change: Callable[[list[str]], Sequence[str]]) -> bytes:
    """Rewrite the Requires-Dist lines of a METADATA file, and keep every other byte.

    `change` gets the old requirements and returns all the new ones. They stand where the first old
    one stood. If nothing changes, the same bytes come back.
    """
    end = next(_END_OF_FIELDS.finditer(metadata)).start()
    fields, description = metadata[:end], metadata[end:]
    found = list(_FIELD.finditer(fields))
    old = [" ".join(field[1].decode(errors="surrogateescape").split()) for field in found]
    new = list(change(list(old)))
    if new == old:
        return metadata
    ending = "\r\n" if b"\r\n" in fields else "\n"
    if not fields.endswith(b"\n"):
        fields += ending.encode()
    at = found[0].start() if found else len(fields)
    lines = "".join(f"Requires-Dist: {line}{ending}" for line in dict.fromkeys(new))
    rest = _FIELD.sub(b"", fields[at:])
    return fields[:at] + lines.encode(errors="surrogateescape") + rest + description


def parse_requirement(line: str) -> "Requirement | None":
    """A `Requires-Dist` line as a requirement, or None if it is not valid."""
    # The parser takes long to import, and many wheels require nothing of NVIDIA's.
    from packaging.requirements import InvalidRequirement, Requirement

    with suppress(InvalidRequirement):
        return Requirement(line)
    return None


def nvidia_package(name: str) -> tuple[str, int | None] | None:
    """Split `nvidia-cublas-cu12` into `nvidia-cublas` and 12; None for a name not NVIDIA's."""
    match = _PACKAGE.fullmatch(canonicalize_name(name))
    return (match[1], int(match[2]) if match[2] else None) if match else None


def nvidia_requirements(lines: Iterable[str]) -> Iterator[tuple[str, "Requirement"]]:
    """The requirements on NVIDIA's packages, each with its name as `nvidia_package` gives it."""
    for line in lines:
        if line.lstrip().lower().startswith(("nvidia", "cuda")):
            requirement = parse_requirement(line)
            if requirement and (package := nvidia_package(requirement.name)):
                yield package[0], requirement


def applies(requirement: "Requirement", windows: bool, machine: str) -> bool:
    """Whether a requirement holds on a platform, without an extra or with one."""
    from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

    if not requirement.marker:
        return True
    machine = machine or "x86_64"
    platform = {
        "os_name": "nt" if windows else "posix",
        "sys_platform": "win32" if windows else "linux",
        "platform_system": "Windows" if windows else "Linux",
        "platform_machine": "AMD64" if windows and machine == "x86_64" else machine,
    }
    extras = ["", *_EXTRA.findall(str(requirement.marker))]
    with suppress(UndefinedComparison, UndefinedEnvironmentName, ValueError):
        return any(requirement.marker.evaluate({**platform, "extra": each}) for each in extras)
    return True


def lowest_version(requirement: "Requirement") -> Version | None:
    """The major and minor version that a requirement starts at."""
    bounds = (
        _RELEASE.match(specifier.version)
        for specifier in requirement.specifier
        if specifier.operator in ("==", "===", ">=", "~=")
    )
    return max((parse_version(match[0]) for match in bounds if match), default=None)


def is_pinned(requirement: "Requirement") -> bool:
    """Whether it asks for one release, or for one minor version."""
    return any(
        specifier.operator.startswith("==") and not re.fullmatch(r"\d+\.\*", specifier.version)
        for specifier in requirement.specifier
    )
