"""Running each kernel of a backend on a small input, against its plain array version."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aliquot.backends._base import Backend
from aliquot.backends._ids import IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._quantizers import Shaping
from aliquot.backends._ranking import Partitions
from aliquot.backends._summary import Segments, Summary

_SLACK = {"cluster_sums": 1e-5, "squared_lengths": 1e-5, "_ranking_gradient": 1e-3}


def broken_promises(backend: Backend) -> Iterator[str]:
    """Yield what the kernels fail to do: repeat, leave their arguments, and agree."""
    for name, arguments, *options in _calls(plain := Backend()):
        keywords, kernel = options[0] if options else {}, getattr(backend, name)
        with backend.active():
            given = _each(backend.to_device, _each(np.copy, arguments))
            named = {key: _each(backend.to_device, value) for key, value in keywords.items()}
            found, again = (_each(backend.to_host, kernel(*given, **named)) for _ in range(2))
        if not alike(_each(backend.to_host, given), arguments):
            yield f"{name} must not change its arguments"
        if not alike(found, again):
            yield f"{name} must give the same bits every time"
        expected = getattr(plain, name)(*arguments, **keywords)
        if name == "_ranking_gradient":  # whose precision is its own affair
            found = tuple(a.astype(b.dtype) for a, b in zip(found, expected, strict=True))
        if not alike(found, expected, _SLACK.get(name, 0)):
            yield f"{name} must agree with Backend's"
    with backend.active():
        rows, out = np.arange(60.0).reshape(20, 3), backend.xp.zeros((3, 25))
        backend.transpose(backend.to_device(rows), out, 5)
    if not (backend.to_host(out)[:, 5:] == rows.T).all():
        yield "transpose must copy the rows"


def _calls(plain: Backend) -> Iterator[tuple[Any, ...]]:
    """Yield a kernel's name, its arguments, and any keywords."""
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
        IdTable("alias", n, positions >> 9 << 9 | positions % n),
        IdTable(
            "tree",
            256,
            np.concatenate([[0], *(chances[:256].reshape(2**i, -1).sum(1) for i in range(9))]),
        ),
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
    yield "nearest", (rows, points, 2), {"dot": True}
    lists = np.arange(36, dtype=np.int32).reshape(9, 4).T.copy()
    yield "nearest", (rows, points), {"among": (rng.integers(4, size=n, dtype=np.int32), lists)}
    bits, whole = np.packbits(rows > 0, axis=1), rows.round()  # whose products need no rounding
    yield "nearest_bits", (bits, np.packbits(points > 0, axis=1))
    yield "bit_counts", (bits, rng.integers(7, size=n, dtype=np.int32), 8)
    yield "matmul", (whole, points.round().T)
    yield "matmul", (whole.T, whole)
    codebook = rng.normal(size=(3, 16, 4)).astype(np.float32)
    labels = rng.integers(16, size=(n, 3), dtype=np.int32)
    near_codewords = codebook[np.arange(3), labels].reshape(n, 12) + rows / 100
    yield "codes", (near_codewords, codebook)
    yield "codes", (near_codewords + points[labels[:, 0]], codebook, (points, labels[:, 0].copy()))
    yield "_shaped_codes", (near_codewords, codebook, None, Shaping(True, -0.5, 1.0))
    yield "residuals", (rows, rng.permutation(n), labels, codebook)
    yield "cluster_sums", (rows, labels, codebook)
    state = np.array([(points**2).sum(axis=1) / 2, *rng.dirichlet(np.ones(37), 2)], np.float32)
    groups = rows[:36].reshape(4, 9, 12)
    yield "_ranking_gradient", (groups, (groups**2).sum(2), Partitions(points, *state), 2, True)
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


def alike(a: Any, b: Any, slack: float = 0) -> bool:
    if isinstance(a, Summary):  # a backend may leave gaps between columns
        a, b = (_without_gaps(summary) for summary in (a, b))
    if isinstance(a, tuple):
        return all(alike(*pair, slack) for pair in zip(a, b, strict=True))
    if not isinstance(a, np.ndarray):
        return bool(a == b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return bool(np.allclose(a, b, slack, 10 * slack) if slack else (a == b).all())


def _without_gaps(summary: Summary) -> tuple[Any, ...]:
    spans = [slice(*ends) for ends in zip(summary.starts, summary.stops, strict=True)]
    return *(field[span] for field in summary[:2] for span in spans), *summary[4:]
