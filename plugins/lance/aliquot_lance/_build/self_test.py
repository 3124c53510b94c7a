"""Whether a Lance that our tests have not covered still reads the files that aliquot writes.

Both write one kind of index of a small table, from one model. The two must have the same outline
and answer alike, before and after Lance's own upkeep. The answer is kept beside the compiled
kernels.
"""

import functools
import hashlib
import logging
import sys
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import lance
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import aliquot
from aliquot._indexes import cached
from aliquot.hosts import temporary_folder
from aliquot_lance import _host
from aliquot_lance._build.encode import SegmentJob
from aliquot_lance._segments import by_lance
from aliquot_lance._segments.read import outline_of, read_spec
from aliquot_lance._segments.spec import IndexSpec
from aliquot_lance._tables.column import VectorColumn
from aliquot_lance._tables.reader import VectorReader

_TESTED_FORMATS = "2.0", "2.1", "2.2"
_ROWS = 600
_ADDED = 50
_DIM = 72  # RQ's blocks of 64 values then need padding
_SUB_VECTORS = 18
_PARTITIONS = 3
_QUERIES = 8
_FOUND = 40
_LEAST_AGREEMENT = 0.85  # each side rounds RQ's codes and links its graphs in its own way
_TOLERANCE = 0.05  # of the spread of the distances


class IndexKind(NamedTuple):
    index_type: str
    metric: str
    num_bits: int | None
    dtype: str
    file_format: str


def why_self_test_fails(kind: IndexKind) -> str | None:
    """Return why this Lance may not read such an index of aliquot's, or `None` if it does.

    LanceDB has a Lance of its own inside, so it is tried too if the program has imported it.
    """
    hosts = (sys.modules[name] for name in _host.TESTED_VERSIONS if name in sys.modules)
    versions = {host.__name__: host.__version__ for host in hosts}
    is_tested = all(
        version.startswith(f"{_host.TESTED_VERSIONS[name]}.") for name, version in versions.items()
    )
    if (is_tested and kind.file_format in _TESTED_FORMATS) or _passes(kind, *versions.values()):
        return None
    named = " and ".join(f"{name} {version}" for name, version in versions.items())
    return f"aliquot's writer failed its self-test with {named}"


@functools.cache
def _passes(kind: IndexKind, *versions: str) -> bool:
    """Run the self-test, or recall its result. An error fails it, but is not kept on disk."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    key = repr((kind, versions)).encode() + b"".join(file.read_bytes() for file in sources)
    name = f"lance-{hashlib.blake2b(key, digest_size=8).hexdigest()}.self-test"
    try:
        return cached(name, lambda: b"1" if _agrees(kind) else b"0") == b"1"
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic inside Lance is no `Exception`
        logging.getLogger("aliquot_lance").debug("the self-test failed", exc_info=True)
        return False


def _agrees(kind: IndexKind) -> bool:
    vectors = _trial_vectors(kind)
    spec = _trial_spec(kind, vectors)
    table = pa.table({"id": np.arange(len(vectors)), "v": _host.as_lists(vectors)})
    with temporary_folder() as folder:
        options: Any = {"max_rows_per_file": _ROWS // 2, "data_storage_version": kind.file_format}
        ours, theirs = (
            lance.write_dataset(table[:_ROWS], folder / f"{name}.lance", **options)
            for name in ("ours", "theirs")
        )
        ours.commit_existing_index_segments(spec.name, "v", [*_by_aliquot(ours, spec, folder)])
        segment = by_lance.write_segment(theirs, "v", theirs.get_fragments(), spec, {})
        theirs.commit_existing_index_segments(spec.name, "v", [segment])
        if not (_are_stored_alike(ours, theirs, spec) and _answer_alike(ours, theirs, vectors)):
            return False
        for dataset in ours, theirs:
            dataset.optimize.compact_files()
            dataset.insert(table[_ROWS:])
            _host.optimize_by_lance(dataset, num_indices_to_merge=1)
        return _answer_alike(ours, theirs, vectors)


def _trial_vectors(kind: IndexKind) -> NDArray[Any]:
    rng = np.random.default_rng(0)
    shape = _ROWS + _ADDED, _DIM
    if kind.metric == "hamming":
        return rng.integers(0, 256, shape, np.uint8)
    vectors = rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, _DIM)) + rng.normal(size=shape)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(kind.dtype)


def _trial_spec(kind: IndexKind, vectors: NDArray[Any]) -> IndexSpec:
    """Return a model that is made of rows, and needs no training."""
    centroids = vectors[:_PARTITIONS]
    spec = IndexSpec("trial", kind.index_type, kind.metric, centroids, num_bits=kind.num_bits)
    spec = replace(spec, target_partition_size=_ROWS // _PARTITIONS)
    if spec.codes == "PQ":
        words = vectors[-(2 ** (kind.num_bits or 8)) :].reshape(
            -1, _SUB_VECTORS, _DIM // _SUB_VECTORS
        )
        return replace(spec, codebook=np.ascontiguousarray(words.transpose(1, 0, 2)))
    if spec.codes == "SQ":
        return replace(spec, bounds=(float(vectors[:_ROWS].min()), float(vectors[:_ROWS].max())))
    return spec


def _by_aliquot(dataset: lance.LanceDataset, spec: IndexSpec, scratch: Path) -> list[lance.Index]:
    cpu = aliquot.Registry.default().backend("cpu")
    reader = VectorReader(VectorColumn.find(dataset, "v"), cpu, spec.metric)
    _, write = SegmentJob(spec, None).encode(reader, str(uuid.uuid4()), scratch, lambda done: None)
    return write(lambda done: None)


def _are_stored_alike(
    ours: lance.LanceDataset, theirs: lance.LanceDataset, spec: IndexSpec
) -> bool:
    """Return whether the files have one outline, and aliquot reads the model back from Lance's."""
    (our_index,), (their_index,) = ours.describe_indices(), theirs.describe_indices()
    stored = read_spec(theirs, their_index)
    return (
        outline_of(ours, our_index.segments[0]) == outline_of(theirs, their_index.segments[0])
        and np.array_equal(stored.centroids, spec.centroids)
        and np.array_equal(np.asarray(stored.codebook), np.asarray(spec.codebook))
    )


def _answer_alike(ours: lance.LanceDataset, theirs: lance.LanceDataset, vectors: Any) -> bool:
    """Compare searches of one partition, and of all, by the rows found and their distances."""
    searches = [_search_lance, _search_lancedb] if "lancedb" in sys.modules else [_search_lance]
    for search in searches:
        for nprobes in 1, _PARTITIONS:
            pairs = []
            for query in vectors[-_QUERIES:]:
                found, expected = (search(each, query, nprobes) for each in (ours, theirs))
                pairs += [(found[row], expected[row]) for row in found.keys() & expected.keys()]
            if len(pairs) < _LEAST_AGREEMENT * _QUERIES * _FOUND:
                return False
            distances, expected_distances = np.transpose(pairs)
            if (
                np.abs(distances - expected_distances).mean()
                > _TOLERANCE * expected_distances.std()
            ):
                return False
    return True


def _search_lance(dataset: lance.LanceDataset, query: Any, nprobes: int) -> dict[int, float]:
    nearest = {"column": "v", "q": query, "k": _FOUND, "nprobes": nprobes}
    scanner = dataset.scanner(["id", "_distance"], nearest=nearest, fast_search=True)
    return _answers(scanner.to_table(), scanner.explain_plan())


def _search_lancedb(dataset: lance.LanceDataset, query: Any, nprobes: int) -> dict[int, float]:
    path = Path(dataset.uri)
    table = sys.modules["lancedb"].connect(path.parent).open_table(path.stem)
    search = table.search(query, "v").select(["id", "_distance"]).nprobes(nprobes).limit(_FOUND)
    return _answers(search.to_arrow(), search.explain_plan())


def _answers(found: pa.Table, plan: str) -> dict[int, float]:
    """Return each row's distance. Lance scans the table in place of an index that it cannot use."""
    if "ANNSubIndex" not in plan:
        return {}
    return dict(zip(found["id"].to_pylist(), found["_distance"].to_pylist(), strict=True))
