"""What a relinked package runs before it loads its libraries, which are filled in below.

Their own search paths lead to CUDA 13's folder and have no room for more. Some files have the same
name there, and the loader keeps whichever copy it meets first. So the lack of such a file
is an error here; the loader itself reports any other.
"""


# Added by wheelpatch: load CUDA %RELEASE%'s libraries, which hold code for older cards.
def _wheelpatch_load_libraries() -> None:
    import ctypes
    import os
    import sys

    def find(library: str) -> str:
        paths = (os.path.join(folder, library) for folder in sys.path)
        return next(filter(os.path.exists, paths), "")

    for library in [
        "%PATHS%",
    ]:
        if path := find(library):
            ctypes.CDLL(os.path.abspath(path))
        elif find(os.path.join("%ORIGINALS%", os.path.basename(library))):
            raise ImportError(
                library + " is not installed. This package was patched to use it, and would load "
                "a newer CUDA's library of the same name, which lacks the card. "
                "`wheelpatch verify` prints the command that installs it."
            )


_wheelpatch_load_libraries()
