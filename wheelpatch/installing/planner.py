"""One plan for all that the user asks for, and for what the environment holds."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from wheelpatch.catalogue.choosing import Fit, Route
from wheelpatch.catalogue.frameworks import Family, families, family_of, rivals_of
from wheelpatch.cuda.data import advice
from wheelpatch.installing.contents import parsed
from wheelpatch.installing.explaining import nothing_fits, reasons_for
from wheelpatch.installing.libraries import LOADER, LOADER_VERSION, loader_wheel
from wheelpatch.installing.neighbours import bare, broken, drop_cpu_rivals, no_rivals, removals
from wheelpatch.installing.plan import Plan
from wheelpatch.installing.report import Action, PlannedPackage
from wheelpatch.installing.requests import Request
from wheelpatch.installing.resolving import Lock, Locked, Question, Resolver, UnsatisfiableError
from wheelpatch.installing.selecting import Choice, Search
from wheelpatch.installing.surveying import Survey, key_of
from wheelpatch.packages.vendor import is_vendor_name


@dataclass
class Planner:
    request: Request
    resolver: Resolver
    survey: Survey
    driver: int | None
    allow_partial: bool
    into_environment: bool

    def plan(self) -> Plan:
        """Choose each framework's release in turn, and then let the resolver settle the rest."""
        asked = self._asked_of_frameworks()
        others = [each for each in self.request.requirements if not family_of(each.name)]
        learnt = {
            (name, version): fit.requires
            for (name, version, _), fit in self.survey.known.items()
            if fit and fit.requires is not None and not family_of(name)
        }
        constraints = tuple(map(str, self.request.constraints))
        question = Question(tuple(map(str, others)), constraints, requires=learnt)
        first = self._first(question) if others else {}
        plan = Plan(first)
        # A framework's release is chosen to suit the newest release of whatever needs it.
        holds = tuple(f"{each.name}=={first[each.name].version}" for each in others if not each.url)
        # PyTorch goes last. It has builds for several CUDA releases, and so can suit the others.
        waiting = sorted(families(), key=lambda each: each.brings_libraries)
        supplied = []
        while family := next((f for f in waiting if _is_wanted(f, asked, plan.lock)), None):
            waiting.remove(family)
            choice = self._choose(family, asked.get(family, {}), question, holds, plan)
            question = choice.question.within(*no_rivals(parsed(choice.libraries)))
            plan.lock = choice.lock
            supplied += [choice.build.name] * bool(choice.libraries)
        question = self._with_patched_others(question, plan)
        self._spare_bystanders(question, plan)
        if supplied:
            self._add_loader(plan, supplied)
        plan.warnings += self._warnings(plan, first, others)
        return plan

    def packages(self, plan: Plan) -> Iterator[PlannedPackage]:
        """The plan's rows: those with GPU code first, and the removals last."""
        contents = self.survey.contents
        for name in sorted(plan.lock, key=lambda name: (name not in plan.fits, name)):
            each, fit = plan.lock[name], plan.fits.get(name)
            action: Action = "patch" if plan.changes(name) else "keep"
            if each.address:
                action = "replace" if name in contents else "install"
            previous = str(contents[name].version) if name in contents else None
            row = PlannedPackage(name, str(each.version), action, previous, each.size)
            if fit:
                route = fit.route.name.lower()
                row = replace(row, route=route, measured=fit.measured, reasons=fit.reasons)
            yield row
        for name in plan.removed:
            version = str(contents[name].version)
            yield PlannedPackage(name, version, "remove", version)

    def _first(self, question: Question) -> Lock:
        try:
            return self.resolver.resolve(question)
        except UnsatisfiableError:
            self.resolver.require_access(question.requirements)
            raise

    def _asked_of_frameworks(self) -> dict[Family, dict[str, Requirement]]:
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

    def _choose(
        self,
        family: Family,
        asked: Mapping[str, Requirement],
        base: Question,
        holds: tuple[str, ...],
        plan: Plan,
    ) -> Choice:
        contents = self.survey.contents
        search = Search(
            family,
            asked,
            plan.lock,
            base,
            self.resolver,
            self.survey,
            self.driver,
            self.allow_partial,
        )
        outside = [name for name in contents if name not in plan.lock and not family_of(name)]
        theirs = [bare(each) for _, each in contents.demands(outside) if each.name in family.names]
        if any(name in contents for f in families() if f is not family for name in f.gpu_names):
            theirs += no_rivals(map(Requirement, filter(is_vendor_name, contents)))
        choice = search.choose((*holds, *theirs))
        if not choice:
            if search.refusals:
                self.resolver.require_access([family.name])
            typed = [each.name if each.url else str(each) for each in self.request.requirements]
            raise nothing_fits(search, typed)
        plan.fits |= {name: self._allowed(fit) for name, fit in choice.fits.items()}
        plan.frameworks.add(choice.build.name)
        plan.reasons += reasons_for(search, choice)
        plan.steps += choice.steps
        first = choice.fits[choice.build.name].first_driver
        if self.driver and first > self.driver:
            plan.warnings.append(
                f"{choice.build.name} {choice.build.version} does not run on driver {self.driver}."
            )
            plan.steps.append(advice("newer-driver", first=first))
        return choice

    def _with_patched_others(self, question: Question, plan: Plan) -> Question:
        """Judge the other packages with GPU code, as far as their files are here."""
        requires = dict(question.requires)
        for name, each in plan.lock.items():
            if name in plan.fits or is_vendor_name(name):
                continue
            known = self.survey.known.get(key_of(each))
            if fit := known if each.address else self.survey.installed(name):
                fit = plan.fits[name] = self._allowed(fit)
                if Route.PUBLISHED < fit.route < Route.NONE and fit.requires is not None:
                    requires[name, each.version] = fit.requires
        if requires != question.requires:
            question = replace(question, requires=requires)
            plan.lock = self.resolver.resolve(question.within(*_pinned(plan, plan.fits)))
        return question

    def _allowed(self, fit: Fit) -> Fit:
        """A patch that leaves ordinary ops failing is made only if the user accepts that."""
        refused = fit.route is Route.PARTIAL and not (fit.done or self.allow_partial)
        return replace(fit, route=Route.NONE) if refused else fit

    def _spare_bystanders(self, question: Question, plan: Plan) -> None:
        """Keep to what the other installed packages require, wherever the plan leaves room."""
        contents, cards = self.survey.contents, self.survey.cards
        plan.removed = removals(plan, contents, cards)
        kept: list[str] = []
        for _, requirement in list(broken(plan, contents)):
            if requirement.name in plan.lock and requirement.name not in plan.fits:
                with suppress(UnsatisfiableError):
                    constraints = (*_pinned(plan, plan.fits), *kept, bare(requirement))
                    plan.lock = self.resolver.resolve(question.within(*constraints))
                    kept.append(bare(requirement))
        if self.into_environment:
            drop_cpu_rivals(plan, contents)
        plan.removed = removals(plan, contents, cards)

    def _add_loader(self, plan: Plan, frameworks: list[str]) -> None:
        held = self.survey.contents.get(LOADER)
        if held and held.version >= LOADER_VERSION:
            plan.lock[LOADER] = Locked(LOADER, held.version)
            return
        settled = not any(map(plan.changes, plan.lock))
        if settled and all(map(self.survey.finds_libraries, frameworks)):
            return
        plan.lock[LOADER] = loader_wheel(self.resolver.scratch)
        plan.reasons.append(
            f"{LOADER} is made here. It loads those libraries when the framework is imported, so "
            "that no search path has to be set."
        )

    def _warnings(self, plan: Plan, first: Lock, asked: list[Requirement]) -> Iterator[str]:
        contents = self.survey.contents
        for name, each in plan.lock.items():
            what, fit = f"{name} {each.version}", plan.fits.get(name)
            if each.yanked:
                yield f"{what} was withdrawn (yanked) by its publisher, and is taken for a pin."
            if fit and fit.route is Route.NONE:
                yield f"{what} is left as it is, and may fail on the card. {fit.reasons[0]}"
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


def _pinned(plan: Plan, names: Mapping[str, object]) -> list[str]:
    return [f"{name}=={plan.lock[name].version}" for name in names if name in plan.lock]
