"""The one function that judges. It reads no file of the package's or of the machine's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from wheelpatch.advice import check_step, patch_step
from wheelpatch.catalogue.families import Family, families, family_of, known_builds
from wheelpatch.cuda.requirements import pin_moves, repinned
from wheelpatch.errors import WheelpatchError
from wheelpatch.facts.build import CopyFacts, Facts, KernelFacts, PatchFacts
from wheelpatch.facts.surroundings import Machine
from wheelpatch.findings import Advice, Finding, FindingCode, Verdict, ranked, worst
from wheelpatch.host import relinking
from wheelpatch.kernels.routes import Way
from wheelpatch.packages.package import Absence
from wheelpatch.signatures import Signatures
from wheelpatch.signatures.loading import load_signatures
from wheelpatch.signatures.model import Framework
from wheelpatch.verdict import driver_findings, machine_findings, other_releases
from wheelpatch.verdict.copy_findings import (
    absence_finding,
    remake_step,
    with_later_files,
    with_patch,
)
from wheelpatch.verdict.coverage import Coverage
from wheelpatch.verdict.host_findings import adaptation_for, hand_edits, host_findings, not_checked
from wheelpatch.verdict.judgement import Judgement, Route
from wheelpatch.verdict.kernel_findings import (
    code_findings,
    nvidia_findings,
    rebuilding_findings,
    stays_without_code,
)
from wheelpatch.verdict.other_releases import Option
from wheelpatch.verdict.toolkit_findings import compiler_findings, library_findings

# The findings short of hopeless that hold whether or not there is a patch.
_WITHOUT_A_PATCH: tuple[FindingCode, ...] = (
    "framework-limit",
    "newer-than-part",
    "no-cudnn",
    "cudnn-dropped-card",
    "library-lacks-card",
)


def judge(
    facts: Facts,
    cards: Sequence[int],
    signatures: Signatures,
    copy: CopyFacts | None = None,
    machine: Machine | None = None,
    kernels: KernelFacts | None = None,
) -> Judgement:
    """Judge a build for some cards.

    The more is known, the more the judgement holds. `copy` adds its patch and the next step, and
    `machine` the driver and the environment; with both, other releases are named. `kernels` adds
    those that must trap, which the labels in the facts do not show.
    """
    framework = framework_of(facts, signatures)
    if framework:  # It may have come to declare more of the toolkit since the facts were saved.
        facts = replace(facts, toolkit=facts.toolkit.completed_by(framework.toolkit))
    covered = [] if facts.absence else [Coverage(facts, framework, sm) for sm in cards]
    copy = with_later_files(copy, covered)
    around, patch = machine or Machine(), copy.patch if copy else None
    patched = bool(patch and cards and patch.serves(cards))

    # The build as its publisher made it decides the route.
    stock = ranked(_build_findings(facts, framework, covered, around, kernels))
    verdict = worst(finding.verdict for finding in stock)
    ways = sum((card.ways for card in covered), Counter[Way]())
    own = with_patch(stock, patch, cards)
    route = Route.NONE if facts.absence else _route(verdict, ways, own, patch if patched else None)
    needs_patch = route is not Route.NONE and not patched and _gains_by_patch(stock, covered)

    # What the environment lacks counts in the verdict, and stands in no patch's way.
    libraries = machine_findings.judge_needs(facts.toolkit, cards, around, patched)
    setting = machine_findings.environment_findings(facts, covered, around, libraries, patched)
    setting += driver_findings.driver_age(facts.toolkit, cards, around)
    optional = machine_findings.only_some_uses(facts, framework, around)
    setting = [] if verdict.is_hopeless else setting
    findings = ranked([*own, *setting, *optional])

    judgement = Judgement(
        facts,
        tuple(cards),
        worst(finding.verdict for finding in findings),
        route,
        findings,
        {way.value: ways[way] for way in Way if ways[way]},
        None if patched or not facts.measured else _requires(facts, covered, needs_patch, around),
        needs_patch,
        patched,
        bool(optional),
        tuple(setting),
        libraries=libraries,
        site=around.site,
    )
    return _with_steps(judgement, stock, framework, signatures, copy, machine)


def unreadable(name: str, version: str, error: WheelpatchError, cards: Sequence[int]) -> Judgement:
    """The judgement of a package whose files could not be read."""
    absence = Absence("unreadable", error.message, error.hint)
    return judge(Facts(name, version, "", absence=absence), cards, load_signatures())


def options(
    family: Family,
    platform: str,
    cards: Sequence[int],
    signatures: Signatures,
    machine: Machine | None = None,
) -> list[Option]:
    """Every known build, newest first. Within a release the surest comes first, then PyPI's."""
    drivers = machine and Machine(machine.driver, machine.laptop)
    found = [
        Option(each, judge(each.facts, cards, signatures, machine=drivers))
        for each in known_builds(family, platform)
    ]
    return sorted(found, key=lambda each: ([-part for part in each.minor], each.route))


def newest_release(
    family: Family,
    platform: str,
    cards: Sequence[int],
    signatures: Signatures,
    machine: Machine | None = None,
) -> Advice:
    """The release of a framework that `install` would take for these cards."""
    catalogue = partial(options, family, cards=cards, signatures=signatures, machine=machine)
    return other_releases.newest(family, platform, catalogue)


def newest_releases(
    cards: Sequence[int], platform: str, signatures: Signatures, machine: Machine | None = None
) -> tuple[Advice, ...]:
    every = families() if cards else ()
    return tuple(newest_release(each, platform, cards, signatures, machine) for each in every)


def framework_of(facts: Facts, signatures: Signatures) -> Framework | None:
    """What the signature files know of a build."""
    name, version = facts.known_as or (facts.name, facts.version)
    return signatures.framework_for(name, version, facts.platform)


def _build_findings(
    facts: Facts,
    framework: Framework | None,
    covered: Sequence[Coverage],
    machine: Machine,
    kernels: KernelFacts | None,
) -> list[Finding]:
    """A card that no patch helps is told of every obstacle, and not of what a patch would do."""
    if facts.absence:
        return [absence_finding(facts, facts.absence, framework)]
    found = []
    for card in covered:
        if facts.nvidia:
            found += nvidia_findings(card)
            continue
        found += code_findings(card) + host_findings(card, kernels)
        toolkit = adaptation_for(card).toolkit
        moves = [move.new for move in pin_moves(toolkit, [card.sm]) if move.required]
        can_move = not all(_is_ruled_out(each, facts, machine) for each in moves)
        of_toolkit = library_findings(card.sm, toolkit, native=card.served)
        found += (each for each in of_toolkit if can_move or each.code != "pins-lack-card")
        found += compiler_findings(card, machine.ptxas)
        found += driver_findings.no_driver_for(facts.toolkit, card.sm, machine)
        found += not_checked(card)
    found += rebuilding_findings(covered, kernels) if kernels else ()
    if any(finding.verdict.is_hopeless for finding in found):
        found = [
            each for each in found if each.verdict.is_hopeless or each.code in _WITHOUT_A_PATCH
        ]
        if all(each.verdict is not Verdict.UNFIXABLE for each in found):
            found += (
                stays_without_code(card) for card in covered if not (facts.nvidia or card.served)
            )
    return [*found, *hand_edits(facts, framework)]


def _route(
    verdict: Verdict, ways: Counter[Way], findings: Sequence[Finding], patch: PatchFacts | None
) -> Route:
    """`patch` is the one for these cards, whose maker has read the kernels."""
    spoilt = any(finding.code in ("hand-edited", "given-up-by-patch") for finding in findings)
    if verdict.is_hopeless or spoilt:
        return Route.NONE
    if Verdict.PARTIAL in (verdict, patch and patch.summary.verdict):
        return Route.PARTIAL
    if verdict is Verdict.SUPPORTED:
        return Route.PUBLISHED
    return Route.LIFTED if ways[Way.LIFTED] else Route.PATCHED


def _gains_by_patch(findings: Sequence[Finding], covered: Sequence[Coverage]) -> bool:
    changes = any(card.changes_kernels for card in covered)
    return changes or any(
        finding.verdict is Verdict.PATCHABLE or finding.code == "compiling-opened"
        for finding in findings
    )


def _requires(
    facts: Facts, covered: Sequence[Coverage], needs_patch: bool, machine: Machine
) -> tuple[str, ...]:
    """Relink first: the pins that then have to move are those of the libraries that it brings."""
    if not needs_patch:
        return facts.requires
    oldest = min(covered, key=lambda card: (card.served, card.sm))
    lacking = [card.sm for card in covered if not card.served]
    requires = relinking.requirements(oldest.framework, facts.toolkit, lacking, facts.requires)
    moved = repinned(requires, adaptation_for(oldest).toolkit, [card.sm for card in covered])
    pairs = zip(requires, moved, strict=True)
    return tuple(old if _is_ruled_out(new, facts, machine) else new for old, new in pairs)


def _is_ruled_out(requirement: str, facts: Facts, machine: Machine) -> bool:
    """No pin moves to where another package forbids. That library gets a folder of its own."""
    return bool(machine_findings.clash([Advice("", requirements=(requirement,))], facts, machine))


def _with_steps(
    judgement: Judgement,
    stock: Sequence[Finding],
    framework: Framework | None,
    signatures: Signatures,
    copy: CopyFacts | None,
    machine: Machine | None,
) -> Judgement:
    facts, cards = judgement.facts, judgement.cards
    # A signature file's tip goes with any finding of its verdict, not only with the worst.
    verdicts = {
        worst(f.verdict for f in stock),
        *(f.verdict for f in stock if f.verdict.is_hopeless),
    }
    tips = [
        step
        for sm in (() if judgement.patched or facts.absence else cards)
        for verdict in sorted(verdicts)
        for step in (framework.advice(sm, verdict) if framework else ())
    ]
    remedies = [*tips, *machine_findings.steps_of(judgement)]
    if not (copy and machine):
        step = _next_step(judgement, framework, copy) if copy else None
        return replace(judgement, remedies=tuple(dict.fromkeys(remedies)), next_step=step)

    others: tuple[Advice, ...] = ()
    family = family_of(facts.name)
    if family and cards and facts.toolkit.machine in ("", "x86_64"):  # It has no other builds.
        catalogue = partial(options, family, cards=cards, signatures=signatures, machine=machine)
        others = other_releases.instead_of(judgement, family, machine, catalogue)
        if machine_findings.clash(remedies, facts, machine):
            later = other_releases.without_clash(judgement, family, machine, catalogue)
            if later:
                remedies = [later, *(s for s in remedies if not machine_findings.is_supply(s))]
    return replace(
        judgement,
        remedies=machine_findings.sparing_neighbours(dict.fromkeys(remedies), facts, machine),
        other_releases=others,
        next_step=_next_step(judgement, framework, copy),
    )


def _next_step(judgement: Judgement, framework: Framework | None, copy: CopyFacts) -> Advice | None:
    if any(f.verdict.is_hopeless for f in judgement.findings if f not in judgement.about_machine):
        return None
    if judgement.having("hand-edited"):
        return copy.reinstall
    if copy.patch and copy.patch.faults:
        others = set(judgement.cards).isdisjoint(copy.patch.cards)
        if not (others and judgement.needs_patch):
            return remake_step(copy, copy.patch)
    if judgement.needs_patch:
        partly = ["--allow-partial"] * (judgement.route is Route.PARTIAL)
        return patch_step([copy.argument], judgement.cards, *partly)
    if judgement.cards and (judgement.patched or judgement.route is Route.PUBLISHED):
        return check_step(bool(framework and framework.probe), copy.installed)
    return None
