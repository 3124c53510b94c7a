"""Whether a Lance that the tests have not covered still reads the files that aliquot writes.

aliquot and Lance each write one kind of index of a small table, from the same model. The two
indexes must have the same outline and answer searches alike, before and after Lance's own upkeep.
The result is kept beside the compiled kernels.
"""

import functools
import hashlib
import logging
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import cached
from aliquot._plumbing import temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.encode import SegmentJob
from aliquot_lance._segments import by_lance
from aliquot_lance._segments.read import outline_of, read_spec
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader

_TESTED_FORMATS = ("2.0", "2.1", "2.2")

# The trial table and its index.
_ROWS = 600
_ADDED_ROWS = 50
_DIM = 72  # With this dimension, RQ's blocks of 64 values need padding.
_SUB_VECTORS = 18
_PARTITIONS = 3

# The trial searches, and how closely the two indexes must agree on them.
_QUERIES = 8
_NEIGHBOURS = 40
_MIN_SHARED_ROWS = 0.85  # Each writer rounds RQ's codes and links its graphs in its own way.
_TOLERANCE = 0.05  # The mean difference of distances, as a fraction of their standard deviation.

_Search = Callable[[lance.LanceDataset, Any, int], dict[int, float]]
"""Takes a dataset, a query and `nprobes`, and returns the distance of each row that is found."""


class IndexKind(NamedTuple):
    """What decides the format of an index's files. Each kind has a self-test of its own."""

    index_type: str
    metric: str
    num_bits: int | None
    dtype: str
    file_format: str


def why_self_test_fails(kind: IndexKind) -> str | None:
    """Return why this Lance may not read such an index of aliquot's, or `None` if it does.

    LanceDB has a Lance of its own inside, so it is tried too if the program has imported it.
    """
    imported = [name for name in _host.TESTED_VERSIONS if name in sys.modules]
    versions = {name: sys.modules[name].__version__ for name in imported}
    are_tested = all(
        version.startswith(f"{_host.TESTED_VERSIONS[name]}.") for name, version in versions.items()
    )
    if are_tested and kind.file_format in _TESTED_FORMATS:
        return None
    if _passes(kind, *versions.values()):
        return None
    hosts = " and ".join(f"{name} {version}" for name, version in versions.items())
    return f"aliquot's writer failed its self-test with {hosts}"


@functools.cache
def _passes(kind: IndexKind, *versions: str) -> bool:
    """Run the self-test, or recall its result.

    A stored result holds for these versions and this very source of the plugin. An error fails the
    test, but that result is not stored on disk.
    """
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    key = repr((kind, versions)).encode() + b"".join(file.read_bytes() for file in sources)
    name = f"lance-{hashlib.blake2b(key, digest_size=8).hexdigest()}.self-test"

    def run() -> bytes:
        return b"1" if _writers_agree(kind) else b"0"

    try:
        return cached(name, run) == b"1"
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # A panic inside Lance is not an `Exception`.
        logging.getLogger("aliquot_lance").debug("the self-test failed", exc_info=True)
        return False


def _writers_agree(kind: IndexKind) -> bool:
    """Index one table with each writer, and compare the two before and after Lance's upkeep."""
    vectors = _trial_vectors(kind)
    spec = _trial_spec(kind, vectors)
    table = pa.table({"id": np.arange(len(vectors)), "v": _host.as_lists(vectors)})
    with temporary_folder() as folder:
        options: Any = {"max_rows_per_file": _ROWS // 2, "data_storage_version": kind.file_format}
        ours = lance.write_dataset(table[:_ROWS], folder / "ours.lance", **options)
        theirs = lance.write_dataset(table[:_ROWS], folder / "theirs.lance", **options)
        our_segment = _write_by_aliquot(ours, spec, folder)
        ours.commit_existing_index_segments(spec.name, "v", [our_segment])
        their_segment = by_lance.write_segment(theirs, "v", theirs.get_fragments(), spec, {})
        theirs.commit_existing_index_segments(spec.name, "v", [their_segment])
        if not (_are_stored_alike(ours, theirs, spec) and _answer_alike(ours, theirs, vectors)):
            return False

        for dataset in ours, theirs:
            dataset.optimize.compact_files()
            dataset.insert(table[_ROWS:])
            _host.optimize_by_lance(dataset, num_indices_to_merge=1)
        return _answer_alike(ours, theirs, vectors)


def _trial_vectors(kind: IndexKind) -> NDArray[Any]:
    """Return random bits, or unit vectors that lie near a space of six dimensions."""
    rng = np.random.default_rng(0)
    n_rows = _ROWS + _ADDED_ROWS
    if kind.metric == "hamming":
        return rng.integers(0, 256, (n_rows, _DIM), np.uint8)
    signal = rng.normal(size=(n_rows, 6)) @ rng.normal(size=(6, _DIM))
    vectors = signal + rng.normal(size=(n_rows, _DIM))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(kind.dtype)


def _trial_spec(kind: IndexKind, vectors: NDArray[Any]) -> IndexSpec:
    """Return a model whose centroids and codewords are rows, so that it needs no training."""
    spec = IndexSpec(
        name="trial",
        index_type=kind.index_type,
        metric=kind.metric,
        centroids=vectors[:_PARTITIONS],
        num_bits=kind.num_bits,
        target_partition_size=_ROWS // _PARTITIONS,
    )
    if spec.codes == "PQ":
        n_codewords = 2 ** (kind.num_bits or 8)
        codewords = vectors[-n_codewords:].reshape(-1, _SUB_VECTORS, _DIM // _SUB_VECTORS)
        return replace(spec, codebook=np.ascontiguousarray(codewords.transpose(1, 0, 2)))
    if spec.codes == "SQ":
        indexed = vectors[:_ROWS]
        return replace(spec, bounds=(float(indexed.min()), float(indexed.max())))
    return spec


def _write_by_aliquot(dataset: lance.LanceDataset, spec: IndexSpec, scratch: Path) -> lance.Index:
    cpu = aliquot.Registry.default().backend("cpu")
    reader = VectorReader(VectorColumn.find(dataset, "v"), cpu, spec.metric)
    _, write = SegmentJob(spec, None).encode(reader, str(uuid.uuid4()), scratch, lambda done: None)
    (segment,) = write(lambda done: None)
    return segment


def _are_stored_alike(
    ours: lance.LanceDataset, theirs: lance.LanceDataset, spec: IndexSpec
) -> bool:
    """Return whether the files have one outline, and aliquot reads the model back from Lance's."""
    (our_index,) = ours.describe_indices()
    (their_index,) = theirs.describe_indices()
    stored = read_spec(theirs, their_index)
    return (
        outline_of(ours, our_index.segments[0]) == outline_of(theirs, their_index.segments[0])
        and np.array_equal(stored.centroids, spec.centroids)
        and np.array_equal(np.asarray(stored.codebook), np.asarray(spec.codebook))
    )


def _answer_alike(ours: lance.LanceDataset, theirs: lance.LanceDataset, vectors: Any) -> bool:
    """Return whether searches of one partition, and of all, agree between the two indexes."""
    searches: list[_Search] = [_search_lance]
    if "lancedb" in sys.modules:
        searches.append(_search_lancedb)
    for search in searches:
        for nprobes in 1, _PARTITIONS:
            if not _searches_agree(search, ours, theirs, vectors[-_QUERIES:], nprobes):
                return False
    return True


def _searches_agree(
    search: _Search,
    ours: lance.LanceDataset,
    theirs: lance.LanceDataset,
    queries: NDArray[Any],
    nprobes: int,
) -> bool:
    """Return whether the two indexes find mostly the same rows, at about the same distances."""
    our_distances = []
    their_distances = []
    for query in queries:
        our_answer = search(ours, query, nprobes)
        their_answer = search(theirs, query, nprobes)
        for row in our_answer.keys() & their_answer.keys():
            our_distances.append(our_answer[row])
            their_distances.append(their_answer[row])
    if len(our_distances) < _MIN_SHARED_ROWS * _QUERIES * _NEIGHBOURS:
        return False
    difference = np.abs(np.subtract(our_distances, their_distances)).mean()
    differs = difference > _TOLERANCE * np.std(their_distances)
    return not differs


def _search_lance(dataset: lance.LanceDataset, query: Any, nprobes: int) -> dict[int, float]:
    nearest = {"column": "v", "q": query, "k": _NEIGHBOURS, "nprobes": nprobes}
    scanner = dataset.scanner(["id", "_distance"], nearest=nearest, fast_search=True)
    return _answers(scanner.to_table(), scanner.explain_plan())


def _search_lancedb(dataset: lance.LanceDataset, query: Any, nprobes: int) -> dict[int, float]:
    path = Path(dataset.uri)
    table = sys.modules["lancedb"].connect(path.parent).open_table(path.stem)
    search = table.search(query, "v").select(["id", "_distance"])
    search = search.nprobes(nprobes).limit(_NEIGHBOURS)
    return _answers(search.to_arrow(), search.explain_plan())


def _answers(found: pa.Table, plan: str) -> dict[int, float]:
    """Return the distance of each row that was found, or nothing if the index was not used.

    Lance silently scans the table in place of an index that it cannot use.
    """
    if "ANNSubIndex" not in plan:
        return {}
    return dict(zip(found["id"].to_pylist(), found["_distance"].to_pylist(), strict=True))
