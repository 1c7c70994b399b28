"""The plan, the question and the outcome of `install`."""

import sys
from contextlib import ExitStack

from wheelpatch.cli import terminal
from wheelpatch.cli.terminal import say
from wheelpatch.errors import InputError
from wheelpatch.progress import Progress
from wheelpatch.reports import (
    InstallReport,
    PlannedPackage,
)

_LARGE = 50_000_000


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

    def confirm(self, plan: InstallReport) -> bool:
        self.close()
        if not self._as_json:
            _show_plan(plan)
            self.warn(plan)
        if not self._yes and self._as_json:
            raise InputError("With --json, install cannot ask.", "Add --yes, or --dry-run.")
        agreed = self._yes or agrees("Go on?")
        self.__enter__()
        return agreed

    def warn(self, report: InstallReport) -> None:
        terminal.warn(each for each in report.warnings if each not in self._warned)
        self._warned.update(report.warnings)

    def conclude(self, report: InstallReport) -> None:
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


def _show_plan(plan: InstallReport) -> None:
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


def _package_row(package: PlannedPackage) -> tuple[str, ...]:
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
