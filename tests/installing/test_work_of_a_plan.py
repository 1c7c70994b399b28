"""What a plan asks of the installer and of the index. Its time is measured in the benchmark."""

import pytest

from tests.helpers.index import made_up, source_of
from wheelpatch.installing.resolving import Installer


@pytest.fixture
def questions(monkeypatch):
    asked, resolve = [], Installer.resolve
    monkeypatch.setattr(Installer, "resolve", lambda *told: asked.append(told[1]) or resolve(*told))
    return asked


def versions(plan):
    return {name: each["version"] for name, each in plan["packages"].items()}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_package_that_pins_its_framework_is_resolved_once(index, catalogue, place, questions):
    for minor in (5, 6, 7):
        index.add("torch", f"2.{minor}.0", arch=50, cuda="12.6")
        index.add("torchaudio", f"2.{minor}.0", [f"torch==2.{minor}.0"], arch=50, cuda="12.6")
    index.add("torch", "2.5.1", arch=50, cuda="12.6")
    index.add("vllm", "1.0", ["torch==2.5.0", "torchaudio==2.5.0"], arch=70, cuda="12.6")
    catalogue(index, "torch", "torchaudio", "vllm")
    plan = place.plan("vllm", "--cc", "8.6")
    assert versions(plan) == {"vllm": "1.0", "torch": "2.5.0", "torchaudio": "2.5.0"}
    assert len(questions) == 1


def test_a_bound_that_only_uv_knows_costs_one_resolution(index, catalogue, place, questions):
    for minor in (4, 5, 6, 7):
        index.add("torch", f"2.{minor}.0", arch=50, cuda="12.6")
    index.add("torch", "2.16.0", arch=75, cuda="13.0")
    index.add("app", "1.0", ["torch==2.7.0"])
    index.add("app", "2.0", ["torch>=2.10"])
    catalogue(index, "torch")
    assert versions(place.plan("app", "--cc", "6.1")) == {"app": "1.0", "torch": "2.7.0"}
    assert len(questions) == 3


def test_a_release_that_cannot_serve_is_not_resolved(index, catalogue, place, questions):
    index.add("xgboost", "3.2.0", arch=50, cuda="12.9")
    index.add("xgboost", "3.5.0", arch=75, cuda="13.3")
    catalogue(index, "xgboost")
    assert versions(place.plan("xgboost", "--cc", "6.1")) == {"xgboost": "3.2.0"}
    assert len(questions) == 1


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_no_source_of_a_catalogued_package_is_built_on_the_way(index, place, here):
    index.add("xformers", "1.0")
    index.publish(source_of(made_up(here, "xformers", "2.0"), files={"backend.py": "import torch"}))
    assert versions(place.plan("xformers", "--cc", "8.6")) == {"xformers": "1.0"}


@pytest.mark.parametrize("installer", ["pip"])
def test_each_page_is_read_once_and_none_that_pip_would_not_read(remote, place, here):
    remote.add("application", "1.0", ["private", "present", "public[fast]", "rare; extra == 'x'"])
    remote.add("public", "1.0", ["private", "speed; extra == 'fast'"])
    remote.add("speed", "1.0")
    remote.add("speed", "2.0", tag="cp27-cp27m-win32")
    place.put(made_up(here, "present", "1.0"))
    remote.requests.clear()
    plan = place.plan("application", made_up(here, "private", "1.0"), "--cc", "8.6")
    assert versions(plan)["speed"] == "1.0"
    pages = sorted(path for path in remote.requests if path.startswith("/simple"))
    assert pages == ["/simple/application/", "/simple/public/", "/simple/speed/"]


@pytest.mark.parametrize("installer", ["pip"])
def test_a_file_that_was_replaced_on_the_index_is_read_again(remote, place):
    remote.add("application", "1.0")
    assert list(place.plan("application", "--cc", "8.6")["packages"]) == ["application"]
    remote.add("application", "1.0", ["helper"])
    remote.add("helper", "1.0")
    assert "helper" in place.plan("application", "--cc", "8.6")["packages"]
