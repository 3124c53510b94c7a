"""The core on a GPU, beside the same jobs in plain CuPy and PyTorch.

The card's peaks are measured in the same run: a float32 matrix product, and a copy.
"""

import argparse
import statistics
from functools import partial

import numpy as np

import aliquot
from aliquot.cluster import kmeans
from harness import print_table, timed

ITERATIONS, RATE, REGULARIZATION = 10, 0.2, 0.1
QUANTILES = np.arange(1, 256) / 256


def cupy_kmeans(xp, rows, k):
    centroids = rows[:: len(rows) // k][:k].copy()
    for _ in range(ITERATIONS):
        halves = (centroids * centroids).sum(axis=1) / 2
        parts = [rows[i : i + 65_536] for i in range(0, len(rows), 65_536)]
        labels = xp.concatenate([(halves - part @ centroids.T).argmin(axis=1) for part in parts])
        sums = xp.zeros_like(centroids)
        xp.add.at(sums, labels, rows)
        counts = xp.bincount(labels, minlength=k)[:, None].astype(np.float32)
        centroids = xp.where(counts > 0, sums / xp.maximum(counts, 1), centroids)
    return centroids


def torch_kmeans(torch, rows, k):
    centroids = rows[:: len(rows) // k][:k].clone()
    for _ in range(ITERATIONS):
        halves = centroids.square().sum(1) / 2
        scores = (torch.addmm(halves, part, centroids.T, alpha=-1) for part in rows.split(65_536))
        labels = torch.cat([each.argmin(1) for each in scores])
        sums = torch.zeros_like(centroids).index_add_(0, labels, rows)
        counts = torch.bincount(labels, minlength=k)[:, None]
        centroids = torch.where(counts > 0, sums / counts.clamp(min=1), centroids)
    return centroids


def sorted_quantiles(sort, rows):
    places = (QUANTILES * len(rows)).astype(int).tolist()
    return [sort(rows[:, column])[places] for column in range(rows.shape[1])]


def sorted_mvs(xp, sort, uniform, grad, hess):
    """Find the threshold as XGBoost does, by a sort and a running sum."""
    scores = xp.sqrt(grad * grad + REGULARIZATION * hess * hess)
    ascending = sort(scores)
    below = xp.cumsum(ascending, 0, dtype=xp.float64)
    above = len(scores) - xp.cumsum(xp.ones_like(below), 0)
    at = int((above + below / ascending > RATE * len(scores)).sum()) - 1
    chances = (scores * float((RATE * len(scores) - above[at]) / below[at])).clip(0, 1)
    rows = xp.where(uniform(len(scores)) < chances)[0]
    return rows, 1 / chances[rows]


class Bench:
    def __init__(self, scale):
        self.backend = aliquot.Registry.default().backend("cuda")
        self.xp, self.scale = self.backend.xp, scale
        self.random = self.xp.random.default_rng(0)
        try:
            import torch
        except ImportError:
            torch = None
        self.torch = torch

    def normal(self, *shape):
        return self.random.standard_normal(shape, dtype=np.float32)

    def measure(self, call):
        """Return the median seconds of three calls after a first, the memory added, a result."""
        pool = self.xp.get_default_memory_pool()
        pool.free_all_blocks()
        before, found = pool.total_bytes(), call()
        if self.torch:
            self.torch.cuda.reset_peak_memory_stats()

        def finished():
            call()
            self.xp.cuda.runtime.deviceSynchronize()

        self.xp.cuda.runtime.deviceSynchronize()
        seconds = statistics.median(timed(finished) for _ in range(3))
        held = pool.total_bytes() - before
        if self.torch:
            held += self.torch.cuda.max_memory_allocated()
            self.torch.cuda.empty_cache()
        return seconds, held, found

    def compare(self, job, calls, ideal_seconds, quality):
        rows, ours = [], None
        for name, call in calls.items():
            if name.startswith("PyTorch") and not self.torch:
                rows.append([name, "not installed", "", "", "", ""])
                continue
            seconds, held, found = self.measure(call)
            ours = ours or seconds
            figures = f"{seconds:.4f}", f"{seconds / ours:.2f}", f"{ideal_seconds / seconds:.1%}"
            rows.append([name, *figures, f"{held / 1e6:,.0f}", quality(found)])
        print_table([job, "s", "times aliquot's", "of peak", "MB added", "result"], rows)
        return ours

    def peaks(self):
        square = self.normal(8192, 8192)
        self.flops = 2 * 8192**3 / self.measure(lambda: square @ square)[0]
        self.bandwidth = 2 * square.nbytes / self.measure(square.copy)[0]
        name = self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.runtime.getDevice())["name"]
        print(f"{name.decode()}: {self.flops / 1e12:.0f} TFLOP/s, {self.bandwidth / 1e9:,.0f} GB/s")

    def kmeans(self):
        """The peak is that of ten full passes. aliquot makes fewer, and so may pass 100%."""
        xp, n, k = self.xp, int(1e6 * self.scale), max(int(4096 * self.scale), 2)
        rows = self.normal(n, 64) @ self.normal(64, 768) / 8 + self.normal(n, 768) / 2

        def error(centroids):
            centroids = xp.from_dlpack(centroids)
            labels = self.backend.nearest(rows, centroids)
            sums = self.backend.cluster_sums(rows, labels, centroids[None])
            return f"squared error {float(sums.error.sum()) / n:.2f}"

        def with_torch(precision):
            self.torch.set_float32_matmul_precision(precision)
            return torch_kmeans(self.torch, self.torch.from_dlpack(rows), k)

        calls = {
            "aliquot": lambda: kmeans(rows, k, max_iters=ITERATIONS).centroids,
            "CuPy": partial(cupy_kmeans, xp, rows, k),
            "PyTorch": partial(with_torch, "highest"),
            "PyTorch, TF32": partial(with_torch, "high"),
        }
        ideal = ITERATIONS * 2 * rows.size * k / self.flops
        self.compare(f"k-means, {n:,} x 768 into {k:,}", calls, ideal, error)

    def sketch(self):
        rows, torch = self.normal(int(2**24 * self.scale), 64), self.torch

        def error(found):
            ranks = [float((rows[:, 0] <= float(value)).mean()) for value in found[0]]
            return f"rank error {np.abs(ranks - QUANTILES).max():.5f}"

        calls = {
            "aliquot": lambda: aliquot.sketch(rows).quantiles(QUANTILES).T,
            "CuPy": partial(sorted_quantiles, self.xp.sort, rows),
            "PyTorch": lambda: sorted_quantiles(torch.msort, torch.from_dlpack(rows)),
        }
        job, ideal = f"quantiles, {rows.size:,} values", rows.nbytes / self.bandwidth
        seconds = self.compare(job, calls, ideal, error)
        print(f"\naliquot sketches {rows.size / seconds / 1e9:.2f} billion values a second.")

    def mvs(self):
        xp, torch, n = self.xp, self.torch, int(1e8 * self.scale)
        grad, hess = self.normal(n) ** 3, xp.abs(self.normal(n))

        def ours():
            drawn = aliquot.sample(n, rate=RATE, sampler="mvs", grad=grad, hess=hess)
            return drawn.indices, drawn.weights

        def with_torch():
            given = map(torch.from_dlpack, (grad, hess))
            return sorted_mvs(torch, torch.msort, partial(torch.rand, device="cuda"), *given)

        uniform = partial(self.random.random, dtype=np.float32)
        calls = {
            "aliquot": ours,
            "CuPy": partial(sorted_mvs, xp, xp.sort, uniform, grad, hess),
            "PyTorch": with_torch,
        }
        ideal = (8 + 16 * RATE) * n / self.bandwidth
        self.compare(f"MVS, {n:,} rows", calls, ideal, lambda found: f"{len(found[0]):,} rows")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the sizes; 1 needs 24 GB")
    try:
        bench = Bench(parser.parse_args().scale)
    except aliquot.UnavailableError as error:
        parser.error(str(error))
    for job in bench.peaks, bench.kmeans, bench.sketch, bench.mvs:
        job()


if __name__ == "__main__":
    main()
