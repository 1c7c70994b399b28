"""Lets frameworks find NVIDIA's libraries where pip puts them, in site-packages/nvidia.

`wheelpatch install` adds this module to an environment, with a .pth file that imports it at each
start. It does nothing until one of the frameworks is imported, and it runs on Python 3.6.
To be rid of it: pip uninstall wheelpatch-cuda-loader
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow down each start of Python.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# What each framework may ask for, in the order in which the libraries need each other. Nothing
# else is loaded, since another package may want its own file of the same name. cuDNN's parts have
# names that begin like its own.
FRAMEWORKS = {
    "ctranslate2": "nvrtc cublasLt cublas cudnn cudnn_*",
    "onnxruntime": "cudart nvJitLink nvrtc cublasLt cublas cufft curand cudnn cudnn_*",
    "tensorflow": (
        "cudart nvJitLink nvrtc cublasLt cublas cufft curand cusparse cusolver cudnn cudnn_*"
    ),
}
OWN_FOLDER = "cudnn-for-"  # With a distribution's name, the folder of a cuDNN that only it gets.


def _folders(within: str, *patterns: str) -> "list[str]":
    import glob

    root = os.path.join(glob.escape(os.path.dirname(os.path.abspath(__file__))), within, "nvidia")
    found = [path for pattern in patterns for path in glob.glob(os.path.join(root, pattern))]
    # CUDA 13 has one folder for all. Where a file name stands for both, 12's serves more cards.
    return sorted(found, key=lambda path: ("cu13" in path.split(os.sep)[-3:], path))


def _files(within: str, stem: str) -> "dict[str, str]":
    import glob

    files: dict[str, str] = {}
    for folder in _folders(within, "*/lib"):
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), f"lib{stem}.so.*"))):
            files.setdefault(os.path.basename(path), path)
    return files


def _load(framework: str) -> None:
    """A library that is loaded by its path is what a later request for its name gets."""
    import ctypes

    own = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    for stem in FRAMEWORKS[framework].split():
        for name, path in (_files(OWN_FOLDER + framework + "*", stem) or _files("", stem)).items():
            # The user's own copy goes first, and with it the parts that belong to that copy.
            whole = name.replace(name.partition(".")[0], "libcudnn") if "_" in stem else name
            if not any(os.path.exists(os.path.join(folder, whole)) for folder in own):
                try:
                    ctypes.CDLL(path)
                except OSError:  # The framework will say which library it misses.
                    continue


def _extend_search(framework: str) -> None:
    places = OWN_FOLDER + framework + "*", ""
    folders = [each for within in places for each in _folders(within, "*/bin", "*/bin/x86_64")]
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", ""), *folders])
    for folder in folders:
        getattr(os, "add_dll_directory", id)(folder)  # From 3.8, extensions do not search PATH.


class _Hook:
    """Lets the other finders find a framework, and acts just before its code is run.

    A mere search, such as `importlib.util.find_spec`, does not get that far.
    """

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in FRAMEWORKS:
            return None
        # Those before this one have had their turn, and may be the ones who ask.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        # What an installer leaves of a removed package has no origin.
        if spec and spec.has_location and spec.loader:
            run = spec.loader.exec_module

            def load_and_run(module: "ModuleType") -> None:
                if module.__name__ == name:
                    _extend_search(name) if os.name == "nt" else _load(name)
                run(module)

            setattr(spec.loader, "exec_module", load_and_run)  # noqa: B010
        return spec


if __name__ == "wheelpatch_cuda_loader":
    sys.meta_path.insert(0, _Hook())
