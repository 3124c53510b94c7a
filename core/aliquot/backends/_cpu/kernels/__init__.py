"""The CPU's compiled code, in Numba over explicit SIMD vectors.

A kernel checks nothing, and writes to arrays that its caller has made. Most take a range of tasks,
`[first, last)`, as their last two arguments, which is how `parallel_for` shares them among threads.
`item`, `put`, `load` and `store` index an array as if it were flat.

A new kernel must be listed in `_cpu/_signatures.py`.
"""
