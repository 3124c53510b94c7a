"""A helper of `_jit.ahead`. Its arguments are its own number, and the number of helpers."""

import signal
import sys

from aliquot._compiling.native import USUAL
from aliquot._jit.native import store_kernel

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that no draft of a file is left
    number, n_helpers = map(int, sys.argv[1:])
    last_first = USUAL[::-1]
    for kernel in last_first[number::n_helpers]:
        store_kernel(*kernel)
