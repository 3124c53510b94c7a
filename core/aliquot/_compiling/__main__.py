"""The helper process that `_jit.ahead` starts, which compiles its share of the usual kernels.

Its two arguments are its own number, and the number of helpers.
"""

import signal
import sys

from aliquot._compiling.native import USUAL
from aliquot._jit.native import store_kernel

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding removes half-written files
    number, n_helpers = map(int, sys.argv[1:])
    last_first = USUAL[::-1]
    for kernel in last_first[number::n_helpers]:
        store_kernel(*kernel)
