"""What the user asks for. Only requirements with a name are read: the rest is the installer's."""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from wheelpatch.errors import InputError, about
from wheelpatch.installing.programs import expanded, redacted

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LONG = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-f": "--find-links"}
_SPECIAL = '#$"'
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


@dataclass
class Request:
    """`holds` tells whether a requirement's marker holds. Names are in their canonical spelling."""

    holds: Callable[[Requirement], bool]
    typed: list[str] = field(default_factory=list)
    """The words of the command line that say all this."""
    arguments: list[str] = field(default_factory=list)
    """Options for the installer's own command line, where they overrule its settings."""
    requirements: list[Requirement] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)
    """Lines that only the installer can put a name to: folders, archives, remote files."""
    options: list[str] = field(default_factory=list)
    """The lines that hold for all requirements, such as `--index-url` and `--constraint`."""
    tails: dict[str, str] = field(default_factory=dict)
    """By name, the options at the end of a requirement's line, such as `--hash`."""

    @property
    def has_hashes(self) -> bool:
        return any("--hash" in tail for tail in self.tails.values())

    def add(self, line: str, within: tuple[Path, ...] = ()) -> None:
        """Add a line of the last of the files `within`, or else of the command line."""
        if not (option := _OPTION.fullmatch(line)):
            return self._requirement(line)
        name, value = _LONG.get(option[1], option[1]), option[2].strip("\"'")
        is_local = "://" not in expanded(value)
        path = Path(within[-1].parent if within else "", os.path.expanduser(expanded(value)))
        if name == "--requirement" and is_local:
            self._read(path, within)
        elif name in ("--requirement", "--editable"):
            self.unnamed.append(f"{name} {option[2]}" if within else f'{name} "{value}"')
        elif is_local and (name == "--constraint" or (name == "--find-links" and path.exists())):
            # No quotes protect these signs. pip reads a file at an address only as UTF-8.
            plain, address = path.absolute().as_posix(), path.absolute().as_uri()
            self.options.append(f'{name} "{address if set(plain) & set(_SPECIAL) else plain}"')
        else:
            self.options.append(f"{name} {option[2]}".strip())
        return None

    def _read(self, path: Path, within: tuple[Path, ...]) -> None:
        if path.resolve() in map(Path.resolve, within):
            raise InputError(f"{path} includes itself.", "Remove that line.")
        data = path.read_bytes()
        # PowerShell writes UTF-16 for `pip freeze > FILE`.
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = "\n".join(data.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines())
        text = re.sub(r"(?m)(^|[ \t])#.*", "", text).replace("\\\n", " ").removesuffix("\\")
        for line in filter(None, map(str.strip, text.splitlines())):
            with about(path):
                self.add(line, (*within, path))

    def _requirement(self, line: str) -> None:
        text, *tail = re.split(r"\s+(?=--)", line, maxsplit=1)
        # pip takes a marker straight after an address, and the standard wants a space there.
        text = re.sub(r"(://\S+); ", r"\1 ; ", text)
        requirement = _named(text)
        if requirement is None:
            self.unnamed.append(" ".join([text, *tail]))
        elif self.holds(requirement):
            requirement.name, requirement.marker = canonicalize_name(requirement.name), None
            self.requirements.append(requirement)
            if tail:
                self.tails[requirement.name] = f" {tail[0]}"


def read_request(
    texts: Sequence[str],
    files: Sequence[str],
    options: Sequence[tuple[str, str]],
    holds: Callable[[Requirement], bool],
) -> Request:
    """From the command line: requirements, their files, and options with their values."""
    request = Request(holds, list(texts))
    for text in texts:
        if text.endswith((".txt", ".in")) and os.path.isfile(text):  # No index is to be asked.
            raise InputError(f"{text} is a file, and not a package.", f"Write -r {text}.")
        request.add(text.strip())
    for name, value in (*(("-r", file) for file in files), *options):
        request.typed += filter(None, [name, value])
        if name in ("-r", "-c", "-e"):
            request.add(f"{name} {value}")
        else:
            request.arguments.append(f"{name}={value}" if value else name)
    if (texts or files) and not (request.requirements or request.unnamed):
        raise InputError("The requirements name nothing for this Python.", "Add one, like torch.")
    return request


def _named(text: str) -> Requirement | None:
    """A requirement such as `torch>=2`, or a wheel by its path or address."""
    place = expanded(text)
    if not (is_file := place.lower().endswith(_ARCHIVES)) or re.match(r"[\w.\[\], -]+@", text):
        with suppress(InvalidRequirement):
            return Requirement(text if "://" in text else place)
    if "://" not in place:
        path = Path(os.path.expanduser(place))
        if is_file and not path.is_file():
            raise InputError(f"{path} does not exist.", "Check the name of the file.")
        if not is_file and not re.match(r"\.|.*[/\\]", place):
            raise InputError(
                f"{redacted(text) or 'An empty text'} is not a requirement.",
                'Write it like torch or "tensorflow==2.20.0", or give a path or an address.',
            )
        text = place = path.absolute().as_uri()
    with suppress(InvalidWheelFilename, ValueError):
        file = unquote(urlsplit(place.partition(" ; ")[0]).path).rpartition("/")[2]
        name = parse_wheel_filename(file)[0]
        return Requirement(f"{name} @ {text}")
    return None
