"""What a relinked package runs to refuse the extensions that would compute wrongly beside it.

An extension for CUDA 13 that comes later, by plain pip, has two faults. Its launches fail on an
older card, and where it does not check them its results are whatever the memory held. And it hands
the package's handles, which are CUDA 12's, to CUDA 13's libraries.

Each file is read before it is loaded, since loading registers its ops even if the import then
fails. The words in capitals between two percent signs are filled in.
"""


# Added by wheelpatch: refuse an extension of this package that is not patched as it is.
def _wheelpatch_guard_extensions() -> None:
    import builtins  # The package has functions of its own with some of these names.
    import ctypes
    import glob
    import importlib.machinery
    import mmap
    import os
    import re
    import struct
    import sys
    import warnings
    from collections.abc import Iterator
    from contextlib import suppress

    own = set("%OWN%".split())  # noqa: SIM905
    replaced = set("%REPLACED%".split())  # noqa: SIM905
    nvidias = re.compile("(?i)lib(%NVIDIA%)")
    home = os.path.dirname(os.path.realpath(__file__)) + os.sep
    needed_tag, strings_tag, path_tags = 1, 5, (15, 29)

    def linkage(data: mmap.mmap) -> "tuple[list[str], list[str]]":
        """The names that a 64-bit ELF file needs, and the folders in which it looks for them."""
        first, size, count = struct.unpack_from("<Q14xHH", data, 32)
        places = builtins.range(first, first + count * size, size)
        segments = [struct.unpack_from("<I4xQQ8xQ", data, at) for at in places]
        [table] = (data[at : at + length] for kind, at, _, length in segments if kind == 2)
        entries = list(struct.iter_unpack("<qQ", table))
        wanted = next((value for tag, value in entries if tag == strings_tag), -1)
        [strings] = (
            at + wanted - address
            for kind, at, address, length in segments
            if kind == 1 and address <= wanted < address + length
        )

        def texts(*tags: int) -> "list[str]":
            starts = (strings + value for tag, value in entries if tag in tags)
            return [os.fsdecode(data[at : data.find(b"\0", at)]) for at in starts]

        return texts(needed_tag), ":".join(texts(*path_tags)).split(":")

    def architectures(data: mmap.mmap) -> "Iterator[int]":
        """That of each image in each fatbin."""
        at = 0
        while (at := data.find(b"\x50\xed\x55\xba\x01\x00\x10", at) + 16) >= 16:
            with suppress(struct.error):  # Other data may look like the start of one.
                end = at + struct.unpack_from("<Q", data, at - 8)[0]
                while at < end <= len(data):
                    header, payload, architecture = struct.unpack_from("<4xIQ12xI", data, at)
                    if not 32 <= header <= header + payload <= end - at:
                        break
                    yield architecture
                    at += header + payload

    def mapped(path: str) -> mmap.mmap:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def is_patched(path: str) -> bool:
        """A patch leaves a library as it is, if that is meant only for cards from 8.0 on."""
        for site in map(os.path.realpath, sys.path):
            for manifest in glob.glob(os.path.join(glob.escape(site), "*.dist-info", "%MANIFEST%")):
                record = os.path.join(os.path.dirname(manifest), "RECORD")
                with suppress(OSError), open(record, "rb") as rows:
                    if os.fsencode(f"\n{os.path.relpath(path, site)},") in b"\n" + rows.read():
                        return True
        return False

    def fault(extension: str) -> str:
        files, needs, folders = [os.path.realpath(extension)], set(), []
        for path in files:  # The libraries that come with it are added on the way.
            with suppress(OSError, ValueError, struct.error), mapped(path) as data:
                names, search = linkage(data)
                needs.update(names)
                here = os.path.dirname(path)
                folders += [here.join(re.split(r"\$\{?ORIGIN\}?", each)) for each in search if each]
                for name in (each for each in names if not (each in own or nvidias.match(each))):
                    found = (os.path.realpath(os.path.join(each, name)) for each in folders)
                    files += {next(filter(os.path.isfile, found), path)} - {*files}
        if files[0].startswith(home) or not needs & own:
            return ""
        if needs & replaced:
            first = builtins.min(needs & replaced)
            return f"it would hand this package's CUDA 12 objects to {first}"
        has_kernels = False
        for path in files:
            with mapped(path) as data:
                for architecture in architectures(data):
                    if architecture < 75:
                        return ""
                    has_kernels = True
        lacks = has_kernels and not is_patched(files[0])
        return "it has no kernels for a card below capability 7.5" if lacks else ""

    def check(path: str, error: "type[Exception]") -> None:
        if why := fault(path):
            message = (
                f"{path} is not loaded, since {why}, and its results could be wrong without an "
                f"error. {__name__} is patched here for an older card, and this extension of it is "
                "not. Run `wheelpatch install` to patch it. If that cannot, uninstall it."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)  # Many importers hide the error.
            raise error(message)

    loader = importlib.machinery.ExtensionFileLoader
    create_module, open_library = loader.create_module, ctypes.CDLL.__init__

    def create_checked(self, spec):  # type: ignore[no-untyped-def]
        check(spec.origin, ImportError)
        return create_module(self, spec)

    def open_checked(self, name, *values, **named):  # type: ignore[no-untyped-def]
        if isinstance(name, (str, bytes, os.PathLike)) and os.sep in os.fsdecode(name):
            check(os.fsdecode(name), OSError)
        open_library(self, name, *values, **named)

    setattr(loader, "create_module", create_checked)  # noqa: B010
    setattr(ctypes.CDLL, "__init__", open_checked)  # noqa: B010


_wheelpatch_guard_extensions()
