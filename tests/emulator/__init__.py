"""A stand-in for CuPy that runs the CUDA backend, kernels and all, on the host.

It is stricter than CuPy, and has no name or argument that the installed CuPy lacks. It shows wrong
arithmetic, indexing, argument types, devices and streams, and most missing barriers. It cannot
show what a GPU's compiler, memory model or speed would.
"""

from emulator.arrays import Namespace
from emulator.runtime import machine

cupy = Namespace("cupy")

__all__ = ["cupy", "machine"]
