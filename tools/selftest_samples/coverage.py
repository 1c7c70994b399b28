"""Watches the lowering and the lifter, to see which rules each kernel uses."""

from collections import defaultdict
from unittest import mock

from wheelpatch.kernels.architectures import LIFTED_FROM
from wheelpatch.kernels.lifting import kernel, liveness
from wheelpatch.kernels.lifting.module import lift
from wheelpatch.kernels.lowering import lookup, lower, rewriter
from wheelpatch.kernels.traps import Trapped
from wheelpatch.selftest.tallies import rule_names

FERMI = 20


def _named(rules):
    return tuple(sorted(rule_names()[rule] for rule in rules if rule))


def lowering_rules(text, name):
    """Those that a kernel needs on Fermi, with the ones that their own output needs."""
    lookup.treatment.cache_clear()
    rewriter._expansion.cache_clear()

    def bar(other):
        return None if other == name else Trapped(other, "unsafe", "")

    with mock.patch.object(lookup, "_applied", wraps=lookup._applied) as applied:
        trapped = lower(text, FERMI, bar).trapped
    assert name not in [each.name for each in trapped], trapped
    return _named({call.args[0] for call in applied.call_args_list})


def lifting_rules(cubin):
    """For each kernel, its rules. One that writes code counts only if that code survives."""
    used, lifted, needed = defaultdict(set), kernel.lifted, liveness.needed

    def lifting(code, steps, *rest):
        rules = used[code.kernel.name]
        rules.update(step.rule for step in steps if not step.text)

        def recording(block):
            kept = needed(block)
            rules.update(step.rule for step in kept.steps)
            return kept

        with mock.patch.object(liveness, "needed", recording):
            return lifted(code, steps, *rest)

    with mock.patch.object(kernel, "lifted", lifting):
        result = lift(cubin, LIFTED_FROM)
    assert not result.trapped, result.trapped
    return {name: _named(rules) + lowering_rules(result.text, name) for name, rules in used.items()}
