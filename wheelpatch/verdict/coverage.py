"""Which of a build's fatbins a card needs, and by which way it gets each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from wheelpatch.cuda.cards import dotted
from wheelpatch.facts.build import Facts, Group, Part, PartRole
from wheelpatch.formats.images import AnyLabel, Kind, Label, runs_on, usable
from wheelpatch.kernels.routes import FatbinRoute, Way, choose_route
from wheelpatch.signatures import Framework, OptionalKernels
from wheelpatch.signatures.model import PartRule, member_matches

UNCHANGED = (Way.KEPT, Way.ABSENT)
_LOADS_LAZILY = (12, 3)  # On all platforms, by "Lazy Loading" in the CUDA Programming Guide.

LibraryCode = Literal["cubin", "ptx", "none"]


@dataclass(frozen=True)
class Coverage:
    """A build and a card. It reads no file, and `framework` is its signature file, if any."""

    facts: Facts
    framework: Framework | None
    sm: int

    def rule(self, part: Part) -> PartRule | None:
        """The signature file's `[[part]]` entry for some of the publisher's kernels."""
        rules = self.framework.parts if self.framework and not part.name else ()
        return next((rule for rule in rules if member_matches(rule.members, part.member)), None)

    def optional_entry(self, part: Part) -> OptionalKernels | None:
        """The signature file's `[[optional]]` entry that covers the part's whole member."""
        entries = self.framework.optionals if self.framework else ()
        whole = (
            each for each in entries if not each.kernels and each.cards.contains(dotted(self.sm))
        )
        return next((each for each in whole if member_matches(each.members, part.member)), None)

    def role(self, part: Part) -> PartRole:
        """The role that the contents show, unless the signature file knows better."""
        return self._roles[id(part)]

    def title(self, part: Part) -> str:
        """What to call a part in a sentence."""
        entry = self.rule(part) or self.optional_entry(part)
        return part.name or (entry.name if entry else part.member.rpartition("/")[2])

    @cached_property
    def _roles(self) -> dict[int, PartRole]:
        roles = {}
        for part in self.facts.parts:
            stated = rule.role if (rule := self.rule(part)) else ""
            role = PartRole(stated) if stated in ("essential", "generation") else part.role
            roles[id(part)] = PartRole.OPTIONAL if self.optional_entry(part) else role
        return roles

    @cached_property
    def alternatives(self) -> dict[str, bool]:
        """The members of which one is loaded, each with whether it serves the card as it is.

        Those whose version of CUDA rules the card out are left out, unless all are.
        """
        toolkit = self.facts.toolkit
        fitting = toolkit.alternatives_for(self.sm) or [
            each for each in toolkit.alternatives if each[1] == toolkit.for_card(self.sm).cuda
        ]
        members = {member for member, _ in fitting} | self._stated_alternatives
        found: dict[str, bool] = {}
        for part, group in self.facts.groups():
            if part.member in members and group.launched and self.role(part) is PartRole.ESSENTIAL:
                found[part.member] = found.get(part.member, True) and self._has_code(part, group)
        return found

    @cached_property
    def _stated_alternatives(self) -> set[str]:
        rules = ((part.member, self.rule(part)) for part in self.facts.parts)
        return {member for member, rule in rules if rule and rule.role == "alternative"}

    @cached_property
    def parts(self) -> list[Part]:
        """The parts that count for this card: all but the alternatives that it will not load."""
        every = {member for member, _ in self.facts.toolkit.alternatives}
        every |= self._stated_alternatives
        used = {member for member, serves in self.alternatives.items() if serves}
        if self.alternatives and not used:
            used = self.alternatives.keys() - self._beyond_help or set(self.alternatives)
        idle = every - used
        return [part for part in self.facts.parts if part.member not in idle]

    @property
    def _beyond_help(self) -> set[str]:
        """The members with essential kernels that no route brings to the card."""
        return {
            part.member
            for part, group in self.facts.groups()
            if group.launched
            and self.role(part) is PartRole.ESSENTIAL
            and self._choose(part, group, group.labels, group.floor).way is Way.TRAPPING
        }

    @cached_property
    def essential(self) -> list[tuple[Part, Group]]:
        """The publisher's kernels that the card cannot do without.

        A library whose kernels are all for one generation or another needs one set of them.
        """
        found, variants = self._launched(PartRole.ESSENTIAL), self._launched(PartRole.GENERATION)
        if not found and not variants:
            # A package may be all about NCCL, or hold only functions for other modules.
            linked = ("NCCL", "NVSHMEM")
            own = (p for p in self.parts if self.role(p) is PartRole.ESSENTIAL or p.name in linked)
            return [(part, group) for part in own for group in part.groups]
        general = {part.member for part, _ in found}
        for part in {id(part): part for part, _ in variants}.values():
            if part.member not in general and not self.rule(part) and not part.names_its_cards:
                found += self._nearest([pair for pair in variants if pair[0] is part])
        return found or self._nearest(variants)

    def _nearest(self, variants: Sequence[tuple[Part, Group]]) -> list[tuple[Part, Group]]:
        """Of the sets of kernels for single generations, the card's own, or else the nearest.

        A set that is much smaller than another adds to that one, and is no version of it.
        """
        sizes = Counter[int]()
        for _, group in variants:
            sizes[group.floor] += group.fatbins
        large = {floor for floor, size in sizes.items() if 2 * size >= max(sizes.values())}
        whole = [pair for pair in variants if pair[0].names_its_cards or pair[1].floor in large]
        if having := [(part, group) for part, group in whole if self._has_code(part, group)]:
            return having
        floors = {group.floor for _, group in whole}
        nearest = max((floor for floor in floors if floor <= self.sm), default=min(floors))
        return [(part, group) for part, group in whole if group.floor == nearest]

    def _launched(self, role: PartRole) -> list[tuple[Part, Group]]:
        parts = (part for part in self.parts if self.role(part) is role and not part.name)
        return [(part, group) for part in parts for group in part.groups if group.launched]

    @cached_property
    def built_for(self) -> bool:
        """Whether the publisher compiled kernels of its own for this card."""
        return any(group.has_cubin(self.sm) for _, group in self.essential)

    @cached_property
    def served(self) -> bool:
        """Whether the card has all of the essential kernels with no patch."""
        return all(self._has_code(part, group) for part, group in self.essential)

    def library_code(self, part: Part) -> LibraryCode:
        """What one of NVIDIA's libraries holds for the card."""
        groups = [group for group in part.groups if group.launched] or part.groups
        return code_for((group.labels for group in groups), [self.sm])[self.sm]

    def _has_code(self, part: Part, group: Group) -> bool:
        return bool(usable(group.labels, self.sm)) or self._driver_links(part, group)

    def _driver_links(self, part: Part, group: Group) -> bool:
        """Whether the driver can link this fatbin anew, from the PTX of what went into it.

        nvcc's manual describes that under "JIT Linking Support". It fails if one input has no PTX.
        """
        inputs = [each for each in part.groups if each.link_inputs]
        return (
            self.sm > group.top
            and all(label.kind == Kind.CUBIN for label in group.labels)
            and any(each.top == group.top and not each.empty for each in inputs)
            and all(usable(each.labels, self.sm) for each in inputs)
        )

    def route(self, part: Part, group: Group, images: Sequence[AnyLabel]) -> FatbinRoute[AnyLabel]:
        """The route for one fatbin of a group, given its entries or their labels."""
        way, oldest = self._choices[id(group)]
        if way is Way.ABSENT:
            return FatbinRoute(way)
        if way is Way.KEPT:
            return FatbinRoute(way, usable(images, self.sm))
        return self._choose(part, group, images, oldest)

    def way(self, group: Group) -> Way:
        return self._choices[id(group)][0]

    @cached_property
    def _choices(self) -> dict[int, tuple[Way, int]]:
        """Each group's way, and the oldest card whose code it is measured by."""
        choices = {}
        for part, group in self.facts.groups():
            way, oldest = Way.ABSENT, self._oldest(part, group)
            # NCCL gets a module that loads whenever the library around it is patched anyway.
            linked = self._driver_links(part, group) and (self.served or not part.name)
            if usable(group.labels, self.sm) or linked:
                way = Way.KEPT
            elif oldest:
                way = self._choose(part, group, group.labels, oldest).way
            choices[id(group)] = way, oldest or 0
        return choices

    def _choose(
        self, part: Part, group: Group, images: Sequence[AnyLabel], oldest: int
    ) -> FatbinRoute[AnyLabel]:
        # A link's inputs call each other, so only the fatbin made of them can be lifted.
        return choose_route(images, self.sm, oldest, lift=not part.nvidia and not group.link_inputs)

    def _oldest(self, part: Part, group: Group) -> int | None:
        """The oldest card that runs this group as built, whose image a patch starts from.

        None means that the card does not need the group, so the patch leaves it alone.
        """
        if self.facts.nvidia or all(part is not each for each in self.parts):
            return None
        role = self.role(part)
        if any(group is each for _, each in self.essential):
            return group.floor
        if group.link_inputs and self._lifts_the_link(part):
            return None
        if role is PartRole.LIBRARY:
            return part.floor if self.library_code(part) == "none" else None
        if role is PartRole.GENERATION:
            has_ptx = any(label.kind == Kind.PTX for label in group.labels)
            return group.floor if has_ptx and self.outgrows(part, group) else None
        if self.served and not (
            role is PartRole.OPTIONAL and group.launched and self._may_not_start
        ):
            return None
        return part.floor if part.nvidia or not group.launched else group.floor

    def _lifts_the_link(self, part: Part) -> bool:
        """Whether what was linked gets lifted code, so that the driver never reads the inputs."""
        results = [
            group
            for group in part.groups
            if group.launched and all(label.kind == Kind.CUBIN for label in group.labels)
        ]
        return bool(results) and all(
            self._choose(part, group, group.labels, group.floor).way is Way.LIFTED
            for group in results
        )

    @property
    def _may_not_start(self) -> bool:
        """Whether an optional fatbin without an image is worth a patch by itself.

        A runtime that loads every fatbin at start-up is reported to stop at such a one. Later
        ones load each when it is used, and a publisher will have started a card that it built for.
        """
        cuda = self.facts.toolkit.cuda
        return bool(self.essential) and not self.built_for and not (cuda and cuda >= _LOADS_LAZILY)

    def outgrows(self, part: Part, group: Group) -> bool:
        """Whether the card is newer than the whole build, and these are its newest kernels.

        A host that never heard of the card takes it for the newest that it knows.
        """
        own = (each for found, each in self.facts.groups() if each.launched and not found.name)
        newest = max((each.top // 10 for each in own), default=0)
        latest = group.launched and not part.name and group.top // 10 == newest
        return latest and not self.built_for and self.sm > group.top

    @cached_property
    def ways(self) -> Counter[Way]:
        """How many fatbins go each way."""
        ways: Counter[Way] = Counter()
        for _, group in self.facts.groups():
            ways[self.way(group)] += group.fatbins
        return ways

    @property
    def changes_kernels(self) -> bool:
        return any(way not in UNCHANGED for way in self.ways)

    @property
    def compiles(self) -> bool:
        """Whether the card's driver would compile PTX at start-up."""
        return any(
            route.way.makes_ptx or (route.source and route.source.kind == Kind.PTX)
            for route in (self.labelled(*pair) for pair in self.facts.groups())
        )

    def labelled(self, part: Part, group: Group) -> FatbinRoute[Label]:
        """A group's route, with the label of the image that it starts from."""
        return self.route(part, group, group.labels)


def code_for(fatbins: Iterable[Sequence[Label]], cards: Sequence[int]) -> dict[int, LibraryCode]:
    """What a library holds for each card, from the labels of each of its fatbins.

    NVIDIA's libraries pick among their fatbins by the card, so any code for it is enough.
    It stops reading once all the cards have cubins. PTX counts only for cards above the library's
    oldest cubin: cuBLAS keeps a little PTX for older ones, with which it only detects the card.
    """
    compiled, texts, oldest = set[int](), set[int](), None
    for labels in fatbins:
        cubins = [label for label in labels if label.kind == Kind.CUBIN]
        compiled.update(sm for sm in cards if any(runs_on(label, sm) for label in cubins))
        if compiled.issuperset(cards):
            break
        texts.update(sm for sm in cards if usable(labels, sm))
        oldest = min(filter(None, (oldest, *(label.arch for label in cubins))), default=None)
    texts = {sm for sm in texts if sm >= (oldest or 0)}
    return {sm: "cubin" if sm in compiled else "ptx" if sm in texts else "none" for sm in cards}
