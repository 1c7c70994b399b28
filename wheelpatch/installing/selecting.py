"""Finds the release of one framework to install, by trying its builds in order on the resolver."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from operator import and_

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelpatch.catalogue.families import (
    Family,
    admits,
    companion_range,
    minor_of,
    pytorch_index,
    rivals_of,
)
from wheelpatch.cuda.data import show_version
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.cuda.requirements import satisfiable
from wheelpatch.facts.surroundings import Machine
from wheelpatch.findings import Advice
from wheelpatch.installing.contents import parsed
from wheelpatch.installing.install_plan import bare, has_rival_libraries
from wheelpatch.installing.resolving import (
    Installer,
    Lock,
    Locked,
    Question,
    UnreachableError,
    UnsatisfiableError,
)
from wheelpatch.installing.supplying import SECOND_CUDNN, supplies
from wheelpatch.installing.surveying import Survey, key_of, with_gpu_code
from wheelpatch.verdict.judge import options
from wheelpatch.verdict.judgement import Judgement, Route
from wheelpatch.verdict.machine_findings import sparing_neighbours
from wheelpatch.verdict.other_releases import Option

_EVERY_LABEL = "*"


@dataclass(frozen=True)
class Candidate:
    """Some releases to ask an index for, or, without a `requirement`, the installed one."""

    name: str
    requirement: str = ""
    label: str = ""
    expected: Judgement | None = None


@dataclass(frozen=True)
class Choice:
    """A release with all that it needs. `question` gave `lock`, and holds the earlier choices."""

    build: Locked
    judgements: Mapping[str, Judgement]
    question: Question
    lock: Lock
    pins: Mapping[str, str]
    libraries: tuple[str, ...]
    steps: tuple[Advice, ...]


@dataclass
class Search:
    """`asked` has the user's requirements on the framework and its companions, by name.

    `seen` is the resolution of all else, in which the framework may be a dependency.
    `neighbours` holds what other packages require of NVIDIA's libraries. With `near`, the builds
    are tried by their distance from that minor release, and otherwise the newest first.
    """

    family: Family
    asked: Mapping[str, Requirement]
    seen: Lock
    base: Question
    survey: Survey
    allow_partial: bool
    neighbours: Machine
    holds: tuple[str, ...]
    """Pins that keep the other packages that were asked for at their newest releases."""
    accepts_rivals: bool
    """Whether two of NVIDIA's packages with the same files may stand in the result."""
    near: tuple[int, ...] | None = None
    published: list[Candidate] = field(default_factory=list)
    looked: dict[Candidate, tuple[Locked, Judgement] | None] = field(default_factory=dict)
    refusals: list[UnsatisfiableError] = field(default_factory=list)
    unread: set[str] = field(default_factory=set)
    without_index: str = ""
    """Why PyTorch's own index was passed over, if a build there would have been tried."""

    def choose(self, spared: Sequence[str]) -> Choice | None:
        """`spared` are the bounds of installed packages. They give way with the `holds`."""
        holds = (*self.holds, *spared)
        routes = [Route.PATCHED, Route.LIFTED, *[Route.PARTIAL] * self.allow_partial]
        drivers = dict.fromkeys([self.survey.machine.driver, None])
        tried = set()
        apart = dict.fromkeys([False, bool(self.neighbours.demands)])
        for driver, route, held, aside in product(
            drivers, routes, dict.fromkeys([holds, ()]), apart
        ):
            for candidate in self._candidates():
                if (candidate, held, aside) in tried or not _may_do(
                    candidate.expected, route, driver
                ):
                    continue
                bound = self._bound(candidate.name, held)
                asked = Requirement(candidate.requirement or candidate.name).specifier
                found = self._look(candidate) if not bound or satisfiable(asked & bound) else None
                if (
                    found
                    and bound.contains(found[0].version, True)
                    and _may_do(found[1], route, driver)
                ):
                    tried.add((candidate, held, aside))
                    if choice := self._complete(candidate, *found, held, aside):
                        return choice
        return None

    def unpinned(self) -> "Search":
        """The search for the nearest release, without the user's bounds."""
        free = {
            name: Requirement(f"{name}[{','.join(e.extras)}]") for name, e in self.asked.items()
        }
        return replace(self, asked=free, near=self.pinned_at)

    @property
    def installer(self) -> Installer:
        return self.survey.installer

    @property
    def wanted(self) -> Requirement:
        direct = (self.seen[name] for name in self.family.gpu_names if name in self.seen)
        line = next((f"{e.name} @ {e.address}" for e in direct if e.direct), self.family.name)
        return self.asked.get(self.family.name) or Requirement(line)

    @property
    def pinned_at(self) -> tuple[int, ...] | None:
        """The minor release that the user's own bounds point to."""
        bounds = [each.version.removesuffix(".*") for each in self.wanted.specifier]
        with suppress(ValueError):
            return minor_of(max(map(Version, bounds)))
        return None

    @cached_property
    def options(self) -> list[Option]:
        """The catalogue's builds. As a dependency, the framework cannot change its name."""
        survey = self.survey
        found = options(
            self.family, survey.platform, survey.cards, survey.signatures, survey.machine
        )
        names = [name for name in self.family.gpu_names if name in self.seen]
        return [each for each in found if not names or each.name in names]

    @cached_property
    def admitted(self) -> list[Option]:
        """Those that the requirements leave room for, under whatever Python."""
        found = [
            each for each in self.options if admits(self.wanted.specifier, each.minor, each.label)
        ]
        for name in self.family.companions:
            if name in self.asked and (specifier := self.asked[name].specifier):
                ranges = {each.minor: companion_range(name, each.version) for each in found}
                found = [
                    each
                    for each in found
                    if not ranges[each.minor].endswith("*")
                    or admits(specifier, Version(ranges[each.minor][2:-2]).release, each.label)
                ]
        return found

    @cached_property
    def _demands(self) -> list[Requirement]:
        """What the packages of `holds` require. A line that `seen` does not meet is overridden."""
        builds = filter(None, (self.seen.get(each.name) for each in parsed(self.holds)))
        found = parsed(line for each in builds for line in self.survey.requires(each))
        return [e for e in found if _meets(self.seen, e) and self.installer.machine.needs(e)]

    def _bound(self, name: str, held: tuple[str, ...]) -> SpecifierSet:
        """The releases that are worth a resolution while other packages are held."""
        bounds = (each.specifier for each in self._demands if held and each.name == name)
        return reduce(and_, bounds, SpecifierSet())

    def _candidates(self) -> Iterator[Candidate]:
        wanted, contents = self.wanted, self.survey.contents
        if wanted.url:
            yield Candidate(wanted.name, f"{wanted.name} @ {wanted.url}")
            return
        # What is installed stays if it serves, as with pip. Then no index is asked.
        for name in self.family.gpu_names:
            is_there = contents.meets(Requirement(f"{name}{wanted.specifier}"))
            if is_there and not contents.is_spoilt(name):
                yield Candidate(name)
        self.published = self.published or list(self._published())
        yield from self.published

    def _published(self) -> Iterator[Candidate]:
        """The catalogue's builds in their order, and among them releases that it lacks."""
        python, specifier = self.installer.machine.python, self.wanted.specifier
        exact = [] if self.near else self._exact_versions()
        usable = [each for each in self.admitted if python in each.pythons]
        if self.near:
            minors = sorted({self.near, *(each.minor for each in usable)})
            middle = minors.index(self.near)
            usable.sort(key=lambda each: abs(minors.index(each.minor) - middle))
        listed = {(each.name, each.version) for each in self.options if not each.label}
        lacking = [(name, version) for name, version in exact if (name, version) not in listed]
        for option in usable:
            while lacking and minor_of(lacking[0][1]) > option.minor:
                yield Candidate(lacking[0][0], "{}=={}".format(*lacking.pop(0)))
            minor = SpecifierSet(f"=={show_version(option.minor)}.*") & specifier
            same = [f"=={v.public}" for _, v in exact if minor_of(v) == option.minor]
            for text in (str(minor), *same):
                yield Candidate(option.name, f"{option.name}{text}", option.label, option.judgement)
        yield from (Candidate(name, f"{name}=={version}") for name, version in lacking)

    def _exact_versions(self) -> list[tuple[str, Version]]:
        """The release that the resolver would take, knowing nothing of cards."""
        family, specifier = self.family, self.wanted.specifier
        builds = [self.seen[name] for name in family.gpu_names if name in self.seen]
        builds = [
            each for each in builds if each.address and specifier.contains(each.version, True)
        ]
        if builds:
            return [(each.name, each.version) for each in builds]
        try:
            version = self.installer.newest(f"{family.name}{specifier}").version
        except UnsatisfiableError as error:
            self.refusals.append(error)
            return []
        name = family.name if version.local else family.gpu_name(version, self.survey.platform)
        return [(name, version)] if name else []

    def _look(self, candidate: Candidate) -> tuple[Locked, Judgement] | None:
        """The exact build that a candidate comes to, and how well it serves."""
        if candidate not in self.looked:
            build = self._build(candidate.name, candidate.requirement, candidate.label)
            self.looked[candidate] = (build, self._judged(candidate, build)) if build else None
        return self.looked[candidate]

    def _build(self, name: str, requirement: str, label: str) -> Locked | None:
        if not requirement:
            return Locked(name, self.survey.contents[name].version)
        if label and not pytorch_index():
            self.without_index = "WHEELPATCH_TORCH_INDEX is empty"
        elif label and self.installer.has_no_index:
            self.without_index = "the installer is set to use no index"
        elif not label or not self.unread & {label, _EVERY_LABEL}:
            try:
                return self.installer.newest(requirement, _page(label, name) if label else "")
            except UnsatisfiableError as error:
                self.refusals += [error] * (not label and not self.refusals)
            except UnreachableError as error:
                if not label:
                    raise
                # A mirror may lack the builds for one CUDA, and have those for another.
                self.unread.add(label if error.answered else _EVERY_LABEL)
                address = self.installer.secrets.redacted(_page(label, name))
                self.without_index = self.without_index or f"{address} could not be read"
        return None

    def _judged(self, candidate: Candidate, build: Locked) -> Judgement:
        survey = self.survey
        if not build.address:
            return survey.installed(build.name)
        if not self.wanted.url and key_of(build) not in survey.known:
            release = (minor_of(build.version), build.version.local or candidate.label)
            noted = [
                each for each in self.options if each.label and (each.minor, each.label) == release
            ]
            if judgement := noted[0].judgement if noted else survey.catalogued(build):
                return judgement
        return survey.inspected(build)

    def _complete(
        self,
        candidate: Candidate,
        build: Locked,
        judgement: Judgement,
        held: tuple[str, ...],
        aside: bool,
    ) -> Choice | None:
        """Add the companions, the pins and the libraries, and see whether it all resolves.

        With `aside`, a library that would break a neighbour is left for a folder of its own.
        """
        family, survey = self.family, self.survey
        if self._clashes(judgement):
            return None
        pins = family.pins(build.version, survey.platform)
        # A pin holds for what is installed, too, even if nothing in this plan requires it.
        there = [text for text in pins if Requirement(text).name in survey.contents]
        question = pinned(self.base, build, judgement).asking(*there).within(*pins)
        for extras, wanted, steps in supplies(family, build, judgement, survey):
            step = Advice("", code="nvidia-libraries", requirements=wanted)
            spared = sparing_neighbours([step], judgement.facts, self.neighbours)
            apart = tuple(each for each in spared if each.code != step.code)
            has_own = not build.address and SECOND_CUDNN + build.name in survey.contents
            if apart and not (aside or has_own):
                return None
            libraries = next((e.requirements for e in spared if e.code == step.code), ())
            listed = ",".join(sorted({*(() if apart else extras), *self.wanted.extras}))
            asking = question.asking(f"{build.name}[{listed}]", *libraries)
            label = candidate.label or self._own_label(build)
            for companions in self._companions(build, label, held):
                whole, judgements = asking, {build.name: judgement}
                for each in companions:
                    found = survey.catalogued(each)
                    judgements |= {each.name: found} if found else {}
                    whole = pinned(whole, each, found)
                    whole = whole.asking(str(self.asked.get(each.name, each.name)))
                if lock := self._resolved(whole, judgements, held):
                    return Choice(build, judgements, whole, lock, pins, libraries, steps + apart)
        return None

    def _clashes(self, judgement: Judgement) -> bool:
        """Whether a build requires other libraries than those chosen for an earlier framework."""
        chosen = {*self.base.requirements} - {*map(str, self.installer.request.requirements)}
        own = filter(self.installer.machine.needs, parsed(judgement.requires or ()))
        for one, other in product(own, parsed(chosen)):
            is_rival = other.name in rivals_of(one.name) and not self.accepts_rivals
            differs = one.name == other.name and not satisfiable(one.specifier & other.specifier)
            if is_nvidia_name(one.name) and (is_rival or differs):
                what = f"{judgement.facts.name} {judgement.facts.version}"
                self._refuse(f"{what} needs {bare(one)}, and another framework needs {other}.")
                return True
        return False

    def _refuse(self, message: str) -> None:
        self.refusals.append(UnsatisfiableError(message, "Give it an environment of its own."))

    def _resolved(
        self, question: Question, judgements: Mapping[str, Judgement], held: tuple[str, ...]
    ) -> Lock | None:
        """The installer takes seconds over a large plan, so it is not asked what is known."""
        builds = {name: build for name, (build, _) in question.pins.items()}
        added = parsed({*question.requirements} - {*self.base.requirements})
        limits = parsed({*question.constraints, *held} - {*self.base.constraints})
        is_known = (
            builds.items() <= self.seen.items()
            and all(each.requires in (None, each.facts.requires) for each in judgements.values())
            and all(_meets(self.seen, each) and not each.extras for each in added)
            and all(_meets(self.seen, each) for each in limits if each.name in self.seen)
        )
        try:
            lock = dict(self.seen) if is_known else self.installer.resolve(question.within(*held))
        except UnsatisfiableError as error:
            self.refusals.append(error)
            # uv tells what a package requires only when that is in the way.
            names = {each.name for each in parsed(self.holds) if held}
            told = parsed(line for name, line in error.demands if name in names)
            self._demands.extend(each for each in told if _meets(self.seen, each))
            return None
        # While others are held, so are the libraries that they have.
        theirs = [each.name for _, each in self.neighbours.demands if held]
        if not self.accepts_rivals and has_rival_libraries({*lock, *theirs}):
            self._refuse(
                f"{self.family.title} needs another release of cuDNN than the rest of the plan."
            )
            return None
        return lock

    def _own_label(self, build: Locked) -> str:
        """An installed build from PyTorch's index needs its companions from there too."""
        label = build.version.local or ""
        return label if not build.address and label in {e.label for e in self.options} else ""

    def _companions(
        self, framework: Locked, label: str, held: tuple[str, ...]
    ) -> Iterator[list[Locked]]:
        """The newest that go with it, then older ones: each may insist on one patch release."""
        present = {*self.asked, *self.seen, *self.survey.contents}
        rows = [
            self._companion(name, framework, label, self._bound(name, held))
            for name in self.family.companions
            if name in present
        ]
        latest = [next(row, None) for row in rows]
        while all(latest):
            yield list(filter(None, latest))
            older = [next(row, None) for row in rows]
            if not any(older):
                return
            latest = [new or old for new, old in zip(older, latest, strict=True)]

    def _companion(
        self, name: str, framework: Locked, label: str, bound: SpecifierSet
    ) -> Iterator[Locked]:
        asked, survey = self.asked.get(name) or Requirement(name), self.survey
        if asked.url:
            yield self.installer.newest(f"{name} @ {asked.url}")
            return
        specifier = asked.specifier & bound & companion_range(name, framework.version)
        held = survey.contents.get(name)
        if held and held.version.local == framework.version.local and held.version in specifier:
            judgement = with_gpu_code(survey.installed(name))
            if not framework.address or (judgement and judgement.route is not Route.NONE):
                yield Locked(name, held.version)
        while build := self._build(name, f"{name}{specifier}", label):
            yield build
            specifier &= f"<{build.version.public}"


def pinned(question: Question, build: Locked, judgement: Judgement | None) -> Question:
    """Tell the installer which build it is to be, and what that requires once it is patched."""
    requires = judgement.requires if judgement and not judgement.facts.absence else None
    return question.pinning(build, requires)


def _meets(lock: Lock, wanted: Requirement) -> bool:
    build = lock.get(wanted.name)
    return bool(build and not wanted.url and wanted.specifier.contains(build.version, True))


def _may_do(judgement: Judgement | None, route: Route, driver: int | None) -> bool:
    """Whether a build serves by this route or a surer one. One that is not known yet may."""
    if judgement is None:
        return True
    return (judgement.patched or judgement.route <= route) and (
        driver is None or judgement.first_driver <= driver
    )


def _page(label: str, name: str) -> str:
    """Only the framework and its companions come from there; all else is from the user's index."""
    return f"{pytorch_index()}/{label}/{name}/"
