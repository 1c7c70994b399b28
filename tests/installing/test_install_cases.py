"""Situations from bug reports in which `install` did harm or was no help.

They continue the numbers of tests/verdict/test_reported_cases.py.
"""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.helpers import builders, corpus, manual
from tests.helpers.index import Index, made_up, source_of
from tests.helpers.place import Place
from tests.helpers.triton import triton_wheel
from tests.verdict import world
from wheelpatch import api
from wheelpatch.installing.resolving import hash_of

# pip is slow to start, so its runs are left to CI.
BY_PIP = pytest.param("pip", marks=[pytest.mark.corpus, pytest.mark.ci])
BOTH = pytest.mark.parametrize("installer", [BY_PIP, "uv"])
EVERY_CARD = (50, 60, 75, 80, 120)
MINOR = sys.version_info.minor
SAMPLE = "wheelpatch-sample"
OLD, NEW = {"arch": 50, "cuda": "12.6"}, {"arch": 75, "cuda": "13.0"}


def versions(plan):
    return {name: each["version"] for name, each in plan["packages"].items()}


def installed(place, *words):
    done = place.install(*words, "--yes")
    assert done.status == 0, done.err
    return done


@pytest.fixture
def two_cudnns(index, catalogue, place, here):
    """CTranslate2 4.4 needs cuDNN 8, beside a PyTorch that needs 9."""
    for version, cudnn in (("4.4.0", 8), ("4.5.0", 9)):
        last = index.publish(
            world.framework(here, "ctranslate2", version, EVERY_CARD, cudnn, (), world.IN_WHEELS)
        )
        if cudnn == 8:
            place.put(last)
    index.publish(world.cudnn_wheel(here, "8.9.7.29"))
    needs = ["nvidia-cudnn-cu12==9.10.2.21"]
    torch = world.framework(here, "torch", "2.7.1", (75, 80), 9, needs, world.IN_WHEELS)
    place.put(index.publish(torch), index.publish(world.cudnn_wheel(here, "9.10.2.21")))
    catalogue(index, "ctranslate2", "torch")


def test_35_a_later_release_goes_before_a_second_cudnn(two_cudnns, place):
    installed(place, "--cc", "T4")
    wanted = {"ctranslate2": "4.5.0", "torch": "2.7.1", "nvidia-cudnn-cu12": "9.10.2.21"}
    assert wanted.items() <= place.versions().items()


def cudnn_of(place, framework):
    """The files of cuDNN that a process has once the framework's library is loaded."""
    program = (
        f"import ctypes, {framework}; ctypes.CDLL({framework}.__path__[0] + '/_core.so'); "
        "print(open('/proc/self/maps').read())"
    )
    maps = subprocess.check_output([place.python, "-c", program], text=True)
    return set(re.findall(r"site-packages/(\S*libcudnn\S*)", maps))


@BOTH
@pytest.mark.parametrize("also", [[], ["torch"]])
def test_35_where_that_is_ruled_out_cudnn_8_goes_beside_9(two_cudnns, place, also):
    before = place.versions()
    done = installed(place, "ctranslate2==4.4.0", *also, "--cc", "T4")
    assert "--target" not in done.out and not world.pip_check(place)
    assert before.items() < place.versions().items()
    own = "cudnn-for-ctranslate2/nvidia/cudnn/lib"
    assert cudnn_of(place, "ctranslate2") == {f"{own}/{n}" for n in world.cudnn_files("8.9.7.29")}
    assert cudnn_of(place, "torch") == {"nvidia/cudnn/lib/libcudnn.so.9"}
    assert builders.run("verify", "--cc", "T4", "--python", place.folder).status == 0
    assert place.plan("ctranslate2==4.4.0", "--cc", "T4")["status"] == "unchanged"
    assert place.plan("--cc", "T4")["status"] == "unchanged"

    installed(place, "ctranslate2>=4.5", "--cc", "T4")
    assert not list(place.site.glob("*cudnn?for*"))


def test_35_a_pytorch_that_comes_as_a_dependency_takes_the_others_cudnn(
    index, catalogue, place, here
):
    index.publish(world.framework(here, "ctranslate2", "4.5.0", EVERY_CARD, 9))
    index.publish(world.cudnn_wheel(here, "9.10.2.21"))
    index.add("nvidia-cudnn-cu13", "9.28")
    index.add("torch", "2.7.1", ["nvidia-cudnn-cu12==9.10.2.21"], **OLD)
    index.add("torch", "2.16.0", ["nvidia-cudnn-cu13"], **NEW)
    index.add("whisperx", "1.0", ["ctranslate2", "torch"])
    catalogue(index, "ctranslate2", "torch")
    plan = place.plan("whisperx", "--cc", "T4")
    assert (versions(plan)["torch"], plan["advice"]) == ("2.7.1", [])
    assert [name for name in versions(plan) if "cudnn" in name] == ["nvidia-cudnn-cu12"]


def test_a_package_outside_the_frameworks_gets_a_cudnn_that_has_the_card(index, place, here):
    needs = ['nvidia-cudnn-cu12>=9.8,<10; extra == "cuda"']
    index.publish(world.framework(here, "net", "1.0", EVERY_CARD, 9, needs, world.IN_WHEELS))
    for version in ("9.10.2.21", "9.29.0.40"):
        index.publish(world.cudnn_wheel(here, version))
    installed(place, "net[cuda]", "--cc", "6.1")
    assert builders.run("verify", "--cc", "6.1", "--python", place.folder).status == 0


def test_48_repair_puts_back_a_gpu_build_that_the_cpu_build_overwrote(index, catalogue, place):
    def files(kernels):
        return {"onnxruntime/__init__.py": b"", "onnxruntime/capi/state.so": kernels}

    gpu = files(builders.library(world.cubins(60, 80)))
    place.put(index.add("onnxruntime-gpu", "1.20.0", files=gpu, tag="py3-none-linux_x86_64"))
    place.put(index.add("onnxruntime", "1.20.0", files=files(builders.library())))
    catalogue(index, "onnxruntime-gpu")
    installed(place, "--cc", "6.1")
    assert place.versions() == {"onnxruntime-gpu": "1.20.0"}
    assert {name: (place.site / name).read_bytes() for name in gpu} == gpu


def test_48_repair_gets_a_library_that_serves_or_says_that_it_could_not(index, place, here):
    def nvrtc(version):
        names = ("libnvrtc.so.12", f"libnvrtc-builtins.so.{version[:4]}")
        files = {f"nvidia/cuda_nvrtc/lib/{name}": world.library(name) for name in names}
        return made_up(here, "nvidia-cuda-nvrtc-cu12", version, files=files)

    path = "$ORIGIN/../nvidia/cuda_nvrtc/lib"
    core = world.library("_core.so", ("libnvrtc.so.12",), path, world.cubins(90, 120))
    needs = ["nvidia-cuda-nvrtc-cu12>=12.1"]
    net = made_up(
        here, "net", "1.0", needs, files={"net/_core.so": core}, tag="py3-none-linux_x86_64"
    )
    place.put(net, nvrtc("12.6.85"))
    assert place.install("--cc", "12.0", "--yes").status != 0
    index.publish(nvrtc("12.9.86"))
    installed(place, "--cc", "12.0")
    assert place.versions()["nvidia-cuda-nvrtc-cu12"] == "12.9.86"


def test_a_package_that_cannot_serve_is_no_success_where_it_is_installed(index, place):
    place.put(index.add("kernels", "1.0", **NEW))
    assert place.install("kernels", "--cc", "3.0", "--yes").status == 3
    assert place.install("--cc", "3.0", "--yes").status == 1


@BOTH
def test_49_another_index_of_pytorchs_in_the_file(index, place, here):
    for label, kind in (("cu128", {"arch": 75, "cuda": "12.8"}), ("cu126", OLD)):
        index.add("torch", f"2.8.0+{label}", at=f"whl/{label}", **kind)
        index.add("torchaudio", f"2.8.0+{label}", ["torch==2.8.0"], at=f"whl/{label}", **kind)
    lines = [f"--extra-index-url {index.root}/whl/cu128", "torch>=2.8.0,<2.9.0", "torchaudio"]
    (here / "r.txt").write_text("\n".join(lines))
    installed(place, "-r", "r.txt", "--cc", "6.1")
    assert place.versions() == {"torch": "2.8.0+cu126", "torchaudio": "2.8.0+cu126"}


@BOTH
def test_51_nothing_is_compiled_for_another_platform(index, place, here):
    wheel = made_up(here, "llama_cpp", "1.0", tag="py3-none-linux_x86_64")
    index.publish(source_of(wheel, files={"kernels.cu": ""}))
    done = place.install("llama-cpp", "--cc", "6.1", "--platform", "windows", "--dry-run")
    assert done.status == 2 and "it would be compiled, and for the CPU unless" in done.err
    assert "compiled for the CPU" in place.plan("llama-cpp", "--cc", "6.1")["warnings"][0]


@pytest.mark.parametrize(
    ("installer", "python"),
    [("pip", None), ("uv", None), pytest.param("pip", "3.7", marks=pytest.mark.corpus)],
)
def test_52_a_source_is_built_with_the_real_release_of_what_is_installed(
    index, place, here, python
):
    if python:
        prefix = corpus.conda("python-3.7", "python=3.7", "pip")
        subprocess.run([prefix / "bin/python", "-m", "venv", "--clear", place.folder], check=True)
        [place.site] = place.folder.glob("lib/python*/site-packages")
    place.put(index.add("buildtool", "1.0"))
    index.publish(source_of(made_up(here, "gast", "0.2.2"), needs=["buildtool"]))
    index.add("app", "1.0", ["gast==0.2.2", "buildtool"], arch=35)
    installed(place, "app", "--cc", "3.0")
    assert (place.versions()["gast"], place.patched_for("app")) == ("0.2.2", ["3.0"])


@BOTH
@pytest.mark.parametrize("metadata", [True, False])
def test_53_a_plan_downloads_nothing_unannounced_or_twice(remote, place, installer, metadata):
    remote.hashes, remote.metadata = False, metadata
    wheel = remote.add("torch", "2.14.1+cu126", at="whl/cu126", **OLD)
    plan = place.plan("torch", "--cc", "6.1")
    assert remote.downloads() == [wheel.name] * (not metadata)
    assert (wheel.name in " ".join(plan["reasons"])) == (not metadata)
    if installer == "pip":
        assert plan["download_bytes"] == wheel.stat().st_size


def test_54_the_default_is_never_wheelpatchs_own_environment(index, here):
    index.add("app", "1.0")
    done = builders.run("install", "app", "--cc", "6.1", "--yes")
    assert (done.status, f"{sys.prefix} is wheelpatch's own" in done.err) == (2, True)
    place = Place(here / ".venv")
    assert builders.run("install", "app", "--cc", "6.1", "--yes").status == 0
    assert place.versions() == {"app": "1.0"}


def test_56_the_nearest_release_is_offered_and_taken_on_request(index, catalogue, place, here):
    for minor, kernels in {1: (80,), 7: (80, 120), 8: (80, 120), 16: (80, 120)}.items():
        index.publish(world.framework(here, "torch", f"2.{minor}.1", kernels, None, ["triton"]))
        index.add("torchvision", f"0.{minor + 15}.1", [f"torch==2.{minor}.1"])
    index.add("triton", "2.1.0")
    index.add("app", "1.0", ["torch!=2.7.1"])
    catalogue(index, "torch", "torchvision")
    pins = ["torch==2.1.1", "torchvision==0.16.1", "triton==2.1.0", "--cc", "12.0", "--yes"]
    for others, nearest in (([], "2.7.1"), (["app"], "2.8.1")):
        done = place.install(*others, *pins, "--json")
        step = done.json["error"]["advice"][0]
        assert done.status == 3 and f"PyTorch {nearest} is the nearest" in step["text"]
    assert builders.run(*shlex.split(step["command"])[1:], "--yes").status == 0
    assert {"torch": "2.8.1", "torchvision": "0.23.1"}.items() <= place.versions().items()


def test_56_the_manuals_recipe_takes_the_nearest_release(index, catalogue, place, here):
    for version, kernels in {"2.1.2": (80,), "2.8.0": (80, 120), "2.16.0": (80, 120)}.items():
        index.publish(world.framework(here, "torch", version, kernels))
    catalogue(index, "torch")
    blocks = manual.blocks(manual.ROOT / "docs" / "getting-started.md")
    [recipe] = (block.text for block in blocks if "--unpin" in block.text)
    plan = place.install(*shlex.split(recipe)[2:], "--json").json
    assert [(each["name"], each["version"]) for each in plan["packages"]] == [("torch", "2.8.0")]


def test_56_no_python_is_offered_that_the_other_requirements_rule_out(index, catalogue, place):
    for tag in ("cp38-cp38", "cp39-cp39"):
        index.add("onnxruntime-gpu", "1.2.0", arch=35, tag=f"{tag}-manylinux1_x86_64")
    for tag in ("cp38-cp38", f"cp3{MINOR}-cp3{MINOR}"):
        index.add("app", "1.0", tag=f"{tag}-manylinux1_x86_64")
    catalogue(index, "onnxruntime-gpu")
    done = place.install("onnxruntime-gpu", "app", "--cc", "3.0", "--dry-run")
    assert (done.status, "uv venv --python 3.8 " in done.out) == (3, True), done.out + done.err


@BOTH
def test_57_lines_that_pip_takes(remote, place, here, monkeypatch):
    bare = remote.add("bare", "1.0", arch=35, at="nowhere")
    remote.add("dep", "1.0")
    remote.add("dep", "2.0rc1")
    remote.add("held", "1.0", at="other")
    remote.add("held", "2.0", at="other")
    for name in ("editable", "tracked", "project"):
        source_of(made_up(here, name, "1.0", ["dep", "held"], arch=35))
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@localhost", *words]
        subprocess.run(git, cwd="tracked-1.0", check=True, capture_output=True)
    lines = [f"{remote.root}/files/{bare.name}", f"git+{(here / 'tracked-1.0').as_uri()}", "."]
    lines += ["-e ../editable-1.0", "--pre", "--only-binary dep", "--no-binary absent"]
    (here / "r.txt").write_text("\n".join(lines))
    (here / "c.txt").write_text("held<2")
    monkeypatch.chdir("project-1.0")
    more = ["-c", "../c.txt", "--extra-index-url", f"{remote.root}/other"]
    installed(place, "-r", "../r.txt", *more, "--cc", "3.0")
    direct = ("bare", "editable", "tracked", "project")
    assert place.versions() == dict.fromkeys((*direct, "held"), "1.0") | {"dep": "2.0rc1"}
    origins = [(place.site / f"{n}-1.0.dist-info/direct_url.json").read_text() for n in direct]
    assert json.loads(origins[1])["dir_info"]["editable"] and "vcs_info" in origins[2]
    assert [place.patched_for(name) for name in ("bare", "tracked", "project")] == [["3.0"]] * 3


def test_58_an_index_that_cannot_be_read_is_the_cause(index, catalogue, place):
    index.add("torch", "2.7.1", tag="py3-none-win_amd64")
    index.add("torchsde", "1.0", ["torch"])
    catalogue(index, "torch")
    done = place.install("torch", "torchsde", "--cc", "6.1", "--platform", "windows", "--dry-run")
    assert (done.status, "could not be read" in done.err) == (3, True), done.err


@pytest.mark.parametrize("name", ["ctranslate2", "kernels"])
def test_59_a_wheel_that_is_patched_is_known_as_such(index, place, here, name):
    [target] = api.apply(made_up(here, name, "1.0", arch=35), "3.0").targets
    shown = []
    api.install(
        str(target.output), "3.0", python=place.folder, confirm=lambda r: not shown.append(r)
    )
    [plan] = shown
    assert plan.packages[0].route == "patched"
    assert "as its publisher built it" not in " ".join(plan.reasons)
    assert place.patched_for(name) == ["3.0"]


@BOTH
def test_cudnn_survives_the_removal_of_the_one_that_overwrote_it(index, catalogue, place):
    def cudnn(name, version, text):
        files = {"nvidia/cudnn/lib/libcudnn.so.9": text, "nvidia/__init__.py": b""}
        return index.add(name, version, files=files)

    index.add("torch", "2.7.1", ["nvidia-cudnn-cu12==9.10.2.21", "nvidia-cublas-cu12"], **OLD)
    place.put(index.add("nvidia-cublas-cu12", "12.6", files={"nvidia/__init__.py": b""}))
    place.put(cudnn("nvidia-cudnn-cu12", "9.10.2.21", b"12"))
    place.put(cudnn("nvidia-cudnn-cu13", "9.28", b"13"))
    place.put(index.add("torch", "2.16.0", ["nvidia-cudnn-cu13"], **NEW))
    catalogue(index, "torch")
    installed(place, "torch<2.8", "--cc", "6.1")
    assert (place.site / "nvidia/cudnn/lib/libcudnn.so.9").read_bytes() == b"12"
    assert "nvidia-cudnn-cu13" not in place.versions()


def test_a_file_that_another_distribution_has_too_outlives_an_upgrade(index, place):
    shared = {"space/__init__.py": b"# Both have it."}
    place.put(index.add("one", "1.0", files=shared), index.add("two", "1.0", files=shared))
    index.add("one", "2.0")
    installed(place, "one>=2", "--cc", "6.1")
    assert (place.site / "space/__init__.py").read_bytes() == shared["space/__init__.py"]


@BOTH
def test_the_copy_that_python_imports_is_patched_where_it_is(index, place, here, monkeypatch):
    site = builders.install(builders.SAMPLE, here / "elsewhere")
    monkeypatch.setenv("PYTHONPATH", str(site))
    installed(place, "--cc", "3.0")
    assert (place.patched_for(SAMPLE), list(place.site.iterdir())) == (["3.0"], [])
    assert list(site.glob("*/wheelpatch.json"))
    index.add(SAMPLE, "2.0")
    done = place.install(f"{SAMPLE}>=2", "--cc", "3.0", "--yes")
    assert (done.status, "would hide the new one" in done.err) == (1, True), done.err
    assert (place.patched_for(SAMPLE), list(place.site.iterdir())) == (["3.0"], [])


def test_triton_is_patched_along_with_pytorch(index, catalogue, place, here):
    index.publish(triton_wheel(here, python=f"3{MINOR}"))
    index.add("torch", "2.7.1", ["triton"], **OLD)
    installed(place, "torch", "--cc", "6.1")
    assert place.patched_for("triton") == ["6.1"]


@BOTH
def test_a_framework_is_chosen_and_patched_within_the_users_hashes(index, catalogue, place, here):
    wheels = [index.add("onnxruntime-gpu", "1.2.0", ["numpy"], arch=35), index.add("numpy", "1.26")]
    place.put(index.add("numpy", "1.20"))
    catalogue(index, "onnxruntime-gpu")
    lines = [f"{'=='.join(w.name.split('-')[:2])} --hash=sha256:{hash_of(w)}" for w in wheels]
    (here / "r.txt").write_text("\n".join([lines[0][:-8] + "0" * 8, lines[1]]))
    assert place.install("-r", "r.txt", "--cc", "3.0", "--yes").status in (1, 2)
    assert place.versions() == {"numpy": "1.20"}
    (here / "r.txt").write_text("\n".join(["--require-hashes", *lines]))
    installed(place, "-r", "r.txt", "--cc", "3.0")
    assert place.patched_for("onnxruntime-gpu") == ["3.0"]


def test_pips_constraints_hold_where_uv_has_no_settings(here, place, monkeypatch):
    for name in ("1.0", "2.0"):
        made_up(here / "links", "app", name)
    with Index(here / "index") as index:
        index.use(monkeypatch)
        monkeypatch.delenv("PIP_INDEX_URL")
        (here / "c.txt").write_text("app<2")
        monkeypatch.setenv("PIP_CONSTRAINT", "c.txt")
        assert versions(place.plan("app", "--no-index", "-f", "links", "--cc", "6.1")) == {
            "app": "1.0"
        }


def test_an_installed_package_keeps_its_origin(index, place):
    place.put(builders.SAMPLE)
    [origin] = place.site.glob("*/direct_url.json")
    before = origin.read_bytes()
    installed(place, "--cc", "3.0")
    assert (place.patched_for(SAMPLE), origin.read_bytes()) == (["3.0"], before)


def test_a_wheel_of_the_users_in_the_folder_is_not_overwritten(index, place, here):
    index.add("dep", "1.0")
    mine = made_up(here / "out", "dep", "1.0", files={"dep/mine": b""})
    before = mine.read_bytes()
    done = place.install("dep", "--cc", "6.1", "-o", "out", "--yes")
    assert (done.status, mine.read_bytes()) == (2, before)


def test_progress_names_the_package_and_counts_its_bytes(here, place, monkeypatch):
    steps = []
    with Index(here / "index") as index:
        wheel = index.use(monkeypatch).add("app", "1.0", files={"app/data": b"x"})
        api.install("app", "6.1", python=place.folder, progress=lambda *step: steps.append(step))
    assert ("Downloading app 1.0", 0, wheel.stat().st_size) in steps
    assert any(stage == "Installing app" for stage, *_ in steps)
