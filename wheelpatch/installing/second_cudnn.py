"""A cuDNN of another major release than the environment's, for the one framework that needs it.

pip holds one release of a package, and NVIDIA's packages for different CUDAs share their files. So
the wheel is made again under another name, with its files in a folder where the loader looks for
that framework alone. The two releases' files have different names, and a process can hold both.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement

from wheelpatch.catalogue.families import family_of
from wheelpatch.installing.cuda_loader import OWN_FOLDER
from wheelpatch.installing.install_plan import InstallPlan
from wheelpatch.installing.own_wheels import wheel_path, write_wheel
from wheelpatch.installing.resolving import Locked, UnsatisfiableError
from wheelpatch.installing.selecting import Choice
from wheelpatch.installing.supplying import SECOND_CUDNN, loader_is_idle
from wheelpatch.installing.surveying import Survey, open_fetched
from wheelpatch.verdict.machine_findings import APART

_CUDNN = "nvidia-cudnn-cu"


def add_second_cudnn(plan: InstallPlan, choice: Choice, survey: Survey) -> bool:
    """Put it into the plan, in the place of the steps that get it by hand, if that is possible."""
    framework, steps = choice.build.name, [each for each in choice.steps if each.code in APART]
    texts = [text for each in steps for text in each.requirements]
    if len(texts) != 1 or not texts[0].startswith(_CUDNN) or loader_is_idle([framework]):
        return False
    name, wanted = SECOND_CUDNN + framework, Requirement(texts[0])
    held, source = survey.contents.get(name), None
    if held and wanted.specifier.contains(held.version):
        build = Locked(name, held.version)
    else:
        with suppress(UnsatisfiableError):  # The user's constraints may rule it out.
            source = survey.installer.newest(texts[0])
        if not source or survey.installer.request.has_hashes:
            return False
        path = wheel_path(survey.installer.scratch, name, source.version)
        build = Locked(name, source.version, path.absolute().as_uri(), size=source.size)
    others = {
        n: each.version for found in (survey.contents, plan.lock) for n, each in found.items()
    }
    if any(n.startswith(_CUDNN) and others[n].major == build.version.major for n in others):
        return False
    plan.lock[name] = build
    plan.made_from |= {name: source} if source else {}
    plan.steps = [each for each in plan.steps if each not in steps]
    plan.reasons.append(
        f"{framework} needs cuDNN {build.version.major}, and another package here a different one. "
        f"So it gets {name}, which is {wanted.name} in a folder of its own."
    )
    return True


def idle_cudnns(plan: InstallPlan, survey: Survey) -> Iterator[str]:
    """The installed ones whose framework is gone, or now does without."""
    staying = {*survey.contents, *plan.lock} - {*plan.removed}
    for name in survey.contents.keys() - plan.lock.keys():
        framework = name.removeprefix(SECOND_CUDNN)
        if family_of(framework) and framework != name:
            is_new = framework in plan.lock and plan.lock[framework].address
            if framework not in staying or is_new:
                yield name


def write_second_cudnn(build: Locked, source: Path, folder: Path) -> None:
    """Make the wheel from NVIDIA's, which `Installer.fetch` has given."""
    own = OWN_FOLDER + build.name.removeprefix(SECOND_CUDNN)
    with open_fetched(source) as package:
        names = sorted(
            name
            for name in package.members
            if (name.startswith("nvidia/") and "/include/" not in name and ".py" not in name)
            or "licen" in name.lower()
        )
        # An installer would take a second folder of metadata for a second distribution.
        files = {f"{own}/{name.replace('.dist-info', '')}": package.open(name) for name in names}
        write_wheel(folder, build.name, build.version, files)
