"""Having Lance write a segment, which nothing can see until it is committed."""

import dataclasses
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lance
import numpy as np

from aliquot.backends import Backend, Stream


def write_segment(
    dataset: lance.LanceDataset, column: str, covered: Sequence[lance.LanceFragment], **options: Any
) -> lance.Index:
    """Write an index of some fragments from a finished model, and do not commit it.

    Even with a codebook supplied, Lance reads a sample for one and assigns it to partitions, which
    can take longer than all of aliquot's training. `sample_rate=1` makes that sample tiny. Lance
    records the rate for later retraining, so its default is put back in the record. Under SQ the
    sample sets the range of the codes, and is left alone.
    """
    options["fragment_ids"] = [fragment.fragment_id for fragment in covered]
    options |= {"sample_rate": 1} if options["index_type"].endswith("PQ") else {}
    # On a thread of its own, since Lance swallows a Ctrl-C that lands in a progress callback.
    with ThreadPoolExecutor(1) as writer:
        segment = writer.submit(dataset.create_index_uncommitted, column, **options).result()
    if "sample_rate" not in options:
        return segment
    assert segment.index_details is not None
    kind, details = segment.index_details
    for key in (b"lance.ivf.sample_rate", b"lance.pq.sample_rate"):
        details = details.replace(_hint(key, b"1"), _hint(key, b"256"))
    return dataclasses.replace(segment, index_details=(kind, details))


def _hint(key: bytes, value: bytes) -> bytes:
    """Return an entry of the protobuf map `VectorIndexDetails.runtime_hints`, field 9."""
    entry = b"\x0a%c%b\x12%c%b" % (len(key), key, len(value), value)
    return b"\x4a%c%b" % (len(entry), entry)


def rq_rotation(dim: int, bits: int | None, seed: int) -> str:
    """Return a `rabitq_model` with signs of our choosing, since Lance takes no seed."""
    build = lance.lance.indices.build_rq_model
    model = json.loads(build(dim) if bits is None else build(dim, bits))
    positions = np.arange(len(model["fast_rotation_signs"]))
    signs = Backend().random_integers(Stream(seed, "lance/rotation"), positions, 256)
    return json.dumps(model | {"fast_rotation_signs": signs.tolist()})
