"""One plan for all that the user asks for, and for what the environment holds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from wheelpatch.catalogue.families import Family, families, family_of, rivals_of
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.cuda.requirements import pin_moves
from wheelpatch.errors import WheelpatchError
from wheelpatch.facts.surroundings import Machine
from wheelpatch.installing.contents import parsed
from wheelpatch.installing.explaining import cannot_serve, nothing_fits, reasons_for
from wheelpatch.installing.first_start import time_to_compile
from wheelpatch.installing.foreseeing import (
    hopeless,
    is_asked_for,
    newest_catalogued,
    serving_releases,
    unread,
)
from wheelpatch.installing.install_plan import (
    InstallPlan,
    bare,
    broken,
    drop_cpu_rivals,
    has_rival_libraries,
    removals,
)
from wheelpatch.installing.requests import Request
from wheelpatch.installing.resolving import (
    Installer,
    Lock,
    Locked,
    Question,
    UnsatisfiableError,
    foreign_source,
)
from wheelpatch.installing.second_cudnn import add_second_cudnn, idle_cudnns
from wheelpatch.installing.selecting import Choice, Search, pinned
from wheelpatch.installing.supplying import LOADER, LOADER_VERSION, loader_is_idle, loader_wheel
from wheelpatch.installing.surveying import Survey
from wheelpatch.reports import Action, PlannedPackage
from wheelpatch.verdict.judgement import Route

_FOLLOWERS = ("triton", "pytorch-triton")  # PyTorch pins these, as it does NVIDIA's libraries.
Asked = Mapping[Family, Mapping[str, Requirement]]


class _StuckError(Exception):
    """A search has found no release."""

    def __init__(self, search: Search) -> None:
        self.search = search


@dataclass
class InstallPlanner:
    """`required` names the packages that must serve the cards, since the user asked for them.

    The frameworks that are `unpinned` may leave the user's pin for the nearest release.
    """

    request: Request
    survey: Survey
    required: Collection[str]
    unpinned: Collection[Family]
    allow_partial: bool
    into_environment: bool
    precompile: bool

    @property
    def installer(self) -> Installer:
        return self.survey.installer

    def plan(self) -> InstallPlan:
        """A plan that keeps to the user's pins, or else sets aside those that it may."""
        loose: list[Family] = []
        while True:
            try:
                return self._in_any_order(loose)
            except _StuckError as stuck:
                search = stuck.search
            if search.family in loose or search.family not in self.unpinned or not search.pinned_at:
                raise nothing_fits(search, self._nearest(search, loose))
            loose.append(search.family)

    def _nearest(self, search: Search, loose: Sequence[Family]) -> Locked | None:
        """The release that would be taken without the user's pin."""
        if search.pinned_at and search.family not in loose:
            with suppress(_StuckError, WheelpatchError):
                lock = self._in_any_order([*loose, search.family]).lock
                return next(lock[name] for name in search.family.gpu_names if name in lock)
        return None

    def _in_any_order(self, loose: Sequence[Family]) -> InstallPlan:
        """PyTorch has builds for several CUDA releases, and so goes last, to suit the others.

        But if it is installed, or none of its builds suits them, they have to suit it.
        """
        held = self.survey.contents
        order = sorted(families(), key=lambda f: f.brings_libraries * (-1 if f.name in held else 1))
        try:
            return self._plan(order, loose)
        except _StuckError as stuck:
            if not stuck.search.base.pins:
                raise
            with suppress(_StuckError):
                return self._plan(order[::-1], loose)
            raise

    def _plan(self, order: Sequence[Family], loose: Sequence[Family]) -> InstallPlan:
        """Choose each framework's release in turn, and then let the installer settle the rest."""
        asked, request = self._asked_of_frameworks(), self.request
        others = [each for each in request.requirements if not family_of(each.name)]
        followers = [
            each
            for each in others
            if loose and each.specifier and (is_nvidia_name(each.name) or each.name in _FOLLOWERS)
        ]
        others = [each for each in others if each not in followers]
        # Where there are hashes, an installer takes no dependency that is not listed with one.
        question = Question(tuple(map(str, request.requirements if request.has_hashes else others)))
        # A framework's pin may yet lead to other releases, which are then judged in their turn.
        is_free = not any(e.specifier or e.url for named in asked.values() for e in named.values())
        for each in (each for each in others if is_free and each.name in self.required):
            if judgement := hopeless(each, self.survey):
                raise cannot_serve(judgement)
        first = self._newest_in_vain(others) if is_free else {}
        if not first and (others or request.unnamed):
            first = self.installer.resolve(question)
        plan = InstallPlan(first, self.allow_partial, self.precompile)
        if is_free:
            question = self._with_serving_releases(question, others, plan)
            first = plan.lock
        if followers:
            plan.reasons.append(
                f"These pins go with the framework's: {', '.join(map(str, followers))}."
            )
        # A framework's release is chosen to suit the newest release of whatever needs it.
        holds = tuple(f"{each.name}=={first[each.name].version}" for each in others if not each.url)
        waiting, choices, demands = list(order), [], list[tuple[str, Requirement]]()
        while family := next((f for f in waiting if _is_wanted(f, asked, plan.lock)), None):
            waiting.remove(family)
            neighbours = self._neighbours(family, asked, plan.lock, demands)
            told = plan.lock, question, self.survey, self.allow_partial, neighbours, holds
            # A PyTorch that came as a dependency has yet to choose its build, and so its libraries.
            is_open = any(each.brings_libraries and each.name in plan.lock for each in waiting)
            rivals = is_open or has_rival_libraries(first)
            search = Search(family, asked.get(family, {}), *told, rivals)
            choice = self._choose(search.unpinned() if family in loose else search, plan)
            question, plan.lock, name = choice.question, choice.lock, choice.build.name
            choices.append(choice)
            brought = _pinned(plan, [*filter(is_nvidia_name, plan.lock)])
            needed = brought if family.brings_libraries else choice.libraries
            demands += ((name, each) for each in parsed(needed))
        question = self._with_judged_others(question, plan)
        question = self._with_serving_libraries(question, plan)
        self._spare_bystanders(question, plan)
        self._replace_spoilt(plan)
        self._name_unread(plan)
        plan.asked, held = question.requirements, self.survey.contents
        supplied = [
            each.build.name
            for each in choices
            if add_second_cudnn(plan, each, self.survey) or each.libraries
        ]
        plan.removed += sorted(idle_cudnns(plan, self.survey))
        if supplied:
            self._add_loader(plan, supplied)
        elif LOADER in held and loader_is_idle({*held, *plan.lock} - {*plan.removed}):
            plan.removed.append(LOADER)
            plan.reasons.append(f"{LOADER} is removed, as no framework is left that needs it.")
        plan.warnings += self._warnings(plan, first, others)
        return plan

    def _newest_in_vain(self, others: Sequence[Requirement]) -> Lock:
        """The newest release of a package that was asked for alone, if that cannot serve.

        An older one is going to take its place, so what it requires need not be resolved.
        """
        is_alone = len(others) == 1 and not self.request.unnamed and others[0].name in self.required
        build = newest_catalogued(others[0], self.survey) if is_alone else None
        judgement = self.survey.catalogued(build) if build else None
        return {build.name: build} if build and judgement and judgement.route is Route.NONE else {}

    def packages(self, plan: InstallPlan) -> Iterator[PlannedPackage]:
        """The plan's rows: those with GPU code first, and the removals last."""
        contents = self.survey.contents
        for name in sorted(plan.lock, key=lambda name: (name not in plan.judgements, name)):
            each, judgement = plan.lock[name], plan.judgements.get(name)
            action: Action = "patch" if plan.changes(name) else "keep"
            if each.address:
                action = "replace" if name in contents else "install"
            previous = str(contents[name].version) if name in contents else None
            row = PlannedPackage(name, str(each.version), action, previous, each.size)
            if judgement:
                route = plan.route(name).name.lower()
                row = replace(
                    row, route=route, measured=judgement.facts.measured, reasons=judgement.reasons
                )
                patched = judgement.patched or judgement.calls_for_patch(self.allow_partial)
                row = replace(row, patched=patched)
            yield row
        for name in plan.removed:
            version = str(contents[name].version)
            yield PlannedPackage(name, version, "remove", version)

    def _asked_of_frameworks(self) -> Asked:
        """Several lines on one framework, under any of its names, come to one requirement."""
        asked: dict[Family, dict[str, Requirement]] = {}
        for each in self.request.requirements:
            if family := family_of(each.name):
                key = each.name if each.name in family.companions else family.name
                merged = asked.setdefault(family, {}).setdefault(key, Requirement(key))
                merged.specifier &= each.specifier
                merged.extras |= each.extras
                if each.url:
                    merged.name, merged.url = each.name, each.url
        return asked

    def _neighbours(
        self, family: Family, asked: Asked, seen: Lock, demands: Sequence[tuple[str, Requirement]]
    ) -> Machine:
        """`demands` are what the frameworks that are chosen already need of NVIDIA's libraries."""
        survey, own = self.survey, {*family.names, *family.companions}
        coming = {*seen, *own, *(name for each in asked.values() for name in each)}
        outside = [n for n in survey.contents if n not in coming and not is_nvidia_name(n)]
        theirs = [pair for pair in survey.contents.demands(outside) if is_nvidia_name(pair[1].name)]
        site = self.installer.machine.site
        return Machine(site=site.packages if site else None, demands=(*demands, *theirs))

    def _choose(self, search: Search, plan: InstallPlan) -> Choice:
        contents, family = self.survey.contents, search.family
        outside = [name for name in contents if name not in plan.lock and not family_of(name)]
        theirs = [bare(each) for _, each in contents.demands(outside) if each.name in family.names]
        if not (choice := search.choose(theirs)):
            raise _StuckError(search)
        plan.judgements |= choice.judgements
        plan.frameworks.add(choice.build.name)
        plan.reasons += reasons_for(search, choice)
        plan.reasons += time_to_compile(choice, self.survey, plan)
        plan.steps += choice.steps
        for finding in choice.judgements[choice.build.name].having("driver-too-old"):
            build, driver = choice.build, self.survey.machine.driver
            plan.warnings.append(f"{build.name} {build.version} does not run on driver {driver}.")
            plan.steps += finding.advice
        return choice

    def _with_serving_releases(
        self, question: Question, asked: Sequence[Requirement], plan: InstallPlan
    ) -> Question:
        """Refuse what can never serve, unless the catalogue has a release of it that does."""
        survey = self.survey
        builds = {each.name: plan.lock[each.name] for each in asked if each.name in plan.lock}
        foreseen = {e.name: j for e, j in unread(plan.lock, survey, builds, only=builds)}
        for name, build in builds.items():
            judgement = (
                None if is_nvidia_name(name) else survey.catalogued(build) or foreseen.get(name)
            )
            if not judgement or judgement.route is not Route.NONE:
                continue
            for pin in () if build.direct else serving_releases(name, survey):
                with suppress(UnsatisfiableError):
                    plan.lock = self.installer.resolve(question.within(pin))
                    question = question.within(pin)
                    plan.reasons.append(
                        f"{name} {plan.lock[name].version} is the newest release that is known to "
                        f"serve. {build.version} does not. {judgement.reasons[0]}"
                    )
                    break
            else:
                if name in self.required:
                    raise cannot_serve(judgement)
        return question

    def _name_unread(self, plan: InstallPlan) -> None:
        """Judge the others by what is known, and name those that only a download can tell of."""
        names = []
        for build, judgement in unread(plan.lock, self.survey, self.required):
            what = f"{build.name} {build.version}"
            if judgement.route is not Route.NONE:
                names += [what] * (build.name not in plan.frameworks)
            elif is_asked_for(build.name, self.required):
                raise cannot_serve(judgement)
            else:
                plan.warnings.append(f"{what} will not serve the card. {judgement.reasons[0]}")
        if names:
            plan.reasons.append(
                f"Not judged yet, since only the download tells whether there is GPU code and "
                f"whether it serves: {', '.join(names)}."
            )

    def _with_judged_others(self, question: Question, plan: InstallPlan) -> Question:
        """Judge the other packages with GPU code, as far as that can be done without a download."""
        survey, machine, before = self.survey, self.installer.machine, question
        for name, each in plan.lock.items():
            if each.is_source and not each.pure and machine.platform != machine.local.platform:
                raise foreign_source(name, machine)
            if name in plan.judgements or is_nvidia_name(name):
                continue
            if each.direct and each.address.startswith("file:") and not each.is_source:
                survey.inspected(each)
            if not (judgement := survey.catalogued(each)):
                continue
            plan.judgements[name] = judgement
            if plan.route(name) is Route.NONE and is_asked_for(name, self.required):
                raise cannot_serve(judgement)
            if judgement.calls_for_patch(self.allow_partial):
                if judgement.requires not in (None, judgement.facts.requires):
                    question = pinned(question, each, judgement)
            elif not each.address and name in {each.name for each in self.request.requirements}:
                question = question.asking(*survey.lacking_libraries(name))
        if question != before:
            plan.lock = self.installer.resolve(question.within(*_pinned(plan, plan.judgements)))
        return question

    def _with_serving_libraries(self, question: Question, plan: InstallPlan) -> Question:
        """A package such as JAX admits releases of NVIDIA's libraries that lack the card."""
        others = (each for name, each in plan.judgements.items() if name not in plan.frameworks)
        moves = (move for each in others for move in pin_moves(each.facts.toolkit, each.cards))
        for each in parsed(dict.fromkeys(move.new for move in moves if not move.required)):
            taken = plan.lock.get(each.name)
            if taken and not each.specifier.contains(taken.version, True):
                asking = question.asking(str(each))
                try:
                    plan.lock = self.installer.resolve(
                        asking.within(*_pinned(plan, plan.judgements))
                    )
                except UnsatisfiableError:
                    plan.warnings.append(f"The card needs {each}, which the requirements rule out.")
                else:
                    question = asking
                    plan.reasons.append(
                        f"{each.name} {taken.version} is passed over, as it lacks the card."
                    )
        return question

    def _replace_spoilt(self, plan: InstallPlan) -> None:
        """What stays has to be whole once the distributions that share its files are gone."""
        contents = self.survey.contents
        for name, each in plan.lock.items():
            is_alone = not plan.lock.keys() & set(rivals_of(name))
            if not each.address and is_alone and is_nvidia_name(name) and contents.is_spoilt(name):
                plan.lock[name] = self.installer.newest(f"{name}=={each.version}")
                plan.reasons.append(
                    f"{name} is installed anew, as its files are no longer its own."
                )
        plan.removed = removals(plan, contents, self.survey.cards)

    def _spare_bystanders(self, question: Question, plan: InstallPlan) -> None:
        """Keep to what the other installed packages require, wherever the plan leaves room."""
        contents, cards = self.survey.contents, self.survey.cards
        plan.removed = removals(plan, contents, cards)
        kept: list[str] = []
        for _, requirement in list(broken(plan, contents)):
            if requirement.name in plan.lock and requirement.name not in plan.judgements:
                with suppress(UnsatisfiableError):
                    constraints = (*_pinned(plan, plan.judgements), *kept, bare(requirement))
                    plan.lock = self.installer.resolve(question.within(*constraints))
                    kept.append(bare(requirement))
        if self.into_environment:
            drop_cpu_rivals(plan, contents)

    def _add_loader(self, plan: InstallPlan, frameworks: list[str]) -> None:
        held = self.survey.contents.get(LOADER)
        if held and held.version >= LOADER_VERSION:
            plan.lock[LOADER] = Locked(LOADER, held.version)
            return
        settled = not any(map(plan.changes, plan.lock))
        if settled and all(map(self.survey.finds_libraries, frameworks)):
            return
        plan.lock[LOADER] = loader_wheel(self.installer.scratch)
        plan.reasons.append(
            f"{LOADER} is made here. It loads those libraries when the framework is imported, so "
            "that no search path has to be set."
        )

    def _warnings(self, plan: InstallPlan, first: Lock, asked: list[Requirement]) -> Iterator[str]:
        contents = self.survey.contents
        for name, each in plan.lock.items():
            what = f"{name} {each.version}"
            if each.is_source and not (each.pure or each.editable):
                yield (
                    f"{what} has no wheel here, and is built from its source. If it can use a GPU, "
                    "it is compiled for the CPU unless its build is told otherwise."
                )
            if each.yanked:
                yield f"{what} was withdrawn (yanked) by its publisher, and is taken for a pin."
            if each.address and name in contents and contents[name].package.conda_name:
                yield f"conda installed {name}, and will not know that it is replaced."
            for rival in (r for r in rivals_of(name) if r in plan.lock and r > name):
                yield f"Both {name} and {rival} are required, and they install the same files."
        for name in dict.fromkeys(each.name for each in asked):
            if name in plan.lock and plan.lock[name].version < first[name].version:
                taken, newest = plan.lock[name].version, first[name].version
                yield f"{name} is {taken}, since {newest} does not go with the rest of the plan."
        for name, requirement in broken(plan, contents):
            yield f"{name} requires {bare(requirement)}, which will no longer be installed."


def _is_wanted(family: Family, asked: Mapping[Family, object], lock: Lock) -> bool:
    return family in asked or any(name in lock for name in (*family.gpu_names, *family.companions))


def _pinned(plan: InstallPlan, names: Collection[str]) -> list[str]:
    return [f"{name}=={plan.lock[name].version}" for name in names if name in plan.lock]
