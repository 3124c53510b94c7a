"""Running each kernel of a backend on a small input, against its plain array version."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from aliquot.backends._base import Backend
from aliquot.backends._ids import IdTable
from aliquot.backends._kernels import Array
from aliquot.backends._philox import Stream
from aliquot.backends._ranking import Partitions
from aliquot.backends._reference.codes import Shaping
from aliquot.backends._summary import Segments, Summary

_N = 333  # rows in each input
_STREAM = Stream(1, "check", 2**40 + 3)
_TOLERANCES = {"cluster_sums": 1e-5, "squared_lengths": 1e-5, "_ranking_gradient": 1e-3}


class Call(NamedTuple):
    """A call of a kernel, with its arguments in main memory."""

    kernel: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any] = {}


def broken_promises(backend: Backend) -> Iterator[str]:
    """Yield a message for each kernel that changes its arguments, varies, or is wrong."""
    reference = Backend()
    for call in example_calls():
        yield from _check_call(backend, reference, call)
    if not _transposes(backend):
        yield "transpose must copy the rows"


def _check_call(backend: Backend, reference: Backend, call: Call) -> Iterator[str]:
    name = call.kernel
    kernel = getattr(backend, name)
    with backend.active():
        arguments = _map_arrays(backend.to_device, _map_arrays(np.copy, call.arguments))
        keywords = {key: _map_arrays(backend.to_device, v) for key, v in call.keywords.items()}
        found = _map_arrays(backend.to_host, kernel(*arguments, **keywords))
        again = _map_arrays(backend.to_host, kernel(*arguments, **keywords))
    if not alike(_map_arrays(backend.to_host, arguments), call.arguments):
        yield f"{name} must not change its arguments"
    if not alike(found, again):
        yield f"{name} must give the same bits every time"
    expected = getattr(reference, name)(*call.arguments, **call.keywords)
    if name == "_ranking_gradient":  # each backend chooses the precision of this result
        found = tuple(a.astype(b.dtype) for a, b in zip(found, expected, strict=True))
    if not alike(found, expected, _TOLERANCES.get(name, 0)):
        yield f"{name} must agree with Backend's"


def _transposes(backend: Backend) -> bool:
    """Check `transpose`, which alone writes to an argument."""
    rows = np.arange(60.0).reshape(20, 3)
    with backend.active():
        out = backend.xp.zeros((3, 25))
        backend.transpose(backend.to_device(rows), out, 5)
    return bool((backend.to_host(out)[:, 5:] == rows.T).all())


def example_calls() -> Iterator[Call]:
    """Yield at least one small call of each public kernel other than `transpose`."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(_N, 12)).astype(np.float32)
    points = rng.normal(size=(37, 12)).astype(np.float32)
    integers = rng.integers(2**62, size=_N)
    probabilities = rng.dirichlet(np.ones(_N))
    yield from _random_calls(rng, integers)
    yield from _candidate_calls(rng, integers, probabilities)
    yield Call("gradient_norms", (rows, rows[::-1].copy(), 0.1))
    yield Call("tally", (probabilities, 0, 52))
    yield Call("partition", (integers, rng.integers(7, size=_N, dtype=np.int32), 8))
    yield from _search_calls(rng, rows, points)
    yield from _codebook_calls(rng, rows, points)
    yield _ranking_call(rng, rows, points)
    yield from _sketch_calls(rows, probabilities)


def _random_calls(rng: np.random.Generator, positions: Array) -> Iterator[Call]:
    yield Call("random_words", (_STREAM, positions))
    yield Call("random_integers", (_STREAM, positions, 3 << 61))
    yield Call("draw_rows", (_STREAM, 2**33 + 5, 2**33 + 5 + _N, 0.3))
    yield Call("draw_rows", (_STREAM, 3, 3 + _N, rng.random(_N)))


def _candidate_calls(rng: np.random.Generator, integers: Array, weights: Array) -> Iterator[Call]:
    tree_levels = [weights[:256].reshape(2**depth, -1).sum(axis=1) for depth in range(9)]
    tables = [
        IdTable("uniform", 3 << 60),
        IdTable("log_uniform", 2**40 + 1),
        IdTable("alias", _N, integers >> 9 << 9 | integers % _N),
        IdTable("tree", 256, np.concatenate([[0], *tree_levels])),
    ]
    for table in tables:
        yield Call("draw_ids", (_STREAM, table, np.array([0, 7, 2**26]), 5, _N))
    yield Call("look_up", (weights, rng.integers(_N, size=(3, 200)), 0.3))
    for unique in False, True:
        ids = rng.integers(-1, 30, (9, 25))
        banned = rng.integers(-1, 30, (9, 3))
        yield Call("sift_ids", (ids, banned, 16, unique))


def _search_calls(rng: np.random.Generator, rows: Array, points: Array) -> Iterator[Call]:
    yield Call("squared_lengths", (rows,))
    yield Call("nearest", (rows, points, 3))
    yield Call("nearest", (rows, points))
    yield Call("nearest", (rows, points, 2), {"dot": True})
    groups = rng.integers(4, size=_N, dtype=np.int32)
    candidates = np.arange(36, dtype=np.int32).reshape(9, 4).T.copy()
    yield Call("nearest", (rows, points), {"among": (groups, candidates)})
    bits = np.packbits(rows > 0, axis=1)
    yield Call("nearest_bits", (bits, np.packbits(points > 0, axis=1)))
    yield Call("bit_counts", (bits, rng.integers(7, size=_N, dtype=np.int32), 8))
    whole = rows.round()  # products of whole numbers need no rounding
    yield Call("matmul", (whole, points.round().T))
    yield Call("matmul", (whole.T, whole))


def _codebook_calls(rng: np.random.Generator, rows: Array, points: Array) -> Iterator[Call]:
    codebook = rng.normal(size=(3, 16, 4)).astype(np.float32)
    labels = rng.integers(16, size=(_N, 3), dtype=np.int32)
    near_codewords = codebook[np.arange(3), labels].reshape(_N, 12) + rows / 100
    origin_labels = labels[:, 0].copy()
    yield Call("codes", (near_codewords, codebook))
    yield Call("codes", (near_codewords + points[origin_labels], codebook, (points, origin_labels)))
    yield Call("_shaped_codes", (near_codewords, codebook, None, Shaping(True, -0.5, 1.0)))
    yield Call("residuals", (rows, rng.permutation(_N), labels, codebook))
    yield Call("cluster_sums", (rows, labels, codebook))


def _ranking_call(rng: np.random.Generator, rows: Array, points: Array) -> Call:
    shares, prices = rng.dirichlet(np.ones(len(points)), 2).astype(np.float32)
    partitions = Partitions(points, (points**2).sum(axis=1) / 2, shares, prices)
    vectors = rows[:36].reshape(4, 9, 12)
    return Call("_ranking_gradient", (vectors, (vectors**2).sum(axis=2), partitions, 2, True))


def _sketch_calls(rows: Array, weights: Array) -> Iterator[Call]:
    starts = np.arange(0, 4 * _N, _N)
    segments = Segments(rows.reshape(-1).round(2), starts, starts + _N)
    weighted = segments._replace(weights=weights, weight_starts=np.zeros_like(starts))
    yield Call("summarize", (segments, 20))
    yield Call("summarize", (weighted, 20))
    summarize = Backend().summarize
    yield Call("merge_summaries", (summarize(segments, 30), summarize(weighted, 30), 20))


def _map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `change` applied to each array in it, through any nested tuples."""
    if isinstance(value, tuple):
        rebuild = getattr(value, "_make", tuple)
        return rebuild(_map_arrays(change, part) for part in value)
    return change(value) if hasattr(value, "shape") else value


def alike(a: Any, b: Any, tolerance: float = 0) -> bool:
    """Return whether two results have equal shapes and dtypes, and values within a tolerance."""
    if isinstance(a, Summary):  # a backend may leave gaps between columns
        return alike(_without_gaps(a), _without_gaps(b), tolerance)
    if isinstance(a, tuple):
        return all(alike(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if not isinstance(a, np.ndarray):
        return bool(a == b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if tolerance:
        return bool(np.allclose(a, b, rtol=tolerance, atol=10 * tolerance))
    return bool((a == b).all())


def _without_gaps(summary: Summary) -> tuple[Any, ...]:
    spans = [slice(*ends) for ends in zip(summary.starts, summary.stops, strict=True)]
    values = tuple(summary.values[span] for span in spans)
    ranks = tuple(summary.ranks[span] for span in spans)
    return values, ranks, summary.error, summary.count, summary.minimum, summary.maximum
