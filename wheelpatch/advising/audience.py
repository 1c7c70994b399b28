"""Spells advice out for the environment and the options of one run."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from wheelpatch.advising.installers import conda_command, installer_of, pip_command, typed
from wheelpatch.advising.merging import merged
from wheelpatch.findings import Advice
from wheelpatch.packages.interpreter import find_python

_WITHOUT_SIGNATURES = ("revert",)


@dataclass(frozen=True)
class Audience:
    """`python` and `signatures` are as the user gave them: a follow-up command repeats them."""

    python: str | os.PathLike[str] | None
    signatures: Sequence[Path] = ()

    def steps(self, advice: Iterable[Advice]) -> tuple[Advice, ...]:
        """Merge the steps that belong together, and give each its `command`.

        Steps that were spelled before may be given again, to merge them with others.
        """
        bare = [replace(step, command="") if _is_data(step) else step for step in advice]
        return tuple(
            replace(step, command=typed(*self._words(step))) if _is_data(step) else step
            for step in merged(bare)
        )

    @cached_property
    def _interpreter(self) -> Path:
        return find_python(Path(self.python) if self.python else None)

    def _words(self, step: Advice) -> list[str]:
        python, named = self._interpreter, bool(self.python)
        if step.conda and (not step.requirements or installer_of(python) == "conda"):
            forced = [word for word in step.arguments if word == "--force-reinstall"]
            return conda_command(python, named, [*forced, *step.conda])
        if step.requirements:
            index = ["--index-url", step.index] if step.index else []
            words = ["install", *step.arguments, *step.requirements, *index]
            return pip_command(python, named, words)
        program, *words = step.arguments
        if program == "pip":
            return pip_command(python, named, words)
        return [program, *words, *(self._repeated(words) if program == "wheelpatch" else ())]

    def _repeated(self, words: Sequence[str]) -> list[str]:
        options = []
        if self.python and "--python" not in words:
            options += ["--python", os.fspath(self.python)]
        if words and words[0] not in _WITHOUT_SIGNATURES and "--signatures" not in words:
            options += [
                word for folder in self.signatures for word in ("--signatures", str(folder))
            ]
        return options


def _is_data(step: Advice) -> bool:
    return bool(step.requirements or step.conda or step.arguments)
