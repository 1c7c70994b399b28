"""A library without CUB or Thrust, whose own code asks which architecture a kernel is for."""

import ctypes
from pathlib import Path

import pytest

from tests.helpers import builders
from tests.helpers.binaries import elf_library, pe_library
from tests.planning.test_planner import roomy
from tests.simcard.fatbins import fatbin
from wheelpatch import api
from wheelpatch.formats.binary import open_binary
from wheelpatch.formats.blob import BytesBlob
from wheelpatch.host.reported_arch.runtime import driver_query

pytestmark = pytest.mark.usefixtures("here")
SOURCES = Path(__file__).with_name("sources")
BY_RUNTIME = """#include "query.h"
int ask(long answer) { struct Attributes a; cudaFuncGetAttributes(&a, answer); return a.%s; }"""
BY_DRIVER = """int %s(int *, int, void *);
int ask(void *kernel) { int value; %s(&value, %d, kernel); return value; }"""


def wheel(source, *flags):
    library = elf_library(source, f"-I{SOURCES}", *flags)
    return builders.wheel(".", {"demo.so": library + bytes(-len(library) % 8) + fatbin(roomy(35))})


@pytest.mark.parametrize(("field", "seen"), [("ptxVersion", 35), ("binaryVersion", 30)])
def test_the_runtime_s_answer_is_corrected_if_the_version_is_read(here, field, seen):
    stock = wheel(BY_RUNTIME % field, str(SOURCES / "runtime.c"))
    [report] = api.apply(stock, "3.0").targets
    (here / "demo.so").write_bytes(builders.members_of(report.output)["demo.so"])
    assert ctypes.CDLL(here / "demo.so").ask(30) == seen
    assert any(edit.kind == "reporting" for edit in report.edits) is (seen == 35)


def test_a_reader_that_cannot_be_corrected_is_partial():
    stock = wheel(
        BY_RUNTIME % "ptxVersion" + '__asm__("push cudaFuncGetAttributes@GOTPCREL(%rip)");'
    )
    report = api.inspect(stock, "3.0")
    assert report.verdict == "partial"
    assert "asks which architecture" in report.reasons[0]


@pytest.mark.parametrize("name", ["cuFuncGetAttribute", "cuKernelGetAttribute"])
@pytest.mark.parametrize("flags", [(), ("-fno-plt", "-s"), ("-O0",)])
def test_asking_the_driver_for_the_version_is_refused(name, flags):
    """In cuda.h, 4 is the number of registers, and 5 is CU_FUNC_ATTRIBUTE_PTX_VERSION."""
    assert api.inspect(wheel(BY_DRIVER % (name, name, 4), *flags), "3.0").verdict == "patchable"
    refused = builders.run("apply", wheel(BY_DRIVER % (name, name, 5), *flags), "--cc", "3.0")
    assert (refused.status, name in refused.out) == (3, True)


@pytest.mark.parametrize(("register", "found"), [("edx", "cuFuncGetAttribute"), ("esi", None)])
def test_on_windows_the_second_argument_is_in_another_register(register, found):
    text = f""".globl cuFuncGetAttribute; cuFuncGetAttribute: ret
        ask: mov $5, %{register}; call cuFuncGetAttribute; ret
        end: .section .pdata,"a"; .long ask, end, frame; .section .xdata,"a"; frame: .long 1"""
    library = pe_library(text, "--export-all-symbols")
    assert driver_query(open_binary(BytesBlob(library))) == found
