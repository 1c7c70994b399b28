"""Downloads and patches all of a plan into one folder, before anything else is touched."""

from dataclasses import dataclass, field
from pathlib import Path

from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.errors import FormatError, about
from wheelpatch.installing.explaining import cannot_serve
from wheelpatch.installing.install_plan import InstallPlan
from wheelpatch.installing.resolving import Locked
from wheelpatch.installing.second_cudnn import write_second_cudnn
from wheelpatch.installing.surveying import Key, Survey, key_of, open_fetched
from wheelpatch.packages.wheel_paths import prefix_of_site
from wheelpatch.patching.destinations import NewWheel
from wheelpatch.patching.plan import Trial
from wheelpatch.planning.planner import Planned, Planner
from wheelpatch.progress import naming
from wheelpatch.targets.finder import Opened, StrPath
from wheelpatch.targets.runs import TargetRun, UnjudgedError, commit_all, discover, raise_failures
from wheelpatch.verdict.judge import unreadable


@dataclass
class Stage:
    """`required` names the packages that the user asked for: they must serve the cards.

    With `only_wheels`, as for a folder, everything has to become a wheel.
    """

    survey: Survey
    required: set[str]
    planner: Planner
    folder: Path
    only_wheels: bool
    files: dict[Key, Path | None] = field(default_factory=dict)
    """What is ready: a wheel, or the copy that uv has unpacked. None if it is patched later."""
    warnings: dict[Key, list[str]] = field(default_factory=dict)
    trials: dict[Key, tuple[Trial, ...]] = field(default_factory=dict)

    def prepare(self, plan: InstallPlan) -> bool:
        """Return whether the plan is ready. If not, the files showed something new: plan again.

        The frameworks go first, since what they require may turn out to be something else.
        """
        waiting = [e for e in plan.lock.values() if e.address and key_of(e) not in self.files]
        batch = [each for each in waiting if each.name in plan.judgements] or waiting
        installer = self.survey.installer
        for each in (each for each in batch if each.name in plan.made_from):
            [source] = installer.fetch([plan.made_from[each.name]]).values()
            with installer.working(f"Making {each.name}"):
                write_second_cudnn(each, source, installer.scratch)
        fetched = installer.fetch(
            [each for each in batch if not (each.is_source and self._is_left_to_installer(each))]
        )
        learnt = [self._prepare(each, fetched.get(each.name), plan) for each in batch]
        return not any(learnt) and (len(batch) == len(waiting) or self.prepare(plan))

    def wheel(self, build: Locked) -> Path | None:
        """The file to install, unless the installer is to get the build itself."""
        path = self.files[key_of(build)]
        if path and self.only_wheels:
            path = self.files[key_of(build)] = self._zipped(path)
        return path if path and path.suffix == ".whl" else None

    def as_wheel(self, build: Locked, plan: InstallPlan) -> Path:
        """A wheel of the build as it is to be, even if it is installed or left to the installer."""
        path = self.files.get(key_of(build))
        if not path:
            python, target = self.planner.examiner.python, build.name
            if not build.address:
                path = self.survey.contents[build.name].package.location
            elif (path := self.survey.installer.fetch([build])[build.name]).suffix == ".whl":
                target = str(path)
            else:
                python = prefix_of_site(path.parent)
            if build.name in plan.judgements or build.address:
                path = self._patch(build, target, python, self.folder, plan) or path
        return self._zipped(path)

    def _zipped(self, path: Path) -> Path:
        if path.suffix == ".whl":
            return path
        with open_fetched(path) as copy:
            destination = NewWheel(copy, self.folder)
            destination.commit(None, None, self.planner.examiner.progress)
            return destination.output(None, None)

    def patch_in_place(self, build: Locked, plan: InstallPlan) -> None:
        """Patch the copy that Python imports, if it has GPU code."""
        if not is_nvidia_name(build.name):
            self._patch(build, build.name, self.planner.examiner.python, None, plan)
        if (judgement := self.survey.known.get(key_of(build))) and not judgement.facts.absence:
            plan.judgements[build.name] = judgement
            if judgement.refuses(plan.allow_partial) and build.name in self.required:
                raise cannot_serve(judgement)

    def _is_left_to_installer(self, build: Locked) -> bool:
        """It builds a source for the right Python, and records where a direct one came from."""
        is_ours = build.direct or build.is_source
        return is_ours and not self.only_wheels and self.survey.installer.can_install

    def _prepare(self, build: Locked, path: Path | None, plan: InstallPlan) -> bool:
        """Return whether the plan has to take new facts into account."""
        key = key_of(build)
        if path is None or self._is_left_to_installer(build):
            self.files[key] = None
            is_new = path is not None and key not in self.survey.known
            return is_new and not self.survey.inspected(build).facts.absence
        self.files[key] = path
        with about(build.name), open_fetched(path) as package:
            signed = self.survey.framework(build.name, package.version)
            plain = not (package.binaries or signed or build.name in plan.frameworks)
        if plain or is_nvidia_name(build.name):
            return False
        if path.suffix == ".whl":
            output = self._patch(build, path, self.planner.examiner.python, self.folder, plan)
        else:
            output = self._patch(build, build.name, prefix_of_site(path.parent), self.folder, plan)
        self.files[key] = output or path
        absence = self.survey.known[key].facts.absence
        return not absence or absence.cause == "unreadable" or build.name in plan.frameworks

    def _patch(
        self,
        build: Locked,
        target: StrPath,
        python: StrPath | None,
        into: Path | None,
        plan: InstallPlan,
    ) -> Path | None:
        """Patch one package, into a wheel or else in place, and note what its files showed."""
        key, known, planner = key_of(build), self.survey.known, self.planner

        def make(opened: Opened) -> Planned:
            planned = planner.plan(opened, writing=True, machine=self.survey.machine)
            planner.try_on_cards(opened, planned)
            return planned

        def commit(run: TargetRun[Planned], opened: Opened) -> bool:
            if run.result and run.result.plan:
                planner.write(opened, run.result)
            return bool(run.result and run.result.output)

        try:
            with (
                naming(planner.examiner.progress, build.name),
                discover(target, python, output=into, changing=True) as found,
            ):
                runs = found.each(make, hold=True)
                commit_all(runs, commit)
            raise_failures(runs, None)
        except UnjudgedError as error:
            known[key] = error.judgement
            return None
        except FormatError as error:
            if build.name in self.required | plan.frameworks:
                raise
            # A library that wheelpatch cannot read is no reason to go without a dependency.
            known[key] = unreadable(build.name, str(build.version), error, self.survey.cards)
            return None
        planned, opened = runs[0].result, runs[0].opened
        assert planned and opened  # A single target that has not failed has a result.
        known[key], self.trials[key] = planned.judgement, planned.trials
        self.warnings[key] = opened.warnings
        return planned.output
