"""Which modules have a host half that plans their launches by architecture."""

# CUB, and Thrust since CUDA 9, ask about an `EmptyKernel` that each module using them holds, in
# whatever namespace a framework wraps them. The rest are mangled namespaces: CUB's, those of
# Thrust's two back ends, and moderngpu's.
_MARKS = (b"EmptyKernel", b"N3cub", b"8cuda_cub", b"6thrust6system4cuda", b"4mgpu")


def plans_on_host(image: bytes) -> bool:
    """Whether this PTX or cubin holds code of CUB, Thrust or moderngpu."""
    return any(mark in image for mark in _MARKS)
