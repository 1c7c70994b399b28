"""What can be told of a build that is neither catalogued nor downloaded.

Its signature file, its name and its requirements can show that it will never serve a card. They
cannot show that it does.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement

from wheelpatch.catalogue.families import never_compiled, releases
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.cuda.requirements import nvidia_package, satisfiable
from wheelpatch.facts.build import Facts
from wheelpatch.facts.toolkit_clues import detect_toolkit
from wheelpatch.installing.contents import parsed
from wheelpatch.installing.install_plan import bare
from wheelpatch.installing.resolving import Lock, Locked, UnsatisfiableError
from wheelpatch.installing.surveying import Survey, key_of
from wheelpatch.verdict.judge import framework_of
from wheelpatch.verdict.judgement import Judgement, Route

# As in cupy-cuda12x, faiss-gpu-cu12, nnabla-ext-cuda116, cupy-cuda92 and 2.7.1+cu126.
_CUDA = re.compile(r"[-+.]cu(?:da)?(1\d|[6-9])[\dx]?(?!\d)")
_GPU = re.compile(r"gpu|cuda|\bcu\d")
_LARGE = 50_000_000


def unread(
    lock: Lock, survey: Survey, asked: Collection[str], only: Collection[str] | None = None
) -> Iterator[tuple[Locked, Judgement]]:
    """The builds to be downloaded that may hold GPU code, with what is known of each.

    Only a hopeless verdict counts: any other means that the files have to be read.
    """
    builds = [
        each
        for each in lock.values()
        if each.address and not each.is_source and (only is None or each.name in only)
        if not each.file_name.endswith("-any.whl")
        if not is_nvidia_name(each.name) and each.name not in never_compiled()
        if key_of(each) not in survey.known and not survey.catalogued(each)
    ]
    with_nvidia = builds and any(map(nvidia_package, lock))
    requires = survey.installer.requirements_of(builds, lock) if with_nvidia else {}
    for each in builds:
        judgement = _judged(each, requires.get(each.name, ()), survey)
        is_known = framework_of(judgement.facts, survey.signatures)
        hinted = is_known or judgement.facts.toolkit.cuda or _GPU.search(each.name)
        if hinted or each.name in asked or (each.size or 0) > _LARGE:
            yield each, judgement


def hopeless(asked: Requirement, survey: Survey) -> Judgement | None:
    """The judgement of a catalogued package of which no release that is asked for can serve.

    It takes one look-up, where resolving all that vLLM requires can take minutes.
    """
    pins = map(Requirement, serving_releases(asked.name, survey))
    may_serve = any(satisfiable(asked.specifier & pin.specifier) for pin in pins)
    if may_serve or not (build := newest_catalogued(asked, survey)):
        return None
    judgement = survey.catalogued(build) or _judged(build, (), survey)
    return judgement if judgement.route is Route.NONE else None


def newest_catalogued(asked: Requirement, survey: Survey) -> Locked | None:
    """The release that the index has of a package in the catalogue, unless one is installed."""
    if releases(asked.name) and not asked.url and not survey.contents.meets(asked):
        with suppress(UnsatisfiableError):
            return survey.installer.newest(bare(asked))
    return None


def serving_releases(name: str, survey: Survey) -> Iterator[str]:
    """A pin for each catalogued release that serves the cards under this Python, newest first."""
    for each in releases(name):
        fits = each.platform == survey.platform and survey.installer.machine.python in each.pythons
        if fits and survey.judged(each.facts).route < Route.PARTIAL:
            yield f"{name}=={each.version}"


def is_asked_for(name: str, asked: Collection[str]) -> bool:
    """Also true for a package's own GPU part, as `jax[cuda13]` asks for jax-cuda13-plugin."""
    return name in asked or any(re.match(rf"{re.escape(each)}-(gpu|cu)", name) for each in asked)


def _judged(build: Locked, requires: Sequence[str], survey: Survey) -> Judgement:
    needed = [each for each in parsed(requires) if "extra" not in str(each.marker)]
    toolkit = detect_toolkit([str(e) for e in needed if survey.installer.machine.needs(e)], {}, {})
    if named := _CUDA.search(f"{build.name}+{build.version.local}"):
        toolkit = replace(toolkit, cuda=(int(named[1]),))
    # Which releases its requirements admit is for the patch to change, so they are left out.
    toolkit = replace(toolkit, requires=(), cudnn=None, cuda=toolkit.cuda and toolkit.cuda[:1])
    system = survey.platform.partition("-")[0]
    known = survey.framework(build.name, build.version)
    if known and known.relinks:  # It is not bound to the CUDA that it names.
        toolkit = replace(toolkit, cuda=None)
    return survey.judged(
        Facts(build.name, str(build.version), system, toolkit=toolkit, measured=False)
    )
