"""The findings about a build's kernels, each with the part behind it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from wheelpatch.cuda.cards import dotted
from wheelpatch.cuda.data import parse_version, show_version
from wheelpatch.cuda.libraries import optional_libraries
from wheelpatch.cuda.limits import came_after, limits_for
from wheelpatch.cuda.requirements import nvidia_package, serving
from wheelpatch.facts.build import Group, KernelFacts, Part, PartRole
from wheelpatch.findings import Advice, Finding, FindingCode, Verdict, counted, listed, sentence
from wheelpatch.formats.library import name_matches
from wheelpatch.host.agreement import SMALL_GRID, Agreement
from wheelpatch.kernels.architectures import AMPERE
from wheelpatch.kernels.names import short_name
from wheelpatch.kernels.routes import Way
from wheelpatch.signatures.model import Framework
from wheelpatch.verdict.coverage import UNCHANGED, Coverage
from wheelpatch.verdict.toolkit_findings import library_findings

_REMEDIES = {
    Way.RELABELLED: "the {archs} cubins there can be relabelled",
    Way.LOWERED: "the {archs} PTX there can be lowered",
    Way.WIDENED: "the PTX there is for {archs} alone, and can be widened to later cards",
    Way.LIFTED: "there is no PTX, but the {archs} machine code there can be lifted to PTX",
}

_FIRST_TENSOR_CORES = 70
_BEYOND_LIMITS = "beyond-limits"
_CAUSES = {
    "tensor-cores": "needing tensor cores",
    "shared-memory": "needing more shared memory than the card has",
    "parameters": "with more parameters than the card allows",
    "hardware": "needing hardware that the card lacks",
    "unknown-instruction": "with an instruction that wheelpatch does not know",
    "stub": "with a body only for newer cards",
    "compiled-out": "without a body in the code that the card gets",
    "nvidia-library": "of NVIDIA's, which may not be disassembled,",
    _BEYOND_LIMITS: "beyond the card's limits",
}


def code_findings(card: Coverage) -> list[Finding]:
    """The findings about a publisher's kernels, and about NVIDIA's that came with them."""
    lost = [pair for pair in card.essential if card.way(pair[1]) is Way.TRAPPING]
    # If most essential fatbins have nothing to start from, even a partial patch is of no use.
    if not card.built_for and 2 * _fatbins(lost) > _fatbins(card.essential):
        return [_nothing_to_rewrite(card, lost)]
    return [*_changes(card), *_losses(card), *_left_alone(card), *_alternatives(card)]


def _fatbins(pairs: Iterable[tuple[Part, Group]]) -> int:
    return sum(group.fatbins for _, group in pairs)


def span(floor: int, top: int) -> str:
    """A range of capabilities, in words."""
    return dotted(floor) if top <= floor else f"{dotted(floor)} to {dotted(top)}"


def about_parts(card: Coverage, parts: Iterable[Part], **more: object) -> dict[str, object]:
    """A finding's data: the card, and the name and member of each part behind it."""
    names = {(card.title(part), part.member): None for part in parts}
    found = [{"name": name, "member": member} for name, member in names]
    return {"card": dotted(card.sm), "parts": found, **more}


def _nothing_to_rewrite(card: Coverage, lost: Sequence[tuple[Part, Group]]) -> Finding:
    sm, parts = dotted(card.sm), sorted((part for part, _ in lost), key=lambda part: -part.fatbins)
    floor, top = min(group.floor for _, group in lost), max(group.top for _, group in lost)
    side = "older" if card.sm < floor else "newer"
    reason = (
        f"The kernels of {listed(map(card.title, parts))} are cubins for {span(floor, top)}, "
        f"with no PTX from which to make code for {sm}."
    )
    text = f"Install a build for {side} cards, or build it from source for {sm}."
    step = Advice(text, code="other-build")
    return Finding(Verdict.UNFIXABLE, reason, (step,), "no-code", about_parts(card, parts))


def _changes(card: Coverage) -> Iterator[Finding]:
    sm, total = dotted(card.sm), counted(card.ways.total(), "fatbin")
    for way, remedy in sorted(_REMEDIES.items(), key=lambda item: -card.ways[item[0]]):
        pairs = [pair for pair in card.facts.groups() if card.way(pair[1]) is way]
        if not pairs:
            continue
        # The largest essential part is the one that a reader will know.
        pairs.sort(
            key=lambda pair: (card.role(pair[0]) is not PartRole.ESSENTIAL, -pair[1].fatbins)
        )
        sources = list(filter(None, (card.labelled(*pair).source for pair in pairs)))
        archs = " and ".join(map(dotted, sorted({label.target for label in sources})))
        parts, count = [part for part, _ in pairs], card.ways[way]
        reason = (
            f"There is no code for {sm} in {count:,} of {total} "
            f"({listed(map(card.title, parts))}): {remedy.format(archs=archs)}."
        )
        newest = limits_for(card.sm).ptx_version
        if newest and all(each.target <= card.sm and each.version > newest for each in sources):
            reason += (
                f" It is written in version {show_version(max(each.version for each in sources))} "
                f"of PTX, and the card's last driver reads up to {show_version(newest)}."
            )
        if way is Way.LIFTED and card.sm < AMPERE[0].sm <= max(each.arch for each in sources):
            reason += (
                " Code for 8.x may ask for more shared memory than this card has when it is"
                " launched, and the driver then refuses that launch."
            )
        yield Finding(
            Verdict.PATCHABLE,
            reason,
            (),
            cast(FindingCode, way.value),
            about_parts(card, parts, fatbins=count),
        )
    if card.ways[Way.LIFTED]:
        reason = (
            "Lifted code has not run on a real card other than an H100 and an H200. Lifting "
            "takes minutes, and names any kernel that it cannot carry over."
        )
        text = f"A build that its publisher made for {sm} is the surer choice, where there is one."
        step = Advice(text, code="publisher-build")
        yield Finding(Verdict.PATCHABLE, reason, (step,), "lifting-untested", {"card": sm})
    if kept := card.ways[Way.KEPT]:
        reason = f"There is code for {sm} in {kept:,} of {total}."
        yield Finding(Verdict.SUPPORTED, reason, (), "has-code", {"card": sm, "fatbins": kept})


def optional_reason(card: Coverage, part: Part) -> tuple[str, str] | None:
    """The name of a part that the package computes without, and why it does."""
    if card.role(part) is not PartRole.OPTIONAL:
        return None
    entry = card.optional_entry(part)
    return card.title(part), entry.reason if entry else optional_libraries().get(part.name, "")


def _covering_reason(card: Coverage, groups: Sequence[Group]) -> tuple[str, str] | None:
    """The `[[optional]]` entry that lets these groups' kernels stay behind on the card."""
    entries = card.framework.optionals if card.framework else ()
    reasons = {each.name: each.reason for each in entries if each.cards.contains(dotted(card.sm))}
    if all(group.optional and reasons.keys() >= set(group.optional) for group in groups):
        return groups[0].optional[0], reasons[groups[0].optional[0]]
    return None


def _losses(card: Coverage) -> Iterator[Finding]:
    """The kernels that get a stand-in, which loads and then traps."""
    for part in card.parts:
        stubbed = [group for group in part.groups if card.way(group) is Way.TRAPPING]
        groups, title = [group for group in stubbed if group.launched], card.title(part)
        if not groups:
            if stubbed:
                reason = f"A module of {title} has no kernels to lose, and gets an empty stand-in."
                yield Finding(Verdict.PATCHABLE, reason, (), "stand-in", about_parts(card, [part]))
            continue
        count = sum(group.kernels for group in groups)
        kernels = counted(count, "kernel") if count else "kernels"
        what = f"{kernels} without PTX will stay behind, and fail if launched"
        data = about_parts(card, [part], kernels=count, cause="no-ptx")
        if optional := optional_reason(card, part) or _covering_reason(card, groups):
            reason, data["name"] = f"{sentence(optional[0])}: {what}. {optional[1]}", optional[0]
            yield Finding(Verdict.PATCHABLE, reason, (), "optional-left-behind", data, True)
        else:
            examples = listed(name for group in groups for name in group.examples)
            reason = f"In {title}, {what}{f': {examples}' if examples else ''}."
            yield Finding(Verdict.PARTIAL, reason, (), "kernels-left-behind", data)


def _left_alone(card: Coverage) -> Iterator[Finding]:
    """The parts that have no code for the card, and get none."""
    sm, unused = dotted(card.sm), list[tuple[Part, Group]]()
    for part in card.parts:
        groups = [g for g in part.groups if g.launched and card.way(g) is Way.ABSENT]
        if not groups or (part.name and card.library_code(part) != "none"):
            continue
        if optional := optional_reason(card, part):
            reason = f"{sentence(optional[0])} has no code for {sm}. {optional[1]}"
            data = about_parts(card, [part], name=optional[0])
            yield Finding(Verdict.SUPPORTED, reason, (), "optional-left-behind", data, True)
        elif outgrown := [group for group in groups if card.outgrows(part, group)]:
            yield _outgrown(card, part, outgrown)
        elif not part.name:
            unused += [(part, group) for group in groups]
    if unused:
        parts = [part for part, _ in unused]
        reason = (
            f"There is no code for {sm} in {counted(_fatbins(unused), 'fatbin')} "
            f"({listed(map(card.title, parts))}), which the publisher built for other generations "
            "only. The package is taken not to launch those kernels on this card."
        )
        data = about_parts(card, parts, fatbins=_fatbins(unused))
        patched = any(way not in UNCHANGED for way in card.ways)
        yield Finding(Verdict.SUPPORTED, reason, (), "other-generations", data, patched)


def _outgrown(card: Coverage, part: Part, groups: Sequence[Group]) -> Finding:
    sm, rule = dotted(card.sm), card.rule(part)
    archs = span(min(group.floor for group in groups), max(group.top for group in groups))
    count = sum(group.kernels for group in groups)
    reason = (
        f"{card.title(part)} has {counted(count, 'kernel') if count else 'kernels'} for {archs} "
        f"alone, with no PTX. The build does not know {sm}, so it may pick them for the card, and "
        f"those ops then fail. {rule.reason if rule else ''}"
    )
    step = Advice(f"Install a build that was made for {sm}.", code="other-build")
    data = about_parts(card, [part], kernels=count)
    return Finding(Verdict.PARTIAL, reason.strip(), (step,), "newer-than-part", data)


def _alternatives(card: Coverage) -> Iterator[Finding]:
    lacking = [member for member, serves in card.alternatives.items() if not serves]
    if lacking and len(lacking) < len(card.alternatives):
        names = listed(member.rpartition("/")[2] for member in lacking)
        reason = (
            f"The package loads one of several libraries, and there is no code for "
            f"{dotted(card.sm)} in {names}. It must load one of the others."
        )
        data = about_parts(card, (part for part in card.facts.parts if part.member in lacking))
        yield Finding(Verdict.SUPPORTED, reason, (), "alternative-lacks-card", data)


def nvidia_findings(card: Coverage) -> list[Finding]:
    """A library is judged by its code, and a tool without kernels by its release of CUDA."""
    facts, toolkit = card.facts, card.facts.toolkit
    if parts := [part for part in facts.parts if part.role is PartRole.LIBRARY]:
        others = library_findings(card.sm, toolkit, native=True)
        return [*_by_code(card, parts), *(f for f in others if f.code == "other-processor")]
    if facts.name.startswith("nvidia-cuda-"):
        toolkit = replace(toolkit, cuda=_release(facts.version) or toolkit.cuda)
    reason = f"{facts.name} holds no kernels, so only its release of CUDA was checked."
    note = Finding(Verdict.SUPPORTED, reason, (), "not-checked", {"card": dotted(card.sm)})
    return [*library_findings(card.sm, toolkit, native=True), note]


def _release(version: str) -> tuple[int, ...] | None:
    """The toolkit's own tools have its version."""
    numbers = version.split(".")[:2]
    return parse_version(".".join(numbers)) if all(map(str.isdecimal, numbers)) else None


def _by_code(card: Coverage, parts: Sequence[Part]) -> Iterator[Finding]:
    sm = dotted(card.sm)
    lacking = [part for part in parts if card.library_code(part) == "none"]
    texts = [part for part in parts if card.library_code(part) == "ptx"]
    too_old = [part for part in texts if came_after(card.sm, _top([part]))]
    if lacking:
        floor = max(part.floor for part in lacking)
        reason = (
            f"There is no code for {sm} in {listed(map(card.title, lacking))}: the kernels are for "
            f"{span(floor, _top(lacking))}. NVIDIA's own libraries cannot be patched."
        )
        verdict = Verdict.UNFIXABLE if len(lacking) == len(parts) else Verdict.PARTIAL
        step = _other_release(card, "an older" if card.sm < floor else "a newer")
        yield Finding(verdict, reason, (step,), "library-lacks-card", about_parts(card, lacking))
    if too_old:
        reason = (
            f"There is only PTX for {sm} in {listed(map(card.title, too_old))}. A library of "
            "NVIDIA's starts slowly on a card newer than itself, and may compute wrongly."
        )
        step, data = _other_release(card, "a newer"), about_parts(card, too_old)
        yield Finding(Verdict.UNRELIABLE, reason, (step,), "library-only-ptx", data)
    if having := [part for part in parts if part not in lacking and part not in too_old]:
        reason = f"There is code for {sm} in {listed(map(card.title, having))}."
        yield Finding(Verdict.SUPPORTED, reason, (), "has-code", about_parts(card, having))


def _top(parts: Sequence[Part]) -> int:
    return max(group.top for part in parts for group in part.groups)


def _other_release(card: Coverage, which: str) -> Advice:
    name = card.facts.name
    package, cuda = nvidia_package(name) or ("", None)
    if good := cuda and serving(package, cuda, [card.sm]):
        text = f"Install a release that serves {dotted(card.sm)}:"
        return Advice(text, code="nvidia-libraries", requirements=(f"{name}=={good.take}",))
    return Advice(f"Install {which} release of {name}, if there is one.", code="other-release")


def rebuilding_findings(cards: Sequence[Coverage], kernels: KernelFacts) -> Iterator[Finding]:
    """What reading or rebuilding the kernels showed, beyond what their labels had told."""
    yield from _trap_findings(cards, kernels)
    for card in cards:
        yield from _slow_products(card, kernels)
    for each in kernels.agreements:
        yield from _agreement_findings(each, cards[0].framework)
    for _, _, done in kernels.done:
        if done.rebuilt.will_not_load:
            offset, why = done.fatbin.offset, done.rebuilt.not_compiled
            reason = f"The module at {offset:#x} in {done.member} will not load. {why}"
            data: dict[str, object] = {"member": done.member, "offset": offset}
            yield Finding(Verdict.PARTIAL, reason, (), "module-refused", data)


def _slow_products(card: Coverage, kernels: KernelFacts) -> Iterator[Finding]:
    """Kernels that the package is known not to launch on the card are left out."""
    slow = [
        (part, name)
        for part, _, done in kernels.done
        for name in done.rebuilt.emulated.get(card.sm, ())
        if not (card.framework and card.framework.optional(part.member, [name], card.sm))
    ]
    if slow:
        names = sorted({short_name(name) for _, name in slow})
        reason = (
            f"A card of capability {dotted(card.sm)} lacks the tensor cores for "
            f"{counted(len(slow), 'kernel')}: {listed(names)}. Their matrix products are done in "
            "software, so the ops that use them will be many times slower than on a newer card."
        )
        data = about_parts(card, (part for part, _ in slow), kernels=len(slow))
        yield Finding(Verdict.PATCHABLE, reason, (), "slow-products", data)


def _agreement_findings(agreement: Agreement, framework: Framework | None) -> Iterator[Finding]:
    member, launch = agreement.member, f"a launch of more than {SMALL_GRID:,} blocks"
    if agreement.outcome == "architecture-disagrees" and agreement.by_itself:
        reason = (
            "Any op may give wrong answers, because the library asks which architecture its "
            f"kernels were built for, and would be told another. {agreement.why}"
        )
        yield Finding(Verdict.PARTIAL, reason, (), agreement.outcome, {"member": member})
    elif agreement.outcome == "architecture-disagrees":
        ops = (framework and framework.architecture_ops) or "sorting, scanning and selecting ops"
        reason = (
            f"These ops may give wrong answers, because CUB and Thrust would plan them for another "
            f"architecture than their code's: {ops}. {agreement.why}"
        )
        text = "Keep those ops on the CPU. This shows which are wrong:"
        step = Advice(text, arguments=("wheelpatch", "smoke"))
        data: dict[str, object] = {"member": member, "ops": ops}
        yield Finding(Verdict.PARTIAL, reason, (step,), agreement.outcome, data)
    elif agreement.outcome == "grid-unchecked":
        reason = (
            f"In {member}, {launch} will give wrong numbers with no error, because the patch "
            f"cannot check for one. {agreement.why}"
        )
        yield Finding(Verdict.PARTIAL, reason, (), agreement.outcome, {"member": member})
    elif agreement.outcome == "grid-checked":
        reason = (
            f"The patch makes {launch} end the program, on newer cards too, so that it cannot give "
            "wrong numbers. On Linux a message says so, and on Windows it shows as an illegal "
            "instruction."
        )
        yield Finding(Verdict.PATCHABLE, reason, (), agreement.outcome, left_behind=True)


def _traps(cards: Sequence[Coverage], kernels: KernelFacts) -> Iterator[tuple[Part, str, str]]:
    for part, group, done in kernels.done:
        if not group.link_inputs or all(other.link_inputs for other in part.groups):
            # The facts have told of the stand-ins, but for a relabelling that was ruled out.
            is_told = any(card.way(group) is Way.TRAPPING for card in cards)
            for trap in done.rebuilt.trapped:
                if trap.cause != "no-ptx":
                    yield part, trap.name, trap.cause
                elif not is_told:
                    yield part, trap.name, _BEYOND_LIMITS


def _trap_findings(cards: Sequence[Coverage], kernels: KernelFacts) -> Iterator[Finding]:
    """Name the kernels that will trap, by part and by cause."""
    # What is optional for the newest card that gets changed code is so for the older ones.
    routes = (pair for _, _, done in kernels.done for pair in done.rebuilt.routes.items())
    changed = {sm for sm, route in routes if route.way not in UNCHANGED}
    card = max(cards, key=lambda card: (card.sm in changed, card.sm))
    framework = card.framework
    unsafe = [ops for each in cards if framework for ops in framework.unsafe(each.sm)]
    patterns = [pattern for ops in unsafe for pattern in ops.kernels]
    groups: dict[tuple[int, str, tuple[str, str] | None], tuple[Part, list[str]]] = {}
    for part, kernel, cause in _traps(cards, kernels):
        if cause == "unsafe" or any(name_matches(pattern, kernel) for pattern in patterns):
            continue
        entry = framework and framework.optional(part.member, [kernel], card.sm)
        optional = (entry.name, entry.reason) if entry else optional_reason(card, part)
        groups.setdefault((id(part), cause, optional), (part, []))[1].append(kernel)
    for (_, cause, optional), (part, names) in groups.items():
        yield _finding(card, part, cause, optional, names)


def _finding(
    card: Coverage, part: Part, cause: str, optional: tuple[str, str] | None, kernels: list[str]
) -> Finding:
    why = _CAUSES.get(cause, "that cannot be carried over")
    what = f"{counted(len(kernels), 'kernel')} {why} will stay behind, and fail if launched"
    data = about_parts(card, [part], kernels=len(kernels), cause=cause)
    if optional:
        reason, data["name"] = f"{sentence(optional[0])}: {what}. {optional[1]}", optional[0]
        return Finding(Verdict.PATCHABLE, reason, (), "optional-left-behind", data, True)
    reason = f"In {card.title(part)}, {what}: {listed(sorted(map(short_name, kernels)))}."
    if cause == "tensor-cores" and card.sm < part.floor < _FIRST_TENSOR_CORES:
        reason += f" Its oldest card, {dotted(part.floor)}, has no tensor cores either."
        return Finding(Verdict.PATCHABLE, reason, (), "tensor-cores-left-behind", data, True)
    if cause == "stub":
        reason += " The publisher's build for that architecture cannot run them either."
        return Finding(Verdict.PATCHABLE, reason, (), "stubs-left-behind", data, True)
    return Finding(Verdict.PARTIAL, reason, (), "kernels-left-behind", data)


def stays_without_code(card: Coverage) -> Finding:
    """For a card whose kernels a patch could make, where something else rules a patch out."""
    lacking = [pair for pair in card.essential if card.way(pair[1]) is not Way.KEPT]
    parts = sorted((part for part, _ in lacking), key=lambda part: -part.fatbins)
    mostly = 2 * _fatbins(lacking) > _fatbins(card.essential)
    effect = "the first launch fails" if mostly else "some ops fail"
    reason = (
        f"There is no code for {dotted(card.sm)} in {counted(_fatbins(lacking), 'fatbin')} "
        f"({listed(map(card.title, parts))}), so {effect}. "
        "A patch could add code, but would leave the other obstacle."
    )
    verdict = Verdict.UNFIXABLE if mostly else Verdict.PARTIAL
    return Finding(verdict, reason, (), "no-code", about_parts(card, parts))
