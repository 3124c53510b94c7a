"""The contract of a backend: each kernel gives what its plain array version does."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aliquot._registry import Registry
from aliquot.backends import Backend, IdTable, Segments, Stream, Summary
from aliquot.candidates import _trees
from aliquot.candidates._alias import alias_entries
from aliquot.testing._verdicts import require


def check_backend(device: str | Backend, *, registry: Registry | None = None) -> None:
    """Check that each kernel repeats, leaves its arguments, and agrees with the plain one."""
    backend, plain = (registry or Registry.default()).backend(device), Backend()
    for name, arguments in _calls(plain):
        with backend.active():
            given = _each(backend.to_device, _each(np.copy, arguments))
            found, again = (_each(backend.to_host, getattr(backend, name)(*given)) for _ in "12")
        after = _each(backend.to_host, given)
        require(_alike(after, arguments), f"{name} must not change its arguments")
        require(_alike(found, again), f"{name} must give the same bits every time")
        slack = 1e-5 if name in ("cluster_sums", "squared_lengths") else 0
        expected = getattr(plain, name)(*arguments)
        require(_alike(found, expected, slack), f"{name} must agree with Backend.{name}")
    with backend.active():
        rows, out = np.arange(60.0).reshape(20, 3), backend.xp.zeros((3, 25))
        backend.transpose(backend.to_device(rows), out, 5)
    require((backend.to_host(out)[:, 5:] == rows.T).all(), "transpose must copy the rows")
    require(list(backend.map(abs, range(-50, 0))) == [*range(50, 0, -1)], "map must keep the order")


def _calls(plain: Backend) -> Iterator[tuple[str, tuple[Any, ...]]]:
    rng, stream, n = np.random.default_rng(0), Stream(1, "check", 2**40 + 3), 333
    rows, points = (rng.normal(size=(count, 12)).astype(np.float32) for count in (n, 37))
    positions, chances = rng.integers(2**62, size=n), rng.dirichlet(np.ones(n))
    yield "random_words", (stream, positions)
    yield "random_integers", (stream, positions, 3 << 61)
    yield "draw_rows", (stream, 2**33 + 5, 2**33 + 5 + n, 0.3)
    yield "draw_rows", (stream, 3, 3 + n, rng.random(n))
    for table in (
        IdTable("uniform", 3 << 60),
        IdTable("log_uniform", 2**40 + 1),
        IdTable("alias", n, alias_entries(chances)),
        IdTable("tree", n, _trees.build(np, chances)),
    ):
        yield "draw_ids", (stream, table, np.array([0, 7, 2**26]), 5, n)
    yield "look_up", (chances, rng.integers(n, size=(3, 200)), 0.3)
    for unique in False, True:
        yield "sift_ids", (rng.integers(-1, 30, (9, 25)), rng.integers(-1, 30, (9, 3)), 16, unique)
    yield "gradient_norms", (rows, rows[::-1].copy(), 0.1)
    yield "tally", (chances, 0, 52)
    yield "partition", (positions, rng.integers(7, size=n, dtype=np.int32), 8)
    yield "squared_lengths", (rows,)
    yield "nearest", (rows, points, 3)
    yield "nearest", (rows, points)
    bits, whole = np.packbits(rows > 0, axis=1), rows.round()  # whose products need no rounding
    yield "nearest_bits", (bits, np.packbits(points > 0, axis=1))
    yield "bit_counts", (bits, rng.integers(7, size=n, dtype=np.int32), 8)
    yield "matmul", (whole, points.round().T)
    yield "matmul", (whole.T, whole)
    codebook = rng.normal(size=(3, 16, 4)).astype(np.float32)
    labels = rng.integers(16, size=(n, 3), dtype=np.int32)
    near_codewords = codebook[np.arange(3), labels].reshape(n, 12) + rows / 100
    yield "codes", (near_codewords, codebook)
    yield "residuals", (rows, rng.permutation(n), labels, codebook)
    yield "cluster_sums", (rows, labels, codebook)
    starts = np.arange(0, 4 * n, n)
    segments = Segments(rows.reshape(-1).round(2), starts, starts + n)
    weighted = segments._replace(weights=chances, weight_starts=0 * starts)
    yield "summarize", (segments, 20)
    yield "summarize", (weighted, 20)
    yield "merge_summaries", (plain.summarize(segments, 30), plain.summarize(weighted, 30), 20)


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with each array in it changed."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_each(change, part) for part in value)
    return change(value) if hasattr(value, "shape") else value


def _alike(a: Any, b: Any, slack: float = 0) -> bool:
    if isinstance(a, Summary):  # a backend may leave gaps between columns
        a, b = (_without_gaps(summary) for summary in (a, b))
    if isinstance(a, tuple):
        return all(_alike(*pair, slack) for pair in zip(a, b, strict=True))
    if not isinstance(a, np.ndarray):
        return bool(a == b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return bool(np.allclose(a, b, slack, 10 * slack) if slack else (a == b).all())


def _without_gaps(summary: Summary) -> tuple[Any, ...]:
    spans = [slice(*ends) for ends in zip(summary.starts, summary.stops, strict=True)]
    return *(field[span] for field in summary[:2] for span in spans), *summary[4:]
