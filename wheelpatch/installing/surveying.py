"""The judgement of one exact build: from the catalogue, or else from its own files."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from wheelpatch._version import __version__
from wheelpatch.catalogue.families import find_release
from wheelpatch.errors import CheckFailedError, FormatError, about
from wheelpatch.facts.build import CopyFacts, Facts
from wheelpatch.facts.inventory import NoGpuCodeError, read_copy, take_inventory
from wheelpatch.facts.surroundings import Machine, with_environment, with_libraries
from wheelpatch.installing.contents import Contents
from wheelpatch.installing.resolving import Installer, Locked
from wheelpatch.kernels.cache import user_cache
from wheelpatch.machine.environment import Environment
from wheelpatch.packages.installed import Installed
from wheelpatch.packages.package import Absence
from wheelpatch.packages.wheel import Wheel
from wheelpatch.planning.examining import Examiner, rebuild_kernels
from wheelpatch.progress import naming
from wheelpatch.signatures import Signatures
from wheelpatch.signatures.model import Framework
from wheelpatch.verdict.judge import judge, unreadable
from wheelpatch.verdict.judgement import Judgement

Key = tuple[str, Version, bool]
"""A name, a version, and whether it is the installed copy that is meant."""


def key_of(build: Locked) -> Key:
    return build.name, build.version, not build.address


def open_fetched(path: Path) -> Wheel | Installed:
    """What `Installer.fetch` has given."""
    return Wheel(path, path.parent) if path.suffix == ".whl" else Installed(path)


@dataclass
class Survey:
    """`machine` has only the driver: what is installed now is about to change."""

    examiner: Examiner
    machine: Machine
    platform: str
    contents: Contents
    environment: Environment | None
    installer: Installer
    known: dict[Key, Judgement] = field(default_factory=dict)
    """What the files themselves showed, which goes before the catalogue."""

    @property
    def cards(self) -> list[int]:
        return self.examiner.cards

    @property
    def signatures(self) -> Signatures:
        return self.examiner.signatures

    def framework(self, name: str, version: object) -> Framework | None:
        """What the signature files know of a release for this system."""
        return self.signatures.framework_for(name, str(version), self.platform.partition("-")[0])

    def judged(self, facts: Facts, copy: CopyFacts | None = None) -> Judgement:
        return judge(facts, self.cards, self.signatures, copy, self.machine)

    def catalogued(self, build: Locked) -> Judgement | None:
        """Without a download; None if it has no GPU code, or is not known.

        An installed copy is read, as it may differ from the published one.
        """
        if not build.address:
            return with_gpu_code(self.installed(build.name))
        if key_of(build) in self.known:
            return with_gpu_code(self.known[key_of(build)])
        release = find_release(build.name, build.version, self.platform)
        return self.judged(release.facts) if release and release.saved else None

    def requires(self, build: Locked) -> Sequence[str]:
        """A build's Requires-Dist lines, as far as they are known without asking."""
        if not build.address:
            return self.contents[build.name].requires
        release = find_release(build.name, build.version, self.platform)
        return build.requires or (release.facts.requires if release else ())

    def inspected(self, build: Locked) -> Judgement:
        """Download a wheel and read it, unless an earlier run has."""
        if key_of(build) not in self.known:
            self.known[key_of(build)] = self.judged(*self._read(build))
        return self.known[key_of(build)]

    def installed(self, name: str) -> Judgement:
        key = (name, self.contents[name].version, True)
        if key not in self.known:
            try:
                self.known[key] = self._installed(name)
            except NoGpuCodeError as error:
                self.known[key] = self.judged(error.facts)
            except (CheckFailedError, FormatError) as error:
                self.known[key] = unreadable(name, str(key[1]), error, self.cards)
        return self.known[key]

    def finds_libraries(self, name: str) -> bool:
        """Whether an installed framework finds NVIDIA's libraries somewhere, and they serve."""
        return not self._in_its_place(name).about_machine

    def lacking_libraries(self, name: str) -> list[str]:
        """The requirements that `doctor` would advise for an installed package."""
        if self.installed(name).facts.absence:
            return []
        steps = (each for each in self._in_its_place(name).remedies if not each.arguments)
        return [
            text for each in steps if each.code == "nvidia-libraries" for text in each.requirements
        ]

    def _in_its_place(self, name: str) -> Judgement:
        """The judgement of an installed package with the libraries that it would load today."""
        with about(name), self.contents[name].package as package:
            inventory = take_inventory(package, self.signatures, self.examiner.progress)
            around = with_environment(Machine(), self.environment)
            machine = with_libraries(around, inventory, self.environment, self.cards)
            copy = read_copy(package, inventory.patch)
        return judge(inventory.facts, self.cards, self.signatures, copy, machine)

    def _installed(self, name: str) -> Judgement:
        with (
            about(name),
            naming(self.examiner.progress, name),
            self.contents[name].package as package,
        ):
            # Launchers for Windows are all that pip and setuptools have.
            if package.binaries and all(each.endswith(".exe") for each in package.binaries):
                absence = Absence("pure-python")
                return self.judged(Facts(name, package.version, self.platform, absence=absence))
            inventory = take_inventory(package, self.signatures, self.examiner.progress)
            copy = read_copy(package, inventory.patch)
            judgement = self.judged(inventory.facts, copy)
            if not judgement.needs_patch:
                return judgement
            kernels = rebuild_kernels(inventory, self.cards, {}, None, self.examiner.progress)
            return judge(inventory.facts, self.cards, self.signatures, copy, self.machine, kernels)

    def _read(self, build: Locked) -> tuple[Facts, CopyFacts | None]:
        # Facts depend on the file, on this release of wheelpatch, and on the signature file.
        framework = self.signatures.framework_for(build.name, str(build.version), self.platform)
        identity = f"{build.digest} {__version__} {framework and framework.name}"
        cache, key = user_cache("facts"), hashlib.sha256(identity.encode()).hexdigest()
        with suppress(ValueError):
            return Facts.from_json(json.loads(cache.get(key) or b"")), None
        path = self.installer.fetch([build])[build.name]
        try:
            with (
                about(build.file_name),
                naming(self.examiner.progress, build.name),
                open_fetched(path) as package,
            ):
                inventory = take_inventory(package, self.signatures, self.examiner.progress)
                if inventory.patch:
                    return inventory.facts, read_copy(package, inventory.patch)
        except NoGpuCodeError as error:
            return error.facts, None
        if build.digest:
            cache.put(key, json.dumps(inventory.facts.to_json()).encode())
        return inventory.facts, None


def with_gpu_code(judgement: Judgement) -> Judgement | None:
    """None for a package that was read, and has none."""
    absence = judgement.facts.absence
    return None if absence and absence.cause != "unreadable" else judgement
