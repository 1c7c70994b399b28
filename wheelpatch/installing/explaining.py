"""Puts into words why a release was chosen, or why none was."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from wheelpatch.advice import ALLOW_PARTIAL
from wheelpatch.catalogue.families import family_of, minor_of
from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.data import show_version
from wheelpatch.errors import InputError, NothingFitsError, WheelpatchError
from wheelpatch.findings import Advice
from wheelpatch.installing.resolving import UNTOUCHED, Locked, Question
from wheelpatch.installing.selecting import Choice, Search
from wheelpatch.installing.supplying import conda_create
from wheelpatch.machine.python import Interpreter
from wheelpatch.verdict.judge import newest_release
from wheelpatch.verdict.judgement import Judgement, Route
from wheelpatch.verdict.other_releases import (
    Option,
    best,
    describe_option,
    install_step,
    python_range,
)

_NEW_ENVIRONMENT = "wheelpatch-env"
_CHOSEN = {
    Route.PUBLISHED: "serves {} as its publisher built it",
    Route.PATCHED: "serves {} once it is patched",
    Route.LIFTED: "serves {} once its machine code is lifted, which takes minutes. Lifted code has "
    "not run on a real card other than an H100 and an H200",
    Route.PARTIAL: "serves {} in part, once it is patched",
}


def reasons_for(search: Search, choice: Choice) -> Iterator[str]:
    """The sentences of a plan that are about one framework."""
    build, title = choice.build, search.family.title
    judgement, cards = choice.judgements[build.name], _cards(search)
    if search.near:
        yield f"The pin on {title} is set aside, for the nearest release that will do."
    if judgement.patched:
        state = "is patched already" if build.address else "stays"
        yield f"{title} {build.version} {state}. {judgement.reasons[0]}"
    else:
        stays = "" if build.address else "The installed "
        yield f"{stays}{title} {build.version} {_CHOSEN[judgement.route].format(cards)}."
    if not judgement.facts.measured:
        yield (
            "That build is from PyTorch's own index, and is not measured: it is known from release "
            "notes, and is inspected once it is downloaded."
        )
    if judgement.route is Route.PARTIAL:
        yield from judgement.reasons
    else:
        yield from (each.reason for each in judgement.having("unsafe-ops", "unsafe-ops-trapped"))
    if judgement.route is Route.PUBLISHED and judgement.needs_patch:
        yield " ".join(
            [
                "It is patched all the same.",
                *(e.reason for e in judgement.having("compiling-opened")),
            ]
        )
    yield from () if search.near else _alternatives(search, choice)
    for pin, reason in choice.pins.items():
        if any(pin.startswith(name) for name in choice.lock):
            yield f"{title} {build.version} gets {pin}, because {reason}."
    if choice.libraries:
        toolkit = judgement.facts.toolkit
        yield f"The libraries of {toolkit} come from NVIDIA's wheels, in releases for {cards}."


def _alternatives(search: Search, choice: Choice) -> Iterator[str]:
    family, python = search.family, search.installer.machine.python
    minor, route = minor_of(choice.build.version), choice.judgements[choice.build.name].route
    surer = best(each for each in search.options if each.route < Route.LIFTED)
    if route is Route.LIFTED and surer:
        yield f"The surer choice: {describe_option(family, surer)}."
    newer = [each for each in search.admitted if each.minor > minor]
    if served := best(each for each in newer if each.route < Route.LIFTED):
        yield f"{describe_option(family, served)}, but {_obstacle(search, choice, served)}."
    elif search.without_index:
        yield f"PyTorch's own index was passed over: {search.without_index}."
    lifted = (each for each in newer if each.route is Route.LIFTED and python in each.pythons)
    if route < Route.LIFTED and (option := next(lifted, None)):
        yield (
            f"{describe_option(family, option)}. That is less sure, so it is done only when you "
            f"ask for {option.name}=={option.version}."
        )
    elif newer and not served and route < Route.LIFTED and newer[0].judgement.reasons:
        yield f"No later release does. Of {newer[0]}: {newer[0].judgement.reasons[0]}"


def _obstacle(search: Search, choice: Choice, option: Option) -> str:
    if search.installer.machine.python not in option.pythons:
        return f"it needs {python_range(option)}"
    if option.judgement.having("driver-too-old"):
        return f"it needs driver {option.judgement.first_driver} or later"
    if not choice.build.address:
        return f"what is installed is kept unless you ask for {_asked(option)}"
    if option.label and search.without_index:
        return f"that index was passed over: {search.without_index}"
    return "it is not on the index for this Python, or other packages here rule it out"


def cannot_serve(judgement: Judgement) -> NothingFitsError:
    """The error for a package that was asked for, and has no other releases to choose from."""
    facts, cards = judgement.facts, ", ".join(map(dotted, judgement.cards))
    what = f"{facts.name} {facts.version} is {judgement.verdict} for {cards}"
    steps = [*judgement.remedies, *[ALLOW_PARTIAL] * judgement.calls_for_patch(True)]
    if any(each.verdict.is_hopeless for each in judgement.having("framework-limit")):
        # A build for another CUDA would have the same limit.
        moot = [step for each in judgement.having("cuda-dropped-card") for step in each.advice]
        steps = [step for step in steps if step not in moot]
    return NothingFitsError(f"{what}: {judgement.reasons[0]}", UNTOUCHED, steps)


def nothing_fits(search: Search, nearest: Locked | None) -> WheelpatchError:
    """The error for a search without a result. `nearest` would do, but for the user's pin."""
    error = _why_none(search)
    if nearest:
        text = (
            f"{search.family.title} {nearest.version} is the nearest release that serves "
            f"{_cards(search)} and goes with the other requirements. To set the pin aside for it:"
        )
        again = _again(search, "--unpin", search.family.name)
        step = Advice(text, code="nearest-release", arguments=again)
        others = error.advice if isinstance(error, NothingFitsError) else ()
        return NothingFitsError(error.message, error.hint, [step, *others])
    return error


def _why_none(search: Search) -> WheelpatchError:
    family, survey, python = search.family, search.survey, search.installer.machine.python
    wanted = str(search.wanted) if not search.wanted.url else search.wanted.name
    none = f"No release for {wanted} serves {_cards(search)}"
    here = [each for each in search.admitted if python in each.pythons]
    whole = [each for each in search.admitted if each.route < Route.PARTIAL]
    option = best(each for each in whole if python in each.pythons) or best(search.admitted)
    if option and option.route is Route.PARTIAL:
        option = best(here) or option
    refused = [found for found in search.looked.values() if found and found[1].route > Route.LIFTED]
    if option and python not in option.pythons:
        return NothingFitsError(
            f"{none} under Python {python}.",
            f"{describe_option(family, option)}, and needs {python_range(option)}.",
            _new_environment(search, option),
        )
    partial = [judgement for _, judgement in refused if judgement.route is Route.PARTIAL]
    partial += [option.judgement] if option and option.route is Route.PARTIAL else []
    if partial and not search.allow_partial:
        return NothingFitsError(
            f"{none} in full. {' '.join(partial[0].reasons[:3])}",
            "If you can do without those ops, run this again with --allow-partial.",
        )
    if option and option.label and search.without_index:
        why = f"{describe_option(family, option)}, but {search.without_index}."
    elif refused and not (option and search.refusals):
        build, judgement = refused[0]
        why = f"Of {build.version}: {judgement.reasons[0]}"
    elif search.refusals and (option or not search.admitted):
        return search.refusals[-1]
    else:
        known = here or search.admitted
        why = (
            f"Of {known[0]}: {known[0].judgement.reasons[0]}"
            if known
            else "It has no CUDA build there."
        )
    # The nearest release is named only once it is known to resolve, which takes this Python.
    others = [each for each in search.options if each not in search.admitted]
    other = None if best(e for e in others if python in e.pythons) else best(others)
    steps = [install_step(family, other, pin=True)] if other and not option else []
    if not best(search.options):
        steps = [
            newest_release(family, survey.platform, survey.cards, survey.signatures, survey.machine)
        ]
    return NothingFitsError(f"{none} on {search.survey.platform}.", why, steps)


def _again(search: Search, *more: str) -> tuple[str, ...]:
    """The user's command, with more options. No login is repeated."""
    installer = search.installer
    words = map(installer.secrets.redacted, installer.request.typed)
    return "wheelpatch", "install", *words, "--cc", _cards(search).replace(" ", ""), *more


def _suits_the_rest(search: Search, python: str) -> bool:
    """Whether the requirements beside the framework's can be met under another Python."""
    here = search.installer
    others = tuple(str(each) for each in here.request.requirements if not family_of(each.name))
    machine = Interpreter(python, here.machine.platform, None, here.machine.local)
    with closing(here.for_machine(machine)) as there, suppress(InputError):  # A build may fail too.
        return not others or bool(there.resolve(Question(others)))
    return False


def _new_environment(search: Search, option: Option) -> list[Advice]:
    python = next((each for each in option.pythons[::-1] if _suits_the_rest(search, each)), None)
    if python is None:
        text = "The other requirements cannot be met there, so leave some out or loosen them."
        return [Advice(text, code="no-python")]
    again = _again(search, *["--allow-partial"] * (option.route is Route.PARTIAL))
    if not search.installer.machine.site:
        text = f"Run this again with --python-version {python}."
        return [Advice(text, code="other-python")]
    steps = [
        Advice(
            f"Make an environment with Python {python}. conda can also supply CUDA's libraries:",
            code="conda-environment",
            arguments=conda_create(Path(_NEW_ENVIRONMENT).absolute(), [f"python={python}", "pip"]),
        ),
        Advice(
            "Or make it with uv:",
            code="uv-environment",
            arguments=("uv", "venv", "--python", python, _NEW_ENVIRONMENT),
        ),
        Advice("Install there:", code="install", arguments=(*again, "--python", _NEW_ENVIRONMENT)),
    ]
    # uv has no download of a Python before 3.8.
    return [step for step in steps if step.code != "uv-environment" or int(python[2:]) >= 8]


def _asked(option: Option) -> str:
    return f"{option.name}=={show_version(option.minor)}.*"


def _cards(search: Search) -> str:
    return ", ".join(map(dotted, search.survey.cards))
