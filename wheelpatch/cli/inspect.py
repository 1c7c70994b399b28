"""`wheelpatch inspect`."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wheelpatch.cli import options, outcomes, output
from wheelpatch.cli.output import say

if TYPE_CHECKING:
    from wheelpatch.reports import Inspected, InspectReport

_ROLES = {
    "essential": "every card",
    "generation": "some generations",
    "library": "every card, in part",
    "optional": "some uses",
}


def inspect(
    targets: options.Targets = None,
    cc: options.Cards = None,
    python: options.Python = None,
    signatures: options.Signatures = None,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Show what each signature matched.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show what is inside, and the verdict for a card."""
    from wheelpatch import api

    report, error = outcomes.run(
        lambda progress: api.inspect(
            targets, cc or (), python=python, signatures=signatures or (), progress=progress
        ),
        as_json,
    )
    outcomes.say_troubles((each, None) for each in report.targets)
    outcomes.say_troubles((each, each.error) for each in report.failed)
    if not as_json:
        _show_all(report, verbose)
    outcomes.finish(report, error, as_json)


def _show_all(report: "InspectReport", verbose: bool) -> None:
    if not report.targets and not report.failed:
        say("None of these holds GPU code.")
    for index, each in enumerate(report.targets):
        if index:
            say()
        _show(each, verbose)
    if report.verdict and len(report.targets) > 1:
        say()
        say(f"The verdict over these {len(report.targets)} packages: {report.verdict}")
    output.say_advice(report.advice)


def _show(target: "Inspected", verbose: bool) -> None:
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
        output.say_list(f"{card.generation} {card.card}: {card.verdict}", card.reasons)


def _show_libraries(target: "Inspected") -> None:
    rows = [
        (str(each.fatbins), " ".join(each.cubins) or "-", " ".join(each.ptx) or "-", each.member)
        for each in target.libraries
    ]
    say()
    output.say_table([("Fatbins", "Cubins", "PTX", "Library"), *rows])


def _show_parts(target: "Inspected") -> None:
    """Only where the package is more than its publisher's essential kernels."""
    if len({part.role for part in target.parts}) > 1:
        rows = [(str(part.fatbins), _ROLES[part.role], part.name) for part in target.parts]
        say()
        output.say_table([("Fatbins", "Needed by", "Part"), *rows])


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
    output.say_table([("Generation", "Capability", "Verdict"), *rows])
    say()
    say("Add --cc with your card's name or capability for the reasons and the next step.")
    if any(str(card.verdict) == "patchable" for card in target.generations):
        say("That also reads the kernels, and may find that the patch would be partial.")
