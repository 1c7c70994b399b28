"""Finds the Python that the user means, without running it."""

import os
import shutil
import sys
from pathlib import Path

_EXECUTABLES = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def located(python: Path | None) -> Path:
    """The interpreter or the folder that was named, else the active environment, else our own."""
    if python is None:
        active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
        python = Path(active or sys.executable)
    python = Path(os.path.expanduser(python))
    if not python.exists() and (on_path := shutil.which(str(python))):
        python = Path(on_path)
    # Not resolved: a venv's interpreter is a link, and the link's place is what selects the venv.
    return python.absolute()


def find_python(python: Path | None) -> Path:
    """The interpreter of an environment, which may not be there."""
    place = located(python)
    if not place.is_dir():
        return place
    candidates = [place / name for name in _EXECUTABLES]
    return next(filter(Path.is_file, candidates), candidates[0])
