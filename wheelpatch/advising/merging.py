"""Makes one step of those that have one code, so that no command undoes another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelpatch.advising.companions import go_together
from wheelpatch.findings import Advice

# Entries of signature files that name no code of their own may be alternatives to each other.
_UNRELATED = ("", "framework-advice")


def merged(advice: Iterable[Advice]) -> list[Advice]:
    """The steps in their order. A merged step stands where the first of its parts stood."""
    steps: list[Advice] = []
    for step in advice:
        for index, earlier in enumerate(steps):
            if both := _both(earlier, step):
                steps[index] = both
                break
        else:
            steps.append(step)
    return steps


def _both(first: Advice, second: Advice) -> Advice | None:
    if first == second:
        return first
    if first.code in _UNRELATED or first.code != second.code or first.index != second.index:
        return None
    if first.requirements or first.conda:
        return _both_installations(first, second)
    if first.arguments[:2] == second.arguments[:2] == ("wheelpatch", "apply"):
        return _both_patches(first, second)
    return None


def _both_installations(first: Advice, second: Advice) -> Advice | None:
    def kinds(step: Advice) -> tuple[object, ...]:
        return step.arguments, bool(step.requirements), bool(step.conda)

    requirements = _united([*first.requirements, *second.requirements])
    if kinds(first) != kinds(second) or requirements is None or not go_together(requirements):
        return None
    return replace(
        first,
        text=_both_texts(first.text, second.text),
        source="; ".join(dict.fromkeys(filter(None, [*first.source.split("; "), second.source]))),
        requirements=requirements,
        conda=tuple(dict.fromkeys([*first.conda, *second.conda])),
    )


def _both_texts(first: str, second: str) -> str:
    if second.rstrip(":.") in first:
        return first
    return f"{first.rstrip(':.')}. {second}"


def _united(texts: Sequence[str]) -> tuple[str, ...] | None:
    """One requirement for each project, or None if two of them exclude each other."""
    from packaging.requirements import InvalidRequirement, Requirement

    found: dict[str, str] = {}
    for text in texts:
        try:
            new = Requirement(text)
        except InvalidRequirement:  # The path of a wheel.
            found[text] = text
            continue
        name = canonicalize_name(new.name)
        if found.setdefault(name, text) != text:
            old = Requirement(found[name])
            new.extras |= old.extras
            new.specifier &= old.specifier
            if new.url != old.url or not _satisfiable(new.specifier):
                return None
            found[name] = str(new)
    return tuple(found.values())


def _satisfiable(specifiers: SpecifierSet) -> bool:
    """A range that holds any version holds one of its bounds, or one just above a bound."""
    bounds = [each.version.removesuffix(".*") for each in specifiers]
    above = [f"{bound}.0.0.1" for bound in bounds if bound.replace(".", "").isdecimal()]
    return any(specifiers.contains(each, prereleases=True) for each in ["0", *bounds, *above])


def _both_patches(first: Advice, second: Advice) -> Advice | None:
    """Both are `wheelpatch apply TARGET... --cc CARDS OPTION...`, as `patch_step` makes them."""
    targets: list[str] = []
    cards: set[str] = set()
    options = []
    for words in (first.arguments, second.arguments):
        if "--cc" not in words[:-1]:
            return None
        at = words.index("--cc")
        targets += words[2:at]
        cards.update(words[at + 1].split(","))
        options.append(words[at + 2 :])
    if options[0] != options[1]:
        return None
    listed = ",".join(sorted(cards, key=lambda card: (len(card), card)))
    unique = dict.fromkeys(targets)
    text = first.text.replace("Patch it", "Patch them") if len(unique) > 1 else first.text
    words = ("wheelpatch", "apply", *unique, "--cc", listed, *options[0])
    return replace(first, text=text, arguments=words)
