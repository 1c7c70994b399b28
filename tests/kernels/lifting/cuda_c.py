"""Compiles CUDA C with NVIDIA's nvcc, and assembles the PTX with three releases of ptxas.

One text of PTX serves all three, so it says `.version 7.8`, the last that 11.8 reads. What the
tools make is kept in the test cache, under a hash of what went in.
"""

import functools
import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.helpers import corpus

RELEASES = ("11.8", "12.9", "13.0")

_TOOLKIT = ["nvidia-cuda-nvcc==13.0.88", "nvidia-nvvm==13.0.88", "nvidia-cuda-crt==13.0.88"]
_TOOLKIT += ["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-cccl==13.0.85"]


@functools.cache
def toolkit():
    """The folder of the programs of CUDA 13.0. The headers of CUB and Thrust come with them."""

    def install(folder):
        command = [*corpus.PIP, "install", "--no-deps", "--target", folder, *_TOOLKIT]
        subprocess.run(command, check=True)

    return corpus.cached("nvcc-13.0.88", install) / "nvidia" / "cu13" / "bin"


def local_toolkit():
    """The folder of the programs of a CUDA that is installed on this machine, or None."""
    folders = (Path(shutil.which("ptxas") or "").resolve().parent, Path("/usr/local/cuda/bin"))
    return next((folder for folder in folders if (folder / "nvlink").exists()), None)


def _made(program, options, suffix, *inputs):
    """The output of one of NVIDIA's programs for some files, which end in `suffix`."""
    key = hashlib.sha256(repr((str(program), options, inputs)).encode()).hexdigest()
    kept = corpus.CACHE / "compiled" / key[:32]
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as work:
            names = [f"source{n}{suffix}" for n in range(len(inputs))]
            for name, contents in zip(names, inputs, strict=True):
                Path(work, name).write_bytes(contents)
            command = [program, *options, *names, "-o", "made"]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
            assert not done.returncode, (done.stdout + done.stderr)[:3000]
            Path(work, "made").replace(kept)
    return kept.read_bytes()


def ptx(source, *options, sm=75, tools=None):
    """PTX for `sm`. `tools` is a folder of NVIDIA's programs to use in place of the cache's."""
    options = ("-ptx", f"-arch=compute_{sm}", "-std=c++17", "-w", *options)
    text = _made((tools or toolkit()) / "nvcc", options, ".cu", source.encode())
    return re.sub(rb"\.version \S+", b".version 7.8", text, count=1)


def cubin(text, release="12.9", *options, sm=75, tools=None):
    """What that release of ptxas makes of PTX."""
    if release == "13.0":
        ptxas = (tools or toolkit()) / "ptxas"
    else:
        ptxas = corpus.ptxas({"11.8": 35, "12.9": 50}[release])
    return _made(ptxas, (f"-arch=sm_{sm}", *options), ".ptx", text)


def linked(texts, release="12.9", *options, sm=75, tools=None):
    """One cubin from texts of PTX whose functions are compiled apart, as with `-rdc`."""
    objects = (cubin(text, release, "-c", *options, sm=sm, tools=tools) for text in texts)
    return _made((tools or toolkit()) / "nvlink", (f"-arch=sm_{sm}",), ".cubin", *objects)
