"""Runs a step on every target, so that what happens to one does not hide what became of another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Generic, TypeVar

from wheelpatch.advice import CHECK_STEPS, Audience
from wheelpatch.errors import InputError, WheelpatchError, about
from wheelpatch.findings import Advice, Finding, Verdict, ranked, worst
from wheelpatch.packages.package import is_nvidia_package
from wheelpatch.patching.patch import is_patched
from wheelpatch.patching.to_folder import Copy
from wheelpatch.reports import Failed, Failure
from wheelpatch.targets.finder import (
    Finder,
    Header,
    Opened,
    StrPath,
    TargetGroup,
    Targets,
    as_path,
    file_errors,
)
from wheelpatch.verdict.judgement import Judgement, deciding
from wheelpatch.verdict.machine_findings import sparing_each_other

Result = TypeVar("Result")


class UnjudgedError(InputError):
    """A package without GPU code. Its `judgement` says why it has none."""

    def __init__(self, judgement: Judgement, hint: str) -> None:
        super().__init__(judgement.reasons[0], hint)
        self.judgement = judgement

    @property
    def matters(self) -> bool:
        """Whether it is a framework that was meant to have some."""
        return bool(self.judgement.having("cpu-build", "overwritten"))


@dataclass
class TargetRun(Generic[Result]):
    """A target has a `result`, or an `error`, or a sentence on why it was `skipped`."""

    word: str
    opened: Opened | None
    """None for a target that could not be opened."""
    result: Result | None = None
    error: WheelpatchError | None = None
    skipped: str = ""
    absent: Judgement | None = None
    """For a skipped framework that should have had GPU code, why it has none."""

    @property
    def header(self) -> Header:
        path = Path(self.word)
        return self.opened.header() if self.opened else (path.name or self.word, "", path, ())

    @property
    def failure(self) -> Failure | None:
        return Failure(self.error.message, self.error.hint) if self.error else None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keep an error as this target's outcome, so that the caller goes on to the next."""
        try:
            with about(self._subject), file_errors():
                yield
        except WheelpatchError as error:
            self.error = error

    @property
    def _subject(self) -> str:
        if self.opened is None:
            return self.word
        package = self.opened.package
        return package.name if package.installed else package.location.name


class Found:
    """Every target of a run."""

    def __init__(self, finder: Finder, groups: list[TargetGroup]) -> None:
        self._finder, self._groups = finder, groups

    def each(
        self,
        action: Callable[[Opened], Result],
        *,
        hold: bool = False,
        patched_only: bool = False,
        auditing: bool = False,
        required: bool = True,
    ) -> list[TargetRun[Result]]:
        """Run `action` on each package. Those without GPU code drop out, unless they were named.

        `hold` leaves a package that has a result open and locked, for a later step. `auditing`
        includes packages whose patch another has overwritten, and makes no GPU code no error.
        Unless it is `required`, a whole environment need not have a single result.
        """
        outcomes: list[TargetRun[Result]] = []
        for group in self._groups:
            found: list[TargetRun[Result]] = []
            causes: list[UnjudgedError] = []
            for opened in group.members:
                opened.warnings[:0] = group.notes
                outcome = TargetRun[Result](group.word or opened.argument, opened)
                with outcome.attempt():
                    try:
                        if self._enter(opened, patched_only, auditing):
                            outcome.result = action(opened)
                    except UnjudgedError as cause:
                        if opened.kept and opened.kept.overwritten() and required:
                            raise
                        causes.append(cause)
                        unread = cause.judgement.having("not-checked") and not required
                        if unread or (cause.matters and (group.word is None or not required)):
                            outcome.skipped, outcome.absent = str(cause), cause.judgement
                if outcome.error or outcome.absent or outcome.result is not None:
                    found.append(outcome)
                    group.notes = []
                if not hold or outcome.result is None:
                    opened.held.close()
            if found and required and all(each.absent for each in found):
                raise next(cause for cause in causes if cause.matters)
            if found or group.word is not None:
                outcomes += found or self._nothing_in(group, causes, patched_only, auditing)
            elif group.nothing and required and not patched_only:
                raise group.nothing
        return outcomes

    def _enter(self, opened: Opened, patched_only: bool, auditing: bool) -> bool:
        """Open a package, and tell whether it is to be worked on."""
        package = opened.held.enter_context(opened.package)
        if opened.kept is None:
            is_passed_on = (
                self._finder.changing and len(self._groups) > 1 and is_nvidia_package(package)
            )
            return is_patched(package) or not (patched_only or is_passed_on)
        return self._finder.enter(opened, opened.kept, patched_only, auditing)

    def _nothing_in(
        self, group: TargetGroup, causes: list[UnjudgedError], patched_only: bool, auditing: bool
    ) -> list[TargetRun[Result]]:
        """The outcome of a target none of whose packages had one."""
        word = group.word or ""
        if group.error:
            return [TargetRun(word, None, error=group.error)]
        if not group.members:  # An earlier target led to the same packages.
            return []
        # A folder comes after the packages in it.
        opened = group.members[-1 if group.members[-1].argument == word else 0]
        cause = causes and (group.nothing or causes[-1 if opened is group.members[-1] else 0])
        if not cause:
            why = "is not patched" if patched_only else "is NVIDIA's own, and is never patched"
            return [TargetRun(word, opened, skipped=f"{opened.package} {why}.")]
        if len(self._groups) > 1 or auditing:
            return [TargetRun(word, opened, skipped=cause.message)]
        outcome = TargetRun[Result](word, opened)
        with outcome.attempt():
            raise cause
        return [outcome]


@contextmanager
def discover(
    targets: Targets,
    python: StrPath | None,
    *,
    output: StrPath | None = None,
    changing: bool = False,
    dry_run: bool = False,
) -> Iterator[Found]:
    """Find the packages of the targets, or else of the whole environment.

    A run that is `changing` them locks those that it changes in place, until the block ends.
    """
    finder = Finder(python, as_path(output), changing, tidy=not dry_run)
    groups, seen = list(finder.groups(targets)), set()
    named = {o.package.location for group in groups for o in group.members if not o.barred}
    with ExitStack() as stack:
        for group in groups:
            members = [o for o in group.members if not (o.barred and o.package.location in named)]
            group.members = []
            for opened in members:
                copy = opened.destination.copy
                key = opened.package.location.resolve(), copy and copy.path
                if key not in seen:
                    seen.add(key)
                    group.members.append(opened)
                    stack.enter_context(opened.held)
                    if copy:
                        stack.callback(copy.discard)
        yield Found(finder, groups)


def commit_all(
    outcomes: Sequence[TargetRun[Result]], commit: Callable[[TargetRun[Result], Opened], bool]
) -> None:
    """Commit each target that has not failed; `commit` tells whether it wrote anything.

    A copy is published once every package in it has had its turn.
    """
    written: dict[Copy, list[TargetRun[Result]]] = {}
    for outcome in outcomes:
        if (opened := outcome.opened) and not outcome.error:
            with outcome.attempt(), opened.held:
                if commit(outcome, opened) and opened.destination.copy:
                    written.setdefault(opened.destination.copy, []).append(outcome)
    for copy, (first, *others) in written.items():
        with first.attempt():
            copy.publish()
        for outcome in others:
            outcome.error = first.error


def require_distinct(outcomes: Iterable[tuple[TargetRun[Result], Path | None]]) -> None:
    """Fail each target whose output has the name of an earlier one's."""
    makers: dict[Path, object] = {}
    for outcome, path in outcomes:
        if path and outcome.opened:
            maker = outcome.opened.destination.copy or outcome.opened
            if makers.setdefault(path, maker) is not maker:
                outcome.error = InputError(
                    f"{outcome.word} and an earlier target would both be written to {path}.",
                    "Give it an output folder of its own.",
                )


def failures(outcomes: Iterable[TargetRun[Result]]) -> tuple[Failed, ...]:
    return tuple(Failed(*each.header, failure) for each in outcomes if (failure := each.failure))


def raise_failures(outcomes: Iterable[TargetRun[Result]], report: object) -> None:
    """If any target failed, raise the error with the highest exit status, with the report."""
    errors = [each.error for each in outcomes if each.error]
    if errors:
        error = max(errors, key=lambda error: error.exit_code)
        error.report = report
        raise error


@dataclass(frozen=True)
class Overall:
    """Several judgements as one answer. `verdict` is None if none of them is for a card."""

    verdict: Verdict | None
    findings: tuple[Finding, ...]
    advice: tuple[Advice, ...]

    @property
    def reasons(self) -> tuple[str, ...]:
        return tuple(finding.reason for finding in self.findings)


def overall(
    judged: Sequence[tuple[StrPath | None, Judgement, Iterable[Advice]]], folders: Sequence[Path]
) -> Overall:
    """Sum up judgements, each with the Python that it is for and the steps that a command shows.

    A portable application has a Python of its own, and its steps are not merged with another's.
    """
    deciders = [each for each in deciding(judgement for _, judgement, _ in judged) if each.cards]
    deciders = [
        each for each in deciders if not (each.facts.absence and each.having("not-checked"))
    ]
    steps: dict[StrPath | None, list[tuple[Judgement, Iterable[Advice]]]] = {}
    for python, judgement, own in sorted(
        judged, key=lambda each: (each[1].optional, -each[1].verdict.severity)
    ):
        if judgement in deciders or not (judgement.optional and judgement.facts.absence):
            steps.setdefault(python, []).append((judgement, own))
    merged = [
        step
        for python, own in steps.items()
        for step in Audience(python, folders).steps(chain(*sparing_each_other(own)))
    ]
    return Overall(
        worst(each.verdict for each in deciders) if deciders else None,
        ranked(finding for each in deciders for finding in each.findings),
        tuple(sorted(dict.fromkeys(merged), key=lambda step: step.code in CHECK_STEPS)),
    )
