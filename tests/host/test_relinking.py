"""Relinking through the commands. gcc builds the libraries, and the system's loader judges them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import builders
from tests.helpers.binaries import elf_library
from tests.helpers.index import made_up
from tests.helpers.place import Place
from tests.simcard import fatbins

SIGNATURE = """
format = 1
name = "Demo"
distributions = ["demo"]

[[relink]]
members = ["demo/lib*.so"]
loader = "demo/__init__.py"
before = "library = ctypes.CDLL("
"""
LOADER = """import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libdemo.so"))
print(library.releases())
"""
# As PyTorch's __init__.py does, it looks in CUDA 12's folder first.
SEARCHING = f"""import ctypes, glob, os
root = os.path.dirname(os.path.dirname(__file__))
for folder in ("cusparse", "cu13"):
    for path in glob.glob(f"{{root}}/nvidia/{{folder}}/lib/libcusparse.so.*"):
        ctypes.CDLL(path)
{LOADER}"""
METADATA, RECORD = "demo-1.0.dist-info/METADATA", "demo-1.0.dist-info/RECORD"
REQUIRES = [
    "numpy",
    'cuda-toolkit[cudart,cusparse]==13.0.2; platform_system == "Linux"',
    "nvidia-cublas==13.1.0.3",
]
CUDNN_13 = {"libcudnn.so.9": ("cudnnCreate", "nvidia-cudnn-cu13 9.28.1.4", "cudnn")}
CUDNN_12 = {
    "libcudnn.so.9": ("cudnnCreate", "nvidia-cudnn-cu12 9.10.2.21", "cudnn"),
    "libnvrtc.so.12": ("nvrtcVersion", "nvidia-cuda-nvrtc-cu12 12.9.86", "cuda_nvrtc"),
}
OLDER_CUDNN = """
[[steering]]
name = "cuDNN's graph interface"
older-cudnn = true
member = "demo/__init__.py"
text = "print("
insert = "pass"
"""
# Each file, the function that it has, and the package and folder that it comes in.
CUDA_13 = {
    "libcublas.so.13": ("cublasCreate_v2", "nvidia-cublas 13.1.0.3", "cu13"),
    "libcusparse.so.12": ("cusparseCreate", "nvidia-cusparse 12.6.3.3", "cu13"),
}
CUDA_12 = {
    "libcublas.so.12": ("cublasCreate_v2", "nvidia-cublas-cu12 12.9.3.13", "cublas"),
    "libcublasLt.so.12": ("cublasLtCreate", "nvidia-cublas-cu12 12.9.3.13", "cublas"),
    "libcusparse.so.12": ("cusparseCreate", "nvidia-cusparse-cu12 12.5.10.65", "cusparse"),
    "libnvJitLink.so.12": ("nvJitLinkCreate", "nvidia-nvjitlink-cu12 12.9.86", "nvjitlink"),
}


def add_libraries(site, libraries, release):
    """Like NVIDIA's, each has a symbol version named after it. Its function returns `release`."""
    for name, (function, package, folder) in libraries.items():
        source = f"int {function}(void) {{ return {release}; }}"
        path = site / "nvidia" / folder / "lib" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(elf_library(source, f"-Wl,-soname,{name},--default-symver"))
        distribution, version = package.split()
        info = site / f"{distribution.replace('-', '_')}-{version}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
        listed = [path, info / "METADATA", info / "RECORD"]
        with (info / "RECORD").open("a") as record:
            record.writelines(f"{each.relative_to(site)},,\n" for each in listed)


class Demo:
    """A CUDA 13 wheel with PTX for 7.5, which calls cuBLAS and cuSPARSE."""

    def __init__(
        self,
        folder,
        call="cublasCreate_v2",
        signature=SIGNATURE,
        loader=LOADER,
        cudnn=False,
        library="libdemo.so",
    ):
        self.folder = folder
        add_libraries(folder / "build", CUDA_13 | CUDNN_13, 13)
        source = f"""int {call}(void), cusparseCreate(void);
            int releases(void) {{ return 100 * {call}() + cusparseCreate(); }}"""
        linked = [str(folder / "build/nvidia/cu13/lib" / name) for name in CUDA_13]
        linked += [str(folder / "build/nvidia/cudnn/lib/libcudnn.so.9")] * cudnn
        requires = REQUIRES + ["nvidia-cudnn-cu13==9.28.1.4"] * cudnn
        path = "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN/../nvidia/cu13/lib"
        path += ":$ORIGIN/../nvidia/cudnn/lib"
        code = elf_library(source, f"{path},-soname,{library}", "-x", "none", *linked)
        code += bytes(-len(code) % 8) + fatbins.fatbin(fatbins.ptx(75))
        loader = loader.replace("libdemo.so", library)
        files = {f"demo/{library}": code, "demo/__init__.py": loader.encode()}
        members = builders.wheel_members(files)
        members[METADATA] += "".join(f"Requires-Dist: {line}\n" for line in requires).encode()
        members[RECORD] = (
            "".join(
                ",".join(map(str, builders.record_row(name, data))) + "\n"
                for name, data in members.items()
                if name != RECORD
            ).encode()
            + f"{RECORD},,\n".encode()
        )
        self.wheel = builders.zipped(folder / "demo-1.0-py3-none-linux_x86_64.whl", members)
        (folder / "demo.toml").write_text(signature)

    def apply(self, *arguments):
        signatures = "--signatures", self.folder / "demo.toml"
        return builders.run("apply", *arguments, "--cc", "6.1", *signatures)

    def patched(self):
        done = self.apply(self.wheel, "-o", self.folder / "out")
        assert done.status == 0, done.out + done.err
        [wheel] = (self.folder / "out").glob("*.whl")
        return wheel


def releases(site):
    """Which release of cuBLAS and of cuSPARSE answer: 1312 is 13 and 12."""
    variables = {**os.environ, "LD_BIND_NOW": "1", "PYTHONPATH": str(site)}
    command = [sys.executable, "-B", "-c", "import demo"]
    return int(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)


def test_a_patched_wheel_asks_for_the_replacements_and_loads_them(tmp_path):
    demo = Demo(tmp_path)
    wheel = demo.patched()
    metadata = builders.members_of(wheel)[METADATA].decode()
    assert {line[15:] for line in metadata.splitlines() if line.startswith("Requires-Dist")} == {
        "numpy",
        'cuda-toolkit[cudart]==13.0.2; platform_system == "Linux"',
        "nvidia-cublas-cu12>=12.9.3.13,<13",
        "nvidia-cusparse-cu12>=12.5.10.65,<12.6",
        "nvidia-nvjitlink-cu12>=12.9.86,<13",
    }
    site = builders.install(wheel, tmp_path / "env")
    add_libraries(site, CUDA_12, 12)
    assert releases(site) == 1212

    # pip brought none of CUDA 13's libraries, so the stock files would not load.
    before = builders.snapshot(site)
    refused = builders.run("revert", "demo", "--python", tmp_path / "env")
    assert refused.status != 0 and builders.snapshot(site) == before
    assert "nvidia-cublas==13.1.0.3" in refused.out + refused.err
    assert "cuda-toolkit[cusparse]==13.0.2" in refused.out + refused.err

    assert builders.run("revert", wheel, "-o", tmp_path / "back").status == 0
    assert (tmp_path / "back" / demo.wheel.name).read_bytes() == demo.wheel.read_bytes()


def test_an_installation_imports_before_and_after_each_step(tmp_path):
    demo, environment = Demo(tmp_path), ("demo", "--python", tmp_path / "env")
    site = builders.install(demo.wheel, tmp_path / "env")
    add_libraries(site, CUDA_13, 13)
    stock = builders.snapshot(site)

    refused = demo.apply(*environment)
    assert refused.status != 0 and builders.snapshot(site) == stock
    assert "install" in refused.out and "nvidia-cublas-cu12>=12.9.3.13,<13" in refused.out

    add_libraries(site, CUDA_12, 12)
    stock = builders.snapshot(site)
    assert releases(site) == 1313
    assert demo.apply(*environment).status == 0
    # Both releases call cuSPARSE's file the same, and the library's own path leads to 13's.
    assert releases(site) == 1212
    assert builders.run("revert", *environment).status == 0
    assert releases(site) == 1313 and builders.snapshot(site) == stock


def test_one_cudnn_must_go_before_the_other_comes(tmp_path):
    demo = Demo(tmp_path, "cudnnCreate", SIGNATURE + OLDER_CUDNN, cudnn=True)
    report = demo.apply(demo.wheel, "-o", tmp_path / "out", "--json").json
    steps = [step["code"] for step in report["advice"][:3]]
    assert steps == ["install-patched", "remove-rivals", "install-requirements"]
    metadata = builders.members_of(next(tmp_path.glob("out/*.whl")))[METADATA].decode()
    assert "nvidia-cudnn-cu12==9.10.2.21" in metadata and "cudnn-cu13" not in metadata
    site = builders.install(demo.wheel, tmp_path / "env")
    environment = "demo", "--python", tmp_path / "env"
    add_libraries(site, CUDA_13 | CUDNN_13, 13)
    add_libraries(site, CUDA_12, 12)

    def advises_to_swap(done, wanted):
        said = " ".join((done.out + done.err).split())
        _, removal, rest = said.partition("nvidia-cudnn-cu13 nvidia-cudnn-cu12")
        return done.status != 0 and "uninstall" in said and removal and wanted in rest

    assert advises_to_swap(demo.apply(*environment), "nvidia-cudnn-cu12==9.10.2.21")
    add_libraries(site, CUDNN_12, 12)  # Over the other, whose removal would then delete its files.
    assert advises_to_swap(demo.apply(*environment), "nvidia-cudnn-cu12==9.10.2.21")
    shutil.rmtree(site / "nvidia_cudnn_cu13-9.28.1.4.dist-info")
    assert demo.apply(*environment).status == 0
    assert releases(site) == 1212

    assert advises_to_swap(builders.run("revert", *environment), "nvidia-cudnn-cu13==9.28.1.4")
    shutil.rmtree(site / "nvidia_cudnn_cu12-9.10.2.21.dist-info")
    add_libraries(site, CUDNN_13, 13)
    options = "--signatures", tmp_path / "demo.toml", "--cc", "6.1"
    checked = builders.run("doctor", *environment[1:], *options)
    assert advises_to_swap(checked, "nvidia-cudnn-cu12==9.10.2.21")
    assert builders.run("revert", *environment).status == 0
    assert releases(site) == 1313


@pytest.mark.parametrize(
    "cublas",
    [
        ("cublasCreate_v2", "nvidia-cublas-cu12 12.1.3.1", "cublas"),
        ("cublasDestroy_v2", "nvidia-cublas-cu12 12.9.3.13", "cublas"),
    ],
    ids=["too old", "without the function"],
)
def test_an_installed_replacement_must_serve(tmp_path, cublas):
    demo = Demo(tmp_path)
    site = builders.install(demo.wheel, tmp_path / "env")
    lt = ("cublasLtCreate", *cublas[1:])
    add_libraries(site, {**CUDA_12, "libcublas.so.12": cublas, "libcublasLt.so.12": lt}, 12)
    before = builders.snapshot(site)
    refused = demo.apply("demo", "--python", tmp_path / "env")
    assert refused.status != 0 and builders.snapshot(site) == before
    assert "libcublas.so.12" in refused.out and "cusparse-cu12" not in refused.out


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"call": "cublasSetEmulationSpecialValuesSupport"}, "cublasSetEmulationSpecial"),
        ({"signature": SIGNATURE.replace("lib*.so", "other.so")}, "links libcublas.so.13"),
        ({"signature": SIGNATURE.replace("library =", "handle =")}, "expected 1 and found 0"),
        ({"signature": SIGNATURE.partition("[[relink]]")[0]}, "CUDA 13 dropped Pascal"),
    ],
)
def test_what_is_not_shown_to_be_safe_is_refused(tmp_path, changes, cause):
    demo = Demo(tmp_path, **changes)
    refused = demo.apply(demo.wheel, "-o", tmp_path / "out")
    assert refused.status == 3 and cause in " ".join(refused.out.split())
    assert not list(tmp_path.glob("out/*"))


def relinked_in_place(folder, **options):
    demo, place = Demo(folder, **options), Place(folder / "env")
    place.put(demo.wheel)
    add_libraries(place.site, CUDA_13, 13)
    add_libraries(place.site, CUDA_12, 12)
    assert demo.apply("demo", "--python", place.folder).status == 0
    return place


@pytest.mark.parametrize("gone", ["cusparse", "cublas", "nvjitlink"])
def test_a_replacement_that_is_gone_fails_verify_and_cuda_13s_is_never_loaded(tmp_path, gone):
    place = relinked_in_place(tmp_path)
    verify = "verify", "--python", place.folder, "--signatures", tmp_path / "demo.toml"
    assert builders.run(*verify).status == 0
    shutil.rmtree(place.site / "nvidia" / gone)
    failed = builders.run(*verify)
    assert failed.status == 1 and f"nvidia-{gone}-cu12" in failed.out
    if gone != "nvjitlink":  # The real cuSPARSE links it, and the made-up one does not.
        with pytest.raises(subprocess.CalledProcessError):
            releases(place.site)


@pytest.mark.parametrize("needed", [False, True])
def test_after_revert_the_stock_package_finds_no_leftover_first(tmp_path, needed):
    place = relinked_in_place(tmp_path, loader=SEARCHING)
    if needed:
        place.put(made_up(tmp_path, "other", "1.0", ['nvidia-cusparse-cu12; extra == "gpu"']))
    done = builders.run("revert", "--python", place.folder)
    assert done.status == 0 and "nvidia-cusparse-cu12" in done.err
    assert releases(place.site) == (1312 if needed else 1313)
    assert "nvidia-cublas-cu12" in place.versions() and "nvidia-cublas-cu12" in done.err


@pytest.mark.parametrize(
    ("library", "function", "refusal"),
    [
        ("libcublas.so.13", "cublasCreate_v2", ""),
        ("libcublas.so.13", "cublasSetEmulationSpecialValuesSupport", "lacks or changed"),
        ("libcurand.so.10", "curandCreateGenerator", "which PyTorch does not load for it"),
    ],
)
def test_an_unknown_extension_of_pytorch_is_relinked_or_refused(
    tmp_path, library, function, refusal
):
    beneath = {
        library: (function, "nvidia-library 13.0", "cu13"),
        "libcudart.so.13": ("cudaMalloc", "nvidia-cuda-runtime 13.0", "cu13"),
        "libtorch_cuda.so": ("tensor", "torch 2.16.0", "cu13"),
    }
    add_libraries(tmp_path, beneath, 13)
    linked = [str(tmp_path / "nvidia/cu13/lib" / name) for name in beneath]
    source = f"int {function}(void); int release(void) {{ return {function}(); }}"
    code = elf_library(source, "-Wl,--no-as-needed", "-x", "none", *linked)
    code += bytes(-len(code) % 8) + fatbins.fatbin(fatbins.ptx(75))
    members = builders.wheel_members({"demo/_C.so": code})
    wheel = builders.zipped(tmp_path / "demo-1.0-py3-none-linux_x86_64.whl", members)

    done = builders.run("apply", wheel, "--cc", "6.1", "-o", tmp_path / "out")

    said = " ".join(done.out.split())
    assert (done.status, refusal in said) == (3 if refusal else 0, True)
    if not refusal:
        assert "beside a PyTorch that is patched" in said and "in the place of" not in said
        site = builders.install(next(tmp_path.glob("out/*.whl")), tmp_path / "env")
        add_libraries(site, CUDA_12, 12)
        # A relinked PyTorch has loaded these, and CUDA 13's cuBLAS is nowhere on the path.
        loaded = [*linked[1:], str(site / "nvidia/cublas/lib/libcublas.so.12")]
        program = "import ctypes, sys; print([*map(ctypes.CDLL, sys.argv[1:])][-1].release())"
        command = [sys.executable, "-c", program, *loaded, site / "demo/_C.so"]
        assert int(subprocess.check_output(command)) == 12
        verbose = builders.run("apply", wheel, "--cc", "6.1", "--dry-run", "--verbose")
        assert "Load libcublas.so.12 in the place of libcublas.so.13" in verbose.out
