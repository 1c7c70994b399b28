"""Rewrites a PTX module for another compute capability.

docs/internals/lowering.md describes how.
"""

from wheelpatch.retarget.lowering.minifier import squeezed
from wheelpatch.retarget.lowering.passes import Lowered, Trapped, lower
from wheelpatch.retarget.lowering.same_length import words_that_change
from wheelpatch.retarget.lowering.stubs import Hollow

__all__ = ["Hollow", "Lowered", "Trapped", "lower", "squeezed", "words_that_change"]
