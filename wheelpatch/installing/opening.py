"""Looks at the environment and the user's settings, and sets up one run of `install`."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelpatch.advice import Audience
from wheelpatch.catalogue.families import Family, family_of, pytorch_index
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.errors import AdvisedError, InputError, WheelpatchError
from wheelpatch.facts.surroundings import Machine
from wheelpatch.installing.by_pip import Pip
from wheelpatch.installing.by_uv import Uv
from wheelpatch.installing.choosing import InstallPlanner
from wheelpatch.installing.committing import MAKE_ONE, Committer, require_changeable
from wheelpatch.installing.contents import Contents
from wheelpatch.installing.first_start import fetch_ptxas
from wheelpatch.installing.programs import Secrets
from wheelpatch.installing.projects import Project, is_uvs, project_root
from wheelpatch.installing.requests import read_request
from wheelpatch.installing.resolving import Installer
from wheelpatch.installing.session import Session
from wheelpatch.installing.staging import Stage
from wheelpatch.installing.surveying import Survey, with_gpu_code
from wheelpatch.installing.wheelhouse import require_usable
from wheelpatch.kernels.cache import user_cache
from wheelpatch.machine.environment import find_environment
from wheelpatch.machine.python import default_environment_folder, interpreter_for
from wheelpatch.patching import disk
from wheelpatch.planning.examining import Examiner
from wheelpatch.planning.planner import Planner
from wheelpatch.verdict.judge import newest_releases

_NAME = ".wheelpatch-install"


@dataclass(frozen=True)
class Order:
    """The arguments of `api.install`, once they are checked."""

    requirements: Sequence[str]
    files: Sequence[str]
    options: Sequence[tuple[str, str]]
    """The installer's options, each with its value."""
    unpin: Sequence[str]
    repeated: Sequence[str]
    """The other options, as an advised command has to repeat them."""
    machine: Machine
    python: Path | None
    python_version: str | None
    platform: str | None
    output: Path | None
    dry_run: bool
    allow_partial: bool
    project: bool
    """Whether a project that the environment belongs to is to record the plan."""
    precompile: bool


@contextmanager
def open_session(order: Order, examiner: Examiner, audience: Audience) -> Iterator[Session]:
    """The session has its destination to itself, and a private folder until it ends."""
    environment = find_environment(order.python)
    is_local = not (order.output or order.platform or order.python_version)
    root = project_root(environment.python) if order.project and is_local else None
    machine = interpreter_for(environment.python, order.python_version, order.platform)
    request = read_request(order.requirements, order.files, order.options, machine.needs)
    request.typed += order.repeated
    unpinned = list(map(_framework, order.unpin))
    site = None if order.output else machine.site
    if order.output:
        require_usable(order.output)
    elif site and not (order.python or default_environment_folder() or order.dry_run):
        raise InputError(
            f"No environment is active, and {sys.prefix} is wheelpatch's own.",
            f"Activate the one that is to get the framework. {MAKE_ONE}",
        )
    secrets = Secrets()
    lines = [*request.typed, *request.options, *request.unnamed, *map(str, request.requirements)]
    for text in (pytorch_index(), *lines):
        secrets.learn(text)
    for name, value in os.environ.items():
        if re.fullmatch("(?i)PIP_.*|UV_.*|.*_PROXY", name):
            secrets.learn(value, reuse=False)
    destination = None if order.dry_run else order.output or (site.packages if site else None)
    with ExitStack() as stack:
        scratch = stack.enter_context(workplace(destination, inside=bool(order.output)))
        committer, warnings = Committer(site) if site else None, []
        if committer and (note := committer.unfinished()):
            later = f"{note}. Without --dry-run, that is first taken back."
            warnings.append(later if order.dry_run else committer.settle(note))
        try:
            contents = Contents(environment.distributions(), machine)
            if site and not order.dry_run and not all(map(contents.meets, request.requirements)):
                require_changeable(site)
            told = machine, environment.python, contents, request, scratch, examiner.progress
            pip = stack.enter_context(closing(Pip(*told, secrets)))
            uv = Uv(*told, secrets, project=root)
            by_uv = root and is_uvs(root)
            installer = uv if by_uv else _installer(pip, uv, bool(order.output), warnings)
            if project := Project(root, installer) if root else None:
                project.take(request, pip.settings)
            survey = Survey(
                examiner, order.machine, machine.platform, contents, environment, installer
            )
            required = {each.name for each in (project.asked if project else request.requirements)}
            if not (request.requirements or request.unnamed):
                request.requirements = _to_repair(survey)
            if project:
                project.bind(request)
            if not site:  # A folder is complete, whatever is installed here.
                contents.clear()
                survey.environment = None
            fetch = partial(fetch_ptxas, installer)
            planner = Planner(examiner, order.allow_partial, order.precompile, fetch_ptxas=fetch)
            yield Session(
                InstallPlanner(
                    request,
                    survey,
                    required,
                    unpinned,
                    order.allow_partial,
                    bool(site),
                    order.precompile,
                ),
                Stage(survey, required, planner, scratch / "patched", not site),
                committer,
                order.output,
                audience,
                warnings,
                project,
            )
        except WheelpatchError as error:  # No report is going to tell of an interrupted run.
            error.message = secrets.redacted(error.message)
            error.hint = " ".join([error.hint, *warnings]).strip()
            raise


def _framework(name: str) -> Family:
    if not (family := family_of(canonicalize_name(name))):
        raise InputError(
            f"--unpin takes a framework whose releases wheelpatch chooses, and {name} is none.",
            "Name one such as torch, or change the requirement itself.",
        )
    return family


def _installer(pip: Pip, uv: Uv, for_folder: bool, warnings: list[str]) -> Installer:
    """pip where there is one, and else uv; but the other if only that one is set up.

    A folder gets the publishers' own files, which only pip can download.
    """
    own, other = (pip, uv) if "pip" in pip.contents else (uv, pip)
    has_index, is_set_up = own.settings()
    if has_index:
        return own
    if other.settings()[0]:
        if not is_set_up:
            return other
        warnings.append(
            f"{own.name} installs here, with its own settings. It does not use the indexes that "
            f"are set for {other.name}."
        )
    # The two choose among several indexes differently, which matters more than a proxy.
    request = pip.request
    has_several = "--extra-index-url" in " ".join([*request.arguments, *request.options])
    needs_pip = pip.settings()[1] or (pip.has_network_settings and not has_several)
    return pip if not is_set_up and (for_folder or needs_pip) else own


def _to_repair(survey: Survey) -> list[Requirement]:
    """Each installed distribution with GPU code."""
    found = []
    # What a framework requires, as PyTorch does Triton, follows its release.
    followers = survey.contents.reached_from([*filter(family_of, survey.contents)])
    for name in survey.contents:
        family = family_of(name)
        # A CPU build of PyTorch or TensorFlow has the GPU build's name, and is to be replaced.
        ours = family and name in (*family.gpu_names, *family.companions)
        if ours or (
            name not in followers
            and not is_nvidia_name(name)
            and with_gpu_code(survey.installed(name))
        ):
            found.append(Requirement(name))
    if not found:
        raise AdvisedError(
            "Nothing with GPU code is installed there, so there is nothing to repair.",
            "Name what to install.",
            newest_releases(survey.cards, survey.platform, survey.signatures, survey.machine),
        )
    return found


@contextmanager
def workplace(destination: Path | None, *, inside: bool) -> Iterator[Path]:
    """An empty folder, which is gone afterwards, or after a kill at the next such run.

    It lies in the user's cache, or `inside` the destination. Only one run at a time may have a
    destination; a dry run has none.
    """
    if destination is None:
        with tempfile.TemporaryDirectory(prefix="wheelpatch-") as name:
            yield Path(name)
        return
    made = inside and not destination.exists()
    key = hashlib.sha256(bytes(destination.resolve())).hexdigest()[:16]
    home = destination.absolute() / _NAME if inside else user_cache("install").folder / key
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        if inside:
            raise
        raise InputError(
            f"There is no place for the downloads: {disk.explain(error).message}",
            "Set WHEELPATCH_CACHE to a folder that you may write to.",
        ) from error
    with disk.locked(home):
        try:
            shutil.rmtree(home / "work", ignore_errors=True)
            (home / "work").mkdir(exist_ok=True)
            yield home / "work"
        finally:
            shutil.rmtree(home, ignore_errors=True)
            with suppress(OSError):
                if made:
                    destination.rmdir()
