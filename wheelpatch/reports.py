"""What the API returns. `--json` prints the same fields."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelpatch.advice import Audience
from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.limits import limits_for
from wheelpatch.errors import CannotServeError
from wheelpatch.findings import Advice, Finding, Verdict
from wheelpatch.patching.plan import EditKind, TrappedKernel, Trial
from wheelpatch.verdict.judgement import Judgement

Action = Literal["install", "replace", "patch", "keep", "remove"]
Status = Literal["planned", "declined", "unchanged", "installed", "written"]


@dataclass(frozen=True)
class Target:
    """`location` is the wheel, folder or library, or an installed package's metadata.

    A folder and a library have no `version`.
    """

    name: str
    version: str
    location: Path
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True)
class Failure:
    """The error that stopped one target: its cause, and the next step."""

    message: str
    hint: str


@dataclass(frozen=True)
class Failed(Target):
    error: Failure


@dataclass(frozen=True)
class LibraryInfo:
    member: str
    fatbins: int
    cubins: tuple[str, ...]
    ptx: tuple[str, ...]


@dataclass(frozen=True)
class PartInfo:
    """The fatbins of a member that come from one maker and serve one purpose.

    `role` is essential, generation, library or optional. `nvidia` marks NVIDIA's own code.
    """

    member: str
    name: str
    role: str
    fatbins: int
    nvidia: bool


@dataclass(frozen=True)
class GateInfo:
    signature: str
    member: str
    description: str
    minimum: str | None
    matched: tuple[str, ...]
    maximum: str | None = None


@dataclass(frozen=True)
class CardVerdict:
    """`fatbins` counts them by way: kept, relabelled, lowered, widened, lifted, trapping, absent.

    `findings` are the reasons as data.
    """

    card: str
    generation: str
    verdict: Verdict
    reasons: tuple[str, ...]
    advice: tuple[Advice, ...]
    fatbins: dict[str, int]
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, judgement: Judgement, audience: Audience) -> "CardVerdict":
        """The view of a judgement for one card."""
        [sm], advice = judgement.cards, audience.steps(judgement.advice)
        told = judgement.verdict, judgement.reasons, advice, judgement.ways, judgement.findings
        return cls(dotted(sm), limits_for(sm).generation, *told)


@dataclass(frozen=True)
class Inspected(Target):
    """`cards` are those asked about; `generations` is filled when none was named."""

    framework: str | None
    toolkit: str
    patched_for: tuple[str, ...]
    libraries: tuple[LibraryInfo, ...]
    gates: tuple[GateInfo, ...]
    cards: tuple[CardVerdict, ...]
    generations: tuple[CardVerdict, ...]
    parts: tuple[PartInfo, ...] = ()


@dataclass(frozen=True)
class InspectReport:
    """`verdict` is the worst over the targets and the cards, or None without a card."""

    verdict: Verdict | None
    reasons: tuple[str, ...]
    advice: tuple[Advice, ...]
    targets: tuple[Inspected, ...]
    findings: tuple[Finding, ...] = ()
    failed: tuple[Failed, ...] = ()


@dataclass(frozen=True)
class EditInfo:
    """`old` and `new` are in hexadecimal, and empty where they are more than 64 bytes."""

    member: str
    kind: EditKind
    offset: int
    size: int
    old: str
    new: str
    reason: str


@dataclass(frozen=True)
class Counts:
    """The fatbins and the kernels that a patch changes, by way."""

    fatbins: dict[str, int]
    kernels: dict[str, int]


@dataclass(frozen=True)
class Applied(Target):
    """`planned` is the status of a dry run. `output` is None for a patch in place.

    One of several targets is `skipped` if it has no GPU code of its own. Such a target, and one
    that `failed` with an `error`, has no verdict.
    """

    status: Literal["patched", "planned", "unchanged", "refused", "skipped", "failed"]
    cards: tuple[str, ...]
    verdict: Verdict | None
    reasons: tuple[str, ...]
    advice: tuple[Advice, ...]
    left_behind: tuple[str, ...] = ()
    output: Path | None = None
    changes: tuple[str, ...] = ()
    counts: Counts | None = None
    trapped: tuple[TrappedKernel, ...] = ()
    edits: tuple[EditInfo, ...] = ()
    findings: tuple[Finding, ...] = ()
    error: Failure | None = None
    trials: tuple[Trial, ...] = ()
    """What the driver made of the new code, for each of the cards that is in this machine."""


@dataclass(frozen=True)
class ApplyReport:
    """`verdict` is the worst of the targets', and `advice` is one list of steps for them all."""

    verdict: Verdict | None
    targets: tuple[Applied, ...]
    reasons: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()
    findings: tuple[Finding, ...] = ()


class RefusedError(CannotServeError):
    """`apply` could not serve the card. `report` has the reasons and the advice."""

    report: ApplyReport


@dataclass(frozen=True)
class Reverted(Target):
    """`archive_restored` says whether `output` has the sha256 of the wheel that was patched."""

    status: Literal["reverted", "unchanged", "failed"]
    members: tuple[str, ...] = ()
    output: Path | None = None
    archive_restored: bool | None = None
    error: Failure | None = None


@dataclass(frozen=True)
class RevertReport:
    targets: tuple[Reverted, ...]


@dataclass(frozen=True)
class Verified(Target):
    patched: bool
    cards: tuple[str, ...]
    problems: tuple[str, ...]
    advice: tuple[Advice, ...] = ()
    left_behind: tuple[str, ...] = ()
    error: Failure | None = None
    faults: tuple[str, ...] = ()
    """The codes of the known faults that an unchanged patch can have. `problems` describes them."""


@dataclass(frozen=True)
class VerifyReport:
    """`serves` is None unless `cards` were named. The last three fields say why it is false."""

    intact: bool
    targets: tuple[Verified, ...]
    cards: tuple[str, ...] = ()
    serves: bool | None = None
    reasons: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class PlannedPackage:
    """One distribution. `previous` is the version that was installed, and `size` its download.

    For one with GPU code, `route` is published, patched, lifted or partial, or none if it does not
    serve the cards. `measured` is false while that rests on release notes. `patched` tells
    whether it ends up with a patch, which even a published build may gain by.
    """

    name: str
    version: str
    action: Action
    previous: str | None = None
    size: int | None = None
    route: str | None = None
    measured: bool | None = None
    reasons: tuple[str, ...] = ()
    patched: bool = False


@dataclass(frozen=True)
class InstallReport:
    """`python` is None for a folder. `download_bytes` leaves out files of unknown size."""

    status: Status
    python: Path | None
    python_version: str
    platform: str
    cards: tuple[str, ...]
    driver: int | None
    packages: tuple[PlannedPackage, ...]
    download_bytes: int
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    advice: tuple[Advice, ...]
    output: Path | None = None
    checks: tuple[str, ...] = ()
    """A sentence for each package whose new code this machine's driver has loaded."""
    project: Path | None = None
    """The uv or Poetry project that the plan is recorded in."""
    project_changes: tuple[str, ...] = ()
    """Each of its files that changes, followed by the lines that go (`-`) and come (`+`)."""


Confirm = Callable[[InstallReport], bool]
"""Is shown a plan, and says whether to carry it out."""


@dataclass(frozen=True)
class CardInfo:
    name: str
    capability: str
    generation: str


@dataclass(frozen=True)
class DriverReport:
    """A text is empty where the machine does not tell."""

    found: bool
    kernel_module: str
    libcuda: str
    libcuda_version: str
    newest_cuda: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class LibraryReport:
    """One of NVIDIA's libraries. `path` is None if no file of that name was found anywhere."""

    name: str
    path: Path | None = None
    loadable: bool = False  # Does the framework's loader find it?
    package: str = ""  # The pip or conda package that installed it, with its version.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class FrameworkReport:
    """`findings` are those of all its `verdicts`, or what holds for any card if none was judged.

    A package that only some uses need is `optional`, and its problems are not counted.
    """

    name: str
    version: str
    toolkit: str = ""
    verdicts: tuple[CardVerdict, ...] = ()
    libraries: tuple[LibraryReport, ...] = ()
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    optional: bool = False


@dataclass(frozen=True)
class DoctorReport:
    python: Path
    cards: tuple[CardInfo, ...]  # This machine's.
    judged_for: tuple[str, ...]  # The capabilities asked about, or else those of `cards`.
    driver: DriverReport
    frameworks: tuple[FrameworkReport, ...]
    other_libraries: tuple[LibraryReport, ...]  # From nvidia-* wheels that no framework loads.
    advice: tuple[Advice, ...]  # The steps of every finding, merged into one list.
    releases: tuple[Advice, ...]  # With no framework: the newest of each that the cards run.
    verdict: Verdict | None  # As `inspect` gives it; None without a card or a framework.
    problems: int  # How many findings are problems.
    findings: tuple[Finding, ...] = ()  # About the environment as a whole.
