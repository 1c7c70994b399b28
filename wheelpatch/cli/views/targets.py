"""The reports of `inspect`, `apply`, `revert` and `verify`, which go target by target."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NoReturn, TypeVar, cast

from typer import Exit

from wheelpatch.cli import terminal
from wheelpatch.cli.terminal import say
from wheelpatch.errors import WheelpatchError
from wheelpatch.findings import Verdict, sentence
from wheelpatch.formats.records import to_json
from wheelpatch.progress import Progress
from wheelpatch.reports import (
    Applied,
    ApplyReport,
    Failure,
    Inspected,
    InspectReport,
    RefusedError,
    RevertReport,
    Target,
    VerifyReport,
)

Report = TypeVar("Report")

_ROLES = {
    "essential": "every card",
    "generation": "some generations",
    "library": "every card, in part",
    "optional": "some uses",
}

_NOTICED = ("relinked", "steered")
_UNNEEDED = ("optional-left-behind", "stubs-left-behind", "other-generations")
_FEW_LOSSES = 3


def run(call: Callable[[Progress], Report], as_json: bool) -> tuple[Report, WheelpatchError | None]:
    """The report, also where it comes with an error. An error without one ends the command."""
    with terminal.reporting_errors(as_json), terminal.showing_progress() as progress:
        try:
            return call(progress), None
        except WheelpatchError as error:
            if error.report is None:
                raise
            return cast(Report, error.report), error


def say_troubles(targets: Iterable[tuple[Target, Failure | None]]) -> None:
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


def show_inspect(report: InspectReport, verbose: bool) -> None:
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


def _show_inspected(target: Inspected, verbose: bool) -> None:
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


def _show_libraries(target: Inspected) -> None:
    rows = [
        (str(each.fatbins), " ".join(each.cubins) or "-", " ".join(each.ptx) or "-", each.member)
        for each in target.libraries
    ]
    say()
    terminal.say_table([("Fatbins", "Cubins", "PTX", "Library"), *rows])


def _show_parts(target: Inspected) -> None:
    """Only where the package is more than its publisher's essential kernels."""
    if len({part.role for part in target.parts}) > 1:
        rows = [(str(part.fatbins), _ROLES[part.role], part.name) for part in target.parts]
        say()
        terminal.say_table([("Fatbins", "Needed by", "Part"), *rows])


def _show_gates(target: Inspected) -> None:
    say()
    if not target.gates:
        say(f"No gate of {target.framework} matched." if target.framework else "No signature file.")
    for gate in target.gates:
        floor = f", from {gate.minimum}" if gate.minimum else ""
        ceiling = f", up to {gate.maximum}" if gate.maximum else ""
        say(f"{gate.signature}: {gate.description}{floor}{ceiling}")
        for line in (gate.member, *gate.matched):
            say(f"    {line}")


def _show_generations(target: Inspected) -> None:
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


def show_apply(report: ApplyReport, verbose: bool) -> None:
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


def _show_applied(target: Applied, verbose: bool) -> None:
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


def _main_changes(target: Applied) -> Iterator[str]:
    """Without the single edits of relinking and steering, whose effects are told instead."""
    minor = (edit for edit in target.edits if edit.kind.value in ("steering", "linking"))
    details = {sentence(edit.reason) for edit in minor}
    return (line for line in target.changes if line not in details)


def _main_losses(target: Applied) -> Iterator[str]:
    """What ordinary ops do not need comes in one line, once there is much of it."""
    unneeded = [each for each in target.findings if each.left_behind and each.code in _UNNEEDED]
    folded = {each.reason for each in unneeded} if len(unneeded) > _FEW_LOSSES else set()
    yield from (line for line in target.left_behind if line not in folded)
    if folded:
        names = (str(each.data.get("name", "kernels for newer cards")) for each in unneeded)
        yield f"What ordinary ops do not need: {', '.join(dict.fromkeys(names))}. See --verbose."


def _obstacles(target: Applied) -> Iterator[str]:
    """What no patch of this package mends, such as an installed library that lacks the card."""
    for finding in target.findings:
        mended = finding.verdict is Verdict.PATCHABLE or finding.code == "known-fault"
        if finding.is_problem and not mended and finding.reason not in target.left_behind:
            yield finding.reason


def _show_edits(target: Applied) -> None:
    for member, group in groupby(target.edits, lambda edit: edit.member):
        edits = list(group)
        say(member)
        for edit in edits:
            if edit.kind.value == "gate":
                say(f"    {edit.offset:#x}: {edit.old} -> {edit.new}  {edit.reason}")
        for kind in dict.fromkeys(edit.kind.value for edit in edits if edit.kind.value != "gate"):
            sizes = [edit.size for edit in edits if edit.kind.value == kind]
            say(f"    {kind}: {sum(sizes):,} bytes in {len(sizes):,} of the edits")


def show_revert(report: RevertReport) -> None:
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
