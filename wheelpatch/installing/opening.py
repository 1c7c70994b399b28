"""Looks at the environment and the user's settings, and sets up one run of `install`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from wheelpatch.advising import Audience
from wheelpatch.catalogue.advice import newest_releases
from wheelpatch.catalogue.choosing import pytorch_index
from wheelpatch.catalogue.frameworks import family_of
from wheelpatch.installing.committing import (
    Committer,
    Unfinished,
    is_whole,
    own_pip,
    read_note,
    require_changeable,
)
from wheelpatch.installing.contents import Contents
from wheelpatch.installing.downloading import Downloader
from wheelpatch.installing.folder import require_usable
from wheelpatch.installing.machine import find_machine
from wheelpatch.installing.planner import Planner
from wheelpatch.installing.report import AdvisedError
from wheelpatch.installing.requests import Request
from wheelpatch.installing.resolving import Resolver
from wheelpatch.installing.session import Session
from wheelpatch.installing.sources import find_sources
from wheelpatch.installing.staging import Patcher, Stage
from wheelpatch.installing.surveying import Survey
from wheelpatch.installing.workplace import workplace
from wheelpatch.packages.environment import find_environment
from wheelpatch.packages.vendor import is_vendor_name
from wheelpatch.progress import Progress
from wheelpatch.signatures import Signatures


@dataclass(frozen=True)
class Order:
    """The arguments of `api.install`, once they are checked."""

    request: Request
    cards: Sequence[int]
    driver: int | None
    python: Path | None
    python_version: str | None
    platform: str | None
    output: Path | None
    dry_run: bool
    allow_partial: bool


@contextmanager
def open_session(
    order: Order,
    signatures: Signatures,
    audience: Audience,
    patch: Patcher,
    progress: Progress | None,
) -> Iterator[Session]:
    """The session has its destination to itself, and a private folder until it ends."""
    request, environment = order.request, find_environment(order.python)
    machine = find_machine(environment.python, order.python_version, order.platform)
    site = None if order.output else machine.site
    if order.output:
        require_usable(order.output)
    elif site and not order.dry_run:
        require_changeable(site)
    destination = None if order.dry_run else order.output or (site.packages if site else None)
    with workplace(destination, inside=bool(order.output)) as scratch:
        note = read_note(site) if site else None
        touched = {each.name for each in note.before} if note else ()
        installed = environment.distributions()
        torn = [each for each in installed if each.name in touched and not is_whole(each)]
        contents = Contents((each for each in installed if each not in torn), machine)

        pip = own_pip(environment.python, contents)
        sources = find_sources(pip, scratch).with_options(request.options)
        for name in sources.get("constraint"):
            request.read(Path(name), constraints=True)
        logins = [pytorch_index(), *filter(None, (each.url for each in request.requirements))]
        python = machine.site.python if machine.site else None
        downloader = Downloader(sources, scratch / "wheels", python, pip, logins, progress)
        survey = Survey(
            order.cards, machine.platform, signatures, contents, environment, downloader, progress
        )

        required = {each.name for each in request.requirements}
        request.requirements = request.requirements or _to_repair(survey, note)
        request.keep_only(machine.needs)
        if not site:  # A folder is complete, whatever is installed here.
            contents.clear()
            survey.environment = None
        resolver = Resolver(machine, sources, contents.requires, scratch)
        yield Session(
            Planner(request, resolver, survey, order.driver, order.allow_partial, bool(site)),
            Stage(survey, request, required, patch, scratch / "patched"),
            Committer(site, contents, torn, scratch) if site else None,
            order.output,
            note,
            audience,
        )


def _to_repair(survey: Survey, note: Unfinished | None) -> list[Requirement]:
    """What an unfinished run was asked for, and each installed distribution with GPU code."""
    found = [Requirement(text) for text in note.requirements] if note else []
    # What a framework requires, as PyTorch does Triton, follows its release.
    followers = survey.contents.reached_from([*filter(family_of, survey.contents)])
    for name in survey.contents:
        family = family_of(name)
        # A CPU build of PyTorch or TensorFlow has the GPU build's name, and is to be replaced.
        ours = family and name in (*family.gpu_names, *family.companions)
        if ours or (name not in followers and not is_vendor_name(name) and survey.installed(name)):
            found.append(Requirement(name))
    if not found:
        raise AdvisedError(
            "Nothing with GPU code is installed there, so there is nothing to repair.",
            "Name what to install.",
            newest_releases(survey.cards, survey.platform, survey.signatures),
        )
    return found
