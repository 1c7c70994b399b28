"""The text of each command's report."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from typer import Exit

from wheelpatch.cli import terminal
from wheelpatch.cli.terminal import say
from wheelpatch.errors import InputError, WheelpatchError
from wheelpatch.findings import Finding, Verdict, counted, sentence
from wheelpatch.formats.records import to_json
from wheelpatch.machine.python import prefix_of
from wheelpatch.progress import Progress
from wheelpatch.reports import (
    Applied,
    ApplyReport,
    DoctorReport,
    Failure,
    FrameworkReport,
    Inspected,
    InspectReport,
    InstallReport,
    LibraryReport,
    PlannedPackage,
    RefusedError,
    RevertReport,
    Target,
    VerifyReport,
)
from wheelpatch.selftest.tallies import KernelCheck, SelftestReport
from wheelpatch.smoke import Cause, OpResult, SmokeReport
from wheelpatch.smoke.privacy import without_personal_details

Report = TypeVar("Report")

_ROLES = {
    "essential": "every card",
    "generation": "some generations",
    "library": "every card, in part",
    "optional": "some uses",
}

_LARGE = 50_000_000

_SHOWN = 3  # Failures of each route, and ten times as many rules. The JSON has all.
_NOTICED = ("relinked", "steered")
_UNNEEDED = ("optional-left-behind", "stubs-left-behind", "other-generations")
_FEW_LOSSES = 3


def run(
    call: Callable[["Progress"], Report], as_json: bool
) -> tuple[Report, WheelpatchError | None]:
    """The report, also where it comes with an error. An error without one ends the command."""
    with terminal.reporting_errors(as_json), terminal.showing_progress() as progress:
        try:
            return call(progress), None
        except WheelpatchError as error:
            if error.report is None:
                raise
            return cast(Report, error.report), error


def say_troubles(targets: Iterable[tuple["Target", "Failure | None"]]) -> None:
    """Each target's warnings and its error, on standard error."""
    for target, failure in targets:
        terminal.warn(target.warnings)
        if failure:
            terminal.say_item(f"{failure.message} {failure.hint}", "error: ", err=True)


def finish(
    report: object, error: WheelpatchError | None, as_json: bool, status: int = 0
) -> NoReturn:
    """Print the JSON, with the `error` that every failed command has, and exit."""
    if as_json:
        document = to_json(report)
        if error and not isinstance(error, RefusedError):
            document["error"] = {"message": error.message, "hint": error.hint}
        terminal.say_json(document)
    raise Exit(error.exit_code if error else status)


def show_inspect(report: "InspectReport", verbose: bool) -> None:
    if not report.targets and not report.failed:
        say("None of these holds GPU code.")
    for index, each in enumerate(report.targets):
        if index:
            say()
        _show_inspected(each, verbose)
    if report.verdict and len(report.targets) > 1:
        say()
        say(f"The verdict over these {len(report.targets)} packages: {report.verdict}")
    terminal.say_advice(report.advice)


def _show_inspected(target: "Inspected", verbose: bool) -> None:
    patched = f", patched for {', '.join(target.patched_for)}" if target.patched_for else ""
    say(f"{target.title}, built for {target.toolkit}{patched}")
    if target.generations or verbose:
        _show_libraries(target)
        _show_parts(target)
    if verbose:
        _show_gates(target)
    if target.generations:
        _show_generations(target)
    for card in target.cards:
        say()
        terminal.say_list(f"{card.generation} {card.card}: {card.verdict}", card.reasons)


def _show_libraries(target: "Inspected") -> None:
    rows = [
        (str(each.fatbins), " ".join(each.cubins) or "-", " ".join(each.ptx) or "-", each.member)
        for each in target.libraries
    ]
    say()
    terminal.say_table([("Fatbins", "Cubins", "PTX", "Library"), *rows])


def _show_parts(target: "Inspected") -> None:
    """Only where the package is more than its publisher's essential kernels."""
    if len({part.role for part in target.parts}) > 1:
        rows = [(str(part.fatbins), _ROLES[part.role], part.name) for part in target.parts]
        say()
        terminal.say_table([("Fatbins", "Needed by", "Part"), *rows])


def _show_gates(target: "Inspected") -> None:
    say()
    if not target.gates:
        say(f"No gate of {target.framework} matched." if target.framework else "No signature file.")
    for gate in target.gates:
        floor = f", from {gate.minimum}" if gate.minimum else ""
        ceiling = f", up to {gate.maximum}" if gate.maximum else ""
        say(f"{gate.signature}: {gate.description}{floor}{ceiling}")
        for line in (gate.member, *gate.matched):
            say(f"    {line}")


def _show_generations(target: "Inspected") -> None:
    rows = [
        (generation, " ".join(card.card for card in cards), str(verdict))
        for (generation, verdict), cards in groupby(
            target.generations, lambda card: (card.generation, card.verdict)
        )
    ]
    say()
    terminal.say_table([("Generation", "Capability", "Verdict"), *rows])
    say()
    say("Add --cc with your card's name or capability for the reasons and the next step.")
    if any(str(card.verdict) == "patchable" for card in target.generations):
        say("That also reads the kernels, and may find that the patch would be partial.")


def show_apply(report: "ApplyReport", verbose: bool) -> None:
    several = len(report.targets) > 1
    for each in report.targets:
        if several or each.status != "failed":
            _show_applied(each, verbose)
    judged = [each for each in report.targets if each.verdict]
    if len(judged) > 1:
        cards = ", ".join(judged[0].cards)
        say(f"The verdict for {cards}, over these {len(judged)} packages: {report.verdict}")
    # After a refusal, the steps are ways out to choose from, and not a sequence.
    has_patch = any(each.status in ("patched", "planned") for each in report.targets)
    (terminal.say_next_step if has_patch else terminal.say_advice)(report.advice)


def _show_applied(target: "Applied", verbose: bool) -> None:
    what, cards = target.title, ", ".join(target.cards)
    if target.status == "failed":
        say(f"{what} failed, with the error above.")
    elif target.status == "refused":
        terminal.say_list(
            f"{what} was not patched. For {cards} it is {target.verdict}:", target.reasons
        )
    elif target.status == "skipped":
        terminal.say_item(
            f"Copied {what}: {target.output}" if target.output else target.reasons[0], ""
        )
    elif target.status == "unchanged":
        terminal.say_list(f"Nothing to do for {what} on {cards}:", target.reasons)
        if target.output:
            say(f"Copied {what}: {target.output}")
    else:
        if target.status == "planned":
            say(f"Would patch {what} for {cards}.")
            _show_edits(target)
        else:
            terminal.say_item(f"Patched {what} for {cards}: {target.output or 'in place'}", "")
        terminal.say_list("Changes:", target.changes if verbose else _main_changes(target))
        effects = (each.reason for each in target.findings if each.code in _NOTICED)
        terminal.say_list("What you will notice:", effects)
        terminal.say_list("Checked:", (str(each) for each in target.trials if not each.obstacle))
        terminal.say_list("Left behind:", target.left_behind if verbose else _main_losses(target))
        terminal.say_list("Still in the way:", _obstacles(target))


def _main_changes(target: "Applied") -> Iterator[str]:
    """Without the single edits of relinking and steering, whose effects are told instead."""
    minor = (edit for edit in target.edits if edit.kind.value in ("steering", "linking"))
    details = {sentence(edit.reason) for edit in minor}
    return (line for line in target.changes if line not in details)


def _main_losses(target: "Applied") -> Iterator[str]:
    """What ordinary ops do not need comes in one line, once there is much of it."""
    unneeded = [each for each in target.findings if each.left_behind and each.code in _UNNEEDED]
    folded = {each.reason for each in unneeded} if len(unneeded) > _FEW_LOSSES else set()
    yield from (line for line in target.left_behind if line not in folded)
    if folded:
        names = (str(each.data.get("name", "kernels for newer cards")) for each in unneeded)
        yield f"What ordinary ops do not need: {', '.join(dict.fromkeys(names))}. See --verbose."


def _obstacles(target: "Applied") -> Iterator[str]:
    """What no patch of this package mends, such as an installed library that lacks the card."""
    for finding in target.findings:
        mended = finding.verdict is Verdict.PATCHABLE or finding.code == "known-fault"
        if finding.is_problem and not mended and finding.reason not in target.left_behind:
            yield finding.reason


def _show_edits(target: "Applied") -> None:
    for member, group in groupby(target.edits, lambda edit: edit.member):
        edits = list(group)
        say(member)
        for edit in edits:
            if edit.kind.value == "gate":
                say(f"    {edit.offset:#x}: {edit.old} -> {edit.new}  {edit.reason}")
        for kind in dict.fromkeys(edit.kind.value for edit in edits if edit.kind.value != "gate"):
            sizes = [edit.size for edit in edits if edit.kind.value == kind]
            say(f"    {kind}: {sum(sizes):,} bytes in {len(sizes):,} of the edits")


def show_revert(report: "RevertReport") -> None:
    if not report.targets:
        say("Nothing to do: no distribution in this environment is patched.")
    for each in report.targets:
        if each.status == "unchanged":
            say(f"Nothing to do: {each.title} is not patched.")
        elif each.status == "reverted":
            say(f"Reverted {each.title}{f': {each.output}' if each.output else ', in place.'}")
        elif len(report.targets) > 1:
            say(f"{each.title} failed, with the error above.")
        if each.archive_restored:
            say("It has the original archive's sha256.")
        elif each.archive_restored is not None:
            say("Every file in it is the original, but the archive's own sha256 is not.")


def show_verify(report: VerifyReport) -> None:
    for each in report.targets:
        state = f"patched for {', '.join(each.cards)}" if each.patched else "not patched"
        if each.error:
            if len(report.targets) > 1:
                say(f"{each.title} could not be checked, with the error above.")
        elif each.problems:
            trouble = "has a known fault" if each.faults else "has changed"
            terminal.say_list(f"{each.title} is {state}, and {trouble}:", each.problems)
            terminal.say_advice(each.advice)
        else:
            say(f"{each.title} is {state}{', and intact' * each.patched}.")
            terminal.say_list("Left behind:", each.left_behind)
    cards = ", ".join(report.cards)
    if report.serves:
        say(f"Capability {cards} is served.")
    elif report.cards:
        terminal.say_list(f"Capability {cards} is not served:", report.reasons)
        terminal.say_advice(report.advice)


def show_doctor(report: "DoctorReport") -> None:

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


def _show_machine(report: "DoctorReport") -> None:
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


def _show_framework(framework: "FrameworkReport") -> None:
    built = f", built for {framework.toolkit}" if framework.toolkit else ""
    say(f"{framework.name} {framework.version}".strip() + built)
    _show_nvidia_libraries(framework.libraries, for_framework=True)
    terminal.warn(framework.warnings)
    _show_findings(() if framework.verdicts else framework.findings)
    for card in framework.verdicts:
        terminal.say_list(f"{card.generation} {card.card}: {card.verdict}", card.reasons)


def _show_nvidia_libraries(libraries: Sequence["LibraryReport"], for_framework: bool) -> None:
    def state(library: "LibraryReport") -> str:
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


class Dialogue(ExitStack):
    """Shows progress, and takes it off the screen for a plan or a question."""

    def __init__(self, yes: bool, as_json: bool) -> None:
        super().__init__()
        self._yes, self._as_json = yes, as_json
        self._show: Progress | None = None
        self._warned: set[str] = set()

    def progress(self, stage: str, done: int, total: int) -> None:
        if self._show:
            self._show(stage, done, total)

    def __enter__(self) -> "Dialogue":
        self._show = self.enter_context(terminal.showing_progress())
        return self

    def confirm(self, plan: "InstallReport") -> bool:
        self.close()
        if not self._as_json:
            _show_plan(plan)
            self.warn(plan)
        if not self._yes and self._as_json:
            raise InputError("With --json, install cannot ask.", "Add --yes, or --dry-run.")
        agreed = self._yes or agrees("Go on?")
        self.__enter__()
        return agreed

    def warn(self, report: "InstallReport") -> None:
        terminal.warn(each for each in report.warnings if each not in self._warned)
        self._warned.update(report.warnings)

    def conclude(self, report: "InstallReport") -> None:
        if report.status == "declined":
            say("Nothing was changed.")
            return
        if report.status == "planned":
            _show_plan(report)
        elif report.status == "unchanged":
            terminal.say_list("Nothing to do.", report.reasons or ["All of it is installed."])
        else:
            patched = [
                f"{each.name} {each.version}"
                for each in report.packages
                if each.action != "keep" and each.patched
            ]
            done = f"Wrote {report.output}." if report.output else "Installed."
            terminal.say_item(f"{done} Patched: {', '.join(patched) or 'none needed it'}.", "")
            terminal.say_list("Checked:", report.checks)
        self.warn(report)
        terminal.say_advice(report.advice)


def agrees(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        say()
    if not answer and not (sys.stdin and sys.stdin.isatty()):
        raise InputError("There is no one to answer, so nothing was changed.", "Add --yes.")
    return answer.strip().lower() in ("y", "yes")


def _show_plan(plan: "InstallReport") -> None:
    driver = f", driver {plan.driver}" if plan.driver else ""
    place = plan.output or plan.python
    heading = f"Plan for {', '.join(plan.cards)}{driver}, Python {plan.python_version}"
    terminal.say_item(f"{heading} on {plan.platform}{f', in {place}' if place else ''}:", "")
    removed = [each for each in plan.packages if each.action == "remove"]
    changed = [e for e in plan.packages if e not in removed and (e.action != "keep" or e.route)]
    notable = [each for each in changed if each.route or each.previous or (each.size or 0) > _LARGE]
    if notable:
        terminal.say_table([_package_row(each) for each in notable])
    rest = [each for each in changed if each not in notable]
    for heading, group in (("  install  ", rest), ("  remove   ", removed)):
        terminal.say_item(", ".join(f"{each.name} {each.version}" for each in group), heading)
    terminal.say_list("Why:", plan.reasons)
    if plan.project:
        say(f"To make this last, the project in {plan.project} is locked anew.")
        for line in plan.project_changes:
            say(f"  {line}")
    unknown = any(each.size is None and each.action in ("install", "replace") for each in changed)
    size = f"{plan.download_bytes / 1e6:,.0f} MB"
    say(f"Download: {size}{', and files whose size the index does not give' * unknown}.")


def _package_row(package: "PlannedPackage") -> tuple[str, ...]:
    version = package.version
    if package.action == "replace" and package.previous != version:
        version = f"{package.previous} -> {version}"
    size = f"{package.size / 1e6:,.0f} MB" if package.size and package.size >= 1e6 else ""
    routes = {None: "", "none": "does not serve", "partial": "patched, in part"}
    return (
        package.action,
        package.name,
        version,
        size,
        routes.get(package.route, package.route or ""),
    )


def to_share(reports: Sequence["SmokeReport"]) -> object:
    """The reports as JSON values that can be posted in public."""

    places = {str(prefix_of(report.python)): "<environment>" for report in reports}
    places |= {str(Path(report.location).parent): "<site-packages>" for report in reports}
    return anonymous(reports, places)


def _heading(report: "SmokeReport") -> Iterator[str]:
    setup = report.setup
    driver = f", with driver {setup.driver}" if setup and setup.driver else ""
    yield f"{report.framework} {report.version} on {report.device}{driver}"
    for package in setup.packages if setup else ():
        if patch := package.patch:
            cards = f" for {', '.join(patch.cards)}" if patch.cards else ""
            faults = ["Its patch has a known fault: run wheelpatch verify."] * bool(patch.faults)
            yield " ".join([f"{package.name} is patched{cards}.", *patch.problems[:1], *faults])


def show_smoke(report: "SmokeReport") -> None:
    if report.results:
        for line in _heading(report):
            terminal.say_item(line, indent="")
        say(f"from {report.location}")
        terminal.say_table(
            [("op", "result", "kernels", "error", "time"), *map(_op_row, report.results)]
        )

    ops_by_cause: dict[Cause, list[str]] = {}
    for result in report.results:
        if result.cause:
            ops_by_cause.setdefault(result.cause, []).append(result.op)
    for cause, ops in ops_by_cause.items():
        _explain(", ".join(ops), cause)
    if report.problem:
        stage = "did not start again" if report.results else "did not start"
        _explain(
            f"{report.framework} {stage}{'' if report.cpu_only else ' on a card'}", report.problem
        )

    terminal.say_item(_smoke_summary(report), indent="")
    terminal.say_advice(report.advice)


def _op_row(result: "OpResult") -> tuple[str, ...]:
    error = "" if result.error is None else f"{result.error:.2g}"
    return result.op, str(result.status), result.kernels, error, f"{result.seconds:.1f} s"


def _explain(subject: str, cause: "Cause") -> None:
    terminal.say_item(f"{subject}: {cause.text}", indent="")
    if cause.quote:
        terminal.say_item(cause.quote, indent="  > ")


def _smoke_summary(report: "SmokeReport") -> str:
    counts = Counter(str(result.status) for result in report.results)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no op ran"
    if report.cpu_only:
        verdict = "Passed" if report.passed else "Failed"
        return f"{verdict} on the CPU only: {tally}. This says nothing about a card."
    if not report.passed:
        return f"Failed: {tally}{', so nothing was checked' * (set(counts) == {'skipped'})}."
    kernels = [result.kernels for result in report.results]
    alone = kernels.count("wheel")
    partly = sum(each.startswith(("wheel and", "wheel,")) for each in kernels)
    shares = [f"{alone} of them"] * (alone > 0 or not partly) + [f"part of {partly}"] * (partly > 0)
    return f"Passed: {tally}. The wheel's own kernels ran {', and '.join(shares)}."


def anonymous(report: object, places: dict[str, str]) -> object:
    """A report as JSON values, without personal paths. `places` name further folders to hide."""
    return without_personal_details(to_json(report), places)


def show_selftest(report: "SelftestReport") -> None:
    driver = f"driver {report.driver}" if report.driver else f"a driver for CUDA {report.cuda}"
    say(f"wheelpatch {report.wheelpatch} on {report.card} ({report.capability}), with {driver}")
    rows = [(r.name, str(r.passed), str(r.failed), str(r.skipped)) for r in report.routes]
    terminal.say_table([("route", "passed", "failed", "skipped"), *rows])
    terminal.say_list("Skipped:", (f"{r.name}: {why}" for r in report.routes for why in r.reasons))
    for route in report.routes:
        failures = [check for check in report.failures if check.route == route.name]
        lines = _some(list(map(_described, failures)), _SHOWN)
        terminal.say_list(f"Failures of the route {route.name}:", lines)
    terminal.say_list("The rules likeliest to be at fault:", _some([*report.suspects], 10 * _SHOWN))
    terminal.say_item(_selftest_summary(report), indent="")


def _some(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most} more"]


def _described(check: "KernelCheck") -> str:
    return f"`{check.code}`, patched for {check.patched_for}: {check.reason}"


def _selftest_summary(report: "SelftestReport") -> str:
    passed = sum(route.passed for route in report.routes)
    if report.failures:
        return (
            f"Failed: {len(report.failures)} of {passed + len(report.failures)} checks. Do not "
            "trust a patch by these routes on this card, and please send the output of "
            "`wheelpatch selftest --json`."
        )
    if not passed:
        return "Nothing was checked: this card can run none of these routes."
    ran = sum(rule.passed > 0 for rule in report.rules)
    used = f" They used {ran} of the {len(report.rules)} rules for lowering and lifting."
    return f"Passed: {counted(passed, 'check')} in {report.seconds:.0f} s.{used if ran else ''}"
