"""`doctor`: the cards, the driver, and each installed framework with its CUDA libraries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelpatch.advice import Audience
from wheelpatch.cuda.cards import DESKTOP, dotted
from wheelpatch.cuda.data import show_version
from wheelpatch.cuda.limits import limits_for
from wheelpatch.facts.surroundings import LibraryCopy, unused_libraries
from wheelpatch.findings import Advice, Finding, ranked
from wheelpatch.installing.committing import interruptions
from wheelpatch.machine.environment import find_environment
from wheelpatch.machine.loader import Loader
from wheelpatch.planning.examining import Examiner
from wheelpatch.progress import Progress
from wheelpatch.reports import (
    CardInfo,
    CardVerdict,
    DoctorReport,
    DriverReport,
    FrameworkReport,
    LibraryReport,
)
from wheelpatch.signatures.loading import load_signatures
from wheelpatch.targets.finder import (
    Cards,
    StrPath,
    Targets,
    as_path,
    as_paths,
    file_errors,
    named_cards,
)
from wheelpatch.targets.runs import TargetRun, discover, overall
from wheelpatch.verdict.driver_findings import judge_driver
from wheelpatch.verdict.judge import newest_releases, unreadable
from wheelpatch.verdict.judgement import Judgement, deciding
from wheelpatch.verdict.machine_findings import unused_findings


def doctor(
    target: Targets = None,
    cc: Cards = (),
    *,
    python: StrPath | None = None,
    signatures: StrPath | Sequence[StrPath] = (),
    progress: Progress | None = None,
) -> DoctorReport:
    """Check an environment, or only `target`, for the cards of `cc` or else this machine's.

    It needs no driver. What it finds is in the report; only bad input is raised.
    """
    named, folders = named_cards(cc), as_paths(signatures)
    examiner = Examiner(cc, load_signatures(folders), python, progress)
    with file_errors():
        environment = find_environment(as_path(python))
        unfinished = interruptions(environment)
    audience, driver, cards = Audience(python, folders), examiner.driver, examiner.cards
    of_driver = judge_driver(driver, named, Loader(environment).system("libcuda.so.1"))

    with discover(target, python) as found:
        runs = found.each(lambda each: examiner.examine(each, examiner.read(each)), required=False)
    results = [(run, _judgements(run)) for run in runs]
    judged = [
        (run.opened.python if run.opened else python, judgement, judgement.advice)
        for run, judgements in results
        for judgement in judgements
    ]
    deciders = deciding(judgement for _, judgement, _ in judged)
    frameworks = tuple(_framework(*each, deciders, folders) for each in results)

    loaded = [library.path for each in frameworks for library in each.libraries if library.path]
    in_use = any(run.result for run in runs)
    with file_errors():
        others = tuple(
            _library(copy.path.name, copy, False, unused_findings(copy, toolkit, cards, in_use))
            for copy, toolkit in (() if target else unused_libraries(environment, loaded))
        )

    total = overall(judged, folders)
    of_machine = [
        *unfinished,
        *of_driver,
        *(finding for each in others for finding in each.findings),
    ]
    counted = [finding for each in frameworks if not each.optional for finding in each.findings]
    platform = "windows" if environment.python.suffix.lower() == ".exe" else "linux"
    releases: tuple[Advice, ...] = ()
    if not frameworks and not target:
        releases = newest_releases(cards, platform, examiner.signatures, examiner.machine(None))
    libcuda, here = driver.libcuda, (card for card in driver.cards if card.sm >= min(DESKTOP))
    versions = driver.kernel_module, libcuda.path, libcuda.version, show_version(libcuda.cuda or ())
    return DoctorReport(
        environment.python,
        tuple(
            CardInfo(card.name, dotted(card.sm), limits_for(card.sm).generation) for card in here
        ),
        tuple(map(dotted, cards)),
        DriverReport(driver.found, *versions, tuple(of_driver)),
        frameworks,
        others,
        (*audience.steps(step for each in of_machine for step in each.advice), *total.advice),
        audience.steps(releases),
        total.verdict,
        sum(finding.is_problem for finding in (*of_machine, *counted)),
        unfinished,
    )


def _judgements(run: TargetRun[list[Judgement]]) -> list[Judgement]:
    """One broken package is a finding, and no reason to stop. A mistyped target is an error."""
    if run.error and not run.opened:
        raise run.error
    if run.error:
        name, version, *_ = run.header
        return [unreadable(name, version, run.error, ())]
    return run.result or ([run.absent] if run.absent else [])


def _framework(
    run: TargetRun[list[Judgement]],
    judgements: Sequence[Judgement],
    deciders: Sequence[Judgement],
    folders: Sequence[Path],
) -> FrameworkReport:
    name, version, _, warnings = run.header
    if not judgements or not run.opened:
        return FrameworkReport(name, version, warnings=(*warnings, run.skipped))
    audience, libraries = Audience(run.opened.python, folders), []
    for index, (need, _) in enumerate(judgements[0].libraries):
        findings = (finding for each in judgements for finding in each.libraries[index][1])
        libraries.append(_library(need.name, need.copy, need.loadable, findings))
    return FrameworkReport(
        name,
        version,
        str(judgements[0].facts.toolkit) if run.result else "",
        tuple(CardVerdict.of(each, audience) for each in run.result or () if each.cards),
        tuple(libraries),
        ranked(finding for each in judgements for finding in each.findings),
        warnings,
        judgements[0] not in deciders,
    )


def _library(
    name: str, copy: LibraryCopy | None, loadable: bool, findings: Iterable[Finding]
) -> LibraryReport:
    if copy is None:
        return LibraryReport(name)
    return LibraryReport(name, copy.path, loadable, str(copy.owner or ""), tuple(findings))
