"""A copy of an installed PyTorch whose own kernels are lifted, for the card that is here to run.

Only its libraries come from the patch, so it is neither relinked nor steered in Python. Its host is
told that the card is of the architecture that was lifted, since for 9.0 and 10.x it picks kernels
whose older bodies are only an assertion that fails.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from elftools.elf.elffile import ELFFile

from tests.helpers.driver_check import fatbins_in
from tests.helpers.image_check import CUBIN, PTX, entries
from tests.helpers.scenarios import wheelpatch
from tests.kernels.lifting import cuda_c
from tests.kernels.lifting.libraries import forget_hashes, keep_one_image

LIBRARIES = "torch/lib/libtorch_cuda*.so"
# These modules take minutes to assemble, and are left out: most of flash attention, the kernels for
# lists of tensors, and those of a few rare ops.
UNUSED = rb"flash_fwd_splitkv|kernel_traitsILi(32|96|160|192|224|256)E"
UNUSED += rb"|multi_tensor_apply|poisson_cuda|LogcumsumexpKernel|GridSampler_cu"
POSE = """
if cuda.is_available():
    _ask = ctypes.CDLL("libtorch_cuda.so")._ZN2at4cuda26getCurrentDevicePropertiesEv
    _ask.restype = ctypes.c_void_p
    _real = cuda.get_device_capability()
    _capability = (ctypes.c_int * 2).from_address(_ask() + 360)
    assert tuple(_capability) == _real
    _capability[:] = {}
"""


def source_for(sm):
    """The architecture whose cubins a card gets lifted."""
    return 75 if sm < 80 else 86


def _found(library, kind):
    with library.open("rb") as file:
        return [e for _, fatbin in fatbins_in(file) for e in entries(fatbin) if e.kind == kind]


def _only_machine_code(library, arch, wanted):
    """Leave each fatbin its cubin for `arch`; for a missing or unwanted one, the smallest."""
    own = (entry for entry in _found(library, CUBIN) if entry.arch == arch)
    smallest = min(own, key=lambda entry: len(entry.payload), default=None)

    def choose(offered):
        images = (e.image() for e in offered if (e.kind, e.arch) == (CUBIN, arch))
        kept = (each for each in images if re.search(wanted, each) and not re.search(UNUSED, each))
        return smallest and (CUBIN, arch, next(kept, None) or smallest.image())

    return keep_one_image(library, choose)


def _unlink_again(patched, stock):
    """Bring back the names of the stock NVIDIA libraries, which serve the card that is here."""
    with stock.open("rb") as source, patched.open("r+b") as target:
        for section in map(ELFFile(source).get_section_by_name, (".dynstr", ".gnu.version_r")):
            target.seek(section["sh_offset"])
            target.write(section.data())


def lifted_copy(package, sm, work, wanted=b""):
    """A folder for PYTHONPATH, in which the modules that match `wanted` are lifted for `sm`."""
    site, output = work / "site", work / "lifted"
    for source in (package, *package.parent.glob("torch-*.dist-info")):
        shutil.copytree(source, site / source.name, ignore=shutil.ignore_patterns("*.h"))
    forget_hashes(site, "torch")
    assert sum(_only_machine_code(each, source_for(sm), wanted) for each in site.glob(LIBRARIES))
    [report] = wheelpatch("apply", site, "--cc", sm, "--allow-partial", "-o", output)["targets"]
    assert not [each for each in report["trapped"] if "unknown-instruction" in each["cause"]]
    assert report["verdict"] != "supported"
    for library in site.glob(LIBRARIES):
        [patched] = output.rglob(library.name)
        _unlink_again(patched, library)
        patched.replace(library)
    for neighbour in package.parent.glob("nvidia"):  # PyTorch looks for these beside itself.
        (site / neighbour.name).symlink_to(neighbour)
    with (site / "torch/__init__.py").open("a") as file:
        file.write(POSE.format(divmod(source_for(sm), 10)))
    return site


def assemble_ahead(site, card, tools):
    """Assemble the copy's PTX for `card` on every core, where the driver would take an hour."""

    def assembled(entry):
        text = entry.image().rstrip(b"\0")
        return cuda_c.cubin(text, "13.0", "--split-compile=4", sm=card, tools=tools)

    def choose(offered):
        texts = (entry for entry in offered if entry.kind == PTX)
        return next(((CUBIN, card, cubins[bytes(each.payload)]) for each in texts), None)

    for library in site.glob(LIBRARIES):
        texts = {bytes(entry.payload): entry for entry in _found(library, PTX)}
        order = sorted(texts, key=len, reverse=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            cubins = dict(zip(order, pool.map(assembled, map(texts.get, order)), strict=True))
        keep_one_image(library, choose)


def variables(site=None):
    """The environment under which Python takes the copy in `site`, or else its own PyTorch."""
    path = filter(None, [site and str(Path(site)), os.environ.get("PYTHONPATH")])
    return os.environ | {"NVIDIA_TF32_OVERRIDE": "0", "PYTHONPATH": os.pathsep.join(path)}
