"""The protobuf messages of Lance that an index needs, with just the fields that are used here.

Other fields survive parsing and serializing as they are.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

_FIELDS = {
    "Tensor": ["int32 data_type 1", "repeated uint32 shape 2", "bytes data 3"],
    "Ivf": [
        "repeated uint64 offsets 2",
        "repeated uint32 lengths 3",
        "Tensor centroids 4",
        "double loss 5",
    ],
    "Hnsw": ["uint32 m 1", "uint32 ef_construction 2", "uint32 max_level 3"],
    "Codes": ["uint32 num_bits 1", "uint32 num_sub_vectors 2"],
    "Hint": ["string key 1", "string value 2"],  # an entry of a map
    "Details": [
        "int32 metric 1",
        "uint64 target_partition_size 2",
        "Hnsw hnsw 3",
        *(f"Codes {name}" for name in ("pq 4", "sq 5", "rq 6", "flat 8")),
        "repeated Hint hints 9",
    ],
    "Manifest": ["string branch 20"],
}
_DATA_TYPES = {"float16": 1, "float32": 2, "float64": 3, "uint8": 4}

DETAILS_TYPE = "/lance.index.pb.VectorIndexDetails"
METRICS = ("l2", "cosine", "dot", "hamming")


def _classes() -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="aliquot_lance.proto", syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for *repeated, kind, field, number in map(str.split, fields):
            of = {"type_name": kind} if kind in _FIELDS else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            message.field.add(name=field, number=int(number), label=label, **of)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _FIELDS]


Tensor, Ivf, *_, Details, Manifest = _classes()


def tensor(values: NDArray[Any]) -> Any:
    data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return Tensor(data_type=_DATA_TYPES[values.dtype.name], shape=values.shape, data=data)


def values_of(stored: Any) -> NDArray[Any]:
    (name,) = (name for name, number in _DATA_TYPES.items() if number == stored.data_type)
    return np.frombuffer(stored.data, np.dtype(name).newbyteorder("<")).reshape(stored.shape)


def layout(lengths: NDArray[np.int64], **model: Any) -> bytes:
    """Return where each partition's rows are in a file, with any other fields of `Ivf`."""
    offsets = lengths.cumsum() - lengths
    return bytes(
        Ivf(offsets=offsets.tolist(), lengths=lengths.tolist(), **model).SerializeToString()
    )
