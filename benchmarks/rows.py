"""Row samplers beside NumPy.

python benchmarks/rows.py
"""

import numpy as np

import aliquot
from harness import alternate, print_machine, print_table

N = 10_000_000


def compare(rate):
    rng, size = np.random.default_rng(0), int(N * rate)
    seconds = alternate(
        {
            "bernoulli": lambda: aliquot.sample(N, rate=rate, sampler="bernoulli"),
            "mask": lambda: rng.random(N) < rate,
            "uniform": lambda: aliquot.sample(N, size),
            "chunked": lambda: aliquot.sample(N, size, sampler="chunked"),
            "choice": lambda: np.sort(rng.choice(N, size, replace=False, shuffle=False)),
        },
        repeats=15,
    )
    ratio = seconds["mask"] / seconds["bernoulli"]
    return rate, *(f"{each * 1000:.1f} ms" for each in seconds.values()), f"{ratio:.1f}"


if __name__ == "__main__":
    print_machine("numba", "numpy")
    names = "`bernoulli`", "NumPy's mask", "`uniform`", "`chunked`", "NumPy's `choice`, sorted"
    print_table(["rate", *names, "mask / `bernoulli`"], map(compare, (0.01, 0.1, 0.2, 0.5)))
