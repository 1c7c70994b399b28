"""The reports of `smoke` and `selftest`, as text and as JSON to share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelpatch.cli import terminal
from wheelpatch.cli.terminal import say
from wheelpatch.findings import counted
from wheelpatch.formats.records import to_json
from wheelpatch.machine.python import prefix_of
from wheelpatch.selftest.tallies import KernelCheck, SelftestReport
from wheelpatch.smoke import Cause, OpResult, SmokeReport
from wheelpatch.smoke.privacy import without_personal_details

_SHOWN = 3  # Failures of each route, and ten times as many rules. The JSON has all.


def to_share(reports: Sequence[SmokeReport]) -> object:
    """The reports as JSON values that can be posted in public."""
    places = {str(prefix_of(report.python)): "<environment>" for report in reports}
    places |= {str(Path(report.location).parent): "<site-packages>" for report in reports}
    return anonymous(reports, places)


def _heading(report: SmokeReport) -> Iterator[str]:
    setup = report.setup
    driver = f", with driver {setup.driver}" if setup and setup.driver else ""
    yield f"{report.framework} {report.version} on {report.device}{driver}"
    for package in setup.packages if setup else ():
        if patch := package.patch:
            cards = f" for {', '.join(patch.cards)}" if patch.cards else ""
            faults = ["Its patch has a known fault: run wheelpatch verify."] * bool(patch.faults)
            yield " ".join([f"{package.name} is patched{cards}.", *patch.problems[:1], *faults])


def show_smoke(report: SmokeReport) -> None:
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


def _op_row(result: OpResult) -> tuple[str, ...]:
    error = "" if result.error is None else f"{result.error:.2g}"
    return result.op, str(result.status), result.kernels, error, f"{result.seconds:.1f} s"


def _explain(subject: str, cause: Cause) -> None:
    terminal.say_item(f"{subject}: {cause.text}", indent="")
    if cause.quote:
        terminal.say_item(cause.quote, indent="  > ")


def _smoke_summary(report: SmokeReport) -> str:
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


def show_selftest(report: SelftestReport) -> None:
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


def _described(check: KernelCheck) -> str:
    return f"`{check.code}`, patched for {check.patched_for}: {check.reason}"


def _selftest_summary(report: SelftestReport) -> str:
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
