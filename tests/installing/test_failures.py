"""Whatever goes wrong, the environment is untouched, or the message says how it stands."""

import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest

from tests.helpers import builders
from tests.helpers.index import Index
from wheelpatch.installing.programs import Secrets
from wheelpatch.installing.resolving import Installer, hash_of

BOTH = pytest.mark.parametrize("installer", ["pip", "uv"])
SAMPLE = "wheelpatch-sample"
SECRETS = ("s3cr", "t-word")


@pytest.fixture
def lived_in(place):
    """An environment in which the plan replaces one package and adds another."""

    def fill(index):
        place.put(index.add("helper", "1.0"))
        index.add("helper", "2.0")
        index.publish(builders.SAMPLE)
        return ["helper>=2", SAMPLE, "--cc", "3.0", "--yes"]

    return fill


def assert_fails(place, words, status, text):
    before = place.snapshot()
    done = place.install(*words)
    assert (done.status, text in done.err) == (status, True), done.err
    assert not any(secret in done.out + done.err for secret in SECRETS)
    assert place.snapshot() == before


def assert_finishes(place, words):
    done = place.install(*words)
    assert done.status == 0, done.err
    assert place.versions() == {"helper": "2.0", "wheelpatch_sample": "1.0"}
    assert place.patched_for(SAMPLE) == ["3.0"]
    assert not [*place.site.glob("~*"), *place.site.glob(".wheelpatch-*")]


@BOTH
def test_a_dropped_connection(remote, place, lived_in):
    words = lived_in(remote)
    remote.dropping.add(builders.SAMPLE.name)
    assert_fails(place, words, 2, "The download failed")


@BOTH
def test_a_wrong_hash(remote, place, lived_in):
    words = lived_in(remote)
    remote.publish(builders.SAMPLE, sha256="0" * 64)
    assert_fails(place, words, 1, "does not have the hash")


@BOTH
def test_the_users_hashes_are_held_to(index, place, here):
    app = index.add("app", "1.0", ["dep"])
    index.add("dep", "1.0")
    words = ["-r", "r.txt", "--cc", "3.0", "--yes"]
    (here / "r.txt").write_text(f"--require-hashes\ndep==1.0 \\\n --hash=sha512:{'0' * 128}\n")
    assert_fails(place, words, 1, "does not have the hash")
    (here / "r.txt").write_text(f"--require-hashes\napp==1.0 --hash=sha256:{hash_of(app)}\n")
    assert_fails(place, words, 2, "dep")


@BOTH
def test_an_index_that_refuses_stops_the_run(remote, place, here, installer, monkeypatch):
    remote.add("app", "2.0")
    remote.login = "alice:other"
    with Index(here / "public") as public:
        public.add("app", "1.0")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{public.root}/simple")
        if installer == "uv":
            monkeypatch.setenv("UV_INDEX", os.environ["UV_DEFAULT_INDEX"])
            monkeypatch.setenv("UV_DEFAULT_INDEX", f"{public.root}/simple")
            monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
        assert_fails(place, ["app", "--cc", "6.1", "--yes"], 2, "could not be looked up")
        remote.__exit__()
        assert_fails(place, ["app", "--cc", "6.1", "--yes"], 2, "could not be looked up")


@pytest.mark.parametrize("text", ["index-url = [", 'index-of-the-future = "x"'])
def test_settings_that_uv_cannot_use_stop_the_run(index, place, here, monkeypatch, text):
    monkeypatch.delenv("UV_NO_CONFIG")
    (here / "uv.toml").write_text(text)
    assert_fails(place, ["app", "--cc", "6.1", "--yes"], 2, "uv cannot use its settings")


@BOTH
def test_an_address_of_requirements_is_read_and_not_printed(remote, place, here, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cr%40t-word")
    (here / "r.txt").write_text(f"-c http://alice:${{TOKEN}}@{remote.host}/absent.txt\napp\n")
    assert_fails(place, ["-r", "r.txt", "--cc", "6.1", "--dry-run"], 2, "absent.txt")
    assert_fails(place, ["-r", f"{remote.root}/absent.txt", "--cc", "6.1", "-y"], 2, "absent.txt")


def test_no_credential_reaches_the_plan(remote, place):
    remote.add("app", "1.0", ["torch"])
    remote.add("torch", "2.7.1", arch=50, cuda="12.6")
    for form in ([], ["--json"]):
        done = place.install("torch", "--cc", "6.1", "--dry-run", *form)
        assert f"http://****@{remote.host}/whl/cu126/torch/" in done.out
        assert not any(secret in done.out + done.err for secret in SECRETS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:p@ss@host/x", "at https://****@host/x"),
        ("`https://t0ken@host/a?sig=1&b=2` is", "`https://****@host/a?****` is"),
        ("the password hunter/2 was refused", "the password **** was refused"),
        ("torch @ file:///a/b.whl", "torch @ file:///a/b.whl"),
    ],
)
def test_redaction(text, expected):
    secrets = Secrets()
    secrets.learn("https://me:hunter%2F2@host")
    assert secrets.redacted(text) == expected


@pytest.mark.parametrize("full", ["work", "site-packages"])
def test_a_disk_without_room(index, place, lived_in, monkeypatch, full):
    words, usage = lived_in(index), shutil.disk_usage

    def measured(path):
        short = os.path.basename(path) == full
        return usage(path)._replace(free=0) if short else usage(path)

    monkeypatch.setattr(shutil, "disk_usage", measured)
    assert_fails(place, words, 2, "0 MB free")


def test_a_cache_that_cannot_be_made_is_named(index, place, here, monkeypatch):
    (here / "file").touch()
    monkeypatch.setenv("WHEELPATCH_CACHE", str(here / "file" / "cache"))
    assert_fails(place, ["app", "--cc", "6.1", "--yes"], 2, "Set WHEELPATCH_CACHE")


@BOTH
def test_a_failed_upgrade_is_taken_back_with_its_patch(index, place, installer):
    if installer == "pip":
        place.give_pip()
    index.add("app", "1.0", arch=35)
    index.add("app", "2.0", ["zzz"], arch=35)
    index.add("zzz", "1.0")
    assert place.install("app==1.0", "--cc", "3.0", "--yes").status == 0
    (place.site / "zzz").write_text("a file where a folder must go")
    assert_fails(place, ["app==2.0", "--cc", "3.0", "--yes"], 1, "taken back")
    assert place.patched_for("app") == ["3.0"]


def killed_at(function, action):
    """Run `action` in a copy of this process, which is killed when it reaches the function."""
    if not (child := os.fork()):
        try:
            with mock.patch(function, lambda *_: os.kill(os.getpid(), signal.SIGKILL)):
                action()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


@pytest.mark.parametrize(
    ("stage", "untouched"),
    [
        ("session.Session._is_approved", True),
        ("staging.Stage._prepare", True),
        ("session.Session._commit", True),
        ("resolving.Installer.change", False),
        ("committing.Committer._finish", False),
    ],
    ids=["planned", "downloaded", "patched", "about-to-install", "installed"],
)
def test_a_kill_at_each_stage(index, place, lived_in, stage, untouched):
    words, before = lived_in(index), place.snapshot()
    assert killed_at(f"wheelpatch.installing.{stage}", lambda: place.install(*words))
    assert (place.snapshot() == before) == untouched
    assert_finishes(place, words)
    assert not list((index.folder / "cache" / "install").iterdir())


def test_another_request_takes_a_killed_one_back(index, place, lived_in):
    """As pip leaves it: the old files set aside, and the new ones without their RECORD."""

    def half(*_):
        (place.site / "helper").rename(place.site / "~elper")
        (place.site / "helper-1.0.dist-info").rename(place.site / "~elper-1.0.dist-info")
        place.put(builders.SAMPLE)
        next(place.site.glob("wheelpatch_sample-*/RECORD")).unlink()
        os.kill(os.getpid(), signal.SIGKILL)

    words, before = lived_in(index), place.snapshot()
    with mock.patch.object(Installer, "change", half):
        assert killed_at(
            "wheelpatch.installing.committing.Committer._finish", lambda: place.install(*words)
        )
    checked = builders.run("doctor", "--cc", "3.5", "--python", place.folder)
    assert checked.status == 1 and "was interrupted" in " ".join(checked.out.split())
    checked = builders.run("verify", "--cc", "3.5", "--python", place.folder, "--json")
    assert checked.json["findings"][0]["code"] == "install-interrupted"
    assert "helper>=2" in place.plan("helper", "--cc", "3.0")["warnings"][0]
    done = place.install("helper", "--cc", "3.0", "--yes")
    assert (done.status, "taken back" in done.err) == (0, True)
    assert place.snapshot() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_login_outlives_the_process(remote, place, here, number):
    wheel = remote.add("app", "1.0")
    line = f"--extra-index-url {remote.root}/simple\napp @ {remote.root}/files/{wheel.name}\n"
    (here / "r.txt").write_text(line)
    command = [sys.executable, "-m", "wheelpatch", "install", "-r", "r.txt", "--cc", "6.1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*command, "--python", place.folder], text=True, **pipes) as child:
        assert any(line.startswith("Download:") for line in child.stdout)
        child.send_signal(number)
        child.wait()
    files = [path for path in here.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path.name for path in files if b"s3cr" in path.read_bytes()] == ["r.txt"]
    assert bool(list((remote.folder / "cache" / "install").iterdir())) == (number == signal.SIGKILL)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["torch=2"], "is not a requirement"),
        (['app; python_version ~= "3"'], "cannot be evaluated"),
        (["torch", "--unpin", "numpy"], "--unpin takes a framework"),
        (["-r", "absent.txt"], "absent.txt"),
        (["no-such-project"], "no-such-project was not found"),
        (["torch", "--platform", "windows"], "Add -o DIR"),
        (["torch", "--platform", "mac", "-o", "x"], "Choose from linux"),
        (["torch", "--python-version", "eleven", "-o", "x"], "Write it like 3.11"),
        (["torch", "--driver", "new"], "Write it like 470"),
        ([], "nothing to repair"),
    ],
)
def test_bad_input(index, place, words, text):
    assert_fails(place, [*words, "--cc", "6.1", "--yes"], 2, text)


def test_a_requirements_file_without_its_option_is_not_looked_up(index, place, here):
    (here / "requirements.txt").write_text("app")
    assert_fails(place, ["requirements.txt", "--cc", "6.1", "--yes"], 2, "-r requirements.txt")
    assert not index.requests


def test_a_damaged_package_fails_doctor_and_a_repair(index, place):
    index.add("gpu", "1.0", arch=35)
    assert place.install("gpu", "--cc", "3.0", "--yes").status == 0
    (place.site / "gpu/libkernels.so").write_bytes(b"damaged")
    assert builders.run("doctor", "--cc", "3.0", "--python", place.folder).status == 1
    assert place.install("--cc", "3.0", "--yes").status == 1


def test_a_tools_private_environment_is_refused(index, place):
    (place.folder / "pipx_metadata.json").write_text("{}")
    assert_fails(place, ["torch", "--cc", "6.1", "--yes"], 2, "private environment")
