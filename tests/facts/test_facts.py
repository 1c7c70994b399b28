"""A build's facts, saved and read back, give the verdicts of the wheel's own table."""

import json

import pytest

from tests.helpers import builders, corpus
from tests.verdict.builds import BUILT_IN, Build, module
from wheelpatch import api
from wheelpatch.facts.build import Facts, Group, Part
from wheelpatch.planning import examining
from wheelpatch.verdict.judge import judge

QUICK = ("vision-0.5", "vision-0.29.2", "xformers-0.0.35-win")
WHEELS = [
    pytest.param(name, marks=[pytest.mark.corpus, *[pytest.mark.ci] * (name in QUICK)])
    for name in corpus.WHEELS
]
# As the first release with a catalogue wrote it. It must load, and mean the same, for ever.
SAVED = """{"name": "demo", "version": "1.0", "platform": "linux", "toolkit": {"cuda": [10, 1]},
"parts": [{"member": "demo.so", "groups": [{"images": "sm_52 compute_70/6.4", "fatbins": 7}]}],
"gates": [{"signature": "Demo/minimum", "description": "its minimum", "refused": [20, 21, 30, 32],
"minimum": 35}]}"""


@pytest.mark.parametrize("name", ["sample", *WHEELS])
def test_saved_facts_give_the_table(name, monkeypatch):
    take, saved = examining.take_inventory, []

    def saving(*arguments, **options):
        inventory = take(*arguments, **options)
        saved.append(json.dumps(inventory.facts.to_json(), separators=(",", ":")))
        return inventory

    monkeypatch.setattr(examining, "take_inventory", saving)
    monkeypatch.setattr(examining.Examiner, "cards", [])
    [target] = api.inspect(builders.SAMPLE if name == "sample" else corpus.wheel(name)).targets

    facts = Facts.from_json(json.loads(saved[0]))
    assert len(saved[0]) < 8000 and len(target.generations) == 18
    for row in target.generations:
        judged = judge(facts, [int(row.card.replace(".", ""))], BUILT_IN)
        assert (judged.verdict, judged.ways) == (row.verdict, row.fatbins)
        assert judged.findings == row.findings
        assert all(finding.code for finding in row.findings)


def test_facts_of_an_earlier_release_are_judged():
    facts = Facts.from_json(json.loads(SAVED))
    kepler, maxwell = (judge(facts, [sm], BUILT_IN) for sm in (30, 52))
    assert (kepler.verdict, kepler.ways, maxwell.verdict) == (
        "patchable",
        {"lowered": 7},
        "supported",
    )
    assert "Its minimum is 3.5, and leaves out 3.0" in " ".join(kepler.reasons)


@pytest.mark.parametrize(("old", "new"), [("7}", '"7"}'), ('"name"', '"nom"'), ("[10, 1]", "10")])
def test_facts_of_another_shape_are_refused(old, new):
    with pytest.raises(ValueError):
        Facts.from_json(json.loads(SAVED.replace(old, new)))


def test_findings_reach_the_json(tmp_path):
    build = Build(tmp_path, {"demo.so": [module("60 ptx60")] * 2})
    report = builders.run("inspect", build.wheel, "--cc", "5.2", "--json").json
    [target] = report["targets"]
    assert target["cards"][0]["findings"][0] == report["findings"][0]
    assert report["findings"][0]["code"] == "lowered"
    assert report["findings"][0]["data"] == {
        "card": "5.2",
        "parts": [{"name": "demo.so", "member": "demo.so"}],
        "fatbins": 2,
    }
    assert [(part["role"], part["fatbins"]) for part in target["parts"]] == [("essential", 2)]


@pytest.mark.parametrize(
    ("inputs", "ways"),
    [
        ("sm_80 compute_80/7.0", {"kept": 2}),
        ("sm_80", {"lifted": 1, "absent": 1}),
        ("sm_80 compute_120/8.7", {"lifted": 1, "absent": 1}),
    ],
)
def test_the_driver_links_a_fatbin_anew_only_from_ptx(inputs, ways):
    part = Part("demo.so", (Group("sm_80"), Group(inputs, link_inputs=True)))
    assert judge(Facts("demo", "1", "linux", parts=(part,)), [90], BUILT_IN).ways == ways
