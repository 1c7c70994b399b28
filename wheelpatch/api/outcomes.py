"""Runs a step on every target, so that what happens to one does not hide what became of another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from wheelpatch.api.targets import (
    Finder,
    Group,
    Header,
    Opened,
    StrPath,
    Targets,
    as_path,
    file_errors,
)
from wheelpatch.errors import InputError, WheelpatchError, about
from wheelpatch.packages.vendor import is_vendor
from wheelpatch.patching.patch import is_patched
from wheelpatch.planning.inventory import NoGpuCodeError
from wheelpatch.reports import Failed, Failure

if TYPE_CHECKING:
    from wheelpatch.patching.to_folder import Copy

Result = TypeVar("Result")


@dataclass
class Outcome(Generic[Result]):
    """A target has a `result`, or an `error`, or a sentence on why it was `skipped`."""

    word: str
    opened: Opened | None
    """None for a target that could not be opened."""
    result: Result | None = None
    error: WheelpatchError | None = None
    skipped: str = ""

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

    def __init__(self, finder: Finder, groups: list[Group]) -> None:
        self._finder, self._groups = finder, groups

    def each(
        self,
        action: Callable[[Opened], Result],
        *,
        hold: bool = False,
        patched_only: bool = False,
        auditing: bool = False,
        required: bool = True,
    ) -> list[Outcome[Result]]:
        """Run `action` on each package. Those without GPU code drop out, unless they were named.

        `hold` leaves a package that has a result open and locked, for a later step. `auditing`
        includes packages whose patch another has overwritten, and makes no GPU code no error.
        Unless it is `required`, a whole environment need not have a single result.
        """
        outcomes: list[Outcome[Result]] = []
        for group in self._groups:
            found: list[Outcome[Result]] = []
            causes: list[InputError] = []
            for opened in group.members:
                opened.warnings[:0] = group.notes
                outcome = Outcome[Result](group.word or opened.argument, opened)
                with outcome.attempt():
                    if self._enter(opened, patched_only, auditing):
                        outcome.result = self._run(action, opened, causes)
                if outcome.error or outcome.result is not None:
                    found.append(outcome)
                    group.notes = []
                if not hold or outcome.result is None:
                    opened.held.close()
            if found or group.word is not None:
                outcomes += found or self._nothing_in(group, causes, patched_only, auditing)
            elif group.nothing and required and not patched_only:
                raise group.nothing
        return outcomes

    def _enter(self, opened: Opened, patched_only: bool, auditing: bool) -> bool:
        """Open a package, and tell whether it is to be worked on."""
        package = opened.held.enter_context(opened.package)
        if opened.kept is None:
            is_passed_on = self._finder.changing and len(self._groups) > 1 and is_vendor(package)
            return is_patched(package) or not (patched_only or is_passed_on)
        return self._finder.trees.enter(opened, opened.kept, patched_only, auditing)

    @staticmethod
    def _run(
        action: Callable[[Opened], Result], opened: Opened, causes: list[InputError]
    ) -> Result | None:
        try:
            return action(opened)
        except NoGpuCodeError as error:
            if overwritten := opened.kept and opened.kept.overwritten():
                raise overwritten from error
            causes.append(opened.package.why_no_gpu_code() or error)
            return None

    def _nothing_in(
        self, group: Group, causes: list[InputError], patched_only: bool, auditing: bool
    ) -> list[Outcome[Result]]:
        """The outcome of a target none of whose packages had one."""
        word = group.word or ""
        if group.error:
            return [Outcome(word, None, error=group.error)]
        if not group.members:  # An earlier target led to the same packages.
            return []
        # A folder comes after the packages in it.
        opened = group.members[-1 if group.members[-1].argument == word else 0]
        cause = causes and (group.nothing or causes[-1 if opened is group.members[-1] else 0])
        if not cause:
            why = "is not patched" if patched_only else "is NVIDIA's own, and is never patched"
            return [Outcome(word, opened, skipped=f"{opened.package} {why}.")]
        if len(self._groups) > 1 or auditing:
            return [Outcome(word, opened, skipped=cause.message)]
        outcome = Outcome[Result](word, opened)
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
    with ExitStack() as stack:
        for group in groups:
            members, group.members = group.members, []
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
    outcomes: Sequence[Outcome[Result]], commit: Callable[[Outcome[Result], Opened], bool]
) -> None:
    """Commit each target that has not failed; `commit` tells whether it wrote anything.

    A copy is published once every package in it has had its turn.
    """
    written: dict[Copy, list[Outcome[Result]]] = {}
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


def require_distinct(outcomes: Iterable[tuple[Outcome[Result], Path | None]]) -> None:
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


def failures(outcomes: Iterable[Outcome[Result]]) -> tuple[Failed, ...]:
    return tuple(Failed(*each.header, failure) for each in outcomes if (failure := each.failure))


def raise_failures(outcomes: Iterable[Outcome[Result]], report: object) -> None:
    """If any target failed, raise the error with the highest exit status, with the report."""
    errors = [each.error for each in outcomes if each.error]
    if errors:
        error = max(errors, key=lambda error: error.exit_code)
        error.report = report
        raise error
