"""What every CPU kernel stands on: vectors, threads, structs and the cache of machine code.

There are two kinds of kernel. An array kernel (`decorators.kernel`) is a Numba function that Python
calls with NumPy arrays. A native kernel (`native`) takes one C struct, and runs without Numba.

Importing Numba takes a fifth of a second. The modules `cache`, `native`, `structs`, `team` and
`threads` do not import it, so a process whose native kernels are on disk never pays that.
"""
