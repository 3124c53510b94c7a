"""What every CPU kernel stands on: vectors, threads, structs and the cache of machine code.

Importing Numba takes a fifth of a second. `cache`, `native`, `structs`, `team` and `threads` do
without it, so a process whose native kernels are on disk never pays that.
"""
