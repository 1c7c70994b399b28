"""NVIDIA's libraries for a framework that does not bring them, and the wheel that loads them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from wheelpatch.catalogue.families import Family, family_of
from wheelpatch.cuda.libraries import Library
from wheelpatch.cuda.supplies import beyond_pip, library_requirements, library_steps
from wheelpatch.findings import Advice
from wheelpatch.formats.blob import BytesBlob
from wheelpatch.installing.cuda_loader import FRAMEWORKS
from wheelpatch.installing.own_wheels import write_wheel
from wheelpatch.installing.resolving import Locked
from wheelpatch.installing.surveying import Survey
from wheelpatch.machine.python import conda_command, installer_of
from wheelpatch.verdict.judgement import Judgement
from wheelpatch.verdict.machine_findings import path_step

LOADER, LOADER_VERSION = "wheelpatch-cuda-loader", Version("1.2")
SECOND_CUDNN = "nvidia-cudnn-for-"  # With a framework's name; see second_cudnn.py.
_NO_WHEELS = (11, 0)  # None of NVIDIA's wheels for CUDA 11 has this release's libcusolver.so.10.


def supplies(
    family: Family, build: Locked, judgement: Judgement, survey: Survey
) -> Iterator[tuple[set[str], tuple[str, ...], tuple[Advice, ...]]]:
    """The ways to the libraries, the best first. Each has extras, requirements and steps."""

    def steps(libraries: Sequence[Library] | None) -> tuple[Advice, ...]:
        found = library_steps(judgement.facts.toolkit, survey.cards, libraries)
        return tuple(each for step in found for each in _for_environment(step, survey))

    libraries = library_requirements(judgement.facts.toolkit, survey.cards)
    from_pip = any(Requirement(text).name in survey.contents for text in libraries)
    if family.brings_libraries or (
        not build.address and not from_pip and survey.finds_libraries(build.name)
    ):
        yield set(), (), ()
        return
    if libraries and judgement.facts.toolkit.cuda != _NO_WHEELS:
        others = steps(beyond_pip(judgement.facts.toolkit, survey.cards))
        yield family.extras(build.version, survey.platform), libraries, others
    yield set(), (), steps(None)


def _for_environment(step: Advice, survey: Survey) -> list[Advice]:
    """conda cannot install into a venv, so there the libraries get a prefix of their own."""
    environment = survey.environment
    if not step.conda or not environment or installer_of(environment.python) == "conda":
        return [step]
    prefix = environment.prefix / "cuda"
    create = conda_create(prefix, step.conda)
    windows = survey.platform == "windows"
    path = path_step([prefix / ("Library/bin" if windows else "lib")], windows)
    text = "NVIDIA's libraries for it do not come from pip. Get them from conda-forge:"
    return [replace(step, text=text, conda=(), arguments=create), path]


def conda_create(prefix: Path, specs: Sequence[str]) -> tuple[str, ...]:
    """The command that makes a conda environment, by the program that this machine has."""
    program = conda_command(prefix, False, ())[0]
    return program, "create", "-p", str(prefix), "-c", "conda-forge", *specs


def loader_is_idle(distributions: Iterable[str]) -> bool:
    """Whether none of these distributions is a framework that the loader acts for."""
    builds = (
        name for each in FRAMEWORKS if (family := family_of(each)) for name in family.gpu_names
    )
    return set(builds).isdisjoint(distributions)


def loader_wheel(folder: Path) -> Locked:
    """Write the distribution that holds cuda_loader.py."""
    module = LOADER.replace("-", "_")
    source = Path(__file__).with_name("cuda_loader.py").read_text(encoding="utf-8")
    texts = {f"{module}.py": source, f"{module}.pth": f"import {module}\n"}
    files = {member: BytesBlob(text.encode()) for member, text in texts.items()}
    path = write_wheel(folder, LOADER, LOADER_VERSION, files)
    return Locked(LOADER, LOADER_VERSION, path.absolute().as_uri(), size=0)
