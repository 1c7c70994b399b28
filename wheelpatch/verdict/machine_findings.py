"""What the environment means for a package: the libraries that load, and the other packages.

None of this stands in the way of a patch. No step that is made here may break another package,
name a file that the platform lacks, or leave the fault in place.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import and_
from pathlib import Path

from packaging.requirements import Requirement

from wheelpatch.catalogue.families import family_of, rivals_of
from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.data import Version, advice, older, parse_version, show_version
from wheelpatch.cuda.libraries import Library, known_libraries
from wheelpatch.cuda.limits import came_after, describe, limits_for
from wheelpatch.cuda.replacements import Replacement, replacements
from wheelpatch.cuda.requirements import (
    is_pinned,
    nvidia_package,
    parse_requirement,
    satisfiable,
    serving,
)
from wheelpatch.cuda.supplies import beyond_pip, cudnn_step, library_requirements, library_steps
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.facts.build import Facts
from wheelpatch.facts.surroundings import LibraryCopy, Machine, Need
from wheelpatch.findings import Advice, Finding, FindingCode, Verdict, listed
from wheelpatch.formats.images import Kind, Label
from wheelpatch.host.relinking import removal
from wheelpatch.machine.shell import putting_first
from wheelpatch.signatures.model import Framework
from wheelpatch.verdict.coverage import Coverage, code_for
from wheelpatch.verdict.judgement import Judgement
from wheelpatch.verdict.toolkit_findings import CUDNN_OPS

APART = ("libraries-apart", "path-to-apart")

Libraries = tuple[tuple[Need, tuple[Finding, ...]], ...]


def judge_needs(
    toolkit: Toolkit, cards: Sequence[int], machine: Machine, patched: bool
) -> Libraries:
    """Each library that a package asks for, with what the copy that it gets holds for the cards."""

    def findings(need: Need) -> Iterator[Finding]:
        for sm in cards:
            used = toolkit.for_card(sm)
            if need.copy and not need.own and not _is_beyond_help(need.library, used, sm, patched):
                steps = partial(_mending, need, need.copy, used, sm, machine)
                yield from judge_library(need.copy, sm, steps)

    return tuple((need, tuple(findings(need))) for need in machine.needs)


def judge_library(
    copy: LibraryCopy, sm: int, steps: Callable[[], tuple[Advice, ...]]
) -> Iterator[Finding]:
    """Judge one installed library, if it holds or compiles kernels. `steps` replace it."""
    library, card = copy.library, describe(sm)
    subject = f"{library.title} ({copy.owner or copy.path})"
    data: dict[str, object] = {"card": dotted(sm), "path": str(copy.path)}
    data["package"] = str(copy.owner or "")
    if copy.damage:
        reason, again = f"{subject} is damaged. {copy.damage}", (advice("reinstall-library"),)
        yield Finding(Verdict.UNRELIABLE, reason, again, "installed-damaged", data)
    elif copy.version:
        yield _compiler("installed-old-nvrtc", subject, copy.version, steps, sm)
    elif library.kernels and not copy.shapes:
        reason = f"No GPU code was found in {subject}, so it was not checked."
        yield Finding(Verdict.SUPPORTED, reason, (), "installed-not-checked", data)
    elif not (shapes := _lacking(copy, sm)):
        if library.kernels:
            reason = f"{subject} has code for {card}."
            yield Finding(Verdict.SUPPORTED, reason, (), "installed-serves")
    elif code_for(shapes, [sm])[sm] == "ptx":
        reason = (
            f"{subject} is older than {card}, and has only PTX for it: it starts slowly, and "
            "may compute wrongly."
        )
        yield Finding(Verdict.UNRELIABLE, reason, steps(), "installed-only-ptx", data)
    else:
        has = sorted({each.arch for shape in shapes for each in shape if each.kind == Kind.CUBIN})
        ops = CUDNN_OPS if library.stem == "cudnn" else "the ops that use it"
        reason = f"{subject} has no code for {card}"
        reason += f"; it has {', '.join(map(dotted, has))}. " if has else ". "
        reason += f"Until it is replaced, {ops} fail."
        yield Finding(Verdict.PARTIAL, reason, steps(), "installed-lacks-card", data)


def unused_findings(
    copy: LibraryCopy, toolkit: Toolkit, cards: Sequence[int], beside_frameworks: bool
) -> Iterator[Finding]:
    """A library that nothing here asks for. Beside frameworks, a lack in it is no problem."""
    if not copy.library.marker:
        reason = f"{copy.library.title} was not checked: {copy.damage}"
        yield Finding(Verdict.SUPPORTED, reason, (), "installed-not-checked")
        return
    for sm in cards:
        for found in judge_library(copy, sm, partial(_replacement, copy, toolkit, sm, "pip")):
            reason = f"{found.reason} No framework here loads it."
            note = Finding(Verdict.SUPPORTED, reason, (), "unused-library", found.data)
            yield note if found.is_problem and beside_frameworks else found


def environment_findings(
    facts: Facts, covered: Sequence[Coverage], machine: Machine, libraries: Libraries, patched: bool
) -> list[Finding]:
    """What is amiss with the libraries and the compilers around a package."""
    cards = [card.sm for card in covered]
    toolkit = facts.toolkit.for_card(cards[0]) if cards else facts.toolkit
    found = [each for _, findings in libraries for each in findings if each.is_problem]
    found += (each for sm in cards for each in _assembler(facts.toolkit, machine, sm))
    relinks = not patched and not all(card.served for card in covered)
    # A relinked package can have its libraries from elsewhere, but not CUDA 13's in their place.
    gone = [row for row in machine.lacking if patched and _is_gone(row, machine)]
    replaced = {row.stem for row in gone}
    if gone:
        found.append(_lacks_replacements(gone, machine, patched))
    if relinks and machine.lacking:
        found.append(_lacks_replacements(machine.lacking, machine, patched))
        # What a patch is about to replace need not be there.
        replaced = {row.stem for row in replacements().libraries}
    needs = [need for need in machine.needs if need.library.stem not in replaced]
    if missing := [need for need in needs if not need.copy]:
        names = [need.name for need in missing]
        steps = _supplying(missing, replace(facts, toolkit=toolkit), cards, machine)
        reason = f"Not found: {', '.join(names)}."
        found.append(
            Finding(Verdict.SUPPORTED, reason, steps, "installed-missing", {"files": names})
        )
    if astray := [need.copy.path for need in needs if need.copy and not need.loadable]:
        names = [path.name for path in astray]
        reason = f"Installed, but not where the loader looks: {', '.join(names)}."
        steps = (path_step((path.parent for path in astray), toolkit.windows),)
        data: dict[str, object] = {"files": names}
        found.append(Finding(Verdict.SUPPORTED, reason, steps, "installed-unreachable", data))
    return found


def only_some_uses(facts: Facts, framework: Framework | None, machine: Machine) -> list[Finding]:
    """A note, if the environment's ordinary work does without this package."""
    family = family_of(facts.name) or next(
        filter(None, map(family_of, rivals_of(facts.name))), None
    )
    if facts.absence and family and facts.name not in (*family.gpu_names, *family.companions):
        reason = f"{facts.name} is meant for the CPU, so it does not count beside a GPU framework."
        return [Finding(Verdict.SUPPORTED, reason, (), "only-some-uses")] if machine.site else []
    spared = set(framework.optional_for if framework else ()) & machine.versions.keys()
    if not spared or {name for name, each in machine.demands if each.name == facts.name} - spared:
        return []
    reason = (
        f"{listed(sorted(spared))} needs {facts.name} only for some uses, and nothing else here "
        "requires it. So it does not decide the verdict over the environment."
    )
    return [Finding(Verdict.SUPPORTED, reason, (), "only-some-uses", {"for": sorted(spared)})]


def steps_of(judgement: Judgement) -> Iterator[Advice]:
    """The findings' steps. One for an installed cuDNN replaces the general advice to pin it."""
    needs = (pair for pair in judgement.libraries if pair[0].library.stem == "cudnn")
    is_told = any(not need.copy or any(f.is_problem for f in found) for need, found in needs)
    own = [each for each in judgement.findings if each not in judgement.about_machine]
    for finding in (*own, *judgement.about_machine):
        if not (is_told and finding.code == "pin-cudnn"):
            yield from finding.advice


def is_supply(step: Advice) -> bool:
    """Whether a step brings NVIDIA's libraries, or shows the loader where they are."""
    return step.code in ("nvidia-libraries", "library-path")


def clash(steps: Iterable[Advice], facts: Facts, machine: Machine) -> str:
    """Which other package these steps would break, as in `torch requires ...`; or nothing."""
    texts = (text for step in steps for text in step.requirements)
    families = (
        name for name in machine.versions if family_of(name) not in (None, family_of(facts.name))
    )
    framework = next(families, "")
    for new in filter(None, map(parse_requirement, texts)):
        for name, demand in machine.demands:
            # Two packages that install the same files cannot both be whole.
            overwrites = demand.name in rivals_of(new.name)
            moves = demand.name == new.name and not satisfiable(demand.specifier & new.specifier)
            if name != facts.name and (overwrites or moves):
                return f"{name} requires {demand.name}{demand.specifier}"
        # A framework may load a library without requiring it, and knows it by its major version.
        major = machine.versions.get(new.name, "").partition(".")[0]
        if framework and major.isdecimal() and not satisfiable(new.specifier & f"=={major}.*"):
            return f"{framework} may load the installed {new.name} {major}"
    return ""


def sparing_neighbours(
    steps: Iterable[Advice], facts: Facts, machine: Machine
) -> tuple[Advice, ...]:
    """The steps, so changed that every other package keeps what it requires."""
    spared: list[Advice] = []
    for step in steps:
        if step.code != "nvidia-libraries" or not machine.site:
            spared.append(step)
            continue
        single = {text: replace(step, requirements=(text,)) for text in step.requirements}
        apart = [text for text in single if clash([single[text]], facts, machine)]
        shared = tuple(_within(text, facts, machine) for text in single if text not in apart)
        if shared or not apart:
            spared.append(replace(step, requirements=shared, conda=() if apart else step.conda))
        if apart:
            spared += _apart(apart, facts, machine, machine.site / f"nvidia-for-{facts.name}")
    # The folder of its own must come first on the path, so its step comes last.
    return tuple(dict.fromkeys(sorted(spared, key=lambda step: step.code in APART)))


def sparing_each_other(
    judged: Sequence[tuple[Judgement, Iterable[Advice]]],
) -> list[tuple[Advice, ...]]:
    """The steps of one environment's packages, so changed that none undoes another's.

    A cuDNN that is in use stays. Then a package that requires its cuDNN goes first, and then the
    one with the later release.
    """
    demands = [
        (each.facts.name, Requirement(f"{owner.name}=={owner.version.partition('.')[0]}.*"))
        for each, _ in judged
        for need, findings in each.libraries
        if need.library.stem == "cudnn" and not any(found.is_problem for found in findings)
        if need.copy and (owner := need.copy.owner) and owner.installer == "pip"
    ]

    def precedence(at: int) -> tuple[bool, Version]:
        toolkit = judged[at][0].facts.toolkit
        return any("cudnn" in line for line in toolkit.requires), toolkit.cudnn or ()

    spared = {}
    for at in sorted(range(len(judged)), key=precedence, reverse=True):
        (judgement, steps), name = judged[at], judged[at][0].facts.name
        around = Machine(site=judgement.site, demands=tuple(demands))
        spared[at] = steps = tuple(steps)
        if clash(filter(is_supply, steps), judgement.facts, around):
            spared[at] = sparing_neighbours(steps, judgement.facts, around)
        texts = (text for step in filter(is_supply, spared[at]) for text in step.requirements)
        demands += ((name, each) for each in map(parse_requirement, texts) if each)
    return [spared[at] for at in range(len(judged))]


def path_step(folders: Iterable[Path], windows: bool) -> Advice:
    """Put folders before the others in which the loader looks."""
    command = putting_first([*dict.fromkeys(map(str, folders))], windows)
    return replace(advice("add-to-library-path"), command=command)


def _within(text: str, facts: Facts, machine: Machine) -> str:
    """A requirement, narrowed to what the other packages accept of that project."""
    new = Requirement(text)
    bounds = [d.specifier for n, d in machine.demands if d.name == new.name and n != facts.name]
    if is_pinned(new) or not any(bounds):
        return text
    return f"{new.name}{reduce(and_, bounds, new.specifier)}"


def _apart(texts: list[str], facts: Facts, machine: Machine, target: Path) -> list[Advice]:
    why = clash([Advice("", requirements=tuple(texts))], facts, machine)
    packages = {(nvidia_package(Requirement(text).name) or ("",))[0] for text in texts}
    libraries = (each for each in known_libraries().values() if each.package in packages)
    cuda, windows = facts.toolkit.cuda or (0,), facts.toolkit.windows
    step = advice("libraries-apart", texts, why=why)
    path = path_step((target / each.wheel_folder(cuda, windows) for each in libraries), windows)
    text = f"For the programs that use {facts.name}, put that folder first on the loader's path:"
    return [
        replace(step, arguments=("--no-deps", "--upgrade", "--target", str(target))),
        replace(path, text=text, code="path-to-apart"),
    ]


def _is_beyond_help(library: Library, toolkit: Toolkit, sm: int, patched: bool) -> bool:
    """Whether the package's own findings tell all, since no other release would do."""
    limits = limits_for(sm)
    dropped = bool(toolkit.cuda and limits.last_cuda and older(limits.last_cuda, toolkit.cuda))
    if library.stem != "cudnn":
        return dropped and not patched
    # Whether a relinked package has the right cuDNN is told with its other replacements.
    built, last = toolkit.cudnn or (0,), limits.last_cudnn
    return dropped or not limits.first_cudnn or bool(last and last[0] < built[0])


def _lacking(copy: LibraryCopy, sm: int) -> frozenset[tuple[Label, ...]] | None:
    """The images of the first of a library's files that does not serve the card."""
    for shapes in copy.shapes:
        code = code_for(shapes, [sm])[sm]
        newest = max(label.arch for shape in shapes for label in shape)
        if code == "none" or (code == "ptx" and came_after(sm, newest)):
            return shapes
    return None


def _mending(
    need: Need, copy: LibraryCopy, toolkit: Toolkit, sm: int, machine: Machine
) -> tuple[Advice, ...]:
    """The steps after which the package loads a release that serves the card."""
    if copy.owner:
        return _replacement(copy, toolkit, sm, copy.owner.installer)
    if need.fixed:
        return (advice("replace-file", path=copy.path),)
    # No installer here owns that copy, so another one helps only if it comes first on the path.
    spare = need.spare
    if spare and not any(each.is_problem for each in judge_library(spare, sm, tuple)):
        return (path_step([spare.path.parent], toolkit.windows),)
    steps = _replacement(copy, toolkit, sm, "pip" if machine.site else "conda")
    if machine.site and toolkit.cuda and any(step.requirements for step in steps):
        folder = machine.site / need.library.wheel_folder(toolkit.cuda, toolkit.windows)
        return (*steps, path_step([folder], toolkit.windows))
    return (
        steps
        if all(not step.conda for step in steps)
        else (*steps, advice("replace-file", path=copy.path))
    )


def _supplying(
    missing: Sequence[Need], facts: Facts, cards: Sequence[int], machine: Machine
) -> tuple[Advice, ...]:
    """By pip if the package asks for NVIDIA's wheels or there is no conda, and else by conda."""
    toolkit, libraries = facts.toolkit, [need.library for need in missing]
    if any(library.stem in toolkit.bundled for library in libraries):
        return (advice("reinstall-framework"),)
    requirements = library_requirements(toolkit, cards, libraries)
    by_conda = machine.installer == "conda" and not toolkit.requires
    if not (requirements and machine.site and toolkit.cuda) or by_conda:
        return library_steps(toolkit, cards, libraries)
    others = beyond_pip(toolkit, cards, libraries)

    def is_shared(library: Library) -> bool:
        step = Advice("", requirements=library_requirements(toolkit, cards, [library]))
        return library not in others and not clash([step], facts, machine)

    folders = [
        folder
        for need in missing
        if is_shared(need.library) and need.searched is not None
        if (folder := machine.site / need.library.wheel_folder(toolkit.cuda, toolkit.windows))
        not in need.searched
    ]
    path = [path_step(folders, toolkit.windows)] if folders else []
    return (advice("pip-libraries", requirements), *path, *library_steps(toolkit, cards, others))


def _is_gone(row: Replacement, machine: Machine) -> bool:
    """One that only another replacement loads must be where that one is."""
    asked = [need for need in machine.needs if need.name == row.becomes]
    owners = (need.copy.owner for need in asked or machine.needs if need.copy)
    by_pip = any(owner and owner.installer == "pip" for owner in owners)
    return by_pip or not all(need.loadable for need in asked)


def _lacks_replacements(rows: Sequence[Replacement], machine: Machine, patched: bool) -> Finding:
    cuda, files = show_version(replacements().becomes), [row.becomes for row in rows]
    then = "" if patched else ", then patch again"
    step = Advice(
        f"Install CUDA {cuda}'s libraries{then}:",
        code="nvidia-libraries",
        requirements=tuple(dict.fromkeys(row.requirement for row in rows)),
        arguments=("--force-reinstall",) if machine.lacking_are_damaged else (),
    )
    lack = f"{', '.join(files)} from CUDA {cuda}, which this environment lacks."
    steps = (*removal(rows), step)
    if patched:
        reason = f"The package cannot be used: it is patched to load {lack}"
        return Finding(Verdict.PARTIAL, reason, steps, "replacements-gone", {"files": files})
    reason = f"Once patched, the package would not work: it would load {lack}"
    return Finding(Verdict.PATCHABLE, reason, steps, "libraries-missing", {"files": files})


def _assembler(toolkit: Toolkit, machine: Machine, sm: int) -> Iterator[Finding]:
    cuda = toolkit.for_card(sm).cuda
    if not cuda or "ptxas" not in set(toolkit.compilers) - set(toolkit.bundled):
        return
    name, good = f"nvidia-cuda-nvcc-cu{cuda[0]}", serving("nvidia-cuda-nvcc", cuda[0], [sm])
    if good and (release := re.match(r"\d+\.\d+", machine.versions.get(name, ""))):
        steps = (advice("pip-libraries", [f"{name}{good.releases}"]),)
        subject, version = f"ptxas ({name} {machine.versions[name]})", parse_version(release[0])
        if (
            found := _compiler("installed-old-ptxas", subject, version, lambda: steps, sm)
        ).is_problem:
            yield found


def _compiler(
    code: FindingCode,
    subject: str,
    version: Version,
    steps: Callable[[], tuple[Advice, ...]],
    sm: int,
) -> Finding:
    first = limits_for(sm).first_cuda
    if not older(version, first):
        reason = f"{subject} compiles for {describe(sm)}."
        return Finding(Verdict.SUPPORTED, reason, (), "installed-serves")
    reason = (
        f"{subject} cannot compile for {describe(sm)}, which needs CUDA {show_version(first)}. "
        "Until it is replaced, kernels that are compiled at run time can fail."
    )
    data: dict[str, object] = {"card": dotted(sm), "version": show_version(version)}
    return Finding(Verdict.PARTIAL, reason, steps(), code, data)


def _replacement(
    copy: LibraryCopy, toolkit: Toolkit, sm: int, installer: str
) -> tuple[Advice, ...]:
    """A release of the same major version, from the same installer; or else another build."""
    library, limits = copy.library, limits_for(sm)
    cuda = toolkit.cuda or limits.last_cuda or limits.first_cuda
    toolkit = replace(toolkit, cuda=cuda)
    if limits.last_cuda and older(limits.last_cuda, cuda):
        return (advice("older-build", last_cuda=show_version(limits.last_cuda), card=dotted(sm)),)
    if library.stem == "cudnn" and not limits.first_cudnn:
        return (advice("no-cudnn"),)
    old_cudnn = toolkit.cudnn and older(toolkit.cudnn[:1], limits.first_cudnn or ())
    if cuda[0] < limits.first_cuda[0] or (library.stem == "cudnn" and old_cudnn):
        return (advice("newer-build", needs=f"CUDA {show_version(limits.first_cuda)}"),)
    if library.stem == "cudnn":
        return (cudnn_step(toolkit, [sm], installer),)
    wanted = library_requirements(toolkit, [sm], [library])
    if (
        installer == "pip"
        and wanted
        and (serving(library.package, cuda[0], [sm]) or not copy.owner)
    ):
        return (advice("pip-libraries", wanted),)
    if installer == "pip" and copy.owner:
        return (advice("reinstall-library"),)
    return library_steps(toolkit, [sm], [library])
