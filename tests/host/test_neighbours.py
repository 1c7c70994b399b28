"""Extensions that come beside a relinked package later. The system's loader loads them, or not."""

import os
import subprocess
import sys

import pytest

from tests.helpers import builders
from tests.helpers.binaries import elf_library
from tests.helpers.index import made_up
from tests.host.test_relinking import CUDA_12, CUDA_13, Demo, add_libraries
from tests.simcard import fatbins
from tests.verdict.builds import module

BENEATH = {
    "libcudart.so.13": ("cudaMalloc", "nvidia-cuda-runtime 13.0", "cu13"),
    "libnvjpeg.so.13": ("nvjpegCreate", "nvidia-nvjpeg 13.0", "cu13"),
}
# It tells when it is loaded, which is when a real one registers its ops. It also is a module.
SOURCE = """int puts(const char *), fflush(void *);
__attribute__((constructor)) static void tell(void) { puts("loaded"); fflush(0); }
static void *definition[16];
void *PyModuleDef_Init(void *);
void *PyInit_ops(void) { definition[5] = "ops"; return PyModuleDef_Init(definition); }"""
# PyTorch's own names hide these built-in ones from the code that is added to it.
HIDDEN = "abs all any bool compile complex float int max min pow range round slice sum"
SHADOW = f"vars(demo).update(dict.fromkeys({HIDDEN.split()}))"
WAYS = {
    "import": "import extension.ops",
    "ctypes": "import ctypes, pathlib, extension; "
    "ctypes.cdll.LoadLibrary(pathlib.Path(extension.__path__[0], 'ops.so'))",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A package that is relinked, with both releases' libraries, as after a patch in place."""
    folder = tmp_path_factory.mktemp("neighbours")
    wheel = Demo(folder, library="libtorch_cuda.so").patched()
    site = builders.install(wheel, folder / "env")
    add_libraries(site, CUDA_12, 12)
    add_libraries(site, CUDA_13 | BENEATH, 13)
    nvjpeg = site / "nvidia/cu13/lib/libnvjpeg.so.13"
    nvjpeg.write_bytes(with_kernels(nvjpeg.read_bytes(), 75))
    return site


def with_kernels(library, arch):
    """PTX for a capability, or for 90 machine code, which nothing lifts."""
    fatbin = module("90") if arch == 90 else fatbins.fatbin(fatbins.ptx(arch or 75))
    return library + bytes(-len(library) % 8) + fatbin * bool(arch)


def extension(folder, site, links, arch, inner=None):
    """Its files. With `inner`, those kernels are in a library of its own that it links."""
    files = {"extension/__init__.py": b""}
    paths = [str(next(site.rglob(name))) for name in [*links, "libcudart.so.13"]]
    if inner:
        library = elf_library("int inner;", "-Wl,-soname,libinner.so")
        files["extension/libinner.so"] = with_kernels(library, inner)
        (folder / "libinner.so").write_bytes(library)
        paths.append(str(folder / "libinner.so"))
    search = f"-Wl,--no-as-needed,-rpath,$ORIGIN:{site}/nvidia/cu13/lib"
    files["extension/ops.so"] = with_kernels(
        elf_library(SOURCE, search, "-x", "none", *paths), arch
    )
    return made_up(folder, "extension", "1.0", files=files, tag="py3-none-linux_x86_64")


def load(site, wheel, way="import"):
    beside = builders.install(wheel, wheel.parent / "env")
    variables = {**os.environ, "PYTHONPATH": f"{site}:{beside}"}
    command = [sys.executable, "-B", "-c", f"import demo; {SHADOW}; {WAYS[way]}"]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("links", "arch", "inner", "why"),
    [
        (["libcublas.so.13"], 75, None, "CUDA 12 objects to libcublas.so.13"),
        ([], 75, None, "no kernels for a card below"),
        ([], None, 75, "no kernels for a card below"),
    ],
)
def test_a_stock_extension_is_refused_until_it_is_patched(
    tmp_path, site, way, links, arch, inner, why
):
    wheel = extension(tmp_path, site, ["libtorch_cuda.so", *links], arch, inner)
    refused = load(site, wheel, way)
    assert refused.returncode and "loaded" not in refused.stdout
    assert why in refused.stderr.splitlines()[-1] and "RuntimeWarning" in refused.stderr

    done = builders.run("apply", wheel, "--cc", "6.1", "-o", tmp_path / "out")
    assert done.status == 0, done.out + done.err
    loaded = load(site, next(tmp_path.glob("out/*.whl")), way)
    assert (loaded.stdout.split(), loaded.stderr) == (["1212", "loaded"], "")


def test_one_without_kernels_is_refused_for_its_calls(tmp_path, site):
    refused = load(site, extension(tmp_path, site, ["libtorch_cuda.so", "libcublas.so.13"], None))
    assert refused.returncode and "libcublas.so.13" in refused.stderr.splitlines()[-1]


def test_a_patched_package_keeps_its_library_for_newer_cards(tmp_path, site):
    stock = extension(tmp_path, site, ["libtorch_cuda.so"], 90)
    assert load(site, stock).returncode
    members = builders.members_of(stock)
    files = {name: data for name, data in members.items() if name.startswith("extension/")}
    files["extension/common.so"] = with_kernels(elf_library("int common;"), 75)
    wheel = made_up(tmp_path / "more", "extension", "1.0", files=files, tag="py3-none-linux_x86_64")
    (tmp_path / "extension.toml").write_text(
        'format = 1\nname = "Extension"\ndistributions = ["extension"]\n[[part]]\nname = "Hopper"\n'
        'members = ["extension/ops.so"]\nrole = "generation"\nreason = "Only Hopper uses it."\n'
        "[[relink]]"
    )
    done = builders.run(
        "apply", wheel, "--cc=6.1", "--signatures", tmp_path, "-o", tmp_path / "out"
    )
    assert done.status == 0, done.out + done.err
    [patched] = tmp_path.glob("out/*.whl")
    assert builders.members_of(patched)["extension/ops.so"] == files["extension/ops.so"], done.out
    assert load(site, patched).stdout.split() == ["1212", "loaded"]


@pytest.mark.parametrize(
    ("links", "arch"),
    [
        (["libtorch_cuda.so"], 60),
        (["libtorch_cuda.so"], None),
        (["libtorch_cuda.so", "libnvjpeg.so.13"], None),
        (["libcublas.so.13"], 75),
    ],
    ids=["built for the card", "no kernels", "only NVIDIA's kernels", "no extension of it"],
)
def test_other_libraries_load_as_before(tmp_path, site, links, arch):
    loaded = load(site, extension(tmp_path, site, links, arch))
    assert (loaded.stdout.split(), loaded.stderr) == (["1212", "loaded"], "")
