"""The report of `doctor`."""

from collections.abc import Iterable, Sequence

from wheelpatch.cli import terminal
from wheelpatch.cli.terminal import say
from wheelpatch.findings import Finding, Verdict, counted
from wheelpatch.reports import (
    DoctorReport,
    FrameworkReport,
    LibraryReport,
)


def show_doctor(report: DoctorReport) -> None:
    _show_machine(report)
    say()
    say(f"Environment: {report.python}")
    _show_findings(report.findings)
    if not report.frameworks:
        say("  No framework with GPU code is installed. Name another environment with --python.")
        terminal.say_advice(report.releases, "The newest releases for this card:")
    for framework in report.frameworks:
        say()
        _show_framework(framework)
    if report.other_libraries:
        say()
        say("NVIDIA's wheels, other libraries")
        _show_nvidia_libraries(report.other_libraries, for_framework=False)
    say()
    if report.advice:
        terminal.say_advice(report.advice)
        say()
    if not report.judged_for:
        say("No card was checked. Name one with --cc to get the verdicts for it.")
    if report.verdict:
        pending = report.problems and report.verdict is Verdict.SUPPORTED
        say(f"Verdict: {report.verdict}{', once the problems are mended' if pending else ''}")
    problems = counted(report.problems, "problem") if report.problems else "No problem"
    say(f"{problems} found{'' if report.driver.found else ', apart from the missing driver'}.")


def _show_machine(report: DoctorReport) -> None:
    driver = report.driver
    rows = [("Card", f"{card.name}: {card.generation} {card.capability}") for card in report.cards]
    if driver.kernel_module:
        rows.append(("Kernel module", driver.kernel_module))
    if driver.libcuda:
        rows.append(("libcuda", f"{driver.libcuda_version} {driver.libcuda}".strip()))
    if driver.newest_cuda:
        rows.append(("Made for", f"CUDA {driver.newest_cuda}"))
    say("Driver")
    terminal.say_table(rows)
    _show_findings(driver.findings)


def _show_framework(framework: FrameworkReport) -> None:
    built = f", built for {framework.toolkit}" if framework.toolkit else ""
    say(f"{framework.name} {framework.version}".strip() + built)
    _show_nvidia_libraries(framework.libraries, for_framework=True)
    terminal.warn(framework.warnings)
    _show_findings(() if framework.verdicts else framework.findings)
    for card in framework.verdicts:
        terminal.say_list(f"{card.generation} {card.card}: {card.verdict}", card.reasons)


def _show_nvidia_libraries(libraries: Sequence[LibraryReport], for_framework: bool) -> None:
    def state(library: LibraryReport) -> str:
        if library.path is None:
            return "missing"
        if for_framework and not library.loadable:
            return "unreachable"
        if any(finding.is_problem for finding in library.findings):
            return "problem"
        return "ok" if {f.code for f in library.findings} == {"installed-serves"} else "found"

    terminal.say_table(
        [(each.name, state(each), each.package, str(each.path or "")) for each in libraries]
    )
    # A framework's problems are among the reasons of its verdict.
    findings = (f for each in libraries for f in each.findings if f.code != "installed-serves")
    _show_findings(each for each in findings if not (for_framework and each.is_problem))


def _show_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        terminal.say_item(finding.reason, "  problem: " if finding.is_problem else "  note: ")
