"""Tells the packages that hold NVIDIA's own libraries, by their names."""

import re

from wheelpatch.packages.package import Package

# pip's names come first, and then conda's.
_VENDOR = re.compile(
    r"nvidia-(?!tensorflow).*|cuda-.*|cutensor.*|tensorrt.*"
    r"|cudatoolkit.*|nccl|nsight-.*|libnpp.*|libnv.*"
    r"|(lib)?cu(blas|dla|dnn|dss|fft|file|rand|solver|sparse|tensor).*"
)


def is_vendor(package: Package) -> bool:
    """Whether it is one of NVIDIA's own libraries, which are judged but never patched."""
    return bool(package.is_distribution or package.conda_name) and is_vendor_name(package.name)


def is_vendor_name(name: str) -> bool:
    """Whether a package of this name holds NVIDIA's own libraries."""
    return bool(_VENDOR.fullmatch(name))
