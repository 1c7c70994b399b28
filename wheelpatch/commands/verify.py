"""`verify`: is it patched, is the patch intact, and does it serve a card as it is now?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelpatch.advice import Audience
from wheelpatch.cuda.cards import dotted
from wheelpatch.facts.build import PatchFacts
from wheelpatch.facts.inventory import read_copy
from wheelpatch.findings import Advice, Finding, ranked
from wheelpatch.installing.committing import interruptions
from wheelpatch.packages.package import ledger_mismatches
from wheelpatch.patching.patch import Patch, find_patch, is_patched
from wheelpatch.patching.plan import EditKind
from wheelpatch.planning.examining import Examiner
from wheelpatch.progress import Progress
from wheelpatch.reports import Verified, VerifyReport
from wheelpatch.signatures import load_signatures
from wheelpatch.targets.finder import Cards, Opened, StrPath, Targets, as_paths, named_cards
from wheelpatch.targets.runs import TargetRun, discover, overall, raise_failures
from wheelpatch.verdict.copy_findings import remake_step
from wheelpatch.verdict.host_findings import hand_edits
from wheelpatch.verdict.judge import judge
from wheelpatch.verdict.judgement import Judgement, Route, deciding

_Checked = tuple[Verified, list[Judgement]]
"""A package's state, and its judgement for each card that was named."""


def verify(
    target: Targets = None,
    cc: Cards = (),
    *,
    python: StrPath | None = None,
    signatures: StrPath | Sequence[StrPath] = (),
    allow_partial: bool = False,
    progress: Progress | None = None,
) -> VerifyReport:
    """Check each package's files against its manifest; one without a patch, for edits by hand.

    A patch that an earlier release made with a known fault does not pass. With `cc`, the report's
    `serves` tells whether the packages and the libraries that they load serve those cards now.
    If a target cannot be read, its error is raised with a `report` that covers the others too.
    """
    folders, cards = as_paths(signatures), named_cards(cc)
    examiner = Examiner(cc, load_signatures(folders), python, progress)

    def one(opened: Opened) -> _Checked:
        package = opened.package
        if patch := find_patch(package):
            verified = _patched(opened, patch, folders)
            if patch.problems and not patch.overwritten:
                return verified, []
            if not verified.problems and _can_go_stale(patch):
                verified = _with_changes_around(verified, opened, examiner, folders)
            return verified, examiner.examine(opened, examiner.read(opened)) if cards else []
        inventory = examiner.read(opened, hashed=True)
        problems = tuple(each.reason for each in hand_edits(inventory.facts, inventory.framework))
        opened.warnings += ledger_mismatches(package, inventory.blobs)
        advice = (Advice(package.reinstall, code="reinstall"),) if problems else ()
        verified = Verified(*opened.header(), False, (), problems, advice)
        return verified, examiner.examine(opened, inventory) if cards else []

    with discover(target, python) as found:
        runs = found.each(one, auditing=True, required=not cards)
        targets = tuple(each.result[0] if each.result else _unchecked(each) for each in runs)
    report = VerifyReport(not any(each.problems for each in targets), targets)
    if cards:
        report = _with_service(report, runs, cards, folders, allow_partial)
    raise_failures(runs, report)
    return report


def _with_service(
    report: VerifyReport,
    runs: Sequence[TargetRun[_Checked]],
    cards: Sequence[int],
    folders: Sequence[Path],
    allow_partial: bool,
) -> VerifyReport:
    """Add whether the cards are served, and what stands in the way."""
    judged = [
        (run.opened.python, judgement)
        for run in runs
        if run.opened
        for judgement in (run.result[1] if run.result else filter(None, [run.absent]))
    ]
    deciders = deciding(judgement for _, judgement in judged)
    obstacles = {each: _obstacles(each, allow_partial) for each in deciders}
    reasons = [
        f"{f'{each.facts.name} {each.facts.version}'.strip()}: {finding.reason}"
        for each in deciders
        for finding in obstacles[each]
    ]
    reasons += (f"{each.title}: {each.problems[0]}" for each in report.targets if each.problems)
    environments = dict.fromkeys(run.opened.environment for run in runs if run.opened)
    unfinished = [found for each in environments if each for found in interruptions(each)]
    reasons += (finding.reason for finding in unfinished)
    if not reasons and all(each.facts.absence for each in deciders):
        reasons.append("No package with GPU code was found.")
    total = overall([(p, j, j.advice if obstacles.get(j) else ()) for p, j in judged], folders)
    return replace(
        report,
        cards=tuple(map(dotted, cards)),
        serves=not reasons,
        reasons=tuple(dict.fromkeys(reasons)),
        advice=(*(step for each in unfinished for step in each.advice), *total.advice),
        findings=ranked(finding for each in (unfinished, *obstacles.values()) for finding in each),
    )


def _obstacles(judgement: Judgement, allow_partial: bool) -> list[Finding]:
    problems = [each for each in judgement.findings if each.is_problem]
    accepted = judgement.left_behind if allow_partial and not judgement.needs_patch else ()
    return [each for each in problems if each.reason not in accepted]


def _can_go_stale(patch: Patch) -> bool:
    """Whether the patch depends on more than the files that its manifest lists."""
    edits = (edit for member in patch.members.values() for edit in member.edits)
    relinked = patch.package.installed and any(edit.kind is EditKind.LINKING for edit in edits)
    return relinked or patch.package.updated_by_file


def _with_changes_around(
    verified: Verified, opened: Opened, examiner: Examiner, folders: Sequence[Path]
) -> Verified:
    """Add the libraries that came to a folder, and those that a relinked package has lost."""
    own = replace(examiner, cc=verified.cards)
    inventory = own.read(opened)
    copy = read_copy(opened.package, inventory.patch, opened.argument)
    machine = own.surroundings(opened, inventory)
    judgement = judge(inventory.facts, own.cards, own.signatures, copy, machine)
    found = judgement.having("patch-outdated", "replacements-gone")
    steps = [step for finding in found for step in finding.advice]
    if copy.patch and judgement.having("patch-outdated") and judgement.route is not Route.NONE:
        steps.append(remake_step(copy, copy.patch))
    advice = Audience(opened.python, folders).steps(steps)
    return replace(verified, problems=tuple(each.reason for each in found), advice=advice)


def _patched(opened: Opened, patch: Patch, folders: list[Path]) -> Verified:
    package, summary = opened.package, patch.manifest.summary
    problems = patch.problems
    if not problems:
        opened.warnings += ledger_mismatches(package, package.own)
    if not problems and patch.faults:
        reasons, codes = zip(*((f.reason, f.code) for f in patch.faults), strict=True)
        copy = read_copy(package, patch, opened.argument)
        step = remake_step(copy, PatchFacts(summary, tuple(patch.cards)))
        told = reasons, Audience(opened.python, folders).steps([step]), summary.left_behind
        return Verified(*opened.header(), True, summary.cards, *told, faults=codes)
    code = "patch-again" if patch.overwritten else "reinstall"
    advice = (Advice(patch.remedy, code=code),) if problems else ()
    cards = () if patch.overwritten else summary.cards
    return Verified(*opened.header(), bool(cards), cards, problems, advice, summary.left_behind)


def _unchecked(outcome: TargetRun[_Checked]) -> Verified:
    """A target without GPU code, or one that could not be read."""
    if outcome.error is None:
        return Verified(*outcome.header, False, (), ())
    patched = bool(outcome.opened and is_patched(outcome.opened.package))
    return Verified(*outcome.header, patched, (), (outcome.error.message,), error=outcome.failure)
