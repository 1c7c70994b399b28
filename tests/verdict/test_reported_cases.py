"""Situations from bug reports in which the commands disagreed, or the advice did harm.

They continue the numbers of tests/end_to_end/test_cases.py. For 34 on real wheels, see
tests/kernels/test_disarming.py.
"""

import json
import re

import pytest
from packaging.version import Version

from tests.formats.cubins import MIX, cubin
from tests.helpers import builders, corpus
from tests.helpers.index import made_up
from tests.helpers.place import Place
from tests.machine import machines
from tests.simcard.fatbins import CUBIN, entry, fatbin
from tests.verdict import world
from tests.verdict.builds import BUILT_IN, Build, module
from wheelpatch import api
from wheelpatch.catalogue.families import family_of, find_release
from wheelpatch.cuda.supplies import cudnn_step
from wheelpatch.cuda.toolkit import Toolkit
from wheelpatch.facts.surroundings import Machine
from wheelpatch.verdict.judge import judge, options
from wheelpatch.verdict.judgement import Route
from wheelpatch.verdict.other_releases import best

EVERY_CARD = (50, 60, 75, 80, 120)
real, ci = pytest.mark.corpus, pytest.mark.ci


@pytest.fixture
def place(here, machine):
    return Place(here / "env")


def ask(command, place, card, *words):
    done = builders.run(command, "--python", place.folder, "--cc", card, "--json", *words)
    return done.status, done.json


def catalogued(name, version, sm, platform="linux", **known):
    return judge(find_release(name, Version(version), platform).facts, [sm], BUILT_IN, **known)


def compiler_wheel(folder, version, release, name="triton"):
    ptxas = b"Cuda compilation tools, release %b, V0" % release.encode()
    profiler = builders.library(module("50 60 80 100 120"))  # The real wheels hold CUPTI.
    files = {f"{name}/bin/ptxas": ptxas, f"{name}/lib/libcupti.so": profiler}
    return made_up(folder, name, version, files=files)


@pytest.mark.parametrize(
    ("name", "version", "sm", "safe"),
    [("onnxruntime-gpu", "1.23.2", 61, 75), ("ctranslate2", "4.5.0", 70, 61)],
)
def test_34_a_build_with_silently_wrong_ops_is_patchable(name, version, sm, safe):
    judgement = catalogued(name, version, sm)
    assert judgement.route is Route.PATCHED and judgement.having("unsafe-ops-trapped")
    assert catalogued(name, version, safe).route is Route.PUBLISHED


def test_34_install_patches_it_and_says_so(index, place, here):
    (here / "demo.toml").write_text(
        'format = 1\nname = "Demo"\ndistributions = ["demo"]\n[[unsafe]]\nname = "mixing ops"\n'
        f'reason = "They skip work."\ncards = "<7.0"\nkernels = ["{MIX}"]\nproof = "Made up."\n'
    )
    kernels = builders.library(fatbin(entry(CUBIN, 52, cubin(52))))
    index.add("demo", "1.0", files={"demo/lib.so": kernels})
    done = place.install("demo", "--cc", "5.2", "--signatures", here / "demo.toml", "--yes")
    assert done.status == 0 and "makes mixing ops fail with an error" in done.out + done.err
    assert place.patched_for("demo") == ["5.2"]


def test_34_an_earlier_patch_that_left_such_ops_has_a_known_fault(here):
    kernels = builders.library(fatbin(entry(CUBIN, 52, cubin(52))))
    stock = builders.wheel(here, {"lib.so": kernels}, "onnxruntime_gpu", "1.23.2")
    site = builders.install(api.apply(stock, "5.0").targets[0].output, here / "env")
    assert api.verify(python=here / "env").intact
    [manifest], [record] = site.glob("*/wheelpatch.json"), site.glob("*/RECORD")
    document = json.loads(manifest.read_text())
    document["free_of"].remove("unsafe-ops")
    manifest.write_text(json.dumps(document))
    record.write_text(re.sub(r"(wheelpatch\.json),.*", r"\1,,", record.read_text()))
    assert api.verify(python=here / "env").targets[0].faults == ("unsafe-ops",)


def beside_cudnn_9(index, place, here, bound):
    """CTranslate2 4.4 needs cuDNN 8, another package holds cuDNN 9, and a third has a `bound`."""
    place.put(
        world.framework(here, "ctranslate2", "4.4.0", EVERY_CARD, 8),
        world.framework(here, "net", "1.0", EVERY_CARD, 9, ["nvidia-cudnn-cu12==9.10.2.21"]),
        made_up(here, "faster-whisper", "1.0.3", [f"ctranslate2{bound}"]),
        index.wheels["9.10.2.21"],
    )
    status, report = ask("doctor", place, "T4")
    assert status == 1
    return report["advice"]


def test_35_a_later_release_goes_before_a_second_cudnn(index, place, here):
    steps = [step for step in beside_cudnn_9(index, place, here, "<5") if step["command"]]
    assert re.match(r"wheelpatch install 'ctranslate2==4\.5\.\*'", steps[0]["command"])
    assert not any("nvidia-cudnn" in step["command"] for step in steps)


def test_35_where_that_is_ruled_out_cudnn_8_goes_beside_9(index, place, here, monkeypatch):
    world.follow(beside_cudnn_9(index, place, here, "<4.5"), monkeypatch)
    assert ask("doctor", place, "T4")[0] == 0
    assert place.versions()["nvidia-cudnn-cu12"] == "9.10.2.21" and not world.pip_check(place)


def test_35_a_framework_keeps_the_cudnn_that_it_loads_without_requiring(
    index, place, here, monkeypatch
):
    place.put(
        world.framework(here, "net", "1.0", EVERY_CARD, 8),
        world.framework(here, "onnxruntime-gpu", "1.20.0", EVERY_CARD, 9, runpath=world.IN_WHEELS),
        index.wheels["9.10.2.21"],
    )
    world.follow(ask("doctor", place, "T4")[1]["advice"], monkeypatch)
    assert ask("doctor", place, "T4")[0] == 0


@pytest.mark.parametrize("there", [None, "8.9.7.29", "9.10.2.21"])
def test_35_two_packages_get_no_steps_that_undo_each_other(index, place, here, monkeypatch, there):
    for name, cudnn in (("early", 8), ("late", 9)):
        place.put(world.framework(here, name, "1.0", EVERY_CARD, cudnn, runpath=world.IN_WHEELS))
    if there:
        place.put(index.wheels[there])
    world.follow(ask("doctor", place, "T4")[1]["advice"], monkeypatch)
    assert ask("doctor", place, "T4")[0] == 0


def test_35_no_release_is_advised_that_another_package_rules_out(place, here):
    place.put(
        world.framework(here, "torch", "2.16.0", (80, 120)),
        made_up(here, "serving", "1.0", ["torch==2.16.0"]),
    )
    steps = ask("inspect", place, "3.7")[1]["advice"]
    assert "serving requires torch==2.16.0" in steps[0]["text"]
    assert not any("install" in step["command"] for step in steps)


def test_36_a_package_that_only_some_uses_need_does_not_decide(place, here):
    place.put(
        world.framework(here, "torch", "2.7.1", EVERY_CARD, requires=["triton==3.3.1"]),
        compiler_wheel(here, "3.3.1", "12.4"),
    )
    for command, *words in (["doctor"], ["inspect"], ["apply", "--dry-run"]):
        status, report = ask(command, place, "6.1", *words)
        assert (status, report["verdict"]) == (0, "supported")
    assert ask("inspect", place, "6.1", "triton")[1]["verdict"] == "unfixable"
    place.put(made_up(here, "unsloth", "1.0", ["triton"]))
    status, report = ask("doctor", place, "6.1")
    assert (status, report["verdict"]) == (1, "unfixable")


@real
@pytest.mark.parametrize(
    ("name", "cards"),
    [
        ("torch-2.5", "5.0,10.0,12.0"),
        ("torch-2.16", "5.2,6.1,7.0"),
        ("ort-1.23-win", "5.0,6.1,7.0,8.0"),
        ("ort-1.23", "5.2,6.1"),
        ("tf-2.20", "5.2,12.0"),
        pytest.param("ct2-4.5", "5.2,7.0", marks=ci),
    ],
)
def test_37_the_catalogue_foretells_what_reading_the_wheel_shows(name, cards):
    [target] = api.inspect(corpus.wheel(name), cards).targets
    platform = "windows" if name.endswith("win") else "linux"
    for card in target.cards:
        sm = int(card.card.replace(".", ""))
        assert catalogued(target.name, target.version, sm, platform).verdict is card.verdict, sm


def test_37_a_foretold_limit_gives_way_to_the_kernels(here):
    limit = (
        '[[limit]]\nways = "lowered"\nverdict = "partial"\nreason = "Ops fail."\nsource = "none"'
    )
    library = builders.members_of(made_up(here, "sample", "1.0", arch=60))["sample/libkernels.so"]
    build = Build(here, {"lib.so": library}, signature=limit)
    assert build.verdicts(52, 61) == ["partial", "supported"]
    known = {"signatures": here / "demo.toml"}
    assert api.inspect(build.wheel, "5.2", **known).verdict is api.Verdict.PATCHABLE
    assert api.apply(build.wheel, "5.2", dry_run=True, **known).verdict is api.Verdict.PATCHABLE


def test_38_the_worst_finding_hides_no_other_nor_a_tip():
    torch = catalogued("torch", "2.1.2", 120)
    assert torch.verdict is api.Verdict.UNFIXABLE and "first launch fails" in torch.reasons[0]
    assert torch.having("libraries-too-old")
    ctranslate2 = catalogued("ctranslate2", "3.24.0", 120)
    assert ctranslate2.verdict is api.Verdict.UNRELIABLE
    assert any("CUBLAS_STATUS_NOT_SUPPORTED" in reason for reason in ctranslate2.reasons)


def test_39_an_assembler_that_does_not_know_the_card(place, here, monkeypatch):
    assert api.inspect(compiler_wheel(here, "3.6.0", "12.9"), "10.3").verdict == "supported"
    place.put(compiler_wheel(here, "3.5.0", "12.8"))
    assert ask("doctor", place, "10.0")[0] == 0
    status, report = ask("doctor", place, "10.3")
    assert (status, report["verdict"]) == (1, "unfixable")
    assert any("TRITON_PTXAS_PATH" in step["text"] for step in report["advice"])
    (here / "ptxas").write_bytes(b"Cuda compilation tools, release 13.0, V13.0.88")
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(here / "ptxas"))
    assert ask("doctor", place, "10.3")[0] == 0


@real
def test_39_triton_3_5_on_a_gb10():
    report = api.inspect(corpus.wheel("triton-3.5-arm"), "12.1")
    assert (report.verdict, report.findings[0].code) == ("unfixable", "compiler-lacks-card")


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside a GPU package"])
def test_40_a_cpu_build_is_the_problem(place, here, beside):
    place.put(made_up(here, "torch", "2.2.2", files={"torch/lib/torch_cpu.dll": b"MZ"}))
    if beside:
        place.put(world.framework(here, "net", "1.0", EVERY_CARD))
    status, report = ask("doctor", place, "RTX 4080")
    assert (status, report["verdict"]) == (1, "unfixable")
    assert any(step["command"].startswith("wheelpatch install torch") for step in report["advice"])
    for command, *words in (["inspect"], ["apply", "--dry-run"]):
        said = json.dumps(ask(command, place, "RTX 4080", *words)[1])
        assert "CPU-only build" in said and "wheelpatch install torch" in said


def test_40_a_package_that_is_meant_for_the_cpu_is_no_problem_beside_a_gpu_framework(place, here):
    place.put(made_up(here, "onnxruntime", "1.20.0", files={"onnxruntime/lib.so": b"x"}))
    assert ask("doctor", place, "8.6")[0] == 1
    place.put(world.framework(here, "net", "1.0", EVERY_CARD))
    status, report = ask("doctor", place, "8.6")
    assert status == 0 and not any("onnxruntime" in step["command"] for step in report["advice"])


@pytest.mark.parametrize(
    ("files", "cause"), [({}, "pure Python"), ({"unsloth/fast.so": b"x"}, "are for the CPU")]
)
def test_41_no_cuda_build_is_advised_where_none_is_known(here, files, cause):
    with pytest.raises(api.InputError, match=cause) as raised:
        api.inspect(made_up(here, "unsloth", "2025.3.9", files=files), "6.1")
    assert "CPU-only" not in str(raised.value) and "Get the" not in str(raised.value)


@pytest.mark.parametrize("by", [None, "xgboost-cpu"])
def test_41_a_library_that_a_cpu_build_has_overwritten(place, here, by):
    place.put(world.framework(here, "xgboost", "3.0.0", EVERY_CARD))
    files = {f"xgboost/{name}": world.library("cpu.so") for name in ("_core.so", "libcudart.so.12")}
    if by:
        place.put(made_up(here, by, "3.0.0", files=files))
    else:
        (place.site / "xgboost/_core.so").unlink()
        (place.site / "xgboost/_core.so").write_bytes(files["xgboost/_core.so"] + b"\0")
    status, report = ask("doctor", place, "8.6")
    [finding] = (
        f for each in report["frameworks"] for f in each["findings"] if f["verdict"] != "supported"
    )
    assert (status, finding["code"]) == (1, "overwritten")


def test_42_a_step_names_only_what_the_platform_has():
    linux, windows = (Toolkit((11, 4), (8,), windows=each) for each in (False, True))
    assert cudnn_step(linux, [35], "pip").requirements == ("nvidia-cudnn-cu11==8.7.0.84",)
    step = cudnn_step(windows, [35], "pip")
    assert not step.requirements and step.conda == ("cudnn=8.4",)
    steps = catalogued("onnxruntime-gpu", "1.12.1", 35, "windows").advice
    assert steps and not any(step.requirements for step in steps)


@pytest.mark.parametrize("laptop", [Machine(driver=425), Machine(laptop=True)])
def test_43_no_build_is_offered_that_a_kepler_laptops_last_driver_cannot_run(laptop):
    judgement = catalogued("onnxruntime-gpu", "1.12.1", 35, "windows", machine=laptop)
    assert judgement.route is Route.NONE and judgement.having("no-driver-for-build")
    assert "450" not in " ".join(step.text for step in judgement.advice)
    chosen = best(options(family_of("tensorflow"), "windows", [35], BUILT_IN, laptop))
    assert chosen.judgement.facts.toolkit.cuda <= (10, 1)
    assert best(options(family_of("torch"), "windows", [37], BUILT_IN, laptop)) is None
    on_linux = catalogued("tensorflow", "2.14.1", 35, machine=laptop)
    assert on_linux.route is Route.PUBLISHED


@pytest.mark.parametrize("pinned", [False, True], ids=["before the pin", "after the pin"])
def test_44_the_step_changes_which_copy_loads(index, place, here, machine, monkeypatch, pinned):
    place.put(world.framework(here, "net", "1.0", EVERY_CARD, 9, runpath=world.IN_WHEELS))
    for name, data in world.cudnn_files("9.29.0.40").items():
        (machine / name).write_bytes(data)
    if pinned:
        place.put(index.wheels["9.10.2.21"])
    status, report = ask("doctor", place, "6.1")
    assert status == 1 and any(step["requirements"] for step in report["advice"]) != pinned
    world.follow(report["advice"], monkeypatch)
    assert ask("doctor", place, "6.1")[0] == 0


@pytest.mark.parametrize(
    ("name", "status"),
    [("cuda_widgets", "planned"), ("curandom", "planned"), ("nvidia_nvimgcodec_cu12", "refused")],
)
def test_45_one_rule_says_whose_a_package_is(here, name, status):
    wheel = made_up(here, name, "1.0", arch=60)

    def status_beside(*others):
        done = builders.run("apply", wheel, *others, "--cc", "5.2", "--dry-run", "--json")
        return done.json["targets"][0]["status"]

    assert status_beside() == status
    assert status_beside(builders.SAMPLE) == status.replace("refused", "skipped")


def test_46_pytorchs_own_builds_are_judged_like_any_other():
    found = options(family_of("torch"), "linux", [70], BUILT_IN)
    [build] = (each for each in found if (each.minor, each.label) == ((2, 7), "cu128"))
    assert build.route is Route.LIFTED and "relabelled" not in build.judgement.ways


@pytest.mark.parametrize(
    ("device", "status"), [("0x1b80", 1), ("0x1db1", 1), ("0x1380", 1), ("0x1e04", 0)]
)
def test_47_the_open_kernel_modules_do_not_serve_an_older_card(place, machine, device, status):
    cards = [] if status else [("GeForce RTX 2080 Ti", 75)]
    machines.libcuda(machine, "580.65.06", cards, init=f"return {100 * status};", api=13000)
    (machine / "version").write_text(
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n"
    )
    (machine / "pci/0000:01:00.0").mkdir(parents=True)
    for name, text in {"vendor": "0x10de", "class": "0x030000", "device": device}.items():
        (machine / "pci/0000:01:00.0" / name).write_text(f"{text}\n")
    done = builders.run("doctor", "--python", place.folder)
    assert done.status == status == ("open kernel modules" in done.out)
    assert ("with its proprietary kernel modules, of branch 580" in done.out) == status


def test_47_advice_on_drivers_says_proprietary():
    [step] = catalogued("torch", "2.7.1", 61, machine=Machine(driver=470)).advice
    assert "proprietary driver, of branch 525 to 580" in step.text
