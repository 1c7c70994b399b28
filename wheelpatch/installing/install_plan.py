"""What `install` is going to do, and what that means for the environment's other packages."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from wheelpatch.catalogue.families import families, rivals_of
from wheelpatch.cuda.libraries import is_nvidia_name
from wheelpatch.cuda.limits import limits_for
from wheelpatch.cuda.requirements import nvidia_package
from wheelpatch.findings import Advice
from wheelpatch.installing.contents import Contents
from wheelpatch.installing.resolving import Lock, Locked
from wheelpatch.verdict.judgement import Judgement, Route

_WITHOUT_ENDING = 13  # From this CUDA on, the names of NVIDIA's packages have no -cu ending.


@dataclass
class InstallPlan:
    """`lock` is all that the requirements come to, whether or not it is installed already."""

    lock: Lock = field(default_factory=dict)
    allow_partial: bool = False
    precompile: bool = False
    judgements: dict[str, Judgement] = field(default_factory=dict)
    frameworks: set[str] = field(default_factory=set)
    asked: tuple[str, ...] = ()
    """The requirements that came to the lock: the user's, and NVIDIA's libraries for the cards."""
    made_from: Lock = field(default_factory=dict)
    """For a second cuDNN, the download that its wheel is made from."""
    removed: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    steps: list[Advice] = field(default_factory=list)

    @property
    def new(self) -> list[Locked]:
        """What the installer is to put in."""
        return [each for each in self.lock.values() if each.address]

    def changes(self, name: str) -> bool:
        """Whether a distribution of the lock is to be installed, or patched where it is."""
        judgement = self.judgements.get(name)
        patched = judgement and judgement.calls_for_patch(self.allow_partial)
        compiled = judgement and judgement.patched and self.precompile
        return bool(self.lock[name].address or patched or compiled)

    def route(self, name: str) -> Route:
        """A patch that leaves ordinary ops failing is made only if the user accepts that."""
        judgement = self.judgements[name]
        return Route.NONE if judgement.refuses(self.allow_partial) else judgement.route


def bare(requirement: Requirement) -> str:
    """Without its extras and its marker, as a constraint has to be."""
    return f"{requirement.name}{requirement.specifier}"


def has_rival_libraries(names: Collection[str]) -> bool:
    """Whether two of NVIDIA's packages among these install the same files."""
    return any(
        rival in names for name in filter(is_nvidia_name, names) for rival in rivals_of(name)
    )


def drop_cpu_rivals(plan: InstallPlan, contents: Contents) -> None:
    """A CPU build that comes in as a dependency would overwrite the GPU build's files."""
    changed = set(filter(plan.changes, plan.lock))
    for family in families():
        for name in {*plan.lock, *contents}.intersection(family.gpu_names):
            for rival in plan.lock.keys() & set(rivals_of(name)) - set(family.gpu_names):
                if changed & {name, rival}:
                    del plan.lock[rival]
                    plan.warnings.append(
                        f"{rival} is required, but is left out: {name} has the same files, and "
                        "does its work. `pip check` will miss it."
                    )


def removals(plan: InstallPlan, contents: Contents, cards: Sequence[int]) -> list[str]:
    """The rivals of what comes in, and the libraries for other cards that a changed build leaves.

    A library that these cards can use stays, since a package may load it without requiring it.
    """

    def is_useless(name: str) -> bool:
        named = nvidia_package(name) if name.startswith("nvidia-") else None
        cuda = (named[1] or _WITHOUT_ENDING) if named else contents[name].version.major
        lasts = (limits_for(sm).last_cuda for sm in cards)
        return is_nvidia_name(name) and all(last and last[0] < cuda for last in lasts)

    changed = set(filter(plan.changes, plan.lock))
    rivals = {rival for name in changed for rival in rivals_of(name)}
    formerly = contents.reached_from(changed & plan.judgements.keys()) - plan.lock.keys()
    orphans = set(filter(is_useless, formerly))
    outside = contents.keys() - plan.lock.keys() - orphans - rivals
    orphans -= contents.reached_from({each.name for _, each in contents.demands(outside)} & orphans)
    return sorted((orphans | rivals & contents.keys()) - plan.lock.keys())


def broken(plan: InstallPlan, contents: Contents) -> Iterator[tuple[str, Requirement]]:
    """Each distribution outside the plan, with a requirement of its that the plan would break."""
    outside = sorted(contents.keys() - plan.lock.keys() - set(plan.removed))
    for name, each in contents.demands(outside):
        new = plan.lock.get(each.name)
        if each.name in plan.removed or (new and not each.specifier.contains(new.version, True)):
            yield name, each
