"""Under drawn settings, `install` takes what the installer alone takes, from the same places."""

import os
import random
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.helpers.index import Index, made_up, source_of
from tests.helpers.place import Place
from wheelpatch.installing.resolving import hash_of

QUICK = [("pip", 0), ("uv", 0), ("uv", 1)]
MORE = [
    pytest.param(installer, seed, marks=pytest.mark.corpus)
    for installer in ("pip", "uv")
    for seed in range(2, 32)
]


def fill(index, draw):
    """Each file says which index it is from. Return the files by name and version."""
    files = {}
    versions = draw.sample(["1.1", "1.2", "2.0", "3.0rc1"], 2)
    for name, version in [("app", "1.0"), ("dep", "1.0"), *(("dep", v) for v in versions)]:
        origin = {f"{name}/origin": index.folder.name.encode()}
        file = made_up(index.folder, name, version, ["dep"] * (name == "app"), files=origin)
        files[name, version] = index.publish(source_of(file) if version == "2.0" else file)
    return files


def settle(installer, indexes, files, draw, here, monkeypatch):
    """Draw the settings. Return the command line's words, and whether every login is right."""
    logins = [draw.choice(["address"] * 4 + ["netrc"] * 3 + ["wrong"]) for _ in indexes]
    first, second = (
        f"{each.root if login == 'address' else f'http://{each.host}'}/simple".replace(
            "://", "://me:expired@" if login == "wrong" else "://"
        )
        for each, login in zip(indexes, logins, strict=True)
    )
    (here / "netrc").write_text("machine 127.0.0.1 login me password s3cret" * ("netrc" in logins))
    monkeypatch.setenv("NETRC", str(here / "netrc"))
    (here / "c.txt").write_text("dep<1.2\n")
    wanted = {"index-url": first, "extra-index-url": second}
    optional = {"pre": True, "only-binary": ":all:", "constraint": str(here / "c.txt")}
    optional |= {"quiet": "1"} if installer == "pip" else {"index-strategy": "unsafe-best-match"}
    wanted |= {key: value for key, value in optional.items() if draw.random() < 0.4}

    words, lines, rows = [], [], []
    for key, value in wanted.items():
        places = ["file", "variable"]
        if key not in ("quiet", "index-strategy"):
            places += ["words", "lines"] if (installer, key) != ("uv", "pre") else ["words"]
        place, option = draw.choice(places), [f"--{key}", *[value] * (value is not True)]
        if installer == "uv" and key == "pre":
            key, value = "prerelease", "allow"
        if place == "words":
            words += option
        elif place == "lines" or (installer, key) in [("uv", "only-binary"), ("uv", "constraint")]:
            lines.append(" ".join(option))
        elif place == "variable":
            monkeypatch.setenv(f"{installer}_{key}".upper().replace("-", "_"), str(value))
        elif installer == "pip":
            rows.append(f"{key} = {value}")
        else:
            rows.append(f"{key} = {[value] if key == 'extra-index-url' else repr(value)}")
    section = draw.choice(["global", "install"]) if installer == "pip" else "pip"
    (here / ("pip.conf" if installer == "pip" else "uv.toml")).write_text(
        "\n".join([f"[{section}]", *rows])
    )

    hashes = draw.choice(["none"] * 3 + ["both", "both", "one index", "missing"])
    for name in ["app"] if hashes in ("none", "missing") else ["app", "dep"]:
        accepted = files[: {"none": 0, "one index": 1}.get(hashes, 2)]
        tail = "".join(f" --hash=sha256:{hash_of(each[name, '1.0'])}" for each in accepted)
        lines.append(f"{name}==1.0{tail}")
    (here / "r.txt").write_text("\n".join(lines))
    return [*words, "-r", "r.txt"], "wrong" not in logins


@pytest.mark.parametrize(("installer", "seed"), [*QUICK, *MORE])
def test_the_same_files_from_the_same_places(installer, seed, here, monkeypatch):
    draw = random.Random(f"{installer} {seed}")
    with Index(here / "a", login="me:s3cret") as a, Index(here / "b", login="me:s3cret") as b:
        a.use(monkeypatch)
        a.metadata, b.metadata = draw.random() < 0.5, draw.random() < 0.5
        for name in ("PIP_INDEX_URL", "UV_NO_CONFIG"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(here / "pip.conf"))
        # The machine's own settings are not to count, nor is any other index to be asked.
        for name in ("XDG_CONFIG_DIRS", "XDG_CONFIG_HOME", "HOME"):
            monkeypatch.setenv(name, str(here))
        monkeypatch.setenv("PIP_TRUSTED_HOST", "127.0.0.1")  # It is no reason to go without uv.
        files = [fill(a, draw), fill(b, draw)]
        words, may_log_in = settle(installer, [a, b], files, draw, here, monkeypatch)

        alone, ours = Place(here / "alone"), Place(here / "ours")
        if installer == "pip":
            ours.give_pip()
            command = [sys.executable, "-m", "pip", "--python", alone.python, "install"]
        else:
            command = [find_uv_bin(), "pip", "install", "--python", alone.python]
        variables = os.environ | {"UV_CACHE_DIR": str(here / "cache alone")}
        expected = subprocess.run(
            [*command, *words], env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
        done = ours.install(*words, "--cc", "6.1", "--yes")

    def taken(place):
        origins = {path.parent.name: path.read_text() for path in place.site.glob("*/origin")}
        return place.versions(), origins

    assert "s3cret" not in done.out + done.err
    if done.status:
        assert expected.returncode or not may_log_in, done.err
        assert taken(ours) == ({}, {})
    else:
        assert (expected.returncode, taken(ours)) == (0, taken(alone)), expected.stderr


@pytest.mark.parametrize("installer", [pytest.param("pip", marks=pytest.mark.corpus), "uv"])
def test_a_file_with_markers_after_addresses_in_a_folder_with_an_odd_name(remote, place, here):
    wheel = remote.add("gpu", "1.0", ["dep"], arch=35, at="nowhere")
    for version in ("1.0", "2.0"):
        remote.add("dep", version)
    (folder := here / 'Take #2, "final"').mkdir()
    lines = [
        "-c c.txt",
        f"{remote.root}/files/{wheel.name}; platform_system == 'Linux'",
        f"{remote.root}/files/gpu-1.0-py3-none-win_amd64.whl; platform_system == 'Windows'",
        f"{remote.root}/files/gpu-1.0.tar.gz; platform_system == 'Darwin'",
        "dep \\",
    ]
    (folder / "r.txt").write_text("\n".join(lines))
    (folder / "c.txt").write_text("dep<2")
    done = place.install("-r", folder / "r.txt", "--cc", "3.0", "--yes")
    assert done.status == 0, done.err
    assert (place.versions()["dep"], place.patched_for("gpu")) == ("1.0", ["3.0"])


@pytest.mark.parametrize(
    ("installer", "setting", "refusal"),
    [
        ("uv", "UV_COMPILE_BYTECODE=1", ""),
        ("uv", "UV_LINK_MODE=symlink", ""),
        ("uv", 'target = "elsewhere"', "install into a `target`"),
        ("uv", 'prefix = "elsewhere"', "install into a `prefix`"),
        ("pip", "PIP_PYTHON=/absent/python", ""),
        ("pip", "PIP_USE_DEPRECATED=legacy-resolver", "Unset use-deprecated"),
    ],
)
def test_a_setting_on_how_to_install_works_or_is_named(
    index, place, here, monkeypatch, setting, refusal
):
    index.add("gpu", "1.0", arch=35)
    index.add("app", "1.0", ["gpu"])
    if setting.islower():
        (here / "uv.toml").write_text(f"[pip]\n{setting}")
        monkeypatch.delenv("UV_NO_CONFIG")
    else:
        monkeypatch.setenv(*setting.split("="))
    done = place.install("app", "--cc", "3.0", "--yes")
    assert (done.status, refusal in done.err) == (2 if refusal else 0, True), done.err
    assert not (here / "elsewhere").exists()
    if not refusal:
        assert place.patched_for("gpu") == ["3.0"]
        subprocess.run([place.python, "-B", "-c", "from gpu import __version__"], check=True)
        assert bool(list(place.site.glob("*/__pycache__"))) == ("BYTECODE" in setting)
