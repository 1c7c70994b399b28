"""Verdicts, and the reasons and advice that go with them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

# docs/internals/findings.md explains each. They stay the same across releases.
FindingCode = Literal[
    # Kernels
    "has-code", "other-generations", "alternative-lacks-card", "relabelled", "lowered", "widened",
    "lifted", "lifting-untested", "stand-in", "optional-left-behind", "tensor-cores-left-behind",
    "stubs-left-behind", "kernels-left-behind", "newer-than-part", "architecture-disagrees",
    "grid-checked", "grid-unchecked", "module-refused", "no-code", "library-lacks-card",
    "library-only-ptx", "slow-products",
    # Packages without GPU code
    "cpu-build", "overwritten", "pure-python", "no-gpu-code", "unreadable",
    # Host code
    "not-checked", "gate-closed", "gate-stuck", "gate-not-found", "hand-edited", "framework-limit",
    "foretold", "unsafe-ops", "unsafe-ops-trapped", "relinked", "steered", "not-relinkable",
    "not-steerable", "compiling-opened", "compiling-closed",
    # The build's versions of CUDA and cuDNN
    "other-processor", "not-for-jetpack", "cuda-dropped-card", "older-toolkit-harmless",
    "pins-lack-card", "needs-later-libraries", "libraries-may-be-too-old", "libraries-too-old",
    "no-cudnn", "older-cudnn", "cudnn-dropped-card", "pin-cudnn", "older-compiler",
    "compiler-lacks-card", "toolkit-chosen-at-run-time", "laptop-driver", "grid-limit",
    "toolkit-unknown",
    # A patch of ours
    "patched", "left-behind", "known-fault", "given-up-by-patch", "patch-outdated",
    # The environment
    "installed-serves", "installed-not-checked", "installed-missing", "installed-unreachable",
    "installed-damaged", "installed-only-ptx", "installed-lacks-card", "installed-old-nvrtc",
    "installed-old-ptxas", "libraries-missing", "replacements-gone", "only-some-uses",
    "unused-library", "install-interrupted",
    # The driver
    "driver-works", "no-driver", "driver-broken", "driver-mismatch", "no-card", "card-too-old",
    "card-unknown", "open-kernel-modules", "last-driver", "driver-too-old", "no-driver-for-build",
]  # fmt: skip

# These say nothing against the build, so they leave its verdict alone, but they must be mended.
_TO_MEND: tuple[FindingCode, ...] = (
    "installed-missing",
    "installed-unreachable",
    "known-fault",
    "hand-edited",
)
_NAMED = 3


class Verdict(str, Enum):
    """What a wheel can do for a card, from best to worst."""

    SUPPORTED = "supported"
    PATCHABLE = "patchable"
    PARTIAL = "partial"
    UNRELIABLE = "unreliable"
    UNFIXABLE = "unfixable"

    def __str__(self) -> str:
        return self.value

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_hopeless(self) -> bool:
        """Whether no patch helps, not even a partial one."""
        return self in (Verdict.UNRELIABLE, Verdict.UNFIXABLE)


@dataclass(frozen=True)
class Advice:
    """A next step. `source` says where the fact is from, and `code` names the kind of step.

    Whoever makes a step gives what is to be done as data: pip's `requirements`, `conda` specs, an
    `index` address, or a list of `arguments`. `command` is spelled from those last, for the user's
    own installer, and can be typed as it stands.
    """

    text: str
    command: str = ""
    source: str = ""
    code: str = ""
    requirements: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    index: str = ""
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One reason. The worst `verdict` among a card's findings is the card's verdict.

    `code` names the cause and stays the same across releases, while `reason` may be reworded.
    `data` holds the particulars as JSON values. `left_behind` marks something that the card will
    not have even after patching, which every `partial` finding is.
    """

    verdict: Verdict
    reason: str
    advice: tuple[Advice, ...]
    code: FindingCode
    data: dict[str, object] = field(default_factory=dict, hash=False)
    left_behind: bool = False

    @property
    def is_problem(self) -> bool:
        """Whether something has to be done before the card can be relied on."""
        return self.verdict is not Verdict.SUPPORTED or self.code in _TO_MEND


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The worst first. A sentence that holds for several cards or packages is said once."""
    distinct = {finding.reason: finding for finding in findings}
    return tuple(sorted(distinct.values(), key=lambda finding: -finding.verdict.severity))


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The most severe of the verdicts, or `supported` if there are none."""
    return max(verdicts, key=lambda verdict: verdict.severity, default=Verdict.SUPPORTED)


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 kernel` and `1,200 kernels`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sentence(text: str) -> str:
    """Start with a capital, unless the first word is a name such as cuDNN."""
    return text[0].upper() + text[1:] if text.partition(" ")[0].islower() else text


def listed(names: Iterable[str]) -> str:
    """The first few of some names, each once."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMED]) + (" and others" if distinct[_NAMED:] else "")
