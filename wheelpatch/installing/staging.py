"""Downloads and patches all of a plan into one folder, before anything else is touched."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from wheelpatch.catalogue.choosing import Fit, Route, fit_of
from wheelpatch.doctor.installed import INSTALLED
from wheelpatch.errors import CannotServeError, CheckFailedError, FormatError, about
from wheelpatch.findings import Advice, Verdict, worst
from wheelpatch.installing.downloading import hash_of
from wheelpatch.installing.plan import Plan
from wheelpatch.installing.report import NothingFitsError
from wheelpatch.installing.requests import Request
from wheelpatch.installing.resolving import Locked
from wheelpatch.installing.surveying import Key, Survey, key_of
from wheelpatch.packages.vendor import is_vendor_name
from wheelpatch.packages.wheel import Wheel
from wheelpatch.reports import Applied

Patcher = Callable[[Path | str, Path | None, bool], Applied | None]
"""`apply`, given its target, `output` and `dry_run`. It returns None if there is no GPU code."""


@dataclass
class Stage:
    """`required` names the packages that the user asked for: they must serve the cards."""

    survey: Survey
    request: Request
    required: set[str]
    patch: Patcher
    folder: Path
    wheels: dict[Key, Path | None] = field(default_factory=dict)
    """The file to install. One that pip cannot replace, as conda's, is patched where it is."""
    applied: dict[Key, Applied] = field(default_factory=dict)

    def prepare(self, plan: Plan) -> bool:
        """Return whether the plan is ready. If not, the files showed something new: plan again.

        The frameworks go first, since what they require may turn out to be something else.
        """
        waiting = [e for e in plan.lock.values() if plan.changes(e.name)]
        waiting = [each for each in waiting if key_of(each) not in self.wheels]
        batch = [each for each in waiting if each.name in plan.fits] or waiting
        files = self.survey.downloader.fetch([each for each in batch if each.address])
        learnt = [self._prepare(each, files.get(each.name), plan) for each in batch]
        return not any(learnt) and (len(batch) == len(waiting) or self.prepare(plan))

    def _prepare(self, build: Locked, file: Path | None, plan: Plan) -> bool:
        """Return whether it has GPU code."""
        key = key_of(build)
        self.wheels[key] = file
        if file:
            self._check_hash(build, file)
            with about(file.name), Wheel(file) as wheel:
                plain = not wheel.binaries and build.name not in plan.frameworks
            if plain or is_vendor_name(build.name):
                return False
        held = None if file else self.survey.contents[build.name].package
        in_place = held is not None and bool(held.conda_name or not held.is_listed)
        try:
            applied = self.patch(file or build.name, None if in_place else self.folder, in_place)
        except FormatError as error:
            if build.name in self.required | plan.frameworks:
                raise
            # A library that wheelpatch cannot read is no reason to go without a dependency.
            self.survey.known[key] = Fit(Route.NONE, (error.message,))
            return True
        expected = plan.fits.get(build.name)
        if not applied:
            if build.name in plan.frameworks:
                self.survey.known[key] = fit_of(None, self.survey.cards, self.survey.signatures)
            return build.name in plan.frameworks
        self.applied[key] = applied
        if applied.output:
            self.wheels[key] = applied.output
        fit = self._as_found(applied, expected, self.wheels[key])
        if applied.status == "refused" and build.name in self.required - plan.frameworks:
            raise _refusal(applied)
        self.survey.known[key] = fit
        return True

    def patch_in_place(self, name: str) -> None:
        applied = self.patch(name, None, False)
        if applied and applied.status == "refused":
            raise _refusal(applied)

    def _as_found(self, applied: Applied, expected: Fit | None, wheel: Path | None) -> Fit:
        # What is said of the installed libraries no longer holds once the plan is carried out.
        findings = [each for each in applied.findings if not each.code.startswith(INSTALLED)]
        route = Route.PUBLISHED if applied.status == "unchanged" else Route.PATCHED
        if applied.counts and applied.counts.fatbins.get("lifted"):
            route = Route.LIFTED
        if worst(each.verdict for each in findings) is Verdict.PARTIAL:
            route = Route.PARTIAL
        elif applied.status == "refused":
            route = Route.NONE
        reasons = tuple(each.reason for each in findings) or applied.reasons
        known = expected or Fit(route, ())
        requires = known.requires
        if wheel:
            with Wheel(wheel) as package:
                requires = package.requires
        done = not wheel and applied.status == "unchanged"
        return Fit(route, reasons, known.toolkit, requires, done=done)

    def _check_hash(self, build: Locked, file: Path) -> None:
        accepted = self.request.hashes.get(build.name, set())
        known = {each for each in accepted if each.startswith("sha256:")}
        # A wheel that was built here has no published hash; pip checked that of its source.
        digest = build.digest.replace("=", ":")
        if known and digest not in accepted and f"sha256:{hash_of(file)}" not in known:
            raise CheckFailedError(
                f"{build.file_name} has none of the hashes that the requirements file gives.",
                "Nothing was changed. Add its hash to the file if you trust it.",
            )

    def steps(self, plan: Plan) -> list[Advice]:
        """What patching advised for packages outside the catalogue, such as their libraries."""
        others = (
            self.applied.get(key_of(e)) for e in plan.lock.values() if e.name in self.required
        )
        return [
            step
            for applied in others
            if applied and applied.name not in plan.frameworks
            for step in applied.advice
            if step.code == "nvidia-libraries"
        ]


def _refusal(applied: Applied) -> CannotServeError:
    what = f"{applied.name} {applied.version} is {applied.verdict} for {', '.join(applied.cards)}"
    return NothingFitsError(f"{what}: {applied.reasons[0]}", "Nothing was changed.", applied.advice)
