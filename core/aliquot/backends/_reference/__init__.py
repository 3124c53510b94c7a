"""The plain array version of every kernel, with a file for each topic.

These classes make up `Backend`. Their docstrings are the kernels' contracts. Their code is every
device's default, and the oracle that tuned kernels are tested against.
"""

BLOCK_VALUES = 1 << 22
"""The kernels work on about this many values at a time, which bounds their temporaries."""
