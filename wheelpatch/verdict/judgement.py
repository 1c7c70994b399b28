"""What the judge gives. Every command shows a view of it, and none amends it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from wheelpatch.cuda.limits import first_driver
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.facts.build import Facts
from wheelpatch.facts.surroundings import Need
from wheelpatch.findings import Advice, Finding, FindingCode, Verdict


class Route(IntEnum):
    """How a build comes to serve the cards, the surest way first."""

    PUBLISHED = 0
    PATCHED = 1
    LIFTED = 2
    PARTIAL = 3
    NONE = 4


@dataclass(frozen=True, eq=False)
class Judgement:
    """The answer for one build and some cards.

    `verdict` is the worst of the `findings`, and so counts what is amiss in the environment.
    `route` is about the build alone, since installing another library needs no patch.
    """

    facts: Facts
    cards: tuple[int, ...]
    verdict: Verdict
    route: Route
    findings: tuple[Finding, ...]
    ways: dict[str, int]
    """How many fatbins go each way, over all the cards."""
    requires: tuple[str, ...] | None
    """The Requires-Dist lines once the route is taken; None if it has been, or they are unknown."""
    needs_patch: bool
    """Whether a patch would change anything for the better."""
    patched: bool
    """Whether the copy holds a sound patch for all the cards already."""
    optional: bool = False
    """Whether the environment's ordinary work does without this package."""
    about_machine: tuple[Finding, ...] = ()
    """Those of the findings that the environment or the driver is the cause of."""
    remedies: tuple[Advice, ...] = ()
    """The steps of the signature file and of the findings."""
    other_releases: tuple[Advice, ...] = ()
    next_step: Advice | None = None
    """What to do with this very copy: patch it, check it, or get it afresh."""
    libraries: tuple[tuple[Need, tuple[Finding, ...]], ...] = ()
    """Each library of NVIDIA's that the copy asks for, with what it holds for the cards."""
    site: Path | None = None
    """The folder into which the steps install."""

    @property
    def advice(self) -> tuple[Advice, ...]:
        """All the steps. A patch leads, unless a surer build or a library has to come first."""
        own = (self.next_step,) if self.next_step else ()
        others = (*self.other_releases, *self.remedies)
        leads = self.route is Route.PATCHED and self.needs_patch and not self.waits
        return (*own, *others) if leads else (*others, *own)

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(finding.reason for finding in self.findings)

    @property
    def left_behind(self) -> tuple[str, ...]:
        """The reasons that tell what the cards will not have, even after patching."""
        return tuple(
            finding.reason
            for finding in self.findings
            if finding.left_behind
            or (finding.verdict is Verdict.PARTIAL and finding not in self.about_machine)
        )

    @property
    def waits(self) -> bool:
        """Whether a patch in place would leave the package without libraries to load."""
        return bool(self.having("libraries-missing"))

    @property
    def first_driver(self) -> int:
        """The oldest branch of NVIDIA's driver that runs the build."""
        return oldest_driver(self.facts.toolkit)

    def having(self, *codes: FindingCode) -> list[Finding]:
        return [finding for finding in self.findings if finding.code in codes]

    def refuses(self, allow_partial: bool) -> bool:
        """The one rule for refusing a build."""
        accepted = allow_partial or self.patched
        return self.route is Route.NONE or (self.route is Route.PARTIAL and not accepted)

    def calls_for_patch(self, allow_partial: bool) -> bool:
        return self.needs_patch and not self.refuses(allow_partial)


def oldest_driver(toolkit: Toolkit) -> int:
    cuda = toolkit.alternatives[0][1] if toolkit.alternatives else toolkit.cuda
    return (first_driver(cuda) or 0) if cuda else 0


def deciding(judgements: Iterable[Judgement]) -> list[Judgement]:
    """Those that make the verdict over several packages: the optional ones only if all are."""
    every = list(judgements)
    return [each for each in every if not each.optional] or every
